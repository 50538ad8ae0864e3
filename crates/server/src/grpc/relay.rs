//! Joins the readers of logs to the streams of agents. Output passes through here, and never through the engine.
//!
//! A read gets one batch each time that it asks, so the server holds at most one for each, and waits for no reader.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use dashmap::DashMap;
use hashbrown::HashMap;
use parking_lot::Mutex;
use stook_api::v1::{self, LogStep};
use stook_core::Name;
use tokio::sync::{mpsc, oneshot};

#[derive(Default)]
pub struct Relay {
    lines: DashMap<Name, Arc<Line>>,
    last_read: AtomicU64,
}

/// One agent's stream.
pub struct Line {
    orders: mpsc::UnboundedSender<v1::WorkResponse>,
    /// The reads that are owed a batch. `None` once the stream has ended.
    awaited: Mutex<Option<HashMap<u64, oneshot::Sender<v1::LogBatch>>>>,
}

/// Ends the line's reads when it is dropped.
pub struct Connected {
    relay: Arc<Relay>,
    node: Name,
    line: Arc<Line>,
}

/// Fails if the agent's stream ends first.
pub type Batch = oneshot::Receiver<v1::LogBatch>;

/// Cancelled when it is dropped.
pub struct Read {
    id: u64,
    line: Arc<Line>,
}

impl Relay {
    /// With what is to be sent to the agent.
    pub fn connect(self: &Arc<Self>, node: Name) -> (Connected, mpsc::UnboundedReceiver<v1::WorkResponse>) {
        let (orders, receiver) = mpsc::unbounded_channel();
        let line = Arc::new(Line { orders, awaited: Mutex::new(Some(HashMap::new())) });
        self.lines.insert(node.clone(), line.clone());
        (Connected { relay: self.clone(), node, line }, receiver)
    }

    /// With its first batch. `None` if the node has no stream.
    pub fn read(&self, node: &Name, read: v1::LogRead) -> Option<(Read, Batch)> {
        let (line, id) = (self.lines.get(node)?.clone(), self.last_read.fetch_add(1, Ordering::Relaxed));
        let batch = line.expect(id);
        _ = line.orders.send(v1::WorkResponse { reads: vec![v1::LogRead { id, ..read }], ..Default::default() });
        Some((Read { id, line }, batch))
    }
}

impl Line {
    fn expect(&self, id: u64) -> Batch {
        let (sender, batch) = oneshot::channel();
        self.awaited.lock().as_mut().map(|awaited| awaited.insert(id, sender));
        batch
    }

    fn take(&self, id: u64) -> Option<oneshot::Sender<v1::LogBatch>> {
        self.awaited.lock().as_mut()?.remove(&id)
    }

    /// A batch that nobody asked for is dropped.
    pub fn deliver(&self, batch: v1::LogBatch) {
        _ = self.take(batch.id).map(|reader| reader.send(batch));
    }
}

impl Deref for Connected {
    type Target = Line;

    fn deref(&self) -> &Line {
        &self.line
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.relay.lines.remove_if(&self.node, |_, line| Arc::ptr_eq(line, &self.line));
        self.line.awaited.lock().take();
    }
}

impl Read {
    pub fn more(&self) -> Batch {
        let batch = self.line.expect(self.id);
        self.control(LogStep::More);
        batch
    }

    /// It follows no longer.
    pub fn finish(&self) {
        self.control(LogStep::Finish);
    }

    fn control(&self, step: LogStep) {
        let controls = vec![v1::LogControl { id: self.id, step: step.into() }];
        _ = self.line.orders.send(v1::WorkResponse { controls, ..Default::default() });
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.line.take(self.id);
        self.control(LogStep::Cancel);
    }
}
