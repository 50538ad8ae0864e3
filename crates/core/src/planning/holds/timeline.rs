//! One node over time: the room that a group could have from each moment on, for as long as it would run.

use std::time::Duration;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::{
    Devices, Time,
    placement::{NodeSet, Room, Slot},
    planning::{Scene, roster::Stay},
    policy::{Asker, Patience, Shield},
};

/// What to assume of work without a known end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OpenEnded {
    Stays,
    /// It ends as such work tends to, unless it began by `cutoff`.
    Guessed {
        cutoff: Option<Time>,
    },
    Gone,
}

/// A waiting group's view of the future.
#[derive(Clone, Copy)]
pub struct Horizon<'a> {
    pub scene: &'a Scene<'a>,
    pub asker: &'a Asker,
    pub purpose: super::Purpose,
    /// For so long from its start, it must keep clear of the claims ahead of it.
    pub keeps_for: Duration,
    pub patience: &'a Patience,
    pub open_ended: OpenEnded,
    /// It cannot start sooner.
    pub earliest: Time,
    /// The nodes that have been draining for it.
    pub held: &'a NodeSet,
    /// It takes the nodes that are ready first. Work that it left them to would keep them for a namespace that has had more.
    pub eager: bool,
    /// The work of these namespaces stays, since their like will follow it.
    pub spared: Option<super::Peers<'a>>,
}

impl Horizon<'_> {
    /// When the stay is sure to be gone, or can be made to go.
    pub fn sure_end(&self, stay: &Stay) -> Time {
        let evictable = stay.tenure.as_ref().filter(|_| stay.threshold < self.asker.threshold() && !stay.leaving);
        match evictable.map(|tenure| self.scene.policy.yields(tenure, self.asker, self.scene.now)) {
            _ if stay.is_of(self.asker.group()) => Time::NEVER,
            Some(Ok(_)) => self.scene.now,
            Some(Err(Shield::Until(until))) => until.min(stay.ends),
            _ => stay.ends,
        }
    }

    /// The stays that will leave, in that order. `end_of` gives what is sure.
    pub fn departures(&self, slot: Slot, end_of: impl Fn(&Stay) -> Time) -> SmallVec<[(Time, &Stay); 8]> {
        let (now, stays) = (self.scene.now, &self.scene.rosters.of(slot).stays);
        self.scene.meter.charge(2 + stays.len());
        // Work that has been told to end mostly does so at once, and its deadline would drive a hold away.
        let end_of = |stay: &Stay| if stay.leaving && self.open_ended != OpenEnded::Stays { now } else { end_of(stay) };
        let is_spared = |stay: &Stay| {
            self.spared.zip(stay.tenure.as_ref()).is_some_and(|(spared, tenure)| spared(&tenure.group.spec.namespace))
        };
        let mut ends: SmallVec<[_; 8]> =
            stays.iter().filter(|stay| !is_spared(stay)).map(|stay| (end_of(stay), stay)).collect();
        // The youngest of those without an end is expected to go first.
        ends.sort_unstable_by_key(|(end, stay)| (*end, std::cmp::Reverse(stay.since)));
        let open = ends.iter_mut().filter(|(end, stay)| *end == Time::NEVER && !stay.is_of(self.asker.group()));
        for ((end, stay), nth) in open.zip(0..) {
            *end = match self.open_ended {
                OpenEnded::Gone => now,
                OpenEnded::Guessed { cutoff } if cutoff < Some(stay.since) => {
                    let left = self.patience.guess(stay.since, nth, now).since(now);
                    now + if self.held.contains(slot) { left / self.patience.loyalty } else { left }
                }
                _ => Time::NEVER,
            };
        }
        ends.retain(|(end, _)| *end < Time::NEVER);
        ends.iter_mut().for_each(|(end, _)| *end = self.earliest.max(*end));
        ends.sort_by_key(|(end, _)| *end);
        ends
    }

    /// Each start from which the room differs, with that room. The first is `earliest`.
    pub fn windows(&self, slot: Slot) -> Vec<(Time, Room)> {
        let mut windows = self.windows_if_undrained(slot);
        if let Some(too_late) = self.too_late(slot) {
            windows.retain(|(from, _)| *from < too_late);
            windows.push((too_late.max(self.earliest), Room::default()));
        }
        windows
    }

    /// On a drained node, the first start from which the asker would not end by the deadline.
    pub fn too_late(&self, slot: Slot) -> Option<Time> {
        let closes = self.scene.ledger.standing(slot).closes;
        (closes < Time::NEVER).then(|| closes - self.asker.end.since(self.scene.now) + MOMENT)
    }

    fn windows_if_undrained(&self, slot: Slot) -> Vec<(Time, Room)> {
        let (scene, asker) = (self.scene, self.asker);
        let Some(offer) = &scene.ledger.standing(slot).offer else { return vec![(self.earliest, Room::default())] };
        let departures = self.departures(slot, |stay| self.sure_end(stay));
        let parts: SmallVec<[_; 8]> = scene
            .claims
            .on(slot)
            .iter()
            .filter(|part| part.claim.until > self.earliest && part.claim.binds(asker))
            .collect();
        let edges = parts.iter().flat_map(|part| [part.claim.from, part.claim.until]);
        let mut times: SmallVec<[Time; 16]> = departures.iter().map(|(end, _)| *end).chain(edges).collect();
        times.retain(|time| (self.earliest..Time::NEVER).contains(time));
        times.push(self.earliest);
        times.sort_unstable();
        times.dedup();
        scene.meter.charge(times.len() * (4 + 2 * parts.len()));

        let (mut free, mut departures) = (offer.clone(), departures.iter().peekable());
        let level = |time: &Time| {
            departures.peeking_take_while(|(end, _)| end <= time).for_each(|(_, stay)| free.add(&stay.held));
            let mut room = free.clone();
            room.deduct(&scene.rosters.of(slot).overdraft, Devices::NONE);
            for part in parts.iter().filter(|part| (part.claim.from..part.claim.until).contains(time)) {
                part.portion().withhold(&mut room, offer);
            }
            (*time, room)
        };
        let levels = times.iter().map(level).collect_vec();
        if parts.is_empty() {
            return levels;
        }

        // A start also needs the room at each later start of a claim, for as long as the group would run.
        let runtime = self.keeps_for.max(MOMENT);
        let level_at = |time: Time| &levels[levels.partition_point(|(from, _)| *from <= time) - 1].1;
        let starts: SmallVec<[Time; 8]> =
            parts.iter().map(|part| part.claim.from).filter(|from| *from > self.earliest).collect();
        times.extend(starts.iter().map(|from| *from - (runtime - MOMENT)).filter(|time| *time > self.earliest));
        times.sort_unstable();
        let window = |time: Time| {
            let mut room = level_at(time).clone();
            starts
                .iter()
                .filter(|from| (time..time + runtime).contains(from))
                .for_each(|from| room.limit_to(level_at(*from)));
            (time, room)
        };
        times.into_iter().dedup().map(window).dedup_by(|a, b| a.1 == b.1).collect()
    }
}

const MOMENT: Duration = Duration::from_micros(1);
