//! The nodes, the groups, and what is in place before the clock starts.

use std::{iter, sync::Arc, time::Duration};

use anyhow::ensure;
use itertools::Itertools;
use stook_api::v1::{self, Bundle, GroupSpec, GroupState, NodeReport};
use stook_client::Client;
use stook_core::{Amount, limits};
use stook_sim::Action;

use super::{Args, busy, report::Setting};
use crate::{
    exit::bad_input,
    files,
    flags::{self, Pairs},
    render,
};

const MOST_CALLERS: u32 = 256;
/// Each node has one, and all are taken, so that a backlog waits on the very nodes where the load comes and goes.
const SLOT: &str = "bench-slot";

pub struct Scene {
    pub nodes: Vec<NodeReport>,
    pub mix: Arc<[GroupSpec]>,
}

pub fn pairs<const N: usize>(pairs: [(&str, String); N]) -> Pairs {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

pub fn group(resources: Pairs, count: u32) -> GroupSpec {
    GroupSpec { bundles: vec![Bundle { resources, count: Some(count), ..Default::default() }], ..Default::default() }
}

fn team(number: u32, args: &Args) -> String {
    args.namespaces.map(|count| format!("team-{}", number % count)).unwrap_or_default()
}

/// A number below `bound` that looks random, and is the same in every run.
pub fn scattered(index: u32, salt: u64, bound: u32) -> u32 {
    let mixed = (u64::from(index) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(2 * salt + 1));
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32 % bound
}

fn generated_node(index: u32, args: &Args) -> NodeReport {
    let mut node = NodeReport {
        name: format!("node-{index}"),
        resources: pairs([("CPU", "64".into())]),
        labels: pairs([("rack", format!("r{}", index / 20)), ("zone", format!("z{}", index / 1000))]),
        ..Default::default()
    };
    if args.nodes > 8 {
        let (cpus, gpus) =
            [(32, 0), (64, 0), (96, 0), (64, 2), (96, 4), (96, 8), (128, 8)][scattered(index, 0, 7) as usize];
        node.resources =
            pairs([("CPU", cpus.to_string()), ("GPU", gpus.to_string()), ("memory", format!("{}GiB", 8 * cpus))]);
        if args.fill.is_none() {
            let busy = scattered(index, 1, cpus * 9 / 10);
            node.used = pairs([("CPU", busy.to_string()), ("memory", format!("{}GiB", 4 * busy))]);
        }
    }
    node
}

fn mix(args: &Args) -> anyhow::Result<Vec<GroupSpec>> {
    let Some(path) = &args.groups.workload else {
        let mut spec = group(args.groups.resources.clone(), args.bundles);
        spec.bundles[0].selector = args.groups.selector.clone().unwrap_or_default();
        return Ok(vec![spec]);
    };
    let specs = files::workload(path)?.steps.into_iter().filter_map(|step| match step.action {
        Action::Create { spec, .. } => Some(stook_wire::show::group_spec(&spec)),
        _ => None,
    });
    // What would end a group early, or evict another, would spoil the count.
    let plain = |spec| GroupSpec {
        name: String::new(),
        timeout: None,
        max_runtime: None,
        keep_alive: None,
        preemptible: false,
        ..spec
    };
    Ok(specs.map(plain).collect())
}

/// How much of `resource` the groups ask for on average.
fn mean_ask(groups: &[GroupSpec], resource: &str) -> f64 {
    let asks = groups.iter().flat_map(|group| &group.bundles).filter_map(|bundle| {
        Some(render::total(resource, bundle.resources.get(resource)?).as_f64() * f64::from(bundle.count.unwrap_or(1)))
    });
    asks.sum::<f64>() / groups.len() as f64
}

impl Scene {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let mut nodes = match &args.cluster {
            Some(path) => files::cluster(path)?.wire_reports(),
            None if args.busy => (0..args.nodes).map(busy::node).collect(),
            None => (0..args.nodes).map(|index| generated_node(index, args)).collect(),
        };
        for node in nodes.iter_mut().filter(|_| args.waiting > 0) {
            node.resources.insert(SLOT.into(), "1".into());
        }
        let canonical = |mut spec| {
            args.groups.layout.clone().amend(&mut spec)?;
            stook_wire::parse::group_spec(&spec).map(|checked| stook_wire::show::group_spec(&checked))
        };
        let mix: Arc<[_]> = mix(args)?.into_iter().map(canonical).try_collect()?;
        if nodes.is_empty() || mix.is_empty() {
            return Err(bad_input("the cluster needs a node, and the workload a `create` line"));
        }
        let spread = |count: u32| {
            let specs = mix.iter().cycle().take(mix.len().max(count as usize)).zip(0..);
            specs.map(|(spec, number)| GroupSpec { namespace: team(number, args), ..spec.clone() }).collect()
        };
        Ok(Self { nodes, mix: args.namespaces.map_or(mix.clone(), spread) })
    }

    pub async fn set_up(&self, client: &Client, args: &Args) -> anyhow::Result<()> {
        let count = |status: v1::Status| status.active.values().chain(status.idle.values()).sum::<u32>() as usize;
        while count(client.status().await?) < self.nodes.len() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if let Some(percent) = args.fill {
            self.fill(client, percent, args.groups.workload.is_some()).await?;
        }
        let (count, [cpus, _]) = (args.namespaces.unwrap_or(0), room(&client.status().await?, "CPU"));
        for number in 0..count {
            let guarantee = pairs([("CPU", format!("{:.4}", cpus / 2.0 / f64::from(count)))]);
            let weight = Some(f64::from(1 + number % 4));
            client
                .set_namespace(&v1::Namespace { name: team(number, args), guarantee, weight, ..Default::default() })
                .await?;
        }
        if args.waiting > 0 {
            self.queue_backlog(client, args).await?;
        }
        Ok(())
    }

    /// Reserves with a workload's own groups, or else with bundles of several sizes all over the cluster.
    async fn fill(&self, client: &Client, percent: u32, with_mix: bool) -> anyhow::Result<()> {
        let resource = if mean_ask(&self.mix, "GPU") > 0.0 { "GPU" } else { "CPU" };
        let sizes = if resource == "GPU" { ["2", "0.5", "1", "0.25"] } else { ["16", "3", "8", "1"] };
        let spread = |size: &str| GroupSpec {
            strategy: v1::Strategy::Spread.into(),
            ..group(pairs([(resource, size.into())]), (self.nodes.len() as u32 / 100).clamp(1, 64))
        };
        let fillers = if with_mix { self.mix.to_vec() } else { sizes.map(spread).into() };
        let ask = mean_ask(&fillers, resource);
        let mut fillers =
            fillers.into_iter().map(|spec| GroupSpec { timeout: Some(Default::default()), ..spec }).cycle();
        let mut misses = 0;
        loop {
            let [total, free] = room(&client.status().await?, resource);
            let missing = free - total * f64::from(100 - percent) / 100.0;
            if missing <= 0.0 {
                return Ok(());
            }
            let full = 100.0 * (1.0 - free / total);
            ensure!(misses < 1000, "no more groups fit once {full:.1}% of the {resource} is taken; lower --fill");
            let count = (missing / ask / 2.0).clamp(1.0, 10_000.0) as usize;
            for group in client.create_groups(fillers.by_ref().take(count).collect()).await {
                misses = if group?.state() == GroupState::Created && ask > 0.0 { 0 } else { misses + 1 };
            }
        }
    }

    /// A sixth of the shapes ask for more than a whole slot, and so can never fit.
    async fn queue_backlog(&self, client: &Client, args: &Args) -> anyhow::Result<()> {
        for nodes in self.nodes.chunks(limits::BUNDLES_PER_GROUP as usize) {
            let holder = client.create_group(group(pairs([(SLOT, "1".into())]), nodes.len() as u32)).await?;
            ensure!(holder.state() == GroupState::Created, "the backlog could not be set up: {}", holder.explanation);
        }
        let mut shapes = (1..=1000).cycle().zip(0..).map(|(step, number)| {
            let mut resources = self.mix[0].bundles[0].resources.clone();
            resources.insert(SLOT.into(), Amount(12 * step).to_string());
            GroupSpec { namespace: team(scattered(number, 2, u32::MAX), args), ..group(resources, 1) }
        });
        let count = args.waiting;
        for size in iter::repeat_n(10_000, count as usize / 10_000).chain([count as usize % 10_000]) {
            let queued = client.create_groups(shapes.by_ref().take(size).collect()).await;
            queued.into_iter().try_for_each(|group| group.map(drop))?;
        }
        Ok(())
    }

    /// As many callers as leave a fifth of the free room free.
    pub fn roomy_concurrency(&self, status: &v1::Status, batch: Option<u32>) -> u32 {
        let batch = batch.unwrap_or(1);
        let asked = self.mix.iter().flat_map(|spec| &spec.bundles).flat_map(|bundle| bundle.resources.keys()).unique();
        let fitting = asked.map(|name| (0.8 * room(status, name)[1] / mean_ask(&self.mix, name)) as u32 / batch);
        // Batches keep the server busy with fewer callers.
        fitting.chain([(MOST_CALLERS / batch).max(4)]).min().unwrap_or(1).max(1)
    }

    pub fn setting(&self, args: &Args, concurrency: u32) -> Setting {
        let bundles = self.mix.iter().flat_map(|spec| &spec.bundles).map(|bundle| f64::from(bundle.count.unwrap_or(1)));
        Setting {
            nodes: self.nodes.len(),
            bundles: bundles.sum::<f64>() / self.mix.len() as f64,
            strategy: self.mix.iter().map(|spec| render::strategy(spec.strategy())).unique().join(", "),
            policy: flags::policy_name(args.policy),
            store: if args.store.is_some() { "etcd" } else { "redb" },
            concurrency,
            batch: args.batch,
            fill: args.fill,
            waiting: args.waiting,
            namespaces: args.namespaces,
        }
    }
}

/// The cluster's total of a resource, and what is free.
fn room(status: &v1::Status, resource: &str) -> [f64; 2] {
    let usage = status.usage.iter().find(|usage| usage.resource == resource);
    usage.map_or([0.0; 2], |usage| [&usage.total, &usage.free].map(|text| render::total(resource, text).as_f64()))
}
