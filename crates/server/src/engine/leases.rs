//! Commands on leases, on behalf of a caller. To a user, a lease in another namespace does not exist.

use stook_core::{LeaseId, LeaseRequest, LeaseView, Refusal};
use stook_wire::parse::GroupRef;

use super::{
    Engine,
    view::{sees, veiled},
};
use crate::{Failure, access::Caller};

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
        self.check_owner(caller, id)?;
        Ok(veiled(caller, self.scheduler.renew_lease(id))?)
    }

    pub fn release_lease(&mut self, caller: &Caller, id: LeaseId) -> Result<(), Failure> {
        self.check_owner(caller, id)?;
        self.scheduler.release_lease(id);
        Ok(())
    }

    fn check_owner(&self, caller: &Caller, id: LeaseId) -> Result<(), Refusal> {
        match self.scheduler.lease(id) {
            Some(view) if !sees(caller, &view) => Err(Refusal::NoSuchLease),
            _ => Ok(()),
        }
    }
}
