//! `stook agent`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::{ArgAction, builder::BoolishValueParser};
use stook_agent::{DetectionError, Machine, Reports};
use stook_api::v1;
use stook_core::Resource;
use tokio::signal::unix::{SignalKind, signal};

use super::{Global, keeper::JobFlags};
use crate::{
    exit::{self, Outcome},
    files,
    flags::{self, Pairs},
    logging::Logging,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  stook agent --server head:7460 --label zone=a,rack=r1
  stook agent --run-jobs --work-dir /var/lib/stook-jobs
  stook agent --resources CPU=60,rdma=4 --type a100-node
  stook agent --cluster examples/cluster.yaml")]
pub struct Args {
    /// The node's name [default: the host name]
    #[arg(long, env = "STOOK_NODE")]
    name: Option<String>,
    /// The node's type, by which `stook status` counts it [default: node]
    #[arg(long = "type", id = "type", env = "STOOK_NODE_TYPE", value_name = "TYPE")]
    node_type: Option<String>,
    /// The address at which jobs on other nodes reach this one [default: its name]
    #[arg(long, env = "STOOK_NODE_ADDRESS", value_name = "HOST")]
    address: Option<String>,
    /// Resources to add, or to report in place of detected ones, such as CPU=8,memory=64GiB
    #[arg(long, value_name = "NAME=AMOUNT,...", value_parser = flags::pairs)]
    resources: Vec<Pairs>,
    /// Labels for selectors and topology rules, such as zone=a
    #[arg(long, alias = "labels", value_name = "KEY=VALUE,...", value_parser = flags::pairs)]
    label: Vec<Pairs>,
    /// Ignore the agent's own cgroup limits, as when it runs in a container and speaks for the host
    #[arg(long)]
    whole_machine: bool,
    /// Report the nodes in this file instead of this machine, and follow changes to it
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// Run jobs on this machine
    #[arg(long, env = "STOOK_RUN_JOBS", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    run_jobs: bool,
    /// A YAML file that gives these flags their defaults
    #[arg(long, env = "STOOK_AGENT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    jobs: JobFlags,
    #[command(flatten)]
    logging: Logging,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    args.logging.start();
    global.connection.run(async |client| {
        let reports = match args.cluster.clone() {
            Some(path) => follow_cluster(&args, path)?,
            None => watch_machine(stated(&args)?, args.whole_machine)?,
        };
        let runner = if args.run_jobs { Some(args.jobs.open(&global.connection.options()).await?) } else { None };
        let agent = async {
            match runner {
                Some(runner) => runner.serve(client, reports).await,
                None => stook_agent::report(client, reports).await,
            }
        };
        tokio::spawn(crate::memory::keep_returning());
        // A container's first process ignores any signal that it does not catch.
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            Err(error) = agent => Err(error.into()),
            _ = terminate.recv() => Ok(exit::DONE),
            _ = interrupt.recv() => Ok(exit::DONE),
        }
    })
}

fn follow_cluster(args: &Args, path: PathBuf) -> anyhow::Result<Reports> {
    // The machine's name, type and address may stand in the environment for other commands' sake.
    let is_own = |value: &Option<String>, variable| value.is_some() && *value != std::env::var(variable).ok();
    let machine_flags = [
        ("--name", is_own(&args.name, "STOOK_NODE")),
        ("--type", is_own(&args.node_type, "STOOK_NODE_TYPE")),
        ("--address", is_own(&args.address, "STOOK_NODE_ADDRESS")),
        ("--resources", !args.resources.is_empty()),
        ("--label", !args.label.is_empty()),
        ("--whole-machine", args.whole_machine),
        ("--run-jobs", args.run_jobs),
    ];
    if let Some((flag, _)) = machine_flags.iter().find(|(_, given)| *given) {
        return Err(exit::bad_input(format!("{flag} describes this machine; with --cluster, the file has the nodes")));
    }
    stook_agent::follow_file(path, |path| Ok(files::cluster(path)?.wire_reports()))
}

fn stated(args: &Args) -> anyhow::Result<v1::NodeReport> {
    Ok(v1::NodeReport {
        name: args.name.clone().map_or_else(stook_agent::host_name, Ok)?,
        r#type: args.node_type.clone().unwrap_or_default(),
        address: args.address.clone().unwrap_or_default(),
        resources: flags::merged(args.resources.clone()).context("--resources")?,
        labels: flags::merged(args.label.clone()).context("--label")?,
        ..v1::NodeReport::default()
    })
}

pub(super) fn watch_machine(mut stated: v1::NodeReport, whole_machine: bool) -> anyhow::Result<Reports> {
    let checked = stook_wire::parse::node_report(&stated)?;
    let mut gpu_entry = stated.resources.extract_if(.., |name, _| Resource::parse(name) == Ok(Resource::Gpu));
    let gpu_count = gpu_entry.next().map(|_| checked.gpu_count());

    let reports = Machine { stated, gpu_count, whole_machine }.watch().map_err(|error| {
        let flag = if matches!(error, DetectionError::Gpus(_)) { "GPU=0" } else { "CPU=N,memory=SIZE" };
        anyhow!("{error}; to run without this detection, pass --resources {flag}")
    })?;
    let detected = stook_wire::parse::node_report(&reports.borrow()[0])?;
    tracing::info!("node {} has {}", detected.name, detected.resources);
    Ok(reports)
}
