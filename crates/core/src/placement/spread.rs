//! SPREAD and STRICT_SPREAD.
//!
//! A *unit* is a node, or a domain of the `across` label. Bundles go round the units like water filling them: those
//! with the fewest of the group's bundles come first, and the best fit wins among them.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use itertools::Itertools;

use super::{
    Demand, Draft, NodeSet, Placer, QUICK_STEPS, Slot, Spot, labels::LabelIndex, ranking::Need, search::Outcome,
};
use crate::{Layout, Strategy};

/// A run with this many bundles left is poured, if they outnumber the units or have gone round this often.
const FEWEST_POURED: u32 = 64;
const ROUNDS_BEFORE_POURING: u32 = 4;

/// Tells which nodes count as one.
pub struct Units(Option<Arc<LabelIndex>>);

impl Units {
    /// `None` for a node without the `across` label.
    pub fn of(&self, slot: Slot) -> Option<u32> {
        self.0.as_ref().map_or(Some(slot), |index| index.domain_of(slot))
    }

    pub fn around(&self, slots: impl Iterator<Item = Slot>) -> NodeSet {
        match &self.0 {
            Some(index) => index.around(slots),
            None => slots.collect(),
        }
    }

    /// `scope` has no more units than this.
    pub fn most_in(&self, scope: &NodeSet) -> usize {
        self.0.as_ref().map_or(usize::MAX, |index| index.domains().len()).min(scope.len())
    }

    /// How many bundles of the group each unit has.
    fn loads(&self, demand: &Demand, spots: &[Spot]) -> HashMap<Option<u32>, u32> {
        let mut loads = HashMap::new();
        for (slot, count) in demand.anchors.iter().copied().chain(spots.iter().map(|spot| (spot.slot, 1))) {
            *loads.entry(self.of(slot)).or_default() += count;
        }
        loads
    }
}

/// How far the units are filled.
pub(super) struct Levels {
    /// The nodes in scope, by how many of the group's bundles their unit has.
    pub nodes: BTreeMap<u32, NodeSet>,
    /// The nodes that have a bundle of the group.
    pub used: NodeSet,
}

impl Levels {
    fn new(demand: &Demand, units: &Units, scope: &NodeSet) -> Self {
        let mut levels = Self { nodes: BTreeMap::from([(0, scope.clone())]), used: demand.anchor_nodes() };
        let mut loads = units.loads(demand, &[]);
        for (slot, _) in &demand.anchors {
            if let Some(load) = loads.remove(&units.of(*slot)) {
                levels.raise(&units.around([*slot].into_iter()), 0, load);
            }
        }
        levels
    }

    /// Notes that `unit`, which had `level` bundles, has `more`.
    pub fn raise(&mut self, unit: &NodeSet, level: u32, more: u32) {
        let nodes = self.nodes.entry(level).or_default();
        let unit = unit.intersection(nodes);
        nodes.remove_all(&unit);
        self.nodes.entry(level + more).or_default().insert_all(&unit);
    }
}

impl Placer<'_> {
    pub fn units(&mut self, layout: &Layout) -> Units {
        Units(layout.across.as_ref().map(|label| self.fleet.label(label)))
    }

    pub(super) fn spread(&mut self, demand: &Demand, scope: &NodeSet, draft: &mut Draft) -> Option<()> {
        let units = self.units(&demand.layout);
        let mut levels = Levels::new(demand, &units, scope);
        let top = if demand.layout.strategy == Strategy::StrictSpread { 1 } else { u32::MAX };
        for (run, position) in demand.runs.iter().zip(0..) {
            let (mut left, mut floor, mut rounds, mut may_pour) = (run.count, 0, 0, top > 1);
            while left > 0 {
                self.may_go_on(demand)?;
                if may_pour
                    && left >= FEWEST_POURED
                    && (rounds >= ROUNDS_BEFORE_POURING || left as usize >= units.most_in(scope))
                {
                    left -= self.pour(demand, (position, left), &units, &mut levels, draft);
                    may_pour = false;
                    continue;
                }
                let (&level, _) = levels.nodes.range(floor..top).next()?;
                let placed = self.go_round(demand, (position, left), &units, (level, &mut levels), draft);
                if levels.nodes[&level].is_empty() {
                    levels.nodes.remove(&level);
                }
                (left, floor, rounds) = (left - placed, level + 1, rounds + u32::from(placed > 0));
            }
        }
        Some(())
    }

    /// Gives up to `count` of the units at `level` one bundle of the run each, and returns how many.
    fn go_round(
        &mut self,
        demand: &Demand,
        (run, count): (u32, u32),
        units: &Units,
        (level, levels): (u32, &mut Levels),
        draft: &mut Draft,
    ) -> u32 {
        let (shape, mut placed) = (demand.shape(run), 0);
        let need = Need::of([(&shape.resources, 1)]);
        // Inside a domain, nodes that the group does not use yet come first.
        let passes: &[bool] = if units.0.is_some() && level > 0 { &[true, false] } else { &[false] };
        for only_unused in passes {
            let mut eligible = self.select(&shape.selector, &levels.nodes[&level]);
            if *only_unused {
                self.budget.spend(levels.used.blocks().len());
                eligible.remove_all(&levels.used);
            }
            let (mut ranking, before) = (self.rank(&need, &eligible), placed);
            while placed < count
                && self.may_go_on(demand).is_some()
                && let Some(slot) = ranking.next_among(self, &levels.nodes[&level])
            {
                placed += self.suppose_many(slot, (run, 1), &shape.resources, &mut draft.spots);
                let unit = units.around([slot].into_iter());
                self.budget.spend(10 + 4 * unit.blocks().len());
                levels.raise(&unit, level, 1);
                levels.used.insert(slot);
            }
            if placed > before {
                self.note_choice(draft, &eligible, ranking);
            }
            if placed == count {
                break;
            }
        }
        placed
    }

    /// With several shapes, greedy can double up where a matching would not.
    pub(super) fn spread_by_matching(&mut self, demand: &Demand, scope: &NodeSet, mut draft: Draft) -> Draft {
        if demand.layout.strategy != Strategy::Spread || demand.runs.len() == 1 {
            return draft;
        }
        let units = self.units(&demand.layout);
        if draft.spots.iter().map(|spot| units.of(spot.slot)).all_unique() {
            return draft;
        }
        let strict =
            Demand { layout: Layout { strategy: Strategy::StrictSpread, ..demand.layout.clone() }, ..demand.clone() };
        let question = (draft.spots.len() <= units.most_in(scope)).then(|| self.question(&strict, scope)).flatten();
        if let Some((Outcome::Found(answer), question)) =
            question.map(|question| (self.solve(&question, QUICK_STEPS), question))
        {
            return self.adopt(&strict, scope, question.spots(&answer));
        }
        // Each shape costs a pass over the nodes.
        if demand.runs.len() <= 16 {
            self.even_out(demand, scope, &mut draft);
        }
        draft
    }

    /// Moves bundles from crowded units to emptier ones.
    pub(super) fn even_out(&mut self, demand: &Demand, scope: &NodeSet, draft: &mut Draft) {
        const ROUNDS: usize = 16;
        if self.budget.afford(60 * draft.spots.len()).is_none() {
            return;
        }
        let scope = match &demand.layout.within {
            Some(label) => self.fleet.label(label).around(draft.nodes().iter()).intersection(scope),
            None => scope.clone(),
        };
        let (units, mark) = (self.units(&demand.layout), self.board.mark());
        let mut loads = units.loads(demand, &draft.spots);
        for spot in &draft.spots {
            self.board.alter(spot.slot, |room| room.deduct(&demand.shape(spot.run).resources, spot.gpus));
        }
        draft.spots.sort_by_key(|spot| spot.run);
        'rounds: for _ in 0..ROUNDS {
            let mut moved = false;
            for spots in draft.spots.chunk_by_mut(|a, b| a.run == b.run) {
                let shape = demand.shape(spots[0].run);
                let load = |loads: &HashMap<_, u32>, slot| loads.get(&units.of(slot)).copied().unwrap_or(0);
                let fitting = self.fitting(shape, &scope);
                if self.budget.afford(2 * fitting.len() + 20 * spots.len()).is_none() {
                    break 'rounds;
                }
                let targets =
                    fitting.iter().k_smallest_by_key(spots.len(), |slot| (load(&loads, *slot), self.fleet.rank(*slot)));
                let mut targets = targets.peekable();
                spots.sort_by_key(|spot| std::cmp::Reverse(load(&loads, spot.slot)));
                for spot in spots {
                    let Some(slot) = targets.next_if(|slot| load(&loads, *slot) + 1 < load(&loads, spot.slot)) else {
                        continue;
                    };
                    let mut room = self.board.room(slot).clone();
                    let gpus = self.take(&mut room, &shape.resources).expect("the node fits");
                    self.suppose(slot, room);
                    self.board.alter(spot.slot, |room| room.give_back(&shape.resources, spot.gpus));
                    *loads.entry(units.of(spot.slot)).or_default() -= 1;
                    *loads.entry(units.of(slot)).or_default() += 1;
                    (spot.slot, spot.gpus, moved) = (slot, gpus, true);
                }
            }
            if !moved {
                break;
            }
        }
        self.board.rollback(mark);
    }
}
