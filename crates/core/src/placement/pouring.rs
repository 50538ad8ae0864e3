//! SPREAD for a run that goes round the units many times. Whole rounds need no choice between units, so each unit's
//! part of them is worked out first, and then placed in one go.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    Demand, Draft, NodeSet, Placer, Slot,
    counting::NODE_STEPS,
    demand::Choice,
    ranking::Need,
    spread::{Levels, Units},
};

/// A unit that has room.
struct Vessel {
    level: u32,
    /// How many more bundles it takes.
    depth: u64,
    fitting: NodeSet,
}

impl Vessel {
    fn takes_below(&self, level: u32) -> u64 {
        u64::from(level.saturating_sub(self.level)).min(self.depth)
    }
}

impl Placer<'_> {
    /// Places as many whole rounds as `count` bundles of the run make, and returns how many bundles that was.
    pub(super) fn pour(
        &mut self,
        demand: &Demand,
        (run, count): (u32, u32),
        units: &Units,
        levels: &mut Levels,
        draft: &mut Draft,
    ) -> u32 {
        let (shape, mut vessels) = (demand.shape(run), BTreeMap::new());
        let mut choice = Choice::default();
        for (level, nodes) in &levels.nodes {
            choice.eligible += self.select(&shape.selector, nodes).len() as u32;
            for slot in self.fitting(shape, nodes).iter() {
                let empty = || Vessel { level: *level, depth: 0, fitting: NodeSet::default() };
                let vessel = vessels.entry(units.of(slot)).or_insert_with(empty);
                vessel.depth += u64::from(self.board.room(slot).copies(&shape.resources));
                vessel.fitting.insert(slot);
                choice.fitting += 1;
            }
        }
        self.budget.spend(choice.fitting as usize * 3 * NODE_STEPS);
        let vessels = vessels.into_values().collect_vec();
        let Some(lowest) = vessels.iter().map(|vessel| vessel.level).min() else { return 0 };
        let needs = |level| vessels.iter().map(|vessel| vessel.takes_below(level)).sum::<u64>();
        let highest = vessels.iter().map(|vessel| vessel.level).fold(lowest, u32::max);
        let (mut reached, mut beyond) = (lowest, highest + count + 1);
        while beyond - reached > 1 {
            let level = reached.midpoint(beyond);
            *if needs(level) <= count.into() { &mut reached } else { &mut beyond } = level;
        }

        let before = draft.spots.len();
        for vessel in &vessels {
            let share = vessel.takes_below(reached) as u32;
            if share > 0 {
                self.fill_unit(demand, (run, share), &vessel.fitting, &mut levels.used, draft);
                levels.raise(&units.around(vessel.fitting.iter().take(1)), vessel.level, share);
                draft.first_choice.get_or_insert_with(|| choice.clone());
            }
        }
        (draft.spots.len() - before) as u32
    }

    /// Gives one bundle to each node that the group does not use yet, and the rest to the best fits.
    fn fill_unit(
        &mut self,
        demand: &Demand,
        (run, mut count): (u32, u32),
        fitting: &NodeSet,
        used: &mut NodeSet,
        draft: &mut Draft,
    ) {
        let ask = &demand.shape(run).resources;
        let mut put = |placer: &mut Self, used: &mut NodeSet, slot: Slot, most: u32| {
            used.insert(slot);
            placer.suppose_many(slot, (run, most), ask, &mut draft.spots)
        };
        if let Ok(slot) = fitting.iter().exactly_one() {
            put(self, used, slot, count);
            return;
        }
        let unused = fitting.iter().filter(|slot| !used.contains(*slot)).collect();
        for (nodes, each) in [(&unused, 1), (fitting, u32::MAX)] {
            if count as usize >= nodes.len() && each == 1 {
                nodes.iter().for_each(|slot| count -= put(self, used, slot, 1));
            } else if count > 0 {
                let mut ranking = self.rank(&Need::of([(ask, 1)]), nodes);
                while count > 0
                    && let Some(slot) = ranking.next(self)
                {
                    count -= put(self, used, slot, each.min(count));
                }
            }
        }
    }
}
