//! Tells pods why they wait, and keeps the status of PodGroups, without flooding the API server.
//!
//! A pod's first explanation goes out at once. A later one goes out soon if it is of another kind, and ever more seldom
//! if only its figures differ. Those, and the events, share one slow lane.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    mem::discriminant,
    time::{Duration, Instant},
};

use itertools::Itertools;
use stook_core::{Name, Reason, Scheduler, Verdict};

use super::{Action, Answer, Controller, Due, Line, Report, gang::Cause};
use crate::{
    cluster::{Entry, Stage},
    objects::{GangKey, GroupApi, GroupStatus, Phase, Source},
    rules::{self, Company},
};

const MOST_UNDER_WAY: usize = 8;
/// The slow lane takes 50 writes a second, and saves up for so many.
const SLOW_PACE: Duration = Duration::from_millis(20);
const SLOW_BURST: u32 = 50;
/// A gang's pods are made one by one, so it is not called incomplete at once.
const GATHERS_IN: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const LONGEST_MESSAGE: usize = 1000;
/// Stands for a message that may not have been written.
const UNSURE: Name = arcstr::literal!(" ");

#[derive(Default)]
pub(super) struct Reporter {
    quick: Line<Report>,
    slow: Line<Report>,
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

/// What a gang's pods were last told.
#[derive(Default)]
pub(super) struct Told {
    /// The kind of explanation.
    gist: u64,
    /// New figures are not worth a write before then, and the pause that follows the next.
    quiet: Option<(Instant, Duration)>,
    /// How often the scheduler was too busy to be asked.
    put_off: u8,
    pub status: Option<GroupStatus>,
}

fn gist_of(kind: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    kind.hash(&mut hasher);
    hasher.finish()
}

fn sentence(cause: &str) -> String {
    format!("The pod cannot start: {}.", cause.trim_end_matches('.'))
}

impl Controller {
    /// A pod with a seat has something to be told only if its binding is held up.
    fn is_kept_waiting(entry: &Entry) -> bool {
        entry.is_pending()
            && entry.stage().is_none_or(|stage| matches!(stage, Stage::Prepared(_)) || entry.refusal.is_some())
    }

    pub(super) fn plan_explanation(&mut self, key: &GangKey) {
        let is_told = |entry: &Entry| !entry.pod.told.is_empty() || entry.note.is_some() || entry.seat.is_some();
        let Some(told) = self.members(key).filter(|entry| Self::is_kept_waiting(entry)).map(is_told).min() else {
            return;
        };
        let gang = &self.gangs[key];
        let is_gathering =
            matches!(gang.cause, Some(Cause::Incomplete(_))) || gang.cause.is_none() && gang.request.is_none();
        self.remind(key, Due::Explain, self.now + if told || is_gathering { GATHERS_IN } else { Duration::ZERO });
    }

    pub(super) fn explain(&mut self, core: &mut Scheduler, key: &GangKey) {
        if !self.members(key).any(Self::is_kept_waiting) {
            return;
        }
        let told = &mut self.gangs.get_mut(key).expect("it has members").told;
        // It may yet be placed in this pass over the queue.
        if core.is_behind() && told.put_off < u8::MAX {
            told.put_off += 1;
            let delay = Duration::from_millis(told.put_off.min(8).into());
            return self.remind(key, Due::Explain, self.now + delay);
        }
        told.put_off = 0;
        let common = self.common_explanation(core, key);
        let own = |entry: &Entry| match (&entry.seat, &entry.refusal) {
            (Some(_), Some(refusal)) => Some(refusal.to_string()),
            (Some(seat), None) => Some(format!("its volumes are being made ready on `{}`", seat.node)),
            (None, _) => self.obstacle(entry),
        };
        let (gist, common) = common.map(|(gist, text)| (gist, shortened(text))).unzip();
        let message = |entry: &Entry| match own(entry) {
            Some(cause) => Some((entry.pod.key.clone(), shortened(sentence(&cause)), true)),
            // Between two tries, the refusal is still the best that is known.
            None if entry.refusal.is_some() && common.is_none() => None,
            None => Some((entry.pod.key.clone(), common.clone()?, false)),
        };
        let messages = self.members(key).filter(|entry| Self::is_kept_waiting(entry)).filter_map(message).collect_vec();

        let told = &mut self.gangs.get_mut(key).expect("it has members").told;
        let is_new = gist.is_some_and(|gist| std::mem::replace(&mut told.gist, gist) != gist);
        let (is_quiet, mut wrote) = (!is_new && told.quiet.is_some_and(|(until, _)| until > self.now), false);
        for (pod, message, is_own) in messages {
            let entry = self.cluster.pod_mut(&pod).expect("just listed");
            let is_first = entry.pod.told.is_empty();
            if entry.pod.told == message {
                entry.note = None;
            } else if is_first || is_own || !is_quiet || entry.note.is_some() {
                let is_queued = entry.note.replace(message).is_some();
                wrote |= !is_queued;
                if is_first { &mut self.reporter.quick } else { &mut self.reporter.slow }
                    .push(&Report::Condition(pod.clone()));
                if is_first || is_new || is_own {
                    self.reporter.slow.push(&Report::Event(pod));
                }
            }
        }
        if wrote {
            let pause = told.quiet.filter(|_| !is_new).map_or(FIRST_PAUSE, |(_, pause)| pause);
            told.quiet = Some((self.now + pause, (pause * 2).min(LONGEST_PAUSE)));
        }
        let again = Duration::from_secs(2) + Duration::from_millis(5) * self.refresh.waiting() as u32;
        self.remind(key, Due::Explain, self.now + again);
    }

    /// The kind of explanation, and its words.
    fn common_explanation(&mut self, core: &mut Scheduler, key: &GangKey) -> Option<(u64, String)> {
        let gang = &self.gangs[key];
        match &gang.cause {
            Some(Cause::Incomplete(cause)) => return Some((1, sentence(cause))),
            Some(Cause::Fault(cause)) => return Some((gist_of(cause), sentence(cause))),
            None => {}
        }
        let (pods, id) = (&gang.request.as_ref()?.pods, gang.group?);
        let explanation = core.explain(id, Duration::from_secs(1))?;
        let mut explanation = stook_server::explanation_for(&key.key.namespace, explanation);
        let fellows = pods.iter().filter_map(|pod| Some(&self.cluster.pod(pod)?.pod)).collect_vec();
        let kinds = fellows.iter().dedup_by(|a, b| a.needs == b.needs).take(8);
        let fences = kinds.map(|pod| self.cluster.fences(pod, Company { fellows: &fellows, follows: false }));
        let fences = fences.max_by_key(|fences| self.cluster.ruled_out(fences))?;
        let is_passing = gang.pins.is_some() || fences.iter().any(|fence| fence.cause.is_passing());
        let is_plain = fences.iter().all(|fence| fence.cause == rules::Cause::NodeAffinity);
        let is_shut_out = self.cluster.ruled_out(&fences) == self.cluster.nodes().len();
        explanation.reasons.retain(|reason| match reason {
            // These change all the time, or speak of agents. `stook group explain` has them.
            Reason::Queued { .. } | Reason::EstimatedStart { .. } | Reason::Broken { .. } | Reason::NoNodes => false,
            Reason::Growing { .. } => false,
            Reason::NoMatch { .. } => is_plain,
            Reason::UnknownLabel { .. } => true,
            Reason::NodeTally { .. } => !is_shut_out,
            _ => is_plain || !is_shut_out,
        });
        let (name, seated) = (&key.key.name, self.members(key).filter(|entry| entry.host().is_some()).count());
        let is_hopeless = explanation.verdict == Verdict::Never && !is_passing;
        // The core takes the selector, and the gang's other pods, as lasting.
        if explanation.verdict == Verdict::Never && (is_passing || seated > 0) {
            explanation.verdict = Verdict::NotNow;
        }
        let gist =
            gist_of((discriminant(&explanation.verdict), explanation.reasons.iter().map(discriminant).collect_vec()));
        let subject = match (key.source, seated) {
            (Source::Pod, _) => "The pod".into(),
            (_, 0) => format!("Gang `{name}`"),
            _ => format!("The rest of gang `{name}`"),
        };
        let text = explanation.to_string().replacen("The group", &subject, 1);
        let text = [text].into_iter().chain(self.cluster.tally(&fences)).join(" ");
        if let ([only], true) = (&pods[..], is_hopeless) {
            let (only, has_fellows) = (only.clone(), gang.members.len() > 1);
            if has_fellows && !std::mem::replace(&mut self.cluster.pod_mut(&only)?.passed_over, true) {
                self.stale.push(key);
                return None;
            }
        }
        Some((gist, text))
    }

    pub(super) fn note_status_due(&mut self, key: &GangKey) {
        if let Source::PodGroup(GroupApi::SchedulerPlugins | GroupApi::Volcano) = key.source {
            self.reporter.quick.push(&Report::Status(key.clone()));
        }
    }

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
                entry.pod.told = message.clone();
                Some(Action::Tell { pod: (&entry.pod).into(), version: entry.pod.version.clone(), message })
            }
            Report::Event(pod) => {
                let entry = self.cluster.pod(&pod).filter(|entry| Self::is_kept_waiting(entry))?;
                let message =
                    entry.note.clone().or(Some(entry.pod.told.clone())).filter(|text| !text.trim().is_empty())?;
                Some(Action::Warn { pod: (&entry.pod).into(), message })
            }
            Report::Status(key) => {
                let Source::PodGroup(api) = key.source else { return None };
                let shown = &self.cluster.pod_groups.get(&(api, key.key.clone()))?.status;
                let status = self.status(api, &key, shown).filter(|status| status != shown)?;
                // Another controller may keep the status too, and have its own view.
                let told = self.gangs.get_mut(&key).map(|gang| gang.told.status.replace(status.clone()));
                (told.flatten().as_ref() != Some(&status)).then_some(Action::SetStatus { api, gang: key, status })
            }
        }
    }

    fn status(&self, api: GroupApi, key: &GangKey, shown: &GroupStatus) -> Option<GroupStatus> {
        if !self.gangs.contains_key(key) {
            // Volcano's Jobs make their pods only once the PodGroup is in the queue.
            let is_new = api == GroupApi::Volcano && matches!(shown.phase.as_str(), "" | "Pending");
            return (is_new && !self.reporter.volcano_runs)
                .then(|| GroupStatus { phase: "Inqueue".into(), ..shown.clone() });
        }
        let roll = self.roll(key);
        let count = |phase| roll.members.iter().filter(|entry| entry.pod.phase == phase).count();
        let [running, succeeded, failed] = [Phase::Running, Phase::Succeeded, Phase::Failed].map(count);
        let size = self.cluster.pod_groups.get(&(api, key.key.clone()))?.terms.as_ref().ok()?.size? as usize;
        let is_done = succeeded >= size && !roll.members.iter().any(|entry| entry.is_alive());
        let phase = match api {
            GroupApi::Volcano if is_done => "Completed",
            GroupApi::Volcano if roll.bound + roll.finished >= size => "Running",
            GroupApi::Volcano => "Inqueue",
            _ if is_done => "Finished",
            _ if running + succeeded >= size => "Running",
            _ if failed > 0 && running + succeeded + failed == roll.members.len() => "Failed",
            _ if roll.members.len() >= size => "Scheduling",
            _ => "Pending",
        };
        let [running, succeeded, failed] = [running, succeeded, failed].map(|count| count as u32);
        Some(GroupStatus { phase: phase.into(), running, succeeded, failed })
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

fn shortened(mut text: String) -> Name {
    if text.len() > LONGEST_MESSAGE {
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE - 3));
        text.push('…');
    }
    text.into()
}
