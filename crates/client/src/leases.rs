//! The `Leases` service, and a lease that renews itself.

use std::time::Duration;

use stook_api::{
    method,
    v1::{self, Lease},
};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tonic::Code;

use crate::{Client, Result, duration, unique_id};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_millis(500);

impl Client {
    /// Takes a lease that the caller must renew. An empty request id is filled in.
    pub async fn acquire_lease(&self, mut request: v1::AcquireLeaseRequest) -> Result<Lease> {
        if request.request_id.is_empty() {
            request.request_id = unique_id();
        }
        self.unary(method::ACQUIRE_LEASE, &request).await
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

    /// Takes a lease and renews it in the background, through outages of any length.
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
    let mut failing = false;
    loop {
        let began = Instant::now();
        let answer = client.renew_lease(&id, ttl / 4).await;
        let pause = match &answer {
            Ok(Lease { revocation: None, .. }) => SHORTEST_INTERVAL,
            // The server no longer holds the answer, but the lease must last until the work has stopped.
            Ok(Lease { revocation: Some(revocation), .. }) => {
                let deadline = Instant::now() + duration(revocation.grace);
                state.send_replace(LeaseState::Revoked { message: revocation.message.clone(), deadline });
                interval
            }
            Err(error) if error.code() == Code::NotFound => return,
            Err(error) => {
                if !failing {
                    tracing::warn!("cannot renew the lease, and will keep trying: {error}");
                }
                INTERVAL_AFTER_FAILURE.min(interval)
            }
        };
        failing = answer.is_err();
        sleep_until(began + pause).await;
    }
}
