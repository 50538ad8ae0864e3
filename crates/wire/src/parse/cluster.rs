//! Nodes, node types and namespaces.

use stook_api::v1;
use stook_core::{
    Amount, DEFAULT_NODE_TYPE, Gpu, GpuHealth, Invalid, Labels, NODE_LABEL, Name, Namespace, NamespaceUpdate,
    NodeBatch, NodeReport, Quota, QuotaUpdate, Resource, Resources, WholeDomain, checked_name, excerpt, limits,
};

use super::{Field, duration, each, required, text, text_or};

/// How many nodes of one type are proposed at most, unless the caller says.
const DEFAULT_MAX_COUNT: u32 = 10_000;

pub fn node_report(wire: &v1::NodeReport) -> Result<NodeReport, Invalid> {
    let gpu = |gpu: &v1::GpuReport| {
        let health = match gpu {
            v1::GpuReport { unhealthy: true, .. } => GpuHealth::Unhealthy,
            v1::GpuReport { suspect: true, .. } => GpuHealth::Suspect,
            _ => GpuHealth::Healthy,
        };
        let unsaid = if health == GpuHealth::Suspect { "no cause was given" } else { "" };
        let problem = text_or(&gpu.problem, unsaid.into()).field("problem")?;
        Ok(Gpu { uuid: text(&gpu.uuid).field("uuid")?, health, problem, ordinal: gpu.ordinal })
    };
    let report = NodeReport {
        name: checked_name(&wire.name).field("name")?,
        node_type: text_or(&wire.r#type, DEFAULT_NODE_TYPE).field("type")?,
        address: text(&wire.address).field("address")?,
        resources: Resources::parse(&wire.resources).field("resources")?,
        labels: Labels::parse(&wire.labels).field("labels")?,
        gpus: each("gpus", &wire.gpus, gpu)?,
        used: Resources::parse(&wire.used).field("used")?,
        busy_gpus: wire.busy_gpus.clone(),
        runner: wire.runner.as_ref().map(super::runner).transpose().field("runner")?,
    };
    report.validate()?;
    Ok(report)
}

/// The batch's `count` is the most nodes that may be added.
pub fn node_type(wire: &v1::NodeType) -> Result<NodeBatch, Invalid> {
    let name = text_or(&wire.name, DEFAULT_NODE_TYPE).field("name")?;
    let report = NodeReport::new(name, Resources::parse(&wire.resources).field("resources")?);
    report.validate()?;
    let labels = Labels::parse(&wire.labels).field("labels")?.with_implied(&Name::new(), &report.resources);
    let cost = (!wire.cost.is_empty()).then(|| Amount::parse(&wire.cost, &Resource::Custom("cost".into())));
    Ok(NodeBatch {
        node_type: report.name,
        resources: report.resources,
        count: node_count(wire.max_count.unwrap_or(DEFAULT_MAX_COUNT)).field("max_count")?,
        cost: cost.transpose().field("cost")?,
        domain: wire.domain.as_ref().map(|domain| whole_domain(domain, &labels)).transpose().field("domain")?,
        labels,
    })
}

fn whole_domain(wire: &v1::WholeDomain, labels: &Labels) -> Result<WholeDomain, Invalid> {
    let label = checked_name(&wire.label).field("label")?;
    if label == NODE_LABEL || labels.get(&label).is_some() {
        let problem = format!("each domain gets a new value of `{label}`, but the nodes have one already");
        return Err(Invalid::new(problem).under("label"));
    }
    match node_count(wire.size).field("size")? {
        0 => Err(Invalid::new("a domain has at least one node").under("size")),
        size => Ok(WholeDomain { label, size }),
    }
}

/// The types that one plan chooses from.
pub fn node_types(wire: &[v1::NodeType]) -> Result<Vec<NodeBatch>, Invalid> {
    let priced = wire.iter().find(|wire| !wire.cost.is_empty());
    each("node_types", wire, |wire| match (node_type(wire)?, priced) {
        (NodeBatch { cost: None, .. }, Some(priced)) => {
            let problem = format!("`{}` has a cost, so every type needs one", excerpt(&priced.name));
            Err(Invalid::new(problem).under("cost"))
        }
        (batch, _) => Ok(batch),
    })
}

pub fn pending_nodes(wire: &v1::PendingNodes) -> Result<NodeBatch, Invalid> {
    let count = node_count(wire.count).field("count")?;
    Ok(NodeBatch { count, ..required(&wire.r#type).and_then(node_type).field("type")? })
}

fn node_count(count: u32) -> Result<u32, Invalid> {
    if count as usize > limits::NODES {
        return Err(Invalid::new(format!("{count} nodes pass the limit of {}", limits::NODES)));
    }
    Ok(count)
}

pub fn namespace(wire: &v1::Namespace) -> Result<Namespace, Invalid> {
    let v1::Namespace { name, quota, guarantee, weight, min_runtime, max_priority, reserved: _, guaranteed: _ } = wire;
    let namespace = Namespace {
        name: checked_name(name).field("name")?,
        quota: Quota::parse(quota).field("quota")?,
        guarantee: Quota::parse(guarantee).field("guarantee")?,
        weight: Namespace::checked_weight(weight.unwrap_or(1.0)).field("weight")?,
        min_runtime: duration(min_runtime).field("min_runtime")?.unwrap_or_default(),
        max_priority: *max_priority,
    };
    namespace.checked()
}

pub fn namespace_update(wire: &v1::UpdateNamespaceRequest) -> Result<(Name, NamespaceUpdate), Invalid> {
    const FIELDS: [&str; 5] = ["quota", "guarantee", "weight", "min_runtime", "max_priority"];
    let v1::UpdateNamespaceRequest { name, clear, quota, guarantee, weight, min_runtime, max_priority } = wire;
    if let Some(unknown) = clear.iter().find(|field| !FIELDS.contains(&field.as_str())) {
        return Err(Invalid::new(format!("`{}` is not one of {}", excerpt(unknown), FIELDS.join(", "))).under("clear"));
    }
    let clears = |field: &str| clear.iter().any(|named| named == field);
    let weight = weight.or(clears("weight").then_some(1.0));
    let update = NamespaceUpdate {
        quota: QuotaUpdate::parse(clears("quota"), quota).field("quota")?,
        guarantee: QuotaUpdate::parse(clears("guarantee"), guarantee).field("guarantee")?,
        weight: weight.map(Namespace::checked_weight).transpose().field("weight")?,
        min_runtime: duration(min_runtime).field("min_runtime")?.or(clears("min_runtime").then(Default::default)),
        max_priority: (max_priority.is_some() || clears("max_priority")).then_some(*max_priority),
    };
    Ok((checked_name(name).field("name")?, update))
}
