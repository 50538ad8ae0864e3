//! What an autoscaler sees. Bundles are written as Python dictionaries, as in `ray status`.

use itertools::Itertools;
use stook_api::v1;
use stook_core::Total;

use super::*;

/// `44.0`, `0.25`.
pub fn decimal(amount: Total) -> String {
    let text = amount.to_string();
    if text.contains('.') { text } else { text + ".0" }
}

fn dictionary(bundle: &v1::Bundle) -> String {
    let entry = |(name, text): (&String, &String)| {
        format!("'{}': {}", name.replace('\\', "\\\\").replace('\'', "\\'"), decimal(total(name, text)))
    };
    let selector = when(!bundle.selector.is_empty(), format!(" on {}", pairs(&bundle.selector)));
    format!("{{{}}}{selector}", bundle.resources.iter().map(entry).format(", "))
}

/// Each different bundle with its count, in order of first appearance.
fn tally(bundles: &[v1::Bundle]) -> impl Iterator<Item = (String, u32)> {
    let shapes = bundles.iter().map(|bundle| (dictionary(bundle), bundle.count.unwrap_or(1))).collect_vec();
    let counts = shapes.iter().cloned().into_grouping_map().sum();
    shapes.into_iter().map(|(shape, _)| shape).unique().map(move |shape| (shape.clone(), counts[&shape]))
}

pub fn demand(demand: &v1::Demand) -> String {
    let bundles = tally(&demand.bundles).map(|(shape, count)| format!("{shape} * {count}")).join(", ");
    let rules = [strategy(demand.strategy()), labelled("across", &demand.across), labelled("within", &demand.within)];
    format!("{bundles} ({}): {}+ pending placement groups", listed(rules), demand.group_count)
}

pub fn left_out(count: u32) -> Option<String> {
    (count > 0).then(|| format!("and {count} more, too large to list; see `stook group list --state pending`"))
}

pub fn constraints(heading: &str, bundles: &[v1::Bundle]) -> String {
    let lines = tally(bundles).map(|(shape, count)| format!("{shape}: {count}+ from request_resources()"));
    section(heading, lines, "no request_resources() constraints")
}

pub fn pending(pending: &[v1::PendingNodes]) -> String {
    let line =
        |nodes: &v1::PendingNodes| format!("{} {}", nodes.count, nodes.r#type.as_ref().map_or("", |it| &it.name));
    section("Pending", pending.iter().map(line), "no pending nodes")
}

pub fn overview(answer: &v1::GetDemandResponse, has_node_types: bool, removable: &[String]) -> String {
    let to_add = answer.nodes_to_add.iter().map(|(name, count)| format!("{count} {name}"));
    let unmet = answer.unmet.iter().map(demand).chain(left_out(answer.unmet_left_out));
    let sections = [
        section(
            "Demands",
            answer.demands.iter().map(demand).chain(left_out(answer.demands_left_out)),
            "no resource demands",
        ),
        constraints("Constraints", &answer.constraints),
        pending(&answer.pending),
        when(has_node_types, section("Nodes to add", to_add, "none")),
        when(has_node_types, section("Not placed even then", unmet, "")),
        section("Nodes that can go", removable.iter().cloned(), "none"),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).join("\n")
}
