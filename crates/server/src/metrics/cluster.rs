//! The cluster as it stands.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use itertools::Itertools;
use prometheus_client::{
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use stook_core::{GpuHealth, NodeView, Resource, ShareView, Total, Totals, Usage, Verdict};

use crate::engine::Figures;

/// Users choose these names, and some give each node a resource or a type of its own.
const CUSTOM_RESOURCES: usize = 32;
const NODE_TYPES: usize = 64;
const QUOTAS: usize = 512;
const SHARES: usize = 256;
const RESOURCES_OF_A_SHARE: usize = 8;

pub struct Cluster {
    pub figures: Figures,
    pub nodes: Arc<Vec<NodeView>>,
}

impl Cluster {
    pub(super) fn register(&self, registry: &mut Registry) {
        let omitted = [
            (["node_types"], self.register_nodes(registry)),
            (["resources"], self.register_resources(registry)),
            (["quotas"], self.register_quotas(registry)),
            (["shares"], self.register_shares(registry)),
        ];
        let rows = omitted.map(|(kind, count)| (kind, count as f64));
        gauges(registry, "omitted", "Names left out to bound the number of series", ["kind"], rows);
        self.register_groups(registry);
        self.register_jobs(registry);
    }

    fn register_jobs(&self, registry: &mut Registry) {
        let jobs = self.figures.jobs;
        let rows = [(["waiting"], jobs.waiting.into()), (["running"], jobs.running.into())];
        gauges(registry, "jobs", "Jobs that have not ended, those that arrays have issued too", ["state"], rows);
        registry.register("job_arrays", "Arrays that have not ended", ConstGauge::new(jobs.arrays));
        let live = self.nodes.iter().filter(|view| view.node.loss.is_none());
        let troubled = live.filter_map(|view| view.node.runner.as_ref()).counts_by(|runner| runner.trouble().is_some());
        let rows = [("ready", false), ("troubled", true)]
            .map(|(state, key)| ([state], troubled.get(&key).copied().unwrap_or_default() as f64));
        gauges(registry, "job_nodes", "Nodes whose agents run jobs, by whether they take new ones", ["state"], rows);
    }

    /// Like the next three, returns how many names it left out.
    fn register_nodes(&self, registry: &mut Registry) -> usize {
        let status = &self.figures.status;
        let mut types = BTreeMap::<&str, [u64; 4]>::new();
        for view in self.nodes.iter() {
            let state = if view.node.loss.is_some() { 3 } else { usize::from(view.idle_since.is_some()) };
            types.entry(&view.node.node_type).or_default()[state] += 1;
        }
        for batch in &status.pending {
            types.entry(&batch.node_type).or_default()[2] += u64::from(batch.count);
        }
        let states = || ["active", "idle", "pending", "lost"].into_iter().enumerate();
        let rows = states().map(|(at, state)| ([state], types.values().map(|counts| counts[at]).sum::<u64>() as f64));
        gauges(registry, "nodes", "Nodes by state", ["state"], rows);
        let (types, omitted) = largest(types, NODE_TYPES, |(_, counts)| counts.iter().sum::<u64>());
        let rows = types.iter().flat_map(|(name, n)| states().map(|(at, state)| ([*name, state], n[at] as f64)));
        gauges(registry, "type_nodes", "Nodes by type and state", ["type", "state"], rows);

        let live = || self.nodes.iter().filter(|view| view.node.loss.is_none());
        let failed_gpus = live().flat_map(|view| &view.node.gpus).filter(|gpu| gpu.health != GpuHealth::Healthy);
        for (name, help, value) in [
            ("silent_nodes", "Nodes that miss heartbeats and are not yet lost", status.silent_count),
            ("drained_nodes", "Nodes that are drained", status.drained_count),
            (
                "failed_gpus",
                "Suspect, unhealthy or missing GPUs on nodes that are not lost",
                failed_gpus.count() as u32,
            ),
            ("leases", "Leases", live().map(|view| view.lease_count).sum()),
            (
                "losses_suspended",
                "1 while too many nodes are silent to declare any lost",
                self.figures.losses_suspended.into(),
            ),
            ("autoscaler_connected", "1 while an autoscaler is connected", status.autoscaler_connected.into()),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        omitted
    }

    fn register_resources(&self, registry: &mut Registry) -> usize {
        let (custom, built_in): (Vec<_>, Vec<_>) =
            self.figures.status.usage.iter().partition(|(resource, _)| matches!(resource, Resource::Custom(_)));
        let (custom, omitted) = largest(custom, CUSTOM_RESOURCES, |(_, usage)| usage.total);
        let mut figure = |name: &str, help: &str, read: fn(&Usage) -> Total| {
            let rows = built_in.iter().chain(&custom).map(|(name, usage)| ([name.name()], read(usage).as_f64()));
            gauges(registry, &format!("resource_{name}"), help, ["resource"], rows);
        };
        figure("capacity", "What the nodes that are not lost have", |usage| usage.total);
        figure("used", "Real use, inside groups and outside them", |usage| usage.used);
        figure("reserved", "Reserved by groups, used or not", |usage| usage.reserved);
        figure("used_in_groups", "The part of what is reserved that is used", |usage| usage.used_in_groups);
        figure("free", "What a new group could reserve", |usage| usage.free);
        figure("stranded", "The part of free GPU that recent requests cannot use", |usage| usage.stranded);
        omitted
    }

    fn register_quotas(&self, registry: &mut Registry) -> usize {
        let quotas = self.figures.status.namespaces.iter().flat_map(|view| {
            let quotas = view.namespace.quota.0.iter().zip(&view.reserved);
            quotas.map(|((resource, most), reserved)| ([view.namespace.name.as_str(), resource.name()], most, reserved))
        });
        // `namespace` would clash with the label that Prometheus adds on Kubernetes.
        let (keys, kept) = (["group_namespace", "resource"], quotas.clone().take(QUOTAS));
        let rows = kept.clone().map(|(labels, most, _)| (labels, most.as_f64()));
        gauges(registry, "quota_limit", "The most that a namespace may reserve", keys, rows);
        let rows = kept.map(|(labels, _, reserved)| (labels, reserved.as_f64()));
        gauges(registry, "quota_reserved", "What a namespace with a quota reserves", keys, rows);
        quotas.count().saturating_sub(QUOTAS)
    }

    fn register_shares(&self, registry: &mut Registry) -> usize {
        let all = &self.figures.shares;
        let size = |view: &&ShareView| (view.fairness.had.to_bits(), view.waiting_groups, view.weight);
        let (views, omitted) = largest(&all.namespaces, SHARES, size);
        let mut figure = |name: &str, help: &str, read: fn(&ShareView) -> f64| {
            let rows = views.iter().map(|view| ([view.namespace.as_str()], read(view)));
            gauges(registry, &format!("share_{name}"), help, ["group_namespace"], rows);
        };
        figure("due_ratio", "A namespace's part of the weights of those that compete", |view| view.fairness.share);
        figure("had_ratio", "A namespace's part of their recent use", |view| view.fairness.had);
        figure("waiting_groups", "A namespace's waiting groups", |view| view.waiting_groups.into());
        let mut amounts = |name: &str, help: &str, read: fn(&ShareView) -> &Totals| {
            let rows = views.iter().flat_map(|view| {
                // A waiting group can ask for any word.
                let known = |resource: &Resource| {
                    self.figures.status.usage.binary_search_by(|(other, _)| other.cmp(resource)).is_ok()
                };
                let amounts = read(view).iter().filter(move |(resource, _)| known(resource));
                let amounts = amounts.sorted_by_key(|(resource, _)| matches!(resource, Resource::Custom(_)));
                let row = |(resource, amount): (&'_ Resource, Total)| (resource.clone(), amount.as_f64());
                amounts
                    .take(RESOURCES_OF_A_SHARE)
                    .map(row)
                    .map(|(resource, amount)| (&view.namespace, resource, amount))
            });
            let rows = rows.collect_vec();
            let rows =
                rows.iter().map(|(namespace, resource, amount)| ([namespace.as_str(), resource.name()], *amount));
            gauges(registry, &format!("share_{name}"), help, ["group_namespace", "resource"], rows);
        };
        amounts("guaranteed", "A namespace's guarantee, after any scaling", |view| &view.guaranteed);
        amounts("held", "What a namespace holds", |view| &view.held);
        amounts("borrowed", "What a namespace holds beyond its guarantee", |view| &view.borrowed);
        amounts("waiting", "What a namespace's waiting groups lack", |view| &view.waiting);
        let help = "Resources whose guarantees add up to more than the cluster has";
        registry.register("scaled_guarantees", help, ConstGauge::new(all.scaled.len() as i64));
        omitted
    }

    fn register_groups(&self, registry: &mut Registry) {
        let status = &self.figures.status;
        let count = |broken| self.figures.backlog.iter().filter(|b| b.broken == broken).map(|b| b.groups as f64).sum();
        let rows =
            [(["pending"], count(false)), (["rescheduling"], count(true)), (["created"], status.placed_count.into())];
        gauges(registry, "groups", "Groups that are not removed, by state", ["state"], rows);

        let verdicts = [("not_now", Verdict::NotNow), ("never", Verdict::Never), ("undecided", Verdict::Undecided)];
        let with = |verdict| self.figures.backlog.iter().filter(move |backlog| backlog.verdict == verdict);
        let rows = verdicts.map(|(label, verdict)| ([label], with(verdict).map(|b| b.groups as f64).sum()));
        gauges(registry, "waiting_groups", "Waiting groups by verdict", ["verdict"], rows);
        let longest = |verdict| with(verdict).map(|backlog| status.time.since(backlog.since)).max();
        let rows = verdicts.map(|(label, verdict)| ([label], longest(verdict).unwrap_or_default().as_secs_f64()));
        gauges(registry, "longest_wait_seconds", "The longest wait that is still going on", ["verdict"], rows);
        let unused = ConstGauge::new(status.unused.count as i64);
        registry.register("unused_groups", "Groups that have been reserved but unused for an hour", unused);
    }
}

fn gauges<'a, const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    keys: [&'static str; N],
    rows: impl IntoIterator<Item = ([&'a str; N], f64)>,
) {
    let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
    for (values, figure) in rows {
        // An empty sum of floats is -0.
        family.get_or_create(&keys.into_iter().zip(values.map(String::from)).collect()).set(figure + 0.0);
    }
    registry.register(name, help, family);
}

/// At most `most` items, and how many were dropped. Items that tie at the cut all go, so that of a thousand equal
/// ones no arbitrary few come and go as series.
fn largest<T, K: Ord>(items: impl IntoIterator<Item = T>, most: usize, size: impl Fn(&T) -> K) -> (Vec<T>, usize) {
    let mut items = items.into_iter().sorted_by_key(|item| Reverse(size(item))).collect_vec();
    let (all, cut) = (items.len(), items.get(most).map(&size));
    items.retain(|item| cut.as_ref().is_none_or(|cut| size(item) > *cut));
    let dropped = all - items.len();
    (items, dropped)
}
