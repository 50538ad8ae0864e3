//! PACK and STRICT_PACK.
//!
//! Each shape first fills the nodes that the group already uses. A new node is the tightest of those that take the
//! longest stretch of the bundles that are left, so the group gets one node if one will do.

use std::borrow::Cow;

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::{
    Demand, Draft, NodeSet, Placer, Room, Slot, Spot, WHOLE,
    ranking::{Need, Ranking},
    search::{self, Bin, Item, Outcome, Problem},
};
use crate::{Amount, ONE, Resource, Resources, Shape};

/// The search's budget for sharing out one node's devices.
const DEVICE_STEPS: u64 = 2_000;
/// Fractions of several sizes are tried on this many differently filled nodes, and searched for on the first few.
const MOST_MISSES: usize = 64;
const MISSES_SEARCHED: usize = 4;
/// After the first node, a stretch of unequal bundles is tried at this length or twice the last, and then longer.
const SHORTEST_TRY: u32 = 64;

/// Bundles meant for one node: each run, with how many of it.
pub(super) type Parcel = SmallVec<[(u32, u32); 4]>;

/// The best node for a load, with the others that may take it.
struct Opening {
    load: Parcel,
    eligible: NodeSet,
    ranking: Ranking,
    first: Filled,
}

/// What earlier openings tell of the next one's length.
#[derive(Clone, Copy)]
struct Reach {
    first_try: u32,
    most: u32,
}

/// A node with a load on it.
pub(super) struct Filled {
    pub slot: Slot,
    room: Room,
    pub spots: Vec<Spot>,
}

impl Placer<'_> {
    pub(super) fn pack_strictly(&mut self, demand: &Demand, scope: &NodeSet, draft: &mut Draft) -> Option<()> {
        let load = demand.runs.iter().zip(0..).map(|(run, position)| (position, run.count)).collect();
        let opening = self.opening(demand, load, scope)?;
        draft.spots = opening.first.spots;
        self.note_choice(draft, &opening.eligible, opening.ranking);
        Some(())
    }

    pub(super) fn pack(&mut self, demand: &Demand, scope: &NodeSet, draft: &mut Draft) -> Option<()> {
        let mut left: SmallVec<[u32; 4]> = demand.runs.iter().map(|run| run.count).collect();
        let mut used = demand.anchor_nodes().intersection(scope);
        let (mut unplaced, mut reach) = (demand.count(), Reach { first_try: u32::MAX, most: u32::MAX });
        for run in 0..left.len() {
            self.may_go_on(demand)?;
            if left[run] > 0 && !used.is_empty() {
                let placed = self.top_up(demand, run as u32, left[run], &used, draft);
                (left[run], unplaced) = (left[run] - placed, unplaced - placed);
            }
            reach.most = u32::MAX;
            while left[run] > 0 {
                let Opening { load, eligible, mut ranking, first } =
                    self.best_opening(demand, run, &left, reach, scope)?;
                let (mut next, length) = (Some(first), load.iter().map(|(_, count)| count).sum::<u32>());
                while let Some(Filled { slot, room, mut spots }) = next {
                    load.iter().for_each(|(run, count)| left[*run as usize] -= count);
                    draft.spots.append(&mut spots);
                    unplaced -= length;
                    if unplaced > 0 {
                        used.insert(slot);
                        self.suppose(slot, room);
                    }
                    self.may_go_on(demand)?;
                    next = (left[run] >= load[0].1).then(|| self.fill_next(demand, &load, &mut ranking)).flatten();
                }
                self.note_choice(draft, &eligible, ranking);
                let is_exhausted = left[run] >= length;
                reach = Reach {
                    first_try: SHORTEST_TRY.max(2 * length),
                    most: if is_exhausted { length - 1 } else { u32::MAX },
                };
            }
        }
        Some(())
    }

    /// Puts up to `count` bundles on the nodes in `used`, and returns how many.
    fn top_up(&mut self, demand: &Demand, run: u32, count: u32, used: &NodeSet, draft: &mut Draft) -> u32 {
        let shape = demand.shape(run);
        let eligible = self.select(&shape.selector, used);
        let (mut ranking, mut placed) = (self.rank(&Need::of([(&shape.resources, 1)]), &eligible), 0);
        while placed < count
            && let Some(slot) = ranking.next(self)
        {
            placed += self.suppose_many(slot, (run, count - placed), &shape.resources, &mut draft.spots);
        }
        if placed > 0 {
            self.note_choice(draft, &eligible, ranking);
        }
        placed
    }

    /// The opening for the longest stretch of what is left from `run` on.
    fn best_opening(
        &mut self,
        demand: &Demand,
        run: usize,
        left: &[u32],
        reach: Reach,
        scope: &NodeSet,
    ) -> Option<Opening> {
        let stretch = |mut length: u32| -> Parcel {
            let runs = (run..left.len()).filter(|run| left[*run] > 0);
            runs.map_while(|run| {
                let count = left[run].min(length);
                length -= count;
                (count > 0).then_some((run as u32, count))
            })
            .collect()
        };
        let (mut best, mut fits, mut limit) = (None, 0, reach.first_try.min(reach.most));
        let mut fails = loop {
            let most = self.longest_stretch(demand, run, left, limit, scope);
            if most == fits {
                return best;
            }
            match self.opening(demand, stretch(most), scope) {
                Some(opening) if most < limit => return Some(opening),
                Some(opening) => (best, fits, limit) = (Some(opening), most, reach.most.min(most.saturating_mul(2))),
                None => break most,
            }
        };
        while fails - fits > 1 {
            // One bundle first, since on a full cluster that settles it.
            let length = if fits == 0 { 1 } else { u32::midpoint(fits, fails) };
            match self.opening(demand, stretch(length), scope) {
                Some(opening) => (best, fits) = (Some(opening), length),
                None => fails = length,
            }
        }
        best
    }

    /// How many of the bundles from `first` on, up to `limit`, suit one node of `scope`, and would fit it if it had
    /// the most of everything.
    fn longest_stretch(&mut self, demand: &Demand, first: usize, left: &[u32], limit: u32, scope: &NodeSet) -> u32 {
        let (mut sum, mut length, mut suited) = (Resources::default(), 0, Cow::Borrowed(scope));
        let (mut whole_gpus, mut fractions, mut least_fraction) = (0, 0, ONE);
        for (run, count) in demand.runs.iter().zip(left).skip(first).filter(|(_, count)| **count > 0) {
            // Bundles that are each tied to a node of their own would otherwise all be tried together, for each node.
            if demand.runs.len() > 1 && (self.budget.afford(10).is_none() || !self.narrow(&mut suited, &run.shape)) {
                break;
            }
            let (ask, gpu) = (&run.shape.resources, run.shape.resources.gpu().0);
            let most = |resource| self.fleet.stock(resource).map_or(Amount::ZERO, |stock| stock.largest());
            let copies = ask.iter().map(|(resource, amount)| (most(resource).0 - sum.get(resource).0) / amount.0);
            let mut copies = copies.fold(i64::from((*count).min(limit - length)), i64::min);
            if (1..ONE).contains(&gpu) {
                // A device has so many places of this size, and each fraction that is no smaller takes one.
                let places = (most(&Resource::Gpu).0 - whole_gpus) / ONE * (ONE / gpu);
                copies = copies.min(places - if gpu <= least_fraction { fractions } else { 0 }).max(0);
                (fractions, least_fraction) = (fractions + copies, least_fraction.min(gpu));
            } else {
                whole_gpus += gpu * copies;
            }
            length += copies as u32;
            if copies < i64::from(*count) {
                break;
            }
            sum.add(ask, copies);
        }
        length
    }

    /// Keeps the nodes that have the shape's labels and custom resources. False if none is left.
    fn narrow(&mut self, nodes: &mut Cow<'_, NodeSet>, shape: &Shape) -> bool {
        if !shape.selector.is_empty() {
            *nodes = Cow::Owned(self.select(&shape.selector, nodes));
        }
        for (resource, _) in shape.resources.iter().filter(|(resource, _)| matches!(resource, Resource::Custom(_))) {
            let Some(stock) = self.fleet.stock(resource) else { return false };
            self.budget.spend(10 + stock.holders.blocks().len().min(nodes.blocks().len()));
            *nodes = Cow::Owned(stock.holders.intersection(nodes));
        }
        !nodes.is_empty()
    }

    fn opening(&mut self, demand: &Demand, load: Parcel, scope: &NodeSet) -> Option<Opening> {
        self.budget.spend(5 * load.len());
        self.may_go_on(demand)?;
        let mut eligible = self.select(&demand.shape(load[0].0).selector, scope);
        for selector in load[1..].iter().map(|(run, _)| &demand.shape(*run).selector).filter(|s| !s.is_empty()) {
            eligible = self.select(selector, &eligible);
        }
        let need = Need::of(load.iter().map(|(run, count)| (&demand.shape(*run).resources, *count)));
        let mut ranking = self.rank(&need, &eligible);
        let first = self.fill_next(demand, &load, &mut ranking)?;
        Some(Opening { load, eligible, ranking, first })
    }

    /// Up to `count` nodes that each take the load.
    pub(super) fn best_nodes(&mut self, demand: &Demand, load: Parcel, scope: &NodeSet, count: usize) -> Vec<Filled> {
        let Some(Opening { load, mut ranking, first, .. }) = self.opening(demand, load, scope) else {
            return Vec::new();
        };
        let others = std::iter::from_fn(|| self.fill_next(demand, &load, &mut ranking));
        std::iter::once(first).chain(others).take(count).collect()
    }

    /// The next node of `ranking` whose devices take the load too.
    fn fill_next(&self, demand: &Demand, load: &Parcel, ranking: &mut Ranking) -> Option<Filled> {
        let gpu_shapes = load.iter().filter(|(run, _)| demand.shape(*run).resources.gpu() > Amount::ZERO).count();
        let mut missed = None::<HashSet<_>>;
        loop {
            let slot = ranking.next(self)?;
            self.may_go_on(demand)?;
            let (shares, misses) = (&self.board.room(slot).shares, missed.as_ref().map_or(0, HashSet::len));
            if missed.as_ref().is_some_and(|missed| missed.contains(shares)) {
                continue;
            }
            let mut filled = self.fill(demand, load, slot);
            if filled.is_none() && gpu_shapes > 1 {
                filled = self.fill_tightest(demand, load, slot);
            }
            if filled.is_none() && gpu_shapes > 1 && misses < MISSES_SEARCHED {
                filled = self.fill_by_search(demand, load, slot);
            }
            if filled.is_some() {
                return filled;
            }
            let untouched = Amount::whole(shares.iter().filter(|share| **share == WHOLE).count() as i64);
            let is_roomiest = self.fleet.stock(&Resource::Gpu).is_some_and(|stock| stock.largest() == untouched);
            if is_roomiest || gpu_shapes > 1 && misses == MOST_MISSES {
                return None;
            }
            missed.get_or_insert_default().insert(shares);
        }
    }

    fn fill(&self, demand: &Demand, load: &Parcel, slot: Slot) -> Option<Filled> {
        let (mut room, mut spots) = (self.board.room(slot).clone(), Vec::new());
        let takes = |&(run, count): &(u32, u32)| {
            self.take_many((slot, &mut room), (run, count), &demand.shape(run).resources, &mut spots) == count
        };
        load.iter().all(takes).then_some(Filled { slot, room, spots })
    }

    /// With the tightest device each time, whatever the policy prefers.
    fn fill_tightest(&self, demand: &Demand, load: &Parcel, slot: Slot) -> Option<Filled> {
        let mut room = self.board.room(slot).clone();
        let bundles = load.iter().flat_map(|(run, count)| std::iter::repeat_n(*run, *count as usize));
        let spots = bundles.inspect(|_| self.budget.spend(8));
        let spots = spots.map(|run| Some(Spot { run, slot, gpus: room.take(&demand.shape(run).resources)? }));
        let spots = spots.collect::<Option<_>>()?;
        Some(Filled { slot, room, spots })
    }

    /// For fractions of several sizes, which the tightest device each time can fail to fit.
    fn fill_by_search(&self, demand: &Demand, load: &Parcel, slot: Slot) -> Option<Filled> {
        self.budget.afford(DEVICE_STEPS as usize + 100 * load.len())?;
        let mut room = self.board.room(slot).clone();
        let item = |&(run, count): &(u32, u32)| Item { ask: demand.shape(run).resources.clone(), count, selection: 0 };
        let problem = Problem {
            items: load.iter().map(item).collect(),
            bins: vec![Bin { room: room.clone(), zone: 0, unit: 0, has_gpu: true }],
            selections: vec![NodeSet::from_iter([0])],
            one_per_unit: false,
        };
        let Outcome::Found(answer) = search::solve(&problem, DEVICE_STEPS) else { return None };
        let spots: Vec<_> = answer.iter().map(|a| Spot { run: load[a.item as usize].0, slot, gpus: a.gpus }).collect();
        spots.iter().for_each(|spot| room.deduct(&demand.shape(spot.run).resources, spot.gpus));
        Some(Filled { slot, room, spots })
    }
}
