//! An async client for stook, on the wire types of [`stook_api`].
//!
//! Every call follows the leader and is safe to repeat, so the client repeats it until a server answers, and gives up
//! within ten seconds.
//!
//! ```no_run
//! use stook_client::{Client, Options, by_id, v1};
//!
//! # async fn example() -> stook_client::Result<()> {
//! let client = Client::new(&Options::from_env())?;
//! let bundle = v1::Bundle { resources: [("GPU".into(), "1".into())].into(), count: Some(8), ..Default::default() };
//! let group = client.create_group(v1::GroupSpec { bundles: vec![bundle], ..Default::default() }).await?;
//! let group = client.wait_group(by_id(group.id), None).await?;
//! println!("rank 0 runs on {}", group.bundles[0].node);
//! # Ok(())
//! # }
//! ```

mod agents;
mod autoscaler;
mod call;
mod cluster;
mod codec;
mod error;
mod groups;
mod jobs;
mod keep_alive;
mod leases;
mod merge;
mod options;
mod servers;
mod watch;

use std::sync::Arc;

pub use agents::{AgentStream, HeartbeatStream, WorkStream};
pub use error::{Error, Result};
pub use groups::{GroupList, by_id, by_name, waits};
pub use jobs::{LogStream, has_ended};
pub use keep_alive::KeepAlive;
pub use leases::{HeldLease, LeaseState};
pub use options::{DEFAULT_SERVER, Options};
pub use stook_api::v1::{self, ErrorReason};
pub use tonic::Code;
pub use watch::{EventWatch, GroupWatch};

/// A handle on one cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    servers: Arc<servers::Servers>,
}

impl Client {
    /// Checks the options and reads the files that they name. The first call connects.
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self { servers: Arc::new(servers::Servers::new(options)?) })
    }

    /// The address that the next call goes to.
    pub fn address(&self) -> String {
        self.servers.current().address.clone()
    }
}

/// A fresh id for a request or an agent's incarnation.
pub fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}

/// Reads a duration from the wire. An absent or negative one is zero.
pub fn duration(wire: Option<stook_api::Duration>) -> std::time::Duration {
    wire.and_then(|wire| wire.try_into().ok()).unwrap_or_default()
}
