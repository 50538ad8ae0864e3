//! Recounts everything that is cached, for tests and simulations.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Scheduler;
use crate::{
    GroupState, Resource, Total,
    placement::{Room, Slot, WHOLE, share_of},
    planning::Way,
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
        self.world.fleet.known().clone().iter().try_for_each(|slot| self.audit_node(slot))?;
        self.audit_groups()?;
        self.audit_intake()?;
        self.audit_jobs()?;
        ensure!(self.effects.faults.is_empty(), "{:?}", self.effects.faults);
        for (head, class) in self.queue.heads().filter(|_| !self.chores.behind).collect_vec() {
            let (group, sleep) = (self.groups.group(head.group).clone(), *self.queue.sleep(class));
            if sleep.block != Block::Undecided && !sleep.deferred {
                let way = self.find_way(&group, &self.asker(&group), &self.queue.class(class).key.demand.clone());
                // One that would also need the room of a revoked lease may sleep until that has ended.
                let patient = |way: &Way| way.waits && self.leases(None).any(|lease| lease.revocation.is_some());
                ensure!(
                    way.as_ref().ok().is_none_or(patient),
                    "{} sleeps on {:?}, and could start: {way:?}",
                    group.id,
                    sleep.block
                );
            }
        }
        Ok(())
    }

    fn audit_node(&mut self, slot: Slot) -> Result<(), String> {
        let (node, account) = (self.world.fleet.node(slot), self.ledger.account(slot));
        let (name, mut room, mut reserved) = (node.name(), Room::of(node), Room::default());
        for (id, holding) in account.tenants().flat_map(|(id, holdings)| holdings.iter().map(move |h| (id, h))) {
            if !self.is_mirror(id) {
                ensure!(node.loss.is_none(), "{id} has a bundle on the lost node {name}");
                ensure!(room.take_on(&holding.shape.resources, holding.gpus), "{name} is overbooked");
            }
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
        let takes_work =
            node.loss.is_none() && node.drain.as_ref().is_none_or(|drain| drain.deadline.is_some()) && !account.silent;
        let (offer, open, name) =
            (takes_work.then(|| account.free(node)), takes_work && node.drain.is_none(), name.clone());
        ensure!(offer == self.ledger.standing(slot).offer, "the offer of {name} is stale");
        ensure!(open == self.world.now.open().contains(slot), "{name} is wrongly open or closed");
        self.rosters.outdate(slot);
        self.refresh_roster(slot);
        let spare = if open { self.scene().spare(slot) } else { Room::default() };
        ensure!(*self.world.now.room(slot) == spare, "the board is stale for {name}");
        ensure!(
            self.withheld.contains(slot) == offer.is_some_and(|offer| !open || offer != spare),
            "{name} is wrongly withheld or not"
        );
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
                GroupState::Created => group.placed_among(0..group.floor()) == group.floor(),
                GroupState::Rescheduling { .. } => group.placed_among(0..group.floor()) < group.floor(),
                GroupState::Pending | GroupState::Removed { .. } => placed == 0,
            };
            ensure!(right, "{id} is {:?} with {placed} bundles placed", group.state);
            ensure!(group.want().is_some() == self.groups.wait(id).is_some(), "{id} is wrongly in or out of the queue");
            let claimed = group.notice.as_ref().is_none_or(|notice| self.claims.is_promised(notice.for_group.id));
            ensure!(claimed, "{id} has notice from a group without a promise");
            for (shape, count) in group.placed_runs().filter(|(_, count)| *count > 0) {
                for (resource, amount) in shape.resources.iter() {
                    *reserved.entry((&group.spec.namespace, resource)).or_default() += amount.times(count);
                }
            }
            seated += placed as usize;
            waiting += usize::from(group.is_short());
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
        let mut coming: BTreeMap<(&str, &Resource), Total> = BTreeMap::new();
        for claim in self.claims.holds().chain(self.claims.promises()) {
            ensure!(self.groups.wait(claim.group()).is_some(), "the claim of {} outlives its wait", claim.group());
            for (resource, amount) in claim.asks.iter().filter(|_| claim.promised) {
                *coming.entry((&claim.namespace, resource)).or_default() += amount;
            }
        }
        for (name, team) in self.policy.shares.teams() {
            for (resource, tab) in team.tabs() {
                let counted = [&mut reserved, &mut coming]
                    .map(|sums| sums.remove(&(name.as_str(), resource)).unwrap_or_default());
                ensure!(counted == [tab.held, tab.coming], "namespace {name} miscounts {resource}");
            }
        }
        ensure!(reserved.is_empty() && coming.is_empty(), "a namespace is missing from the books");
        Ok(())
    }
}
