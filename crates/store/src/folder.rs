//! The embedded backend: one redb file in a folder. Whoever holds the folder's lock leads.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, RwLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use crate::{
    Error, Fence,
    log::{Backend, Slot, Values, Writer},
};

pub const FILE_NAME: &str = "stook.redb";
const LOG: TableDefinition<u128, &[u8]> = TableDefinition::new("log");
/// The log is only appended to and read through, so a cache has little to offer.
const CACHE_BYTES: usize = 2 << 20;

pub struct Folder {
    path: PathBuf,
    lock: Arc<Lock>,
    current: Mutex<Weak<Opened>>,
    interrupted: AtomicBool,
}

/// Closing the descriptor would not be enough: a child process that is being started has a copy of it.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let shown = path.display();
        let unusable = |error: io::Error| Error::Unusable(format!("cannot use {shown} as a data folder: {error}"));
        create_folder(path).map_err(unusable)?;
        // The folder's own lock, unlike redb's, lasts while the file is opened afresh after an error.
        let lock = File::open(path).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Unusable(format!("the data folder {shown} is locked: it is in use by another stook process"))
            }
            TryLockError::Error(error) => unusable(error),
        })?;
        Ok(Self { path: path.into(), lock: Arc::new(Lock(lock)), current: Mutex::default(), interrupted: false.into() })
    }

    fn open_file(&self) -> Result<Arc<Opened>, Error> {
        let file = self.path.join(FILE_NAME);
        let open = || -> Result<Database, redb::Error> {
            if !file.try_exists()? {
                self.create_file(&file)?;
            }
            // It has the variables of jobs. An earlier release left it open to everybody.
            if fs::metadata(&file).is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o004 != 0) {
                _ = fs::set_permissions(&file, fs::Permissions::from_mode(0o600));
            }
            Ok(Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(&file)?)
        };
        let database = open().map_err(|error| describe(&file, error))?;
        Ok(Arc::new(Opened {
            file,
            database: RwLock::new(Some(database)),
            open: true.into(),
            _lock: self.lock.clone(),
        }))
    }

    /// The file gets its name only when it is complete, so an empty or cut one is always damage.
    fn create_file(&self, file: &Path) -> Result<(), redb::Error> {
        let draft = file.with_extension("new");
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let database = Database::create(&draft)?;
        let transaction = database.begin_write()?;
        transaction.open_table(LOG)?;
        transaction.commit()?;
        database.close()?;
        fs::rename(draft, file)?;
        Ok(self.lock.0.sync_all()?)
    }
}

/// Syncs each new folder into its parent, or a power loss could take the folder and all that was acknowledged in it.
fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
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

impl Backend for Folder {
    fn acquire(&self, _wait: bool) -> Result<Option<Arc<dyn Writer>>, Error> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let mut current = self.current.lock().expect("no holder panics");
        if let Some(earlier) = current.upgrade() {
            earlier.resign();
        }
        let opened = self.open_file()?;
        *current = Arc::downgrade(&opened);
        Ok(Some(opened))
    }

    fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
    }

    fn leader(&self) -> Option<String> {
        None
    }

    fn read(&self) -> Result<Values, Error> {
        let current = self.current.lock().expect("no holder panics");
        match current.upgrade().filter(|opened| opened.holds()) {
            Some(opened) => opened.read(),
            None => self.open_file()?.read(),
        }
    }
}

/// The file, from one opening to its closing. redb refuses all work after an I/O error until it is opened again.
struct Opened {
    file: PathBuf,
    database: RwLock<Option<Database>>,
    open: AtomicBool,
    _lock: Arc<Lock>,
}

impl Opened {
    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, Error> {
        let database = self.database.read().expect("no holder panics");
        work(database.as_ref().ok_or(Error::Deposed)?).map_err(|error| describe(&self.file, error))
    }

    fn change(&self, edit: impl FnOnce(&mut Table<u128, &[u8]>) -> redb::Result) -> Result<(), Error> {
        let committed = self.with(|database| {
            let transaction = database.begin_write()?;
            edit(&mut transaction.open_table(LOG)?)?;
            Ok(transaction.commit())
        })?;
        committed.map_err(|error| Error::Doubtful(format!("cannot write to {}: {error}", self.file.display())))
    }
}

impl Fence for Opened {
    fn holds(&self) -> bool {
        self.open.load(Ordering::Acquire)
    }
}

impl Writer for Opened {
    fn read(&self) -> Result<Values, Error> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(LOG)?;
            let rows = table.iter()?.map(|row| {
                let (slot, value) = row?;
                Ok((Slot::from_number(slot.value()), Bytes::copy_from_slice(value.value())))
            });
            rows.collect()
        })
    }

    fn put(&self, slot: Slot, value: Bytes) -> Result<(), Error> {
        self.change(|table| table.insert(slot.number(), &*value).map(drop))
    }

    fn drop_before(&self, slot: Slot) -> Result<(), Error> {
        self.change(|table| table.retain_in(..slot.number(), |_, _| false))
    }

    /// redb reuses freed pages by itself.
    fn reclaim(&self) -> Result<(), Error> {
        Ok(())
    }

    fn resign(&self) {
        let mut database = self.database.write().expect("no holder panics");
        *database = None;
        self.open.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_with_the_store_though_a_child_has_its_descriptor() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(path.path()).unwrap();
        let _inherited = folder.lock.0.try_clone().unwrap();
        drop(folder);
        Folder::open(path.path()).unwrap();
    }
}
