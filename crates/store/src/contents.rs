//! What goes into a store, and what comes out.

use stook_core::{Change, Event, Name, Record, Time};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Contents {
    pub cluster_id: String,
    /// That of the last batch, or 0.
    pub revision: u64,
    /// In no particular order, each key once.
    pub records: Vec<Record>,
    /// Oldest first.
    pub history: Vec<Entry>,
    /// New entries are numbered after this. It is that of the last, unless a restore has skipped some.
    pub sequence: u64,
    pub clock: ClockReading,
}

/// How the scheduler's time, which all records go by, stood to the machine's clocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ClockReading {
    pub time: Time,
    /// By how many microseconds the system's clock was ahead.
    pub offset: i64,
    /// Names the machine's boot, or is 0.
    pub boot: u64,
    pub booted_at: Time,
}

#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub revision: u64,
    /// `None` leaves the last one in force.
    pub clock: Option<ClockReading>,
    /// A later change of a key overrides an earlier one.
    pub changes: Vec<Change>,
    pub history: Vec<Entry>,
}

/// An entry of the decision record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub sequence: u64,
    /// Who asked.
    pub actor: Name,
    pub event: Event,
}
