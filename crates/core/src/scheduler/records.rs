//! Keeps the queue, the timers and the quotas in step with the groups' records.

use std::sync::Arc;

use super::Scheduler;
use crate::{Change, Group, GroupId, GroupState, Key, Record, RemovalCause, policy::Held, state::timers::Timer};

impl Scheduler {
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

    pub(super) fn index(&mut self, group: Arc<Group>) {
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
}
