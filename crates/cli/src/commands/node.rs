//! `stook node`.

use std::time::Duration;

use serde::Serialize;
use stook_api::v1;
use stook_core::{Invalid, Span};

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    flags::{self, Pairs},
    render::{clock, counted, first_few, node as render},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, lost ones too
    #[command(visible_alias = "ls")]
    List,
    /// Show a node's resources, GPUs, bundles and leases
    Get { name: String },
    /// Take nodes out of service
    #[command(after_help = "Examples:
  stook node drain gpu-3
  stook node drain --selector rack=r7 --deadline 2h --reason 'new power supplies'")]
    Drain {
        #[command(flatten)]
        nodes: Chosen,
        /// Move what is still there after this long; until then it takes work that ends in time [default: nothing moves]
        #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
        deadline: Option<Duration>,
        /// Why, for the users whose groups are there
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Let drained nodes take bundles again
    Undrain(Chosen),
    /// Drop a lost or silent node, with its bundles
    Forget { name: String },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Chosen {
    /// The node's name
    name: Option<String>,
    /// All nodes whose labels match, such as rack=r7 or 'zone=in(a,b)'
    #[arg(long, short = 'l', value_name = "RULES", value_parser = flags::rules)]
    selector: Vec<Pairs>,
}

impl Chosen {
    fn rules(self) -> Result<Pairs, Invalid> {
        flags::merged(self.selector).map_err(|invalid| invalid.under("--selector"))
    }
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
            Command::Drain { nodes: Chosen { name: Some(name), .. }, deadline, reason } => {
                format.show(&client.drain_node_for(&name, deadline, &reason.unwrap_or_default()).await?, drained)
            }
            Command::Drain { nodes, deadline, reason } => {
                let (selector, reason) = (nodes.rules()?, reason.unwrap_or_default());
                let request = v1::DrainNodesRequest { selector, deadline: deadline.map(Into::into), reason };
                let rest = deadline.map_or("Nothing will be moved.".into(), |deadline| {
                    format!("Work that has not ended in {} is moved.", Span(deadline))
                });
                format.show(&client.drain_nodes(&request).await?, |nodes| format!("Drained {}. {rest}", named(nodes)))
            }
            Command::Undrain(Chosen { name: Some(name), .. }) => {
                format.show(&client.undrain_node(&name).await?, |_| format!("Node {name} is no longer drained."))
            }
            Command::Undrain(nodes) => {
                let request = v1::UndrainNodesRequest { selector: nodes.rules()? };
                format.show(&client.undrain_nodes(&request).await?, |nodes| format!("Undrained {}.", named(nodes)))
            }
            Command::Forget { name } => {
                client.forget_node(&name).await?;
                format.show(&v1::ForgetNodeResponse {}, |_| format!("Forgot node {name}."))
            }
        }?;
        Ok(DONE)
    })
}

fn named(nodes: &v1::NodeNames) -> String {
    format!("{}: {}", counted(nodes.names.len(), "node"), first_few(nodes.names.iter().cloned()))
}

fn drained(node: &v1::Node) -> String {
    let bundles = counted(node.bundle_count, "bundle");
    let rest = match node.drain_deadline {
        _ if node.state() == v1::NodeState::Lost => "is out of service.".into(),
        None => format!("takes nothing new. It holds {bundles}, and nothing will be moved."),
        deadline => format!(
            "goes out of service at {}, and takes only work that ends before that. It holds {bundles}.",
            clock(deadline)
        ),
    };
    format!("Node {} {rest}", node.name)
}
