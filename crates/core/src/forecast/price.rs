//! What "the least" means.

use std::cmp::Ordering;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::{NodeBatch, Resource};

/// Custom resources beyond these break no ties.
const MOST_CUSTOM: usize = 32;

/// The cost, then GPUs, each other resource in the default order, and the number of nodes. The first to differ decides.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Price(SmallVec<[i128; 6]>);

impl Price {
    /// The price of one node of each type. Only prices of one call compare.
    pub fn of_each(types: &[NodeBatch]) -> Vec<Self> {
        let resources = types.iter().flat_map(|batch| batch.resources.iter().map(|(resource, _)| resource));
        let mut customs = 0;
        let counts = |resource: &&Resource| {
            let is_custom = matches!(resource, Resource::Custom(_));
            customs += usize::from(is_custom);
            !is_custom || customs <= MOST_CUSTOM
        };
        let resources = resources.sorted().dedup().filter(counts).collect_vec();
        let price = |batch: &NodeBatch| {
            let amounts = resources.iter().map(|resource| batch.resources.get(resource).0);
            Self([batch.cost.unwrap_or_default().0].into_iter().chain(amounts).chain([1]).map(i128::from).collect())
        };
        types.iter().map(price).collect()
    }

    /// Adds `times` of `other`.
    pub fn add(&mut self, other: &Self, times: i64) {
        self.0.resize(other.0.len(), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(sum, part)| *sum += part * i128::from(times));
    }
}

/// A price, shared by some number of bundles or groups.
#[derive(Debug)]
pub struct Rate<'a>(pub &'a Price, pub u32);

impl Rate<'_> {
    pub fn compare(&self, other: &Self) -> Ordering {
        let ours = self.0.0.iter().map(|part| part * i128::from(other.1));
        ours.cmp(other.0.0.iter().map(|part| part * i128::from(self.1)))
    }
}
