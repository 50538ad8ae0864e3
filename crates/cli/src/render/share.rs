//! How the namespaces stand.

use itertools::Itertools;
use stook_api::v1;
use stook_core::Resource;

use super::*;
use crate::flags::Pairs;

/// With a row for each namespace and each of the `chosen` resources.
pub fn list(shares: &v1::Shares, chosen: &[Resource]) -> String {
    if shares.namespaces.is_empty() {
        return "No namespace has limits or groups.".into();
    }
    let resources = if chosen.is_empty() { telling(&shares.namespaces) } else { chosen.to_vec() };
    let rows = shares.namespaces.iter().cartesian_product(&resources).map(|(share, resource)| {
        let amount = |amounts: &Pairs| amounts.get(resource.name()).map(|text| figure(resource.name(), text));
        let competing = |text: String| when(share.share > 0.0, text);
        [
            share.namespace.clone(),
            share.weight.to_string(),
            competing(percent(share.share)),
            competing(percent(share.had)),
            competing(format!("{:.2}", share.had / share.share)),
            resource.to_string(),
            amount(&share.guaranteed).unwrap_or_default(),
            amount(&share.held).unwrap_or("0".into()),
            amount(&share.borrowed).unwrap_or_default(),
            amount(&share.waiting).unwrap_or("0".into()),
            share.waiting_groups.to_string(),
        ]
    });
    let header = [
        "NAMESPACE",
        "WEIGHT",
        "SHARE",
        "HAD",
        "HAD/SHARE",
        "RESOURCE",
        "GUARANTEED",
        "HELD",
        "BORROWED",
        "WAITING",
        "WAITING GROUPS",
    ];
    paragraphs([table(header, rows), shares.scaled.iter().map(|scaled| format!("Note: {}.", scaled.text)).join("\n")])
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// The resources that are guaranteed, or else the scarcest kind that anyone asks for.
fn telling(shares: &[v1::Share]) -> Vec<Resource> {
    let guaranteed = shares.iter().flat_map(|share| share.guaranteed.keys()).unique();
    let guaranteed = guaranteed.map(|name| resource(name)).sorted().collect_vec();
    let has_gpu = |share: &v1::Share| share.held.contains_key("GPU") || share.waiting.contains_key("GPU");
    match guaranteed.is_empty() {
        true => vec![if shares.iter().any(has_gpu) { Resource::Gpu } else { Resource::Cpu }],
        false => guaranteed,
    }
}
