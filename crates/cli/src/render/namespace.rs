//! Namespaces.

use itertools::Itertools;
use stook_api::v1;
use stook_core::Span;

use super::*;

pub fn list(namespaces: &[v1::Namespace]) -> String {
    if namespaces.is_empty() {
        return "No namespace has limits.".into();
    }
    let weighted = namespaces.iter().any(|namespace| namespace.weight.is_some_and(|weight| weight != 1.0));
    let rows = namespaces.iter().map(|namespace| {
        let highest = namespace.max_priority.map_or("any".into(), |priority| priority.to_string());
        let quota = if namespace.quota.is_empty() { "no quota".into() } else { quota(namespace) };
        let scaled = namespace.guaranteed != namespace.guarantee;
        let guarantee = amounts(&namespace.guarantee)
            + &when(scaled, format!(" (scaled down to {})", amounts(&namespace.guaranteed)));
        let min_runtime = namespace.min_runtime.map(|span| Span(stook_client::duration(Some(span))).to_string());
        let weight = when(weighted, namespace.weight.unwrap_or(1.0).to_string());
        [namespace.name.clone(), highest, quota, guarantee, weight, min_runtime.unwrap_or_default()]
    });
    table(["NAME", "MAX PRIORITY", "RESERVED/QUOTA", "GUARANTEE", "WEIGHT", "MIN RUNTIME"], rows)
}

/// `4/16 GPU, 0B/1TiB memory`.
pub fn quota(namespace: &v1::Namespace) -> String {
    let share = |(name, limit): (&String, &String)| {
        let reserved = namespace.reserved.get(name).map_or("0", String::as_str);
        format!("{}/{} {name}", figure(name, reserved), figure(name, limit))
    };
    namespace.quota.iter().map(share).join(", ")
}
