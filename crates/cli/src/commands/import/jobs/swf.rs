//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, with -1 for unknown.

use itertools::Itertools;
use stook_api::v1;
use stook_core::{excerpt, limits};

use super::{History, Job};
use crate::files::Source;

const FIELDS: usize = 18;
/// The statuses of the further lines of a job that was swapped out. Its first line has the whole job.
const PARTIAL_RUNS: [i64; 3] = [2, 3, 4];

pub fn is_log(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let is_numbers = || first.split_whitespace().all(|word| number(word).is_some());
    first.starts_with(';') && first.contains(|c| c != ';')
        || first == ";"
        || first.split_whitespace().count() > 8 && is_numbers()
}

/// Some logs have decimals.
fn number(word: &str) -> Option<i64> {
    word.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number.round() as i64)
}

pub fn read(source: &Source) -> anyhow::Result<History> {
    let (mut history, mut processors) = (History::default(), None);
    for line in source.text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(comment) = line.strip_prefix(';') {
            processors =
                processors.or_else(|| number(comment.trim().strip_prefix("MaxProcs:")?.split_whitespace().next()?));
            continue;
        }
        let not_a_number = |word| source.fault_at(line, format!("`{}` is not a number", excerpt(word)));
        let words = line.split(';').next().unwrap_or_default().split_whitespace();
        let fields: Vec<_> = words.map(|word| number(word).ok_or_else(|| not_a_number(word))).try_collect()?;
        let [id, arrived, waited, ran, given, _, _, asked, limit, _, status, user, group, _, _, _, _, _, ..] =
            fields[..]
        else {
            return Err(source.fault_at(line, format!("a job has {FIELDS} fields, and this line has {}", fields.len())));
        };
        let (id, size) = (id.to_string(), if given > 0 { given } else { asked });
        match u64::try_from(ran) {
            _ if PARTIAL_RUNS.contains(&status) => {}
            Err(_) => history.leave_out("never started, or has no running time", &id),
            Ok(0) if given <= 0 => history.leave_out("never started, or has no running time", &id),
            _ if size <= 0 || arrived < 0 => history.leave_out("has no size, or no time of arrival", &id),
            _ if size as u64 > limits::BUNDLES_PER_GROUP => {
                history.leave_out("has more processors than a group has bundles", &id)
            }
            Ok(ran) => history.add(Job {
                id,
                namespace: match (group, user) {
                    (0.., _) => format!("group-{group}"),
                    (_, 0..) => format!("user-{user}"),
                    _ => String::new(),
                },
                arrived,
                waited: waited.try_into().ok(),
                ran,
                limit: limit.try_into().ok().filter(|limit| *limit > 0),
                bundles: vec![v1::Bundle {
                    resources: [("CPU".into(), "1".into())].into(),
                    count: Some(size as u32),
                    ..v1::Bundle::default()
                }],
                strategy: v1::Strategy::Pack,
            }),
        }
    }
    history.caveats.push("Each processor is a bundle of 1 CPU. Memory is not carried over.".into());
    let cluster =
        |count| format!("A cluster file for this machine is `nodes: [{{name: all, resources: {{CPU: {count}}}}}]`.");
    history.caveats.extend(processors.map(cluster));
    Ok(history)
}
