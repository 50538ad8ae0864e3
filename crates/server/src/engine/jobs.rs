//! Carries the scheduler's orders to the agents that run jobs, once they are durable, and their reports back.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use hashbrown::HashMap;
use stook_core::{Group, GroupRef, GroupSpec, LeaseId, Name, Orders, Origin, RankReport, RankUse, Refusal, Submission};
use tokio::sync::mpsc;

use super::Engine;
use crate::{Failure, access::Caller};

/// Beyond the node timeout, an agent that sends heartbeats gets this long to ask for its orders.
const PATIENCE: Duration = Duration::from_secs(10);

/// One message to an agent.
#[derive(Debug, Default)]
pub struct Dispatch {
    pub orders: Orders,
    pub forget: Vec<LeaseId>,
}

/// How an agent opens its stream.
pub struct Greeting {
    pub node: Name,
    pub incarnation: Name,
    pub epoch: Name,
    pub reports: Vec<RankReport>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkStream {
    node: Name,
    serial: u64,
}

struct Link {
    serial: u64,
    incarnation: Name,
    dispatches: mpsc::UnboundedSender<Dispatch>,
}

#[derive(Default)]
struct Due {
    summoned: Vec<LeaseId>,
    ended: Vec<LeaseId>,
}

#[derive(Default)]
pub(super) struct Runners {
    links: HashMap<Name, Link>,
    last_serial: u64,
    due: BTreeMap<Name, Due>,
    /// Nodes that may have ranks and lately had no stream, with how long they have been heard like that.
    unlinked: BTreeMap<Name, Duration>,
    /// What running ranks use is not stored.
    usage: HashMap<LeaseId, RankUse>,
}

impl Runners {
    pub fn summon(&mut self, summons: Vec<(Name, LeaseId)>) {
        summons.into_iter().for_each(|(node, lease)| self.due.entry(node).or_default().summoned.push(lease));
    }

    pub fn expect(&mut self, node: Name) {
        self.unlinked.entry(node).or_default();
    }

    pub fn forget_usage(&mut self, lease: LeaseId) {
        self.usage.remove(&lease);
    }

    /// With what its running ranks were last measured to use.
    pub fn measured(&self, mut group: Arc<Group>) -> Arc<Group> {
        if !self.usage.is_empty()
            && group.job.as_ref().is_some_and(|job| job.running().is_some())
            && let Some(job) = &mut Arc::make_mut(&mut group).job
            && let Some(attempt) = Arc::make_mut(job).attempts.last_mut()
        {
            for rank in Arc::make_mut(&mut attempt.ranks) {
                rank.usage = rank.usage.or(self.usage.get(&rank.lease).copied());
            }
        }
        group
    }
}

impl Engine {
    pub(super) fn submit(&mut self, caller: &Caller, spec: &GroupSpec, origin: Origin) -> Result<Arc<Group>, Failure> {
        let job = spec.job.as_deref().expect("only jobs are submitted");
        let find = |group: &GroupRef| self.find_group(caller, &group.clone().or_in(|| spec.namespace.clone()));
        let host = job.in_group.as_ref().map(find).transpose()?;
        let after = job.after.iter().map(|job| Ok(find(job)?.id)).collect::<Result<_, Failure>>()?;
        let namespace = host.as_ref().map_or(&spec.namespace, |host| &host.spec.namespace).clone();
        caller.check_namespace(&namespace)?;
        let submission = Submission { run_as: caller.run_as()?, after, host: host.map(|host| host.id) };
        let spec = GroupSpec { namespace, ..spec.clone() };
        self.change_group(caller, |scheduler| scheduler.submit(&spec, origin, submission))
    }

    /// The first dispatch has every rank of the node. An earlier stream of the node ends.
    pub fn open_work(
        &mut self,
        Greeting { node, incarnation, epoch, reports }: Greeting,
        dispatches: mpsc::UnboundedSender<Dispatch>,
    ) -> Result<WorkStream, Failure> {
        if self.liveness.incarnation(&node) != Some(&incarnation) {
            return Err(Refusal::NoSuchNode(node).into());
        }
        self.scheduler.greet_runner(&node, epoch, reports.clone())?;
        self.collect();
        self.note_usage(&node, &reports);
        self.runners.due.remove(&node);
        self.runners.last_serial += 1;
        let (serial, first) = (self.runners.last_serial, dispatches.clone());
        self.runners.links.insert(node.clone(), Link { serial, incarnation, dispatches });
        let whole =
            Dispatch { orders: self.scheduler.orders(&self.scheduler.ranks_on(&node)), forget: ended(&reports) };
        self.reply(move || _ = first.send(whole));
        Ok(WorkStream { node, serial })
    }

    pub fn close_work(&mut self, stream: &WorkStream) {
        if self.is_current(stream) {
            self.runners.links.remove(&stream.node);
            self.runners.expect(stream.node.clone());
        }
    }

    fn is_current(&self, stream: &WorkStream) -> bool {
        self.runners.links.get(&stream.node).is_some_and(|link| link.serial == stream.serial)
    }

    pub fn report_ranks(&mut self, stream: &WorkStream, reports: &[RankReport]) {
        if self.is_current(stream) {
            self.scheduler.report_ranks(&stream.node, reports);
            self.note_usage(&stream.node, reports);
            self.runners.due.entry(stream.node.clone()).or_default().ended.extend(ended(reports));
        }
    }

    fn note_usage(&mut self, node: &Name, reports: &[RankReport]) {
        let running = reports.iter().filter(|report| report.end.is_none());
        for (lease, usage) in running.filter_map(|report| Some((report.lease, report.usage?))) {
            if self.scheduler.lease(lease).is_some_and(|view| view.lease.node == *node) {
                self.runners.usage.insert(lease, usage);
            }
        }
    }

    /// The effects behind the orders must have been collected.
    pub(super) fn dispatch(&mut self) {
        for (node, Due { mut summoned, ended }) in mem::take(&mut self.runners.due) {
            let speaker = self.liveness.incarnation(&node);
            let link = self.runners.links.get(&node).filter(|link| speaker.is_none_or(|own| *own == link.incarnation));
            let link = link.filter(|_| self.scheduler.knows_runner(&node));
            let Some(dispatches) = link.map(|link| link.dispatches.clone()) else {
                self.runners.links.remove(&node);
                self.runners.expect(node);
                continue;
            };
            summoned.sort_unstable();
            summoned.dedup();
            let orders = self.scheduler.orders(&summoned);
            if orders != Orders::default() || !ended.is_empty() {
                self.reply(move || _ = dispatches.send(Dispatch { orders, forget: ended }));
            }
        }
    }

    /// A node that is silent too is for liveness to judge.
    pub(super) fn sweep_runners(&mut self, listened: Duration) {
        let limit = self.liveness.timing().timeout + PATIENCE;
        let overdue = self.runners.unlinked.extract_if(.., |node, waited| {
            // An agent that opens one stream after another, and obeys none, must not pass for linked.
            let is_linked = self.runners.links.contains_key(node);
            *waited = match self.liveness.is_heard(node) {
                true if is_linked => waited.saturating_sub(listened),
                true => *waited + listened,
                false => Duration::ZERO,
            };
            *waited > limit || is_linked && waited.is_zero() || self.scheduler.leases_on(node).next().is_none()
        });
        let overdue: Vec<Name> = overdue.filter(|(_, waited)| *waited > limit).map(|(node, _)| node).collect();
        overdue.iter().for_each(|node| self.scheduler.abandon_ranks(node));
    }
}

fn ended(reports: &[RankReport]) -> Vec<LeaseId> {
    reports.iter().filter(|report| report.end.is_some()).map(|report| report.lease).collect()
}
