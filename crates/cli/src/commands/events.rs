//! `stook events`.

use itertools::Itertools;
use serde::Serialize;
use stook_api::{Timestamp, v1};
use stook_client::Client;

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    flags,
    render::event::line,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  stook events --group train
  stook events --node gpu-3 --since 2h
  stook events --follow --output json")]
pub struct Args {
    /// Only events of the group with this name, NAMESPACE/NAME or id
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only events of this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    /// Only events that name this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only events since then: a duration such as 2h, or a time such as 2027-01-02T12:00Z
    #[arg(long, value_name = "WHEN", value_parser = flags::moment)]
    since: Option<Timestamp>,
    /// Only the latest N [default: all that the server keeps; with --follow alone, 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: Option<u32>,
    /// Go on printing events as they happen
    #[arg(long, short)]
    follow: bool,
}

#[derive(Serialize)]
struct Events {
    events: Vec<v1::Event>,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let [group, namespace, node] = [args.group, args.namespace, args.node].map(Option::unwrap_or_default);
    let filter = v1::EventFilter { group, namespace, node, since: args.since };
    let limit = args.limit.or((args.follow && args.since.is_none()).then_some(20));
    global.connection.run(async |client| {
        let v1::ListEventsResponse { mut events, sequence, .. } = list(&client, &filter, limit).await?;
        if !args.follow {
            global.output.show(&Events { events }, |list| match &list.events[..] {
                [] => "No events.".into(),
                events => events.iter().map(line).join("\n"),
            })?;
            return Ok(DONE);
        }
        let mut watch = client.watch_events(filter, Some(sequence)).await?;
        loop {
            events.iter().try_for_each(|event| global.output.show(event, line))?;
            events = watch.next().await?;
        }
    })
}

async fn list(
    client: &Client,
    filter: &v1::EventFilter,
    limit: Option<u32>,
) -> stook_client::Result<v1::ListEventsResponse> {
    let Some(page_size) = limit else { return client.list_events(filter.clone()).await };
    let latest = v1::ListEventsRequest { filter: Some(filter.clone()), page_size, latest: true, ..Default::default() };
    client.list_events_page(&latest).await
}
