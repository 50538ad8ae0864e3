//! What the server has done since it started. Decisions are counted once stored, and off the engine thread.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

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
use stook_core::{Change, EventKind, GroupId, GroupState, LossCause, Outcome, Record, RemovalCause};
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
const OUTCOMES: [(Outcome, &str); 6] = [
    (Outcome::Succeeded, "succeeded"),
    (Outcome::Failed, "failed"),
    (Outcome::TimedOut, "timed_out"),
    (Outcome::Cancelled, "cancelled"),
    (Outcome::Evicted, "evicted"),
    (Outcome::Lost, "lost"),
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

type ByOutcome = Family<[(&'static str, &'static str); 1], Counter>;

fn by_outcome(outcomes: &[(Outcome, &'static str)]) -> ByOutcome {
    let family = ByOutcome::default();
    outcomes.iter().for_each(|(_, word)| _ = family.get_or_create_owned(&[("outcome", *word)]));
    family
}

fn count(family: &ByOutcome, outcome: Outcome) {
    for (_, word) in OUTCOMES.into_iter().filter(|(other, _)| *other == outcome) {
        family.get_or_create(&[("outcome", word)]).inc();
    }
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
    jobs_ended: ByOutcome,
    setbacks: ByOutcome,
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
            jobs_ended: by_outcome(&OUTCOMES[..4]),
            setbacks: by_outcome(&OUTCOMES[1..]),
        }
    }

    /// Counts a term as leader, and all that is committed through the result.
    pub fn begin_term(self: &Arc<Self>, session: Box<dyn Session>) -> Box<dyn Session> {
        self.terms.inc();
        Box::new(Counting { activity: self.clone(), session, placed: HashSet::new() })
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
        registry.register("jobs_ended", "Jobs that have ended, each of an array too", self.jobs_ended.clone());
        registry.register("job_setbacks", "Attempts that ended without success", self.setbacks.clone());
        self.calls.register(registry);
    }
}

struct Counting {
    activity: Arc<Activity>,
    session: Box<dyn Session>,
    /// A group is also written when its priority changes, so only those with a `Placed` event are timed.
    placed: HashSet<GroupId>,
}

impl Session for Counting {
    fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let (activity, began) = (&*self.activity, Instant::now());
        self.session.commit(batch).inspect_err(|_| _ = activity.failed_commits.inc())?;
        activity.commits.observe(began.elapsed().as_secs_f64());
        self.placed.clear();
        for event in batch.history.iter().map(|entry| &entry.event) {
            if let Some(kind) = kind(&event.kind) {
                activity.by_kind[kind].inc();
            }
            if let EventKind::Setback(setback) = &event.kind {
                count(&activity.setbacks, setback.outcome);
            }
            if let (EventKind::Placed { repair: false, .. }, Some(group)) = (&event.kind, &event.group) {
                self.placed.insert(group.id);
            }
        }
        for change in &batch.changes {
            // A job is stored only once with its outcome.
            if let Change::Put(Record::Group(group)) = change
                && let Some(outcome) =
                    group.outcome().filter(|_| group.job.as_ref().is_some_and(|job| job.array.is_none()))
            {
                count(&activity.jobs_ended, outcome);
            }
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
