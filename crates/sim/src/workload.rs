//! What happens in a simulation.

use std::{sync::Arc, time::Duration};

use stook_core::{GroupRef, GroupSpec, Name, NamespaceUpdate, NodeReport, Time};

#[derive(Debug, Clone)]
pub struct Step {
    /// Not earlier than that of the step before.
    pub at: Time,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Create {
        spec: Arc<GroupSpec>,
        /// The group is removed once it has been whole for this long at a stretch.
        duration: Option<Duration>,
        /// How long it waited under another scheduler, for the summary to compare with.
        real_wait: Option<Duration>,
    },
    /// A name without a namespace is of the default one, or else of the only one that has it.
    Remove(GroupRef),
    /// Adds nodes, replaces their reports, or brings them back.
    Join(Vec<NodeReport>),
    /// The node is found dead.
    Fail(Name),
    Drain {
        node: Name,
        deadline: Option<Duration>,
    },
    Undrain(Name),
    /// Changes the limits that `update` names.
    Namespace {
        name: Name,
        update: NamespaceUpdate,
    },
}
