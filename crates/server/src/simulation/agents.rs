//! Agents, one for each node, and the unreliable network between them and the server.

use std::time::Duration;

use fastrand::Rng;
use stook_core::{Amount, Gpu, GpuHealth, Labels, Name, NodeReport, Resource, Resources};
use tokio::sync::mpsc;

use super::{
    Bug, Checked,
    world::{TIMING, World},
};
use crate::{access::Caller, engine::SessionId};

pub struct Agent {
    pub report: NodeReport,
    /// The node with nothing broken or busy.
    pub whole: NodeReport,
    /// When the server last took a heartbeat, or started, by `World::listened`.
    pub heard: Duration,
    alive: bool,
    incarnation: u32,
    sequence: u64,
    /// The highest sequence that has arrived.
    delivered: u64,
    session: Option<SessionId>,
    /// Heartbeats that are still to carry the report.
    repeats: u32,
    next_beat: Duration,
}

#[derive(Clone)]
pub enum Message {
    Beat { agent: usize, session: SessionId, sequence: u64, report: Option<Box<NodeReport>> },
    Close(SessionId),
}

impl Agent {
    pub fn new(number: usize, rng: &mut Rng) -> Self {
        let (cpus, gpus) = (rng.i64(4..13), [0, 2, 4][rng.usize(0..3)]);
        let resources = [(Resource::Cpu, Amount::whole(cpus)), (Resource::Gpu, Amount::whole(gpus))];
        let mut report = NodeReport::new(format!("n{number}").into(), resources.into_iter().collect());
        report.labels = Labels::parse([("rack", ["a", "b"][rng.usize(0..2)])]).unwrap();
        let gpu = |device| Gpu { uuid: format!("GPU-{number}-{device}").into(), ..Gpu::default() };
        report.gpus = (0..gpus).map(gpu).collect();
        Self {
            whole: report.clone(),
            report,
            heard: Duration::ZERO,
            alive: true,
            incarnation: 0,
            sequence: 0,
            delivered: 0,
            session: None,
            repeats: 0,
            next_beat: Duration::ZERO,
        }
    }

    pub fn incarnation_if_alive(&self) -> Option<Name> {
        self.alive.then(|| self.incarnation())
    }

    fn incarnation(&self) -> Name {
        format!("{}.{}", self.whole.name, self.incarnation).into()
    }

    pub fn disconnect(&mut self, listened: Duration) {
        (self.session, self.heard) = (None, listened);
    }
}

impl World {
    /// Each live agent whose time has come connects, or sends a heartbeat.
    pub fn beat(&mut self) -> Checked {
        for number in 0..self.agents.len() {
            let agent = &mut self.agents[number];
            if !agent.alive || self.listened < agent.next_beat {
                continue;
            }
            (agent.next_beat, agent.sequence) = (self.listened + TIMING.interval, agent.sequence + 1);
            let Some(session) = agent.session else {
                let engine = &mut self.server.engine;
                let session = engine.open_stream(agent.incarnation(), agent.sequence, mpsc::channel(1).0);
                engine.report(&Caller::default(), session, vec![agent.report.clone()], &[]);
                (agent.session, agent.delivered) = (Some(session), agent.sequence);
                // Until it reports again, the agent's old stream may still speak for the node.
                agent.repeats = 2;
                continue;
            };
            let report = (agent.repeats > 0).then(|| Box::new(agent.report.clone()));
            agent.repeats = agent.repeats.saturating_sub(1);
            let message = Message::Beat { agent: number, session, sequence: agent.sequence, report };
            match if self.healthy { 9 } else { self.rng.u32(0..12) } {
                0 => {}
                1 => self.network.push(message),
                2 => {
                    self.network.push(message.clone());
                    self.deliver(message)?;
                }
                _ => self.deliver(message)?,
            }
        }
        Ok(())
    }

    /// After a sweep, a node whose heartbeat has just come takes work.
    pub fn check_heard(&self) -> Checked {
        let engine = &self.server.engine;
        for Agent { session, heard, whole: NodeReport { name, .. }, .. } in &self.agents {
            let speaks =
                session.is_some() && engine.speaker(name) == *session && self.listened - *heard <= TIMING.tick();
            if speaks && engine.scheduler.node(name).is_some_and(|view| view.silent && view.node.loss.is_none()) {
                return Err(format!("{name} is heard but counts as silent"));
            }
        }
        Ok(())
    }

    pub fn deliver_one(&mut self) -> Checked {
        if self.network.is_empty() {
            return Ok(());
        }
        let message = self.network.swap_remove(self.rng.usize(..self.network.len()));
        self.deliver(message)
    }

    fn deliver(&mut self, message: Message) -> Checked {
        let engine = &mut self.server.engine;
        let (agent, session, sequence, report) = match message {
            Message::Beat { agent, session, sequence, report } => (&mut self.agents[agent], session, sequence, report),
            Message::Close(session) => {
                engine.close_stream(session);
                return Ok(());
            }
        };
        let current = agent.session == Some(session);
        let before = (current && sequence <= agent.delivered).then(|| engine.scheduler.node(&agent.report.name));
        let taken = engine.pulses().beat(session, sequence) || self.bug == Some(Bug::TakesLateHeartbeats);
        if let Some(report) = report.filter(|_| taken) {
            engine.report(&Caller::default(), session, vec![*report], &[]);
        }
        match before {
            Some(before) if before != engine.scheduler.node(&agent.report.name) => {
                return Err(format!("a late heartbeat changed {}", agent.report.name));
            }
            None if current => {
                agent.delivered = sequence;
                if engine.speaker(&agent.report.name) == Some(session) {
                    agent.heard = self.listened;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn restart_agent(&mut self, number: usize) {
        let agent = &mut self.agents[number];
        self.network.extend(agent.session.take().map(Message::Close));
        (agent.incarnation, agent.sequence, agent.alive) = (agent.incarnation + 1, 0, true);
    }

    pub fn trouble_a_node(&mut self) {
        let number = self.rng.usize(..self.agents.len());
        let (agent, rng) = (&mut self.agents[number], &mut self.rng);
        let device = rng.usize(..agent.report.gpus.len().max(1));
        let has_gpu = !agent.report.gpus.is_empty();
        agent.repeats = 3;
        match rng.u32(0..11) {
            0..3 => agent.alive = !agent.alive,
            3 => self.restart_agent(number),
            4 => self.network.extend(agent.session.take().map(Message::Close)),
            5 => agent.report.resources.set(&Resource::Cpu, Amount::whole(rng.i64(1..13))),
            6 => agent.report.used = Resources::from_iter([(Resource::Cpu, Amount::whole(rng.i64(0..6)))]),
            7 if has_gpu => agent.report.gpus[device].health = GpuHealth::Unhealthy,
            8 if has_gpu => agent.report.busy_gpus = vec![device as u32],
            9 if has_gpu => {
                agent.report.gpus.remove(device);
                agent.report.busy_gpus.clear();
                agent.report.resources.set(&Resource::Gpu, Amount::whole(agent.report.gpus.len() as i64));
            }
            _ => agent.report = agent.whole.clone(),
        }
    }

    pub fn mend_nodes(&mut self) -> Checked {
        while !self.network.is_empty() {
            self.deliver_one()?;
        }
        for agent in &mut self.agents {
            (agent.alive, agent.repeats, agent.report) = (true, 1, agent.whole.clone());
        }
        Ok(())
    }
}
