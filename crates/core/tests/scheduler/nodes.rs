use stook_core::{Strategy::*, *};

use crate::rig::*;

#[test]
fn each_loss_policy_does_as_it_says() {
    for (on_node_loss, seats, generations) in [
        (LossPolicy::Repair, "c b", vec![2, 1]),
        (LossPolicy::Restart, "b c", vec![2, 2]),
        (LossPolicy::Remove, "", vec![]),
    ] {
        let mut rig = Rig::new("a CPU=1; b CPU=1; c CPU=1");
        rig.create(GroupSpec { on_node_loss, ..group("g", "CPU=1 x2") });
        rig.fail("a");
        assert_eq!(rig.seats("g"), seats);
        assert_eq!(rig.get("g").seats.iter().map(|seat| seat.generation).collect::<Vec<_>>(), generations);
    }
}

#[test]
fn a_repair_keeps_the_rules_and_goes_ahead_of_pending_groups() {
    let mut rig = Rig::new("a CPU=2 rack:1; b CPU=2 rack:1; far CPU=1 rack:2");
    rig.add("earlier", "CPU=1 rack:3");
    let layout = Layout { strategy: StrictSpread, within: Some("rack".into()), ..Layout::default() };
    rig.create(GroupSpec { layout, ..group("g", "CPU=1 x2") });
    rig.add("pending", "CPU=2");
    rig.fail("a");
    assert_eq!(rig.seats("g"), "- b");
    assert_eq!(rig.scheduler.demands()[0].bundles[0].count, 1);
    rig.report(node("c", "CPU=2 rack:1"));
    assert_eq!((rig.seats("g").as_str(), rig.states("pending").as_str()), ("c b", "pending"));
}

#[test]
fn an_unused_broken_group_is_placed_afresh_after_a_minute() {
    for in_use in [false, true] {
        let mut rig = Rig::new("a CPU=1 rack:1; b CPU=1 rack:1; c CPU=1 rack:2; d CPU=1 rack:2");
        rig.create(GroupSpec {
            layout: Layout { within: Some("rack".into()), ..Layout::default() },
            ..group("g", "CPU=1 x2")
        });
        let lease = in_use.then(|| rig.lease("b", Some("g"), "").unwrap().lease.id);
        rig.fail("a");
        for second in [29, 58, 59] {
            rig.until(second);
            lease.into_iter().for_each(|lease| _ = rig.step(|s| s.renew_lease(lease)).unwrap());
        }
        assert_eq!(rig.explain("g").verdict, Verdict::NotNow);
        rig.until(60);
        assert_eq!(rig.seats("g"), if in_use { "- b" } else { "c d" });
        rig.until(89);
        assert_eq!(rig.seats("g"), "c d");
    }
}

#[test]
fn a_restart_moves_no_broken_group_whose_node_has_not_reported() {
    for runs in [true, false] {
        let mut rig = Rig::new("a GPU=1 rack:1; b GPU=1 rack:1; c GPU=1 rack:2; d GPU=1 rack:2");
        let layout = Layout { within: Some("rack".into()), ..Layout::default() };
        rig.create(GroupSpec { layout, ..group("g", "GPU=1 x2") });
        let busy = NodeReport { busy_gpus: vec![0], ..node("b", "GPU=1 rack:1") };
        rig.report(busy.clone());
        rig.fail("a");
        rig.until(100);
        rig.restart();
        ["c", "d"].into_iter().for_each(|name| rig.report(node(name, "GPU=1 rack:2")));
        rig.until(200);
        assert_eq!(rig.seats("g"), "- b");
        rig.report(if runs { busy } else { node("b", "GPU=1 rack:1") });
        assert_eq!(rig.seats("g"), if runs { "- b" } else { "c d" });
    }
}

#[test]
fn after_a_restart_explanations_say_that_agents_are_reconnecting() {
    let mut rig = Rig::new("a GPU=1 zone:1; b GPU=1 zone:2; c CPU=1");
    ["first", "second"].into_iter().for_each(|name| _ = rig.add(name, "GPU=1 zone:2"));
    rig.add("never", "GPU=2");
    rig.restart();
    for reported in [None, Some(node("a", "GPU=1 zone:1"))] {
        reported.into_iter().for_each(|report| rig.report(report));
        assert_eq!(
            rig.explain("second").to_string(),
            "The group cannot start now. The server has just started, and agents are reconnecting: \
             it has yet to hear from `b`. It is number 1 of 2 in the queue."
        );
    }
    assert_eq!((rig.explain("never").verdict, rig.scheduler.status().reconnecting_count), (Verdict::Never, 2));
    rig.report(node("b", "GPU=1 zone:2"));
    assert!(!rig.explain("second").to_string().contains("reconnecting"));

    rig.add("cpu", "CPU=1");
    assert_says(rig.explain("cpu"), &["reconnecting"]);
    rig.step(Scheduler::stop_awaiting_nodes);
    assert_says(rig.explain("cpu"), &["with the silent node `c`"]);
    assert_eq!(rig.scheduler.status().reconnecting_count, 0);
}

#[test]
fn a_younger_broken_group_gives_way_to_an_older_one() {
    let mut rig = Rig::new("a CPU=1; b CPU=1; c CPU=1; d CPU=1");
    ["old", "young"].into_iter().for_each(|name| _ = rig.add(name, "CPU=1 x2"));
    ["c", "a"].into_iter().for_each(|name| rig.fail(name));
    rig.until(60);
    assert_eq!((rig.seats("old").as_str(), rig.states("young").as_str()), ("d b", "broken"));
}

#[test]
fn a_group_beyond_repair_gives_way_to_anyone_after_fifteen_minutes() {
    let mut rig = Rig::new("gpu GPU=1; cpu CPU=4");
    rig.add("g", "GPU=1; CPU=1");
    rig.fail("gpu");
    rig.add("next", "CPU=4");
    rig.until(899);
    assert_eq!((rig.explain("g").verdict, rig.states("next").as_str()), (Verdict::Never, "pending"));
    rig.until(900);
    assert_eq!(rig.states("g next"), "broken created");
}

fn with_gpus(uuids: &str) -> NodeReport {
    let gpu = |word: &str| Gpu {
        uuid: word.trim_end_matches(['!', '?']).into(),
        health: match word.chars().last() {
            Some('!') => GpuHealth::Unhealthy,
            Some('?') => GpuHealth::Suspect,
            _ => GpuHealth::Healthy,
        },
        problem: if word.ends_with('?') { "it does not answer".into() } else { Name::new() },
        ordinal: None,
    };
    let gpus: Vec<_> = uuids.split(' ').map(gpu).collect();
    NodeReport { resources: resources(&format!("GPU={}", gpus.len())), gpus, ..node("a", "") }
}

#[test]
fn a_failed_gpu_loses_exactly_its_bundles_and_the_others_keep_their_numbers() {
    let mut rig = Rig::new("");
    rig.report(with_gpus("p q r"));
    ["x", "y", "z"].into_iter().for_each(|name| _ = rig.add(name, "GPU=1"));
    rig.report(with_gpus("q r"));
    assert_eq!(rig.states("x y z"), "broken created created");
    assert_eq!(rig.lease("a", Some("z"), "").unwrap().gpu_ids, ["r"]);
    rig.report(with_gpus("s q! r"));
    assert_eq!(rig.states("x y z"), "created broken created");
    assert_eq!(rig.get("x").seats[0].gpus, Devices::one(3));
}

#[test]
fn a_suspect_gpu_keeps_its_bundle_takes_nothing_new_and_says_why() {
    let mut rig = Rig::new("");
    rig.report(with_gpus("p q r"));
    rig.add("old", "GPU=2");
    rig.report(with_gpus("p? q r?"));
    rig.add("new", "GPU=1");
    assert_eq!(rig.states("old new"), "created pending");
    let explanation = rig.explain("new");
    assert_says(&explanation, &["cannot start now", "2 GPUs on `a` take nothing new", "it does not answer"]);
    assert!(!explanation.to_string().contains("outside"), "{explanation}");
    for (group, ask) in [(None, "GPU=1"), (Some("old"), "")] {
        assert_says(rig.lease("a", group, ask).unwrap_err(), &["GPU 0 of node `a` takes nothing new: it does not"]);
    }
    assert_eq!(rig.lease("a", Some("old"), "GPU=1").unwrap().gpu_ids, ["q"]);
    rig.report(with_gpus("p q r"));
    assert_eq!(rig.states("old new"), "created created");
}

#[test]
fn an_unused_bundle_leaves_a_gpu_that_stays_suspect() {
    let mut rig = Rig::new("");
    let report = |gpus| NodeReport { busy_gpus: vec![0], ..with_gpus(gpus) };
    rig.report(with_gpus("p q r s"));
    ["running", "unused"].into_iter().for_each(|name| _ = rig.add(name, "GPU=1"));
    let devices = |rig: &Rig| ["running", "unused"].map(|name| rig.get(name).seats[0].gpus);
    for (second, gpus) in [(0, "p? q? r s"), (30, "p q r s"), (40, "p? q? r s")] {
        rig.until(second);
        rig.report(report(gpus));
    }
    rig.until(99);
    assert_eq!(devices(&rig), [0, 1].map(Devices::one));
    rig.until(100);
    assert_eq!(devices(&rig), [0, 2].map(Devices::one));
}

#[test]
fn a_suspect_gpu_stops_no_work_in_other_bundles() {
    let mut rig = Rig::new("");
    rig.report(with_gpus("p q r"));
    rig.create(GroupSpec { on_node_loss: LossPolicy::Restart, ..group("g", "GPU=1 x2") });
    rig.report(NodeReport { busy_gpus: vec![0], ..with_gpus("p q? r") });
    rig.until(600);
    assert_eq!(rig.get("g").seats[1].gpus, Devices::one(1));
    rig.report(with_gpus("p q? r"));
    rig.until(660);
    assert_eq!(rig.get("g").seats[1].gpus, Devices::one(2));
}

#[test]
fn a_dead_gpu_that_cannot_name_itself_keeps_its_number() {
    let mut rig = Rig::new("");
    for gpus in ["p q r", "q ! r", "q ! r"] {
        rig.report(with_gpus(gpus));
    }
    let node = rig.scheduler.node("a").unwrap().node;
    let gpus: Vec<_> = node.gpus.iter().map(|gpu| (gpu.uuid.as_str(), gpu.health.is_failed())).collect();
    assert_eq!(gpus, [("p", true), ("q", false), ("r", false)]);
}

#[test]
fn shrinking_takes_the_lowest_priority_and_youngest_and_outside_use_takes_none() {
    let mut rig = Rig::new("a CPU=4 disk=1");
    rig.add("old", "CPU=1");
    rig.add("young", "CPU=1 x2");
    rig.create(GroupSpec { priority: 1, ..group("high", "CPU=1") });
    rig.add("unrelated", "disk=1");
    rig.report(NodeReport { used: resources("CPU=4"), ..node("a", "CPU=4 disk=1") });
    assert_eq!(rig.states("old young high unrelated"), "created created created created");
    rig.report(node("a", "CPU=3 disk=1"));
    assert_eq!(
        (rig.states("old high unrelated").as_str(), rig.seats("young").as_str()),
        ("created created created", "a -")
    );
}

#[test]
fn a_drained_node_counts_as_lost_at_its_deadline_until_it_is_undrained() {
    let mut rig = Rig::new("a CPU=2");
    rig.add("g", "CPU=1");
    rig.drain("a", Some(secs(10)));
    rig.add("late", "CPU=1");
    assert_eq!(rig.states("g late"), "created pending");
    rig.until(10);
    rig.report(node("a", "CPU=2"));
    assert_eq!(rig.states("g late"), "broken pending");
    rig.step(|s| s.undrain_nodes(&["a".into()])).unwrap();
    assert_eq!(rig.states("g late"), "created created");
}

#[test]
fn only_a_node_that_no_longer_reports_is_forgotten() {
    let mut rig = Rig::new("a CPU=2");
    rig.add("g", "CPU=1");
    assert_eq!(rig.step(|s| s.forget_node("a")), Err(Refusal::NodeAlive("a".into())));
    rig.step(|s| s.silence_nodes(&["a".into()]));
    rig.step(|s| s.forget_node("a")).unwrap();
    assert_eq!((rig.states("g").as_str(), rig.scheduler.nodes(None).count()), ("broken", 0));
}

#[test]
fn status_tells_use_from_reservation() {
    let mut rig = Rig::new("idle CPU=2; gone CPU=9");
    rig.report(NodeReport { used: resources("CPU=2"), busy_gpus: vec![1], ..node("a", "CPU=32 GPU=2") });
    rig.add("g", "CPU=28");
    rig.add("unused", "GPU=0.5");
    rig.until(3590);
    rig.fail("gone");
    rig.lease("a", Some("g"), "CPU=20").unwrap();
    rig.report(node("idle", "CPU=2"));
    rig.until(3600);
    let status = rig.scheduler.status();
    let figures = |(_, u): &(Resource, Usage)| {
        format!("{}/{} {} of {} free {}", u.used, u.total, u.used_in_groups, u.reserved, u.free)
    };
    assert_eq!(
        status.usage.iter().map(figures).collect::<Vec<_>>(),
        ["1/2 0 of 0.5 free 0.5", "22/34 20 of 28 free 4"]
    );
    assert_eq!((status.active["node"], status.idle["node"], status.recent_failures.count), (1, 1, 1));
    assert_eq!(status.unused.first.iter().map(|unused| unused.group.to_string()).collect::<Vec<_>>(), ["unused"]);
    assert_eq!(rig.scheduler.node("idle").unwrap().idle_since, Some(Time::default()));
}

#[test]
fn a_group_is_stored_once_however_many_of_its_nodes_change_together() {
    let mut rig = Rig::new("a CPU=2; b CPU=2; c CPU=2");
    rig.add("g", "CPU=1 x6");
    for (cpus, seats) in [("CPU=2", "a a b b c c"), ("CPU=1", "a - b - c -")] {
        let reports = ["a", "b", "c"].map(|name| NodeReport { address: "new".into(), ..node(name, cpus) });
        rig.scheduler.report_nodes(reports.into());
        let changes = rig.scheduler.take_effects().changes;
        assert_eq!(changes.iter().filter(|change| matches!(change, Change::Put(Record::Group(_)))).count(), 1);
        assert_eq!((rig.seats("g").as_str(), rig.scheduler.audit()), (seats, Ok(())));
    }
}

#[test]
fn nodes_that_were_lost_together_are_forgotten_together() {
    let mut rig = Rig::new("a CPU=1; b CPU=1; c CPU=1; d CPU=1");
    rig.step(|s| s.lose_nodes(&["a".into(), "c".into()]));
    rig.until(24 * 3600);
    rig.add("g", "CPU=1 x2");
    assert_eq!((rig.scheduler.nodes(None).count(), rig.seats("g").as_str()), (2, "b d"));
}

#[test]
fn drain_deadlines_that_fall_together_are_one_loss() {
    let mut rig = Rig::new("a CPU=1; b CPU=1; c CPU=1");
    rig.add("g", "CPU=1 x3");
    for name in ["a", "c"] {
        rig.drain(name, Some(secs(10)));
    }
    rig.until(10);
    let losses = rig.events.iter().filter(|event| matches!(event.kind, EventKind::BundlesLost { .. }));
    assert_eq!((losses.count(), rig.seats("g").as_str()), (1, "- b -"));
}
