//! Notes what the API server has said, and marks what that concerns. It needs no scheduler.

use hashbrown::HashSet;
use itertools::Itertools;
use stook_core::{Amount, Name};

use super::{Controller, Input};
use crate::objects::{
    Budget, GangKey, GroupApi, Key, Kind, Node, NodeObject, Object, Pod, PodGroup, PriorityClass, Source,
};

impl Controller {
    pub fn take(&mut self, input: Input) {
        self.now = std::time::Instant::now();
        match input {
            Input::Listed(kind, objects) => {
                let listed: HashSet<&Key> = objects.iter().map(|(key, _)| key).collect();
                let gone = self.keys(kind).into_iter().filter(|key| !listed.contains(key)).collect_vec();
                drop(listed);
                gone.into_iter().for_each(|key| self.change(kind, key, None));
                objects.into_iter().for_each(|(key, object)| self.change(kind, key, Some(object)));
                self.unlisted.remove(&kind);
            }
            Input::Changed(kind, key, object) => self.change(kind, key, object),
            Input::Blind(kind, true) => _ = self.blind.insert(kind),
            Input::Blind(kind, false) => _ = self.blind.remove(&kind),
            Input::Prepared(pod, answer) => self.note_preparation(&pod, answer),
            Input::Bound(pod, answer) => self.note_binding(&pod, answer),
            Input::Reported(report, answer) => self.note_report(report, &answer),
            Input::EvictionRefused { eviction, by, why } => self.note_refused_eviction(&eviction, &by, &why),
        }
    }

    fn keys(&self, kind: Kind) -> Vec<Key> {
        let (cluster, storage) = (&self.cluster, &self.cluster.storage);
        let global = |name: &Name| Key { namespace: Name::new(), name: name.clone() };
        match kind {
            Kind::Node => cluster.nodes().map(|node| global(&node.name)).collect(),
            Kind::Namespace => cluster.namespace_names().map(global).collect(),
            Kind::Claim => storage.claims.keys().cloned().collect(),
            Kind::Volume => storage.volumes.keys().map(global).collect(),
            Kind::StorageClass => storage.classes.keys().map(global).collect(),
            Kind::CsiNode => storage.attach_limits.keys().map(global).collect(),
            Kind::Budget => {
                let names =
                    cluster.budgets.iter().flat_map(|(space, budgets)| budgets.keys().map(move |name| (space, name)));
                names.map(|(namespace, name)| Key { namespace: namespace.clone(), name: name.clone() }).collect()
            }
            Kind::PriorityClass => cluster.priority_classes.keys().map(global).collect(),
            Kind::PodGroup(api) => {
                cluster.pod_groups.keys().filter(|(other, _)| *other == api).map(|(_, key)| key.clone()).collect()
            }
            Kind::Pod => cluster.pods().map(|entry| entry.pod.key.clone()).collect(),
        }
    }

    fn change(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        let storage = &mut self.cluster.storage;
        match (kind, object) {
            (_, Some(Object::Pod(pod))) => return self.put_pod(*pod),
            (Kind::Pod, None) => return self.remove_pod(&key),
            (_, Some(Object::Node(node))) => return self.set_node(&key.name, Some(&node)),
            (Kind::Node, None) => return self.set_node(&key.name, None),
            (_, Some(Object::Budget(budget))) => return self.set_budget(key, Some(budget)),
            (Kind::Budget, None) => return self.set_budget(key, None),
            (_, Some(Object::PriorityClass(class))) => return self.set_priority_class(key.name, Some(class)),
            (Kind::PriorityClass, None) => return self.set_priority_class(key.name, None),
            (Kind::PodGroup(api), Some(Object::PodGroup(group))) => return self.set_pod_group(api, key, Some(*group)),
            (Kind::PodGroup(api), _) => return self.set_pod_group(api, key, None),
            (_, Some(Object::PodGroup(_))) => return,
            (_, Some(Object::Namespace { labels, annotations })) => {
                self.cluster.set_namespace(&key.name, Some(labels));
                self.namespaces.note(&key.name, annotations);
            }
            (Kind::Namespace, None) => {
                self.cluster.set_namespace(&key.name, None);
                self.namespaces.note(&key.name, Default::default());
            }
            (_, Some(Object::Claim(claim))) => _ = storage.claims.insert(key, *claim),
            (Kind::Claim, None) => _ = storage.claims.remove(&key),
            (_, Some(Object::Volume(volume))) => _ = storage.volumes.insert(key.name, *volume),
            (Kind::Volume, None) => _ = storage.volumes.remove(&key.name),
            (_, Some(Object::StorageClass(class))) => _ = storage.classes.insert(key.name, class),
            (Kind::StorageClass, None) => _ = storage.classes.remove(&key.name),
            (_, Some(Object::CsiNode(limits))) => _ = storage.attach_limits.insert(key.name, limits),
            (Kind::CsiNode, None) => _ = storage.attach_limits.remove(&key.name),
        }
        self.refresh.neighbours_changed = true;
    }

    fn put_pod(&mut self, mut pod: Pod) {
        let is_foreign = !self.scheduler_names.contains(&pod.scheduler);
        let is_idle = is_foreign && (pod.node.is_none() || pod.is_finished());
        let is_mirrored = !is_foreign || pod.needs.resources.gpu() > Amount::ZERO;
        if is_foreign {
            self.reporter.volcano_runs |= pod.gang.source == Source::PodGroup(GroupApi::Volcano);
            pod.make_foreign();
        }
        let before = self.cluster.pod(&pod.key).map(|entry| &entry.pod);
        if is_idle || before.is_some_and(|before| before.uid != pod.uid) {
            self.remove_pod(&pod.key);
        } else if let Some(before) =
            before.filter(|before| is_mirrored && before.gang != pod.gang).map(|pod| pod.gang.clone())
        {
            self.leave(&before, &pod.key);
            if self.cluster.pod(&pod.key).is_some_and(|entry| !entry.is_committed()) {
                self.cluster.amend(&pod.key, None);
            }
        }
        if is_idle {
            return;
        }
        if is_mirrored {
            self.gangs.entry_ref(&pod.gang).or_default().members.insert(pod.key.name.clone());
            if self.cluster.pod(&pod.key).is_some_and(|before| before.is_only_further_along(&pod)) {
                self.review_soon(&pod.gang);
            } else {
                self.stale.push(&pod.gang);
            }
        }
        let before = self.cluster.pod(&pod.key);
        let is_settled =
            |host: Option<&Name>| host == pod.node.as_ref().filter(|_| !pod.is_finished()) || pod.node.is_none();
        self.refresh.neighbours_changed |= before.map_or(pod.node.is_some(), |before| {
            !is_settled(before.host()) || before.pod.labels != pod.labels || before.pod.deadline != pod.deadline
        });
        self.cluster.put_pod(pod, is_mirrored);
    }

    fn remove_pod(&mut self, key: &Key) {
        let Some(entry) = self.cluster.take_pod(key) else { return };
        self.refresh.neighbours_changed |= entry.host().is_some();
        if entry.is_mirrored {
            self.leave(&entry.pod.gang, key);
        }
    }

    fn leave(&mut self, gang: &GangKey, pod: &Key) {
        self.gangs.get_mut(gang).into_iter().for_each(|gang| _ = gang.members.remove(&pod.name));
        self.stale.push(gang);
    }

    fn set_node(&mut self, name: &Name, object: Option<&NodeObject>) {
        let node = object.and_then(|object| {
            Node::try_from(object).inspect_err(|fault| tracing::warn!("node `{name}` takes no pods: {fault}")).ok()
        });
        let (was_known, is_known) = (self.cluster.node(name).is_some(), node.is_some());
        if !self.cluster.set_node(name, node) {
            return;
        }
        if is_known {
            self.nodes.note_changed(name)
        } else {
            self.nodes.note_gone(name)
        }
        self.refresh.nodes_changed = true;
        // Whether another scheduler's pod may be evicted goes by its node's taints.
        let gangs = self.cluster.residents(name).filter(|entry| entry.is_mirrored).map(|entry| &entry.pod.gang);
        gangs
            .filter(|gang| was_known != is_known || gang.source == Source::Foreign)
            .for_each(|gang| self.stale.push(gang));
    }

    fn set_budget(&mut self, key: Key, budget: Option<Budget>) {
        let budgets = self.cluster.budgets.entry_ref(&key.namespace).or_default();
        if budgets.get(&key.name) == budget.as_ref() {
            return;
        }
        let before = budgets.remove(&key.name);
        let selectors = before.iter().chain(&budget).filter_map(|budget| budget.selector.clone()).dedup().collect_vec();
        budgets.extend(budget.map(|budget| (key.name, budget)));
        if budgets.is_empty() {
            self.cluster.budgets.remove(&key.namespace);
        }
        let own = self.cluster.pods().filter(|entry| entry.is_mirrored && entry.pod.key.namespace == key.namespace);
        own.filter(|entry| selectors.iter().any(|selector| selector.matches(&entry.pod.labels)))
            .for_each(|entry| self.stale.push(&entry.pod.gang));
    }

    fn set_priority_class(&mut self, name: Name, class: Option<PriorityClass>) {
        for ((api, key), _) in self.cluster.pod_groups.iter().filter(|(_, group)| group.priority_class == name) {
            self.stale.push(&GangKey::of_pod_group(*api, key));
        }
        match class {
            Some(class) => self.cluster.priority_classes.insert(name, class),
            None => self.cluster.priority_classes.remove(&name),
        };
    }

    fn set_pod_group(&mut self, api: GroupApi, key: Key, group: Option<PodGroup>) {
        let gang = GangKey::of_pod_group(api, &key);
        if group.as_ref().is_none_or(|group| group.status.phase.is_empty()) {
            self.gangs.get_mut(&gang).into_iter().for_each(|gang| gang.told.status = None);
        }
        match group {
            Some(group) => self.cluster.pod_groups.insert((api, key), group),
            None => self.cluster.pod_groups.remove(&(api, key)),
        };
        self.stale.push(&gang);
    }
}
