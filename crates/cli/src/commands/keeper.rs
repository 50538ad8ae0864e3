//! `stook keeper`, and the flags of the agents that use one.

use std::{
    env,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use anyhow::Context;
use clap::{ArgAction, builder::BoolishValueParser};
use stook_agent::ranks::{self, Allowance, CgroupChoice, LogLimits, Runner};
use stook_api::v1;
use stook_client::Options;
use stook_core::{Amount, ONE, Resource};

use crate::{
    exit::{self, Outcome},
    flags,
};

#[derive(clap::Args)]
#[command(after_help = "\
An agent with --run-jobs starts its own keeper. Start one yourself only to give it a service of its
own, and pass that agent --external-keeper. It exits once its agent has left and no job runs.

Example:
  stook keeper --work-dir /var/lib/stook-jobs")]
pub struct Args {
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, clap::Args)]
struct Place {
    /// The folder for the state and logs of jobs
    #[arg(long, env = "STOOK_WORK_DIR", value_name = "FOLDER", default_value = "stook-work")]
    work_dir: PathBuf,
    /// A delegated cgroup v2 folder to put jobs under, `auto` for the keeper's own, or `off`
    #[arg(long, env = "STOOK_CGROUP", value_name = "FOLDER", default_value = "auto")]
    cgroup: PathBuf,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Jobs")]
pub struct JobFlags {
    #[command(flatten)]
    place: Place,
    /// Start no keeper, and wait for a `stook keeper` with the same --work-dir
    #[arg(long, env = "STOOK_EXTERNAL_KEEPER", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    external_keeper: bool,
    /// The most output that this node keeps of one job
    #[arg(long, env = "STOOK_JOB_LOG_SIZE", value_name = "SIZE", default_value = "64MiB", value_parser = log_size)]
    job_log_size: u64,
    /// The most output that it keeps of all jobs
    #[arg(long, env = "STOOK_NODE_LOG_SIZE", value_name = "SIZE", default_value = "4GiB", value_parser = log_size)]
    node_log_size: u64,
    /// How long it keeps a job's output after the job has ended
    #[arg(long, env = "STOOK_KEEP_LOGS_FOR", value_name = "TIME", default_value = "7d", value_parser = flags::duration)]
    keep_logs_for: Duration,
}

pub fn run(args: Args) -> Outcome {
    let Place { work_dir, cgroup } = args.place;
    let cgroups = match cgroup.to_str() {
        Some("auto") => CgroupChoice::Auto,
        Some("off") => CgroupChoice::Off,
        _ => CgroupChoice::Under(cgroup),
    };
    ranks::keep(&work_dir, &cgroups)?;
    Ok(exit::DONE)
}

impl JobFlags {
    /// `connection` is how the agent reaches its server.
    pub async fn open(self, connection: &Options) -> anyhow::Result<Runner> {
        if let Some(file) = &connection.token_file
            && file.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0)
        {
            let file = file.display();
            return Err(exit::bad_input(format!(
                "any job could read the agent's token in {file}; run `chmod o-r {file}`"
            )));
        }
        let Place { work_dir, cgroup } = self.place;
        let place = format!("cannot run jobs in {} (--work-dir)", work_dir.display());
        let folder = work_dir.clone();
        let keeper = move || {
            // This path still leads to the program after an upgrade has replaced its file.
            let mut keeper = Command::new("/proc/self/exe");
            keeper.arg0(env::args_os().next().unwrap_or_default());
            keeper.args(["keeper", "--work-dir"]).arg(&folder).arg("--cgroup").arg(&cgroup);
            keeper
        };
        let keep_millis = self.keep_logs_for.as_millis() as u64;
        let settings = ranks::Settings {
            work_dir,
            log_limits: LogLimits { job_bytes: self.job_log_size, node_bytes: self.node_log_size, keep_millis },
            keeper: if self.external_keeper { None } else { Some(Box::new(keeper)) },
            tls: connection.ca_file.is_some(),
            allowance,
        };
        Runner::open(settings).await.context(place)
    }
}

fn allowance(lease: &v1::Lease) -> Allowance {
    let amount = |resource: Resource| {
        let text = lease.resources.get(resource.name());
        text.and_then(|text| Amount::parse(text, &resource).ok()).map_or(0, |amount| amount.0.unsigned_abs())
    };
    Allowance {
        millicpus: amount(Resource::Cpu).div_ceil(ONE.unsigned_abs() / 1000),
        memory_bytes: amount(Resource::Memory) / ONE.unsigned_abs(),
    }
}

fn log_size(text: &str) -> anyhow::Result<u64> {
    let bytes = (Amount::parse(text, &Resource::Memory)?.0 / ONE).unsigned_abs();
    anyhow::ensure!(bytes >= 1 << 20, "write a size of 1MiB or more");
    Ok(bytes)
}
