//! From a seat to a binding, which checks nothing and cannot be undone.
//!
//! A gang's bindings go out together, once every member has a seat and its volumes. Until one has gone out, a gang that
//! loses a seat gives up all. A seat whose binding got no clear answer is kept until the pod's state is known.

use std::time::Duration;

use itertools::Itertools;
use stook_core::Name;

use super::{Action, Answer, Controller, Due, Line, PodRef, Preparation};
use crate::{
    cluster::{Entry, Stage},
    objects::{GangKey, Key, Kind},
    rules::Cause,
};

/// With so many bindings under way, no further gang is begun. That keeps the last look at each recent.
const WINDOW: usize = 96;
/// The API server gives up on a request after a minute.
const DOUBT_LASTS: Duration = Duration::from_secs(75);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// A provisioner that cannot make a volume on a node takes its name off the claim. Our own write must show first.
const WRITE_SHOWS_IN: Duration = Duration::from_secs(5);
const VOLUMES_COME_IN: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Binder {
    ready: Line<GangKey>,
    under_way: usize,
    /// The server is stopping, and only finishes the gangs that it has begun.
    closing: bool,
}

impl Binder {
    pub fn is_full(&self) -> bool {
        self.under_way >= WINDOW
    }
}

impl Controller {
    /// True once no binding is under way. No more are sent.
    pub fn close(&mut self) -> bool {
        self.binder.closing = true;
        self.binder.under_way == 0
    }

    /// Drops the seats that lead nowhere, and lines the gang up if it has some to bind.
    pub(super) fn review_seats(&mut self, key: &GangKey) {
        let seated =
            self.members(key).filter(|entry| entry.seat.is_some()).map(|entry| entry.pod.key.clone()).collect_vec();
        let mut reminders = Vec::new();
        for pod in &seated {
            let seat = self.cluster.pod_mut(pod).and_then(|entry| entry.seat.as_mut()).expect("just listed");
            seat.in_doubt_until.take_if(|until| *until <= self.now);
            reminders.extend(seat.in_doubt_until);
            let entry = self.cluster.pod(pod).expect("just listed");
            if let Some(why) = self.volumes_failed(entry) {
                self.fail(pod, Some(why.into()));
                self.unseat(pod);
            } else if !entry.is_committed() && entry.host().is_some_and(|node| self.cluster.node(node).is_none()) {
                self.unseat(pod);
            }
        }
        let prepared = self.members(key).filter(|entry| matches!(entry.stage(), Some(Stage::Prepared(_))));
        reminders.extend(prepared.map(|_| self.now + WRITE_SHOWS_IN).take(1));
        reminders.extend(self.members(key).filter_map(|entry| entry.rests_until).filter(|until| *until > self.now));
        reminders.into_iter().min().into_iter().for_each(|at| self.remind(key, Due::Review, at));
        if seated.is_empty() {
            return;
        }
        let roll = self.roll(key);
        let alive = || roll.members.iter().filter(|entry| entry.is_alive());
        let is_enough = roll.is_whole_with(roll.seated);
        let is_refused = alive().any(|entry| entry.seat.is_some() && entry.refusal.is_some() && entry.rests(self.now));
        if !alive().any(|entry| entry.is_committed()) && (!is_enough || is_refused || roll.fault.is_some()) {
            return seated.iter().for_each(|pod| self.unseat(pod));
        }
        self.gangs.get_mut(key).expect("it has members").is_complete = is_enough;
        self.binder.ready.push(key);
    }

    pub(super) fn unseat(&mut self, pod: &Key) {
        if self.cluster.pod(pod).is_some_and(|entry| entry.seat.is_some() && !entry.is_committed()) {
            self.cluster.amend(pod, None);
            self.refresh.neighbours_changed = true;
        }
    }

    fn volumes_failed(&self, entry: &Entry) -> Option<String> {
        let seat = entry.seat.as_ref()?;
        let Stage::Prepared(at) = seat.stage else { return None };
        let unbound = |claim: &Key| self.cluster.storage.claims.get(claim).filter(|claim| !claim.is_bound);
        let failed = seat.volumes.iter().find(|choice| {
            unbound(&choice.claim).is_some_and(|claim| {
                let is_given_up = choice.volume.is_none() && claim.selected_node.as_ref() != Some(&seat.node);
                self.now >= at + if is_given_up { WRITE_SHOWS_IN } else { VOLUMES_COME_IN }
            })
        })?;
        Some(format!("its claim `{}` got no volume on `{}`", failed.claim.name, seat.node))
    }

    /// Takes one gang as far as it can go. False if none is in line, or none may go now.
    pub(super) fn bind_next(&mut self) -> bool {
        let is_blind = self.blind.contains(&Kind::Pod) || self.blind.contains(&Kind::Node);
        if self.binder.is_full() || self.binder.closing || is_blind {
            return false;
        }
        let Some(key) = self.binder.ready.pop() else { return false };
        if !self.gangs.get(&key).is_some_and(|gang| gang.is_complete) {
            return true;
        }
        if self.awaits_victims(&key) {
            self.remind(&key, Due::Review, self.now + Duration::from_millis(250));
            return true;
        }
        let is_unsent =
            |entry: &&Entry| entry.is_pending() && entry.stage().is_some_and(|stage| stage != Stage::Binding);
        let mut pods = self.members(&key).filter(is_unsent).map(|entry| entry.pod.key.clone()).collect_vec();
        let unfit = pods.iter().filter(|pod| !self.still_fits(pod)).cloned().collect_vec();
        if !unfit.is_empty() {
            for pod in &unfit {
                // One that may be bound already keeps its seat, and is looked at again when that is known.
                self.unseat(pod);
                if self.cluster.pod(pod).is_some_and(|entry| entry.seat.is_none()) {
                    self.stale.push(&key);
                } else {
                    self.remind(&key, Due::Review, self.now + Duration::from_secs(1));
                }
            }
            return true;
        }
        let lacking = pods.iter().filter(|pod| !self.has_volumes(pod)).count();
        if lacking > 0 {
            return true;
        }
        let is_begun = self.members(&key).any(|entry| entry.is_alive() && entry.is_bound());
        // Where a binding has failed before, the others wait to see it succeed.
        if !is_begun && self.members(&key).any(|entry| entry.seat.is_some() && entry.failures > 0) {
            pods.retain(|pod| self.cluster.pod(pod).is_some_and(|entry| entry.failures > 0));
        }
        for pod in pods {
            let entry = self.cluster.pod_mut(&pod).expect("just listed");
            if !entry.rests(self.now)
                && let Some(seat) = &mut entry.seat
            {
                seat.stage = Stage::Binding;
                self.actions.push(Action::Bind { pod: (&entry.pod).into(), node: seat.node.clone() });
                self.binder.under_way += 1;
            }
        }
        self.gangs.get_mut(&key).expect("just found").begun |= !is_begun;
        true
    }

    /// The last look. Affinity and spread held when the seat was given, and later pods have built on that.
    fn still_fits(&mut self, pod: &Key) -> bool {
        let Some(seat) = self.cluster.amend(pod, None) else { return false };
        let minded = |cause| !matches!(cause, Cause::PodAffinity | Cause::Spread);
        let fits = self.cluster.pod(pod).is_some_and(|entry| self.cluster.admits(&entry.pod, &seat.node, minded));
        self.cluster.amend(pod, Some(seat));
        fits
    }

    /// If not, it sees to it.
    fn has_volumes(&mut self, pod: &Key) -> bool {
        let (entry, storage) = (self.cluster.pod(pod).expect("it has a seat"), &self.cluster.storage);
        let seat = entry.seat.as_ref().expect("it has a seat");
        if self.cluster.unbound_claims(&entry.pod).next().is_none() {
            return true;
        }
        if seat.stage == Stage::Ready && !entry.rests(self.now) {
            let claims = seat.volumes.iter().filter_map(|choice| {
                let claim = storage.claims.get(&choice.claim).filter(|claim| !claim.is_bound)?;
                let version = match &choice.volume {
                    Some(volume) => &storage.volumes.get(volume).filter(|volume| volume.claim.is_none())?.version,
                    None => &Some(claim).filter(|claim| claim.selected_node.is_none())?.version,
                };
                let (claim_uid, volume) = (claim.uid.clone(), choice.volume.clone());
                Some(Preparation { claim: choice.claim.clone(), claim_uid, volume, version: version.clone() })
            });
            self.actions.push(Action::Prepare {
                pod: (&entry.pod).into(),
                node: seat.node.clone(),
                claims: claims.collect(),
            });
            self.set_stage(pod, Stage::Preparing);
        }
        false
    }

    fn set_stage(&mut self, pod: &Key, stage: Stage) {
        self.cluster.pod_mut(pod).and_then(|entry| entry.seat.as_mut()).into_iter().for_each(|seat| seat.stage = stage);
    }

    /// Marks the pod's gang, if the pod is still at `stage`.
    fn answered(&mut self, pod: &PodRef, stage: Stage, answer: &Answer) -> bool {
        let entry = self.cluster.pod(&pod.key).filter(|entry| entry.pod.uid == pod.uid && entry.stage() == Some(stage));
        let Some(entry) = entry else { return false };
        match (entry.pod.gang.clone(), entry.failures) {
            (gang, 0) if stage == Stage::Binding && *answer == Answer::Done => self.review_soon(&gang),
            (gang, _) => self.stale.push(&gang),
        }
        true
    }

    pub(super) fn note_preparation(&mut self, pod: &PodRef, answer: Answer) {
        if !self.answered(pod, Stage::Preparing, &answer) {
            return;
        }
        self.set_stage(&pod.key, if answer == Answer::Done { Stage::Prepared(self.now) } else { Stage::Ready });
        match answer {
            Answer::Done => {}
            Answer::Refused(409 | 429, _) | Answer::Unknown(_) => self.fail(&pod.key, None),
            Answer::Refused(_, why) => {
                self.fail(&pod.key, Some(arcstr::format!("its volumes could not be chosen: {why}")))
            }
        }
    }

    pub(super) fn note_binding(&mut self, pod: &PodRef, answer: Answer) {
        self.binder.under_way -= 1;
        if !self.answered(pod, Stage::Binding, &answer) {
            return;
        }
        let entry = self.cluster.pod_mut(&pod.key).expect("just found");
        let seat = entry.seat.as_mut().expect("just found");
        seat.stage = if answer == Answer::Done { Stage::Bound } else { Stage::Ready };
        // A conflict or a missing pod means that the watch has news.
        if matches!(answer, Answer::Unknown(_) | Answer::Refused(404 | 409, _)) {
            seat.in_doubt_until = Some(self.now + DOUBT_LASTS);
        }
        let why = match answer {
            Answer::Done => return,
            Answer::Refused(404 | 409 | 429, why) | Answer::Unknown(why) => Some(why).filter(|_| entry.failures >= 3),
            Answer::Refused(_, why) => Some(why),
        };
        if let Some(why) = why.as_ref().filter(|_| entry.refusal.is_none()) {
            tracing::warn!("pod `{}` could not be bound to `{}`: {why}", pod.key, seat.node);
        }
        self.fail(&pod.key, why.map(|why| arcstr::format!("the API server did not take its binding: {why}")));
    }

    fn fail(&mut self, pod: &Key, why: Option<Name>) {
        let Some(entry) = self.cluster.pod_mut(pod) else { return };
        let rest = Duration::from_millis(250) * (1 << entry.failures.min(8));
        (entry.failures, entry.rests_until) = (entry.failures + 1, Some(self.now + rest.min(LONGEST_REST)));
        entry.refusal = why.or(entry.refusal.take());
    }
}
