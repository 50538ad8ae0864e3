//! The flags of `stook serve`, and the server's configuration that they come to.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use clap::{ArgAction, builder::BoolishValueParser};
use stook_core::{PlacementPolicy, ResourceOrder, Settings};
use stook_server::{Config, Security, TlsFiles, access::setup};
use stook_store::Location;

use crate::{
    commands::{backup::EtcdFlags, kubernetes::KubernetesFlags, own_agent::OwnAgent},
    exit,
    flags::{self, duration},
    logging::Logging,
};

const DEFAULT_DATA_DIR: &str = "stook-data";

#[derive(clap::Args)]
#[command(after_help = "\
A flag wins over its STOOK_* variable, and that over the --config file.

Examples:
  stook serve
  stook serve --agent
  stook serve --kubernetes
  stook serve --listen 0.0.0.0:7460 --access-dir /etc/stook --data-dir /var/lib/stook
  stook serve --store etcd://10.0.0.1:2379,10.0.0.2:2379 --advertise sched-1:7460 --config stook.yaml")]
pub struct Args {
    /// A YAML or JSON file of these settings, such as `node_timeout: 1m`
    #[arg(long, env = "STOOK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve gRPC
    #[arg(long, env = "STOOK_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7460", value_parser = address)]
    listen: SocketAddr,
    /// Where to serve the dashboard, metrics and probes, or `off` [default: 127.0.0.1, on the port after --listen's]
    #[arg(long, env = "STOOK_HTTP", value_name = "ADDRESS", value_parser = http_port)]
    http: Option<HttpPort>,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    pub(super) access: Access,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    scheduling: Scheduling,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    pub(super) own_agent: OwnAgent,
    #[command(flatten)]
    pub(super) kubernetes: KubernetesFlags,
    #[command(flatten)]
    pub(super) logging: Logging,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
struct Storage {
    /// The folder for the embedded store [default: stook-data]
    #[arg(long, env = "STOOK_DATA_DIR", value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// etcd://HOST:PORT[,HOST:PORT…][/PREFIX] or a folder. It takes the place of --data-dir
    #[arg(long, env = "STOOK_STORE", value_name = "LOCATION")]
    store: Option<Location>,
    /// Where standbys send clients while this server leads [default: --listen, unless that is every interface]
    #[arg(long, env = "STOOK_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,
    #[command(flatten)]
    etcd: EtcdFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(super) struct Access {
    /// The folder that `stook access init` wrote. It supplies the next three files
    #[arg(long, env = "STOOK_ACCESS_DIR", value_name = "FOLDER")]
    pub access_dir: Option<PathBuf>,
    /// The server's certificate chain (PEM)
    #[arg(long, env = "STOOK_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert (PEM)
    #[arg(long, env = "STOOK_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The credentials that may call
    #[arg(long, env = "STOOK_CREDENTIALS", value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// Listen beyond loopback without both TLS and credentials. Without credentials, make everyone an admin
    #[arg(long, env = "STOOK_INSECURE", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    insecure: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Nodes and leases")]
struct Nodes {
    /// A node that is silent for this long is lost
    #[arg(long, env = "STOOK_NODE_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    node_timeout: Duration,
    /// How often agents report [default: 1s, or a sixth of --node-timeout if that is less]
    #[arg(long, env = "STOOK_HEARTBEAT_INTERVAL", value_name = "TIME", value_parser = duration)]
    heartbeat_interval: Option<Duration>,
    /// A lease expires this long after its last renewal
    #[arg(long, env = "STOOK_LEASE_TTL", value_name = "TIME", default_value = "30s", value_parser = duration)]
    lease_ttl: Duration,
    /// How long work may go on after its room is taken back
    #[arg(long, env = "STOOK_GRACE", value_name = "TIME", default_value = "30s", value_parser = duration)]
    grace: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scheduling")]
struct Scheduling {
    /// look-ahead keeps GPUs usable by the requests seen lately; best-fit takes the tightest fit
    #[arg(long, env = "STOOK_POLICY", default_value = "look-ahead", value_parser = flags::policy)]
    policy: PlacementPolicy,
    /// Which resources make a bundle larger, and so placed first [default: GPU,custom,memory,CPU]
    #[arg(long, env = "STOOK_RESOURCE_ORDER", value_name = "LIST")]
    resource_order: Option<ResourceOrder>,
    /// Log a warning for a group that has waited this long
    #[arg(long, env = "STOOK_WARN_AFTER", value_name = "TIME", default_value = "10s", value_parser = duration)]
    warn_after: Duration,
    /// The same while an autoscaler is connected, if longer
    #[arg(long, env = "STOOK_WARN_AFTER_WITH_AUTOSCALER", value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = duration)]
    warn_after_with_autoscaler: Duration,
    /// Hold room for a group that has waited this long
    #[arg(long, env = "STOOK_HOLD_AFTER", value_name = "TIME", default_value = "1m", value_parser = duration)]
    hold_after: Duration,
    /// The least that a hold waits for work without a time limit
    #[arg(long, env = "STOOK_HOLD_LIMIT", value_name = "TIME", default_value = "15m", value_parser = duration)]
    hold_limit: Duration,
    /// How long an unused broken group keeps its bundles against a fresh placement and older broken groups
    #[arg(long, env = "STOOK_REPAIR_PATIENCE", value_name = "TIME", default_value = "1m", value_parser = duration)]
    repair_patience: Duration,
    /// How long it keeps them against any group, once it can never be whole
    #[arg(long, env = "STOOK_NEVER_PATIENCE", value_name = "TIME", default_value = "15m", value_parser = duration)]
    never_patience: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// How long a removed group stays readable
    #[arg(long, env = "STOOK_KEEP_REMOVED_FOR", value_name = "TIME", default_value = "1h", value_parser = duration)]
    keep_removed_for: Duration,
    /// How long a job that has ended stays readable, with its status and its output
    #[arg(long, env = "STOOK_KEEP_JOBS_FOR", value_name = "TIME", default_value = "7d", value_parser = duration)]
    keep_jobs_for: Duration,
    /// How many removed groups stay readable, and as many jobs
    #[arg(long, env = "STOOK_KEEP_REMOVED_COUNT", value_name = "N", default_value_t = defaults().scheduler.keep_removed_count)]
    keep_removed_count: usize,
    /// How long a lost node stays listed
    #[arg(long, env = "STOOK_KEEP_LOST_NODES_FOR", value_name = "TIME", default_value = "24h", value_parser = duration)]
    keep_lost_nodes_for: Duration,
    /// How many entries the decision record keeps
    #[arg(long, env = "STOOK_KEEP_EVENTS", value_name = "N", default_value_t = defaults().store_options.history_events)]
    #[arg(value_parser = positive)]
    keep_events: usize,
    /// The most groups that may wait
    #[arg(long, env = "STOOK_MAX_WAITING_GROUPS", value_name = "N", default_value_t = defaults().scheduler.max_waiting_groups)]
    max_waiting_groups: usize,
    /// The most leases
    #[arg(long, env = "STOOK_MAX_LEASES", value_name = "N", default_value_t = defaults().scheduler.max_leases)]
    max_leases: usize,
    /// The most bundles in placed and waiting groups
    #[arg(long, env = "STOOK_MAX_BUNDLES", value_name = "N", default_value_t = defaults().scheduler.max_bundles)]
    max_bundles: usize,
    /// The most memory for what groups and leases ask for, in MiB
    #[arg(long, env = "STOOK_MAX_SPEC_MIB", value_name = "N", default_value_t = defaults().scheduler.max_spec_bytes >> 20)]
    max_spec_mib: usize,
    /// The most watches and waits that may be open
    #[arg(long, env = "STOOK_MAX_WATCHERS", value_name = "N", default_value_t = defaults().max_watchers)]
    max_watchers: usize,
    /// The most connections of one credential or Unix user, apart from agents'
    #[arg(long, env = "STOOK_MAX_CONNECTIONS_PER_CALLER", value_name = "N", value_parser = positive)]
    #[arg(default_value_t = defaults().max_connections_per_caller)]
    max_connections_per_caller: usize,
    /// The most open calls of one credential or Unix user, streams included
    #[arg(long, env = "STOOK_MAX_CALLS_PER_CALLER", value_name = "N", value_parser = positive)]
    #[arg(default_value_t = defaults().max_calls_per_caller)]
    max_calls_per_caller: usize,
    /// The most calls that may wait for the scheduler; more are refused as overload
    #[arg(long, env = "STOOK_MAX_QUEUED_CALLS", value_name = "N", default_value_t = defaults().max_queued_calls)]
    #[arg(value_parser = positive)]
    max_queued_calls: usize,
}

#[derive(Clone, Copy)]
enum HttpPort {
    At(SocketAddr),
    Off,
}

fn defaults() -> Config {
    Config::local(DEFAULT_DATA_DIR)
}

/// Prefers IPv4, where clients look first for `localhost`.
fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let found = text.trim().to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.context("write HOST:PORT, such as 127.0.0.1:7460, or 0.0.0.0:7460 for every interface")
}

fn http_port(text: &str) -> anyhow::Result<HttpPort> {
    if text.eq_ignore_ascii_case("off") { Ok(HttpPort::Off) } else { address(text).map(HttpPort::At) }
}

fn positive(text: &str) -> anyhow::Result<usize> {
    text.parse().ok().filter(|count| *count > 0).context("write a whole number, 1 or more")
}

impl Args {
    pub(super) fn into_config(self) -> anyhow::Result<Config> {
        let Self { listen, storage, access, nodes, scheduling, limits, .. } = self;
        let next_port = if listen.port() == 0 { Some(0) } else { listen.port().checked_add(1) };
        let base = defaults();
        Ok(Config {
            listen,
            http: match self.http {
                Some(HttpPort::At(address)) => Some(address),
                Some(HttpPort::Off) => None,
                None => next_port.map(|port| SocketAddr::new(base.listen.ip(), port)),
            },
            store: storage.store.or(storage.data_dir.map(Location::Folder)).unwrap_or(base.store),
            store_options: stook_store::Options {
                advertise: storage.advertise.unwrap_or_default(),
                etcd_tls: storage.etcd.into(),
                history_events: limits.keep_events,
                history_bytes: base.store_options.history_bytes.max(limits.keep_events.saturating_mul(320)),
                ..base.store_options
            },
            scheduler: Settings {
                policy: scheduling.policy,
                resource_order: scheduling.resource_order.unwrap_or_default(),
                warn_after: scheduling.warn_after,
                warn_after_with_autoscaler: scheduling.warn_after_with_autoscaler,
                hold_after: scheduling.hold_after,
                hold_limit: scheduling.hold_limit,
                grace: nodes.grace,
                lease_ttl: nodes.lease_ttl,
                repair_patience: scheduling.repair_patience,
                never_patience: scheduling.never_patience,
                keep_removed_for: limits.keep_removed_for,
                keep_jobs_for: limits.keep_jobs_for,
                keep_removed_count: limits.keep_removed_count,
                keep_lost_nodes_for: limits.keep_lost_nodes_for,
                max_waiting_groups: limits.max_waiting_groups,
                max_leases: limits.max_leases,
                max_bundles: limits.max_bundles,
                max_spec_bytes: limits.max_spec_mib.saturating_mul(1 << 20),
            },
            node_timeout: nodes.node_timeout,
            heartbeat_interval: nodes.heartbeat_interval,
            max_queued_calls: limits.max_queued_calls,
            max_watchers: limits.max_watchers,
            max_connections_per_caller: limits.max_connections_per_caller,
            max_calls_per_caller: limits.max_calls_per_caller,
            security: access.into_security()?,
        })
    }
}

impl Access {
    fn into_security(self) -> anyhow::Result<Security> {
        let file = |given: Option<PathBuf>, name| given.or_else(|| Some(self.access_dir.as_ref()?.join(name)));
        let tls = match (file(self.tls_cert, setup::SERVER_CERTIFICATE), file(self.tls_key, setup::SERVER_KEY)) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (None, None) => None,
            _ => return Err(exit::bad_input("--tls-cert and --tls-key go together; give both")),
        };
        Ok(Security { tls, credentials: file(self.credentials, setup::CREDENTIALS), insecure: self.insecure })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    #[test]
    fn the_flags_default_to_the_librarys_defaults() {
        let matches = Args::augment_args(clap::Command::new("serve")).get_matches_from(["serve"]);
        let config = Args::from_arg_matches(&matches).unwrap().into_config().unwrap();
        assert_eq!(config.scheduler, Settings::default());
        assert_eq!(config.node_timeout, defaults().node_timeout);
        assert_eq!(config.http, Some("127.0.0.1:7461".parse().unwrap()));
    }
}
