//! The indexes of an array of jobs, and how far it has got.

use std::{fmt, sync::Arc};

use itertools::Itertools;

use crate::{Footprint, Invalid, Setback, excerpt, limits};

/// Distinct numbers, written as `1-100:2,205`. Each has a *position* in the list, from 0, range after range.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Indexes(Arc<[Stride]>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Stride {
    first: u32,
    last: u32,
    step: u32,
    /// That of `first`.
    position: u32,
}

impl Stride {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let refuse = |problem: &str| Invalid::new(format!("`{}` {problem}", excerpt(text.trim())));
        let number = |digits: &str| {
            let digits = Some(digits.trim()).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
            match digits.filter(|digits| !digits.is_empty()).map(str::parse::<u32>) {
                None => Err(refuse("is not a number or a range, such as 7, 1-200 or 0-99:5")),
                Some(number) => number.map_err(|_| refuse(&format!("passes the limit of {} for an index", u32::MAX))),
            }
        };
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (number(first)?, number(last)?, number(step)?) {
            (_, _, 0) => Err(refuse("has a step of 0")),
            (first, last, _) if first > last => Err(refuse("ends before it begins")),
            (first, last, step) => Ok(Self { first, last: last - (last - first) % step, step, position: 0 }),
        }
    }

    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }
}

impl Indexes {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let limit = u64::from(limits::JOBS_PER_ARRAY);
        let mut strides: Vec<Stride> = text.split(',').take(limit as usize + 1).map(Stride::parse).try_collect()?;
        let count: u64 = strides.iter().map(|stride| stride.len()).sum();
        if count > limit {
            return Err(Invalid::new(format!("{count} indexes pass the limit of {limit}")));
        }
        strides.sort_unstable_by_key(|stride| stride.first);
        let interleaves = strides.windows(2).any(|pair| pair[1].first <= pair[0].last);
        let indexes = Self::number(strides);
        let repeat = || indexes.iter().sorted_unstable().tuple_windows().find(|(a, b)| a == b);
        match interleaves.then(repeat).flatten() {
            Some((index, _)) => Err(Invalid::new(format!("two ranges overlap at {index}"))),
            None => Ok(indexes),
        }
    }

    fn number(mut strides: Vec<Stride>) -> Self {
        let mut position = 0;
        for stride in &mut strides {
            (stride.position, position) = (position, position + stride.len() as u32);
        }
        Self(strides.into())
    }

    pub fn len(&self) -> u32 {
        self.0.last().map_or(0, |last| last.position + last.len() as u32)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `position` must be below `len`.
    pub fn at(&self, position: u32) -> u32 {
        let stride = self.0[self.0.partition_point(|stride| stride.position <= position) - 1];
        stride.first + (position - stride.position) * stride.step
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|stride| (stride.first..=stride.last).step_by(stride.step as usize))
    }

    /// Those at distinct `positions`.
    #[must_use]
    pub fn pick(&self, positions: impl Iterator<Item = u32>) -> Self {
        let mut strides: Vec<Stride> = Vec::new();
        for index in positions.map(|position| self.at(position)).sorted_unstable() {
            match strides.as_mut_slice() {
                [.., run] if run.first < run.last && index - run.last == run.step => run.last = index,
                [.., one] if one.first == one.last && index - one.last == 1 => one.last = index,
                // It takes three numbers to make a step worth writing.
                [.., a, b] if a.first == a.last && b.first == b.last && index - b.last == b.last - a.last => {
                    (a.last, a.step) = (index, index - b.last);
                    strides.pop();
                }
                _ => strides.push(Stride { first: index, last: index, step: 1, position: 0 }),
            }
        }
        Self::number(strides)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strides = self.0.iter().format_with(",", |Stride { first, last, step, .. }, f| match step {
            _ if first == last => f(first),
            1 => f(&format_args!("{first}-{last}")),
            _ => f(&format_args!("{first}-{last}:{step}")),
        });
        write!(f, "{strides}")
    }
}

impl Footprint for Indexes {
    fn footprint(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// Written as `1-200%32`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Array {
    pub indexes: Indexes,
    pub most_at_once: Option<u32>,
}

impl Array {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (indexes, most) = text.split_once('%').map_or((text, None), |(indexes, most)| (indexes, Some(most)));
        let most = most.map(|most| {
            let number = most.trim().parse().ok().filter(|number| *number > 0);
            number.ok_or_else(|| Invalid::new(format!("`%{}` must be a whole number above 0", excerpt(most))))
        });
        Ok(Self { indexes: Indexes::parse(indexes)?, most_at_once: most.transpose()? })
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.indexes.fmt(f)?;
        self.most_at_once.map_or(Ok(()), |most| write!(f, "%{most}"))
    }
}

/// A set of positions, as bits.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marks(pub Arc<Vec<u64>>);

impl Marks {
    pub(crate) fn insert(&mut self, position: u32) {
        let (words, word) = (Arc::make_mut(&mut self.0), position as usize / 64);
        words.resize(words.len().max(word + 1), 0);
        words[word] |= 1 << (position % 64);
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let words = self.0.iter().zip(0..).filter(|(word, _)| **word != 0);
        words.flat_map(|(word, at)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit))
    }
}

/// An array is one record. Its *members* are groups that exist only from shortly before their start to their end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// The positions below this have had a member.
    pub issued: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: Marks,
    pub cancelled: Marks,
    /// That of the first member that did not succeed, and else 0.
    pub status: u8,
    /// The last attempt of the member that failed first.
    pub first_failure: Option<Arc<Setback>>,
}

impl Progress {
    /// The positions without a success, once no member is left.
    pub fn unfinished(&self, total: u32) -> impl Iterator<Item = u32> {
        self.failed.iter().merge(self.cancelled.iter()).chain(self.issued..total)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_array_is_read_as_slurm_writes_it() {
        let array = Array::parse("20, 1-10:4 ,12-13%2").unwrap();
        assert_eq!(array.indexes.iter().collect_vec(), [1, 5, 9, 12, 13, 20]);
        assert_eq!((array.indexes.at(4), array.to_string()), (13, "1-9:4,12-13,20%2".into()));
        assert_eq!(Indexes::parse("2-6:2,1-5:2").unwrap().iter().collect_vec(), [1, 3, 5, 2, 4, 6]);
        for (text, problem) in [
            ("1-9:2,2,4-10:3", "overlap at 7"),
            ("0-1000000", "1000001 indexes pass the limit of 1000000"),
            ("0-4294967295", "4294967296 indexes"),
            ("99999999999", "limit of 4294967295"),
            ("5-1", "ends before"),
            ("1-5,5", "overlap at 5"),
            ("1-5:0", "step of 0"),
            ("1-5%0", "above 0"),
            ("1..5", "1-200"),
            ("1,", "not a number"),
        ] {
            assert!(Array::parse(text).unwrap_err().problem.contains(problem), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn picked_indexes_read_back(positions in proptest::collection::btree_set(0..70_u32, 1..40)) {
            let (all, mut marks) = (Indexes::parse("3-40,50-100:3,51-200:3").unwrap(), Marks::default());
            positions.iter().for_each(|position| marks.insert(*position));
            let read = Indexes::parse(&all.pick(marks.iter()).to_string()).unwrap();
            prop_assert_eq!(read.iter().collect_vec(), positions.iter().map(|at| all.at(*at)).sorted().collect_vec());
        }
    }
}
