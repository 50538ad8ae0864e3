//! What becomes of groups whose hardware is lost.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::Scheduler;
use crate::{
    Devices, EventKind, Group, GroupId, GroupState, Loss, LossCause, LossPolicy, Node, RemovalCause, RevocationCause,
    placement::{NodeSet, Slot},
    state::timers::Timer,
};

impl Scheduler {
    /// All of `nodes` go before any repair, so that none lands on one of them.
    pub(super) fn lose(&mut self, nodes: &NodeSet, cause: LossCause) {
        let mut lost: BTreeMap<GroupId, BTreeSet<u32>> = BTreeMap::new();
        for slot in self.world.fleet.sorted(nodes) {
            let node = self.world.fleet.node(slot);
            if node.loss.is_some() {
                continue;
            }
            self.store_node(Node { loss: Some(Loss { at: self.now, cause }), ..Node::clone(node) });
            self.log(EventKind::NodeLost(cause), None, &NodeSet::from_iter([slot]));
            for (group, holdings) in self.ledger.account(slot).tenants() {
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
            for (id, _) in self.ledger.account(slot).tenants() {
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

    fn lose_bundles(&mut self, id: GroupId, indices: &BTreeSet<u32>, cause: LossCause) {
        if indices.is_empty() {
            return;
        }
        let mut group = Group::clone(self.groups.group(id));
        let lost = |index: u32| indices.contains(&index);
        let nodes = self.release(&group, RevocationCause::HardwareLost, lost);
        self.log(EventKind::BundlesLost { bundles: indices.len() as u32, cause }, Some(&group), &nodes);
        group.vacate(lost);
        match group.spec.on_node_loss {
            LossPolicy::Repair => {}
            LossPolicy::Restart => {
                let nodes = self.release(&group, RevocationCause::HardwareLost, |_| true);
                let bundles = group.placed_runs().map(|(_, count)| count).sum();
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
        if let Some(notice) = &self.groups.group(id).notice {
            self.holds.stale.insert(notice.for_group.id);
        }
        self.store(group);
    }

    /// Notes since when each broken group can never be whole. False if that is up to date.
    pub(super) fn judge_broken(&mut self) -> bool {
        if !std::mem::take(&mut self.rejudge_broken) {
            return false;
        }
        for id in self.groups.occupants.broken.clone() {
            let never = self.is_never(self.groups.wait(id).expect("broken groups wait").class);
            let wait = self.groups.wait_mut(id).expect("broken groups wait");
            wait.never_since = never.then(|| wait.never_since.unwrap_or(self.now));
            self.review_patience(id);
        }
        true
    }

    /// Works out to whom a broken group must give way by now, and when that next changes.
    pub(super) fn review_patience(&mut self, id: GroupId) {
        let Some(entry) = self.groups.get(id).filter(|_| self.groups.occupants.broken.contains(&id)) else { return };
        let movable_at = entry.group.waiting_since() + self.settings.repair_patience;
        let hopeless_at =
            entry.wait.as_ref().and_then(|wait| wait.never_since).map(|since| since + self.settings.never_patience);
        let movable = !entry.in_use() && movable_at <= self.now;
        let hopeless = movable && hopeless_at.is_some_and(|at| at <= self.now);
        self.someone_gives_way |= self.groups.occupants.set_movable(id, movable, hopeless);
        self.timers
            .set(Timer::Impatience(id), [movable_at].into_iter().chain(hopeless_at).filter(|at| *at > self.now).min());
    }
}
