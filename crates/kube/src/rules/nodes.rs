//! The rules that depend on nothing but a node itself: taints, selectors and node affinity.

use std::sync::Arc;

use itertools::Itertools;
use stook_core::{NO_TAINTS, Name, TAINTS_LABEL};

use super::{Cause, Fence, Scope};
use crate::{
    cluster::Cluster,
    objects::{GPU_LABEL, NodeRules, NodeTerm, Operator, Requirement},
};

const OS_LABEL: Name = arcstr::literal!("kubernetes.io/os");

impl Cluster {
    pub(super) fn node_fences(&self, rules: &Arc<NodeRules>) -> Vec<Fence> {
        let mut fenced = self.fenced.borrow_mut();
        let fences = fenced.entry_ref(rules).or_insert_with(|| {
            // It lists what is tolerated, which a further taint does not change.
            let (open, untainted) = (self.nodes().filter(|node| rules.tolerates_all(&node.taints)), NO_TAINTS);
            let tolerated = open.clone().filter_map(|node| node.labels.get(&TAINTS_LABEL)).chain([&untainted]);
            let taints = Fence::new(Cause::Taint, &TAINTS_LABEL, false, tolerated);
            let unless_other = |cause, label: Name, wanted: Option<&str>| {
                let wanted = wanted?;
                self.fence_values(cause, Scope::All, &label, |value| value.is_none_or(|value| value == wanted))
            };
            let selector =
                rules.selector.iter().filter_map(|one| self.requirement_fence(Cause::NodeAffinity, Scope::All, one));
            Some(taints)
                .filter(|_| open.count() < self.nodes().len())
                .into_iter()
                .chain(selector)
                .chain(rules.affinity.iter().flat_map(|terms| self.term_fences(Cause::NodeAffinity, Scope::All, terms)))
                .chain(unless_other(Cause::GpuMake, GPU_LABEL, rules.gpu_make))
                .chain(unless_other(Cause::Os, OS_LABEL, rules.os.as_deref()))
                .collect()
        });
        fences.clone()
    }

    /// Lists of values stay as they were written, for explanations and for nodes that an autoscaler could add.
    fn requirement_fence(&self, cause: Cause, scope: Scope<'_>, requirement: &Requirement) -> Option<Fence> {
        let Requirement { key, operator, values } = requirement;
        match operator {
            Operator::In | Operator::NotIn => {
                self.exact(scope, Fence::new(cause, key, *operator == Operator::NotIn, values))
            }
            _ => self.fence_values(cause, scope, key, |value| requirement.matches(value)),
        }
    }

    /// For the nodes that match any of `terms`.
    pub(super) fn term_fences(&self, cause: Cause, scope: Scope<'_>, terms: &[NodeTerm]) -> Vec<Fence> {
        match terms {
            [NodeTerm(all)] if !all.is_empty() => {
                all.iter().filter_map(|one| self.requirement_fence(cause, scope, one)).collect()
            }
            _ => self
                .fence_nodes(cause, scope, |node| terms.iter().any(|term| term.matches(&node.labels)))
                .into_iter()
                .collect_vec(),
        }
    }
}
