//! The command tree. Each command has a module with its `Args` and its `run`.

mod access;
mod agent;
mod backup;
mod bench;
mod completions;
mod demand;
mod events;
mod exec;
mod export;
mod group;
mod import;
mod keeper;
mod kubernetes;
mod lease;
mod logs;
mod namespace;
mod node;
mod own_agent;
mod plan;
mod run;
mod serve;
mod share;
mod simulate;
mod status;
mod usage;

use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches};

use crate::{
    connection::Connection,
    exit::{Outcome, bad_input},
    files,
    output::{Asked, Format},
};

const AFTER_HELP: &str = "\
Examples:
  stook serve
  stook agent --cluster examples/cluster.yaml
  stook group create --name train --bundle CPU=8,GPU=1 --count 16 --wait 30s
  stook run --bundle GPU=1 -- python train.py
  stook status

Exit status: 0 done, 1 failed, 2 bad input, 3 not placed.";

/// A placement-group scheduler for GPU clusters
#[derive(clap::Parser)]
#[command(name = "stook", version, max_term_width = 100, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// The flags that may stand anywhere on the command line.
#[derive(Debug, Clone, clap::Args)]
pub struct Global {
    /// text for people, or json for programs
    #[arg(
        long = "output",
        short = 'o',
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    #[arg(display_order = 900, hide_possible_values = true)]
    pub asked: Asked,
    #[arg(skip)]
    pub output: Format,
    #[command(flatten)]
    pub connection: Connection,
}

// Only the flags of the command that is named get built, since every start of a client would pay for all.
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[allow(clippy::large_enum_variant, reason = "there is one, for the life of the process")]
enum Command {
    /// Run the scheduler
    Serve(serve::Args),
    /// Report this machine, or the nodes in a file, to the server
    Agent(agent::Args),
    /// Hold the processes of a node's jobs, so that they outlive its agent
    Keeper(keeper::Args),
    /// Show the cluster at a glance
    Status(status::Args),
    /// Run a command as a job on the cluster, and see it through
    Run(run::Args),
    /// Print a job's output
    Logs(logs::Args),
    /// Create, inspect and remove placement groups
    #[command(subcommand)]
    Group(group::Command),
    /// Run a command on this machine under a lease
    Exec(exec::Args),
    /// List and revoke leases
    #[command(subcommand)]
    Lease(lease::Command),
    /// Say whether and where a group would fit, and reserve nothing
    Plan(plan::Args),
    /// Replay a workload in virtual time, without a server
    Simulate(simulate::Args),
    /// Inspect, drain and forget nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Set quotas, guarantees, weights and highest priorities
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Show what each namespace is guaranteed, holds, borrows and waits for
    Share(share::Args),
    /// Show the hours that were reserved and used, by namespace, owner, label or GPU model
    Usage(usage::Args),
    /// Show the record of placements, removals, losses and evictions
    Events(events::Args),
    /// Show what an autoscaler would add or remove, and set a constraint
    Demand(demand::Args),
    /// Set up TLS and credentials
    Access(access::Args),
    /// Copy the stored state to a file
    Backup(backup::BackupArgs),
    /// Fill an empty store from a backup
    Restore(backup::RestoreArgs),
    /// Measure a durable server of its own through gRPC
    Bench(bench::Args),
    /// Make a cluster file from the nodes of Kubernetes, Ray or Slurm, or a workload from a job history
    Import(import::Args),
    /// Write a server's nodes and recent groups as files for `plan` and `simulate`
    Export(export::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// These reach no server that the caller chooses, so their help leaves the connection's flags out.
const UNCONNECTED: [&str; 6] = ["serve", "keeper", "simulate", "bench", "import", "completions"];

impl Cli {
    fn tree() -> clap::Command {
        let connection = Connection::augment_args(clap::Command::default());
        let hidden = || connection.get_arguments().map(|flag| flag.clone().hide(true));
        Self::command().mut_subcommands(|command| {
            if UNCONNECTED.contains(&command.get_name()) { command.args(hidden()) } else { command }
        })
    }

    /// Exits by itself on `--help` and on a usage error.
    pub fn from_arguments() -> anyhow::Result<Self> {
        let mut matches = Self::tree().get_matches();
        if let Some(name) = matches.subcommand_name().filter(|name| UNCONNECTED.contains(name))
            && matches.contains_id("server")
        {
            return Err(bad_input(format!("`stook {name}` is no client of a server, and takes no --server")));
        }
        if let Some((name, flags)) = matches.subcommand()
            && let Ok(Some(path)) = flags.try_get_one::<PathBuf>(files::SETTINGS_FLAG)
            && let Some(command) = Self::tree().find_subcommand(name)
        {
            let add_flags = if name == "serve" { serve::Args::augment_args } else { agent::Args::augment_args };
            let command = add_flags(command.clone().defer(std::convert::identity));
            // The connection's flags are global, and so not yet the command's own.
            let missing = Connection::flags().into_iter().filter(|_| !UNCONNECTED.contains(&name));
            let with_settings = files::apply_settings(path, command.args(missing))?;
            matches = Self::tree().mut_subcommand(name, |_| with_settings).get_matches();
        }
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        cli.global.output = match cli.global.asked {
            Asked::Json => Format::Json,
            Asked::Csv if !matches!(cli.command, Command::Usage(_)) => {
                return Err(bad_input("--output: only `stook usage` writes csv; this command has text and json"));
            }
            Asked::Text | Asked::Csv => Format::Text,
        };
        Ok(cli)
    }

    pub fn run(self) -> Outcome {
        let global = &self.global;
        match self.command {
            Command::Serve(args) => serve::run(args, global),
            Command::Agent(args) => agent::run(args, global),
            Command::Keeper(args) => keeper::run(args),
            Command::Status(args) => status::run(args, global),
            Command::Run(args) => run::run(args, global),
            Command::Logs(args) => logs::run(args, global),
            Command::Group(command) => group::run(command, global),
            Command::Plan(args) => plan::run(args, global),
            Command::Simulate(args) => simulate::run(args, global),
            Command::Node(command) => node::run(command, global),
            Command::Namespace(command) => namespace::run(command, global),
            Command::Share(args) => share::run(args, global),
            Command::Usage(args) => usage::run(args, global),
            Command::Events(args) => events::run(args, global),
            Command::Demand(args) => demand::run(args, global),
            Command::Exec(args) => exec::run(args, global),
            Command::Lease(command) => lease::run(command, global),
            Command::Access(args) => access::run(args, global),
            Command::Backup(args) => backup::backup(args, global),
            Command::Restore(args) => backup::restore(args, global),
            Command::Bench(args) => bench::run(args, global),
            Command::Import(args) => import::run(args, global),
            Command::Export(args) => export::run(args, global),
            Command::Completions(args) => completions::run(args),
        }
    }
}
