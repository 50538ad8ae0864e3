//! The end of a simulation.

use std::time::Duration;

use itertools::Itertools;
use stook_api::v1;
use stook_core::{Span, limits};
use stook_sim::{Summary, Waits};

use super::*;

/// How many groups are listed one by one.
pub const LISTED_GROUPS: usize = 20;
const LISTED_NAMESPACES: usize = 20;

fn seconds(seconds: f64) -> String {
    Span(Duration::from_secs_f64(seconds)).to_string()
}

/// Each group with the second of its first placement.
pub fn groups(groups: &[(v1::Group, Option<f64>)]) -> String {
    let rows = groups.iter().map(|(group, started)| {
        let created = between(Some(Default::default()), group.created_at);
        let bundles = group.spec.as_ref().map(|spec| stook_wire::words::bundles(&spec.bundles)).unwrap_or_default();
        let started = started.map(seconds).unwrap_or_default();
        [group::name(group), group::state(group), verdict(group.verdict()), created, started, bundles]
    });
    table(["GROUP", "STATE", "VERDICT", "ARRIVED", "STARTED", "BUNDLES"], rows)
}

pub fn still_waiting(first: &[v1::Group], count: usize) -> String {
    let why = |group: &v1::Group| {
        let why = group::explanation(&group.explanation, &group.reasons).replace('\n', "\n ");
        format!("{}: {}\n {why}", group::name(group), verdict(group.verdict()))
    };
    section("Still waiting", first.iter().map(why).chain(and_more(first.len(), count, "")), "")
}

pub fn estimates(estimates: &stook_sim::Estimates) -> String {
    let stook_sim::Estimates { waited, estimated, on_time, early, late } = estimates;
    let row = |title: &str, groups: usize, misses: Option<&stook_sim::Misses>| {
        let [p50, p90] = misses.filter(|_| groups > 0).map(|it| [it.p50, it.p90].map(seconds)).unwrap_or_default();
        [title.into(), groups.to_string(), format!("{:.1}%", 100.0 * groups as f64 / (*waited).max(1) as f64), p50, p90]
    };
    let rows = [
        row("started within 1m of it", *on_time, None),
        row("started earlier", early.groups, Some(early)),
        row("started later", late.groups, Some(late)),
        row("had none", waited - estimated, None),
    ];
    table(["EXPECTED START", "GROUPS", "OF THOSE THAT WAITED", "BY P50", "BY P90"], rows)
}

/// The figures of each run, under its policy's name.
pub fn summaries(runs: &[(&str, Summary)]) -> String {
    let policy = |name: &str| when(runs.len() > 1, name);
    let outcomes = runs.iter().map(|(name, run)| {
        let [groups, started, given_up, waiting] =
            [run.groups, run.started, run.given_up, run.waiting].map(|count| count.to_string());
        let has_gpu = run.utilisation.iter().any(|usage| usage.resource == "GPU");
        let stranded = when(
            has_gpu,
            format!("{:.2} at the end, {:.1}% on average", run.stranded_gpu, run.mean_stranded_gpu_percent),
        );
        [name.to_string(), seconds(run.ended), groups, started, given_up, waiting, stranded]
    });
    let utilisation = runs.iter().flat_map(|(name, run)| {
        run.utilisation.iter().map(|usage| {
            let [mean, peak, last] =
                [usage.mean_percent, usage.peak_percent, usage.final_percent].map(|percent| format!("{percent:.1}%"));
            [usage.resource.clone(), policy(name), mean, peak, last]
        })
    });
    let real = runs.first().map(|(_, run)| &run.real_waits).filter(|waits| !waits.is_empty());
    let simulated = runs.iter().map(|(name, run)| (when(runs.len() > 1 || real.is_some(), *name), &run.waits));
    let waits = simulated.chain(real.map(|waits| ("real".into(), waits))).flat_map(|(name, waits)| {
        // With one class of size, its row would repeat the first.
        let rows = if waits.len() == 2 { &waits[..1] } else { waits };
        rows.iter().map(move |waits| {
            let [mean, p50, p90, p99, longest] =
                [waits.mean, waits.p50, waits.p90, waits.p99, waits.longest].map(seconds);
            [sizes(waits), name.clone(), waits.groups.to_string(), mean, p50, p90, p99, longest]
        })
    });
    paragraphs([
        table(["POLICY", "ENDED", "GROUPS", "STARTED", "GAVE UP", "WAITING", "STRANDED GPU"], outcomes),
        table(["UTILISATION", "POLICY", "MEAN", "PEAK", "AT THE END"], side_by_side(utilisation)),
        table(["WAIT TO START", "POLICY", "GROUPS", "MEAN", "P50", "P90", "P99", "LONGEST"], side_by_side(waits)),
        namespaces(runs),
    ])
}

/// Those that had the most, where there are several.
fn namespaces(runs: &[(&str, Summary)]) -> String {
    let Some((_, first)) = runs.first().filter(|(_, run)| run.namespaces.len() > 1) else { return String::new() };
    let all = &first.namespaces;
    let largest = (0..all.len()).sorted_by(|a, b| all[*b].share_percent.total_cmp(&all[*a].share_percent));
    let resource = first.utilisation.first().map_or("GPU", |usage| &usage.resource);
    let rows = largest.take(LISTED_NAMESPACES).cartesian_product(runs).map(|(position, (policy, run))| {
        let it = &run.namespaces[position];
        let wait = |waits: &Option<Waits>, figure: fn(&Waits) -> f64| {
            waits.as_ref().map(figure).map(seconds).unwrap_or_default()
        };
        [
            it.namespace.clone(),
            when(runs.len() > 1, *policy),
            it.weight.to_string(),
            format!("{:.1}%", it.share_percent),
            format!("{:.1}", it.reserved_seconds.get(resource).unwrap_or(&0.0) / 3600.0),
            format!("{}/{}", it.started, it.groups),
            when(it.evictions > 0, it.evictions.to_string()),
            wait(&it.waits, |waits| waits.mean),
            wait(&it.waits, |waits| waits.p90),
            wait(&it.waits, |waits| waits.longest),
            wait(&it.real_waits, |waits| waits.mean),
            wait(&it.real_waits, |waits| waits.p90),
        ]
    });
    let hours = format!("{resource} HOURS");
    let header = [
        "NAMESPACE",
        "POLICY",
        "WEIGHT",
        "HAD",
        &hours,
        "STARTED",
        "EVICTED",
        "MEAN WAIT",
        "P90",
        "LONGEST",
        "REAL MEAN",
        "REAL P90",
    ];
    let more = and_more(LISTED_NAMESPACES, all.len(), "; --output json has all");
    [table(header, rows)].into_iter().chain(more).join("\n")
}

/// Brings together the rows that have the same first cell.
fn side_by_side<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> Vec<[String; N]> {
    let mut sorted: Vec<[String; N]> = Vec::new();
    for row in rows {
        let after = sorted.iter().rposition(|other| other[0] == row[0]).map_or(sorted.len(), |position| position + 1);
        sorted.insert(after, row);
    }
    sorted
}

fn sizes(waits: &Waits) -> String {
    match (waits.least_bundles, u64::from(waits.most_bundles)) {
        (1, limits::BUNDLES_PER_GROUP) => "all".into(),
        (1, 1) => "1 bundle".into(),
        (least, limits::BUNDLES_PER_GROUP) => format!("{least}+ bundles"),
        (least, most) => format!("{least}-{most} bundles"),
    }
}
