//! Hours by whoever had them, for a terminal or a spreadsheet.

use std::{borrow::Cow, io};

use itertools::Itertools;
use stook_api::v1;
use stook_core::{OTHER, Resource};
use stook_wire::usage::Column;

use super::*;
use crate::flags::Pairs;

/// A terminal is only so wide.
const RESOURCES_IN_TEXT: usize = 4;
const GIB: f64 = (1_u64 << 30) as f64;

type Count = fn(&v1::UsageRow) -> u32;
const COUNTS: [(&str, Count); 4] = [
    ("started", |row| row.started),
    ("evicted", |row| row.evicted),
    ("succeeded", |row| row.succeeded),
    ("failed", |row| row.failed),
];

/// GPU, CPU and memory first.
fn resources(report: &v1::UsageReport) -> Vec<Resource> {
    let usual = [Resource::Gpu, Resource::Cpu, Resource::Memory];
    let all = report.rows.iter().flat_map(|row| row.reserved_seconds.keys()).unique().map(|name| resource(name));
    all.sorted_by_key(|it| (usual.iter().position(|other| other == it).unwrap_or(usual.len()), it.clone())).collect()
}

/// Bytes count in GiB.
fn hours(seconds: &Pairs, resource: &Resource) -> f64 {
    let seconds: f64 = seconds.get(resource.name()).and_then(|text| text.parse().ok()).unwrap_or_default();
    seconds / 3600.0 / if resource.is_bytes() { GIB } else { 1.0 }
}

pub fn text(report: &v1::UsageReport) -> String {
    let span = format!("from {} to {}", clock(report.since), clock(report.until));
    if report.rows.is_empty() {
        return format!("Nothing was reserved {span}.");
    }
    let all = resources(report);
    let shown = &all[..all.len().min(RESOURCES_IN_TEXT)];
    let counts = COUNTS.iter().filter(|(_, count)| report.rows.iter().any(|row| count(row) > 0)).collect_vec();
    let line = |keys: Vec<String>, rows: &[v1::UsageRow]| {
        let sums = shown.iter().flat_map(|resource| {
            let sum = |seconds: fn(&v1::UsageRow) -> &Pairs| rows.iter().map(|row| hours(seconds(row), resource)).sum();
            [sum(|row| &row.reserved_seconds), sum(|row| &row.used_seconds)].map(rounded)
        });
        let counts =
            counts.iter().map(|(_, count)| rows.iter().map(|row| u64::from(count(row))).sum::<u64>().to_string());
        keys.into_iter().chain(sums).chain(counts).collect_vec()
    };
    let unit = |resource: &Resource| format!("{resource}{}", when(resource.is_bytes(), " GiB"));
    let header = (report.by.iter().map(|column| column.to_uppercase()))
        .chain(shown.iter().flat_map(|resource| [format!("{} RESERVED", unit(resource)), "USED".into()]))
        .chain(counts.iter().map(|(name, _)| name.to_uppercase()));
    let key = |key: &String| if key.is_empty() { "-".into() } else { key.clone() };
    let rows = report.rows.chunks(1).map(|row| line(row[0].keys.iter().map(key).collect(), row));
    let in_all = (0..report.by.len()).map(|column| when(column == 0, "(all)")).collect();
    let in_all = (report.rows.len() > 1).then(|| line(in_all, &report.rows));
    let more = (all.len() > shown.len()).then(|| format!("--output csv has all {} resources.", all.len()));
    let table = aligned([header.collect_vec()].into_iter().chain(rows).chain(in_all));
    paragraphs([format!("Hours {span}"), table, more.unwrap_or_default()])
}

fn rounded(hours: f64) -> String {
    match hours {
        0.0 => "0".into(),
        ..0.001 => "<0.001".into(),
        ..1.0 => format!("{hours:.3}"),
        _ => format!("{hours:.1}"),
    }
}

pub fn csv(report: &v1::UsageReport, out: impl io::Write) -> io::Result<()> {
    let (mut writer, resources) = (csv::Writer::from_writer(out), resources(report));
    let is_date = report.by.iter().map(|by| matches!(Column::parse(by), Ok(Column::Day | Column::Month))).collect_vec();
    let titles = resources.iter().flat_map(|resource| {
        ["reserved", "used"].map(|kind| format!("{kind}_{resource}{}_hours", when(resource.is_bytes(), "_GiB")))
    });
    let header = report.by.iter().cloned().chain(titles).chain(COUNTS.map(|(name, _)| name.into()));
    let header = header.map(|title| inert(&title).into_owned()).collect_vec();
    let rows = report.rows.iter().map(|row| {
        let keys =
            row.keys.iter().zip(&is_date).map(|(key, is_date)| if *is_date { key.clone() } else { inert(key).into() });
        let sums = resources.iter().flat_map(|resource| {
            [&row.reserved_seconds, &row.used_seconds].map(|seconds| format!("{:.6}", hours(seconds, resource)))
        });
        keys.chain(sums).chain(COUNTS.map(|(_, count)| count(row).to_string())).collect_vec()
    });
    for record in [header].into_iter().chain(rows) {
        writer.write_record(record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })?;
    }
    writer.flush()
}

/// With a `'` before whatever a spreadsheet could take for a formula, a number, a date or a truth value.
fn inert(text: &str) -> Cow<'_, str> {
    const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    let is_plain = |cell: &str| {
        let lower = cell.to_lowercase();
        let rest = lower.trim_start_matches(char::is_alphabetic);
        let is_date = MONTHS.iter().any(|month| lower.starts_with(month))
            && !rest.is_empty()
            && !rest.contains(char::is_alphabetic);
        let is_word = cell.starts_with(|first: char| first.is_alphabetic() || first == '_');
        cell.is_empty() || OTHER == cell || is_word && !is_date && !matches!(&*lower, "true" | "false")
    };
    // Where the comma marks decimals, a semicolon begins a new cell.
    if text.split(';').all(is_plain) {
        return text.into();
    }
    text.split(';').map(|cell| if is_plain(cell) { cell.into() } else { format!("'{cell}") }).join(";").into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_stay_text() {
        for name in ["vision", "équipe-2", "a=b", "marketing", "(other)", ""] {
            assert_eq!(super::inert(name), name);
        }
        for name in ["=1+1", "+1", "-x", "@SUM(A1)", "＝1", "007", "1e5", "TRUE", "MARCH1", "sep-2", "'quoted"] {
            assert_eq!(super::inert(name), format!("'{name}"));
        }
        assert_eq!(super::inert("a;=1"), "a;'=1");
    }
}
