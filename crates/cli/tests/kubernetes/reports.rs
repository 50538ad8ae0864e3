//! What pods are told, and what stook's own commands show of them.

use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{pause, plane, told},
    support::eventually,
};

#[test]
fn waiting_pods_are_told_once_and_not_again_while_nothing_changes() {
    let plane = plane!();
    plane.create_all(NODES, nodes(1));
    plane.add([pod("running", 8).spec(json!({"nodeName": "n0"}))].into_iter().chain(pods("waiting", 200, 1)));
    for _ in 0..2 {
        let _stook = plane.stook();
        eventually("all are told", || plane.list(PODS).iter().filter_map(told).count() == 200);
        eventually("all have an event", || plane.list("/api/v1/namespaces/default/events").len() >= 200);
        (0..3).for_each(|_| pause());
        assert_eq!((plane.relay.count("/status"), plane.relay.count("/events")), (200, 200));
    }
}

#[test]
fn the_commands_work_for_pods_and_a_restart_keeps_their_groups() {
    let plane = plane!();
    let taint = json!({"taints": [{"key": "pool", "value": "ml", "effect": "NoSchedule"}]});
    let stook = plane.serve(vec![node("open", 8), node("kept", 8).spec(taint)]);
    plane.add(gang("train", 2, 4));
    plane.await_bound("train", 2);
    plane.add([pod("late", 8)]);
    let message = plane.await_told("late", "`train`");
    assert!(message.contains("1 is ruled out by a taint that it does not tolerate (pool=ml:NoSchedule)"), "{message}");
    let site = &plane.site;
    assert!(site.ok("group explain late").contains("reserved by `train`"));
    assert!(site.ok("status").contains("late"));
    assert!(site.ok("group get train").contains("train-0 train-1"));
    assert!(site.ok("plan --bundle GPU=8").contains("kept"));
    assert!(site.ok("share").contains("default"));
    let usage = site.json("usage --by namespace")["rows"][0].clone();
    assert!(
        usage["reserved_seconds"]["GPU"] == usage["used_seconds"]["GPU"] && !usage["used_seconds"]["GPU"].is_null(),
        "{usage}"
    );
    assert!(site.run("group remove train").stderr.contains("kubectl"));

    let id = site.json("group get train")["id"].clone();
    drop(stook);
    let _stook = plane.serve(Vec::new());
    assert_eq!(site.json("group get train")["id"], id);
    plane.call("PATCH", &format!("{NODES}/kept"), json!({"spec": {"taints": null}}));
    assert_eq!(plane.await_bound("late", 1), ["kept"]);
    plane.call("DELETE", &format!("{NODES}/kept"), Value::Null);
    eventually("the node is forgotten", || !site.ok("node list").contains("kept"));
}

#[test]
fn a_gang_that_lacks_pods_has_a_group_which_says_so_and_outlasts_a_restart() {
    let plane = plane!();
    let (stook, site) = (plane.serve(nodes(1)), &plane.site);
    plane.add([member("half", 0, 2, 1)]);
    site.await_output("status", "gang `half` needs 2 pods and has 1");
    let id = site.json("group get half")["id"].clone();
    drop(stook);
    let _stook = plane.serve(Vec::new());
    site.await_output("group explain half", "needs 2 pods and has 1");
    plane.add([member("half", 1, 2, 1)]);
    plane.await_bound("half", 2);
    assert_eq!(site.json("group get half")["id"], id);
}

#[test]
fn nodes_that_are_cordoned_or_not_ready_are_not_free() {
    let plane = plane!();
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let pool = node("pool", 1).spec(json!({"taints": [{"key": "pool", "effect": "NoSchedule"}]}));
    let cordoned = node("cordoned", 8).spec(json!({"unschedulable": true}));
    let (_stook, site) = (plane.serve(vec![node("open", 2), pool, cordoned, node("down", 8).with(down)]), &plane.site);
    let status = site.ok("status");
    assert!(
        ["\n 3.0 GPU", "2 nodes drained", "1 node with taints"].iter().all(|words| status.contains(words)),
        "{status}"
    );
    assert!(site.ok("node get down").contains("unreachable in Kubernetes"));
    assert!(!site.run("plan --bundle GPU=8").stdout.contains("FITS"));

    plane.add([pod("plain", 4)]);
    plane.await_told("plain", "3 are ruled out by a taint");
    let toleration = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"});
    plane.add([pod("tolerant", 4).spec(json!({"tolerations": [toleration]}))]);
    assert_eq!(plane.await_bound("tolerant", 1), ["cordoned"]);
    plane.call(
        "PATCH",
        &format!("{NODES}/down/status"),
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    assert_eq!(plane.await_bound("plain", 1), ["down"]);
}

#[test]
fn a_namespace_has_its_limits_from_its_annotations_and_learns_no_other_tenants_names() {
    let plane = plane!();
    plane.create("/api/v1/namespaces", named("other"));
    let _stook = plane.serve(nodes(1));
    let set_quota = |quota: Value| {
        plane.call("PATCH", "/api/v1/namespaces/default", json!({}).noted(json!({"stook/quota": quota})))
    };
    set_quota("GPU=2".into());
    plane.site.await_output("namespace list", "default");
    plane.create("/api/v1/namespaces/other/pods", pod("secret", 5));
    plane.add([pod("mine", 4)]);
    plane.await_told("mine", "has a quota of 2 GPU");
    plane.site.await_output("group list", "secret");
    set_quota(Value::Null);
    let message = plane.await_told("mine", "reserved by");
    assert!(!message.contains("secret") && !message.contains("other/"), "{message}");
}
