//! Keeps the scheduler's records and history durable, and elects the one server that may change them.
//!
//! `log` turns commits into a log with snapshots, once for both backends. A backend (`folder`, on redb, and `etcd`)
//! only keeps ordered values and decides who leads. No scheduling rule and no type of the public API belongs here.
//!
//! Every call blocks, so none may run on an async worker.

mod backup;
mod codec;
mod etcd;
mod folder;
mod location;
mod log;

use std::{io, sync::Arc};

pub use backup::{Backup, Restore};
pub use location::{Etcd, EtcdTls, Location};
use stook_core::{Change, Event, Name, Record, Time};

use crate::log::{Backend, LogStore};

/// Opens a store, and makes a new one if `location` holds none.
pub fn open(location: &Location, options: Options) -> Result<Arc<dyn Store>, Error> {
    Ok(Arc::new(connect(location, options)?))
}

fn connect(location: &Location, options: Options) -> Result<LogStore, Error> {
    let backend: Box<dyn Backend> = match location {
        Location::Folder(path) => Box::new(folder::Folder::open(path)?),
        Location::Etcd(address) => Box::new(etcd::EtcdBackend::open(address, &options)?),
    };
    Ok(LogStore { backend, location: location.clone(), options, had_data: false.into() })
}

pub trait Store: Send + Sync {
    /// Waits until this server leads, then loads everything. `None` once interrupted. Drop the last session first.
    fn lead(&self) -> Result<Option<Term>, Error>;

    /// Ends every wait in `lead`, now and later.
    fn interrupt(&self);

    /// The address that another server advertises as leader, as last seen while `lead` waits. Does not block.
    fn leader(&self) -> Option<String>;

    /// Writes a backup file of all that is committed. Commits go on meanwhile.
    fn backup(&self, out: &mut dyn io::Write) -> Result<(), Error>;
}

/// One spell as leader.
pub struct Term {
    pub contents: Contents,
    pub session: Box<dyn Session>,
    pub fence: Arc<dyn Fence>,
}

/// The right to write. Dropping it resigns.
pub trait Session: Send {
    /// Stores all of `batch` durably, or none of it. After an error every later commit fails too.
    fn commit(&mut self, batch: &Batch) -> Result<(), Error>;
}

pub trait Fence: Send + Sync {
    /// Whether it is sure that no other server leads. Cheap enough for every read. Once false, it stays false.
    fn holds(&self) -> bool;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Contents {
    pub cluster_id: String,
    /// That of the last batch, or 0.
    pub revision: u64,
    /// In no particular order, each key once.
    pub records: Vec<Record>,
    /// Oldest first.
    pub history: Vec<Entry>,
    /// New entries are numbered after this. It is that of the last, unless a restore has skipped some.
    pub sequence: u64,
    pub clock: ClockReading,
}

/// How the scheduler's time, which all records go by, stood to the machine's clocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ClockReading {
    pub time: Time,
    /// By how many microseconds the system's clock was ahead.
    pub offset: i64,
    /// Names the machine's boot, or is 0.
    pub boot: u64,
    pub booted_at: Time,
}

#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub revision: u64,
    /// `None` leaves the last one in force.
    pub clock: Option<ClockReading>,
    /// A later change of a key overrides an earlier one.
    pub changes: Vec<Change>,
    pub history: Vec<Entry>,
}

/// An entry of the decision record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub sequence: u64,
    /// Who asked.
    pub actor: Name,
    pub event: Event,
}

#[derive(Debug, Clone)]
pub struct Options {
    /// Where clients reach this server, for standbys to pass on.
    pub advertise: String,
    pub etcd_tls: EtcdTls,
    /// The newest entries of the history are kept, up to both of these.
    pub history_events: usize,
    pub history_bytes: usize,
    /// The log is folded into a snapshot once it outgrows both this and the last snapshot.
    pub log_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            advertise: String::new(),
            etcd_tls: EtcdTls::default(),
            history_events: 100_000,
            history_bytes: 32 << 20,
            log_bytes: 16 << 20,
        }
    }
}

/// After any but `Unusable`, drop the session and lead again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was stored.
    #[error("{0}")]
    Failed(String),
    /// The batch was stored whole or not at all. The next term shows which.
    #[error("{0}; the last write may or may not have been stored")]
    Doubtful(String),
    /// Nothing was stored.
    #[error("this server is no longer the leader")]
    Deposed,
    /// Locked, damaged, too new or wrongly set up. A person has to act.
    #[error("{0}")]
    Unusable(String),
}
