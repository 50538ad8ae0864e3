//! The scheduler as a deterministic state machine: commands and the time go in, effects come out.
//!
//! No I/O, clock, async or wire types belong here, and no result depends on hash order.
//!
//! | Folder | Job |
//! |---|---|
//! | `model` | The values that go in and come out |
//! | `placement` | Chooses nodes and devices for bundles |
//! | `policy` | Who goes first, who may start and who must yield |
//! | `planning` | How a waiting group could start: now, by evicting, or later |
//! | `state` | The ledger, the queue and the other books, each with its own invariant |
//! | `scheduler` | The commands, and the rules that tie the books together |
//! | `accounting` | Who has reserved and used what, over time |
//! | `forecast` | Which nodes an autoscaler should add or remove |
//! | `explain` | Why a group does not fit, and what would help |

mod accounting;
mod explain;
mod forecast;
mod model;
pub mod placement;
mod planning;
mod policy;
mod scheduler;
mod state;

pub use accounting::{Statement, Sum};
pub use forecast::Forecast;
pub use model::*;
pub use planning::searches::{SearchJob, SearchResult};
pub use scheduler::{Backlog, Mirror, QueueKey, Scheduler, Submission};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
