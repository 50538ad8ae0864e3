//! The figures by which a simulation is judged.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use itertools::Itertools;
use serde::Serialize;
use stook_core::{Name, Resource, Time, Total, limits};

use crate::{
    Replay, ReplayedGroup,
    timeline::{FOLLOWED, GPU},
};

#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// The second at which the simulation ended.
    pub ended: f64,
    pub groups: usize,
    /// Placed at least once.
    pub started: usize,
    /// Removed without having been placed.
    pub given_up: usize,
    /// At the end, broken groups included.
    pub waiting: usize,
    pub utilisation: Vec<Utilisation>,
    /// At the end: what is free, and the part of it that recent requests cannot use.
    pub free_gpu: f64,
    pub stranded_gpu: f64,
    /// The same part over time, as a share of all GPU.
    pub mean_stranded_gpu_percent: f64,
    /// For all groups that started, and then for each class of size that has any.
    pub waits: Vec<Waits>,
    /// The same for the `real_wait` of the groups that have one, whether or not they started here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub real_waits: Vec<Waits>,
    /// Those that have groups, by name.
    pub namespaces: Vec<NamespaceSummary>,
}

#[derive(Debug, Clone, Serialize)]
pub struct NamespaceSummary {
    pub namespace: String,
    pub weight: f64,
    pub groups: usize,
    pub started: usize,
    pub waiting: usize,
    pub evictions: u32,
    /// By resource, over every placement.
    pub reserved_seconds: BTreeMap<String, f64>,
    /// Its part of what all have reserved of the first resource of `utilisation`.
    pub share_percent: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Waits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_waits: Option<Waits>,
}

/// The share of a resource that was reserved, from the workload's first step on.
#[derive(Debug, Clone, Serialize)]
pub struct Utilisation {
    pub resource: String,
    pub mean_percent: f64,
    pub peak_percent: f64,
    pub final_percent: f64,
}

/// Seconds from creation to the first placement, for groups of `least_bundles` to `most_bundles`.
#[derive(Debug, Clone, Serialize)]
pub struct Waits {
    pub least_bundles: u32,
    pub most_bundles: u32,
    pub groups: usize,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub longest: f64,
}

const LARGEST: u32 = limits::BUNDLES_PER_GROUP as u32;
const SIZES: [RangeInclusive<u32>; 4] = [1..=LARGEST, 1..=1, 2..=8, 9..=LARGEST];

impl Replay {
    pub fn summary(&mut self) -> Summary {
        let gpu = self.scheduler.usage(&Resource::Gpu);
        let (groups, timeline) = (self.groups(), &self.timeline);
        let utilisation = timeline.resources().map(|resource| Utilisation {
            resource: FOLLOWED[resource].to_string(),
            mean_percent: timeline.mean(resource).percent(),
            peak_percent: timeline.samples.iter().map(|sample| sample.levels[resource].percent()).fold(0.0, f64::max),
            final_percent: timeline.last(resource).percent(),
        });
        Summary {
            ended: self.scheduler.now().since(Time::default()).as_secs_f64(),
            groups: groups.len(),
            started: groups.iter().filter(|replayed| replayed.started.is_some()).count(),
            given_up: groups.iter().filter(|it| it.started.is_none() && it.group.state.is_removed()).count(),
            waiting: self.scheduler.waiting_count(),
            utilisation: utilisation.collect(),
            free_gpu: gpu.free.as_f64(),
            stranded_gpu: gpu.stranded.as_f64(),
            mean_stranded_gpu_percent: timeline.mean(GPU).stranded_percent(),
            waits: by_size(groups, SIMULATED),
            real_waits: by_size(groups, REAL),
            namespaces: self.by_namespace(),
        }
    }

    fn by_namespace(&self) -> Vec<NamespaceSummary> {
        let (now, resources) = (self.scheduler.now(), self.timeline.resources().collect_vec());
        let reserved = |replayed: &ReplayedGroup, resource: usize| replayed.reserved_seconds(now)[resource];
        let leading = resources.first().copied().unwrap_or(GPU);
        let of_all: f64 = self.groups().iter().map(|replayed| reserved(replayed, leading)).sum();
        let namespaces = self.groups().iter().into_group_map_by(|replayed| &replayed.group.spec.namespace);
        let summary = |(namespace, groups): (&Name, Vec<&ReplayedGroup>)| {
            let groups = groups.iter().copied();
            let seconds = |resource: usize| groups.clone().map(|replayed| reserved(replayed, resource)).sum::<f64>();
            NamespaceSummary {
                weight: Total::from(self.scheduler.namespace(namespace).weight).as_f64(),
                namespace: namespace.to_string(),
                groups: groups.len(),
                started: groups.clone().filter(|replayed| replayed.started.is_some()).count(),
                waiting: groups.clone().filter(|replayed| replayed.group.state.is_waiting()).count(),
                evictions: groups.clone().map(|replayed| replayed.evictions).sum(),
                reserved_seconds: resources.iter().map(|at| (FOLLOWED[*at].to_string(), seconds(*at))).collect(),
                share_percent: if of_all > 0.0 { 100.0 * seconds(leading) / of_all } else { 0.0 },
                waits: waits(groups.clone(), 1..=LARGEST, SIMULATED),
                real_waits: waits(groups.clone(), 1..=LARGEST, REAL),
            }
        };
        namespaces.into_iter().sorted_unstable_by_key(|(namespace, _)| *namespace).map(summary).collect()
    }
}

type Wait = fn(&ReplayedGroup) -> Option<Duration>;

const SIMULATED: Wait = |replayed| Some(replayed.started?.since(replayed.group.created_at));
const REAL: Wait = |replayed| replayed.real_wait;

fn by_size(groups: &[ReplayedGroup], wait: Wait) -> Vec<Waits> {
    SIZES.into_iter().filter_map(|sizes| waits(groups.iter(), sizes, wait)).collect()
}

/// By the nearest rank.
pub fn percentile<T: Copy + Default>(sorted: &[T], percent: usize) -> T {
    sorted[..(sorted.len() * percent).div_ceil(100)].last().copied().unwrap_or_default()
}

fn waits<'a>(groups: impl Iterator<Item = &'a ReplayedGroup>, sizes: RangeInclusive<u32>, wait: Wait) -> Option<Waits> {
    let of_size = groups.filter(|replayed| sizes.contains(&replayed.group.spec.bundles.len()));
    let waits = of_size.filter_map(wait).sorted_unstable().collect_vec();
    let longest = waits.last()?.as_secs_f64();
    let percentile = |percent| percentile(&waits, percent).as_secs_f64();
    Some(Waits {
        least_bundles: *sizes.start(),
        most_bundles: *sizes.end(),
        groups: waits.len(),
        mean: waits.iter().sum::<Duration>().as_secs_f64() / waits.len() as f64,
        p50: percentile(50),
        p90: percentile(90),
        p99: percentile(99),
        longest,
    })
}
