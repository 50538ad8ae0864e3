//! Keeps the scheduler in step with the cluster, and says what to ask of the API server. It does no I/O.
//!
//! `take` notes what the API server has said, and marks the nodes and gangs that it concerns. `step`, on the engine's
//! thread, mirrors those while the scheduler is paused, and then carries out what the scheduler decides.

mod binding;
mod evicting;
mod gang;
mod inputs;
mod messages;
mod mirroring;
mod namespaces;
mod nodes;
mod reporting;
mod roll;

use std::{
    collections::{BTreeSet, VecDeque},
    hash::Hash,
    time::{Duration, Instant},
};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
pub use messages::{Action, Answer, Eviction, Input, PodRef, Preparation, Report};
use stook_core::{GroupId, Name, Scheduler};

use self::gang::Gang;
use crate::{
    cluster::Cluster,
    objects::{GangKey, Kind, is_mirrored},
};

/// A step holds the engine for about this long at most.
const SLICE: Duration = Duration::from_millis(2);
const TIDY_EACH: Duration = Duration::from_secs(30);

/// How far the start has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Listing,
    /// Bound pods are mirrored where they are.
    Adopting,
    /// Half-bound gangs get room before any other pod is queued.
    Finishing,
    /// The pods that waited at the start are queued, by their age.
    Queueing,
    Running,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Review,
    Explain,
}

/// First in, first out, with each item once.
struct Line<T> {
    order: VecDeque<T>,
    members: HashSet<T>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), members: HashSet::new() }
    }
}

impl<T: Clone + Eq + Hash> Line<T> {
    fn push(&mut self, item: &T) {
        if self.members.insert(item.clone()) {
            self.order.push_back(item.clone());
        }
    }

    fn pop(&mut self) -> Option<T> {
        self.order.pop_front().inspect(|item| _ = self.members.remove(item))
    }

    fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

pub struct Controller {
    scheduler_names: Vec<Name>,
    cluster: Cluster,
    gangs: HashMap<GangKey, Box<Gang>>,
    by_group: HashMap<GroupId, GangKey>,
    /// The stored groups that no gang has claimed yet, by namespace and key.
    restored: HashMap<(Name, Name), GroupId>,
    /// The lowest and highest of stook's pods so far.
    priorities: (i32, i32),

    progress: Progress,
    unlisted: HashSet<Kind>,
    /// The kinds whose watch is broken.
    blind: HashSet<Kind>,
    now: Instant,
    paused: bool,
    /// The last step left work undone.
    busy: bool,

    stale: Line<GangKey>,
    refresh: mirroring::Refresh,
    nodes: nodes::Nodes,
    namespaces: namespaces::Namespaces,
    binder: binding::Binder,
    /// The groups whose victims have notice.
    preemptors: BTreeSet<GroupId>,
    reporter: reporting::Reporter,
    timers: BTreeSet<(Instant, Due, GangKey)>,
    tidy_at: Instant,
    actions: Vec<Action>,
}

impl Controller {
    pub fn new(scheduler_names: Vec<Name>) -> Self {
        let now = Instant::now();
        Self {
            scheduler_names,
            cluster: Cluster::default(),
            gangs: HashMap::new(),
            by_group: HashMap::new(),
            restored: HashMap::new(),
            priorities: (i32::MAX, i32::MIN),
            progress: Progress::Listing,
            unlisted: Kind::ALL.into_iter().collect(),
            blind: HashSet::new(),
            now,
            paused: false,
            busy: false,
            stale: Line::default(),
            refresh: mirroring::Refresh::default(),
            nodes: nodes::Nodes::default(),
            namespaces: namespaces::Namespaces::default(),
            binder: binding::Binder::default(),
            preemptors: BTreeSet::new(),
            reporter: reporting::Reporter::default(),
            timers: BTreeSet::new(),
            tidy_at: now + TIDY_EACH,
            actions: Vec::new(),
        }
    }

    /// Before that, it must take no step.
    pub fn has_listed_all(&self) -> bool {
        self.unlisted.is_empty()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// When the next step is due, even if nothing happens.
    pub fn next_wake(&self) -> Instant {
        let timer = self.timers.first().map(|(at, ..)| *at);
        let others = [timer, self.refresh.due_at(), self.reporter.due_at(), self.busy.then_some(self.now)];
        others.into_iter().flatten().fold(self.tidy_at, Instant::min)
    }

    /// What can be done away from the engine, before a round of steps.
    pub fn prepare(&mut self) {
        self.now = Instant::now();
        if self.tidy_at <= self.now {
            self.tidy_at = self.now + TIDY_EACH;
            self.cluster.tidy();
            self.drop_unwanted_ports();
        }
        self.begin_refresh();
    }

    /// False while the scheduler is paused, and so another step must follow at once.
    pub fn step(&mut self, core: &mut Scheduler) -> bool {
        self.now = Instant::now();
        let end = self.now + SLICE;
        self.busy = true;
        while self.busy && Instant::now() < end {
            self.busy = self.mirror_next(core) || self.act(core);
        }
        self.busy |= self.progress < Progress::Running;
        !self.paused
    }

    /// Tells the scheduler of one change. False once it knows of all, and runs again.
    fn mirror_next(&mut self, core: &mut Scheduler) -> bool {
        if !self.paused {
            let is_current = self.stale.is_empty() && self.nodes.are_current() && self.namespaces.are_current();
            if is_current && self.cluster.touched.is_empty() && self.progress != Progress::Listing {
                return false;
            }
            core.pause();
            self.paused = true;
        }
        if self.progress == Progress::Listing {
            self.read_stored(core);
        } else if self.report_changed_nodes(core) || self.mirror_namespace(core) {
        } else if let Some(key) = self.stale.pop() {
            self.mirror_gang(core, &key);
        } else if !self.restored.is_empty() {
            self.restored.extract_if(|_, _| true).take(64).for_each(|(_, id)| core.end_mirror(id, None));
        } else if !self.recount_nodes(core) {
            self.progress = match self.progress {
                Progress::Adopting => Progress::Finishing,
                Progress::Queueing => Progress::Running,
                other => other,
            };
            self.paused = false;
            core.resume();
        }
        true
    }

    fn read_stored(&mut self, core: &Scheduler) {
        let mirrors = core.groups(None).filter(|group| group.is_mirror() && !group.state.is_removed());
        self.restored =
            mirrors.map(|group| ((group.spec.namespace.clone(), group.request_id.clone()), group.id)).collect();
        let gone = core.known_nodes().filter(|node| is_mirrored(node) && self.cluster.node(node.name()).is_none());
        gone.for_each(|node| self.nodes.note_gone(node.name()));
        self.progress = Progress::Adopting;
    }

    /// Does one thing that follows from the scheduler's decisions, or from time. False if there is none.
    fn act(&mut self, core: &mut Scheduler) -> bool {
        if self.bind_next() || self.report_next() {
            return true;
        }
        if let Some(id) = core.next_mirror_news() {
            self.by_group.get(&id).into_iter().for_each(|key| self.stale.push(key));
        } else if self.progress == Progress::Finishing && !core.is_behind() {
            self.queue_waiting_pods();
        } else if let Some(preemptor) = self.preemptors.pop_first() {
            self.evict_for(core, preemptor);
        } else if let Some((at, due, key)) = self.timers.first().filter(|(at, ..)| *at <= self.now).cloned() {
            self.timers.pop_first();
            let Some(gang) = self.gangs.get_mut(&key).filter(|gang| gang.due[due as usize] == Some(at)) else {
                return true;
            };
            gang.due[due as usize] = None;
            match due {
                Due::Review => self.stale.push(&key),
                Due::Explain => self.explain(core, &key),
            }
        } else {
            return false;
        }
        true
    }

    fn queue_waiting_pods(&mut self) {
        let pending = self.cluster.pods().filter(|entry| entry.own && entry.host().is_none() && entry.is_alive());
        let pending = pending.sorted_unstable_by_key(|entry| (entry.pod.created_at, &entry.pod.key)).collect_vec();
        let (nodes, pods) = (self.cluster.nodes().len(), self.cluster.pods().count());
        tracing::info!("scheduling for Kubernetes: {nodes} nodes and {pods} pods, of which {} wait", pending.len());
        self.progress = if pending.is_empty() { Progress::Running } else { Progress::Queueing };
        pending.into_iter().for_each(|entry| self.stale.push(&entry.pod.gang));
    }

    /// For news that changes no room. A review takes as long as the gang is large, so one serves for many such.
    fn review_soon(&mut self, key: &GangKey) {
        let members = self.gangs.get(key).map_or(0, |gang| gang.members.len());
        self.remind(
            key,
            Due::Review,
            self.now + Duration::from_millis(50) + Duration::from_micros(200) * members as u32,
        );
    }

    /// Keeps an earlier time, if one is set.
    fn remind(&mut self, key: &GangKey, due: Due, at: Instant) {
        let Some(gang) = self.gangs.get_mut(key) else { return };
        let set = &mut gang.due[due as usize];
        if set.is_none_or(|earlier| at < earlier) {
            set.replace(at).into_iter().for_each(|later| _ = self.timers.remove(&(later, due, key.clone())));
            self.timers.insert((at, due, key.clone()));
        }
    }
}
