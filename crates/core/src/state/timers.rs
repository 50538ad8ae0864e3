//! Deadlines. Nothing in the scheduler polls; whatever depends on time sets one of these.

use std::{collections::BTreeSet, time::Duration};

use hashbrown::HashMap;

use crate::{GroupId, LeaseId, NodeId, Time, placement::Slot};

/// Timers that are due together fire in this order, so that room is freed before anyone gives up on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    LeaseExpiry(LeaseId),
    MaxRuntime(GroupId),
    KeepAlive(GroupId),
    /// A job's back-off is over.
    Job(GroupId),
    /// A node that was barred from jobs gets another chance.
    Pardon,
    /// Work on the node must begin to end.
    DrainNotice(NodeId, Slot),
    DrainDeadline(NodeId, Slot),
    /// Unused bundles on the node have waited long enough for their suspect GPUs.
    Suspicion(NodeId, Slot),
    GraceOver(GroupId),
    PromiseLapse(GroupId),
    /// A group has run for its namespace's `min_runtime`, and someone waits to evict it.
    ShieldFalls,
    /// A broken group may now be moved, or made to give way.
    Impatience(GroupId),
    /// The holds are to be planned anew.
    Review,
    Timeout(GroupId),
    Warn(GroupId),
    /// Look for changed verdicts among the groups that are broken or were warned of.
    Judge,
    Seniority,
    ForgetRemoved,
    ForgetNode(NodeId, Slot),
    AutoscalerGone,
}

impl Timer {
    /// A simulation does not go on for the sake of such a timer.
    pub fn is_housekeeping(self) -> bool {
        self >= Self::Warn(GroupId(0))
    }

    /// Such a timer waits for a client to renew something, so it does not run while nobody can.
    fn awaits_renewal(self) -> bool {
        matches!(self, Self::LeaseExpiry(_) | Self::KeepAlive(_))
    }
}

#[derive(Debug, Default)]
pub struct Timers {
    /// Each timer's time in its set.
    due: HashMap<Timer, Time>,
    decisions: BTreeSet<(Time, Timer)>,
    housekeeping: BTreeSet<(Time, Timer)>,
    /// Kept `excused` earlier than they are due. Moving each would take long enough to count as the next stall.
    renewals: BTreeSet<(Time, Timer)>,
    excused: Duration,
}

impl Timers {
    /// Replaces the timer's deadline. `None` cancels it.
    pub fn set(&mut self, timer: Timer, at: Option<Time>) {
        let delay = self.delay(timer);
        let order = match timer {
            _ if timer.awaits_renewal() => &mut self.renewals,
            _ if timer.is_housekeeping() => &mut self.housekeeping,
            _ => &mut self.decisions,
        };
        if let Some(before) = self.due.remove(&timer) {
            order.remove(&(before, timer));
        }
        if let Some(at) = at.map(|at| at - delay) {
            self.due.insert(timer, at);
            order.insert((at, timer));
        }
    }

    pub fn get(&self, timer: Timer) -> Option<Time> {
        self.due.get(&timer).map(|at| *at + self.delay(timer))
    }

    pub fn first(&self) -> Option<(Time, Timer)> {
        self.first_decision().into_iter().chain(self.housekeeping.first().copied()).min()
    }

    /// Takes the first timer, if it is due and `pick` makes something of it.
    pub fn take_due<T>(&mut self, now: Time, pick: impl FnOnce(Timer) -> Option<T>) -> Option<T> {
        let (_, timer) = self.first().filter(|(at, _)| *at <= now)?;
        pick(timer).inspect(|_| self.set(timer, None))
    }

    /// The groups that reach their time limits after `after`, in order.
    pub fn limits_after(&self, after: Time) -> impl Iterator<Item = (Time, GroupId)> {
        let later = self.decisions.range((after, Timer::AutoscalerGone)..);
        later.filter_map(|(at, timer)| if let Timer::MaxRuntime(id) = timer { Some((*at, *id)) } else { None })
    }

    pub fn next_decision(&self) -> Option<Time> {
        self.first_decision().map(|(at, _)| at)
    }

    fn first_decision(&self) -> Option<(Time, Timer)> {
        let renewal = self.renewals.first().map(|(at, timer)| (*at + self.excused, *timer));
        renewal.into_iter().chain(self.decisions.first().copied()).min()
    }

    /// Postpones every timer that awaits a renewal.
    pub fn excuse(&mut self, stall: Duration) {
        self.excused += stall;
    }

    fn delay(&self, timer: Timer) -> Duration {
        if timer.awaits_renewal() { self.excused } else { Duration::ZERO }
    }
}
