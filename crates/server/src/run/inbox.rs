//! The bounded queue in front of the engine thread.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use stook_core::limits::within_share;

use crate::{Failure, engine::Engine};

/// The jobs that the engine takes from each lane at a time.
const ROUND: usize = 256;
/// The engine hands over its work at least this often, so that quick calls do not wait for a whole round of slow ones.
const SLICE: Duration = Duration::from_micros(500);

/// Does one short step of a call, and says whether the call is done. Other jobs run between its steps.
pub type Job = Box<dyn FnMut(&mut Engine) -> bool + Send>;

/// The other lanes pass `Calls`, so a flood of those keeps no node or lease from being heard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Calls,
    Renewals,
    /// Reports, search results and ended waits. Each sender has one under way at most, so none is refused.
    Upkeep,
}

/// The jobs that the engine has taken.
#[derive(Default)]
pub struct Round {
    urgent: Vec<Job>,
    calls: VecDeque<Job>,
}

impl Round {
    /// Runs the urgent jobs, then a step of each call until the slice is spent. Returns the time of the longest step.
    pub fn run(&mut self, engine: &mut Engine) -> Duration {
        let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
        let mut step = |mut job: Job, unfinished: &mut VecDeque<Job>| {
            if !job(engine) {
                unfinished.push_back(job);
            }
            engine.collect();
            let before = std::mem::replace(&mut last, Instant::now());
            longest = longest.max(last - before);
            last
        };
        self.urgent.drain(..).for_each(|job| _ = step(job, &mut self.calls));
        let end = Instant::now() + SLICE;
        for _ in 0..self.calls.len() {
            if self.calls.pop_front().is_some_and(|job| step(job, &mut self.calls) >= end) {
                break;
            }
        }
        longest
    }
}

pub struct Inbox {
    state: Mutex<State>,
    arrived: Condvar,
    capacity: usize,
}

#[derive(Default)]
struct State {
    lanes: [VecDeque<Job>; 3],
    closed: bool,
}

impl Inbox {
    pub fn new(capacity: usize) -> Self {
        Self { state: Mutex::default(), arrived: Condvar::new(), capacity }
    }

    /// `own` is how many calls the job's caller has under way. Once closed, it drops the job.
    pub fn push(&self, lane: Lane, own: usize, job: Job) -> Result<(), Failure> {
        let mut state = self.state.lock();
        if lane != Lane::Upkeep && !within_share(state.lanes[lane as usize].len() + 1, || own, self.capacity) {
            return Err(Failure::Overloaded("calls waiting"));
        }
        if !state.closed {
            state.lanes[lane as usize].push_back(job);
            drop(state);
            self.arrived.notify_one();
        }
        Ok(())
    }

    /// Adds to `round`, and waits up to `patience` if there is nothing to do. False at the end.
    pub fn take(&self, round: &mut Round, patience: Duration) -> bool {
        let mut state = self.state.lock();
        if round.calls.is_empty() && !state.closed && state.lanes.iter().all(VecDeque::is_empty) {
            self.arrived.wait_for(&mut state, patience);
        }
        let [calls, renewals, upkeep] = &mut state.lanes;
        for lane in [upkeep, renewals] {
            round.urgent.extend(lane.drain(..ROUND.min(lane.len())));
        }
        // Unfinished calls count against the round, or long ones would pile up here past the bound.
        round.calls.extend(calls.drain(..ROUND.saturating_sub(round.calls.len()).min(calls.len())));
        !(state.closed && round.urgent.is_empty() && round.calls.is_empty())
    }

    /// The jobs that are in it still run.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.arrived.notify_one();
    }

    pub fn discard(&self) {
        let dropped = std::mem::replace(&mut *self.state.lock(), State { closed: true, ..State::default() });
        drop(dropped);
        self.arrived.notify_one();
    }
}
