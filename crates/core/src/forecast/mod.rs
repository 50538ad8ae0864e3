//! Capacity planning for autoscalers: which nodes to add, and which can go. It plans on a copy of the cluster.
//!
//! `README.md` in this folder gives the phases.

mod exhaust;
mod greedy;
mod growth;
mod price;
mod removal;
mod shop;
mod wanted;

use std::time::Duration;

pub(crate) use wanted::{Allowances, Wanted, merged};

use crate::{
    NodeBatch,
    placement::{Demand, NodeSet, Slot, World},
};

#[derive(Debug)]
pub struct Forecast {
    pub(crate) world: World,
    /// In queue order.
    pub(crate) wanted: Vec<Wanted>,
    pub(crate) allowances: Allowances,
    /// The nodes whose free room stands for the idle guarantees. `world` does not show it.
    pub(crate) guaranteed: NodeSet,
    pub(crate) constraints: Demand,
    pub(crate) pending: Vec<NodeBatch>,
    /// The idle nodes that no hold is on, with how long each has been idle.
    pub(crate) idle: Vec<(Duration, Slot)>,
}
