use stook_core::*;

use crate::rig::*;

#[test]
fn leases_take_free_bundles_first_and_their_own_devices() {
    let mut rig = Rig::new("");
    rig.report(NodeReport { address: "10.0.0.7".into(), ..node("a", "GPU=2") });
    rig.add("g", "GPU=1 x2");
    let mut take = || {
        rig.lease("a", Some("g"), "GPU=0.5")
            .map(|view| (view.lease.bundle.unwrap().index, view.gpu_ids.join(","), view.master_address))
    };
    let leases: Vec<_> = std::iter::from_fn(|| take().ok()).collect();
    let expected =
        [(0, "0"), (1, "1"), (0, "0"), (1, "1")].map(|(index, gpu)| (index, gpu.to_string(), Name::from("10.0.0.7")));
    assert_eq!(leases, expected);
}

#[test]
fn a_bad_lease_is_refused_by_its_cause() {
    let mut rig = Rig::new("a CPU=4; b CPU=1");
    rig.add("g", "CPU=4");
    let request = LeaseRequest { bundle: Some(0), ..rig.lease_request("a", Some("g"), "CPU=1") };
    for (request, words) in [
        (
            LeaseRequest { resources: resources("CPU=5"), ..request.clone() },
            "asks for 5 CPU but bundle 0 of group `g` has 4 CPU left",
        ),
        (LeaseRequest { node: "b".into(), ..request.clone() }, "is on node `a`, not on `b`"),
        (LeaseRequest { generation: Some(7), ..request.clone() }, "generation 1, not 7"),
        (LeaseRequest { bundle: Some(1), ..request.clone() }, "no bundle 1"),
        (LeaseRequest { group: None, ..request }, "unreserved room of node `a` has 0 CPU left"),
    ] {
        assert_says(rig.step(|s| s.acquire_lease(request)).unwrap_err(), &[words]);
    }
}

#[test]
fn a_removed_groups_room_stays_taken_until_its_work_ends() {
    let mut rig = Rig::new("a CPU=4");
    rig.add("g", "CPU=4");
    let lease = rig.lease("a", Some("g"), "CPU=3").unwrap().lease.id;
    rig.remove("g");
    rig.add("small", "CPU=1");
    rig.add("large", "CPU=3");
    rig.restart();
    rig.report(node("a", "CPU=4"));
    assert_eq!(rig.states("small large"), "created pending");
    rig.step(|s| s.release_lease(lease));
    assert_eq!(rig.states("large"), "created");
}

#[test]
fn a_process_left_on_a_gpu_keeps_the_device_busy() {
    let mut rig = Rig::new("a GPU=1");
    rig.create(GroupSpec { keep_alive: Some(secs(10)), ..group("g", "GPU=1") });
    rig.report(NodeReport { busy_gpus: vec![0], ..node("a", "GPU=1") });
    rig.until(100);
    assert_eq!(rig.states("g"), "created");
    rig.remove("g");
    rig.add("next", "GPU=1");
    assert_eq!(rig.states("next"), "pending");
    rig.report(node("a", "GPU=1"));
    assert_eq!(rig.states("next"), "created");
}

#[test]
fn an_owners_crash_frees_its_group_but_downtime_and_stalls_do_not_count() {
    let mut rig = Rig::new("a CPU=1");
    let id = rig.create(GroupSpec { keep_alive: Some(secs(60)), ..group("g", "CPU=1") });
    rig.until(50);
    assert!(rig.step(|s| s.renew_group(id)));
    rig.until(100);
    rig.restart();
    rig.step(|s| s.excuse(secs(40)));
    rig.until(199);
    assert_eq!(rig.states("g"), "created");
    rig.until(200);
    assert_eq!(rig.get("g").state, GroupState::Removed { at: Time::from_secs(200), cause: RemovalCause::KeepAlive });
}

#[test]
fn a_stall_postpones_only_the_leases_that_it_interrupted() {
    let mut rig = Rig::new("a CPU=2");
    let before = rig.lease("a", None, "CPU=1").unwrap().lease.id;
    rig.step(|s| s.excuse(secs(20)));
    rig.until(25);
    let after = rig.lease("a", None, "CPU=1").unwrap().lease.id;
    for (second, alive) in [(49, [true, true]), (50, [false, true]), (54, [false, true]), (55, [false, false])] {
        rig.until(second);
        assert_eq!([before, after].map(|id| rig.scheduler.lease(id).is_some()), alive, "{second}");
    }
}

#[test]
fn a_request_id_gives_back_only_the_lease_that_was_asked_for() {
    let mut rig = Rig::new("a CPU=4; b CPU=4");
    let request = LeaseRequest { request_id: "r".into(), ..rig.lease_request("a", None, "CPU=1") };
    let lease = rig.step(|s| s.acquire_lease(request.clone())).unwrap();
    assert_eq!(rig.step(|s| s.acquire_lease(request.clone())), Ok(lease));
    for other in [
        LeaseRequest { node: "b".into(), ..request.clone() },
        LeaseRequest { resources: resources("CPU=2"), ..request },
    ] {
        assert_eq!(rig.step(|s| s.acquire_lease(other)), Err(Refusal::RequestIdReused("r".into())));
    }
}

fn set_quota(rig: &mut Rig, gpus: &str) {
    let quota = Quota::parse([("GPU", gpus)]).unwrap();
    rig.step(|s| s.set_namespace(Namespace { quota, max_priority: None, ..Namespace::new(DEFAULT_NAMESPACE) }))
        .unwrap();
}

#[test]
fn a_lease_outside_a_group_shares_the_quota_with_groups() {
    let mut rig = Rig::new("a GPU=8");
    let first = rig.lease("a", None, "GPU=1").unwrap().lease.id;
    set_quota(&mut rig, "3");
    rig.add("g", "GPU=2");
    rig.lease("a", Some("g"), "").unwrap();
    rig.restart();
    rig.report(node("a", "GPU=8"));
    assert_says(rig.lease("a", None, "GPU=1").unwrap_err(), &["asks for 1 GPU", "quota of 3 and holds 3"]);
    rig.add("next", "GPU=1");
    assert_eq!(rig.states("next"), "pending");
    rig.step(|s| s.release_lease(first));
    assert_eq!(rig.states("next"), "created");
}

#[test]
fn a_refused_lease_is_told_of_quota_that_is_kept_for_a_waiting_group() {
    let mut rig = Rig::new("a GPU=8");
    set_quota(&mut rig, "4");
    rig.add("placed", "GPU=3");
    rig.add("waiting", "GPU=2");
    rig.until(61);
    let refusal = rig.lease("a", None, "GPU=1").unwrap_err();
    assert_says(refusal, &["has a quota of 4 and holds 3, with 2 kept for groups that wait"]);
    rig.add("large", "GPU=5");
    assert_says(rig.explain("large"), &["The group cannot start under the present limits. Namespace"]);
}

#[test]
fn a_node_that_takes_nothing_new_gives_leases_only_in_its_bundles() {
    let mut rig = Rig::new("a CPU=4");
    rig.add("g", "CPU=2");
    rig.step(|s| s.silence_nodes(&["a".into()]));
    assert_eq!(rig.lease("a", None, "CPU=1"), Err(Refusal::NodeSilent("a".into())));
    rig.drain("a", None);
    assert_eq!(rig.lease("a", None, "CPU=1"), Err(Refusal::NodeDrained("a".into())));
    assert!(rig.lease("a", Some("g"), "CPU=1").is_ok());
}

#[test]
fn a_lease_leaves_alone_what_is_held_for_a_waiting_group() {
    let mut rig = Rig::new("a CPU=4");
    rig.add("small", "CPU=2");
    rig.add("large", "CPU=4");
    rig.until(Settings::default().hold_after.as_secs());
    assert_says(rig.lease("a", None, "CPU=1").unwrap_err(), &["held for a waiting group", "0 CPU left"]);
}

#[test]
fn explanations_and_events_name_the_holder_of_a_lease() {
    let mut rig = Rig::new("a GPU=2");
    let id = rig.lease("a", None, "GPU=2").unwrap().lease.id;
    rig.add("g", "GPU=1");
    let explanation = rig.explain("g");
    assert_says(&explanation, &["leased by `lease-1` of `ann` (2)"]);
    assert!(!explanation.reasons.iter().any(|reason| matches!(reason, Reason::UsedOutside { .. })));

    let revoked = rig.step(|s| s.revoke_lease(id)).unwrap();
    assert_eq!(rig.step(|s| s.revoke_lease(id)), Ok(revoked));
    assert_eq!(rig.states("g"), "pending");
    rig.until(30);
    assert_eq!(rig.states("g"), "created");
    let events = rig.events.iter().filter(|event| matches!(event.kind, EventKind::Lease(..)));
    let said: Vec<_> = events.map(Event::to_string).collect();
    assert_eq!(said.len(), 3);
    for (event, words) in said.iter().zip(["is granted", "is revoked: its owner or an operator", "has expired"]) {
        assert_says(event, &["`lease-1` of `ann`", "on `a`", words]);
    }
}

#[test]
fn a_lease_takes_the_bundle_that_wastes_the_least() {
    for (bundles, ask, index) in [
        ("CPU=1 GPU=1; CPU=1", "CPU=1", 1),
        ("CPU=1; CPU=1 GPU=1", "CPU=1", 0),
        ("CPU=1 TPU=1; CPU=1", "CPU=1", 1),
        ("GPU=2; GPU=1", "GPU=1", 1),
        ("CPU=1 GPU=2; CPU=1", "", 0),
    ] {
        let mut rig = Rig::new("a CPU=4 GPU=4 TPU=1");
        rig.add("g", bundles);
        assert_eq!(rig.lease("a", Some("g"), ask).unwrap().lease.bundle.unwrap().index, index, "{bundles}");
    }
}

#[test]
fn no_lease_begins_while_its_group_has_no_master() {
    let mut rig = Rig::new("a CPU=2; b CPU=1");
    rig.add("g", "CPU=2; CPU=1");
    rig.fail("a");
    assert_says(rig.lease("b", Some("g"), "").unwrap_err(), &["bundle 0 of group `g` is not placed"]);
    rig.report(node("c", "CPU=2"));
    assert_eq!(rig.lease("b", Some("g"), "").unwrap().master_address, "c");
}
