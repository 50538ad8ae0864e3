//! `stook group watch`.

use std::convert::Infallible;

use stook_client::{Client, Code, GroupList};
use stook_core::GroupRef;
use stook_wire::parse;

use crate::{
    exit::Outcome,
    output::{self, Format},
    render::group as render,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the group of this name, NAMESPACE/NAME or id [default: every group]
    name: Option<String>,
    /// Only this namespace
    #[arg(long, short)]
    namespace: Option<String>,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Outcome {
    loop {
        let Err(error) = follow(&args, client, format).await;
        if error.downcast_ref().map(stook_client::Error::code) != Some(Code::OutOfRange) {
            return Err(error);
        }
        output::note("The server could not resume the watch, so changes may have been missed. The groups now:");
    }
}

/// Prints the groups as they stand, and then each change.
async fn follow(args: &Args, client: &Client, format: Format) -> anyhow::Result<Infallible> {
    let given = parse::optional_text(args.namespace.as_deref().unwrap_or_default())?;
    let wanted = args.name.as_ref().map(|name| GroupRef::parse(name, given.clone())).transpose()?;
    let namespace = wanted.as_ref().map_or(given.as_ref(), GroupRef::namespace).map_or("", |name| name.as_str());
    let GroupList { mut groups, revision } = client.list_groups(namespace, &[]).await?;
    let mut watch = client.watch_groups(namespace, Some(revision)).await?;
    loop {
        for group in groups {
            let name = parse::group_name(&group.id, &group.namespace, &group.name)?;
            if wanted.as_ref().is_none_or(|wanted| wanted.matches(&name)) {
                format.show(&group, render::change)?;
            }
        }
        groups = watch.next().await?;
    }
}
