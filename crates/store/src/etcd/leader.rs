//! One spell as the holder of the leader key.
//!
//! Writes are safe whatever the clocks do: etcd applies one only while the key is the very one that this leader
//! created. Reads are served from memory, so they rest on time: etcd keeps the key for the lease's length after a
//! renewal reaches it, and the leader stops trusting it a little sooner, counted from when the renewal was sent.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::time::sleep;
use tonic::Status;

use super::{
    link::{Link, describe},
    pb::{self, request_op::Request},
};
use crate::{
    Error, Fence,
    backend::{Slot, Values, Writer},
};

/// Most of the time that a failover takes. Any shorter, and an election inside etcd would outlast it.
pub const LEASE_TTL: Duration = Duration::from_secs(3);
pub const POLL_PERIOD: Duration = Duration::from_millis(100);
const RENEWAL_PERIOD: Duration = Duration::from_millis(300);

pub struct Leader {
    link: Arc<Link>,
    lease: i64,
    /// The revision at which this leader created the key.
    created: i64,
    trust: Arc<Trust>,
    resigned: AtomicBool,
}

/// How long it is sure that the lease stands.
struct Trust {
    since: Instant,
    /// After `since`. Zero for good once it has run out.
    micros: AtomicU64,
}

impl Trust {
    fn now(&self) -> u64 {
        self.since.elapsed().as_micros() as u64
    }

    /// Leaves a twentieth for clocks that run at different speeds.
    fn length(lease: pb::LeaseResponse) -> u64 {
        u64::try_from(lease.ttl).unwrap_or(0) * 950_000
    }

    fn holds(&self) -> bool {
        let holds = self.micros.load(Ordering::SeqCst) > self.now();
        if !holds {
            self.end();
        }
        holds
    }

    fn extend(&self, until: u64) {
        _ = self.micros.try_update(Ordering::SeqCst, Ordering::SeqCst, |old| (old > self.now()).then_some(until));
    }

    fn end(&self) {
        self.micros.store(0, Ordering::SeqCst);
    }

    async fn ended(&self) {
        while self.holds() {
            sleep(POLL_PERIOD).await;
        }
    }
}

/// Renews the lease. Returns for how long it can be trusted, which is 0 if the key is no longer this leader's.
async fn renew(link: &Link, lease: i64, created: i64) -> Result<u64, Status> {
    let renewed = link.client.renew(lease).await?;
    // A cut-off etcd leader can go on renewing leases, but cannot answer a read.
    let (key, _) = link.leader().await?;
    Ok(if key.is_some_and(|key| key.create_revision == created) { Trust::length(renewed) } else { 0 })
}

impl Leader {
    pub fn start(link: Arc<Link>, lease: pb::LeaseResponse, asked_at: Instant, created: i64) -> Arc<Self> {
        let trust = Arc::new(Trust { since: asked_at, micros: Trust::length(lease).into() });
        let leader =
            Self { link: link.clone(), lease: lease.id, created, trust: trust.clone(), resigned: false.into() };
        leader.link.spawn(async move {
            while trust.holds() {
                let sent_at = trust.now();
                match renew(&link, lease.id, created).await {
                    Ok(0) => trust.end(),
                    Ok(length) => trust.extend(sent_at + length),
                    Err(status) => tracing::warn!("cannot renew the leader's lease: {}", describe(status)),
                }
                sleep(RENEWAL_PERIOD).await;
            }
        });
        Arc::new(leader)
    }

    /// Waits for `work`, but no longer than this server leads. `None` if that ended first.
    fn while_leading<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let trust = self.trust.clone();
        self.link.wait(async move {
            tokio::select! {
                biased;
                outcome = work => Some(outcome),
                () = trust.ended() => None,
            }
        })
    }

    fn write(&self, request: Request) -> Result<(), Error> {
        if !self.holds() {
            return Err(Error::Deposed);
        }
        let (link, created) = (self.link.clone(), self.created);
        // No refusal is sure: an earlier attempt may have landed, and a full etcd applies the write that it reports.
        match self.while_leading(async move { link.client.if_created(link.leader_key(), created, request).await }) {
            Some(Ok(true)) => Ok(()),
            Some(Err(status)) => Err(Error::Doubtful(describe(status).to_string())),
            Some(Ok(false)) | None => {
                self.trust.end();
                Err(Error::Doubtful("the leader's lease in etcd has ended".into()))
            }
        }
    }
}

impl Fence for Leader {
    fn holds(&self) -> bool {
        self.trust.holds()
    }
}

impl Writer for Leader {
    fn read(&self) -> Result<Values, Error> {
        let link = self.link.clone();
        self.while_leading(async move { link.read_log().await }).ok_or(Error::Deposed)?
    }

    fn put(&self, slot: Slot, value: Bytes) -> Result<(), Error> {
        self.write(Request::Put(pb::PutRequest { key: self.link.log_key(slot.number()), value, lease: 0 }))
    }

    fn drop_before(&self, slot: Slot) -> Result<(), Error> {
        self.write(Request::Delete(self.link.log_before(slot.number())))
    }

    /// etcd keeps deleted values until it is told to compact.
    fn reclaim(&self) -> Result<(), Error> {
        let link = self.link.clone();
        let work = async move { link.client.compact(link.leader().await?.1).await };
        self.while_leading(work).ok_or(Error::Deposed)?.map_err(describe)
    }

    fn resign(&self) {
        self.trust.end();
        if !self.resigned.swap(true, Ordering::SeqCst) {
            let (link, lease) = (self.link.clone(), self.lease);
            self.link.wait(async move { link.client.revoke(lease).await });
        }
    }
}
