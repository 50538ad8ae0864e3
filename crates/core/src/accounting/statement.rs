//! A copy of the books, which can be summed up on any thread.

use std::{hash::Hash, ops::Range, sync::Arc};

use hashbrown::HashMap;
use itertools::Itertools;

use crate::{Charge, Name, Runs, Sheet, Time, Total, Totals, Use};

#[derive(Debug, Clone)]
pub struct Statement {
    sheets: Vec<Arc<Sheet>>,
    only: Option<Vec<Name>>,
    /// Nothing before then is kept.
    pub horizon: Time,
    pub now: Time,
}

/// Amounts times seconds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sum {
    pub seconds: Use,
    pub runs: Runs,
}

fn scaled(totals: &Totals, scale: impl Fn(i128) -> i128) -> Totals {
    totals.iter().map(|(resource, amount)| (resource.clone(), Total(scale(amount.0)))).collect()
}

impl Use {
    fn scaled(&self, scale: impl Fn(i128) -> i128) -> Self {
        Self { reserved: scaled(&self.reserved, &scale), used: scaled(&self.used, &scale) }
    }
}

impl Statement {
    pub(super) fn new(sheets: Vec<Arc<Sheet>>, horizon: Time, now: Time) -> Self {
        Self { sheets, only: None, horizon, now }
    }

    /// Leaves out every other namespace for good.
    pub fn restrict(&mut self, mut namespaces: Vec<Name>) {
        namespaces.retain(|name| self.only.as_ref().is_none_or(|only| only.contains(name)));
        self.only = Some(namespaces);
    }

    /// Those of the periods that touch `span`, oldest first.
    pub fn charges(&self, span: Range<Time>) -> impl Iterator<Item = &Charge> {
        let later = &self.sheets[self.sheets.partition_point(|sheet| sheet.to < span.start)..];
        let charges = later.iter().take_while(move |sheet| sheet.from < span.end).flat_map(|sheet| &sheet.charges);
        charges.filter(|charge| self.only.as_ref().is_none_or(|only| only.contains(&charge.payer.namespace)))
    }

    /// Sums up the charges that have a key, in its order. One that lies partly in `span` counts in proportion.
    pub fn sum<'a, K: Ord + Hash>(
        &'a self,
        span: Range<Time>,
        mut key: impl FnMut(&'a Charge) -> Option<K>,
    ) -> Vec<(K, Sum)> {
        let mut sums: HashMap<K, (Use, Runs)> = HashMap::new();
        for charge in self.charges(span.clone()) {
            // The part of the charge that lies before each end of the span.
            let [from, to] = [span.start, span.end].map(|end| match end {
                end if end <= charge.first => 0.0,
                end if end >= charge.last => 1.0,
                end => end.since(charge.first).div_duration_f64(charge.last.since(charge.first)),
            });
            let Some(key) = (from < to).then(|| key(charge)).flatten() else { continue };
            let (sum, runs) = sums.entry(key).or_default();
            if (from, to) == (0.0, 1.0) {
                sum.add(&charge.sums, 1);
                runs.add(charge.runs);
            } else {
                // Rounded at each end, so that neighbouring spans add up.
                let part = |whole: i128| (whole as f64 * to).round() as i128 - (whole as f64 * from).round() as i128;
                sum.add(&charge.sums.scaled(part), 1);
                runs.add(Runs::from_counts(charge.runs.counts().map(|count| part(count.into()) as u32)));
            }
        }
        let in_seconds = |(key, (sum, runs)): (K, (Use, Runs))| {
            (key, Sum { seconds: sum.scaled(|micros| (micros + 500_000) / 1_000_000), runs })
        };
        sums.into_iter().map(in_seconds).sorted_unstable_by(|a, b| a.0.cmp(&b.0)).collect()
    }
}
