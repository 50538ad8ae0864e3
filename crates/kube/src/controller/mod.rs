//! Keeps the scheduler in step with the cluster, and says what to ask of the API server. It does no I/O.
//!
//! A round has three parts, and only the last holds the engine's thread.
//!
//! | Part | Does | Files |
//! |---|---|---|
//! | `take` | Notes what the API server has said, and marks the gangs that it concerns as stale | `inputs` |
//! | `think` | Checks what the scheduler has decided, and drafts each stale gang's group | `placing`, `evicting`, `drafting` |
//! | | Makes the requests that follow | `binding`, `explaining`, `statuses`, `reporting` |
//! | `step` | Tells the scheduler of the nodes and the drafts, and fetches what it then decides | `stepping`, `nodes`, `namespaces` |

mod binding;
mod drafting;
mod evicting;
mod explaining;
mod gang;
mod inputs;
mod line;
mod messages;
mod namespaces;
mod nodes;
mod placing;
mod reporting;
mod roll;
mod statuses;
mod stepping;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
pub use messages::{Action, Answer, Eviction, Input, PodRef, Preparation, Report};
use stook_core::Name;

use self::{gang::Gang, line::Line};
use crate::{
    cluster::Cluster,
    objects::{GangKey, Kind},
};

const TIDY_EACH: Duration = Duration::from_secs(30);

/// How far the start has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// The stored groups are read.
    Restoring,
    Restored,
    /// Bound pods are mirrored where they are.
    Adopting,
    /// Half-bound gangs get room before any other pod is queued.
    Finishing,
    Finished,
    /// The pods that waited at the start are queued, by their age.
    Queueing,
    Running,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Review,
    Explain,
}

pub struct Controller {
    scheduler_names: Vec<Name>,
    cluster: Cluster,
    gangs: HashMap<GangKey, Box<Gang>>,
    /// The lowest of any gang so far, and the highest of stook's own.
    priorities: (i32, i32),

    progress: Progress,
    unlisted: HashSet<Kind>,
    /// The kinds whose watch is broken.
    blind: HashSet<Kind>,
    now: Instant,

    stale: Line<GangKey>,
    /// Those whose placement others have spoilt. One is asked for again in each round, or they would do so anew.
    missed: Line<GangKey>,
    exchange: stepping::Exchange,
    refresh: drafting::Refresh,
    nodes: nodes::Nodes,
    namespaces: namespaces::Namespaces,
    binder: binding::Binder,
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
            priorities: (i32::MAX, i32::MIN),
            progress: Progress::Restoring,
            unlisted: Kind::ALL.into_iter().collect(),
            blind: HashSet::new(),
            now,
            stale: Line::default(),
            missed: Line::default(),
            exchange: stepping::Exchange::default(),
            refresh: drafting::Refresh::default(),
            nodes: nodes::Nodes::default(),
            namespaces: namespaces::Namespaces::default(),
            binder: binding::Binder::default(),
            reporter: reporting::Reporter::default(),
            timers: BTreeSet::new(),
            tidy_at: now + TIDY_EACH,
            actions: Vec::new(),
        }
    }

    /// Before that, it must neither think nor take a step.
    pub fn has_listed_all(&self) -> bool {
        self.unlisted.is_empty()
    }

    /// When the next round is due, even if nothing happens.
    pub fn next_wake(&self) -> Instant {
        let at_once = (self.progress < Progress::Running || !self.stale.is_empty() || !self.missed.is_empty())
            .then_some(self.now);
        let timer = self.timers.first().map(|(at, ..)| *at);
        let others =
            [at_once, timer, self.exchange.due_at(self.now), self.refresh.due_at(self.now), self.reporter.due_at()];
        others.into_iter().flatten().fold(self.tidy_at, Instant::min)
    }

    /// Does all that needs no scheduler, and returns the requests to send. What the last step fetched must be durable.
    pub fn think(&mut self) -> Vec<Action> {
        self.now = Instant::now();
        match self.progress {
            Progress::Restoring => return Vec::new(),
            Progress::Restored => self.progress = Progress::Adopting,
            Progress::Finished => self.queue_waiting_pods(),
            _ => {}
        }
        if self.tidy_at <= self.now {
            self.tidy_at = self.now + TIDY_EACH;
            self.cluster.tidy();
            self.withdraw_unwanted();
        }
        self.fire_timers();
        std::mem::take(&mut self.exchange.promises).into_iter().for_each(|promise| self.evict_for(promise));
        self.review_all();
        std::mem::take(&mut self.exchange.explanations).into_iter().for_each(|(key, said)| self.explain(&key, said));
        while self.bind_next() || self.report_next() {}
        std::mem::take(&mut self.actions)
    }

    fn fire_timers(&mut self) {
        while self.timers.first().is_some_and(|(at, ..)| *at <= self.now) {
            let (_, due, key) = self.timers.pop_first().expect("just seen");
            self.gangs.get_mut(&key).into_iter().for_each(|gang| gang.due[due as usize] = None);
            match due {
                Due::Review => self.stale.push(&key),
                Due::Explain => self.ask_why(&key),
            }
        }
    }

    fn queue_waiting_pods(&mut self) {
        let pending = self.cluster.pods().filter(|entry| entry.host().is_none() && entry.is_alive());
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

    fn forget(&mut self, key: &GangKey) {
        let due = self.gangs.remove(key).into_iter().flat_map(|gang| gang.due).zip([Due::Review, Due::Explain]);
        due.for_each(|(at, due)| at.into_iter().for_each(|at| _ = self.timers.remove(&(at, due, key.clone()))));
    }
}
