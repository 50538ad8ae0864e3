//! Values to store.

use std::{sync::Arc, time::Duration};

use stook_core::*;
use stook_store::{Batch, Entry};

fn resources(pairs: &[(&str, &str)]) -> Resources {
    Resources::parse(pairs.iter().copied()).unwrap()
}

fn host(name: &str) -> Arc<Host> {
    Arc::new(Host { name: name.into(), address: format!("{name}.example").into() })
}

fn bundles(count: u32) -> Bundles {
    let mut bundles = Bundles::default();
    bundles.push(Shape::new(resources(&[("CPU", "1")]), Selector::default()).unwrap(), count).unwrap();
    bundles
}

/// Text that does not compress.
pub fn noise(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..24).map(|_| random.alphanumeric()).collect()
}

/// Placed, with each bundle on a node of its own.
pub fn group(id: u64, size: u32) -> Group {
    let seat = |index| Seat { host: Some(host(&noise(id + u64::from(index)))), gpus: Devices::one(3), generation: 1 };
    Group {
        id: GroupId(id),
        spec: Arc::new(GroupSpec { name: format!("job-{id}").into(), ..GroupSpec::new(bundles(size)) }),
        owner: Name::new(),
        request_id: noise(id).into(),
        priority: 0,
        state: GroupState::Created,
        seats: (0..size).map(seat).collect(),
        created_at: Time(id),
        started_at: None,
        placed_at: None,
        ran_for: Duration::ZERO,
        decision: None,
        notice: None,
        guest_of: Box::default(),
        extending_from: None,
        updated_at: None,
        dropped_generation: 0,
        job: None,
    }
}

pub fn put(group: Group) -> Change {
    Change::Put(Record::Group(Arc::new(group)))
}

pub fn entry(sequence: u64, kind: EventKind) -> Entry {
    let group = GroupName { id: GroupId(sequence), namespace: "ml".into(), name: "träin".into() };
    let nodes = ["a".into(), "b".into()].into_iter().collect();
    let event =
        Event { time: Time(1_800_000_000_000_000), group: sequence.is_multiple_of(2).then_some(group), nodes, kind };
    Entry { sequence, actor: "ci".into(), event }
}

pub fn batch(revision: u64, changes: impl IntoIterator<Item = Change>) -> Batch {
    Batch {
        revision,
        changes: changes.into_iter().collect(),
        history: vec![entry(revision, EventKind::Queued)],
        clock: None,
    }
}

pub fn records(batch: &Batch) -> Vec<Record> {
    let puts = batch.changes.iter().filter_map(|change| match change {
        Change::Put(record) => Some(record.clone()),
        Change::Delete(_) => None,
    });
    let mut records: Vec<_> = puts.collect();
    records.sort_by_key(Record::key);
    records
}

/// Every field and variant of format 1. The files in `tests/samples` hold exactly this, so it must not change.
pub fn format_1() -> Batch {
    let mut records = vec![Record::Counters(Counters { group: 20, node: 9, lease: 7 })];
    records.extend(groups().map(|group| Record::Group(Arc::new(group))));
    records.extend(nodes().map(|node| Record::Node(Arc::new(node))));
    records.extend(leases().map(|lease| Record::Lease(Arc::new(lease))));
    for (name, quota, max_priority) in
        [("ml", vec![("GPU", "0"), ("memory", "900PiB")], Some(-1)), ("free", vec![], None)]
    {
        let quota = Quota::parse(quota).unwrap();
        records.push(Record::Namespace(Arc::new(Namespace { quota, max_priority, ..Namespace::new(name.into()) })));
    }
    records.push(Record::Constraints(Arc::new(bundles(100))));
    let shape = Shape::new(resources(&[("GPU", "0.5"), ("CPU", "3")]), Selector::parse([("model", "T4")]).unwrap());
    let shapes = vec![Run { shape: Arc::new(shape.unwrap()), count: 700_000 }];
    records.push(Record::RecentShapes(Arc::new(RecentShapes { shapes, in_gangs: 2_560_000 })));
    let history = events().into_iter().zip(1..).map(|(kind, sequence)| entry(sequence, kind)).collect();
    Batch { revision: 15, changes: records.into_iter().map(Change::Put).collect(), history, clock: None }
}

/// Format 1's values, and one of each that format 2 adds. Like `format_1`, it must match its files.
pub fn format_2() -> Batch {
    let mut batch = format_1();
    let labels = Labels::parse([("sweep", "lr"), ("draft", "")]).unwrap();
    let spec = Arc::new(GroupSpec { labels, ..GroupSpec::new(bundles(1)) });
    batch.changes.push(put(Group { spec, owner: "ci".into(), ..group(19, 1) }));
    let revocation = Some(Revocation { cause: RevocationCause::Requested, deadline: Time(8) });
    let (id, owner, started_at) = (LeaseId(9), "ci".into(), Some(Time(7)));
    let lease = Arc::new(Lease { id, owner, started_at, revocation, ..leases().next().unwrap() });
    let gpu = Gpu { uuid: "GPU-0".into(), health: GpuHealth::Suspect, problem: "it is slow".into(), ordinal: Some(0) };
    let node = Node { id: NodeId(9), gpus: [gpu].into(), ..nodes().next().unwrap() };
    batch.changes.extend([Record::Node(node.into()), Record::Lease(lease.clone())].map(Change::Put));
    for change in [LeaseChange::Granted, LeaseChange::Revoked, LeaseChange::Released, LeaseChange::Expired] {
        let mut entry = batch.history.last().unwrap().clone();
        (entry.sequence, entry.event.kind) = (entry.sequence + 1, EventKind::Lease(change, lease.clone()));
        batch.history.push(entry);
    }
    batch
}

fn decision(method: Method) -> Arc<Decision> {
    Arc::new(Decision {
        method,
        bundle_order: [2, 0].into_iter().collect(),
        runners_up: ["c".into()].into_iter().collect(),
        tally: Tally { fitting: 1, without_room: 2, excluded: 3, unavailable: 4 },
    })
}

fn other_group() -> GroupName {
    GroupName { id: GroupId(20), namespace: "default".into(), name: Name::new() }
}

fn groups() -> impl Iterator<Item = Group> {
    let plain = |id, state| Group { state, seats: [].into(), request_id: Name::new(), ..group(id, 2) };
    let mut mixed = bundles(2);
    let asked = resources(&[("GPU", "0.57"), ("memory", "16GiB"), ("object_store_memory", "1GB"), ("rdma", "2")]);
    let selector = Selector::parse([("zone", "!in(a,b)"), ("rack", "r1"), ("spot", "")]).unwrap();
    mixed.push(Shape::new(asked, selector).unwrap(), 4).unwrap();
    let seat = |node: Option<&str>, gpus: &[usize], generation| Seat {
        host: node.map(host),
        gpus: gpus.iter().copied().collect(),
        generation,
    };
    let (a, b) = (Some("a"), Some("b"));
    let seats = [
        seat(a, &[], 1),
        seat(a, &[0, 127], 1),
        seat(a, &[], 1),
        seat(a, &[63], 2),
        seat(None, &[], 2),
        seat(b, &[64], 2),
    ];
    let kinds = [
        (Strategy::Spread, LossPolicy::Repair, GroupState::Rescheduling { since: Time(9) }),
        (Strategy::StrictPack, LossPolicy::Restart, GroupState::Created),
        (Strategy::StrictSpread, LossPolicy::Remove, GroupState::Created),
    ];
    let full = kinds.into_iter().zip(10..).map(move |((strategy, on_node_loss, state), id)| Group {
        id: GroupId(id),
        spec: Arc::new(GroupSpec {
            name: format!("träin-{id}").into(),
            namespace: "ml".into(),
            labels: Labels::default(),
            bundles: mixed.clone(),
            min_bundles: None,
            layout: Layout {
                strategy,
                within: Some("region".into()),
                prefer_within: ["row".into(), "zone".into()].into(),
                across: Some("rack".into()),
            },
            priority: -3,
            preemptible: true,
            on_node_loss,
            timeout: Some(Duration::ZERO),
            max_runtime: Some(Duration::new(14_400, 5)),
            keep_alive: Some(Duration::from_secs(60)),
            job: None,
        }),
        owner: Name::new(),
        request_id: "request".into(),
        priority: i32::MIN,
        state,
        seats: seats.clone().into(),
        created_at: Time(5),
        started_at: Some(Time(0)),
        placed_at: Some(Time(7)),
        ran_for: Duration::ZERO,
        decision: Some(decision(Method::Search)),
        notice: Some(Box::new(Notice { deadline: Time(8), for_group: other_group(), keep: 0 })),
        guest_of: Box::default(),
        extending_from: None,
        updated_at: None,
        dropped_generation: 0,
        job: None,
    });
    use RemovalCause::*;
    let causes = [Requested, Timeout, MaxRuntime, KeepAlive, NodeLoss].into_iter().zip(2..);
    let removed = causes.map(move |(cause, id)| plain(id, GroupState::Removed { at: Time(11), cause }));
    [plain(1, GroupState::Pending)].into_iter().chain(removed).chain(full)
}

fn nodes() -> impl Iterator<Item = Node> {
    use LossCause::*;
    let losses = [Silence, DrainDeadline, Forgotten, GpuFailed, Shrunk].map(|cause| Some(Loss { at: Time(3), cause }));
    let drains =
        [None, Some(Drain::default()), Some(Drain { deadline: Some(Time(4)), ..Drain::default() })].into_iter().cycle();
    let gpus = [("GPU-0", GpuHealth::Healthy), ("GPU-1", GpuHealth::Unhealthy), ("", GpuHealth::Missing)];
    [None].into_iter().chain(losses).zip(drains).zip(1..).map(move |((loss, drain), id)| Node {
        id: NodeId(id),
        host: host(&format!("node-{id}")),
        node_type: "a100".into(),
        resources: resources(&[("CPU", "96"), ("GPU", "1"), ("memory", "400TB")]),
        labels: Labels::parse([("zone", "a"), ("spot", "")])
            .unwrap()
            .on_node(format!("node-{id}").into())
            .with_implied(&format!("node-{id}.example").into(), &Resources::default()),
        gpus: gpus.map(|(uuid, health)| Gpu { uuid: uuid.into(), health, ..Gpu::default() }).into(),
        drain,
        loss,
        runner: None,
    })
}

fn leases() -> impl Iterator<Item = Lease> {
    use RevocationCause::*;
    let revocations =
        [GroupRemoved, Preempted, HardwareLost].map(|cause| Some(Revocation { cause, deadline: Time(6) }));
    [None].into_iter().chain(revocations).zip(1..).map(|(revocation, id)| Lease {
        id: LeaseId(id),
        request_id: "request".into(),
        namespace: "ml".into(),
        owner: Name::new(),
        started_at: None,
        node: "a".into(),
        resources: resources(&[("GPU", "2")]),
        gpus: [1, 100].into_iter().collect(),
        bundle: revocation.map(|_| LeasedBundle { group: GroupId(10), index: 3, generation: 2 }),
        revocation,
        job: None,
    })
}

fn events() -> Vec<EventKind> {
    vec![
        EventKind::Queued,
        EventKind::Placed { bundles: 6, repair: true, decision: decision(Method::Greedy) },
        EventKind::Removed(RemovalCause::Requested),
        EventKind::BundlesLost { bundles: 1, cause: LossCause::GpuFailed },
        EventKind::EvictionNotice { for_group: other_group() },
        EventKind::Evicted { for_group: other_group() },
        EventKind::PriorityChanged { from: -1, to: 2 },
        EventKind::NodeJoined,
        EventKind::NodeChanged,
        EventKind::NodeLost(LossCause::Silence),
        EventKind::NodeDrained(Drain::default()),
        EventKind::NodeUndrained,
        EventKind::NodeForgotten,
        EventKind::NamespaceChanged("ml".into()),
        EventKind::ConstraintsChanged,
    ]
}
