//! Seeded comings and goings of pods, gangs, nodes and stook itself. `STOOK_TEST_SEEDS=20` tries more.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{Plane, name, plane},
    support::eventually,
};

const NODE_COUNT: usize = 6;

fn racked(index: usize) -> Value {
    node(&format!("n{index}"), 8).labelled(json!({"rack": format!("r{}", index / 2)}))
}

fn gpus(pod: &Value) -> u32 {
    pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"].as_str().unwrap().parse().unwrap()
}

fn is_finished(pod: &Value) -> bool {
    pod["status"]["phase"] != "Pending"
}

fn is_leaving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// Checks the hard rules, and returns the GPUs that are taken on each node.
fn check(pods: &[Value]) -> BTreeMap<&str, u32> {
    let running = pods.iter().filter(|pod| !is_finished(pod));
    let by_node = running.filter_map(|pod| Some((pod["spec"]["nodeName"].as_str()?, pod))).into_group_map();
    for (node, pods) in &by_node {
        let (names, count) = (pods.iter().map(|pod| name(pod)).collect_vec(), |kind: &str| {
            pods.iter().filter(|pod| name(pod).starts_with(kind)).count()
        });
        assert!(
            pods.iter().copied().map(gpus).sum::<u32>() <= 8 && count("apart") <= 1 && count("port") <= 1,
            "{node}: {names:?}"
        );
    }
    by_node.into_iter().map(|(node, pods)| (node, pods.into_iter().map(gpus).sum())).collect()
}

fn arrival(random: &mut Rng, number: usize, urgent: &Value) -> Vec<Value> {
    let (kind, size, gpus) =
        (["plain", "plain", "apart", "port", "rack"][random.usize(..5)], random.usize(1..=3), 1 << random.u32(..4));
    let main = container("main", json!({"nvidia.com/gpu": gpus.to_string()}));
    let rules = match kind {
        "apart" => json!({})
            .labelled(json!({"app": "apart"}))
            .spec(json!({"affinity": {"podAntiAffinity": term("apart", HOST)}})),
        "port" => json!({})
            .spec(json!({"containers": [main.with(json!({"ports": [{"containerPort": 80, "hostPort": 80}]}))]})),
        "rack" => json!({}).noted(json!({"stook/within": "rack"})),
        _ => json!({}),
    };
    let name = format!("{kind}{number}");
    let pods = if size == 1 { vec![pod(&format!("{name}-alone"), gpus)] } else { gang(&name, size, gpus) };
    each(pods, rules.with(if random.u32(..4) == 0 { urgent.clone() } else { json!({}) }))
}

/// Does the kubelet's part, and says whether every gang is whole or absent and no lone pod waits beside room.
fn has_settled(plane: &Plane) -> bool {
    let pods = plane.list(PODS);
    pods.iter().filter(|pod| is_leaving(pod)).for_each(|pod| plane.remove(name(pod)));
    let taken = check(&pods);
    let most_free = (0..NODE_COUNT).map(|index| 8 - taken.get(&*format!("n{index}")).unwrap_or(&0)).max().unwrap();
    let is_bound = |pod: &Value| pod["spec"]["nodeName"].is_string();
    let gangs = pods.iter().into_group_map_by(|pod| name(pod).split('-').next().unwrap());
    let is_passed_by = |pod: &Value| {
        name(pod).starts_with("plain") && name(pod).ends_with("alone") && !is_bound(pod) && gpus(pod) <= most_free
    };
    !pods.iter().any(|pod| is_leaving(pod) || is_passed_by(pod))
        && gangs.values().all(|pods| pods.iter().copied().map(is_bound).all_equal())
}

#[test]
fn the_rules_hold_and_the_books_balance() {
    let plane = plane!();
    let urgent = plane.priority(9, "PreemptLowerPriority");
    let start = || plane.stook_on(&plane.site.address, "--data-dir data --hold-after 1h");
    plane.create_all(NODES, (0..NODE_COUNT).map(racked).collect());
    let mut stook = start();
    for seed in 0..std::env::var("STOOK_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap()) {
        let mut random = Rng::with_seed(seed);
        for step in 0..300 {
            let (pods, index) = (plane.list(PODS), random.usize(..NODE_COUNT));
            check(&pods);
            let (some, path) = (random.choice(&pods), format!("{NODES}/n{index}"));
            let fellows = pods
                .iter()
                .filter(|pod| some.is_some_and(|some| name(pod).split('-').next() == name(some).split('-').next()));
            match random.u32(..100) {
                0..40 if pods.len() < 50 => plane.add(arrival(&mut random, step, &urgent)),
                0..60 => fellows.for_each(|pod| plane.remove(name(pod))),
                60..70 => some
                    .iter()
                    .filter(|pod| pod["spec"]["nodeName"].is_string())
                    .for_each(|pod| plane.set_phase(name(pod), "Succeeded")),
                70..88 => pods.iter().filter(|pod| is_leaving(pod)).take(2).for_each(|pod| plane.remove(name(pod))),
                88..92 => [true, false]
                    .iter()
                    .for_each(|is| _ = plane.call("PATCH", &path, json!({"spec": {"unschedulable": is}}))),
                92..96 => {
                    plane.call("DELETE", &path, Value::Null);
                    plane.create(NODES, racked(index));
                }
                96..99 => plane.relay.cut_watches(),
                _ => {
                    assert!(!stook.log().contains("ERROR"));
                    drop(stook);
                    stook = start();
                }
            }
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..30)));
        }
        eventually("all has settled", || has_settled(&plane));
        plane.call("DELETE", &format!("{PODS}?gracePeriodSeconds=0"), Value::Null);
        plane.site.await_output("status", "0 placed, 0 waiting");
        assert!(!stook.log().contains("ERROR"));
    }
}
