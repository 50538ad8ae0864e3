//! The words for jobs.

use std::fmt::{self, Display, Formatter};

use crate::{Declining, EndKind, JobRank, JobReason, Outcome, Setback, Span, counted};

impl Display for JobReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Awaits(jobs) => write!(f, "It waits for {jobs} to succeed."),
            Self::BacksOff { wait, .. } => write!(f, "It has failed, and joins the queue again in {}.", Span(*wait)),
            Self::HostNotPlaced(group) => write!(f, "It runs in group `{group}`, which is not placed."),
            Self::HostFull(group) => write!(f, "It runs in group `{group}`, whose bundles have too little room left."),
            Self::HostTooSmall { host, fit, ranks } => write!(
                f,
                "It runs in group `{host}`, whose bundles hold {fit} of its {} even when idle, given its amounts, \
                 selectors and layout.",
                counted(*ranks, "rank")
            ),
            Self::NeedsRunner => f.write_str("A job needs an agent with --run-jobs, or a server with --agent."),
            Self::Declined { nodes, why } => {
                let (subject, takes) = if nodes.count == 1 { ("Node", "takes") } else { ("Nodes", "take") };
                write!(f, "{subject} {nodes} {takes} no ")?;
                match why {
                    Declining::RunsNoJobs => f.write_str("jobs: only an agent with --run-jobs does."),
                    Declining::Problem(problem) => write!(f, "jobs for now: {problem}."),
                    Declining::OtherUser { agent } => {
                        write!(f, "jobs of this user: the agent runs as `{agent}`, and may not run them.")
                    }
                }
            }
        }
    }
}

/// Follows "Attempt 2 ".
impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Evicted => "was evicted",
            Self::Lost => "was lost",
            Self::TimedOut => "reached its time limit",
            Self::Cancelled => "was cancelled",
        })
    }
}

impl Display for JobRank {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} on `{}` ", self.rank, self.host.name)?;
        let Some(end) = &self.end else { return f.write_str("runs") };
        match end.kind {
            EndKind::Exited => write!(f, "exited with {}", end.status),
            EndKind::Signaled => write!(f, "was ended by signal {}", end.status.saturating_sub(128)),
            EndKind::OutOfMemory => f.write_str("ran out of memory"),
            EndKind::NotStarted | EndKind::NodeFault => f.write_str("did not start"),
            EndKind::Lost => f.write_str("is gone"),
        }?;
        if end.problem.is_empty() { Ok(()) } else { write!(f, ": {}", end.problem) }
    }
}

impl Display for Setback {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let of = self.index.map(|index| format!(" of index {index}")).unwrap_or_default();
        write!(f, "Attempt {}{of} {}", self.attempt, self.outcome)?;
        match self.culprit.as_ref().filter(|_| matches!(self.outcome, Outcome::Failed | Outcome::Lost)) {
            Some(culprit) => write!(f, ", as {culprit}."),
            None => f.write_str("."),
        }
    }
}
