//! What stook runs on a node.
//!
//! A source of node reports, [`Machine`] or [`follow_file`], feeds [`report`], which keeps the server told. [`job`]
//! runs a command under a lease, in the [`environment`] of that, and [`ranks`] runs jobs. Nothing here knows how
//! groups are placed.

mod environment;
mod file;
mod heartbeat;
pub mod job;
mod machine;
mod outbox;
pub mod ranks;
mod refusals;

pub use environment::environment;
pub use file::follow_file;
pub use heartbeat::report;
pub use machine::{DetectionError, Machine, host_name};

/// The latest reports of a source.
pub type Reports = tokio::sync::watch::Receiver<Vec<stook_client::v1::NodeReport>>;
