//! How hard the scheduling thread works, and for how long at most it was deaf to everyone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{metrics::gauge::ConstGauge, registry::Registry};

use super::Seconds;

/// A step is remembered for at least this long, so that a scrape each minute misses none.
const WINDOW: Duration = Duration::from_secs(60);

/// Its start, and its longest step.
type Window = Option<(Instant, Duration)>;

#[derive(Clone, Default)]
pub struct EngineTime {
    busy: Seconds,
    longest: Arc<Mutex<[Window; 2]>>,
}

impl EngineTime {
    /// For a round of steps that has just ended.
    pub fn note(&self, began: Instant, longest_step: Duration) {
        self.busy.inc_by(began.elapsed().as_secs_f64());
        match &mut *self.longest.lock() {
            [_, Some((start, longest))] if began < *start + WINDOW => *longest = longest_step.max(*longest),
            windows => *windows = [windows[1], Some((began, longest_step))],
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let recent = self.longest.lock().into_iter().flatten().filter(|(start, _)| start.elapsed() < 2 * WINDOW);
        let longest = recent.map(|(_, longest)| longest).max().unwrap_or_default();
        registry.register("engine_busy_seconds", "Time that the scheduling thread worked", self.busy.clone());
        registry.register(
            "engine_longest_step_seconds",
            "The longest that one piece of work held the scheduling thread in the last one to two minutes",
            ConstGauge::new(longest.as_secs_f64()),
        );
    }
}
