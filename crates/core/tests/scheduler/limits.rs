//! No namespace can exhaust the scheduler, or shut the others out.

use std::sync::Arc;

use itertools::Itertools;
use stook_core::*;

use crate::rig::*;

fn create(rig: &mut Rig, namespace: &str, text: &str) -> Result<GroupId, String> {
    let spec = Arc::new(GroupSpec { namespace: namespace.into(), ..group("", text) });
    rig.step(|s| s.create_group(spec, Origin::default())).map(|group| group.id).map_err(|refusal| refusal.to_string())
}

/// How many such groups are taken, and why the next is not.
fn flood(rig: &mut Rig, namespace: &str, text: &str) -> (usize, String) {
    (0..100).find_map(|taken| Some((taken, create(rig, namespace, text).err()?))).expect("a refusal")
}

fn on_many_hosts() -> String {
    format!("CPU=1 host:in({})", (0..10_000).map(|number| format!("host-{number}")).join(","))
}

#[test]
fn a_full_queue_keeps_a_part_for_each_other_namespace_up_to_twice_its_limit() {
    let mut rig = Rig::with(Settings { max_waiting_groups: 20, ..Settings::default() }, "a CPU=1");
    assert_eq!(flood(&mut rig, "greedy", "CPU=2"), (20, "the limit of 20 waiting groups is reached".into()));
    let others = (0..11).map(|number| flood(&mut rig, &format!("team-{number}"), "CPU=2").0).collect_vec();
    assert_eq!(others, [2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 0]);
    assert!(create(&mut rig, "greedy", "CPU=1").is_ok(), "it does not wait");
}

#[test]
fn bundles_count_until_their_group_is_removed() {
    let mut rig = Rig::with(Settings { max_bundles: 100, ..Settings::default() }, "a memory=50");
    let (taken, refusal) = flood(&mut rig, "greedy", "memory=1 x30");
    assert_eq!(taken, 3);
    assert_says(refusal, &["100 bundles"]);
    rig.step(|s| s.remove_group(GroupId(1))).unwrap();
    assert_eq!(flood(&mut rig, "greedy", "memory=1 x20").0, 2);
    assert_eq!(flood(&mut rig, "other", "memory=1 x5").0, 2);
}

#[test]
fn large_specs_count_by_their_size_while_they_live_and_once_removed() {
    let settings = Settings { max_spec_bytes: 2 << 20, keep_removed_count: 300, ..Settings::default() };
    let mut rig = Rig::with(settings, "a CPU=1");
    let (taken, refusal) = flood(&mut rig, "greedy", &on_many_hosts());
    assert_eq!(taken, 4);
    assert_says(refusal, &["2097152 bytes"]);
    assert!(rig.scheduler.explain(GroupId(1), secs(0)).unwrap().to_string().len() < 2000);
    (1..=4).for_each(|id| _ = rig.step(|s| s.remove_group(GroupId(id))));
    assert_eq!(rig.scheduler.groups(None).map(|group| group.id.0).collect_vec(), [3, 4]);
    assert_eq!(flood(&mut rig, "greedy", &on_many_hosts()).0, 4);
}

#[test]
fn leases_leave_a_part_for_other_namespaces() {
    let mut rig = Rig::with(Settings { max_leases: 3, ..Settings::default() }, "a CPU=100");
    let mut take = |namespace: &str| {
        let request = LeaseRequest { namespace: namespace.into(), ..rig.lease_request("a", None, "CPU=1") };
        rig.step(|s| s.acquire_lease(request)).is_ok()
    };
    assert_eq!(["x", "x", "x", "x", "y", "y"].map(&mut take), [true, true, true, false, true, false]);
    rig.until(60);
    assert!((0..3).all(|_| rig.lease("a", None, "CPU=1").is_ok()));
}

#[test]
fn stored_state_past_the_limits_opens_whole() {
    let mut rig = Rig::new("a CPU=4");
    rig.add("placed", "CPU=1 x3");
    rig.add("waiting", "CPU=9");
    let lease = rig.lease("a", None, "CPU=1").unwrap().lease.id;
    let none =
        Settings { max_waiting_groups: 0, max_bundles: 0, max_leases: 0, max_spec_bytes: 0, ..Settings::default() };
    let records = rig.store.values().cloned().collect();
    rig.step(|s| *s = Scheduler::restore(none, s.now(), records).unwrap());
    assert_eq!(rig.states("placed waiting"), "created pending");
    assert!(rig.scheduler.lease(lease).is_some() && create(&mut rig, "default", "CPU=1").is_err());
}
