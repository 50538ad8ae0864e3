//! What the controller remembers of one gang. A pod by itself is a gang of one.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use stook_core::{GroupId, GroupName, GroupSpec, Name};

use super::reporting::Told;
use crate::objects::{GangKey, Key};

#[derive(Default)]
pub(super) struct Gang {
    /// By name.
    pub members: BTreeSet<Name>,
    pub group: Option<GroupId>,
    pub request: Option<Request>,
    /// Why it asks the scheduler for nothing, though pods wait.
    pub cause: Option<Cause>,
    /// By `Due`.
    pub due: [Option<Instant>; 2],
    pub told: Told,

    /// Whether its seats are enough for it to start, so that they may be bound.
    pub is_complete: bool,
    /// Its first binding was sent by this server.
    pub begun: bool,
    /// Enough of the members that run now were once bound.
    pub was_whole: bool,
    /// Since when it has been half bound, and with how many pods.
    pub torn: Option<(Instant, usize)>,

    /// The part of the last placement that kept the rules between its pods, and when that was found.
    pub pins: Option<(Instant, Vec<(Key, Name)>)>,
    /// Placements in quick succession that broke a rule, and the time of the last.
    pub misses: Option<(Instant, u32)>,

    pub evicted_since: Option<Instant>,
    pub evicted_for: Option<GroupName>,
    /// The gangs that were evicted for it, each with its nodes.
    pub victims: Vec<(GangKey, BTreeSet<Name>)>,
    /// An eviction was refused, so none is tried before then.
    pub shielded_until: Option<Instant>,
}

/// What the scheduler was last asked to place.
pub(super) struct Request {
    pub spec: Arc<GroupSpec>,
    /// The pods of the spec's last bundles.
    pub pods: Vec<Key>,
    pub bond: crate::rules::Bond,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Cause {
    /// More pods or objects are likely on their way, so it is not worth saying at once.
    Incomplete(String),
    Fault(String),
}
