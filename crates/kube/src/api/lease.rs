//! The election, on a Lease of Kubernetes'.
//!
//! The holder renews it, and stops acting well before another may take it. The others go by how long they have seen it
//! unchanged, so no two clocks need agree.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::Method;
use k8s_openapi::{
    api::coordination::v1::{Lease as Record, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use parking_lot::{Condvar, Mutex};
use stook_server::Election;
use stook_store::Fence;
use tokio::time::{sleep, timeout};

use super::{Api, Failure, JSON};

const LASTS: Duration = Duration::from_secs(12);
/// The holder acts for this long after it has sent a renewal that succeeds.
const TRUSTED_FOR: Duration = Duration::from_secs(9);
const RENEW_EACH: Duration = Duration::from_secs(2);
const LOOK_EACH: Duration = Duration::from_millis(500);
/// Bindings that a killed holder had sent may still be on their way, and must be among the pods that are listed.
const DUST_SETTLES: Duration = Duration::from_secs(1);
/// A holder that has stepped aside stands for election again after this long.
const STANDS_ASIDE: Duration = Duration::from_secs(3);
const ADDRESS: &str = "stook/address";

/// Until when this server is sure to lead. Once past, it stays past.
struct Tenure(Mutex<Instant>);

impl Fence for Tenure {
    fn holds(&self) -> bool {
        let until = self.0.lock();
        Instant::now() < *until
    }
}

impl Tenure {
    fn extend(&self, to: Instant) -> bool {
        let mut until = self.0.lock();
        let holds = Instant::now() < *until;
        *until = if holds { to } else { *until };
        holds
    }
}

#[derive(Default)]
struct State {
    tenure: Option<Arc<Tenure>>,
    leader: Option<String>,
    steps_aside: bool,
    interrupted: bool,
}

impl State {
    fn may_lead(&self) -> bool {
        !self.steps_aside && self.tenure.iter().any(|tenure| tenure.holds())
    }

    fn end_tenure(&mut self) {
        self.tenure.take().into_iter().for_each(|tenure| _ = tenure.extend(Instant::now()));
    }
}

pub struct Lease {
    api: Api,
    name: String,
    state: Mutex<State>,
    changed: Condvar,
}

impl Election for Lease {
    fn win(&self) -> Option<Arc<dyn Fence>> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.interrupted && !state.may_lead());
        state.tenure.clone().filter(|_| !state.interrupted).map(|tenure| tenure as Arc<dyn Fence>)
    }

    fn step_aside(&self) {
        self.state.lock().steps_aside = true;
    }

    fn interrupt(&self) {
        self.state.lock().interrupted = true;
        self.changed.notify_all();
    }

    fn leader(&self) -> Option<String> {
        self.state.lock().leader.clone()
    }
}

fn holder(record: &Record) -> Option<&str> {
    record.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Lease {
    pub fn new(api: Api, name: String) -> Self {
        Self { api, name, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Stands for election for ever. No two running servers have one `identity`, so a restart need not wait for itself.
    pub async fn campaign(&self, identity: &str, address: &str) {
        let (mut seen, mut last_said) = (None, String::new());
        loop {
            if self.state.lock().steps_aside {
                self.make_way(identity).await;
            }
            let outcome = timeout(RENEW_EACH * 2, self.contend(identity, address, &mut seen)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(Failure::Unknown("the API server does not answer".into())));
            let said = match &outcome {
                Ok(None) | Err(Failure::Refused(409, _)) => String::new(),
                Ok(Some(other)) => {
                    format!("standing by, as `{other}` holds the lease {}/{}", self.api.namespace(), self.name)
                }
                Err(fault) => format!("cannot hold the lease {}/{}: {fault}", self.api.namespace(), self.name),
            };
            match &outcome {
                _ if said.is_empty() || said == last_said => {}
                Ok(_) => tracing::info!("{said}"),
                Err(_) => tracing::warn!("{said}"),
            }
            last_said = said;
            sleep(if matches!(outcome, Ok(None)) { RENEW_EACH } else { LOOK_EACH }).await;
        }
    }

    async fn make_way(&self, identity: &str) {
        self.state.lock().end_tenure();
        sleep(DUST_SETTLES).await;
        _ = timeout(RENEW_EACH, self.resign(identity)).await;
        sleep(STANDS_ASIDE).await;
        self.state.lock().steps_aside = false;
    }

    /// Returns who else holds it. `seen` is the version of that one's record, and since when.
    async fn contend(
        &self,
        identity: &str,
        address: &str,
        seen: &mut Option<(Option<String>, Instant)>,
    ) -> Result<Option<String>, Failure> {
        let mut record = self.read().await?;
        let before = holder(&record).map(String::from);
        if let Some(other) = before.as_ref().filter(|other| *other != identity) {
            let version = &record.metadata.resource_version;
            seen.take_if(|(known, _)| known != version);
            let since = seen.get_or_insert_with(|| (version.clone(), Instant::now())).1;
            let mut state = self.state.lock();
            state.end_tenure();
            state.leader = record.metadata.annotations.as_ref().and_then(|notes| notes.get(ADDRESS)).cloned();
            if since.elapsed() < LASTS {
                return Ok(Some(other.clone()));
            }
        }
        let (sent, now) = (Instant::now(), Some(MicroTime(k8s_openapi::jiff::Timestamp::now())));
        let spec = record.spec.take().unwrap_or_default();
        let is_renewal = before.as_deref() == Some(identity);
        record.spec = Some(LeaseSpec {
            holder_identity: Some(identity.into()),
            lease_duration_seconds: Some(LASTS.as_secs() as i32),
            acquire_time: if is_renewal { spec.acquire_time.clone() } else { now.clone() },
            renew_time: now,
            ..spec
        });
        record.metadata.annotations.get_or_insert_default().insert(ADDRESS.into(), address.into());
        self.store(&record).await?;
        if !self.state.lock().tenure.iter().any(|tenure| tenure.extend(sent + TRUSTED_FOR)) {
            sleep(if before.is_some() { DUST_SETTLES } else { Duration::ZERO }).await;
            let mut state = self.state.lock();
            (state.tenure, state.leader) = (Some(Arc::new(Tenure(Mutex::new(sent + TRUSTED_FOR)))), None);
            self.changed.notify_all();
        }
        Ok(None)
    }

    /// Lets a standby take over at once. Nothing may be under way.
    pub async fn resign(&self, identity: &str) {
        if let Ok(mut record) = self.read().await
            && holder(&record) == Some(identity)
        {
            record.spec = None;
            _ = self.store(&record).await;
        }
    }

    fn path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.api.namespace())
    }

    async fn read(&self) -> Result<Record, Failure> {
        match self.api.exchange(Method::GET, &format!("{}/{}", self.path(), self.name), None, LASTS).await {
            Ok(text) => serde_json::from_slice(&text).map_err(Failure::unknown),
            Err(Failure::Refused(404, _)) => Ok(Record::default()),
            Err(fault) => Err(fault),
        }
    }

    /// Fails if the record has changed since it was read.
    async fn store(&self, record: &Record) -> Result<(), Failure> {
        let mut record = record.clone();
        record.metadata.name = Some(self.name.clone());
        let (method, path) = match record.metadata.resource_version {
            Some(_) => (Method::PUT, format!("{}/{}", self.path(), self.name)),
            None => (Method::POST, self.path()),
        };
        self.api.write(method, &path, JSON, &record).await.map(drop)
    }
}
