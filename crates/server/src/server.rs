//! Starts and stops a whole server.

use std::{net::SocketAddr, sync::Arc, thread, time::Duration};

use anyhow::Context;
use hyper_util::service::TowerToHyperService;
use stook_store::Store;
use tokio::{sync::oneshot, task::spawn_blocking};
use tracing::{error, info, warn};

use crate::{
    Config, Election, FrontEnd,
    access::{Door, Keyring, LocalUsers},
    grpc::{Api, Gate},
    http,
    net::{Certificate, Listener, Port},
    run::{Role, Supervisor},
    tasks::Tasks,
};

/// How often the certificate and the credentials are read again.
const RELOAD_PERIOD: Duration = Duration::from_secs(1);
/// How long clients get to take their last answers.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(1);

/// A running server. Dropping it stops it too, but does not wait.
pub struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    supervisor: Arc<Supervisor>,
    leading: oneshot::Receiver<anyhow::Result<()>>,
    tasks: Tasks,
}

impl Server {
    /// With a data folder, returns once the server answers. With etcd it may stand by.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        Self::start_with(config, None).await
    }

    /// With an `election`, it stands by until it has won.
    pub async fn start_with(mut config: Config, election: Option<Arc<dyn Election>>) -> anyhow::Result<Self> {
        config.validate()?;
        let certificate = config.security.tls.clone().map(Certificate::open).transpose()?.map(Arc::new);
        let keyring = config.security.credentials.clone().map(Keyring::open).transpose()?.map(Arc::new);
        let grpc = Listener::bind(config.listen, Port::GRPC)?;
        let pages = config.http.map(|address| Listener::bind(address, Port::HTTP)).transpose()?;
        let (address, http_address) = (grpc.address, pages.as_ref().map(|pages| pages.address));
        let door = match &keyring {
            Some(keyring) => Door::Tokens(keyring.clone()),
            None => Door::Local(LocalUsers::new(address, config.security.insecure)?.into()),
        };
        if config.store_options.advertise.is_empty() && !address.ip().is_unspecified() {
            config.store_options.advertise = address.to_string();
        }
        let (location, options) = (config.store.clone(), config.store_options.clone());
        let store = spawn_blocking(move || Store::open(&location, options)).await??;

        let supervisor = Arc::new(Supervisor::new(store.into(), config.clone(), election));
        let (api, tasks) = (Api::new(supervisor.clone(), &config), Tasks::default());
        let gate = Gate::new(api.clone(), &tasks)?;
        let ((ended, leading), leader) = (oneshot::channel(), supervisor.clone());
        thread::Builder::new().name("commit".into()).spawn(move || ended.send(leader.run()))?;
        tasks.spawn(grpc.serve(gate, door.clone(), certificate.clone(), tasks.clone()));
        if let Some(pages) = pages {
            let router = TowerToHyperService::new(http::router(api, pages.address));
            tasks.spawn(pages.serve(router, door, certificate.clone(), tasks.clone()));
        }
        if let Some(certificate) = certificate {
            tasks.spawn(follow(move || certificate.reload(), tasks.clone()));
        }
        if let Some(keyring) = keyring {
            tasks.spawn(follow(move || keyring.reload(), tasks.clone()));
        }

        let server = Self { address, http_address, supervisor, leading, tasks };
        if server.supervisor.is_alone() {
            let mut role = server.supervisor.role();
            if role.wait_for(|role| !matches!(role, Role::Loading)).await.is_ok_and(|role| role.is_stopped()) {
                return server.stop().await.and_then(|()| None.context("the server stopped"));
            }
        }
        server.announce(&config);
        Ok(server)
    }

    fn announce(&self, config: &Config) {
        let scheme = if config.security.tls.is_some() { "https" } else { "http" };
        let pages = self.http_address.map(|address| format!(", dashboard on {scheme}://{address}")).unwrap_or_default();
        info!("listening on {}{pages}", self.address);
        for (_, address) in config.exposed() {
            let lack = if config.security.credentials.is_some() { "TLS" } else { "credentials" };
            warn!("other machines can reach {address} without {lack}, as --insecure allows");
        }
    }

    /// Where gRPC is served.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    pub fn front_end(&self) -> FrontEnd {
        FrontEnd(self.supervisor.clone())
    }

    /// Resolves if the server cannot go on. `stop` then says why.
    pub async fn failed(&self) {
        _ = self.supervisor.role().wait_for(Role::is_stopped).await;
    }

    /// Finishes and answers the calls that were accepted, and gives up the store.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.supervisor.stop();
        let outcome = (&mut self.leading).await;
        self.tasks.finish(SHUTDOWN_PATIENCE).await;
        outcome?
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.supervisor.stop();
        self.tasks.abort();
    }
}

/// Reads a file again and again. A fault is logged once it has lasted, as a certificate and its key change one by one.
async fn follow(reload: impl Fn() -> anyhow::Result<()> + Clone + Send + 'static, tasks: Tasks) {
    let mut failures = 0_u64;
    while tasks.stopping.run_until_cancelled(tokio::time::sleep(RELOAD_PERIOD)).await.is_some() {
        let Ok(Err(fault)) = spawn_blocking(reload.clone()).await else {
            failures = 0;
            continue;
        };
        failures += 1;
        if failures % 600 == 2 {
            error!("{fault:#}; the last good version stays in force");
        }
    }
}
