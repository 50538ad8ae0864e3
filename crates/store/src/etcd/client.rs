//! Calls to etcd that get past a dead, slow or cut-off member.
//!
//! Every call that stook makes may be repeated. So when one member is slow to answer, the next is asked as well, and
//! the first answer counts.

use std::{
    error::Error as _,
    fs, iter,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};
use tonic::{
    Code, Request, Response, Status,
    metadata::MetadataValue,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::pb::{self, kv_client::KvClient, lease_client::LeaseClient, request_op};
use crate::{Error, EtcdTls};

/// How long a member has before the next is asked too, and how long they all have.
#[derive(Clone, Copy)]
pub struct Patience {
    pub each: Duration,
    pub all: Duration,
}

impl Patience {
    /// Long enough for etcd to elect a leader of its own.
    pub const SHORT: Self = Self { each: Duration::from_millis(400), all: Duration::from_secs(5) };
    pub const WRITE: Self = Self { each: Duration::from_millis(700), all: Duration::from_secs(10) };
    pub const WHOLE_LOG: Self = Self { each: Duration::from_secs(5), all: Duration::from_secs(60) };
}

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

pub struct Client {
    members: Vec<(String, Channel)>,
    /// The member that answered last.
    preferred: AtomicUsize,
}

impl Client {
    /// Connects on first use. Needs a runtime.
    pub fn new(addresses: &[String], tls: &EtcdTls) -> Result<Self, Error> {
        let tls = tls_config(tls)?;
        let member = |address: &String| -> Result<Channel, tonic::transport::Error> {
            let scheme = if tls.is_some() { "https" } else { "http" };
            let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
                .connect_timeout(Duration::from_secs(2))
                // Ends a connection whose peer has vanished. etcd hangs up on pings that come within 5 s.
                .http2_keep_alive_interval(Duration::from_secs(8))
                .keep_alive_timeout(Duration::from_secs(4));
            if let Some(tls) = &tls {
                endpoint = endpoint.tls_config(tls.clone())?;
            }
            Ok(endpoint.connect_lazy())
        };
        let members = addresses.iter().map(|address| match member(address) {
            Ok(channel) => Ok((address.clone(), channel)),
            Err(error) => {
                let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
                Err(Error::Unusable(format!("cannot set up the connection to etcd at {address}: {cause}")))
            }
        });
        Ok(Self { members: members.collect::<Result<_, _>>()?, preferred: 0.into() })
    }

    pub async fn range(&self, range: pb::RangeRequest, patience: Patience) -> Result<pb::RangeResponse, Status> {
        let send = |channel, request| async move {
            KvClient::new(channel).max_decoding_message_size(usize::MAX).range(request).await
        };
        self.call(range, patience, send).await
    }

    /// Does `request` if `key` was created at `revision`, where 0 means that it is absent. Returns whether it was.
    pub async fn if_created(&self, key: Bytes, revision: i64, request: request_op::Request) -> Result<bool, Status> {
        let target = pb::compare::Target::Create.into();
        let compare = vec![pb::Compare { target, key, create_revision: Some(revision) }];
        let txn = pb::TxnRequest { compare, success: vec![pb::RequestOp { request: Some(request) }] };
        let send = |channel, request| async move { KvClient::new(channel).txn(request).await };
        Ok(self.call(txn, Patience::WRITE, send).await?.succeeded)
    }

    pub async fn compact(&self, revision: i64) -> Result<(), Status> {
        let send = |channel, request| async move { KvClient::new(channel).compact(request).await };
        match self.call(pb::CompactionRequest { revision }, Patience::WRITE, send).await {
            Err(status) if status.code() == Code::OutOfRange => Ok(()), // Compacted already.
            Err(status) if status.code() == Code::PermissionDenied => {
                tracing::warn!("etcd refuses to compact; give stook the root role, or turn on etcd's auto-compaction");
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    pub async fn grant(&self, ttl: Duration) -> Result<pb::LeaseResponse, Status> {
        let send = |channel, request| async move { LeaseClient::new(channel).lease_grant(request).await };
        self.call(pb::LeaseGrantRequest { ttl: ttl.as_secs() as i64 }, Patience::SHORT, send).await
    }

    pub async fn renew(&self, id: i64) -> Result<pb::LeaseResponse, Status> {
        let send = |channel, request| async move { LeaseClient::new(channel).lease_keep_alive(request).await };
        self.call(pb::LeaseRequest { id }, Patience::SHORT, send).await
    }

    /// Tries only briefly, since the lease runs out anyway.
    pub async fn revoke(&self, id: i64) {
        let send = |channel, request| async move { LeaseClient::new(channel).lease_revoke(request).await };
        let patience = Patience { all: Duration::from_secs(1), ..Patience::SHORT };
        drop(self.call(pb::LeaseRequest { id }, patience, send).await);
    }

    async fn call<Q: Clone, R, F>(
        &self,
        message: Q,
        patience: Patience,
        send: impl Fn(Channel, Request<Q>) -> F,
    ) -> Result<R, Status>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut turn = self.preferred.load(Ordering::Relaxed);
        let mut failure = format!("{}: no answer", self.members[turn].0);
        let (mut ask_at, deadline) = (Instant::now(), Instant::now() + patience.all);
        let (mut attempts, mut failures) = (FuturesUnordered::new(), 0);
        while Instant::now() < deadline {
            if Instant::now() >= ask_at {
                let (member, mut request) = (turn % self.members.len(), Request::new(message.clone()));
                // A member that is cut off from the rest then refuses at once.
                request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
                let attempt = send(self.members[member].1.clone(), request);
                attempts.push(async move { (member, attempt.await) });
                (turn, ask_at) = (turn + 1, Instant::now() + patience.each);
            }
            tokio::select! {
                biased;
                Some((member, outcome)) = attempts.next() => match outcome {
                    Ok(response) => {
                        self.preferred.store(member, Ordering::Relaxed);
                        return Ok(response.into_inner());
                    }
                    Err(status) if may_pass(&status) => {
                        failure = format!("{}: {}", self.members[member].0, root_cause(&status));
                        failures += 1;
                        let round_done = failures % self.members.len() == 0;
                        ask_at = Instant::now() + if round_done { PAUSE_AFTER_FAILURE } else { Duration::ZERO };
                    }
                    Err(status) => return Err(status),
                },
                () = sleep_until(ask_at.min(deadline)) => {}
            }
        }
        Err(Status::unavailable(failure))
    }
}

/// Whether another member, or another try, may give a better answer. etcd has only its messages to tell some apart.
fn may_pass(status: &Status) -> bool {
    match status.code() {
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown | Code::Internal => true,
        // From a learner, a member that is still starting or one that has just ceased to lead. Before 3.6, the first
        // two say `Unavailable`.
        Code::FailedPrecondition => true,
        // Some user or role changed while the call was under way.
        Code::InvalidArgument => status.message().contains("revision of auth store is old"),
        // The same code also reports a full database.
        Code::ResourceExhausted => status.message().contains("too many requests"),
        _ => false,
    }
}

/// tonic's own message for a failed connection is only "transport error".
fn root_cause(status: &Status) -> String {
    let causes = iter::successors(status.source(), |cause| (*cause).source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}

fn tls_config(files: &EtcdTls) -> Result<Option<ClientTlsConfig>, Error> {
    let read = |path: &Path| match fs::read_to_string(path) {
        Ok(pem) if pem.contains("-----BEGIN ") => Ok(pem),
        Ok(_) => Err(Error::Unusable(format!("{} is not a PEM file", path.display()))),
        Err(error) => Err(Error::Unusable(format!("cannot read {}: {error}", path.display()))),
    };
    let trusting = |ca: &Path| Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca)?)));
    match (&files.ca, &files.cert, &files.key) {
        (None, None, None) => Ok(None),
        (Some(ca), None, None) => trusting(ca).map(Some),
        (Some(ca), Some(cert), Some(key)) => {
            Ok(Some(trusting(ca)?.identity(Identity::from_pem(read(cert)?, read(key)?))))
        }
        _ => Err(Error::Unusable("TLS to etcd needs --etcd-ca, and --etcd-cert and --etcd-key go together".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_answers_that_a_person_must_act_on_end_a_call() {
        for (code, message, passes) in [
            (Code::FailedPrecondition, "rpc not supported for learner", true),
            (Code::FailedPrecondition, "not capable", true),
            (Code::FailedPrecondition, "not leader", true),
            (Code::InvalidArgument, "revision of auth store is old", true),
            (Code::ResourceExhausted, "too many requests", true),
            (Code::InvalidArgument, "user name is empty", false),
            (Code::InvalidArgument, "request is too large", false),
            (Code::ResourceExhausted, "mvcc: database space exceeded", false),
            (Code::PermissionDenied, "permission denied", false),
            (Code::DataLoss, "corrupt cluster", false),
        ] {
            assert_eq!(may_pass(&Status::new(code, format!("etcdserver: {message}"))), passes, "{message}");
        }
    }
}
