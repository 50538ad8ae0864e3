//! `stook exec`.

use std::{ffi::OsString, process::Command, time::Duration};

use anyhow::{Context, bail};
use stook_agent::job;
use stook_api::v1::{self, GroupState};
use stook_client::{Client, ErrorReason, by_id, by_name};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

use super::Global;
use crate::{
    exit::{self, Outcome},
    flags::{self, Pairs},
    output,
};

#[derive(clap::Args)]
#[command(after_help = "\
The command gets CUDA_VISIBLE_DEVICES, STOOK_GPU_UUIDS and STOOK_LEASE_ID, and in a group also
STOOK_RANK, STOOK_WORLD_SIZE, STOOK_MASTER_ADDR and STOOK_GROUP_ID. `stook exec` exits with the
command's status, but with 75 in place of 0 if the lease was taken back.

Examples:
  stook exec --group train -- python train.py
  stook exec --group train --bundle 0 --resources GPU=0.5 -- python evaluate.py
  stook exec --resources CPU=4,GPU=1 -- bash")]
pub struct Args {
    /// The group to run in, by name or id [default: the node's unreserved room]
    #[arg(long, short, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// The group's namespace, or without a group the one whose quota the lease counts against
    #[arg(long, short, env = "STOOK_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The bundle's index [default: a free bundle on this node]
    #[arg(long, short, value_name = "INDEX", requires = "group")]
    bundle: Option<u32>,
    /// Refuse to run if the bundle has been placed again since this generation
    #[arg(long, value_name = "N", requires = "bundle")]
    generation: Option<u32>,
    /// The node to charge [default: the host name]
    #[arg(long, env = "STOOK_NODE", value_name = "NAME")]
    node: Option<String>,
    /// What to lease, such as CPU=4,GPU=0.5 [default: the whole bundle, or CPU=1 outside a group]
    #[arg(long, short, value_name = "NAME=AMOUNT,...", value_parser = flags::pairs)]
    resources: Vec<Pairs>,
    /// First wait up to this long for the group to be placed
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, requires = "group")]
    wait: Option<Duration>,
    /// Marks the process that watches over the command.
    #[arg(long, hide = true)]
    guard: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: Args, global: &Global) -> Outcome {
    tracing_subscriber::fmt().log_internal_errors(false).event_format(Note).with_writer(std::io::stderr).init();
    if let (true, [program, arguments @ ..]) = (args.guard, &args.command[..]) {
        return Ok(job::guard(program, arguments)?.into());
    }

    let mut request = lease_request(&args)?;
    let this_program = std::env::current_exe().context("cannot find the stook binary")?;
    global.connection.run(async |client| {
        let give_up = args.wait.and_then(|wait| tokio::time::Instant::now().checked_add(wait));
        if let (Some(group), Some(timeout)) = (&mut request.group, args.wait)
            && !await_placement(&client, group, timeout).await?
        {
            return Ok(exit::placed_or_not(false));
        }
        let mut guardian = Command::new(this_program);
        guardian.args(["exec", "--guard", "--"]).args(&args.command);
        match job::run(&client, request, give_up, guardian).await {
            Ok(status) => Ok(status.into()),
            Err(error @ job::Error::NoMaster) => {
                tracing::error!("{error}");
                Ok(exit::placed_or_not(false))
            }
            Err(job::Error::Lease(error)) if error.reason() == ErrorReason::NoSuchNode && args.node.is_none() => {
                bail!("{error}; start `stook agent` on this machine, or give its node's name with --node")
            }
            Err(job::Error::Lease(error)) => Err(error.into()),
            Err(error) => Err(error.into()),
        }
    })
}

fn lease_request(args: &Args) -> anyhow::Result<v1::AcquireLeaseRequest> {
    let namespace = args.namespace.clone().unwrap_or_default();
    let mut resources = flags::merged(args.resources.clone()).context("--resources")?;
    if resources.is_empty() && args.group.is_none() {
        resources.insert("CPU".into(), "1".into());
    }
    let request = v1::AcquireLeaseRequest {
        node: args.node.clone().map_or_else(stook_agent::host_name, Ok)?,
        group: args.group.as_ref().map(|name| by_name(&namespace, name)),
        namespace: if args.group.is_none() { namespace } else { String::new() },
        bundle: args.bundle,
        generation: args.generation,
        resources,
        request_id: String::new(),
    };
    stook_wire::parse::lease_request(&request)?;
    Ok(request)
}

/// Whether the group is placed in time. `group` then names it by id, as the name may pass to another.
async fn await_placement(client: &Client, group: &mut v1::GroupRef, timeout: Duration) -> anyhow::Result<bool> {
    let answer = client.wait_group(group.clone(), Some(timeout)).await?;
    let placed = answer.state() == GroupState::Created;
    if !placed {
        output::note(&format!("Group `{}` is not placed. {}", group.name, answer.explanation));
    }
    *group = by_id(answer.id);
    Ok(placed)
}

/// Standard error is the command's too, so lines say whose they are and nothing more.
struct Note;

impl<S, N> FormatEvent<S, N> for Note
where
    S: tracing::Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        write!(line, "stook exec: ")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
