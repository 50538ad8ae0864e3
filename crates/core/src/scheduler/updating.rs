//! Changes to a group that exists. None of them moves a bundle.

use std::sync::Arc;

use super::Scheduler;
use crate::{
    EventKind, Group, GroupId, GroupSpec, GroupState, GroupUpdate, Refusal, Resource, RevocationCause, Seat, Time,
    Total,
    placement::NodeSet,
    state::{intake::Burden, timers::Timer},
};

impl Scheduler {
    /// Applies all of the update, or none. Added bundles wait like a new group, and the rest stays placed meanwhile.
    pub fn update_group(&mut self, id: GroupId, update: &GroupUpdate) -> Result<Arc<Group>, Refusal> {
        let before = self.live_group(id)?.clone();
        let spec = Arc::new(update.applied_to(&before.spec).map_err(Refusal::BadUpdate)?);
        let priority = update.priority.unwrap_or(before.priority);
        let wanted = Group { spec: spec.clone(), priority, ..Group::clone(&before) };
        if priority != before.priority {
            self.policy.allow_priority(&spec.namespace, priority)?;
        }
        self.intake.allow(
            &self.settings,
            &spec.namespace,
            Burden::of_group(&wanted).beyond(Burden::of_group(&before)),
        )?;
        self.allow_later_end(&before, &wanted)?;

        let (mut group, nowhere) = (before.clone(), NodeSet::default());
        if priority != before.priority {
            self.log(EventKind::PriorityChanged { from: before.priority, to: priority }, Some(&before), &nowhere);
            self.evictions.preemptors(id).into_iter().for_each(|preemptor| self.break_promise(preemptor));
            group = self.store(Group { priority, ..Group::clone(self.groups.group(id)) });
        }
        if spec.labels != before.spec.labels {
            self.log(EventKind::LabelsChanged, Some(&before), &nowhere);
        }
        if spec.max_runtime != before.spec.max_runtime {
            self.log(EventKind::MaxRuntimeChanged(spec.max_runtime), Some(&before), &nowhere);
            self.timers.set(Timer::MaxRuntime(id), None);
        }
        if spec != before.spec {
            group = self.reshape(Group::clone(&group), spec);
        }
        if group.known_end() != before.known_end() {
            self.renew_drain_notices(&group);
            self.resend_orders(&group);
        }
        self.settle();
        Ok(self.group(id).map_or(group, Arc::clone))
    }

    /// A group that passed a waiting one by being short may not then outstay the hold, or no hold would be safe.
    fn allow_later_end(&self, before: &Group, wanted: &Group) -> Result<(), Refusal> {
        let Some((start, end)) = before.started_at.zip(before.known_end()) else { return Ok(()) };
        let gained = end..wanted.known_end().unwrap_or(Time::NEVER);
        if let Some(resource) = self.policy.outstays_guarantees(before, gained.end) {
            return Err(Refusal::WouldOutstay { resource });
        }
        let was_passed = |holder: &Group| {
            let could_evict = wanted.spec.preemptible && holder.priority > wanted.priority;
            holder.id != before.id
                && holder.waiting_since() + self.settings.hold_after <= start
                && (holder.priority > wanted.priority || holder.priority == wanted.priority && holder.id < before.id)
                && !could_evict
        };
        let nodes = self.nodes_of(before);
        let claims = nodes.iter().flat_map(|slot| self.claims.on(slot)).map(|part| &part.claim);
        let (left, held) = (self.policy.quota_left(&before.spec.namespace), before.placed_from(0));
        let for_quota = self.claims.holds().filter(|claim| {
            let competes =
                |(resource, left): &(Resource, Total)| held.get(resource).0 > 0 && claim.asks.get(resource) > *left;
            claim.namespace == before.spec.namespace && left.iter().any(competes)
        });
        let first = claims
            .chain(for_quota)
            .filter(|claim| gained.contains(&claim.from) && was_passed(self.groups.group(claim.group())))
            .min_by_key(|claim| claim.from);
        first.map_or(Ok(()), |claim| {
            Err(Refusal::WouldDelay { holder: self.groups.group(claim.group()).name(), most: claim.from.since(start) })
        })
    }

    /// Stores the group under `spec`. Of the two lists of bundles, the shorter must be the start of the longer.
    pub(super) fn reshape(&mut self, mut group: Group, spec: Arc<GroupSpec>) -> Arc<Group> {
        let (from, to, floor) = (group.spec.bundles.len(), spec.bundles.len(), group.floor());
        if from != to {
            let freed = self.release(&group, RevocationCause::BundleRemoved, |index| index >= to);
            self.log(EventKind::CountChanged { from, to }, Some(&group), &freed);
            group.vacate(|index| index >= to);
        }
        if from != to && !group.seats.is_empty() {
            let dropped = group.seats.iter().skip(to as usize).map(|seat| seat.generation);
            group.dropped_generation = dropped.fold(group.dropped_generation, u32::max);
            let added = std::iter::repeat(Seat { generation: group.dropped_generation, ..Seat::default() });
            group.seats = group.seats.iter().cloned().chain(added).take(to as usize).collect();
        }
        if from != to || group.extending_from.is_none() {
            group.updated_at = Some(self.now);
        }
        group.extending_from = Some(floor).filter(|floor| group.holds_room() && *floor < spec.required());
        group.spec = spec;
        let broken = matches!(group.state, GroupState::Rescheduling { .. });
        if broken && group.placed_among(0..group.floor()) == group.floor() {
            (group.state, group.placed_at) = (GroupState::Created, Some(self.now));
        }
        self.store(group)
    }
}
