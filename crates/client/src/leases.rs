//! The `Leases` service, and a lease that renews itself.

use std::time::Duration;

use stook_api::{
    method,
    v1::{self, Lease},
};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};
use tonic::Code;

use crate::{Client, ErrorReason, Result, duration, unique_id};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_millis(500);
const INTERVAL_WHILE_SILENT: Duration = Duration::from_millis(200);

impl Client {
    /// Takes a lease that the caller must renew. An empty request id is filled in.
    ///
    /// Every node is silent for a moment after a server starts, so that gets the patience that a server does.
    pub async fn acquire_lease(&self, mut request: v1::AcquireLeaseRequest) -> Result<Lease> {
        if request.request_id.is_empty() {
            request.request_id = unique_id();
        }
        let give_up = Instant::now() + self.servers.options.patience;
        loop {
            match self.unary(method::ACQUIRE_LEASE, &request).await {
                Err(error) if error.reason() == ErrorReason::NodeSilent && Instant::now() < give_up => {
                    sleep(INTERVAL_WHILE_SILENT).await;
                }
                answer => return answer,
            }
        }
    }

    /// Extends the lease. The answer is held for up to `wait`, unless the lease is revoked or ends.
    pub async fn renew_lease(&self, id: &str, wait: Duration) -> Result<Lease> {
        let request = |wait: Duration| v1::RenewLeaseRequest { id: id.into(), wait: Some(wait.into()) };
        self.long_poll(method::RENEW_LEASE, wait, request).await
    }

    /// Releasing a lease that has ended succeeds.
    pub async fn release_lease(&self, id: &str) -> Result<()> {
        self.unary(method::RELEASE_LEASE, &v1::ReleaseLeaseRequest { id: id.into() }).await.map(drop)
    }

    /// Tells the holder to stop. The room is free once it has, or the lease has expired.
    pub async fn revoke_lease(&self, id: &str) -> Result<Lease> {
        self.unary(method::REVOKE_LEASE, &v1::RevokeLeaseRequest { id: id.into() }).await
    }

    /// Every page, oldest first.
    pub async fn list_leases(&self, mut request: v1::ListLeasesRequest) -> Result<Vec<Lease>> {
        let mut leases = Vec::new();
        loop {
            let page = self.unary(method::LIST_LEASES, &request).await?;
            leases.extend(page.leases);
            if page.next_page_token.is_empty() {
                return Ok(leases);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Takes a lease and renews it in the background, through outages of any length. It counts as revoked once a server
    /// keeps refusing the client's token.
    pub async fn hold_lease(&self, request: v1::AcquireLeaseRequest) -> Result<HeldLease> {
        let lease = self.acquire_lease(request).await?;
        let (sender, state) = watch::channel(LeaseState::Held);
        let task = tokio::spawn(renew(self.clone(), lease.id.clone(), duration(lease.ttl), sender));
        Ok(HeldLease { client: self.clone(), lease, state, task })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeaseState {
    Held,
    /// The room is being taken back. Stop the work by the deadline, then release the lease.
    Revoked {
        message: String,
        deadline: Instant,
    },
    /// The lease has expired or was released, and its room may already be somebody else's.
    Ended,
}

/// A lease that is being renewed. Dropping it without [`release`](Self::release) leaves it to expire.
pub struct HeldLease {
    client: Client,
    lease: Lease,
    state: watch::Receiver<LeaseState>,
    task: JoinHandle<()>,
}

impl HeldLease {
    /// The lease as it was granted.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn state(&self) -> LeaseState {
        match self.state.has_changed() {
            Ok(_) => self.state.borrow().clone(),
            Err(_) => LeaseState::Ended,
        }
    }

    /// Returns once the lease is revoked or has ended.
    pub async fn lost(&self) -> LeaseState {
        let mut state = self.state.clone();
        state.wait_for(|state| *state != LeaseState::Held).await.map_or(LeaseState::Ended, |state| state.clone())
    }

    pub async fn release(&self) -> Result<()> {
        self.task.abort();
        self.client.release_lease(&self.lease.id).await
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns, closing `state`, when the lease has ended.
async fn renew(client: Client, id: String, ttl: Duration, state: watch::Sender<LeaseState>) {
    let interval = (ttl / 4).max(SHORTEST_INTERVAL);
    let (mut failing, mut renewed, mut shut_out_since) = (false, Instant::now(), None);
    loop {
        let began = Instant::now();
        let answer = client.renew_lease(&id, ttl / 4).await;
        let now = Instant::now();
        let pause = match &answer {
            Ok(Lease { revocation: None, .. }) => SHORTEST_INTERVAL,
            // The server no longer holds the answer, but the lease must last until the work has stopped.
            Ok(Lease { revocation: Some(revocation), .. }) => {
                let deadline = now + duration(revocation.grace);
                state.send_replace(LeaseState::Revoked { message: revocation.message.clone(), deadline });
                interval
            }
            Err(error) if error.code() == Code::NotFound => return,
            Err(error) => {
                if !failing {
                    tracing::warn!("cannot renew the lease, and will keep trying: {error}");
                }
                // A server that answers will let the lease expire and give its room away, so the work must be gone by
                // then. There is time to wait a little for a new token in the token file.
                if matches!(error.code(), Code::Unauthenticated | Code::PermissionDenied)
                    && now >= *shut_out_since.get_or_insert(now) + ttl / 4
                    && *state.borrow() == LeaseState::Held
                {
                    let deadline = (renewed + ttl - ttl / 10).max(now + ttl / 10);
                    state.send_replace(LeaseState::Revoked {
                        message: format!("it cannot be renewed: {error}"),
                        deadline,
                    });
                }
                INTERVAL_AFTER_FAILURE.min(interval / 4)
            }
        };
        failing = answer.is_err();
        if !failing {
            (renewed, shut_out_since) = (began, None);
        }
        sleep_until(began + pause).await;
    }
}
