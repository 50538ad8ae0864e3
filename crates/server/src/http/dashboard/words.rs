//! Small wordings that templates share. All return plain text, which the templates escape.

use std::{borrow::Borrow, fmt::Display, ops::Range};

use itertools::Itertools;
use jiff::Timestamp;
use stook_core::{
    Devices, EventKind, Explanation, GpuHealth, Group, GroupName, GroupState, NodeView, Reason, Resource, Run, Shape,
    Time, Total, Verdict,
};

const SHAPES_LISTED: usize = 3;

/// A word, and the class that colours it.
pub struct Badge(pub &'static str, pub &'static str);

pub fn node_state(view: &NodeView) -> Badge {
    match (view.node.loss, view.idle_since) {
        (Some(_), _) => Badge("Lost", "bad"),
        _ if view.silent => Badge("Silent", "warn"),
        _ if view.node.drain.is_some() => Badge("Drained", "plain"),
        (_, Some(_)) => Badge("Idle", "good"),
        _ => Badge("Active", "busy"),
    }
}

pub fn takes_nothing(view: &NodeView) -> bool {
    view.silent || view.node.loss.is_some() || view.node.drain.is_some()
}

pub fn failed_gpus(view: &NodeView) -> usize {
    view.node.gpus.iter().filter(|gpu| gpu.health != GpuHealth::Healthy).count()
}

pub fn group_state(group: &Group) -> Badge {
    match group.state {
        GroupState::Pending => Badge("Pending", "warn"),
        GroupState::Created => Badge("Created", "good"),
        GroupState::Rescheduling { .. } => Badge("Rescheduling", "bad"),
        GroupState::Removed { .. } => Badge("Removed", "plain"),
    }
}

pub fn verdict(explanation: &Explanation) -> Badge {
    match explanation.verdict {
        Verdict::Fits => Badge("Fits", "good"),
        Verdict::NotNow => Badge("Not now", "warn"),
        Verdict::Never => Badge("Never fits", "bad"),
        Verdict::Undecided => Badge("Undecided", "plain"),
    }
}

pub fn event_kind(kind: &EventKind) -> Badge {
    match kind {
        EventKind::Queued => Badge("Queued", "warn"),
        EventKind::Placed { repair, .. } => Badge(if *repair { "Repaired" } else { "Placed" }, "good"),
        EventKind::Removed(_) => Badge("Removed", "plain"),
        EventKind::BundlesLost { .. } | EventKind::NodeLost(_) => Badge("Lost", "bad"),
        EventKind::EvictionNotice { .. } => Badge("Notice", "warn"),
        EventKind::Evicted { .. } => Badge("Evicted", "bad"),
        EventKind::NodeJoined => Badge("Joined", "busy"),
        EventKind::NodeDrained => Badge("Drained", "plain"),
        EventKind::NodeForgotten => Badge("Forgotten", "plain"),
        _ => Badge("Changed", "plain"),
    }
}

/// When the group came into its state. An evicted group keeps its time of arrival.
pub fn state_began(group: &Group) -> Time {
    match group.state {
        GroupState::Pending => group.created_at,
        GroupState::Created => group.placed_at.unwrap_or(group.created_at),
        GroupState::Rescheduling { since: at } | GroupState::Removed { at, .. } => at,
    }
}

/// The groups that an explanation names and the caller may open.
pub fn groups_named(explanation: &Explanation) -> Vec<&GroupName> {
    let named = explanation.reasons.iter().flat_map(|reason| match reason {
        Reason::Occupied { groups, .. } => groups.first.iter().map(|(group, _)| group).collect(),
        Reason::HeldForOthers { groups } | Reason::Preempting { groups } => groups.first.iter().collect(),
        _ => Vec::new(),
    });
    named.filter(|group| !group.namespace.is_empty()).unique_by(|group| group.id).collect()
}

/// The pieces of a sentence, each with whether it stood between backticks.
pub fn pieces(text: impl Display) -> Vec<(String, bool)> {
    let text = text.to_string();
    if text.matches('`').count() % 2 == 1 {
        return vec![(text, false)];
    }
    text.split('`').map(String::from).zip([false, true].into_iter().cycle()).collect()
}

pub fn asks(group: &Group) -> String {
    shapes(group.spec.bundles.runs().map(|(shape, indices)| (&**shape, indices.len())))
}

pub fn demands(runs: &[Run]) -> String {
    shapes(runs.iter().map(|run| (&*run.shape, run.count as usize)))
}

/// `4 × {GPU: 8}, 1 × {CPU: 2}`.
fn shapes<'a>(runs: impl ExactSizeIterator<Item = (&'a Shape, usize)>) -> String {
    let more = runs.len().checked_sub(SHAPES_LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    runs.take(SHAPES_LISTED).map(|(shape, count)| format!("{count} × {shape}")).chain(more).join(", ")
}

pub fn quantities(amounts: &[(Resource, Total)]) -> String {
    amounts.iter().map(|(resource, amount)| resource.quantity(*amount)).join(", ")
}

/// `0–3, 6`.
pub fn devices(devices: &Devices) -> String {
    let join = |a: Range<usize>, b: Range<usize>| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) };
    let runs = devices.iter().map(|device| device..device + 1).coalesce(join);
    runs.map(|run| if run.len() > 1 { format!("{}–{}", run.start, run.end - 1) } else { run.start.to_string() })
        .join(", ")
}

/// `1 node`, `2 nodes`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn clock(time: impl Borrow<Time>) -> String {
    let time = Timestamp::from_microsecond(stook_wire::clock::to_system(*time.borrow()).0 as i64).unwrap_or_default();
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}
