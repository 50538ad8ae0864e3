//! Real use of reserved or unreserved room.

use std::{fmt, str::FromStr, time::Duration};

use crate::{Devices, GroupId, Name, Resources, Time};

/// Never reused. Shown as `lease-17`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub u64);

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lease-{}", self.0)
    }
}

impl FromStr for LeaseId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        super::naming::parse_id("lease-", text).map(Self).ok_or(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseRequest {
    pub node: Name,
    /// Whose quota it counts against. With a group, the group's namespace counts instead.
    pub namespace: Name,
    pub owner: Name,
    pub group: Option<GroupId>,
    pub bundle: Option<u32>,
    pub generation: Option<u32>,
    /// Empty for the whole bundle.
    pub resources: Resources,
    /// Empty if the caller gave none.
    pub request_id: Name,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub id: LeaseId,
    pub request_id: Name,
    pub namespace: Name,
    /// Empty if unknown.
    pub owner: Name,
    /// `None` for a lease from a store that did not keep it.
    pub started_at: Option<Time>,
    pub node: Name,
    pub resources: Resources,
    pub gpus: Devices,
    pub bundle: Option<LeasedBundle>,
    pub revocation: Option<Revocation>,
    /// The job of which a rank runs under it. Such a lease lasts until its node reports the end of that rank.
    pub job: Option<GroupId>,
}

impl Lease {
    pub fn name(&self) -> LeaseName {
        LeaseName { id: self.id, owner: self.owner.clone(), namespace: self.namespace.clone() }
    }
}

/// A lease and its holder, as an answer mentions them. Owner and namespace are empty where they may not be shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseName {
    pub id: LeaseId,
    pub owner: Name,
    pub namespace: Name,
}

/// What the decision record says of a lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseChange {
    Granted,
    Revoked,
    Released,
    /// It was not renewed in time, or its node was forgotten.
    Expired,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeasedBundle {
    pub group: GroupId,
    pub index: u32,
    pub generation: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revocation {
    pub cause: RevocationCause,
    pub deadline: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RevocationCause {
    GroupRemoved,
    Preempted,
    HardwareLost,
    Requested,
    Drained,
    /// Its bundle is spare, and another group takes the room.
    GivenBack,
    /// An update took its bundle out of the group.
    BundleRemoved,
    /// Another rank of its job failed, or must stop.
    AttemptOver,
}

/// A lease, with what the work under it needs to know.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseView {
    pub lease: std::sync::Arc<Lease>,
    pub ttl: Duration,
    /// Each device's UUID, or its number where that is unknown.
    pub gpu_ids: Vec<Name>,
    /// Each device's `ordinal`. Empty unless all have one.
    pub gpu_ordinals: Vec<u32>,
    /// The node's devices, failed ones too.
    pub node_gpu_count: u32,
    /// The number of bundles in the group, and the address of bundle 0. Zero and empty outside a group.
    pub world_size: u32,
    pub master_address: Name,
}
