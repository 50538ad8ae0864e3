//! Slurm's `sacct`: in columns, with a delimiter, or as JSON.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{civil::DateTime, tz::TimeZone};
use serde_json::Value;
use stook_api::v1;
use stook_core::excerpt;

use super::{History, Job};
use crate::{
    commands::import::{LINES_SEARCHED, document::slurm_text, nodes::mig_slice, refuse},
    files::Source,
};

const COMMAND: &str = "sacct -aXP -o JobID,Account,Submit,Eligible,Start,End,Timelimit,AllocTRES";
const DELIMITERS: [char; 4] = ['|', '\t', ';', ','];

/// The columns that are read, each under the first of its headings that the input has.
const COLUMNS: [&[&str]; 13] = [
    &["JobID", "JobIDRaw"],
    &["Account", "Group", "User"],
    &["Submit"],
    &["Eligible"],
    &["Start"],
    &["End"],
    &["ElapsedRaw", "Elapsed"],
    &["Timelimit", "TimelimitRaw"],
    &["AllocTRES", "ReqTRES"],
    &["AllocCPUS", "NCPUS", "ReqCPUS"],
    &["AllocNodes", "NNodes", "ReqNodes"],
    &["ReqMem"],
    &["AllocGRES", "ReqGRES"],
];

/// A cell for each of `COLUMNS`, empty if there is none.
type Row<'a> = [&'a str; COLUMNS.len()];

/// `None` if no header is found.
pub fn from_table(source: &Source) -> anyhow::Result<Option<History>> {
    let is_known = |word: &str| COLUMNS.iter().copied().flatten().any(|known| known.eq_ignore_ascii_case(word));
    let is_header = |line: &&str| line.split(|c: char| !c.is_alphanumeric()).filter(|word| is_known(word)).count() > 1;
    let Some(header) = source.text.lines().take(LINES_SEARCHED).find(is_header) else { return Ok(None) };
    let table = &source.text[source.offset(header)..];
    let mut reader = Reader::default();
    let mut positions = None;
    let mut take = |cells: Vec<&str>, offset: usize| {
        let fault = |problem: String| source.fault(source.offset(table) + offset, problem);
        let Some((positions, width, name)) = &positions else {
            let name = cells.iter().position(|cell| cell.eq_ignore_ascii_case("JobName"));
            positions = Some((reader.header(&cells).map_err(fault)?, cells.len(), name));
            return Ok(());
        };
        // Only a job's name can hold the delimiter.
        let extra = cells.len().checked_sub(*width).filter(|extra| *extra == 0 || name.is_some());
        let Some(extra) = extra else {
            return Err(fault(format!("the header has {width} columns, and this line has {}", cells.len())));
        };
        let cell =
            |position: usize| cells[if name.is_some_and(|name| position > name) { position + extra } else { position }];
        reader.row(positions.map(|position| position.map_or("", cell))).map_err(fault)
    };
    match DELIMITERS.into_iter().find(|delimiter| header.contains(*delimiter)) {
        Some(delimiter) => delimited(source, table, delimiter as u8, &mut take)?,
        None => in_columns(source, table, &mut take)?,
    }
    Ok(Some(reader.finish()))
}

type Take<'a> = dyn FnMut(Vec<&str>, usize) -> anyhow::Result<()> + 'a;

fn delimited(source: &Source, table: &str, delimiter: u8, take: &mut Take) -> anyhow::Result<()> {
    // Slurm itself never quotes, but a spreadsheet does.
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).quoting(delimiter != b'|' || table.starts_with('"')).has_headers(false).flexible(true);
    let (mut reader, mut record) = (builder.from_reader(table.as_bytes()), csv::StringRecord::new());
    while reader.read_record(&mut record).map_err(|error| refuse(source, &error.to_string()))? {
        let cells = record.iter().map(str::trim).collect_vec();
        if cells.iter().any(|cell| !cell.is_empty()) {
            // A record's position can lie before the line break that precedes it.
            let offset = record.position().map_or(0, |position| position.byte() as usize);
            take(cells, table.len() - table[offset..].trim_start_matches('\n').len())?;
        }
    }
    Ok(())
}

/// The dashes under the header show where the columns are.
fn in_columns(source: &Source, table: &str, take: &mut Take) -> anyhow::Result<()> {
    let is_ruler = |line: &&str| line.trim_start().starts_with("--");
    let Some(ruler) = table.lines().take(3).find(is_ruler) else {
        return Err(source.fault_at(table, format!("no line of dashes shows where the columns are; use `{COMMAND}`")));
    };
    let starts = ruler.split_whitespace().map(|dashes| source.offset(dashes) - source.offset(ruler)).collect_vec();
    for line in table.lines().filter(|line| !line.trim().is_empty() && !is_ruler(line)) {
        let bounds = starts.iter().map(|start| line.floor_char_boundary(*start)).chain([line.len()]);
        let cells = bounds.tuple_windows().map(|(start, end)| line[start..end].trim());
        take(cells.collect(), source.offset(line) - source.offset(table))?;
    }
    Ok(())
}

pub fn from_json(source: &Source, jobs: &[Value]) -> anyhow::Result<History> {
    let mut reader = Reader::default();
    for job in jobs {
        let text = |path: &str| job.pointer(path).map(slurm_text).unwrap_or_default();
        let id = match [text("/array/job_id"), text("/array/task_id")] {
            [array, task] if !task.is_empty() && array != "0" => format!("{array}_{task}"),
            _ => text("/job_id"),
        };
        let resource = |entry: &Value| {
            let [kind, name, count] = ["type", "name", "count"].map(|key| slurm_text(&entry[key]));
            if name.is_empty() { format!("{kind}={count}") } else { format!("{kind}/{name}={count}") }
        };
        let resources = job["tres"]["allocated"].as_array().into_iter().flatten().map(resource).join(",");
        let [submit, eligible, start, end, elapsed, limit] =
            ["submission", "eligible", "start", "end", "elapsed", "limit"].map(|key| text(&format!("/time/{key}")));
        let row =
            [&*id, &text("/account"), &submit, &eligible, &start, &end, &elapsed, &limit, &resources, "", "", "", ""];
        reader.row(row).map_err(|problem| refuse(source, &format!("job `{}`: {problem}", excerpt(&id))))?;
    }
    Ok(reader.finish())
}

#[derive(Default)]
struct Reader {
    history: History,
    /// The jobs with no end, each with its start.
    running: Vec<(Job, i64)>,
    /// The latest time that has passed.
    latest: i64,
}

impl Reader {
    /// The position of each of `COLUMNS`.
    fn header(&mut self, cells: &[&str]) -> Result<[Option<usize>; COLUMNS.len()], String> {
        let position = |heading: &&str| cells.iter().position(|cell| cell.eq_ignore_ascii_case(heading));
        let positions = COLUMNS.map(|headings| headings.iter().find_map(position));
        let [id, account, submit, eligible, start, end, elapsed, limit, tres, cpus, _, _, gres] = positions;
        let needed = [
            ("JobID", id),
            ("Submit", submit.or(eligible)),
            ("Start", start),
            ("End", end.or(elapsed)),
            ("AllocTRES", tres.or(cpus)),
        ];
        let missing = needed.iter().filter(|(_, position)| position.is_none()).map(|(name, _)| name).join(", ");
        if !missing.is_empty() {
            return Err(format!("the history lacks {missing}; use `{COMMAND}`"));
        }
        let lacks = [
            (tres.or(gres), "Without the column AllocTRES, no job asks for GPUs."),
            (account, "Without the column Account, all jobs are in one namespace."),
            (limit, "Without the column Timelimit, no job has a limit."),
            (eligible, "Without the column Eligible, a wait includes the time until a job's dependencies were met."),
        ];
        self.history.caveats.extend(lacks.iter().filter(|(at, _)| at.is_none()).map(|(_, note)| note.to_string()));
        Ok(positions)
    }

    fn row(&mut self, row: Row) -> Result<(), String> {
        let [id, account, submit, eligible, start, end, elapsed, limit, tres, cpus, nodes, memory, gres] = row;
        // Steps run inside a job's allocation. The header comes again where outputs were joined.
        if id.contains('.') || COLUMNS[0].contains(&id) {
            return Ok(());
        }
        let start = time("Start", start)?;
        let resources = if tres.is_empty() { [cpus, nodes, memory, gres] } else { [tres, "", "", ""] };
        let mut whole = [id, account, limit].into_iter().chain(resources).filter(|_| start.is_some());
        if let Some(cut) = whole.find(|cell| cell.ends_with('+') && !cell.starts_with("Partition+")) {
            return Err(format!("sacct has cut `{}` short; use `{COMMAND}`", excerpt(cut)));
        }
        let (submit, eligible, end) = (time("Submit", submit)?, time("Eligible", eligible)?, time("End", end)?);
        self.latest = [submit, start, end].into_iter().flatten().fold(self.latest, i64::max);
        let mut totals =
            if tres.is_empty() { Totals::of_columns(cpus, nodes, memory, gres)? } else { Totals::of_tres(tres)? };
        let ran = span("Elapsed", elapsed, 1)?.or(start.zip(end).map(|(start, end)| (end - start).max(0) as u64));
        // A job that is cancelled while it waits can get the time of that as its start.
        let is_allocated = !totals.amounts.is_empty() && (ran != Some(0) || !tres.is_empty());
        let Some((start, arrived)) = start.zip(eligible.or(submit)).filter(|_| is_allocated) else {
            self.history.leave_out("never started", id);
            return Ok(());
        };
        if std::mem::take(&mut totals.shares_gpu) {
            self.history.change("its mps or shard is not carried over", id);
        }
        // Requeueing can move the time of eligibility past a start.
        let arrived = arrived.min(start);
        let job = Job {
            id: id.into(),
            namespace: account.into(),
            arrived,
            waited: Some(start.abs_diff(arrived)),
            ran: ran.unwrap_or_default(),
            limit: span("Timelimit", limit, 60)?.filter(|limit| *limit > 0),
            strategy: if totals.nodes > 1 { v1::Strategy::StrictSpread } else { v1::Strategy::Pack },
            bundles: totals.bundles(),
        };
        match ran {
            Some(_) => self.history.add(job),
            None => self.running.push((job, start)),
        }
        Ok(())
    }

    fn finish(mut self) -> History {
        for (job, start) in self.running {
            self.history.change("was still running, and ends with the history", &job.id);
            self.history.add(Job { ran: self.latest.abs_diff(start), ..job });
        }
        self.history
    }
}

/// Seconds since 1970. Slurm writes local time, or those seconds with `SLURM_TIME_FORMAT=%s`.
fn time(column: &str, text: &str) -> Result<Option<i64>, String> {
    if ["", "Unknown", "None", "0"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(None);
    }
    let stamp = || text.parse::<jiff::Timestamp>().ok();
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok().filter(|_| text.contains(':'))?).ok();
    // A smaller number is a spreadsheet's count of days.
    let seconds = text.parse::<u32>().ok().filter(|seconds| *seconds > 100_000_000).map(i64::from);
    match seconds.or_else(|| Some(stamp().or_else(local)?.as_second())) {
        None => Err(format!(
            "{column}: `{}` is not a time such as 2027-01-31T12:00:00; unset SLURM_TIME_FORMAT",
            excerpt(text)
        )),
        known => Ok(known),
    }
}

/// Seconds, from `[DD-[HH:]]MM:SS`, or from a plain number of `unit` seconds.
fn span(column: &str, text: &str, unit: u64) -> Result<Option<u64>, String> {
    let word = text.to_uppercase();
    if ["", "UNLIMITED", "INVALID", "PARTITION_LIMIT", "PARTITION+"].contains(&&*word) {
        return Ok(None);
    }
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = [days].into_iter().chain(clock.split(':')).map(|part| part.parse::<u32>().map(u64::from));
    match parts.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([0, plain]) => Ok(Some(plain * unit)),
        Ok([0, minutes, seconds]) => Ok(Some(minutes * 60 + seconds)),
        Ok([days, hours, minutes, seconds]) => Ok(Some(((days * 24 + hours) * 60 + minutes) * 60 + seconds)),
        _ => Err(format!("{column}: `{}` is not a time span such as 1-12:00:00", excerpt(text))),
    }
}

/// What a job had on all its nodes together. Memory is in MiB.
#[derive(Default)]
struct Totals {
    nodes: u64,
    amounts: BTreeMap<String, u64>,
    shares_gpu: bool,
}

impl Totals {
    /// Reads `cpu=16,gres/gpu:a100=8,gres/gpu=8,mem=64G,node=2`.
    fn of_tres(list: &str) -> Result<Self, String> {
        let (mut totals, mut gpus, mut typed, mut slices) = (Self::default(), 0, 0, 0);
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, amount) =
                entry.split_once('=').ok_or_else(|| format!("`{}` is not NAME=AMOUNT", excerpt(entry)))?;
            let name = name.to_lowercase();
            match name.strip_prefix("gres/").map(|gres| gres.split_once(':').unwrap_or((gres, ""))) {
                None if name == "cpu" => totals.add("CPU", count(amount, 0)?),
                None if name == "mem" => totals.add("memory", count(amount, 2)?),
                None if name == "node" => totals.nodes = count(amount, 0)?,
                None | Some(("gpumem" | "gpuutil", _)) => {}
                Some(("mps" | "shard", _)) => totals.shares_gpu = true,
                Some(("gpu", "")) => gpus = count(amount, 0)?,
                Some(("gpu", model)) => match (mig_slice(model), count(amount, 0)?) {
                    (Some(slice), count) => {
                        totals.add(&slice, count);
                        slices += count;
                    }
                    (None, count) => typed += count,
                },
                Some((other, "")) => totals.add(other, count(amount, 0)?),
                Some(_) => {}
            }
        }
        // The count without a model includes those with one.
        totals.add("GPU", gpus.saturating_sub(slices).max(typed));
        Ok(totals)
    }

    /// Before version 21.08, `memory` ends in `c` if it is for each CPU, and in `n` if it is for each node.
    fn of_columns(cpus: &str, nodes: &str, memory: &str, gres: &str) -> Result<Self, String> {
        let entries = gres.split(',').filter_map(|entry| entry.rsplit_once(':'));
        let mut totals = Self::of_tres(&entries.map(|(name, count)| format!("gres/{name}={count}")).join(","))?;
        let (cpus, nodes) = (count(cpus, 0)?, count(nodes, 0)?);
        let each = count(memory.trim_end_matches(['c', 'n', '?']), 2)?;
        let times = if memory.ends_with('c') {
            cpus
        } else if memory.ends_with('n') {
            nodes.max(1)
        } else {
            1
        };
        totals.add("CPU", cpus);
        totals.add("memory", each.saturating_mul(times));
        Ok(Self { nodes, ..totals })
    }

    fn add(&mut self, name: &str, amount: u64) {
        if amount > 0 {
            *self.amounts.entry(name.into()).or_default() += amount;
        }
    }

    /// One for each node, as even as whole CPUs and devices allow. Without a number of nodes, one for each CPU.
    fn bundles(&self) -> Vec<v1::Bundle> {
        let nodes = if self.nodes > 0 { self.nodes } else { self.amounts.get("CPU").copied().unwrap_or(1) };
        let spare = |name: &str, total: u64| if name == "memory" { 0 } else { total % nodes };
        let bounds = self.amounts.iter().map(|(name, total)| spare(name, *total)).chain([0, nodes]).sorted().dedup();
        let bundle = |(first, end): (u64, u64)| {
            let shares =
                self.amounts.iter().map(|(name, total)| (name, total / nodes + u64::from(first < spare(name, *total))));
            let amount = |(name, share): (&String, u64)| {
                (name.clone(), if name == "memory" { format!("{share}MiB") } else { share.to_string() })
            };
            v1::Bundle {
                resources: shares.filter(|(_, share)| *share > 0).map(amount).collect(),
                count: Some((end - first).try_into().unwrap_or(u32::MAX)),
                ..v1::Bundle::default()
            }
        };
        bounds.tuple_windows().map(bundle).collect()
    }
}

/// Reads `62.50G` in units of 1024 to the `power`, which is also the unit of a plain number.
fn count(text: &str, power: i32) -> Result<u64, String> {
    let scaled = ["K", "M", "G", "T", "P"]
        .into_iter()
        .zip(1..)
        .find_map(|(unit, power)| Some((text.strip_suffix(unit)?, power)));
    let (digits, given) = scaled.unwrap_or((if text.is_empty() { "0" } else { text }, power));
    let amount = digits.parse::<f64>().ok().map(|number| number * 1024_f64.powi(given - power));
    let amount = amount.filter(|amount| (0.0..1e12).contains(amount));
    amount
        .map(|amount| amount as u64)
        .ok_or_else(|| format!("`{}` is not an amount such as 16 or 62.50G", excerpt(text)))
}
