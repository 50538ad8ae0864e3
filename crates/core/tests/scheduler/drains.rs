//! Maintenance, and what groups are told of their nodes.

use stook_core::*;

use crate::rig::*;

fn drain_rack(rig: &mut Rig, rack: &str, seconds: u64) {
    let nodes = rig.scheduler.nodes_matching(&Selector::parse([("rack", rack)]).unwrap()).unwrap();
    rig.step(|s| s.drain_nodes(&nodes, Some(secs(seconds)), &"new fans".into())).unwrap();
}

#[test]
fn a_rack_goes_in_one_step_and_is_no_failure() {
    let mut rig = Rig::new("a GPU=1 rack:x; b GPU=1 rack:x; z GPU=8 rack:y");
    rig.add("g", "GPU=1");
    drain_rack(&mut rig, "x", 0);
    assert_eq!((rig.seats("g"), rig.get("g").seats[0].generation), ("z".into(), 2));
    let status = rig.scheduler.status();
    assert_eq!((status.recent_failures.count, status.drained_count), (0, 2));
    assert!(rig.events.iter().any(|event| event.to_string().starts_with("Nodes `a` and `b` are drained (new fans)")));
    assert!(rig.scheduler.nodes_matching(&Selector::parse([("rack", "w")]).unwrap()).is_err());
}

#[test]
fn a_group_is_told_what_the_deadline_means_for_it() {
    let mut rig = Rig::new("a GPU=8 rack:x");
    rig.add("long", "GPU=1");
    rig.create(GroupSpec { on_node_loss: LossPolicy::Remove, ..group("fragile", "GPU=1") });
    drain_rack(&mut rig, "x", 7200);
    rig.create(GroupSpec { max_runtime: Some(secs(7200)), ..group("short", "GPU=1") });
    rig.until(3600);
    assert_says(rig.explain("long"), &["Its node `a` is drained (new fans), with a deadline in 1h.", "placed again"]);
    assert_says(rig.explain("fragile"), &["is then removed"]);
    assert_says(rig.explain("short"), &["ends before that"]);
}

#[test]
fn work_whose_limit_moves_past_the_deadline_gets_notice() {
    let mut rig = Rig::new("a GPU=8 rack:x");
    rig.create(GroupSpec { max_runtime: Some(secs(10)), ..group("g", "GPU=1") });
    let lease = rig.lease("a", Some("g"), "").unwrap().lease.id;
    drain_rack(&mut rig, "x", 20);
    assert_eq!(rig.scheduler.lease(lease).unwrap().lease.revocation, None);
    rig.update("g", GroupUpdate { max_runtime: Some(None), ..GroupUpdate::default() }).unwrap();
    let notice = Revocation { cause: RevocationCause::Drained, deadline: Time::from_secs(20) };
    assert_eq!(rig.scheduler.lease(lease).unwrap().lease.revocation, Some(notice));
}

#[test]
fn a_group_on_a_silent_node_says_so() {
    let mut rig = Rig::new("a GPU=1; b GPU=1");
    let id = rig.add("g", "GPU=1 x2");
    rig.step(|s| s.silence_nodes(&["b".into()]));
    assert!(rig.explain("g").to_string().starts_with("Its node `b` is silent."));
    rig.step(|s| s.hear_nodes(&["b".into()]));
    assert_eq!(rig.scheduler.explain(id, secs(0)), None);
}
