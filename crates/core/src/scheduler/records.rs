//! Keeps the queue, the timers and the quotas in step with the stored records, and rebuilds all from them.

use std::sync::Arc;

use itertools::Itertools;

use super::Scheduler;
use crate::{
    Change, Group, GroupId, GroupState, Invalid, Key, Name, NamespaceView, Record, Settings, Time,
    placement::{Demand, NodeSet, Recent},
    state::{
        ledger::Holding,
        queue::{Block, ClassKey, Ticket},
        registry::Wait,
        timers::Timer,
    },
};

impl Scheduler {
    /// Rebuilds a scheduler from its records, in any order, and moves nothing.
    ///
    /// Nodes are silent until they are reported again, as outside use is not stored. Leases and keep-alives get a full
    /// period. Notices of preemption are withdrawn, and given anew if they are still needed.
    pub fn restore(settings: Settings, now: Time, records: Vec<Record>) -> Result<Self, Invalid> {
        let mut scheduler = Self::new(settings, now);
        let (mut nodes, mut groups, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        for record in records {
            match record {
                Record::Counters(counters) => (scheduler.counters, scheduler.stored_counters) = (counters, counters),
                Record::Node(node) => nodes.push(node),
                Record::Group(group) => groups.push(group),
                Record::Lease(lease) => leases.push(lease),
                Record::Namespace(namespace) => scheduler.index_namespace(namespace),
                Record::Constraints(constraints) => scheduler.constraints = constraints,
                Record::RecentShapes(shapes) => scheduler.recent = Recent::restore(&shapes),
            }
        }
        nodes.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        for node in nodes {
            let slot = scheduler.index_node(node);
            scheduler.ledger.touch(slot).silent = true;
        }
        scheduler.world.fleet.rank_nodes();
        // The removed first, in order of removal, so that a name ends up with its latest group.
        groups.sort_unstable_by_key(|group| match group.state {
            GroupState::Removed { at, .. } => (at, group.id),
            _ => (Time(u64::MAX), group.id),
        });
        for group in groups {
            scheduler.reserve_seats(&group)?;
            match group.notice {
                Some(_) => _ = scheduler.store(Group { notice: None, ..Arc::unwrap_or_clone(group) }),
                None => scheduler.index(group),
            }
        }
        for lease in leases {
            let slot = scheduler.world.fleet.slot(&lease.node);
            let slot =
                slot.ok_or_else(|| Invalid::new(format!("{} is on the unknown node `{}`", lease.id, lease.node)))?;
            scheduler.index_lease(slot, lease);
        }
        scheduler.trim_removed();
        scheduler.settle();
        scheduler.recall();
        Ok(scheduler)
    }

    fn reserve_seats(&mut self, group: &Group) -> Result<(), Invalid> {
        if !group.seats.is_empty() && group.seats.len() != group.spec.bundles.len() as usize {
            return Err(Invalid::new(format!("{} has not one seat for each bundle", group.id)));
        }
        for (seat, index) in group.seats.iter().zip(0..) {
            let Some(host) = &seat.host else { continue };
            let slot = self.world.fleet.slot(&host.name);
            let slot =
                slot.ok_or_else(|| Invalid::new(format!("{} is on the unknown node `{}`", group.id, host.name)))?;
            let shape = group.spec.bundles.shape(index).clone();
            self.ledger
                .touch(slot)
                .reserve(group.id, Holding { index, generation: seat.generation, shape, gpus: seat.gpus });
        }
        Ok(())
    }

    /// The one way to change a group. The ledger must already agree with its seats.
    pub(super) fn store(&mut self, group: Group) -> Arc<Group> {
        let group = Arc::new(group);
        self.save(Record::Group(group.clone()));
        self.index(group.clone());
        group
    }

    fn index(&mut self, group: Arc<Group>) {
        self.revision += 1;
        let (id, spec) = (group.id, &group.spec);
        let before = self.groups.put(group.clone(), self.now);
        let wait = before.as_ref().filter(|before| before.state.is_waiting()).and_then(|before| self.dequeue(before));
        self.intake.replace(before.as_deref(), &group);
        self.recount_quota(&spec.namespace, |namespace| {
            before.iter().for_each(|before| namespace.count(before, -1));
            namespace.count(&group, 1);
        });
        if group.state.is_waiting() {
            self.enqueue(&group, wait);
        }

        let removed = group.state.is_removed();
        if let Some(timeout) = spec.timeout {
            self.timers
                .set(Timer::Timeout(id), (!removed && group.placed_at.is_none()).then(|| group.created_at + timeout));
        }
        if spec.max_runtime.is_some() {
            self.timers.set(Timer::MaxRuntime(id), group.known_end().filter(|_| !removed));
        }
        if spec.keep_alive.is_some() && (removed || before.is_none()) {
            self.restart_keep_alive(id);
        }
    }

    /// Changes what a namespace holds, and wakes the groups that this may let in.
    pub(super) fn recount_quota(&mut self, name: &Name, change: impl FnOnce(&mut NamespaceView)) {
        let Some(namespace) = self.namespaces.with_quota(name) else { return };
        let reserved = namespace.reserved.clone();
        change(namespace);
        if namespace.reserved == reserved || !self.queue.has_namespace(name) {
            return;
        }
        if namespace.reserved.iter().zip(reserved).any(|(now, before)| *now < before) {
            self.queue.wake_where(|class| class.block == Block::Quota && class.key.namespace == *name);
        }
        self.holds.reconsider();
    }

    fn enqueue(&mut self, group: &Group, earlier: Option<Wait>) {
        let id = group.id;
        let class = self.queue.insert(ClassKey::of(group, Arc::new(self.demand_of(group))), Ticket::of(group));
        let fresh =
            Wait { class, since: self.now, warned: None, hold_limit: self.settings.hold_limit, never_since: None };
        let wait = earlier.map_or(fresh, |earlier| Wait { class, ..earlier });
        if !group.is_now_or_never() {
            self.timers.set(Timer::Ripe(id), Some(group.waiting_since() + self.settings.hold_after));
            self.timers.set(Timer::Warn(id), wait.warned.is_none().then(|| wait.since + self.settings.warn_after));
        }
        if let Some(verdict) = wait.warned {
            self.queue.class_mut(class).warned.get_or_insert(verdict);
            self.schedule_rewarn();
        }
        self.groups.get_mut(id).expect("just put").wait = Some(wait);
        if group.holds_room() {
            self.review_patience(id);
            self.rejudge_broken = true;
        }
    }

    /// `group` is the record under which it was queued.
    fn dequeue(&mut self, group: &Group) -> Option<Wait> {
        let id = group.id;
        let wait = self.groups.get_mut(id)?.wait.take()?;
        if self.holds.is_claimant(id) {
            // The next of its class was parked on the understanding that this one had the victims.
            self.queue.wake(wait.class);
        }
        self.queue.remove(wait.class, Ticket::of(group));
        self.groups.occupants.set_movable(id, false, false);
        self.drop_hold(id);
        [Timer::Ripe(id), Timer::Warn(id), Timer::Impatience(id)]
            .into_iter()
            .for_each(|timer| self.timers.set(timer, None));
        Some(wait)
    }

    pub(super) fn restart_keep_alive(&mut self, id: GroupId) {
        let Some(entry) = self.groups.get(id) else { return };
        let period = entry.group.spec.keep_alive.filter(|_| !entry.in_use() && !entry.group.state.is_removed());
        self.timers.set(Timer::KeepAlive(id), period.map(|period| self.now + period));
    }

    pub(super) fn trim_removed(&mut self) {
        while let Some(id) = self.groups.trim(&self.settings, self.now) {
            self.effects.changes.push(Change::Delete(Key::Group(id)));
        }
        // An early timer is harmless, so it is not moved each time that the oldest group goes.
        if self.timers.get(Timer::ForgetRemoved).is_none() {
            self.timers
                .set(Timer::ForgetRemoved, self.groups.oldest_removal().map(|at| at + self.settings.keep_removed_for));
        }
    }

    pub(super) fn whole_demand(&self, group: &Group) -> Demand {
        Demand::whole(&group.spec.bundles, &group.spec.layout, &self.world.order)
    }

    /// What the group still needs.
    pub(super) fn demand_of(&self, group: &Group) -> Demand {
        let (bundles, layout, order) = (&group.spec.bundles, &group.spec.layout, &self.world.order);
        if !group.holds_room() {
            return self.whole_demand(group);
        }
        let missing = |indices: std::ops::Range<u32>| indices.len() as u32 - group.placed_among(indices);
        let anchor = |slot| (slot, self.ledger.account(slot).holdings(group.id).len() as u32);
        Demand {
            anchors: self.nodes_of(group).iter().map(anchor).collect(),
            ..Demand::part(bundles, layout, order, missing)
        }
    }

    pub(super) fn nodes_of(&self, group: &Group) -> NodeSet {
        let hosts = group.seats.iter().filter_map(|seat| seat.host.as_ref()).dedup_by(|a, b| Arc::ptr_eq(a, b));
        hosts.filter_map(|host| self.world.fleet.slot(&host.name)).collect()
    }
}
