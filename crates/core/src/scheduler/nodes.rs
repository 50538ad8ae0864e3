//! The commands on nodes. Who is silent, and for how long, is the caller's to say.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use itertools::Itertools;

use super::{Scheduler, stirring::Stir};
use crate::{
    Amount, Change, Devices, EventKind, Gpu, GpuHealth, Group, Host, Key, LeaseChange, LossCause, Name, Node, NodeId,
    NodeReport, Record, Refusal, Resource, Runner, limits,
    placement::{NodeSet, Slot},
    state::timers::Timer,
};

const MOMENT: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Joins, updates or revives each node, and ends its silence.
    pub fn report_nodes(&mut self, reports: Vec<NodeReport>) -> Vec<Result<(), Refusal>> {
        let mut changed = NodeSet::default();
        let results = reports.into_iter().map(|report| self.report_node(report, &mut changed)).collect();
        if !changed.is_empty() {
            // For all the nodes together, as a group is stored whole however many of its nodes changed.
            self.world.fleet.rank_nodes();
            self.readdress(&changed);
            self.shrink(&changed);
            changed.iter().for_each(|slot| self.disown_ranks(slot));
        }
        self.settle();
        results
    }

    fn report_node(&mut self, report: NodeReport, changed: &mut NodeSet) -> Result<(), Refusal> {
        let before = self.world.fleet.slot(&report.name).map(|slot| self.world.fleet.node(slot).clone());
        if before.is_none() && self.world.fleet.len() >= limits::NODES {
            return Err(Refusal::LimitReached { what: "known nodes", limit: limits::NODES });
        }
        let (gpus, numbers) = number_gpus(before.as_ref().map_or(&[], |node| &node.gpus), &report);
        let busy: Devices = report.busy_gpus.iter().map(|position| numbers[*position as usize]).collect();
        // The known name, so that the node, its label and the indexes share one copy.
        let name = before.as_ref().map_or(report.name, |node| node.name().clone());
        let known = before.as_ref().and_then(|node| node.runner.as_deref()).cloned().unwrap_or_default();
        let runner = report.runner.map(|said| {
            Arc::new(Runner { barred_for: known.barred_for, epoch: known.epoch, ..Arc::unwrap_or_clone(said) })
        });
        let labels = report.labels.on_node(name.clone()).with_implied(&report.address, &report.resources);
        let labels = labels.with_runner(runner.as_deref());
        let host = Host { name, address: report.address };
        let drain = before.as_ref().and_then(|node| node.drain.clone());
        let evicted_by_drain = before.as_ref().and_then(|node| node.drain_deadline()).is_some_and(|at| at <= self.now);
        let mut node = Node {
            id: before.as_ref().map_or(NodeId(self.counters.node + 1), |node| node.id),
            host: before
                .as_ref()
                .map(|node| node.host.clone())
                .filter(|known| **known == host)
                .unwrap_or_else(|| Arc::new(host)),
            node_type: report.node_type,
            resources: report.resources,
            labels,
            gpus,
            drain,
            loss: before.as_ref().and_then(|node| node.loss).filter(|_| evicted_by_drain),
            runner,
        };
        node.resources.set(&Resource::Gpu, Amount::whole(node.working_gpus().len() as i64));
        self.counters.node = self.counters.node.max(node.id.0);

        let slot = match before {
            Some(before) if *before == node => self.world.fleet.slot(node.name()).expect("it is known"),
            _ => {
                let slot = self.change_node(before.as_deref(), node);
                changed.insert(slot);
                slot
            }
        };
        let account = self.ledger.touch(slot);
        let before = (std::mem::replace(&mut account.silent, false), std::mem::replace(&mut account.busy, busy));
        account.used = report.used;
        if before != (false, busy) {
            self.reconsider_tenants(slot);
        }
        Ok(())
    }

    pub(super) fn change_node(&mut self, before: Option<&Node>, node: Node) -> Slot {
        let joins = before.is_none_or(|before| before.loss.is_some() && node.loss.is_none());
        let relabelled = before.is_some_and(|before| before.labels != node.labels);
        let slot = self.store_node(node);
        self.log(if joins { EventKind::NodeJoined } else { EventKind::NodeChanged }, None, &NodeSet::from_iter([slot]));
        if relabelled {
            self.searches.void_proofs();
            self.stir(Stir::Labels);
        }
        slot
    }

    /// Gives the seats on `nodes` their node's present address.
    fn readdress(&mut self, nodes: &NodeSet) {
        let mut outdated = BTreeSet::new();
        for slot in nodes.iter() {
            let host = &self.world.fleet.node(slot).host;
            let stale = self.ledger.account(slot).tenants().filter(|(id, holdings)| {
                self.groups.group(*id).seats[holdings[0].index as usize].host.as_ref() != Some(host)
            });
            outdated.extend(stale.map(|(id, _)| id));
        }
        for id in outdated {
            let mut group = Group::clone(self.groups.group(id));
            for seated in Arc::make_mut(&mut group.seats).iter_mut().filter_map(|seat| seat.host.as_mut()) {
                let slot = self.world.fleet.slot(&seated.name).expect("seats are on known nodes");
                *seated = self.world.fleet.node(slot).host.clone();
            }
            self.store(group);
        }
    }

    /// The nodes take nothing new until they are heard again.
    pub fn silence_nodes(&mut self, names: &[Name]) {
        self.set_silent(names, true);
        self.settle();
    }

    pub fn hear_nodes(&mut self, names: &[Name]) {
        self.set_silent(names, false);
        self.settle();
    }

    /// Unknown names are ignored.
    pub fn lose_nodes(&mut self, names: &[Name]) {
        let nodes = self.set_silent(names, true);
        let names = self.world.fleet.sorted(&nodes).into_iter().map(|slot| self.world.fleet.node(slot).name().clone());
        self.chores.doomed.extend(names.map(|name| (name, LossCause::Silence)));
        self.settle();
    }

    fn set_silent(&mut self, names: &[Name], silent: bool) -> NodeSet {
        let nodes: NodeSet = names.iter().filter_map(|name| self.world.fleet.slot(name)).collect();
        for slot in nodes.iter() {
            self.ledger.touch(slot).silent = silent;
            self.reconsider_tenants(slot);
        }
        nodes
    }

    pub fn forget_node(&mut self, name: &str) -> Result<(), Refusal> {
        let slot = self.slot_of(name)?;
        if !self.ledger.account(slot).silent {
            return Err(Refusal::NodeAlive(name.into()));
        }
        self.drop_nodes(&[slot]);
        self.settle();
        Ok(())
    }

    pub(super) fn drop_nodes(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|slot| self.drop_node(*slot));
        self.world.fleet.rank_nodes();
    }

    fn drop_node(&mut self, slot: Slot) {
        if !self.ledger.account(slot).silent {
            // It is lost to a drain, and its agent would only bring it back undrained.
            let id = self.world.fleet.node(slot).id;
            return self
                .timers
                .set(Timer::ForgetNode(id, slot), Some(self.now + self.settings.keep_lost_nodes_for.max(MOMENT)));
        }
        let nodes = NodeSet::from_iter([slot]);
        self.lose(&nodes, LossCause::Forgotten);
        self.unseat_mirrors(slot);
        self.ledger
            .account(slot)
            .leases
            .keys()
            .copied()
            .collect_vec()
            .into_iter()
            .for_each(|lease| self.end_lease(lease, LeaseChange::Expired));
        self.sync_nodes();
        self.log(EventKind::NodeForgotten, None, &nodes);
        let id = self.world.fleet.node(slot).id;
        self.effects.changes.push(Change::Delete(Key::Node(id)));
        self.timers.set(Timer::ForgetNode(id, slot), None);
        let claimants = self.claims.on(slot).iter().map(|part| part.claim.group()).collect_vec();
        claimants.into_iter().for_each(|claimant| self.break_promise(claimant));
        self.ledger.close(slot);
        self.census.stale.insert(slot);
        self.offers.forget_dip(slot);
        self.searches.void_proofs();
        self.world.remove_node(slot);
        self.stir(Stir::Capacity);
    }

    /// In no order, and cheaper than their views.
    pub fn known_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.world.fleet.known().iter().map(|slot| self.world.fleet.node(slot))
    }

    pub(super) fn slot_of(&self, name: &str) -> Result<Slot, Refusal> {
        self.world.fleet.slot(name).ok_or_else(|| Refusal::NoSuchNode(name.into()))
    }

    /// The one way to change a node. If it is new or its GPUs came or went, `Fleet::rank_nodes` must follow.
    pub(super) fn store_node(&mut self, node: Node) -> Slot {
        let node = Arc::new(node);
        self.save(Record::Node(node.clone()));
        self.index_node(node)
    }

    pub(super) fn index_node(&mut self, node: Arc<Node>) -> Slot {
        let before = self.world.fleet.slot(node.name()).map(|slot| self.world.fleet.node(slot));
        for (node, sign) in before.map(|before| (before, -1)).into_iter().chain([(&node, 1)]) {
            // Announcing a deadline must not shrink the guarantees, and so have work evicted, before it comes.
            if node.takes_work() {
                self.policy.shares.count_node(&node.resources, sign);
            }
        }
        let (id, deadline, loss) = (node.id, node.drain_deadline(), node.loss);
        self.follow_runner(&node);
        let slot = self.world.put_node(node);
        self.ledger.touch(slot);
        let deadline = deadline.filter(|_| loss.is_none());
        self.timers.set(Timer::DrainNotice(id, slot), deadline.map(|deadline| deadline - self.settings.grace));
        self.timers.set(Timer::DrainDeadline(id, slot), deadline);
        // Never at once, so that a command on the node can still answer with it.
        let forgotten = loss.map(|loss| (loss.at + self.settings.keep_lost_nodes_for).max(self.now + MOMENT));
        self.timers.set(Timer::ForgetNode(id, slot), forgotten);
        self.stir(Stir::Capacity);
        slot
    }
}

/// Merges reported devices into the known ones, so that each keeps its number. Also returns each reported one's number.
fn number_gpus(known: &[Gpu], report: &NodeReport) -> (Box<[Gpu]>, Vec<usize>) {
    let reported =
        (0..report.gpu_count()).map(|position| report.gpus.get(position).cloned().unwrap_or_default()).collect_vec();
    let mut gpus = known
        .iter()
        .map(|gpu| Gpu { uuid: gpu.uuid.clone(), health: GpuHealth::Missing, ..Gpu::default() })
        .collect_vec();
    let by_uuid = |gpu: &Gpu| known.iter().position(|other| !gpu.uuid.is_empty() && other.uuid == gpu.uuid);
    let mut taken: Devices = reported.iter().filter_map(by_uuid).collect();
    let mut numbers = Vec::new();
    for (position, mut gpu) in reported.into_iter().enumerate() {
        let anonymous =
            |number: usize| gpus.get(number).is_some_and(|other| other.uuid.is_empty() || gpu.uuid.is_empty());
        let number = by_uuid(&gpu)
            .or_else(|| {
                let mut candidates = std::iter::once(position).chain(0..gpus.len());
                candidates.find(|number| anonymous(*number) && !taken.contains(*number))
            })
            .or((gpus.len() < limits::GPUS_PER_NODE).then_some(gpus.len()))
            .unwrap_or_else(|| taken.bits().trailing_ones() as usize);
        taken = taken | Devices::one(number);
        gpus.resize(gpus.len().max(number + 1), Gpu::default());
        if gpu.uuid.is_empty() && gpu.health != GpuHealth::Healthy {
            // A device that has died cannot say who it is.
            gpu.uuid = gpus[number].uuid.clone();
        }
        gpus[number] = gpu;
        numbers.push(number);
    }
    while gpus.pop_if(|gpu| gpu.health == GpuHealth::Missing && gpu.uuid.is_empty()).is_some() {}
    (gpus.into(), numbers)
}
