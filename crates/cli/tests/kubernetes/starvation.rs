//! Large gangs among small pods that keep coming.

use std::{collections::VecDeque, thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    objects::*,
    plane::{Plane, plane},
};

/// Fills the nodes with `count` copies of `small`, and replaces one after each `pause` until the `large` gang starts.
fn starts_among(plane: &Plane, (count, small): (usize, Value), large: Vec<Value>, pause: Duration) -> Vec<String> {
    let _stook = plane.stook_on(&plane.site.address, "--data-dir data --hold-after 1s");
    let (copy, size) = (|index: usize| small.clone().with(named(&format!("small-{index}"))), large.len());
    plane.add((0..count).map(copy));
    plane.await_bound("small", count);
    plane.add(large);
    let mut running = VecDeque::new();
    for index in count..4 * count {
        if !plane.hosts("large").is_empty() {
            return plane.await_bound("large", size);
        }
        plane.add([copy(index)]);
        let new: Vec<String> = plane.hosts("small").into_keys().filter(|pod| !running.contains(pod)).collect();
        running.extend(new);
        running.pop_front().into_iter().for_each(|pod| plane.remove(&pod));
        thread::sleep(pause);
    }
    panic!("each small pod was replaced three times, and the gang still waits");
}

#[test]
fn a_gang_starts_though_it_must_keep_apart_from_them() {
    let plane = plane!();
    plane.create_all(NODES, nodes(3));
    let apart =
        json!({"metadata": {"labels": {"app": "t"}}, "spec": {"affinity": {"podAntiAffinity": term("t", HOST)}}});
    let (small, large) = (pod("", 8).with(apart.clone()), each(gang("large", 3, 8), apart));
    starts_among(&plane, (3, small), large, Duration::from_secs(1));
}

#[test]
fn a_gang_that_is_spread_starts_though_one_zone_drains_slowly() {
    let plane = plane!();
    plane.create_all(NODES, zoned("aaaabb"));
    let small = pod("", 1).spec(json!({"nodeSelector": {"zone": "b"}}));
    let hosts = starts_among(&plane, (16, small), each(gang("large", 4, 8), even("large")), Duration::from_secs(1));
    assert_eq!(zones(hosts), "aabb");
}
