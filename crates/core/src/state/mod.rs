//! The scheduler's books. Each keeps its own invariant, and none calls another.

pub mod census;
pub mod evictions;
pub mod intake;
pub mod jobs;
pub mod ledger;
pub mod offers;
pub mod queue;
pub mod registry;
pub mod timers;
