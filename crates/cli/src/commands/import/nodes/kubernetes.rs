//! `kubectl get nodes -o json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stook_core::{Name, limits};
use stook_kube::{AMD_GPU as AMD, NVIDIA_GPU as NVIDIA, NodeObject, plain_number, resource};

use super::{Draft, Listing, mig_slice};
use crate::{
    commands::import::document::{take, text},
    flags::Pairs,
};

/// The ends of the taints by which Kubernetes and its autoscalers say that a ready node is unwell or about to go.
const CLOSING_TAINTS: [&str; 6] =
    ["-pressure", "/network-unavailable", "/out-of-service", "ByClusterAutoscaler", "sh/disrupted", "sh/disruption"];
/// Karpenter and EKS give the number of cards of the instance's type.
const CARDS_LABELS: [&str; 2] = ["karpenter.k8s.aws/instance-gpu-count", "eks.amazonaws.com/instance-gpu-count"];

/// Takes a list, or one node.
pub fn from_json(mut list: Value) -> Listing {
    from_items(match take(&mut list, "items") {
        Value::Array(items) => items,
        _ => vec![list],
    })
}

/// The API's own lists leave the kind out of their items.
pub fn is_node(item: &Value) -> bool {
    item["kind"] == "Node" || item["status"]["allocatable"].is_object()
}

pub fn from_items(items: Vec<Value>) -> Listing {
    let drafts = if items.iter().all(is_node) { items.into_iter().map(node).collect() } else { Vec::new() };
    Listing { drafts, caveat: None }
}

/// Takes out of `item` what the scheduler reads, and reads it as the scheduler does.
fn read(item: &mut Value) -> serde_json::Result<NodeObject> {
    let mut part = |outer: &str, keys: &[&str]| -> Value {
        let members = keys.iter().filter_map(|key| Some((*key, as_text(take(item.get_mut(outer)?, key))?)));
        members.collect()
    };
    let (metadata, mut spec) = (part("metadata", &["name", "labels"]), part("spec", &["taints", "unschedulable"]));
    spec["unschedulable"] = (spec["unschedulable"] == "true").into();
    let status = part("status", &["allocatable", "addresses", "conditions"]);
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status}))
}

/// With every number and truth as text, as YAML gives them, and with no nulls.
fn as_text(value: Value) -> Option<Value> {
    Some(match value {
        Value::Null => return None,
        Value::Array(items) => items.into_iter().filter_map(as_text).collect(),
        Value::Object(members) => members.into_iter().filter_map(|(key, value)| Some((key, as_text(value)?))).collect(),
        other => text(&other).into(),
    })
}

fn node(mut item: Value) -> Draft {
    let mut draft = Draft::default();
    draft.node.name = text(&item["metadata"]["name"]);
    let node = match read(&mut item) {
        Ok(node) => node,
        Err(fault) => return Draft { fault: Some(fault.to_string()), ..draft },
    };
    let pairs = |map: &BTreeMap<Name, Name>| {
        map.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect::<Pairs>()
    };
    draft.node.labels = pairs(node.labels());
    draft.node.r#type = node.instance_type().map(Name::to_string).unwrap_or_default();
    draft.node.address = node.address().map(Name::to_string).unwrap_or_default();

    let allocatable = pairs(node.allocatable());
    let mut devices = BTreeMap::<String, u64>::new();
    for (name, quantity) in &allocatable {
        let field = format!("status.allocatable.{name}");
        match Devices::read(name, &allocatable, &draft.node.labels) {
            Some(Devices { resource, count, reason }) => {
                draft
                    .changed
                    .extend(reason.map(|why| format!("{name}: {quantity} became {count} {resource}, as {why}")));
                *devices.entry(resource).or_default() += count;
            }
            None if name == "pods" => draft.lost.push(format!("{field}: stook does not limit the bundles on a node")),
            None => draft.add_resource(&field, resource(&name.into()).name(), &plain_number(quantity)),
        }
    }
    devices.iter().for_each(|(name, count)| draft.add_resource("status.allocatable", name, &count.to_string()));
    for taint in node.taints() {
        draft.lost.push(format!("spec.taints: {}:{}; any group may use the node", taint.key, taint.effect));
    }
    let mut hard = node.taints().iter().filter(|taint| taint.effect != "PreferNoSchedule");
    let closing = hard.find(|taint| CLOSING_TAINTS.iter().any(|end| taint.key.ends_with(end)));
    draft.unavailable = match node.readiness() {
        Some("True") if node.is_cordoned() => Some("cordoned".into()),
        Some("True") => closing.map(|taint| format!("tainted {}", taint.key)),
        _ => Some("not ready".into()),
    };

    for part in ["metadata", "spec", "status"] {
        draft.ignore_rest(&format!("{part}."), &item[part]);
    }
    draft
}

/// The real devices behind what a device plugin offers.
struct Devices {
    resource: String,
    count: u64,
    /// Why that is not simply what is offered.
    reason: Option<String>,
}

impl Devices {
    /// `None` if `name` is no kind of GPU. The labels are those of NVIDIA's feature discovery, or else of GKE.
    fn read(name: &str, allocatable: &Pairs, labels: &Pairs) -> Option<Self> {
        let quantity =
            |name: &str| Some(plain_number(allocatable.get(name)?).parse::<f64>().ok().filter(|n| *n >= 0.0)? as u64);
        let (offered, base) = (quantity(name)?.min(u32::MAX.into()), name.strip_suffix(".shared").unwrap_or(name));
        if ![NVIDIA, AMD].contains(&base) && !base.starts_with("nvidia.com/mig-") {
            return None;
        }
        let label = |key: &str| labels.get(key).map_or("", String::as_str);
        let number = |key: &str| label(key).parse::<u64>().ok().filter(|number| *number > 0);
        let product = label(&format!("{base}.product"));
        // Where the shared devices have a name of their own, the rest are whole.
        let is_whole =
            base == AMD || name == base && quantity(&format!("{base}.shared")).is_some_and(|shared| shared > 0);
        let replicas = number(&format!("{base}.replicas")).filter(|replicas| *replicas > 1);
        let replicas = replicas.or_else(|| number("cloud.google.com/gke-max-shared-clients-per-gpu"));
        let cards = [&*format!("{base}.count")]
            .into_iter()
            .chain(CARDS_LABELS.into_iter().filter(|_| base == NVIDIA))
            .find_map(|key| Some((key.to_owned(), number(key)?)));
        let is_shared =
            product.ends_with("-SHARED") || !matches!(label(&format!("{base}.sharing-strategy")), "" | "none");
        let configured = (label("nvidia.com/mig.strategy") == "single").then(|| label("nvidia.com/mig.config"));
        let profiles = [product, label("cloud.google.com/gke-gpu-partition-size"), configured.unwrap_or_default()];
        // The product says what is in force, and the configuration only what was asked for.
        let profiles = &profiles[..if product.is_empty() { 3 } else { 2 }];
        // `spx` is AMD's word for a card that is not split.
        let partition =
            Some(label("amd.com/compute-memory-partition")).filter(|it| !it.is_empty() && !it.starts_with("spx"));
        let (slice, parts) = match base {
            NVIDIA => (profiles.iter().find_map(|name| mig_slice(name)), "MIG slices"),
            AMD => (partition.map(|partition| format!("amd.com/{partition}")), "partitions"),
            _ => (None, ""),
        };
        let slice = slice.filter(|_| offered > 0);
        let (count, sharing) = match (replicas.filter(|replicas| *replicas > 1), cards) {
            _ if is_whole || offered == 0 => (Some(offered), None),
            (Some(replicas), _) => {
                (Some(offered.div_ceil(replicas)), Some(format!("each is offered as {replicas} replicas")))
            }
            (None, Some((key, cards))) if cards < offered && (slice.is_none() || key.starts_with(base)) => {
                (Some(cards), Some(format!("{key} says so")))
            }
            (None, _) => ((name == base && !is_shared).then_some(offered), None),
        };

        let is_second_make = base == AMD && quantity(NVIDIA).is_some_and(|gpus| gpus > 0);
        let (resource, count, reason) = match (count, slice) {
            (Some(count), Some(slice)) => (slice, count, Some(sharing.unwrap_or(format!("they are {parts}")))),
            (Some(count), None) if is_second_make || ![NVIDIA, AMD].contains(&base) => (base.into(), count, sharing),
            (Some(count), None) if count <= limits::GPUS_PER_NODE as u64 => ("GPU".into(), count, sharing),
            _ => (
                format!("{base}.shared"),
                offered,
                Some("they are replicas, and no label says of how many cards".into()),
            ),
        };
        Some(Self { resource, count, reason })
    }
}
