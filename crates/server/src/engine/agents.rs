//! Carries agents' reports and the findings of liveness to the scheduler, and news back to the agents.

use std::{collections::BTreeMap, time::Duration};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use stook_core::{Event, HeldBundle, Name, NodeReport, Refusal, Span};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::{
    Engine,
    liveness::{Findings, Pulses, SessionId},
};
use crate::{Failure, access::Caller, limits};

/// The nodes whose bundles are looked up at a time, so that a large change does not hold up calls.
const NODES_PER_ROUND: usize = 500;

#[derive(Debug, Default)]
pub struct News {
    pub bundles: Vec<(Name, Vec<HeldBundle>)>,
    pub refused: Vec<(String, Failure)>,
}

#[derive(Default)]
pub(super) struct Agents {
    streams: HashMap<SessionId, mpsc::Sender<Box<News>>>,
    /// Nodes whose bundles may have changed since the last round, and those that this round has yet to tell.
    changed: HashSet<Name>,
    due: Vec<Name>,
    since_round: Duration,
    /// Nodes whose agents last heard of some bundles. Short-lived groups on other nodes cost no message.
    told: HashSet<Name>,
}

impl Agents {
    pub fn notice(&mut self, event: &Event) {
        for node in &event.nodes {
            self.changed.get_or_insert_with(node, Name::clone);
        }
    }
}

impl Engine {
    pub fn pulses(&self) -> Pulses {
        self.liveness.pulses()
    }

    /// Not while agents are reconnecting after a start, as that is no outage.
    pub fn losses_suspended(&self) -> bool {
        self.liveness.losses_suspended() && self.scheduler.awaited_node_count() == 0
    }

    #[cfg(test)]
    pub fn speaker(&self, node: &str) -> Option<SessionId> {
        self.liveness.owner(node)
    }

    pub fn open_stream(&mut self, incarnation: Name, sequence: u64, news: mpsc::Sender<Box<News>>) -> SessionId {
        let session = self.liveness.open(incarnation, sequence);
        self.agents.streams.insert(session, news);
        session
    }

    /// A node that runs jobs is silent at once, as a job that was placed there would wait for its loss.
    pub fn close_stream(&mut self, session: SessionId) {
        let runners = self.liveness.reports(session).filter(|report| report.runner.is_some());
        let runners = runners.map(|report| report.name.clone()).collect_vec();
        if !runners.is_empty() {
            self.scheduler.silence_nodes(&runners);
        }
        self.liveness.close(session);
        self.agents.streams.remove(&session);
    }

    /// Takes the body of a heartbeat, and returns the reports that it refuses at once.
    pub fn report(
        &mut self,
        caller: &Caller,
        session: SessionId,
        reports: Vec<NodeReport>,
        withdrawn: &[Name],
    ) -> News {
        let findings = self.liveness.report(session, reports, withdrawn);
        self.apply(caller, findings).remove(&session).unwrap_or_default()
    }

    /// An agent that reads nothing misses its news.
    pub fn tell(&mut self, session: SessionId, news: News) {
        if let Some(stream) = self.agents.streams.get(&session).cloned() {
            self.reply(move || _ = stream.try_send(Box::new(news)));
        }
    }

    /// A node that its drain deadline took, and whose agent still reports, comes back.
    pub fn undrain_nodes(&mut self, caller: &Caller, nodes: &[Name]) -> Result<(), Failure> {
        self.operate(caller, |scheduler| scheduler.undrain_nodes(nodes))?;
        let is_back = |node: &&Name| {
            self.liveness.is_heard(node) && self.scheduler.node(node).is_some_and(|view| view.node.loss.is_some())
        };
        let reports: Vec<_> =
            nodes.iter().filter(is_back).filter_map(|node| self.liveness.last_report(node)).cloned().collect();
        if !reports.is_empty() {
            self.operate(caller, |scheduler| scheduler.report_nodes(reports));
        }
        Ok(())
    }

    pub fn forget_node(&mut self, caller: &Caller, node: &str) -> Result<(), Failure> {
        if self.liveness.is_heard(node) {
            return Err(Refusal::NodeAlive(node.into()).into());
        }
        self.operate(caller, |scheduler| scheduler.forget_node(node))?;
        self.liveness.disown(node);
        Ok(())
    }

    pub(super) fn sweep_nodes(&mut self, listened: Duration) {
        let was_suspended = self.losses_suspended();
        let findings = self.liveness.sweep(listened);
        if self.liveness.has_settled() {
            self.scheduler.stop_awaiting_nodes();
        }
        self.log_losses(&findings.lost, was_suspended);
        let mut news = self.apply(&Caller::default(), findings);
        self.agents.since_round += listened;
        if self.agents.due.is_empty() && self.agents.since_round >= self.liveness.timing().interval {
            self.agents.since_round = Duration::ZERO;
            self.agents.due.extend(self.agents.changed.drain());
        }
        self.gather_bundles(&mut news);
        news.into_iter().for_each(|(session, news)| self.tell(session, news));
    }

    fn log_losses(&mut self, lost: &[Name], was_suspended: bool) {
        if !lost.is_empty() {
            let (count, timeout) = (lost.len(), Span(self.liveness.timing().timeout));
            let (first, more) = (lost.iter().take(10).join(", "), if count > 10 { ", …" } else { "" });
            let nodes = if count == 1 { "node" } else { "nodes" };
            self.reply(move || warn!("lost {count} {nodes} after {timeout} of silence: {first}{more}"));
        }
        match (was_suspended, self.losses_suspended()) {
            (false, true) => {
                self.reply(|| info!("more than a third of the nodes are silent, so none is declared lost"))
            }
            (true, false) => self.reply(|| info!("enough nodes report again, so silent ones can be declared lost")),
            _ => {}
        }
    }

    fn apply(&mut self, caller: &Caller, findings: Findings) -> BTreeMap<SessionId, News> {
        let Findings { silent, heard, reports, lost, refused } = findings;
        let mut news = BTreeMap::<SessionId, News>::new();
        if !silent.is_empty() {
            self.scheduler.silence_nodes(&silent);
        }
        if !heard.is_empty() {
            self.scheduler.hear_nodes(&heard);
        }
        if !reports.is_empty() {
            let names = reports.iter().map(|report| report.name.clone()).collect_vec();
            let outcomes = self.operate(caller, |scheduler| scheduler.report_nodes(reports));
            for (node, outcome) in names.into_iter().zip(outcomes) {
                match outcome {
                    Ok(()) => _ = self.agents.changed.insert(node),
                    Err(refusal) => {
                        let Some((session, _)) = self.liveness.take(&node) else { continue };
                        news.entry(session).or_default().refused.push((node.to_string(), refusal.into()));
                    }
                }
            }
        }
        if !lost.is_empty() {
            self.scheduler.lose_nodes(&lost);
        }
        for (session, node) in refused {
            news.entry(session).or_default().refused.push((node.to_string(), Failure::NameInUse(node.to_string())));
        }
        self.collect();
        news
    }

    fn gather_bundles(&mut self, news: &mut BTreeMap<SessionId, News>) {
        let (mut nodes, mut weight) = (0, 0);
        while nodes < NODES_PER_ROUND
            && weight < limits::PAGE_WEIGHT
            && let Some(node) = self.agents.due.pop()
        {
            let stream = self.liveness.owner(&node).and_then(|owner| Some((owner, self.agents.streams.get(&owner)?)));
            let Some((session, stream)) = stream else {
                self.agents.told.remove(&node);
                continue;
            };
            // The other half of the channel is kept for refusals.
            if stream.capacity() < stream.max_capacity() / 2 {
                self.agents.changed.insert(node);
                continue;
            }
            let bundles = self.scheduler.bundles_on(&node);
            if bundles.is_empty() && !self.agents.told.remove(&node) {
                continue;
            }
            if !bundles.is_empty() {
                self.agents.told.insert(node.clone());
            }
            (nodes, weight) = (nodes + 1, weight + bundles.len());
            news.entry(session).or_default().bundles.push((node, bundles));
        }
    }
}
