//! The rules between pods: affinity, anti-affinity and topology spread.

use hashbrown::HashMap;
use itertools::Itertools;
use stook_core::{Layout, Name, Strategy, Totals};

use super::{Cause, Company, Fence, Scope};
use crate::{
    cluster::{Cluster, Counts},
    objects::{Needs, Node, Pod, Spread, Term},
};

/// How the pods that are placed together depend on each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bond {
    /// Not at all, or only as their layout says.
    Told,
    /// The scheduler cannot be told all of it, so a placement may have to be corrected pod by pod.
    Untold,
}

impl Needs {
    pub fn minds_neighbours(&self) -> bool {
        !(self.affinity.is_empty() && self.anti_affinity.is_empty() && self.spread.is_empty())
    }

    /// The node labels by which its rules between pods go.
    pub fn topologies(&self) -> impl Iterator<Item = &Name> {
        let terms = self.affinity.iter().chain(&self.anti_affinity).chain(self.spread.iter().map(|one| &one.term));
        terms.map(|term| &term.topology)
    }
}

impl Cluster {
    pub(super) fn add_neighbour_fences(&self, pod: &Pod, company: Company<'_>, fences: &mut Vec<Fence>) {
        let Needs { affinity, anti_affinity, spread, .. } = &*pod.needs;
        let spreads = spread.iter().filter_map(|one| match company.follows {
            true => self.fence_values(Cause::Spread, company.scope, &one.term.topology, |value| value.is_some()),
            false => self.spread_fence(pod, one, company.scope, fences),
        });
        let spreads = spreads.collect_vec();
        fences.extend(spreads);

        let near = affinity.iter().map(|term| self.near_fence(term)).collect_vec();
        // The first of the pods that want to be together may go anywhere.
        let is_first = near.iter().all(|fence| fence.rule.values.is_empty())
            && affinity.iter().any(|term| company.fellows.iter().any(|fellow| self.includes(&term.pods, fellow)));
        fences.extend(near.into_iter().filter_map(|fence| match is_first {
            true => self.fence_values(Cause::PodAffinity, company.scope, &fence.label, |value| value.is_some()),
            false => Some(fence),
        }));

        let tie = self.tie(pod);
        let together = |topology: &Name| match tie.filter(|tie| tie.topology == *topology) {
            Some(tie) => company.fellows.iter().copied().filter(|other| other.needs.affinity.contains(tie)).collect(),
            None => vec![pod],
        };
        let apart = anti_affinity.iter().map(|Term { pods, topology }| {
            let (together, is_rival) = (together(topology), |other: &Pod| self.includes(pods, other));
            let taken =
                self.with_counts(pods, |counts| self.taken(&together, topology, counts, company.scope, is_rival));
            Fence::new(Cause::AntiAffinity, topology, true, taken)
        });
        let repelled = self.repelling(pod).map(|(term, counts)| {
            let is_rival = |other: &Pod| other.needs.anti_affinity.contains(term);
            let taken = self.taken(&together(&term.topology), &term.topology, counts, company.scope, is_rival);
            Fence::new(Cause::Repelled, &term.topology, true, taken)
        });
        fences.extend(apart.chain(repelled).filter(|fence| !fence.rule.values.is_empty()));
    }

    fn near_fence(&self, Term { pods, topology }: &Term) -> Fence {
        self.with_counts(pods, |counts| {
            let domains = counts.keys().filter_map(|node| self.node(node)?.labels.get(topology));
            Fence::new(Cause::PodAffinity, topology, false, domains.unique())
        })
    }

    /// The domains from which the rivals that `counts` has keep the pods that must be `together`.
    ///
    /// One that they could not share with those anyway is left to the count of room, so it can be held or cleared.
    fn taken(
        &self,
        together: &[&Pod],
        topology: &Name,
        counts: &Counts,
        scope: Scope<'_>,
        is_rival: impl Fn(&Pod) -> bool,
    ) -> Vec<&Name> {
        let hosts = counts.keys().filter_map(|node| self.node(node));
        let hosts = hosts.filter_map(|node| Some((node.labels.get(topology)?, node)));
        if let Scope::Only(only) = scope {
            let own = only.labels.get(topology);
            return hosts.map(|(domain, _)| domain).find(|domain| Some(*domain) == own).into_iter().collect();
        }
        let asks = Totals::of(together.iter().map(|pod| (&pod.needs.resources, 1)));
        let lacking = asks.iter().map(|(_, asked)| -asked.0).collect_vec();
        let mut spare: HashMap<&Name, Vec<i128>> = hosts.clone().map(|(domain, _)| (domain, lacking.clone())).collect();
        for node in self.nodes().take(if counts.is_empty() { 0 } else { usize::MAX }) {
            let sums = node.labels.get(topology).and_then(|domain| spare.get_mut(domain)).into_iter().flatten();
            sums.zip(asks.iter()).for_each(|(sum, (resource, _))| *sum += i128::from(node.capacity(resource).0));
        }
        let could_share = |domain: &Name, rival: &Pod| {
            let mut sums = spare[domain].iter().zip(asks.iter());
            sums.all(|(spare, (resource, _))| i128::from(rival.needs.resources.get(resource).0) <= *spare)
        };
        let matters = |(domain, node): &(&Name, &Node)| {
            self.residents(&node.name).any(|other| is_rival(&other.pod) && could_share(domain, &other.pod))
        };
        hosts.filter(matters).map(|(domain, _)| domain).collect()
    }

    /// `fences` has those of the pod's rules on nodes.
    fn spread_fence(&self, pod: &Pod, spread: &Spread, scope: Scope<'_>, fences: &[Fence]) -> Option<Fence> {
        let Term { pods, topology } = &spread.term;
        let is_minded = |fence: &&Fence| match fence.cause {
            Cause::NodeAffinity => spread.minds_affinity,
            Cause::Taint => spread.minds_taints,
            _ => false,
        };
        let is_counted = |node: &&Node| {
            pod.needs.spread.iter().all(|any| node.labels.get(&any.term.topology).is_some())
                && fences.iter().filter(is_minded).all(|fence| fence.admits(&node.labels))
        };
        // Kubernetes counts no pods for the empty selector.
        let is_empty = pods.matches.iter().flat_map(|any| &any.labels).all(|selector| selector.0.is_empty());
        let mut domains = HashMap::<&Name, usize>::new();
        self.with_counts(pods, |counts| {
            for node in self.nodes().filter(is_counted) {
                let count = counts.get(&node.name).filter(|_| !is_empty).copied().unwrap_or(0);
                node.labels.get(topology).into_iter().for_each(|domain| *domains.entry(domain).or_default() += count);
            }
        });
        let least = domains.values().min().copied().filter(|_| domains.len() >= spread.min_domains).unwrap_or(0);
        let own = usize::from(self.includes(pods, pod));
        self.fence_values(Cause::Spread, scope, topology, |value| {
            value.is_some_and(|domain| domains.get(domain).unwrap_or(&0) + own <= least + spread.max_skew)
        })
    }

    /// Adds to `layout` what it can say of the rules between `pods`. `settled` are the other members that have room.
    pub fn bond(&self, pods: &[&Pod], settled: &[&Pod], layout: &mut Layout) -> Bond {
        let mut bond = if self.vie_for_volumes(pods) { Bond::Untold } else { Bond::Told };
        if pods.len() < 2 || !pods.iter().any(|pod| pod.needs.minds_neighbours()) {
            return bond;
        }
        let kinds = pods.iter().map(|pod| &pod.needs).dedup().collect_vec();
        let (all, binds) =
            (|| pods.iter().chain(settled), |term: &&Term| pods.iter().any(|pod| self.includes(&term.pods, pod)));
        for term in kinds.iter().flat_map(|needs| &needs.affinity).unique().filter(binds) {
            let concerns_all = all().all(|pod| pod.needs.affinity.contains(term) || self.includes(&term.pods, pod));
            // Where others of the kind are placed already, the fence keeps the pods to those, in any of their domains.
            let is_anchored = self.with_counts(&term.pods, |counts| !counts.is_empty());
            let is_told = is_anchored
                || concerns_all && *layout.within.get_or_insert_with(|| term.topology.clone()) == term.topology;
            bond = if is_told { bond } else { Bond::Untold };
        }
        for term in kinds.iter().flat_map(|needs| &needs.anti_affinity).unique().filter(binds) {
            let is_mutual = all().all(|pod| pod.needs.anti_affinity.contains(term) && self.includes(&term.pods, pod));
            if is_mutual && layout.across.is_none() {
                (layout.strategy, layout.across) = (Strategy::StrictSpread, Some(term.topology.clone()));
            } else {
                bond = Bond::Untold;
            }
        }
        for term in kinds.iter().flat_map(|needs| &needs.spread).map(|spread| &spread.term).filter(binds) {
            if layout.across.is_none() && all().all(|pod| pod.needs.spread.iter().any(|any| any.term == *term)) {
                (layout.strategy, layout.across) = (Strategy::Spread, Some(term.topology.clone()));
            }
            bond = Bond::Untold;
        }
        bond
    }
}
