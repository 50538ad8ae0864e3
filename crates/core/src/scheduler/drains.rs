//! Maintenance: taking nodes out of service, and putting them back.

use std::time::Duration;

use itertools::Itertools;

use super::Scheduler;
use crate::{
    Drain, EventKind, Group, Lease, LossCause, Name, Node, Refusal, RevocationCause, Selector, Time,
    placement::{NodeSet, Slot},
};

impl Scheduler {
    /// By name, lost ones too.
    pub fn nodes_matching(&self, selector: &Selector) -> Result<Vec<Name>, Refusal> {
        let nodes = self.world.fleet.after(None).iter().map(|slot| self.world.fleet.node(*slot));
        let names = nodes.filter(|node| selector.matches(&node.labels)).map(|node| node.name().clone()).collect_vec();
        if names.is_empty() { Err(Refusal::NoNodeMatches(selector.to_string())) } else { Ok(names) }
    }

    /// All in one step, so that nothing moves from one of them to another. An empty `reason` keeps an earlier one.
    pub fn drain_nodes(&mut self, names: &[Name], deadline: Option<Duration>, reason: &Name) -> Result<(), Refusal> {
        let drain = Drain { deadline: deadline.map(|deadline| self.now + deadline), reason: reason.clone() };
        self.redrain(names, EventKind::NodeDrained(drain.clone()), |node, _| {
            // A node that its deadline has taken stays lost until it is undrained.
            let spent = node.loss.is_some_and(|loss| loss.cause == LossCause::DrainDeadline);
            let deadline = node.drain_deadline().filter(|_| spent).or(drain.deadline);
            let earlier = node.drain.as_ref().filter(|_| reason.is_empty());
            let reason = earlier.map_or(reason, |earlier| &earlier.reason).clone();
            Node { drain: Some(Drain { deadline, reason }), ..node.clone() }
        })
    }

    pub fn undrain_nodes(&mut self, names: &[Name]) -> Result<(), Refusal> {
        self.redrain(names, EventKind::NodeUndrained, |node, silent| Node {
            drain: None,
            loss: node.loss.filter(|_| silent || node.drain.is_none()),
            ..node.clone()
        })
    }

    /// `change` also gets whether the node is silent.
    fn redrain(
        &mut self,
        names: &[Name],
        event: EventKind,
        change: impl Fn(&Node, bool) -> Node,
    ) -> Result<(), Refusal> {
        let slots: Vec<_> = names.iter().map(|name| self.slot_of(name)).try_collect()?;
        let mut changed = NodeSet::default();
        for slot in slots {
            let node = change(self.world.fleet.node(slot), self.ledger.account(slot).silent);
            if **self.world.fleet.node(slot) != node {
                changed.insert(self.store_node(node));
            }
        }
        if !changed.is_empty() {
            self.log(event, None, &changed);
            self.settle();
        }
        Ok(())
    }

    /// The deadline of the node's drain, unless `group` ends before it anyway.
    pub(super) fn must_leave(&self, slot: Slot, group: Option<&Group>) -> Option<Time> {
        let deadline = self.world.fleet.node(slot).drain_deadline()?;
        group.and_then(Group::known_end).is_none_or(|end| end > deadline).then_some(deadline)
    }

    pub(super) fn give_drain_notice(&mut self, slot: Slot) {
        let group = |lease: &Lease| lease.bundle.and_then(|bundle| self.group(bundle.group)).map(|group| &**group);
        let leases =
            self.ledger.account(slot).leases.values().filter(|lease| self.must_leave(slot, group(lease)).is_some());
        leases
            .map(|lease| lease.id)
            .collect_vec()
            .into_iter()
            .for_each(|id| self.revoke(slot, id, RevocationCause::Drained));
    }

    /// For a group whose end has moved, and may now lie past a deadline whose notice was given already.
    pub(super) fn renew_drain_notices(&mut self, group: &Group) {
        for slot in self.nodes_of(group).iter() {
            if self.world.fleet.node(slot).drain_deadline().is_some_and(|at| at <= self.now + self.settings.grace) {
                self.give_drain_notice(slot);
            }
        }
    }
}
