use stook_core::*;

use crate::rig::*;

#[test]
fn a_hold_keeps_only_the_room_that_is_needed_and_only_from_those_behind() {
    let mut rig = Rig::new("a CPU=16 GPU=8");
    rig.add("running", "GPU=1");
    rig.add("large", "GPU=8 CPU=8");
    rig.until(60);
    rig.add("gpu", "GPU=1");
    rig.add("cpu", "CPU=8");
    rig.add("more", "CPU=1");
    rig.create(GroupSpec { priority: 1, ..group("urgent", "GPU=1") });
    assert_eq!(rig.states("gpu cpu more urgent"), "pending created pending created");
    assert_says(rig.explain("gpu"), &["held for `large`"]);
    assert_says(rig.explain("large"), &["held for it on `a`"]);
    ["running", "urgent"].into_iter().for_each(|name| rig.remove(name));
    assert_eq!(rig.states("large gpu"), "created pending");
}

#[test]
fn a_hold_picks_the_node_with_the_fewest_and_youngest_jobs() {
    let mut rig = Rig::new("a CPU=8 n:a; b CPU=8 n:b; c CPU=8 n:c");
    rig.add("old", "CPU=2 n:a");
    rig.until(600);
    ["x", "y", "z"].into_iter().for_each(|name| _ = rig.add(name, "CPU=1 n:b"));
    rig.add("young", "CPU=6 n:c");
    rig.add("large", "CPU=8");
    rig.until(660);
    assert_says(rig.explain("large"), &["held for it on `c`"]);
}

#[test]
fn a_hold_finds_the_one_node_of_a_large_cluster_that_outside_work_leaves() {
    let mut rig = Rig::new("");
    let used = |number| resources(if number == 400 { "" } else { "CPU=1" });
    let reports = (0..600).map(|number| NodeReport { used: used(number), ..node(&format!("n{number}"), "CPU=8") });
    rig.step(|s| s.report_nodes(reports.collect()));
    rig.add("running", "CPU=8");
    rig.add("large", "CPU=8");
    rig.until(60);
    assert_says(rig.explain("large"), &["held for it on `n400`"]);
}

#[test]
fn equal_groups_each_get_a_hold_as_those_ahead_start() {
    let mut rig = Rig::new("a CPU=2");
    rig.add("running", "CPU=1");
    rig.create(timed("first", "CPU=2", 10));
    rig.create(timed("second", "CPU=2", 10));
    rig.until(60);
    rig.add("small", "CPU=1");
    rig.remove("running");
    assert_says(rig.explain("second"), &["held for it on `a`", "start in 10s"]);
    rig.until(70);
    assert_eq!(rig.states("first second small"), "removed created pending");
}

#[test]
fn backfill_passes_a_hold_only_if_it_ends_in_time() {
    let mut rig = Rig::new("a CPU=8");
    rig.create(timed("running", "CPU=4", 7200));
    rig.add("large", "CPU=7");
    rig.until(3600);
    rig.create(timed("long", "CPU=2", 3601));
    rig.create(timed("short", "CPU=2", 3600));
    rig.add("spare", "CPU=1");
    assert_eq!(rig.states("long short spare"), "pending created created");
    assert_says(rig.explain("large"), &["start in 1h"]);
    rig.until(7200);
    assert_eq!(rig.states("large"), "created");
}

#[test]
fn a_hold_gives_way_behind_a_service_and_returns_when_it_ends() {
    let mut rig = Rig::new("a CPU=8");
    rig.add("service", "CPU=2");
    rig.add("large", "CPU=8");
    rig.add("next", "CPU=7");
    rig.until(100);
    rig.add("small", "CPU=1");
    rig.until(959);
    assert_eq!(rig.states("small"), "pending");
    rig.until(960);
    assert_eq!(rig.states("small"), "created");

    rig.until(5000);
    rig.add("more", "CPU=1");
    rig.remove("service");
    rig.add("late", "CPU=1");
    assert_eq!(rig.states("more late"), "created pending");
}

#[test]
fn churn_in_another_resource_does_not_keep_a_hold_alive() {
    let mut rig = Rig::new("a CPU=8 GPU=8");
    rig.add("service", "GPU=1");
    rig.add("large", "GPU=8");
    rig.until(100);
    rig.add("small", "GPU=1");
    for second in (200..1000).step_by(100) {
        rig.until(second);
        rig.create(timed(&format!("cpu{second}"), "CPU=1", 10));
    }
    rig.until(960);
    assert_eq!(rig.states("small"), "created");
}

#[test]
fn one_known_end_is_enough_for_backfill() {
    let mut rig = Rig::new("a CPU=8");
    rig.add("open-ended", "CPU=2");
    rig.create(timed("running", "CPU=2", 700));
    rig.add("large", "CPU=8");
    rig.until(100);
    rig.create(timed("long", "CPU=1", 601));
    rig.create(timed("short", "CPU=1", 600));
    assert_eq!(rig.states("long short"), "pending created");
    rig.remove("open-ended");
    rig.until(700);
    assert_eq!(rig.states("large"), "created");
}

/// Offers a job every four seconds, which runs for twenty. Returns the second by which `gang` has started.
fn start_amid(rig: &mut Rig, small: &str) -> Option<u64> {
    let from = rig.scheduler.now().since(Time::default()).as_secs();
    (from..from + 400).step_by(4).find(|second| {
        rig.until(*second);
        let done = |group: &&std::sync::Arc<Group>| {
            group.spec.name.is_empty() && group.placed_at.is_some_and(|at| at + secs(20) <= rig.scheduler.now())
        };
        let done: Vec<_> = rig.scheduler.groups(None).filter(done).map(|group| group.id).collect();
        done.into_iter().for_each(|id| _ = rig.step(|s| s.remove_group(id)));
        rig.add("", small);
        if *second == from + 40 {
            rig.add("gang", "GPU=8 pool:b");
        }
        *second > from + 40 && rig.states("gang") == "created"
    })
}

#[test]
fn a_node_with_short_jobs_is_held_rather_than_one_with_a_distant_end() {
    let mut rig = Rig::new("a GPU=8 pool:b; b GPU=8 pool:b");
    rig.create(timed("week", "GPU=8", 7 * 86_400));
    assert!(start_amid(&mut rig, "GPU=1").is_some_and(|second| second <= 124));
}

#[test]
fn nodes_whose_gpus_outside_work_has_are_not_held() {
    let mut rig = Rig::new("z GPU=8 pool:b");
    for number in 0..10 {
        let busy_gpus = [0].into_iter().collect();
        rig.report(NodeReport { busy_gpus, ..node(&format!("a{number}"), "GPU=8 pool:b") });
    }
    assert!(start_amid(&mut rig, "GPU=1 stook/node:z").is_some_and(|second| second <= 124));
}

#[test]
fn a_hold_for_cpu_leaves_the_node_to_be_held_for_gpu_too() {
    let mut rig = Rig::new("a GPU=8 CPU=8 pool:b");
    rig.create(timed("busy", "CPU=4", 86_400));
    rig.add("cpus", "CPU=8");
    assert!(start_amid(&mut rig, "GPU=1").is_some_and(|second| second <= 124));
}

#[test]
fn a_long_queue_in_one_pool_starves_no_other() {
    let mut rig = Rig::new("b GPU=8 pool:b");
    (0..70).for_each(|number| rig.report(node(&format!("a{number}"), "GPU=8 pool:a")));
    (0..140).for_each(|number| _ = rig.create(timed(&format!("a{number}"), "GPU=8 pool:a", 600)));
    assert!(start_amid(&mut rig, "GPU=1 pool:b").is_some_and(|second| second <= 124));
}

#[test]
fn a_hold_goes_where_the_rest_could_be_evicted() {
    let mut rig = Rig::new("a GPU=8; b GPU=8");
    rig.create(timed("hour", "GPU=2 stook/node:a", 3_600));
    rig.create(timed("minutes", "GPU=2 stook/node:b", 600));
    rig.create(spot("spot", "GPU=5 stook/node:b"));
    rig.create(urgent("gang", "GPU=8"));
    rig.until(100);
    rig.add("intruder", "GPU=1 stook/node:b");
    rig.until(600);
    assert_eq!(rig.states("gang spot intruder"), "created pending pending");
}

#[test]
fn a_hold_shields_no_victim_that_it_does_not_need() {
    let mut rig = Rig::new("a GPU=8 CPU=8");
    rig.create(timed("busy", "CPU=4", 86_400));
    rig.create(spot("spot", "GPU=8"));
    rig.create(urgent("cpus", "CPU=8"));
    rig.until(100);
    rig.create(GroupSpec { priority: 1, ..group("gpus", "GPU=8") });
    assert_eq!(rig.states("spot gpus"), "pending created");
}

#[test]
fn preemptible_work_uses_held_room_until_the_holder_can_start() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(timed("owner", "GPU=1", 1_000));
    rig.add("gang", "GPU=8");
    rig.until(100);
    rig.create(spot("guest", "GPU=7"));
    rig.until(999);
    assert_eq!(rig.states("guest gang"), "created pending");
    rig.until(1_000);
    assert_eq!(rig.states("guest gang"), "pending created");
}

#[test]
fn backfill_delays_neither_of_two_holders_of_one_node() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(timed("owner", "GPU=6", 1_000));
    rig.create(timed("half", "GPU=4", 500));
    rig.create(timed("whole", "GPU=8", 500));
    rig.until(100);
    rig.create(timed("too-long", "GPU=1", 1_401));
    rig.create(timed("in-time", "GPU=1", 1_400));
    assert_eq!(rig.states("too-long in-time"), "pending created");
    rig.until(1_500);
    assert_eq!(rig.states("whole"), "created");
}

#[test]
fn a_sure_start_goes_before_a_guess_that_is_no_sooner() {
    let mut rig = Rig::new("a GPU=8; b GPU=8; c GPU=8");
    rig.create(timed("known", "GPU=6 x2", 14_400));
    rig.add("open", "GPU=1 stook/node:b");
    rig.add("gang", "GPU=8 x2");
    rig.until(60);
    assert_says(rig.explain("gang"), &["held for it on `a` and `c`"]);
}

#[test]
fn a_holder_does_not_become_the_guest_of_the_guest_that_it_evicts() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(timed("owner", "GPU=1", 1_000));
    rig.create(GroupSpec { preemptible: true, ..timed("holder", "GPU=8", 40_000) });
    rig.until(100);
    rig.create(spot("guest", "GPU=4"));
    rig.until(990);
    let lease = rig.lease("a", Some("guest"), "").unwrap().lease.id;
    rig.until(1_010);
    rig.step(|s| s.release_lease(lease));
    rig.until(2_000);
    assert_eq!(rig.states("holder guest"), "created pending");
}

#[test]
fn a_hold_keeps_nothing_that_the_work_it_waits_for_will_give_back() {
    let mut rig = Rig::new("a GPU=8 CPU=64 pool:b");
    rig.add("service", "CPU=40");
    rig.add("cpus", "CPU=32");
    assert!(start_amid(&mut rig, "GPU=1 CPU=1").is_some_and(|second| second <= 124));
    rig.add("spare", "CPU=24");
    rig.remove("service");
    assert_eq!(rig.states("spare cpus"), "created created");
}

#[test]
fn preemptible_work_that_passes_a_holder_is_its_guest_too() {
    for max_runtime in [Some(secs(5_000)), None] {
        let mut rig = Rig::new("a GPU=8");
        rig.create(GroupSpec { max_runtime, ..group("owner", "GPU=1") });
        rig.add("gang", "GPU=8");
        rig.until(100);
        rig.create(GroupSpec { namespace: "other".into(), ..spot("guest", "GPU=4") });
        assert_eq!(rig.states("guest"), "created");
        rig.remove("owner");
        assert_eq!(rig.states("guest gang"), "pending created");
    }
}

#[test]
fn a_guarantee_does_not_let_small_groups_pass_their_own_teams_gang() {
    let mut rig = Rig::new("a GPU=8 pool:b");
    let guarantee = Quota::parse([("GPU", "8")]).unwrap();
    rig.step(|s| s.set_namespace(Namespace { guarantee, ..Namespace::new(DEFAULT_NAMESPACE) })).unwrap();
    assert!(start_amid(&mut rig, "GPU=1").is_some_and(|second| second <= 124));
}

#[test]
fn work_that_ends_before_a_drain_gets_a_hold_there_and_evicts_there() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(timed("owner", "GPU=1", 1_000));
    rig.create(spot("spot", "GPU=4"));
    rig.drain("a", Some(secs(50_000)));
    rig.create(GroupSpec { priority: 1, ..timed("gang", "GPU=8", 600) });
    rig.create(GroupSpec { priority: 2, ..timed("too-long", "GPU=8", 49_500) });
    rig.until(500);
    rig.create(timed("late", "GPU=1", 600));
    rig.until(1_000);
    assert_eq!(rig.states("gang spot late too-long"), "created pending pending pending");
}

#[test]
fn a_hold_waits_for_nobody_in_place_of_work_that_is_on_its_way_out() {
    let mut rig = Rig::new("a CPU=8");
    ["x", "y", "z"].into_iter().for_each(|name| _ = rig.add(name, "CPU=2"));
    rig.add("gang", "CPU=6");
    rig.until(60);
    rig.add("late", "CPU=2");
    rig.lease("a", Some("z"), "").unwrap();
    rig.remove("z");
    assert_eq!(rig.states("late"), "pending");
}

#[test]
fn a_gang_keeps_its_part_of_the_guarantee_from_its_own_team() {
    let mut rig = Rig::new("a GPU=8 pool:b; b GPU=8 pool:b");
    for name in [DEFAULT_NAMESPACE, "idle".into()] {
        let guarantee = Quota::parse([("GPU", "8")]).unwrap();
        rig.step(|s| s.set_namespace(Namespace { guarantee, ..Namespace::new(name) })).unwrap();
    }
    assert!(start_amid(&mut rig, "GPU=1").is_some_and(|second| second <= 124));
}

#[test]
fn room_is_offered_once_a_holder_can_count_on_work_that_was_told_to_end() {
    let mut rig = Rig::new("a CPU=8");
    rig.add("ending", "CPU=3");
    rig.add("other", "CPU=3");
    rig.add("gang", "CPU=3; CPU=1");
    rig.until(60);
    rig.add("late", "CPU=1");
    rig.lease("a", Some("ending"), "").unwrap();
    assert_eq!(rig.states("late"), "pending");
    rig.remove("ending");
    assert_eq!(rig.states("gang late"), "pending created");
}
