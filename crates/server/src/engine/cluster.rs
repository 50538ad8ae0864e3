//! An operator's commands on nodes, namespaces and the autoscaler's state.

use std::time::Duration;

use stook_core::{Bundles, Name, Namespace, NamespaceUpdate, NamespaceView, NodeBatch};

use super::{Engine, view::veiled};
use crate::{Failure, access::Caller};

impl Engine {
    pub fn drain_nodes(
        &mut self,
        caller: &Caller,
        nodes: &[Name],
        deadline: Option<Duration>,
        reason: &Name,
    ) -> Result<(), Failure> {
        Ok(self.operate(caller, |core| core.drain_nodes(nodes, deadline, reason))?)
    }

    pub fn set_namespace(&mut self, caller: &Caller, namespace: Namespace) -> Result<NamespaceView, Failure> {
        Ok(veiled(caller, self.operate(caller, |core| core.set_namespace(namespace)))?)
    }

    /// With warnings of what is likely a mistake.
    pub fn update_namespace(
        &mut self,
        caller: &Caller,
        name: &Name,
        update: NamespaceUpdate,
    ) -> Result<(NamespaceView, Vec<String>), Failure> {
        let limits = [(&update.quota, "its quota limits"), (&update.guarantee, "its guarantee keeps")];
        let named = limits.iter().flat_map(|(limit, effect)| {
            limit.amounts.iter().filter(|(_, amount)| amount.is_some()).map(move |(resource, _)| (resource, effect))
        });
        let warnings = named.filter_map(|(resource, effect)| {
            let meant = self.scheduler.resource_meant_by(resource)?;
            Some(format!("no node has `{resource}`, so {effect} nothing yet; did you mean `{meant}`?"))
        });
        let mut warnings: Vec<_> = warnings.collect();
        let namespace = self.scheduler.namespace(name).updated(update)?;
        let view = self.set_namespace(caller, namespace)?;
        let scaled = self.scheduler.scaled_guarantees().into_iter();
        let own = scaled.filter(|scaled| view.namespace.guarantee.get(&scaled.resource).is_some());
        warnings.extend(own.map(|scaled| scaled.to_string()));
        Ok((view, warnings))
    }

    pub fn delete_namespace(&mut self, caller: &Caller, name: &str) {
        self.operate(caller, |core| core.delete_namespace(name));
    }

    pub fn announce_pending(&mut self, caller: &Caller, pending: Vec<NodeBatch>) {
        self.operate(caller, |core| core.announce_pending(pending));
    }

    pub fn request_resources(&mut self, caller: &Caller, bundles: Bundles) {
        self.operate(caller, |core| core.request_resources(bundles));
    }
}
