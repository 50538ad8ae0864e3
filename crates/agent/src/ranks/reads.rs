//! The server's reads of logs. Each gets one batch for each credit, so a slow reader holds nobody up.

use std::collections::{HashMap, VecDeque};

use stook_client::v1::{LogBatch, LogChunk, LogControl, LogRead, LogStep};
use stook_runner::messages::{Batch, Orders, Read};

/// So that the ends of ranks need not wait behind much output.
const BATCHES_IN_A_MESSAGE: usize = 4;

struct Reader {
    /// What to ask the keeper next.
    read: Read,
    credits: u32,
    /// The id and the `wait` of the question that the keeper has.
    asked: Option<(u64, bool)>,
}

#[derive(Default)]
pub(super) struct Reads {
    readers: HashMap<u64, Reader>,
    /// The readers, by the ids of their questions. The server's ids may repeat on a new stream, and these do not.
    questions: HashMap<u64, u64>,
    last_question: u64,
    ready: VecDeque<LogBatch>,
}

impl Reads {
    pub fn begin(&mut self, LogRead { id, job_id, filter, follow, offset, tail }: LogRead, orders: &mut Orders) {
        self.cancel(id, orders);
        let filter = filter.unwrap_or_default();
        let (rank, attempt, array_index) = (filter.rank, filter.attempt, filter.array_index);
        let read = Read { id: 0, job: job_id, offset, wait: follow, rank, attempt, array_index, tail };
        self.readers.insert(id, Reader { read, credits: 1, asked: None });
        self.ask(id, orders);
    }

    pub fn control(&mut self, control: LogControl, orders: &mut Orders) {
        let Some(reader) = self.readers.get_mut(&control.id) else { return };
        match control.step() {
            LogStep::More => reader.credits += 1,
            LogStep::Finish => {
                reader.read.wait = false;
                orders.wake.extend(reader.asked.map(|(question, _)| question));
            }
            LogStep::Cancel => self.cancel(control.id, orders),
            LogStep::Unspecified => {}
        }
        self.ask(control.id, orders);
    }

    pub fn hear(&mut self, batch: Batch, orders: &mut Orders) {
        let Some(id) = self.questions.remove(&batch.id) else { return };
        let Some(reader) = self.readers.get_mut(&id) else { return };
        // The answer to a question from before FINISH may be older than the last output.
        let last = batch.at_end && reader.asked.is_some_and(|(_, waited)| !waited);
        (reader.asked, reader.read.offset) = (None, batch.next_offset);
        if last || !batch.chunks.is_empty() || batch.dropped > 0 || !batch.problem.is_empty() {
            reader.credits -= 1;
            let chunks = batch.chunks.into_iter().map(|chunk| LogChunk {
                rank: chunk.source.rank,
                attempt: chunk.source.attempt,
                array_index: chunk.source.array_index,
                stderr: chunk.stderr,
                data: chunk.data.into(),
            });
            let Batch { problem, next_offset, dropped, .. } = batch;
            self.ready.push_back(LogBatch { id, chunks: chunks.collect(), last, problem, next_offset, dropped });
        }
        if last {
            self.readers.remove(&id);
        }
        self.ask(id, orders);
    }

    pub fn has_batches(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn batches(&mut self) -> Vec<LogBatch> {
        self.ready.drain(..self.ready.len().min(BATCHES_IN_A_MESSAGE)).collect()
    }

    pub fn cancel_all(&mut self, orders: &mut Orders) {
        orders.wake.extend(self.questions.drain().map(|(question, _)| question));
        self.readers.clear();
        self.ready.clear();
    }

    fn cancel(&mut self, id: u64, orders: &mut Orders) {
        if let Some((question, _)) = self.readers.remove(&id).and_then(|reader| reader.asked) {
            self.questions.remove(&question);
            orders.wake.push(question);
        }
    }

    fn ask(&mut self, id: u64, orders: &mut Orders) {
        if let Some(reader) = self.readers.get_mut(&id).filter(|reader| reader.credits > 0 && reader.asked.is_none()) {
            self.last_question += 1;
            reader.asked = Some((self.last_question, reader.read.wait));
            self.questions.insert(self.last_question, id);
            orders.reads.push(Read { id: self.last_question, ..reader.read.clone() });
        }
    }
}
