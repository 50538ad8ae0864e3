//! A pod, with what stook has done about it.

use std::time::Instant;

use stook_core::Name;

use super::Choice;
use crate::objects::Pod;

pub struct Entry {
    pub pod: Pod,
    /// Whether it is in a gang. The pods that are not are the outside use of their nodes.
    pub is_mirrored: bool,
    /// Only until the pod is seen to be bound.
    pub seat: Option<Seat>,
    /// Why the API server last refused to bind it.
    pub refusal: Option<Name>,
    pub failures: u32,
    /// Nothing is sent for it before then.
    pub rests_until: Option<Instant>,
    /// Its eviction has begun.
    pub doomed: bool,
    /// It never fits, so the other members that wait go first.
    pub passed_over: bool,
    /// Its gang has succeeded whole, so further pods of that name are another run.
    pub is_past: bool,
    /// The message that is to be written next.
    pub note: Option<Name>,
}

/// The room that is kept for a pod until it is bound.
#[derive(Debug, Clone)]
pub struct Seat {
    pub node: Name,
    pub volumes: Vec<Choice>,
    pub stage: Stage,
    /// A binding that got no clear answer may take effect until then.
    pub in_doubt_until: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Ready,
    /// Its claims are being pointed at the node.
    Preparing,
    /// They were, at this time.
    Prepared(Instant),
    Binding,
    Bound,
}

impl Entry {
    pub(super) fn new(pod: Pod, is_mirrored: bool) -> Self {
        let (seat, refusal, rests_until, note) = (None, None, None, None);
        let (doomed, passed_over, is_past) = (false, false, false);
        Self { pod, is_mirrored, seat, refusal, failures: 0, rests_until, doomed, passed_over, is_past, note }
    }

    pub(super) fn follow(&mut self, pod: Pod) {
        // Nothing can bind a pod that is being deleted.
        if pod.node.is_some() || pod.deadline.is_some() || pod.is_finished() {
            (self.seat, self.refusal, self.rests_until, self.note) = (None, None, None, None);
        }
        self.pod = pod;
    }

    /// Whether `now` shows no more than that the pod has been bound where it was sent, or has started there.
    pub fn is_only_further_along(&self, now: &Pod) -> bool {
        let before = &self.pod;
        (now.node.is_some() && self.host() == now.node.as_ref() && !now.is_finished())
            && (before.deadline, &before.gang, &before.terms) == (now.deadline, &now.gang, &now.terms)
            && (&before.needs, &before.labels) == (&now.needs, &now.labels)
    }

    /// Where it takes room.
    pub fn host(&self) -> Option<&Name> {
        self.pod.node.as_ref().or(self.seat.as_ref().map(|seat| &seat.node)).filter(|_| !self.pod.is_finished())
    }

    pub fn is_bound(&self) -> bool {
        self.pod.node.is_some() || self.stage() == Some(Stage::Bound)
    }

    /// Whether it is or may yet be bound, whatever stook does.
    pub fn is_committed(&self) -> bool {
        self.is_bound()
            || self.seat.as_ref().is_some_and(|seat| seat.stage == Stage::Binding || seat.in_doubt_until.is_some())
    }

    pub fn stage(&self) -> Option<Stage> {
        self.seat.as_ref().map(|seat| seat.stage)
    }

    /// Neither ended nor on its way out.
    pub fn is_alive(&self) -> bool {
        !self.pod.is_finished() && self.pod.deadline.is_none() && !self.doomed
    }

    /// Whether it is stook's to find a node for, or to finish binding.
    pub fn is_pending(&self) -> bool {
        self.is_alive() && !self.is_bound() && !self.pod.gated
    }

    /// Whether it still takes room, though stook has begun to evict it or its gang.
    pub fn is_being_evicted(&self) -> bool {
        (self.doomed || self.pod.marked_for_eviction) && self.host().is_some()
    }

    pub fn rests(&self, now: Instant) -> bool {
        self.rests_until.is_some_and(|until| until > now)
    }
}
