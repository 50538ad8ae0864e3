//! Election and fencing on a real etcd.

use std::{
    fs,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use stook_store::{Backup, Error, EtcdTls, Options, Store};

use crate::{
    etcd_cluster::{EtcdCluster, Proxy},
    lead, refusal, reload,
    sample::{self, batch, group, put},
};

fn server(location: &str, advertise: &str) -> Arc<Store> {
    let options = Options { advertise: advertise.into(), ..Options::default() };
    Store::open(&location.parse().unwrap(), options).unwrap().into()
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60));
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_standby_knows_the_leader_and_follows_it() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    let [a, b, c] = ["a:1", "b:1", "c:1"].map(|name| server(&etcd.location(), name));
    let mut first = lead(&a);
    let elsewhere = lead(&server(&format!("{}/stook/log", etcd.location()), "d:1"));
    assert_ne!(elsewhere.contents.cluster_id, first.contents.cluster_id);

    let [standby, stopped] = [b.clone(), c.clone()].map(|store| thread::spawn(move || store.lead().unwrap()));
    eventually(|| [&b, &c].iter().all(|store| store.leader().as_deref() == Some("a:1")));
    c.interrupt();
    assert!(stopped.join().unwrap().is_none());

    // Longer than the lease, which is renewed without commits.
    thread::sleep(Duration::from_secs(4));
    first.session.commit(&batch(1, [put(group(1, 1))])).unwrap();
    drop(first.session);
    let second = standby.join().unwrap().unwrap();
    assert_eq!((second.contents.revision, second.contents.cluster_id), (1, first.contents.cluster_id));
    assert_eq!(b.leader(), None);
}

#[test]
fn a_leader_that_is_cut_off_stands_down_first_and_its_late_write_is_refused() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    let proxy = Proxy::to(&etcd.members[0].address);
    let (a, b) = (server(&format!("etcd://{}", proxy.address), "a:1"), server(&etcd.location(), "b:1"));
    let mut old = lead(&a);
    old.session.commit(&batch(1, [put(group(1, 1))])).unwrap();

    proxy.set_cut(true);
    let late = thread::spawn(move || (old.session.commit(&batch(2, [put(group(666, 1))])), old.session));
    let mut new = lead(&b);
    assert!(!old.fence.holds());
    new.session.commit(&batch(2, [put(group(2, 1))])).unwrap();

    // The old leader's write is for the same slot, and reaches etcd now.
    proxy.set_cut(false);
    let (outcome, mut session) = late.join().unwrap();
    assert!(matches!(outcome, Err(Error::Doubtful(_))), "{outcome:?}");
    assert!(session.commit(&batch(3, [])).is_err());
    drop(session);
    assert!(new.fence.holds());
    drop(new);
    let mut records = lead(&a).contents.records;
    records.sort_by_key(|record| record.key());
    assert_eq!(records, sample::records(&batch(0, [put(group(1, 1)), put(group(2, 1))])));
}

#[test]
fn commits_pass_a_member_that_is_dead_or_silent() {
    let Some(etcd) = EtcdCluster::start(1) else { return };
    let proxies = [(); 2].map(|()| Proxy::to(&etcd.members[0].address));
    let dead = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let location = format!("etcd://{dead},{},{}", proxies[0].address, proxies[1].address);
    let mut term = lead(&server(&location, "a:1"));
    for id in 1..=4 {
        proxies.iter().zip(0..).for_each(|(proxy, number)| proxy.set_cut(id % 2 != number));
        term.session.commit(&batch(id, [put(group(id, 1))])).unwrap();
    }
    drop(term);
    assert_eq!(reload(&etcd.location().parse().unwrap(), &Options::default()).records.len(), 4);
}

#[test]
fn calls_pass_a_learner() {
    let Some(mut etcd) = EtcdCluster::start(1) else { return };
    let location = format!("etcd://{},{}", etcd.add_learner(), etcd.members[0].address);
    let voter = format!("etcd://{}", etcd.members[0].address);
    lead(&server(&voter, "a:1")).session.commit(&batch(1, [put(group(1, 1))])).unwrap();
    let file = Backup::take(&location.parse().unwrap(), Options::default()).unwrap();
    assert_eq!(Backup::read(file, "the backup").unwrap().contents().revision, 1);
    lead(&server(&location, "a:1")).session.commit(&batch(2, [put(group(2, 1))])).unwrap();
}

#[test]
fn tls_checks_both_sides() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, pem: String| {
        fs::write(folder.path().join(name), pem).unwrap();
        Some(folder.path().join(name))
    };
    let identity = |name: &str| {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
        EtcdTls {
            ca: save(&format!("{name}.ca"), authority.pem()),
            cert: save(&format!("{name}.crt"), cert.pem()),
            key: save(&format!("{name}.key"), key.serialize_pem()),
        }
    };
    let (ours, theirs) = (identity("ours"), identity("theirs"));
    let files = [("trusted-ca-file", &ours.ca), ("cert-file", &ours.cert), ("key-file", &ours.key)];
    let mut flags = files.map(|(flag, path)| format!("--{flag}={}", path.as_ref().unwrap().display())).to_vec();
    flags.push("--client-cert-auth".into());
    let Some(etcd) = EtcdCluster::start_with(1, "https", &flags) else { return };

    let (location, with) = (etcd.location().parse().unwrap(), |etcd_tls| Options { etcd_tls, ..Options::default() });
    assert_eq!(reload(&location, &with(ours.clone())).revision, 0);
    let take = |tls| Backup::take(&location, with(tls));
    assert!(take(ours.clone()).is_ok());
    assert!(refusal(take(EtcdTls { key: None, ..ours.clone() })).contains("--etcd-key"));
    assert!(refusal(take(EtcdTls { ca: Some("absent.pem".into()), ..ours.clone() })).contains("absent.pem"));
    thread::scope(|scope| {
        let distrusted = scope.spawn(|| take(EtcdTls { ca: theirs.ca.clone(), ..ours.clone() }).unwrap_err());
        assert!(take(EtcdTls { ca: ours.ca.clone(), ..theirs.clone() }).is_err());
        assert!(distrusted.join().unwrap().to_string().contains("invalid peer certificate"));
    });
}
