//! The Leases service.

use std::time::Duration;

use stook_api::v1::{self, leases_server::Leases};
use stook_core::Key;
use stook_wire::{
    parse::{self, Field},
    show,
};
use tokio::time::timeout;
use tonic::{Request, Response};

use super::{Answer, Api, groups::reference, open, valid};
use crate::{
    engine::{Engine, Topic},
    run::Lane,
};

#[tonic::async_trait]
impl Leases for Api {
    async fn acquire_lease(&self, request: Request<v1::AcquireLeaseRequest>) -> Answer<v1::Lease> {
        let (caller, request) = open(request);
        let mut wanted = valid(parse::lease_request(&request))?;
        let group = request.group.is_some().then(|| reference(&request.group)).transpose()?;
        if request.namespace.is_empty() {
            wanted.namespace = caller.home_namespace();
        }
        let acquire =
            move |engine: &mut Engine| Ok((engine.acquire_lease(&caller, wanted, group.as_ref())?, engine.now()));
        let (view, now) = self.call(acquire).await?;
        Ok(Response::new(show::lease(&view, now)))
    }

    async fn renew_lease(&self, request: Request<v1::RenewLeaseRequest>) -> Answer<v1::Lease> {
        let (caller, request) = open(request);
        let id = valid(parse::lease_id(&request.id).field("id"))?;
        let mut wait = valid(parse::duration(&request.wait).field("wait"))?.unwrap_or_default();
        let (term, mut lane) = (self.term()?, Lane::Renewals);
        loop {
            let caller = caller.clone();
            let renew = move |engine: &mut Engine| {
                let view = engine.renew_lease(&caller, id)?;
                let waits = !wait.is_zero() && view.lease.revocation.is_none();
                Ok((view, engine.now(), waits.then(|| engine.wake_on(Topic::Change(Key::Lease(id))))))
            };
            let (view, now, wake) = term.call(lane, renew).await?;
            let changed = match wake {
                Some(wake) => timeout(wait.min(view.ttl / 3), wake).await.is_ok(),
                None => false,
            };
            if !changed {
                return Ok(Response::new(show::lease(&view, now)));
            }
            (wait, lane) = (Duration::ZERO, Lane::Upkeep);
        }
    }

    async fn release_lease(&self, request: Request<v1::ReleaseLeaseRequest>) -> Answer<v1::ReleaseLeaseResponse> {
        let (caller, request) = open(request);
        let id = valid(parse::lease_id(&request.id).field("id"))?;
        self.term()?.call(Lane::Renewals, move |engine| engine.release_lease(&caller, id)).await?;
        Ok(Response::new(v1::ReleaseLeaseResponse {}))
    }
}
