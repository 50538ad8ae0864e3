//! `stook demand`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Serialize;
use stook_api::v1;
use stook_core::{excerpt, nearest};

use super::Global;
use crate::{
    exit::{DONE, Outcome, bad_input},
    files,
    flags::{self, Pairs},
    render::demand as render,
    request::BundleFlags,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stook demand --node-types examples/node-types.yaml --idle-for 10m
  stook demand request --bundle CPU=8,GPU=1 --count 16
  stook demand announce a100=2 --node-types examples/node-types.yaml")]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    /// Say how many nodes of each type in this file would place the demand
    #[arg(long, value_name = "FILE")]
    node_types: Option<PathBuf>,
    /// Offer only nodes that have been idle this long for removal
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::duration)]
    idle_for: Duration,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Ask that the cluster stay large enough for these bundles, in place of any earlier request
    #[command(mut_arg("bundle", |flag| flag.required(true)))]
    Request(BundleFlags),
    /// Withdraw that request
    Clear,
    /// Say which nodes are on their way; the list stands for a minute
    Announce {
        /// How many of each type [default: none]
        #[arg(value_name = "TYPE=COUNT", value_parser = flags::pairs, requires = "node_types")]
        counts: Vec<Pairs>,
        /// The file that describes the types
        #[arg(long, value_name = "FILE")]
        node_types: Option<PathBuf>,
    },
}

#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    demand: v1::GetDemandResponse,
    removable: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    global.connection.run(async |client| {
        let types = node_types(args.node_types.as_deref())?;
        match args.change {
            Some(Change::Request(flags)) => {
                let bundles = flags.into_bundles()?;
                stook_wire::parse::bundles(&bundles)?;
                client.request_resources(bundles).await?;
            }
            Some(Change::Clear) => client.request_resources(Vec::new()).await?,
            Some(Change::Announce { counts, node_types: file }) => {
                client.announce_pending_nodes(pending(flags::merged(counts)?, &node_types(file.as_deref())?)?).await?;
            }
            None => {}
        }
        let demand = client.get_demand(types.clone()).await?;
        let removable = client.list_removable_nodes_given(args.idle_for, types).await?;
        global.output.show(&Overview { demand, removable }, |all| {
            render::overview(&all.demand, args.node_types.is_some(), &all.removable)
        })?;
        Ok(DONE)
    })
}

fn node_types(file: Option<&Path>) -> anyhow::Result<Vec<v1::NodeType>> {
    file.map_or(Ok(Vec::new()), files::node_types)
}

fn pending(counts: Pairs, types: &[v1::NodeType]) -> anyhow::Result<Vec<v1::PendingNodes>> {
    let batch = |(name, count): (String, String)| {
        let Some(known) = types.iter().find(|known| known.name == name) else {
            let nearest = nearest(&name, types.iter().map(|known| &*known.name)).unwrap_or_default();
            return Err(bad_input(format!(
                "the file has no node type `{}`; the nearest is `{nearest}`",
                excerpt(&name)
            )));
        };
        let count = count.parse().map_err(|_| bad_input(format!("{name}: `{}` is not a count", excerpt(&count))))?;
        Ok(v1::PendingNodes { r#type: Some(known.clone()), count })
    };
    counts.into_iter().map(batch).collect()
}
