//! A group as it is stored and shown.

use std::{sync::Arc, time::Duration};

use crate::{Devices, GroupId, GroupName, GroupSpec, Job, Name, Shape, Time, Totals};

/// The owner of the groups that mirror pods. No credential or Unix user has this name.
pub const MIRROR_OWNER: Name = arcstr::literal!("system:kubernetes");

/// Who asks for a group, and in which request.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    pub owner: Name,
    pub request_id: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupState {
    Pending,
    Created,
    Rescheduling { since: Time },
    Removed { at: Time, cause: RemovalCause },
}

impl GroupState {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::Rescheduling { .. })
    }

    pub fn is_removed(self) -> bool {
        matches!(self, Self::Removed { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RemovalCause {
    Requested,
    Timeout,
    MaxRuntime,
    KeepAlive,
    NodeLoss,
    Succeeded,
    Failed,
    /// A job of its `after` did not succeed.
    AfterFailed,
    /// The group that it ran in was removed.
    HostRemoved,
}

/// Where one bundle is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Seat {
    pub host: Option<Arc<Host>>,
    pub gpus: Devices,
    /// How often the bundle has been placed.
    pub generation: u32,
}

/// A node's name and address, shared by all the seats on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    pub name: Name,
    pub address: Name,
}

/// Notice of preemption.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub deadline: Time,
    pub for_group: GroupName,
    /// How many bundles the group keeps: none, unless only spare ones are taken back.
    pub keep: u32,
}

/// When and why a group lost all its room to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Eviction {
    pub at: Time,
    pub for_group: GroupName,
    pub ground: Ground,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ground {
    Priority,
    Guarantee,
    /// It had started on room that was held for the other.
    Guest,
    Broken,
}

/// A snapshot. The scheduler never changes one that it has handed out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub id: GroupId,
    pub spec: Arc<GroupSpec>,
    /// The credential or Unix user that created it. Empty if unknown.
    pub owner: Name,
    /// Empty if the caller gave none.
    pub request_id: Name,
    pub priority: i32,
    pub state: GroupState,
    /// One for each bundle. Empty before the first placement, and once removed.
    pub seats: Arc<[Seat]>,
    pub created_at: Time,
    /// The start of the present run, from which `max_runtime` counts. A repair does not reset it.
    pub started_at: Option<Time>,
    /// The latest time at which the group became whole.
    pub placed_at: Option<Time>,
    /// How long it was whole, over all its placements but the present one.
    pub ran_for: Duration,
    pub decision: Option<Arc<Decision>>,
    pub notice: Option<Box<Notice>>,
    /// The waiting groups on whose held room it started. It gives way to them, whatever the priorities.
    pub guest_of: Box<[GroupId]>,
    /// While bundles that an update added wait for room: how many the group had before.
    pub extending_from: Option<u32>,
    /// When an update last changed its spec.
    pub updated_at: Option<Time>,
    /// The highest generation among the bundles that updates took away. Those added later begin above it.
    pub dropped_generation: u32,
    /// Until it is placed again.
    pub eviction: Option<Box<Eviction>>,
    /// Why a mirror asks for no room, though some of its work waits. Empty otherwise.
    pub held_back: Name,
    /// Present if its spec has a command.
    pub job: Option<Arc<Job>>,
}

/// What a group waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// A start or a repair.
    Whole,
    /// Required bundles that an update added.
    Extension,
    Spare,
}

impl Group {
    pub fn name(&self) -> GroupName {
        GroupName { id: self.id, namespace: self.spec.namespace.clone(), name: self.spec.name.clone() }
    }

    /// See `Mirror`.
    pub fn is_mirror(&self) -> bool {
        self.owner == MIRROR_OWNER
    }

    /// Whether it is a mirror that has no room, and may not join the queue yet.
    pub fn is_held_back(&self) -> bool {
        self.state == GroupState::Pending && !self.held_back.is_empty()
    }

    /// When the scheduler knows that the group will give up its room.
    pub fn known_end(&self) -> Option<Time> {
        self.started_at.zip(self.spec.max_runtime).map(|(start, runtime)| start + runtime)
    }

    /// When it would give up room that it got `now`. `Time::NEVER` if that is not known.
    pub(crate) fn end_if_started(&self, now: Time) -> Time {
        self.spec.max_runtime.map_or(Time::NEVER, |limit| self.started_at.unwrap_or(now) + limit)
    }

    pub fn holds_room(&self) -> bool {
        self.seats.iter().any(|seat| seat.host.is_some())
    }

    /// Each run of equal bundles, with how many of them are placed.
    pub fn placed_runs(&self) -> impl Iterator<Item = (&Arc<Shape>, u32)> {
        self.spec.bundles.runs().map(|(shape, indices)| (shape, self.placed_among(indices)))
    }

    pub(crate) fn placed_among(&self, indices: std::ops::Range<u32>) -> u32 {
        let seats = self.seats.get(indices.start as usize..indices.end as usize).unwrap_or_default();
        seats.iter().filter(|seat| seat.host.is_some()).count() as u32
    }

    /// What its placed bundles hold, from the one at index `first` on.
    pub(crate) fn placed_from(&self, first: u32) -> Totals {
        let later = self.spec.bundles.runs().filter(|(_, indices)| indices.end > first);
        Totals::of(later.map(|(shape, at)| (&shape.resources, self.placed_among(at.start.max(first)..at.end))))
    }

    /// How many of its first bundles it needs to be whole.
    pub fn floor(&self) -> u32 {
        self.extending_from.unwrap_or(self.spec.required())
    }

    /// Whether it waits for bundles that are not spare.
    pub fn is_short(&self) -> bool {
        self.want().is_some_and(|want| want != Want::Spare)
    }

    /// How many bundles are placed.
    pub fn size(&self) -> u32 {
        self.seats.iter().filter(|seat| seat.host.is_some()).count() as u32
    }

    /// How many ranks its work has. Spare or added bundles count once they are placed.
    pub fn world_size(&self) -> u32 {
        let beyond = self.seats.get(self.floor() as usize..).unwrap_or_default();
        self.floor() + beyond.iter().rposition(|seat| seat.host.is_some()).map_or(0, |last| last as u32 + 1)
    }

    pub fn want(&self) -> Option<Want> {
        match self.state {
            _ if self.is_held_back() || self.job.as_ref().is_some_and(|job| !job.asks_for_room()) => None,
            GroupState::Pending | GroupState::Rescheduling { .. } => Some(Want::Whole),
            GroupState::Created if self.notice.is_some() => None,
            GroupState::Created if self.extending_from.is_some() => Some(Want::Extension),
            GroupState::Created => self.first_gap().map(|_| Want::Spare),
            GroupState::Removed { .. } => None,
        }
    }

    /// The indices among which it wants its unplaced bundles next.
    pub(crate) fn wanted(&self) -> std::ops::Range<u32> {
        match self.want() {
            Some(Want::Whole) => 0..self.floor(),
            Some(Want::Extension) => 0..self.spec.required(),
            Some(Want::Spare) => self.first_gap().map_or(0..0, |gap| gap..gap + 1),
            None => 0..0,
        }
    }

    /// The first spare bundle that is not placed.
    fn first_gap(&self) -> Option<u32> {
        (self.spec.required()..self.spec.bundles.len()).find(|index| self.seats[*index as usize].host.is_none())
    }

    /// An evicted group keeps its time of arrival. Added bundles arrive with their update.
    pub(crate) fn waiting_since(&self) -> Time {
        match self.state {
            GroupState::Rescheduling { since } => since,
            GroupState::Created if self.extending_from.is_some() => self.updated_at.unwrap_or(self.created_at),
            _ => self.created_at,
        }
    }

    /// The time from which its present state has lasted. A pending group's waits add up, without its runs between them.
    pub fn in_state_since(&self) -> Time {
        match self.state {
            GroupState::Pending => self.created_at + self.ran_for,
            GroupState::Created => self.placed_at.unwrap_or(self.created_at),
            GroupState::Rescheduling { since: at } | GroupState::Removed { at, .. } => at,
        }
    }

    pub(crate) fn is_now_or_never(&self) -> bool {
        self.placed_at.is_none() && self.spec.timeout.is_some_and(|timeout| timeout.is_zero())
    }

    /// Empties the `chosen` seats. They keep their generations.
    pub(crate) fn vacate(&mut self, chosen: impl Fn(u32) -> bool) {
        for (seat, _) in Arc::make_mut(&mut self.seats).iter_mut().zip(0..).filter(|(_, index)| chosen(*index)) {
            (seat.host, seat.gpus) = (None, Devices::NONE);
        }
        if !self.holds_room() {
            (self.notice, self.guest_of, self.extending_from) = (None, Box::default(), None);
        }
    }
}

/// How a placement was chosen.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    pub method: Method,
    /// The first few shapes in the order of placement, each as the index of its first bundle.
    pub bundle_order: smallvec::SmallVec<[u32; 4]>,
    /// The next best nodes for the first choice that was made.
    pub runners_up: smallvec::SmallVec<[Name; 2]>,
    pub tally: Tally,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Greedy,
    Search,
}

/// Every known node, by how it stood for the first choice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub fitting: u32,
    pub without_room: u32,
    /// By a selector, a topology rule or the strategy.
    pub excluded: u32,
    /// Drained, silent or lost.
    pub unavailable: u32,
}
