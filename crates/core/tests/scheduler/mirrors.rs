//! Groups whose work another system runs.

use std::{sync::Arc, time::Duration};

use stook_core::*;

use crate::rig::*;

fn mirror(spec: GroupSpec, nodes: &str) -> Mirror {
    Mirror {
        key: spec.name.clone(),
        spec: GroupSpec { preemptible: true, ..spec },
        nodes: nodes.split_whitespace().map(Name::from).collect(),
        extends: false,
        may_evict: true,
        leaving: None,
        held_back: Name::new(),
        age: Duration::ZERO,
        run_time: Duration::ZERO,
    }
}

fn put(rig: &mut Rig, id: Option<GroupId>, mirror: Mirror) -> Arc<Group> {
    rig.step(|core| core.mirror_group(id, mirror)).unwrap()
}

fn now(rig: &Rig, group: &Group) -> Arc<Group> {
    rig.scheduler.group(group.id).unwrap().clone()
}

fn urgent(name: &str, text: &str) -> GroupSpec {
    GroupSpec { priority: 9, ..group(name, text) }
}

#[test]
fn an_overfull_node_takes_nothing_until_enough_has_ended() {
    let mut rig = Rig::new("n GPU=8 CPU=8");
    let first = put(&mut rig, None, mirror(group("a", "GPU=6 CPU=6"), "n"));
    let second = put(&mut rig, None, mirror(group("b", "GPU=6 CPU=6"), "n"));
    let [small, large] = ["GPU=2", "GPU=1"].map(|text| put(&mut rig, None, mirror(group(text, text), "")));
    assert_eq!([second.state, small.state], [GroupState::Created, GroupState::Pending]);
    rig.step(|core| core.end_mirror(first.id, None));
    assert_eq!([now(&rig, &small).state, now(&rig, &large).state], [GroupState::Created, GroupState::Pending]);
}

#[test]
fn no_timer_and_no_change_to_a_node_frees_a_mirrors_room() {
    let mut rig = Rig::new("n GPU=8 CPU=8; other GPU=8 CPU=8");
    let limited = GroupSpec { max_runtime: Some(secs(5)), ..group("a", "GPU=8 CPU=8") };
    let running = put(&mut rig, None, mirror(limited, "n"));
    rig.report(node("n", "CPU=4"));
    rig.step(|core| core.lose_nodes(&["n".into()]));
    rig.step(|core| core.advance(Time::from_secs(3600)));
    rig.restart();
    rig.report(node("n", "GPU=8 CPU=8"));
    assert_eq!(now(&rig, &running), running);
}

#[test]
fn a_preemptor_waits_for_as_long_as_its_victim_takes() {
    let mut rig = Rig::new("n GPU=8");
    let low = put(&mut rig, None, mirror(group("low", "GPU=8"), "n"));
    let high = put(&mut rig, None, mirror(urgent("high", "GPU=8"), ""));
    assert_eq!(rig.scheduler.next_mirror_news(), Some(low.id));
    rig.step(|core| core.advance(Time::from_secs(3600)));
    assert_eq!(now(&rig, &low).notice.as_ref().map(|notice| notice.for_group.id), Some(high.id));
    assert_eq!(now(&rig, &high).state, GroupState::Pending);
    rig.step(|core| core.end_mirror(low.id, Some(high.name())));
    assert_eq!(hosts(&now(&rig, &high).seats), ["n"]);
}

#[test]
fn a_victim_that_may_no_longer_be_evicted_is_replaced_by_another() {
    let mut rig = Rig::new("x GPU=8; y GPU=8");
    let cheap = put(&mut rig, None, mirror(group("cheap", "GPU=4"), "x"));
    let dear = put(&mut rig, None, mirror(group("dear", "GPU=8"), "y"));
    put(&mut rig, None, Mirror { may_evict: false, ..mirror(urgent("polite", "GPU=8"), "") });
    assert!(now(&rig, &cheap).notice.is_none());
    let high = put(&mut rig, None, mirror(GroupSpec { priority: 10, ..group("high", "GPU=8") }, ""));
    assert_eq!(rig.scheduler.victims_of(high.id).collect::<Vec<_>>(), [cheap.id]);
    put(&mut rig, Some(cheap.id), Mirror { spec: group("cheap", "GPU=4"), ..mirror(group("cheap", "GPU=4"), "x") });
    assert_eq!(rig.scheduler.victims_of(high.id).collect::<Vec<_>>(), [dear.id]);
    assert_eq!(rig.scheduler.promised_nodes(high.id).unwrap(), ["y"]);
}

#[test]
fn one_that_may_not_evict_keeps_its_turn_for_room_that_is_being_left() {
    let mut rig = Rig::new("n GPU=8");
    let running = put(&mut rig, None, mirror(group("running", "GPU=8"), "n"));
    let polite = put(&mut rig, None, Mirror { may_evict: false, ..mirror(urgent("polite", "GPU=8"), "") });
    put(&mut rig, None, mirror(group("later", "GPU=8"), ""));
    put(&mut rig, Some(running.id), Mirror { leaving: Some(-1), ..mirror(group("running", "GPU=8"), "n") });
    rig.step(|core| core.end_mirror(running.id, None));
    assert_eq!(hosts(&now(&rig, &polite).seats), ["n"]);
}

#[test]
fn one_that_may_evict_again_does() {
    let mut rig = Rig::new("n GPU=8");
    let low = put(&mut rig, None, mirror(group("low", "GPU=8"), "n"));
    let high = put(&mut rig, None, Mirror { may_evict: false, ..mirror(urgent("high", "GPU=8"), "") });
    put(&mut rig, Some(high.id), mirror(urgent("high", "GPU=8"), ""));
    assert_eq!(rig.scheduler.victims_of(high.id).collect::<Vec<_>>(), [low.id]);
}

#[test]
fn after_a_pause_a_half_placed_mirror_is_finished_first_and_under_its_rules() {
    let mut rig = Rig::new("a1 GPU=8 rack:a; b1 GPU=8 rack:b; b2 GPU=8 rack:b");
    let layout = Layout { within: Some("rack".into()), ..Layout::default() };
    let (early, half) = rig.step(|core| {
        core.pause();
        let early = core.mirror_group(None, mirror(group("early", "GPU=8 x2"), "")).unwrap();
        let half = core.mirror_group(None, mirror(GroupSpec { layout, ..group("half", "GPU=8 x2") }, "b2")).unwrap();
        core.resume();
        (early, half)
    });
    assert_eq!(hosts(&now(&rig, &half).seats), ["b2", "b1"]);
    assert_eq!(now(&rig, &early).state, GroupState::Pending);
    assert_eq!(rig.events.iter().filter(|event| event.kind == EventKind::Queued).count(), 1);
}

#[test]
fn a_mirror_that_is_held_back_is_shown_and_takes_nothing() {
    let mut rig = Rig::new("n GPU=8");
    let held = put(&mut rig, None, Mirror { held_back: "it lacks a pod".into(), ..mirror(group("g", "GPU=4"), "") });
    rig.restart();
    rig.report(node("n", "GPU=8"));
    assert_eq!(rig.scheduler.status().waiting, Few { first: vec![held.clone()], count: 1 });
    let reasons = vec![Reason::HeldBack { why: "it lacks a pod".into() }];
    assert_eq!(rig.scheduler.explain(held.id, Duration::ZERO), Some(Explanation { verdict: Verdict::NotNow, reasons }));
    assert_eq!(hosts(&put(&mut rig, Some(held.id), mirror(group("g", "GPU=4 x2"), "")).seats), ["n", "n"]);
    assert_eq!(rig.scheduler.status().waiting.count, 0);
}

#[test]
fn a_mirror_grows_and_shrinks_and_an_equal_one_changes_nothing() {
    let mut rig = Rig::new("n GPU=2");
    let id = Some(put(&mut rig, None, mirror(group("g", "GPU=1"), "n")).id);
    let grown = put(&mut rig, id, Mirror { extends: true, ..mirror(group("g", "GPU=1 x2"), "n") });
    assert_eq!(hosts(&grown.seats), ["n", "n"]);
    assert!(Arc::ptr_eq(&put(&mut rig, id, mirror(group("g", "GPU=1 x2"), "n n")), &grown));
    let waiting = put(&mut rig, None, mirror(group("next", "GPU=1"), ""));
    put(&mut rig, id, mirror(group("g", "GPU=1"), "n"));
    assert_eq!(now(&rig, &waiting).state, GroupState::Created);
}

#[test]
fn a_mirror_does_not_start_on_room_that_is_held_for_another() {
    let mut rig = Rig::new("n GPU=8");
    put(&mut rig, None, mirror(group("running", "GPU=4"), "n"));
    put(&mut rig, None, mirror(group("large", "GPU=8"), ""));
    rig.step(|core| core.advance(Time::from_secs(90)));
    assert_eq!(put(&mut rig, None, mirror(group("small", "GPU=1"), "")).state, GroupState::Pending);
}

#[test]
fn a_priority_raised_past_its_limit_evicts_nobody() {
    let mut rig = Rig::new("a GPU=8; b GPU=8");
    rig.step(|core| core.set_namespace(Namespace { max_priority: Some(0), ..Namespace::new("default".into()) }))
        .unwrap();
    let other = put(&mut rig, None, mirror(group("other", "GPU=8"), "b"));
    put(&mut rig, None, Mirror { extends: true, ..mirror(urgent("raised", "GPU=8 x2"), "a") });
    assert_eq!(now(&rig, &other).notice, None);
}
