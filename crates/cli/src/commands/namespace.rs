//! `stook namespace`.

use std::slice;

use serde::Serialize;
use stook_api::v1;
use stook_core::{Invalid, excerpt};

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    flags::{self, OrNone, Pairs},
    output,
    render::namespace as render,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change the limits of a namespace that the flags name; lowering them evicts nothing
    #[command(after_help = "Examples:
  stook namespace set research --quota GPU=16,memory=2TiB --max-priority 10
  stook namespace set research --quota memory=none --max-priority none")]
    Set(Limits),
    /// List the namespaces that have limits, with what they reserve
    #[command(visible_alias = "ls")]
    List,
    /// Drop the limits of a namespace; its groups stay
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Limits {
    name: String,
    /// The most that its groups may reserve together; GPU=none lifts one limit, and none all
    #[arg(long, value_name = "RESOURCES", value_parser = |text: &str| flags::or_none(text, flags::pairs))]
    quota: Vec<OrNone<Pairs>>,
    /// The highest priority that its groups may have, or none
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = |text: &str| flags::or_none(text, priority))]
    max_priority: Option<OrNone<i32>>,
}

fn priority(text: &str) -> Result<i32, Invalid> {
    let rule = format!("is not `none` or a whole number within the limits of {} and {}", i32::MIN, i32::MAX);
    text.trim().parse().map_err(|_| Invalid::new(format!("`{}` {rule}", excerpt(text))))
}

/// The values that a flag was given. Where one was `none`, the field is added to `clear`.
fn given<T>(field: &str, values: impl IntoIterator<Item = OrNone<T>>, clear: &mut Vec<String>) -> Vec<T> {
    let values: Vec<_> = values.into_iter().map(|OrNone(value)| value).collect();
    clear.extend(values.iter().any(Option::is_none).then(|| field.into()));
    values.into_iter().flatten().collect()
}

impl Limits {
    fn into_request(self) -> Result<v1::UpdateNamespaceRequest, Invalid> {
        let (Self { name, quota, max_priority }, mut clear) = (self, Vec::new());
        let request = v1::UpdateNamespaceRequest {
            name,
            quota: flags::merged(given("quota", quota, &mut clear))?,
            max_priority: given("max_priority", max_priority, &mut clear).pop(),
            clear,
        };
        stook_wire::parse::namespace_update(&request)?;
        Ok(request)
    }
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
