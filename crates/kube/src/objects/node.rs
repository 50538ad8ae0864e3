//! The one reading of a node, for the scheduler and for `stook import`.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use itertools::Itertools;
use serde::Deserialize;
use stook_core::{
    Amount, DEFAULT_NODE_TYPE, Invalid, Labels, NO_TAINTS, NODE_LABEL, Name, Resource, Resources, TAINTS_LABEL,
    checked_text, limits,
};

use super::{Condition, Map, Meta, is_port, quantity};

pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
pub const AMD_GPU: &str = "amd.com/gpu";
/// On a node with GPUs: the resource by which pods ask for them.
pub const GPU_LABEL: Name = arcstr::literal!("stook/gpu");

const CORDONED: &str = "node.kubernetes.io/unschedulable";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// The taints that take a node out of service, each with its words.
const CLOSURES: [(&str, &str); 3] = [
    (CORDONED, "cordoned in Kubernetes"),
    (NOT_READY, "not ready in Kubernetes"),
    (UNREACHABLE, "unreachable in Kubernetes"),
];

/// Whether a node of the scheduler's came from Kubernetes.
pub fn is_mirrored(node: &stook_core::Node) -> bool {
    node.labels.get(&TAINTS_LABEL).is_some()
}

/// A node as the API server shows it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub(super) metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Map,
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: Name,
    address: Name,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

impl Taint {
    fn no_schedule(key: &str) -> Self {
        Self { key: key.into(), value: Name::new(), effect: arcstr::literal!("NoSchedule") }
    }

    /// Those that take a node out of service.
    pub fn closing() -> impl Iterator<Item = Self> {
        CLOSURES.into_iter().map(|(key, _)| Self::no_schedule(key))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}:{}", self.key, if self.value.is_empty() { "" } else { "=" }, self.value, self.effect)
    }
}

impl NodeObject {
    pub fn name(&self) -> &Name {
        &self.metadata.name
    }

    pub fn labels(&self) -> &Map {
        &self.metadata.labels
    }

    pub fn allocatable(&self) -> &Map {
        &self.status.allocatable
    }

    pub fn taints(&self) -> &[Taint] {
        &self.spec.taints
    }

    pub fn instance_type(&self) -> Option<&Name> {
        self.labels().get("node.kubernetes.io/instance-type").filter(|name| !name.is_empty())
    }

    pub fn address(&self) -> Option<&Name> {
        self.status.addresses.iter().find(|entry| entry.r#type == "InternalIP").map(|entry| &entry.address)
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    /// `True`, `False` or `Unknown`, once its kubelet has said.
    pub fn readiness(&self) -> Option<&str> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready").map(|ready| ready.status.as_str())
    }

    /// With those that the node controller is about to add.
    fn hard_taints(&self) -> Vec<Taint> {
        let unready = match self.readiness() {
            Some("False") => Some(NOT_READY),
            Some("Unknown") => Some(UNREACHABLE),
            _ => None,
        };
        let implied = unready.into_iter().chain(self.is_cordoned().then_some(CORDONED));
        let implied = implied.map(Taint::no_schedule);
        let hard = self.taints().iter().filter(|taint| taint.effect != "PreferNoSchedule").cloned();
        hard.chain(implied).sorted().dedup().collect()
    }
}

/// A node as the scheduler takes it.
#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    pub node_type: Name,
    pub address: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}

impl Node {
    /// Why it is out of service, if it is.
    pub fn closure(&self) -> Option<&'static str> {
        CLOSURES.into_iter().find(|(key, _)| self.taints.iter().any(|taint| taint.key == *key)).map(|(_, why)| why)
    }

    pub fn is_closure(reason: &str) -> bool {
        CLOSURES.iter().any(|(_, why)| *why == reason)
    }

    /// It has one of each host port.
    pub fn capacity(&self, resource: &Resource) -> Amount {
        if is_port(resource) { Amount::whole(1) } else { self.allocatable.get(resource) }
    }
}

impl TryFrom<&NodeObject> for Node {
    type Error = Invalid;

    fn try_from(object: &NodeObject) -> Result<Self, Invalid> {
        let (taints, mut labels) = (object.hard_taints(), object.labels().clone());
        labels.remove(&GPU_LABEL);
        labels.extend(quantity::gpu_make(object.allocatable()).map(|make| (GPU_LABEL, make.into())));
        labels.extend([(TAINTS_LABEL, taints_as_label(&taints)), (NODE_LABEL, object.name().clone())]);
        let mut allocatable = quantity::resources(object.allocatable());
        allocatable.set(&Resource::Gpu, allocatable.gpu().min(Amount::whole(limits::GPUS_PER_NODE as i64)));
        // The other half is for host ports.
        if allocatable.len() > limits::RESOURCES_PER_LIST / 2 {
            return Err(Invalid::new(format!("the resources pass the limit of {}", limits::RESOURCES_PER_LIST / 2)));
        }
        allocatable.iter().try_for_each(|(resource, _)| Resource::parse(resource.name()).map(drop))?;
        Ok(Self {
            name: object.name().clone(),
            node_type: object.instance_type().cloned().unwrap_or(DEFAULT_NODE_TYPE),
            address: object.address().and_then(|address| checked_text(address).ok()).unwrap_or_default(),
            labels: Labels::parse(labels)?,
            taints,
            allocatable,
        })
    }
}

fn taints_as_label(taints: &[Taint]) -> Name {
    const LONGEST: usize = 400;
    let mut text = if taints.is_empty() { NO_TAINTS.to_string() } else { taints.iter().join("+") };
    if text.len() > LONGEST {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        text = format!("{}+{:x}", text.chars().take(LONGEST).collect::<String>(), hasher.finish());
    }
    text.into()
}
