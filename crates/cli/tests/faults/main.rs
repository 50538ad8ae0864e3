//! Real servers under load, while processes, disks and networks fail. Run with `--nocapture` to see the outages.
//!
//! | Setting | Effect |
//! |---|---|
//! | `STOOK_TEST_KILLS=200` | Rounds of `kill -9`; 3 if unset |
//! | `STOOK_TEST_ETCD=required` | Fails, instead of skipping, without etcd |
//! | `STOOK_TEST_LINUX=required` | The same without strace or user namespaces |

mod backup;
mod clock;
mod disk;
#[path = "../../../store/tests/store/etcd_cluster.rs"]
mod etcd_cluster;
mod failover;
#[cfg(target_os = "linux")]
mod jobs;
mod load;
mod soak;
#[path = "../support/mod.rs"]
mod support;

use std::{sync::LazyLock, thread, time::Duration};

use stook_client::{Client, Options, v1};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

const NODES: u32 = 8;
const GPUS_PER_NODE: u32 = 8;

/// Starts an agent that reports the test cluster to `servers`.
fn agent(site: &support::Site, servers: &str) -> support::Process {
    let cluster = format!("nodes: [{{name: n, count: {NODES}, resources: {{CPU: 10000, GPU: {GPUS_PER_NODE}}}}}]");
    site.write("cluster.yaml", cluster);
    site.start(&format!("agent --cluster cluster.yaml --server {servers}"))
}

/// Outlasts any outage that a test causes.
fn client(servers: &str) -> Client {
    let _inside = RUNTIME.enter();
    Client::new(&Options { patience: Duration::from_secs(90), ..Options::new(servers) }).unwrap()
}

fn spec(name: &str, resource: &str, count: u32) -> v1::GroupSpec {
    let bundle =
        v1::Bundle { resources: [(resource.into(), "1".into())].into(), count: Some(count), ..Default::default() };
    v1::GroupSpec { name: name.into(), bundles: vec![bundle], ..Default::default() }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The rounds of `kill -9`. Each starts after a wait that differs from round to round.
fn kill_rounds() -> impl Iterator<Item = u64> {
    (0..setting("STOOK_TEST_KILLS", 3)).inspect(|round| thread::sleep(Duration::from_millis(round * 137 % 400)))
}
