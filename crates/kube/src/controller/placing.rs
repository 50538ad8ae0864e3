//! Checks the scheduler's placements against the rules between pods, and corrects them pod by pod.
//!
//! The pods of a placement that keep their rules are *pinned* to their domains. The rest are asked for again, with the
//! fences that the pinned ones make, until all keep them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use stook_core::{Name, Selector};

use super::{Controller, gang::Request};
use crate::{
    cluster::{Seat, Stage},
    objects::{GangKey, Key, Pod},
    rules::{Bond, Company, Fence, Scope},
};

/// So many placements in a row may break a rule before the gang takes a rest.
const MOST_MISSES: u32 = 5;
const REST: Duration = Duration::from_secs(5);
/// After this long, a gang whose rest has not fitted beside its pinned pods is placed afresh. That gives up the room
/// that was held for it, so each further try lasts twice as long.
const PINS_LAST: Duration = Duration::from_secs(10);

type Seats = Vec<(Key, Name)>;

#[derive(Default)]
pub(super) struct Attempts {
    /// With when they were found.
    pins: Option<(Instant, Seats)>,
    restarts: u32,
    /// Placements in quick succession that broke a rule, and the time of the last.
    misses: Option<(Instant, u32)>,
}

impl Attempts {
    pub fn pinned(&self) -> usize {
        self.pins.as_ref().map_or(0, |(_, pins)| pins.len())
    }

    pub fn rests_until(&self, now: Instant) -> Option<Instant> {
        self.misses.filter(|(_, count)| *count >= MOST_MISSES).map(|(at, _)| at + REST).filter(|until| *until > now)
    }

    fn note_miss(&mut self, kept: Seats, bond: Bond, now: Instant) {
        let missed = self.misses.filter(|(at, _)| now < *at + REST).map_or(0, |(_, count)| count);
        // A first miss is likelier to come from a stale selector than from the pods' being in each other's way.
        if kept.len() > self.pinned() && (bond == Bond::Untold || missed > 0) {
            self.pins = Some((now, kept));
        } else {
            (self.pins, self.misses) = (None, Some((now, missed + 1)));
        }
    }
}

impl Controller {
    /// Gives seats to the pods that the scheduler has placed, if all keep their rules.
    pub(super) fn take_placement(&mut self, key: &GangKey) {
        let gang = self.gangs.get_mut(key).expect("it is being reviewed");
        let (Some(group), Some(request)) = (gang.group.clone(), gang.request.clone()) else { return };
        let seats = group.seats.get(request.first_index() as usize..).unwrap_or_default();
        let nodes: Option<Vec<Name>> = seats.iter().map(|seat| Some(seat.host.as_ref()?.name.clone())).collect();
        let Some(nodes) = nodes.filter(|nodes| !nodes.is_empty()) else { return };
        gang.request = None;
        self.cluster.touched.extend(nodes.iter().cloned());
        let is_in_vain = group.notice.is_some() && (request.first_index() == 0 || gang.evicted_since.is_some());
        if is_in_vain || !Arc::ptr_eq(&request.spec, &group.spec) {
            return;
        }
        let Some(kept) = self.seat_all(key, &request, &nodes) else { return };
        let gang = self.gangs.get_mut(key).expect("just found");
        if kept.len() == nodes.len() {
            (gang.attempts, self.refresh.neighbours_changed) = (Attempts::default(), true);
            gang.stride = if request.first_index() == 0 { 0 } else { 2 * nodes.len() };
        } else {
            kept.iter().for_each(|(pod, _)| _ = self.cluster.amend(pod, None));
            gang.attempts.note_miss(kept, request.bond, self.now);
            if request.bond == Bond::Told {
                self.missed.push(key);
            }
        }
    }

    /// Whether the gang is sure to start on `nodes` once the `victims` have gone. If not, it must be drafted again.
    pub(super) fn would_start(&mut self, key: &GangKey, nodes: &[Name], victims: &[GangKey]) -> bool {
        let request = self.gangs.get(key).and_then(|gang| gang.request.clone());
        let Some(request) = request.filter(|request| request.pods.len() == nodes.len()) else { return false };
        let leaving = victims.iter().flat_map(|victim| self.members(victim)).map(|entry| entry.pod.key.clone());
        let gone = leaving.collect_vec().iter().filter_map(|pod| self.cluster.take_pod(pod)).collect_vec();
        let kept = self.seat_all(key, &request, nodes);
        kept.iter().flatten().for_each(|(pod, _)| _ = self.cluster.amend(pod, None));
        gone.into_iter().for_each(|entry| self.cluster.insert(entry));

        let Some(kept) = kept else { return false };
        let attempts = &mut self.gangs.get_mut(key).expect("just found").attempts;
        // The scheduler places it anew when the time comes, and only pins make that keep the rules that it was not told.
        let is_sure = kept.len() == nodes.len() && (request.bond == Bond::Told || attempts.pinned() == nodes.len());
        if !is_sure {
            attempts.note_miss(kept, request.bond, self.now);
        }
        is_sure
    }

    /// Seats each pod that keeps its rules beside those before it. `None` if the pods have changed since the request.
    fn seat_all(&mut self, key: &GangKey, request: &Request, nodes: &[Name]) -> Option<Seats> {
        let is_unchanged = |(pod, index): (&Key, u32)| {
            self.cluster.pod(pod).is_some_and(|entry| {
                (entry.is_pending() && entry.seat.is_none() && entry.pod.gang == *key)
                    && entry.pod.needs.resources == request.spec.bundles.shape(index).resources
            })
        };
        if !request.pods.iter().zip(request.first_index()..).all(is_unchanged) {
            return None;
        }
        let (mut left, mut kept) = (request.pods.iter().zip(nodes).collect_vec(), Vec::new());
        if let Some(label) = &request.spec.layout.across {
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
                return Some(kept);
            }
        }
    }

    fn seat(&mut self, pod: &Key, node: &Name) {
        let volumes =
            self.cluster.pod(pod).map(|entry| self.cluster.choose_volumes(&entry.pod, node)).unwrap_or_default();
        self.cluster.amend(pod, Some(Seat { node: node.clone(), volumes, stage: Stage::Ready, in_doubt_until: None }));
    }

    fn current_pins(&mut self, key: &GangKey, wanted: &[Key]) -> Seats {
        let is_leaving = |victim: &GangKey| self.gangs.get(victim).is_some_and(|gang| gang.evicted_since.is_some());
        let has_victims = self.gangs[key].victims.keys().any(is_leaving);
        let attempts = &mut self.gangs.get_mut(key).expect("it is being drafted").attempts;
        let Some((since, pins)) = attempts.pins.clone() else { return Vec::new() };
        let all: HashSet<&Key> = wanted.iter().collect();
        let is_over = !has_victims && self.now > since + PINS_LAST * (1 << attempts.restarts.min(16));
        if is_over || !pins.iter().all(|(pod, _)| all.contains(pod)) {
            (attempts.pins, attempts.restarts) = (None, attempts.restarts + u32::from(is_over));
            return Vec::new();
        }
        pins
    }

    /// For each of the `wanted` pods, its selector. Also whether any can change while the nodes stay the same.
    pub(super) fn selectors(&mut self, key: &GangKey, wanted: &[Key], bond: Bond) -> (Vec<Selector>, bool) {
        let pins = self.current_pins(key, wanted);
        let mut fences = HashMap::<&Key, Arc<[Fence]>>::new();
        if !pins.is_empty() {
            let fellows = self.pods_at(wanted);
            let topologies = fellows.iter().flat_map(|pod| pod.needs.topologies()).unique().collect_vec();
            let company = Company { fellows: &fellows, follows: true, scope: Scope::All };
            let pinned = pins.iter().filter_map(|(key, node)| Some((key, &self.cluster.pod(key)?.pod, node)));
            fences.extend(pinned.map(|(key, pod, node)| {
                (key, [self.cluster.fences(pod, company), self.cluster.pin(pod, node, &topologies)].concat().into())
            }));
        }
        pins.iter().for_each(|(pod, node)| self.seat(pod, node));
        let (fellows, mut follows, mut last) = (self.pods_at(wanted), false, None);
        for (key, pod) in wanted.iter().zip(&fellows) {
            fences.entry(key).or_insert_with(|| {
                // Most pods of a gang differ only in labels that no rule reads.
                let kind = (&pod.needs, self.cluster.repelling(pod).map(|(term, _)| term).collect_vec(), follows);
                last.take_if(|(other, _)| *other != kind);
                let company = Company { fellows: &fellows, follows, scope: Scope::All };
                follows |= bond == Bond::Untold;
                Arc::clone(&last.get_or_insert_with(|| (kind, Arc::from(self.cluster.fences(pod, company)))).1)
            });
        }
        if bond == Bond::Untold {
            let members = wanted.iter().zip(&fellows).map(|(key, pod)| (*pod, &*fences[key])).collect_vec();
            for (key, domain) in wanted.iter().zip(self.cluster.clique_fences(&members)) {
                let own = fences.get_mut(key).expect("just made");
                domain.into_iter().for_each(|domain| *own = own.iter().cloned().chain([domain]).collect());
            }
        }
        pins.iter().for_each(|(pod, _)| _ = self.cluster.amend(pod, None));

        let runs = wanted.iter().map(|pod| &fences[pod]).dedup_with_count();
        let selectors = runs.flat_map(|(count, fences)| std::iter::repeat_n(self.cluster.selector(fences), count));
        (selectors.collect(), fences.values().any(|fences| fences.iter().any(|fence| fence.cause.is_passing())))
    }

    pub(super) fn pods_at(&self, keys: &[Key]) -> Vec<&Pod> {
        keys.iter().filter_map(|key| Some(&self.cluster.pod(key)?.pod)).collect()
    }
}
