//! Runs the controller for one term of the server after another.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use stook_core::Name;
use stook_server::{Desk, Election, FrontEnd, Server};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::{sleep_until, timeout},
};

use crate::{
    api::{self, Api, Lease, Writer},
    controller::Controller,
    objects::{Kind, is_mirrored},
};

/// So many inputs are taken between two rounds with the scheduler.
const BATCH: usize = 2048;
/// How long a server that stops waits for its bindings, and then for the lease to be given up.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

pub struct Kubernetes {
    api: Api,
    scheduler_names: Vec<Name>,
    lease: Arc<Lease>,
}

impl Kubernetes {
    /// Finds the cluster as `kubectl` does, or from inside it. The first of `scheduler_names` names the lease.
    pub async fn find(scheduler_names: Vec<Name>) -> anyhow::Result<Self> {
        let advice = "found no Kubernetes cluster; set KUBECONFIG, or run in a pod with a service account";
        let api = Api::connect().await.context(advice)?;
        let name = scheduler_names.first().context("there is no scheduler name")?;
        let lease = if name == "stook" { name.to_string() } else { format!("stook-{name}") };
        Ok(Self { lease: Lease::new(api.clone(), lease).into(), api, scheduler_names })
    }

    /// For `Server::start_with`.
    pub fn election(&self) -> Arc<dyn Election> {
        self.lease.clone()
    }

    /// `host` names this machine, and standbys send clients to `advertise`.
    pub fn run(self, server: &Server, host: &str, advertise: String) -> Running {
        let (identity, lease) = (format!("{host}_{}", server.address()), self.lease.clone());
        let is_reachable = advertise.is_empty() && !server.address().ip().is_unspecified();
        let advertise = if is_reachable { server.address().to_string() } else { advertise };
        let campaign = tokio::spawn({
            let (lease, identity) = (lease.clone(), identity.clone());
            async move { lease.campaign(&identity, &advertise).await }
        });
        let (closing, closed) = watch::channel(false);
        Running {
            scheduling: tokio::spawn(self.schedule(server.front_end(), closed)),
            campaign,
            closing,
            lease,
            identity,
        }
    }

    async fn schedule(self, front_end: FrontEnd, mut closing: watch::Receiver<bool>) {
        while !*closing.borrow() {
            let desk = tokio::select! {
                desk = front_end.lead(is_mirrored) => desk,
                _ = closing.changed() => None,
            };
            let Some(desk) = desk else { return };
            tokio::select! {
                _ = self.lead(&desk, &mut closing) => {}
                () = desk.ended() => {}
            }
        }
    }

    /// Each term begins by listing everything. Its watches and requests end with it.
    async fn lead(&self, desk: &Desk, closing: &mut watch::Receiver<bool>) -> Option<()> {
        let ((sender, mut inputs), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
        for kind in Kind::ALL {
            tasks.spawn(api::follow(self.api.clone(), kind, sender.clone()));
        }
        let writer = Writer::new(self.api.clone(), desk.clone(), sender);
        let (mut controller, mut batch) = (Box::new(Controller::new(self.scheduler_names.clone())), Vec::new());
        loop {
            let (is_ready, wake) = (controller.has_listed_all(), controller.next_wake());
            if !is_ready || wake > std::time::Instant::now() {
                tokio::select! {
                    _ = inputs.recv_many(&mut batch, BATCH) => {}
                    () = desk.news(), if is_ready => {}
                    () = sleep_until(wake.into()), if is_ready => {}
                    Ok(()) = closing.changed() => {}
                }
            }
            batch.extend(std::iter::from_fn(|| inputs.try_recv().ok()).take(BATCH));
            batch.drain(..).for_each(|input| controller.take(input));
            if *closing.borrow() && controller.close() {
                return None;
            }
            if controller.has_listed_all() {
                for action in controller.think() {
                    tasks.spawn(writer.clone().carry_out(action));
                }
                controller = desk.work(controller, |controller, core| controller.step(core)).await.ok()?;
            }
            while let Some(ended) = tasks.try_join_next() {
                // What it was to bring would never come, so the term's work begins anew.
                ended.inspect_err(|fault| tracing::error!("internal fault: {fault}")).ok()?;
            }
        }
    }
}

pub struct Running {
    scheduling: JoinHandle<()>,
    campaign: JoinHandle<()>,
    closing: watch::Sender<bool>,
    lease: Arc<Lease>,
    identity: String,
}

impl Running {
    /// Resolves if no more pods will be scheduled.
    pub async fn failed(&mut self) -> anyhow::Error {
        _ = (&mut self.scheduling).await;
        anyhow::anyhow!("the scheduling of pods has stopped")
    }

    /// Finishes the bindings that are under way, and then hands over to a standby.
    pub async fn stop(mut self) {
        _ = self.closing.send(true);
        let is_done = self.scheduling.is_finished() || timeout(CLOSING_PATIENCE, &mut self.scheduling).await.is_ok();
        self.scheduling.abort();
        self.campaign.abort();
        if is_done {
            _ = timeout(CLOSING_PATIENCE, self.lease.resign(&self.identity)).await;
        }
    }
}
