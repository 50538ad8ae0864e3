//! Copies a store into a file, and such a file into a store.

use std::time::Duration;

use bytes::Bytes;
use stook_core::{Change, Counters, Record};

use crate::{
    Batch, Contents, Error, Location, Options, Store,
    backend::{Slot, Tenure, Values},
    codec::{Encoder, pb},
    folder,
    log::{
        self, Fault,
        backup_file::{self, MAGIC, unix_time},
        page,
    },
};

/// A backup file that has been checked from end to end.
pub struct Backup {
    values: Values,
    made_at: Duration,
    contents: Contents,
}

/// How to restore.
#[derive(Debug, Clone, Copy, Default)]
pub struct Restore {
    /// Allows the destination to hold data, which is then lost.
    pub replace: bool,
    /// Promises that nothing happened after the backup. Otherwise new ids start past any that may have been given out
    /// since, because a client that still holds such an id would act on a stranger's group or lease.
    pub keep_ids: bool,
}

/// The history in a backup was bounded by the server that wrote it.
fn with_whole_history(options: Options) -> Options {
    Options { history_events: usize::MAX, history_bytes: usize::MAX, ..options }
}

impl Backup {
    /// Copies a store without leading it. A folder must not be in use; etcd may be.
    pub fn take(location: &Location, options: Options) -> Result<Vec<u8>, Error> {
        if matches!(location, Location::Folder(path) if matches!(path.join(folder::FILE_NAME).try_exists(), Ok(false)))
        {
            return Err(Error::Unusable(format!("there is no stook data in {location}")));
        }
        let mut file = Vec::new();
        Store::open(location, with_whole_history(options))?.backup(&mut file)?;
        Ok(file)
    }

    /// Reads the bytes of a file. `subject` names it in messages.
    pub fn read(file: impl Into<Bytes>, subject: &str) -> Result<Self, Error> {
        let file = file.into();
        if !file.starts_with(MAGIC) {
            return Err(Error::Unusable(format!("{subject} is not a stook backup")));
        }
        Self::parse(file.slice(MAGIC.len()..)).map_err(|fault| fault.about(subject))
    }

    fn parse(file: Bytes) -> Result<Self, Fault> {
        let (made_at, values) = backup_file::read(file)?;
        let (contents, _) = log::load(&values, &with_whole_history(Options::default()))?;
        Ok(Self { values, made_at, contents })
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Makes `location` hold this backup. What it held before stays in force until the last write.
    pub fn restore(&self, location: &Location, options: Options, how: Restore) -> Result<(), Error> {
        let store = Store::open(location, with_whole_history(options))?;
        let Some(tenure) = store.backend.acquire(false)?.map(Tenure) else {
            let leader = store.leader().unwrap_or_default();
            return Err(Error::Unusable(format!(
                "{location} is in use by the server {leader}; stop every server first"
            )));
        };
        let (writer, old) = (&*tenure.0, tenure.0.read()?);
        if !old.is_empty() && !how.replace {
            return Err(Error::Unusable(format!("{location} already holds data; pass --replace to discard it")));
        }
        let mut values = self.values.clone();
        if !how.keep_ids {
            let skip = page::seal(&self.skip_ids());
            values.push((Slot { index: 1, page: 0, part: 0 }, skip));
        }
        let index = old.last().map_or(0, |(slot, _)| slot.index + 1);
        log::write_snapshot(&values, &store.options, |number, sealed| page::put(writer, index, number, sealed))
            .map_err(|fault| fault.about("the backup"))?;
        log::drop_covered(writer, &old, index)
    }

    /// The gap grows with the backup's age, so a second restore of the same file also passes the ids of the first.
    fn skip_ids(&self) -> pb::Page {
        // No server gives out more than one id, revision or sequence number in a microsecond.
        let gap = (unix_time().saturating_sub(self.made_at).as_micros() + 1_000_000) as u64;
        let counters = self.contents.records.iter().find_map(|record| match record {
            Record::Counters(counters) => Some(*counters),
            _ => None,
        });
        let Counters { group, node, lease } = counters.unwrap_or_default();
        let counters = Counters { group: group + gap, node: node + gap, lease: lease + gap };
        let changes = vec![Change::Put(Record::Counters(counters))];
        let batch = Batch { revision: self.contents.revision + gap, changes, ..Batch::default() };
        pb::Page { sequence: self.contents.sequence + gap, ..Encoder::default().page(&batch) }
    }
}
