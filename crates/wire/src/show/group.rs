//! Groups, plans and leases.

use stook_api::v1;
use stook_core::{
    Bundles, Decision, Explanation, Group, GroupName, GroupState, LeaseView, Method, Plan, RemovalCause, Seat, Shape,
    Strategy, Time, Verdict,
};

use super::{amounts, devices, group_spec, names, reason, text, time, verdict};

/// `explanation` is given if it was asked for.
pub fn group(group: &Group, explanation: Option<&Explanation>) -> v1::Group {
    let mut shown = listed_group(group, explanation);
    shown.job = super::job(group, true);
    shown
}

/// Like [`group`], with a job's last attempt alone, and no ranks.
pub fn listed_group(group: &Group, explanation: Option<&Explanation>) -> v1::Group {
    let mut shown = group_summary(group, explanation);
    if !group.state.is_removed() {
        shown.bundles = placements(&group.seats, group.spec.bundles.len());
    }
    shown
}

/// Like [`group`], and for a placed group also how the placement was chosen.
pub fn explained_group(snapshot: &Group, explanation: Option<&Explanation>) -> v1::Group {
    let mut shown = group(snapshot, explanation);
    shown.decision = snapshot.decision.as_deref().map(decision);
    if let (GroupState::Created, Some(decision)) = (snapshot.state, &snapshot.decision) {
        shown.explanation = format!("{} {decision}", shown.explanation).trim_start().into();
    }
    shown
}

/// Like [`listed_group`], without the entry for each bundle.
pub fn group_summary(group: &Group, explanation: Option<&Explanation>) -> v1::Group {
    let mut shown = v1::Group {
        id: group.id.to_string(),
        name: text(&group.spec.name),
        namespace: text(&group.spec.namespace),
        owner: text(&group.owner),
        state: group_state(group.shown_state()).into(),
        spec: Some(v1::GroupSpec { priority: group.priority, ..group_spec(&group.spec) }),
        created_at: Some(time(group.created_at)),
        placed_at: group.placed_at.map(time),
        ran_for: (!group.ran_for.is_zero()).then(|| group.ran_for.into()),
        ends_at: group.known_end().filter(|_| !group.state.is_removed()).map(time),
        eviction: group.notice.as_ref().map(|notice| v1::EvictionNotice {
            deadline: Some(time(notice.deadline)),
            for_group: Some(group_name(&notice.for_group)),
            bundles_kept: notice.keep,
        }),
        job: super::job(group, false),
        ..Default::default()
    };
    if let GroupState::Removed { at, cause } = group.state {
        shown.removed_at = Some(time(at));
        shown.removal_cause = removal_cause(cause).into();
        shown.explanation = super::job_ending(group).unwrap_or_else(|| format!("Removed: {cause}."));
    } else if let Some(explanation) = explanation {
        if explanation.verdict != Verdict::Fits {
            shown.verdict = verdict(explanation.verdict).into();
        }
        shown.expected_start = explanation.expected_start().map(time);
        shown.explanation = explanation.to_string();
        shown.reasons = explanation.reasons.iter().map(reason).collect();
    }
    shown
}

pub fn group_state(state: GroupState) -> v1::GroupState {
    match state {
        GroupState::Pending => v1::GroupState::Pending,
        GroupState::Created => v1::GroupState::Created,
        GroupState::Rescheduling { .. } => v1::GroupState::Rescheduling,
        GroupState::Removed { .. } => v1::GroupState::Removed,
    }
}

pub(super) fn removal_cause(cause: RemovalCause) -> v1::RemovalCause {
    match cause {
        RemovalCause::Requested => v1::RemovalCause::Requested,
        RemovalCause::Timeout => v1::RemovalCause::Timeout,
        RemovalCause::MaxRuntime => v1::RemovalCause::MaxRuntime,
        RemovalCause::KeepAlive => v1::RemovalCause::KeepAlive,
        RemovalCause::NodeLoss => v1::RemovalCause::NodeLoss,
        RemovalCause::Succeeded => v1::RemovalCause::Succeeded,
        RemovalCause::Failed => v1::RemovalCause::Failed,
        RemovalCause::AfterFailed => v1::RemovalCause::AfterFailed,
        RemovalCause::HostRemoved => v1::RemovalCause::HostRemoved,
    }
}

pub fn group_name(group: &GroupName) -> v1::GroupName {
    v1::GroupName { id: group.id.to_string(), name: text(&group.name), namespace: text(&group.namespace) }
}

pub(crate) fn strategy(strategy: Strategy) -> v1::Strategy {
    match strategy {
        Strategy::Pack => v1::Strategy::Pack,
        Strategy::Spread => v1::Strategy::Spread,
        Strategy::StrictPack => v1::Strategy::StrictPack,
        Strategy::StrictSpread => v1::Strategy::StrictSpread,
    }
}

pub fn bundles(bundles: &Bundles) -> Vec<v1::Bundle> {
    bundles.runs().map(|(shape, indices)| bundle(shape, indices.len() as u32)).collect()
}

pub(super) fn bundle(shape: &Shape, count: u32) -> v1::Bundle {
    v1::Bundle {
        resources: amounts(shape.resources.iter()),
        selector: shape.selector.iter().map(|(label, rule)| (text(label), rule.to_string())).collect(),
        count: Some(count),
    }
}

/// One entry for each of `count` bundles, as a group has no seats before its first placement.
fn placements(seats: &[Seat], count: u32) -> Vec<v1::BundlePlacement> {
    let placement = |seat: &Seat| {
        let (node, address) =
            seat.host.as_ref().map(|host| (text(&host.name), text(&host.address))).unwrap_or_default();
        v1::BundlePlacement { node, address, gpus: devices(seat.gpus), generation: seat.generation }
    };
    let mut placements: Vec<_> = seats.iter().map(placement).collect();
    placements.resize_with(count as usize, Default::default);
    placements
}

pub fn plan(plan: &Plan) -> v1::Plan {
    v1::Plan {
        verdict: verdict(plan.explanation.verdict).into(),
        bundles: placements(&plan.seats, plan.seats.len() as u32),
        explanation: plan.explanation.to_string(),
        reasons: plan.explanation.reasons.iter().map(reason).collect(),
        evicts: plan.evicts.iter().map(group_name).collect(),
        decision: plan.decision.as_ref().map(decision),
    }
}

pub fn decision(decision: &Decision) -> v1::Decision {
    let method = match decision.method {
        Method::Greedy => v1::Method::Greedy,
        Method::Search => v1::Method::Search,
    };
    v1::Decision {
        method: method.into(),
        bundle_order: decision.bundle_order.to_vec(),
        runners_up: names(&decision.runners_up),
        nodes_fitting: decision.tally.fitting,
        nodes_without_room: decision.tally.without_room,
        nodes_excluded: decision.tally.excluded,
        nodes_unavailable: decision.tally.unavailable,
    }
}

/// `now` gives what is left of a revocation's grace period.
pub fn lease(view: &LeaseView, now: Time) -> v1::Lease {
    let lease = &view.lease;
    v1::Lease {
        id: lease.id.to_string(),
        node: text(&lease.node),
        resources: amounts(lease.resources.iter()),
        gpus: devices(lease.gpus),
        gpu_ids: names(&view.gpu_ids),
        node_gpu_count: view.node_gpu_count,
        gpu_ordinals: view.gpu_ordinals.clone(),
        namespace: text(&lease.namespace),
        owner: text(&lease.owner),
        started_at: lease.started_at.map(time),
        ttl: Some(view.ttl.into()),
        bundle: lease.bundle.map(|bundle| v1::LeasedBundle {
            group_id: bundle.group.to_string(),
            index: bundle.index,
            generation: bundle.generation,
            world_size: view.world_size,
            master_address: text(&view.master_address),
        }),
        revocation: lease.revocation.map(|revocation| v1::Revocation {
            message: revocation.cause.to_string(),
            deadline: Some(time(revocation.deadline)),
            grace: Some(revocation.deadline.since(now).into()),
        }),
    }
}
