//! What the log needs of a place that keeps it.

use std::sync::Arc;

use bytes::Bytes;

use crate::Error;

/// Where a value is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub index: u64,
    /// 0 for the commit at `index`. From 1, the pages of a snapshot of everything up to that commit.
    pub page: u32,
    /// Parts are written from the highest down, so part 0 shows that the page is whole.
    pub part: u32,
}

impl Slot {
    /// A number that sorts as the slot does.
    pub fn number(self) -> u128 {
        u128::from(self.index) << 64 | u128::from(self.page) << 32 | u128::from(self.part)
    }

    pub fn from_number(number: u128) -> Self {
        Self { index: (number >> 64) as u64, page: (number >> 32) as u32, part: number as u32 }
    }
}

/// All that a backend holds, in order.
pub type Values = Vec<(Slot, Bytes)>;

pub trait Backend: Send + Sync {
    /// Waits until no other server can write, but if `wait` is false, only for one that has died. `None` if it gave up.
    fn acquire(&self, wait: bool) -> Result<Option<Arc<dyn Writer>>, Error>;
    fn interrupt(&self);
    fn leader(&self) -> Option<String>;
    /// The values as they were at one moment.
    fn read(&self) -> Result<Values, Error>;
}

pub trait Fence: Send + Sync {
    /// Whether it is sure that no other server leads. Cheap enough for every read. Once false, it stays false.
    fn holds(&self) -> bool;
}

/// Access that fails once another server leads.
pub trait Writer: Fence {
    fn read(&self) -> Result<Values, Error>;
    fn put(&self, slot: Slot, value: Bytes) -> Result<(), Error>;
    fn drop_before(&self, slot: Slot) -> Result<(), Error>;
    /// Frees the space of what was dropped.
    fn reclaim(&self) -> Result<(), Error>;
    fn resign(&self);
}

/// Resigns when dropped.
pub struct Tenure(pub Arc<dyn Writer>);

impl Drop for Tenure {
    fn drop(&mut self) {
        self.0.resign();
    }
}
