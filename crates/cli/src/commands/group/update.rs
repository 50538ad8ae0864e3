//! `stook group update`.

use std::time::Duration;

use stook_api::v1;
use stook_client::Client;

use super::{Named, wait};
use crate::{
    exit::{self, Outcome},
    flags::{self, OrNone, Pairs},
    output::Format,
};

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("change").required(true).multiple(true),
    after_help = "Nothing moves. Added bundles wait for room and quota, and the rest of the group runs meanwhile.

Examples:
  stook group update serve --count 8 --wait 1m
  stook group update train --max-runtime 12h --label stage=final"
)]
pub struct Args {
    #[command(flatten)]
    group: Named,
    /// The count of the group's last bundle
    #[arg(long, group = "change", value_name = "N")]
    count: Option<u32>,
    /// The time limit, counted from the group's start; none lifts it
    #[arg(long, group = "change", value_name = "DURATION", value_parser = |text: &str| flags::or_none(text, flags::duration))]
    max_runtime: Option<OrNone<Duration>>,
    /// Labels to add or change
    #[arg(long = "label", alias = "labels", group = "change", value_name = "KEY=VALUE,...", value_parser = flags::pairs)]
    labels: Vec<Pairs>,
    /// Labels to take away
    #[arg(
        long = "remove-label",
        alias = "remove-labels",
        group = "change",
        value_name = "KEY,...",
        value_delimiter = ','
    )]
    remove_labels: Vec<String>,
    /// Higher goes first
    #[arg(long, group = "change", value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Wait this long for added bundles to be placed; exit with 3 if they are not, and leave them queued
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    wait: Option<Duration>,
}

pub async fn run(args: Args, client: &Client, format: Format) -> Outcome {
    let update = v1::UpdateGroupRequest {
        group: None,
        priority: args.priority,
        count: args.count,
        clear_max_runtime: matches!(args.max_runtime, Some(OrNone(None))),
        max_runtime: args.max_runtime.and_then(|limit| limit.0).map(Into::into),
        labels: flags::merged(args.labels).map_err(|invalid| invalid.under("--label"))?,
        remove_labels: args.remove_labels,
    };
    let mut group = client.update_group(args.group.reference(), update).await?;
    if args.wait.is_some() {
        group = wait::until_placed(client, group, args.wait).await?;
    }
    wait::finish(&group, format, exit::placed_or_not(args.wait.is_none() || wait::is_placed(&group)))
}
