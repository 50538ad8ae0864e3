//! Verdicts, advice and evictions on small random cases, against trying everything.

use proptest::{collection::vec, prelude::*};
use stook_core::*;

use crate::{oracle::*, rig::*};

fn cluster(nodes: &[String]) -> Rig {
    Rig::new(&nodes.iter().enumerate().map(|(number, text)| format!("n{number} {text}")).collect::<Vec<_>>().join(";"))
}

/// The spec with each shape's count and amounts changed.
fn changed(spec: &GroupSpec, mut change: impl FnMut(&mut Shape) -> bool) -> GroupSpec {
    let mut bundles = Bundles::default();
    for mut shape in (0..spec.bundles.len()).map(|index| Shape::clone(spec.bundles.shape(index))) {
        if change(&mut shape) {
            bundles.push(shape, 1).unwrap();
        }
    }
    GroupSpec { bundles, ..spec.clone() }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn verdicts_and_advice_are_true(nodes in vec(any_node(), 1..5), running in vec(any_spec(), 0..3), spec in any_spec()) {
        let mut rig = cluster(&nodes);
        running.into_iter().for_each(|spec| _ = rig.create(spec));
        let plan = rig.plan(&spec);
        let mut now = machines(&rig.scheduler, rig.scheduler.groups(None).map(|group| &**group));
        let mut empty = machines(&rig.scheduler, [].into_iter());
        let expected = match (fits(&spec, &mut now), fits(&spec, &mut empty)) {
            (true, _) => Verdict::Fits,
            (_, true) => Verdict::NotNow,
            _ => Verdict::Never,
        };
        prop_assert_eq!(plan.explanation.verdict, expected);
        prop_assert_eq!(plan.explanation.reasons.is_empty(), expected == Verdict::Fits);
        let names_holders = plan.explanation.reasons.iter().any(|reason| matches!(reason, Reason::Occupied { .. }));
        prop_assert_eq!(names_holders, expected == Verdict::NotNow, "{}", plan.explanation);

        let room = if expected == Verdict::Never { &mut empty } else { &mut now };
        for reason in &plan.explanation.reasons {
            let works = match reason {
                Reason::Short { asked, available, .. } | Reason::ShortBeside { asked, available, .. } => asked > available,
                Reason::TryLooserRules { to, .. } => fits(&GroupSpec { layout: to.clone(), ..spec.clone() }, room),
                Reason::TryFewerBundles { shape, fit, .. } => {
                    let mut kept = 0..*fit;
                    fits(&changed(&spec, |other| shape.as_ref().is_some_and(|shape| **shape != *other) || kept.next().is_some()), room)
                }
                Reason::TrySmallerBundles { resource, fit, asked, .. } => {
                    let shrink = |shape: &mut Shape| {
                        if Total::from(shape.resources.get(resource)) == *asked {
                            shape.resources.set(resource, fit.clamped());
                        }
                        true
                    };
                    fits(&changed(&spec, shrink), room)
                }
                Reason::TryMoreNodes { count, like, .. } => {
                    let node = rig.scheduler.node(like).unwrap().node;
                    fits(&spec, &mut [room.clone(), vec![Machine::new(&node.resources, &node.labels); *count as usize]].concat())
                }
                Reason::TryLargerNodes { count, resources } => rig.scheduler.nodes(None).any(|beside| {
                    fits(&spec, &mut [room.clone(), vec![Machine::new(resources, &beside.node.labels); *count as usize]].concat())
                }),
                _ => true,
            };
            prop_assert!(works, "untrue: {}", reason);
        }

        let id = rig.create(spec);
        if expected == Verdict::Fits {
            prop_assert_eq!(&*rig.scheduler.group(id).unwrap().seats, &plan.seats[..], "create differs from plan");
        }
    }

    #[test]
    fn no_eviction_is_needless(nodes in vec(any_node(), 1..5), running in vec((any_spec(), 0..3), 1..10), spec in any_spec()) {
        let mut rig = cluster(&nodes);
        for (spec, priority) in running {
            rig.create(GroupSpec { priority, preemptible: priority < 2, timeout: Some(secs(0)), ..spec });
        }
        let evicts = rig.plan(&GroupSpec { priority: 2, ..spec.clone() });
        let fits_without = |gone: &dyn Fn(&Group) -> bool| {
            fits(&spec, &mut machines(&rig.scheduler, rig.scheduler.groups(None).map(|group| &**group).filter(|group| !gone(group))))
        };
        prop_assert_eq!(evicts.explanation.verdict == Verdict::Fits, fits_without(&|group| group.spec.preemptible));
        let evicted = |group: &Group| evicts.evicts.contains(&group.name());
        for spared in &evicts.evicts {
            prop_assert!(fits_without(&evicted) && rig.scheduler.group(spared.id).unwrap().spec.preemptible);
            prop_assert!(!fits_without(&|group| evicted(group) && group.id != spared.id), "{} could stay", spared);
        }
    }

    #[test]
    fn the_order_in_which_nodes_joined_does_not_matter(nodes in vec(any_node(), 1..8), specs in vec(any_spec(), 1..6)) {
        let (mut forward, mut backward) = (cluster(&nodes), Rig::new(""));
        nodes.iter().enumerate().rev().for_each(|(number, text)| backward.report(node(&format!("n{number}"), text)));
        for spec in specs {
            prop_assert_eq!(forward.plan(&spec), backward.plan(&spec));
            forward.create(spec.clone());
            backward.create(spec);
        }
    }
}

#[test]
fn a_search_that_fails_is_followed_by_the_next() {
    let mut rig = Rig::new("a memory=2003001; b memory=2003001");
    // Just enough in sum, and too many shapes to search in line.
    let shapes: Vec<_> = (1..=2001).map(|bytes| format!("memory={}", 2 * bytes)).collect();
    let id = rig.scheduler.create_group(group("g", &shapes.join(";")).into(), Origin::default()).unwrap().id;
    let failed = rig.scheduler.take_searches().pop().unwrap();
    rig.scheduler.finish_search(failed.give_up());
    assert_eq!(rig.scheduler.take_searches().len(), 1);
    assert!(rig.scheduler.group(id).unwrap().state.is_waiting());
}
