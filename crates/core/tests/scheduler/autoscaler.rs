use stook_core::{Strategy::*, *};

use crate::rig::*;

pub fn batch(name: &str, text: &str, count: u32) -> NodeBatch {
    let report = node(name, text);
    NodeBatch {
        node_type: report.name,
        resources: report.resources,
        labels: report.labels,
        count,
        cost: None,
        domain: None,
    }
}

fn to_add(rig: &Rig) -> (String, u32) {
    let growth = rig.scheduler.forecast().growth(&[batch("cpu", "CPU=16", 100), batch("gpu", "CPU=16 GPU=4", 5)]);
    let counts: Vec<_> = growth.nodes_to_add.iter().map(|(name, count)| format!("{count} {name}")).collect();
    (counts.join(", "), growth.unmet.iter().map(|demand| demand.group_count).sum())
}

#[test]
fn growth_is_planned_beyond_free_and_pending_room() {
    let mut rig = Rig::new("a CPU=16 GPU=4");
    assert_eq!(to_add(&rig), (String::new(), 0));
    rig.create(laid_out(StrictSpread, "train", "GPU=1 x3; CPU=16"));
    assert_eq!(to_add(&rig), ("1 cpu, 2 gpu".into(), 0));
    rig.step(|s| s.announce_pending(vec![batch("gpu", "CPU=16 GPU=4", 1)]));
    assert_eq!(to_add(&rig), ("1 cpu, 1 gpu".into(), 0));
    rig.add("too-many", "GPU=4 x9");
    assert_eq!(to_add(&rig), ("1 cpu, 1 gpu".into(), 1));
}

#[test]
fn a_constraint_counts_room_whether_or_not_it_is_reserved() {
    let mut rig = Rig::new("a CPU=16");
    rig.add("g", "CPU=16");
    rig.step(|s| s.request_resources(bundles("CPU=1 x40")));
    rig.restart();
    assert_eq!(to_add(&rig), ("2 cpu".into(), 0));
}

#[test]
fn equal_demands_are_merged() {
    let mut rig = Rig::new("");
    rig.add("x", "CPU=1; GPU=1");
    rig.create(GroupSpec { priority: 1, ..group("y", "GPU=1; CPU=1") });
    assert_eq!(rig.scheduler.demands().iter().map(|demand| demand.group_count).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_node_that_a_waiting_group_or_a_constraint_needs_is_not_removable() {
    let mut rig = Rig::new("busy GPU=4; gpu GPU=4; x CPU=4; y CPU=4");
    rig.add("running", "GPU=4");
    rig.until(10);
    let removable = |rig: &Rig, idle| rig.scheduler.forecast().removable(secs(idle), &[]).join(" ");
    assert_eq!((removable(&rig, 10), removable(&rig, 11)), ("gpu x y".into(), String::new()));
    rig.add("waiting", "GPU=4 x2");
    rig.step(|s| s.request_resources(bundles("CPU=3")));
    assert_eq!(removable(&rig, 0), "x");
}

#[test]
fn an_explanation_does_not_imagine_every_announced_node() {
    let mut rig = Rig::new("a CPU=1");
    rig.step(|s| s.announce_pending(vec![batch("cpu", "CPU=1", 1_000_000); 1000]));
    rig.add("g", "CPU=1 x100000");
    assert_eq!(rig.explain("g").verdict, Verdict::Never);
}

fn plan(rig: &Rig, types: &[NodeBatch]) -> String {
    let growth = rig.scheduler.forecast().growth(types);
    let unmet: u32 = growth.unmet.iter().map(|demand| demand.group_count).sum();
    let counts = growth.nodes_to_add.iter().map(|(name, count)| format!("{count} {name}"));
    counts.chain((unmet > 0).then(|| format!("{unmet} unmet"))).collect::<Vec<_>>().join(", ")
}

fn within(label: &str, name: &str, text: &str) -> GroupSpec {
    GroupSpec { layout: Layout { within: Some(label.into()), ..Layout::default() }, ..group(name, text) }
}

fn slices(count: u32) -> NodeBatch {
    NodeBatch { domain: Some(WholeDomain { label: "slice".into(), size: 4 }), ..batch("host", "TPU=4", count) }
}

#[test]
fn all_the_groups_share_one_purchase() {
    let types = [batch("lean", "CPU=16 GPU=4", 1000), batch("rich", "CPU=112 GPU=8", 1000)];
    for (groups, expected) in [(1, "1 lean"), (4, "1 rich"), (400, "50 rich")] {
        let mut rig = Rig::new("");
        (0..groups).for_each(|number| _ = rig.add("", &format!("GPU=1 CPU=12.{number:03}")));
        assert_eq!(plan(&rig, &types), expected);
    }
}

#[test]
fn a_scarce_type_goes_to_the_groups_that_need_it() {
    for count in [1, 40] {
        let mut rig = Rig::new("");
        rig.add("flexible", &format!("GPU=4 x{count}"));
        rig.add("picky", &format!("GPU=4 model:h100 x{count}"));
        let types = [batch("h100", "GPU=4 model:h100", count), batch("a100", "GPU=4 CPU=64 model:a100", 100)];
        assert_eq!(plan(&rig, &types), format!("{count} a100, {count} h100"));
    }
}

#[test]
fn bundles_that_complement_each_other_share_nodes() {
    let mut rig = Rig::new("");
    rig.add("compute", "CPU=6 disk=2 x200");
    rig.add("storage", "CPU=2 disk=6 x200");
    assert_eq!(plan(&rig, &[batch("node", "CPU=32 disk=32", 1000)]), "50 node");
}

#[test]
fn costs_go_before_gpus() {
    let mut rig = Rig::new("");
    rig.add("g", "GPU=2 x3");
    let priced = |small, large| {
        let cost = |cost| Some(Amount::whole(cost));
        [
            NodeBatch { cost: cost(small), ..batch("small", "GPU=2", 9) },
            NodeBatch { cost: cost(large), ..batch("large", "GPU=8", 9) },
        ]
    };
    assert_eq!([plan(&rig, &priced(3, 8)), plan(&rig, &priced(3, 10))], ["1 large", "3 small"]);
}

#[test]
fn domains_are_bought_and_awaited_whole() {
    let mut rig = Rig::new("");
    (0..100).for_each(|_| _ = rig.create(within("slice", "", "TPU=4 x3")));
    assert_eq!(plan(&rig, &[slices(1000)]), "400 host");
    assert_eq!(plan(&rig, &[slices(11)]), "8 host, 98 unmet");
    rig.step(|s| s.announce_pending(vec![slices(8)]));
    assert_eq!(plan(&rig, &[slices(1000)]), "392 host");
    for name in ["a", "b"] {
        rig.report(NodeReport { node_type: "host".into(), ..node(name, "TPU=4 slice:first") });
    }
    rig.step(|s| s.announce_pending(vec![slices(6)]));
    assert_eq!(plan(&rig, &[slices(1000)]), "392 host");
    rig.create(within("slice", "wide", "TPU=4 x5"));
    assert_eq!(plan(&rig, &[slices(1000)]), "392 host, 1 unmet");
}

#[test]
fn nothing_is_kept_for_a_group_that_can_never_fit() {
    let mut rig = Rig::new("a GPU=8 rack:x; b GPU=8 rack:x; c GPU=8 rack:y");
    rig.create(within("rack", "gang", "GPU=8 x3"));
    rig.add("odd", "GPU=8; GPU=16");
    let removable = |rig: &Rig, types: &[NodeBatch]| rig.scheduler.forecast().removable(secs(0), types).join(" ");
    assert_eq!(removable(&rig, &[]), "a b c");
    let more = [batch("more", "GPU=8 rack:x", 1)];
    assert_eq!(removable(&rig, &more), "c");
    rig.step(|s| s.announce_pending(more.to_vec()));
    assert_eq!(removable(&rig, &[]), "c");
}

fn limit(rig: &mut Rig, name: &str, quota: &str, guarantee: &str) {
    let [quota, guarantee] = [quota, guarantee].map(|text| Quota::parse(text.split_once('=')).unwrap());
    rig.step(|s| s.set_namespace(Namespace { quota, guarantee, ..Namespace::new(name.into()) })).unwrap();
}

#[test]
fn unequal_groups_share_their_quota_and_a_hopeless_one_takes_none() {
    let mut rig = Rig::new("");
    limit(&mut rig, "default", "GPU=16", "");
    rig.add("hopeless", "GPU=16");
    (1..6).for_each(|cpus| _ = rig.add("", &format!("GPU=8 CPU={cpus}")));
    assert_eq!(plan(&rig, &[batch("big", "GPU=8 CPU=64", 100)]), "2 big, 1 unmet");
    rig.remove("hopeless");
    assert_eq!(rig.scheduler.demands().len(), 2);
}

#[test]
fn nothing_is_bought_for_a_group_whose_victims_are_leaving() {
    let mut rig = Rig::new("a GPU=8");
    rig.create(GroupSpec { preemptible: true, ..group("low", "GPU=6") });
    rig.lease("a", Some("low"), "GPU=6").unwrap();
    rig.create(GroupSpec { priority: 1, ..group("high", "GPU=5") });
    let types = [batch("one", "GPU=1", 100), batch("big", "GPU=8", 100)];
    assert_eq!((rig.states("low high"), plan(&rig, &types)), ("created pending".into(), String::new()));
    rig.add("next", "GPU=1 x4");
    assert_eq!(plan(&rig, &types), "1 one");
}

#[test]
fn room_that_is_guaranteed_to_others_does_not_count() {
    let mut rig = Rig::new("a GPU=8");
    limit(&mut rig, "other", "", "GPU=8");
    rig.add("g", "GPU=8");
    let types = [batch("big", "GPU=8", 100)];
    assert_eq!(plan(&rig, &types), "1 big");
    rig.report(node("b", "GPU=8"));
    assert_eq!((rig.states("g"), plan(&rig, &types)), ("created".into(), String::new()));
}

#[test]
fn a_broken_gang_is_planned_where_it_will_move() {
    let mut rig = Rig::new("a1 GPU=8 zone:a; a2 GPU=8 zone:a");
    rig.create(within("zone", "gang", "GPU=8 x2"));
    rig.fail("a2");
    let (near, far) = (batch("near", "GPU=8 zone:a", 9), batch("far", "GPU=8 zone:b", 9));
    assert_eq!(plan(&rig, &[far.clone(), near.clone()]), "1 near");
    assert_eq!(plan(&rig, &[far]), "2 far");

    ["b1", "b2", "c1"].iter().for_each(|name| rig.report(node(name, &format!("GPU=8 zone:{}", &name[..1]))));
    let removable = |rig: &Rig| rig.scheduler.forecast().removable(secs(0), &[]).join(" ");
    assert_eq!((plan(&rig, std::slice::from_ref(&near)), removable(&rig)), (String::new(), "c1".into()));
    // While it is in use, it stays.
    rig.lease("a1", Some("gang"), "GPU=8").unwrap();
    assert_eq!((plan(&rig, &[near]), removable(&rig)), ("1 near".into(), "b1 b2 c1".into()));
}

#[test]
fn an_explanation_knows_that_pending_nodes_come_in_domains() {
    let mut rig = Rig::new("a CPU=1");
    rig.step(|s| s.announce_pending(vec![slices(8)]));
    let mut awaits = |name, bundles| {
        rig.create(within("slice", name, bundles));
        rig.explain(name).to_string().contains("host")
    };
    assert_eq!([awaits("fits", "TPU=4 x4"), awaits("wide", "TPU=4 x5")], [true, false]);
}

#[test]
fn spare_bundles_are_not_bought_for_and_their_room_and_quota_count() {
    let mut rig = Rig::new("a GPU=8; b GPU=8");
    let types = [batch("big", "GPU=8", 100)];
    rig.create(GroupSpec { min_bundles: Some(1), ..group("serve", "GPU=8 x9") });
    assert_eq!(plan(&rig, &types), "");
    rig.add("gang", "GPU=8 x3");
    assert_eq!(plan(&rig, &types), "2 big");
    limit(&mut rig, "default", "GPU=32", "");
    assert_eq!(plan(&rig, &types), "2 big");
    ["c", "d"].into_iter().for_each(|name| rig.report(node(name, "GPU=8")));
    assert_eq!((rig.states("gang"), plan(&rig, &types)), ("created".into(), String::new()));
}

#[test]
fn added_bundles_are_bought_where_their_group_is() {
    let mut rig = Rig::new("a GPU=8 zone:a; idle GPU=8 zone:b");
    rig.create(within("zone", "gang", "GPU=8"));
    rig.update("gang", GroupUpdate { count: Some(3), ..GroupUpdate::default() }).unwrap();
    let types = [batch("far", "GPU=8 zone:b", 9), batch("near", "GPU=8 zone:a", 9)];
    assert_eq!(plan(&rig, &types), "2 near");
    assert_eq!(rig.scheduler.forecast().removable(secs(0), &types), ["idle"]);
}

#[test]
fn an_idle_guarantee_costs_only_its_own_room() {
    let mut rig = Rig::new("a GPU=8 model:old; b GPU=8 model:new; c GPU=8 model:new");
    limit(&mut rig, "other", "", "GPU=16");
    let removable = |rig: &Rig| rig.scheduler.forecast().removable(secs(0), &[]).join(" ");
    rig.add("hopeless", "GPU=16");
    assert_eq!(removable(&rig), "a b c");
    rig.remove("hopeless");
    rig.add("g", "GPU=8 model:new x2");
    let types = [batch("big", "GPU=8 model:new", 100)];
    assert_eq!((plan(&rig, &types), removable(&rig)), ("1 big".into(), String::new()));
    rig.report(node("d", "GPU=8 model:new"));
    assert_eq!((rig.states("g"), removable(&rig)), ("created".into(), String::new()));
    rig.remove("g");
    assert_eq!(removable(&rig), "a b c d");
}

#[test]
fn jobs_count_on_nodes_that_are_yet_to_start() {
    let mut rig = Rig::new("");
    let job = JobSpec { command: ["true".into()].into(), ..JobSpec::default() };
    let spec = std::sync::Arc::new(GroupSpec { job: Some(job.into()), ..laid_out(StrictSpread, "", "GPU=8 x2") });
    rig.step(|s| s.create_group(spec, Origin { owner: "root".into(), ..Origin::default() })).unwrap();
    let types = [batch("big", "GPU=8", 100)];
    assert_eq!(plan(&rig, &types), "2 big");
    rig.step(|s| s.announce_pending(vec![batch("big", "GPU=8", 2)]));
    assert_eq!(plan(&rig, &types), "");
}

#[test]
fn neither_spare_bundles_nor_a_hopeless_owner_hide_an_idle_guarantee() {
    let mut rig = Rig::new("a GPU=8; b GPU=8");
    limit(&mut rig, "owner", "", "GPU=8");
    rig.create(GroupSpec { min_bundles: Some(1), ..group("elastic", "GPU=8 x2") });
    rig.add("shut-out", "GPU=8");
    let types = [batch("big", "GPU=8", 100)];
    assert_eq!(plan(&rig, &types), "1 big");
    rig.create(GroupSpec { namespace: "owner".into(), ..group("mistyped", "GPU=8 no:such") });
    rig.explain("mistyped");
    assert_eq!(plan(&rig, &types), "1 big, 1 unmet");
}
