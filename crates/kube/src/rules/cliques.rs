//! Chooses a domain for each *clique* of a gang: pods that must be together, such as one Job of a JobSet.
//!
//! The scheduler keeps only a whole group to one domain, and pod by pod a clique would begin where it cannot finish.

use std::cmp::Reverse;

use hashbrown::HashMap;
use itertools::Itertools;
use stook_core::{Name, Resources};

use super::{Cause, Fence};
use crate::{
    cluster::{Cluster, Entry},
    objects::{Node, Pod, Term},
};

/// A pod, with its other fences.
pub type Member<'a> = (&'a Pod, &'a [Fence]);

/// What a node's pods take: all of them, those that the gang could not evict, and none. Earlier cliques count in each.
type Loads = [Resources; 3];

impl Cluster {
    /// The affinity by which the pod must be with others of its kind, of which none has a place yet.
    pub(super) fn tie<'a>(&self, pod: &'a Pod) -> Option<&'a Term> {
        let is_open = |term: &&Term| self.with_counts(&term.pods, |counts| counts.is_empty());
        pod.needs.affinity.iter().find(|term| self.includes(&term.pods, pod)).filter(is_open)
    }

    /// For each member, the fence of its clique's domain, if it has a clique and some domain could take that.
    pub fn clique_fences(&self, members: &[Member<'_>]) -> Vec<Option<Fence>> {
        let tied = members.iter().enumerate().filter_map(|(at, (pod, _))| Some((self.tie(pod)?, at)));
        let gpus = |clique: &[usize]| clique.iter().map(|at| members[*at].0.needs.resources.gpu().0).sum::<i64>();
        let cliques = tied.into_group_map().into_iter().sorted_by_key(|(_, all)| (Reverse(gpus(all)), all[0]));
        let priority = members.iter().map(|(pod, _)| pod.priority).max().unwrap_or_default();

        let (mut fences, mut chosen) = (vec![None; members.len()], Vec::<(&Name, &Name, &Pod)>::new());
        let (mut loads, mut domains) = (HashMap::<&Name, Loads>::new(), HashMap::new());
        for (Term { topology, .. }, positions) in cliques {
            let clique = positions.iter().map(|at| members[*at]).collect_vec();
            let domains = domains.entry(topology).or_insert_with(|| {
                let labelled = self.nodes().filter_map(|node| Some((node.labels.get(topology)?, node)));
                labelled
                    .inspect(|(_, node)| _ = loads.entry(&node.name).or_insert_with(|| self.loads(node, priority)))
                    .into_group_map()
            });
            let first = clique[0].0;
            let is_open = |domain: &Name| {
                let mut there = chosen.iter().filter(|(label, value, _)| (*label, *value) == (topology, domain));
                there.all(|(.., other)| !self.repels(first, other, topology) && !self.repels(other, first, topology))
            };
            // The tightest domain that is free, or else the emptiest that could be cleared, or else waited for.
            let rank = |level: usize, nodes: &[&Node]| -> i64 {
                let taken = nodes.iter().map(|node| loads[&node.name][0].gpu().0).sum::<i64>();
                if level == 0 { nodes.iter().map(|node| node.allocatable.gpu().0).sum::<i64>() - taken } else { taken }
            };
            let best = (0..3).find_map(|level| {
                let open = domains.iter().filter(|(domain, _)| is_open(domain));
                let mut ranked = open.sorted_by_cached_key(|(domain, nodes)| (rank(level, nodes), **domain));
                ranked.find_map(|(domain, nodes)| {
                    Some((*domain, self.first_fit(&clique, nodes, |node| &loads[&node.name][level])?))
                })
            });
            let Some((domain, added)) = best else { continue };
            for (node, more) in added {
                loads.get_mut(node).into_iter().flatten().for_each(|load| load.add(&more, 1));
            }
            chosen.push((topology, domain, first));
            positions.iter().for_each(|at| fences[*at] = Some(Fence::new(Cause::Fellows, topology, false, [domain])));
        }
        fences
    }

    fn loads(&self, node: &Node, priority: i32) -> Loads {
        let is_firm = |Entry { pod, is_mirrored, .. }: &Entry| {
            let is_protected = pod.terms.as_ref().as_ref().is_ok_and(|terms| terms.preemptible == Some(false));
            pod.deadline.is_none() && (pod.priority >= priority || is_protected || !is_mirrored)
        };
        [self.load(&node.name, |_| true), self.load(&node.name, is_firm), Resources::default()]
    }

    fn repels(&self, pod: &Pod, other: &Pod, topology: &Name) -> bool {
        pod.needs.anti_affinity.iter().any(|term| term.topology == *topology && self.includes(&term.pods, other))
    }

    /// What the clique would add to each of `nodes`. `None` if some pod finds no room.
    fn first_fit<'a, 'b>(
        &self,
        clique: &[Member<'_>],
        nodes: &[&'a Node],
        load: impl Fn(&Node) -> &'b Resources,
    ) -> Option<HashMap<&'a Name, Resources>> {
        let mut added = HashMap::<&Name, Resources>::new();
        let kinds = clique.chunk_by(|(a, _), (b, _)| a.needs == b.needs);
        for kind in kinds.sorted_by_key(|kind| Reverse(kind[0].0.needs.resources.gpu())) {
            let ((pod, fences), mut left) = (kind[0], kind.len() as i64);
            let keeps_apart = pod.needs.anti_affinity.iter().any(|term| self.includes(&term.pods, pod));
            for node in nodes.iter().filter(|node| fences.iter().all(|fence| fence.admits(&node.labels))) {
                let copies = pod.needs.resources.iter().map(|(resource, asked)| {
                    let own = added.get(&node.name).map_or(0, |own| own.get(resource).0);
                    (node.capacity(resource).0 - own).saturating_sub(load(node).get(resource).0) / asked.0
                });
                let count = copies.fold(if keeps_apart { left.min(1) } else { left }, i64::min);
                if count > 0 {
                    added.entry(&node.name).or_default().add(&pod.needs.resources, count);
                    left -= count;
                }
            }
            if left > 0 {
                return None;
            }
        }
        Some(added)
    }
}
