//! Gathers a job's output from its nodes for one reader.

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use hashbrown::HashMap;
use stook_api::v1::{self, ReadLogsResponse};
use stook_core::{Group, GroupRef, Key, Name};
use stook_wire::show;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Response, Status};

use super::{
    Answer, Api, Stream,
    groups::reference,
    relay::{Batch, Read, Relay},
};
use crate::{
    Failure,
    access::Caller,
    budget::{Call, Taken},
    engine::{Engine, Topic, Wake},
    run::{Lane, Term},
};

/// How often a node without a stream is tried, and for how long once there is no job left to follow.
const RETRY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);
/// How much of the end of a log a page asks for, and for how long.
const TAIL_BYTES: u64 = 32 << 10;
const TAIL_PATIENCE: Duration = Duration::from_secs(2);
const NO_ANSWER: &str = "its agent does not answer";

type Look = Result<(Arc<Group>, Wake), Failure>;

struct Reader {
    term: Arc<Term>,
    relay: Arc<Relay>,
    caller: Caller,
    call: Arc<Call>,
    request: v1::ReadLogsRequest,
    group: Arc<Group>,
    /// The next record of the job, for as long as it is followed.
    change: Option<BoxFuture<'static, Look>>,
    /// How many of the job's nodes have been taken on, and those of them that are yet to be asked.
    taken: usize,
    unasked: VecDeque<Name>,
    reads: HashMap<Name, (Read, Taken)>,
    /// `None` where the node has no stream.
    batches: FuturesUnordered<BoxFuture<'static, (Name, Option<v1::LogBatch>)>>,
    gives_up_at: Instant,
    _permit: [Taken; 2],
}

impl Api {
    pub(super) async fn logs(&self, caller: Caller, request: v1::ReadLogsRequest) -> Answer<Stream<ReadLogsResponse>> {
        let (term, _permit) = (self.term()?, self.admit_watcher()?);
        let (group, wake) = look(term.clone(), caller.clone(), reference(&request.group)?, Lane::Calls).await?;
        let mut reader = Reader {
            term,
            relay: self.relay.clone(),
            caller,
            call: Call::expected(),
            request,
            group: group.clone(),
            change: None,
            taken: 0,
            unasked: VecDeque::new(),
            reads: HashMap::new(),
            batches: FuturesUnordered::new(),
            gives_up_at: Instant::now(),
            _permit,
        };
        reader.note(group, wake);
        let first = reader.standing();
        let rest = stream::try_unfold(Some(reader), async |reader| {
            let Some(mut reader) = reader else { return Ok::<_, Status>(None) };
            Ok(Some(match reader.next().await? {
                Some(response) => (response, Some(reader)),
                None => (ReadLogsResponse { last: true, ..reader.standing() }, None),
            }))
        });
        Ok(Response::new(stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    /// The end of a job's output on one node. The caller must have checked who asks.
    pub async fn tail(&self, group: &Group, node: &Name) -> Result<Vec<v1::LogChunk>, &'static str> {
        // A member's output may lie anywhere in its array's log.
        let tail = if group.member().is_some() { 0 } else { TAIL_BYTES };
        let read = async {
            let (read, mut batch) = self.relay.read(node, v1::LogRead { tail, ..read_of(group, None) })?;
            let mut chunks: Vec<v1::LogChunk> = Vec::new();
            loop {
                let answer = batch.await.ok()?;
                chunks.extend(answer.chunks);
                let mut bytes = 0;
                let kept = chunks.iter().rev().take_while(|chunk| {
                    let has_room = bytes < TAIL_BYTES;
                    bytes += chunk.data.len() as u64;
                    has_room
                });
                let surplus = chunks.len() - kept.count();
                chunks.drain(..surplus);
                if answer.last {
                    return Some(chunks);
                }
                batch = read.more();
            }
        };
        timeout(TAIL_PATIENCE, read).await.ok().flatten().ok_or(NO_ANSWER)
    }
}

/// A member's output is kept under its array.
fn read_of(group: &Group, filter: Option<v1::LogFilter>) -> v1::LogRead {
    let (member, mut filter) = (group.member(), filter.unwrap_or_default());
    filter.array_index = member.map(|member| member.index).or(filter.array_index);
    let job_id = member.map_or(group.id, |member| member.array).to_string();
    v1::LogRead { job_id, filter: Some(filter), ..Default::default() }
}

async fn look(term: Arc<Term>, caller: Caller, group: GroupRef, lane: Lane) -> Look {
    let job = move |engine: &mut Engine| {
        let group = engine.find_logs(&caller, &group)?;
        let wake = engine.wake_on(Topic::Change(Key::Group(group.id)));
        Ok((group, wake))
    };
    term.call(lane, job).await
}

impl Reader {
    fn standing(&self) -> ReadLogsResponse {
        ReadLogsResponse { group: Some(show::group(&self.group, None)), ..Default::default() }
    }

    fn note(&mut self, group: Arc<Group>, wake: Wake) {
        let job = group.job.as_deref().expect("only a job has logs");
        self.unasked.extend(job.nodes.iter().skip(self.taken).cloned());
        self.taken = job.nodes.len();
        let (term, caller, id) = (self.term.clone(), self.caller.clone(), GroupRef::Id(group.id));
        let change = async move {
            _ = wake.await;
            look(term, caller, id, Lane::Upkeep).await
        };
        self.change = (self.request.follow && !group.is_over()).then(|| change.boxed());
        self.group = group;
        if self.change.is_none() {
            self.gives_up_at = Instant::now() + PATIENCE;
            self.reads.values().for_each(|(read, _)| read.finish());
        }
    }

    /// `None` at the end.
    async fn next(&mut self) -> Result<Option<ReadLogsResponse>, Failure> {
        loop {
            self.caller.still_valid()?;
            // Without `follow`, one node after another, which is the order of the attempts.
            while let Some(node) = self.unasked.pop_front_if(|_| self.request.follow || self.batches.is_empty()) {
                self.ask(node);
            }
            if self.change.is_none() && self.batches.is_empty() {
                return Ok(None);
            }
            let is_finishing = self.change.is_none();
            let change = async { if let Some(change) = &mut self.change { change.await } else { pending().await } };
            tokio::select! {
                Some((node, batch)) = self.batches.next() => match self.take(node, batch) {
                    None => {}
                    response => return Ok(response),
                },
                changed = change => changed.map(|(group, wake)| self.note(group, wake))?,
                failure = self.term.ended() => return Err(failure),
                // A frozen agent keeps its stream open. Dropping its read ends the wait for its batch.
                () = sleep(PATIENCE), if is_finishing => self.reads.clear(),
            }
        }
    }

    fn ask(&mut self, node: Name) {
        let offset = self.request.offsets.get(node.as_str()).copied().unwrap_or_default();
        let read = v1::LogRead { follow: self.change.is_some(), offset, ..read_of(&self.group, self.request.filter) };
        let turn = self.call.read_log();
        if turn.is_none() {
            self.gives_up_at = Instant::now() + PATIENCE;
        }
        match turn.and_then(|turn| Some((self.relay.read(&node, read)?, turn))) {
            Some(((read, batch), turn)) => self.wait_for(node, (read, turn), batch),
            None => self.batches.push(async move { (node, sleep(RETRY).map(|()| None).await) }.boxed()),
        }
    }

    fn wait_for(&mut self, node: Name, read: (Read, Taken), batch: Batch) {
        self.reads.insert(node.clone(), read);
        self.batches.push(batch.map(|batch| (node, batch.ok())).boxed());
    }

    fn take(&mut self, node: Name, batch: Option<v1::LogBatch>) -> Option<ReadLogsResponse> {
        let (read, name) = (self.reads.remove(&node), node.to_string());
        let Some((read, batch)) = read.zip(batch) else {
            if self.change.is_some() || Instant::now() < self.gives_up_at {
                self.ask(node);
                return None;
            }
            let problem = NO_ANSWER.into();
            return Some(ReadLogsResponse { node: name, problem, ..Default::default() });
        };
        let v1::LogBatch { id: _, chunks, last, problem, next_offset, dropped } = batch;
        self.request.offsets.insert(name.clone(), next_offset);
        if !last {
            let batch = read.0.more();
            self.wait_for(node, read, batch);
        }
        let is_news = !chunks.is_empty() || dropped > 0 || !problem.is_empty();
        is_news.then_some(ReadLogsResponse {
            node: name,
            chunks,
            next_offset,
            dropped,
            problem,
            group: None,
            last: false,
        })
    }
}
