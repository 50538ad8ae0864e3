//! How much more than their sum fractions of GPUs take, since none can span two devices.

use std::ops::Range;

use crate::{Amount, Group, ONE, Resource, Total};

/// For each `k` from 1, the excess if a fraction counts as the `k`ths of a device that it keeps others from having.
///
/// No device holds more than 1 by any of those counts, so the largest is a lower bound. It is exact for equal fractions
/// above a fifth: 0.4 counts as 0.5 and 0.6 as 1, but the two together as 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Slivers([i64; 4]);

impl Slivers {
    pub fn of(gpu: Amount) -> Self {
        let counted = |k: i64| ((k + 1) * gpu.0 - 1) / ONE * ONE / k - gpu.0;
        Self(if (1..ONE).contains(&gpu.0) { [1, 2, 3, 4].map(counted) } else { [0; 4] })
    }

    /// Of so many of the bundles `among` these as `count` gives for each range of them.
    pub fn of_bundles(group: &Group, among: Range<u32>, count: impl Fn(Range<u32>) -> u32) -> Self {
        group.spec.bundles.runs().fold(Self::default(), |sum, (shape, at)| {
            let (each, at) = (Self::of(shape.resources.gpu()), at.start.max(among.start)..at.end.min(among.end));
            if each == Self::default() || at.is_empty() { sum } else { sum.plus(each, count(at).into()) }
        })
    }

    #[must_use]
    pub fn plus(self, other: Self, times: i64) -> Self {
        Self(std::array::from_fn(|k| self.0[k] + other.0[k] * times))
    }

    /// The least that is spoilt, however well they are packed. That is none of any resource but GPU.
    pub fn least_of(self, resource: &Resource) -> Total {
        Amount(if *resource == Resource::Gpu { self.0.into_iter().fold(0, i64::max) } else { 0 }).into()
    }
}
