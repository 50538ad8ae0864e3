//! Rebuilds the scheduler from its stored records.

use std::sync::Arc;

use super::Scheduler;
use crate::{
    Group, GroupState, Invalid, Record, Settings, Time,
    placement::{NodeSet, Recent},
    state::ledger::Holding,
};

impl Scheduler {
    /// Rebuilds a scheduler from its records, in any order, and moves nothing.
    ///
    /// Nodes are silent until they are reported again, as outside use is not stored. Leases and keep-alives get a full
    /// period. Notices of preemption are withdrawn, and given anew if they are still needed. The caller must then
    /// `catch_up`.
    pub fn restore(settings: Settings, now: Time, records: Vec<Record>) -> Result<Self, Invalid> {
        let mut scheduler = Self::new(settings, now);
        let (mut nodes, mut groups, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        let (mut sheets, mut charges) = (Vec::new(), Vec::new());
        scheduler.keep_no_books();
        for record in records {
            match record {
                Record::Counters(counters) => (scheduler.counters, scheduler.stored_counters) = (counters, counters),
                Record::Node(node) => nodes.push(node),
                Record::Group(group) => groups.push(group),
                Record::Lease(lease) => leases.push(lease),
                Record::Namespace(namespace) => {
                    scheduler.policy.shares.set_limits(&namespace.name.clone(), Some(namespace))
                }
                Record::Sheet(sheet) => sheets.push(sheet),
                Record::OpenCharge(open) => charges.push(Arc::unwrap_or_clone(open)),
                Record::Constraints(constraints) => scheduler.constraints = constraints,
                Record::RecentShapes(shapes) => scheduler.recent = Recent::restore(&shapes),
            }
        }
        nodes.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        for node in nodes {
            let slot = scheduler.index_node(node);
            scheduler.ledger.touch(slot).silent = true;
            scheduler.awaited.insert(slot);
        }
        scheduler.world.fleet.rank_nodes();
        // The removed first, in order of removal, so that a name ends up with its latest group.
        groups.sort_unstable_by_key(|group| match group.state {
            GroupState::Removed { at, .. } => (at, group.id),
            _ => (Time(u64::MAX), group.id),
        });
        for group in groups {
            scheduler.reserve_seats(&group)?;
            match group.notice {
                Some(_) => _ = scheduler.store(Group { notice: None, ..Arc::unwrap_or_clone(group) }),
                None => scheduler.index(group),
            }
        }
        for lease in leases {
            let slot = scheduler.world.fleet.slot(&lease.node);
            let slot =
                slot.ok_or_else(|| Invalid::new(format!("{} is on the unknown node `{}`", lease.id, lease.node)))?;
            scheduler.index_lease(slot, lease);
        }
        scheduler.reopen_books(sheets, charges);
        scheduler.trim_removed();
        scheduler.sync_nodes();
        scheduler.recall();
        scheduler.chores.behind = true;
        Ok(scheduler)
    }

    /// Restored nodes that have not reported by now are silent like any other, and no longer said to be reconnecting.
    pub fn stop_awaiting_nodes(&mut self) {
        self.awaited = NodeSet::default();
    }

    /// The others are drained, so their return would make no room.
    pub(super) fn awaited_in_service(&self) -> NodeSet {
        let mut nodes = NodeSet::default();
        for slot in self.awaited.iter().filter(|slot| self.world.fleet.node(*slot).is_in_service()) {
            nodes.insert(slot);
        }
        nodes
    }

    pub fn awaited_node_count(&self) -> usize {
        self.awaited.len()
    }

    fn reserve_seats(&mut self, group: &Group) -> Result<(), Invalid> {
        if !group.seats.is_empty() && group.seats.len() != group.spec.bundles.len() as usize {
            return Err(Invalid::new(format!("{} has not one seat for each bundle", group.id)));
        }
        for (seat, index) in group.seats.iter().zip(0..) {
            let Some(host) = &seat.host else { continue };
            let slot = self.world.fleet.slot(&host.name);
            let slot =
                slot.ok_or_else(|| Invalid::new(format!("{} is on the unknown node `{}`", group.id, host.name)))?;
            let shape = group.spec.bundles.shape(index).clone();
            self.ledger
                .touch(slot)
                .reserve(group.id, Holding { index, generation: seat.generation, shape, gpus: seat.gpus });
        }
        Ok(())
    }
}
