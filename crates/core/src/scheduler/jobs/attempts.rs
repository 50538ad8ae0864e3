//! An attempt, from the leases of its ranks to what follows its end.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;

use crate::{
    Attempt, Devices, EventKind, Group, GroupId, GroupState, Host, JobRank, Lease, LeaseId, LeasedBundle, Name,
    Outcome, RankEnd, RankReport, Record, RemovalCause, Resources, RevocationCause, Scheduler,
    placement::{NodeSet, Slot},
};

const ATTEMPTS_KEPT: usize = 10;
/// Ranks that fail together mostly say the same.
const RANKS_QUOTED: usize = 4;
/// It doubles with each retry.
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_mins(5);

/// The room for one rank.
pub(super) struct Berth {
    pub host: Arc<Host>,
    pub bundle: LeasedBundle,
    pub resources: Resources,
    pub gpus: Devices,
}

/// Rises whenever a bundle is placed.
fn placement(group: &Group) -> u64 {
    group.seats.iter().map(|seat| u64::from(seat.generation)).sum()
}

impl Attempt {
    /// A rank's first end stands.
    fn end_rank(&mut self, position: usize, end: Arc<RankEnd>) {
        if self.ranks[position].end.is_some() {
            return;
        }
        match (end.outcome(), self.outcome) {
            (Some(Outcome::Succeeded), _) => {}
            // The other ranks mostly fail before a node is known to be lost, and that is not the job's fault.
            (Some(Outcome::Lost), None | Some(Outcome::Failed)) => {
                (self.outcome, self.culprit) = (Some(Outcome::Lost), Some(position as u32));
            }
            (Some(outcome), _) => {
                self.outcome.get_or_insert(outcome);
                self.culprit.get_or_insert(position as u32);
            }
            // Its agent had been told to stop it by a server whose decision is not known here.
            (None, _) => _ = self.outcome.get_or_insert(Outcome::Lost),
        }
        Arc::make_mut(&mut self.ranks)[position].end = Some(end);
    }

    /// Once every rank has ended. Ranks that all ended before they were told to have the last word.
    fn final_outcome(&self) -> Outcome {
        let own = || self.ranks.iter().map(|rank| rank.end.as_ref().and_then(|end| end.outcome()));
        match self.outcome {
            _ if own().all(|own| own == Some(Outcome::Succeeded)) => Outcome::Succeeded,
            Some(Outcome::Lost) | None => Outcome::Lost,
            _ if own().all(|own| matches!(own, Some(Outcome::Succeeded | Outcome::Failed))) => Outcome::Failed,
            Some(outcome) => outcome,
        }
    }
}

impl Scheduler {
    pub(super) fn launch_in_own_bundles(&mut self, group: &Group) {
        let berths = group.seats.iter().zip(0..).map(|(seat, index)| Berth {
            host: seat.host.clone().expect("a job has no spare bundles"),
            bundle: LeasedBundle { group: group.id, index, generation: seat.generation },
            resources: group.spec.bundles.shape(index).resources.clone(),
            gpus: seat.gpus,
        });
        self.launch(group.clone(), berths.collect());
    }

    pub(super) fn launch(&mut self, mut group: Group, berths: Vec<Berth>) {
        self.meter.charge(100 * berths.len());
        let ranks: Arc<[JobRank]> =
            berths.into_iter().zip(0..).map(|(berth, rank)| self.lease_rank(&group, berth, rank)).collect();
        let (placement, started_at) = (placement(&group), self.now);
        let job = group.job_mut();
        let nodes = ranks.iter().map(|rank| &rank.host.name).dedup();
        job.nodes = job.nodes.iter().chain(nodes).unique().cloned().collect();
        if let Some(member) = job.member {
            self.count_start(member.array, &job.nodes);
        }
        let number = job.attempts.last().map_or(1, |last| last.number + 1);
        if let Some(last) = job.attempts.last_mut() {
            last.ranks = last.culprit().cloned().into_iter().collect();
        }
        job.attempts.drain(..job.attempts.len().saturating_sub(ATTEMPTS_KEPT - 1));
        let (ended_at, outcome, culprit, master_port) = Default::default();
        job.attempts.push(Attempt { number, started_at, ended_at, outcome, culprit, ranks, master_port, placement });
        self.store(group);
    }

    fn lease_rank(&mut self, group: &Group, Berth { host, bundle, resources, gpus }: Berth, rank: u32) -> JobRank {
        self.counters.lease += 1;
        let (id, slot) = (LeaseId(self.counters.lease), self.slot_of(&host.name).expect("a bundle's node is known"));
        let lease = Arc::new(Lease {
            id,
            request_id: Name::new(),
            namespace: group.spec.namespace.clone(),
            owner: group.owner.clone(),
            started_at: Some(self.now),
            node: host.name.clone(),
            resources,
            gpus,
            bundle: Some(bundle),
            revocation: None,
            job: Some(group.id),
        });
        self.save(Record::Lease(lease.clone()));
        self.index_lease(slot, lease);
        self.effects.summons.push((host.name.clone(), id));
        JobRank { rank, host, lease: id, end: None, usage: None }
    }

    /// Takes reports on the leases of one job. Those of an attempt that has ended change nothing.
    pub(super) fn note_reports<'a>(&mut self, id: GroupId, reports: impl Iterator<Item = &'a RankReport>) {
        let Some(before) = self.group(id).and_then(|group| group.job.as_ref()?.running()) else { return };
        // Most reports say only what a rank uses.
        let may_bring_port = |report: &RankReport| before.master_port == 0 && report.lease == before.ranks[0].lease;
        let mut reports = reports.filter(|report| report.end.is_some() || may_bring_port(report)).peekable();
        if reports.peek().is_none() {
            return;
        }
        let mut attempt = before.clone();
        let has_lines = |rank: &&JobRank| rank.end.as_ref().is_some_and(|end| !end.last_lines.is_empty());
        let mut quoted = attempt.ranks.iter().filter(has_lines).count();
        for report in reports {
            let Some(position) = attempt.position_of(report.lease) else { continue };
            if position == 0 && attempt.master_port == 0 && attempt.spans_nodes() {
                attempt.master_port = report.master_port;
            }
            let Some(mut end) = report.end.clone().filter(|_| attempt.ranks[position].end.is_none()) else { continue };
            quoted += usize::from(!end.last_lines.is_empty());
            if quoted > RANKS_QUOTED {
                Arc::make_mut(&mut end).last_lines = Name::new();
            }
            if report.out_of_time {
                attempt.outcome.get_or_insert(Outcome::TimedOut);
            }
            attempt.end_rank(position, end);
            Arc::make_mut(&mut attempt.ranks)[position].usage = report.usage;
        }
        if attempt == *before {
            return;
        }
        let (has_port, must_stop) = (attempt.master_port != before.master_port, attempt.outcome != before.outcome);
        if has_port {
            self.summon(attempt.ranks.iter().filter(|rank| rank.host.name != attempt.ranks[0].host.name));
        }
        if must_stop {
            self.jobs.disturb(id);
        }
        self.update_attempt(Group::clone(self.groups.group(id)), attempt);
    }

    /// Tells the nodes of a job that runs of its new time limit.
    pub(in crate::scheduler) fn resend_orders(&mut self, group: &Group) {
        self.summon(group.job.iter().filter_map(|job| job.running()).flat_map(|attempt| &*attempt.ranks));
    }

    fn summon<'a>(&mut self, ranks: impl Iterator<Item = &'a JobRank>) {
        let running = ranks.filter(|rank| rank.end.is_none());
        self.effects.summons.extend(running.map(|rank| (rank.host.name.clone(), rank.lease)));
    }

    /// Stops all ranks if one must stop.
    pub(super) fn watch_attempt(&mut self, group: &Group) {
        let before = group.job.as_ref().and_then(|job| job.running());
        let Some(before) = before.filter(|_| self.jobs.take_disturbance(group.id)) else { return };
        let mut attempt = before.clone();
        self.inspect_leases(group, &mut attempt);
        if attempt != *before {
            self.update_attempt(Group::clone(self.groups.group(group.id)), attempt);
        }
    }

    fn inspect_leases(&mut self, group: &Group, attempt: &mut Attempt) {
        self.meter.charge(10 * attempt.ranks.len());
        if let GroupState::Removed { cause, .. } = group.state {
            attempt.outcome.get_or_insert(if cause == RemovalCause::NodeLoss {
                Outcome::Lost
            } else {
                cause.outcome()
            });
        }
        let mut living: Vec<(Slot, LeaseId)> = Vec::new();
        for position in attempt.ranks.iter().positions(|rank| rank.end.is_none()).collect_vec() {
            let id = attempt.ranks[position].lease;
            match self.find_lease(id).map(|(slot, lease)| (slot, lease.revocation)) {
                Some((slot, revocation)) if self.world.fleet.node(slot).loss.is_none() => {
                    let stop = revocation.map(|revocation| match revocation.cause {
                        RevocationCause::Preempted
                        | RevocationCause::Drained
                        | RevocationCause::GivenBack
                        | RevocationCause::BundleRemoved => Outcome::Evicted,
                        RevocationCause::HardwareLost | RevocationCause::AttemptOver => Outcome::Lost,
                        RevocationCause::GroupRemoved | RevocationCause::Requested => Outcome::Cancelled,
                    });
                    attempt.outcome = attempt.outcome.or(stop);
                    living.push((slot, id));
                }
                _ => {
                    attempt.end_rank(position, RankEnd::lost("its node was lost").into());
                    self.end_grace(id);
                }
            }
        }
        if attempt.outcome.is_some() {
            living.into_iter().for_each(|(slot, id)| self.revoke(slot, id, RevocationCause::AttemptOver));
        }
        // These revocations are no news to it.
        self.jobs.take_disturbance(group.id);
    }

    fn update_attempt(&mut self, mut group: Group, mut attempt: Attempt) {
        let has_ended = attempt.ranks.iter().all(|rank| rank.end.is_some());
        if has_ended {
            (attempt.outcome, attempt.ended_at) = (Some(attempt.final_outcome()), Some(self.now));
        }
        *group.job_mut().attempts.last_mut().expect("it has begun") = attempt.clone();
        match attempt.outcome.filter(|_| has_ended) {
            Some(outcome) => self.follow_attempt(group, &attempt, outcome),
            None => _ = self.store(group),
        }
    }

    /// Ends the job, or has it wait for another attempt.
    fn follow_attempt(&mut self, mut group: Group, attempt: &Attempt, outcome: Outcome) {
        if let Some(setback) = group.setback() {
            let nodes: NodeSet =
                setback.culprit.iter().filter_map(|rank| self.world.fleet.slot(&rank.host.name)).collect();
            // A member is soon forgotten, and people know its array.
            let array = group.member().and_then(|member| self.group(member.array)).cloned();
            self.log(EventKind::Setback(setback.into()), Some(array.as_deref().unwrap_or(&group)), &nodes);
        }
        let (retries, now) = (group.spec.job.as_ref().map_or(0, |spec| spec.retries), self.now);
        let retries_used = group.job_mut().retries_used;
        let host_is_gone = group.job_mut().host.is_some_and(|host| self.live_group(host).is_err());
        match (outcome, group.state) {
            (Outcome::Succeeded, _) => return self.conclude(group, RemovalCause::Succeeded),
            (Outcome::Failed, GroupState::Removed { cause: RemovalCause::MaxRuntime, .. }) => {
                return self.conclude(group, RemovalCause::Failed);
            }
            (_, GroupState::Removed { cause, .. }) => return self.conclude(group, cause),
            (Outcome::Failed, _) if retries_used >= retries => return self.conclude(group, RemovalCause::Failed),
            _ if host_is_gone => return self.conclude(group, RemovalCause::HostRemoved),
            (Outcome::TimedOut, _) => return self.conclude(group, RemovalCause::MaxRuntime),
            (Outcome::Cancelled, _) => return self.conclude(group, RemovalCause::Requested),
            (Outcome::Failed, _) => {
                let back_off = FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(retries_used));
                let job = group.job_mut();
                (job.retries_used, job.retry_at) = (retries_used + 1, Some(now + back_off.min(LONGEST_BACK_OFF)));
            }
            (Outcome::Evicted | Outcome::Lost, _) => {}
        }
        // A group with notice is evicted now that it is idle. One that has lost bundles is already on its way elsewhere.
        let is_unmoved = group.state == GroupState::Created && placement(&group) == attempt.placement;
        if outcome == Outcome::Failed || is_unmoved && group.notice.is_none() || group.seats.is_empty() {
            self.release(&group, RevocationCause::AttemptOver, |_| true);
            group.vacate(|_| true);
            (group.state, group.started_at) = (GroupState::Pending, None);
        }
        self.store(group);
    }
}
