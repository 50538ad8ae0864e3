//! Times `stook usage` over a year of a million groups, which the scheduler runs in virtual time and a real store keeps.
//!
//! `STOOK` may name another binary to time.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use stook_core::*;
use stook_store::{Batch, Location, Options, Store};

#[path = "../tests/support/mod.rs"]
mod support;

const GROUPS: u32 = 1_000_000;
const YEAR: Duration = Duration::from_hours(365 * 24);

/// 20 namespaces, each with 10 owners and 5 projects, on two models of GPU. Gives the GPU seconds that were reserved.
fn run_a_year(records: &mut BTreeMap<Key, Record>) -> u64 {
    let start = Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap() - YEAR - Duration::from_hours(3);
    let (mut scheduler, mut dice) = (Scheduler::new(Settings::default(), start), fastrand::Rng::with_seed(1));
    let resources = |[gpu, cpu, memory]: [&str; 3]| Resources::parse([("GPU", gpu), ("CPU", cpu), ("memory", memory)]);
    let node = |number: usize| NodeReport {
        labels: Labels::parse([("gpu-model", ["H100", "L4"][number % 2])]).unwrap(),
        ..NodeReport::new(format!("n{number}").into(), resources(["8", "96", "1TiB"]).unwrap())
    };
    scheduler.report_nodes((0..32).map(node).collect());
    let mut bundles = Bundles::default();
    bundles.push(Shape::new(resources(["1", "8", "64GiB"]).unwrap(), Selector::default()).unwrap(), 1).unwrap();

    let (mut ends, mut reserved) = (BTreeSet::new(), 0);
    for number in 0..=GROUPS {
        let now = if number < GROUPS { start + YEAR / GROUPS * number } else { start + YEAR + Duration::from_hours(2) };
        while let Some((end, id)) = ends.first().copied().filter(|(end, _)| *end <= now) {
            scheduler.advance_and_remove(end, [id]);
            ends.pop_first();
        }
        scheduler.advance(now);
        if number < GROUPS {
            let (team, seconds) = (dice.u32(..20), dice.u64(60..7200));
            let labels = Labels::parse([("project", format!("p{}", dice.u32(..5)))]).unwrap();
            let spec = GroupSpec { namespace: format!("t{team}").into(), labels, ..GroupSpec::new(bundles.clone()) };
            let origin = Origin { owner: format!("u{team}-{}", dice.u32(..10)).into(), ..Origin::default() };
            let group = scheduler.create_group(Arc::new(spec), origin).unwrap();
            assert!(group.holds_room());
            ends.insert((now + Duration::from_secs(seconds), group.id));
            reserved += seconds;
        }
        if number % 100 == 0 {
            scheduler.save_books();
            for change in scheduler.take_effects().changes {
                match change {
                    Change::Put(record) => records.insert(record.key(), record),
                    Change::Delete(key) => records.remove(&key),
                };
            }
        }
    }
    reserved
}

fn main() {
    let (site, mut records) = (support::Site::new(), BTreeMap::new());
    let reserved = run_a_year(&mut records);
    let store = Store::open(&Location::Folder(site.path("data")), Options::default()).unwrap();
    let batch = Batch { revision: 1, changes: records.into_values().map(Change::Put).collect(), ..Batch::default() };
    store.lead().unwrap().unwrap().session.commit(&batch).unwrap();
    drop((store, batch));

    let binary = std::env::var("STOOK").unwrap_or(support::STOOK.into());
    let stook = |line: &str| -> Command {
        let mut command = site.program(&binary);
        command.args(line.split(' '));
        command
    };
    let began = Instant::now();
    let _server = site.spawn(&mut stook(&format!("serve --listen {} --http off --data-dir data", site.address)));
    support::eventually("the server answers", || stook("status").output().unwrap().status.success());
    let loaded = began.elapsed();
    let report = support::Done::of(&mut stook("usage --since 400d --by day --output json"), "").expect(0).json();
    let days = report["rows"].as_array().unwrap().iter();
    let found: f64 = days.map(|row| row["reserved_seconds"]["GPU"].as_str().unwrap().parse::<f64>().unwrap()).sum();
    assert!((found - reserved as f64).abs() < 0.1, "{found} GPU seconds, and {reserved} were reserved");
    support::Done::of(&mut stook("backup file"), "").expect(0);
    let size = site.path("file").metadata().unwrap().len() as f64 / f64::from(1 << 20);
    println!("The server starts in {:.2} s, and its backup has {size:.0} MiB.\n", loaded.as_secs_f64());

    println!("| `stook usage --since 400d` | Median of 5 |\n|---|--:|");
    for flags in ["--by namespace", "--by namespace,owner,label:project,gpu-model", "--by day,owner --output csv"] {
        let mut times = [(); 5].map(|()| {
            let began = Instant::now();
            assert!(stook(&format!("usage --since 400d {flags}")).stdout(Stdio::null()).status().unwrap().success());
            began.elapsed()
        });
        times.sort();
        println!("| `{flags}` | {} ms |", times[2].as_millis());
    }
}
