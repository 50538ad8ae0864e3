//! A log on a backend.

#[cfg(test)]
mod tests;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::{
    Contents, Error, Fence, Location, Options, Session,
    backend::{Backend, Tenure},
    codec::pb,
    etcd::EtcdBackend,
    folder::Folder,
    log::{LogSession, backup_file, load, page},
};

pub struct Store {
    pub(crate) backend: Box<dyn Backend>,
    location: Location,
    pub(crate) options: Options,
    /// So that a store that is wiped under a running server is not taken for a new one.
    had_data: AtomicBool,
}

/// One spell as leader.
pub struct Term {
    pub contents: Contents,
    pub session: Box<dyn Session>,
    pub fence: Arc<dyn Fence>,
}

impl Store {
    /// If `location` holds no store, the first term makes one.
    pub fn open(location: &Location, options: Options) -> Result<Self, Error> {
        let backend: Box<dyn Backend> = match location {
            Location::Folder(path) => Box::new(Folder::open(path)?),
            Location::Etcd(address) => Box::new(EtcdBackend::open(address, &options)?),
        };
        Ok(Self { backend, location: location.clone(), options, had_data: false.into() })
    }

    /// Waits until this server leads, then loads everything. `None` once interrupted. Drop the last session first.
    pub fn lead(&self) -> Result<Option<Term>, Error> {
        let Some(writer) = self.backend.acquire(true)? else { return Ok(None) };
        let tenure = Tenure(writer.clone());
        let mut values = writer.read()?;
        if values.is_empty() {
            if self.had_data.load(Ordering::Relaxed) {
                return Err(Error::Unusable(format!("{} has lost all its data; restore a backup", self.subject())));
            }
            let first = pb::Page { cluster_id: uuid::Uuid::new_v4().to_string(), ..Default::default() };
            page::put(&*writer, 0, 1, page::seal(&first))?;
            values = writer.read()?;
        }
        self.had_data.store(true, Ordering::Relaxed);
        let (contents, extent) = load(&values, &self.options).map_err(|fault| fault.about(&self.subject()))?;
        let session = LogSession::new(tenure, extent, self.options.clone(), self.subject());
        Ok(Some(Term { contents, session: Box::new(session), fence: writer }))
    }

    /// Ends every wait in `lead`, now and later.
    pub fn interrupt(&self) {
        self.backend.interrupt();
    }

    /// The address that another server advertises as leader, as last seen while `lead` waits. Does not block.
    pub fn leader(&self) -> Option<String> {
        self.backend.leader()
    }

    /// Writes a backup file of all that is committed. Commits go on meanwhile.
    pub fn backup(&self, out: &mut dyn io::Write) -> Result<(), Error> {
        let values = self.backend.read()?;
        if values.is_empty() {
            return Err(Error::Unusable(format!("{} holds no data", self.subject())));
        }
        backup_file::write(&values, &self.options, out).map_err(|fault| fault.about(&self.subject()))
    }

    fn subject(&self) -> String {
        format!("the store at {}", self.location)
    }
}
