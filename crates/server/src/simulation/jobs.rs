//! Jobs in the simulated world: nodes that obey `runners.proto`, and the promises that hold through every fault.
//!
//! In a *calm* run only servers, agents and streams fail, so every job must end exactly as its command says.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use stook_core::{
    Array, Assignment, EndKind, EventKind, Group, GroupId, GroupRef, GroupSpec, JobSpec, Key, LeaseId, Name, ONE,
    Outcome, RankEnd, RankReport, Record, Runner, Time,
};
use tokio::sync::mpsc::{self, error::TryRecvError};

use super::{Bug, Checked, clients::any_spec, world::World};
use crate::{
    access::Caller,
    engine::{Dispatch, Greeting, WorkStream},
};

const STEPS: usize = 300;
const PORT: u16 = 20_000;

/// A group, its attempt and a rank.
type Start = (GroupId, u32, u32);

struct Process {
    start: Start,
    /// What it exits with if it is left alone.
    status: u8,
    gpus: Vec<(Name, i64)>,
    killed_at: Option<Time>,
    time_limit: Option<Time>,
    out_of_time: bool,
    end: Option<Arc<RankEnd>>,
}

/// What outlives an agent, and the stream of the present one.
#[derive(Default)]
struct Keeper {
    epoch: u32,
    processes: BTreeMap<LeaseId, Process>,
    link: Option<Link>,
}

struct Link {
    stream: WorkStream,
    incarnation: Name,
    dispatches: mpsc::UnboundedReceiver<Dispatch>,
    is_new: bool,
    unsent: Vec<LeaseId>,
    waiting: Vec<Assignment>,
}

struct Scene {
    world: World,
    calm: bool,
    keepers: Vec<Keeper>,
    /// Every start there has been, with the status of those that ended by themselves.
    starts: BTreeMap<Start, Option<u8>>,
    requests: u32,
}

pub fn run(seed: u64, calm: bool, bug: Option<Bug>) -> Checked {
    let mut world = World::new(seed, bug);
    for agent in &mut world.agents {
        agent.whole.runner = Some(Arc::new(Runner::default()));
        agent.report = agent.whole.clone();
    }
    let keepers = world.agents.iter().map(|_| Keeper::default()).collect();
    let mut scene = Scene { world, calm, keepers, starts: BTreeMap::new(), requests: 0 };
    for step in 0..STEPS {
        let stepped = scene.step();
        stepped.map_err(|fault| format!("seed {seed}, step {step}: {fault}{}", scene.last_events()))?;
    }
    scene.heal().map_err(|fault| format!("seed {seed}, after the faults: {fault}{}", scene.last_events()))
}

fn end(kind: EndKind, status: u8, stopped: bool) -> Option<Arc<RankEnd>> {
    Some(Arc::new(RankEnd { kind, status, stopped, problem: Name::new(), last_lines: Name::new() }))
}

/// The status of rank 0, and so of the job. The other ranks exit with 0.
fn status_of(group: &Group) -> u8 {
    group.spec.job.as_ref().and_then(|job| job.command[0].parse().ok()).expect("the command is a status")
}

impl Scene {
    fn step(&mut self) -> Checked {
        let node = self.world.rng.usize(..self.keepers.len());
        match self.world.rng.u32(0..100) {
            0..7 => self.submit(),
            7..40 => self.talk(node)?,
            40..55 => self.end_a_process(node),
            55..57 => self.hang_up(node),
            57 if !self.calm => self.reboot(node),
            _ if !self.calm => return self.world.step(),
            57..59 => self.world.restart()?,
            59..61 => self.world.restart_agent(node),
            61..72 => self.world.pass(2)?,
            72..84 => self.world.hand_over(),
            _ => self.world.finish_commit()?,
        }
        self.world.server.engine.collect();
        self.world.check()
    }

    fn last_events(&mut self) -> String {
        let events = self.world.disk.history.iter().chain(&self.world.server.engine.work().batch.history);
        let lines: Vec<_> = events
            .map(|it| {
                format!(
                    "\n  {:?} {:?} {:?} {}",
                    it.event.time,
                    it.event.nodes,
                    it.event.group.as_ref().map(|it| it.id.0),
                    it.event
                )
            })
            .collect();
        lines[lines.len().saturating_sub(12)..].concat()
    }

    fn submit(&mut self) {
        let (engine, rng) = (&mut self.world.server.engine, &mut self.world.rng);
        let newest = engine.scheduler.groups(None).last().map_or(1, |group| group.id.0);
        let (mut spec, other) =
            (any_spec(rng), GroupRef::Id(GroupId(rng.u64(newest.saturating_sub(5).max(1)..=newest))));
        let status = ["0", "0", "7"][rng.usize(..3)];
        let mut job = JobSpec { command: [status.into()].into(), retries: rng.u32(0..2), ..JobSpec::default() };
        match rng.u32(0..8) {
            0 | 1 => job.array = Array::parse(["1-4", "0-20:5%2"][rng.usize(..2)]).ok(),
            2 if !self.calm => job.after = [other].into(),
            3 if !self.calm => (job.in_group, spec.bundles) = (Some(other), Default::default()),
            4 if !self.calm => job.in_group = Some(other),
            _ => {}
        }
        if self.calm {
            spec = GroupSpec { layout: spec.layout, ..GroupSpec::new(spec.bundles) };
        }
        (spec.keep_alive, spec.min_bundles, spec.job) = (None, None, Some(job.into()));
        self.requests += 1;
        _ = engine.create_group(&Caller::default(), spec.into(), format!("job-{}", self.requests).into());
    }

    fn hang_up(&mut self, node: usize) {
        // A stream of an earlier server is closed already.
        if let Some(link) = self.keepers[node].link.take().filter(|link| !link.dispatches.is_closed()) {
            self.world.server.engine.close_work(&link.stream);
        }
    }

    fn reboot(&mut self, node: usize) {
        self.hang_up(node);
        self.keepers[node].processes.clear();
        self.keepers[node].epoch += u32::from(self.world.bug != Some(Bug::KeepsItsEpoch));
        self.world.restart_agent(node);
    }

    fn end_a_process(&mut self, node: usize) {
        let (keeper, rng) = (&mut self.keepers[node], &mut self.world.rng);
        let living: Vec<_> = keeper.processes.iter_mut().filter(|(_, process)| process.end.is_none()).collect();
        let Some((lease, process)) = rng.choice(living) else { return };
        process.out_of_time = process.killed_at.is_none() && process.time_limit.is_some_and(|at| at <= self.world.now);
        process.end = match process.killed_at.is_some() || process.out_of_time {
            // One that saves its work and exits with 0 has not succeeded.
            true => end(EndKind::Exited, [0, 143][rng.usize(..2)], true),
            false if !self.calm && !self.world.healthy && rng.u32(0..12) == 0 => end(EndKind::NodeFault, 126, false),
            false => {
                self.starts.insert(process.start, Some(process.status));
                end(EndKind::Exited, process.status, false)
            }
        };
        keeper.link.iter_mut().for_each(|link| link.unsent.push(*lease));
    }

    /// The agent connects or, in any order and to any extent, reports and obeys.
    fn talk(&mut self, node: usize) -> Checked {
        let Some(incarnation) = self.world.agents[node].incarnation_if_alive() else { return Ok(()) };
        if self.keepers[node].link.as_ref().is_some_and(|link| link.incarnation != incarnation) {
            self.hang_up(node);
        }
        let (keeper, world) = (&mut self.keepers[node], &mut self.world);
        let processes = &keeper.processes;
        let report = |lease: &LeaseId| {
            let Process { end, out_of_time, .. } = processes.get(lease)?;
            Some(RankReport { master_port: PORT, out_of_time: *out_of_time, ..RankReport::new(*lease, end.clone()) })
        };
        let Some(link) = &mut keeper.link else {
            let (sender, dispatches) = mpsc::unbounded_channel();
            let greeting = Greeting {
                node: world.agents[node].whole.name.clone(),
                incarnation: incarnation.clone(),
                epoch: keeper.epoch.to_string().into(),
                reports: processes.keys().filter_map(report).collect(),
            };
            let (stream, unsent, waiting) = (world.server.engine.open_work(greeting, sender), Vec::new(), Vec::new());
            keeper.link =
                stream.ok().map(|stream| Link { stream, incarnation, dispatches, is_new: true, unsent, waiting });
            return Ok(());
        };
        if !link.dispatches.is_closed() && (world.healthy || world.rng.bool()) {
            let reports: Vec<_> = link.unsent.iter().filter_map(report).collect();
            world.server.engine.report_ranks(&link.stream, &reports);
            // Now and then they are sent again.
            link.unsent.retain(|_| !world.healthy && world.rng.u32(0..8) == 0);
        }
        while let Some(link) =
            self.keepers[node].link.as_mut().filter(|_| self.world.healthy || self.world.rng.u32(0..5) > 0)
        {
            match link.dispatches.try_recv() {
                Ok(dispatch) => self.obey(node, dispatch)?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => self.keepers[node].link = None,
            }
        }
        self.start_ranks(node)
    }

    fn obey(&mut self, node: usize, Dispatch { orders, forget }: Dispatch) -> Checked {
        let (Keeper { processes, link: Some(link), .. }, world) = (&mut self.keepers[node], &self.world) else {
            return Ok(());
        };
        let mut stops = orders.stops;
        if std::mem::take(&mut link.is_new) {
            let assigned = orders.assignments.iter().flat_map(|it| &it.ranks).map(|(_, view)| view.lease.id);
            let listed: BTreeSet<_> = assigned.chain(stops.iter().map(|(lease, _)| *lease)).collect();
            processes.retain(|lease, process| process.end.is_none() || listed.contains(lease));
            stops
                .extend(processes.keys().filter(|lease| !listed.contains(lease)).map(|lease| (*lease, Duration::ZERO)));
        }
        for (lease, grace) in stops {
            let was_told = |version: &Option<Record>| {
                version.as_ref().is_none_or(|record| matches!(record, Record::Lease(it) if it.revocation.is_some()))
            };
            if !world.disk.versions.get(&Key::Lease(lease)).is_some_and(|versions| versions.iter().any(was_told)) {
                return Err(format!("{lease} is stopped, and the store does not say so"));
            }
            let process = processes.entry(lease).or_insert_with(|| {
                link.unsent.push(lease);
                let (start, gpus, end) = (Start::default(), Vec::new(), end(EndKind::NotStarted, 126, true));
                Process { start, status: 0, gpus, killed_at: None, time_limit: None, out_of_time: false, end }
            });
            process.killed_at = Some(process.killed_at.unwrap_or(Time::NEVER).min(world.now + grace));
        }
        for lease in forget {
            if world.disk.records.contains_key(&Key::Lease(lease)) {
                return Err(format!("the end of {lease} is to be forgotten, and is not stored"));
            }
            processes.remove(&lease);
            link.waiting.iter_mut().for_each(|it| it.ranks.retain(|(_, view)| view.lease.id != lease));
        }
        link.waiting.extend(orders.assignments);
        link.waiting.iter_mut().for_each(|it| it.ranks.retain(|(_, view)| !processes.contains_key(&view.lease.id)));
        Ok(())
    }

    fn start_ranks(&mut self, node: usize) -> Checked {
        let (Keeper { processes, link: Some(link), .. }, world) = (&mut self.keepers[node], &self.world) else {
            return Ok(());
        };
        if processes.values().any(|it| it.end.is_none() && it.killed_at.is_some_and(|at| at <= world.now)) {
            return Ok(());
        }
        for Assignment { group, ranks, time_left, .. } in std::mem::take(&mut link.waiting) {
            let attempt = group.job.as_ref().and_then(|job| job.running()).ok_or("an order has no attempt")?;
            for (rank, view) in ranks {
                let (lease, start) = (view.lease.id, (group.id, attempt.number, rank));
                if processes.contains_key(&lease) {
                    continue;
                }
                if !world.disk.versions.contains_key(&Key::Lease(lease)) {
                    return Err(format!("{lease} is ordered, and is not stored"));
                }
                if self.starts.insert(start, None).is_some() {
                    return Err(format!("{start:?} starts twice"));
                }
                let share = view.lease.resources.gpu().0.min(ONE);
                for gpu in &view.gpu_ids {
                    let living = processes.values().filter(|it| it.end.is_none()).flat_map(|it| &it.gpus);
                    let taken: i64 = living.filter(|(other, _)| other == gpu).map(|(_, share)| share).sum();
                    if taken + share > ONE {
                        return Err(format!("{gpu} is given to {start:?} while a process lives on it"));
                    }
                }
                let (status, gpus) = (if rank == 0 { status_of(&group) } else { 0 }, view.gpu_ids.iter());
                let gpus = gpus.map(|gpu| (gpu.clone(), share)).collect();
                let (time_limit, out_of_time) = (time_left.map(|left| world.now + left), false);
                processes.insert(
                    lease,
                    Process { start, status, gpus, killed_at: None, time_limit, out_of_time, end: None },
                );
                link.unsent.push(lease);
            }
        }
        Ok(())
    }

    /// Without faults, and with every process ending in turn, until nothing more starts.
    fn let_jobs_end(&mut self) -> Checked {
        let mut quiet = 0;
        for _ in 0..2000 {
            let before = self.starts.len();
            self.world.pass(4)?;
            for node in 0..self.keepers.len() {
                self.end_a_process(node);
                self.talk(node)?;
            }
            self.world.drain()?;
            let lives = self.keepers.iter().flat_map(|it| it.processes.values()).any(|it| it.end.is_none());
            let runs = self.world.server.engine.scheduler.job_counts().running > 0;
            quiet = if lives || runs || self.starts.len() > before { 0 } else { quiet + 1 };
            if quiet == 15 {
                return Ok(());
            }
        }
        Err("a job never stops running".into())
    }

    fn heal(&mut self) -> Checked {
        self.world.healthy = true;
        self.world.mend_nodes()?;
        self.let_jobs_end()?;
        let lost_a_node = self.world.disk.history.iter().any(|it| matches!(it.event.kind, EventKind::NodeLost(_)));
        for versions in self.world.disk.versions.values() {
            let Some(Record::Group(group)) = versions.iter().flatten().last() else { continue };
            self.check_job(group, self.calm && !lost_a_node).map_err(|fault| format!("{} {fault}", group.id))?;
        }
        self.world.remove_all()?;
        self.let_jobs_end()?;
        if let Some(group) = self.world.server.engine.scheduler.groups(None).find(|group| !group.is_over()) {
            return Err(format!("{} never ends", group.id));
        }
        self.world.heal()
    }

    /// `group` is the last record that was stored.
    fn check_job(&self, group: &Group, undisturbed: bool) -> Checked {
        let Some((job, spec)) = group.job.as_deref().zip(group.spec.job.as_deref()) else { return Ok(()) };
        let last = job.attempts.last();
        if let (Some(Outcome::Succeeded), Some(last)) = (group.outcome(), last)
            && last.ranks.iter().any(|rank| self.starts.get(&(group.id, last.number, rank.rank)) != Some(&Some(0)))
        {
            return Err("succeeded, though not every rank did".into());
        }
        if let (Some((progress, array)), true) = (job.array.as_ref().zip(spec.array.as_ref()), group.is_over()) {
            let counted = progress.succeeded as usize + progress.unfinished(array.indexes.len()).count();
            if counted != array.indexes.len() as usize {
                return Err(format!("counts {counted} of its jobs: {progress:?}"));
            }
        }
        let attempts = if status_of(group) == 0 { 1 } else { 1 + spec.retries };
        let is_as_told = job.exit_status == Some(status_of(group)) && last.is_none_or(|last| last.number == attempts);
        // One that was never placed is too large for the cluster.
        if undisturbed && group.placed_at.is_some() && !is_as_told {
            return Err(format!("did not end as its command says: {job:?}"));
        }
        Ok(())
    }
}
