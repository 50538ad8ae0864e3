//! Commands on groups, on behalf of a caller. To a user, a group in another namespace does not exist.

use std::{sync::Arc, time::Duration};

use stook_core::{Explanation, Group, GroupId, GroupRef, GroupSpec, Name, Origin, Plan, Refusal, Verdict};

use super::{Engine, Topic, Wake};
use crate::{Failure, access::Caller};

/// A group as one caller may see it.
pub struct Seen {
    pub group: Arc<Group>,
    pub explanation: Option<Explanation>,
}

impl Engine {
    pub fn find_group(&self, caller: &Caller, reference: &GroupRef) -> Result<Arc<Group>, Failure> {
        let reference = reference.clone().or_in(|| caller.default_namespace());
        reference.namespace().map_or(Ok(()), |namespace| caller.check_namespace(namespace))?;
        let found = self.scheduler.find_group(&reference).filter(|group| caller.sees(&group.spec.namespace));
        found.cloned().ok_or_else(|| Refusal::NoSuchGroup(reference.to_string()).into())
    }

    /// Adds the explanation of a waiting group, which may be up to `max_age` old.
    pub fn see(&mut self, caller: &Caller, group: Arc<Group>, max_age: Duration) -> Seen {
        let mut explanation = group.state.is_waiting().then(|| self.scheduler.explain(group.id, max_age)).flatten();
        explanation.iter_mut().for_each(|explanation| caller.veil_explanation(explanation));
        Seen { group, explanation }
    }

    pub fn create_group(&mut self, caller: &Caller, spec: Arc<GroupSpec>, id: Name) -> Result<Arc<Group>, Failure> {
        caller.check_namespace(&spec.namespace)?;
        let origin = Origin { owner: caller.name(), request_id: id.clone() };
        let group = self.change_group(caller, |scheduler| scheduler.create_group(spec, origin))?;
        if caller.sees(&group.spec.namespace) { Ok(group) } else { Err(Refusal::RequestIdReused(id).into()) }
    }

    /// Gives only the id of a group that was removed so long ago that nothing else is known.
    pub fn remove_group(&mut self, caller: &Caller, group: &GroupRef) -> Result<Result<Arc<Group>, GroupId>, Failure> {
        let failure = match self.find_group(caller, group).map(|group| group.id) {
            Ok(id) => return self.change_group(caller, |scheduler| scheduler.remove_group(id)).map(Ok),
            Err(failure) => failure,
        };
        match *group {
            GroupRef::Id(id) if self.scheduler.was_issued(id) && self.scheduler.group(id).is_none() => Ok(Err(id)),
            _ => Err(failure),
        }
    }

    pub fn set_priority(&mut self, caller: &Caller, group: &GroupRef, priority: i32) -> Result<Arc<Group>, Failure> {
        let id = self.find_group(caller, group)?.id;
        self.change_group(caller, |scheduler| scheduler.set_priority(id, priority))
    }

    pub fn renew_group(&mut self, caller: &Caller, id: GroupId) -> bool {
        self.find_group(caller, &GroupRef::Id(id)).is_ok() && self.scheduler.renew_group(id)
    }

    /// With a `Wake` if searches are running that could give a better answer.
    pub fn plan(&mut self, caller: &Caller, spec: &GroupSpec) -> Result<(Plan, Option<Wake>), Failure> {
        caller.check_namespace(&spec.namespace)?;
        self.gather_searches();
        let mut plan = self.scheduler.plan(spec)?;
        caller.veil_explanation(&mut plan.explanation);
        plan.evicts.iter_mut().for_each(|group| caller.veil(group));
        let open = self.gather_searches() || plan.explanation.verdict == Verdict::Undecided;
        let searching = open && self.searches_ended < self.searches_begun;
        Ok((plan, searching.then(|| self.wake_on(Topic::Searches(self.searches_begun)))))
    }

    fn change_group(
        &mut self,
        caller: &Caller,
        command: impl FnOnce(&mut stook_core::Scheduler) -> Result<Arc<Group>, Refusal>,
    ) -> Result<Arc<Group>, Failure> {
        let group = command(&mut self.scheduler)?;
        self.collect_for(&caller.name(), Some(group.id));
        Ok(group)
    }
}
