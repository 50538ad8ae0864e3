//! Job histories, which become a workload that knows how long each job really waited.

pub mod sacct;
mod swf;

use std::{collections::BTreeMap, io::Write, time::Duration};

use hashbrown::HashMap;
use itertools::Itertools;
use serde::Serialize;
use stook_api::v1;
use stook_core::{Span, excerpt, limits};

use super::refuse;
use crate::{
    files::Source,
    output,
    render::{counted, first_few, section},
    request,
};

/// A job that started. Times are in seconds.
struct Job {
    id: String,
    /// Empty for the default.
    namespace: String,
    arrived: i64,
    waited: Option<u64>,
    ran: u64,
    limit: Option<u64>,
    bundles: Vec<v1::Bundle>,
    strategy: v1::Strategy,
}

#[derive(Default)]
pub struct History {
    jobs: Vec<Job>,
    /// The ids of the jobs that each reason applies to.
    left_out: BTreeMap<&'static str, Vec<String>>,
    changed: BTreeMap<&'static str, Vec<String>>,
    /// What to know of the history as a whole.
    caveats: Vec<String>,
}

impl History {
    fn add(&mut self, mut job: Job) {
        if job.limit.is_some_and(|limit| limit < job.ran) {
            job.limit = Some(job.ran);
            self.change("ran past its limit, which is raised to its running time", &job.id);
        }
        self.jobs.push(job);
    }

    fn leave_out(&mut self, reason: &'static str, id: &str) {
        self.left_out.entry(reason).or_default().push(id.into());
    }

    fn change(&mut self, how: &'static str, id: &str) {
        self.changed.entry(how).or_default().push(id.into());
    }
}

/// `None` if the text is no history.
pub fn from_text(source: &Source) -> anyhow::Result<Option<History>> {
    if swf::is_log(&source.text) { swf::read(source).map(Some) } else { sacct::from_table(source) }
}

#[derive(Serialize)]
struct Line {
    at: u64,
    create: serde_json::Value,
    duration: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    real_wait: Option<u64>,
}

/// Nothing is printed unless every job makes a valid group.
pub fn write(source: &Source, mut history: History) -> anyhow::Result<()> {
    history.jobs.sort_by_key(|job| job.arrived);
    let start = history.jobs.first().map_or(0, |job| job.arrived);
    let (mut lines, mut uses) = (Vec::new(), HashMap::<_, u32>::new());
    for job in &history.jobs {
        let at_job = |problem: &str| refuse(source, &format!("job `{}`: {problem}", excerpt(&job.id)));
        let (at, uses) = (job.arrived.abs_diff(start), uses.entry(&job.id).or_default());
        if [at, job.ran, job.waited.unwrap_or(0)].iter().any(|seconds| *seconds > limits::SECONDS) {
            return Err(at_job("its times pass the limit of a hundred years"));
        }
        *uses += 1;
        let spec = v1::GroupSpec {
            // A job that was queued again has a line for each run.
            name: if *uses == 1 { format!("job-{}", job.id) } else { format!("job-{}.{uses}", job.id) },
            namespace: job.namespace.clone(),
            bundles: job.bundles.clone(),
            strategy: job.strategy.into(),
            max_runtime: job
                .limit
                .filter(|limit| *limit <= limits::SECONDS)
                .map(|limit| Duration::from_secs(limit).into()),
            ..v1::GroupSpec::default()
        };
        stook_wire::parse::group_spec(&spec).map_err(|invalid| at_job(&invalid.to_string()))?;
        let line = Line { at, create: request::write(&spec), duration: job.ran, real_wait: job.waited };
        serde_json::to_writer(&mut lines, &line)?;
        lines.push(b'\n');
    }
    output::write(|out| out.write_all(&lines))?;
    output::note(&notes(&history));
    Ok(())
}

fn notes(History { jobs, left_out, changed, caveats }: &History) -> String {
    let span = jobs.first().zip(jobs.last()).map_or(0, |(first, last)| last.arrived.abs_diff(first.arrived));
    let summary = format!(
        "Imported {} of {}, which arrived over {}.",
        counted(jobs.len(), "job"),
        counted(jobs.iter().map(|job| &job.namespace).unique().count(), "namespace"),
        Span(Duration::from_secs(span))
    );
    let by_reason = |(reason, ids): (&&str, &Vec<String>)| format!("{reason} ({})", first_few(ids.iter().cloned()));
    let sections = [
        section("Jobs left out", left_out.iter().map(by_reason), ""),
        section("Jobs changed", changed.iter().map(by_reason), ""),
    ];
    [summary].into_iter().chain(caveats.clone()).chain(sections).filter(|part| !part.is_empty()).join("\n")
}
