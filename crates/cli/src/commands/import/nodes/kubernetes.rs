//! `kubectl get nodes -o json`.

use std::collections::BTreeMap;

use serde_json::Value;
use stook_core::limits;

use super::{Draft, Listing, mig_slice};
use crate::{
    commands::import::document::{members, take, text},
    flags::Pairs,
};

const NVIDIA: &str = "nvidia.com/gpu";
const AMD: &str = "amd.com/gpu";

/// Takes a list, or one node.
pub fn from_json(mut list: Value) -> Listing {
    let items = match take(&mut list, "items") {
        Value::Array(items) => items,
        _ => vec![list],
    };
    // The API's own lists leave the kind out of their items.
    let is_node = |item: &Value| item["kind"] == "Node" || item["status"]["allocatable"].is_object();
    let drafts = if items.iter().all(is_node) { items.into_iter().map(node).collect() } else { Vec::new() };
    Listing { drafts, caveat: None }
}

/// All that stook reads of one node.
fn node(mut item: Value) -> Draft {
    let [mut metadata, mut spec, mut status] = ["metadata", "spec", "status"].map(|key| take(&mut item, key));
    let mut draft = Draft::default();
    draft.node.name = text(&take(&mut metadata, "name"));
    draft.node.labels = members(&take(&mut metadata, "labels")).collect();
    draft.node.r#type = draft.node.labels.get("node.kubernetes.io/instance-type").cloned().unwrap_or_default();
    draft.node.address = of_type(&take(&mut status, "addresses"), "InternalIP", "address");

    let allocatable: Pairs = members(&take(&mut status, "allocatable")).collect();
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
            None if [NVIDIA, AMD].contains(&&**name) => draft.add_resource(&field, "GPU", &amount(quantity)),
            None => draft.add_resource(&field, name, &amount(quantity)),
        }
    }
    devices.iter().for_each(|(name, count)| draft.add_resource("status.allocatable", name, &count.to_string()));
    for taint in take(&mut spec, "taints").as_array().into_iter().flatten() {
        let (key, effect) = (text(&taint["key"]), text(&taint["effect"]));
        draft.lost.push(format!("spec.taints: {key}:{effect}; any group may use the node"));
    }
    let ready = of_type(&take(&mut status, "conditions"), "Ready", "status");
    let is_cordoned = text(&take(&mut spec, "unschedulable")) == "true";
    draft.unavailable = if ready != "True" { Some("not ready".into()) } else { is_cordoned.then(|| "cordoned".into()) };

    for (prefix, rest) in [("metadata.", metadata), ("spec.", spec), ("status.", status)] {
        draft.ignore_rest(prefix, &rest);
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
            |name: &str| Some(amount(allocatable.get(name)?).parse::<f64>().ok().filter(|n| *n >= 0.0)? as u64);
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
        let cards = number(&format!("{base}.count"));
        let (count, sharing) = match (replicas.filter(|replicas| *replicas > 1), cards) {
            _ if is_whole || offered == 0 => (Some(offered), None),
            (Some(replicas), _) => {
                (Some(offered.div_ceil(replicas)), Some(format!("each is offered as {replicas} replicas")))
            }
            (None, Some(cards)) if cards < offered => (Some(cards), Some(format!("{base}.count says so"))),
            (None, _) => ((name == base && !product.ends_with("-SHARED")).then_some(offered), None),
        };

        let configured = (label("nvidia.com/mig.strategy") == "single").then(|| label("nvidia.com/mig.config"));
        let profiles = [product, label("cloud.google.com/gke-gpu-partition-size"), configured.unwrap_or_default()];
        // The product says what is in force, and the configuration only what was asked for.
        let profiles = &profiles[..if product.is_empty() { 3 } else { 2 }];
        let slice = profiles.iter().find_map(|name| mig_slice(name)).filter(|_| base == NVIDIA && offered > 0);
        let is_second_make = base == AMD && quantity(NVIDIA).is_some_and(|gpus| gpus > 0);
        let (resource, count, reason) = match (count, slice) {
            (Some(count), Some(slice)) => (slice, count, Some(sharing.unwrap_or("they are MIG slices".into()))),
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

/// A field of the first entry that has this `type`.
fn of_type(entries: &Value, wanted: &str, field: &str) -> String {
    let entry = entries.as_array().into_iter().flatten().find(|entry| entry["type"] == wanted);
    entry.map(|entry| text(&entry[field])).unwrap_or_default()
}

/// In Kubernetes a bare suffix is always a power of ten, while stook refuses it as ambiguous.
fn amount(quantity: &str) -> String {
    let powers = [('n', -9), ('u', -6), ('m', -3), ('k', 3), ('M', 6), ('G', 9), ('T', 12), ('P', 15), ('E', 18)];
    let scaled =
        powers.into_iter().find_map(|(suffix, power)| Some(format!("{}e{power}", quantity.strip_suffix(suffix)?)));
    scaled.unwrap_or_else(|| quantity.into())
}
