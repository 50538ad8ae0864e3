//! Evicts whole gangs: for a preemptor, at their time limit, or because they cannot be made whole.

use std::{sync::Arc, time::Duration};

use hashbrown::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use stook_core::{Group, Name, Span};

use super::{Action, Controller, Due, Eviction, PodRef, roll::Roll};
use crate::{
    cluster::Entry,
    objects::{GangKey, Source},
};

/// A gang that is half bound for this long, with no further pod bound, is evicted.
const TORN_FOR: Duration = Duration::from_secs(20);
/// How long after a refused eviction a gang is left alone.
const SHIELD: Duration = Duration::from_secs(30);
/// Nobody waits for a pod that is this late in leaving.
const OVERDUE: Duration = Duration::from_secs(60);

/// How many pods have been counted against each disruption budget, by its namespace and name.
type Spent<'a> = HashMap<(&'a Name, &'a Name), usize>;

/// The scheduler has given notice to `victims`, and keeps their room for `taker`.
pub(super) struct Promise {
    pub taker: Arc<Group>,
    /// If the taker mirrors one: its gang, and the nodes that its pods would get.
    pub gang: Option<(GangKey, Vec<Name>)>,
    pub victims: Vec<GangKey>,
}

impl Controller {
    /// If all its pods are leaving anyway: a priority so low that preemptors wait for them before anyone is stopped.
    pub(super) fn leaving_priority(&self, key: &GangKey, roll: &Roll<'_>) -> Option<i32> {
        let (lowest, highest) = self.priorities;
        let is_wanted = highest > roll.priority || roll.members.iter().any(|entry| entry.is_being_evicted());
        let is_leaving = roll.seated == 0 && roll.members.iter().any(|entry| entry.host().is_some());
        (is_leaving && is_wanted && !self.is_overdue(key, roll)).then(|| lowest.min(roll.priority).saturating_sub(1))
    }

    pub(super) fn is_preemptible(&self, key: &GangKey, roll: &Roll<'_>) -> bool {
        let (priority, (_, highest)) = (roll.priority, self.priorities);
        let is_shielded = self.gangs[key].shielded_until.is_some_and(|until| until > self.now);
        let is_worthwhile = key.source != Source::Foreign
            || priority < highest && !roll.members.iter().any(|entry| self.would_return(entry));
        let allowed = self.spend_budgets(roll.members.iter().copied(), &mut Spent::new());
        roll.terms.preemptible != Some(false) && !is_shielded && is_worthwhile && allowed && !self.is_overdue(key, roll)
    }

    /// Another scheduler knows of no promise, and would put the pod's replacement in the room that it leaves.
    fn would_return(&self, entry: &Entry) -> bool {
        let node = entry.host().and_then(|node| self.cluster.node(node));
        !entry.pod.owner.is_empty() && node.is_none_or(|node| entry.pod.needs.nodes.tolerates_all(&node.taints))
    }

    /// The standing of some gangs goes by the range of all priorities.
    pub(super) fn note_priority(&mut self, key: &GangKey, priority: i32) {
        let (lowest, highest) = self.priorities;
        let own = if key.source == Source::Foreign { i32::MIN } else { priority };
        self.priorities = (lowest.min(priority), highest.max(own));
        if self.priorities != (lowest, highest) {
            let is_concerned =
                |entry: &&Entry| entry.pod.deadline.is_some() || entry.pod.gang.source == Source::Foreign;
            let concerned = self.cluster.pods().filter(|entry| entry.is_mirrored).filter(is_concerned);
            concerned.for_each(|entry| self.stale.push(&entry.pod.gang));
        }
    }

    fn overdue_in(&self, key: &GangKey, roll: &Roll<'_>) -> Option<Duration> {
        let lingering = || roll.members.iter().filter(|entry| entry.host().is_some());
        let deadline = lingering().filter_map(|entry| entry.pod.deadline).min();
        let deleted = deadline.map(|deadline| {
            let left = Timestamp::now().duration_until(deadline).as_secs_f64() + OVERDUE.as_secs_f64();
            Duration::from_secs_f64(left.clamp(0.0, 1e9))
        });
        let refused = self.gangs[key]
            .evicted_since
            .filter(|_| lingering().any(|entry| entry.doomed && entry.pod.deadline.is_none()));
        deleted.into_iter().chain(refused.map(|since| (since + OVERDUE).saturating_duration_since(self.now))).min()
    }

    fn is_overdue(&self, key: &GangKey, roll: &Roll<'_>) -> bool {
        self.overdue_in(key, roll).is_some_and(|left| left.is_zero())
    }

    pub(super) fn is_being_evicted(&self, key: &GangKey, roll: &Roll<'_>) -> bool {
        roll.members.iter().any(|entry| entry.is_being_evicted()) && !self.is_overdue(key, roll)
    }

    /// Whether the disruption budgets allow for the eviction of these pods too.
    fn spend_budgets<'a>(&'a self, pods: impl Iterator<Item = &'a Entry>, spent: &mut Spent<'a>) -> bool {
        pods.filter(|entry| entry.is_alive() && entry.is_committed()).all(|entry| {
            let namespace = &entry.pod.key.namespace;
            let budgets = self.cluster.budgets.get(namespace).into_iter().flatten();
            let mut own =
                budgets.filter(|(_, budget)| budget.selector.iter().any(|any| any.matches(&entry.pod.labels)));
            own.all(|(name, budget)| {
                let count = spent.entry((namespace, name)).or_default();
                *count += 1;
                *count <= budget.allowed
            })
        })
    }

    /// Takes a last look at both sides, as nobody may be stopped for nothing.
    pub(super) fn evict_for(&mut self, Promise { taker, gang, mut victims }: Promise) {
        victims.retain(|victim| self.gangs.contains_key(victim));
        let is_running =
            |victim: &&GangKey| self.members(victim).any(|entry| entry.is_alive() && entry.host().is_some());
        let running = victims.iter().filter(is_running).cloned().collect_vec();
        let is_protected = |victim: &&GangKey| {
            let roll = self.roll(victim);
            // The other scheduler would answer a guarantee's eviction with one of its own.
            !self.is_preemptible(victim, &roll) || victim.source == Source::Foreign && roll.priority >= taker.priority
        };
        if let Some(protected) = running.iter().find(is_protected) {
            return self.shield(protected);
        }
        if let Some((key, nodes)) = gang.as_ref().filter(|_| !running.is_empty())
            && !self.would_start(key, nodes, &victims)
        {
            self.stale.push(key);
            self.exchange.preemptors.insert(taker.id);
            return;
        }
        let is_own = victims.iter().all(|victim| victim.key.namespace == taker.spec.namespace);
        let words = if is_own { format!("`{}`", taker.name()) } else { "another namespace's work".into() };
        self.evict(running.clone(), format!("Evicted to make room for {words}."));
        for victim in &running {
            let evicted = self.gangs.get_mut(victim).filter(|gang| gang.evicted_since.is_some());
            evicted.into_iter().for_each(|gang| _ = gang.evicted_for.get_or_insert(taker.name()));
        }
        let with_nodes = |victim: &GangKey| {
            (victim.clone(), self.members(victim).filter_map(|entry| entry.host().cloned()).collect())
        };
        let awaited = victims.iter().map(with_nodes).collect_vec();
        if let Some(gang) = gang.and_then(|(key, _)| self.gangs.get_mut(&key)) {
            gang.victims.extend(awaited);
        }
    }

    /// Whether the gang has room of a victim's, of which some pod is still there.
    pub(super) fn awaits_victims(&self, key: &GangKey) -> bool {
        self.gangs[key].victims.iter().any(|(victim, nodes)| {
            self.gangs.contains_key(victim)
                && self.members(key).any(|entry| entry.seat.as_ref().is_some_and(|seat| nodes.contains(&seat.node)))
                && self.is_being_evicted(victim, &self.roll(victim))
        })
    }

    /// Ends a gang that must not run on as it is.
    pub(super) fn review_running(&mut self, key: &GangKey) {
        let (roll, gang, name) = (self.roll(key), &self.gangs[key], &key.key.name);
        let bound = || roll.members.iter().filter(|entry| entry.is_alive() && entry.is_bound());
        let (count, is_whole) = (roll.bound, roll.is_whole_with(roll.bound));
        // A pod that is younger than the bindings replaces one that ran.
        let bound_at = bound().map(|entry| entry.pod.bound_at.unwrap_or(Timestamp::MAX)).max();
        let was_left_out = |entry: &&Entry| entry.is_pending() && Some(entry.pod.created_at) <= bound_at;
        let is_torn = count > 0
            && !(is_whole || gang.was_whole || roll.fault.is_some())
            && (gang.begun || roll.members.iter().any(was_left_out))
            && self.blind.is_empty();
        let torn = is_torn.then(|| gang.torn.filter(|(_, then)| *then >= count).unwrap_or((self.now, count)));
        let ends_in = gang.group.as_deref().and_then(Group::known_end).filter(|_| count > 0);
        let ends_in = ends_in.map(|end| end.since(self.exchange.time_at(self.now)));

        let why = if bound().any(|entry| entry.pod.marked_for_eviction) {
            Some(format!("Evicted with the rest of gang `{name}`."))
        } else if torn.is_some_and(|(since, _)| since + TORN_FOR <= self.now) {
            Some(format!("Evicted, as only {count} of the {} pods of gang `{name}` could be bound.", roll.size))
        } else {
            let limit = roll.terms.max_runtime.filter(|_| ends_in.is_some_and(|left| left.is_zero()));
            limit.map(|limit| format!("Evicted at the end of its stook/max-runtime, {}.", Span(limit)))
        };
        let later = [ends_in, self.overdue_in(key, &roll)].into_iter().flatten().map(|left| self.now + left);
        let times = later.chain(torn.map(|(since, _)| since + TORN_FOR)).chain(gang.shielded_until);
        let review_at = times.filter(|at| *at > self.now).min();
        let (is_shielded, was_whole) = (gang.shielded_until.is_some_and(|until| until > self.now), gang.was_whole);
        let is_under_way = roll.members.iter().any(|entry| entry.is_alive() && entry.is_committed());
        // A controller may make further pods for the same run, and shows that by its uid.
        let past = roll.members.iter().filter(|entry| entry.pod.owner.is_empty()).map(|entry| entry.pod.key.clone());
        let past = if roll.is_spent() { past.collect_vec() } else { Vec::new() };

        past.iter().for_each(|pod| self.cluster.pod_mut(pod).into_iter().for_each(|entry| entry.is_past = true));
        let gang = self.gangs.get_mut(key).expect("just read");
        (gang.torn, gang.was_whole) = (torn, count > 0 && (is_whole || was_whole));
        gang.begun &= is_under_way;
        review_at.into_iter().for_each(|at| self.remind(key, Due::Review, at));
        why.into_iter().filter(|_| !is_shielded).for_each(|why| self.evict(vec![key.clone()], why));
    }

    fn evict(&mut self, victims: Vec<GangKey>, why: String) {
        let mut spent = Spent::new();
        if let Some(protected) = victims.iter().find(|key| !self.spend_budgets(self.members(key), &mut spent)) {
            drop(spent);
            return self.shield(protected);
        }
        drop(spent);
        let mut gangs = Vec::new();
        for key in victims {
            let alive = self.members(&key).filter(|entry| entry.is_alive() && entry.host().is_some());
            let mut pods = alive.map(|entry| PodRef::from(&entry.pod)).collect_vec();
            if pods.is_empty() {
                continue;
            }
            pods.retain(|pod| {
                self.unseat(&pod.key);
                let entry = self.cluster.pod_mut(&pod.key).expect("just listed");
                entry.doomed = entry.is_committed();
                entry.doomed
            });
            self.stale.push(&key);
            if !pods.is_empty() {
                self.gangs.get_mut(&key).expect("it has members").evicted_since = Some(self.now);
                gangs.push((key, pods));
            }
        }
        if !gangs.is_empty() {
            self.actions.push(Action::Evict(Eviction { gangs, why }));
        }
    }

    fn shield(&mut self, key: &GangKey) {
        self.gangs.get_mut(key).into_iter().for_each(|gang| gang.shielded_until = Some(self.now + SHIELD));
        self.stale.push(key);
    }

    pub(super) fn note_refused_eviction(&mut self, eviction: &Eviction, by: &PodRef, why: &str) {
        tracing::warn!("pod `{}` cannot be evicted, so no pod was: {why}", by.key);
        for (key, pods) in &eviction.gangs {
            for pod in pods {
                let entry = self.cluster.pod_mut(&pod.key).filter(|entry| entry.pod.uid == pod.uid);
                entry.into_iter().for_each(|entry| entry.doomed = false);
            }
            self.gangs.get_mut(key).into_iter().for_each(|gang| (gang.evicted_since, gang.evicted_for) = (None, None));
            if pods.contains(by) { self.shield(key) } else { self.stale.push(key) }
        }
    }
}
