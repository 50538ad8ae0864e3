use stook_core::*;

use crate::rig::*;

#[test]
fn priority_goes_first_then_arrival_and_what_fits_passes() {
    let mut rig = Rig::new("a CPU=4");
    rig.add("running", "CPU=3");
    rig.add("first", "CPU=2");
    let second = rig.add("second", "CPU=2");
    rig.add("third", "CPU=2");
    rig.add("small", "CPU=1");
    rig.step(|s| s.update_group(second, &GroupUpdate { priority: Some(1), ..GroupUpdate::default() })).unwrap();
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
fn a_group_that_never_fits_holds_nobody_up() {
    let mut rig = Rig::new("a CPU=8");
    rig.add("never", "CPU=8 x2");
    rig.until(100);
    rig.add("small", "CPU=1");
    assert_eq!(rig.states("small"), "created");
}

#[test]
fn a_shorter_limit_passes_and_equal_groups_keep_their_order() {
    let mut rig = Rig::new("a CPU=1");
    rig.add("running", "CPU=1");
    for (second, (name, limit)) in [("long", 36_000), ("first", 600), ("second", 600)].into_iter().enumerate() {
        rig.until(second as u64);
        rig.create(timed(name, "CPU=1", limit));
    }
    rig.add("unlimited", "CPU=1");
    let order: Vec<_> = rig.scheduler.waiting(|_| true).map(|group| group.spec.name.to_string()).collect();
    assert_eq!(order, ["first", "second", "long", "unlimited"]);
}

#[test]
fn a_trickle_of_shorter_work_passes_a_group_only_a_few_times() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(timed("", "GPU=1", 600));
    rig.create(timed("gang", "GPU=8", 86_400));
    let passed = (1..100).find(|round| {
        rig.until(400 * round);
        rig.create(timed("", "GPU=1", 600));
        rig.states("gang") == "created"
    });
    assert_eq!(passed, Some(5));
}

#[test]
fn a_trickle_from_a_namespace_that_has_had_less_passes_only_a_few_times() {
    let mut rig = Rig::new("a GPU=8; b CPU=1");
    rig.add("hog", "CPU=1");
    let other = || GroupSpec { namespace: "other".into(), ..timed("", "GPU=1", 600) };
    rig.create(other());
    rig.add("gang", "GPU=8");
    let passed = (1..100).find(|round| {
        rig.until(400 * round);
        rig.create(other());
        rig.states("gang") == "created"
    });
    assert_eq!(passed, Some(5));
}

#[test]
fn after_two_days_a_namespace_that_has_had_less_no_longer_passes() {
    let mut rig = Rig::new("a CPU=1; b CPU=9");
    rig.add("hog", "CPU=9");
    let other = || GroupSpec { namespace: "other".into(), ..timed("", "CPU=1", 3_600) };
    (0..2).for_each(|_| _ = rig.create(other()));
    rig.add("old", "CPU=1");
    let started = (0..100).find(|hour| {
        rig.create(other());
        rig.until(3_600 * (hour + 1));
        rig.states("old") == "created"
    });
    assert!((47..=49).contains(&started.unwrap()), "{started:?}");
}
