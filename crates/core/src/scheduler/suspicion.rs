//! A suspect GPU gives no lease, so an unused bundle on it is of no use. If the doubt lasts, the bundle is lost.

use std::{collections::BTreeSet, time::Duration};

use itertools::Itertools;

use super::Scheduler;
use crate::{
    GroupId, LossCause, LossPolicy,
    placement::Slot,
    state::{ledger::Holding, timers::Timer},
};

/// The timer repeats while a bundle has to stay.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// For when the node or its account has changed.
    pub(super) fn watch_suspect_gpus(&mut self, slot: Slot) {
        let node = self.world.fleet.node(slot);
        let (timer, suspects) = (Timer::Suspicion(node.id, slot), node.suspect_gpus());
        let before = std::mem::replace(&mut self.ledger.standing_mut(slot).suspect_gpus, suspects);
        if (before | suspects).is_empty() {
            return;
        }
        let running = self.timers.get(timer).filter(|_| before == suspects);
        let any = self.stuck_bundles(slot).next().is_some();
        self.timers
            .set(timer, any.then(|| running.unwrap_or(self.now + self.settings.repair_patience.max(LEAST_PATIENCE))));
    }

    pub(super) fn leave_suspect_gpus(&mut self, slot: Slot) {
        for (id, indices) in self.stuck_bundles(slot).collect_vec() {
            let entry = self.groups.get(id).expect("tenants are kept");
            // Any other policy would stop the work in the group's other bundles.
            if entry.group.spec.on_node_loss == LossPolicy::Repair || !entry.in_use() {
                self.lose_bundles(id, &indices, LossCause::GpuFailed);
            }
        }
        self.watch_suspect_gpus(slot);
    }

    fn stuck_bundles(&self, slot: Slot) -> impl Iterator<Item = (GroupId, BTreeSet<u32>)> {
        let (account, suspects) = (self.ledger.account(slot), self.ledger.standing(slot).suspect_gpus);
        account.tenants().filter(|_| !account.silent).filter_map(move |(id, holdings)| {
            let is_stuck = |holding: &&Holding| {
                holding.gpus.intersects(suspects)
                    && !holding.gpus.intersects(account.busy)
                    && account.leases_in(id, holding).next().is_none()
            };
            let indices: BTreeSet<u32> = holdings.iter().filter(is_stuck).map(|holding| holding.index).collect();
            (!indices.is_empty()).then_some((id, indices))
        })
    }
}
