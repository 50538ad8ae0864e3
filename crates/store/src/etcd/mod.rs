//! The etcd backend. The server that creates `PREFIX:leader` leads, and the log is under `PREFIX:log:`.

mod client;
mod leader;
mod link;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::{sync::watch, time::sleep};
use tonic::Status;

use self::{
    leader::{LEASE_TTL, Leader, POLL_PERIOD},
    link::{Link, describe},
    pb::request_op::Request,
};
use crate::{
    Error, Etcd, Options,
    backend::{Backend, Values, Writer},
};

mod pb {
    include!(concat!(env!("OUT_DIR"), "/etcdserverpb.rs"));
}

pub struct EtcdBackend {
    link: Arc<Link>,
    advertise: String,
    other_leader: Arc<Mutex<Option<String>>>,
    interrupted: watch::Sender<bool>,
}

enum Outcome {
    Won(Arc<Leader>),
    /// To the server at this address, if it is known.
    Lost(Option<String>),
}

async fn campaign(link: &Arc<Link>, advertise: &str) -> Result<Outcome, Status> {
    let (mut holder, _) = link.leader().await?;
    if holder.is_none() {
        let asked_at = Instant::now();
        let lease = link.client.grant(LEASE_TTL).await?;
        let claim = pb::PutRequest { key: link.leader_key(), value: advertise.to_owned().into(), lease: lease.id };
        // The answer is no guide, since a repeat of a claim that won reports failure.
        link.client.if_created(link.leader_key(), 0, Request::Put(claim)).await?;
        (holder, _) = link.leader().await?;
        if let Some(key) = holder.as_ref().filter(|key| key.lease == lease.id) {
            return Ok(Outcome::Won(Leader::start(link.clone(), lease, asked_at, key.create_revision)));
        }
    }
    Ok(Outcome::Lost(holder.map(|key| String::from_utf8_lossy(&key.value).into())))
}

impl EtcdBackend {
    pub fn open(address: &Etcd, options: &Options) -> Result<Self, Error> {
        let link = Arc::new(Link::open(address, &options.etcd_tls)?);
        let (advertise, interrupted) = (options.advertise.clone(), watch::Sender::new(false));
        Ok(Self { link, advertise, other_leader: Arc::default(), interrupted })
    }
}

impl Backend for EtcdBackend {
    fn acquire(&self, wait: bool) -> Result<Option<Arc<dyn Writer>>, Error> {
        let (link, advertise, other_leader) = (self.link.clone(), self.advertise.clone(), self.other_leader.clone());
        let election = async move {
            let (started, mut last_error) = (Instant::now(), None);
            while wait || started.elapsed() < LEASE_TTL + Duration::from_secs(1) {
                let outcome = campaign(&link, &advertise).await.map_err(describe);
                let other = match &outcome {
                    // Its own address is that of its last run, whose lease has yet to end.
                    Ok(Outcome::Lost(address)) => address.clone().filter(|address| *address != advertise),
                    _ => None,
                };
                *other_leader.lock().expect("no holder panics") = other;
                match outcome {
                    Ok(Outcome::Won(leader)) => return Ok(Some(leader as Arc<dyn Writer>)),
                    Ok(Outcome::Lost(_)) => last_error = None,
                    Err(Error::Failed(error)) if wait => {
                        if last_error.as_ref() != Some(&error) {
                            tracing::warn!("{error}; still trying");
                        }
                        last_error = Some(error);
                    }
                    Err(error) => return Err(error),
                }
                sleep(POLL_PERIOD).await;
            }
            Ok(None)
        };
        let mut interrupted = self.interrupted.subscribe();
        self.link.wait(async move {
            tokio::select! {
                biased;
                _ = interrupted.wait_for(|interrupted| *interrupted) => Ok(None),
                outcome = election => outcome,
            }
        })
    }

    fn interrupt(&self) {
        self.interrupted.send_replace(true);
    }

    fn leader(&self) -> Option<String> {
        self.other_leader.lock().expect("no holder panics").clone()
    }

    fn read(&self) -> Result<Values, Error> {
        let link = self.link.clone();
        self.link.wait(async move { link.read_log().await })
    }
}
