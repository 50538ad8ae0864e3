//! The passing of time.

use std::time::Duration;

use super::Scheduler;
use crate::{GroupId, LeaseChange, LossCause, RemovalCause, Time, placement::Slot, state::timers::Timer};

impl Scheduler {
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the clock, which never goes back, and does what falls due on the way.
    pub fn advance(&mut self, now: Time) {
        self.move_clock(now, |due| due <= now);
    }

    /// Like `advance`, with `ending` removed at `now`. All their room is free before anything else happens then.
    pub fn advance_and_remove(&mut self, now: Time, ending: impl IntoIterator<Item = GroupId>) {
        self.move_clock(now, |due| due < now);
        for id in ending {
            if self.live_group(id).is_ok() {
                self.end_group(id, RemovalCause::Requested);
            }
        }
        self.settle();
    }

    fn move_clock(&mut self, now: Time, is_due: impl Fn(Time) -> bool) {
        while let Some(due) = self.next_deadline().filter(|due| is_due(*due)) {
            self.now = self.now.max(due);
            self.settle();
            if self.chores.behind {
                break;
            }
        }
        self.now = self.now.max(now);
    }

    /// When `advance` next has something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| at)
    }

    /// When time alone could next place or remove something.
    pub fn next_decision(&self) -> Option<Time> {
        self.timers.next_decision()
    }

    /// Keeps a time in which nobody could reach the scheduler from counting against leases and keep-alives.
    pub fn excuse(&mut self, stall: Duration) {
        self.timers.excuse(stall);
    }

    /// Fires one timer that is due. Timeouts and warnings are not `early`: they wait until the queue has been retried.
    pub(super) fn fire_timer(&mut self, early: bool) -> bool {
        let ready = |timer: Timer| (!early || timer < Timer::Timeout(GroupId(0))).then_some(timer);
        let Some(timer) = self.timers.take_due(self.now, ready) else { return false };
        self.meter.charge(20);
        match timer {
            Timer::LeaseExpiry(lease) => self.end_lease(lease, LeaseChange::Expired),
            Timer::MaxRuntime(group) => _ = self.end_group(group, RemovalCause::MaxRuntime),
            Timer::KeepAlive(group) => _ = self.end_group(group, RemovalCause::KeepAlive),
            Timer::Job(group) => self.jobs.wake(group),
            Timer::Pardon => self.pardon_runner(),
            Timer::DrainNotice(_, slot) => self.give_drain_notice(slot),
            Timer::DrainDeadline(_, slot) => {
                let nodes = self.due_with(slot, |timer| matches!(timer, Timer::DrainDeadline(..)));
                let names = nodes.into_iter().map(|slot| self.world.fleet.node(slot).name().clone());
                self.chores.doomed.extend(names.map(|name| (name, LossCause::DrainDeadline)));
            }
            Timer::Suspicion(_, slot) => self.leave_suspect_gpus(slot),
            Timer::GraceOver(group) => _ = self.evictions.stale.insert(group),
            Timer::PromiseLapse(group) => self.lapse(group),
            Timer::ShieldFalls => {
                self.queue.wake_shielded(self.now);
                self.timers.set(Timer::ShieldFalls, self.queue.next_shield());
            }
            Timer::Review => self.begin_review(),
            Timer::Impatience(group) => self.review_patience(group),
            Timer::Timeout(group) => self.time_out(group),
            Timer::Warn(group) => self.warn(group),
            Timer::Judge => self.judge_all(),
            Timer::Seniority => self.name_seniors(),
            Timer::ForgetRemoved => self.trim_removed(),
            Timer::ForgetNode(_, slot) => {
                let nodes = self.due_with(slot, |timer| matches!(timer, Timer::ForgetNode(..)));
                self.drop_nodes(&nodes);
            }
            Timer::AutoscalerGone => self.set_pending_nodes(None),
        }
        true
    }

    /// `first`, and the nodes whose timers of the same kind are due next. One by one, each would cost a pass over the
    /// fleet or over a whole group.
    fn due_with(&mut self, first: Slot, same_kind: fn(Timer) -> bool) -> Vec<Slot> {
        let others = std::iter::from_fn(|| {
            self.timers.take_due(self.now, |timer| match timer {
                Timer::DrainDeadline(_, slot) | Timer::ForgetNode(_, slot) if same_kind(timer) => Some(slot),
                _ => None,
            })
        });
        std::iter::once(first).chain(others).collect()
    }
}
