//! Two servers on a real etcd.

use std::{thread, time::Duration};

use stook_client::{by_id, v1::GroupState};

use crate::{
    RUNTIME, agent, client,
    etcd_cluster::{EtcdCluster, Proxy},
    kill_rounds,
    load::Load,
    spec,
    support::{Process, Site, free_address},
};

struct Pair {
    load: Load,
    servers: [Process; 2],
    addresses: [String; 2],
    stores: [String; 2],
    _agent: Process,
    site: Site,
}

fn serve(site: &Site, address: &str, store: &str) -> Process {
    site.start(&format!(
        "serve --listen {address} --http off --store {store} --keep-events 1000 --keep-removed-count 2000"
    ))
}

impl Pair {
    fn start(stores: [String; 2]) -> Self {
        let (site, addresses) = (Site::new(), [free_address(), free_address()]);
        let servers = [0, 1].map(|n| serve(&site, &addresses[n], &stores[n]));
        let (_agent, load) = (agent(&site, &addresses.join(",")), Load::start(&addresses.join(",")));
        Self { load, servers, addresses, stores, _agent, site }
    }

    fn leader(&self) -> usize {
        let client = client(&self.addresses.join(","));
        RUNTIME.block_on(client.status()).unwrap();
        self.addresses.iter().position(|address| *address == client.address()).unwrap()
    }

    fn replace(&mut self, server: usize) {
        self.servers[server].wait();
        self.servers[server] = serve(&self.site, &self.addresses[server], &self.stores[server]);
    }

    /// Isolates the leader until the other server has moved on. It must not then answer from what it remembers.
    fn isolate_the_leader(self, fault: &str, set_isolated: impl Fn(&Self, usize, bool)) {
        let (old, load) = (self.leader(), &self.load);
        let marker = by_id(RUNTIME.block_on(load.client.create_group(spec("marker", "CPU", 1))).unwrap().id);
        load.progress();
        set_isolated(&self, old, true);
        println!("{fault}: no placement for {:.2?}", load.progress());
        RUNTIME.block_on(load.client.remove_group(marker.clone())).unwrap();

        let only_old = client(&self.addresses[old]);
        let read = RUNTIME.spawn(async move { only_old.get_group(marker).await });
        thread::sleep(Duration::from_millis(300));
        set_isolated(&self, old, false);
        assert_eq!(RUNTIME.block_on(read).unwrap().unwrap().state(), GroupState::Removed);

        // It is a good standby again.
        self.servers[1 - old].signal("TERM");
        load.progress();
        assert_eq!(self.leader(), old);
        self.load.finish();
    }
}

#[test]
fn a_standby_takes_over_from_a_leader_that_is_killed_or_stopped() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    let mut pair = Pair::start([etcd.location(), etcd.location()]);
    for signal in kill_rounds().map(|_| "KILL").chain(["TERM"]) {
        let leader = pair.leader();
        pair.servers[leader].signal(signal);
        println!("SIG{signal}: no placement for {:.2?}", pair.load.progress());
        pair.replace(leader);
    }
    pair.load.finish();
}

#[test]
fn usage_and_past_use_outlive_a_leader_that_is_killed() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    let mut pair = Pair::start([etcd.location(), etcd.location()]);
    let stook =
        |pair: &Pair, line: &str| pair.site.run(&format!("{line} --server {}", pair.addresses.join(","))).expect(0);
    let team = |pair: &Pair, line: &str, list: &str| {
        let report = stook(pair, &format!("{line} --output json")).json();
        report[list].as_array().unwrap().iter().find(|row| row["namespace"] == "team").expect(line).clone()
    };
    stook(&pair, "namespace set team --weight 2");
    stook(&pair, "group create --namespace team --name g --bundle CPU=9000 --count 8 --wait 30s");
    thread::sleep(Duration::from_secs(1));
    stook(&pair, "group remove team/g");
    let before = team(&pair, "usage", "rows");
    assert!(before["reserved_seconds"]["CPU"].as_str().unwrap().parse::<f64>().unwrap() >= 1.0, "{before}");

    let leader = pair.leader();
    pair.servers[leader].signal("KILL");
    pair.load.progress();
    pair.replace(leader);
    assert_eq!(team(&pair, "usage", "rows"), before);
    let share = team(&pair, "share", "namespaces");
    assert!(share["had"].as_f64().unwrap() > 0.0, "{share}");
    pair.load.finish();
}

#[test]
fn a_leader_paused_past_its_lease_does_no_harm() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    Pair::start([etcd.location(), etcd.location()]).isolate_the_leader("paused leader", |pair, leader, paused| {
        pair.servers[leader].signal(if paused { "STOP" } else { "CONT" });
    });
}

#[test]
fn a_leader_cut_off_from_etcd_does_no_harm() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    let proxies = [(); 2].map(|()| Proxy::to(&etcd.members[0].address));
    let pair = Pair::start(proxies.each_ref().map(|proxy| format!("etcd://{}", proxy.address)));
    pair.isolate_the_leader("leader cut off", |_, leader, cut| proxies[leader].set_cut(cut));
}

#[test]
fn one_of_three_etcd_members_may_fail_and_two_only_pause_the_service() {
    let Some(etcd) = EtcdCluster::start(3) else { return };
    let pair = Pair::start([etcd.location(), etcd.location()]);

    // Each server starts with the first member.
    etcd.members[0].signal("STOP");
    println!("etcd member frozen: no placement for {:.2?}", pair.load.progress());
    etcd.members[0].signal("CONT");
    pair.load.progress();

    let lost = etcd.raft_leader();
    etcd.members[lost].signal("KILL");
    println!("etcd's own leader killed: no placement for {:.2?}", pair.load.progress());

    let second = &etcd.members[(lost + 1) % 3];
    second.signal("STOP");
    thread::sleep(Duration::from_secs(4));
    let placed = pair.load.placed();
    thread::sleep(Duration::from_secs(1));
    assert_eq!(pair.load.placed(), placed);
    second.signal("CONT");
    println!("no quorum in etcd for 5s: no placement for {:.2?}", pair.load.progress());
    pair.load.finish();
}
