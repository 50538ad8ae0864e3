//! What has been committed lately, for watches and for queries of the history.
//!
//! Readers keep their own place, so a slow one holds nobody up. It learns that it fell behind when it next reads.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use parking_lot::RwLock;
use stook_core::{Change, Footprint, Group, Record};
use stook_store::{Batch, Contents, Entry};
use tokio::sync::watch;

use crate::{engine::Sealed, limits};

/// The group changes that a watch can fall behind by.
const GROUP_CHANGES: usize = 65_536;
/// A log also keeps no more than this much weight for each item that it may hold, or `LEAST_WEIGHT` in all.
const MEAN_WEIGHT: usize = 16;
const LEAST_WEIGHT: usize = 1 << 20;
/// Items read under one hold of a lock, which a commit may be waiting for.
const SCAN: usize = 2048;

pub struct Feed {
    /// By revision.
    pub groups: RwLock<Log<Sealed<Arc<Group>>>>,
    /// By sequence.
    pub history: RwLock<Log<Sealed<Entry>>>,
    published: watch::Sender<()>,
}

impl Feed {
    /// Takes the history out of `contents`.
    pub fn new(contents: &mut Contents, history_events: usize) -> Self {
        let start = contents.history.first().map_or(contents.sequence, |first| first.sequence - 1);
        let mut log = Log::new(start, history_events);
        for entry in std::mem::take(&mut contents.history) {
            log.skip_to(entry.sequence - 1);
            log.push(entry.sequence, entry.into());
        }
        log.skip_to(contents.sequence);
        let groups = Log::new(contents.revision, GROUP_CHANGES).into();
        Self { groups, history: log.into(), published: watch::Sender::new(()) }
    }

    /// Each change has its own revision, and the last has the batch's.
    pub(super) fn publish(&self, batch: &mut Batch) {
        let mut groups = self.groups.write();
        for (revision, change) in (batch.revision + 1 - batch.changes.len() as u64..).zip(batch.changes.drain(..)) {
            if let Change::Put(Record::Group(group)) = change {
                groups.push(revision, group.into());
            }
        }
        groups.end = batch.revision;
        drop(groups);
        let mut history = self.history.write();
        batch.history.drain(..).for_each(|entry| history.push(entry.sequence, entry.into()));
        drop(history);
        _ = self.published.send(());
    }

    /// Changes with each commit.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }
}

/// How large an item is to keep and to show. See `limits::BYTES_PER_WEIGHT`.
pub trait Weighted: Clone {
    fn weight(&self) -> usize;
}

impl Weighted for Arc<Group> {
    fn weight(&self) -> usize {
        let beyond_plain =
            (self.spec.footprint() + self.job.as_ref().map_or(0, |job| job.footprint())).saturating_sub(1024);
        1 + beyond_plain / limits::BYTES_PER_WEIGHT
            + if self.state.is_removed() { 0 } else { self.spec.bundles.len() as usize }
    }
}

impl Weighted for Entry {
    fn weight(&self) -> usize {
        1 + self.event.nodes.len()
    }
}

/// Items at rising positions, of which the oldest are dropped.
pub struct Log<T> {
    items: VecDeque<(u64, u32, T)>,
    start: u64,
    end: u64,
    /// Positions that a restore has passed over. Whoever has one knows of things that are undone.
    skipped: Vec<Range<u64>>,
    weight: usize,
    capacity: usize,
}

impl<T> Log<T> {
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether a reader from `position` misses nothing.
    pub fn keeps(&self, position: u64) -> bool {
        (self.start..=self.end).contains(&position) && !self.skipped.iter().any(|gap| gap.contains(&position))
    }

    fn skip_to(&mut self, position: u64) {
        if position > self.end {
            self.skipped.push(self.end + 1..position);
            self.end = position;
        }
    }
}

impl<T: Weighted> Log<T> {
    fn new(start: u64, capacity: usize) -> Self {
        Self { items: VecDeque::new(), start, end: start, skipped: Vec::new(), weight: 0, capacity }
    }

    fn push(&mut self, position: u64, item: T) {
        let (weight, most) = (item.weight(), self.capacity.saturating_mul(MEAN_WEIGHT).max(LEAST_WEIGHT));
        (self.end, self.weight) = (position, self.weight + weight);
        while (self.items.len() >= self.capacity || self.weight > most)
            && let Some((position, weight, _)) = self.items.pop_front()
        {
            (self.start, self.weight) = (position, self.weight - weight as usize);
        }
        self.items.push_back((position, weight as u32, item));
    }

    fn index_after(&self, position: u64) -> usize {
        self.items.partition_point(|(other, ..)| *other <= position)
    }
}

/// Items for one response.
pub struct Page<T> {
    pub items: Vec<T>,
    pub weight: usize,
    size: usize,
}

impl<T> Page<T> {
    /// `size` is as a request gives it.
    pub fn new(size: u32) -> Self {
        let size = if size == 0 { limits::PAGE_ITEMS } else { limits::PAGE_ITEMS.min(size as usize) };
        Self { items: Vec::new(), weight: 0, size }
    }

    /// False if the page is full. It takes any first item.
    pub fn offer(&mut self, weight: usize, item: impl FnOnce() -> T) -> bool {
        let fits = self.items.is_empty() || self.items.len() < self.size && self.weight + weight <= limits::PAGE_WEIGHT;
        if fits {
            self.items.push(item());
            self.weight += weight;
        }
        fits
    }
}

/// How far a read of a log got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reached {
    /// Read on from here.
    pub position: u64,
    pub more: bool,
    /// Some items were dropped before they could be read.
    pub missed: bool,
}

impl<T: Weighted> Page<T> {
    /// Takes the first wanted items `after` a position, or else the oldest that are kept.
    pub fn read(&mut self, log: &RwLock<Log<T>>, mut after: Option<u64>, wanted: impl Fn(&T) -> bool) -> Reached {
        let mut missed = false;
        loop {
            let log = log.read();
            let mut position = after.unwrap_or(log.start);
            missed |= !log.keeps(position);
            let first = log.index_after(position);
            for (next, weight, item) in log.items.range(first..).take(SCAN) {
                if wanted(item) && !self.offer(*weight as usize, || item.clone()) {
                    return Reached { position, more: true, missed };
                }
                position = *next;
            }
            if first + SCAN >= log.items.len() {
                return Reached { position: log.end, more: false, missed };
            }
            after = Some(position);
        }
    }

    /// Takes the last wanted items after `position` and up to `last`, oldest first.
    pub fn read_latest(
        &mut self,
        log: &RwLock<Log<T>>,
        position: u64,
        last: u64,
        wanted: impl Fn(&T) -> bool,
    ) -> Reached {
        let end = log.read().end;
        let (mut through, mut full) = (end.min(last), false);
        'scan: while through > position {
            let log = log.read();
            let range = log.index_after(position)..log.index_after(through);
            through = position;
            for (at, weight, item) in log.items.range(range).rev().take(SCAN) {
                if wanted(item) && !self.offer(*weight as usize, || item.clone()) {
                    full = true;
                    break 'scan;
                }
                through = at - 1;
            }
        }
        self.items.reverse();
        Reached { position: end, more: false, missed: !full && position > 0 && !log.read().keeps(position) }
    }
}
