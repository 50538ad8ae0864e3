//! The PodGroups of scheduler-plugins, Volcano and Kubernetes itself.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use stook_core::Name;

use super::{
    Map, Meta, Terms,
    gang::{WITHIN, label, size},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupApi {
    SchedulerPlugins,
    Volcano,
    Upstream,
}

impl GroupApi {
    pub fn name(self) -> &'static str {
        match self {
            Self::SchedulerPlugins => "scheduling.x-k8s.io",
            Self::Volcano => "scheduling.volcano.sh",
            Self::Upstream => "scheduling.k8s.io",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct PodGroup {
    pub terms: Result<Terms, String>,
    /// How many members of some roles it needs.
    pub roles: BTreeMap<Name, u32>,
    /// Empty if it names none.
    pub priority_class: Name,
    pub status: GroupStatus,
}

/// The part that both schedulers' PodGroups have.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(default)]
pub struct GroupStatus {
    pub phase: Name,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

/// A custom resource may hold anything, so its parts are read one by one.
#[derive(Deserialize)]
pub(super) struct RawPodGroup<'a> {
    pub metadata: Meta,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_member: u32,
    min_task_member: BTreeMap<Name, u32>,
    priority_class_name: Name,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<Spec>,
    scheduling_policy: SchedulingPolicy,
    scheduling_constraints: Constraints,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkTopology {
    mode: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SchedulingPolicy {
    gang: MinCount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MinCount {
    min_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<Level>,
}

#[derive(Deserialize)]
struct Level {
    key: Name,
}

impl Spec {
    fn task_members(&self) -> u32 {
        self.min_task_member.values().fold(0, |sum, count| count.saturating_add(sum))
    }

    fn terms(&self, api: GroupApi, annotations: &Map) -> Result<Terms, String> {
        let mut topologies =
            self.sub_group_policy.iter().chain([self]).filter_map(|spec| spec.network_topology.as_ref());
        if topologies.any(|topology| topology.mode != "soft") {
            return Err(format!("it has a hard `networkTopology`, and stook reads no HyperNodes; use `{WITHIN}`"));
        }
        let within = match &self.scheduling_constraints.topology[..] {
            [] => None,
            [level] => Some(label(&level.key)?),
            _ => return Err("it has several topology constraints, and stook takes one".into()),
        };
        let least = if api == GroupApi::Upstream { self.scheduling_policy.gang.min_count } else { self.min_member };
        let least = if least == 0 { self.task_members().max(1) } else { least };
        let mut terms = Terms { size: Some(size(&least.to_string())?), within, ..Terms::default() };
        let noted = Terms { size: None, ..Terms::read(annotations)? };
        terms.merge(&noted).map_err(|fault| format!("it gives {fault}")).map(|()| terms)
    }
}

impl PodGroup {
    pub(super) fn read(api: GroupApi, raw: RawPodGroup<'_>) -> Self {
        let status = raw.status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default();
        match serde_json::from_str::<Spec>(raw.spec.map_or("{}", RawValue::get)) {
            Ok(spec) => {
                // Volcano's Jobs list every task in full, and a smaller `minMember` overrides that.
                let has_roles = !(1..spec.task_members()).contains(&spec.min_member);
                Self {
                    terms: spec.terms(api, &raw.metadata.annotations),
                    roles: if has_roles { spec.min_task_member } else { BTreeMap::new() },
                    priority_class: spec.priority_class_name,
                    status,
                }
            }
            Err(fault) => {
                let fault: String = fault.to_string().chars().take(200).collect();
                let terms = Err(format!("its spec cannot be read: {fault}"));
                Self { terms, roles: BTreeMap::new(), priority_class: Name::new(), status }
            }
        }
    }
}
