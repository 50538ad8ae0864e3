//! The real engine, core and commit pipeline under seeded faults: crashes at any point, failed and doubtful commits,
//! lost, late and repeated messages, pauses, and nodes that shrink or die.
//!
//! `STOOK_SEEDS=0..100000 cargo test --release -p stook-server simulation` runs other seeds than the quick set.

mod agents;
mod checks;
mod clients;
mod disk;
mod jobs;
mod world;

use std::ops::Range;

use world::World;

/// A mistake that a server could make, planted to show that the checks would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Bug {
    RepliesBeforeCommit,
    GoesOnAfterFailedCommit,
    AcknowledgesBeforeSync,
    CommitsHalfABatch,
    ForgetsToStoreDeletes,
    TakesLateHeartbeats,
    CountsPausesAgainstNodes,
    /// An agent that has lost its records does not say so.
    KeepsItsEpoch,
}

type Checked = Result<(), String>;

const STEPS: usize = 120;

fn run(seed: u64, bug: Option<Bug>) -> Checked {
    let play = || {
        let mut world = World::new(seed, bug);
        for step in 0..STEPS {
            world.step().map_err(|fault| format!("seed {seed}, step {step}: {fault}"))?;
        }
        world.heal().map_err(|fault| format!("seed {seed}, after the faults: {fault}"))
    };
    std::panic::catch_unwind(play).unwrap_or_else(|_| Err(format!("seed {seed} panicked")))
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("STOOK_SEEDS") else { return 0..300 };
    let (first, end) = text.split_once("..").expect("STOOK_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn nothing_is_overbooked_lost_or_leaked_under_faults() {
    let faults: Vec<_> = seeds().filter_map(|seed| run(seed, None).err()).take(100).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, sign) in [
        (Bug::RepliesBeforeCommit, "was shown but is not stored"),
        (Bug::GoesOnAfterFailedCommit, "was shown but is not stored"),
        (Bug::AcknowledgesBeforeSync, "was acknowledged but is lost"),
        (Bug::CommitsHalfABatch, "the store"),
        (Bug::ForgetsToStoreDeletes, "the store differs from the engine"),
        (Bug::TakesLateHeartbeats, "a late heartbeat changed"),
        (Bug::CountsPausesAgainstNodes, "was lost after only"),
    ] {
        let caught = (0..3000).any(|seed| run(seed, Some(bug)).is_err_and(|fault| fault.contains(sign)));
        assert!(caught, "{bug:?} went unnoticed");
    }
}

#[test]
fn no_rank_starts_twice_shares_a_gpu_or_loses_its_status_under_faults() {
    let play = |seed: u64| {
        let outcome = std::panic::catch_unwind(|| jobs::run(seed, seed.is_multiple_of(3), None));
        outcome.unwrap_or_else(|_| Err(format!("seed {seed} panicked")))
    };
    let faults: Vec<_> = seeds().filter_map(|seed| play(seed).err()).take(20).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_planted_bug_is_caught_by_a_job() {
    for (bug, calm, sign) in [
        (Bug::RepliesBeforeCommit, true, "is ordered, and is not stored"),
        (Bug::RepliesBeforeCommit, true, "is to be forgotten, and is not stored"),
        (Bug::AcknowledgesBeforeSync, true, "starts twice"),
        (Bug::KeepsItsEpoch, false, "starts twice"),
    ] {
        let is_caught = |seed| std::panic::catch_unwind(|| jobs::run(seed, calm, Some(bug)));
        let caught =
            (0..3000).any(|seed| is_caught(seed).is_ok_and(|run| run.is_err_and(|fault| fault.contains(sign))));
        assert!(caught, "{bug:?} went unnoticed");
    }
}
