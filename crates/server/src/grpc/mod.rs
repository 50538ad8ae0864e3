//! The gRPC services. Each handler validates, asks the engine, and converts the answer, off the engine thread.

mod abridge;
mod agents;
mod autoscaler;
mod cluster;
mod events;
mod gate;
mod groups;
mod leases;
mod logs;
mod relay;
mod runners;
mod watch;

use std::{sync::Arc, time::Duration};

pub use events::Filter as EventFilter;
use futures_util::stream::BoxStream;
pub use gate::Gate;
use prost::Message;
use stook_core::Invalid;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Status};

use crate::{
    Config, Failure,
    access::Caller,
    budget::{Budgets, Call, Taken},
    engine::Engine,
    run::{Lane, Supervisor, Term},
    tasks::{HEAVY, offload},
};

type Answer<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// Implements every service of `stook.v1`. HTTP pages use the same reads of the engine.
#[derive(Clone)]
pub struct Api {
    pub supervisor: Arc<Supervisor>,
    heartbeat_interval: Duration,
    budgets: Arc<Budgets>,
    /// Forecasts and backups copy much of the cluster, so few run at once.
    slow_calls: Arc<Semaphore>,
    /// Any reader may ask for a sum over a year of usage, so those wait for each other.
    reports: Arc<Semaphore>,
    relay: Arc<relay::Relay>,
    insecure: bool,
}

impl Api {
    pub fn new(supervisor: Arc<Supervisor>, config: &Config) -> Self {
        Self {
            supervisor,
            heartbeat_interval: config.timing().interval,
            budgets: Budgets::new(config).into(),
            slow_calls: Arc::new(Semaphore::new(4)),
            reports: Arc::new(Semaphore::new(2)),
            relay: Arc::default(),
            insecure: config.security.insecure,
        }
    }

    pub fn term(&self) -> Result<Arc<Term>, Failure> {
        self.supervisor.term()
    }

    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.term()?.call(Lane::Calls, job).await
    }

    /// For a read that operators need on a full disk too.
    async fn read<T: Send + 'static>(
        &self,
        step: impl FnMut(&mut Engine) -> Option<T> + Send + 'static,
    ) -> Result<T, Status> {
        Ok(match self.supervisor.stand_in() {
            Some(stored) => offload(HEAVY, move || stored.read(step)).await?,
            None => self.term()?.steps(Lane::Calls, step).await?,
        })
    }

    /// Whoever can call, or listen in on, an insecure server could run anything on every node.
    fn allow_jobs(&self) -> Result<(), Failure> {
        let why = "this server runs no jobs, as it was started with --insecure; see `stook access init`";
        if self.insecure { Err(Failure::Denied(why.into())) } else { Ok(()) }
    }

    fn admit_watcher(&self) -> Result<[Taken; 2], Failure> {
        self.budgets.watch()
    }

    async fn await_report_turn(&self) -> OwnedSemaphorePermit {
        self.reports.clone().acquire_owned().await.expect("it is never closed")
    }

    fn admit_slow_call(&self) -> Result<OwnedSemaphorePermit, Failure> {
        self.slow_calls.clone().try_acquire_owned().map_err(|_| Failure::Overloaded("forecasts and backups running"))
    }
}

fn open<T>(request: Request<T>) -> (Caller, T) {
    (Caller::of(&request), request.into_inner())
}

/// For `?` on a parse, as `Status` cannot convert from `Invalid` by itself.
fn valid<T>(parsed: Result<T, Invalid>) -> Result<T, Failure> {
    Ok(parsed?)
}

fn at_most<T>(field: &str, items: &[T], limit: usize) -> Result<(), Failure> {
    if items.len() > limit {
        return Err(Invalid::new(format!("{} items pass the limit of {limit}", items.len())).under(field).into());
    }
    Ok(())
}

async fn respond<T: Message + Default>(weight: usize, show: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    Call::expected().respond(weight, show).await
}
