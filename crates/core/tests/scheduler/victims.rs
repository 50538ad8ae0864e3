//! Who is stopped: the least work that will do, and no more of it while a grace runs.

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    strategy::{Strategy as Arbitrary, ValueTree},
    test_runner::TestRunner,
};
use stook_core::{Strategy, *};

use crate::{oracle::*, rig::*};

fn any_gpu_group(sizes: &'static [&str], counts: &'static [u32]) -> impl Arbitrary<Value = GroupSpec> {
    (select(sizes), 1..6, select(counts))
        .prop_map(|(gpu, cpu, count)| group("", &format!("GPU={gpu} CPU={cpu} x{count}")))
}

fn any_preemptor() -> impl Arbitrary<Value = GroupSpec> {
    let strategy = select(&[Strategy::Pack, Strategy::Pack, Strategy::StrictSpread, Strategy::StrictPack]);
    (any_gpu_group(&["0.5", "1", "2", "3", "4"], &[1, 1, 2, 3]), strategy, any::<bool>()).prop_map(
        |(spec, strategy, within)| {
            let layout = Layout { strategy, within: within.then(|| "rack".into()), ..Layout::default() };
            GroupSpec { priority: 1, layout, ..spec }
        },
    )
}

fn gpu_of(group: &Group) -> i64 {
    group.spec.bundles.runs().map(|(shape, indices)| shape.resources.gpu().0 * indices.len() as i64).sum()
}

/// The least GPU that the groups which must go for `spec` hold, by trying every set of them.
fn least_to_evict(scheduler: &Scheduler, spec: &GroupSpec) -> Option<i64> {
    let (spots, fixed): (Vec<_>, Vec<_>) =
        scheduler.groups(None).filter(|group| group.holds_room()).partition(|group| group.spec.preemptible);
    let members = |set: u32| spots.iter().enumerate().filter(move |(at, _)| set >> at & 1 == 1).map(|(_, group)| group);
    let mut sets: Vec<_> = (0..1 << spots.len()).map(|set| (members(set).map(|g| gpu_of(g)).sum(), set)).collect();
    sets.sort_unstable();
    let enough = |set: u32| fits(spec, &mut machines(scheduler, members(!set).chain(&fixed).map(|group| &***group)));
    enough(!0).then(|| sets.into_iter().find(|(_, set)| enough(*set)).unwrap().0)
}

#[test]
fn evicted_gpu_is_within_five_percent_of_the_least() {
    let tenants =
        vec((any_gpu_group(&["0.5", "1", "1", "2", "3", "4"], &[1, 1, 1, 2, 3]), prop::bool::weighted(0.85)), 9);
    let (cases, mut runner) = ((2..6_usize, tenants, any_preemptor()), TestRunner::new(seeded(600)));
    let (mut evicted, mut least) = (0, 0);
    for _ in 0..runner.config().cases {
        let (nodes, tenants, preemptor) = cases.new_tree(&mut runner).unwrap().current();
        let mut rig = Rig::new("");
        (0..nodes).for_each(|n| rig.report(node(&format!("n{n}"), &format!("GPU=4 CPU=16 rack:{}", n % 2))));
        for (spec, preemptible) in tenants {
            rig.create(GroupSpec { preemptible, timeout: Some(secs(0)), ..spec });
        }
        let (best, before) = (least_to_evict(&rig.scheduler, &preemptor), rig.events.len());
        let id = rig.create(preemptor.clone());
        assert_eq!(rig.scheduler.group(id).unwrap().holds_room(), best.is_some(), "{preemptor:?}");
        let victims = rig.events[before..].iter().filter(|event| matches!(event.kind, EventKind::Evicted { .. }));
        let gpu: i64 =
            victims.map(|event| gpu_of(rig.scheduler.group(event.group.as_ref().unwrap().id).unwrap())).sum();
        assert!(gpu == 0 || best > Some(0), "an eviction was for nothing: {preemptor:?}");
        (evicted, least) = (evicted + gpu, least + best.unwrap_or(0));
    }
    println!("evicted {} GPU, where the least is {}", Amount(evicted), Amount(least));
    assert!(least > 500 * ONE && evicted * 100 <= least * 105);
}

#[test]
fn a_gang_is_weighed_with_all_its_nodes() {
    let mut rig = Rig::new("a GPU=8; b GPU=8; c GPU=2");
    rig.create(spot("gang", "GPU=8 x2"));
    rig.create(spot("halves", "GPU=0.5 x4"));
    rig.create(urgent("urgent", "GPU=1"));
    assert_eq!(rig.states("gang halves urgent"), "created pending created");
}

#[test]
fn the_nearly_empty_rack_is_cleared() {
    let mut rig = Rig::new("a1 GPU=8 rack:a; a2 GPU=8 rack:a; b1 GPU=8 rack:b; b2 GPU=8 rack:b");
    rig.create(spot("full", "GPU=8 rack:a x2"));
    rig.create(GroupSpec { preemptible: true, ..laid_out(Strategy::Spread, "crumbs", "GPU=1 rack:b x4") });
    rig.create(GroupSpec {
        layout: Layout { within: Some("rack".into()), ..Layout::default() },
        ..urgent("", "GPU=8 x2")
    });
    assert_eq!(rig.states("full crumbs"), "created pending");
}

/// Each node is full with one preemptible group that has a lease.
fn at_work(nodes: &[&str]) -> Rig {
    let mut rig = Rig::new("");
    for name in nodes {
        rig.report(node(name, "GPU=8"));
        rig.create(spot(name, "GPU=8"));
        rig.lease(name, Some(name), "").unwrap();
    }
    rig
}

fn noticed(rig: &Rig) -> usize {
    rig.events.iter().filter(|event| matches!(event.kind, EventKind::EvictionNotice { .. })).count()
}

#[test]
fn small_preemptors_share_one_victim() {
    let mut rig = at_work(&["a", "b", "c"]);
    ["x", "y", "z"].into_iter().for_each(|name| _ = rig.create(urgent(name, "GPU=2")));
    assert_eq!(noticed(&rig), 1);
    rig.until(30);
    assert_eq!(rig.states("x y z"), "created created created");
}

#[test]
fn graces_run_side_by_side() {
    let mut rig = at_work(&["a", "b", "c"]);
    ["x", "y", "z"].into_iter().for_each(|name| _ = rig.create(urgent(name, "GPU=8")));
    assert_eq!(noticed(&rig), 3);
    rig.until(30);
    assert_eq!(rig.states("x y z"), "created created created");
}

#[test]
fn processes_that_linger_do_not_cost_one_victim_after_another() {
    let mut rig = Rig::new("");
    for name in ["a", "b", "c", "d", "e"] {
        rig.report(node(name, "GPU=1"));
        rig.create(spot(name, "GPU=1"));
        rig.report(NodeReport { busy_gpus: [0].into_iter().collect(), ..node(name, "GPU=1") });
    }
    rig.create(urgent("urgent", "GPU=1"));
    rig.until(86_400);
    assert_eq!(noticed(&rig), 1);
}

#[test]
fn a_victim_is_not_spared_on_the_strength_of_its_own_room() {
    let mut rig = Rig::new("a CPU=3 disk=1");
    rig.create(spot("idle", "CPU=1"));
    rig.create(spot("working", "CPU=2 disk=1"));
    let lease = rig.lease("a", Some("working"), "").unwrap().lease.id;
    rig.create(urgent("first", "CPU=1 disk=1"));
    rig.create(urgent("second", "CPU=2"));
    rig.step(|s| s.release_lease(lease));
    assert_eq!(rig.states("first second"), "created created");
}

#[test]
fn a_group_that_waits_for_its_victim_does_not_take_the_room_of_another() {
    let mut rig = Rig::new("a CPU=2 disk=1");
    rig.create(spot("slow", "CPU=1"));
    rig.create(GroupSpec { priority: 1, ..spot("quick", "CPU=1 disk=1") });
    let [_, quick] = ["slow", "quick"].map(|name| rig.lease("a", Some(name), "").unwrap().lease.id);
    rig.create(urgent("first", "CPU=1"));
    rig.create(urgent("second", "CPU=1 disk=1"));
    rig.step(|s| s.release_lease(quick));
    assert_eq!(rig.states("first second"), "pending created");
}
