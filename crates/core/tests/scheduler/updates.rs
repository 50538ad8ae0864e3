//! Changes to a group that exists.

use std::sync::Arc;

use stook_core::*;

use crate::rig::*;

fn count(count: u32) -> GroupUpdate {
    GroupUpdate { count: Some(count), ..GroupUpdate::default() }
}

fn limit(seconds: Option<u64>) -> GroupUpdate {
    GroupUpdate { max_runtime: Some(seconds.map(secs)), ..GroupUpdate::default() }
}

fn limited(name: &str, text: &str, seconds: u64) -> GroupSpec {
    GroupSpec { max_runtime: Some(secs(seconds)), ..group(name, text) }
}

#[test]
fn added_bundles_keep_the_rules_and_wait_together() {
    let mut rig = Rig::new("a CPU=1 GPU=2 rack:x; b GPU=2 rack:x; z GPU=8 rack:y");
    let layout = Layout { within: Some("rack".into()), ..Layout::default() };
    rig.create(GroupSpec { layout, ..group("g", "CPU=1; GPU=1") });
    rig.update("g", count(3)).unwrap();
    assert_eq!(rig.seats("g").len(), "a a a b".len());
    assert!(rig.seats("g").starts_with("a a") && !rig.seats("g").contains(['z', '-']));

    let before = rig.seats("g");
    rig.update("g", count(5)).unwrap();
    rig.restart();
    rig.step(|s| s.hear_nodes(&["a".into(), "b".into(), "z".into()]));
    assert_eq!((rig.states("g"), rig.seats("g")), ("created".into(), format!("{before} - -")));
    assert_eq!(rig.explain("g").verdict, Verdict::Never);
    assert_eq!(rig.scheduler.status().waiting.first, [rig.get("g")]);
    assert!(rig.explain("g").to_string().starts_with("It has 4 of its 6 bundles. The rest were added, and would not"));
    assert_says(rig.explain("g"), &["needs 2 GPU within one `rack`, and the best, `x`, has 1 free"]);
    rig.update("g", count(1)).unwrap();
    assert_eq!((rig.seats("g"), rig.scheduler.waiting_count()), ("a a".into(), 0));
}

#[test]
fn added_bundles_need_quota_and_pass_nobody() {
    let mut rig = Rig::new("a GPU=3");
    rig.add("old", "GPU=1");
    rig.add("other", "GPU=2");
    rig.until(5);
    rig.add("waiting", "GPU=2");
    rig.until(10);
    rig.update("old", count(3)).unwrap();
    rig.remove("other");
    assert_eq!((&*rig.states("waiting"), &*rig.seats("old")), ("created", "a - -"));
    rig.limit("default", "GPU=2", "");
    rig.remove("waiting");
    assert_says(rig.explain("old"), &["quota of 2 GPU"]);
    rig.limit("default", "GPU=3", "");
    assert_eq!(rig.seats("old"), "a a a");
}

#[test]
fn a_bundle_that_comes_back_is_not_the_one_that_went() {
    let mut rig = Rig::new("a GPU=3");
    rig.add("g", "GPU=1 x2");
    let request = LeaseRequest { bundle: Some(1), ..rig.lease_request("a", Some("g"), "") };
    let old = rig.step(|s| s.acquire_lease(request.clone())).unwrap().lease;
    rig.update("g", count(1)).unwrap();
    assert_eq!(rig.scheduler.lease(old.id).unwrap().lease.revocation.unwrap().cause, RevocationCause::BundleRemoved);
    let seat = rig.update("g", count(2)).unwrap().seats[1].clone();
    assert!(seat.generation == 2 && !seat.gpus.intersects(old.gpus));
}

#[test]
fn dropping_the_lost_bundle_makes_a_group_whole() {
    let mut rig = Rig::new("a GPU=1; b GPU=1");
    rig.add("g", "GPU=1 x2");
    rig.fail("b");
    rig.update("g", count(1)).unwrap();
    assert_eq!((&*rig.states("g"), &*rig.seats("g")), ("created", "a"));
}

#[test]
fn a_bad_update_is_refused_by_name_and_changes_nothing() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(GroupSpec { min_bundles: Some(2), ..group("g", "GPU=1 x4") });
    let before = rig.get("g");
    for (update, says) in [
        (count(0), "count: 0"),
        (count(1), "min_bundles: 2"),
        (count(1 << 31), "limit"),
        (limit(Some(0)), "max_runtime: 0"),
    ] {
        assert_says(rig.update("g", GroupUpdate { priority: Some(1), ..update }).unwrap_err(), &[says]);
        assert_eq!(rig.get("g"), before);
    }
}

#[test]
fn a_time_limit_counts_from_the_start() {
    let mut rig = Rig::new("a GPU=8");
    ["longer", "lifted", "shorter"].into_iter().for_each(|name| _ = rig.create(limited(name, "GPU=1", 100)));
    rig.until(50);
    for (name, seconds) in [("longer", Some(200)), ("lifted", None), ("shorter", Some(60))] {
        rig.update(name, limit(seconds)).unwrap();
    }
    for (second, states) in
        [(60, "created created removed"), (199, "created created removed"), (200, "removed created removed")]
    {
        rig.until(second);
        assert_eq!(rig.states("longer lifted shorter"), states);
    }
}

#[test]
fn backfill_may_not_outstay_the_hold_that_it_passed() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(limited("owner", "GPU=4", 1000));
    rig.add("gang", "GPU=8");
    rig.until(100);
    rig.create(limited("filler", "GPU=4", 100));
    assert_says(rig.update("filler", limit(None)).unwrap_err(), &["ahead of `gang`", "at most 15m"]);
    rig.update("filler", limit(Some(900))).unwrap();
    rig.update("owner", limit(Some(2000))).unwrap();
}

#[test]
fn a_create_that_is_repeated_after_an_update_finds_its_group() {
    let mut rig = Rig::new("a GPU=8");
    let create = |rig: &mut Rig, text: &str| {
        let origin = Origin { request_id: "once".into(), ..Origin::default() };
        rig.step(|s| s.create_group(Arc::new(group("g", text)), origin)).map(|group| group.id)
    };
    let id = create(&mut rig, "GPU=1");
    let labels = Labels::parse([("a", "1"), ("b", "2")]).unwrap();
    rig.update("g", GroupUpdate { labels, ..count(2) }).unwrap();
    let group = rig.update("g", GroupUpdate { remove_labels: vec!["a".into()], ..GroupUpdate::default() }).unwrap();
    assert_eq!(group.spec.labels, Labels::parse([("b", "2")]).unwrap());
    assert_eq!(create(&mut rig, "GPU=1"), id);
    assert!(create(&mut rig, "GPU=2").is_err());
}

#[test]
fn backfill_may_not_outstay_a_hold_on_quota() {
    let mut rig = Rig::new("a GPU=64 CPU=8");
    rig.limit("default", "GPU=8", "");
    rig.create(limited("owner", "GPU=4", 1000));
    rig.add("gang", "GPU=8");
    rig.until(100);
    rig.create(limited("filler", "GPU=4", 100));
    rig.create(limited("no-gpu", "CPU=4", 100));
    assert_says(rig.update("filler", limit(None)).unwrap_err(), &["ahead of `gang`", "at most 15m"]);
    rig.update("no-gpu", limit(None)).unwrap();
}

#[test]
fn a_size_beyond_the_whole_quota_is_never() {
    let mut rig = Rig::new("a GPU=64");
    rig.limit("default", "GPU=12", "");
    rig.add("g", "GPU=8");
    rig.update("g", count(2)).unwrap();
    assert_eq!(rig.explain("g").verdict, Verdict::Never);
    assert_says(rig.explain("g"), &["needs 16 in all", "Raise the quota"]);
}

#[test]
fn a_broken_group_that_waits_to_grow_moves_with_the_bundles_that_it_had() {
    let mut rig = Rig::new("a1 GPU=8 rack:a; a2 GPU=8 rack:a");
    let layout = Layout { within: Some("rack".into()), ..Layout::default() };
    rig.create(GroupSpec { layout, ..group("g", "GPU=8 x2") });
    rig.update("g", GroupUpdate { count: Some(3), ..GroupUpdate::default() }).unwrap();
    rig.fail("a2");
    ["b1", "b2"].into_iter().for_each(|name| rig.report(node(name, "GPU=8 rack:b")));
    rig.until(600);
    assert_eq!((rig.states("g"), rig.seats("g")), ("created".into(), "b1 b2 -".into()));
    rig.report(node("b3", "GPU=8 rack:b"));
    assert_eq!(rig.seats("g"), "b1 b2 b3");
}
