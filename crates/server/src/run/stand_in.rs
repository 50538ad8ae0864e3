//! Answers an operator's reads while the store takes no writes, as on a full disk.
//!
//! Each term then ends at its first change, and takes the reads beside it along. The stand-in is an engine loaded from the
//! same store, which is never advanced and never changed, so it shows only what is durable.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use stook_store::Contents;

use super::{Term, clock::Clock};
use crate::{Config, engine::Engine};

/// A term that has lasted this long has nothing to write, and answers for itself.
const STEADY_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct StandIn(RwLock<Option<Arc<Stored>>>);

pub struct Stored {
    pub cluster_id: String,
    revision: u64,
    engine: Mutex<Engine>,
}

impl StandIn {
    pub fn get(&self) -> Option<Arc<Stored>> {
        self.0.read().clone()
    }

    /// For a term that follows one which failed.
    pub fn load(&self, config: &Config, contents: &Contents) {
        let (cluster_id, revision) = (contents.cluster_id.clone(), contents.revision);
        if self.get().is_some_and(|stored| stored.revision == revision) {
            return;
        }
        let mut copy = Contents { records: contents.records.clone(), ..Contents::default() };
        let engine =
            Engine::restore(config.scheduler.clone(), config.timing(), &mut copy, Clock::resume(contents.clock).now());
        *self.0.write() = engine.ok().map(|mut engine| {
            engine.work().batch.revision = revision;
            Arc::new(Stored { cluster_id, revision, engine: Mutex::new(engine) })
        });
    }

    /// Goes once `term` has stored something, or shown that it will last.
    pub fn make_way_for(&self, term: &Term) {
        let is_needless = |stored: Arc<Stored>| {
            term.feed.groups.read().end() > stored.revision || term.began.elapsed() > STEADY_AFTER
        };
        if self.get().is_some_and(is_needless) {
            *self.0.write() = None;
        }
    }
}

impl Stored {
    /// Blocks until `step` gives an answer.
    pub fn read<T>(&self, mut step: impl FnMut(&mut Engine) -> Option<T>) -> T {
        loop {
            if let Some(answer) = step(&mut self.engine.lock()) {
                return answer;
            }
        }
    }
}
