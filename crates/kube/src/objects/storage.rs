//! Claims, volumes, their classes, and how many volumes a node can attach.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use stook_core::Name;

use super::{
    Document, Key, LabelSelector, Map, Meta, NodeTerm, Operator, Requirement, labels::NodeTerms, quantity::whole_units,
};

/// Where a claim's volume is to be made.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// What a claim asks for, and a volume has.
#[derive(Debug, PartialEq, Eq)]
pub struct Offer {
    pub class: Name,
    pub size: i128,
    pub modes: Vec<Name>,
    pub is_block: bool,
    pub attributes_class: Name,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Claim {
    pub uid: Name,
    pub version: Name,
    pub wants: Offer,
    pub selector: Option<LabelSelector>,
    pub volume: Name,
    pub is_bound: bool,
    pub selected_node: Option<Name>,
    pub is_deleted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Volume {
    pub version: Name,
    pub has: Offer,
    pub labels: Map,
    pub affinity: Option<Vec<NodeTerm>>,
    /// With its uid, if that is given.
    pub claim: Option<(Key, Name)>,
    pub is_available: bool,
    pub driver: Name,
}

#[derive(Debug, PartialEq, Eq)]
pub struct StorageClass {
    /// Whether a claim is bound only once a pod needs it.
    pub waits: bool,
    /// `None` if its volumes are made by hand.
    pub provisioner: Option<Name>,
    /// Empty for everywhere.
    pub topologies: Vec<NodeTerm>,
}

pub(super) type RawClaim = Document<Spec, Status>;
pub(super) type RawVolume = Document<Spec, Status>;
pub(super) type RawCsiNode = Document<Drivers, Option<IgnoredAny>>;

/// Of a claim or a volume.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    storage_class_name: Name,
    volume_attributes_class_name: Name,
    access_modes: Vec<Name>,
    volume_mode: Name,
    resources: Requests,
    selector: Option<LabelSelector>,
    volume_name: Name,
    capacity: Map,
    node_affinity: Affinity,
    claim_ref: Option<Meta>,
    csi: Driver,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Map,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Option<NodeTerms>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Driver {
    #[serde(alias = "driver")]
    name: Name,
    allocatable: Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Count {
    count: Option<usize>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Drivers {
    drivers: Option<Vec<Driver>>,
}

impl Drivers {
    pub fn limits(self) -> BTreeMap<Name, usize> {
        self.drivers.into_iter().flatten().filter_map(|driver| Some((driver.name, driver.allocatable.count?))).collect()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    phase: Name,
}

impl Spec {
    fn offer(&self, metadata: &Meta, sizes: &Map) -> Offer {
        Offer {
            class: metadata.annotations.get(CLASS).unwrap_or(&self.storage_class_name).clone(),
            size: sizes.get("storage").map_or(0, |size| whole_units(size)),
            modes: self.access_modes.clone(),
            is_block: self.volume_mode == "Block",
            attributes_class: self.volume_attributes_class_name.clone(),
        }
    }
}

impl From<RawClaim> for Claim {
    fn from(Document { metadata, spec, status }: RawClaim) -> Self {
        let completed = metadata.annotations.contains_key("pv.kubernetes.io/bind-completed") || status.phase == "Bound";
        Self {
            wants: spec.offer(&metadata, &spec.resources.requests),
            selector: spec.selector,
            is_bound: completed && !spec.volume_name.is_empty(),
            volume: spec.volume_name,
            selected_node: metadata.annotations.get(SELECTED_NODE).cloned(),
            is_deleted: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            version: metadata.resource_version,
        }
    }
}

impl From<RawVolume> for Volume {
    fn from(Document { metadata, spec, status }: RawVolume) -> Self {
        Self {
            has: spec.offer(&metadata, &spec.capacity),
            affinity: spec.node_affinity.required.map(|terms| terms.node_selector_terms.unwrap_or_default()),
            claim: spec.claim_ref.map(|claim| (claim.key(), claim.uid)),
            is_available: status.phase == "Available" && metadata.deletion_timestamp.is_none(),
            driver: spec.csi.name,
            labels: metadata.labels,
            version: metadata.resource_version,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RawClass {
    pub metadata: Meta,
    provisioner: Name,
    volume_binding_mode: Name,
    allowed_topologies: Vec<Topology>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<Requirement>,
}

impl From<RawClass> for StorageClass {
    fn from(raw: RawClass) -> Self {
        let one_of = |values: Requirement| Requirement { operator: Operator::In, ..values };
        let term = |topology: Topology| NodeTerm(topology.match_label_expressions.into_iter().map(one_of).collect());
        Self {
            waits: raw.volume_binding_mode == "WaitForFirstConsumer",
            provisioner: Some(raw.provisioner).filter(|name| name != "kubernetes.io/no-provisioner"),
            topologies: raw.allowed_topologies.into_iter().map(term).collect(),
        }
    }
}
