//! What the engine does for a front end.

use std::sync::Arc;

use stook_core::{Group, Node, Scheduler};
use tokio::sync::Notify;

use super::Engine;
use crate::Failure;

impl Engine {
    /// `bell` rings when a mirror has changed. Returns how many stored nodes the front end `owns`.
    pub fn attach_front_end(&mut self, bell: Arc<Notify>, owns: fn(&Node) -> bool) -> usize {
        self.front_end = Some(bell);
        let own = self.scheduler.known_nodes().filter(|node| owns(node));
        own.map(|node| self.liveness.disown(node.name())).count()
    }

    pub fn serve_front_end<S>(&mut self, state: &mut S, step: fn(&mut S, &mut Scheduler) -> bool) -> bool {
        step(state, &mut self.scheduler)
    }

    /// The id of a group that a caller may change. A mirror would only be put back as it was.
    pub(super) fn changeable(&self, group: &Group) -> Result<stook_core::GroupId, Failure> {
        if group.is_mirror() && self.front_end.is_some() && !group.state.is_removed() {
            let name = group.name();
            return Err(Failure::Denied(format!(
                "group `{name}` follows its pods; change or delete them with kubectl"
            )));
        }
        Ok(group.id)
    }
}
