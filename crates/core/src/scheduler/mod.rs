//! The commands, and the rules that tie the books together.
//!
//! A command changes the ledger and the records, and then calls `settle`, which draws every consequence. So between
//! commands no waiting group could start, and no timer is overdue.

mod audit;
mod autoscaler;
mod backlog;
mod clock;
mod explaining;
mod groups;
mod holding;
mod learning;
mod leases;
mod loss;
mod namespaces;
mod nodes;
mod placing;
mod preemption;
mod records;
mod status;
mod verdicts;
mod victims;
mod waking;

use std::{collections::BTreeMap, sync::Arc};

pub use backlog::Backlog;

use crate::{
    Bundles, Change, Counters, Effects, Event, EventKind, Group, GroupId, Name, NodeBatch, Overdue, Record, Settings,
    Time,
    placement::{NodeSet, Recent, World},
    state::{
        census::Census, holds::Holds, intake::Intake, ledger::Ledger, namespaces::Namespaces, queue::Queue,
        registry::Registry, searches::Searches, timers::Timers, wake::Wake,
    },
};

/// One thread owns it. Reads that take `&mut self` fill caches, and change nothing that is stored.
#[derive(Debug)]
pub struct Scheduler {
    settings: Settings,
    now: Time,
    counters: Counters,
    stored_counters: Counters,
    world: World,
    ledger: Ledger,
    groups: Registry,
    intake: Intake,
    queue: Queue,
    wake: Wake,
    holds: Holds,
    timers: Timers,
    searches: Searches,
    namespaces: Namespaces,
    leases: leases::Index,
    census: Census,
    recent: Recent,
    constraints: Arc<Bundles>,
    /// `Some` while an autoscaler is connected.
    pending_nodes: Option<Vec<NodeBatch>>,
    /// Rises with each change to a group or to room.
    revision: u64,
    /// Rises with each change to what the cluster could hold if it were empty.
    capacity_epoch: u64,
    /// Whether broken groups must be checked again for never fitting.
    rejudge_broken: bool,
    /// Moving or evicting a group may now do what it could not, though no room came free.
    someone_gives_way: bool,
    /// Now-or-never groups whose search still runs.
    reprieved: Vec<GroupId>,
    /// Groups to warn of, under the first member of their class.
    overdue: BTreeMap<GroupId, Vec<GroupId>>,
    effects: Effects,
}

impl Scheduler {
    pub fn new(settings: Settings, now: Time) -> Self {
        Self {
            world: World::new(settings.resource_order.clone()),
            settings,
            now,
            counters: Counters::default(),
            stored_counters: Counters::default(),
            ledger: Ledger::default(),
            groups: Registry::default(),
            intake: Intake::default(),
            queue: Queue::default(),
            wake: Wake::default(),
            holds: Holds::default(),
            timers: Timers::default(),
            searches: Searches::default(),
            namespaces: Namespaces::default(),
            leases: leases::Index::default(),
            census: Census::default(),
            recent: Recent::default(),
            constraints: Arc::default(),
            pending_nodes: None,
            revision: 0,
            capacity_epoch: 0,
            rejudge_broken: false,
            someone_gives_way: false,
            reprieved: Vec::new(),
            overdue: BTreeMap::new(),
            effects: Effects::default(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// All that has happened since the last call.
    pub fn take_effects(&mut self) -> Effects {
        if std::mem::replace(&mut self.stored_counters, self.counters) != self.counters {
            self.save(Record::Counters(self.counters));
        }
        self.effects.overdue =
            std::mem::take(&mut self.overdue).into_values().map(|groups| Overdue { groups }).collect();
        std::mem::take(&mut self.effects)
    }

    fn settle(&mut self) {
        loop {
            self.sync_nodes();
            if !(self.fire_timer(true)
                || self.review_holds()
                || self.retry_next()
                || self.judge_broken()
                || self.fire_timer(false))
            {
                return;
            }
        }
    }

    fn save(&mut self, record: Record) {
        self.effects.changes.push(Change::Put(record));
    }

    fn log(&mut self, kind: EventKind, group: Option<&Group>, nodes: &NodeSet) {
        let name = |slot| -> Name { self.world.fleet.node(slot).name().clone() };
        let mut nodes: smallvec::SmallVec<[Name; 2]> = nodes.iter().map(name).collect();
        nodes.sort_unstable();
        self.effects.events.push(Event { time: self.now, group: group.map(Group::name), nodes, kind });
    }
}
