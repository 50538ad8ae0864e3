//! The agent within `stook serve --agent`. It reaches the server as any other does.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use anyhow::Context;
use clap::{ArgAction, builder::BoolishValueParser};
use stook_agent::{Reports, ranks::Runner};
use stook_api::v1;
use stook_client::{Client, Options};
use stook_server::{Config, access::setup};
use stook_store::Location;

use super::{agent::watch_machine, keeper::JobFlags};
use crate::{
    connection::Connection,
    exit::bad_input,
    flags::{self, Pairs},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Jobs")]
pub struct OwnAgent {
    /// Also be this machine's agent, and run jobs on it
    #[arg(long, env = "STOOK_AGENT", action = ArgAction::SetTrue, value_parser = BoolishValueParser::new())]
    agent: bool,
    /// Resources of this machine to add, or to report in place of detected ones, such as CPU=8
    #[arg(long, value_name = "NAME=AMOUNT,...", value_parser = flags::pairs)]
    resources: Vec<Pairs>,
    #[command(flatten)]
    jobs: JobFlags,
}

pub struct Prepared {
    runner: Runner,
    reports: Reports,
    options: Options,
}

impl OwnAgent {
    /// `None` without `--agent`.
    pub async fn prepare(
        self,
        server: &Config,
        access_dir: Option<&Path>,
        flags: &Connection,
    ) -> anyhow::Result<Option<Prepared>> {
        if !self.agent {
            return Ok(None);
        }
        if !matches!(server.store, Location::Folder(_)) {
            return Err(bad_input(
                "with etcd another server may lead; run `stook agent --run-jobs` in place of --agent",
            ));
        }
        // Never from the environment, which is likely to name an admin's token.
        let file = |needed: bool, given: &Option<_>, name, flag| match given
            .clone()
            .or(access_dir.map(|dir| dir.join(name)))
        {
            None if needed => Err(bad_input(format!("--agent needs {flag}, or --access-dir"))),
            file => Ok(file.filter(|_| needed)),
        };
        let options = Options {
            token_file: file(
                server.security.credentials.is_some(),
                &flags.token_file,
                setup::AGENT_TOKEN,
                "--token-file",
            )?,
            ca_file: file(server.security.tls.is_some(), &flags.ca_file, setup::CA_CERTIFICATE, "--ca-file")?,
            ..Options::new("")
        };
        // Where only this machine can join, ranks need not count on its name resolving.
        let address = if server.listen.ip().is_loopback() { Ipv4Addr::LOCALHOST.to_string() } else { String::new() };
        let stated = v1::NodeReport {
            name: variable("STOOK_NODE").map_or_else(stook_agent::host_name, Ok)?,
            address: variable("STOOK_NODE_ADDRESS").unwrap_or(address),
            r#type: variable("STOOK_NODE_TYPE").unwrap_or_default(),
            resources: flags::merged(self.resources).context("--resources")?,
            ..v1::NodeReport::default()
        };
        let reports = watch_machine(stated, false)?;
        Ok(Some(Prepared { runner: self.jobs.open(&options).await?, reports, options }))
    }
}

impl Prepared {
    /// Returns only if the agent cannot go on.
    pub async fn serve(self, mut server: SocketAddr) -> anyhow::Error {
        if server.ip().is_unspecified() {
            server.set_ip(if server.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let client = Client::new(&Options { servers: server.to_string(), ..self.options });
        let Err(error) = async { self.runner.serve(client?, self.reports).await }.await;
        anyhow::Error::new(error).context("the server's own agent cannot go on")
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
