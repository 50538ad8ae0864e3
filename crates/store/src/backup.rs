//! Backup files, which hold one snapshot and suit either backend.
//!
//! A file is `MAGIC`, the second at which it was made (8 bytes), and then the snapshot's sealed pages, each after its
//! length (4 bytes). Numbers are little-endian. A file that was cut short lacks the page that finishes the snapshot.

use std::{
    io,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::{Buf, Bytes};
use stook_core::{Change, Counters, Record};

use crate::{
    Batch, Contents, Error, Location, Options, Store,
    codec::{Encoder, Unreadable, pb},
    connect, folder,
    log::{self, Fault, Slot, Tenure, Values, page},
};

const MAGIC: &[u8] = b"stook backup\n";

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn write(values: &[(Slot, Bytes)], options: &Options, out: &mut dyn io::Write) -> Result<(), Fault> {
    let mut append = |pieces: [&[u8]; 2]| {
        let written = pieces.into_iter().try_for_each(|piece| out.write_all(piece));
        written.map_err(|error| Error::Failed(format!("cannot write the backup: {error}")))
    };
    append([MAGIC, &unix_time().as_secs().to_le_bytes()])?;
    log::write_snapshot(values, options, |_, sealed| append([&(sealed.len() as u32).to_le_bytes(), &sealed]))?;
    Ok(())
}

/// A backup file that has been checked from end to end.
pub struct Backup {
    values: Values,
    made_at: u64,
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
        connect(location, with_whole_history(options))?.backup(&mut file)?;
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

    fn parse(mut rest: Bytes) -> Result<Self, Fault> {
        let cut_short = || Unreadable::Damaged("it is cut short".into());
        let made_at = rest.try_get_u64_le().map_err(|_| cut_short())?;
        let mut values = Values::new();
        while !rest.is_empty() {
            let length = rest.try_get_u32_le().ok().filter(|length| *length as usize <= rest.len());
            let sealed = rest.split_to(length.ok_or_else(cut_short)? as usize);
            values.push((Slot { index: 0, page: values.len() as u32 + 1, part: 0 }, sealed));
        }
        if page::unseal(&values.last().ok_or_else(cut_short)?.1)?.cluster_id.is_empty() {
            return Err(cut_short().into());
        }
        let (contents, _) = log::load(&values, &with_whole_history(Options::default()))?;
        Ok(Self { values, made_at, contents })
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Makes `location` hold this backup. What it held before stays in force until the last write.
    pub fn restore(&self, location: &Location, options: Options, how: Restore) -> Result<(), Error> {
        let store = connect(location, with_whole_history(options))?;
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
        let gap = (unix_time().saturating_sub(Duration::from_secs(self.made_at)).as_micros() + 1_000_000) as u64;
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
