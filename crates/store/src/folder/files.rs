//! The folder's two files, from one opening to their closing. After an I/O error they must be opened again.
//!
//! A commit goes to the journal. When that is full, one transaction moves all that it holds into redb and begins the
//! next lap. The last such move removes the journal, so a folder that was closed has only the redb file.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use super::journal::Journal;
use crate::{
    Error, Fence,
    backend::{Slot, Values, Writer},
};

pub const FILE_NAME: &str = "stook.redb";
const JOURNAL_NAME: &str = "stook.journal";
const LOG: TableDefinition<u128, &[u8]> = TableDefinition::new("log");
/// The key of the journal's lap, while there is a journal. No slot has it, and it lies before them all, so a restore
/// by a release that knows no journal drops it.
const LAP: u128 = 0;
/// The log is only appended to and read through, so a cache has little to offer.
const CACHE_BYTES: usize = 2 << 20;

/// Closing the descriptor would not be enough: a child process that is being started has a copy of it.
pub struct Lock(pub File);

impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

pub struct Files {
    file: PathBuf,
    /// Locked before `database`.
    journal: Mutex<Journal>,
    database: RwLock<Option<Database>>,
    open: AtomicBool,
    /// An opening that only reads leaves the journal alone.
    changed: AtomicBool,
    _lock: Arc<Lock>,
}

impl Files {
    pub fn open(folder: &Path, lock: Arc<Lock>) -> Result<Self, Error> {
        let (file, journal) = (folder.join(FILE_NAME), folder.join(JOURNAL_NAME));
        let open = || -> Result<_, redb::Error> {
            if !file.try_exists()? {
                if journal.try_exists()? {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "it is missing beside its journal").into());
                }
                create(&file, &lock)?;
            }
            // It has the variables of jobs. An earlier release left it open to everybody.
            if fs::metadata(&file).is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o004 != 0) {
                _ = fs::set_permissions(&file, fs::Permissions::from_mode(0o600));
            }
            let database =
                Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(&file)?;
            let lap = database.begin_read()?.open_table(LOG)?.get(LAP)?.map(|lap| lap.value().try_into());
            let lap = lap.transpose().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            Ok((database, lap.map(u64::from_le_bytes)))
        };
        let (database, lap) = open().map_err(|error| describe(&file, error))?;
        let journal = Journal::open(&journal, lap).map_err(|error| describe(&journal, error.into()))?;
        let (journal, database) = (Mutex::new(journal), RwLock::new(Some(database)));
        Ok(Self { file, journal, database, open: true.into(), changed: false.into(), _lock: lock })
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        // A write that panicked has ended the lap, so resigning is still safe.
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, Error> {
        let database = self.database.read().expect("no holder panics");
        work(database.as_ref().ok_or(Error::Deposed)?).map_err(|error| describe(&self.file, error))
    }

    fn change(&self, edit: impl FnOnce(&mut Table<u128, &[u8]>) -> redb::Result) -> Result<(), Error> {
        let committed = self.with(|database| {
            let mut transaction = database.begin_write()?;
            // Otherwise redb would take damage to its last transaction for a torn write, and silently drop it.
            transaction.set_two_phase_commit(true);
            edit(&mut transaction.open_table(LOG)?)?;
            Ok(transaction.commit())
        })?;
        committed.map_err(|error| doubtful(&self.file, error))?;
        self.changed.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Stores what the journal holds and `value` in redb, and begins the next lap.
    fn put_past(&self, journal: &mut Journal, value: (Slot, Bytes)) -> Result<(), Error> {
        let lap = journal.end_lap().map_err(|error| describe(journal.path(), error.into()))?;
        self.change(|table| {
            insert(table, journal.values.iter().chain([&value]))?;
            table.insert(LAP, &lap.to_le_bytes()[..]).map(drop)
        })?;
        journal.begin_lap(lap);
        Ok(())
    }
}

fn insert<'a>(table: &mut Table<u128, &[u8]>, mut values: impl Iterator<Item = &'a (Slot, Bytes)>) -> redb::Result {
    values.try_for_each(|(slot, value)| table.insert(slot.number(), &**value).map(drop))
}

/// The file gets its name only when it is complete, so an empty or cut one is always damage.
fn create(file: &Path, Lock(folder): &Lock) -> Result<(), redb::Error> {
    let draft = file.with_extension("new");
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(LOG)?;
    transaction.commit()?;
    database.close()?;
    fs::rename(draft, file)?;
    Ok(folder.sync_all()?)
}

fn doubtful(file: &Path, error: impl std::fmt::Display) -> Error {
    Error::Doubtful(format!("cannot write to {}: {error}", file.display()))
}

fn describe(file: &Path, error: redb::Error) -> Error {
    use io::ErrorKind::{InvalidData, IsADirectory, PermissionDenied, ReadOnlyFilesystem, UnexpectedEof};
    let file = file.display();
    let damaged = |how: &dyn std::fmt::Display| {
        let advice = "move its folder aside and restore a backup";
        Error::Unusable(format!("the data file {file} is damaged ({how}) and was left as it is; {advice}"))
    };
    match error {
        redb::Error::Io(error) => match error.kind() {
            InvalidData | UnexpectedEof | IsADirectory => damaged(&error),
            PermissionDenied | ReadOnlyFilesystem => Error::Unusable(format!("cannot use {file}: {error}")),
            _ => Error::Failed(format!("cannot use {file}: {error}")),
        },
        redb::Error::PreviousIo => Error::Failed(format!("cannot use {file} after a failed write")),
        redb::Error::DatabaseAlreadyOpen => Error::Unusable(format!("{file} is locked: another program has it open")),
        error => damaged(&error),
    }
}

impl Fence for Files {
    fn holds(&self) -> bool {
        self.open.load(Ordering::Acquire)
    }
}

impl Writer for Files {
    fn read(&self) -> Result<Values, Error> {
        let journal = self.journal();
        self.with(|database| {
            let (table, mut values) = (database.begin_read()?.open_table(LOG)?, journal.values.clone());
            drop(journal);
            for row in table.range(LAP + 1..)? {
                let (slot, value) = row?;
                values.push((Slot::from_number(slot.value()), Bytes::copy_from_slice(value.value())));
            }
            values.sort_by_key(|(slot, _)| *slot);
            Ok(values)
        })
    }

    fn put(&self, slot: Slot, value: Bytes) -> Result<(), Error> {
        // Nobody waits for a snapshot, and so no commit should.
        if slot.page > 0 {
            return self.change(|table| insert(table, [(slot, value)].iter()));
        }
        let mut journal = self.journal();
        if !self.holds() {
            Err(Error::Deposed)
        } else if journal.has_room_for(&value) {
            journal.append(slot, value).map_err(|error| doubtful(journal.path(), error))
        } else {
            self.put_past(&mut journal, (slot, value))
        }
    }

    fn drop_before(&self, slot: Slot) -> Result<(), Error> {
        self.journal().values.retain(|(other, _)| *other >= slot);
        self.change(|table| table.retain_in(LAP + 1..slot.number(), |_, _| false))
    }

    /// redb reuses freed pages by itself.
    fn reclaim(&self) -> Result<(), Error> {
        Ok(())
    }

    /// If the journal cannot be moved, the next opening reads it, as after a crash.
    fn resign(&self) {
        let mut journal = self.journal();
        let move_all = |table: &mut Table<u128, &[u8]>| {
            insert(table, journal.values.iter())?;
            table.remove(LAP).map(drop)
        };
        if self.changed.load(Ordering::Relaxed) && self.change(move_all).is_ok() {
            _ = fs::remove_file(journal.path());
        }
        journal.values = Values::new();
        *self.database.write().expect("no holder panics") = None;
        self.open.store(false, Ordering::Release);
    }
}
