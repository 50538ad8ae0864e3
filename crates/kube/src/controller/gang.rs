//! What the controller remembers of one gang. A pod by itself is a gang of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use stook_core::{Group, GroupName, GroupSpec, Name};

use super::{drafting::Draft, explaining::Told, placing::Attempts};
use crate::objects::{GangKey, Key};

#[derive(Default)]
pub(super) struct Gang {
    /// By name.
    pub members: BTreeSet<Name>,
    /// As the last step found it.
    pub group: Option<Arc<Group>>,
    /// What the next step is to tell the scheduler.
    pub draft: Option<Box<Draft>>,
    pub request: Option<Arc<Request>>,
    /// Why it asks the scheduler for nothing, though pods wait.
    pub cause: Option<Cause>,
    /// Its pods have been told of a `cause`.
    pub is_explained: bool,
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

    pub attempts: Attempts,
    /// How many further pods it asks for at a time. That doubles while they fit, as each try costs a pass over all.
    pub stride: usize,

    pub evicted_since: Option<Instant>,
    pub evicted_for: Option<GroupName>,
    /// The gangs that were evicted for it, each with its nodes.
    pub victims: BTreeMap<GangKey, BTreeSet<Name>>,
    /// An eviction was refused, so none is tried before then.
    pub shielded_until: Option<Instant>,
}

/// What the scheduler was last asked to place.
pub(super) struct Request {
    pub spec: Arc<GroupSpec>,
    /// The pods of the spec's last bundles.
    pub pods: Vec<Key>,
    pub bond: crate::rules::Bond,
    /// They are further pods, each of which could do without the others.
    pub is_batch: bool,
}

impl Request {
    pub fn first_index(&self) -> u32 {
        self.spec.bundles.len() - self.pods.len() as u32
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Cause {
    /// More pods or objects are likely on their way, so it is not worth saying at once.
    Incomplete(String),
    Fault(String),
    /// It is over in a moment, so no pod is told of it.
    Brief(&'static str),
}

impl Cause {
    pub fn words(&self) -> Name {
        match self {
            Self::Incomplete(why) | Self::Fault(why) => why.trim_end_matches('.').into(),
            Self::Brief(why) => (*why).into(),
        }
    }
}
