//! A store in memory, whose commits fail on demand.

use std::collections::BTreeMap;

use stook_core::{Change, Key, Record};
use stook_store::{Batch, Contents, Entry, Error, Fence, Session};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Stored,
    Failed,
    /// Stored, but reported as an error.
    Doubtful,
    /// As a store without transactions would fail.
    Torn,
}

#[derive(Clone, Default)]
pub struct Disk {
    pub records: BTreeMap<Key, Record>,
    /// Every record that a key has had, with `None` for a delete.
    pub versions: BTreeMap<Key, Vec<Option<Record>>>,
    pub history: Vec<Entry>,
    pub revision: u64,
    pub next: Outcome,
    pub skips_deletes: bool,
}

impl Disk {
    pub fn load(&self) -> Contents {
        let (records, history) = (self.records.values().cloned().collect(), self.history.last().cloned());
        let (sequence, history) = (history.as_ref().map_or(0, |entry| entry.sequence), Vec::from_iter(history));
        Contents { revision: self.revision, records, history, sequence, ..Contents::default() }
    }

    fn apply(&mut self, change: &Change) {
        let key = match change {
            Change::Put(record) => record.key(),
            Change::Delete(key) => key.clone(),
        };
        match change {
            Change::Put(record) => _ = self.records.insert(key.clone(), record.clone()),
            Change::Delete(_) if self.skips_deletes => return,
            Change::Delete(_) => _ = self.records.remove(&key),
        }
        self.versions.entry(key.clone()).or_default().push(self.records.get(&key).cloned());
    }
}

impl Session for Disk {
    fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let outcome = std::mem::take(&mut self.next);
        if outcome == Outcome::Failed {
            return Err(Error::Failed("no space".into()));
        }
        let stored = if outcome == Outcome::Torn { batch.changes.len() / 2 } else { batch.changes.len() };
        batch.changes[..stored].iter().for_each(|change| self.apply(change));
        self.history.extend(batch.history.iter().cloned());
        self.revision = batch.revision;
        if outcome == Outcome::Stored { Ok(()) } else { Err(Error::Doubtful("timed out".into())) }
    }
}

/// Whether this server still leads.
pub struct Leading(pub bool);

impl Fence for Leading {
    fn holds(&self) -> bool {
        self.0
    }
}
