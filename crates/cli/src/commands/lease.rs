//! `stook lease`.

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use stook_api::v1;

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    flags,
    render::lease as render,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List who uses what, oldest first
    #[command(
        visible_alias = "ls",
        after_help = "Examples:
  stook lease list --mine
  stook lease list --node gpu-3 --output json"
    )]
    List {
        /// Only this namespace
        #[arg(long, short)]
        namespace: Option<String>,
        /// Only on this node
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        node: Option<String>,
        /// Only in this group, by name, NAMESPACE/NAME or id
        #[arg(long, short, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        group: Option<String>,
        /// Only the leases that you own
        #[arg(long)]
        mine: bool,
    },
    /// Tell a lease's holder to stop, and free its room once it has
    Revoke {
        /// Ids, such as lease-17
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

#[derive(Serialize)]
struct Leases {
    leases: Vec<v1::Lease>,
}

pub fn run(command: Command, global: &Global) -> Outcome {
    let format = global.output;
    global.connection.run(async |client| {
        match command {
            Command::List { namespace, node, group, mine } => {
                let (namespace, node) = (namespace.unwrap_or_default(), node.unwrap_or_default());
                let group = group.map(|name| flags::group(&namespace, name));
                let request = v1::ListLeasesRequest { namespace, node, group, mine, ..Default::default() };
                format
                    .show(&Leases { leases: client.list_leases(request).await? }, |list| render::list(&list.leases))?;
            }
            Command::Revoke { ids } => {
                ids.iter().try_for_each(|id| stook_wire::parse::lease_id(id).map(drop))?;
                // A lease may end by itself at any moment, which must not spare the others.
                let (mut leases, mut failure) = (Vec::new(), Ok(()));
                for id in ids {
                    match client.revoke_lease(&id).await {
                        Ok(lease) => leases.push(lease),
                        Err(error @ stook_client::Error::Refused { .. }) => {
                            failure = failure.and(Err(error).context(id))
                        }
                        Err(error) => return Err(error).context(id),
                    }
                }
                if !leases.is_empty() {
                    format.show(&Leases { leases }, |list| list.leases.iter().map(render::revoked).collect())?;
                }
                failure?;
            }
        }
        Ok(DONE)
    })
}
