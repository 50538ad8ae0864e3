//! The heartbeat stream. A heartbeat with no report in it touches one entry of `Pulses`, and nothing else.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use stook_api::v1::{self, agents_server::Agents};
use stook_core::{Name, NodeReport, checked_name, excerpt};
use stook_wire::{
    parse::{self, Field},
    show,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, Stream, offload, open, valid};
use crate::{
    Failure,
    access::Caller,
    engine::{Engine, News, SessionId},
    run::Term,
};

/// Responses that an agent may leave unread.
const UNREAD: usize = 32;

#[tonic::async_trait]
impl Agents for Api {
    type HeartbeatStream = Stream<v1::HeartbeatResponse>;

    async fn heartbeat(&self, request: Request<Streaming<v1::HeartbeatRequest>>) -> Answer<Self::HeartbeatStream> {
        let ((caller, messages), term, interval) = (open(request), self.term()?, self.heartbeat_interval);
        let (sender, news) = mpsc::channel(UNREAD);
        // Its own task hears heartbeats even while the agent is slow to read.
        let listener = AbortOnDropHandle::new(tokio::spawn(listen(term.clone(), caller, messages, sender)));
        let responses = stream::try_unfold((term, news, listener), move |(term, mut news, mut listener)| async move {
            let Some(next) = news.recv().await else {
                return tokio::select! {
                    outcome = &mut listener => outcome.unwrap_or_else(|_| Err(term.failure().into())).map(|()| None),
                    failure = term.ended() => Err(failure.into()),
                };
            };
            let (weight, cluster_id) = (next.bundles.iter().map(|(_, held)| held.len()).sum(), term.cluster_id.clone());
            let response = offload(weight, move || response(*next, cluster_id, interval)).await?;
            Ok(Some((response, (term, news, listener))))
        });
        Ok(Response::new(responses.boxed()))
    }
}

async fn listen(
    term: Arc<Term>,
    caller: Caller,
    mut messages: Streaming<v1::HeartbeatRequest>,
    news: mpsc::Sender<Box<News>>,
) -> Result<(), Status> {
    let Some(first) = messages.message().await? else { return Ok(()) };
    let (incarnation, sequence) = (valid(checked_name(&first.incarnation).field("incarnation"))?, first.sequence);
    let body = Body::read(&term, &caller, first).await?;
    let owner = term.clone();
    let session = ask(&term, move |engine| {
        let id = engine.open_stream(incarnation, sequence, news);
        body.apply(engine, id, true);
        Session { term: owner, id }
    })
    .await?;
    while let Some(message) = messages.message().await? {
        caller.still_valid()?;
        if term.pulses.beat(session.id, message.sequence) && !(message.nodes.is_empty() && message.withdrawn.is_empty())
        {
            let (body, id) = (Body::read(&term, &caller, message).await?, session.id);
            ask(&term, move |engine| body.apply(engine, id, false)).await?;
        }
    }
    Ok(())
}

/// Waits for the engine, but not for the store: a slow disk must not keep heartbeats from being read.
pub(super) async fn ask<T: Send + 'static>(
    term: &Term,
    job: impl FnOnce(&mut Engine) -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, answer) = oneshot::channel();
    term.send(|engine| _ = sender.send(job(engine)));
    answer.await.map_err(|_| term.failure())
}

/// Tells the engine of the stream's end, however that comes.
struct Session {
    term: Arc<Term>,
    id: SessionId,
}

impl Drop for Session {
    fn drop(&mut self) {
        let id = self.id;
        self.term.send(move |engine| engine.close_stream(id));
    }
}

/// What a message says beyond the heartbeat itself.
struct Body {
    caller: Caller,
    reports: Vec<NodeReport>,
    withdrawn: Vec<Name>,
    refused: Vec<(String, Failure)>,
}

impl Body {
    async fn read(term: &Term, caller: &Caller, message: v1::HeartbeatRequest) -> Result<Self, Status> {
        if !message.cluster_id.is_empty() && message.cluster_id != term.cluster_id {
            return Err(
                Failure::WrongCluster { agent: excerpt(&message.cluster_id), server: term.cluster_id.clone() }.into()
            );
        }
        let caller = caller.clone();
        offload(message.nodes.len(), move || {
            let (mut reports, mut refused) = (Vec::with_capacity(message.nodes.len()), Vec::new());
            for wire in message.nodes {
                match valid(parse::node_report(&wire))
                    .and_then(|report| caller.check_node(&report.name).map(|()| report))
                {
                    Ok(report) => reports.push(report),
                    Err(failure) => refused.push((wire.name, failure)),
                }
            }
            Self { caller, reports, withdrawn: message.withdrawn.iter().map(Name::from).collect(), refused }
        })
        .await
    }

    fn apply(self, engine: &mut Engine, session: SessionId, first: bool) {
        let mut news = engine.report(&self.caller, session, self.reports, &self.withdrawn);
        news.refused.extend(self.refused);
        if first || !news.refused.is_empty() {
            engine.tell(session, news);
        }
    }
}

fn response(news: News, cluster_id: String, interval: Duration) -> v1::HeartbeatResponse {
    let bundles = |(node, held): (Name, Vec<_>)| v1::NodeBundles {
        node: node.to_string(),
        bundles: held.iter().map(show::held_bundle).collect(),
    };
    let refusal = |(node, failure): (String, Failure)| v1::RefusedNode {
        node,
        reason: failure.reason().into(),
        message: failure.to_string(),
    };
    v1::HeartbeatResponse {
        cluster_id,
        interval: Some(interval.into()),
        nodes: news.bundles.into_iter().map(bundles).collect(),
        refused: news.refused.into_iter().map(refusal).collect(),
    }
}
