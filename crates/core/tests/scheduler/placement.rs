use std::sync::Arc;

use stook_core::{Origin, Strategy::*, *};

use crate::rig::*;

fn placed(nodes: &str, spec: GroupSpec) -> String {
    hosts(&Rig::new(nodes).plan(&spec).seats).join(" ")
}

#[test]
fn pack_takes_the_tightest_single_node_and_else_few() {
    let nodes = "a CPU=2; b CPU=16; c CPU=4; d CPU=8";
    assert_eq!(placed(nodes, group("", "CPU=1 x4")), "c c c c");
    assert_eq!(placed(nodes, group("", "CPU=4 x5")), "b b b b c");
    assert_eq!(placed(nodes, group("", "CPU=2; CPU=4; CPU=3; CPU=7; CPU=6")), "b d d b b");
}

#[test]
fn work_without_gpu_keeps_off_gpu_nodes() {
    assert_eq!(placed("a CPU=4 GPU=1; b CPU=64", group("", "CPU=4")), "b");
    assert_eq!(placed("a CPU=4 GPU=1; b CPU=64; c CPU=64", laid_out(Spread, "", "CPU=1 x2")), "b c");
}

#[test]
fn spread_is_even_with_contiguous_ranks() {
    assert_eq!(placed("a CPU=64; b CPU=8; c CPU=1", laid_out(Spread, "", "CPU=1 x7")), "a a a b b b c");
}

#[test]
fn spread_does_not_double_up_where_a_matching_exists() {
    let nodes = "a CPU=4 memory=2GiB; b CPU=1 memory=8GiB";
    assert_eq!(placed(nodes, laid_out(Spread, "", "memory=1GiB; CPU=4")), "b a");
    assert_eq!(placed(nodes, laid_out(Spread, "", "memory=1GiB; CPU=2 x2")), "b a a");
}

#[test]
fn what_the_search_finds_for_spread_is_evened_out() {
    let seats = placed(
        "a CPU=10; b CPU=10; c slot=9; d slot=9",
        laid_out(Spread, "", "CPU=5; CPU=4 x2; CPU=3; CPU=2 x2; slot=1 x4"),
    );
    assert!(seats.ends_with("c c d d"), "{seats}");
}

#[test]
fn fractions_of_several_sizes_share_one_node_if_they_can() {
    let spec = group("", "GPU=0.5; GPU=0.4 x2; GPU=0.3; GPU=0.2 x2");
    assert_eq!(placed("a GPU=2; b GPU=1", spec), "a a a a a a");
}

#[test]
fn a_resource_on_few_or_many_nodes_is_fitted_alike() {
    for count in [3, 200] {
        let nodes: Vec<_> =
            (0..count).map(|n| format!("n{n} CPU=1 slot={} own{n}=1", 2 + (n + count - 2) % count)).collect();
        assert_eq!(placed(&nodes.join(";"), group("", "slot=2")), "n2");
        assert_eq!(placed(&nodes.join(";"), group("", "own1=1 CPU=1")), "n1");
    }
}

#[test]
fn the_order_of_resources_is_a_setting() {
    let first = |order: &str| {
        let settings = Settings { resource_order: order.parse().unwrap(), ..Settings::default() };
        Rig::with(settings, "a CPU=8 GPU=1").plan(&group("", "CPU=4; GPU=1")).decision.unwrap().bundle_order.to_vec()
    };
    assert_eq!((first("GPU,CPU"), first("CPU,GPU")), (vec![1, 0], vec![0, 1]));
}

#[test]
fn the_decision_counts_every_node() {
    let mut rig = Rig::new(
        "a CPU=4 z:1; b CPU=5 z:1; c CPU=6 z:1; d CPU=7 z:1; small CPU=1 z:1; other CPU=9 z:2; gone CPU=4 z:1",
    );
    rig.fail("gone");
    rig.add("g", "CPU=2 z:1");
    assert_eq!(
        rig.events.last().unwrap().to_string(),
        "Placed 1 bundle on `a`. Chosen by the greedy pass. For the first choice 4 nodes had room; 1 had too little, \
         1 did not suit its selector or rules and 1 took nothing new. Next best: `b` and `c`."
    );
}

const RACKS: &str = "a0 GPU=4 rack:a zone:1; b0 GPU=4 rack:b zone:1; b1 GPU=4 rack:b zone:1; b2 GPU=4 rack:b zone:1; \
                     c0 GPU=4 rack:c zone:2; c1 GPU=4 rack:c zone:2; d0 GPU=4 rack:d zone:1; bare GPU=4";

fn ruled(text: &str, layout: Layout) -> String {
    placed(RACKS, GroupSpec { layout, ..group("", text) })
}

#[test]
fn within_takes_the_tightest_domain_that_will_do() {
    let within = Layout { within: Some("rack".into()), ..Layout::default() };
    assert_eq!(ruled("GPU=4 x2", within.clone()), "c0 c1");
    assert_eq!(ruled("GPU=1 x3", Layout { strategy: StrictSpread, ..within.clone() }), "b0 b1 b2");
    assert_eq!(ruled("GPU=4 x4", within), "- - - -");
}

#[test]
fn a_nodes_name_is_a_label() {
    let plain = |text| ruled(text, Layout::default());
    assert_eq!(plain("GPU=4 stook/node:c1; GPU=1 stook/node:in(b2,zz)"), "c1 b2");
    assert_eq!(plain("GPU=4 rack:c stook/node:!c0"), "c1");
    let within = Layout { within: Some(NODE_LABEL), ..Layout::default() };
    assert_eq!(ruled("GPU=2 x2", within.clone()), "a0 a0");
    let across = Layout { strategy: StrictSpread, across: Some(NODE_LABEL), ..Layout::default() };
    assert_eq!(ruled("GPU=1 rack:c x2", across), "c0 c1");

    // A copy of a node has another name, so more nodes would help neither.
    let mut rig = Rig::new("a GPU=4");
    for spec in [group("", "GPU=4 stook/node:a x2"), GroupSpec { layout: within, ..group("", "GPU=4 x2") }] {
        let Explanation { verdict, reasons } = rig.plan(&spec).explanation;
        assert_eq!(verdict, Verdict::Never);
        assert!(!reasons.iter().any(|reason| matches!(reason, Reason::TryMoreNodes { .. })), "{reasons:?}");
    }
}

#[test]
fn a_wish_widens_level_by_level_and_uses_few_domains() {
    let wish = Layout { prefer_within: ["rack".into(), "zone".into()].into(), ..Layout::default() };
    assert_eq!(ruled("GPU=4 x3", wish.clone()), "b0 b1 b2");
    assert_eq!(ruled("GPU=4 x4", wish.clone()), "b0 b1 b2 d0");
    assert_eq!(ruled("GPU=4 x7", wish.clone()), "a0 b0 b1 b2 d0 c0 c1");
    assert_eq!(ruled("GPU=4 x8", wish).matches('-').count(), 0);
}

#[test]
fn a_wish_is_met_in_a_roomier_domain_if_the_tightest_cannot() {
    let mut rig =
        Rig::new("a0 GPU=4 zone:a rack:p; a1 GPU=4 zone:a rack:q; b0 GPU=4 zone:b rack:r; b1 GPU=8 zone:b rack:r");
    let layout = Layout { within: Some("zone".into()), prefer_within: ["rack".into()].into(), ..Layout::default() };
    assert_eq!(hosts(&rig.plan(&GroupSpec { layout, ..group("", "GPU=4 x2") }).seats), ["b1", "b1"]);
}

#[test]
fn a_domain_counts_even_if_only_a_search_fills_it() {
    let mut rig = Rig::new("x0 CPU=10 rack:x; x1 CPU=10 rack:x; y0 CPU=11 rack:y; y1 CPU=12 rack:y");
    let within = Layout { within: Some("rack".into()), ..Layout::default() };
    for layout in [within, Layout { prefer_within: ["rack".into()].into(), ..Layout::default() }] {
        let plan = rig.plan(&GroupSpec { layout, ..group("", "CPU=5; CPU=4 x2; CPU=3; CPU=2 x2") });
        assert!(hosts(&plan.seats).iter().all(|host| host.starts_with('x')), "{:?}", hosts(&plan.seats));
    }
}

#[test]
fn spread_across_evens_out_domains_and_then_nodes() {
    let across = Layout { strategy: Spread, across: Some("zone".into()), ..Layout::default() };
    assert_eq!(ruled("GPU=1 x4", across), "a0 b0 c0 c1");
}

#[test]
fn a_retried_create_returns_the_same_group_and_a_name_is_unique() {
    let mut rig = Rig::new("a CPU=4");
    let mut create = |spec: GroupSpec, id: &str| {
        rig.step(|s| s.create_group(Arc::new(spec), Origin { request_id: id.into(), ..Origin::default() }))
            .map(|group| group.id)
    };
    assert_eq!(create(group("g", "CPU=1"), "one"), Ok(GroupId(1)));
    assert_eq!(create(group("g", "CPU=1"), "one"), Ok(GroupId(1)));
    assert!(matches!(create(group("g", "CPU=2"), "one"), Err(Refusal::RequestIdReused(_))));
    assert!(matches!(create(group("g", "CPU=1"), "two"), Err(Refusal::NameTaken(_))));
    rig.remove("g");
    rig.restart();
    assert_eq!(rig.add("g", "CPU=1"), GroupId(2));
    assert_eq!(rig.scheduler.find_group(&GroupRef::parse("g", None).unwrap()).unwrap().id, GroupId(2));
}

#[test]
fn removed_groups_are_kept_for_a_time_and_up_to_a_number() {
    let mut rig = Rig::with(Settings { keep_removed_count: 2, ..Settings::default() }, "a CPU=4");
    for name in ["x", "y", "z"] {
        rig.add(name, "CPU=1");
        rig.remove(name);
    }
    assert_eq!(rig.scheduler.groups(None).map(|group| group.spec.name.as_str()).collect::<Vec<_>>(), ["y", "z"]);
    rig.until(3600);
    assert!(!rig.store.keys().any(|key| matches!(key, Key::Group(_))));
    rig.restart();
    assert_eq!(rig.add("x", "CPU=1"), GroupId(4));
}

#[test]
fn a_group_may_ask_for_more_custom_resources_than_are_kept_in_columns() {
    let many: String = (0..65).map(|number| format!(" b{number:02}=1")).collect();
    let mut rig = Rig::new("");
    for number in 0..8 {
        rig.report(NodeReport { used: resources("a=10"), ..node(&format!("n{number}"), &format!("GPU=1 a=10{many}")) });
    }
    rig.add("g", &format!("GPU=1{many}; a=5 x2"));
    assert_eq!(rig.explain("g").verdict, Verdict::NotNow);
    rig.report(node("n7", &format!("GPU=1 a=10{many}")));
    assert_eq!(rig.seats("g"), "n7 n7 n7");
}

#[test]
fn thousands_of_bundles_each_go_to_the_node_that_they_name() {
    let names: Vec<_> = (0..3000).map(|number| format!("n{number}")).collect();
    for pin in ["NAME=0.01", "CPU=0.001 host:NAME"] {
        let mut rig = Rig::new("");
        let reports = names.iter().map(|name| node(name, &format!("CPU=8 {name}=1 host:{name}"))).collect();
        rig.step(|s| s.report_nodes(reports));
        rig.add("g", &names.iter().map(|name| pin.replace("NAME", name)).collect::<Vec<_>>().join(";"));
        assert_eq!(rig.seats("g"), names.join(" "));
    }
}

#[test]
fn a_stored_name_shadows_no_id() {
    let mut rig = Rig::new("a CPU=4");
    // Without `validate`, as such names come only from an older store.
    for name in ["pg-2", "team/a"] {
        rig.step(|s| s.create_group(Arc::new(group(name, "CPU=1")), Origin::default())).unwrap();
    }
    rig.restart();
    let find = |text| rig.scheduler.find_group(&GroupRef::parse(text, None).unwrap()).map(|group| &*group.spec.name);
    assert_eq!(["pg-1", "pg-2", "team/a"].map(find), [Some("pg-2"), Some("team/a"), None]);
}
