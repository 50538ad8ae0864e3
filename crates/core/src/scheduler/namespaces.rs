//! The commands on namespaces.

use std::sync::Arc;

use super::Scheduler;
use crate::{
    Change, EventKind, Key, Name, Namespace, NamespaceView, Record, Refusal, Resource, Total, limits, nearest,
    placement::NodeSet, state::queue::Block,
};

impl Scheduler {
    /// Replaces the namespace's limits. Lowering them evicts nothing.
    pub fn set_namespace(&mut self, namespace: Namespace) -> Result<NamespaceView, Refusal> {
        let name = namespace.name.clone();
        if !self.namespaces.0.contains_key(&name) && self.namespaces.0.len() >= limits::NAMESPACES {
            return Err(Refusal::LimitReached { what: "namespaces with limits", limit: limits::NAMESPACES });
        }
        let namespace = Arc::new(namespace);
        self.save(Record::Namespace(namespace.clone()));
        self.index_namespace(namespace);
        self.after_new_limits(&name);
        Ok(self.namespaces.0[&name].clone())
    }

    /// Drops the namespace's limits. Its groups stay.
    pub fn delete_namespace(&mut self, name: &str) {
        if let Some((name, _)) = self.namespaces.0.remove_entry(name) {
            self.effects.changes.push(Change::Delete(Key::Namespace(name.clone())));
            self.after_new_limits(&name);
        }
    }

    /// The namespace's limits, which are none unless they were set.
    pub fn namespace(&self, name: &Name) -> Namespace {
        self.namespaces.0.get(name).map_or_else(|| Namespace::new(name.clone()), |view| (*view.namespace).clone())
    }

    /// For a custom resource that no node has, the known one that it most resembles.
    pub fn resource_meant_by(&self, resource: &Resource) -> Option<Name> {
        let fleet = &self.world.fleet;
        if !matches!(resource, Resource::Custom(_)) || fleet.stock(resource).is_some() {
            return None;
        }
        let usual = [Resource::Cpu, Resource::Gpu, Resource::Memory];
        nearest(resource.name(), fleet.resources().chain(&usual).map(Resource::name)).map(Name::from)
    }

    pub fn namespaces(&self) -> Vec<NamespaceView> {
        self.namespaces.0.values().cloned().collect()
    }

    pub(super) fn index_namespace(&mut self, namespace: Arc<Namespace>) {
        let name = namespace.name.clone();
        let mut view = NamespaceView { reserved: vec![Total::ZERO; namespace.quota.0.len()], namespace };
        self.groups.after(None).filter(|group| group.spec.namespace == name).for_each(|group| view.count(group, 1));
        self.leases(None).filter(|lease| lease.namespace == name).for_each(|lease| view.count_lease(lease, 1));
        self.namespaces.0.insert(name, view);
    }

    fn after_new_limits(&mut self, name: &Name) {
        self.revision += 1;
        self.log(EventKind::NamespaceChanged(name.clone()), None, &NodeSet::default());
        self.queue.wake_where(|class| class.block == Block::Quota && class.key.namespace == *name);
        self.holds.reconsider();
        self.settle();
    }
}
