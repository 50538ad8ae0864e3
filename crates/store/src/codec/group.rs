//! The stored form of a group.

use std::{iter, sync::Arc, time::Duration};

use stook_core::{Eviction, Group, GroupId, GroupSpec, GroupState, Labels, Layout, Notice, Seat, Time};

use super::{
    Decoder, Unreadable,
    parts::{self, Coded, text},
    pb::{self, group::State},
    required,
};

pub fn encode(group: &Group) -> pb::Group {
    let Group {
        id: _,
        spec,
        owner,
        request_id,
        priority,
        state,
        seats,
        created_at,
        started_at,
        placed_at,
        ran_for,
        decision,
        notice,
        guest_of,
        extending_from,
        updated_at,
        dropped_generation,
        eviction,
        held_back,
        job,
    } = group;
    let (state, state_since, removal_cause) = match *state {
        GroupState::Pending => (State::Pending, 0, 0),
        GroupState::Created => (State::Created, 0, 0),
        GroupState::Rescheduling { since } => (State::Rescheduling, since.0, 0),
        GroupState::Removed { at, cause } => (State::Removed, at.0, cause.code()),
    };
    pb::Group {
        spec: Some(encode_spec(spec)),
        owner: text(owner),
        request_id: text(request_id),
        priority: *priority,
        state: state.into(),
        state_since,
        removal_cause,
        seats: seats.chunk_by(|a, b| a.generation == b.generation && a.host == b.host).map(encode_seats).collect(),
        created_at: created_at.0,
        started_at: started_at.map(|time| time.0),
        placed_at: placed_at.map(|time| time.0),
        ran_for: (Time::default() + *ran_for).0,
        decision: decision.as_deref().map(parts::decision),
        notice: notice.as_deref().map(|notice| pb::Notice {
            deadline: notice.deadline.0,
            for_group: Some(parts::group_name(&notice.for_group)),
            keep: notice.keep,
        }),
        guest_of: guest_of.iter().map(|host| host.0).collect(),
        extending_from: *extending_from,
        updated_at: updated_at.map(|time| time.0),
        dropped_generation: *dropped_generation,
        eviction: eviction.as_deref().map(|Eviction { at, for_group, ground }| pb::Eviction {
            at: at.0,
            for_group: Some(parts::group_name(for_group)),
            ground: ground.code(),
        }),
        held_back: text(held_back),
        job: job.as_deref().map(super::job::encode),
    }
}

fn encode_spec(spec: &GroupSpec) -> pb::Spec {
    let GroupSpec {
        name,
        namespace,
        labels,
        bundles,
        min_bundles,
        layout: Layout { strategy, within, prefer_within, across },
        priority,
        preemptible,
        on_node_loss,
        timeout,
        max_runtime,
        keep_alive,
        job,
    } = spec;
    let duration = |span: Duration| pb::Duration { seconds: span.as_secs(), nanos: span.subsec_nanos() };
    pb::Spec {
        name: text(name),
        namespace: text(namespace),
        labels: labels.iter().map(|(key, value)| parts::pair(key, value.as_str())).collect(),
        bundles: parts::bundles(bundles),
        min_bundles: *min_bundles,
        strategy: strategy.code(),
        within: within.as_ref().map(text),
        prefer_within: prefer_within.iter().map(text).collect(),
        across: across.as_ref().map(text),
        priority: *priority,
        preemptible: *preemptible,
        on_node_loss: on_node_loss.code(),
        timeout: timeout.map(duration),
        max_runtime: max_runtime.map(duration),
        keep_alive: keep_alive.map(duration),
        job: job.as_deref().map(super::job::encode_spec),
    }
}

fn encode_seats(run: &[Seat]) -> pb::SeatRun {
    let column = |half: fn((u64, u64)) -> u64| {
        let bits = run.iter().map(|seat| half(parts::halves(seat.gpus)));
        let used = bits.clone().rposition(|bits| bits != 0).map_or(0, |last| last + 1);
        bits.take(used).collect()
    };
    let Seat { host, generation, gpus: _ } = &run[0];
    let (node, address) = host.as_ref().map(|host| (text(&host.name), text(&host.address))).unwrap_or_default();
    let (gpus, high_gpus) = (column(|halves| halves.0), column(|halves| halves.1));
    pb::SeatRun { node, address, generation: *generation, count: run.len() as u32, gpus, high_gpus }
}

impl Decoder {
    pub(super) fn group(&mut self, id: u64, stored: pb::Group) -> Result<Group, Unreadable> {
        let spec = self.spec(required(stored.spec, "spec")?)?;
        let since = Time(stored.state_since);
        let notice = match stored.notice {
            Some(pb::Notice { deadline, for_group, keep }) => {
                let for_group = self.group_name(required(for_group, "preempting group")?);
                Some(Box::new(Notice { deadline: Time(deadline), for_group, keep }))
            }
            None => None,
        };
        let eviction = match stored.eviction {
            Some(pb::Eviction { at, for_group, ground }) => {
                let for_group = self.group_name(required(for_group, "evicting group")?);
                Some(Box::new(Eviction { at: Time(at), for_group, ground: Coded::from_code(ground)? }))
            }
            None => None,
        };
        Ok(Group {
            id: GroupId(id),
            owner: self.name(&stored.owner),
            request_id: stored.request_id.into(),
            priority: stored.priority,
            state: match State::try_from(stored.state)? {
                State::Pending => GroupState::Pending,
                State::Created => GroupState::Created,
                State::Rescheduling => GroupState::Rescheduling { since },
                State::Removed => GroupState::Removed { at: since, cause: Coded::from_code(stored.removal_cause)? },
            },
            seats: self.seats(&stored.seats, spec.bundles.len())?,
            spec: Arc::new(spec),
            created_at: Time(stored.created_at),
            started_at: stored.started_at.map(Time),
            placed_at: stored.placed_at.map(Time),
            ran_for: Time(stored.ran_for).since(Time::default()),
            decision: stored.decision.map(|decision| self.decision(decision)).transpose()?,
            notice,
            guest_of: stored.guest_of.into_iter().map(GroupId).collect(),
            extending_from: stored.extending_from,
            updated_at: stored.updated_at.map(Time),
            dropped_generation: stored.dropped_generation,
            eviction,
            held_back: stored.held_back.into(),
            job: stored.job.map(|job| self.job(job).map(Arc::new)).transpose()?,
        })
    }

    fn spec(&mut self, stored: pb::Spec) -> Result<GroupSpec, Unreadable> {
        let duration =
            |span: pb::Duration| Duration::from_secs(span.seconds).saturating_add(Duration::new(0, span.nanos));
        Ok(GroupSpec {
            name: stored.name.into(),
            namespace: self.name(&stored.namespace),
            labels: Labels::parse(parts::pairs(&stored.labels))?,
            bundles: self.bundles(stored.bundles)?,
            min_bundles: stored.min_bundles,
            layout: Layout {
                strategy: Coded::from_code(stored.strategy)?,
                within: stored.within.map(|label| self.name(&label)),
                prefer_within: stored.prefer_within.iter().map(|label| self.name(label)).collect(),
                across: stored.across.map(|label| self.name(&label)),
            },
            priority: stored.priority,
            preemptible: stored.preemptible,
            on_node_loss: Coded::from_code(stored.on_node_loss)?,
            timeout: stored.timeout.map(duration),
            max_runtime: stored.max_runtime.map(duration),
            keep_alive: stored.keep_alive.map(duration),
            job: stored.job.map(|job| self.job_spec(job).map(Arc::new)).transpose()?,
        })
    }

    fn seats(&mut self, runs: &[pb::SeatRun], bundles: u32) -> Result<Arc<[Seat]>, Unreadable> {
        let count: u64 = runs.iter().map(|run| u64::from(run.count)).sum();
        if count != 0 && count != u64::from(bundles) {
            return Err(Unreadable::Damaged(format!("a group of {bundles} bundles has {count} places")));
        }
        let mut seats = Vec::with_capacity(count as usize);
        for run in runs {
            let host = (!run.node.is_empty()).then(|| self.host(&run.node, &run.address));
            let gpus = run.gpus.iter().chain(iter::repeat(&0)).zip(run.high_gpus.iter().chain(iter::repeat(&0)));
            seats.extend(gpus.take(run.count as usize).map(|(low, high)| Seat {
                host: host.clone(),
                gpus: parts::devices(*low, *high),
                generation: run.generation,
            }));
        }
        Ok(seats.into())
    }
}
