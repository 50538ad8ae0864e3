//! Random small cases, and an answer to them by trying everything. It shares no code with placement.

use std::collections::HashMap;

use proptest::{collection::vec, option, prelude::*, sample::select, strategy::Strategy as Arbitrary};
use stook_core::{Strategy, *};

use crate::rig::*;

pub fn any_node() -> impl Arbitrary<Value = String> {
    let labels = (select(&["rack:a", "rack:b", "rack:c", ""]), select(&["zone:1", "zone:2"]));
    (1..9, select(&[0, 0, 1, 2]), 0..3, labels)
        .prop_map(|(cpu, gpu, disk, (rack, zone))| format!("CPU={cpu} GPU={gpu} disk={disk} {rack} {zone}"))
}

pub fn any_spec() -> impl Arbitrary<Value = GroupSpec> {
    let extra = select(&["", "", "", "", "GPU=1", "GPU=0.5", "GPU=0.3", "GPU=0.7", "disk=1"]);
    let bundle = (1..5, extra, select(&["", "", "", "", "rack:!a", "zone:1"]), select(&[1, 1, 2]));
    let bundle = bundle.prop_map(|(cpu, extra, selector, count)| format!("CPU={cpu} {extra} {selector} x{count}"));
    let strategy =
        select(&[Strategy::Pack, Strategy::Pack, Strategy::Spread, Strategy::StrictPack, Strategy::StrictSpread]);
    let label = |name: &'static str| option::weighted(0.2, Just(Name::from(name)));
    (vec(bundle, 1..4), strategy, label("zone"), label("rack"), label("rack")).prop_map(
        |(list, strategy, within, wish, across)| {
            let across = across.filter(|_| matches!(strategy, Strategy::Spread | Strategy::StrictSpread));
            let layout = Layout { strategy, within, prefer_within: wish.into_iter().collect(), across };
            GroupSpec { layout, ..group("", &list.join(";")) }
        },
    )
}

#[derive(Clone)]
pub struct Machine {
    labels: Labels,
    free: HashMap<Resource, i64>,
    gpus: Vec<i64>,
}

impl Machine {
    pub fn new(resources: &Resources, labels: &Labels) -> Self {
        let free = resources.iter().map(|(resource, amount)| (resource.clone(), amount.0)).collect();
        Self { labels: labels.clone(), free, gpus: vec![ONE; (resources.gpu().0 / ONE) as usize] }
    }

    /// Returns whether nothing is overbooked afterwards.
    fn add(&mut self, shape: &Shape, gpus: Devices, sign: i64) -> bool {
        shape
            .resources
            .iter()
            .for_each(|(resource, amount)| *self.free.entry(resource.clone()).or_default() += sign * amount.0);
        gpus.iter().for_each(|device| self.gpus[device] += sign * shape.resources.gpu().0.min(ONE));
        self.free.values().chain(&self.gpus).all(|free| *free >= 0)
    }
}

/// The nodes that take bundles, less what `groups` have on them.
pub fn machines<'a>(scheduler: &Scheduler, groups: impl Iterator<Item = &'a Group>) -> Vec<Machine> {
    let nodes: Vec<_> = scheduler
        .nodes(None)
        .map(|view| view.node)
        .filter(|node| node.loss.is_none() && node.drain.is_none())
        .collect();
    let mut machines: Vec<_> = nodes.iter().map(|node| Machine::new(&node.resources, &node.labels)).collect();
    for group in groups {
        for (seat, index) in group.seats.iter().zip(0..) {
            if let Some(position) = nodes.iter().position(|node| seat.host.as_ref() == Some(&node.host)) {
                assert!(machines[position].add(group.spec.bundles.shape(index), seat.gpus, -1));
            }
        }
    }
    machines
}

pub fn fits(spec: &GroupSpec, machines: &mut [Machine]) -> bool {
    all_fit(&[spec], machines)
}

/// Whether the groups fit at one time.
pub fn all_fit(specs: &[&GroupSpec], machines: &mut [Machine]) -> bool {
    specs.is_empty() || extend(specs, machines, &mut Vec::new())
}

fn extend(specs: &[&GroupSpec], machines: &mut [Machine], chosen: &mut Vec<usize>) -> bool {
    let spec = specs[0];
    if chosen.len() == spec.bundles.len() as usize {
        return all_fit(&specs[1..], machines);
    }
    let (shape, layout) = (spec.bundles.shape(chosen.len() as u32), &spec.layout);
    (0..machines.len()).any(|next| {
        let value = |machine: usize, label: &Name| machines[machine].labels.get(label);
        let labelled = layout.within.iter().chain(&layout.across).all(|label| value(next, label).is_some());
        let suits = chosen.iter().all(|&other| {
            layout.within.iter().all(|label| value(other, label) == value(next, label))
                && match layout.strategy {
                    Strategy::StrictPack => other == next,
                    Strategy::StrictSpread => {
                        other != next && layout.across.iter().all(|label| value(other, label) != value(next, label))
                    }
                    _ => true,
                }
        });
        if !(labelled && suits && shape.selector.matches(&machines[next].labels)) {
            return false;
        }
        let sets = (0..1 << machines[next].gpus.len()).map(Devices::from_bits);
        sets.filter(|gpus| gpus.len() as i64 == (shape.resources.gpu().0 + ONE - 1) / ONE).any(|gpus| {
            chosen.push(next);
            let found = machines[next].add(shape, gpus, -1) && extend(specs, machines, chosen);
            machines[next].add(shape, gpus, 1);
            chosen.pop();
            found
        })
    })
}
