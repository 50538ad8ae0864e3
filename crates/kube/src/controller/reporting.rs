//! Paces the writes that only inform, so that they do not flood the API server.
//!
//! A pod's first condition and a PodGroup's status go out at once. Later conditions, and events, share one slow lane.

use std::time::{Duration, Instant};

use stook_core::Name;

use super::{Action, Answer, Controller, Line, Report};

const MOST_UNDER_WAY: usize = 8;
/// The slow lane takes 50 writes a second, and saves up for so many.
const SLOW_PACE: Duration = Duration::from_millis(20);
const SLOW_BURST: u32 = 50;
/// Stands for a message that may not have been written.
const UNSURE: Name = arcstr::literal!(" ");

#[derive(Default)]
pub(super) struct Reporter {
    pub quick: Line<Report>,
    pub slow: Line<Report>,
    slow_from: Option<Instant>,
    under_way: usize,
    /// Whether the slow lane is all that holds up a report.
    is_paced: bool,
    warned_at: Option<Instant>,
    /// Another scheduler serves Volcano's PodGroups, so those without a pod of stook's are left to it.
    pub volcano_runs: bool,
}

impl Reporter {
    pub fn due_at(&self) -> Option<Instant> {
        self.slow_from.filter(|_| self.is_paced)
    }
}

impl Controller {
    /// Sends one report. False if there is none, or none may go now.
    pub(super) fn report_next(&mut self) -> bool {
        let reporter = &mut self.reporter;
        reporter.is_paced = false;
        if reporter.under_way >= if self.binder.is_full() { 1 } else { MOST_UNDER_WAY } {
            return false;
        }
        let (report, is_slow) = match reporter.quick.pop() {
            Some(report) => (report, false),
            None if reporter.slow.is_empty() => return false,
            None if reporter.slow_from.is_some_and(|from| from > self.now) => {
                reporter.is_paced = true;
                return false;
            }
            None => (reporter.slow.pop().expect("just seen"), true),
        };
        let Some(action) = self.action_for(report) else { return true };
        self.actions.push(action);
        self.reporter.under_way += 1;
        if is_slow {
            let saved = self.now.checked_sub(SLOW_PACE * SLOW_BURST).unwrap_or(self.now);
            self.reporter.slow_from = Some(self.reporter.slow_from.unwrap_or(saved).max(saved) + SLOW_PACE);
        }
        true
    }

    /// `None` if there is nothing to say any more.
    fn action_for(&mut self, report: Report) -> Option<Action> {
        match report {
            Report::Condition(pod) => {
                let entry = self.cluster.pod_mut(&pod)?;
                let message = entry.note.take().filter(|_| Self::is_kept_waiting(entry))?;
                let is_first = std::mem::replace(&mut entry.pod.told, message.clone()).trim().is_empty();
                Some(Action::Tell { pod: (&entry.pod).into(), version: entry.pod.version.clone(), message, is_first })
            }
            Report::Event(pod) => {
                let entry = self.cluster.pod(&pod).filter(|entry| Self::is_kept_waiting(entry))?;
                let message =
                    entry.note.clone().or(Some(entry.pod.told.clone())).filter(|text| !text.trim().is_empty())?;
                Some(Action::Warn { pod: (&entry.pod).into(), message })
            }
            Report::Status(key) => self.status_update(key),
        }
    }

    pub(super) fn note_report(&mut self, report: Report, answer: &Answer) {
        self.reporter.under_way -= 1;
        let (Answer::Refused(_, why) | Answer::Unknown(why)) = answer else { return };
        // The watch then brings the object as it is.
        if matches!(answer, Answer::Refused(404 | 409, _)) {
            return;
        }
        if self.reporter.warned_at.is_none_or(|at| at + Duration::from_secs(60) < self.now) {
            self.reporter.warned_at = Some(self.now);
            tracing::warn!("a condition, event or status could not be written: {why}");
        }
        match &report {
            // Its next explanation differs from this, and so is written.
            Report::Condition(pod) => self.cluster.pod_mut(pod).into_iter().for_each(|entry| entry.pod.told = UNSURE),
            Report::Status(key) if matches!(answer, Answer::Unknown(_) | Answer::Refused(429, _)) => {
                self.gangs.get_mut(key).into_iter().for_each(|gang| gang.told.status = None);
                self.reporter.slow.push(&report);
            }
            Report::Status(_) | Report::Event(_) => {}
        }
    }
}
