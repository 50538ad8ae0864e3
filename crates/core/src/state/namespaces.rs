//! The namespaces that have limits, and what each holds against its quota: placed bundles, and leases outside groups.

use std::collections::BTreeMap;

use crate::{Group, Lease, Name, NamespaceView, Reason, Refusal, Resource, Resources, Total, placement::Demand};

#[derive(Debug, Default)]
pub struct Namespaces(pub BTreeMap<Name, NamespaceView>);

impl NamespaceView {
    /// Counts the placed bundles of `group` in (1) or out (-1).
    pub(crate) fn count(&mut self, group: &Group, sign: i128) {
        group.placed_runs().for_each(|(shape, placed)| self.add(&shape.resources, sign * i128::from(placed)));
    }

    /// A lease in a group is part of a bundle, which is counted already.
    pub(crate) fn count_lease(&mut self, lease: &Lease, sign: i128) {
        if lease.bundle.is_none() {
            self.add(&lease.resources, sign);
        }
    }

    fn add(&mut self, resources: &Resources, times: i128) {
        for ((resource, _), reserved) in self.namespace.quota.0.iter().zip(&mut self.reserved) {
            *reserved += resources.get(resource).times(times);
        }
    }
}

/// By what a request would pass a quota.
struct Excess {
    resource: Resource,
    asked: Total,
    reserved: Total,
    quota: Total,
}

impl Namespaces {
    pub fn with_quota(&mut self, name: &Name) -> Option<&mut NamespaceView> {
        self.0.get_mut(name).filter(|view| !view.reserved.is_empty())
    }

    /// The first resource in which `demand` would pass the quota.
    pub fn excess(&self, name: &Name, demand: &Demand) -> Option<Reason> {
        let Excess { resource, asked, reserved, quota } = self.first_excess(name, |resource| demand.total(resource))?;
        Some(Reason::OverQuota { namespace: name.clone(), resource, asked, reserved, quota })
    }

    pub fn allow_lease(&self, name: &Name, ask: &Resources) -> Result<(), Refusal> {
        match self.first_excess(name, |resource| ask.get(resource).into()) {
            Some(Excess { resource, asked, reserved, quota }) => {
                Err(Refusal::LeaseOverQuota { namespace: name.clone(), resource, asked, reserved, quota })
            }
            None => Ok(()),
        }
    }

    fn first_excess(&self, name: &Name, ask: impl Fn(&Resource) -> Total) -> Option<Excess> {
        let view = self.0.get(name)?;
        view.namespace.quota.0.iter().zip(&view.reserved).find_map(|((resource, quota), reserved)| {
            let asked = ask(resource);
            (asked > Total::ZERO && asked.0 + reserved.0 > quota.0).then(|| Excess {
                resource: resource.clone(),
                asked,
                reserved: *reserved,
                quota: *quota,
            })
        })
    }

    /// How many more such groups the quota allows.
    pub fn allowance(&self, name: &Name, demand: &Demand) -> u32 {
        let limits = self.0.get(name).into_iter().flat_map(|view| view.namespace.quota.0.iter().zip(&view.reserved));
        let allowed = limits
            .filter_map(|((resource, quota), reserved)| (quota.0 - reserved.0).checked_div(demand.total(resource).0));
        allowed.fold(u32::MAX.into(), i128::min).max(0) as u32
    }

    pub fn allow_priority(&self, name: &Name, asked: i32) -> Result<(), Refusal> {
        match self.0.get(name).and_then(|view| view.namespace.max_priority) {
            Some(highest) if asked > highest => {
                Err(Refusal::PriorityTooHigh { namespace: name.clone(), asked, highest })
            }
            _ => Ok(()),
        }
    }
}
