//! How the namespaces stand to their guarantees and to each other.

use std::fmt;

use crate::{Amount, Name, Resource, Total, Totals};

#[derive(Debug, Clone, PartialEq)]
pub struct SharesView {
    /// By name.
    pub namespaces: Vec<ShareView>,
    pub scaled: Vec<ScaledGuarantees>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ShareView {
    pub namespace: Name,
    pub weight: Amount,
    pub fairness: Fairness,
    /// After any scaling.
    pub guaranteed: Totals,
    pub held: Totals,
    /// Beyond its guarantee, of the resources that are guaranteed to anyone.
    pub borrowed: Totals,
    pub waiting: Totals,
    pub waiting_groups: u32,
}

/// A namespace among those that compete for the cluster. Both figures are from 0 to 1, and 0 for one that does not.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fairness {
    /// Its part of their weights.
    pub share: f64,
    /// Its part of their recent use.
    pub had: f64,
}

impl Fairness {
    pub fn times_its_share(self) -> Option<f64> {
        (self.share > 0.0).then(|| self.had / self.share)
    }
}

/// Guarantees that add up to more than the nodes in service have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScaledGuarantees {
    pub resource: Resource,
    pub guaranteed: Total,
    pub capacity: Total,
}

impl fmt::Display for ScaledGuarantees {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, guaranteed, capacity } = self;
        let percent = (100.0 * capacity.as_f64() / guaranteed.as_f64()).floor();
        let (guaranteed, capacity) = (resource.quantity(*guaranteed), resource.figure(*capacity));
        write!(f, "the guarantees add up to {guaranteed} and the cluster has {capacity}, ")?;
        write!(f, "so each is scaled down to {percent}%")
    }
}
