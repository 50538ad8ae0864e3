//! Recounts everything that is cached, for tests and simulations.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Scheduler;
use crate::{
    GroupState, Resource, Total,
    placement::{Room, Slot, WHOLE, share_of},
    state::{
        intake::{Burden, Intake},
        queue::Block,
    },
};

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}

impl Scheduler {
    /// Checks that nothing is overbooked or leaked, and that a full retry of the queue would start nothing.
    pub fn audit(&mut self) -> Result<(), String> {
        self.world.fleet.known().iter().try_for_each(|slot| self.audit_node(slot))?;
        self.audit_groups()?;
        self.audit_intake()?;
        for (head, class) in self.queue.heads_after(None).collect_vec() {
            let (group, class) = (self.groups.group(head.group).clone(), self.queue.class(class));
            if class.block != Block::Undecided {
                let way = self.find_way(&group, &class.key.demand.clone());
                ensure!(way.is_err(), "{} sleeps, and could start: {way:?}", group.id);
            }
        }
        Ok(())
    }

    fn audit_node(&self, slot: Slot) -> Result<(), String> {
        let (node, account) = (self.world.fleet.node(slot), self.ledger.account(slot));
        let (name, mut room, mut reserved) = (node.name(), Room::of(node), Room::default());
        for (id, holding) in account.tenants().flat_map(|(id, holdings)| holdings.iter().map(move |h| (id, h))) {
            ensure!(node.loss.is_none(), "{id} has a bundle on the lost node {name}");
            ensure!(room.take_on(&holding.shape.resources, holding.gpus), "{name} is overbooked");
            reserved.give_back(&holding.shape.resources, holding.gpus);
            let seat = self.group(id).and_then(|group| group.seats.get(holding.index as usize));
            let seated = seat.is_some_and(|seat| {
                seat.host.as_ref() == Some(&node.host)
                    && (seat.gpus, seat.generation) == (holding.gpus, holding.generation)
            });
            ensure!(seated, "{name} keeps bundle {} of {id}, which is not seated there", holding.index);
        }
        ensure!(reserved.is_within(account.reserved()) && account.reserved().is_within(&reserved), "{name} miscounts");
        for device in 0..node.gpus.len() {
            let leases = account.leases.values().filter(|lease| lease.gpus.contains(device));
            let leased: u32 = leases.map(|lease| u32::from(share_of(&lease.resources))).sum();
            ensure!(leased <= WHOLE.into(), "GPU {device} of {name} is leased twice");
        }
        let offer = (node.loss.is_none() && node.drain.is_none() && !account.silent).then(|| account.free(node));
        ensure!(offer == self.ledger.standing(slot).offer, "the offer of {name} is stale");
        ensure!(offer.is_some() == self.world.now.open().contains(slot), "{name} is wrongly open or closed");
        let shown = self.holds.on(slot).filter(|(hold, _)| hold.applied).map(|(_, held)| held.spare.clone());
        ensure!(*self.world.now.room(slot) == shown.or(offer).unwrap_or_default(), "the board is stale for {name}");
        Ok(())
    }

    fn audit_intake(&self) -> Result<(), String> {
        let mut intake = Intake::default();
        self.groups.after(None).for_each(|group| intake.replace(None, group));
        let leases = self.world.fleet.known().iter().flat_map(|slot| self.ledger.account(slot).leases.values());
        leases.for_each(|lease| intake.add(&lease.namespace, Burden::of_lease(lease)));
        ensure!(intake == self.intake, "the intake is {:?}, and should be {intake:?}", self.intake);
        Ok(())
    }

    fn audit_groups(&self) -> Result<(), String> {
        let mut reserved: BTreeMap<(&str, &Resource), Total> = BTreeMap::new();
        let (mut seated, mut waiting) = (0, 0);
        for group in self.groups.after(None) {
            let (id, placed) = (group.id, group.placed_runs().map(|(_, count)| count).sum::<u32>());
            let right = match group.state {
                GroupState::Created => placed == group.spec.bundles.len(),
                GroupState::Rescheduling { .. } => placed < group.spec.bundles.len(),
                GroupState::Pending | GroupState::Removed { .. } => placed == 0,
            };
            ensure!(right, "{id} is {:?} with {placed} bundles placed", group.state);
            ensure!(
                group.state.is_waiting() == self.groups.wait(id).is_some(),
                "{id} is wrongly in or out of the queue"
            );
            let claimed = group.notice.as_ref().is_none_or(|notice| self.holds.is_claimant(notice.for_group.id));
            ensure!(claimed, "{id} has notice from a group without a claim");
            for (shape, count) in group.placed_runs() {
                for (resource, amount) in shape.resources.iter() {
                    *reserved.entry((&group.spec.namespace, resource)).or_default() += amount.times(count);
                }
            }
            seated += placed as usize;
            waiting += usize::from(group.state.is_waiting());
        }
        for lease in self.leases(None).filter(|lease| lease.bundle.is_none()) {
            for (resource, amount) in lease.resources.iter() {
                *reserved.entry((&lease.namespace, resource)).or_default() += amount;
            }
        }
        let accounts = self.world.fleet.known().iter().map(|slot| self.ledger.account(slot));
        let held: usize = accounts.flat_map(|account| account.tenants()).map(|(_, holdings)| holdings.len()).sum();
        ensure!(held == seated, "the ledger has {held} bundles, and the groups {seated}");
        ensure!(waiting == self.queue.len(), "the queue has {} groups, and {waiting} wait", self.queue.len());
        ensure!(self.holds.by_group.keys().all(|id| self.groups.wait(*id).is_some()), "a hold outlives its wait");
        for (name, view) in &self.namespaces.0 {
            let counted = view
                .namespace
                .quota
                .0
                .iter()
                .map(|(r, _)| reserved.get(&(name.as_str(), r)).copied().unwrap_or_default());
            ensure!(counted.eq(view.reserved.iter().copied()), "namespace {name} miscounts");
        }
        Ok(())
    }
}
