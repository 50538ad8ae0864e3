//! Brings one gang and its group into agreement, in both directions.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use jiff::Timestamp;
use stook_core::{
    Bundles, Group, GroupRef, GroupSpec, Labels, Layout, Mirror, Name, Scheduler, Selector, Shape, check_group_name,
    limits,
};

use super::{
    Controller, Due, Progress,
    gang::{Cause, Request},
    roll::{LEADER_WAITS, Wanted, is_leader},
};
use crate::{
    cluster::{Seat, Stage},
    objects::{GangKey, Key, Source},
    rules::{self, Bond, Company, Fence},
};

/// So many placements in a row may break a rule before the gang takes a rest.
const MOST_MISSES: u32 = 5;
const REST: Duration = Duration::from_secs(5);
/// After this long, a gang whose rest has not fitted beside its pinned pods is placed afresh.
const PINS_LAST: Duration = Duration::from_secs(10);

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
    pub fn due_at(&self) -> Option<Instant> {
        self.rests_until.filter(|_| self.nodes_changed || self.neighbours_changed)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}

/// What a gang asks of the scheduler. The bundles of the `wanted` pods are not in it yet.
struct Draft {
    mirror: Mirror,
    wanted: Vec<Key>,
    bond: Bond,
    cause: Option<Cause>,
}

impl Controller {
    pub(super) fn begin_refresh(&mut self) {
        let refresh = &mut self.refresh;
        if refresh.rests_until.is_some_and(|until| until > self.now) {
            return;
        }
        let gangs = match (std::mem::take(&mut refresh.nodes_changed), std::mem::take(&mut refresh.neighbours_changed))
        {
            (true, _) => &refresh.waiting,
            (_, true) => &refresh.entangled,
            _ => return refresh.rests_until = None,
        };
        gangs.iter().for_each(|key| self.stale.push(key));
        refresh.rests_until = Some(self.now + Duration::from_millis(2) * gangs.len().min(5000) as u32);
    }

    pub(super) fn mirror_gang(&mut self, core: &mut Scheduler, key: &GangKey) {
        self.note_status_due(key);
        let Some(gang) = self.gangs.get_mut(key) else { return };
        if gang.group.is_none() && !self.restored.is_empty() {
            gang.group = self.restored.remove(&(key.key.namespace.clone(), key.to_string().into()));
        }
        let before = gang.group.and_then(|id| core.group(id)).filter(|group| !group.state.is_removed()).cloned();
        if let Some(group) = &before {
            self.take_placement(key, group);
            self.heed_notice(key, group);
        }
        self.review_seats(key);
        self.review_running(key, before.as_deref(), core);

        let Draft { mut mirror, wanted, bond, mut cause } = self.draft(key, before.as_deref(), core);
        let mut entangled = bond == Bond::Untold || matches!(cause, Some(Cause::Fault(_)));
        self.offer_ports(&wanted);
        for (pod, (selector, passing)) in wanted.iter().zip(self.selectors(key, &wanted, bond)) {
            let pod = &self.cluster.pod(pod).expect("just listed").pod;
            entangled |= passing || pod.needs.minds_neighbours() || !pod.needs.claims.is_empty();
            _ = mirror.spec.bundles.push(Shape { resources: pod.needs.resources.clone(), selector }, 1);
        }
        let id = before.as_ref().map(|group| group.id);
        // An evicted gang's new pods are a new group.
        let gang = self.gangs.get_mut(key).expect("just found");
        let was_evicted = mirror.nodes.is_empty() && gang.evicted_since.take().is_some();
        let evicted_for = gang.evicted_for.take_if(|_| was_evicted);
        if let Some(id) = id.filter(|_| was_evicted || mirror.spec.bundles.is_empty()) {
            core.end_mirror(id, evicted_for);
        }
        let group = (!mirror.spec.bundles.is_empty()).then(|| core.mirror_group(id, mirror)).and_then(|outcome| {
            if let Err(refusal) = &outcome {
                cause = Some(Cause::Fault(refusal.to_string()));
                id.into_iter().for_each(|id| core.end_mirror(id, None));
                self.remind(key, Due::Review, self.now + REST);
            }
            outcome.ok()
        });

        id.into_iter().for_each(|id| _ = self.by_group.remove(&id));
        self.by_group.extend(group.as_ref().map(|group| (group.id, key.clone())));
        let prepares = self.members(key).any(|entry| matches!(entry.stage(), Some(Stage::Prepared(_))));
        let waits = !wanted.is_empty() || cause.is_some() || prepares;
        for (set, is_in) in
            [(&mut self.refresh.waiting, waits), (&mut self.refresh.entangled, waits && entangled || prepares)]
        {
            _ = if is_in { set.insert(key.clone()) } else { set.remove(key) };
        }
        let gang = self.gangs.get_mut(key).expect("just found");
        (gang.group, gang.cause) = (group.as_ref().map(|group| group.id), cause);
        gang.request =
            group.filter(|_| !wanted.is_empty()).map(|group| Request { spec: group.spec.clone(), pods: wanted, bond });
        if gang.members.is_empty() {
            let due = gang.due.into_iter().zip([Due::Review, Due::Explain]);
            due.for_each(|(at, due)| at.into_iter().for_each(|at| _ = self.timers.remove(&(at, due, key.clone()))));
            self.gangs.remove(key);
        } else {
            self.plan_explanation(key);
        }
    }

    /// Gives seats to the pods that the scheduler has placed, if each keeps its rules beside those before it.
    fn take_placement(&mut self, key: &GangKey, group: &Group) {
        let Some(Request { spec, pods, bond }) = self.gangs.get_mut(key).and_then(|gang| gang.request.take()) else {
            return;
        };
        let seats = group.seats.get(spec.bundles.len() as usize - pods.len()..).unwrap_or_default();
        let nodes: Option<Vec<&Name>> = seats.iter().map(|seat| Some(&seat.host.as_ref()?.name)).collect();
        let Some(nodes) = nodes.filter(|nodes| !nodes.is_empty() && Arc::ptr_eq(&spec, &group.spec)) else { return };
        self.cluster.touched.extend(nodes.iter().copied().cloned());
        let is_unchanged = |(pod, index): (&Key, u32)| {
            self.cluster.pod(pod).is_some_and(|entry| {
                (entry.is_pending() && entry.seat.is_none() && entry.pod.gang == *key)
                    && entry.pod.needs.resources == spec.bundles.shape(index).resources
            })
        };
        if !pods.iter().zip(spec.bundles.len() - pods.len() as u32..).all(is_unchanged) {
            return;
        }
        let (mut left, mut kept) = (pods.iter().zip(nodes).collect_vec(), Vec::new());
        if let Some(label) = &spec.layout.across {
            // Taken round the domains, a spread passes in one go.
            let mut turns = HashMap::<_, usize>::new();
            left.sort_by_cached_key(|(_, node)| {
                let turn = turns.entry(self.cluster.node(node).and_then(|node| node.labels.get(label))).or_default();
                *turn += 1;
                *turn
            });
        }
        // One that must be beside another can be checked only after it.
        loop {
            let before = kept.len();
            left.retain(|(pod, node)| {
                let admitted = self.cluster.admits(&self.cluster.pod(pod).expect("just found").pod, node, |_| true);
                if admitted {
                    self.seat(pod, node);
                    kept.push(((*pod).clone(), (*node).clone()));
                }
                !admitted
            });
            if left.is_empty() || kept.len() == before {
                break;
            }
        }
        let gang = self.gangs.get_mut(key).expect("just found");
        if left.is_empty() {
            (gang.pins, gang.misses, self.refresh.neighbours_changed) = (None, None, true);
            return;
        }
        kept.iter().for_each(|(pod, _)| _ = self.cluster.amend(pod, None));
        let pinned = gang.pins.take().map_or(0, |(_, pins)| pins.len());
        let missed = gang.misses.filter(|(at, _)| self.now < *at + REST).map_or(0, |(_, count)| count);
        // A first miss is likelier to come from a stale selector than from the pods' being in each other's way.
        if kept.len() > pinned && (bond == Bond::Untold || missed > 0) {
            gang.pins = Some((self.now, kept));
        } else {
            gang.misses = Some((self.now, missed + 1));
        }
    }

    fn seat(&mut self, pod: &Key, node: &Name) {
        let volumes =
            self.cluster.pod(pod).map(|entry| self.cluster.choose_volumes(&entry.pod, node)).unwrap_or_default();
        self.cluster.amend(pod, Some(Seat { node: node.clone(), volumes, stage: Stage::Ready, in_doubt_until: None }));
    }

    fn draft(&mut self, key: &GangKey, before: Option<&Group>, core: &Scheduler) -> Draft {
        let (roll, gang) = (self.roll(key), &self.gangs[key]);
        let rests_until = gang
            .misses
            .filter(|(_, count)| *count >= MOST_MISSES)
            .map(|(at, _)| at + REST)
            .filter(|until| *until > self.now);
        let wanted = match self.wanted(key, &roll) {
            Ok(_) if self.progress < Progress::Queueing && roll.bound == 0 => Ok(Wanted::default()),
            Ok(_) if rests_until.is_some() => {
                Err(Cause::Fault("no placement was found that keeps the rules between its pods".into()))
            }
            wanted => wanted,
        };
        let (Wanted { pods: mut wanted, extends }, cause) =
            wanted.map_or_else(|cause| (Wanted::default(), Some(cause)), |wanted| (wanted, None));
        let is_housed =
            |entry: &&crate::cluster::Entry| entry.host().is_some_and(|node| self.cluster.node(node).is_some());
        let seated =
            roll.members.iter().copied().filter(is_housed).take(limits::BUNDLES_PER_GROUP as usize).collect_vec();
        wanted.truncate(limits::BUNDLES_PER_GROUP as usize - seated.len());

        let mut layout = Layout {
            within: roll.terms.within.clone(),
            prefer_within: roll.terms.prefer_within.iter().flatten().take(limits::TOPOLOGY_LEVELS).cloned().collect(),
            ..Layout::default()
        };
        let [new, settled] = [&wanted, &seated].map(|entries| entries.iter().map(|entry| &entry.pod).collect_vec());
        let bond = self.cluster.bond(&new, &settled, &mut layout);
        let mut bundles = Bundles::default();
        for pod in &settled {
            _ = bundles.push(Shape { resources: pod.needs.resources.clone(), selector: Selector::default() }, 1);
        }
        let (priority, preemptible) = self.standing(key, &roll, !wanted.is_empty());
        let spec = GroupSpec {
            name: before.map_or_else(|| free_name(core, key), |group| group.spec.name.clone()),
            namespace: key.key.namespace.clone(),
            labels: pod_names(key, settled.iter().chain(&new).map(|pod| &pod.key.name)),
            layout,
            priority,
            preemptible,
            max_runtime: roll.terms.max_runtime,
            ..GroupSpec::new(bundles)
        };
        let since = |time: Option<Timestamp>| {
            time.and_then(|time| Timestamp::now().duration_since(time).try_into().ok()).unwrap_or_default()
        };
        let arrival = settled.iter().chain(&new).map(|pod| pod.created_at).max();
        let mirror = Mirror {
            key: key.to_string().into(),
            spec,
            nodes: seated.iter().filter_map(|entry| entry.host().cloned()).collect(),
            extends,
            // Nobody is evicted for a placement that may yet turn out to break a rule.
            may_evict: bond == Bond::Told && gang.pins.is_none() && new.iter().all(|pod| pod.may_preempt),
            age: since(arrival.filter(|_| self.progress < Progress::Running)),
            run_time: since(
                settled.iter().filter_map(|pod| pod.bound_at.or(pod.node.as_ref().map(|_| pod.created_at))).min(),
            ),
        };
        let lone_leader = cause.is_some() && roll.members.iter().any(|entry| is_leader(entry) && entry.is_pending());
        let wanted = new.iter().map(|pod| pod.key.clone()).collect();
        let review_at = rests_until.or(lone_leader.then_some(self.now + LEADER_WAITS / 4));
        review_at.into_iter().for_each(|at| self.remind(key, Due::Review, at));
        Draft { mirror, wanted, bond, cause }
    }

    /// For each of the `wanted` pods, its selector and whether that can change while the nodes stay the same.
    fn selectors(&mut self, key: &GangKey, wanted: &[Key], bond: Bond) -> Vec<(Selector, bool)> {
        let gang = self.gangs.get_mut(key).expect("it is being mirrored");
        let all: HashSet<&Key> = wanted.iter().filter(|_| gang.pins.is_some()).collect();
        gang.pins.take_if(|(at, pins)| self.now > *at + PINS_LAST || !pins.iter().all(|(pod, _)| all.contains(pod)));
        let pins = gang.pins.as_ref().map(|(_, pins)| pins.clone()).unwrap_or_default();
        pins.iter().for_each(|(pod, node)| self.seat(pod, node));

        let entries = wanted.iter().filter_map(|pod| self.cluster.pod(pod)).collect_vec();
        let fellows = entries.iter().map(|entry| &entry.pod).collect_vec();
        let (mut selectors, mut last) = (Vec::<(Selector, bool)>::new(), None);
        let mut follows = false;
        for entry in entries {
            let fences = match &entry.seat {
                Some(seat) => vec![Fence::only(rules::Cause::Fellows, &seat.node)],
                None => self.cluster.fences(&entry.pod, Company { fellows: &fellows, follows }),
            };
            follows |= bond == Bond::Untold && entry.seat.is_none();
            let same = selectors.last().filter(|_| last.as_ref() == Some(&fences)).cloned();
            let passing = fences.iter().any(|fence| fence.cause.is_passing());
            selectors.push(same.unwrap_or_else(|| (self.cluster.selector(&fences), passing)));
            last = Some(fences);
        }
        pins.iter().for_each(|(pod, _)| _ = self.cluster.amend(pod, None));
        selectors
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

/// The label that names a gang's pods in the order of its bundles.
fn pod_names<'a>(key: &GangKey, mut names: impl Iterator<Item = &'a Name>) -> Labels {
    if key.source == Source::Pod {
        return Labels::default();
    }
    let mut text = String::new();
    while text.len() < 200
        && let Some(name) = names.next()
    {
        text = format!("{text} {name}");
    }
    let more = Some(names.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more")).unwrap_or_default();
    Labels::parse([("pods", format!("{}{more}", text.trim_start()))]).unwrap_or_default()
}
