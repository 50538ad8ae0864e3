//! No command makes the planner err, so these hand `follow` a way that is wrong.

use super::*;
use crate::{
    Bundles, GroupSpec, NodeReport, Origin, Resources, Selector, Settings, Shape, Time, placement::Spot,
    state::evictions::Victim,
};

/// Two nodes of one CPU, and a preemptible group on both.
fn full_cluster() -> (Scheduler, GroupId) {
    let mut scheduler = Scheduler::new(Settings::default(), Time::default());
    scheduler.report_nodes(["a", "b"].map(|name| NodeReport::new(name.into(), one_cpu())).into());
    let first = create(&mut scheduler);
    (scheduler, first)
}

fn one_cpu() -> Resources {
    Resources::parse([("CPU", "1")]).unwrap()
}

fn create(scheduler: &mut Scheduler) -> GroupId {
    let mut bundles = Bundles::default();
    bundles.push(Shape::new(one_cpu(), Selector::default()).unwrap(), 2).unwrap();
    let spec = GroupSpec { preemptible: true, ..GroupSpec::new(bundles) };
    scheduler.create_group(Arc::new(spec), Origin::default()).unwrap().id
}

/// Follows a way that puts both bundles on node `b`.
fn assert_refused(scheduler: &mut Scheduler, id: GroupId, amend: impl FnOnce(&mut Way)) {
    let group = scheduler.groups.group(id).clone();
    let spot = || Spot { run: 0, slot: scheduler.slot_of("b").unwrap(), gpus: Default::default() };
    let draft = Draft { spots: vec![spot(), spot()], ..Draft::default() };
    let mut way = Way::plain(&Arc::new(scheduler.whole_demand(&group)), draft);
    amend(&mut way);
    scheduler.refresh_rosters(usize::MAX);
    scheduler.take_effects();

    let asker = scheduler.asker(&group);
    assert!(scheduler.follow(&asker, way).is_err());
    let effects = scheduler.take_effects();
    assert_eq!(effects.faults, [format!("the checker refused a placement for {id}, which goes on waiting")]);
    assert!(effects.changes.is_empty() && effects.events.is_empty(), "{effects:?}");
    assert_eq!(scheduler.audit(), Ok(()));
}

#[test]
fn a_refusal_is_reported_and_comes_before_any_eviction_or_notice() {
    for waits in [false, true] {
        let (mut scheduler, first) = full_cluster();
        let second = create(&mut scheduler);
        assert_refused(&mut scheduler, second, |way| {
            (way.victims, way.waits) = (vec![Victim { group: first, keep: 0 }], waits);
        });
    }
}

#[test]
fn a_broken_group_keeps_its_bundles_if_its_fresh_placement_is_refused() {
    let (mut scheduler, broken) = full_cluster();
    scheduler.lose_nodes(&["a".into()]);
    assert_refused(&mut scheduler, broken, |way| way.afresh = true);
}
