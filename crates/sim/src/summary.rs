//! The figures by which a simulation is judged.

use std::{ops::RangeInclusive, time::Duration};

use itertools::Itertools;
use serde::Serialize;
use stook_core::{Resource, Time, limits};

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
            waits: by_size(groups, |it| Some(it.started?.since(it.group.created_at))),
            real_waits: by_size(groups, |it| it.real_wait),
        }
    }
}

type Wait = fn(&ReplayedGroup) -> Option<Duration>;

fn by_size(groups: &[ReplayedGroup], wait: Wait) -> Vec<Waits> {
    SIZES.into_iter().filter_map(|sizes| waits(groups, sizes, wait)).collect()
}

fn waits(groups: &[ReplayedGroup], sizes: RangeInclusive<u32>, wait: Wait) -> Option<Waits> {
    let of_size = groups.iter().filter(|replayed| sizes.contains(&replayed.group.spec.bundles.len()));
    let waits = of_size.filter_map(wait).sorted_unstable().collect_vec();
    let longest = waits.last()?.as_secs_f64();
    let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1].as_secs_f64();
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
