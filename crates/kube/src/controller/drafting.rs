//! Reviews a gang that has changed, and drafts the group that mirrors it.

use std::{
    mem::take,
    time::{Duration, Instant},
};

use hashbrown::HashSet;
use itertools::Itertools;
use jiff::Timestamp;
use stook_core::{Bundles, GroupSpec, Labels, Layout, Mirror, Name, Selector, Shape, limits};

use super::{
    Controller, Due, Progress,
    gang::Cause,
    roll::{Roll, Wanted},
};
use crate::{
    cluster::{Entry, Stage},
    objects::{GangKey, Key, Pod, Source},
    rules::Bond,
};

const LONGEST_REST: Duration = Duration::from_secs(10);

/// The gangs that wait on fences which may have moved.
#[derive(Default)]
pub(super) struct Refresh {
    pub nodes_changed: bool,
    /// Pods, namespaces or storage have changed.
    pub neighbours_changed: bool,
    waiting: HashSet<GangKey>,
    /// Those of them that more than the nodes concern.
    entangled: HashSet<GangKey>,
    /// It takes a small part of the time, however many wait.
    rests_until: Option<Instant>,
}

impl Refresh {
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let has_work =
            self.nodes_changed && !self.waiting.is_empty() || self.neighbours_changed && !self.entangled.is_empty();
        has_work.then(|| self.rests_until.unwrap_or(now))
    }

    fn take_due(&mut self, now: Instant) -> impl Iterator<Item = &GangKey> {
        let is_rested = self.rests_until.is_none_or(|until| until <= now);
        let gangs = match [&mut self.nodes_changed, &mut self.neighbours_changed].map(|flag| is_rested && take(flag)) {
            [true, _] => Some(&self.waiting),
            [_, true] => Some(&self.entangled),
            _ => None,
        };
        gangs.into_iter().flatten()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}

/// What a gang asks of the scheduler. The group has no name yet.
pub(super) struct Draft {
    pub mirror: Mirror,
    /// The pods of its last bundles, which are to be placed.
    pub wanted: Vec<Key>,
    pub bond: Bond,
    pub is_batch: bool,
    pub cause: Option<Cause>,
}

impl Controller {
    /// Reviews the stale gangs, and those whose fences may have moved.
    pub(super) fn review_all(&mut self) {
        let refreshed = self.refresh.take_due(self.now).inspect(|key| self.stale.push(key)).count();
        let mut turn = true;
        while let Some(key) = self.stale.pop().or_else(|| take(&mut turn).then(|| self.missed.pop())?) {
            self.review(&key);
        }
        if refreshed > 0 {
            let rest = (Duration::from_millis(2) * refreshed as u32).max(self.now.elapsed() * 4);
            self.refresh.rests_until = Some(Instant::now() + rest.min(LONGEST_REST));
        }
    }

    pub(super) fn review(&mut self, key: &GangKey) {
        self.note_status_due(key);
        let Some(gang) = self.gangs.get_mut(key) else { return };
        if gang.group.is_none() && !self.exchange.restored.is_empty() {
            gang.group = self.exchange.restored.remove(&(key.key.namespace.clone(), key.to_string().into()));
        }
        self.take_placement(key);
        self.review_seats(key);
        self.review_running(key);

        let mut draft = self.draft(key);
        self.offer_to(&draft.wanted);
        let (selectors, is_passing) = self.selectors(key, &draft.wanted, draft.bond);
        let pods = self.pods_at(&draft.wanted);
        pods.iter().zip(selectors).for_each(|(pod, selector)| add(&mut draft.mirror.spec.bundles, pod, selector));

        let prepares = self.members(key).any(|entry| matches!(entry.stage(), Some(Stage::Prepared(_))));
        let waits = !pods.is_empty() || draft.cause.is_some() || prepares;
        let is_entangled = (is_passing || prepares || draft.bond == Bond::Untold)
            || matches!(draft.cause, Some(Cause::Fault(_)))
            || pods.iter().any(|pod| pod.needs.minds_neighbours() || !pod.needs.claims.is_empty());
        for (set, is_in) in [(&mut self.refresh.waiting, waits), (&mut self.refresh.entangled, is_entangled)] {
            _ = if is_in { set.insert(key.clone()) } else { set.remove(key) };
        }
        self.gangs.get_mut(key).expect("just found").draft = Some(draft.into());
        self.exchange.drafted.push(key);
    }

    /// The pods that are to be placed, or else why those that wait are not.
    fn next_pods<'a>(&self, key: &GangKey, roll: &Roll<'a>) -> Result<Wanted<'a>, Cause> {
        let wanted = self.wanted(key, roll)?;
        if self.progress < Progress::Queueing && roll.bound == 0 && !wanted.pods.is_empty() {
            Err(Cause::Brief("the server has just started"))
        } else if self.missed.contains(key) && !wanted.pods.is_empty() {
            Err(Cause::Brief("other pods with the same rules are being placed"))
        } else if self.gangs[key].attempts.rests_until(self.now).is_some() && !wanted.pods.is_empty() {
            Err(Cause::Fault("no placement was found that keeps the rules between its pods".into()))
        } else {
            Ok(wanted)
        }
    }

    /// The bundles of the wanted pods are not in it yet.
    fn draft(&mut self, key: &GangKey) -> Draft {
        let (roll, gang) = (self.roll(key), &self.gangs[key]);
        let (Wanted { pods: mut wanted, extends, is_batch }, cause) =
            self.next_pods(key, &roll).map_or_else(|cause| (Wanted::default(), Some(cause)), |wanted| (wanted, None));
        let (members, most) = (roll.members.iter().copied(), limits::BUNDLES_PER_GROUP as usize);
        let is_housed = |entry: &&Entry| entry.host().is_some_and(|node| self.cluster.node(node).is_some());
        let seated = members.clone().filter(is_housed).take(most).collect_vec();
        wanted.truncate(most - seated.len());
        // While its pods are only being made, a gang is not worth a record.
        let is_shown = seated.is_empty() && cause.is_some() && (gang.group.is_some() || gang.is_explained);
        let held_back = members.filter(|entry| is_shown && entry.is_pending()).take(most).collect_vec();

        let mut layout = Layout {
            within: roll.terms.within.clone(),
            prefer_within: roll.terms.prefer_within.iter().flatten().take(limits::TOPOLOGY_LEVELS).cloned().collect(),
            ..Layout::default()
        };
        let [new, settled, held_back] =
            [&wanted, &seated, &held_back].map(|entries| entries.iter().map(|entry| &entry.pod).collect_vec());
        let bond = self.cluster.bond(&new, &settled, &mut layout);
        let mut bundles = Bundles::default();
        settled.iter().chain(&held_back).for_each(|pod| add(&mut bundles, pod, Selector::default()));
        let all = || settled.iter().chain(&held_back).chain(&new).copied();
        let leaving = self.leaving_priority(key, &roll).filter(|_| new.is_empty());
        let spec = GroupSpec {
            namespace: key.key.namespace.clone(),
            labels: labels(key, all()),
            layout,
            priority: roll.priority,
            preemptible: leaving.is_some() || self.is_preemptible(key, &roll),
            max_runtime: roll.terms.max_runtime,
            ..GroupSpec::new(bundles)
        };
        let since = |time: Option<Timestamp>| {
            time.and_then(|time| Timestamp::now().duration_since(time).try_into().ok()).unwrap_or_default()
        };
        let mirror = Mirror {
            key: key.to_string().into(),
            spec,
            nodes: seated.iter().filter_map(|entry| entry.host().cloned()).collect(),
            extends,
            may_evict: !is_batch && roll.may_preempt && new.iter().all(|pod| pod.may_preempt),
            leaving,
            held_back: cause.as_ref().map(Cause::words).unwrap_or_default(),
            age: since(all().map(|pod| pod.created_at).max().filter(|_| self.progress < Progress::Running)),
            run_time: since(
                settled.iter().filter_map(|pod| pod.bound_at.or(pod.node.as_ref().map(|_| pod.created_at))).min(),
            ),
        };
        let wanted = new.iter().map(|pod| pod.key.clone()).collect();
        let review_at = gang.attempts.rests_until(self.now).or(roll.goes_ahead_in.map(|left| self.now + left));
        let priority = (!roll.members.is_empty()).then_some(roll.priority);
        priority.into_iter().for_each(|priority| self.note_priority(key, priority));
        review_at.into_iter().for_each(|at| self.remind(key, Due::Review, at));
        Draft { mirror, wanted, bond, is_batch, cause }
    }
}

fn add(bundles: &mut Bundles, pod: &Pod, selector: Selector) {
    let shape = Shape { resources: pod.needs.resources.clone(), selector };
    bundles.push(shape, 1).expect("no more pods are taken than a group can have");
}

/// They name a gang's pods in the order of its bundles, and any other scheduler that placed them.
fn labels<'a>(key: &GangKey, pods: impl Iterator<Item = &'a Pod>) -> Labels {
    if key.source == Source::Pod {
        return Labels::default();
    }
    let (mut pods, mut text) = (pods.peekable(), String::new());
    let scheduler: Option<Name> =
        pods.peek().filter(|_| key.source == Source::Foreign).map(|pod| pod.scheduler.clone());
    while text.len() < 200
        && let Some(pod) = pods.next()
    {
        text = format!("{text} {}", pod.key.name);
    }
    let more = Some(pods.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more")).unwrap_or_default();
    let names = ("pods", format!("{}{more}", text.trim_start()));
    Labels::parse([names].into_iter().chain(scheduler.map(|name| ("scheduler", name.to_string())))).unwrap_or_default()
}
