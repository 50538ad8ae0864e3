//! What the API server has shown of the cluster, and where the pods are that stook is about to bind.
//!
//! Invariant: the indexes count each pod on its `host`, as every change of that goes through `amend`.

mod entry;
mod neighbours;
mod storage;

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

pub use entry::{Entry, Seat, Stage};
use hashbrown::{HashMap, HashSet};
pub use neighbours::Counts;
use stook_core::{Name, Resources};
pub use storage::{Choice, Storage};

use crate::{
    objects::{Budget, GroupApi, Key, Map, Needs, Node, Pod, PodGroup, PriorityClass, Terms},
    rules::Fenced,
};

#[derive(Default)]
pub struct Cluster {
    nodes: HashMap<Name, Node>,
    pods: HashMap<Key, Box<Entry>>,
    namespaces: HashMap<Name, Map>,
    pub storage: Storage,
    /// By namespace and name.
    pub budgets: HashMap<Name, BTreeMap<Name, Budget>>,
    pub pod_groups: HashMap<(GroupApi, Key), PodGroup>,
    pub priority_classes: HashMap<Name, PriorityClass>,

    residents: HashMap<Name, HashSet<Key>>,
    neighbours: neighbours::Neighbours,
    pub(crate) fenced: Fenced,
    /// The nodes whose pods have changed. Its reader empties it.
    pub touched: HashSet<Name>,
    shared: Shared,
}

/// One copy of what many pods have in common.
#[derive(Default)]
struct Shared {
    needs: HashSet<Arc<Needs>>,
    labels: HashSet<Arc<Map>>,
    terms: HashSet<Arc<Result<Terms, String>>>,
}

fn share<T: Hash + Eq>(known: &mut HashSet<Arc<T>>, value: &mut Arc<T>) {
    *value = known.get_or_insert(value.clone()).clone();
}

impl Cluster {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    /// False if nothing has changed.
    pub fn set_node(&mut self, name: &Name, node: Option<Node>) -> bool {
        if self.nodes.get(name) == node.as_ref() {
            return false;
        }
        self.fenced.get_mut().clear();
        match node {
            Some(node) => self.nodes.insert(name.clone(), node),
            None => self.nodes.remove(name),
        };
        true
    }

    pub fn namespace_names(&self) -> impl Iterator<Item = &Name> {
        self.namespaces.keys()
    }

    pub fn set_namespace(&mut self, name: &Name, labels: Option<Map>) {
        if self.namespaces.get(name) != labels.as_ref() {
            self.neighbours.forget_namespaces();
            match labels {
                Some(labels) => self.namespaces.insert(name.clone(), labels),
                None => self.namespaces.remove(name),
            };
        }
    }

    pub fn pod(&self, key: &Key) -> Option<&Entry> {
        self.pods.get(key).map(|entry| &**entry)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Entry> {
        self.pods.values().map(|entry| &**entry)
    }

    /// For changes that leave the pod where it is.
    pub fn pod_mut(&mut self, key: &Key) -> Option<&mut Entry> {
        self.pods.get_mut(key).map(|entry| &mut **entry)
    }

    /// Adds the pod, or replaces what is known of the one with its key and uid.
    pub fn put_pod(&mut self, mut pod: Pod, is_mirrored: bool) {
        share(&mut self.shared.needs, &mut pod.needs);
        share(&mut self.shared.labels, &mut pod.labels);
        share(&mut self.shared.terms, &mut pod.terms);
        let key = pod.key.clone();
        let entry = match self.take_pod(&key) {
            Some(mut entry) => {
                entry.follow(pod);
                entry
            }
            None => Box::new(Entry::new(pod, is_mirrored)),
        };
        self.insert(entry);
    }

    pub fn take_pod(&mut self, key: &Key) -> Option<Box<Entry>> {
        let entry = self.pods.remove(key)?;
        self.index(&entry, false);
        Some(entry)
    }

    /// Puts back what `take_pod` gave.
    pub fn insert(&mut self, entry: Box<Entry>) {
        self.index(&entry, true);
        self.pods.insert(entry.pod.key.clone(), entry);
    }

    /// Gives the pod another seat, or none, and returns the one that it had.
    pub fn amend(&mut self, key: &Key, seat: Option<Seat>) -> Option<Seat> {
        let mut entry = self.take_pod(key)?;
        let before = std::mem::replace(&mut entry.seat, seat);
        self.insert(entry);
        before
    }

    fn index(&mut self, entry: &Entry, present: bool) {
        let Some(host) = entry.host() else { return };
        let residents = self.residents.entry_ref(host).or_default();
        if present {
            residents.insert(entry.pod.key.clone());
        } else if residents.remove(&entry.pod.key) && residents.is_empty() {
            self.residents.remove(host);
        }
        self.touched.insert(host.clone());
        self.neighbours.count(&entry.pod, self.namespaces.get(&entry.pod.key.namespace), host, present);
        entry.seat.iter().for_each(|seat| self.storage.promise(seat, present));
    }

    pub fn residents(&self, node: &str) -> impl Iterator<Item = &Entry> {
        self.residents.get(node).into_iter().flatten().map(|key| &*self.pods[key])
    }

    /// What the `counted` pods on a node take.
    pub fn load(&self, node: &str, counted: impl Fn(&Entry) -> bool) -> Resources {
        let mut load = Resources::default();
        self.residents(node).filter(|entry| counted(entry)).for_each(|entry| load.add(&entry.pod.needs.resources, 1));
        load
    }

    /// Drops what no pod has needed since the last time.
    pub fn tidy(&mut self) {
        self.neighbours.tidy();
        self.fenced.get_mut().retain(|rules, _| Arc::strong_count(rules) > 1);
        self.shared.needs.retain(|needs| Arc::strong_count(needs) > 1);
        self.shared.labels.retain(|labels| Arc::strong_count(labels) > 1);
        self.shared.terms.retain(|terms| Arc::strong_count(terms) > 1);
    }
}
