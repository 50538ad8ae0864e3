//! `stook node`.

use std::time::Duration;

use serde::Serialize;
use stook_api::v1;

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    flags,
    render::{clock, counted, node as render},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, lost ones too
    #[command(visible_alias = "ls")]
    List,
    /// Show a node's resources, GPUs, bundles and leases
    Get { name: String },
    /// Keep new bundles off a node
    #[command(after_help = "Examples:
  stook node drain gpu-3
  stook node drain gpu-3 --deadline 2h")]
    Drain {
        name: String,
        /// Count the node as lost after this long, so that its bundles move [default: nothing moves]
        #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
        deadline: Option<Duration>,
    },
    /// Let a drained node take bundles again
    Undrain { name: String },
    /// Drop a lost or silent node, with its bundles
    Forget { name: String },
}

#[derive(Serialize)]
struct Nodes {
    nodes: Vec<v1::Node>,
}

pub fn run(command: Command, global: &Global) -> Outcome {
    let format = global.output;
    global.connection.run(async |client| {
        match command {
            Command::List => {
                format.show(&Nodes { nodes: client.list_nodes().await? }, |list| render::list(&list.nodes))
            }
            Command::Get { name } => format.show(&client.get_node(&name).await?, render::details),
            Command::Drain { name, deadline } => format.show(&client.drain_node(&name, deadline).await?, drained),
            Command::Undrain { name } => {
                format.show(&client.undrain_node(&name).await?, |_| format!("Node {name} is no longer drained."))
            }
            Command::Forget { name } => {
                client.forget_node(&name).await?;
                format.show(&v1::ForgetNodeResponse {}, |_| format!("Forgot node {name}."))
            }
        }?;
        Ok(DONE)
    })
}

fn drained(node: &v1::Node) -> String {
    let bundles = counted(node.bundle_count, "bundle");
    let rest = match node.drain_deadline {
        _ if node.state() == v1::NodeState::Lost => "It counts as lost.".into(),
        Some(deadline) => format!("It holds {bundles}, and counts as lost at {}.", clock(Some(deadline))),
        None => format!("It holds {bundles}, and nothing will be moved."),
    };
    format!("Node {} takes nothing new. {rest}", node.name)
}
