//! The plan: the first groups of the queue, each at the earliest start that those ahead of it leave.
//!
//! A review makes it anew, one group at a time. The holds are such a plan, and so are the expected starts.

mod allowance;
mod earliest;
mod timeline;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use hashbrown::HashMap;
use itertools::Itertools;

use self::{
    earliest::{Soonest, Start},
    timeline::{Horizon, OpenEnded},
};
use super::{Claim, Claims, Planner, Scene, WhatIf};
use crate::{
    Name, ONE, Resource, Time, Totals,
    placement::{Demand, Fleet, When, World},
    policy::{Asker, Patience, Shortage},
};

/// How many groups of one pool a plan has.
const HELD_IN_A_POOL: u32 = 4;
/// For the namespaces that are behind another.
const HELD_TO_GAIN: u32 = 8;
const EXPECTED_IN_A_POOL: u32 = 1024;
/// A pool has one hold with an unknown start, and one more for each so many of its nodes.
const NODES_FOR_A_GUESS: usize = 256;
/// On so many of its nodes, such a hold works out whom it waits for.
const NODES_AWAITED: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To keep room for the groups that have waited long enough.
    Holds,
    /// To say when groups will start. It binds nobody, and guesses nothing.
    Expectations,
}

/// Stands for the groups that compete for the same resource on the same nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pool(u64);

impl Pool {
    pub fn of(world: &World, demand: &Demand) -> Self {
        let mut hasher = DefaultHasher::new();
        (demand.leading(&world.order), &demand.anchors.first().filter(|_| demand.layout.within.is_some()))
            .hash(&mut hasher);
        for run in demand
            .runs
            .iter()
            .take(8)
            .map(|run| (&run.shape.selector, sizes(&world.fleet, &run.shape.resources)))
            .dedup()
        {
            run.hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}

/// The smallest size of node that has enough, for each resource that rules some nodes out.
fn sizes<'a>(fleet: &Fleet, ask: &'a crate::Resources) -> Vec<(&'a Resource, Option<crate::Amount>)> {
    let size = |(resource, amount)| {
        let Some(stock) = fleet.stock(resource) else { return Some((resource, None)) };
        let size = stock.size_for(amount);
        (size != stock.size_for(crate::Amount::ZERO) || matches!(resource, Resource::Custom(_)))
            .then_some((resource, size))
    };
    ask.iter().filter_map(size).collect()
}

/// For a group whose namespace has had less than another that waits: whether a namespace has had about as little.
pub type Peers<'a> = &'a dyn Fn(&Name) -> bool;

#[derive(Debug, Default)]
struct Tally {
    planned: u32,
    /// Holds whose start is not known. Each keeps its room idle for as long as that takes.
    unsure: usize,
}

#[derive(Debug)]
pub struct Review {
    purpose: Purpose,
    pub claims: Claims,
    pools: HashMap<Pool, Tally>,
    /// The namespaces in which a group waits for quota, with the resource. Those behind it could not start either.
    spent: HashMap<Name, Resource>,
    soonest: Soonest,
    /// When the passing of time alone will change the plan.
    pub outdated_at: Time,
}

impl Review {
    /// It starts from the promises among `claims`.
    pub fn new(purpose: Purpose, claims: &Claims) -> Self {
        let mut promises = Claims::default();
        claims.promises().for_each(|claim| promises.insert(claim.clone()));
        let (pools, spent, soonest) = Default::default();
        Self { purpose, claims: promises, pools, spent, soonest, outdated_at: Time::NEVER }
    }

    /// False if a group of this kind would get no place in the plan, whatever it asks.
    pub fn has_space(&self, pool: Option<Pool>, namespace: &Name, asks: &Totals, behind: bool) -> bool {
        let most = match self.purpose {
            Purpose::Holds if behind => HELD_TO_GAIN,
            Purpose::Holds => HELD_IN_A_POOL,
            Purpose::Expectations => EXPECTED_IN_A_POOL,
        };
        pool.and_then(|pool| self.pools.get(&pool)).is_none_or(|tally| tally.planned < most)
            && (self.spent.is_empty() || self.spent.get(namespace).is_none_or(|resource| asks.get(resource).0 == 0))
    }

    pub fn has_planned(&self, pool: Option<Pool>) -> bool {
        pool.is_some_and(|pool| self.pools.contains_key(&pool))
    }

    /// Plans the next group in the order. False if its equals need not ask.
    pub fn plan(
        &mut self,
        Planner { scene, world, searches, withheld }: Planner<'_>,
        asker: &Asker,
        (demand, pool): (&Arc<Demand>, Pool),
        patience: &Patience,
        peers: Option<Peers<'_>>,
    ) -> bool {
        let before = scene.claims.of(asker.group());
        let room_due = before.filter(|claim| !claim.parts.is_empty()).map_or(scene.now, |claim| claim.from);
        let before = before.filter(|claim| !claim.sure);
        let (held, awaited) = &before.map(|claim| (claim.nodes(), &claim.awaited[..])).unwrap_or_default();
        let (scene, asker) =
            (&Scene { claims: &self.claims, ..scene }, &Asker { gives_way_at: Time::NEVER, ..asker.clone() });
        let guessed = OpenEnded::Guessed { cutoff: patience.cutoff(scene.now) };
        let mut sure = Horizon {
            scene,
            asker,
            patience,
            open_ended: OpenEnded::Stays,
            earliest: scene.now,
            held,
            eager: peers.is_some(),
            spared: None,
        };
        let (shortages, own) =
            scene.excess(asker).map_or_else(|shortage| (vec![shortage], false), |excess| (excess, true));
        let allowed_at = |horizon: Horizon<'_>| {
            shortages
                .iter()
                .try_fold(scene.now, |at, shortage: &Shortage| Some(at.max(horizon.allowed_at(shortage, own)?)))
        };
        match (allowed_at(sure), self.purpose) {
            (Some(at), Purpose::Expectations) => sure.earliest = at,
            // Backfill that has taken the quota meanwhile gives it back in time.
            (Some(at), Purpose::Holds) if at <= room_due.max(scene.now) => sure.earliest = at,
            (known, purpose) => {
                // It holds no room, which could lie idle for as long as the quota is full.
                let from = known.or_else(|| allowed_at(Horizon { open_ended: guessed, ..sure }));
                self.spent.extend(
                    (from.is_some() || purpose == Purpose::Expectations)
                        .then(|| (asker.namespace.clone(), shortages[0].resource.clone())),
                );
                if known.is_none() && from.is_some() {
                    self.outdated_at = self.outdated_at.min(patience.gives_up_at(scene.now));
                }
                let claim = from.filter(|_| purpose == Purpose::Holds).map(|from| Claim {
                    from,
                    firm: !own,
                    ..Claim::new(asker)
                });
                claim.into_iter().for_each(|claim| self.claims.insert(Arc::new(claim)));
                return false;
            }
        }

        let world = &mut *WhatIf::empty_until(world, scene, withheld, asker.end);
        let mut placer = world.placer(When::Empty);
        let permitted = placer.permitted(demand, &placer.board.open().clone());
        let useful = placer.useful(demand, &permitted);
        scene.meter.charge(100 + 2 * permitted.blocks().len() * demand.runs.len());
        let tally = self.pools.entry(pool).or_default();
        tally.planned += 1;
        // The soonest room is mostly that of a team's own gangs, so its further holds go where the others are.
        sure.spared = peers.filter(|_| tally.planned > 1);
        let may_guess = self.purpose == Purpose::Holds
            && (sure.spared.is_some() || tally.unsure <= useful.len() / NODES_FOR_A_GUESS);
        let horizon = if may_guess { Horizon { open_ended: guessed, ..sure } } else { sure };
        let start = horizon.earliest(world, searches, &mut self.soonest, demand, &useful);
        let start =
            start.map(|start| before.and_then(|claim| horizon.unshuffled(claim, &start, &useful)).unwrap_or(start));
        let Some(Start { at, parts }) = start else {
            if self.purpose == Purpose::Expectations {
                // It will take room at a time that is not known, so nothing is known of those behind it.
                tally.planned = EXPECTED_IN_A_POOL;
            }
            return false;
        };

        let mut claim = Claim { from: at, sure: true, parts, ..Claim::new(asker) };
        let open_ended = |slot| {
            let stays = scene.rosters.of(slot).stays.iter();
            stays.filter(|stay| sure.sure_end(stay) == Time::NEVER && !stay.is_of(asker.group())).map(|stay| stay.since)
        };
        let fits_by = |horizon: Horizon<'_>, (slot, portion): &(_, super::claims::Portion), last_only: bool| {
            let windows = horizon.windows(*slot);
            let begun = &windows[..windows.partition_point(|(from, _)| *from <= at)];
            begun[if last_only { begun.len() - 1 } else { 0 }..]
                .iter()
                .find(|(_, room)| portion.fit(room))
                .map(|(from, _)| *from)
        };
        let doubtful = claim
            .parts
            .iter()
            .filter(|part| may_guess && open_ended(part.0).next().is_some() && fits_by(sure, part, true).is_none());
        let mut in_the_way = doubtful.flat_map(|(slot, _)| open_ended(*slot)).collect_vec();
        if !in_the_way.is_empty()
            && let Some(start) = sure.earliest(world, searches, &mut self.soonest, demand, &useful)
            && start.at <= at
        {
            // The guess gains nothing.
            (claim.from, claim.parts, in_the_way) = (start.at, start.parts, Vec::new());
        }
        if in_the_way.is_empty() {
            claim.until = if asker.end == Time::NEVER { asker.end } else { claim.from + asker.end.since(scene.now) };
        } else {
            let soonest = claim
                .parts
                .iter()
                .filter_map(|part| fits_by(Horizon { open_ended: OpenEnded::Gone, ..sure }, part, false));
            (claim.from, claim.sure) = (soonest.max().unwrap_or(scene.now), false);
            // Slivers and unequal bundles can be made room for in so many ways that a newcomer could spoil one.
            let is_plain = matches!(&demand.runs[..], [run] if run.shape.resources.gpu().0 % ONE == 0);
            let awaited = claim
                .parts
                .iter()
                .take(if is_plain { NODES_AWAITED } else { 0 })
                .flat_map(|part| horizon.awaited(part, claim.from, awaited));
            claim.awaited = awaited.sorted_unstable().dedup().collect();
            tally.unsure += 1;
            let closings = claim.parts.iter().filter_map(|(slot, _)| sure.too_late(*slot));
            self.outdated_at = closings.fold(self.outdated_at, Time::min);
            let lapses =
                in_the_way.into_iter().map(|since| patience.gives_up_at(since)).filter(|lapse| *lapse > scene.now);
            self.outdated_at = lapses.fold(self.outdated_at, Time::min);
        }
        self.claims.insert(Arc::new(claim));
        true
    }
}
