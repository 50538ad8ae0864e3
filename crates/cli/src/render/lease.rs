//! Leases.

use std::time::Duration;

use stook_api::v1;
use stook_core::Span;

use super::*;

pub fn list(leases: &[v1::Lease]) -> String {
    if leases.is_empty() { "No leases.".into() } else { rows(leases, |lease| lease.node.clone()) }
}

/// For a view of their node.
pub fn on_one_node(leases: &[v1::Lease]) -> String {
    rows(leases, |_| String::new())
}

fn rows(leases: &[v1::Lease], node: fn(&v1::Lease) -> String) -> String {
    let now = Some(now());
    let row = |lease: &v1::Lease| {
        let bundle = lease.bundle.as_ref();
        [
            lease.id.clone(),
            lease.owner.clone(),
            lease.namespace.clone(),
            node(lease),
            bundle.map(|bundle| bundle.group_id.clone()).unwrap_or_default(),
            bundle.map(|bundle| bundle.index.to_string()).unwrap_or_default(),
            ranges(lease.gpus.iter().copied()),
            if lease.revocation.is_some() { "REVOKED" } else { "HELD" }.into(),
            between(lease.started_at, now),
            amounts(&lease.resources),
        ]
    };
    let header = ["LEASE", "OWNER", "NAMESPACE", "NODE", "GROUP", "BUNDLE", "GPUS", "STATE", "AGE", "RESOURCES"];
    table(header, leases.iter().map(row))
}

pub fn revoked(lease: &v1::Lease) -> String {
    let grace = stook_client::duration(lease.revocation.as_ref().and_then(|revocation| revocation.grace));
    let grace = Span(Duration::from_secs(grace.as_secs_f64().round() as u64));
    let owner = when(!lease.owner.is_empty(), format!(" of {}", lease.owner));
    format!("Revoked {}{owner} on {}. Its work has {grace} to stop.\n", lease.id, lease.node)
}
