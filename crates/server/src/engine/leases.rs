//! Commands on leases, on behalf of a caller. To a user, a lease in another namespace does not exist.

use stook_core::{LeaseId, LeaseRequest, LeaseView, Refusal, Scheduler};
use stook_wire::parse::GroupRef;

use super::{
    Engine,
    view::{sees, veiled},
};
use crate::{
    Failure,
    access::{Caller, Need},
};

impl Engine {
    pub fn acquire_lease(
        &mut self,
        caller: &Caller,
        mut request: LeaseRequest,
        group: Option<&GroupRef>,
    ) -> Result<LeaseView, Failure> {
        if let Some(group) = group {
            let group = self.find_group(caller, group)?;
            (request.group, request.namespace) = (Some(group.id), group.spec.namespace.clone());
        }
        caller.check_namespace(&request.namespace)?;
        request.owner = caller.name();
        let request_id = request.request_id.clone();
        let view = veiled(caller, self.scheduler.acquire_lease(request))?;
        if sees(caller, &view) { Ok(view) } else { Err(Refusal::RequestIdReused(request_id).into()) }
    }

    pub fn renew_lease(&mut self, caller: &Caller, id: LeaseId) -> Result<LeaseView, Failure> {
        self.lease(caller, id).ok_or(Refusal::NoSuchLease)?;
        Ok(veiled(caller, self.scheduler.renew_lease(id))?)
    }

    pub fn release_lease(&mut self, caller: &Caller, id: LeaseId) -> Result<(), Failure> {
        match self.scheduler.lease(id) {
            Some(view) if view.lease.owner == caller.name() && sees(caller, &view) => self.scheduler.release_lease(id),
            Some(_) => self.take_back(caller, id, |scheduler| scheduler.release_lease(id))?,
            None => {}
        }
        Ok(())
    }

    pub fn revoke_lease(&mut self, caller: &Caller, id: LeaseId) -> Result<LeaseView, Failure> {
        let revoked = self.take_back(caller, id, |scheduler| scheduler.revoke_lease(id))?;
        Ok(veiled(caller, revoked)?)
    }

    /// Runs a command that only the lease's owner or an admin may give. The history names the caller for it.
    fn take_back<T>(
        &mut self,
        caller: &Caller,
        id: LeaseId,
        command: impl FnOnce(&mut Scheduler) -> T,
    ) -> Result<T, Failure> {
        let lease = self.lease(caller, id).ok_or(Refusal::NoSuchLease)?.lease;
        // A lease from a store that kept no owners is its namespace's.
        if !lease.owner.is_empty() && lease.owner != caller.name() && caller.meets(Need::Admin).is_err() {
            return Err(Failure::Denied(format!("only its owner `{}` or an admin may end {id}", lease.owner)));
        }
        self.collect();
        let outcome = command(&mut self.scheduler);
        self.collect_for(&caller.name(), lease.bundle.map(|bundle| bundle.group));
        Ok(outcome)
    }
}
