//! Words why pods wait, and decides when that is worth a write.
//!
//! A later explanation goes out soon if it is of another kind, and ever more seldom if only its figures differ.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    mem::discriminant,
    time::{Duration, Instant},
};

use itertools::Itertools;
use stook_core::{Explanation, Name, Reason, Verdict};

use super::{Controller, Due, Report, gang::Cause};
use crate::{
    cluster::{Entry, Stage},
    objects::{GangKey, GroupStatus, Source},
    rules::{self, Company, Scope},
};

/// A gang's pods are made one by one, so it is not called incomplete at once.
const GATHERS_IN: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const LONGEST_MESSAGE: usize = 1000;

/// What a gang's pods were last told.
#[derive(Default)]
pub(super) struct Told {
    /// The kind of explanation.
    gist: u64,
    /// New figures are not worth a write before then, and the pause that follows the next.
    quiet: Option<(Instant, Duration)>,
    /// Since when it is in line for the scheduler's explanation.
    pub asked_at: Option<Instant>,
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
    pub(super) fn is_kept_waiting(entry: &Entry) -> bool {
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
        let is_batch = gang.request.as_ref().is_some_and(|request| request.is_batch);
        match &gang.cause {
            Some(Cause::Brief(_)) => {}
            _ if (told || is_gathering) && !is_batch => self.remind(key, Due::Explain, self.now + GATHERS_IN),
            _ => self.ask_why(key),
        }
    }

    pub(super) fn ask_why(&mut self, key: &GangKey) {
        if self.members(key).any(Self::is_kept_waiting) {
            self.gangs.get_mut(key).expect("it has members").told.asked_at.get_or_insert(self.now);
            self.exchange.unexplained.push(key);
        }
    }

    /// `explanation` is the scheduler's, if it was asked for any pods.
    pub(super) fn explain(&mut self, key: &GangKey, explanation: Option<Explanation>) {
        let Some(gang) = self.gangs.get_mut(key) else { return };
        gang.told.asked_at = None;
        if explanation.is_some() && gang.request.as_ref().is_some_and(|request| request.is_batch) {
            gang.stride = 0;
            return self.stale.push(key);
        }
        if gang.cause.is_some() && !std::mem::replace(&mut gang.is_explained, true) {
            self.stale.push(key);
        }
        if !self.members(key).any(Self::is_kept_waiting) {
            return;
        }
        let common = self.common_explanation(key, explanation);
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
    fn common_explanation(&mut self, key: &GangKey, explanation: Option<Explanation>) -> Option<(u64, String)> {
        let gang = &self.gangs[key];
        match &gang.cause {
            Some(Cause::Incomplete(cause)) => return Some((1, sentence(cause))),
            Some(Cause::Fault(cause)) => return Some((gist_of(cause), sentence(cause))),
            Some(Cause::Brief(_)) | None => {}
        }
        let pods = &gang.request.as_ref()?.pods;
        let mut explanation = stook_server::explanation_for(&key.key.namespace, explanation?);
        let fellows = self.pods_at(pods);
        let kinds = fellows.iter().dedup_by(|a, b| a.needs == b.needs).take(8);
        let fences =
            kinds.map(|pod| self.cluster.fences(pod, Company { fellows: &fellows, follows: false, scope: Scope::All }));
        let fences = fences.max_by_key(|fences| self.cluster.ruled_out(fences))?;
        let is_passing = gang.attempts.pinned() > 0 || fences.iter().any(|fence| fence.cause.is_passing());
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
}

fn shortened(mut text: String) -> Name {
    if text.len() > LONGEST_MESSAGE {
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE - 3));
        text.push('…');
    }
    text.into()
}
