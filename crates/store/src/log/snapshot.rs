//! Folds a log into a snapshot, and drops what the snapshot covers.

use std::mem;

use bytes::Bytes;

use super::{Fault, page, replay::replay};
use crate::{
    Error, Options,
    backend::{Slot, Writer},
    codec::pb,
};

/// Pages and drops are small, since a commit may have to wait for one.
const PAGE_WEIGHT: usize = if cfg!(test) { 128 } else { 512 << 10 };
const SLOTS_PER_DROP: usize = 256;

/// Hands each sealed page of a snapshot of `values` to `write`, with its number. Returns the snapshot's weight.
pub fn write_snapshot(
    values: &[(Slot, Bytes)],
    options: &Options,
    write: impl FnMut(u32, Bytes) -> Result<(), Error>,
) -> Result<usize, Fault> {
    let mut pages = Pages { write, open: pb::Page::default(), open_weight: 0, count: 0, weight: 0 };
    let found = replay(values, options, |change| {
        pages.with_room_for(page::change_weight(&change))?.changes.push(change);
        Ok(())
    })?;
    for entry in found.history {
        pages.with_room_for(entry.len())?.history.push(entry);
    }
    (pages.open.cluster_id, pages.open.revision) = (found.cluster_id, found.revision);
    (pages.open.sequence, pages.open.clock) = (found.sequence, found.clock);
    pages.close()?;
    Ok(pages.weight)
}

struct Pages<W> {
    write: W,
    open: pb::Page,
    open_weight: usize,
    count: u32,
    weight: usize,
}

impl<W: FnMut(u32, Bytes) -> Result<(), Error>> Pages<W> {
    fn with_room_for(&mut self, weight: usize) -> Result<&mut pb::Page, Error> {
        if self.open_weight > 0 && self.open_weight + weight > PAGE_WEIGHT {
            self.close()?;
        }
        self.open_weight += weight;
        Ok(&mut self.open)
    }

    fn close(&mut self) -> Result<(), Error> {
        self.count += 1;
        self.weight += mem::take(&mut self.open_weight);
        (self.write)(self.count, page::seal(&mem::take(&mut self.open)))
    }
}

/// Drops `covered`, which is all that lies before the finished snapshot at `index`.
pub fn drop_covered(writer: &dyn Writer, covered: &[(Slot, Bytes)], index: u64) -> Result<(), Error> {
    let steps = covered.iter().step_by(SLOTS_PER_DROP).skip(1).map(|(slot, _)| *slot);
    steps.chain([Slot { index, page: 1, part: 0 }]).try_for_each(|slot| writer.drop_before(slot))?;
    writer.reclaim()
}
