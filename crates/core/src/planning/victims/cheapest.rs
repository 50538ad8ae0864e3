//! The cheapest of the candidates that are enough: a greedy cover, pruned, and then a short exact search.

use std::{cmp::Reverse, collections::BinaryHeap};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{
    Obstacles,
    choice::{Choice, Solution},
};
use crate::{
    Time,
    placement::{Fleet, smallest},
    planning::{WhatIf, roster::Work, searches::Searches},
    policy::Level,
};

/// The exact search weighs this many candidates, in this many steps.
const WEIGHED_EXACTLY: usize = 20;
const EXACT_STEPS: u32 = 1500;
/// For unequal bundles: how often the placer is asked, and at how many levels.
const PLACER_TRIES: u32 = 48;
const LEVELS_TRIED: usize = 4;
/// On a node with more candidates than this, the smallest are taken until they are enough.
const WEIGHED_ON_A_NODE: usize = 24;

type Set = SmallVec<[usize; 8]>;

struct Search {
    /// The dearest first.
    pool: Vec<usize>,
    steps: u32,
    best: Option<(Work, Vec<usize>, Option<crate::placement::Draft>)>,
}

impl Choice<'_> {
    /// No answer stops less work than `least`. `searches` is given if there are no more nodes to look at.
    pub fn solve(
        mut self,
        view: &mut WhatIf<'_>,
        mut searches: Option<&mut Searches>,
        least: Work,
        obstacles: &mut Obstacles,
    ) -> Option<Solution> {
        let levels = self
            .candidates
            .iter()
            .map(|candidate| candidate.level)
            .chain([Level::Leaving])
            .sorted()
            .dedup()
            .collect_vec();
        for candidate in &mut self.candidates {
            // Of equal amounts of work, that of the lower level goes.
            candidate.work +=
                candidate.work / 1024 * levels.partition_point(|level| *level < candidate.level).min(16) as Work;
        }
        let mut tried = 0;
        for (position, ceiling) in levels.iter().enumerate() {
            let eligible = self.candidates.iter().positions(|candidate| candidate.level <= *ceiling).collect_vec();
            self.set(&view.fleet, eligible.iter().copied(), true);
            let top = position + 1 == levels.len();
            if !self.counts_suffice() || tried >= LEVELS_TRIED && !top {
                continue;
            }
            tried += 1;
            let searches = searches.as_deref_mut().filter(|_| top).map(|searches| (searches, &mut *obstacles));
            if !self.exact && !self.find_witness(view, searches) {
                continue;
            }
            if self.narrow(view, &eligible, least) {
                return self.into_solution(view);
            }
            obstacles.shield(Time::NEVER);
        }
        None
    }

    /// All of `eligible` are chosen, and are enough. False if no set of them may be evicted together.
    fn narrow(&mut self, view: &mut WhatIf<'_>, eligible: &[usize], least: Work) -> bool {
        self.set(&view.fleet, eligible.iter().copied(), false);
        let mut order = self.cover(&view.fleet, eligible);
        let picked = order.len();
        order.extend(eligible.iter().filter(|at| !self.chosen[**at]));
        let witness = self.witness.clone();
        let enough = smallest(order.len() - picked + 1, |more| {
            let (taken, left) = order.split_at(picked + more - 1);
            self.set(&view.fleet, taken.iter().copied(), true);
            self.set(&view.fleet, left.iter().copied(), false);
            (self.counts_suffice() && (self.exact || self.find_witness(view, None))).then(|| self.witness.clone())
        });
        let (count, witness) = enough.map_or((order.len(), witness), |(more, witness)| (picked + more - 1, witness));
        self.set(&view.fleet, order[..count].iter().copied(), true);
        self.set(&view.fleet, order[count..].iter().copied(), false);
        (self.witness, self.tries) = (witness, PLACER_TRIES);
        for candidate in self.dearest_first(self.the_chosen()) {
            self.spare(view, candidate);
        }
        let (allowed, work) = (self.is_allowed(), self.work());
        if allowed
            && (work - work / 64 <= least
                || self.the_chosen().count() > WEIGHED_EXACTLY / 2 && eligible.len() > WEIGHED_EXACTLY)
        {
            return true;
        }
        let others = self.dearest_first(eligible.iter().copied().filter(|at| !self.chosen[*at]));
        let others = others.into_iter().rev().take(WEIGHED_EXACTLY.saturating_sub(self.the_chosen().count()));
        let mut search = Search {
            pool: self.dearest_first(self.the_chosen().chain(others)),
            steps: EXACT_STEPS,
            best: allowed.then(|| (work, self.the_chosen().collect(), self.witness.clone())),
        };
        self.set(&view.fleet, search.pool.iter().copied(), true);
        self.tries = PLACER_TRIES;
        self.descend(view, &mut search, 0, 0);
        let Some((_, best, witness)) = search.best else { return false };
        self.set(&view.fleet, search.pool, false);
        self.set(&view.fleet, best, true);
        self.witness = witness;
        true
    }

    /// Of equals, the oldest is the dearest.
    fn dearest_first(&self, candidates: impl Iterator<Item = usize>) -> Vec<usize> {
        let age =
            |at: usize| self.candidates[at].tenure.as_ref().map(|tenure| (tenure.group.started_at, tenure.group.id));
        candidates.sorted_by_key(|at| (Reverse(self.candidates[*at].work), age(*at))).collect()
    }

    /// Decides the candidates from `depth` on, who are all chosen so far. Those before it come to `work`.
    fn descend(&mut self, view: &mut WhatIf<'_>, search: &mut Search, depth: usize, work: Work) {
        if search.steps == 0 || search.best.as_ref().is_some_and(|(least, ..)| work >= *least) {
            return;
        }
        let Some(&candidate) = search.pool.get(depth) else {
            if self.is_allowed() {
                search.best = Some((work, self.the_chosen().collect(), self.witness.clone()));
            }
            return;
        };
        search.steps -= 1;
        if self.spare(view, candidate) {
            self.descend(view, search, depth + 1, work);
            self.set(&view.fleet, [candidate], true);
        }
        self.descend(view, search, depth + 1, work.saturating_add(self.candidates[candidate].work));
    }

    /// Chooses candidates, the best bargain first, until the counts suffice. Returns them in that order.
    fn cover(&mut self, fleet: &Fleet, eligible: &[usize]) -> Vec<usize> {
        let mut open = vec![false; self.candidates.len()];
        eligible.iter().for_each(|at| open[*at] = true);
        let mut order = Vec::new();
        for run in 0..self.lacking.len() {
            let mut sites: BinaryHeap<_> = (0..self.sites.len()).map(|site| Reverse((0, site))).collect();
            while self.lacking[run] > 0
                && let Some(Reverse((_, site))) = sites.pop()
            {
                let Some((price, set)) = self.bargain(fleet, site, run, &open) else { continue };
                if sites.peek().is_none_or(|Reverse(next)| (price, site) <= *next) {
                    self.set(fleet, set.iter().copied(), true);
                    if !self.is_allowed() {
                        self.set(fleet, set.iter().copied(), false);
                        set.iter()
                            .max_by_key(|at| self.candidates[**at].work)
                            .into_iter()
                            .for_each(|at| open[*at] = false);
                    } else {
                        order.extend(set);
                    }
                }
                sites.push(Reverse((price, site)));
            }
        }
        while let Some(short) = self.over.iter().position(|over| *over > 0) {
            let price = |at: &usize| {
                let useful = self.candidates[*at].frees[short].min(self.over[short]);
                (self.candidates[*at].work as f64 / useful as f64).to_bits()
            };
            let helpful =
                eligible.iter().copied().filter(|at| !self.chosen[*at] && self.candidates[*at].frees[short] > 0);
            let Some(next) = helpful.min_by_key(price) else { break };
            self.set(fleet, [next], true);
            order.push(next);
        }
        order
    }

    /// The candidates on a node that make room for bundles of `run` at the least work for each, with that price.
    fn bargain(&mut self, fleet: &Fleet, site: usize, run: usize, open: &[bool]) -> Option<(Work, Set)> {
        let pool = self.sites[site].candidates.iter().copied().filter(|at| open[*at] && !self.chosen[*at]);
        let pool: Set = self.dearest_first(pool).into();
        let (had, lack) = (self.sites[site].copies[run], self.lacking[run]);
        let most = (self.copies_with(fleet, site, run, &pool) - had).min(lack);
        let helps_quota =
            |at: &usize| self.candidates[*at].frees.iter().zip(&self.over).any(|(frees, over)| *frees > 0 && *over > 0);
        // One that must go for its quota anyway is nearly free.
        let works: SmallVec<[_; 8]> =
            pool.iter().map(|at| (*at, self.candidates[*at].work >> if helps_quota(at) { 4 } else { 0 })).collect();
        let work = |set: &[usize]| {
            works.iter().filter(|(at, _)| set.contains(at)).map(|(_, work)| *work).fold(0, Work::saturating_add)
        };
        let mut best: Option<(Work, Set)> = None;
        for gain in [most, 1].into_iter().dedup().filter(|gain| (1..=most).contains(gain)) {
            let mut set = pool.clone();
            if pool.len() > WEIGHED_ON_A_NODE {
                let enough = |count| {
                    (self.copies_with(fleet, site, run, &pool[pool.len() - count..]) >= had + gain).then_some(())
                };
                set.drain(..pool.len() - smallest(pool.len(), enough)?.0);
            }
            for candidate in set.clone().into_iter().take(WEIGHED_ON_A_NODE) {
                let others: Set = set.iter().copied().filter(|at| *at != candidate).collect();
                if !others.is_empty() && self.copies_with(fleet, site, run, &others) >= had + gain {
                    set = others;
                }
            }
            let total = work(&set);
            let mut cheaper =
                pool.iter().rev().filter(|at| set.len() > 1 && work(&[**at]) < total).take(WEIGHED_ON_A_NODE);
            if let Some(one) = cheaper.find(|at| self.copies_with(fleet, site, run, &[**at]) >= had + gain) {
                set = [*one].into_iter().collect();
            }
            // A gang makes about as much room on each of its nodes.
            let nodes = set.iter().map(|at| self.candidates[*at].sites.len()).min().unwrap_or(1) as i64;
            let price = work(&set) / (gain * nodes).min(lack) as Work;
            best = best.into_iter().chain([(price, set)]).min_by_key(|(price, _)| *price);
        }
        best
    }

    fn copies_with(&mut self, fleet: &Fleet, site: usize, run: usize, more: &[usize]) -> i64 {
        more.iter().for_each(|at| self.chosen[*at] = true);
        let room = self.room(site);
        more.iter().for_each(|at| self.chosen[*at] = false);
        self.wish.copies(fleet, self.sites[site].slot, &room)[run]
    }
}
