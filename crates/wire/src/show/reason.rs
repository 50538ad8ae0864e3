//! Verdicts, and the structured form of each reason.

use stook_api::v1::{self, ReasonKind as Kind};
use stook_core::{Extent, GroupName, JobReason, LeaseName, Reason, Resource, Total, Verdict};

use super::{group_name, names, text, time};

pub fn verdict(verdict: Verdict) -> v1::Verdict {
    match verdict {
        Verdict::Fits => v1::Verdict::Fits,
        Verdict::NotNow => v1::Verdict::NotNow,
        Verdict::Never => v1::Verdict::Never,
        Verdict::Undecided => v1::Verdict::Undecided,
    }
}

pub fn reason(reason: &Reason) -> v1::Reason {
    let (kind, facts) = facts(reason);
    v1::Reason { kind: kind.into(), text: reason.to_string(), ..facts }
}

fn facts(reason: &Reason) -> (Kind, v1::Reason) {
    let none = v1::Reason::default;
    match reason {
        Reason::NoNodes => (Kind::NoNodes, none()),
        Reason::Reconnecting { nodes } => (Kind::Reconnecting, v1::Reason { nodes: names(&nodes.first), ..none() }),
        Reason::UnknownResource { resource, asked, nearest } => {
            let nearest = nearest.as_ref().map(text).unwrap_or_default();
            (Kind::UnknownResource, v1::Reason { nearest, ..figures(resource, asked, 0) })
        }
        Reason::UnknownLabel { label, nearest } => {
            let nearest = nearest.as_ref().map(text).unwrap_or_default();
            (Kind::UnknownLabel, v1::Reason { subject: text(label), nearest, ..none() })
        }
        Reason::NoMatch { label, .. } => (Kind::NoMatch, v1::Reason { subject: text(label), ..none() }),
        Reason::Short { resource, asked, available, extent, .. }
        | Reason::ShortBeside { resource, asked, available, extent, .. } => {
            (Kind::Short, within(extent, resource, *asked, *available))
        }
        Reason::Fragmented { shape, count, resource, available, extent, .. } => {
            (Kind::Fragmented, within(extent, resource, shape.resources.get(resource).times(*count), *available))
        }
        Reason::TooFewPlaces { bundles, places, across, .. } => {
            (Kind::TooFewPlaces, figures(across.as_deref().unwrap_or_default(), bundles, places))
        }
        Reason::NoArrangement { resource, asked, available, .. } => {
            (Kind::NoArrangement, figures(resource, asked, available))
        }
        Reason::NodeTally { with_room, .. } => (Kind::NodeTally, figures("", "", with_room)),
        Reason::Occupied { resource, groups } => {
            let groups = of_groups(groups.first.iter().map(|(group, _)| group));
            (Kind::Occupied, v1::Reason { subject: resource.to_string(), ..groups })
        }
        Reason::Leased { resource, leases } => {
            let leases = leases.first.iter().map(|(lease, _)| lease_name(lease)).collect();
            (Kind::Leased, v1::Reason { subject: resource.to_string(), leases, ..none() })
        }
        Reason::SuspectGpus { nodes, .. } => {
            (Kind::SuspectGpus, v1::Reason { subject: Resource::Gpu.to_string(), nodes: names(&nodes.first), ..none() })
        }
        Reason::UsedOutside { resource, nodes, .. } => {
            (Kind::UsedOutside, v1::Reason { subject: resource.to_string(), nodes: names(&nodes.first), ..none() })
        }
        Reason::OverQuota { resource, asked, reserved, claimed, quota, .. } => {
            (Kind::OverQuota, figures(resource, asked, Total((quota.0 - reserved.0 - claimed.0).max(0))))
        }
        Reason::Guaranteed { resource, asked, available, .. } => {
            (Kind::Guaranteed, figures(resource, asked, available))
        }
        Reason::BeyondGuarantee { resource, asked, held, guaranteed, .. } => {
            (Kind::BeyondGuarantee, figures(resource, asked, Total((guaranteed.0 - held.0).max(0))))
        }
        Reason::FairShare { namespace, percent, .. } => {
            (Kind::FairShare, figures(namespace, f64::from(*percent) / 100.0, 1))
        }
        Reason::MinRuntime { at, .. } => (Kind::MinRuntime, v1::Reason { time: Some(time(*at)), ..none() }),
        Reason::PartlyCounted { .. } => (Kind::PartlyCounted, none()),
        Reason::Queued { .. } => (Kind::Queued, none()),
        Reason::Holding { nodes } => (Kind::Holding, v1::Reason { nodes: names(&nodes.first), ..none() }),
        Reason::HeldForOthers { groups } => (Kind::HeldForOthers, of_groups(&groups.first)),
        Reason::Evicted { eviction, .. } => {
            (Kind::Evicted, v1::Reason { time: Some(time(eviction.at)), ..of_groups([&eviction.for_group]) })
        }
        Reason::Preempting { groups } | Reason::TakingBack { groups } => (Kind::Preempting, of_groups(&groups.first)),
        Reason::EstimatedStart { at, .. } => (Kind::EstimatedStart, v1::Reason { time: Some(time(*at)), ..none() }),
        Reason::UnavailableNodes { nodes, .. } => {
            (Kind::UnavailableNodes, v1::Reason { nodes: names(&nodes.first), ..none() })
        }
        Reason::Searching => (Kind::Searching, none()),
        Reason::Broken { missing, of } => (Kind::Broken, figures("", of, of.saturating_sub(*missing))),
        Reason::Growing { placed, of, .. } => (Kind::Growing, figures("", of, placed)),
        Reason::Draining { nodes, reason, deadline, .. } => {
            let (nodes, time) = (names(&nodes.first), deadline.map(|(at, _)| time(at)));
            (Kind::Draining, v1::Reason { subject: text(reason), nodes, time, ..none() })
        }
        Reason::OnSilentNodes { nodes } => (Kind::OnSilentNodes, v1::Reason { nodes: names(&nodes.first), ..none() }),
        Reason::Job(JobReason::Awaits(jobs)) => (Kind::Awaits, of_groups(&jobs.first)),
        Reason::Job(JobReason::BacksOff { at, .. }) => (Kind::BacksOff, v1::Reason { time: Some(time(*at)), ..none() }),
        Reason::Job(
            JobReason::HostNotPlaced(host) | JobReason::HostFull(host) | JobReason::HostTooSmall { host, .. },
        ) => (Kind::HostNotReady, of_groups([host])),
        Reason::Job(JobReason::NeedsRunner) => (Kind::Declined, none()),
        Reason::Job(JobReason::Declined { nodes, .. }) => {
            (Kind::Declined, v1::Reason { nodes: names(&nodes.first), ..none() })
        }
        Reason::HeldBack { .. } => (Kind::HeldBack, none()),
        Reason::Autoscaler => (Kind::Autoscaler, none()),
        Reason::TryFewerBundles { fit, asked, .. } => (Kind::TryFewerBundles, figures("", asked, fit)),
        Reason::TrySmallerBundles { resource, fit, asked, .. } => {
            (Kind::TrySmallerBundles, figures(resource, asked, fit))
        }
        Reason::TryLooserRules { .. } => (Kind::TryLooserRules, none()),
        Reason::TryLargerNodes { count, .. } => (Kind::TryMoreNodes, figures("", count, "")),
        Reason::TryMoreNodes { count, like, .. } => (Kind::TryMoreNodes, figures(like, count, "")),
    }
}

pub(super) fn lease_name(lease: &LeaseName) -> v1::LeaseName {
    v1::LeaseName { id: lease.id.to_string(), owner: text(&lease.owner), namespace: text(&lease.namespace) }
}

fn figures(subject: impl ToString, asked: impl ToString, available: impl ToString) -> v1::Reason {
    let (subject, asked, available) = (subject.to_string(), asked.to_string(), available.to_string());
    v1::Reason { subject, asked, available, ..Default::default() }
}

fn within(extent: &Extent, resource: &Resource, asked: Total, available: Total) -> v1::Reason {
    let nodes = match extent {
        Extent::BundleOn(node) | Extent::GroupOn(node) => vec![text(node)],
        Extent::Cluster | Extent::Domain { .. } => Vec::new(),
    };
    v1::Reason { nodes, ..figures(resource, asked, available) }
}

fn of_groups<'a>(groups: impl IntoIterator<Item = &'a GroupName>) -> v1::Reason {
    v1::Reason { groups: groups.into_iter().map(group_name).collect(), ..Default::default() }
}
