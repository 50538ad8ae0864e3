//! Reports the nodes to the scheduler, with other schedulers' pods as their outside use.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use itertools::Itertools;
use stook_core::{Amount, Name, NodeReport, ONE, Resource, Resources, Scheduler};

use super::{Controller, Line};
use crate::objects::{Key, Pod, is_port};

const NODES_AT_A_STEP: usize = 64;
/// Each node has one of each host port that waiting pods ask for. Unwanted ones are dropped once there are many.
const FEW_PORTS: usize = 16;
const MOST_PORTS: usize = 100;

#[derive(Default)]
pub(super) struct Nodes {
    changed: Line<Name>,
    gone: Line<Name>,
    /// What was last reported of the nodes that have outside use.
    outside: HashMap<Name, (Resources, Vec<u32>)>,
    ports: BTreeSet<Resource>,
}

impl Nodes {
    pub fn note_changed(&mut self, name: &Name) {
        self.changed.push(name);
    }

    pub fn note_gone(&mut self, name: &Name) {
        self.gone.push(name);
    }

    pub fn are_current(&self) -> bool {
        self.changed.is_empty() && self.gone.is_empty()
    }
}

fn ports_of(pod: &Pod) -> impl Iterator<Item = &Resource> {
    pod.needs.resources.iter().map(|(resource, _)| resource).filter(|resource| is_port(resource))
}

impl Controller {
    /// Before the gangs are mirrored, as their pods may be on these. False if there are none.
    pub(super) fn report_changed_nodes(&mut self, core: &mut Scheduler) -> bool {
        let names = std::iter::from_fn(|| self.nodes.changed.pop()).take(NODES_AT_A_STEP).collect_vec();
        self.report(core, &names, true);
        !names.is_empty()
    }

    /// After the gangs are mirrored, as outside use takes the devices that those leave. False if there are none.
    pub(super) fn recount_nodes(&mut self, core: &mut Scheduler) -> bool {
        if let Some(name) = self.nodes.gone.pop() {
            if self.cluster.node(&name).is_none() {
                self.nodes.outside.remove(&name);
                core.silence_nodes(std::slice::from_ref(&name));
                _ = core.forget_node(&name);
            }
            return true;
        }
        let names = self.cluster.touched.extract_if(|_| true).take(NODES_AT_A_STEP).collect_vec();
        if self.cluster.touched.is_empty() {
            // Going through a set takes as long as the most that it has held.
            self.cluster.touched.shrink_to(NODES_AT_A_STEP);
        }
        self.report(core, &names, false);
        !names.is_empty()
    }

    fn report(&mut self, core: &mut Scheduler, names: &[Name], changed: bool) {
        let mut reports = Vec::new();
        for node in names.iter().filter_map(|name| self.cluster.node(name)) {
            let load = self.cluster.load(&node.name, |entry| !entry.own);
            if !changed && load.is_empty() && !self.nodes.outside.contains_key(&node.name) {
                continue;
            }
            let mut resources = node.allocatable.clone();
            self.nodes.ports.iter().for_each(|port| resources.set(port, Amount::whole(1)));
            let has = load.scalars().map(|(resource, used)| (resource.clone(), used.min(resources.get(resource))));
            let mut busy = match load.gpu() {
                Amount::ZERO => Vec::new(),
                _ => core.unreserved_gpus_of(&node.name, (resources.gpu().0 / ONE) as usize),
            };
            busy.truncate((load.gpu().0 / ONE) as usize);
            let outside = (has.collect::<Resources>(), busy);
            let before = match load.is_empty() {
                true => self.nodes.outside.remove(&node.name),
                false => self.nodes.outside.insert(node.name.clone(), outside.clone()),
            };
            if changed || before.as_ref() != Some(&outside) {
                reports.push(NodeReport {
                    node_type: node.node_type.clone(),
                    address: node.address.clone(),
                    labels: node.labels.clone(),
                    used: outside.0,
                    busy_gpus: outside.1,
                    ..NodeReport::new(node.name.clone(), resources)
                });
            }
        }
        if !reports.is_empty() {
            core.report_nodes(reports)
                .into_iter()
                .filter_map(Result::err)
                .for_each(|refusal| tracing::warn!("{refusal}"));
        }
    }

    pub(super) fn port_obstacle(&self, pod: &Pod) -> Option<String> {
        let new = ports_of(pod).filter(|port| !self.nodes.ports.contains(port)).count();
        (new > 0 && self.nodes.ports.len() + new > MOST_PORTS)
            .then(|| format!("the pods that wait ask for more than {MOST_PORTS} different host ports"))
    }

    pub(super) fn offer_ports(&mut self, pods: &[Key]) {
        let wanted = pods.iter().filter_map(|pod| self.cluster.pod(pod)).flat_map(|entry| ports_of(&entry.pod));
        let before = self.nodes.ports.len();
        self.nodes.ports.extend(wanted.cloned());
        if self.nodes.ports.len() > before {
            self.cluster.nodes().for_each(|node| self.nodes.changed.push(&node.name));
        }
    }

    pub(super) fn drop_unwanted_ports(&mut self) {
        if self.nodes.ports.len() <= FEW_PORTS {
            return;
        }
        let pending = self.cluster.pods().filter(|entry| entry.own && entry.is_pending());
        let wanted: BTreeSet<&Resource> = pending.flat_map(|entry| ports_of(&entry.pod)).collect();
        if self.nodes.ports.extract_if(.., |port| !wanted.contains(port)).count() > 0 {
            self.cluster.nodes().for_each(|node| self.nodes.changed.push(&node.name));
            self.refresh.nodes_changed = true;
        }
    }
}
