//! How far the starts that groups were told to expect were from the real ones.

use itertools::Itertools;
use serde::Serialize;
use stook_core::Time;

use crate::Replay;

/// A start this close to its estimate is on time.
const TOLERANCE_SECONDS: f64 = 60.0;

/// Of the groups that had to wait, and started. Each was asked once, on arrival.
#[derive(Debug, Clone, Serialize)]
pub struct Estimates {
    pub waited: usize,
    /// Those that were given an expected start.
    pub estimated: usize,
    pub on_time: usize,
    pub early: Misses,
    pub late: Misses,
}

/// In seconds.
#[derive(Debug, Clone, Serialize)]
pub struct Misses {
    pub groups: usize,
    pub p50: f64,
    pub p90: f64,
}

impl Replay {
    /// Asks when the latest group will start, if it has just arrived.
    pub(crate) fn note_expected_start(&mut self) {
        let Some(latest) = self.groups.last_mut().filter(|latest| latest.group.state.is_waiting()) else { return };
        latest.expected_start = self.scheduler.expected_start(latest.group.id);
    }

    pub fn estimates(&self) -> Estimates {
        let seconds = |time: Time| time.since(Time::default()).as_secs_f64();
        let waited =
            self.groups.iter().filter(|it| it.started.is_some_and(|at| at > it.group.created_at)).collect_vec();
        let delays =
            waited.iter().filter_map(|it| Some(seconds(it.started?) - seconds(it.expected_start?))).collect_vec();
        let [early, late] = [-1.0, 1.0].map(|sign| {
            let misses = delays.iter().map(|delay| sign * delay).filter(|miss| *miss > TOLERANCE_SECONDS);
            let misses = misses.sorted_by(f64::total_cmp).collect_vec();
            let [p50, p90] = [50, 90].map(|percent| crate::summary::percentile(&misses, percent));
            Misses { groups: misses.len(), p50, p90 }
        });
        let on_time = delays.len() - early.groups - late.groups;
        Estimates { waited: waited.len(), estimated: delays.len(), on_time, early, late }
    }
}
