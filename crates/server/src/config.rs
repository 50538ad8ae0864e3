//! What a server is started with.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use stook_core::{Invalid, Settings, Span};
use stook_store::Location;

use crate::engine::Timing;

#[derive(Debug, Clone)]
pub struct Config {
    pub listen: SocketAddr,
    pub http: Option<SocketAddr>,
    pub store: Location,
    /// An empty `advertise` stands for the address that the server listens on.
    pub store_options: stook_store::Options,
    pub scheduler: Settings,
    pub node_timeout: Duration,
    /// Default: a second, or a sixth of `node_timeout` if that is less.
    pub heartbeat_interval: Option<Duration>,
    /// Calls that wait for the engine. More are refused.
    pub max_queued_calls: usize,
    /// Watches and waits that are open at once.
    pub max_watchers: usize,
    /// For each credential or Unix user. Agents' connections do not count.
    pub max_connections_per_caller: usize,
    pub max_calls_per_caller: usize,
    pub security: Security,
}

#[derive(Debug, Clone, Default)]
pub struct Security {
    pub tls: Option<TlsFiles>,
    /// Without this, the server's own Unix user and root are admins, and other local users are viewers.
    pub credentials: Option<PathBuf>,
    /// Allows an address other than loopback without both of those, and without credentials makes everyone an admin.
    pub insecure: bool,
}

/// PEM files.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Config {
    /// Every default, on a free loopback port and without HTTP.
    pub fn local(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            http: None,
            store: Location::Folder(data_dir.into()),
            store_options: stook_store::Options::default(),
            scheduler: Settings::default(),
            node_timeout: Duration::from_secs(30),
            heartbeat_interval: None,
            max_queued_calls: 16_384,
            max_watchers: 100_000,
            max_connections_per_caller: 50_000,
            max_calls_per_caller: 250_000,
            security: Security::default(),
        }
    }

    pub(crate) fn timing(&self) -> Timing {
        let interval = self.heartbeat_interval.unwrap_or((self.node_timeout / 6).min(Duration::from_secs(1)));
        Timing { interval, timeout: self.node_timeout }
    }

    /// The addresses that other machines can reach without both TLS and credentials.
    pub(crate) fn exposed(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        let secured = self.security.tls.is_some() && self.security.credentials.is_some();
        let addresses = [("--listen", self.listen)].into_iter().chain(self.http.map(|address| ("--http", address)));
        addresses.filter(move |(_, address)| !secured && !address.ip().to_canonical().is_loopback())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if let Some((flag, address)) = self.exposed().next().filter(|_| !self.security.insecure) {
            return Err(Invalid::new(format!(
                "other machines can reach {address}, so it needs TLS and credentials. Make them with `stook access \
                 init --host NAME` and pass --access-dir, or pass --insecure to let in anyone who can connect"
            ))
            .under(flag));
        }
        let Timing { interval, timeout } = self.timing();
        for (flag, span, least) in [
            ("--node-timeout", timeout, Duration::from_millis(120).max(interval * 4)),
            ("--heartbeat-interval", interval, Duration::from_millis(20)),
            ("--lease-ttl", self.scheduler.lease_ttl, Duration::from_millis(100)),
            ("--hold-limit", self.scheduler.hold_limit, Duration::from_millis(100)),
        ] {
            if span < least {
                return Err(Invalid::new(format!("{} is below the least, {}", Span(span), Span(least))).under(flag));
            }
        }
        Ok(())
    }
}
