//! The commands and reads on groups.

use std::{sync::Arc, time::Duration};

use super::Scheduler;
use crate::{
    DEFAULT_NAMESPACE, EventKind, Group, GroupId, GroupRef, GroupSpec, GroupState, Job, Origin, Refusal, RemovalCause,
    RevocationCause,
    placement::NodeSet,
    state::{intake::Burden, queue::Block, timers::Timer},
};

impl Scheduler {
    /// Queues the group, and places it if it can. A repeated `request_id` returns the group that it first made.
    pub fn create_group(&mut self, spec: Arc<GroupSpec>, origin: Origin) -> Result<Arc<Group>, Refusal> {
        self.add_group(spec, origin, None)
    }

    pub(super) fn add_group(
        &mut self,
        spec: Arc<GroupSpec>,
        origin: Origin,
        job: Option<Arc<Job>>,
    ) -> Result<Arc<Group>, Refusal> {
        if let Some(group) = self.groups.requested(&spec.namespace, &origin.request_id) {
            return if group.spec == spec || group.updated_at.is_some() && spec.could_become(&group.spec) {
                Ok(group.clone())
            } else {
                Err(Refusal::RequestIdReused(origin.request_id))
            };
        }
        if let Some(twin) = self.groups.named(&spec.namespace, &spec.name).filter(|twin| !twin.state.is_removed()) {
            return Err(Refusal::NameTaken(twin.name()));
        }
        let group = Group { job, ..self.next_group(spec, origin)? };
        self.intake.allow(&self.settings, &group.spec.namespace, Burden::of_group(&group))?;
        let id = group.id;
        let placed = match self.place_at_once(&group) {
            Some(placed) => placed,
            None => {
                self.intake.allow(&self.settings, &group.spec.namespace, Burden::WAITING)?;
                self.store(group)
            }
        };
        self.counters.group = id.0;
        self.settle();
        // A group that timed out at once may have been forgotten at once too.
        let group = self.group(id).map_or(placed, Arc::clone);
        if group.job.as_ref().is_none_or(|job| job.array.is_none() && job.host.is_none()) {
            self.learn_from(&group);
        }
        if group.state.is_waiting() && (group.job.is_none() || group.placed_at.is_none()) {
            self.log(EventKind::Queued, Some(&group), &NodeSet::default());
        }
        Ok(group)
    }

    /// The group that a create would make.
    pub(super) fn next_group(&self, spec: Arc<GroupSpec>, origin: Origin) -> Result<Group, Refusal> {
        self.policy.allow_priority(&spec.namespace, spec.priority)?;
        Ok(self.blank_group(spec, origin))
    }

    pub(super) fn blank_group(&self, spec: Arc<GroupSpec>, origin: Origin) -> Group {
        Group {
            id: GroupId(self.counters.group + 1),
            priority: spec.priority,
            spec,
            owner: origin.owner,
            request_id: origin.request_id,
            state: GroupState::Pending,
            seats: Arc::default(),
            created_at: self.now,
            started_at: None,
            placed_at: None,
            ran_for: Duration::ZERO,
            decision: None,
            notice: None,
            guest_of: Box::default(),
            extending_from: None,
            updated_at: None,
            dropped_generation: 0,
            eviction: None,
            held_back: crate::Name::new(),
            job: None,
        }
    }

    /// Removing a removed group changes nothing.
    pub fn remove_group(&mut self, id: GroupId) -> Result<Arc<Group>, Refusal> {
        let group = self.group(id).ok_or_else(|| Refusal::NoSuchGroup(id.to_string()))?;
        if group.state.is_removed() {
            return Ok(group.clone());
        }
        let group = self.end_group(id, RemovalCause::Requested);
        self.settle();
        Ok(group)
    }

    /// Restarts the `keep_alive` period. False if the group is removed or unknown.
    pub fn renew_group(&mut self, id: GroupId) -> bool {
        let alive = self.live_group(id).is_ok();
        if alive {
            self.restart_keep_alive(id);
        }
        alive
    }

    /// Removed groups too, while they are kept.
    pub fn group(&self, id: GroupId) -> Option<&Arc<Group>> {
        self.groups.get(id).map(|entry| &entry.group)
    }

    pub fn was_issued(&self, id: GroupId) -> bool {
        (1..=self.counters.group).contains(&id.0)
    }

    /// A name means the group that is not removed, or else the one removed last.
    pub fn find_group(&self, reference: &GroupRef) -> Option<&Arc<Group>> {
        match reference {
            GroupRef::Id(id) => self.group(*id),
            GroupRef::Name { namespace, name } => {
                self.groups.named(namespace.as_ref().unwrap_or(&DEFAULT_NAMESPACE), name)
            }
        }
    }

    /// In order of id, removed ones too.
    pub fn groups(&self, after: Option<GroupId>) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.after(after)
    }

    pub(super) fn live_group(&self, id: GroupId) -> Result<&Arc<Group>, Refusal> {
        let group = self.group(id).ok_or_else(|| Refusal::NoSuchGroup(id.to_string()))?;
        if group.state.is_removed() { Err(Refusal::GroupRemoved(group.name())) } else { Ok(group) }
    }

    pub(super) fn end_group(&mut self, id: GroupId, cause: RemovalCause) -> Arc<Group> {
        self.retire(Group::clone(self.groups.group(id)), cause)
    }

    /// `group` may differ from its record, but not in its seats.
    pub(super) fn retire(&mut self, mut group: Group, cause: RemovalCause) -> Arc<Group> {
        let revocation = match cause {
            RemovalCause::NodeLoss => RevocationCause::HardwareLost,
            _ => RevocationCause::GroupRemoved,
        };
        let nodes = self.release(&group, revocation, |_| true);
        self.log(EventKind::Removed(cause), Some(&group), &nodes);
        (group.state, group.seats, group.notice) = (GroupState::Removed { at: self.now, cause }, Arc::default(), None);
        let group = self.store(group);
        self.trim_removed();
        group
    }

    pub(super) fn time_out(&mut self, id: GroupId) {
        let undecided = self.groups.wait(id).is_some_and(|wait| self.queue.sleep(wait.class).block == Block::Undecided);
        if self.claims.is_promised(id) {
            // Others are being evicted for it, which must not be in vain.
            self.timers.set(Timer::Timeout(id), self.timers.get(Timer::PromiseLapse(id)));
        } else if undecided && self.groups.group(id).is_now_or_never() && self.searches.is_busy() {
            self.chores.reprieved.push(id);
        } else {
            self.end_group(id, RemovalCause::Timeout);
        }
    }
}
