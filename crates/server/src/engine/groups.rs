//! Commands on groups, on behalf of a caller. To a user, a group in another namespace does not exist.

use std::sync::Arc;

use stook_core::{Group, GroupId, GroupRef, GroupSpec, GroupUpdate, Name, Origin, Refusal};

use super::{
    Engine,
    view::{sees, veiled},
};
use crate::{Failure, access::Caller};

impl Engine {
    pub fn create_group(&mut self, caller: &Caller, spec: Arc<GroupSpec>, id: Name) -> Result<Arc<Group>, Failure> {
        let origin = Origin { owner: caller.name(), request_id: id.clone() };
        let group = if spec.job.is_some() {
            self.submit(caller, &spec, origin)?
        } else {
            caller.check_namespace(&spec.namespace)?;
            self.change_group(caller, |scheduler| scheduler.create_group(spec, origin))?
        };
        if sees(caller, &group) { Ok(group) } else { Err(Refusal::RequestIdReused(id).into()) }
    }

    /// Gives only the id of a group that was removed so long ago that nothing else is known.
    pub fn remove_group(&mut self, caller: &Caller, group: &GroupRef) -> Result<Result<Arc<Group>, GroupId>, Failure> {
        let failure = match self.find_group(caller, group) {
            Ok(found) => {
                let id = self.changeable(&found)?;
                return self.change_group(caller, |scheduler| scheduler.remove_group(id)).map(Ok);
            }
            Err(failure) => failure,
        };
        match *group {
            GroupRef::Id(id) if self.scheduler.was_issued(id) && self.scheduler.group(id).is_none() => Ok(Err(id)),
            _ => Err(failure),
        }
    }

    pub fn update_group(
        &mut self,
        caller: &Caller,
        group: &GroupRef,
        update: &GroupUpdate,
    ) -> Result<Arc<Group>, Failure> {
        let id = self.changeable(&*self.find_group(caller, group)?)?;
        self.change_group(caller, |scheduler| scheduler.update_group(id, update))
    }

    pub fn renew_group(&mut self, caller: &Caller, id: GroupId) -> bool {
        self.find_group(caller, &GroupRef::Id(id)).is_ok() && self.scheduler.renew_group(id)
    }

    pub(super) fn change_group(
        &mut self,
        caller: &Caller,
        command: impl FnOnce(&mut stook_core::Scheduler) -> Result<Arc<Group>, Refusal>,
    ) -> Result<Arc<Group>, Failure> {
        let group = veiled(caller, command(&mut self.scheduler))?;
        self.collect_for(&caller.name(), Some(group.id));
        Ok(group)
    }
}
