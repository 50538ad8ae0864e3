//! Read-only figures for operators and autoscalers.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Amount, Bundles, Devices, Few, Group, GroupName, Layout, Name, Namespace, Node, NodeBatch, Resource, Run, Shape,
    Time, Total,
};

/// One resource of a node or of the cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub total: Total,
    /// Real use, inside groups and outside them.
    pub used: Total,
    pub reserved: Total,
    pub used_in_groups: Total,
    /// What a new group could reserve.
    pub free: Total,
    /// For GPU: the part of `free` that recent requests cannot use.
    pub stranded: Total,
    /// Neither used, reserved nor free: on a node or device that takes nothing new, or held for a waiting group.
    pub unavailable: Total,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GpuUsage {
    pub busy: bool,
    pub used: Amount,
    pub reserved: Amount,
    pub free: Amount,
    pub stranded: Amount,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeView {
    pub node: Arc<Node>,
    pub silent: bool,
    /// It is silent only in that the server has just started.
    pub reconnecting: bool,
    /// `None` while the node is active or lost.
    pub idle_since: Option<Time>,
    pub usage: Vec<(Resource, Usage)>,
    /// By device number.
    pub gpus: Vec<GpuUsage>,
    pub bundle_count: u32,
    pub lease_count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeldBundle {
    pub group: GroupName,
    pub index: u32,
    pub generation: u32,
    pub shape: Arc<Shape>,
    pub gpus: Devices,
    pub in_use: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamespaceView {
    pub namespace: Arc<Namespace>,
    /// One figure for each resource of the quota.
    pub reserved: Vec<Total>,
    /// One figure for each resource of the guarantee: what is in force, after any scaling.
    pub guaranteed: Vec<Total>,
}

/// Equal waiting groups. A broken group counts with its missing bundles.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DemandView {
    pub bundles: Vec<Run>,
    pub layout: Layout,
    pub group_count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnusedGroup {
    pub group: GroupName,
    pub since: Time,
    pub reserved: Vec<(Resource, Total)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub time: Time,
    /// Counts by node type.
    pub active: BTreeMap<Name, u32>,
    pub idle: BTreeMap<Name, u32>,
    pub pending: Vec<NodeBatch>,
    /// Lost in the last hour, newest first.
    pub recent_failures: Few<NodeView>,
    /// Over the nodes that are not lost.
    pub usage: Vec<(Resource, Usage)>,
    pub constraints: Arc<Bundles>,
    pub demands: Vec<DemandView>,
    /// In queue order, and then the mirrors that are held back.
    pub waiting: Few<Arc<Group>>,
    pub placed_count: u32,
    /// Reserved but unused for an hour, longest first.
    pub unused: Few<UnusedGroup>,
    pub namespaces: Vec<NamespaceView>,
    pub silent_count: u32,
    /// Those of the silent nodes that are reconnecting.
    pub reconnecting_count: u32,
    pub drained_count: u32,
    /// Nodes in service whose free room is only for pods that tolerate their taints.
    pub tainted_count: u32,
    pub autoscaler_connected: bool,
}

/// What to add so that the demand is placed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Growth {
    /// Counts by node type.
    pub nodes_to_add: BTreeMap<Name, u32>,
    pub unmet: Vec<DemandView>,
}
