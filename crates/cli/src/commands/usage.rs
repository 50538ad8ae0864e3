//! `stook usage`.

use serde_json::{Value, json};
use stook_api::{Timestamp, v1};

use super::Global;
use crate::{
    exit::{DONE, Outcome},
    flags::{self, Pairs},
    output::{self, Asked},
    render::usage as render,
};

#[derive(clap::Args)]
#[command(after_help = "\
Reserved is what groups held, and used is what ran in them. --output also takes csv here.

Examples:
  stook usage
  stook usage --since 7d --by namespace,owner,gpu-model
  stook usage --since 2027-01-01 --until 2027-02-01 --by label:project --output csv")]
pub struct Args {
    /// A duration back from now, a day in UTC, or a time such as 2027-01-02T12:00Z
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = flags::moment)]
    since: Timestamp,
    /// The same, for the end [default: now]
    #[arg(long, value_name = "WHEN", value_parser = flags::moment)]
    until: Option<Timestamp>,
    /// A row for each of these: namespace, owner, gpu-model, label:KEY, labels, day, month
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "namespace")]
    by: Vec<String>,
    /// Only this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    /// Only this owner
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only groups whose labels match, as in project=vision
    #[arg(long, short = 'l', value_name = "RULES", value_parser = flags::pairs)]
    selector: Vec<Pairs>,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    let request = v1::GetUsageRequest {
        since: Some(args.since),
        until: args.until,
        by: args.by.iter().map(|column| column.trim().into()).filter(|column: &String| !column.is_empty()).collect(),
        namespace: args.namespace.unwrap_or_default(),
        owner: args.owner.unwrap_or_default(),
        selector: flags::merged(args.selector)?,
    };
    stook_wire::usage::Question::parse(&request)?;
    global.connection.run(async |client| {
        let report = client.usage(&request).await?;
        match global.asked {
            Asked::Text => output::print(&render::text(&report)),
            Asked::Json => output::print_json(&keyed(&report)),
            Asked::Csv => output::write(|out| render::csv(&report, out)),
        }?;
        Ok(DONE)
    })
}

/// Each row has its keys under the names of the columns.
fn keyed(report: &v1::UsageReport) -> Value {
    let row = |v1::UsageRow { keys, reserved_seconds, used_seconds, started, evicted, succeeded, failed }: &_| {
        let mut row = json!({"reserved_seconds": reserved_seconds, "used_seconds": used_seconds, "started": started, "evicted": evicted, "succeeded": succeeded, "failed": failed});
        report.by.iter().zip(keys).for_each(|(column, key)| row[column] = key.as_str().into());
        row
    };
    let rows: Vec<Value> = report.rows.iter().map(row).collect();
    json!({"since": report.since, "until": report.until, "by": report.by, "rows": rows})
}
