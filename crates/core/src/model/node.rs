//! A node as its agent reports it, and as it is stored.

use std::sync::Arc;

use itertools::Itertools;

use crate::{Amount, Devices, Host, Invalid, Labels, NODE_LABEL, Name, ONE, Resource, Resources, Runner, Time, limits};

pub const DEFAULT_NODE_TYPE: Name = arcstr::literal!("node");
/// Every node from Kubernetes has it, with the taints that keep pods away. So a selector can stand for tolerations.
pub const TAINTS_LABEL: Name = arcstr::literal!("stook/taints");
pub const NO_TAINTS: Name = arcstr::literal!("none");

/// The scheduler takes only reports that pass `validate`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeReport {
    pub name: Name,
    pub node_type: Name,
    pub address: Name,
    pub resources: Resources,
    pub labels: Labels,
    /// One for each GPU of `resources`, or empty if those are only a count.
    pub gpus: Vec<Gpu>,
    /// Taken by work that stook does not manage.
    pub used: Resources,
    /// Positions in this report of the GPUs on which a process runs.
    pub busy_gpus: Vec<u32>,
    /// Present if the node takes jobs. Only what an agent can say counts.
    pub runner: Option<Arc<Runner>>,
}

impl NodeReport {
    pub fn new(name: Name, resources: Resources) -> Self {
        Self {
            name,
            node_type: DEFAULT_NODE_TYPE,
            address: Name::new(),
            resources,
            labels: Labels::default(),
            gpus: Vec::new(),
            used: Resources::default(),
            busy_gpus: Vec::new(),
            runner: None,
        }
    }

    pub fn gpu_count(&self) -> usize {
        (self.resources.gpu().0 / ONE) as usize
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let refuse = |field: &str, problem: String| Err(Invalid::new(problem).under(field));
        let (gpus, count, limit) = (self.resources.gpu(), self.gpu_count(), limits::GPUS_PER_NODE);
        if let Some(other) = self.labels.get(&NODE_LABEL).filter(|value| **value != self.name) {
            let problem = format!("stook sets this label to the node's name, not to `{other}`; leave it out");
            return refuse(&format!("labels.{NODE_LABEL}"), problem);
        }
        if gpus.0 % ONE != 0 {
            return refuse("resources.GPU", format!("`{gpus}` must be a whole number of devices"));
        }
        if count > limit {
            return refuse("resources.GPU", format!("{gpus} GPUs pass the limit of {limit} on a node"));
        }
        if !self.gpus.is_empty() && self.gpus.len() != count {
            return refuse("gpus", format!("{} devices are listed for {count} GPUs", self.gpus.len()));
        }
        for (position, gpu) in self.gpus.iter().enumerate() {
            if !gpu.uuid.is_empty() && self.gpus[..position].iter().any(|other| other.uuid == gpu.uuid) {
                return refuse("gpus", format!("`{}` is listed twice", gpu.uuid));
            }
        }
        if let Some(device) = self.busy_gpus.iter().find(|device| **device as usize >= count) {
            return refuse("busy_gpus", format!("there is no GPU {device}; the node has {count}, numbered from 0"));
        }
        if self.used.gpu() > Amount::ZERO {
            return refuse("used.GPU", "GPUs are devices; list the numbers of those in use in `busy_gpus`".into());
        }
        match self.used.iter().find(|(resource, _)| self.resources.get(resource) == Amount::ZERO) {
            Some((resource, _)) => refuse(&format!("used.{resource}"), format!("the node has no {resource}")),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpu {
    /// Empty if unknown.
    pub uuid: Name,
    pub health: GpuHealth,
    /// Why it is not healthy, if its agent says.
    pub problem: Name,
    /// The number by which programs on the node know it, where that is sure.
    pub ordinal: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GpuHealth {
    #[default]
    Healthy,
    /// It takes nothing new, and keeps the bundles and leases that it has.
    Suspect,
    Unhealthy,
    Missing,
}

impl GpuHealth {
    /// Whether what was on the device is lost.
    pub fn is_failed(self) -> bool {
        matches!(self, Self::Unhealthy | Self::Missing)
    }
}

/// Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

/// A snapshot of the stored facts about a node. Outside use is not among them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub host: Arc<Host>,
    pub node_type: Name,
    /// GPU counts the devices that have not failed.
    pub resources: Resources,
    /// With those that stook sets.
    pub labels: Labels,
    /// By device number.
    pub gpus: Box<[Gpu]>,
    pub drain: Option<Drain>,
    pub loss: Option<Loss>,
    pub runner: Option<Arc<Runner>>,
}

impl Node {
    pub fn name(&self) -> &Name {
        &self.host.name
    }

    /// Neither lost nor drained.
    pub(crate) fn is_in_service(&self) -> bool {
        self.loss.is_none() && self.drain.is_none()
    }

    pub(crate) fn is_tainted(&self) -> bool {
        self.labels.get(&TAINTS_LABEL).is_some_and(|taints| *taints != NO_TAINTS)
    }

    pub fn drain_deadline(&self) -> Option<Time> {
        self.drain.as_ref()?.deadline
    }

    /// Its loss, unless it is drained, and so was meant to go.
    pub fn failure(&self) -> Option<Loss> {
        self.loss.filter(|_| self.drain.is_none())
    }

    /// In service, or open to short work until the deadline of its drain.
    pub(crate) fn takes_work(&self) -> bool {
        self.loss.is_none() && self.drain.as_ref().is_none_or(|drain| drain.deadline.is_some())
    }

    /// The devices that have not failed.
    pub fn working_gpus(&self) -> Devices {
        self.gpus.iter().positions(|gpu| !gpu.health.is_failed()).collect()
    }

    pub fn suspect_gpus(&self) -> Devices {
        self.gpus.iter().positions(|gpu| gpu.health == GpuHealth::Suspect).collect()
    }

    pub fn has_gpu(&self) -> bool {
        self.resources.get(&Resource::Gpu) > Amount::ZERO
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Drain {
    /// The node counts as lost from then on.
    pub deadline: Option<Time>,
    /// Every reader sees it. Empty if none was given.
    pub reason: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Loss {
    pub at: Time,
    pub cause: LossCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LossCause {
    Silence,
    DrainDeadline,
    Forgotten,
    GpuFailed,
    Shrunk,
    /// The bundle survived, and its group starts over for the loss of another.
    Restart,
}

/// A kind of node that an autoscaler could start, with how many are on their way or how many may be added.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeBatch {
    pub node_type: Name,
    pub resources: Resources,
    pub labels: Labels,
    pub count: u32,
    /// Of one node, in any unit. The types of one plan all have a cost, or none has.
    pub cost: Option<Amount>,
    pub domain: Option<WholeDomain>,
}

/// Nodes come `size` at a time, and those share a new value of `label`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WholeDomain {
    pub label: Name,
    /// At least 1.
    pub size: u32,
}

impl NodeBatch {
    /// How many nodes come at a time.
    pub fn lot_size(&self) -> u32 {
        self.domain.as_ref().map_or(1, |domain| domain.size)
    }

    /// With a value for the domain that is the lot's own. No selector can name it, as it begins with a space.
    pub(crate) fn labels_in_lot(&self, lot: usize) -> Labels {
        match &self.domain {
            Some(domain) => self.labels.clone().with(domain.label.clone(), format!(" {lot:07}").into()),
            None => self.labels.clone(),
        }
    }
}
