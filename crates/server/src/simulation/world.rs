//! One seeded run: the server's parts as `run::Term` wires them, but with the seed in place of threads.

use std::time::Duration;

use fastrand::Rng;
use stook_core::{PlacementPolicy, SearchJob, Settings, Time};

use super::{
    Bug, Checked,
    agents::{Agent, Message},
    checks::Ledger,
    clients::Clients,
    disk::{Disk, Leading, Outcome},
};
use crate::{
    commit::{Feed, Pipeline, Work},
    engine::{Engine, Timing},
};

pub const TIMING: Timing = Timing { interval: Duration::from_millis(200), timeout: Duration::from_millis(1200) };

pub struct World {
    pub rng: Rng,
    pub bug: Option<Bug>,
    pub settings: Settings,
    pub now: Time,
    /// The time for which a server has been running.
    pub listened: Duration,
    pub disk: Disk,
    /// What is really on a disk that acknowledges early.
    synced: Disk,
    pub server: Server,
    pub agents: Vec<Agent>,
    pub network: Vec<Message>,
    pub clients: Clients,
    pub ledger: Ledger,
    pub healthy: bool,
}

pub struct Server {
    pub engine: Engine,
    pipeline: Pipeline,
    feed: Feed,
    /// The batch that is being written.
    writing: Option<Work>,
    searches: Vec<SearchJob>,
}

impl Server {
    fn load(settings: &Settings, disk: &Disk, now: Time) -> Result<Self, String> {
        let mut contents = disk.load();
        let engine = Engine::restore(settings.clone(), TIMING, &mut contents, now);
        let engine = engine.map_err(|fault| format!("the store does not load: {fault}"))?;
        let feed = Feed::new(&mut contents, 16);
        Ok(Self { engine, pipeline: Pipeline::default(), feed, writing: None, searches: Vec::new() })
    }
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut span = |most: u64| Duration::from_millis(rng.u64(most / 4..most));
        let settings = Settings {
            policy: if seed.is_multiple_of(2) { PlacementPolicy::LookAhead } else { PlacementPolicy::BestFit },
            warn_after: span(2000),
            hold_after: span(2000),
            hold_limit: span(2000),
            grace: span(1000),
            lease_ttl: span(2000),
            repair_patience: span(1500),
            never_patience: span(3000),
            keep_removed_for: span(8000),
            keep_jobs_for: span(8000),
            keep_lost_nodes_for: span(8000),
            keep_removed_count: rng.usize(2..12),
            ..Settings::default()
        };
        let (disk, now) =
            (Disk { skips_deletes: bug == Some(Bug::ForgetsToStoreDeletes), ..Disk::default() }, Time::from_secs(1));
        Self {
            agents: (0..rng.usize(2..8)).map(|number| Agent::new(number, &mut rng)).collect(),
            server: Server::load(&settings, &disk, now).unwrap(),
            synced: Disk::default(),
            network: Vec::new(),
            clients: Clients::default(),
            ledger: Ledger::default(),
            listened: Duration::ZERO,
            healthy: false,
            rng,
            bug,
            settings,
            now,
            disk,
        }
    }

    pub fn step(&mut self) -> Checked {
        match self.rng.u32(0..200) {
            0..75 => self.call()?,
            75..110 => {
                let ticks = self.rng.u32(1..8);
                self.pass(ticks)?;
            }
            110..130 => self.hand_over(),
            130..165 => self.finish_commit()?,
            165..175 => self.deliver_one()?,
            175..190 => self.trouble_a_node(),
            190..194 => self.finish_search(),
            194..197 => self.pause(),
            197..199 => self.restart()?,
            _ => self.depose()?,
        }
        self.server.engine.collect();
        self.check()
    }

    /// Lets time go by, with heartbeats.
    pub fn pass(&mut self, ticks: u32) -> Checked {
        for _ in 0..ticks {
            self.now = self.now + TIMING.tick();
            self.listened += TIMING.tick();
            self.server.engine.advance(self.now);
            self.check_expiries()?;
            self.check_heard()?;
            self.beat()?;
        }
        Ok(())
    }

    fn pause(&mut self) {
        let end = self.now + TIMING.timeout * self.rng.u32(1..4);
        while self.bug == Some(Bug::CountsPausesAgainstNodes) && self.now < end {
            self.now = self.now + TIMING.tick();
            self.server.engine.advance(self.now);
        }
        // The engine cannot tell which tick of a stall it would have slept through anyway.
        (self.now, self.listened) = (end, self.listened + TIMING.tick());
        self.server.engine.advance(self.now);
    }

    /// The engine passes on its work, and an idle commit thread takes it, at once or a little later.
    pub fn hand_over(&mut self) {
        let Server { engine, pipeline, writing, searches, .. } = &mut self.server;
        searches.extend(engine.take_searches());
        if self.bug == Some(Bug::RepliesBeforeCommit) {
            engine.work().replies.drain(..).for_each(|reply| reply());
        }
        pipeline.push(engine.work(), &Leading(true)).into_iter().for_each(|reply| reply());
        self.ledger.handed_over();
        if writing.is_none() && (self.healthy || self.rng.u32(0..4) > 0) {
            let mut work = Work::default();
            *writing = pipeline.next(&mut work).then_some(work);
        }
    }

    pub fn finish_commit(&mut self) -> Checked {
        let Some(mut work) = self.server.writing.take() else {
            self.hand_over();
            return Ok(());
        };
        if self.bug == Some(Bug::AcknowledgesBeforeSync) {
            self.synced = self.disk.clone();
        }
        self.disk.next = match self.rng.u32(0..40) {
            0 if !self.healthy => Outcome::Failed,
            1..20 if self.bug == Some(Bug::CommitsHalfABatch) => Outcome::Torn,
            1 if !self.healthy => Outcome::Doubtful,
            _ => Outcome::Stored,
        };
        if work.settle(&mut self.disk, &Leading(true), &self.server.feed).is_err() {
            if self.bug != Some(Bug::GoesOnAfterFailedCommit) {
                self.server.pipeline.abandon();
                self.hand_over();
                return self.restart();
            }
            work = Work::default();
        }
        self.server.writing = self.server.pipeline.next(&mut work).then_some(work);
        Ok(())
    }

    fn finish_search(&mut self) {
        if let Some(search) = self.server.searches.pop() {
            self.server.engine.finish_search(search.run());
        }
    }

    /// Another server has taken over, and this one must show nothing more.
    fn depose(&mut self) -> Checked {
        let Server { engine, pipeline, .. } = &mut self.server;
        engine.reply(|| ());
        if !pipeline.push(engine.work(), &Leading(false)).is_empty() || pipeline.backlog() > 0 {
            return Err("a deposed server answered".into());
        }
        self.restart()
    }

    /// A crash: the batch being written may or may not be stored, and all else is gone.
    pub fn restart(&mut self) -> Checked {
        self.check_answers()?;
        if self.bug == Some(Bug::AcknowledgesBeforeSync) {
            self.disk = self.synced.clone();
        } else if let Some(work) = self.server.writing.take().filter(|_| self.rng.bool()) {
            self.disk.next = Outcome::Doubtful;
            _ = stook_store::Session::commit(&mut self.disk, &work.batch);
        }
        self.now = self.now + Duration::from_millis(self.rng.u64(0..3000));
        self.server = Server::load(&self.settings, &self.disk, self.now)?;
        self.network.clear();
        self.agents.iter_mut().for_each(|agent| agent.disconnect(self.listened));
        self.check_restart()
    }

    /// Commits and searches until nothing is left to do.
    pub fn drain(&mut self) -> Checked {
        self.hand_over();
        while self.server.writing.is_some() || !self.server.searches.is_empty() {
            self.finish_search();
            self.finish_commit()?;
            self.hand_over();
        }
        self.check()?;
        self.check_store_matches_engine()
    }

    /// Ends the faults. Then all that fits must be placed, and once all is removed the whole cluster must be free.
    pub fn heal(&mut self) -> Checked {
        self.healthy = true;
        self.mend_nodes()?;
        let ticks = |span: Duration| span.div_duration_f64(TIMING.tick()) as u32 + 2;
        self.pass(ticks(TIMING.timeout))?;
        self.undrain_all();
        self.drain()?;
        self.check_all_that_fits_is_placed()?;
        self.remove_all()?;
        self.pass(ticks(self.settings.lease_ttl.max(self.settings.grace)))?;
        self.drain()?;
        self.check_nothing_leaked()
    }
}
