//! The greedy best-fit kernel: one branch-free pass over a column of integers for each resource.
//!
//! It is written once, for vectors of any width, and dispatched on the CPU at run time.
//!
//! A node's key is the sum of three parts that do not overlap, so comparing keys compares, in this order, the node's
//! penalty, the room that it would have left, and the rank of its name.

pub use fearless_simd::Level;
use fearless_simd::{Simd, dispatch, prelude::*};

use super::node_set::BLOCK;

pub const RANK_BITS: u32 = 20;
pub const LEFTOVER_BITS: u32 = 24;
/// The key of a block in which no node fits.
pub const NO_FIT: i64 = i64::MAX;

/// One column's values for a block of nodes. All are at least 0 and below 2^62.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
pub struct Lanes(pub [i64; BLOCK]);

impl Default for Lanes {
    fn default() -> Self {
        Self([0; BLOCK])
    }
}

/// One resource that a node must have.
#[derive(Debug, Clone, Copy)]
pub struct Term<'a> {
    pub column: &'a [Lanes],
    /// The column has an entry for each scanned block instead of each block of the fleet.
    pub gathered: bool,
    pub ask: i64,
    /// The leading zeros of the column's largest possible value, which put all resources on one scale. Each one fewer
    /// halves the resource's weight.
    pub headroom: u32,
}

/// A block, and those of its nodes that are still in the running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LiveBlock {
    pub number: u32,
    /// Its entry in gathered columns.
    pub position: u32,
    pub members: u64,
    /// The lowest key among the members.
    pub best: i64,
}

/// How far each term is shifted down, so that their sum keeps within `LEFTOVER_BITS`.
pub fn leftover_shift(terms: usize) -> u32 {
    64 - LEFTOVER_BITS + terms.next_power_of_two().ilog2()
}

/// Drops from each block the nodes that do not fit, and finds its lowest key. `base` has each penalty and rank.
pub fn scan(level: Level, terms: &[Term<'_>], base: &[Lanes], blocks: &mut [LiveBlock]) {
    // With a length that it knows, the compiler keeps every term in registers.
    match *terms {
        [a] => dispatch!(level, simd => scan_with(simd, [a], base, blocks)),
        [a, b] => dispatch!(level, simd => scan_with(simd, [a, b], base, blocks)),
        [a, b, c] => dispatch!(level, simd => scan_with(simd, [a, b, c], base, blocks)),
        _ => dispatch!(level, simd => scan_with(simd, terms, base, blocks)),
    }
}

/// Counts the nodes in some bitmaps. The CPU's instruction for that is not among those that every x86 has.
pub fn count<T>(blocks: &[T], members: impl Fn(&T) -> u64) -> usize {
    dispatch!(Level::new(), _simd => {
        let mut count = 0;
        for block in blocks {
            count += members(block).count_ones() as usize;
        }
        count
    })
}

#[inline(always)]
fn scan_with<'a, S: Simd>(simd: S, terms: impl AsRef<[Term<'a>]>, base: &[Lanes], blocks: &mut [LiveBlock]) {
    let terms = terms.as_ref();
    let down = leftover_shift(terms.len());
    let (zero, no_fit) = (S::i64s::splat(simd, 0), S::i64s::splat(simd, NO_FIT));
    for block in blocks {
        let (mut best, mut fitting) = (no_fit, 0);
        for lane in (0..BLOCK).step_by(S::i64s::LEN) {
            let lanes = lane..lane + S::i64s::LEN;
            let (mut shortfall, mut leftover) = (zero, zero);
            for term in terms {
                let values = &term.column[if term.gathered { block.position } else { block.number } as usize];
                let left = S::i64s::from_slice(simd, &values.0[lanes.clone()]) - term.ask;
                shortfall |= left;
                leftover += ((left.bitcast::<S::u64s>() << term.headroom) >> down).bitcast::<S::i64s>();
            }
            let key = S::i64s::from_slice(simd, &base[block.number as usize].0[lanes]) | (leftover << RANK_BITS);
            let fits = shortfall.simd_gt(-1) & S::mask64s::from_bitmask(simd, block.members >> lane);
            best = best.min(fits.select(key, no_fit));
            fitting |= fits.to_bitmask() << lane;
        }
        (block.members, block.best) = (fitting, best.reduce_min());
    }
}

/// Every level that this CPU can run, with its name, the widest last.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let found = [
        best.as_sse2().map(|simd| ("sse2", Level::Sse2(simd))),
        best.as_avx2().map(|simd| ("avx2", Level::Avx2(simd))),
        best.as_avx512().map(|simd| ("avx512", Level::Avx512(simd))),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let found = [Some(("native", best))];
    found.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// The order of the fields is the policy.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Score {
        penalty: i64,
        leftover: u128,
        rank: i64,
    }

    /// A column's values, its ask, and the number of bits in its largest value.
    fn column() -> impl Strategy<Value = (Vec<i64>, i64, u32)> {
        prop_oneof![2_u32..5, 2_u32..=62]
            .prop_flat_map(|bits| (vec(0..1_i64 << bits, BLOCK), 1..=1_i64 << (bits - 2), Just(bits)))
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn every_level_agrees_with_the_plain_score(
            columns in vec(column(), 1..7),
            penalties in vec(0_i64..2, BLOCK),
            ranks in Just((0..BLOCK as i64).collect::<Vec<_>>()).prop_shuffle(),
            members: u64,
        ) {
            let fits = |node: &usize| members >> node & 1 == 1 && columns.iter().all(|(free, ask, _)| free[*node] >= *ask);
            let steps = (1_u128 << LEFTOVER_BITS) / columns.len().next_power_of_two() as u128;
            let score = |node: &usize| Score {
                penalty: penalties[*node],
                leftover: columns.iter().map(|(free, ask, bits)| (free[*node] - ask) as u128 * steps / (1 << bits)).sum(),
                rank: ranks[*node],
            };
            let expected = (0..BLOCK).filter(fits).min_by_key(score).map(|node| ranks[node]);

            let base = [Lanes(std::array::from_fn(|node| penalties[node] << 62 | ranks[node]))];
            let lanes: Vec<_> = columns.iter().map(|(free, ..)| [Lanes(free[..].try_into().unwrap())]).collect();
            let terms: Vec<_> = lanes.iter().zip(&columns)
                .map(|(column, (_, ask, bits))| Term { column, gathered: false, ask: *ask, headroom: 64 - bits })
                .collect();
            for (name, level) in levels() {
                let mut blocks = [LiveBlock { number: 0, position: 0, members, best: 0 }];
                scan(level, &terms, &base, &mut blocks);
                let chosen = (blocks[0].best != NO_FIT).then_some(blocks[0].best % (1 << RANK_BITS));
                prop_assert_eq!(chosen, expected, "{}", name);
                prop_assert_eq!(blocks[0].members, (0..BLOCK).filter(fits).map(|node| 1 << node).sum::<u64>());
            }
        }
    }
}
