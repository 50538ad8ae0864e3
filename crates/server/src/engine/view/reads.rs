//! Every read of the scheduler. Nodes and totals are the same to all callers.

use std::{sync::Arc, time::Duration};

use stook_core::{
    Backlog, Bundles, DemandView, Explanation, Forecast, Group, GroupId, GroupName, GroupRef, GroupSpec, HeldBundle,
    Invalid, Lease, LeaseId, LeaseView, Name, NamespaceView, NodeBatch, NodeView, Plan, Refusal, SharesView, Statement,
    Status, Time, Verdict,
};

use super::{Sealed, rules::public, sees, shown, veiled};
use crate::{
    Failure,
    access::{Caller, Need},
    engine::{Engine, Topic, Wake},
};

/// A group as one caller may see it.
pub struct Seen {
    pub group: Arc<Group>,
    pub explanation: Option<Explanation>,
}

/// What an autoscaler reads.
pub struct Demands {
    pub waiting: Vec<DemandView>,
    pub constraints: Arc<Bundles>,
    pub pending: Vec<NodeBatch>,
}

/// What the metrics are made of, beside the nodes.
pub struct Figures {
    pub status: Status,
    pub backlog: Vec<Backlog>,
    pub shares: SharesView,
    pub losses_suspended: bool,
    pub jobs: stook_core::JobCounts,
}

impl Engine {
    pub fn now(&self) -> Time {
        self.scheduler.now()
    }

    pub fn find_group(&self, caller: &Caller, reference: &GroupRef) -> Result<Arc<Group>, Failure> {
        let reference = reference.clone().or_in(|| caller.default_namespace());
        reference.namespace().map_or(Ok(()), |namespace| caller.check_namespace(namespace))?;
        let found = self.scheduler.find_group(&reference).and_then(|group| shown(caller, group.clone()));
        found.ok_or_else(|| Refusal::NoSuchGroup(reference.to_string()).into())
    }

    /// A job whose output the caller may read.
    pub fn find_logs(&self, caller: &Caller, reference: &GroupRef) -> Result<Arc<Group>, Failure> {
        let group = self.find_group(caller, reference)?;
        if group.job.is_none() {
            return Err(
                Refusal::UnsuitableGroup { group: group.name(), why: "has no command, and so no output" }.into()
            );
        }
        if !caller.acts_for(&group.owner) {
            let (owner, job) = (&group.owner, group.name());
            return Err(Failure::Denied(format!(
                "only its owner `{owner}` or an admin may read the output of `{job}`"
            )));
        }
        Ok(group)
    }

    /// By id.
    pub fn groups(&self, after: Option<GroupId>) -> impl Iterator<Item = Sealed<Arc<Group>>> {
        self.scheduler.groups(after).cloned().map(Sealed)
    }

    /// Sorts waiting groups as the queue does.
    pub fn queue_key(&self, id: GroupId) -> Option<stook_core::QueueKey> {
        self.scheduler.queue_key(id)
    }

    /// Adds the explanation, if it has one, of a group that the caller was given. It may be up to `max_age` old.
    pub fn see(&mut self, caller: &Caller, group: Arc<Group>, max_age: Duration) -> Seen {
        let explanation = (!group.state.is_removed()).then(|| self.scheduler.explain(group.id, max_age)).flatten();
        Seen {
            group: self.runners.measured(group),
            explanation: explanation.map(|explanation| veiled(caller, explanation)),
        }
    }

    /// With a `Wake` if searches are running that could give a better answer.
    pub fn plan(&mut self, caller: &Caller, spec: &GroupSpec) -> Result<(Plan, Option<Wake>), Failure> {
        caller.check_namespace(&spec.namespace)?;
        self.gather_searches();
        if spec.bundles.is_empty() || spec.job.as_ref().is_some_and(|job| job.in_group.is_some()) {
            return Err(Invalid::new("such a job reserves nothing, so there is nothing to plan")
                .under("spec.in_group")
                .into());
        }
        let job = spec.job.is_some().then(|| spec.on_runners(&caller.name(), &caller.run_as().unwrap_or_default()));
        let plan = veiled(caller, self.scheduler.plan(job.as_ref().unwrap_or(spec)))?;
        let open = self.gather_searches() || plan.explanation.verdict == Verdict::Undecided;
        let searching = open && self.searches_ended < self.searches_begun;
        Ok((plan, searching.then(|| self.wake_on(Topic::Searches(self.searches_begun)))))
    }

    /// With an explanation, up to `max_age` old, for each waiting group that it lists.
    pub fn status(&mut self, caller: &Caller, max_age: Duration) -> (Status, Vec<Option<Explanation>>) {
        let status = self.bare_status(caller);
        let waiting = status.waiting.first.iter().cloned();
        let explanations = waiting.map(|group| self.see(caller, group, max_age).explanation).collect();
        (status, explanations)
    }

    fn bare_status(&mut self, caller: &Caller) -> Status {
        let mut status = self.scheduler.status_in(|namespace| sees(caller, namespace));
        // These are the caller's own already.
        let demands = std::mem::take(&mut status.demands);
        Status { demands, ..veiled(caller, status) }
    }

    /// With the bundles of the groups that the caller sees.
    pub fn node(&self, caller: &Caller, name: &Name) -> Result<(NodeView, Vec<HeldBundle>), Failure> {
        let view = self.scheduler.node(name).ok_or_else(|| Refusal::NoSuchNode(name.clone()))?;
        Ok((public(view), veiled(caller, self.scheduler.bundles_on(name))))
    }

    /// The waiting groups for which room on the node is held.
    pub fn holds_on(&self, caller: &Caller, node: &str) -> Vec<GroupName> {
        self.scheduler.holds_on(node).into_iter().map(|group| veiled(caller, group)).collect()
    }

    /// Those that the caller sees, by id.
    pub fn leases_on(&self, caller: &Caller, node: &str) -> Vec<Arc<Lease>> {
        veiled(caller, self.scheduler.leases_on(node).cloned().collect())
    }

    /// By id.
    pub fn leases(&self, after: Option<LeaseId>) -> impl Iterator<Item = Sealed<Arc<Lease>>> {
        self.scheduler.leases(after).cloned().map(Sealed)
    }

    pub fn lease(&self, caller: &Caller, id: LeaseId) -> Option<LeaseView> {
        shown(caller, self.scheduler.lease(id)?)
    }

    /// By name.
    pub fn nodes(&self, after: Option<&str>) -> impl Iterator<Item = NodeView> {
        self.scheduler.nodes(after).map(public)
    }

    pub fn nodes_matching(&self, selector: &stook_core::Selector) -> Result<Vec<Name>, Failure> {
        Ok(self.scheduler.nodes_matching(selector)?)
    }

    pub fn namespaces(&self, caller: &Caller) -> Vec<NamespaceView> {
        veiled(caller, self.scheduler.namespaces())
    }

    pub fn shares(&self, caller: &Caller) -> SharesView {
        veiled(caller, self.scheduler.shares())
    }

    pub fn statement(&self, caller: &Caller) -> Statement {
        veiled(caller, self.scheduler.statement())
    }

    pub fn demands(&self, caller: &Caller) -> Result<Demands, Failure> {
        let core = self.whole(caller)?;
        Ok(Demands {
            waiting: core.demands(),
            constraints: core.constraints().clone(),
            pending: core.pending_nodes().to_vec(),
        })
    }

    pub fn forecast(&self, caller: &Caller) -> Result<Forecast, Failure> {
        Ok(self.whole(caller)?.forecast())
    }

    pub fn figures(&mut self, caller: &Caller) -> Result<Figures, Failure> {
        caller.meets(Need::ReadAll)?;
        let (status, backlog) = (self.bare_status(caller), self.scheduler.backlog());
        Ok(Figures {
            status,
            backlog,
            shares: self.shares(caller),
            jobs: self.scheduler.job_counts(),
            losses_suspended: self.losses_suspended(),
        })
    }

    /// For answers that span namespaces, and cannot be cut down to some.
    fn whole(&self, caller: &Caller) -> Result<&stook_core::Scheduler, Failure> {
        caller.meets(Need::ReadAll).map(|()| &self.scheduler)
    }
}
