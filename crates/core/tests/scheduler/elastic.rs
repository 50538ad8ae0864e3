//! Groups with spare bundles.

use stook_core::*;

use crate::rig::*;

fn elastic(name: &str, text: &str, least: u32) -> GroupSpec {
    GroupSpec { min_bundles: Some(least), ..group(name, text) }
}

fn lease_on(rig: &mut Rig, node: &str, name: &str, bundle: u32) -> Result<LeaseView, Refusal> {
    let request = LeaseRequest { bundle: Some(bundle), ..rig.lease_request(node, Some(name), "") };
    rig.step(|s| s.acquire_lease(request))
}

#[test]
fn spare_bundles_go_the_last_first_and_come_back() {
    let mut rig = Rig::new("a GPU=4");
    rig.create(elastic("serve", "GPU=1 x6", 2));
    assert_eq!(rig.seats("serve"), "a a a a - -");
    assert_eq!(rig.explain("serve").verdict, Verdict::Fits);
    assert_says(rig.explain("serve"), &["It has 4 of its 6 bundles. The rest are spare"]);

    rig.create(GroupSpec { priority: -1, ..group("low", "GPU=1") });
    rig.add("large", "GPU=3");
    assert_eq!((&*rig.states("low large"), &*rig.seats("serve")), ("pending pending", "a a a a - -"));
    rig.remove("low");
    rig.remove("large");
    rig.add("job", "GPU=1");
    assert_eq!((&*rig.states("serve job"), &*rig.seats("serve")), ("created created", "a a a - - -"));
    rig.remove("job");
    assert_eq!(
        rig.history("serve")[1..],
        ["Gave back 1 spare bundle on `a` for `job`.", "Grew by 1 bundle on `a`, to 4."]
    );
}

#[test]
fn freed_room_goes_to_any_waiting_group_before_a_spare_bundle() {
    let mut rig = Rig::new("a GPU=4");
    rig.add("first", "GPU=2");
    rig.create(GroupSpec { priority: 9, ..elastic("serve", "GPU=1 x4", 2) });
    rig.add("next", "GPU=1");
    rig.remove("first");
    assert_eq!((&*rig.states("next"), &*rig.seats("serve")), ("created", "a a a -"));
}

#[test]
fn a_group_starts_where_its_spare_bundles_have_room() {
    let mut rig = Rig::new("a GPU=1 rack:x; b GPU=4 rack:y");
    let layout = Layout { within: Some("rack".into()), ..Layout::default() };
    let spec = GroupSpec { layout, ..elastic("serve", "GPU=1 x5", 1) };
    assert_eq!(hosts(&rig.plan(&spec).seats).join(" "), "b b b b -");
    rig.create(spec);
    assert_eq!(rig.seats("serve"), "b b b b -");
}

#[test]
fn work_in_a_spare_bundle_gets_grace_and_the_rest_goes_on() {
    let mut rig = Rig::new("a GPU=3");
    rig.create(elastic("serve", "GPU=1 x5", 1));
    let [first, last] = [0, 2].map(|bundle| lease_on(&mut rig, "a", "serve", bundle).unwrap());
    assert_eq!(first.world_size, 3);
    rig.add("job", "GPU=1");
    let cause =
        |rig: &Rig, view: &LeaseView| rig.scheduler.lease(view.lease.id).unwrap().lease.revocation.map(|it| it.cause);
    assert_eq!([cause(&rig, &first), cause(&rig, &last)], [None, Some(RevocationCause::GivenBack)]);
    assert_says(lease_on(&mut rig, "a", "serve", 2).unwrap_err(), &["the spare bundle 2 of group `serve`"]);
    assert_says(rig.explain("job"), &["It takes the room of spare bundles of `serve`."]);
    assert!(lease_on(&mut rig, "a", "serve", 1).is_ok());
    assert_eq!((&*rig.states("job"), &*rig.seats("serve")), ("pending", "a a a - -"));

    rig.step(|s| s.release_lease(last.lease.id));
    assert_eq!((&*rig.states("job"), &*rig.seats("serve")), ("created", "a a - - -"));
    assert_eq!(rig.history("serve")[1], "Given notice to give back 1 spare bundle on `a` for `job`.");
}

#[test]
fn spare_bundles_count_against_the_quota_and_give_it_back() {
    let mut rig = Rig::new("a GPU=8");
    rig.limit("default", "GPU=4", "");
    rig.create(elastic("serve", "GPU=1 x6", 1));
    assert_eq!(rig.seats("serve"), "a a a a - -");
    rig.add("job", "GPU=2");
    assert_eq!((&*rig.states("job"), &*rig.seats("serve")), ("created", "a a - - - -"));
    rig.limit("default", "GPU=7", "");
    assert_eq!(rig.seats("serve"), "a a a a a -");
}

#[test]
fn spare_bundles_borrow_guaranteed_room_whatever_their_priority() {
    let mut rig = Rig::new("a GPU=4");
    rig.limit("team", "", "GPU=3");
    rig.create(GroupSpec { priority: 9, ..elastic("serve", "GPU=1 x4", 1) });
    assert_eq!(rig.seats("serve"), "a a a a");
    rig.create(GroupSpec { namespace: "team".into(), ..group("own", "GPU=3") });
    assert_eq!((&*rig.states("own"), &*rig.seats("serve")), ("created", "a - - -"));
}

#[test]
fn a_lost_spare_bundle_breaks_nothing() {
    let mut rig = Rig::new("a GPU=1; b GPU=1");
    rig.create(GroupSpec { on_node_loss: LossPolicy::Remove, ..elastic("serve", "GPU=1 x2", 1) });
    rig.fail("b");
    assert_eq!((&*rig.states("serve"), &*rig.seats("serve")), ("created", "a -"));
    rig.restart();
    rig.report(node("c", "GPU=1"));
    assert_eq!(rig.seats("serve"), "a c");
}

#[test]
fn a_broken_group_mends_itself_from_its_spare_bundles() {
    for strategy in [Strategy::Pack, Strategy::StrictSpread] {
        let mut rig = Rig::new("a GPU=1; b GPU=1; c GPU=1; d GPU=1");
        rig.create(GroupSpec { min_bundles: Some(2), ..laid_out(strategy, "serve", "GPU=1 x4") });
        let [_, last] = [("c", 2), ("d", 3)].map(|(node, bundle)| lease_on(&mut rig, node, "serve", bundle).unwrap());
        rig.fail("b");
        assert_eq!((&*rig.states("serve"), &*rig.seats("serve")), ("broken", "a - c -"));
        rig.step(|s| s.release_lease(last.lease.id));
        assert_eq!((&*rig.states("serve"), &*rig.seats("serve")), ("created", "a d c -"));
    }
}

#[test]
fn spare_bundles_of_several_shapes_fill_what_there_is_in_order() {
    for (bundles, seats) in [("CPU=1; GPU=1 x9", "a a a a a - - - - -"), ("GPU=1 x2; GPU=3; GPU=1", "a a - -")] {
        let mut rig = Rig::new("a CPU=1 GPU=4");
        rig.create(elastic("serve", bundles, 1));
        assert_eq!(rig.seats("serve"), seats);
        assert_eq!(rig.history("serve").len(), 1);
    }
}
