//! A pod's hard rules, each as a *fence*: a rule on one node label.
//!
//! The fences make the selector by which the scheduler places the pod, and are made anew to check each placement just
//! before it is bound. So a selector that has gone stale costs a second try, and never breaks a rule.

mod cliques;
mod neighbours;
mod nodes;
mod volumes;

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use itertools::{Either, Itertools};
pub use neighbours::Bond;
use stook_core::{Amount, Labels, NODE_LABEL, Name, Rule, Selector, counted, limits};

use crate::{
    cluster::Cluster,
    objects::{Node, NodeRules, Pod},
};

/// The fences of rules that depend on the nodes alone, until a node changes.
pub type Fenced = RefCell<HashMap<Arc<NodeRules>, Vec<Fence>>>;

/// Stands for the empty list, which a selector cannot have. No label has this value.
const NOTHING: Name = arcstr::literal!("<none>");

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Taint,
    NodeAffinity,
    GpuMake,
    Os,
    Volume,
    AttachLimit,
    PodAffinity,
    AntiAffinity,
    Repelled,
    Spread,
    /// Where the other members of its gang must be, given the rules between them.
    Fellows,
}

impl Cause {
    fn wording(self) -> &'static str {
        match self {
            Self::Taint => "by a taint that it does not tolerate",
            Self::NodeAffinity => "by its node selector or affinity",
            Self::GpuMake => "by the make of GPU",
            Self::Os => "by the operating system",
            Self::Volume => "by where its volumes can be",
            Self::AttachLimit => "by the limit on attached volumes",
            Self::PodAffinity => "by its pod affinity",
            Self::AntiAffinity => "by its pod anti-affinity",
            Self::Repelled => "by the anti-affinity of other pods",
            Self::Spread => "by its topology spread",
            Self::Fellows => "by the rules between the pods of its gang",
        }
    }

    /// Whether it can change while the nodes stay the same.
    pub fn is_passing(self) -> bool {
        self >= Self::Volume
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fence {
    pub cause: Cause,
    label: Name,
    rule: Rule,
}

impl Fence {
    fn new<'a>(cause: Cause, label: &Name, negated: bool, values: impl IntoIterator<Item = &'a Name>) -> Self {
        let values = values.into_iter().sorted_unstable().dedup().cloned().collect();
        Self { cause, label: label.clone(), rule: Rule { negated, values } }
    }

    fn admits(&self, labels: &Labels) -> bool {
        passes(&self.rule, labels.get(&self.label))
    }
}

/// Unlike `Rule::matches`, this knows no short names of GPUs.
fn passes(rule: &Rule, value: Option<&Name>) -> bool {
    value.is_some_and(|value| rule.values.binary_search(value).is_ok()) != rule.negated
}

/// The pods that are placed together with one, itself among them.
#[derive(Clone, Copy)]
pub struct Company<'a> {
    pub fellows: &'a [&'a Pod],
    /// Others are placed before it, so today's counts say nothing of where spread will let it go.
    pub follows: bool,
    pub scope: Scope<'a>,
}

/// The nodes about which a fence must be right.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// That takes no pass over the others.
    Only(&'a Node),
}

impl Cluster {
    /// Why no node will do, whatever the nodes are.
    pub fn obstacle(&self, pod: &Pod) -> Option<String> {
        let (gpus, most) = (pod.needs.resources.gpu(), limits::GPUS_PER_NODE);
        if gpus > Amount::whole(most as i64) {
            return Some(format!("it asks for {gpus} GPUs, and stook counts at most {most} on a node"));
        }
        if pod.needs.resources.len() > limits::RESOURCES_PER_LIST / 2 {
            return Some(format!("its resources and host ports pass the limit of {}", limits::RESOURCES_PER_LIST / 2));
        }
        let unsupported = pod.needs.unsupported.map(|rule| format!("it has {rule}"));
        unsupported.or_else(|| pod.needs.claims.iter().find_map(|claim| self.claim_obstacle(pod, claim)))
    }

    /// For a pod without an obstacle.
    pub fn fences(&self, pod: &Pod, company: Company<'_>) -> Vec<Fence> {
        let mut fences = self.node_fences(&pod.needs.nodes);
        fences.extend(self.volume_fences(pod, company.scope));
        self.add_neighbour_fences(pod, company, &mut fences);
        fences
    }

    /// Whether the pod, which must have no seat, may be bound to `node` now. Only the `minded` rules are checked.
    pub fn admits(&self, pod: &Pod, node: &str, minded: impl Fn(Cause) -> bool) -> bool {
        let Some(node) = self.node(node).filter(|_| self.obstacle(pod).is_none()) else { return false };
        let fences =
            self.fences(pod, Company { fellows: &[pod], follows: !minded(Cause::Spread), scope: Scope::Only(node) });
        let load = self.load(&node.name, |_| true);
        let has_room = pod
            .needs
            .resources
            .iter()
            .all(|(resource, asked)| asked.0 <= node.capacity(resource).0 - load.get(resource).0);
        has_room && fences.iter().all(|fence| !minded(fence.cause) || fence.admits(&node.labels))
    }

    fn nodes_in<'a>(&'a self, scope: Scope<'a>) -> impl Iterator<Item = &'a Node> + Clone {
        match scope {
            Scope::All => Either::Left(self.nodes()),
            Scope::Only(node) => Either::Right(std::iter::once(node)),
        }
    }

    /// Keeps to the values of `label` that pass. `None` if every node does.
    fn fence_values(
        &self,
        cause: Cause,
        scope: Scope<'_>,
        label: &Name,
        passes: impl Fn(Option<&Name>) -> bool,
    ) -> Option<Fence> {
        let (values, negated) = (self.nodes_in(scope).map(|node| node.labels.get(label)), passes(None));
        let listed = values.clone().flatten().filter(|value| passes(Some(value)) != negated);
        (!values.clone().all(&passes))
            .then(|| Fence::new(cause, label, negated, listed))
            .and_then(|fence| self.exact(scope, fence))
    }

    /// By names, if a selector would take one of its values for the short name of another.
    fn exact(&self, scope: Scope<'_>, fence: Fence) -> Option<Fence> {
        let agrees = |node: &Node| fence.rule.matches(node.labels.get(&fence.label)) == fence.admits(&node.labels);
        if self.nodes_in(scope).all(agrees) {
            Some(fence)
        } else {
            self.fence_nodes(fence.cause, scope, |node| fence.admits(&node.labels))
        }
    }

    /// Keeps to the nodes that pass, by the shorter list of names. `None` if every node does.
    fn fence_nodes(&self, cause: Cause, scope: Scope<'_>, passes: impl Fn(&Node) -> bool) -> Option<Fence> {
        let (good, bad): (Vec<&Node>, Vec<&Node>) = self.nodes_in(scope).partition(|node| passes(node));
        let negated = bad.len() < good.len() && bad.len() <= limits::VALUES_PER_RULE;
        let listed = if negated { &bad } else { &good }.iter().map(|node| &node.name);
        (!bad.is_empty()).then(|| Fence::new(cause, &NODE_LABEL, negated, listed))
    }

    /// Keeps a pod where it stands to its fellows as it does on `node`: to the same values of `topologies`.
    pub fn pin(&self, pod: &Pod, node: &Name, topologies: &[&Name]) -> Vec<Fence> {
        let is_loose = pod.needs.claims.is_empty() && !topologies.is_empty();
        let same =
            |label: &&Name| Some(Fence::new(Cause::Fellows, label, false, [self.node(node)?.labels.get(label)?]));
        let domains = topologies.iter().map(same).collect::<Option<Vec<_>>>().filter(|_| is_loose);
        domains.unwrap_or_else(|| vec![Fence::new(Cause::Fellows, &NODE_LABEL, false, [node])])
    }

    /// A selector for the nodes within all the fences.
    pub fn selector(&self, fences: &[Fence]) -> Selector {
        let mut rules = BTreeMap::<&Name, Rule>::new();
        for Fence { label, rule, .. } in fences {
            rules.entry(label).and_modify(|other| *other = both(other, rule)).or_insert_with(|| rule.clone());
        }
        written(rules).unwrap_or_else(|| {
            // Some value or key is not of the kind that a selector can hold, but names are.
            let named = self
                .fence_nodes(Cause::NodeAffinity, Scope::All, |node| fences.iter().all(|any| any.admits(&node.labels)));
            let capped = |Fence { rule, .. }: Fence| Rule {
                values: rule.values.iter().take(limits::VALUES_PER_RULE).cloned().collect(),
                ..rule
            };
            let label = NODE_LABEL;
            written(named.map(|fence| (&label, capped(fence)))).unwrap_or_default()
        })
    }

    pub fn ruled_out(&self, fences: &[Fence]) -> usize {
        let nodes = self.nodes().take(if fences.is_empty() { 0 } else { usize::MAX });
        nodes.filter(|node| !fences.iter().all(|fence| fence.admits(&node.labels))).count()
    }

    /// How many nodes each kind of rule is the first to rule out, in words. `None` if none is.
    pub fn tally(&self, fences: &[Fence]) -> Option<String> {
        let mut causes = BTreeMap::<Cause, Vec<&Node>>::new();
        for node in self.nodes().take_while(|_| !fences.is_empty()) {
            let first = fences.iter().filter(|fence| !fence.admits(&node.labels)).map(|fence| fence.cause).min();
            first.into_iter().for_each(|cause| causes.entry(cause).or_default().push(node));
        }
        let parts = causes.iter().enumerate().map(|(position, (cause, nodes))| {
            let verb = match (position, nodes.len()) {
                (0, 1) => " is ruled out",
                (0, _) => " are ruled out",
                _ => "",
            };
            let taints = || nodes.iter().flat_map(|node| &node.taints).sorted_unstable().dedup().take(3).join(", ");
            let example = if *cause == Cause::Taint { format!(" ({})", taints()) } else { String::new() };
            format!("{}{verb} {}{example}", nodes.len(), cause.wording())
        });
        (!causes.is_empty()).then(|| format!("Of {}, {}.", counted(self.nodes().len(), "node"), parts.format(", ")))
    }
}

/// What both rules match.
fn both(a: &Rule, b: &Rule) -> Rule {
    let values = match (a.negated, b.negated) {
        (true, true) => a.values.iter().merge(b.values.iter()).dedup().cloned().collect(),
        (false, _) => a.values.iter().filter(|value| passes(b, Some(value))).cloned().collect(),
        (true, false) => return both(b, a),
    };
    Rule { negated: a.negated, values }
}

/// Through its text, as it is stored. `None` if that would read back as something else.
fn written<'a>(rules: impl IntoIterator<Item = (&'a Name, Rule)>) -> Option<Selector> {
    let rules = rules.into_iter().filter(|(_, rule)| !(rule.negated && rule.values.is_empty()));
    let filled = |rule: Rule| if rule.values.is_empty() { Rule { values: [NOTHING].into(), ..rule } } else { rule };
    let rules = rules.map(|(label, rule)| (label, filled(rule))).collect_vec();
    let selector = Selector::parse(rules.iter().map(|(label, rule)| (label, rule.to_string()))).ok()?;
    let same = selector.iter().eq(rules.iter().map(|(label, rule)| (*label, rule)));
    same.then_some(selector)
}
