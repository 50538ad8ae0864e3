use stook_core::*;

use crate::rig::*;

fn timed(name: &str, text: &str, seconds: u64) -> GroupSpec {
    GroupSpec { max_runtime: Some(secs(seconds)), ..group(name, text) }
}

#[test]
fn priority_goes_first_then_arrival_and_what_fits_passes() {
    let mut rig = Rig::new("a CPU=4");
    rig.add("running", "CPU=3");
    rig.add("first", "CPU=2");
    let second = rig.add("second", "CPU=2");
    rig.add("third", "CPU=2");
    rig.add("small", "CPU=1");
    rig.step(|s| s.set_priority(second, 1)).unwrap();
    rig.remove("running");
    assert_eq!(rig.states("first second third small"), "pending created pending created");
    rig.remove("small");
    assert_eq!(rig.states("first third"), "created pending");
}

#[test]
fn a_timeout_removes_only_what_was_never_placed() {
    let mut rig = Rig::new("a CPU=1");
    for (name, timeout) in [("placed", 5), ("now", 0), ("later", 5)] {
        rig.create(GroupSpec { timeout: Some(secs(timeout)), ..group(name, "CPU=1") });
    }
    assert_eq!(rig.states("placed now later"), "created removed pending");
    rig.fail("a");
    rig.until(5);
    assert_eq!(rig.states("placed later"), "broken removed");
}

#[test]
fn room_that_comes_free_at_the_timeout_is_still_taken() {
    let mut rig = Rig::new("a CPU=1");
    rig.create(timed("running", "CPU=1", 5));
    rig.create(GroupSpec { timeout: Some(secs(5)), ..group("g", "CPU=1") });
    rig.until(5);
    assert_eq!(rig.states("running g"), "removed created");
}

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
fn a_group_that_never_fits_holds_nobody_up() {
    let mut rig = Rig::new("a CPU=8");
    rig.add("never", "CPU=8 x2");
    rig.until(100);
    rig.add("small", "CPU=1");
    assert_eq!(rig.states("small"), "created");
}

fn limit(rig: &mut Rig, cpus: &str) {
    let namespace = Namespace {
        quota: Quota::parse([("CPU", cpus)]).unwrap(),
        max_priority: Some(3),
        ..Namespace::new("team".into())
    };
    rig.step(|s| s.set_namespace(namespace)).unwrap();
}

#[test]
fn a_group_over_quota_waits_with_that_reason_and_holds_no_room() {
    let of_team = |name, text| GroupSpec { namespace: "team".into(), ..group(name, text) };
    let mut rig = Rig::new("a CPU=8");
    rig.create(of_team("first", "CPU=4"));
    limit(&mut rig, "2");
    rig.create(of_team("second", "CPU=6"));
    rig.until(100);
    rig.add("other", "CPU=2");
    assert_eq!(rig.states("first second other"), "created pending created");
    assert_says(rig.explain("second"), &["quota of 2 CPU and reserves 4", "needs 6 more"]);
    assert_eq!(rig.scheduler.demands(), []);

    limit(&mut rig, "6");
    rig.remove("first");
    assert_eq!(rig.states("second"), "created");
    let refusal = rig.scheduler.plan(&GroupSpec { priority: 4, ..of_team("", "CPU=1") }).unwrap_err();
    assert_says(refusal, &["priority 4", "`team`", "3"]);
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
