//! Squares what the server wants with what the keeper has.

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::Duration,
};

use stook_client::{
    duration,
    v1::{self, Assignment, EndKind, RankReport, WorkRequest, WorkResponse},
};
use stook_runner::{
    Link,
    messages::{End, Ending, News, Orders, Stop, TaskState, TimeLimit},
};
use tokio::time::Instant;

use super::{Allowance, launch, reads::Reads, users::Users};

/// A process that outlasts SIGKILL by this long is stuck in a driver or a file system.
const STUCK_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Desk {
    pub users: Users,
    allowance: fn(&v1::Lease) -> Allowance,
    /// The ranks that have been started or have ended, each with the number of its last change.
    ranks: HashMap<String, (u64, TaskState)>,
    changes: u64,
    /// Ranks that have not been passed on yet, and their assignments.
    waiting: HashSet<String>,
    assignments: Vec<Assignment>,
    /// The limits that the keeper has yet to hear, each with the time at which it came.
    limits: HashMap<String, (Instant, Option<v1::TimeLimit>)>,
    /// Ranks whose room may be another's by now, with the time of their SIGKILL. Nothing starts while there is one.
    overdue: HashMap<String, Instant>,
    /// Those of them that the server no longer knows.
    unlisted: HashSet<String>,
    reads: Reads,
    for_keeper: Orders,
    for_server: Vec<RankReport>,
}

impl Desk {
    pub fn new(tasks: Vec<TaskState>, allowance: fn(&v1::Lease) -> Allowance) -> Self {
        let mut desk = Self {
            users: Users::default(),
            allowance,
            ranks: HashMap::new(),
            changes: 0,
            waiting: HashSet::new(),
            assignments: Vec::new(),
            limits: HashMap::new(),
            overdue: HashMap::new(),
            unlisted: HashSet::new(),
            reads: Reads::default(),
            for_keeper: Orders::default(),
            for_server: Vec::new(),
        };
        tasks.into_iter().for_each(|task| desk.note(task));
        desk
    }

    pub fn any_runs(&self) -> bool {
        self.ranks.values().any(|(_, rank)| rank.end.is_none())
    }

    pub fn stuck_at(&self) -> Option<Instant> {
        self.overdue.values().min().map(|killed_at| *killed_at + STUCK_AFTER)
    }

    /// For the first message of a stream.
    pub fn whole_state(&mut self) -> Vec<RankReport> {
        self.for_server.clear();
        let mut ranks: Vec<_> = self.ranks.values().collect();
        ranks.sort_by_key(|(change, _)| change);
        ranks.into_iter().map(|(_, rank)| report(rank)).collect()
    }

    pub fn stream_ended(&mut self, link: &mut Link) {
        self.waiting.clear();
        self.assignments.clear();
        self.reads.cancel_all(&mut self.for_keeper);
        self.pass_on(link);
    }

    pub fn has_news(&self) -> bool {
        !self.for_server.is_empty() || self.reads.has_batches()
    }

    pub fn news(&mut self) -> WorkRequest {
        WorkRequest { hello: None, ranks: mem::take(&mut self.for_server), logs: self.reads.batches() }
    }

    pub fn obey(&mut self, orders: WorkResponse) {
        let WorkResponse { whole, assignments, stops, forget, reads, controls } = orders;
        if whole {
            let assigned = assignments.iter().flat_map(launch::lease_ids);
            let listed: HashSet<&str> = assigned.chain(stops.iter().map(|stop| &*stop.lease_id)).collect();
            for id in self.ranks.keys().filter(|id| !listed.contains(id.as_str())).cloned().collect::<Vec<_>>() {
                self.disown(id);
            }
        }
        stops.into_iter().for_each(|stop| self.stop(stop.lease_id, duration(stop.grace)));
        forget.into_iter().for_each(|id| self.disown(id));
        for assignment in assignments {
            let limit = |id: &str| (id.into(), (Instant::now(), assignment.time_limit.clone()));
            self.limits.extend(launch::lease_ids(&assignment).map(limit));
            let before = self.waiting.len();
            self.waiting
                .extend(launch::lease_ids(&assignment).filter(|id| !self.ranks.contains_key(*id)).map(String::from));
            if self.waiting.len() > before {
                self.assignments.push(assignment);
            }
        }
        reads.into_iter().for_each(|read| self.reads.begin(read, &mut self.for_keeper));
        controls.into_iter().for_each(|control| self.reads.control(control, &mut self.for_keeper));
    }

    pub fn hear(&mut self, news: News) {
        for task in news.tasks {
            let (id, has_ended) = (task.id.clone(), task.end.is_some());
            self.tell(task);
            if has_ended {
                self.overdue.remove(&id);
                if self.unlisted.remove(&id) {
                    self.disown(id);
                }
            }
        }
        news.batches.into_iter().for_each(|batch| self.reads.hear(batch, &mut self.for_keeper));
    }

    /// Starts what can start, and sends the keeper its orders.
    pub fn pass_on(&mut self, link: &mut Link) {
        if self.overdue.is_empty() {
            for assignment in mem::take(&mut self.assignments) {
                self.start(assignment);
            }
        }
        let limits = self.limits.extract_if(|id, _| !self.waiting.contains(id));
        self.for_keeper.time_limits.extend(limits.map(|(id, (came, limit))| time_limit(id, limit, came.elapsed())));
        if self.for_keeper != Orders::default() {
            link.send(&mem::take(&mut self.for_keeper));
        }
    }

    fn start(&mut self, assignment: Assignment) {
        let Some(account) = self.users.account(&assignment.run_as) else { return self.assignments.push(assignment) };
        let known_port = launch::lease_ids(&assignment).find_map(|id| self.ranks.get(id)).map(|(_, rank)| rank.port);
        let is_taken = |port| self.ranks.values().any(|(_, rank)| rank.port == port);
        let port = known_port.filter(|port| *port != 0).map_or_else(|| launch::master_port(&assignment, is_taken), Ok);
        match account.and_then(|account| Ok(launch::tasks(&assignment, &account, port?, self.allowance))) {
            Ok(tasks) => {
                for task in tasks {
                    if self.waiting.remove(&task.id) {
                        self.note(TaskState { id: task.id.clone(), port: task.port, end: None, usage: None });
                        self.for_keeper.starts.push(task);
                    }
                }
            }
            Err(end) => {
                for id in launch::lease_ids(&assignment) {
                    if let Some(id) = self.waiting.take(id) {
                        self.never_start(id, end.clone());
                    }
                }
            }
        }
    }

    fn stop(&mut self, id: String, grace: Duration) {
        match self.ranks.get(&id) {
            Some((_, rank)) if rank.end.is_some() => {}
            Some(_) => {
                if grace.is_zero() {
                    self.overdue.entry(id.clone()).or_insert_with(Instant::now);
                }
                self.for_keeper.stops.push(Stop { task: id, grace_millis: grace.as_millis() as u64 });
            }
            None => {
                self.waiting.remove(&id);
                self.never_start(id, End { stopped: true, ..End::not_started(String::new()) });
            }
        }
    }

    /// Drops the record of a rank that the server is done with, once it has ended.
    fn disown(&mut self, id: String) {
        self.waiting.remove(&id);
        if self.ranks.get(&id).is_some_and(|(_, rank)| rank.end.is_none()) {
            tracing::warn!(lease = id, "killing a rank that the server has given up");
            self.unlisted.insert(id.clone());
            self.stop(id, Duration::ZERO);
        } else if self.ranks.remove(&id).is_some() {
            self.for_keeper.forget.push(id);
        }
    }

    /// Such an end need not outlive this process: nothing ran, so the order may be given again.
    fn never_start(&mut self, id: String, end: End) {
        self.tell(TaskState { id, port: 0, end: Some(end), usage: None });
    }

    fn tell(&mut self, task: TaskState) {
        self.for_server.push(report(&task));
        self.note(task);
    }

    fn note(&mut self, task: TaskState) {
        self.changes += 1;
        self.ranks.insert(task.id.clone(), (self.changes, task));
    }
}

fn report(task: &TaskState) -> RankReport {
    let end = task.end.as_ref().map(|end| {
        let kind = match end.ending() {
            Ending::Lost => EndKind::Lost,
            Ending::Exited => EndKind::Exited,
            Ending::Signaled => EndKind::Signaled,
            Ending::OutOfMemory => EndKind::OutOfMemory,
            Ending::NotStarted => EndKind::NotStarted,
            Ending::NodeFault => EndKind::NodeFault,
        };
        let End { status, stopped, cause, last_lines, .. } = end.clone();
        v1::RankEnd { kind: kind.into(), status, stopped, problem: cause, last_lines }
    });
    let measured = task.usage.map(|usage| v1::RankUse {
        cpu_time: Some(Duration::from_micros(usage.cpu_micros).into()),
        cpus: usage.cpus,
        memory_bytes: usage.memory_bytes,
    });
    let out_of_time = task.end.as_ref().is_some_and(|end| end.out_of_time);
    RankReport { lease_id: task.id.clone(), end, master_port: task.port, r#use: measured, out_of_time }
}

fn time_limit(task: String, limit: Option<v1::TimeLimit>, age: Duration) -> TimeLimit {
    let Some(limit) = limit else { return TimeLimit { task, ..TimeLimit::default() } };
    let (warning, millis) = (limit.warning.unwrap_or_default(), |span: Duration| span.as_millis() as u64);
    TimeLimit {
        task,
        left_millis: Some(millis(duration(limit.left).saturating_sub(age))),
        grace_millis: millis(duration(limit.grace)),
        warning_signal: signal_named(&warning.signal).unwrap_or_default(),
        warn_before_millis: millis(duration(warning.before)),
    }
}

fn signal_named(name: &str) -> Option<i32> {
    (1..32).find(|signal| {
        signal_hook::low_level::signal_name(*signal).and_then(|full| full.strip_prefix("SIG")) == Some(name)
    })
}
