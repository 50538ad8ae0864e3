//! Appends commits, and has another thread fold them into a snapshot now and then.

use std::{mem, thread};

use super::{Fault, drop_covered, page, replay::Extent, write_snapshot};
use crate::{
    Batch, Error, Options,
    backend::{Tenure, Writer},
    codec::Encoder,
};

/// The right to write. Dropping it resigns.
pub trait Session: Send {
    /// Stores all of `batch` durably, or none of it. After an error every later commit fails too.
    fn commit(&mut self, batch: &Batch) -> Result<(), Error>;
}

pub struct LogSession {
    tenure: Tenure,
    extent: Extent,
    options: Options,
    subject: String,
    encoder: Encoder,
    /// Gives the weight of the snapshot, unless it failed.
    compaction: Option<thread::JoinHandle<Option<usize>>>,
    failed: bool,
}

impl LogSession {
    pub fn new(tenure: Tenure, extent: Extent, options: Options, subject: String) -> Self {
        Self { tenure, extent, options, subject, encoder: Encoder::default(), compaction: None, failed: false }
    }

    /// Called only after a commit, so that no two sessions write a snapshot at the same index.
    fn compact_if_due(&mut self) {
        if let Some(Ok(Some(weight))) = self.compaction.take_if(|job| job.is_finished()).map(|job| job.join()) {
            self.extent.snapshot_weight = weight;
        }
        let due = self.extent.log_weight > self.options.log_bytes.max(self.extent.snapshot_weight);
        if !due || self.compaction.is_some() {
            return;
        }
        self.extent.log_weight = 0;
        let (writer, index) = (self.tenure.0.clone(), self.extent.head);
        let (options, subject) = (self.options.clone(), self.subject.clone());
        let job = move || {
            let outcome = compact(&*writer, index, &options).map_err(|fault| fault.about(&subject));
            if let (Err(error), true) = (&outcome, writer.holds()) {
                tracing::warn!(%error, "could not compact the store; will try again later");
            }
            outcome.ok()
        };
        self.compaction = thread::Builder::new().name("compaction".into()).spawn(job).ok();
    }
}

fn compact(writer: &dyn Writer, index: u64, options: &Options) -> Result<usize, Fault> {
    let mut values = writer.read()?;
    values.retain(|(slot, _)| slot.index <= index);
    let weight = write_snapshot(&values, options, |number, sealed| page::put(writer, index, number, sealed))?;
    drop_covered(writer, &values, index)?;
    Ok(weight)
}

impl Session for LogSession {
    fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        if mem::replace(&mut self.failed, true) {
            return Err(Error::Failed("an earlier commit failed".into()));
        }
        let mut page = self.encoder.page(batch);
        page.previous = self.extent.head;
        page::put(&*self.tenure.0, self.extent.next, 0, page::seal(&page))?;
        self.failed = false;
        (self.extent.head, self.extent.next) = (self.extent.next, self.extent.next + 1);
        self.extent.log_weight += page::weight(&page);
        self.compact_if_due();
        Ok(())
    }
}

impl Drop for LogSession {
    fn drop(&mut self) {
        // Resigning first makes the compaction's next step fail, so the wait is short.
        self.tenure.0.resign();
        drop(self.compaction.take().map(thread::JoinHandle::join));
    }
}
