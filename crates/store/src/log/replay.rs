//! Finds what is current in a log, without decoding what is not.

use bytes::Bytes;
use hashbrown::HashSet;
use stook_core::Time;

use super::{Fault, page};
use crate::{
    ClockReading, Contents, Entry, Options,
    backend::Slot,
    codec::{Decoder, Unreadable, pb},
};

/// The part of the log that counts.
#[derive(Debug, Default)]
pub struct Extent {
    /// The index of the newest whole commit or snapshot.
    pub head: u64,
    /// The first index that nothing has been written to.
    pub next: u64,
    pub log_weight: usize,
    pub snapshot_weight: usize,
}

#[derive(Default)]
pub struct Replayed {
    pub cluster_id: String,
    pub revision: u64,
    pub sequence: u64,
    pub clock: Option<pb::ClockReading>,
    /// Oldest first, and within the limits.
    pub history: Vec<Bytes>,
    pub extent: Extent,
}

/// Hands the current value of each key to `visit`.
pub fn replay(
    values: &[(Slot, Bytes)],
    options: &Options,
    mut visit: impl FnMut(pb::Change) -> Result<(), Fault>,
) -> Result<Replayed, Fault> {
    let mut found = Replayed::default();
    found.extent.next = values.last().map_or(0, |(slot, _)| slot.index + 1);
    let (mut seen, mut history_bytes) = (HashSet::new(), 0);
    // The index, and inside a snapshot also the page, that must come next.
    let (mut expected_index, mut expected_page) = (None, None);

    for page in page::newest_first(values) {
        let (slot, page) = page?;
        let in_snapshot = slot.page > 0;
        if in_snapshot && expected_page.is_none() && page.cluster_id.is_empty() {
            continue; // Of a snapshot that was never finished.
        }
        if expected_index.is_some_and(|index| index != slot.index) || expected_page.is_some_and(|n| n != slot.page) {
            break;
        }
        if expected_index.is_none() {
            (found.revision, found.extent.head) = (page.revision, slot.index);
        }
        (found.sequence, found.clock) = (found.sequence.max(page.sequence), found.clock.or(page.clock));
        if in_snapshot {
            found.extent.snapshot_weight += page::weight(&page);
            found.cluster_id += &page.cluster_id;
            (expected_index, expected_page) = (Some(slot.index), Some(slot.page - 1));
        } else {
            found.extent.log_weight += page::weight(&page);
            expected_index = Some(page.previous);
        }

        for entry in page.history.iter().rev() {
            history_bytes += entry.len();
            if found.history.len() == options.history_events || history_bytes > options.history_bytes {
                break;
            }
            // A copy, since a slice would keep its whole page in memory.
            found.history.push(Bytes::copy_from_slice(entry));
        }
        for change in page.changes {
            let key = (change.kind, change.id, change.name.clone());
            let current = if in_snapshot { !seen.contains(&key) } else { seen.insert(key) };
            if current && change.record.is_some() {
                visit(change)?;
            }
        }
        if expected_page == Some(0) {
            found.history.reverse();
            return Ok(found);
        }
    }
    let how = match expected_index {
        Some(index) => format!("entry {index} of its log is missing"),
        None => "it holds only the start of a restore".into(),
    };
    Err(Unreadable::Damaged(how).into())
}

pub fn load(values: &[(Slot, Bytes)], options: &Options) -> Result<(Contents, Extent), Fault> {
    let (mut decoder, mut records) = (Decoder::default(), Vec::new());
    let Replayed { cluster_id, revision, sequence, clock, history, extent } = replay(values, options, |change| {
        records.push(decoder.record(&change)?);
        Ok(())
    })?;
    let history: Vec<Entry> = history.into_iter().map(|entry| decoder.entry(&entry)).collect::<Result<_, _>>()?;
    let sequence = history.last().map_or(0, |entry| entry.sequence).max(sequence);
    let pb::ClockReading { time, offset, boot, booted_at } = clock.unwrap_or_default();
    // Format 1 has no reading.
    let time = history.last().map_or(Time(time), |entry| entry.event.time.max(Time(time)));
    let clock = ClockReading { time, offset, boot, booted_at: Time(booted_at) };
    Ok((Contents { cluster_id, revision, records, history, sequence, clock }, extent))
}
