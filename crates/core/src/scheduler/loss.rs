//! What becomes of groups whose hardware is lost.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Scheduler, stirring::Stir};
use crate::{
    Devices, EventKind, Group, GroupId, GroupState, Loss, LossCause, LossPolicy, Node, RemovalCause, RevocationCause,
    placement::{NodeSet, Slot},
    state::timers::Timer,
};

/// A mass loss is taken so many nodes at a time.
const NODES_AT_A_STEP: usize = 256;

impl Scheduler {
    /// Loses some of the doomed nodes. They take nothing new meanwhile, and repairs wait until all are gone.
    pub(super) fn lose_doomed(&mut self) -> bool {
        let Some((_, cause)) = self.chores.doomed.front().cloned() else { return false };
        let names = std::iter::from_fn(|| self.chores.doomed.pop_front_if(|(_, other)| *other == cause));
        let still_doomed = |slot: &Slot| match cause {
            LossCause::DrainDeadline => self.ledger.standing(*slot).closes <= self.now,
            _ => self.ledger.account(*slot).silent,
        };
        let nodes = names
            .take(NODES_AT_A_STEP)
            .filter_map(|(name, _)| self.world.fleet.slot(&name))
            .filter(still_doomed)
            .collect();
        self.lose(&nodes, cause);
        true
    }

    pub(super) fn lose(&mut self, nodes: &NodeSet, cause: LossCause) {
        let mut lost: BTreeMap<GroupId, BTreeSet<u32>> = BTreeMap::new();
        for slot in self.world.fleet.sorted(nodes) {
            let node = self.world.fleet.node(slot);
            if node.loss.is_some() {
                continue;
            }
            self.store_node(Node { loss: Some(Loss { at: self.now, cause }), ..Node::clone(node) });
            self.log(EventKind::NodeLost(cause), None, &NodeSet::from_iter([slot]));
            for (group, holdings) in self.ledger.account(slot).tenants().filter(|(id, _)| !self.is_mirror(*id)) {
                lost.entry(group).or_default().extend(holdings.iter().map(|holding| holding.index));
            }
            self.revoke_leases_on(slot, |_| true);
        }
        lost.into_iter().for_each(|(group, indices)| self.lose_bundles(group, &indices, cause));
    }

    /// Drops what no longer fits nodes that have changed, the lowest priority and the youngest first.
    pub(super) fn shrink(&mut self, nodes: &NodeSet) {
        let mut tenants: BTreeMap<(i32, Reverse<GroupId>), Vec<Slot>> = BTreeMap::new();
        for slot in self.world.fleet.sorted(nodes) {
            let failed = self.failed_gpus(slot);
            self.revoke_leases_on(slot, |lease| lease.gpus.intersects(failed));
            for (id, _) in self.ledger.account(slot).tenants().filter(|(id, _)| !self.is_mirror(*id)) {
                tenants.entry((self.groups.group(id).priority, Reverse(id))).or_default().push(slot);
            }
        }
        for (&(_, Reverse(id)), slots) in &tenants {
            let indices = slots.iter().flat_map(|slot| self.on_failed_gpus(id, *slot)).collect();
            self.lose_bundles(id, &indices, LossCause::GpuFailed);
        }
        for (&(_, Reverse(id)), slots) in &tenants {
            let indices = slots.iter().flat_map(|slot| self.in_excess(id, *slot)).collect();
            self.lose_bundles(id, &indices, LossCause::Shrunk);
        }
    }

    fn failed_gpus(&self, slot: Slot) -> Devices {
        Devices::from_bits(!self.world.fleet.node(slot).working_gpus().bits())
    }

    fn on_failed_gpus(&self, id: GroupId, slot: Slot) -> Vec<u32> {
        let (holdings, failed) = (self.ledger.account(slot).holdings(id), self.failed_gpus(slot));
        holdings.iter().filter(|holding| holding.gpus.intersects(failed)).map(|holding| holding.index).collect()
    }

    /// The group's bundles that must go while more is reserved on the node than it has.
    fn in_excess(&self, id: GroupId, slot: Slot) -> Vec<u32> {
        let account = self.ledger.account(slot);
        let mut excess = account.reserved().scalars.clone();
        excess.add(&self.world.fleet.node(slot).resources, -1);
        let mut indices = Vec::new();
        for holding in account.holdings(id).iter().rev() {
            if holding.shape.resources.scalars().any(|(resource, _)| excess.get(resource).0 > 0) {
                excess.add(&holding.shape.resources, -1);
                indices.push(holding.index);
            }
        }
        indices
    }

    pub(super) fn lose_bundles(&mut self, id: GroupId, indices: &BTreeSet<u32>, cause: LossCause) {
        if indices.is_empty() {
            return;
        }
        let mut group = Group::clone(self.groups.group(id));
        let lost = |index: u32| indices.contains(&index);
        let nodes = self.release(&group, RevocationCause::HardwareLost, lost);
        self.log(EventKind::BundlesLost { bundles: indices.len() as u32, cause }, Some(&group), &nodes);
        group.vacate(lost);
        if indices.first() >= Some(&group.floor()) && group.holds_room() {
            // Spare bundles are simply placed again when there is room.
            self.store(group);
            return;
        }
        match group.spec.on_node_loss {
            LossPolicy::Repair => {}
            LossPolicy::Restart => {
                let nodes = self.release(&group, RevocationCause::HardwareLost, |_| true);
                let bundles = group.size();
                if bundles > 0 {
                    self.log(EventKind::BundlesLost { bundles, cause: LossCause::Restart }, Some(&group), &nodes);
                }
                group.vacate(|_| true);
                group.started_at = None;
            }
            LossPolicy::Remove => {
                self.end_group(id, RemovalCause::NodeLoss);
                return;
            }
        }
        if group.state == GroupState::Created {
            group.state = GroupState::Rescheduling { since: self.now };
        }
        self.store(group);
    }

    /// Works out to whom a broken group must give way by now, whether its quota is still kept, and when that changes.
    pub(super) fn review_patience(&mut self, id: GroupId) {
        let Some((entry, wait)) = self.groups.get(id).zip(self.groups.wait(id)).filter(|(_, wait)| wait.repair) else {
            return;
        };
        let (group, holds_room) = (entry.group.clone(), entry.placed_end > 0);
        let movable_at = holds_room.then(|| group.waiting_since() + self.settings.repair_patience);
        let hopeless_at = wait.never_since.map(|since| since + self.settings.never_patience);
        let given_up = hopeless_at.is_some_and(|at| at <= self.now);
        // Until a node has been heard, nothing says that the bundles on it are unused.
        let heard = || self.nodes_of(&group).iter().all(|slot| !self.ledger.account(slot).silent);
        let movable = movable_at.is_some_and(|at| at <= self.now) && !entry.in_use() && heard();
        let (before, after) = ((entry.movable, entry.hopeless), (movable, movable && given_up));
        let (class, lacks) = (wait.class, Box::new(self.queue.class(wait.class).asks.clone()));
        self.timers
            .set(Timer::Impatience(id), movable_at.into_iter().chain(hopeless_at).filter(|at| *at > self.now).min());

        let entry = self.groups.get_mut(id).expect("just found");
        (entry.movable, entry.hopeless) = after;
        let mending = &mut entry.wait.as_mut().expect("just found").mending;
        if mending.is_some() == given_up {
            *mending = (!given_up).then(|| lacks.clone());
            self.policy.shares.count_mending(&group, &lacks, if given_up { -1 } else { 1 }, self.now);
            self.stir(if given_up { Stir::Relief(&group.spec.namespace) } else { Stir::Plans });
        }
        if before != after {
            self.relist(id);
            self.restate(id, after > before);
            self.queue.wake(class);
        }
    }
}
