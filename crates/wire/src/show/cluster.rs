//! Nodes, namespaces, demand and the status.

use std::collections::BTreeMap;

use stook_api::v1;
use stook_core::{
    DemandView, Explanation, Gpu, GpuHealth, GpuUsage, HeldBundle, Labels, LossCause, Name, Namespace, NamespaceView,
    NodeBatch, NodeView, Quota, Resource, Status, Total, UnusedGroup, Usage,
};

use super::{amounts, bundle, bundles, devices, group_name, group_summary, strategy, text, time};

/// Without its `bundles`, `leases` and `held_for`.
pub fn node(view: &NodeView) -> v1::Node {
    let node = &view.node;
    let state = match (node.loss, view.idle_since) {
        (Some(_), _) => v1::NodeState::Lost,
        (None, Some(_)) => v1::NodeState::Idle,
        (None, None) => v1::NodeState::Active,
    };
    let figures = |device: usize| view.gpus.get(device).copied().unwrap_or_default();
    v1::Node {
        id: format!("{:016x}", node.id.0),
        name: text(node.name()),
        r#type: text(&node.node_type),
        address: text(&node.host.address),
        labels: labels(&node.labels),
        state: state.into(),
        silent: view.silent,
        reconnecting: view.reconnecting,
        drained: node.drain.is_some(),
        drain_deadline: node.drain_deadline().map(time),
        drain_reason: node.drain.as_ref().map(|drain| text(&drain.reason)).unwrap_or_default(),
        idle_since: view.idle_since.map(time),
        lost_at: node.loss.map(|loss| time(loss.at)),
        loss_cause: node.loss.map(|loss| loss_cause(loss.cause)).unwrap_or_default().into(),
        usage: view.usage.iter().map(usage).collect(),
        gpus: node.gpus.iter().enumerate().map(|(device, facts)| gpu(facts, figures(device))).collect(),
        bundle_count: view.bundle_count,
        lease_count: view.lease_count,
        bundles: Vec::new(),
        leases: Vec::new(),
        held_for: Vec::new(),
        runner: node.runner.as_deref().map(super::runner),
    }
}

pub(crate) fn labels(labels: &Labels) -> BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (text(key), text(value))).collect()
}

pub(super) fn loss_cause(cause: LossCause) -> v1::LossCause {
    match cause {
        LossCause::Silence => v1::LossCause::Silence,
        LossCause::DrainDeadline => v1::LossCause::DrainDeadline,
        LossCause::Forgotten => v1::LossCause::Forgotten,
        LossCause::GpuFailed => v1::LossCause::GpuFailed,
        LossCause::Shrunk => v1::LossCause::Shrunk,
        LossCause::Restart => v1::LossCause::Restart,
    }
}

fn usage((resource, usage): &(Resource, Usage)) -> v1::Usage {
    v1::Usage {
        resource: resource.to_string(),
        total: usage.total.to_string(),
        used: usage.used.to_string(),
        reserved: usage.reserved.to_string(),
        used_in_groups: usage.used_in_groups.to_string(),
        free: usage.free.to_string(),
        stranded: usage.stranded.to_string(),
    }
}

fn gpu(gpu: &Gpu, usage: GpuUsage) -> v1::Gpu {
    let health = match gpu.health {
        GpuHealth::Healthy => v1::GpuHealth::Healthy,
        GpuHealth::Suspect => v1::GpuHealth::Suspect,
        GpuHealth::Unhealthy => v1::GpuHealth::Unhealthy,
        GpuHealth::Missing => v1::GpuHealth::Missing,
    };
    v1::Gpu {
        uuid: text(&gpu.uuid),
        health: health.into(),
        problem: text(&gpu.problem),
        busy: usage.busy,
        used: usage.used.to_string(),
        reserved: usage.reserved.to_string(),
        free: usage.free.to_string(),
        stranded: usage.stranded.to_string(),
    }
}

pub fn held_bundle(held: &HeldBundle) -> v1::HeldBundle {
    v1::HeldBundle {
        group: Some(group_name(&held.group)),
        index: held.index,
        generation: held.generation,
        resources: amounts(held.shape.resources.iter()),
        gpus: devices(held.gpus),
        in_use: held.in_use,
    }
}

pub fn namespace(view: &NamespaceView) -> v1::Namespace {
    let NamespaceView { namespace, reserved, guaranteed } = view;
    let Namespace { name, quota, guarantee, weight, min_runtime, max_priority } = &**namespace;
    let set = |limits: &Quota| amounts(limits.0.iter().map(|(resource, amount)| (resource, *amount)));
    let beside = |limits: &Quota, figures: &[Total]| {
        amounts(limits.0.iter().zip(figures).map(|((resource, _), figure)| (resource, *figure)))
    };
    v1::Namespace {
        name: text(name),
        quota: set(quota),
        guarantee: set(guarantee),
        weight: Some(Total::from(*weight).as_f64()),
        min_runtime: (!min_runtime.is_zero()).then(|| (*min_runtime).into()),
        max_priority: *max_priority,
        reserved: beside(quota, reserved),
        guaranteed: beside(guarantee, guaranteed),
    }
}

pub fn demand(demand: &DemandView) -> v1::Demand {
    v1::Demand {
        bundles: demand.bundles.iter().map(|run| bundle(&run.shape, run.count)).collect(),
        strategy: strategy(demand.layout.strategy).into(),
        within: demand.layout.within.as_ref().map(text).unwrap_or_default(),
        across: demand.layout.across.as_ref().map(text).unwrap_or_default(),
        group_count: demand.group_count,
    }
}

pub fn pending_nodes(batch: &NodeBatch) -> v1::PendingNodes {
    let (name, resources) = (text(&batch.node_type), amounts(batch.resources.iter()));
    let cost = batch.cost.map(|cost| cost.to_string()).unwrap_or_default();
    let domain = batch.domain.as_ref().map(|domain| v1::WholeDomain { label: text(&domain.label), size: domain.size });
    let node_type = v1::NodeType { name, resources, labels: labels(&batch.labels), max_count: None, cost, domain };
    v1::PendingNodes { r#type: Some(node_type), count: batch.count }
}

pub fn counts(counts: &BTreeMap<Name, u32>) -> BTreeMap<String, u32> {
    counts.iter().map(|(name, count)| (text(name), *count)).collect()
}

/// `explanations` go with the first waiting groups, in order. What only a server knows is left empty.
pub fn status(status: &Status, explanations: &[Option<Explanation>]) -> v1::Status {
    let explanation = |position: usize| explanations.get(position).and_then(Option::as_ref);
    let waiting = status.waiting.first.iter().enumerate();
    v1::Status {
        time: Some(time(status.time)),
        active: counts(&status.active),
        idle: counts(&status.idle),
        pending: status.pending.iter().map(pending_nodes).collect(),
        recent_failures: status.recent_failures.first.iter().map(node).collect(),
        recent_failure_count: status.recent_failures.count as u32,
        usage: status.usage.iter().map(usage).collect(),
        constraints: bundles(&status.constraints),
        demands: status.demands.iter().map(demand).collect(),
        waiting: waiting.map(|(position, group)| group_summary(group, explanation(position))).collect(),
        waiting_count: status.waiting.count as u32,
        placed_count: status.placed_count,
        unused: status.unused.first.iter().map(unused_group).collect(),
        unused_count: status.unused.count as u32,
        namespaces: status.namespaces.iter().map(namespace).collect(),
        silent_count: status.silent_count,
        reconnecting_count: status.reconnecting_count,
        drained_count: status.drained_count,
        tainted_count: status.tainted_count,
        autoscaler_connected: status.autoscaler_connected,
        ..Default::default()
    }
}

fn unused_group(unused: &UnusedGroup) -> v1::UnusedGroup {
    v1::UnusedGroup {
        group: Some(group_name(&unused.group)),
        since: Some(time(unused.since)),
        reserved: amounts(unused.reserved.iter().map(|(resource, total)| (resource, *total))),
    }
}
