//! The time limits of tasks, and the warnings before them. The keeper keeps them with no agent or server.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::messages::TimeLimit;

/// A limit that is only repeated comes out a little different each time, and must not bring a second warning.
const SAME_WARNING_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Alarm {
    Warn(Signal),
    Stop { grace_millis: u64 },
}

#[derive(Default)]
struct Times {
    set: Vec<Instant>,
    was_warned: bool,
}

#[derive(Default)]
pub(super) struct Alarms {
    due: BTreeMap<(Instant, usize), Alarm>,
    by_task: HashMap<usize, Times>,
}

impl Alarms {
    /// A task that has had its warning gets another if its limit is put off.
    pub fn set(&mut self, task: usize, limit: &TimeLimit, now: Instant) {
        let was_warned = self.by_task.get(&task).is_some_and(|times| times.was_warned);
        self.clear(task);
        let Some(left) = limit.left_millis.map(Duration::from_millis) else { return };
        let Some(ends_at) = now.checked_add(left) else { return };
        let warn_in = left.saturating_sub(Duration::from_millis(limit.warn_before_millis));
        let was_warned = was_warned && warn_in < SAME_WARNING_WITHIN;
        let signal = Signal::from_named_raw(limit.warning_signal).filter(|_| !was_warned && warn_in < left);
        let warning = signal.map(|signal| (now + warn_in, Alarm::Warn(signal)));
        let mut times = Times { set: Vec::new(), was_warned };
        for (at, alarm) in warning.into_iter().chain([(ends_at, Alarm::Stop { grace_millis: limit.grace_millis })]) {
            self.due.insert((at, task), alarm);
            times.set.push(at);
        }
        self.by_task.insert(task, times);
    }

    pub fn clear(&mut self, task: usize) {
        for at in self.by_task.remove(&task).unwrap_or_default().set {
            self.due.remove(&(at, task));
        }
    }

    pub fn next_at(&self) -> Option<Instant> {
        self.due.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<(usize, Alarm)> {
        let ((_, task), alarm) = self.due.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        self.by_task.entry(task).and_modify(|times| times.was_warned = true);
        Some((task, alarm))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_limit_warns_once_and_a_later_one_again() {
        let (mut alarms, start) = (Alarms::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let limit = |left_millis| TimeLimit {
            left_millis,
            warning_signal: libc::SIGUSR1,
            warn_before_millis: 10_000,
            ..TimeLimit::default()
        };
        alarms.set(2, &limit(Some(60_000)), start);
        assert!(alarms.take_due(at(49_999)).is_none());
        assert!(matches!(alarms.take_due(at(50_000)), Some((2, Alarm::Warn(_)))));
        alarms.set(2, &limit(Some(10_005)), at(50_000));
        assert_eq!(alarms.next_at(), Some(at(60_005)));
        alarms.set(2, &limit(Some(65_000)), at(55_000));
        assert!(matches!(alarms.take_due(at(110_000)), Some((2, Alarm::Warn(_)))));
        assert_eq!(alarms.next_at(), Some(at(120_000)));
        alarms.set(2, &limit(None), at(115_000));
        assert_eq!(alarms.next_at(), None);
    }
}
