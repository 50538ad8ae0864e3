//! Keeps one heartbeat stream open to the leader.

use std::{convert::Infallible, time::Duration};

use stook_client::{
    Client, Code, Error, ErrorReason, Result, duration, unique_id,
    v1::{HeartbeatResponse, RefusedNode},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{Reports, outbox::Outbox, refusals::Refusals};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Reports the nodes for as long as it is polled, through outages of any length.
///
/// It fails only when trying again cannot help: the server belongs to another cluster, refuses every node, or has
/// never accepted the credentials.
pub async fn report(client: Client, reports: Reports) -> Result<Infallible> {
    report_as(client, reports, unique_id(), watch::Sender::default()).await
}

/// `cluster` gets the cluster's id, once a server has answered.
pub(crate) async fn report_as(
    client: Client,
    reports: Reports,
    incarnation: String,
    cluster: watch::Sender<String>,
) -> Result<Infallible> {
    let mut agent = Agent {
        cluster,
        client,
        reports,
        outbox: Outbox::new(incarnation),
        refusals: Refusals::default(),
        interval: Duration::ZERO,
        in_outage: false,
    };
    agent.take_reports();
    loop {
        let Err(stop) = agent.stream().await;
        let error = match stop {
            Stop::EveryNodeRefused(node) => return Err(node_error(node)),
            Stop::Stream(error) => error,
        };
        let unreachable = matches!(error, Error::Unreachable { .. });
        // An agent that has worked waits for its token to be mended, since its nodes have bundles to lose.
        let has_worked = !agent.outbox.cluster_id.is_empty();
        if !unreachable && (!has_worked || error.reason() == ErrorReason::WrongCluster) {
            return Err(error);
        }
        if !std::mem::replace(&mut agent.in_outage, true) {
            tracing::warn!("{error}; trying again");
        }
        sleep(if unreachable { PAUSE_AFTER_OUTAGE } else { PAUSE_AFTER_REFUSAL }).await;
    }
}

struct Agent {
    cluster: watch::Sender<String>,
    client: Client,
    reports: Reports,
    outbox: Outbox,
    refusals: Refusals,
    interval: Duration,
    in_outage: bool,
}

enum Stop {
    Stream(Error),
    EveryNodeRefused(RefusedNode),
}

impl Agent {
    async fn stream(&mut self) -> Result<Infallible, Stop> {
        let client = self.client.clone();
        let first_message = || {
            if self.reports.borrow().has_changed() {
                self.take_reports();
            }
            self.outbox.first_message()
        };
        let (mut stream, answer) = client.open_heartbeat(first_message).await.map_err(Stop::Stream)?;
        self.refusals = Refusals::default();
        self.in_outage = false;
        self.hear(answer)?;
        let count = self.outbox.node_count();
        tracing::info!("reporting {count} node{} to {}", if count == 1 { "" } else { "s" }, client.address());

        let requests = stream.requests.clone();
        let mut next_beat = Instant::now() + self.interval;
        let mut beat_is_due = false;
        loop {
            tokio::select! {
                news = stream.next() => self.hear(news.map_err(Stop::Stream)?)?,
                Ok(()) = self.reports.changed() => self.take_reports(),
                () = sleep_until(next_beat) => {
                    next_beat = Instant::now() + self.interval;
                    beat_is_due = true;
                    self.refusals.offer_again(&mut self.outbox, Instant::now());
                }
                Ok(slot) = requests.reserve(), if beat_is_due || self.outbox.has_news() => {
                    slot.send(self.outbox.message());
                    beat_is_due = false;
                }
            }
        }
    }

    fn take_reports(&mut self) {
        self.outbox.replace(&self.reports.borrow_and_update());
        self.refusals.forget_changed(&self.outbox);
    }

    fn hear(&mut self, mut response: HeartbeatResponse) -> Result<(), Stop> {
        if !response.cluster_id.is_empty() {
            self.cluster.send_replace(response.cluster_id.clone());
            self.outbox.cluster_id = response.cluster_id;
        }
        if response.interval.is_some() {
            self.interval = duration(response.interval);
        }
        self.interval = self.interval.max(SHORTEST_INTERVAL);
        for node in &response.nodes {
            tracing::debug!(node = node.node, bundles = node.bundles.len(), "the node's bundles changed");
        }

        let now = Instant::now();
        response.refused.retain(|refused| self.outbox.has(&refused.node) && self.refusals.note(&refused.node, now));
        let count = response.refused.len();
        let Some(first) = response.refused.into_iter().next() else { return Ok(()) };
        if self.refusals.count() == self.outbox.node_count() {
            return Err(Stop::EveryNodeRefused(first));
        }
        let more = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
        tracing::error!("{}{more}; reporting the other nodes", node_error(first));
        Ok(())
    }
}

fn node_error(RefusedNode { node, reason, message }: RefusedNode) -> Error {
    let code = if reason == "INVALID_ARGUMENT" { Code::InvalidArgument } else { Code::FailedPrecondition };
    Error::Refused {
        code,
        reason,
        message: format!("node `{}` is refused: {message}", node.escape_debug()),
        field: None,
    }
}
