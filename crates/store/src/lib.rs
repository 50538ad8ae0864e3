//! Keeps the scheduler's records and history durable, and elects the one server that may change them.
//!
//! From the bottom up: a `backend` (`folder` or `etcd`) only keeps ordered values and decides who leads. `log` turns
//! commits into such values through `codec`, and folds them into snapshots. `store` joins the two, and `backup` copies
//! a store. No scheduling rule and no type of the public API belongs here.
//!
//! Every call blocks.

mod backend;
mod backup;
mod codec;
mod contents;
mod error;
mod etcd;
mod folder;
mod location;
mod log;
mod options;
mod store;

pub use backend::Fence;
pub use backup::{Backup, Restore};
pub use contents::{Batch, ClockReading, Contents, Entry};
pub use error::Error;
pub use location::{Etcd, EtcdTls, Location};
pub use log::Session;
pub use options::Options;
pub use store::{Store, Term};
