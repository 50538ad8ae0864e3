//! The way into placement: greedy first, then the search.

use hashbrown::HashMap;
use itertools::Itertools;

use super::{
    Board, Budget, Demand, Draft, Fleet, NodeSet, Room, Slot, Spot,
    demand::Choice,
    lookahead::Lookahead,
    ranking::{Need, Ranking},
    search::Outcome,
};
use crate::{Amount, Devices, ResourceOrder, Resources, Selector, Shape, Strategy};

/// The budget of a search that runs in line: well under a millisecond.
pub const QUICK_STEPS: u64 = 50_000;

/// This many equal bundles are counted before they are placed, which makes a failure cheap.
const COUNTED_FIRST: u32 = 64;

pub struct Placer<'a> {
    pub fleet: &'a mut Fleet,
    pub board: &'a mut Board,
    pub order: &'a ResourceOrder,
    /// `None` for plain best fit.
    pub(super) lookahead: Option<&'a mut Lookahead>,
    /// Once it is spent, unequal bundles are no longer placed. Equal ones always are.
    pub budget: Budget,
}

impl Placer<'_> {
    /// Tries greedy and a quick search. `None` proves nothing.
    pub fn quick(&mut self, demand: &Demand, scope: &NodeSet) -> Option<Draft> {
        self.greedy(demand, scope).or_else(|| {
            let question = self.question(demand, scope)?;
            match self.solve(&question, QUICK_STEPS) {
                Outcome::Found(answer) => Some(self.adopt(demand, scope, question.spots(&answer))),
                Outcome::Impossible | Outcome::OutOfBudget => None,
            }
        })
    }

    /// `None` if the work on `demand` must stop here.
    pub(super) fn may_go_on(&self, demand: &Demand) -> Option<()> {
        (demand.runs.len() == 1 || !self.budget.is_spent()).then_some(())
    }

    /// The nodes of `scope` that match.
    pub fn select(&mut self, selector: &Selector, scope: &NodeSet) -> NodeSet {
        let values: usize = selector.iter().map(|(_, rule)| 10 + rule.values.len()).sum();
        self.budget.spend(2 + values + scope.blocks().len() / if values == 0 { 16 } else { 2 });
        self.fleet.select(selector, scope)
    }

    /// What the first `select` with this selector may cost on top of the others.
    pub fn selector_steps(&self, selector: &Selector) -> usize {
        selector.iter().map(|(_, rule)| 50 + 15 * rule.values.len() + self.fleet.known().blocks().len()).sum()
    }

    /// Takes up to `most` bundles of the run from `room`, which is that of `slot`, and returns how many.
    pub(super) fn take_many(
        &self,
        (slot, room): (Slot, &mut Room),
        (run, most): (u32, u32),
        ask: &Resources,
        spots: &mut Vec<Spot>,
    ) -> u32 {
        let before = spots.len();
        if most > 1 && ask.gpu() == Amount::ZERO {
            let count = room.copies(ask).min(most);
            room.scalars.add(ask, -i64::from(count));
            spots.extend(std::iter::repeat_n(Spot { run, slot, gpus: Devices::NONE }, count as usize));
            self.budget.spend(10 + count as usize / 4);
        } else {
            spots.extend((0..most).map_while(|_| Some(Spot { run, slot, gpus: self.take(room, ask)? })));
            self.budget.spend(8 * (spots.len() - before));
        }
        (spots.len() - before) as u32
    }

    /// `take_many` on the board, until the next rollback.
    pub(super) fn suppose_many(&mut self, slot: Slot, part: (u32, u32), ask: &Resources, spots: &mut Vec<Spot>) -> u32 {
        let mut room = self.board.room(slot).clone();
        let taken = self.take_many((slot, &mut room), part, ask, spots);
        self.suppose(slot, room);
        taken
    }

    pub(super) fn suppose(&mut self, slot: Slot, room: Room) {
        // With the rollback, and the look-ahead's catching up.
        self.budget.spend(30 + 5 * room.scalars.len());
        self.board.suppose(slot, room);
    }

    /// The greedy pass within `scope`, whose nodes already suit the topology rules.
    pub(super) fn by_strategy(&mut self, demand: &Demand, scope: &NodeSet) -> Option<Draft> {
        self.budget.spend(10 + demand.runs.len() + demand.anchors.len());
        self.may_go_on(demand)?;
        if demand.runs.len() == 1 && demand.count() >= COUNTED_FIRST && !self.takes_all(demand, scope) {
            return None;
        }
        let (mark, mut draft) = (self.board.mark(), Draft::default());
        let placed = match demand.layout.strategy {
            Strategy::Pack => self.pack(demand, scope, &mut draft),
            Strategy::StrictPack => self.pack_strictly(demand, scope, &mut draft),
            Strategy::Spread | Strategy::StrictSpread => self.spread(demand, scope, &mut draft),
        };
        self.board.rollback(mark);
        placed.map(|()| self.spread_by_matching(demand, scope, draft))
    }

    /// Turns what a search found into a draft.
    pub fn adopt(&mut self, demand: &Demand, scope: &NodeSet, spots: Vec<Spot>) -> Draft {
        let mut draft = Draft { spots, method: crate::Method::Search, first_choice: None };
        let scope = self.permitted(demand, scope);
        let eligible = self.fleet.select(&demand.shape(0).selector, &scope);
        let fitting = self.fitting(demand.shape(0), &scope).len() as u32;
        draft.first_choice = Some(Choice { eligible: eligible.len() as u32, fitting, ..Choice::default() });
        if demand.layout.strategy == Strategy::Spread {
            self.even_out(demand, &scope, &mut draft);
        }
        self.repack(demand, &scope, &mut draft);
        draft
    }

    /// The nodes of `scope` that could take one such bundle.
    pub fn fitting(&mut self, shape: &Shape, scope: &NodeSet) -> NodeSet {
        let selection = self.select(&shape.selector, scope);
        self.passing(&Need::of([(&shape.resources, 1)]), &selection)
    }

    /// The nodes of `scope` that could take some bundle of `demand`. All of `scope`, if the budget runs out.
    pub fn useful(&mut self, demand: &Demand, scope: &NodeSet) -> NodeSet {
        let (mut useful, mut rest) = (NodeSet::default(), scope.clone());
        for run in &demand.runs {
            self.budget.spend(self.selector_steps(&run.shape.selector));
            if self.may_go_on(demand).is_none() {
                return scope.clone();
            }
            let fitting = self.fitting(&run.shape, &rest);
            useful.insert_all(&fitting);
            rest.remove_all(&fitting);
            if rest.is_empty() {
                break;
            }
        }
        useful
    }

    /// Records, if it is the first, a choice that took nodes from `ranking`.
    pub(super) fn note_choice(&self, draft: &mut Draft, eligible: &NodeSet, mut ranking: Ranking) {
        draft.first_choice.get_or_insert_with(|| Choice {
            eligible: eligible.len() as u32,
            fitting: ranking.fitting(),
            runners_up: std::iter::from_fn(|| ranking.next(self)).take(2).collect(),
        });
    }

    /// Sorts each run's spots so that neighbouring ranks share a node, and then the narrowest domain.
    pub fn order_ranks(&self, demand: &Demand, spots: &mut [Spot]) {
        let levels = demand.layout.prefer_within.iter().rev().chain(&demand.layout.across);
        if levels.clone().next().is_none() {
            return spots.sort_unstable_by_key(|spot| (spot.run, self.fleet.rank(spot.slot), spot.gpus));
        }
        let nodes: NodeSet = spots.iter().map(|spot| spot.slot).dedup().collect();
        let key = |slot: &Slot| {
            let labels = &self.fleet.node(*slot).labels;
            (levels.clone().map(|level| labels.get(level)).collect_vec(), self.fleet.rank(*slot))
        };
        let places: HashMap<Slot, u32> = nodes.iter().sorted_by_cached_key(key).zip(0..).collect();
        spots.sort_by_cached_key(|spot| (spot.run, places[&spot.slot], spot.gpus));
    }
}

/// The smallest number from 1 to `most` for which `attempt` succeeds, with its result.
///
/// Doubles and then bisects, so it is cheap when the answer is small. Larger numbers are assumed to succeed too.
pub fn smallest<T>(most: usize, mut attempt: impl FnMut(usize) -> Option<T>) -> Option<(usize, T)> {
    let mut failed = 0;
    let mut found = loop {
        let number = (failed * 2).max(1).min(most);
        if number == failed {
            return None;
        }
        match attempt(number) {
            Some(result) => break (number, result),
            None => failed = number,
        }
    };
    while found.0 - failed > 1 {
        let number = failed.midpoint(found.0);
        match attempt(number) {
            Some(result) => found = (number, result),
            None => failed = number,
        }
    }
    Some(found)
}
