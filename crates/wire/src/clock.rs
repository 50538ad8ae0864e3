//! The scheduler's time only elapses, while the system's clock can be set. People see times by the system's clock.
//!
//! The two start out equal. Like that clock, their difference is one for the whole process, and only a server sets it.

use std::sync::atomic::{AtomicI64, Ordering};

use stook_core::Time;

static OFFSET: AtomicI64 = AtomicI64::new(0);

/// By how many microseconds the system's clock is ahead.
pub fn set_offset(micros: i64) {
    OFFSET.store(micros, Ordering::Relaxed);
}

pub fn to_system(time: Time) -> Time {
    Time(time.0.saturating_add_signed(OFFSET.load(Ordering::Relaxed)))
}

pub fn from_system(time: Time) -> Time {
    Time(time.0.saturating_sub_signed(OFFSET.load(Ordering::Relaxed)))
}
