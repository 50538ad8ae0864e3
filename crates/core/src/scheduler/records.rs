//! Keeps the queue, the timers and the quotas in step with the stored records, and rebuilds all from them.

use std::{ops::Range, sync::Arc};

use itertools::Itertools;

use super::Scheduler;
use crate::{
    Change, Group, GroupId, GroupState, Invalid, Key, Record, RemovalCause, Settings, Time,
    placement::{Demand, NodeSet, Recent, Slot},
    policy::Held,
    state::{ledger::Holding, timers::Timer},
};

impl Scheduler {
    /// Rebuilds a scheduler from its records, in any order, and moves nothing.
    ///
    /// Nodes are silent until they are reported again, as outside use is not stored. Leases and keep-alives get a full
    /// period. Notices of preemption are withdrawn, and given anew if they are still needed. The caller must then
    /// `catch_up`.
    pub fn restore(settings: Settings, now: Time, records: Vec<Record>) -> Result<Self, Invalid> {
        let mut scheduler = Self::new(settings, now);
        let (mut nodes, mut groups, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        let (mut sheets, mut charges) = (Vec::new(), Vec::new());
        scheduler.keep_no_books();
        for record in records {
            match record {
                Record::Counters(counters) => (scheduler.counters, scheduler.stored_counters) = (counters, counters),
                Record::Node(node) => nodes.push(node),
                Record::Group(group) => groups.push(group),
                Record::Lease(lease) => leases.push(lease),
                Record::Namespace(namespace) => {
                    scheduler.policy.shares.set_limits(&namespace.name.clone(), Some(namespace))
                }
                Record::Sheet(sheet) => sheets.push(sheet),
                Record::OpenCharge(open) => charges.push(Arc::unwrap_or_clone(open)),
                Record::Constraints(constraints) => scheduler.constraints = constraints,
                Record::RecentShapes(shapes) => scheduler.recent = Recent::restore(&shapes),
            }
        }
        nodes.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        for node in nodes {
            let slot = scheduler.index_node(node);
            scheduler.ledger.touch(slot).silent = true;
            scheduler.awaited.insert(slot);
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
        scheduler.reopen_books(sheets, charges);
        scheduler.trim_removed();
        scheduler.sync_nodes();
        scheduler.recall();
        scheduler.chores.behind = true;
        Ok(scheduler)
    }

    /// Restored nodes that have not reported by now are silent like any other, and no longer said to be reconnecting.
    pub fn stop_awaiting_nodes(&mut self) {
        self.awaited = NodeSet::default();
    }

    /// The others are drained, so their return would make no room.
    pub(super) fn awaited_in_service(&self) -> NodeSet {
        let mut nodes = NodeSet::default();
        for slot in self.awaited.iter().filter(|slot| self.world.fleet.node(*slot).is_in_service()) {
            nodes.insert(slot);
        }
        nodes
    }

    pub fn awaited_node_count(&self) -> usize {
        self.awaited.len()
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
    pub(super) fn store(&mut self, mut group: Group) -> Arc<Group> {
        if let Some(before) = self.groups.get(group.id).map(|entry| &entry.group) {
            let stops = before.state == GroupState::Created && group.state != GroupState::Created;
            let since = before.placed_at.filter(|_| stops).unwrap_or(self.now);
            group.ran_for = before.ran_for + self.now.since(since);
        }
        let group = Arc::new(group);
        self.save(Record::Group(group.clone()));
        self.index(group.clone());
        group
    }

    fn index(&mut self, group: Arc<Group>) {
        self.revision += 1;
        self.meter.charge(60 + group.seats.len());
        let (id, spec) = (group.id, &group.spec);
        self.mirrors.follow(&group);
        let before = self.groups.put(group.clone(), self.now);
        let wait = before.as_ref().and_then(|before| self.dequeue(before));
        self.intake.replace(before.as_deref(), &group);
        self.recount(
            &spec.namespace,
            &before.as_deref().map(Held::by_group).unwrap_or_default(),
            &Held::by_group(&group),
        );
        self.relist(id);
        self.charge_group(before.as_deref(), &group);
        self.follow_job(before.as_deref(), &group);
        if let (GroupState::Removed { at, cause }, Some(start), None) =
            (group.state, group.started_at, spec.max_runtime)
            && cause != RemovalCause::NodeLoss
            && group.is_over()
        {
            self.policy.run_times.note(at.since(start));
        }
        let placed_end = self.groups.get(id).expect("just put").placed_end;
        self.evictions.release(id, placed_end);
        let asks_the_same = |before: &Arc<Group>| {
            (before.state, before.priority, before.want()) == (group.state, group.priority, group.want())
                && Arc::ptr_eq(&before.seats, &group.seats)
                && (Arc::ptr_eq(&before.spec, spec)
                    || (&before.spec.bundles, before.spec.max_runtime) == (&spec.bundles, spec.max_runtime))
        };
        if wait.is_some() && !before.as_ref().is_some_and(asks_the_same) {
            self.drop_claim(id);
        }
        if group.want().is_some() {
            // Its place in the queue goes by its time limit.
            let keeps_its_place =
                |before: &Arc<Group>| (before.want(), before.spec.max_runtime) == (group.want(), spec.max_runtime);
            self.enqueue(&group, wait.filter(|_| before.as_ref().is_some_and(keeps_its_place)));
        } else if wait.is_some() && self.queue.is_empty() {
            self.forget_plans();
        }
        if let Some(before) = before.as_ref().filter(|before| before.holds_room() && placed_end > 0) {
            let yields_more =
                group.priority < before.priority || group.notice != before.notice || !Arc::ptr_eq(&before.spec, spec);
            self.restate(id, yields_more);
        }

        let removed = group.state.is_removed();
        if let Some(timeout) = spec.timeout {
            self.timers
                .set(Timer::Timeout(id), (!removed && group.placed_at.is_none()).then(|| group.created_at + timeout));
        }
        if spec.max_runtime.is_some() && !group.is_mirror() {
            self.timers.set(Timer::MaxRuntime(id), group.known_end().filter(|_| !removed));
        }
        if spec.keep_alive.is_some() && (removed || before.is_none()) {
            self.restart_keep_alive(id);
        }
        if group.notice.is_some() {
            self.renotify(id);
        }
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
        let due = self.groups.next_trim(&self.settings);
        if self.timers.get(Timer::ForgetRemoved).is_none_or(|set| due.is_some_and(|due| due < set)) {
            self.timers.set(Timer::ForgetRemoved, due);
        }
    }

    /// What the group needs to be whole, if it gave up all that it has.
    pub(super) fn whole_demand(&self, group: &Group) -> Demand {
        let (spec, end) = (&group.spec, group.floor());
        Demand::part(&spec.bundles, &spec.layout, &self.world.order, |at| at.end.min(end).saturating_sub(at.start))
    }

    /// What the group wants next.
    pub(super) fn demand_of(&self, group: &Group) -> Demand {
        if group.holds_room() { self.demand_among(group, group.wanted()) } else { self.whole_demand(group) }
    }

    /// The bundles with these indices that are not placed, beside those that are.
    pub(super) fn demand_among(&self, group: &Group, wanted: Range<u32>) -> Demand {
        let missing = |run: Range<u32>| {
            let indices = run.start.clamp(wanted.start, wanted.end)..run.end.clamp(wanted.start, wanted.end);
            indices.len() as u32 - group.placed_among(indices)
        };
        let anchor = |slot| (slot, self.ledger.account(slot).holdings(group.id).len() as u32);
        Demand {
            anchors: self.nodes_of(group).iter().map(anchor).collect(),
            ..Demand::part(&group.spec.bundles, &group.spec.layout, &self.world.order, missing)
        }
    }

    pub(super) fn nodes_of(&self, group: &Group) -> NodeSet {
        self.nodes_from(group, 0)
    }

    /// The nodes of its bundles from the one at index `first` on.
    pub(super) fn nodes_from(&self, group: &Group, first: u32) -> NodeSet {
        self.slots_from(group, first).collect()
    }

    /// The same without the cost of a set, so a node may come again.
    pub(super) fn slots_from<'a>(&'a self, group: &'a Group, first: u32) -> impl Iterator<Item = Slot> + 'a {
        let seats = group.seats.iter().skip(first as usize);
        let hosts = seats.filter_map(|seat| seat.host.as_ref()).dedup_by(|a, b| Arc::ptr_eq(a, b));
        hosts.filter_map(|host| self.world.fleet.slot(&host.name))
    }
}
