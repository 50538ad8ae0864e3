//! An operator's commands on nodes, namespaces and the autoscaler's state.

use std::time::Duration;

use stook_core::{Bundles, Name, Namespace, NamespaceUpdate, NamespaceView, NodeBatch, NodeView};

use super::{
    Engine,
    view::{public, veiled},
};
use crate::{Failure, access::Caller};

impl Engine {
    pub fn drain_node(&mut self, caller: &Caller, node: &str, deadline: Option<Duration>) -> Result<NodeView, Failure> {
        Ok(public(self.operate(caller, |core| core.drain_node(node, deadline))?))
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
        let limited = update.quota.amounts.iter().filter(|(_, amount)| amount.is_some());
        let warnings = limited.filter_map(|(resource, _)| {
            let meant = self.scheduler.resource_meant_by(resource)?;
            Some(format!("no node has `{resource}`, so its quota limits nothing yet; did you mean `{meant}`?"))
        });
        let warnings = warnings.collect();
        let namespace = self.scheduler.namespace(name).updated(update)?;
        Ok((self.set_namespace(caller, namespace)?, warnings))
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
