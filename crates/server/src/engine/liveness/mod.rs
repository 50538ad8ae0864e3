//! Decides which nodes are silent or lost, and which agent speaks for each. No clock or I/O: sweeps tell it the time.
//!
//! A message on a stream is a heartbeat for all the stream's nodes, so liveness is kept by session. A stream records
//! its heartbeats in `Pulses` without troubling the engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use dashmap::DashMap;
use hashbrown::{HashMap, HashSet};
use stook_core::{Event, EventKind, Name, NodeReport, Record};

/// One heartbeat stream, or a set of nodes for which no stream speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(u64);

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// Between an agent's heartbeats.
    pub interval: Duration,
    pub timeout: Duration,
}

impl Timing {
    /// Between sweeps.
    pub fn tick(self) -> Duration {
        (self.interval / 4).min(Duration::from_millis(250))
    }

    /// Three heartbeats, and some allowance for the third.
    fn silence(self) -> Duration {
        self.interval * 13 / 4
    }

    /// How long agents get to return after a mass outage ends, as they do not all reconnect at once.
    fn reprieve(self) -> Duration {
        self.silence() + Duration::from_secs(2)
    }
}

#[derive(Debug, Default)]
struct Pulse {
    sequence: u64,
    beats: u64,
    /// A heartbeat came since the last sweep.
    fresh: bool,
    quiet_for: Duration,
    standing: Standing,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Heard,
    Silent,
    Lost,
}

#[derive(Debug, Clone, Default)]
pub struct Pulses(Arc<DashMap<SessionId, Pulse>>);

impl Pulses {
    /// False for a late or repeated message, which must change nothing.
    pub fn beat(&self, session: SessionId, sequence: u64) -> bool {
        let Some(mut pulse) = self.0.get_mut(&session).filter(|pulse| sequence > pulse.sequence) else { return false };
        (pulse.sequence, pulse.beats, pulse.fresh) = (sequence, pulse.beats + 1, true);
        true
    }

    fn read<T>(&self, session: SessionId, read: impl FnOnce(&Pulse) -> T) -> T {
        read(&self.0.get(&session).expect("every session has a pulse"))
    }
}

#[derive(Debug, Default)]
struct Session {
    incarnation: Name,
    open: bool,
    /// The nodes that it owns, each with its last report, which a node restored from the store lacks.
    nodes: BTreeMap<Name, Option<Box<NodeReport>>>,
    /// Nodes that it reports but does not own: they were lost or forgotten, or another session has them.
    claims: BTreeMap<Name, Claim>,
}

#[derive(Debug)]
struct Claim {
    report: Box<NodeReport>,
    /// The owner when the claim was first tried, and its count of heartbeats then.
    rival: Option<(SessionId, u64)>,
}

/// What the scheduler and the agents must be told.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub silent: Vec<Name>,
    pub heard: Vec<Name>,
    pub reports: Vec<NodeReport>,
    pub lost: Vec<Name>,
    /// Claims on a node whose owner has since proved to be alive.
    pub refused: Vec<(SessionId, Name)>,
}

#[derive(Debug)]
pub struct Liveness {
    timing: Timing,
    pulses: Pulses,
    sessions: HashMap<SessionId, Session>,
    owners: HashMap<Name, SessionId>,
    /// Sessions whose claims are to be tried at the next sweep.
    claimants: BTreeSet<SessionId>,
    /// Nodes that may be switched off on purpose, so that their silence is no sign of an outage.
    drained: HashSet<Name>,
    last_id: u64,
    suspended: bool,
    /// Since the start, less any stalls.
    listened: Duration,
}

impl Liveness {
    /// `restored` nodes count as silent from now.
    pub fn new(timing: Timing, restored: impl IntoIterator<Item = Name>) -> Self {
        let (pulses, sessions, owners, claimants, drained, listened) = Default::default();
        let mut liveness =
            Self { timing, pulses, sessions, owners, claimants, drained, last_id: 0, suspended: false, listened };
        liveness.orphan(restored.into_iter().collect());
        liveness
    }

    pub fn note_record(&mut self, record: &Record) {
        match record {
            Record::Node(node) if node.drain.is_some() => _ = self.drained.insert(node.name().clone()),
            Record::Node(node) => _ = self.drained.remove(node.name()),
            _ => {}
        }
    }

    pub fn note_event(&mut self, event: &Event) {
        if matches!(event.kind, EventKind::NodeForgotten) {
            event.nodes.iter().for_each(|node| _ = self.drained.remove(node));
        }
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn pulses(&self) -> Pulses {
        self.pulses.clone()
    }

    /// Whether so many nodes are silent that none is declared lost.
    pub fn losses_suspended(&self) -> bool {
        self.suspended
    }

    /// Whether the agents of restored nodes have had their time to reconnect.
    pub fn has_settled(&self) -> bool {
        self.listened >= self.timing.timeout
    }

    pub fn owner(&self, node: &str) -> Option<SessionId> {
        self.owners.get(node).copied()
    }

    /// That of the agent which speaks for the node. Empty if none has since the server started.
    pub fn incarnation(&self, node: &str) -> Option<&Name> {
        Some(&self.sessions[&self.owner(node)?].incarnation)
    }

    pub fn is_heard(&self, node: &str) -> bool {
        self.owner(node).is_some_and(|owner| self.standing(owner) == Standing::Heard)
    }

    pub fn last_report(&self, node: &str) -> Option<&NodeReport> {
        self.sessions[&self.owner(node)?].nodes[node].as_deref()
    }

    /// The last reports of the nodes that the session speaks for.
    pub fn reports(&self, id: SessionId) -> impl Iterator<Item = &NodeReport> {
        self.sessions.get(&id).into_iter().flat_map(|session| session.nodes.values().filter_map(Option::as_deref))
    }

    fn standing(&self, session: SessionId) -> Standing {
        self.pulses.read(session, |pulse| pulse.standing)
    }

    fn add(&mut self, session: Session, pulse: Pulse) -> SessionId {
        self.last_id += 1;
        let id = SessionId(self.last_id);
        self.owners.extend(session.nodes.keys().map(|node| (node.clone(), id)));
        self.sessions.insert(id, session);
        self.pulses.0.insert(id, pulse);
        id
    }

    fn orphan(&mut self, nodes: Vec<Name>) {
        if !nodes.is_empty() {
            let session = Session { nodes: nodes.into_iter().map(|node| (node, None)).collect(), ..Session::default() };
            self.add(session, Pulse { standing: Standing::Silent, ..Pulse::default() });
        }
    }

    pub fn open(&mut self, incarnation: Name, sequence: u64) -> SessionId {
        self.add(
            Session { incarnation, open: true, ..Session::default() },
            Pulse { sequence, fresh: true, ..Pulse::default() },
        )
    }

    /// The session's nodes stay as they are until they miss their heartbeats, so that an agent can restart.
    pub fn close(&mut self, id: SessionId) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.open = false;
            session.claims.clear();
            self.drop_if_done(id);
        }
    }

    fn drop_if_done(&mut self, id: SessionId) {
        if self.sessions.get(&id).is_some_and(|session| !session.open && session.nodes.is_empty()) {
            self.sessions.remove(&id);
            self.pulses.0.remove(&id);
        }
    }

    /// Takes the body of a message that `Pulses::beat` accepted.
    pub fn report(&mut self, id: SessionId, reports: Vec<NodeReport>, withdrawn: &[Name]) -> Findings {
        let mut findings = Findings::default();
        let Some(session) = self.sessions.get_mut(&id).filter(|session| session.open) else { return findings };
        for node in withdrawn {
            session.claims.remove(node);
            findings.silent.extend(session.nodes.remove_entry(node).map(|(node, _)| node));
        }
        for report in reports {
            let rival = session.claims.get(&report.name).and_then(|claim| claim.rival);
            session.claims.insert(report.name.clone(), Claim { report: Box::new(report), rival });
        }
        self.orphan(findings.silent.clone());
        self.revive(id, &mut findings);
        self.try_claims(id, &mut findings);
        findings
    }

    /// Stops counting a node. If its stream is still open and speaks again, the node joins anew.
    pub fn disown(&mut self, node: &str) {
        let Some((id, report)) = self.take(node) else { return };
        if let (Some(session), Some(report)) = (self.sessions.get_mut(&id).filter(|session| session.open), report) {
            session.claims.entry(report.name.clone()).or_insert(Claim { report, rival: None });
        }
    }

    /// Stops counting a node, and drops its report.
    pub fn take(&mut self, node: &str) -> Option<(SessionId, Option<Box<NodeReport>>)> {
        let id = self.owners.remove(node)?;
        let report = self.sessions.get_mut(&id)?.nodes.remove(node)?;
        self.drop_if_done(id);
        Some((id, report))
    }

    fn revive(&mut self, id: SessionId, findings: &mut Findings) {
        let Some(mut pulse) = self.pulses.0.get_mut(&id) else { return };
        pulse.quiet_for = Duration::ZERO;
        if mem::take(&mut pulse.standing) != Standing::Heard {
            findings.heard.extend(self.sessions[&id].nodes.keys().cloned());
            self.claimants.insert(id);
        }
    }

    fn try_claims(&mut self, id: SessionId, findings: &mut Findings) {
        let Some(claims) = self.sessions.get_mut(&id).map(|session| mem::take(&mut session.claims)) else { return };
        let mut contested = BTreeMap::new();
        for (node, claim) in claims {
            match self.owner(&node).filter(|owner| *owner != id) {
                Some(owner) if !self.gives_way(owner, id) => {
                    // One heartbeat could have been under way when its agent died. Two prove that it lives.
                    let beats = self.pulses.read(owner, |pulse| pulse.beats);
                    let rival = claim.rival.filter(|(rival, _)| *rival == owner).unwrap_or((owner, beats));
                    if beats >= rival.1 + 2 {
                        findings.refused.push((id, node));
                    } else {
                        contested.insert(node, Claim { rival: Some(rival), ..claim });
                    }
                    continue;
                }
                // An agent's own earlier stream must not claim the node back with an old report.
                Some(owner) if self.sessions[&owner].incarnation == self.sessions[&id].incarnation => {
                    _ = self.take(&node)
                }
                Some(_) => self.disown(&node),
                None => {}
            }
            findings.reports.push(NodeReport::clone(&claim.report));
            self.owners.insert(node.clone(), id);
            self.session(id).nodes.insert(node, Some(claim.report));
        }
        if !contested.is_empty() {
            self.claimants.insert(id);
            self.session(id).claims = contested;
        }
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.get_mut(&id).expect("an open session is kept")
    }

    fn gives_way(&self, owner: SessionId, claimant: SessionId) -> bool {
        let sequence = |id| self.pulses.read(id, |pulse| pulse.sequence);
        match &self.sessions[&owner] {
            session if session.incarnation == self.sessions[&claimant].incarnation => {
                sequence(claimant) > sequence(owner)
            }
            session => !session.open || self.standing(owner) != Standing::Heard,
        }
    }

    /// After a long stall agents may have hung up, so each that was heard before it starts afresh.
    pub fn excuse(&mut self, stall: Duration) {
        if stall >= self.timing.silence() {
            let heard = self.pulses.0.iter_mut().filter(|pulse| pulse.standing == Standing::Heard);
            heard.for_each(|mut pulse| pulse.quiet_for = Duration::ZERO);
        }
    }

    /// `listened` is the time since the last sweep, less any stall.
    pub fn sweep(&mut self, listened: Duration) -> Findings {
        self.listened += listened;
        let (mut back, mut quiet) = (Vec::new(), Vec::new());
        let (timing, mut findings) = (self.timing, Findings::default());
        for mut pulse in self.pulses.0.iter_mut() {
            let fresh = mem::take(&mut pulse.fresh);
            pulse.quiet_for = if fresh { Duration::ZERO } else { pulse.quiet_for + listened };
            match pulse.standing {
                Standing::Silent | Standing::Lost if fresh => back.push(*pulse.key()),
                Standing::Heard if pulse.quiet_for < timing.silence() => {}
                Standing::Heard | Standing::Silent => quiet.push(*pulse.key()),
                Standing::Lost => {}
            }
        }
        back.sort();
        quiet.sort();
        back.into_iter().for_each(|id| self.revive(id, &mut findings));
        for id in &quiet {
            let Some(mut pulse) = self.pulses.0.get_mut(id).filter(|pulse| pulse.standing == Standing::Heard) else {
                continue;
            };
            pulse.standing = Standing::Silent;
            findings.silent.extend(self.sessions[id].nodes.keys().cloned());
        }
        for id in mem::take(&mut self.claimants) {
            if self.sessions.contains_key(&id) && self.standing(id) == Standing::Heard {
                self.try_claims(id, &mut findings);
            }
        }
        quiet.retain(|id| self.sessions.contains_key(id));
        self.declare_losses(&quiet, &mut findings);
        findings
    }

    fn declare_losses(&mut self, silent: &[SessionId], findings: &mut Findings) {
        let nodes = || silent.iter().map(|id| &self.sessions[id].nodes);
        let all: usize = nodes().map(BTreeMap::len).sum();
        let is_outage = |excused: usize| all - excused >= 5 && (all - excused) * 3 > self.owners.len() - excused;
        let drained = || nodes().flat_map(BTreeMap::keys).filter(|node| self.drained.contains(*node)).count();
        self.suspended = is_outage(0) && (self.drained.is_empty() || is_outage(drained()));
        for id in silent {
            let Some(mut pulse) = self.pulses.0.get_mut(id) else { continue };
            if self.suspended {
                pulse.quiet_for = pulse.quiet_for.min(self.timing.timeout.saturating_sub(self.timing.reprieve()));
            } else if pulse.quiet_for >= self.timing.timeout {
                pulse.standing = Standing::Lost;
                findings.lost.extend(self.sessions[id].nodes.keys().cloned());
            }
        }
        findings.lost.iter().for_each(|node| self.disown(node));
    }
}

#[cfg(test)]
mod tests;
