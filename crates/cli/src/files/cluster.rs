//! The cluster file, and the file of node types.

use std::path::Path;

use hashbrown::HashSet;
use stook_api::v1;
use stook_core::{Invalid, Name, NodeReport, checked_name, limits};
use stook_wire::{parse, show};

use super::{Source, value::Value};

/// The nodes of a cluster file, checked.
pub struct Cluster(Vec<NodeEntry>);

pub(super) struct NodeEntry {
    node: NodeReport,
    count: Option<u32>,
}

pub fn cluster(path: &Path) -> anyhow::Result<Cluster> {
    Source::read(path)?.decode(|root| {
        let [nodes] = root.fields(["nodes"])?;
        let (mut names, mut size) = (HashSet::new(), Size::default());
        let entry = |value: &Value| {
            let entry = NodeEntry::decode(value, &mut size)?;
            let repeated = entry.names().find(|name| !names.insert(name.clone()));
            match repeated {
                Some(name) => Err(Invalid::new(format!("an earlier node is named `{name}` too")).under("name")),
                None => Ok(entry),
            }
        };
        nodes.required(|nodes| nodes.list(entry)).map(Cluster)
    })
}

pub fn node_types(path: &Path) -> anyhow::Result<Vec<v1::NodeType>> {
    let mut names = HashSet::new();
    let whole_domain = |value: &Value| {
        let [label, size] = value.fields(["label", "size"])?;
        let size = size.required(|size| size.integer(1, limits::NODES as u32))?;
        Ok(v1::WholeDomain { label: label.required(Value::string)?, size })
    };
    let node_type = |value: &Value| {
        let [name, resources, labels, max_count, cost, domain] =
            value.fields(["name", "resources", "labels", "max_count", "cost", "domain"])?;
        let node_type = v1::NodeType {
            name: name.required(Value::string)?,
            resources: resources.required(Value::pairs)?,
            labels: labels.or_default(Value::pairs)?,
            max_count: max_count.optional(|count| count.integer(0, limits::NODES as u32))?,
            cost: cost.or_default(Value::string)?,
            domain: domain.optional(whole_domain)?,
        };
        match names.replace(parse::node_type(&node_type)?.node_type) {
            Some(name) => Err(Invalid::new(format!("an earlier type is named `{name}` too")).under("name")),
            None => Ok(node_type),
        }
    };
    Source::read(path)?.decode(|root| {
        let types = root.fields(["node_types"])?[0].required(|types| types.list(node_type))?;
        parse::node_types(&types).map(|_| types)
    })
}

impl Cluster {
    /// One for each node, as an agent sends them.
    pub fn wire_reports(&self) -> Vec<v1::NodeReport> {
        let wire = |node: NodeReport| v1::NodeReport {
            name: node.name.to_string(),
            r#type: node.node_type.to_string(),
            address: node.address.to_string(),
            resources: show::amounts(node.resources.iter()),
            labels: node.labels.given().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            used: show::amounts(node.used.iter()),
            busy_gpus: node.busy_gpus,
            runner: None,
            gpus: Vec::new(),
        };
        self.0.iter().flat_map(NodeEntry::reports).map(wire).collect()
    }

    /// One for each node, as the core takes them.
    pub fn reports(&self) -> Vec<NodeReport> {
        self.0.iter().flat_map(NodeEntry::reports).collect()
    }
}

/// What a file's nodes come to with each `count` written out.
#[derive(Default)]
pub(super) struct Size {
    nodes: usize,
    values: usize,
}

impl NodeEntry {
    pub(super) fn decode(value: &Value, size: &mut Size) -> Result<Self, Invalid> {
        let [name, count, node_type, address, resources, labels, used, busy_gpus] =
            value.fields(["name", "count", "type", "address", "resources", "labels", "used", "busy_gpus"])?;
        let device = |number: &Value| number.integer(0, limits::GPUS_PER_NODE as u32 - 1);
        let wire = v1::NodeReport {
            name: name.required(Value::string)?,
            r#type: node_type.or_default(Value::string)?,
            address: address.or_default(Value::string)?,
            resources: resources.required(Value::pairs)?,
            labels: labels.or_default(Value::pairs)?,
            used: used.or_default(Value::pairs)?,
            busy_gpus: busy_gpus.or_default(|devices| devices.one_or_more(device))?,
            runner: None,
            gpus: Vec::new(),
        };
        let node = parse::node_report(&wire)?;
        let count = count.optional(|count| count.integer(0, limits::NODES as u32))?;
        if let Some(count) = count {
            checked_name(&format!("{}-{count}", wire.name)).map_err(|invalid| invalid.under("name"))?;
        }
        size.add(count.unwrap_or(1) as usize, &wire).map_err(|invalid| invalid.under("count"))?;
        Ok(Self { node, count })
    }

    fn names(&self) -> impl Iterator<Item = Name> {
        (0..self.count.unwrap_or(1)).map(|index| match self.count {
            Some(_) => format!("{}-{index}", self.node.name).into(),
            None => self.node.name.clone(),
        })
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = NodeReport> {
        self.names().map(|name| NodeReport { name, ..self.node.clone() })
    }
}

impl Size {
    fn add(&mut self, count: usize, node: &v1::NodeReport) -> Result<(), Invalid> {
        self.nodes += count;
        self.values += count * (node.resources.len() + node.labels.len() + node.used.len());
        let totals =
            [(self.nodes, "nodes", limits::NODES), (self.values, "resources and labels", super::limits::VALUES)];
        match totals.into_iter().find(|(total, _, limit)| total > limit) {
            Some((total, what, limit)) => Err(Invalid::new(format!("{total} {what} pass the limit of {limit}"))),
            None => Ok(()),
        }
    }
}
