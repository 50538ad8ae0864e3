//! The read layer: the one way from the scheduler to gRPC, the pages and the metrics.
//!
//! The scheduler is private to `engine`, and what `engine` hands out has passed through here for one caller. What is
//! kept for many callers, in the feed and the pages' copies, is `Sealed` until one of them opens it.
//!
//! To add a read, put it in `reads`, and give each new type its rules in `rules`.

mod reads;
mod rules;

use std::sync::Arc;

pub use reads::{Demands, Figures, Seen};
use stook_core::{Group, GroupId, Lease, LeaseId, Name};

use crate::{access::Caller, commit::Weighted};

/// Something that exists only for the readers of its namespace.
pub trait Owned {
    /// `None` for what concerns the whole cluster.
    fn namespace(&self) -> Option<&Name>;
}

/// Something that may mention what its reader must not see.
pub trait Veil {
    /// Takes that out.
    fn veil(&mut self, caller: &Caller);
}

pub(super) fn sees(caller: &Caller, item: &impl Owned) -> bool {
    item.namespace()
        .is_none_or(|namespace| caller.own_namespaces().is_none_or(|own| own.iter().any(|own| namespace == own)))
}

pub(super) fn veiled<T: Veil>(caller: &Caller, mut item: T) -> T {
    item.veil(caller);
    item
}

/// As the caller may see it, if at all.
pub(super) fn shown<T: Owned + Veil>(caller: &Caller, item: T) -> Option<T> {
    sees(caller, &item).then(|| veiled(caller, item))
}

/// Nobody's view yet.
#[derive(Debug, Clone)]
pub struct Sealed<T>(T);

impl<T> From<T> for Sealed<T> {
    fn from(item: T) -> Self {
        Self(item)
    }
}

impl<T: Owned + Veil> Sealed<T> {
    pub fn open(self, caller: &Caller) -> Option<T> {
        shown(caller, self.0)
    }

    /// Sifts without a copy. `wanted` sees the item unveiled, so a search by words must `open` it instead.
    pub fn passes(&self, caller: &Caller, wanted: impl FnOnce(&T) -> bool) -> bool {
        sees(caller, &self.0) && wanted(&self.0)
    }
}

impl Sealed<Arc<Group>> {
    pub fn id(&self) -> GroupId {
        self.0.id
    }
}

impl Sealed<Arc<Lease>> {
    pub fn lease_id(&self) -> LeaseId {
        self.0.id
    }
}

impl<T: Weighted> Weighted for Sealed<T> {
    fn weight(&self) -> usize {
        self.0.weight()
    }
}
