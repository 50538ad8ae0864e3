//! Memory and store size over a million groups with ever-new names. Run with `--release -- --ignored soak`.

use std::fs;

use futures_util::future::join_all;
use stook_client::{
    by_id,
    v1::{GroupSpec, GroupState},
};

use crate::{
    RUNTIME, agent, client,
    etcd_cluster::{EtcdCluster, size_of_file},
    spec,
    support::Site,
};

const TENTH: usize = 100_000;
const CLIENTS: usize = 10;
const BATCH: usize = 50;

fn soak(site: &Site, flags: &str, store_bytes: impl Fn() -> u64) {
    let (server, _agent, client) = (site.serve(flags), agent(site, &site.address), client(&site.address));
    let first = RUNTIME.block_on(client.create_group(spec("first", "GPU", 1))).unwrap();
    RUNTIME.block_on(client.wait_group(by_id(first.id), None)).unwrap();
    let memory_bytes = || {
        let status = fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
    };
    let cycle = async |start: usize| {
        let specs = (start..start + BATCH).map(|number| {
            let plain =
                GroupSpec { namespace: format!("team-{}", number % 20), ..spec(&format!("job-{number}"), "CPU", 1) };
            match number % BATCH {
                0 => GroupSpec { min_bundles: Some(1), bundles: spec("", "CPU", 3).bundles, ..plain },
                // No node takes jobs, so it waits.
                1 => GroupSpec { command: vec!["true".into()], workdir: "/".into(), ..plain },
                _ => plain,
            }
        });
        let groups = client.create_groups(specs.collect()).await.into_iter().map(Result::unwrap);
        let groups: Vec<_> = groups.collect();
        assert_eq!(groups.iter().filter(|group| group.state() == GroupState::Created).count(), BATCH - 1);
        assert!(
            client
                .remove_groups(groups.into_iter().map(|group| by_id(group.id)).collect())
                .await
                .iter()
                .all(Result::is_ok)
        );
    };

    let mut peaks = vec![[0, 0]];
    for tenth in 0..10 {
        let mut store_peak = peaks[tenth][0];
        for start in (tenth * TENTH..(tenth + 1) * TENTH).step_by(CLIENTS * BATCH) {
            RUNTIME.block_on(join_all((0..CLIENTS).map(|client| cycle(start + client * BATCH))));
            store_peak = store_peak.max(store_bytes());
        }
        peaks.push([store_peak, memory_bytes()]);
        let [store, memory] = peaks[tenth + 1].map(|bytes| bytes as f64 / f64::from(1 << 20));
        println!("{} cycles: peak store {store:.1} MiB, peak memory {memory:.1} MiB", (tenth + 1) * TENTH);
    }
    // What grew with each cycle would more than treble. A file grows in large steps.
    assert!((0..2).all(|figure| peaks[10][figure] < peaks[3][figure] * 2));
}

#[test]
#[ignore = "needs a release build"]
fn size_is_flat_on_redb() {
    let site = Site::new();
    soak(&site, "", || size_of_file(&site.path("data/stook.redb")));
}

#[test]
#[ignore = "needs a release build"]
fn size_is_flat_on_etcd() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    soak(&Site::new(), &format!("--store {}", etcd.location()), || etcd.database_bytes());
}
