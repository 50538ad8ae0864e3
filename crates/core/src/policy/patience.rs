//! What to expect of work that has no time limit, learnt from how long such work has run here.

use std::time::Duration;

use crate::Time;

/// The older half of the record is forgotten each time that it has this many runs.
const RUNS_REMEMBERED: u32 = 4096;
/// Before any run has ended.
const FIRST_GUESS: Duration = Duration::from_hours(1);
/// All but one run in so many are shorter than a long one.
const LONG_RUNS_IN: u32 = 256;

#[derive(Debug)]
pub struct RunTimes {
    /// How many runs took below each power of two, in seconds.
    counts: [u32; 33],
    runs: u32,
    /// The sum of their logarithms.
    log_sum: f64,
}

impl Default for RunTimes {
    fn default() -> Self {
        Self { counts: [0; 33], runs: 0, log_sum: 0.0 }
    }
}

impl RunTimes {
    pub fn note(&mut self, run: Duration) {
        if self.runs == RUNS_REMEMBERED {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            let runs = self.counts.iter().sum();
            (self.runs, self.log_sum) = (runs, self.log_sum * f64::from(runs) / f64::from(RUNS_REMEMBERED));
        }
        let seconds = u32::try_from(run.as_secs()).unwrap_or(u32::MAX);
        self.counts[(u32::BITS - seconds.leading_zeros()) as usize] += 1;
        self.runs += 1;
        self.log_sum += f64::from(seconds.max(1)).ln();
    }

    /// The geometric mean, which a few very long runs do not move.
    pub fn typical(&self) -> Duration {
        if self.runs == 0 { FIRST_GUESS } else { Duration::from_secs_f64((self.log_sum / f64::from(self.runs)).exp()) }
    }

    fn long(&self) -> Duration {
        let mut above = self.runs / LONG_RUNS_IN;
        let power = self.counts.iter().rposition(|count| above.checked_sub(*count).map(|rest| above = rest).is_none());
        power.map_or(Duration::ZERO, |power| Duration::from_secs(1 << power))
    }

    /// For a group that has waited since `since`, and is due a hold from `ripe_at`.
    pub fn patience(&self, hold_limit: Duration, since: Time, ripe_at: Time, now: Time) -> Patience {
        // It grows with the wait, so no stream of jobs of any one length can starve the group.
        let half_the_wait = Duration::from_secs(now.since(since).as_secs().next_power_of_two() / 4);
        let usual = hold_limit.max(self.long() * 2);
        let loyalty = 2 + (now.since(since).as_secs() / usual.as_secs().max(1)).min(1 << 16) as u32;
        Patience { typical: self.typical(), loyalty, limit: usual.max(half_the_wait), not_before: ripe_at + hold_limit }
    }
}

/// How long one waiting group waits for work without a time limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Patience {
    pub typical: Duration,
    /// A hold moves only for a guess that is so many times as good. It grows, so that no hold turns back and forth for ever.
    pub loyalty: u32,
    limit: Duration,
    not_before: Time,
}

impl Patience {
    /// From then on, work that began at `since` is taken for a service, and no room is held behind it.
    pub fn gives_up_at(&self, since: Time) -> Time {
        (since + self.limit).max(self.not_before)
    }

    /// The latest start of work that has been given up on by `now`.
    pub fn cutoff(&self, now: Time) -> Option<Time> {
        (self.not_before <= now && now.since(Time::default()) >= self.limit).then(|| now - self.limit)
    }

    /// When the `nth` to go, from 0, of a node's groups without a limit may end. Work that has run for long tends to run
    /// for as long again, and the more there are, the likelier is one of them to.
    pub fn guess(&self, since: Time, nth: u32, now: Time) -> Time {
        now + self.typical * (2 + nth) / 2 + now.since(since)
    }
}
