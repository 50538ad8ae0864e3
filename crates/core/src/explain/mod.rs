//! Why a demand does not fit, what would help, and the words for both.

mod advice;
mod bottleneck;
mod diagnosis;
mod event_wording;
mod job_wording;
mod wording;

pub(crate) use advice::{Extra, advise, needed_extras};
pub(crate) use diagnosis::{diagnose, tally};

/// How many nodes or groups a reason names.
pub(crate) const NAMES_LISTED: usize = 3;
/// Checks that pass over the nodes for each shape or resource stop after this many.
const MOST_EXAMINED: usize = 16;
