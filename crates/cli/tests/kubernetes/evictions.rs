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
    plane.add([pod("theirs", 8).spec(json!({"schedulerName": "other", "nodeName": "n3"}))]);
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
