//! Groups that the search in line cannot decide.

use std::sync::Arc;

use stook_core::*;

use crate::rig::*;

const NODES: u64 = 24;

/// Bundles that are all different, and fill two resources exactly when they go three to a node.
fn puzzle() -> (Rig, GroupSpec) {
    let mut sizes = (1_u64..).map(|n| 2500 + n.pow(3) * 7919 % 1499);
    let mut thirds = || {
        let (first, second) = (sizes.next().unwrap(), sizes.next().unwrap());
        [first, second, 10_000 - first - second]
    };
    let bundles: Vec<_> =
        (0..NODES).flat_map(|_| thirds().into_iter().zip(thirds())).map(|(a, b)| format!("a={a} b={b}")).collect();
    let nodes: Vec<_> = (0..NODES).map(|number| format!("n{number} a=10000 b=10000 CPU=1")).collect();
    (Rig::new(&nodes.join(";")), group("hard", &bundles.join(";")))
}

#[test]
fn a_slow_search_delays_nobody_and_places_even_a_now_or_never_group() {
    let (mut rig, spec) = puzzle();
    let spec = Arc::new(GroupSpec { timeout: Some(secs(0)), ..spec });
    let id = rig.scheduler.create_group(spec, Origin::default()).unwrap().id;
    let explanation = rig.scheduler.explain(id, secs(0)).unwrap();
    assert_eq!(explanation.verdict, Verdict::Undecided);
    assert!(!explanation.reasons.iter().any(Reason::is_advice), "{explanation}");

    let jobs = rig.scheduler.take_searches();
    rig.add("easy", "CPU=1");
    assert_eq!(rig.states("hard easy"), "pending created");
    jobs.into_iter().for_each(|job| rig.step(|s| s.finish_search(job.run())));
    assert_eq!(rig.get("hard").decision.as_ref().map(|decision| decision.method), Some(Method::Search));
}

#[test]
fn what_a_search_found_is_checked_against_the_ledger() {
    let (mut rig, spec) = puzzle();
    rig.scheduler.create_group(Arc::new(spec), Origin::default()).unwrap();
    let results: Vec<_> = rig.scheduler.take_searches().into_iter().map(SearchJob::run).collect();
    assert_eq!(results.len(), 1);
    rig.add("first", "a=1");
    results.into_iter().for_each(|result| rig.step(|s| s.finish_search(result)));
    assert_eq!(rig.states("hard first"), "pending created");
    rig.remove("first");
    assert_eq!(rig.states("hard"), "created");
}

#[test]
fn searches_go_on_however_often_the_cluster_changes_under_them() {
    let (mut rig, spec) = puzzle();
    rig.scheduler.create_group(Arc::new(spec), Origin::default()).unwrap();
    // More rounds than may run at once.
    for round in 0..20 {
        let jobs = rig.scheduler.take_searches();
        assert!(!jobs.is_empty(), "round {round}");
        rig.scheduler.report_nodes(vec![node("n0", &format!("a=10000 b=10000 CPU=1 round:{round}"))]);
        jobs.into_iter().for_each(|job| rig.scheduler.finish_search(job.give_up()));
    }
    rig.step(|_| ());
    assert_eq!(rig.states("hard"), "created");
}

#[test]
fn a_group_that_needs_the_search_evicts() {
    let (mut rig, spec) = puzzle();
    rig.create(spot("spot", "a=1"));
    rig.create(GroupSpec { priority: 1, ..spec });
    assert_eq!(rig.states("hard spot"), "created pending");
}

#[test]
fn a_group_that_needs_the_search_gets_a_hold() {
    let (mut rig, spec) = puzzle();
    rig.create(timed("early", "a=1", 1_000));
    rig.create(spec);
    rig.until(100);
    rig.add("late", "a=1");
    rig.until(1_000);
    assert_eq!(rig.states("hard late"), "created pending");
}
