//! The embedded backend: a redb file and its journal, in a folder. Whoever holds the folder's lock leads.

mod files;
mod journal;

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

pub use self::files::FILE_NAME;
use self::files::{Files, Lock};
use crate::{
    Error, Fence,
    backend::{Backend, Values, Writer},
};

pub struct Folder {
    path: PathBuf,
    lock: Arc<Lock>,
    current: Mutex<Weak<Files>>,
    interrupted: AtomicBool,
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

    fn open_files(&self) -> Result<Arc<Files>, Error> {
        Files::open(&self.path, self.lock.clone()).map(Arc::new)
    }
}

/// Syncs each new folder into its parent, or a power loss could take the folder and all that was acknowledged in it.
fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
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
        let opened = self.open_files()?;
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
            None => self.open_files()?.read(),
        }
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
