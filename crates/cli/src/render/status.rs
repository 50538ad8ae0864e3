//! `stook status`. Scripts read the first sections, which have the form of `ray status`, so new things go after them.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use stook_api::v1;

use super::*;

const RULE: &str = "---------------------------------------------------------------";
/// Without `-v`, a list that can be as long as the cluster is large stops here.
const BRIEF: usize = 50;

/// `nodes` are given for the verbose form.
pub fn status(status: &v1::Status, request_time: Duration, nodes: Option<&[v1::Node]>) -> String {
    let most = if nodes.is_some() { usize::MAX } else { BRIEF };
    let head = format!("======== Cluster status: {} ========", clock(status.time));
    let head = format!("{head}\nRequest time: {:.6}s", request_time.as_secs_f64());
    let live = nodes.unwrap_or_default().iter().filter(|node| node.state() != v1::NodeState::Lost);
    paragraphs(
        [head, node_status(status), resources(status, most)]
            .into_iter()
            .chain(live.map(|node| verbose_node(node, status)))
            .chain([scheduling(status, most)]),
    )
}

fn chapter(title: &str, sections: impl IntoIterator<Item = String>) -> String {
    format!("{title}\n{RULE}\n{}", sections.into_iter().filter(|section| !section.is_empty()).join("\n"))
}

fn shortened(lines: impl ExactSizeIterator<Item = String>, most: usize) -> impl Iterator<Item = String> {
    let rest = and_more(most, lines.len(), "; see `stook status -v`");
    lines.take(most).chain(rest)
}

fn node_status(status: &v1::Status) -> String {
    let by_type = |counts: &BTreeMap<String, u32>| counts.iter().map(|(name, n)| format!("{n} {name}")).collect_vec();
    let failures = &status.recent_failures;
    let failure = |node: &v1::Node| format!("{} ({}): {}", node.name, node.r#type, node::loss(node, status.time));
    let more = and_more(failures.len(), status.recent_failure_count as usize, "; see `stook node list`");
    chapter(
        "Node status",
        [
            section("Active", by_type(&status.active), "no active nodes"),
            section("Idle", by_type(&status.idle), "no idle nodes"),
            demand::pending(&status.pending),
            section("Recent failures", failures.iter().map(failure).chain(more), "no failures"),
        ],
    )
}

fn resources(status: &v1::Status, most: usize) -> String {
    let demands =
        shortened(status.demands.iter().map(demand::demand), most).chain(demand::left_out(status.demands_left_out));
    chapter(
        "Resources",
        [
            section("Total Usage", by_resource(&status.usage, most, usage), "no resources") + "\n",
            demand::constraints("Total Constraints", &status.constraints),
            section("Total Demands", demands, "no resource demands"),
        ],
    )
}

/// A line for each resource, by name. If there are too many, custom resources are the ones left out.
fn by_resource(usages: &[v1::Usage], most: usize, line: fn(&v1::Usage) -> String) -> impl Iterator<Item = String> {
    let is_custom = |usage: &v1::Usage| matches!(resource(&usage.resource), stook_core::Resource::Custom(_));
    let kept = usages.iter().k_smallest_by_key(most.min(usages.len()), |usage| (is_custom(usage), &usage.resource));
    kept.sorted_by_key(|usage| &usage.resource).map(line).chain(and_more(most, usages.len(), "; see `stook status -v`"))
}

/// `44.0`, or for memory `0B` and `36.00GiB`.
fn amount(name: &str, text: &str) -> String {
    let amount = total(name, text);
    if resource(name).is_bytes() { stook_wire::words::bytes(amount) } else { demand::decimal(amount) }
}

fn usage(usage: &v1::Usage) -> String {
    let name = &usage.resource;
    let [used, total, in_groups, reserved] =
        [&usage.used, &usage.total, &usage.used_in_groups, &usage.reserved].map(|text| amount(name, text));
    let groups = format!(" ({in_groups} used of {reserved} reserved in placement groups)");
    format!("{used}/{total} {name}{}", when(is_positive(&usage.reserved), groups))
}

fn free(usage: &v1::Usage) -> String {
    let name = &usage.resource;
    let stranded = format!(" ({} stranded: recent requests cannot use it)", amount(name, &usage.stranded));
    format!("{} {name}{}", amount(name, &usage.free), when(is_positive(&usage.stranded), stranded))
}

fn verbose_node(node: &v1::Node, status: &v1::Status) -> String {
    let in_use = node.usage.iter().filter(|usage| is_positive(&usage.used)).map(|usage| &usage.resource).sorted();
    let mut activity = in_use.map(|name| format!("Resource: {name} currently in use.")).collect_vec();
    if node.lease_count > 0 {
        activity.push("Busy workers on node.".into());
    } else if activity.is_empty() && node.bundle_count > 0 {
        activity.push(format!("{} reserved, and not in use.", counted(node.bundle_count, "bundle")));
    }
    let silence = if node.reconnecting { "Reconnecting" } else { "Silent" };
    let lines = [
        format!("Id: {}", node.id),
        labelled("Idle:", &between(node.idle_since, status.time)),
        when(node.silent, format!("{silence}: takes nothing new until it reports again")),
        when(
            node.drained,
            format!(
                "Drained{}{}",
                labelled(":", &node.drain_reason),
                labelled("; out of service at", &clock(node.drain_deadline))
            ),
        ),
        section("Usage", by_resource(&node.usage, usize::MAX, usage), "no resources"),
        section("Activity", activity, "no activity"),
    ];
    let body = lines.iter().flat_map(|part| part.lines()).map(|line| format!("\n {line}")).join("");
    format!("Node: {} ({}){body}", node.name, node.r#type)
}

fn scheduling(status: &v1::Status, most: usize) -> String {
    let waiting = status.waiting.iter().map(|group| {
        let why = group::explanation(&group.explanation, &group.reasons).replace('\n', "\n ");
        let age = match group.placed_at {
            Some(_) => format!(", last placed {} ago", between(group.placed_at, status.time)),
            None => format!(" for {}", between(group.created_at, status.time)),
        };
        format!("{}: {}{age}\n {why}", group::name(group), verdict(group.verdict()))
    });
    let unused = status.unused.iter().map(|unused| {
        let (name, idle) = (mentioned(unused.group.as_ref()), between(unused.since, status.time));
        format!("{name}: {}, unused for {idle}", amounts(&unused.reserved))
    });
    let with_quota = status.namespaces.iter().filter(|namespace| !namespace.quota.is_empty()).collect_vec();
    let quotas = with_quota.into_iter().map(|it| format!("{}: {}", it.name, namespace::quota(it)));
    let is_cut = status.waiting.len() >= stook_core::limits::GROUPS_IN_STATUS;
    let rest = if is_cut { "; see `stook group list`" } else { " in other namespaces" };
    let more_waiting = and_more(status.waiting.len(), status.waiting_count as usize, rest);
    let more_unused = and_more(status.unused.len(), status.unused_count as usize, "");
    let groups = format!("{} placed, {} waiting", status.placed_count, status.waiting_count);
    chapter(
        "Scheduling",
        [
            section("Notices", notices(status), ""),
            section("Free to reserve", by_resource(&status.usage, most, free), "nothing"),
            section("Groups", [groups], ""),
            section("Waiting", waiting.chain(more_waiting), ""),
            section("Reserved but unused for an hour", unused.chain(more_unused), ""),
            section("Quotas (reserved/quota)", shortened(quotas, most), ""),
        ],
    )
}

fn notices(status: &v1::Status) -> impl Iterator<Item = String> {
    let suspended = "More than a third of the nodes are silent, so none is declared lost. Check the network.";
    let unwritable = "The server cannot write to its store; its disk may be out of space, and its log says why. This is what it \
                      stored last. Until a write succeeds nothing changes, and no node counts as free.";
    let (awaited, silent) = (status.reconnecting_count, status.silent_count.saturating_sub(status.reconnecting_count));
    [
        when(status.store_unwritable, unwritable),
        when(status.losses_suspended, suspended),
        when(
            status.namespaces.iter().any(|namespace| namespace.guaranteed != namespace.guarantee),
            "The guarantees add up to more than the cluster has, and are scaled down. See `stook share`.",
        ),
        when(awaited > 0 && !status.store_unwritable, stook_wire::words::reconnecting(awaited)),
        when(silent > 0, format!("{} silent, and taking nothing new.", counted(silent, "node"))),
        when(
            status.drained_count > 0,
            format!(
                "{} drained, and taking nothing new unless it ends before a deadline.",
                counted(status.drained_count, "node")
            ),
        ),
        when(
            status.tainted_count > 0,
            format!(
                "{} with taints. What is free there is only for pods that tolerate them.",
                counted(status.tainted_count, "node")
            ),
        ),
    ]
    .into_iter()
    .filter(|notice| !notice.is_empty())
}
