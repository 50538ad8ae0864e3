//! One spell as leader: an engine on its thread, a thread for slow searches, and the commits.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, Weak, mpsc},
    thread,
    time::Instant,
};

use anyhow::Context;
use stook_core::SearchJob;
use stook_store::{Contents, Error, Fence, Session};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    clock::Clock,
    inbox::{Inbox, Lane, Round},
    outbox::Outbox,
};
use crate::{
    Config, Failure,
    budget::Call,
    commit::{Feed, Work},
    engine::{Engine, Pulses},
    metrics::EngineTime,
};

pub struct Term {
    pub cluster_id: String,
    pub feed: Feed,
    pub pulses: Pulses,
    pub(super) began: Instant,
    fence: Arc<dyn Fence>,
    inbox: Inbox,
    outbox: Outbox,
    ending: OnceLock<Failure>,
    ended: CancellationToken,
}

/// What the term's threads own.
pub(super) struct Machinery {
    engine: Engine,
    clock: Clock,
    busy: EngineTime,
}

impl Term {
    pub(super) fn new(
        config: &Config,
        mut contents: Contents,
        fence: Arc<dyn Fence>,
        busy: EngineTime,
    ) -> anyhow::Result<(Self, Machinery)> {
        let clock = Clock::resume(contents.clock);
        let engine = Engine::restore(config.scheduler.clone(), config.timing(), &mut contents, clock.now());
        let engine = engine.map_err(|fault| anyhow::anyhow!("the records in {} disagree: {fault}", config.store))?;
        let term = Self {
            feed: Feed::new(&mut contents, config.store_options.history_events),
            cluster_id: contents.cluster_id,
            pulses: engine.pulses(),
            began: Instant::now(),
            fence,
            inbox: Inbox::new(config.max_queued_calls),
            outbox: Outbox::default(),
            ending: OnceLock::new(),
            ended: CancellationToken::new(),
        };
        Ok((term, Machinery { engine, clock, busy }))
    }

    /// Runs `step` on the engine until it gives an answer, which comes back once it is durable.
    pub async fn steps<T: Send + 'static>(
        &self,
        lane: Lane,
        mut step: impl FnMut(&mut Engine) -> Option<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, answer) = oneshot::channel();
        let mut sender = Some(sender);
        let call = Call::current();
        let own = call.as_ref().map_or(usize::MAX, |call| call.siblings());
        let job = move |engine: &mut Engine| {
            // The job stays queued if its call is cancelled.
            let _counted = &call;
            let Some((answer, sender)) = step(engine).and_then(|answer| Some((answer, sender.take()?))) else {
                return false;
            };
            engine.reply(move || _ = sender.send(answer));
            true
        };
        self.inbox.push(lane, own, Box::new(job))?;
        answer.await.map_err(|_| self.failure())
    }

    /// The same in one step.
    pub async fn call<T: Send + 'static>(
        &self,
        lane: Lane,
        job: impl FnOnce(&mut Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let mut job = Some(job);
        self.steps(lane, move |engine| job.take().map(|job| job(engine))).await?
    }

    /// Runs `job` on the engine, with no answer.
    pub fn send(&self, job: impl FnOnce(&mut Engine) + Send + 'static) {
        let mut job = Some(job);
        _ = self.inbox.push(Lane::Upkeep, 0, Box::new(move |engine| job.take().map(|job| job(engine)).is_some()));
    }

    /// Whether it is sure that no other server leads.
    pub fn is_current(&self) -> bool {
        self.fence.holds()
    }

    /// What callers are told of the term's end.
    pub fn failure(&self) -> Failure {
        self.ending.get().cloned().unwrap_or(Failure::StoreFailed)
    }

    pub async fn ended(&self) -> Failure {
        self.ended.cancelled().await;
        self.failure()
    }

    /// Takes no more calls, and finishes those that it has.
    pub(super) fn shut_down(&self) {
        _ = self.ending.set(Failure::ShuttingDown);
        self.inbox.close();
    }

    /// Commits on this thread until the term ends.
    pub(super) fn run(self: &Arc<Self>, machinery: Machinery, session: &mut dyn Session) -> anyhow::Result<()> {
        let (searches, queued) = mpsc::channel();
        let (term, searcher) = (self.clone(), Arc::downgrade(self));
        thread::Builder::new().name("search".into()).spawn(move || Self::search(&searcher, queued))?;
        let engine = thread::Builder::new().name("engine".into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| term.decide(machinery, &searches)));
            term.inbox.discard();
            term.outbox.close();
            outcome
        })?;
        let committed = self.commit(session);
        self.outbox.abandon();
        self.inbox.discard();
        let decided = engine.join().flatten();
        self.ended.cancel();
        committed?;
        decided.ok().context("the engine stopped on an internal error")?;
        if self.is_current() { Ok(()) } else { Err(Error::Deposed.into()) }
    }

    fn commit(&self, session: &mut dyn Session) -> Result<(), Error> {
        let mut work = Work::default();
        while self.outbox.next(&mut work) {
            work.settle(session, &*self.fence, &self.feed)?;
        }
        Ok(())
    }

    fn decide(&self, Machinery { mut engine, mut clock, busy }: Machinery, searches: &mpsc::Sender<SearchJob>) {
        let mut round = Round::default();
        while self.inbox.take(&mut round, engine.next_wake().since(clock.now())) {
            let began = Instant::now();
            let reading = clock.read();
            engine.advance(reading.time);
            engine.work().note_clock(reading);
            let longest_step = began.elapsed().max(round.run(&mut engine));
            engine.take_searches().into_iter().for_each(|search| _ = searches.send(search));
            busy.note(began, longest_step);
            if !self.outbox.push(engine.work(), &*self.fence) {
                return;
            }
        }
    }

    /// Nobody waits for this thread, as a search can take seconds.
    fn search(term: &Weak<Self>, queued: mpsc::Receiver<SearchJob>) {
        // On a machine with few cores a search must not slow other calls. Only on Linux is this for one thread alone.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(19);
        for search in queued {
            let result = catch_unwind(AssertUnwindSafe(|| search.clone().run())).unwrap_or_else(|_| search.give_up());
            let Some(term) = term.upgrade() else { return };
            term.send(|engine| engine.finish_search(result));
        }
    }
}
