//! `stook import`. It recognises its input: a list of nodes becomes a cluster file, and a job history a workload.

mod document;
mod jobs;
mod nodes;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Global;
use crate::{
    exit::{DONE, Outcome, bad_input},
    files::{self, Source},
};

/// How many lines of other text may stand before the content.
const LINES_SEARCHED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "\
The cluster file or workload goes to standard output. Standard error names what was left out.

Examples:
  kubectl get nodes -o json | stook import - > cluster.yaml
  ray list nodes --format json --limit 10000 | stook import - > cluster.yaml
  (scontrol show nodes; scontrol show topology) | stook import - > cluster.yaml
  sacct -aXP -S now-30days -o JobID,Account,Submit,Eligible,Start,End,Timelimit,AllocTRES \\
    | stook import - > workload.jsonl
  stook import log.swf.gz > workload.jsonl")]
pub struct Args {
    /// The tool's output; - reads standard input
    file: PathBuf,
    /// Keep nodes that take no work now, such as those that are down, drained or cordoned
    #[arg(long)]
    all: bool,
    /// Label the nodes from what `scontrol show topology` prints, or from a topology.conf
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
}

enum Content {
    Nodes(nodes::Listing),
    Jobs(jobs::History),
}

pub fn run(args: Args, global: &Global) -> Outcome {
    files::at_most_one_standard_input([Some(&args.file), args.topology.as_deref()])?;
    let source = read(&args.file)?;
    match recognise(&source)? {
        Content::Nodes(mut listing) => {
            if let Some(path) = &args.topology {
                nodes::topology::apply_file(&read(path)?, &mut listing)?;
            }
            nodes::write(&source, listing, args.all, global.output)?;
        }
        Content::Jobs(_) if args.all || args.topology.is_some() => {
            return Err(refuse(&source, "this is a job history, and --all and --topology are for nodes"));
        }
        Content::Jobs(history) => jobs::write(&source, history)?,
    }
    Ok(DONE)
}

/// With each line ended by `\n` alone.
fn read(path: &Path) -> anyhow::Result<Source> {
    let mut source = Source::read(path)?;
    if source.text.contains('\r') {
        source.text = source.text.replace("\r\n", "\n").replace('\r', "\n");
    }
    Ok(source)
}

fn recognise(source: &Source) -> anyhow::Result<Content> {
    let content = if let Some(mut document) = document::parse(source)? {
        match (document::take(&mut document, "jobs"), document) {
            (Value::Array(jobs), _) => Some(Content::Jobs(jobs::sacct::from_json(source, &jobs)?)),
            (_, document) => nodes::from_document(document).map(Content::Nodes),
        }
    } else if let Some(listing) = nodes::from_text(source)? {
        Some(Content::Nodes(listing))
    } else {
        jobs::from_text(source)?.map(Content::Jobs)
    };
    content.ok_or_else(|| {
        let problem = "expected nodes, as `kubectl get nodes -o json`, `ray list nodes`, `ray.nodes()` or \
                       `scontrol show nodes` gives them, or jobs, from `sacct` with its header or in the Standard \
                       Workload Format";
        refuse(source, problem)
    })
}

fn refuse(source: &Source, problem: &str) -> anyhow::Error {
    bad_input(format!("{}: {problem}", source.name()))
}
