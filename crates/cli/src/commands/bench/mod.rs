//! `stook bench`: starts a real server as a child process, and loads it as clients would.

mod busy;
mod load;
mod report;
mod scene;
mod server;

use std::{path::PathBuf, sync::Arc, thread, time::Duration};

use anyhow::bail;
use clap::value_parser;
use stook_core::{Invalid, PlacementPolicy, Settings, limits};
use stook_store::{Etcd, Location};
use tokio::signal::unix::{SignalKind, signal};

use self::{load::Load, report::Report, scene::Scene, server::Server};
use super::Global;
use crate::{
    exit::{DONE, Outcome},
    files,
    flags::{self, Pairs},
    progress,
    request::LayoutFlags,
};

#[derive(clap::Args)]
#[command(after_help = "\
A cycle is one group created, placed and removed, with each step on disk before its answer. The
command fails if any group was not placed. The store goes under TMPDIR; put that on the disk to test.

Examples:
  stook bench --bundles 8
  stook bench --nodes 10000 --bundles 8 --within rack --fill 90 --waiting 100000
  stook bench --nodes 10000 --busy
  stook bench --cluster examples/cluster.yaml --workload examples/workload.jsonl --concurrency 1")]
pub struct Args {
    /// Up to 8 nodes have 64 CPU each; a larger cluster has mixed shapes, loads, racks and zones
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=limits::NODES as i64))]
    nodes: u32,
    /// Bundles in each group
    #[arg(long, value_name = "K", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=limits::BUNDLES_PER_GROUP as i64))]
    bundles: u32,
    /// How long the load lasts
    #[arg(long, value_name = "S", default_value = "5", value_parser = flags::duration)]
    seconds: Duration,
    /// Callers at once [default: 256, or fewer if their groups would crowd the cluster]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    concurrency: Option<u32>,
    /// Create and remove this many groups in each call, with the batch forms
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    batch: Option<u32>,
    /// Take the nodes from this file
    #[arg(long, value_name = "FILE", conflicts_with = "nodes")]
    cluster: Option<PathBuf>,
    /// First reserve this much of the cluster's GPU, or of its CPU if the groups ask for no GPU
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u32).range(0..=100))]
    fill: Option<u32>,
    /// First queue this many groups that cannot be placed, in up to 1,000 shapes
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=990_000))]
    waiting: u32,
    /// Time one caller and a restart on a full GPU cluster, with a group waiting for each node
    #[arg(long, conflicts_with_all = ["concurrency", "batch", "cluster", "fill", "waiting", "workload"])]
    busy: bool,
    /// Spread the groups over this many namespaces, with mixed weights and half of the cluster's CPU guaranteed
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::NAMESPACES as i64))]
    namespaces: Option<u32>,
    /// look-ahead or best-fit
    #[arg(long, default_value = "look-ahead", value_parser = flags::policy)]
    policy: PlacementPolicy,
    /// Store in this etcd, under a new prefix
    #[arg(long, value_name = "etcd://HOST:PORT", value_parser = etcd)]
    store: Option<Etcd>,
    #[command(flatten)]
    groups: Groups,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The groups")]
struct Groups {
    /// Take the groups from this workload's `create` lines, in turn, without their names and times
    #[arg(long, value_name = "FILE", conflicts_with_all = ["bundles", "resources", "selector"])]
    workload: Option<PathBuf>,
    /// What each bundle asks for
    #[arg(long, default_value = "CPU=0.05", value_parser = flags::pairs)]
    resources: Pairs,
    /// Rules on node labels for each bundle
    #[arg(long, value_name = "RULES", value_parser = flags::pairs)]
    selector: Option<Pairs>,
    #[command(flatten)]
    layout: LayoutFlags,
}

fn etcd(text: &str) -> Result<Etcd, Invalid> {
    match text.parse().map_err(Invalid::new)? {
        Location::Etcd(etcd) => Ok(etcd),
        Location::Folder(_) => Err(Invalid::new("give etcd://HOST:PORT; to test a disk, set TMPDIR")),
    }
}

pub fn run(args: Args, global: &Global) -> Outcome {
    files::at_most_one_standard_input([args.cluster.as_deref(), args.groups.workload.as_deref()])?;
    let scene = Scene::new(&args)?;
    // The callers get half of the cores, and the server competes for all of them.
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get() / 2).max(1);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // Leaving by an error stops the server and removes its folder.
        tokio::select! {
            measured = measure(&args, global, scene, threads) => measured,
            _ = terminate.recv() => bail!("stopped by SIGTERM"),
            _ = interrupt.recv() => bail!("interrupted"),
        }
    })?;
    Ok(DONE)
}

async fn measure(args: &Args, global: &Global, scene: Scene, connections: usize) -> anyhow::Result<()> {
    let spinner = progress::spinner("Setting up the cluster");
    let hold_after = if args.busy { busy::HOLD_AFTER } else { Settings::default().hold_after };
    let mut server = Server::start(args.policy, hold_after, args.store.as_ref()).await?;
    let (_nodes, reports) = tokio::sync::watch::channel(scene.nodes.clone());
    let agent = tokio::spawn(stook_agent::report(server.client()?, reports));
    let measured = async {
        let client = server.client()?;
        scene.set_up(&client, args).await?;
        drop(spinner);
        let alone = Load { clients: vec![client.clone()], callers: 1, batch: None, mix: Arc::clone(&scene.mix) };
        if args.busy {
            let report = busy::measure(&mut server, &alone, args.nodes, args.seconds).await?;
            return global.output.show(&report, busy::Report::text);
        }
        let load = Load {
            clients: (0..connections).map(|_| server.client()).collect::<Result<_, _>>()?,
            callers: args.concurrency.unwrap_or(scene.roomy_concurrency(&client.status().await?, args.batch)),
            batch: args.batch,
            ..alone.clone()
        };
        let before = server.footprint();
        load.run("Warming up", args.seconds / 10).await?;
        let cpu_before = server.footprint().cpu;
        let loaded = load.run("Under load", args.seconds).await?;
        let after = server.footprint();
        let alone = alone.run("One at a time", args.seconds / 4).await?;
        let report = Report {
            cycles_per_s: loaded.cycles as f64 / loaded.elapsed.as_secs_f64(),
            cycles: loaded.cycles,
            seconds: loaded.elapsed.as_secs_f64(),
            setting: scene.setting(args, load.callers),
            under_load: (&loaded.latency).into(),
            one_at_a_time: (&alone.latency).into(),
            server_cpu_us_per_cycle: after.cpu.saturating_sub(cpu_before).as_secs_f64() * 1e6 / loaded.cycles as f64,
            server_memory_mib_before: before.memory_mib,
            server_memory_mib_after: after.memory_mib,
        };
        global.output.show(&report, Report::text)
    };
    let outcome = tokio::select! {
        outcome = measured => outcome,
        stopped = agent => {
            let Err(error) = stopped?;
            Err(anyhow::Error::new(error).context("the nodes could not be reported"))
        }
    };
    server.check_alive()?;
    outcome
}
