//! The stream on which an agent is told what to run. `proto/stook/v1/runners.proto` has its rules.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use hashbrown::HashSet;
use prost::Message;
use stook_api::{
    MAX_MESSAGE_BYTES,
    v1::{self, runners_server::Runners},
};
use stook_core::{LeaseId, RankReport, checked_name, excerpt};
use stook_wire::{
    parse::{self, Field},
    show,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Api, Stream, agents::ask, offload, open, relay::Line, valid};
use crate::{
    Failure,
    access::Caller,
    engine::{Dispatch, Greeting, WorkStream},
    run::Term,
};

/// The engine takes so many reports in one step.
const REPORTS_AT_A_STEP: usize = 256;

#[tonic::async_trait]
impl Runners for Api {
    type WorkStream = Stream<v1::WorkResponse>;

    async fn work(&self, request: Request<Streaming<v1::WorkRequest>>) -> Answer<Self::WorkStream> {
        let ((caller, mut messages), term) = (open(request), self.term()?);
        self.allow_jobs()?;
        let greeting = greeting(&term, &caller, &messages.message().await?.unwrap_or_default())?;
        let (node, known) = (greeting.node.clone(), greeting.reports.iter().map(|report| report.lease).collect());
        let ((sender, dispatches), owner) = (mpsc::unbounded_channel(), term.clone());
        let open = move |engine: &mut crate::engine::Engine| {
            engine.open_work(greeting, sender).map(|stream| Session { term: owner, stream })
        };
        let session = ask(&term, open).await??;
        let (line, log_orders) = self.relay.connect(node);
        // Its own task takes reports even while the agent is slow to read.
        let listener = AbortOnDropHandle::new(tokio::spawn(listen(session, caller.clone(), messages, line)));
        let speaker = Speaker { term, caller, known: Some(known), dispatches, log_orders, listener };
        let responses = stream::try_unfold(speaker, async |mut speaker| {
            let responses = speaker.next().await?;
            Ok::<_, Status>(Some((stream::iter(responses).map(Ok), speaker)))
        });
        Ok(Response::new(futures_util::TryStreamExt::try_flatten(responses).boxed()))
    }
}

fn greeting(term: &Term, caller: &Caller, first: &v1::WorkRequest) -> Result<Greeting, Failure> {
    let hello = parse::required(&first.hello).field("hello")?;
    if !hello.cluster_id.is_empty() && hello.cluster_id != term.cluster_id {
        return Err(Failure::WrongCluster { agent: excerpt(&hello.cluster_id), server: term.cluster_id.clone() });
    }
    let name = |text, field| checked_name(text).field(field).field("hello");
    let node = name(&hello.node, "node")?;
    caller.check_node(&node)?;
    let (incarnation, epoch) = (name(&hello.incarnation, "incarnation")?, name(&hello.epoch, "epoch")?);
    Ok(Greeting { node, incarnation, epoch, reports: reports(first)? })
}

fn reports(message: &v1::WorkRequest) -> Result<Vec<RankReport>, Failure> {
    valid(parse::each("ranks", &message.ranks, parse::rank_report))
}

/// Tells the engine of the stream's end, however that comes.
struct Session {
    term: Arc<Term>,
    stream: WorkStream,
}

impl Drop for Session {
    fn drop(&mut self) {
        let stream = self.stream.clone();
        self.term.send(move |engine| engine.close_work(&stream));
    }
}

async fn listen(
    session: Session,
    caller: Caller,
    mut messages: Streaming<v1::WorkRequest>,
    line: super::relay::Connected,
) -> Result<(), Status> {
    while let Some(message) = messages.message().await? {
        caller.still_valid()?;
        let reports = reports(&message)?;
        message.logs.into_iter().for_each(|batch| Line::deliver(&line, batch));
        for reports in reports.chunks(REPORTS_AT_A_STEP) {
            let (stream, reports) = (session.stream.clone(), reports.to_vec());
            ask(&session.term, move |engine| engine.report_ranks(&stream, &reports)).await?;
        }
    }
    Ok(())
}

struct Speaker {
    term: Arc<Term>,
    caller: Caller,
    /// The ranks that the agent began with, until the first dispatch has gone out.
    known: Option<HashSet<LeaseId>>,
    dispatches: mpsc::UnboundedReceiver<Dispatch>,
    log_orders: mpsc::UnboundedReceiver<v1::WorkResponse>,
    listener: AbortOnDropHandle<Result<(), Status>>,
}

impl Speaker {
    async fn next(&mut self) -> Result<Vec<v1::WorkResponse>, Status> {
        let dispatch = tokio::select! {
            biased;
            failure = self.term.ended() => return Err(failure.into()),
            outcome = &mut self.listener => {
                outcome.map_err(|_| self.term.failure())??;
                return Err(Status::cancelled("the agent closed the stream"));
            }
            dispatch = self.dispatches.recv() => dispatch,
            Some(orders) = self.log_orders.recv(), if self.known.is_none() => return Ok(vec![orders]),
        };
        let dispatch =
            dispatch.ok_or_else(|| Status::unavailable("the node has a later stream, or the server stops"))?;
        self.caller.still_valid()?;
        let ranks = |assignment: &stook_core::Assignment| assignment.group.spec.bundles.len() as usize;
        let (weight, known) = (dispatch.orders.assignments.iter().map(ranks).sum(), self.known.take());
        offload(weight, move || responses(dispatch, known)).await
    }
}

/// `known` is given for the first dispatch. Commands may be long, so they go only with ranks that are new to the agent,
/// and in as many messages as it takes.
fn responses(Dispatch { orders, forget }: Dispatch, known: Option<HashSet<LeaseId>>) -> Vec<v1::WorkResponse> {
    let stop = |(lease, grace): (LeaseId, std::time::Duration)| v1::Stop {
        lease_id: lease.to_string(),
        grace: Some(grace.into()),
    };
    let mut responses = vec![v1::WorkResponse {
        whole: known.is_some(),
        stops: orders.stops.into_iter().map(stop).collect(),
        forget: forget.iter().map(LeaseId::to_string).collect(),
        ..Default::default()
    }];
    let mut bytes = 0;
    for assignment in &orders.assignments {
        let Some(mut wire) = show::assignment(assignment) else { continue };
        let is_known = |(_, view): &(u32, stook_core::LeaseView)| {
            known.as_ref().is_some_and(|known| known.contains(&view.lease.id))
        };
        if assignment.ranks.iter().all(is_known) {
            (wire.command, wire.env) = Default::default();
        }
        if assignment.ranks.iter().any(is_known) {
            responses[0].assignments.push(wire);
            continue;
        }
        bytes += wire.encoded_len();
        if bytes > MAX_MESSAGE_BYTES / 32 {
            bytes = wire.encoded_len();
            responses.push(v1::WorkResponse::default());
        }
        responses.last_mut().expect("there is a first").assignments.push(wire);
    }
    responses
}
