//! The Leases service.

use std::time::Duration;

use stook_api::v1::{self, leases_server::Leases};
use stook_core::{GroupId, Key, Lease, LeaseId, LeaseView, Name};
use stook_wire::{
    parse::{self, Field},
    show,
};
use tokio::time::timeout;
use tonic::{Request, Response};

use super::{
    Answer, Api,
    groups::{Scope, reference},
    open, respond, valid,
};
use crate::{
    Failure,
    access::Caller,
    commit::Page,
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

    async fn revoke_lease(&self, request: Request<v1::RevokeLeaseRequest>) -> Answer<v1::Lease> {
        let (caller, request) = open(request);
        let id = valid(parse::lease_id(&request.id).field("id"))?;
        let (view, now) = self.call(move |engine| Ok((engine.revoke_lease(&caller, id)?, engine.now()))).await?;
        Ok(Response::new(show::lease(&view, now)))
    }

    async fn list_leases(&self, request: Request<v1::ListLeasesRequest>) -> Answer<v1::ListLeasesResponse> {
        let (caller, request) = open(request);
        let mut listing = Listing::new(caller.clone(), &request)?;
        if request.group.is_some() {
            let group = reference(&request.group)?;
            listing.group = Some(self.call(move |engine| engine.find_group(&caller, &group)).await?.id);
        }
        let mut listing = Some(listing);
        let step = move |engine: &mut Engine| Some((listing.take_if(|listing| listing.step(engine))?, engine.now()));
        let (Listing { page, after, more, .. }, now) = self.term()?.steps(Lane::Calls, step).await?;
        respond(page.weight, move || v1::ListLeasesResponse {
            leases: page.items.iter().map(|view| show::lease(view, now)).collect(),
            next_page_token: after.filter(|_| more).map(|id| id.to_string()).unwrap_or_default(),
        })
        .await
    }
}

/// A page of leases in the making.
struct Listing {
    scope: Scope,
    node: Name,
    group: Option<GroupId>,
    owner: Option<Name>,
    after: Option<LeaseId>,
    page: Page<LeaseView>,
    more: bool,
}

impl Listing {
    /// The leases looked at before other calls get a turn.
    const SCAN: usize = 1024;

    fn new(caller: Caller, request: &v1::ListLeasesRequest) -> Result<Self, Failure> {
        let token = Some(request.page_token.as_str()).filter(|token| !token.is_empty());
        Ok(Self {
            node: valid(parse::text(&request.node).field("node"))?,
            group: None,
            owner: request.mine.then(|| caller.name()),
            after: valid(token.map(parse::lease_id).transpose().field("page_token"))?,
            scope: Scope::new(caller, &request.namespace)?,
            page: Page::new(request.page_size),
            more: false,
        })
    }

    fn lists(&self, lease: &Lease) -> bool {
        (self.node.is_empty() || self.node == lease.node)
            && self.group.is_none_or(|group| lease.bundle.is_some_and(|bundle| bundle.group == group))
            && self.owner.as_ref().is_none_or(|owner| !owner.is_empty() && *owner == lease.owner)
    }

    /// True when the page is done.
    fn step(&mut self, engine: &Engine) -> bool {
        let mut scanned = 0;
        for lease in engine.leases(self.after).take(Self::SCAN) {
            if self.scope.holds(&lease, |lease| self.lists(lease))
                && let Some(view) = engine.lease(&self.scope.caller, lease.lease_id())
                && !self.page.offer(weight(&view), || view)
            {
                self.more = true;
                return true;
            }
            (self.after, scanned) = (Some(lease.lease_id()), scanned + 1);
        }
        scanned < Self::SCAN
    }
}

fn weight(view: &LeaseView) -> usize {
    view.lease.resources.iter().count() + view.gpu_ids.len()
}

/// As many of a node's leases as make a page. Those with GPUs go first, since people ask who has those.
pub(super) fn page_on(engine: &Engine, caller: &Caller, node: &str) -> Vec<LeaseView> {
    let (mut leases, mut page) = (engine.leases_on(caller, node), Page::new(0));
    leases.sort_by_key(|lease| lease.gpus.is_empty());
    let mut views = leases.iter().filter_map(|lease| engine.lease(caller, lease.id));
    views.all(|view| page.offer(weight(&view), || view));
    page.items
}
