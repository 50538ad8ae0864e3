//! Commits beside a bare sync, and the load of a large cluster, on redb: `cargo bench -p stook-store`.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use stook_core::*;
use stook_store::{Batch, Entry, Location, Options, Store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: u64 = 100_000;

fn host(number: u64) -> Arc<Host> {
    let [.., a, b, c] = number.to_be_bytes();
    Arc::new(Host { name: format!("gpu-{number}").into(), address: format!("10.{a}.{b}.{c}").into() })
}

fn node(id: u64) -> Change {
    Change::Put(Record::Node(Arc::new(Node {
        id: NodeId(id),
        host: host(id),
        node_type: "a100".into(),
        resources: Resources::parse([("CPU", "96"), ("GPU", "8"), ("memory", "768GiB")]).unwrap(),
        labels: Labels::parse([("zone", format!("z{}", id % 3)), ("rack", format!("r{}", id / 16))]).unwrap(),
        gpus: vec![Gpu::default(); 8].into(),
        drain: None,
        loss: None,
        runner: None,
    })))
}

/// Places the groups `ids`, each bundle on another node, and forgets as many older ones.
fn placements(ids: std::ops::Range<u64>, size: u32, kept: u64) -> Batch {
    let (mut batch, mut bundles) = (Batch { revision: ids.end, ..Batch::default() }, Bundles::default());
    let resources = Resources::parse([("CPU", "8"), ("GPU", "1")]).unwrap();
    bundles.push(Shape::new(resources, Selector::default()).unwrap(), size).unwrap();
    for id in ids {
        let (time, decision) = (Time(1_800_000_000_000_000 + id * 37), Arc::<Decision>::default());
        let hosts: Vec<_> = (0..u64::from(size)).map(|index| host((id * 7919 + index) % NODES)).collect();
        let seat =
            |host: &Arc<Host>| Seat { host: Some(host.clone()), gpus: Devices::one(id as usize % 8), generation: 1 };
        let group = Group {
            id: GroupId(id),
            spec: Arc::new(GroupSpec { name: format!("job-{id}").into(), ..GroupSpec::new(bundles.clone()) }),
            owner: "ci".into(),
            request_id: format!("{:032x}", fastrand::u128(..)).into(),
            priority: 0,
            state: GroupState::Created,
            seats: hosts.iter().map(seat).collect(),
            created_at: time,
            started_at: Some(time),
            placed_at: Some(time),
            decision: Some(decision.clone()),
            notice: None,
            ran_for: Default::default(),
            guest_of: Box::default(),
            extending_from: None,
            updated_at: None,
            dropped_generation: 0,
            held_back: "".into(),
            eviction: None,
            job: None,
        };
        let (kind, nodes) =
            (EventKind::Placed { bundles: size, repair: false, decision }, hosts.iter().map(|host| host.name.clone()));
        let event = Event { time, group: Some(group.name()), nodes: nodes.collect(), kind };
        batch.history.push(Entry { sequence: id, actor: "ci".into(), event });
        batch.changes.push(Change::Put(Record::Group(Arc::new(group))));
        batch.changes.extend(id.checked_sub(kept).map(|old| Change::Delete(Key::Group(GroupId(old)))));
    }
    batch
}

fn commit(criterion: &mut Criterion) {
    let (folder, mut benches) = (tempfile::tempdir().unwrap(), criterion.benchmark_group("commit"));
    let file = File::create(folder.path().join("bare")).unwrap();
    benches.bench_function("bare sync", |bench| {
        bench.iter(|| file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_data()).unwrap());
    });

    let store = Store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap();
    let (mut session, mut next) = (store.lead().unwrap().unwrap().session, 0);
    for groups in [1, 64, 512] {
        let mut batch = || {
            next += groups;
            placements(next - groups..next, 1, 20_000)
        };
        benches.throughput(Throughput::Elements(groups)).bench_function(format!("{groups} groups"), |bench| {
            bench.iter_batched_ref(&mut batch, |batch| session.commit(batch).unwrap(), BatchSize::PerIteration);
        });
    }
}

fn load(criterion: &mut Criterion) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Folder(folder.path().into()), Options::default()).unwrap();
    let mut session = store.lead().unwrap().unwrap().session;
    for start in (0..NODES).step_by(1000) {
        let mut batch = placements(start..start + 1000, 10, u64::MAX);
        batch.changes.extend((start..start + 1000).map(node));
        session.commit(&batch).unwrap();
    }
    drop(session);
    criterion.benchmark_group("load").sample_size(10).bench_function("100,000 nodes and 1,000,000 bundles", |bench| {
        bench.iter_batched(|| (), |()| store.lead().unwrap(), BatchSize::PerIteration);
    });
}

criterion_group!(benches, commit, load);
criterion_main!(benches);
