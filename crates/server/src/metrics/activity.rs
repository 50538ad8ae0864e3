//! What the server has done since it started. Decisions are counted once stored, and off the engine thread.

use std::time::{Instant, SystemTime};

use hashbrown::HashSet;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};
use stook_core::{Change, EventKind, GroupId, GroupState, LossCause, Record, RemovalCause};
use stook_store::{Batch, Error, Session};

use super::{Calls, EngineTime};

/// All start at zero, so that Prometheus sees the first of each as an increase.
const KINDS: [&str; 10] = [
    "queued",
    "placed",
    "repaired",
    "broken",
    "evicted",
    "removed",
    "timed_out",
    "expired",
    "node_joined",
    "node_lost",
];
const WAIT_BUCKETS: [f64; 10] = [0.001, 0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

/// A position in `KINDS`.
fn kind(event: &EventKind) -> Option<usize> {
    Some(match event {
        EventKind::Queued => 0,
        EventKind::Placed { repair: false, .. } => 1,
        EventKind::Placed { repair: true, .. } => 2,
        EventKind::BundlesLost { .. } => 3,
        EventKind::Evicted { .. } => 4,
        EventKind::Removed(RemovalCause::Timeout) => 6,
        EventKind::Removed(RemovalCause::MaxRuntime | RemovalCause::KeepAlive) => 7,
        EventKind::Removed(_) => 5,
        EventKind::NodeJoined => 8,
        EventKind::NodeLost(cause) if *cause != LossCause::DrainDeadline => 9,
        _ => return None,
    })
}

pub struct Activity {
    pub calls: Calls,
    pub engine: EngineTime,
    started: f64,
    terms: Counter,
    commits: Histogram,
    failed_commits: Counter,
    decisions: Family<[(&'static str, &'static str); 1], Counter>,
    waits: Histogram,
    by_kind: [Counter; KINDS.len()],
}

impl Activity {
    pub fn new() -> Self {
        let decisions = Family::<_, Counter>::default();
        Self {
            calls: Calls::default(),
            engine: EngineTime::default(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
            terms: Counter::default(),
            commits: Histogram::new(exponential_buckets(0.000_25, 2.0, 15)),
            failed_commits: Counter::default(),
            by_kind: KINDS.map(|kind| decisions.get_or_create_owned(&[("kind", kind)])),
            decisions,
            waits: Histogram::new(WAIT_BUCKETS),
        }
    }

    /// Counts a term as leader, and all that is committed through the result.
    pub fn begin_term<'a>(&'a self, session: &'a mut dyn Session) -> impl Session + 'a {
        self.terms.inc();
        Counting { activity: self, session, placed: HashSet::new() }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("build", "The server's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("start_time_seconds", "When the server started", ConstGauge::new(self.started));
        registry.register("terms", "How often this server has loaded the store to lead", self.terms.clone());
        self.engine.register(registry);
        registry.register("commit_seconds", "Time to make a batch of decisions durable", self.commits.clone());
        registry.register("commit_failures", "Commits that failed or are in doubt", self.failed_commits.clone());
        registry.register("decisions", "Stored decisions", self.decisions.clone());
        registry.register("placement_wait_seconds", "Time from creation to first placement", self.waits.clone());
        self.calls.register(registry);
    }
}

struct Counting<'a> {
    activity: &'a Activity,
    session: &'a mut dyn Session,
    /// A group is also written when its priority changes, so only those with a `Placed` event are timed.
    placed: HashSet<GroupId>,
}

impl Session for Counting<'_> {
    fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let (activity, began) = (self.activity, Instant::now());
        self.session.commit(batch).inspect_err(|_| _ = activity.failed_commits.inc())?;
        activity.commits.observe(began.elapsed().as_secs_f64());
        self.placed.clear();
        for event in batch.history.iter().map(|entry| &entry.event) {
            if let Some(kind) = kind(&event.kind) {
                activity.by_kind[kind].inc();
            }
            if let (EventKind::Placed { repair: false, .. }, Some(group)) = (&event.kind, &event.group) {
                self.placed.insert(group.id);
            }
        }
        for change in &batch.changes {
            if let Change::Put(Record::Group(group)) = change
                && let (GroupState::Created, Some(at)) = (group.state, group.placed_at)
                && self.placed.remove(&group.id)
                && group.seats.first().is_some_and(|seat| seat.generation == 1)
            {
                activity.waits.observe(at.since(group.created_at).as_secs_f64());
            }
        }
        Ok(())
    }
}
