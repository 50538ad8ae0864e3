//! `stook bench` runs and counts. Nothing here asserts a speed.

use crate::{support::Done, with_examples};

fn bench(flags: &str) -> Done {
    let site = with_examples();
    let temporary = site.path("temporary");
    std::fs::create_dir(&temporary).unwrap();
    let mut command = site.command(&format!("bench --seconds 0.2 --output json {flags}"));
    let done = Done::of(command.env("TMPDIR", &temporary).env("STOOK_CONFIG", "must-not-be-read.yaml"), "");
    assert_eq!(std::fs::read_dir(temporary).unwrap().count(), 0, "the server's folder is left behind");
    done
}

#[test]
fn each_kind_of_load_completes_cycles() {
    for (flags, least) in [
        ("--bundles 8 --concurrency 4", 4.0),
        (
            "--nodes 60 --bundles 4 --within rack --fill 80 --waiting 50 --batch 5 --concurrency 2 --policy best-fit",
            10.0,
        ),
        ("--cluster examples/cluster.yaml --workload examples/workload.jsonl --concurrency 1", 1.0),
    ] {
        let report = bench(flags).expect(0).json();
        let [cycles, seconds, rate] = ["cycles", "seconds", "cycles_per_s"].map(|key| report[key].as_f64().unwrap());
        assert!(cycles >= least && (rate * seconds - cycles).abs() < 1e-3, "{report}");
        assert!(report["server_memory_mib_after"].as_f64().unwrap() > 1.0, "{report}");
    }
}

#[test]
fn a_group_that_is_not_placed_fails_the_run() {
    let done = bench("--bundles 9 --strategy STRICT_SPREAD").expect(1);
    assert!(done.stdout.is_empty() && done.stderr.contains("a group was not placed"), "{done:?}");
}

#[test]
fn the_busy_scene_has_a_queue_a_bystander_and_a_restart() {
    let report = bench("--busy --nodes 40").expect(0).json();
    assert!(report["running"].as_u64() > Some(40) && report["waiting"].as_u64() > Some(20), "{report}");
    assert!(["quiet", "busy", "renewals"].iter().all(|row| report[row]["samples"].as_u64() > Some(0)), "{report}");
    assert!(report["restart_to_placement_ms"].as_f64() > report["restart_to_answer_ms"].as_f64(), "{report}");
}
