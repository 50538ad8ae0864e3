//! `stook serve`.

mod settings;

use std::pin::pin;

pub use settings::Args;
use stook_kube::Kubernetes;
use stook_server::{Config, Server};
use tokio::signal::unix::{SignalKind, signal};

use super::{Global, own_agent::Prepared};
use crate::exit::{self, Outcome};

pub fn run(args: Args, global: &Global) -> Outcome {
    args.logging.start();
    let (own_agent, access_dir) = (args.own_agent.clone(), args.access.access_dir.clone());
    let kubernetes = args.kubernetes.clone();
    let mut config = args.into_config()?;
    // Each agent holds a connection, and the usual soft limit is 1,024 files. No caller may take them all.
    if let Ok(files) = rlimit::increase_nofile_limit(u64::MAX) {
        config.max_connections_per_caller = config.max_connections_per_caller.min((files / 4 * 3) as usize);
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.spawn(crate::memory::keep_returning());
    let outcome = runtime.block_on(async {
        let agent = own_agent.prepare(&config, access_dir.as_deref(), &global.connection).await?;
        let kubernetes = kubernetes.find(&mut config).await?;
        serve(config, agent, kubernetes).await
    });
    runtime.shutdown_background();
    outcome.map(|()| exit::DONE)
}

async fn serve(config: Config, agent: Option<Prepared>, kubernetes: Option<Kubernetes>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = pin!(async {
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
        }
    });
    let advertise = config.store_options.advertise.clone();
    // The start lasts for as long as a full disk keeps the store from opening.
    let server = tokio::select! {
        server = Server::start_with(config, kubernetes.as_ref().map(Kubernetes::election)) => server?,
        () = &mut stop => return Ok(()),
    };
    let mut pods = match kubernetes {
        Some(kubernetes) => Some(kubernetes.run(&server, &stook_agent::host_name()?, advertise)),
        None => None,
    };
    let outcome = tokio::select! {
        biased;
        () = stop => Ok(()),
        () = server.failed() => Ok(()),
        Some(error) = async { Some(agent?.serve(server.address()).await) } => Err(error),
        Some(error) = async { Some(pods.as_mut()?.failed().await) } => Err(error),
    };
    if let Some(pods) = pods {
        pods.stop().await;
    }
    server.stop().await.and(outcome)
}
