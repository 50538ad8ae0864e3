//! A node's part in jobs: which it takes, what it is told, and what it reports.
//!
//! Placement knows nothing of jobs. A node that takes them has two labels, and a job's bundles select by one of those.

use std::{sync::Arc, time::Duration};

use crate::{
    Bundles, Declining, Group, GroupSpec, Labels, LeaseId, LeaseView, Name, RankEnd, RankUse, Rule, Selector, Shape,
};

pub const JOBS_LABEL: Name = arcstr::literal!("stook/jobs");
pub const JOBS_USER_LABEL: Name = arcstr::literal!("stook/jobs-user");
const YES: Name = arcstr::literal!("yes");
const ROOT: Name = arcstr::literal!("root");

pub fn is_jobs_label(label: &str) -> bool {
    JOBS_LABEL == label || JOBS_USER_LABEL == label
}

/// How a node runs jobs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Runner {
    /// Root can become any other.
    pub user: Name,
    pub isolation: Name,
    /// Why it takes no new jobs, as its agent says.
    pub problem: Name,
    /// The same, as the scheduler has found.
    pub barred_for: Name,
    /// Changes when the agent may have forgotten ranks that it started. Empty before its first orders.
    pub epoch: Name,
}

impl Runner {
    pub fn trouble(&self) -> Option<&Name> {
        [&self.problem, &self.barred_for].into_iter().find(|text| !text.is_empty())
    }

    /// For a node that a job's rule does not match.
    pub(crate) fn declining(runner: Option<&Self>) -> Declining {
        match runner.map(|runner| (runner.trouble(), &runner.user)) {
            None => Declining::RunsNoJobs,
            Some((Some(problem), _)) => Declining::Problem(problem.clone()),
            Some((None, agent)) => Declining::OtherUser { agent: agent.clone() },
        }
    }
}

impl Labels {
    /// These labels on a node with this runner.
    #[must_use]
    pub fn with_runner(self, runner: Option<&Runner>) -> Self {
        let labels = self.without(is_jobs_label);
        match runner.filter(|runner| runner.trouble().is_none()) {
            Some(runner) => labels.with(JOBS_LABEL, YES).with(JOBS_USER_LABEL, runner.user.clone()),
            None => labels,
        }
    }

    /// A node that is yet to be started is expected to take jobs, with an agent that is root unless it names another user.
    pub(crate) fn taking_jobs(self) -> Self {
        let user = self.get(&JOBS_USER_LABEL).cloned().unwrap_or(ROOT);
        self.with(JOBS_LABEL, YES).with(JOBS_USER_LABEL, user)
    }
}

impl Selector {
    /// The nodes that may run a job. Without `run_as` it runs as the agent, which must then be its owner's, or root asks.
    pub fn of_runners(owner: &Name, run_as: &Name) -> Self {
        let (label, mut values) = match (owner, run_as) {
            (owner, run_as) if run_as.is_empty() && *owner == ROOT => (JOBS_LABEL, vec![YES]),
            (owner, run_as) if run_as.is_empty() => (JOBS_USER_LABEL, vec![owner.clone()]),
            (_, run_as) => (JOBS_USER_LABEL, vec![ROOT, run_as.clone()]),
        };
        values.sort_unstable();
        values.dedup();
        Self::from_rules([(label, Rule { negated: false, values: values.into() })])
    }

    /// The rules on the labels of jobs, and the rest.
    pub fn split_off_jobs(&self) -> (Self, Self) {
        let part = |jobs: bool| {
            let rules = self.iter().filter(|(label, _)| is_jobs_label(label) == jobs);
            Self::from_rules(rules.map(|(label, rule)| (label.clone(), rule.clone())))
        };
        (part(true), part(false))
    }
}

impl Bundles {
    /// With `runners` in place of any rules on the labels of jobs.
    #[must_use]
    pub fn on_runners(&self, runners: &Selector) -> Self {
        let mut bundles = Self::default();
        for (shape, indices) in self.runs() {
            let own = shape.selector.split_off_jobs().1;
            let rules = own.iter().chain(runners.iter()).map(|(label, rule)| (label.clone(), rule.clone()));
            let shape = Shape { resources: shape.resources.clone(), selector: Selector::from_rules(rules) };
            bundles.push(shape, indices.len() as u32).expect("there are as many as before");
        }
        bundles
    }
}

impl GroupSpec {
    /// A job's spec as the scheduler keeps it.
    #[must_use]
    pub fn on_runners(&self, owner: &Name, run_as: &Name) -> Self {
        Self { bundles: self.bundles.on_runners(&Selector::of_runners(owner, run_as)), ..self.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RankReport {
    pub lease: LeaseId,
    pub end: Option<Arc<RankEnd>>,
    pub master_port: u16,
    pub usage: Option<RankUse>,
    /// Its node stopped it at its time limit.
    pub out_of_time: bool,
}

impl RankReport {
    pub fn new(lease: LeaseId, end: Option<Arc<RankEnd>>) -> Self {
        Self { lease, end, master_port: 0, usage: None, out_of_time: false }
    }
}

/// What one node should do. All of it is safe to hear twice.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Orders {
    pub assignments: Vec<Assignment>,
    /// Each with the grace that is left.
    pub stops: Vec<(LeaseId, Duration)>,
}

/// Ranks of the running attempt of `group`, all on one node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub group: Arc<Group>,
    /// The group's, or its array's.
    pub name: Name,
    pub one_gpu_each: bool,
    pub ranks: Vec<(u32, LeaseView)>,
    /// Until its `max_runtime` is up. Its node then stops it, with `grace`.
    pub time_left: Option<Duration>,
    pub grace: Duration,
}
