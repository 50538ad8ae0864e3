//! Who has had what: the records of the accounting.

use std::sync::Arc;

use crate::{Labels, Name, Time, Totals};

/// Stands for the names that were past a limit.
pub const OTHER: Name = arcstr::literal!("(other)");

/// All by which use is told apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Payer {
    pub namespace: Name,
    pub owner: Name,
    pub labels: Labels,
    /// Empty for bundles without GPU, and where the node does not say.
    pub gpu_model: Name,
}

/// Amounts, or amounts times microseconds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Use {
    pub reserved: Totals,
    pub used: Totals,
}

impl Use {
    pub fn add(&mut self, other: &Self, times: i128) {
        self.reserved.add(&other.reserved, times);
        self.used.add(&other.used, times);
    }

    pub fn is_empty(&self) -> bool {
        self.reserved.is_empty() && self.used.is_empty()
    }
}

/// How many runs began, and how they ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Runs {
    pub started: u32,
    pub evicted: u32,
    pub succeeded: u32,
    pub failed: u32,
}

impl Runs {
    pub fn counts(self) -> [u32; 4] {
        [self.started, self.evicted, self.succeeded, self.failed]
    }

    pub fn from_counts([started, evicted, succeeded, failed]: [u32; 4]) -> Self {
        Self { started, evicted, succeeded, failed }
    }

    pub fn add(&mut self, other: Self) {
        *self = Self::from_counts(std::array::from_fn(|kind| self.counts()[kind].saturating_add(other.counts()[kind])));
    }
}

/// What one payer had, all of it from `first` to `last`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charge {
    pub payer: Arc<Payer>,
    pub first: Time,
    pub last: Time,
    /// Amounts times microseconds.
    pub sums: Use,
    pub runs: Runs,
}

impl Charge {
    pub fn blank(payer: Arc<Payer>, at: Time) -> Self {
        Self { payer, first: at, last: at, sums: Use::default(), runs: Runs::default() }
    }

    pub fn is_blank(&self) -> bool {
        self.sums.is_empty() && self.runs == Runs::default()
    }
}

/// A payer's charge in the period that has not ended. It grows by `rate` from its `last` on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenCharge {
    pub id: u64,
    pub charge: Charge,
    pub rate: Use,
}

/// The charges of a period that has ended. It lies within one day.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sheet {
    pub from: Time,
    pub to: Time,
    pub charges: Vec<Charge>,
}
