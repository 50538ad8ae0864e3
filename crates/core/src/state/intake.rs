//! How much of the scheduler's memory each namespace takes up, and the limits on that.

use hashbrown::HashMap;

use crate::{Footprint, Group, Lease, Name, Refusal, Settings, limits};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Burden {
    waiting: usize,
    bundles: usize,
    leases: usize,
    bytes: usize,
}

impl Burden {
    pub const WAITING: Self = Self { waiting: 1, bundles: 0, leases: 0, bytes: 0 };

    /// That of a group until it is removed, apart from its waiting.
    pub fn of_group(group: &Group) -> Self {
        let bytes = group.spec.footprint() + group.request_id.footprint();
        Self { bundles: group.spec.bundles.len() as usize, bytes, ..Self::default() }
    }

    pub fn of_lease(lease: &Lease) -> Self {
        Self { leases: 1, bytes: lease.footprint(), ..Self::default() }
    }

    /// What it has more than `other`.
    #[must_use]
    pub fn beyond(mut self, other: Self) -> Self {
        self.combine(other, usize::saturating_sub);
        self
    }

    fn combine(&mut self, other: Self, how: fn(usize, usize) -> usize) {
        *self = Self {
            waiting: how(self.waiting, other.waiting),
            bundles: how(self.bundles, other.bundles),
            leases: how(self.leases, other.leases),
            bytes: how(self.bytes, other.bytes),
        };
    }
}

/// Counting never refuses, so stored state past a limit opens whole.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Intake {
    total: Burden,
    namespaces: HashMap<Name, Burden>,
}

impl Intake {
    /// Whether `namespace` may take on `more`.
    pub fn allow(&self, settings: &Settings, namespace: &Name, more: Burden) -> Result<(), Refusal> {
        let check = |what, limit: usize, measure: fn(&Burden) -> usize| {
            let total = measure(&self.total) + measure(&more);
            let own = || self.namespaces.get(namespace).map_or(0, measure) + measure(&more);
            let allowed = measure(&more) == 0 || limits::within_share(total, own, limit);
            if allowed { Ok(()) } else { Err(Refusal::LimitReached { what, limit }) }
        };
        if more.bytes > limits::GROUP_BYTES {
            return Err(Refusal::LimitReached { what: "bytes of memory for one group", limit: limits::GROUP_BYTES });
        }
        check("waiting groups", settings.max_waiting_groups, |burden| burden.waiting)?;
        check("bundles in placed and waiting groups", settings.max_bundles, |burden| burden.bundles)?;
        check("leases", settings.max_leases, |burden| burden.leases)?;
        check("bytes of memory for groups and leases", settings.max_spec_bytes, |burden| burden.bytes)
    }

    pub fn add(&mut self, namespace: &Name, burden: Burden) {
        self.change(namespace, burden, usize::saturating_add);
    }

    pub fn subtract(&mut self, namespace: &Name, burden: Burden) {
        self.change(namespace, burden, usize::saturating_sub);
    }

    /// Follows a group from one record to the next.
    pub fn replace(&mut self, before: Option<&Group>, group: &Group) {
        let namespace = &group.spec.namespace;
        let live = |group: &&Group| !group.state.is_removed();
        let (before, after) = (before.filter(live), Some(group).filter(live));
        // Weighing takes a pass over the spec, which most changes leave alone.
        if before.zip(after).is_none_or(|(before, after)| !std::sync::Arc::ptr_eq(&before.spec, &after.spec)) {
            after.into_iter().for_each(|after| self.add(namespace, Burden::of_group(after)));
            before.into_iter().for_each(|before| self.subtract(namespace, Burden::of_group(before)));
        }
        match (before.is_some_and(|before| before.state.is_waiting()), group.state.is_waiting()) {
            (false, true) => self.add(namespace, Burden::WAITING),
            (true, false) => self.subtract(namespace, Burden::WAITING),
            _ => {}
        }
    }

    fn change(&mut self, namespace: &Name, burden: Burden, how: fn(usize, usize) -> usize) {
        self.total.combine(burden, how);
        let own = self.namespaces.entry(namespace.clone()).or_default();
        own.combine(burden, how);
        if *own == Burden::default() {
            self.namespaces.remove(namespace);
        }
    }
}
