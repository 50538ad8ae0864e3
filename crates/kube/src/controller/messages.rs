//! What goes into the controller, and what comes out.

use stook_core::Name;

use crate::objects::{GangKey, GroupApi, GroupStatus, Key, Kind, Object, Pod};

#[derive(Debug)]
pub enum Input {
    /// All the objects of a kind.
    Listed(Kind, Vec<(Key, Object)>),
    /// `None` for one that was deleted.
    Changed(Kind, Key, Option<Object>),
    /// The watch of a kind has broken, or has caught up again.
    Blind(Kind, bool),
    Prepared(PodRef, Answer),
    Bound(PodRef, Answer),
    Reported(Report, Answer),
    /// The trial of an eviction failed, so nobody was evicted.
    EvictionRefused {
        eviction: Eviction,
        by: PodRef,
        why: String,
    },
}

#[derive(Debug)]
pub enum Action {
    Prepare {
        pod: PodRef,
        node: Name,
        claims: Vec<Preparation>,
    },
    Bind {
        pod: PodRef,
        node: Name,
    },
    /// Sets the pod's condition, unless the pod has changed from this `version`.
    Tell {
        pod: PodRef,
        version: Name,
        message: Name,
        is_first: bool,
    },
    Warn {
        pod: PodRef,
        message: Name,
    },
    SetStatus {
        api: GroupApi,
        gang: GangKey,
        status: GroupStatus,
    },
    Evict(Eviction),
}

/// A write that only informs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Report {
    Condition(Key),
    Event(Key),
    Status(GangKey),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodRef {
    pub key: Key,
    pub uid: Name,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self { key: pod.key.clone(), uid: pod.uid.clone() }
    }
}

/// Points a claim at a volume, or else at the node. `version` is that of the object that changes.
#[derive(Debug)]
pub struct Preparation {
    pub claim: Key,
    pub claim_uid: Name,
    pub volume: Option<Name>,
    pub version: Name,
}

/// All of these pods, or none.
#[derive(Debug, Clone)]
pub struct Eviction {
    pub gangs: Vec<(GangKey, Vec<PodRef>)>,
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Done,
    /// With the HTTP status. Nothing has changed.
    Refused(u16, String),
    /// It may have taken effect, or may yet.
    Unknown(String),
}
