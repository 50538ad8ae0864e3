//! Capacity planning for autoscalers: which nodes to add, and which can go. It plans on a copy of the cluster.
//!
//! `README.md` in this folder gives the phases.

mod exhaust;
mod greedy;
mod growth;
mod market;
mod price;
mod removal;
mod wanted;

use std::{sync::Arc, time::Duration};

pub(crate) use wanted::{Allowances, Wanted, merged};

use crate::{
    NodeBatch,
    placement::{Demand, Slot, World},
};

#[derive(Debug)]
pub struct Forecast {
    pub(crate) world: World,
    /// In queue order, each with its number of groups.
    pub(crate) demands: Vec<(Arc<Demand>, u32)>,
    pub(crate) constraints: Demand,
    pub(crate) pending: Vec<NodeBatch>,
    /// The idle nodes that no hold is on, with how long each has been idle.
    pub(crate) idle: Vec<(Duration, Slot)>,
}

impl Forecast {
    fn wanted(&self) -> (Vec<Wanted>, Allowances) {
        let wanted = |(demand, count): &(Arc<Demand>, u32)| Wanted {
            demand: demand.clone(),
            count: *count,
            allowance: None,
            moved: None,
        };
        (self.demands.iter().map(wanted).collect(), Allowances::default())
    }
}
