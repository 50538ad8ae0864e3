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
fn after_two_days_shorter_work_no_longer_passes() {
    let mut rig = Rig::new("a CPU=1");
    rig.create(timed("", "CPU=1", 3_600));
    rig.create(timed("long", "CPU=1", 30 * 86_400));
    let started = (0..100).find(|hour| {
        rig.create(timed("", "CPU=1", 3_600));
        rig.until(3_600 * (hour + 1));
        rig.states("long") == "created"
    });
    assert!((47..=49).contains(&started.unwrap()), "{started:?}");
}
