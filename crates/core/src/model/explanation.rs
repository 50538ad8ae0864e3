//! Why a group waits, as typed reasons. Their `Display` is the one wording that the CLI, log and API share.

use std::{sync::Arc, time::Duration};

use crate::{
    Decision, Eviction, GroupName, JobReason, Layout, LeaseName, LossPolicy, Name, Resource, Resources, Seat, Selector,
    Shape, Time, Total,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Fits,
    NotNow,
    Never,
    Undecided,
}

/// The cause comes first and the advice last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation {
    pub verdict: Verdict,
    pub reasons: Vec<Reason>,
}

impl Explanation {
    pub fn expected_start(&self) -> Option<Time> {
        self.reasons
            .iter()
            .find_map(|reason| if let Reason::EstimatedStart { at, .. } = reason { Some(*at) } else { None })
    }
}

/// The answer to a dry run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub explanation: Explanation,
    /// One for each bundle. They have hosts if the verdict is `Fits`.
    pub seats: Vec<Seat>,
    pub evicts: Vec<GroupName>,
    pub decision: Option<Decision>,
}

/// The first few of `count` things.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Few<T> {
    pub first: Vec<T>,
    pub count: usize,
}

impl<T> Few<T> {
    pub fn of(items: impl IntoIterator<Item = T>, most: usize) -> Self {
        let mut items = items.into_iter().fuse();
        let first: Vec<T> = items.by_ref().take(most).collect();
        Self { count: first.len() + items.count(), first }
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Few<U> {
        Few { first: self.first.into_iter().map(change).collect(), count: self.count }
    }

    pub fn unless_empty(self) -> Option<Self> {
        (self.count > 0).then_some(self)
    }
}

/// The stretch of the cluster whose room a figure describes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Extent {
    /// Every node that the bundles may use.
    Cluster,
    /// The node with the most, for one bundle.
    BundleOn(Name),
    /// The node with the most, for STRICT_PACK.
    GroupOn(Name),
    /// The domain with the most, for `within`.
    Domain { label: Name, value: Name },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    NoNodes,
    /// These nodes could take its bundles, and have not reported since the server started.
    Reconnecting {
        nodes: Few<Name>,
    },
    UnknownResource {
        resource: Resource,
        asked: Total,
        nearest: Option<Name>,
    },
    UnknownLabel {
        label: Name,
        nearest: Option<Name>,
    },
    /// `values` are those that nodes do have of `label`, the first label whose rule matches nothing.
    NoMatch {
        selector: Selector,
        label: Name,
        values: Few<Name>,
    },
    /// `available` is what is free if `free`, else what there is in all.
    Short {
        resource: Resource,
        asked: Total,
        available: Total,
        free: bool,
        extent: Extent,
        selector: Selector,
    },
    /// Like `Short`, counting only the nodes that have enough of the `others` that are asked for with it.
    ShortBeside {
        resource: Resource,
        others: Vec<Resource>,
        asked: Total,
        available: Total,
        free: bool,
        extent: Extent,
    },
    /// There is `available` of `resource` in sum, but it takes only `fit` of the `count` bundles.
    Fragmented {
        shape: Arc<Shape>,
        count: u32,
        fit: u32,
        resource: Resource,
        available: Total,
        free: bool,
        extent: Extent,
    },
    /// `places` counts nodes, or values of `across`. `resource` is what the others lack, if anything.
    TooFewPlaces {
        bundles: u32,
        places: u32,
        across: Option<Name>,
        resource: Option<Resource>,
        free: bool,
    },
    /// `resource` is the tightest.
    NoArrangement {
        resource: Resource,
        asked: Total,
        available: Total,
        free: bool,
    },
    NodeTally {
        shape: Arc<Shape>,
        wrong_labels: u32,
        too_small: u32,
        full: u32,
        with_room: u32,
        free: bool,
    },
    /// The groups that reserve the most of `resource` where it is needed, with how much.
    Occupied {
        resource: Resource,
        groups: Few<(GroupName, Total)>,
    },
    /// The leases that take the most of `resource` outside any bundle, with how much.
    Leased {
        resource: Resource,
        leases: Few<(LeaseName, Total)>,
    },
    /// `count` GPUs take nothing new. `problem` is that of the first.
    SuspectGpus {
        count: u32,
        nodes: Few<Name>,
        problem: Name,
    },
    UsedOutside {
        resource: Resource,
        amount: Total,
        nodes: Few<Name>,
    },
    /// The reasons before it, on who has the room, cover only so many nodes.
    PartlyCounted {
        nodes: usize,
    },
    OverQuota {
        namespace: Name,
        resource: Resource,
        asked: Total,
        reserved: Total,
        /// Kept for groups that wait.
        claimed: Total,
        quota: Total,
    },
    /// Work that cannot be evicted may take only `available` more, as the rest is guaranteed to `namespaces`.
    Guaranteed {
        resource: Resource,
        asked: Total,
        available: Total,
        namespaces: Few<Name>,
    },
    /// With what it asks for, its namespace would hold more than is `guaranteed`, which is less than `set` if scaled.
    BeyondGuarantee {
        namespace: Name,
        resource: Resource,
        asked: Total,
        held: Total,
        guaranteed: Total,
        set: Total,
    },
    /// Its namespace has had `percent` of its share. Those `ahead` have had less, and wait with the same priority.
    FairShare {
        namespace: Name,
        percent: u32,
        ahead: Few<Name>,
    },
    /// A group that it could evict is safe until then.
    MinRuntime {
        at: Time,
        wait: Duration,
    },
    /// `place` counts from 1.
    Queued {
        place: usize,
        of: usize,
    },
    Holding {
        nodes: Few<Name>,
    },
    HeldForOthers {
        groups: Few<GroupName>,
    },
    Preempting {
        groups: Few<GroupName>,
    },
    /// The groups give back spare bundles for it, and go on.
    TakingBack {
        groups: Few<GroupName>,
    },
    Evicted {
        eviction: Eviction,
        ago: Duration,
    },
    EstimatedStart {
        at: Time,
        wait: Duration,
    },
    /// `why` has several entries if no one kind of node is enough.
    UnavailableNodes {
        why: Vec<Unavailable>,
        nodes: Few<Name>,
    },
    Searching,
    Broken {
        missing: u32,
        of: u32,
    },
    /// A placed group has `placed` of its bundles. The rest are `spare`, or else an update added them.
    Growing {
        placed: u32,
        of: u32,
        spare: bool,
        /// What it wants next would not fit beside them if nothing else ran.
        never: bool,
    },
    /// The group has bundles on nodes that share one drain. `deadline` comes with the time that is left.
    Draining {
        nodes: Few<Name>,
        reason: Name,
        deadline: Option<(Time, Duration)>,
        fate: Fate,
    },
    OnSilentNodes {
        nodes: Few<Name>,
    },
    Autoscaler,
    /// See `Group::held_back`.
    HeldBack {
        why: Name,
    },
    Job(JobReason),
    /// Advice was planned on what is free if `free`, else on the empty cluster. `shape` is given if there are others.
    TryFewerBundles {
        shape: Option<Arc<Shape>>,
        fit: u32,
        asked: u32,
        free: bool,
    },
    TrySmallerBundles {
        resource: Resource,
        fit: Total,
        asked: Total,
        free: bool,
    },
    TryLooserRules {
        from: Layout,
        to: Layout,
        free: bool,
    },
    /// `like` is a node type, or a node's name where no type was given.
    TryMoreNodes {
        count: u32,
        like: Name,
        free: bool,
    },
    /// For when more of the present nodes would not help. Each new one has `resources`.
    TryLargerNodes {
        count: u32,
        resources: Resources,
    },
}

/// What the deadline of a drain means for a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// There is none, or the group ends before it.
    Unharmed,
    /// It has only spare bundles there.
    Shrinks,
    Loses(LossPolicy),
}

impl Reason {
    /// Whether it speaks of bundles that are placed.
    pub fn is_outlook(&self) -> bool {
        matches!(self, Self::Growing { .. } | Self::Draining { .. } | Self::OnSilentNodes { .. })
    }

    pub fn is_advice(&self) -> bool {
        matches!(
            self,
            Self::TryFewerBundles { .. }
                | Self::TrySmallerBundles { .. }
                | Self::TryLooserRules { .. }
                | Self::TryMoreNodes { .. }
                | Self::TryLargerNodes { .. }
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unavailable {
    Drained,
    Silent,
    Lost,
    Pending,
}
