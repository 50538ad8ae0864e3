//! Counts pods by node, for the rules between pods. A count is made when it is first asked for, and then kept current.

use std::cell::RefCell;

use hashbrown::HashMap;
use stook_core::Name;

use super::Cluster;
use crate::objects::{Map, Pod, PodSet, Term};

/// Pods by node. None is 0.
pub type Counts = HashMap<Name, usize>;

#[derive(Default)]
pub(super) struct Neighbours {
    /// Each with whether it was read since the last tidying.
    sets: RefCell<HashMap<PodSet, (Counts, bool)>>,
    /// The pods that have each anti-affinity term.
    repelling: HashMap<Term, Counts>,
}

fn step(counts: &mut Counts, node: &Name, present: bool) {
    let count = counts.entry_ref(node).or_default();
    *count = if present { *count + 1 } else { count.saturating_sub(1) };
    if *count == 0 {
        counts.remove(node);
    }
}

fn includes(set: &PodSet, pod: &Pod, namespace: Option<&Map>) -> bool {
    let unlabelled = Map::new();
    (set.with_terminating || pod.deadline.is_none())
        && set.matches.iter().all(|wanted| {
            let by_labels = || wanted.namespace_labels.iter().any(|any| any.matches(namespace.unwrap_or(&unlabelled)));
            (wanted.namespaces.contains(&pod.key.namespace) || by_labels())
                && wanted.labels.iter().any(|selector| selector.matches(&pod.labels))
        })
}

impl Neighbours {
    pub fn count(&mut self, pod: &Pod, namespace: Option<&Map>, node: &Name, present: bool) {
        let sets = self.sets.get_mut().iter_mut().filter(|(set, _)| includes(set, pod, namespace));
        sets.for_each(|(_, (counts, _))| step(counts, node, present));
        for term in &pod.needs.anti_affinity {
            let counts = self.repelling.entry_ref(term).or_default();
            step(counts, node, present);
            if counts.is_empty() {
                self.repelling.remove(term);
            }
        }
    }

    pub fn forget_namespaces(&mut self) {
        self.sets.get_mut().retain(|set, _| set.matches.iter().all(|wanted| wanted.namespace_labels.is_none()));
    }

    pub fn tidy(&mut self) {
        self.sets.get_mut().retain(|_, (_, read)| std::mem::take(read));
    }
}

impl Cluster {
    pub fn includes(&self, set: &PodSet, pod: &Pod) -> bool {
        includes(set, pod, self.namespaces.get(&pod.key.namespace))
    }

    /// `read` must not ask for another count.
    pub fn with_counts<T>(&self, set: &PodSet, read: impl FnOnce(&Counts) -> T) -> T {
        let mut sets = self.neighbours.sets.borrow_mut();
        let (counts, was_read) = sets.entry_ref(set).or_insert_with(|| {
            let mut counts = Counts::new();
            let members = self.pods().filter(|entry| self.includes(set, &entry.pod));
            members.filter_map(|entry| entry.host()).for_each(|node| step(&mut counts, node, true));
            (counts, true)
        });
        *was_read = true;
        read(counts)
    }

    /// The anti-affinity terms of placed pods that are against `pod`, with where those pods are.
    pub fn repelling<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Term, &'a Counts)> {
        self.neighbours.repelling.iter().filter(|(term, _)| self.includes(&term.pods, pod))
    }
}
