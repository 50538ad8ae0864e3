//! Takes the engine's work through the commit pipeline to the store.
//!
//! The commit thread does that as a rule. But waking it, and being woken by it, takes as long as a fast disk's sync. So
//! while commits are quick it lends the session to a lone caller, and watches that the caller's worker is not stuck.
//! If it is, the other workers carry on, with all but a task that was next in line on that very worker.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use stook_store::{Error, Fence, Session};
use tokio::runtime::Handle;

use crate::commit::{Feed, Pipeline, Work};

/// The engine runs ahead of the store by this many changes and replies at most, and then lets its inbox fill.
const MOST_BACKLOG: usize = 32_768;
/// Behind a slower commit the engine waits too. That makes it a stall, as renewals go unanswered meanwhile.
const SLOW_COMMIT: Duration = Duration::from_secs(1);
/// The session is lent only if the last commit took less than this,
const QUICK_COMMIT: Duration = Duration::from_micros(500);
/// and was within this time, so that an idle server has nothing to watch.
const LENDING: Duration = Duration::from_secs(1);
const WATCH_PERIOD: Duration = Duration::from_millis(10);

pub struct Outbox {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
    fence: Arc<dyn Fence>,
    /// Whether a commit waits only for a disk of this machine.
    is_local: bool,
}

#[derive(Default)]
struct State {
    pipeline: Pipeline,
    /// Whoever commits takes it out, with the emptied work that it reuses.
    session: Option<(Box<dyn Session>, Work)>,
    commit_began: Option<Instant>,
    /// When the last commit began, if it was quick.
    quick_at: Option<Instant>,
    /// The commit thread wakes each `WATCH_PERIOD`.
    watching: bool,
    borrower: Option<Handle>,
    fault: Option<Error>,
    closed: bool,
}

impl State {
    fn can_commit(&self) -> bool {
        self.session.is_some() && self.pipeline.backlog() > 0
    }

    fn is_over(&self) -> bool {
        self.session.is_some() && (self.fault.is_some() || self.closed && self.pipeline.backlog() == 0)
    }
}

impl Outbox {
    pub fn new(fence: Arc<dyn Fence>, is_local: bool) -> Self {
        Self { state: Mutex::default(), filled: Condvar::new(), emptied: Condvar::new(), fence, is_local }
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.session.is_some() && state.pipeline.backlog() == 0
    }

    /// `hand_over` or `commit_here` must follow. False once nothing more can be committed.
    pub fn push(&self, work: &mut Work) -> bool {
        let mut state = self.state.lock();
        let (ready, broken) = (state.pipeline.push(work, &*self.fence), state.pipeline.is_broken());
        drop(state);
        ready.into_iter().for_each(|reply| reply());
        !broken
    }

    /// For the engine thread, which waits here if it is too far ahead.
    pub fn hand_over(&self) {
        let mut state = self.state.lock();
        if state.can_commit() {
            self.filled.notify_one();
        }
        self.emptied.wait_while(&mut state, |State { pipeline, commit_began, .. }| {
            let slow = commit_began.is_some_and(|began| began.elapsed() > SLOW_COMMIT);
            !pipeline.is_broken() && (slow || pipeline.backlog() > MOST_BACKLOG)
        });
    }

    /// For an async worker: commits if the session may be lent, and otherwise leaves it to the commit thread.
    pub fn commit_here(&self, feed: &Feed) {
        let mut state = self.state.lock();
        if state.can_commit() && state.watching && state.quick_at.is_some() {
            state.borrower = Some(Handle::current());
            self.commit(&mut state, feed);
            state.borrower = None;
        }
        if state.can_commit() || state.is_over() {
            self.filled.notify_one();
        }
    }

    /// For the commit thread: commits until one fails, or the engine has ended and all its work is done.
    pub fn run(&self, session: Box<dyn Session>, feed: &Feed) -> (Box<dyn Session>, Result<(), Error>) {
        let mut state = self.state.lock();
        state.session = Some((session, Work::default()));
        while !state.is_over() {
            if state.can_commit() {
                self.commit(&mut state, feed);
                continue;
            }
            // The other workers may all be asleep, with none of them waiting on the sockets. Any task wakes one.
            if state.commit_began.is_some_and(|began| began.elapsed() > WATCH_PERIOD)
                && let Some(runtime) = &state.borrower
            {
                runtime.spawn(async {});
            }
            state.watching =
                state.borrower.is_some() || self.is_local && state.quick_at.is_some_and(|at| at.elapsed() < LENDING);
            if state.watching {
                self.filled.wait_for(&mut state, WATCH_PERIOD);
            } else {
                self.filled.wait(&mut state);
            }
        }
        state.pipeline.abandon();
        self.emptied.notify_one();
        let (session, _unanswered) = state.session.take().expect("it is not over while the session is out");
        (session, state.fault.take().map_or(Ok(()), Err))
    }

    fn commit(&self, state: &mut MutexGuard<'_, State>, feed: &Feed) {
        let (mut session, mut work) = state.session.take().expect("the caller has checked");
        state.pipeline.next(&mut work);
        let (began, writes) = (Instant::now(), work.needs_commit());
        state.commit_began = Some(began);
        self.emptied.notify_one();
        let settle = AssertUnwindSafe(|| work.settle(&mut *session, &*self.fence, feed));
        let outcome = MutexGuard::unlocked(state, || catch_unwind(settle));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::Doubtful("a commit stopped on an internal error".into())));
        if let Err(fault) = outcome {
            state.pipeline.abandon();
            state.fault = Some(fault);
        }
        if writes {
            state.quick_at = (began.elapsed() < QUICK_COMMIT).then_some(began);
        }
        state.pipeline.pause();
        (state.session, state.commit_began) = (Some((session, work)), None);
        self.emptied.notify_one();
    }

    /// The engine has ended.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_one();
    }
}
