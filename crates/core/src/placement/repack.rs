//! PACK for a few unequal bundles, where the longest stretch each time can take more nodes than are needed.
//!
//! It tries the ways to part the bundles into fewer loads. A load keeps as many of its best nodes as there are loads,
//! which is enough for each to get one of its own if that can be done at all.

use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{
    Demand, Draft, NodeSet, Placer, Spot,
    pack::{Filled, Parcel},
};
use crate::{Amount, Method, Strategy};

const MOST_BUNDLES: u32 = 16;
const STEPS: u64 = 20_000;

/// How many bundles of each run.
type Counts = SmallVec<[u32; 8]>;

struct Parting<'a, 'b> {
    placer: &'a mut Placer<'b>,
    demand: &'a Demand,
    scope: NodeSet,
    /// For each resource: the most that a node has, and what each run asks.
    resources: Vec<(i128, Vec<i128>)>,
    nodes_kept: usize,
    nodes_for: HashMap<Counts, Rc<[Filled]>>,
    /// The nodes for each load that is settled.
    settled: Vec<Rc<[Filled]>>,
    deadline: u64,
}

impl Placer<'_> {
    /// Moves a new group to fewer nodes of the domains that it has, if a short search finds a way.
    pub(super) fn repack(&mut self, demand: &Demand, scope: &NodeSet, draft: &mut Draft) {
        let layout = &demand.layout;
        let is_small_mix = demand.runs.len() > 1 && demand.count() <= MOST_BUNDLES;
        if layout.strategy != Strategy::Pack || !is_small_mix || !demand.anchors.is_empty() {
            return;
        }
        let nodes = draft.nodes();
        // Greedy has tried a single node.
        let fewest = if draft.method == Method::Search { 1 } else { 2 };
        if nodes.len() <= fewest {
            return;
        }
        let mut scope = scope.clone();
        for label in layout.within.iter().chain(&layout.prefer_within) {
            scope = scope.intersection(&self.fleet.label(label).around(nodes.iter()));
        }
        scope.insert_all(&nodes);
        let resources = demand.totals().into_iter().map(|(resource, _)| {
            let most = self.fleet.stock(&resource).map_or(Amount(1), |stock| stock.largest());
            (most.0.into(), demand.runs.iter().map(|run| run.shape.resources.get(&resource).0.into()).collect())
        });
        let (resources, deadline) = (resources.collect(), self.budget.spent() + STEPS);
        let (nodes_kept, nodes_for, settled) = (nodes.len() - 1, HashMap::new(), Vec::new());
        let mut parting = Parting { placer: self, demand, scope, resources, nodes_kept, nodes_for, settled, deadline };
        let (all, mut used): (Counts, _) = (demand.runs.iter().map(|run| run.count).collect(), nodes.len());
        while used > fewest
            && let Some(spots) = parting.part(&all, used - 1)
        {
            draft.spots = spots;
            used = draft.nodes().len();
        }
    }
}

impl Parting<'_, '_> {
    /// Places `left` on at most so many nodes, beside the settled loads.
    fn part(&mut self, left: &Counts, nodes: usize) -> Option<Vec<Spot>> {
        let Some(first) = left.iter().position(|count| *count > 0) else {
            return self.seat(&self.settled, &mut Vec::new());
        };
        let sum = |asks: &[i128]| asks.iter().zip(left).map(|(ask, count)| ask * i128::from(*count)).sum::<i128>();
        if self.resources.iter().any(|(most, asks)| sum(asks) > most * nodes as i128) {
            return None;
        }
        if nodes == 1 {
            return self.settle(left, left, nodes);
        }
        // The next load is the one that has the first bundle.
        let mut load = Counts::from_elem(0, left.len());
        load[first] = 1;
        self.grow(&mut load, first, left, nodes)
    }

    /// Tries `load` with more bundles of the runs from `from` on, and then as it is.
    fn grow(&mut self, load: &mut Counts, from: usize, left: &Counts, nodes: usize) -> Option<Vec<Spot>> {
        self.nodes_for(load)?;
        for run in from..left.len() {
            if load[run] < left[run] {
                load[run] += 1;
                let found = self.grow(load, run, left, nodes);
                load[run] -= 1;
                if found.is_some() {
                    return found;
                }
            }
        }
        self.settle(load, left, nodes)
    }

    fn settle(&mut self, load: &Counts, left: &Counts, nodes: usize) -> Option<Vec<Spot>> {
        let takers = self.nodes_for(load)?;
        self.settled.push(takers);
        let found = self.part(&left.iter().zip(load).map(|(left, taken)| left - taken).collect(), nodes - 1);
        self.settled.pop();
        found
    }

    fn afford(&self, steps: usize) -> Option<()> {
        self.placer.budget.afford(steps).filter(|()| self.placer.budget.spent() < self.deadline)
    }

    /// The best nodes for a load. `None` if there is none.
    fn nodes_for(&mut self, counts: &Counts) -> Option<Rc<[Filled]>> {
        self.afford(4)?;
        let Self { placer, demand, scope, nodes_kept, nodes_for, .. } = self;
        let nodes = nodes_for.entry(counts.clone()).or_insert_with(|| {
            let load: Parcel = (0..).zip(counts.iter().copied()).filter(|(_, count)| *count > 0).collect();
            placer.best_nodes(demand, load, scope, *nodes_kept).into()
        });
        (!nodes.is_empty()).then(|| nodes.clone())
    }

    /// Gives each of `loads` a node that is not `taken`.
    fn seat<'f>(&self, loads: &'f [Rc<[Filled]>], taken: &mut Vec<&'f Filled>) -> Option<Vec<Spot>> {
        let Some((nodes, rest)) = loads.split_first() else {
            return Some(taken.iter().flat_map(|filled| filled.spots.iter().copied()).collect());
        };
        self.afford(2)?;
        nodes.iter().find_map(|node| {
            taken.iter().all(|other| other.slot != node.slot).then_some(())?;
            taken.push(node);
            let found = self.seat(rest, taken);
            taken.pop();
            found
        })
    }
}
