//! Whatever fails, no node is overfull and no gang stays half bound.

use itertools::Itertools;
use serde_json::json;

use crate::{
    objects::*,
    plane::{Plane, name, pause, plane},
    relay::Fate,
    support::{eventually, free_address},
};

/// 20 nodes in racks of 5, and gangs of 20 that each need half a rack. Eight of the ten fit.
fn contend(plane: &Plane) {
    let racked =
        nodes(20).into_iter().enumerate().map(|(at, node)| node.labelled(json!({"rack": format!("r{}", at / 5)})));
    plane.create_all(NODES, racked.collect());
    let gangs = (0..10).flat_map(|index| gang(&format!("g{index}"), 20, 1));
    plane.add(gangs.map(|pod| pod.noted(json!({"stook/within": "rack"}))));
}

#[track_caller]
fn assert_sound(plane: &Plane) {
    eventually("all that fits is bound", || plane.hosts("g").len() >= 160);
    pause();
    let hosts = plane.hosts("g");
    assert_eq!(hosts.values().counts().into_values().unique().collect_vec(), [8], "{hosts:?}");
    for (gang, nodes) in hosts.iter().into_group_map_by(|(pod, _)| &pod[..2]) {
        let racks = nodes.iter().map(|(_, node)| node[1..].parse::<u32>().unwrap() / 5).unique().count();
        assert_eq!((nodes.len(), racks), (20, 1), "{gang}: {nodes:?}");
    }
    assert_eq!(plane.leaving(), [""; 0]);
}

/// Lets so many more bindings through, and loses the rest.
fn ration(plane: &Plane, mut bindings: usize) {
    plane.relay.set(move |line| match bindings {
        _ if !line.contains("/binding") => Fate::Pass,
        0 => Fate::Lost,
        _ => {
            bindings -= 1;
            Fate::Pass
        }
    });
}

#[test]
fn kill_9_in_the_middle_of_gangs_with_and_without_the_data_folder() {
    let plane = plane!();
    contend(&plane);
    for round in 1..=4 {
        ration(&plane, 27);
        let stook = plane.stook();
        eventually("more are bound", || plane.hosts("g").len() >= 27 * round);
        drop(stook);
        // Or the requests that it left behind could use up the next ration.
        pause();
        if round % 2 == 0 {
            std::fs::remove_dir_all(plane.site.path("data")).unwrap();
        }
    }
    plane.relay.heal();
    let _stook = plane.stook();
    assert_sound(&plane);
}

#[test]
fn bindings_that_are_lost_late_or_unanswered() {
    let plane = plane!();
    contend(&plane);
    let mut random = fastrand::Rng::with_seed(1);
    let fates = [Fate::Lost, Fate::Late, Fate::Unanswered, Fate::Pass, Fate::Pass, Fate::Pass];
    plane.relay.set(move |line| if line.contains("/binding") { fates[random.usize(..6)] } else { Fate::Pass });
    let _stook = plane.stook();
    assert_sound(&plane);
}

#[test]
fn a_restart_of_the_api_server() {
    let mut plane = plane!();
    contend(&plane);
    ration(&plane, 50);
    let _stook = plane.stook();
    eventually("some are bound", || plane.hosts("g").len() >= 50);
    plane.kill_apiserver();
    plane.relay.heal();
    plane.start_apiserver();
    assert_sound(&plane);
}

#[test]
fn what_happens_while_a_watch_is_dropped_or_expired_is_not_missed() {
    let plane = plane!();
    let _stook = plane.serve(nodes(1));
    plane.add([pod("first", 8), pod("second", 8)]);
    plane.await_bound("first", 1);
    for (fate, leaver, next) in [(Fate::Lost, "first", "second"), (Fate::Expired, "second", "third")] {
        plane.relay.set(move |line| match line {
            _ if line.contains("watch=") => fate,
            _ if line.contains("?limit=") => Fate::Lost,
            _ => Fate::Pass,
        });
        let lists = plane.relay.count("/pods?limit=");
        plane.relay.cut_watches();
        plane.remove(leaver);
        plane.add([pod("theirs", 4).spec(json!({"schedulerName": "other", "nodeName": "n0"}))]);
        plane.add((next == "third").then(|| pod(next, 8)));
        pause();
        plane.relay.heal();
        plane.await_told(next, "`theirs` (4)");
        assert_eq!(plane.relay.count("/pods?limit=") > lists, fate == Fate::Expired);
        plane.remove("theirs");
        plane.await_bound(next, 1);
    }
}

#[test]
fn a_gang_with_a_refused_binding_is_finished_if_it_can_be_and_else_evicted() {
    let plane = plane!();
    plane.forbid("binding", "!(request.name in ['a-1', 'b-1', 'alone'])");
    let _stook = plane.serve(nodes(3));
    plane.add([pod("alone", 8)].into_iter().chain(gang("a", 2, 8)));
    plane.await_told("alone", "not this one");
    plane.await_told("a-1", "not this one");
    plane.await_leaving(&["a-0"]);
    plane.remove("a-0");
    plane.add([member("a", 2, 2, 8)]);
    pause();
    assert_eq!(plane.hosts("a").len(), 0, "the others wait for the one that was refused");
    plane.allow("binding");
    plane.await_bound("a", 3);
}

#[test]
fn a_half_bound_gang_goes_before_older_and_more_urgent_pods_even_on_overfull_nodes() {
    let plane = plane!();
    plane.create_all(NODES, nodes(3));
    let mut half = gang("half", 2, 8);
    half[0]["spec"]["nodeName"] = "n0".into();
    let crowd = each(pods("crowd", 3, 6), json!({"spec": {"nodeName": "n2"}}));
    plane.add([pod("old", 8), pod("polite", 8).with(plane.priority(5, "Never"))].into_iter().chain(half).chain(crowd));
    let _stook = plane.stook();
    assert_eq!(plane.await_bound("half", 2), ["n0", "n1"]);
    plane.add([pod("small", 2)]);
    plane.remove("crowd-0");
    plane.await_told("small", "");
    plane.remove("crowd-1");
    assert_eq!(plane.await_bound("small", 1), ["n2"]);
}

#[test]
fn of_two_replicas_only_one_binds_and_the_other_takes_over() {
    let plane = plane!();
    contend(&plane);
    ration(&plane, 50);
    let first = plane.stook();
    eventually("some are bound", || plane.hosts("g").len() >= 50);
    let second = plane.stook_on(&free_address(), "--data-dir other");
    eventually("it stands by", || second.log().contains("standing by"));
    // A leader that is only paused must not bind what it decided before.
    first.signal("STOP");
    plane.relay.heal();
    assert!(!second.log().contains("scheduling for"));
    assert_sound(&plane);
    first.signal("CONT");
    eventually("the first stands by", || first.log().contains("standing by"));
    let bindings = plane.relay.count("/binding");
    plane.add(pods("cpu", 20, 0));
    plane.await_bound("cpu", 20);
    assert_eq!(plane.relay.count("/binding") - bindings, 20);
    assert!(plane.site.ok("group list").contains("cpu-19"), "a standby sends clients on");

    second.signal("TERM");
    plane.add([pod("last", 0)]);
    plane.await_bound("last", 1);
    assert_sound(&plane);
}

#[test]
fn a_leader_whose_disk_is_full_makes_way() {
    let plane = plane!();
    plane.site.write("small-disk", "mkdir -p disk && mount -t tmpfs -o size=32m none disk && exec \"$@\"");
    let trial = plane.site.program("unshare").args(["-Urm", "sh", "small-disk", "true"]).output();
    if !trial.is_ok_and(|output| output.status.success()) {
        assert_ne!(std::env::var("STOOK_TEST_LINUX").as_deref(), Ok("required"), "`unshare` cannot mount a disk");
        return eprintln!("skipped: `unshare` cannot mount a small disk here");
    }
    plane.create_all(NODES, nodes(30));
    let first = plane.stook_under("unshare -Urm sh small-disk", &plane.site.address, "--data-dir disk");
    eventually("the first leads", || first.log().contains("scheduling for"));
    let second = plane.stook_on(&free_address(), "--data-dir other");
    eventually("the second stands by", || second.log().contains("standing by"));
    let mut filler = std::fs::File::create(format!("/proc/{}/cwd/disk/filler", first.child.id())).unwrap();
    assert!(std::io::copy(&mut std::io::Read::take(std::io::repeat(1), 64 << 20), &mut filler).is_err());
    let mut made = 0;
    eventually("the disk is found to be full", || {
        made += 1;
        plane.add(pods(&format!("p{made}"), 20, 0));
        first.log().contains("No space left on device")
    });
    plane.await_bound("p", made * 20);
    eventually("the first stands by", || first.log().contains("standing by"));
    assert!(plane.site.ok(&format!("group get p{made}-19")).contains("CREATED"), "it sends clients on");
}

#[test]
fn a_pod_groups_rules_hold_while_it_cannot_be_listed() {
    let plane = plane!();
    let path = plane.define_pod_groups("scheduling.x-k8s.io", "v1alpha1");
    let group = pod_group("scheduling.x-k8s.io/v1alpha1", "g", json!({"minMember": 1}));
    plane.create(&path, group.noted(json!({"stook/preemptible": "false"})));
    let _stook = plane.serve(nodes(1));
    plane.add([pod("firm", 8).labelled(json!({"scheduling.x-k8s.io/pod-group": "g"}))]);
    plane.await_bound("firm", 1);
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_told("high", "");
    plane.relay.set(|line| match line {
        _ if !line.contains("/podgroups") => Fate::Pass,
        _ if line.contains("watch=") => Fate::Expired,
        _ => Fate::Lost,
    });
    plane.relay.cut_watches();
    (0..2).for_each(|_| pause());
    assert_eq!(plane.leaving(), [""; 0]);
}

#[test]
fn the_service_account_can_do_little_else() {
    let plane = plane!();
    for (verb, resource) in
        [("delete", "pods"), ("create", "pods"), ("patch", "pods"), ("patch", "nodes"), ("list", "secrets")]
    {
        let wish = json!({"user": "system:serviceaccount:default:stook", "resourceAttributes": {"verb": verb, "resource": resource}});
        let review = plane.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": wish}));
        assert_eq!(review["status"]["allowed"], false, "{verb} {resource}");
    }
    let stook = plane.serve(nodes(1));
    plane.add([pod("p", 1)]);
    plane.await_bound("p", 1);
    assert!(!stook.log().contains("WARN"), "{}", stook.log());
    assert_eq!(
        plane.list("/apis/coordination.k8s.io/v1/namespaces/default/leases").iter().map(name).collect_vec(),
        ["stook"]
    );
}
