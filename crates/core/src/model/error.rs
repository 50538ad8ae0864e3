//! The two ways in which the core says no. Either leaves everything as it was.

use std::{fmt, time::Duration};

use crate::{GroupName, Name, Resource, Span, Total};

/// Input that is wrong whatever the state of the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invalid {
    /// Where, such as `bundles[2].resources.GPU`. Empty for the value as a whole.
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(problem: impl Into<String>) -> Self {
        Self { field: String::new(), problem: problem.into() }
    }

    /// Places the fault inside `parent`.
    #[must_use]
    pub fn under(mut self, parent: impl fmt::Display) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{dot}{}", self.field);
        self
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str(&self.problem),
            field => write!(f, "{field}: {}", self.problem),
        }
    }
}

impl std::error::Error for Invalid {}

/// A well-formed command that the state of the cluster rules out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no group `{0}`")]
    NoSuchGroup(String),
    #[error("there is no node `{0}`")]
    NoSuchNode(Name),
    #[error("the lease has ended, or there was none with this id")]
    NoSuchLease,
    #[error("a group named `{0}` exists already; remove it or choose another name")]
    NameTaken(GroupName),
    #[error("request id `{0}` was used for a different request")]
    RequestIdReused(Name),
    #[error("priority {asked} is above the highest that namespace `{namespace}` allows, {highest}")]
    PriorityTooHigh { namespace: Name, asked: i32, highest: i32 },
    #[error("the limit of {limit} {what} is reached")]
    LimitReached { what: &'static str, limit: usize },
    #[error("group `{0}` is removed")]
    GroupRemoved(GroupName),
    #[error(
        "the group started ahead of `{holder}` because it would end in time, and the room or quota is held; its max_runtime can \
         be at most {}",
        Span(*most)
    )]
    WouldDelay { holder: GroupName, most: Duration },
    /// An update that does not go with the rest of the group.
    #[error(transparent)]
    BadUpdate(Invalid),
    #[error("no node matches {0}")]
    NoNodeMatches(String),
    #[error("group `{group}` {why}")]
    UnsuitableGroup { group: GroupName, why: &'static str },
    #[error("node `{0}` still reports; stop its agent before you forget it")]
    NodeAlive(Name),
    #[error("node `{0}` is lost")]
    NodeLost(Name),
    #[error("node `{0}` is drained, and takes nothing new")]
    NodeDrained(Name),
    #[error("node `{0}` is silent, and takes nothing new until its agent reports again")]
    NodeSilent(Name),
    #[error("GPU {device} of node `{node}` takes nothing new: {problem}")]
    GpuSuspect { node: Name, device: usize, problem: Name },
    #[error("bundle 0 of group `{0}` is not placed, so the group has no master address")]
    NoMaster(GroupName),
    #[error(
        "the lease asks for {}, but namespace `{namespace}` has a quota of {} and holds {}{}",
        resource.quantity(*asked), resource.figure(*quota), resource.figure(*reserved),
        if claimed.0 > 0 { format!(", with {} kept for groups that wait", resource.figure(*claimed)) } else { String::new() }
    )]
    LeaseOverQuota { namespace: Name, resource: Resource, asked: Total, reserved: Total, claimed: Total, quota: Total },
    #[error("the {resource} that is left is guaranteed to other namespaces, and a lease cannot be evicted")]
    LeaseGuaranteed { resource: Resource },
    #[error(
        "the group cannot be evicted, and after a drain's deadline its {resource} is guaranteed to other namespaces"
    )]
    WouldOutstay { resource: Resource },
    #[error("group `{group}` has bundles 0 to {}, and no bundle {index}", count - 1)]
    NoSuchBundle { group: GroupName, index: u32, count: u32 },
    #[error("bundle {index} of group `{group}` is not placed")]
    BundleNotPlaced { group: GroupName, index: u32 },
    #[error("bundle {index} of group `{group}` is on node `{actual}`, not on `{asked}`")]
    WrongNode { group: GroupName, index: u32, asked: Name, actual: Name },
    #[error("bundle {index} of group `{group}` is at generation {actual}, not {asked}: it was placed again")]
    StaleGeneration { group: GroupName, index: u32, asked: u32, actual: u32 },
    #[error("group `{group}` has no free bundle on node `{node}`")]
    NoFreeBundle { group: GroupName, node: Name },
    /// With the bundle, if only spare ones are taken back.
    #[error("{}group `{}` is being evicted", .1.map(|index| format!("the spare bundle {index} of ")).unwrap_or_default(), .0)]
    BeingEvicted(GroupName, Option<u32>),
    #[error("the lease asks for {} but {place} has {} left", resource.quantity(*asked), resource.quantity(*left))]
    LeaseTooLarge { place: String, resource: Resource, asked: Total, left: Total },
}
