//! Jobs, and the orders for their agents.

use itertools::Itertools;
use stook_api::v1;
use stook_core::{
    Assignment, Attempt, EndKind, Group, GroupRef, GroupState, Job, JobRank, Outcome, RemovalCause, Runner, Setback,
    Time, WarnSignal, counted,
};

use super::{lease, text, time};

/// Unlike `Display`, it keeps a namespace that is the default.
pub(crate) fn group_ref(group: &GroupRef) -> String {
    match group {
        GroupRef::Name { namespace: Some(namespace), name } => format!("{namespace}/{name}"),
        _ => group.to_string(),
    }
}

pub(crate) fn warn_signal(warning: &WarnSignal) -> v1::WarnSignal {
    v1::WarnSignal { signal: text(&warning.signal), before: Some(warning.before.into()) }
}

pub(crate) fn runner(runner: &Runner) -> v1::Runner {
    let problem = runner.trouble().map(text).unwrap_or_default();
    v1::Runner { user: text(&runner.user), isolation: text(&runner.isolation), problem }
}

/// Unless `whole`, without what can be long.
pub(crate) fn job(group: &Group, whole: bool) -> Option<v1::Job> {
    let job = group.job.as_deref()?;
    let shown = if whole { 0 } else { job.attempts.len().saturating_sub(1) };
    let indexes = group.spec.job.as_ref().and_then(|spec| Some(&spec.array.as_ref()?.indexes));
    let array = job.array.as_ref().zip(indexes).map(|(progress, indexes)| {
        let failed = whole.then(|| indexes.pick(progress.failed.iter()).to_string());
        let unfinished =
            (whole && group.is_over()).then(|| indexes.pick(progress.unfinished(indexes.len())).to_string());
        let first_failure = progress.first_failure.as_deref().filter(|_| whole);
        v1::ArrayProgress {
            first_failed_index: first_failure.and_then(|first| first.index).unwrap_or_default(),
            first_failure: first_failure.map(setback),
            total: indexes.len(),
            running: progress.running,
            succeeded: progress.succeeded,
            failed: progress.failed.count(),
            cancelled: progress.cancelled.count(),
            failed_indexes: failed.unwrap_or_default(),
            unfinished_indexes: unfinished.unwrap_or_default(),
        }
    });
    Some(v1::Job {
        state: job_state(group, job).into(),
        exit_status: job.exit_status.map(Into::into),
        attempts: job.attempts[shown..].iter().map(|one| attempt(one, whole)).collect(),
        retries_used: job.retries_used,
        retry_at: job.retry_at.map(time),
        awaits: job.awaits.iter().map(ToString::to_string).collect(),
        array,
        array_id: job.member.map(|member| member.array.to_string()).unwrap_or_default(),
        array_index: job.member.map(|member| member.index),
        run_as: text(&job.run_as),
    })
}

pub fn job_state(group: &Group, job: &Job) -> v1::JobState {
    match (group.outcome(), job.running()) {
        (Some(Outcome::Succeeded), _) => v1::JobState::Succeeded,
        (Some(Outcome::TimedOut), _) => v1::JobState::TimedOut,
        (Some(Outcome::Cancelled), _) => v1::JobState::Cancelled,
        (Some(_), _) => v1::JobState::Failed,
        _ if group.state.is_removed() => v1::JobState::Stopping,
        (_, Some(attempt)) if attempt.outcome.is_some() => v1::JobState::Stopping,
        (_, Some(_)) => v1::JobState::Running,
        _ if job.array.as_ref().is_some_and(|array| array.running > 0) => v1::JobState::Running,
        _ => v1::JobState::Waiting,
    }
}

/// Says more than its cause does, for a job that has failed.
pub(crate) fn job_ending(group: &Group) -> Option<String> {
    let GroupState::Removed { cause: RemovalCause::Failed, .. } = group.state else { return None };
    let job = group.job.as_ref()?;
    let Some(array) = &job.array else {
        return Some(Setback { outcome: Outcome::Failed, ..group.setback()? }.to_string());
    };
    let first = array.first_failure.as_ref().map(|first| format!(" {first}")).unwrap_or_default();
    Some(format!("{} of the array did not succeed.{first}", counted(array.issued - array.succeeded, "job")))
}

fn attempt(attempt: &Attempt, with_ranks: bool) -> v1::Attempt {
    v1::Attempt {
        number: attempt.number,
        started_at: Some(time(attempt.started_at)),
        ended_at: attempt.ended_at.map(time),
        outcome: attempt.outcome.map(outcome).unwrap_or_default().into(),
        failed_rank: attempt.culprit,
        ranks: if with_ranks { attempt.ranks.iter().map(rank).collect() } else { Vec::new() },
    }
}

pub(crate) fn setback(setback: &Setback) -> v1::Attempt {
    v1::Attempt {
        number: setback.attempt,
        outcome: outcome(setback.outcome).into(),
        failed_rank: setback.culprit.as_ref().map(|culprit| culprit.rank),
        ranks: setback.culprit.iter().map(rank).collect(),
        ..Default::default()
    }
}

fn outcome(outcome: Outcome) -> v1::AttemptOutcome {
    match outcome {
        Outcome::Succeeded => v1::AttemptOutcome::Succeeded,
        Outcome::Failed => v1::AttemptOutcome::Failed,
        Outcome::Evicted => v1::AttemptOutcome::Evicted,
        Outcome::Lost => v1::AttemptOutcome::Lost,
        Outcome::TimedOut => v1::AttemptOutcome::TimedOut,
        Outcome::Cancelled => v1::AttemptOutcome::Cancelled,
    }
}

fn rank(JobRank { rank, host, lease, end, usage }: &JobRank) -> v1::Rank {
    let kind = |kind| match kind {
        EndKind::Exited => v1::EndKind::Exited,
        EndKind::Signaled => v1::EndKind::Signaled,
        EndKind::OutOfMemory => v1::EndKind::OutOfMemory,
        EndKind::NotStarted => v1::EndKind::NotStarted,
        EndKind::NodeFault => v1::EndKind::NodeFault,
        EndKind::Lost => v1::EndKind::Lost,
    };
    v1::Rank {
        rank: *rank,
        node: text(&host.name),
        lease_id: lease.to_string(),
        end: end.as_deref().map(|end| v1::RankEnd {
            kind: kind(end.kind).into(),
            status: end.status.into(),
            stopped: end.stopped,
            problem: text(&end.problem),
            last_lines: text(&end.last_lines),
        }),
        r#use: usage.map(|usage| v1::RankUse {
            cpu_time: Some(usage.cpu_time.into()),
            cpus: f64::from(usage.millicpus) / 1000.0,
            memory_bytes: usage.memory_bytes,
        }),
    }
}

/// `None` for one that the scheduler would not make.
pub fn assignment(
    Assignment { group, name, one_gpu_each, ranks, time_left, grace }: &Assignment,
) -> Option<v1::Assignment> {
    let (spec, job) = (group.spec.job.as_deref()?, group.job.as_deref()?);
    let (attempt, node) = (job.running()?, &ranks.first()?.1.lease.node);
    let hosts = attempt.ranks.iter().map(|rank| &rank.host).dedup().unique_by(|host| &host.name).collect_vec();
    let local = attempt.ranks.iter().filter(|rank| rank.host.name == *node).map(|rank| rank.rank).collect_vec();
    let order = |(rank, view): &(u32, _)| v1::RankOrder {
        rank: *rank,
        local_rank: local.partition_point(|other| other < rank) as u32,
        lease: Some(lease(view, Time::default())),
    };
    Some(v1::Assignment {
        job_id: job.member.map_or(group.id, |member| member.array).to_string(),
        name: text(name),
        attempt: attempt.number,
        array_index: job.member.map(|member| member.index),
        command: spec.command.to_vec(),
        workdir: spec.workdir.clone(),
        env: (*spec.env).clone(),
        run_as: text(&job.run_as),
        ranks: ranks.iter().map(order).collect(),
        world_size: attempt.ranks.len() as u32,
        hosts: hosts
            .iter()
            .map(|host| text(if host.address.is_empty() { &host.name } else { &host.address }))
            .collect(),
        node_rank: hosts.iter().position(|host| host.name == *node)? as u32,
        local_world_size: local.len() as u32,
        master_port: attempt.master_port.into(),
        more_nodes: hosts.len() > 1,
        one_gpu_each: *one_gpu_each,
        time_limit: time_left.map(|left| v1::TimeLimit {
            left: Some(left.into()),
            grace: Some((*grace).into()),
            warning: spec.warning.as_ref().map(warn_signal),
        }),
    })
}
