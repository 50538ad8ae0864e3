//! All that is done for gangs on the engine's thread: the drafts go in, and the scheduler's decisions come out.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::HashMap;
use stook_core::{Explanation, Group, GroupId, GroupRef, Name, Scheduler, Time, check_group_name};

use super::{
    Controller, Due, Line, Progress,
    drafting::Draft,
    evicting::Promise,
    gang::{Cause, Request},
};
use crate::objects::{GangKey, Source, is_mirrored};

/// A step holds the engine for about this long at most.
const SLICE: Duration = Duration::from_millis(2);
const GROUPS_AT_A_TIME: usize = 64;
/// A gang may yet be placed in the scheduler's pass over its queue, so it is explained after that, or after this long.
const PASS_LASTS: Duration = Duration::from_secs(2);
/// A group that the scheduler has refused is offered again after this long.
const REFUSAL_LASTS: Duration = Duration::from_secs(5);

/// What passes between `think` and `step`.
#[derive(Default)]
pub(super) struct Exchange {
    /// The gangs that have a draft, and those that are to be explained.
    pub drafted: Line<GangKey>,
    pub unexplained: Line<GangKey>,
    /// The groups whose victims have notice.
    pub preemptors: BTreeSet<GroupId>,

    pub promises: Vec<Promise>,
    pub explanations: Vec<(GangKey, Option<Explanation>)>,
    /// The stored groups that no gang has claimed yet, by namespace and key.
    pub restored: HashMap<(Name, Name), Arc<Group>>,
    /// The scheduler's time at the last step.
    clock: Option<(Time, Instant)>,

    by_group: HashMap<GroupId, GangKey>,
    restored_to: Option<GroupId>,
    paused: bool,
    /// The last step left work undone.
    busy: bool,
}

impl Exchange {
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let has_work = self.busy || !self.promises.is_empty() || !self.explanations.is_empty();
        has_work.then_some(now).or((!self.unexplained.is_empty()).then_some(now + SLICE))
    }

    pub fn time_at(&self, now: Instant) -> Time {
        self.clock.map_or_else(Time::default, |(time, then)| time + now.saturating_duration_since(then))
    }
}

fn live(core: &Scheduler, id: GroupId) -> Option<Arc<Group>> {
    core.group(id).filter(|group| !group.state.is_removed()).cloned()
}

impl Controller {
    /// False while the scheduler is paused, and so another step must follow at once.
    pub fn step(&mut self, core: &mut Scheduler) -> bool {
        self.now = Instant::now();
        (self.exchange.clock, self.exchange.busy) = (Some((core.now(), self.now)), true);
        while self.exchange.busy && self.now.elapsed() < SLICE {
            self.exchange.busy = match self.progress {
                Progress::Restoring => self.read_stored(core),
                Progress::Restored => false,
                _ => self.tell_next(core) || self.fetch_next(core),
            };
        }
        !self.exchange.paused
    }

    /// False once it has read all.
    fn read_stored(&mut self, core: &Scheduler) -> bool {
        let mut last = None;
        for group in core.groups(self.exchange.restored_to).take(GROUPS_AT_A_TIME) {
            last = Some(group.id);
            if group.is_mirror() && !group.state.is_removed() {
                self.exchange.restored.insert((group.spec.namespace.clone(), group.request_id.clone()), group.clone());
            }
        }
        self.exchange.restored_to = last;
        if last.is_none() {
            let gone = core.known_nodes().filter(|node| is_mirrored(node) && self.cluster.node(node.name()).is_none());
            gone.for_each(|node| self.nodes.note_gone(node.name()));
            self.progress = Progress::Restored;
        }
        last.is_some()
    }

    /// Tells the scheduler of one change. False once it knows of all, and runs again.
    fn tell_next(&mut self, core: &mut Scheduler) -> bool {
        if !self.exchange.paused {
            let is_current =
                self.exchange.drafted.is_empty() && self.nodes.are_current() && self.namespaces.are_current();
            if is_current && self.cluster.touched.is_empty() && self.progress != Progress::Adopting {
                return false;
            }
            core.pause();
            self.exchange.paused = true;
        }
        if self.report_changed_nodes(core) || self.mirror_namespace(core) {
        } else if let Some(key) = self.exchange.drafted.pop() {
            self.mirror_gang(core, &key);
        } else if !self.exchange.restored.is_empty() {
            let unclaimed = self.exchange.restored.extract_if(|_, _| true).take(GROUPS_AT_A_TIME);
            unclaimed.for_each(|(_, group)| core.end_mirror(group.id, None));
        } else if !self.recount_nodes(core) {
            self.progress = match self.progress {
                Progress::Adopting => Progress::Finishing,
                Progress::Queueing => Progress::Running,
                other => other,
            };
            self.exchange.paused = false;
            core.resume();
        }
        true
    }

    fn mirror_gang(&mut self, core: &mut Scheduler, key: &GangKey) {
        let Some(gang) = self.gangs.get_mut(key) else { return };
        let Some(draft) = gang.draft.take() else { return };
        let Draft { mut mirror, wanted, bond, is_batch, mut cause } = *draft;
        let before = gang.group.as_ref().and_then(|group| live(core, group.id));
        if before.iter().zip(&gang.group).any(|(now, then)| now.seats != then.seats) {
            // It was placed while the draft was made.
            self.stale.push(key);
            return self.note_group(key, before);
        }
        let id = before.as_ref().map(|group| group.id);
        // An evicted gang's new pods are a new group.
        let was_evicted = mirror.nodes.is_empty() && gang.evicted_since.take().is_some();
        let evicted_for = gang.evicted_for.take_if(|_| was_evicted);
        if let Some(id) = id.filter(|_| was_evicted || mirror.spec.bundles.is_empty()) {
            core.end_mirror(id, evicted_for);
        }
        let mut group = None;
        if !mirror.spec.bundles.is_empty() {
            mirror.spec.name = before.map_or_else(|| free_name(core, key), |group| group.spec.name.clone());
            match core.mirror_group(id, mirror) {
                Ok(mirrored) => group = Some(mirrored),
                Err(refusal) => {
                    cause = Some(Cause::Fault(refusal.to_string()));
                    id.into_iter().for_each(|id| core.end_mirror(id, None));
                    self.remind(key, Due::Review, self.now + REFUSAL_LASTS);
                }
            }
        }
        let gang = self.gangs.get_mut(key).expect("just found");
        let spec = group.as_ref().filter(|_| !wanted.is_empty()).map(|group| group.spec.clone());
        (gang.request, gang.cause) = (spec.map(|spec| Arc::new(Request { spec, pods: wanted, bond, is_batch })), cause);
        let is_empty = gang.members.is_empty();
        self.note_group(key, group);
        if is_empty { self.forget(key) } else { self.plan_explanation(key) }
    }

    fn note_group(&mut self, key: &GangKey, group: Option<Arc<Group>>) {
        let (Some(gang), exchange) = (self.gangs.get_mut(key), &mut self.exchange) else { return };
        gang.group.iter().for_each(|before| _ = exchange.by_group.remove(&before.id));
        exchange.by_group.extend(group.as_ref().map(|group| (group.id, key.clone())));
        exchange.preemptors.extend(group.as_ref().and_then(|group| Some(group.notice.as_ref()?.for_group.id)));
        gang.group = group;
    }

    /// Fetches one decision or explanation. False if there is none.
    fn fetch_next(&mut self, core: &mut Scheduler) -> bool {
        if let Some(id) = core.next_mirror_news() {
            if let Some(key) = self.exchange.by_group.get(&id).cloned() {
                self.note_group(&key, live(core, id));
                self.stale.push(&key);
            }
        } else if self.progress == Progress::Finishing && !core.is_behind() && self.stale.is_empty() {
            self.progress = Progress::Finished;
        } else if let Some(id) = self.exchange.preemptors.pop_first() {
            let promise = self.promise_to(core, id);
            self.exchange.promises.extend(promise);
        } else if let Some(key) = self.exchange.unexplained.first().cloned() {
            let gang = self.gangs.get(&key);
            let is_recent = gang.and_then(|gang| gang.told.asked_at).is_some_and(|at| self.now < at + PASS_LASTS);
            if core.is_behind() && is_recent {
                return false;
            }
            let group = gang.filter(|gang| gang.request.is_some()).and_then(|gang| gang.group.as_ref());
            let explanation = group.and_then(|group| core.explain(group.id, Duration::from_secs(1)));
            self.exchange.unexplained.pop();
            self.exchange.explanations.push((key, explanation));
        } else {
            return false;
        }
        true
    }

    fn promise_to(&self, core: &Scheduler, id: GroupId) -> Option<Promise> {
        let gang_of = |id: GroupId| self.exchange.by_group.get(&id).cloned();
        Some(Promise {
            taker: core.group(id)?.clone(),
            gang: gang_of(id).zip(core.promised_nodes(id)),
            victims: core.victims_of(id).filter_map(gang_of).collect(),
        })
    }
}

/// The gang's own name, unless that looks like an id or another group has it.
fn free_name(core: &Scheduler, key: &GangKey) -> Name {
    let is_free = |name: &Name| {
        let reference = GroupRef::Name { namespace: Some(key.key.namespace.clone()), name: name.clone() };
        check_group_name(name).is_ok() && core.find_group(&reference).is_none_or(|twin| twin.state.is_removed())
    };
    let own = Some(key.key.name.clone()).filter(is_free);
    let kind = if key.source == Source::Pod { "pod" } else { "gang" };
    let marked = || Some(arcstr::format!("{kind}:{}", key.key.name)).filter(is_free);
    let unique = || Some(key.to_string().into()).filter(is_free);
    own.or_else(marked).or_else(unique).unwrap_or_default()
}
