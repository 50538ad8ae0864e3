//! Preemption and time limits.

use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{Plane, pause, plane},
    relay::Fate,
    support::eventually,
};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

fn allow_disruptions(plane: &Plane, count: u32) {
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 2, "desiredHealthy": 0, "expectedPods": 2});
    plane.call("PATCH", &format!("{BUDGETS}/b/status"), json!({"status": status}));
}

#[test]
fn only_what_may_be_evicted_is_and_only_for_those_who_may_evict() {
    let plane = plane!();
    let _stook = plane.serve(nodes(4));
    plane.add([pod("firm", 8).noted(json!({"stook/preemptible": "false"}))]);
    plane.add([pod("theirs", 8).spec(json!({"schedulerName": "other", "nodeName": "n3"})).with(owned_by("j"))]);
    plane.await_bound("firm", 1);
    plane.add(gang("low", 2, 8));
    plane.await_bound("low", 2);
    let high = plane.priority(9, "PreemptLowerPriority");
    plane.add([pod("equal", 8), pod("polite", 8).with(plane.priority(5, "Never"))]);
    plane.add(each(gang("vain", 3, 8), high.clone()));
    ["equal", "polite", "vain-0"].iter().for_each(|pod| _ = plane.await_told(pod, "cannot start now"));
    pause();
    assert_eq!(plane.leaving(), [""; 0]);

    plane.add([pod("high", 1).with(high)]);
    plane.await_leaving(&["low-0", "low-1"]);
    plane.await_told("high", "It evicts `low`");
    plane.remove("low-0");
    pause();
    assert_eq!(plane.hosts("high").len(), 0, "one of its victims is still there");
    plane.remove("low-1");
    plane.await_bound("high", 1);
    plane.await_bound("polite", 1);
    assert!(plane.site.ok("events").contains("EVICTED"));
}

#[test]
fn another_schedulers_pod_is_evicted_only_if_nothing_would_put_it_back() {
    let plane = plane!();
    let theirs = |name: &str, node: &str| pod(name, 8).spec(json!({"schedulerName": "other", "nodeName": node}));
    let high =
        plane.priority(9, "PreemptLowerPriority").spec(json!({"tolerations": [{"key": "pool", "operator": "Exists"}]}));
    plane.add([
        theirs("bare", "n0"),
        theirs("owned", "n1").with(owned_by("j")),
        theirs("equal", "n2").with(high.clone()),
    ]);
    let _stook = plane.serve(nodes(3));
    assert!(plane.site.ok("group get owned").contains("scheduler=other"));
    plane.add(each(pods("high", 3, 8), high));
    plane.await_leaving(&["bare"]);
    plane.remove("bare");
    assert_eq!(plane.await_bound("high", 1), ["n0"]);
    pause();
    assert_eq!(plane.leaving(), [""; 0]);
    for node in ["n1", "n2"] {
        plane.call(
            "PATCH",
            &format!("{NODES}/{node}"),
            json!({"spec": {"taints": [{"key": "pool", "effect": "NoSchedule"}]}}),
        );
    }
    plane.await_leaving(&["owned"]);
}

#[test]
fn a_pod_group_gives_its_gang_a_priority() {
    let plane = plane!();
    let path = plane.define_pod_groups("scheduling.volcano.sh", "v1beta1");
    let _stook = plane.serve(nodes(1));
    plane.add([pod("low", 8)]);
    plane.await_bound("low", 1);
    plane.create(
        &path,
        pod_group("scheduling.volcano.sh/v1beta1", "g", json!({"minMember": 2, "priorityClassName": "p9"})),
    );
    plane.add(each(pods("high", 2, 4), json!({}).noted(json!({"scheduling.k8s.io/group-name": "g"}))));
    plane.await_told("high-0", "there is no PriorityClass `p9`");
    plane.priority(9, "PreemptLowerPriority");
    plane.await_leaving(&["low"]);
}

#[test]
fn a_gang_whose_pod_group_cannot_be_read_is_not_evicted() {
    let plane = plane!();
    plane.define_pod_groups("scheduling.volcano.sh", "v1beta1");
    let _stook = plane.serve(nodes(1));
    let bound = json!({"spec": {"nodeName": nodes(1)[0]["metadata"]["name"]}});
    plane.add([pod("low", 8).with(bound).noted(json!({"scheduling.k8s.io/group-name": "gone"}))]);
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_told("high", "reserved by");
    pause();
    assert_eq!(plane.leaving(), [""; 0]);
}

#[test]
fn a_gang_evicts_pods_of_its_own_kind_from_which_it_must_keep_apart() {
    let plane = plane!();
    let _stook = plane.serve(nodes(2));
    let apart =
        json!({"metadata": {"labels": {"app": "t"}}, "spec": {"affinity": {"podAntiAffinity": term("t", HOST)}}});
    plane.add(each(gang("low", 2, 8), apart.clone()));
    plane.await_bound("low", 2);
    plane.add(each(gang("high", 2, 4), apart.with(plane.priority(9, "PreemptLowerPriority"))));
    plane.await_leaving(&["low-0", "low-1"]);
    ["low-0", "low-1"].iter().for_each(|pod| plane.remove(pod));
    let hosts = plane.await_bound("high", 2);
    assert_ne!(hosts[0], hosts[1]);
}

#[test]
fn jobs_that_each_need_a_zone_to_themselves_clear_zones_that_can_be_cleared() {
    let plane = plane!();
    let _stook = plane.serve(zoned("aabbcc"));
    for (name, preemptible) in [("firm", "false"), ("x", "true"), ("y", "true")] {
        plane.add(each(exclusive(name, 1, 2), json!({}).noted(json!({"stook/preemptible": preemptible}))));
        plane.await_bound(name, 2);
    }
    plane.add(each(exclusive("high", 2, 2), plane.priority(9, "PreemptLowerPriority")));
    let victims = ["x-0", "x-1", "y-0", "y-1"];
    plane.await_leaving(&victims);
    victims.iter().for_each(|pod| plane.remove(pod));
    plane.await_bound("high", 4);
}

#[test]
fn a_gang_that_is_spread_evicts_just_those_that_let_it_start() {
    let plane = plane!();
    let _stook = plane.serve(zoned("aaaabb"));
    let on = |name: &str, node: &str, gpus| pod(name, gpus).spec(json!({"nodeName": node}));
    // The cheapest victims are all in one zone.
    plane.add([on("a-0", "a0", 1), on("a-1", "a1", 2), on("a-2", "a2", 3), on("a-3", "a3", 3)]);
    plane.add([on("b-4", "b4", 8), on("b-5", "b5", 8).noted(json!({"stook/preemptible": "false"}))]);
    plane.add(each(gang("high", 4, 8), even("high").with(plane.priority(9, "PreemptLowerPriority"))));
    plane.await_told("high-0", "");
    pause();
    assert_eq!(plane.leaving(), [""; 0], "one node of b is not enough");
    plane.call("PATCH", &format!("{PODS}/b-5"), json!({}).noted(json!({"stook/preemptible": null})));
    let victims = ["a-0", "a-1", "b-4", "b-5"];
    plane.await_leaving(&victims);
    victims.iter().for_each(|pod| plane.remove(pod));
    assert_eq!(zones(plane.await_bound("high", 4)), "aabb");
    assert_eq!(plane.leaving(), [""; 0]);
}

#[test]
fn a_preemptor_whose_selector_changes_evicts_no_others() {
    let plane = plane!();
    let _stook = plane.serve(nodes(3));
    let on = |name: &str, node: &str, gpus| pod(name, gpus).spec(json!({"nodeName": node}));
    plane.add([on("first", "n0", 4), on("second", "n1", 6), on("rest", "n1", 2), on("third", "n2", 8)]);
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_leaving(&["first"]);
    plane.remove("second");
    plane.call("PATCH", &format!("{NODES}/n2"), json!({"spec": {"unschedulable": true}}));
    pause();
    assert_eq!(plane.leaving(), ["first"]);
}

#[test]
fn a_disruption_budget_splits_no_gang() {
    let plane = plane!();
    let _stook = plane.serve(nodes(2));
    plane.create(BUDGETS, named("b").spec(json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "low"}}})));
    allow_disruptions(&plane, 1);
    plane.add(each(gang("low", 2, 8), json!({"metadata": {"labels": {"app": "low"}}})));
    plane.await_bound("low", 2);
    ["low-0", "low-1"].iter().for_each(|pod| plane.set_phase(pod, "Running"));
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_told("high", "");
    pause();
    assert_eq!(plane.leaving(), [""; 0]);
    allow_disruptions(&plane, 2);
    plane.await_leaving(&["low-0", "low-1"]);
}

#[test]
fn a_victim_whose_eviction_is_refused_is_spared_whole_and_another_goes() {
    let plane = plane!();
    plane.forbid("eviction", "request.name != 'cheap-1'");
    let _stook = plane.serve(nodes(2));
    plane.add(gang("cheap", 2, 1));
    plane.await_bound("cheap", 2);
    plane.add([pod("dear", 8)]);
    plane.await_bound("dear", 1);
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_leaving(&["dear"]);
}

#[test]
fn nobody_is_evicted_where_a_pod_is_leaving_anyway() {
    let plane = plane!();
    let _stook = plane.serve(nodes(2));
    plane.add([pod("a", 5), pod("b", 8)]);
    plane.await_bound("", 2);
    plane.call("DELETE", &format!("{PODS}/b"), Value::Null);
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_told("high", "");
    pause();
    assert_eq!(plane.leaving(), ["b"]);
    plane.remove("b");
    plane.await_bound("high", 1);
}

#[test]
fn an_eviction_that_a_crash_cut_short_is_finished() {
    let plane = plane!();
    let stook = plane.serve(nodes(2));
    plane.add(gang("low", 2, 8));
    plane.await_bound("low", 2);
    plane.relay.set(|line| if line.contains("low-1/eviction ") { Fate::Lost } else { Fate::Pass });
    plane.add([pod("high", 8).with(plane.priority(9, "PreemptLowerPriority"))]);
    plane.await_leaving(&["low-0"]);
    drop(stook);
    std::fs::remove_dir_all(plane.site.path("data")).unwrap();
    plane.remove("low-0");
    plane.relay.heal();
    let _stook = plane.stook();
    plane.await_bound("high", 1);
    plane.await_leaving(&["low-1"]);
}

#[test]
fn a_gang_at_its_time_limit_is_evicted_and_keeps_its_room_until_it_is_gone() {
    let plane = plane!();
    let _stook = plane.serve(nodes(1));
    plane.add(each(gang("short", 2, 4), json!({"metadata": {"annotations": {"stook/max-runtime": "2s"}}})));
    plane.await_bound("short", 2);
    plane.add([pod("next", 8)]);
    plane.await_leaving(&["short-0", "short-1"]);
    plane.remove("short-0");
    pause();
    plane.await_told("next", "");
    plane.remove("short-1");
    plane.await_bound("next", 1);
    let says = |event: &Value| event["message"].as_str().unwrap().contains("stook/max-runtime");
    eventually("an event says why", || plane.list("/api/v1/namespaces/default/events").iter().any(says));
}
