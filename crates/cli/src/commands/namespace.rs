//! `stook namespace`.

use std::slice;

use serde::Serialize;
use stook_api::v1;

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    limits::Limits,
    output,
    render::namespace as render,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change the limits of a namespace that the flags name; lowering them evicts nothing
    #[command(after_help = "Examples:
  stook namespace set research --quota GPU=16,memory=2TiB --max-priority 10
  stook namespace set vision --guarantee GPU=200 --quota GPU=400 --weight 2 --min-runtime 10m
  stook namespace set research --quota memory=none --max-priority none")]
    Set(Limits),
    /// List the namespaces that have limits, with what they reserve
    #[command(visible_alias = "ls")]
    List,
    /// Drop the limits of a namespace; its groups stay
    Delete { name: String },
}

#[derive(Serialize)]
struct Namespaces {
    namespaces: Vec<v1::Namespace>,
}

pub fn run(command: Command, global: &Global) -> Outcome {
    let format = global.output;
    global.connection.run(async |client| {
        match command {
            Command::Set(limits) => {
                let updated = client.update_namespace(&limits.into_request()?).await?;
                updated.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
                format.show(&updated.namespace.unwrap_or_default(), |set| render::list(slice::from_ref(set)))
            }
            Command::List => {
                let namespaces = client.list_namespaces().await?;
                format.show(&Namespaces { namespaces }, |list| render::list(&list.namespaces))
            }
            Command::Delete { name } => {
                client.delete_namespace(&name).await?;
                format.show(&v1::DeleteNamespaceResponse {}, |_| format!("Namespace {name} has no limits now."))
            }
        }?;
        Ok(DONE)
    })
}
