//! Reports the nodes to the scheduler, with the pods that no group mirrors as their outside use.

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use stook_core::{Amount, Name, NodeReport, Resource, Resources, Scheduler};

use super::{Controller, Line};
use crate::objects::{Key, Node, NodeRules, Pod, Taint, is_port};

const NODES_AT_A_STEP: usize = 64;
/// Each node has one of each host port that waiting pods ask for. Unwanted ones are dropped once there are many.
const FEW_PORTS: usize = 16;
const MOST_PORTS: usize = 100;

#[derive(Default)]
pub(super) struct Nodes {
    changed: Line<Name>,
    gone: Line<Name>,
    /// What was last reported of the nodes that have outside use.
    outside: HashMap<Name, Resources>,
    ports: BTreeSet<Resource>,
    /// A node that is cordoned or not ready is drained, unless a pod with one of these rules waits and tolerates that.
    tolerant: HashSet<Arc<NodeRules>>,
}

impl Nodes {
    pub fn note_changed(&mut self, name: &Name) {
        self.changed.push(name);
    }

    pub fn note_gone(&mut self, name: &Name) {
        self.gone.push(name);
    }

    fn offers(&self) -> (usize, usize) {
        (self.ports.len(), self.tolerant.len())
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
        names.iter().filter_map(|name| self.cluster.node(name)).for_each(|node| self.follow_closure(core, node));
        !names.is_empty()
    }

    /// A drain that an operator has set stays as it is.
    fn follow_closure(&self, core: &mut Scheduler, node: &Node) {
        let why = node.closure().filter(|_| !self.nodes.tolerant.iter().any(|rules| rules.tolerates_all(&node.taints)));
        let (names, drain) =
            (std::slice::from_ref(&node.name), core.node(&node.name).and_then(|view| view.node.drain.clone()));
        _ = match (why, drain) {
            (_, Some(drain)) if drain.deadline.is_some() || !Node::is_closure(&drain.reason) => Ok(()),
            (Some(why), _) => core.drain_nodes(names, None, &why.into()),
            (None, Some(_)) => core.undrain_nodes(names),
            (None, None) => Ok(()),
        };
    }

    /// After the gangs are mirrored, as those must first leave the nodes that are gone. False if there are none.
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
            let load = self.cluster.load(&node.name, |entry| !entry.is_mirrored);
            if !changed && load.is_empty() && !self.nodes.outside.contains_key(&node.name) {
                continue;
            }
            let mut resources = node.allocatable.clone();
            self.nodes.ports.iter().for_each(|port| resources.set(port, Amount::whole(1)));
            let has = load.scalars().map(|(resource, used)| (resource.clone(), used.min(resources.get(resource))));
            let outside: Resources = has.collect();
            let before = match load.is_empty() {
                true => self.nodes.outside.remove(&node.name),
                false => self.nodes.outside.insert(node.name.clone(), outside.clone()),
            };
            if changed || before.as_ref() != Some(&outside) {
                reports.push(NodeReport {
                    node_type: node.node_type.clone(),
                    address: node.address.clone(),
                    labels: node.labels.clone(),
                    used: outside,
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

    /// Gives the nodes the host ports that these pods ask for, and opens the closed ones that they tolerate.
    pub(super) fn offer_to(&mut self, pods: &[Key]) {
        let (before, pods) = (self.nodes.offers(), pods.iter().filter_map(|pod| self.cluster.pod(pod)));
        for pod in pods.map(|entry| &entry.pod).dedup_by(|a, b| Arc::ptr_eq(&a.needs, &b.needs)) {
            self.nodes.ports.extend(ports_of(pod).cloned());
            if Taint::closing().any(|taint| pod.needs.nodes.tolerates(&taint)) {
                self.nodes.tolerant.insert(pod.needs.nodes.clone());
            }
        }
        self.note_offers(before);
    }

    pub(super) fn withdraw_unwanted(&mut self) {
        let before = self.nodes.offers();
        if self.nodes.ports.len() <= FEW_PORTS && self.nodes.tolerant.is_empty() {
            return;
        }
        let pending = self.cluster.pods().filter(|entry| entry.is_pending()).map(|entry| &entry.pod).collect_vec();
        let ports: BTreeSet<&Resource> = pending.iter().flat_map(|pod| ports_of(pod)).collect();
        let rules: HashSet<&Arc<NodeRules>> = pending.iter().map(|pod| &pod.needs.nodes).collect();
        self.nodes.ports.retain(|port| before.0 <= FEW_PORTS || ports.contains(port));
        self.nodes.tolerant.retain(|tolerant| rules.contains(tolerant));
        drop(rules);
        self.refresh.nodes_changed |= self.nodes.ports.len() < before.0;
        self.note_offers(before);
    }

    fn note_offers(&mut self, before: (usize, usize)) {
        let (ports, tolerant) = self.nodes.offers();
        if (ports, tolerant) != before {
            let concerned = self.cluster.nodes().filter(|node| ports != before.0 || node.closure().is_some());
            concerned.for_each(|node| self.nodes.changed.push(&node.name));
        }
    }
}
