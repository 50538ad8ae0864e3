//! When waiting groups are expected to start.

use proptest::{collection::vec, prelude::*, sample::select};
use stook_core::*;

use crate::rig::*;

const HOUR: u64 = 3600;

fn limited(name: &str, text: &str, seconds: u64) -> GroupSpec {
    GroupSpec { max_runtime: Some(secs(seconds)), ..group(name, text) }
}

fn hours(rig: &mut Rig, name: &str) -> Option<f64> {
    rig.explain(name).expected_start().map(|at| at.since(Time::default()).as_secs_f64() / HOUR as f64)
}

#[test]
fn a_start_counts_the_groups_ahead_and_follows_changes() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(limited("runs", "GPU=8", HOUR));
    rig.create(GroupSpec { priority: 1, ..limited("next", "GPU=8", 10 * HOUR) });
    rig.create(limited("last", "GPU=8", HOUR));
    assert_eq!([hours(&mut rig, "next"), hours(&mut rig, "last")], [Some(1.), Some(11.)]);
    assert_says(rig.explain("last"), &["it can start in 11h."]);
    rig.update("next", GroupUpdate { max_runtime: Some(None), ..GroupUpdate::default() }).unwrap();
    assert_eq!([hours(&mut rig, "next"), hours(&mut rig, "last")], [Some(1.), None]);
}

#[test]
fn a_start_counts_the_quota_that_groups_ahead_will_take() {
    let mut rig = Rig::new("a GPU=64");
    rig.limit("default", "GPU=8", "");
    rig.create(limited("runs", "GPU=8", HOUR));
    ["second", "third"].into_iter().for_each(|name| _ = rig.create(limited(name, "GPU=8", 2 * HOUR)));
    assert_eq!([hours(&mut rig, "second"), hours(&mut rig, "third")], [Some(1.), Some(3.)]);
}

#[test]
fn a_start_counts_a_drain_that_comes_first() {
    let mut rig = Rig::new("a GPU=8; b GPU=8");
    rig.create(limited("soon", "GPU=8", HOUR));
    rig.create(limited("late", "GPU=8", 5 * HOUR));
    rig.drain("a", Some(secs(2 * HOUR)));
    rig.create(limited("too-long", "GPU=8", 2 * HOUR));
    assert_eq!(hours(&mut rig, "too-long"), Some(5.));
}

#[test]
fn namespaces_take_turns_as_they_will() {
    let mut rig = Rig::new("n GPU=8");
    rig.create(limited("runs", "GPU=8", HOUR));
    let names = ["a1", "a2", "a3", "b1", "b2", "b3"];
    for name in names {
        rig.create(GroupSpec { namespace: name[..1].into(), ..limited(name, "GPU=8", HOUR) });
    }
    assert_eq!(names.map(|name| hours(&mut rig, name).unwrap()), [1., 3., 5., 2., 4., 6.]);
    for (hour, name) in (1..).zip(["a1", "b1", "a2", "b2", "a3", "b3"]) {
        rig.until(hour * HOUR);
        assert_eq!(rig.states(name), "created");
    }
}

#[test]
fn a_group_that_will_give_up_first_is_in_nobodys_way() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(limited("runs", "GPU=8", 3 * HOUR));
    rig.create(GroupSpec { timeout: Some(secs(HOUR)), ..limited("impatient", "GPU=8", 4 * HOUR) });
    rig.create(limited("last", "GPU=8", 4 * HOUR));
    assert_eq!([hours(&mut rig, "impatient"), hours(&mut rig, "last")], [None, Some(3.)]);
}

#[test]
fn a_running_group_counts_against_its_namespace_until_it_ends() {
    let mut rig = Rig::new("n GPU=8");
    let of = |name: &str, hours| GroupSpec { namespace: name[..1].into(), ..limited(name, "GPU=8", hours * HOUR) };
    rig.create(of("a0", 10));
    let names = ["a1", "b1", "b2", "b3"];
    names.into_iter().for_each(|name| _ = rig.create(of(name, 1)));
    assert_eq!(names.map(|name| hours(&mut rig, name).unwrap()), [13., 10., 11., 12.]);
}

#[test]
fn a_start_counts_backfill_under_a_quota_and_on_held_room() {
    for (quota, last) in [("GPU=8", limited("last", "GPU=4", HOUR)), ("", spot("last", "GPU=4"))] {
        let mut rig = Rig::new(if quota.is_empty() { "a GPU=8" } else { "a GPU=64" });
        rig.limit("default", quota, "");
        rig.create(limited("four", "GPU=4", 5 * HOUR));
        rig.create(limited("one", "GPU=1", 8 * HOUR));
        rig.create(GroupSpec { priority: 1, ..limited("gang", "GPU=8", HOUR) });
        rig.create(last);
        assert_eq!([hours(&mut rig, "gang"), hours(&mut rig, "last")], [Some(8.), Some(5.)], "{quota}");
        rig.until(5 * HOUR);
        assert_eq!(rig.states("last"), "created");
    }
}

#[test]
fn a_start_counts_a_guarantee_that_will_cover_it() {
    let mut rig = Rig::new("x GPU=8; y GPU=8");
    rig.limit("default", "", "GPU=8");
    rig.create(limited("runs", "GPU=8", HOUR));
    rig.create(GroupSpec { namespace: "other".into(), preemptible: true, ..limited("borrower", "GPU=8", 9 * HOUR) });
    rig.create(GroupSpec { namespace: "other".into(), preemptible: true, ..limited("ahead", "GPU=8", 9 * HOUR) });
    rig.create(limited("next", "GPU=8", HOUR));
    assert_eq!(hours(&mut rig, "next"), Some(1.));
    rig.until(HOUR);
    assert_eq!(rig.states("next"), "created");
}

#[test]
fn hundreds_of_equal_groups_all_get_a_start() {
    let mut scheduler = Scheduler::new(Settings::default(), Time::default());
    scheduler.report_nodes(vec![node("a", "GPU=8"), node("b", "GPU=8")]);
    let spec = std::sync::Arc::new(limited("", "GPU=8", HOUR));
    let ids: Vec<_> = (0..600).map(|_| scheduler.create_group(spec.clone(), Origin::default()).unwrap().id).collect();
    assert_eq!(scheduler.expected_start(ids[599]), Some(Time::from_secs(299 * HOUR)));
}

#[test]
fn a_guarantee_puts_only_so_much_of_a_backlog_first() {
    let mut rig = Rig::new("x GPU=8 CPU=8");
    rig.create(limited("runs", "CPU=8", HOUR));
    rig.limit("a", "", "GPU=4");
    let of =
        |name: &str| GroupSpec { namespace: name[..1].into(), preemptible: true, ..limited(name, "GPU=4 CPU=4", HOUR) };
    ["a1", "a2", "a3", "a4", "b1"].into_iter().for_each(|name| _ = rig.create(of(name)));
    assert_eq!([hours(&mut rig, "a1"), hours(&mut rig, "b1")], [Some(1.), Some(1.)]);
    rig.until(HOUR);
    assert_eq!(rig.states("a1 b1"), "created created");
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn starts_are_exact_for_whole_nodes_that_run_to_their_limits(
        teams in 1..4_usize,
        jobs in vec((0..3_usize, select(&[1, 2, 5])), 4..20),
    ) {
        let mut rig = Rig::new("a GPU=8; b GPU=8; c GPU=8");
        // No two end together, and no two namespaces have had the same.
        let spec = |(number, (team, hours)): (u64, &(usize, u64))| GroupSpec {
            namespace: ["x", "y", "z"][team % teams].into(),
            ..limited("", "GPU=8", hours * HOUR + number * number * 7)
        };
        let ids: Vec<_> = (1..).zip(&jobs).map(|job| { rig.until(job.0); rig.create(spec(job)) }).collect();
        let expected: Vec<_> = ids[3..].iter().map(|id| rig.step(|s| s.expected_start(*id))).collect();
        let mut started = std::collections::BTreeMap::new();
        for hour in 1..50 {
            rig.until(hour * HOUR);
            started.extend(rig.scheduler.groups(None).filter_map(|group| Some((group.id, group.placed_at?))));
        }
        prop_assert_eq!(expected, ids[3..].iter().map(|id| started.get(id).copied()).collect::<Vec<_>>());
    }
}
