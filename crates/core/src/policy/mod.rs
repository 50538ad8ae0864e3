//! Who goes first, who may start, and who must yield. `README.md` in this folder gives the rules and their reasons.
//!
//! Nothing here knows of nodes, so all of it can be read and tested without a cluster.

mod admission;
mod order;
mod patience;
mod shares;
mod slivers;
mod yielding;

pub use admission::{Cap, Pledges, Shortage};
pub use order::{
    Asker, MOST_PASSED, Precedence, Rank, SENIOR_AFTER, SENIOR_GAP, Ticket, Tier, Victims, delay_of_a_further_hold,
};
pub use patience::{Patience, RunTimes};
pub use shares::{Held, Shares, Team};
pub use slivers::Slivers;
pub use yielding::{Level, Shield, Tenure, Threshold};

#[derive(Debug, Default)]
pub struct Policy {
    pub shares: Shares,
    pub run_times: RunTimes,
}
