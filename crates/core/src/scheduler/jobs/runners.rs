//! The nodes that run jobs: their orders and their reports.

use std::sync::Arc;

use hashbrown::HashSet;
use itertools::Itertools;

use crate::{
    Amount, Assignment, GroupId, LeaseChange, LeaseId, Name, Orders, RankEnd, RankReport, Refusal, Runner, Scheduler,
    placement::Slot,
};

fn lost(lease: LeaseId, end: &Arc<RankEnd>) -> RankReport {
    RankReport::new(lease, Some(end.clone()))
}

impl Scheduler {
    /// The leases of the node's ranks, by id.
    pub fn ranks_on(&self, node: &str) -> Vec<LeaseId> {
        self.leases_on(node).filter(|lease| lease.job.is_some()).map(|lease| lease.id).collect()
    }

    /// What should become of the ranks with these leases, which are on one node and sorted.
    pub fn orders(&self, leases: &[LeaseId]) -> Orders {
        let mut orders = Orders::default();
        for view in leases.iter().filter_map(|id| self.lease(*id)) {
            let id = view.lease.id;
            if let Some(revocation) = view.lease.revocation {
                orders.stops.push((id, revocation.deadline.since(self.now)));
                continue;
            }
            let Some(group) = view.lease.job.and_then(|job| self.group(job)) else { continue };
            let Some(attempt) = group.job.as_ref().and_then(|job| job.running()) else { continue };
            let awaits_port = attempt.master_port == 0 && attempt.ranks[0].host.name != view.lease.node;
            let Some(rank) = attempt.position_of(id).filter(|_| !awaits_port) else { continue };
            if orders.assignments.last().is_none_or(|last| last.group.id != group.id) {
                let named = group.member().and_then(|member| self.group(member.array)).unwrap_or(group);
                let has_one_gpu = |resources: &crate::Resources| resources.gpu() == Amount::whole(1);
                let one_gpu_each = match group.spec.bundles.is_empty() {
                    true => attempt
                        .ranks
                        .iter()
                        .filter_map(|rank| self.find_lease(rank.lease))
                        .all(|(_, lease)| has_one_gpu(&lease.resources)),
                    false => group.spec.bundles.runs().all(|(shape, _)| has_one_gpu(&shape.resources)),
                };
                let (group, name) = (group.clone(), named.spec.name.clone());
                let (time_left, grace) = (group.known_end().map(|end| end.since(self.now)), self.settings.grace);
                orders.assignments.push(Assignment { group, name, one_gpu_each, ranks: Vec::new(), time_left, grace });
            }
            orders.assignments.last_mut().expect("just added").ranks.push((rank as u32, view));
        }
        orders
    }

    /// Takes all that an agent knows, at the start of a stream. It always stores something, which a server that has been
    /// replaced cannot.
    pub fn greet_runner(&mut self, name: &str, epoch: Name, mut reports: Vec<RankReport>) -> Result<(), Refusal> {
        let slot = self.slot_of(name)?;
        let runner = self.world.fleet.node(slot).runner.clone().ok_or_else(|| Refusal::NoSuchNode(name.into()))?;
        if !runner.epoch.is_empty() && runner.epoch != epoch {
            let reported: HashSet<LeaseId> = reports.iter().map(|report| report.lease).collect();
            let end = Arc::new(RankEnd::lost("its node restarted, or lost the record of it"));
            reports
                .extend(self.ranks_on(name).into_iter().filter(|id| !reported.contains(id)).map(|id| lost(id, &end)));
        }
        // An agent that was restarted has mostly been mended too.
        self.set_runner(slot, Runner { epoch, barred_for: Name::new(), ..Runner::clone(&runner) });
        self.report_ranks(name, &reports);
        Ok(())
    }

    /// False for a node that was forgotten since its greeting. It could then lose its ranks unnoticed, and start them again.
    pub fn knows_runner(&self, name: &str) -> bool {
        let runner = self.world.fleet.slot(name).and_then(|slot| self.world.fleet.node(slot).runner.as_ref());
        runner.is_some_and(|runner| !runner.epoch.is_empty())
    }

    /// Reports on leases that the node does not have are ignored.
    pub fn report_ranks(&mut self, name: &str, reports: &[RankReport]) {
        if let Some(slot) = self.world.fleet.slot(name) {
            self.take_reports(slot, reports);
            self.settle();
        }
    }

    fn take_reports(&mut self, slot: Slot, reports: &[RankReport]) {
        let known = self.with_jobs(slot, reports);
        // First, or a job that is over would revoke these.
        for (lease, end) in known.iter().filter_map(|(_, report)| Some((report.lease, report.end.as_ref()?))) {
            self.end_lease(lease, LeaseChange::Released);
            self.count_fault(slot, end);
        }
        self.note_ranks(known);
    }

    fn with_jobs<'a>(&self, slot: Slot, reports: &'a [RankReport]) -> Vec<(GroupId, &'a RankReport)> {
        let leases = &self.ledger.account(slot).leases;
        reports.iter().filter_map(|report| Some((leases.get(&report.lease)?.job?, report))).collect()
    }

    fn note_ranks(&mut self, mut reports: Vec<(GroupId, &RankReport)>) {
        reports.sort_by_key(|(job, _)| *job);
        for of_job in reports.chunk_by(|a, b| a.0 == b.0) {
            self.note_reports(of_job[0].0, of_job.iter().map(|(_, report)| *report));
        }
    }

    /// An agent that runs no jobs will never tell of the end of its node's ranks. What is left of them is outside use.
    pub(in crate::scheduler) fn disown_ranks(&mut self, slot: Slot) {
        let node = self.world.fleet.node(slot);
        if node.runner.is_none() && !self.ledger.account(slot).leases.is_empty() {
            let end = RankEnd::lost("its node's agent runs jobs no longer").into();
            let reports = self.ranks_on(node.name()).into_iter().map(|id| lost(id, &end)).collect_vec();
            self.take_reports(slot, &reports);
        }
    }

    /// For a node that reports, and whose agent takes no orders. Its jobs start again elsewhere, and their room here stays
    /// taken until the agent tells of their end.
    pub fn abandon_ranks(&mut self, name: &str) {
        let (Some(slot), ranks) = (self.world.fleet.slot(name), self.ranks_on(name)) else { return };
        let is_wanted = |id: &LeaseId| {
            self.find_lease(*id)
                .and_then(|(_, lease)| self.group(lease.job?)?.job.as_ref()?.running()?.position_of(*id))
                .is_some()
        };
        if !ranks.iter().any(is_wanted) {
            return;
        }
        let end = Arc::new(RankEnd::lost("its node's agent takes no orders"));
        let reports = ranks.iter().map(|id| lost(*id, &end)).collect_vec();
        ranks.into_iter().for_each(|id| self.end_grace(id));
        self.bar(slot, "its agent takes no orders".into());
        self.note_ranks(self.with_jobs(slot, &reports));
        self.settle();
    }
}
