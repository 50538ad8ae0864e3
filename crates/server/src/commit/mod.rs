//! Group commit: the engine decides the next batch while the last one is written.
//!
//! Invariant: a reply goes out only once everything decided before it is durable. After a failed commit, none does.

mod feed;

use std::mem;

pub use feed::{Feed, Log, Page, Weighted};
use stook_store::{Batch, ClockReading, Error, Fence, Session};

/// Shows something to the outside. Dropping it instead tells the caller that the store failed.
pub type Reply = Box<dyn FnOnce() + Send>;

/// What the engine has decided and nobody has seen.
#[derive(Default)]
pub struct Work {
    pub batch: Batch,
    pub replies: Vec<Reply>,
    /// The system's clock was set, which the next term must know of even if nothing else happens.
    clock_was_set: bool,
}

impl Work {
    pub fn note_clock(&mut self, reading: ClockReading) {
        let last = self.batch.clock.replace(reading);
        self.clock_was_set |= last.is_some_and(|last| last.offset != reading.offset);
    }

    pub fn needs_commit(&self) -> bool {
        !self.batch.changes.is_empty() || !self.batch.history.is_empty() || self.clock_was_set
    }

    fn is_empty(&self) -> bool {
        !self.needs_commit() && self.replies.is_empty()
    }

    /// Stores the batch, then shows it. Leaves `self` empty, with its capacity.
    pub fn settle(&mut self, session: &mut dyn Session, fence: &dyn Fence, feed: &Feed) -> Result<(), Error> {
        if self.needs_commit() {
            session.commit(&self.batch)?;
            self.clock_was_set = false;
            feed.publish(&mut self.batch);
        } else if !fence.holds() {
            return Err(Error::Deposed);
        }
        self.replies.drain(..).for_each(|reply| reply());
        Ok(())
    }
}

/// Stands between the engine and the store.
#[derive(Default)]
pub struct Pipeline {
    open: Work,
    committing: bool,
    broken: bool,
}

impl Pipeline {
    /// Takes all of `work`. Returns its replies if they have nothing to wait for.
    pub fn push(&mut self, work: &mut Work, fence: &dyn Fence) -> Vec<Reply> {
        if !fence.holds() {
            self.abandon();
        }
        if self.broken {
            work.batch.changes.clear();
            work.batch.history.clear();
            work.replies.clear();
            work.clock_was_set = false;
        } else if !self.committing && self.open.is_empty() && !work.needs_commit() {
            return mem::take(&mut work.replies);
        }
        (self.open.batch.revision, self.open.batch.clock) = (work.batch.revision, work.batch.clock);
        self.open.clock_was_set |= mem::take(&mut work.clock_was_set);
        self.open.batch.changes.append(&mut work.batch.changes);
        self.open.batch.history.append(&mut work.batch.history);
        self.open.replies.append(&mut work.replies);
        Vec::new()
    }

    /// Ends the last commit, which must have been settled, and exchanges the emptied `work` for the next, if any.
    pub fn next(&mut self, work: &mut Work) -> bool {
        self.committing = !self.open.is_empty();
        if self.committing {
            mem::swap(&mut self.open, work);
        }
        self.committing
    }

    /// Ends the last commit, which must have been settled, and takes nothing.
    pub fn pause(&mut self) {
        self.committing = false;
    }

    /// Drops what waits, and all that follows. The engine is ahead of the store, and must be loaded anew.
    pub fn abandon(&mut self) {
        (self.open, self.broken) = (Work::default(), true);
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// How many changes and replies wait for the next commit.
    pub fn backlog(&self) -> usize {
        let Work { batch, replies, clock_was_set } = &self.open;
        batch.changes.len() + batch.history.len() + replies.len() + usize::from(*clock_was_set)
    }
}
