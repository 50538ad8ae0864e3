//! What the room says of a demand: what is short, who has it, and what would help.
//!
//! This is the costly part of an explanation. It is the same for all who see the plain boards, whatever their namespaces
//! and time limits, so they share it until something changes.

use std::{borrow::Cow, cmp::Reverse, mem, sync::Arc, time::Duration};

use hashbrown::HashMap;
use itertools::Itertools;

use super::Scheduler;
use crate::{
    Amount, Devices, Few, Group, GroupId, Reason, Resource, Time, Total,
    explain::{self, NAMES_LISTED},
    placement::{Demand, NodeSet, Slot, When},
    planning::{Planner, WhatIf},
    policy::Asker,
};

/// Bounds on the work of one explanation.
const NODES_EXAMINED: usize = 1024;
const RESOURCES_EXAMINED: usize = 8;
const FINDINGS_KEPT: usize = 1024;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub demand: Arc<Demand>,
    /// It is about the room that is free, and not the empty cluster.
    pub free: bool,
    pub advised: bool,
}

#[derive(Debug)]
pub(super) struct Findings {
    /// The run of bundles that is in trouble.
    pub run: u32,
    pub causes: Vec<Reason>,
    pub tally: Option<Reason>,
    pub advice: Vec<Reason>,
    /// The nodes that are large enough for that run, and who has their room. Only for free room.
    pub useful: NodeSet,
    pub holders: Vec<Reason>,
}

#[derive(Debug, Default)]
pub(super) struct Examined {
    since: Time,
    revision: u64,
    findings: HashMap<Question, Arc<Findings>>,
}

impl Scheduler {
    pub(super) fn examine(
        &mut self,
        group: &Group,
        asker: &Asker,
        question: Question,
        max_age: Duration,
    ) -> Arc<Findings> {
        let mut known = mem::take(&mut self.examined);
        let is_young = known.since == self.now || self.now.since(known.since) < max_age;
        if known.revision != self.revision || !is_young || known.findings.len() >= FINDINGS_KEPT {
            known = Examined { since: self.now, revision: self.revision, ..Examined::default() };
        }
        let Planner { scene, world, withheld, .. } = self.planner();
        let (mut view, _) = WhatIf::view_for(world, &scene, withheld, asker, None);
        let is_wider = view.supposes();
        let mut both = WhatIf::empty_until(&mut view, &scene, withheld, asker.end);
        let is_shared = !is_wider && !both.supposes() && !group.holds_room();
        if let Some(found) = known.findings.get(&question).filter(|_| is_shared).cloned() {
            drop(both);
            drop(view);
            self.examined = known;
            return found;
        }

        let (Question { demand, free, advised }, world) = (&question, &mut *both);
        let when = if *free { When::Now } else { When::Empty };
        let diagnosis = explain::diagnose(&mut world.placer(when), demand, *free);
        let (run, resource) = (diagnosis.run, &diagnosis.resource);
        let tally = explain::tally(world, demand.shape(run), *free);
        let advice = if *advised { explain::advise(world, when, demand, run, resource) } else { Vec::new() };
        drop(both);
        drop(view);
        let (useful, holders) =
            if *free { self.in_the_way(demand, run, resource, group.id) } else { Default::default() };
        let found = Arc::new(Findings { run, causes: diagnosis.reasons, tally, advice, useful, holders });
        known.findings.extend(is_shared.then(|| (question, found.clone())));
        self.examined = known;
        found
    }

    fn in_the_way(
        &mut self,
        demand: &Demand,
        run: u32,
        resource: &Resource,
        asking: GroupId,
    ) -> (NodeSet, Vec<Reason>) {
        let open = self.world.now.open().clone();
        let useful = self.world.placer(When::Empty).fitting(demand.shape(run), &open);
        let mut holders = self.who_has(resource, &useful, asking);
        if holders.is_empty() {
            // What is in the way is then that of another shape or resource.
            let useful = self.world.placer(When::Empty).useful(demand, &open);
            let others = demand.totals().into_iter().take(RESOURCES_EXAMINED);
            let mut found = others.map(|(resource, _)| self.who_has(&resource, &useful, asking));
            holders = found.find(|holders| !holders.is_empty()).unwrap_or_default();
        }
        (useful, holders)
    }

    fn who_has(&self, resource: &Resource, nodes: &NodeSet, asking: GroupId) -> Vec<Reason> {
        let mut reserved: HashMap<GroupId, Total> = HashMap::with_capacity(nodes.len().min(NODES_EXAMINED));
        let (mut outside, mut outside_nodes) = (Total::ZERO, NodeSet::default());
        let (mut leased, mut suspects) = (Vec::new(), Vec::new());
        let by_name = self.world.fleet.after(None).iter().copied().filter(|slot| nodes.contains(*slot));
        let suspect_gpus = |slot: Slot| match resource {
            Resource::Gpu => self.world.fleet.node(slot).suspect_gpus(),
            _ => Devices::NONE,
        };
        let taken = |slot: &Slot| !self.ledger.account(*slot).is_idle() || !suspect_gpus(*slot).is_empty();
        let mut in_use = by_name.filter(taken);
        for slot in in_use.by_ref().take(NODES_EXAMINED) {
            let account = self.ledger.account(slot);
            for (id, holdings) in account.tenants().filter(|(id, _)| *id != asking) {
                let amount: Total = holdings.iter().map(|holding| holding.shape.resources.get(resource)).sum();
                if amount > Total::ZERO {
                    *reserved.entry(id).or_default() += amount;
                }
            }
            let mut rest = Cow::Borrowed(self.world.empty.room(slot));
            for lease in account.loose_leases().filter(|lease| lease.resources.get(resource) > Amount::ZERO) {
                leased.push((lease, lease.resources.get(resource)));
                rest.to_mut().deduct(&lease.resources, lease.gpus);
            }
            for device in suspect_gpus(slot).iter() {
                suspects.push((slot, device));
                if let Some(share) = rest.to_mut().shares.get_mut(device) {
                    *share = account.reserved().share(device);
                }
            }
            let free = self.ledger.standing(slot).offer.as_ref().map_or(Amount::ZERO, |room| room.get(resource));
            let unaccounted = rest.get(resource).0 - account.reserved().get(resource).0 - free.0;
            if unaccounted > 0 {
                outside += Amount(unaccounted);
                outside_nodes.insert(slot);
            }
        }
        let count = reserved.len();
        let largest = reserved.into_iter().k_smallest_by_key(NAMES_LISTED, |(id, amount)| (Reverse(*amount), *id));
        let groups = Few { first: largest.map(|(id, amount)| (self.groups.group(id).name(), amount)).collect(), count };
        let occupied = groups.unless_empty().map(|groups| Reason::Occupied { resource: resource.clone(), groups });
        leased.sort_unstable_by_key(|(lease, amount)| (Reverse(*amount), lease.id));
        let leases = Few::of(leased, NAMES_LISTED).map(|(lease, amount)| (lease.name(), amount.into())).unless_empty();
        let suspect = suspects.first().map(|(slot, device)| Reason::SuspectGpus {
            count: suspects.len() as u32,
            nodes: self.names(&suspects.iter().map(|(slot, _)| *slot).collect()),
            problem: self.world.fleet.node(*slot).gpus[*device].problem.clone(),
        });
        let nodes = self.names(&outside_nodes).unless_empty();
        let mut reasons = occupied
            .into_iter()
            .chain(leases.map(|leases| Reason::Leased { resource: resource.clone(), leases }))
            .chain(suspect)
            .chain(nodes.map(|nodes| Reason::UsedOutside { resource: resource.clone(), amount: outside, nodes }))
            .collect_vec();
        if !reasons.is_empty() && in_use.next().is_some() {
            reasons.push(Reason::PartlyCounted { nodes: NODES_EXAMINED });
        }
        reasons
    }
}
