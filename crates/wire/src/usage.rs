//! Reports of who has had what: reads the question, and sums a statement up by it.

use std::ops::Range;

use itertools::Itertools;
use stook_api::v1;
use stook_core::{
    Charge, Invalid, Labels, Name, OTHER, Resource, Runs, Selector, Statement, Sum, Time, Totals, checked_name,
    excerpt, limits,
};

use crate::{
    clock,
    parse::{self, Field},
    show,
};

const MOST_COLUMNS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Column {
    Namespace,
    Owner,
    GpuModel,
    Label(Name),
    /// All of them together.
    Labels,
    Day,
    Month,
}

impl Column {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (word, label) = text.split_once([':', '=']).map_or((text, None), |(word, label)| (word, Some(label)));
        Ok(match (&*word.to_ascii_lowercase().replace('-', "_"), label) {
            ("namespace", None) => Self::Namespace,
            ("owner", None) => Self::Owner,
            ("gpu_model", None) => Self::GpuModel,
            ("label", Some(label)) => Self::Label(checked_name(label)?),
            ("label" | "labels", None) => Self::Labels,
            ("day", None) => Self::Day,
            ("month", None) => Self::Month,
            _ => {
                let known = "namespace, owner, gpu-model, label:KEY, labels, day, month";
                return Err(Invalid::new(format!("`{}` is not one of {known}", excerpt(text))));
            }
        })
    }

    fn cell<'a>(&self, Charge { payer, first, .. }: &'a Charge) -> Cell<'a> {
        // Days go by the scheduler's time, as sheets do, and are named by the system's time at their noon.
        let date = || {
            let noon = clock::to_system(Time(first.0 - first.0 % DAY_MICROS + DAY_MICROS / 2));
            jiff::tz::Offset::UTC
                .to_datetime(jiff::Timestamp::from_microsecond(noon.0 as i64).unwrap_or_default())
                .date()
        };
        match self {
            Self::Namespace => Cell::Text(&payer.namespace),
            Self::Owner => Cell::Text(&payer.owner),
            Self::GpuModel => Cell::Text(&payer.gpu_model),
            Self::Label(key) => Cell::Text(payer.labels.get(key).or(payer.labels.get(&OTHER)).map_or("", Name::as_str)),
            Self::Labels => Cell::Labels(&payer.labels),
            Self::Day => Cell::Day(date()),
            Self::Month => Cell::Month(date().first_of_month()),
        }
    }
}

const DAY_MICROS: u64 = 86_400_000_000;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cell<'a> {
    Text(&'a str),
    Labels(&'a Labels),
    Day(jiff::civil::Date),
    Month(jiff::civil::Date),
}

impl Cell<'_> {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => (*text).into(),
            Self::Labels(labels) if labels.get(&OTHER).is_some() => OTHER.to_string(),
            Self::Labels(labels) => labels.iter().map(|(key, value)| format!("{key}={value}")).join(","),
            Self::Day(date) => date.to_string(),
            Self::Month(date) => date.strftime("%Y-%m").to_string(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Question {
    span: Range<Time>,
    by: Vec<String>,
    columns: Vec<Column>,
    pub namespace: Option<Name>,
    owner: Option<Name>,
    selector: Selector,
}

impl Question {
    pub fn parse(wire: &v1::GetUsageRequest) -> Result<Self, Invalid> {
        let v1::GetUsageRequest { since, until, by, namespace, owner, selector } = wire;
        if by.len() > MOST_COLUMNS {
            return Err(Invalid::new(format!("{} columns pass the limit of {MOST_COLUMNS}", by.len())).under("by"));
        }
        if let Some(twice) = by.iter().duplicates().next() {
            return Err(Invalid::new(format!("`{}` is given twice", excerpt(twice))).under("by"));
        }
        let span = since.as_ref().map_or(Time::default(), parse::time)..until.as_ref().map_or(Time::NEVER, parse::time);
        if span.end < span.start {
            return Err(Invalid::new("it is earlier than `since`").under("until"));
        }
        Ok(Self {
            span,
            columns: by.iter().map(|text| Column::parse(text)).try_collect().field("by")?,
            by: by.clone(),
            namespace: parse::optional_text(namespace).field("namespace")?,
            owner: parse::optional_text(owner).field("owner")?,
            selector: Selector::parse(selector).field("selector")?,
        })
    }

    pub fn answer(&self, statement: &Statement) -> Result<v1::UsageReport, Invalid> {
        let sums = statement.sum(self.span.clone(), |charge| {
            let payer = &charge.payer;
            let wanted = self.namespace.as_ref().is_none_or(|namespace| *namespace == payer.namespace)
                && self.owner.as_ref().is_none_or(|owner| *owner == payer.owner)
                && self.selector.matches(&payer.labels);
            wanted.then(|| self.columns.iter().map(|column| column.cell(charge)).collect_vec())
        });
        if sums.len() > limits::USAGE_ROWS {
            let problem =
                format!("{} rows pass the limit of {}; ask for a shorter span", sums.len(), limits::USAGE_ROWS);
            return Err(Invalid::new(problem).under("by"));
        }
        let kept = |time: Time| Some(show::time(time.clamp(statement.horizon, statement.now)));
        let rows = sums.iter().map(|(cells, sum)| row(cells, sum)).collect();
        Ok(v1::UsageReport { since: kept(self.span.start), until: kept(self.span.end), by: self.by.clone(), rows })
    }
}

fn row(cells: &[Cell], Sum { seconds, runs }: &Sum) -> v1::UsageRow {
    let resources: Vec<&Resource> = seconds.reserved.iter().chain(seconds.used.iter()).map(|(name, _)| name).collect();
    let amounts = |totals: &Totals| show::amounts(resources.iter().map(|resource| (*resource, totals.get(resource))));
    let Runs { started, evicted, succeeded, failed } = *runs;
    v1::UsageRow {
        keys: cells.iter().map(Cell::text).collect(),
        reserved_seconds: amounts(&seconds.reserved),
        used_seconds: amounts(&seconds.used),
        started,
        evicted,
        succeeded,
        failed,
    }
}
