//! Small pieces of wording that several views share.

use std::time::Duration;

use itertools::Itertools;
use stook_api::{Timestamp, v1};
pub use stook_core::counted;
use stook_core::{Name, Resource, Span, Total};
pub use stook_wire::words::{loss_policy, pairs, ranges, strategy, word};

use crate::flags::Pairs;

pub fn verdict(verdict: v1::Verdict) -> String {
    word(verdict.as_str_name(), "VERDICT_")
}

/// The first three, and how many more there are.
pub fn first_few(items: impl Iterator<Item = String>) -> String {
    const SHOWN: usize = 3;
    let items = items.collect_vec();
    items.iter().take(SHOWN).cloned().chain(and_more(SHOWN, items.len(), "")).join(", ")
}

/// `text` if the condition holds, or else nothing.
pub fn when(condition: bool, text: impl Into<String>) -> String {
    if condition { text.into() } else { String::new() }
}

/// Joins those that are not empty.
pub fn listed(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).join(", ")
}

/// `within rack`, or nothing if there is no value.
pub fn labelled(label: &str, value: &str) -> String {
    when(!value.is_empty(), format!("{label} {value}"))
}

/// A line for what was left out of a list of `count`.
pub fn and_more(shown: usize, count: usize, hint: &str) -> Option<String> {
    (count > shown).then(|| format!("… and {} more{hint}", count - shown))
}

pub fn resource(name: &str) -> Resource {
    Resource::parse(name).unwrap_or_else(|_| Resource::Custom(Name::from(name)))
}

/// A figure of the API. An absent one is zero.
pub fn total(name: &str, text: &str) -> Total {
    Total::parse(text, &resource(name)).unwrap_or_default()
}

pub fn is_positive(figure: &str) -> bool {
    !matches!(figure, "" | "0")
}

/// `1.5`, or `16GiB`.
pub fn figure(name: &str, text: &str) -> String {
    resource(name).figure(total(name, text))
}

/// The same, rounded as the status has it.
pub fn usage_figure(name: &str, text: &str) -> String {
    stook_wire::words::usage_figure(&resource(name), total(name, text))
}

/// `8 CPU, 16GiB memory`.
pub fn amounts(resources: &Pairs) -> String {
    resources.iter().map(|(name, text)| resource(name).quantity(total(name, text))).join(", ")
}

/// The name by which commands take the group: `train`, `team/train`, or its id.
pub fn group_name(id: &str, namespace: &str, name: &str) -> String {
    stook_wire::parse::group_name(id, namespace, name).map_or_else(|_| id.into(), |group| group.to_string())
}

pub fn mentioned(group: Option<&v1::GroupName>) -> String {
    group.map(|group| group_name(&group.id, &group.namespace, &group.name)).unwrap_or_default()
}

pub fn now() -> Timestamp {
    timestamp(jiff::Timestamp::now())
}

pub fn timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

/// `2027-01-02 12:00:00 UTC`.
pub fn clock(time: Option<Timestamp>) -> String {
    time.map(stook_wire::words::clock).unwrap_or_default()
}

/// The whole seconds from one moment to a later one, as in `4m 12s`.
pub fn between(earlier: Option<Timestamp>, later: Option<Timestamp>) -> String {
    let [earlier, later] = [earlier, later].map(|time| time.as_ref().map(stook_wire::parse::time));
    let span = |(earlier, later): (_, stook_core::Time)| Span(Duration::from_secs(later.since(earlier).as_secs()));
    earlier.zip(later).map(|pair| span(pair).to_string()).unwrap_or_default()
}

/// `2027-01-02 12:00:00 UTC (4m 12s ago)`.
pub fn moment(time: Option<Timestamp>) -> String {
    when(time.is_some(), format!("{} ({} ago)", clock(time), between(time, Some(now()))))
}

/// `2027-01-02 12:00:00 UTC (in 4m 12s)`.
pub fn coming(time: Option<Timestamp>) -> String {
    when(time.is_some(), format!("{} (in {})", clock(time), between(Some(now()), time)))
}
