//! A cluster of three kinds of node in racks of twenty, filled with a mix of gangs and small groups.

use std::sync::Arc;

use stook_core::*;

use crate::notation::{node, spec};

pub const WORKER: &str = "GPU=1 CPU=4 memory=32GiB";

const NODES: [&str; 5] = [
    "GPU=8 CPU=128 memory=1TiB",
    "GPU=8 CPU=96 memory=768GiB",
    "GPU=8 CPU=128 memory=1TiB",
    "GPU=8 CPU=96 memory=768GiB",
    "CPU=64 memory=256GiB",
];
const TENANTS: [(&str, u32); 6] = [
    (WORKER, 1),
    (WORKER, 4),
    ("GPU=0.5 CPU=2 memory=16GiB", 3),
    ("GPU=2 CPU=24 memory=128GiB", 2),
    ("GPU=8 CPU=64 memory=512GiB", 2),
    ("CPU=4 memory=8GiB", 2),
];

pub struct Cluster {
    pub scheduler: Scheduler,
    pub size: usize,
}

impl Cluster {
    /// `fill` is the percent of the GPUs that is reserved.
    pub fn new(size: usize, fill: usize) -> Self {
        let report = |n: usize| {
            let text = format!("{} own-{n}=1 rack:r{} zone:z{}", NODES[n % NODES.len()], n / 20, n / 20 % 4);
            node(&format!("node-{n:06}"), &text)
        };
        let mut cluster = Self { scheduler: Scheduler::new(Settings::default(), Time::default()), size };
        cluster.scheduler.report_nodes((0..size).map(report).collect());

        // A little too much is placed and some removed again, which leaves holes all over as real use does.
        let (tenants, mut random) = (TENANTS.map(|run| Arc::new(spec([run]))), fastrand::Rng::with_seed(1));
        let gpus = |group: &Group| group.spec.bundles.shape(0).resources.gpu().times(group.spec.bundles.len()).0;
        let percent = cluster.scheduler.usage(&Resource::Gpu).total.0 / 100;
        let (mut placed, mut reserved) = (Vec::new(), 0);
        while reserved < percent * (fill as i128 + 1) {
            let group = cluster.create(&tenants[random.usize(..tenants.len())]);
            if group.holds_room() {
                reserved += gpus(&group);
                placed.push(group);
            } else {
                cluster.remove(group.id);
            }
        }
        while reserved > percent * fill as i128 {
            let group = placed.swap_remove(random.usize(..placed.len()));
            reserved -= gpus(&group);
            cluster.remove(group.id);
        }
        cluster
    }

    pub fn create(&mut self, spec: &Arc<GroupSpec>) -> Arc<Group> {
        let mut group = self.scheduler.create_group(spec.clone(), Origin::default()).unwrap();
        if self.scheduler.run_searches() {
            group = self.scheduler.group(group.id).unwrap_or(&group).clone();
        }
        self.scheduler.take_effects();
        group
    }

    pub fn remove(&mut self, id: GroupId) {
        self.scheduler.remove_group(id).unwrap();
        self.scheduler.take_effects();
    }

    /// `None` if the group was not placed.
    pub fn cycle(&mut self, spec: &Arc<GroupSpec>) -> Option<()> {
        let group = self.create(spec);
        self.remove(group.id);
        group.holds_room().then_some(())
    }
}
