//! Copies the nodes that matter into a problem for the search, and reads its answer back.

use hashbrown::HashMap;
use itertools::Itertools;

use super::{
    Demand, NodeSet, Placer, QUICK_STEPS, Room, Slot, Spot,
    labels::LabelIndex,
    ranking::Need,
    search::{self, Assignment, Bin, Item, Outcome, Problem},
};
use crate::{Amount, Labels, Name, Resource, ResourceOrder, Strategy, Total};

/// A node that a question may use. It need not exist.
#[derive(Debug, Clone)]
pub struct Site<'a> {
    pub slot: Slot,
    pub room: Room,
    pub labels: &'a Labels,
}

#[derive(Debug)]
pub struct Question {
    problem: Problem,
    /// The node of each bin.
    slots: Vec<Slot>,
}

impl Placer<'_> {
    /// What is left to ask once greedy has failed. `None` means that there is no placement, unless the budget is spent.
    pub fn question(&mut self, demand: &Demand, scope: &NodeSet) -> Option<Question> {
        if demand.runs.len() == 1 {
            return None;
        }
        self.may_go_on(demand)?;
        let scope = self.permitted(demand, scope);
        let scope = self.in_ample_domains(demand, &scope);
        if self.shortfall(demand, &scope).is_some() {
            return None;
        }
        let nodes = self.relevant(demand, &scope);
        if nodes.is_empty() || self.exceeds_sums(demand, &nodes) {
            return None;
        }
        self.afford_question(demand, nodes.len())?;
        Some(Question::new(demand, self.order, self.sites(&nodes)))
    }

    /// Pays for copying so many nodes into a question, and for the search's reading it.
    pub fn afford_question(&self, demand: &Demand, nodes: usize) -> Option<()> {
        let pairs = demand.runs.len() * nodes;
        let pairs = if demand.layout.strategy == Strategy::StrictSpread { pairs } else { pairs / 4 };
        self.budget.afford(80 * nodes + 100 * demand.runs.len() + 2 * demand.count() as usize + pairs)
    }

    /// A search that counts against the budget. Most that are decided take only a small part of their `steps`.
    pub fn solve(&self, question: &Question, steps: u64) -> Outcome {
        let outcome = question.solve(steps);
        self.budget.spend(steps as usize / if outcome == Outcome::OutOfBudget { 1 } else { 8 });
        outcome
    }

    /// Whether no domain, or not even all of `scope`, has enough in sum. It takes one pass over the runs and nodes.
    pub(super) fn is_short_in_sum(&mut self, demand: &Demand, scope: &NodeSet) -> bool {
        let scope = self.in_ample_domains(demand, scope);
        scope.is_empty() || self.exceeds_sums(demand, &scope)
    }

    /// The nodes of `scope`, less those whose `within` domain has too little in sum.
    fn in_ample_domains(&mut self, demand: &Demand, scope: &NodeSet) -> NodeSet {
        let Some(label) = &demand.layout.within else { return scope.clone() };
        let (index, mut nodes) = (self.fleet.label(label), NodeSet::default());
        for (.., domain) in self.ample_domains(demand, &index, scope) {
            nodes.insert_all(index.nodes(domain));
        }
        nodes.intersection(scope)
    }

    /// Nodes of `scope` that hold a placement if `scope` does.
    pub fn relevant(&mut self, demand: &Demand, scope: &NodeSet) -> NodeSet {
        let (layout, count) = (&demand.layout, demand.count() as usize);
        if layout.strategy == Strategy::StrictPack {
            let need = Need::of(demand.runs.iter().map(|run| (&run.shape.resources, run.count)));
            return self.passing(&need, scope);
        }
        if layout.within.is_some() || layout.across.is_some() || demand.runs.len() * count >= scope.len() {
            return self.useful(demand, scope);
        }
        // A shape with a node for every bundle of the group always finds one untouched, so it needs no more.
        let mut nodes = NodeSet::default();
        for run in &demand.runs {
            if self.may_go_on(demand).is_none() {
                return scope.clone();
            }
            let selection = self.select(&run.shape.selector, scope);
            let mut ranking = self.rank(&Need::of([(&run.shape.resources, 1)]), &selection);
            std::iter::from_fn(|| ranking.next(self)).take(count).for_each(|slot| nodes.insert(slot));
        }
        nodes
    }

    pub fn sites(&self, nodes: &NodeSet) -> Vec<Site<'_>> {
        let site = |slot| Site { slot, room: self.board.room(slot).clone(), labels: &self.fleet.node(slot).labels };
        self.fleet.sorted(nodes).into_iter().map(site).collect()
    }
}

impl Question {
    pub fn new(demand: &Demand, order: &ResourceOrder, mut sites: Vec<Site<'_>>) -> Self {
        let layout = &demand.layout;
        sites.retain(|site| layout.within.iter().chain(&layout.across).all(|label| site.labels.get(label).is_some()));
        let (mut items, mut selections) = items_on(demand, &sites);
        let useless = useless(&items, &selections, &sites);
        if !useless.is_empty() {
            sites = sites.into_iter().zip(0..).filter(|(_, at)| !useless.contains(*at)).map(|(site, _)| site).collect();
            (items, selections) = items_on(demand, &sites);
        }
        let zones = match (&layout.within, layout.strategy) {
            (_, Strategy::StrictPack) => number(&sites, None),
            (Some(label), _) => number(&sites, Some(label)),
            (None, _) => vec![0; sites.len()],
        };
        let zones = tightest_first(zones, &sites, demand.leading(order), demand.total(&Resource::Gpu) > Total::ZERO);
        let units = number(&sites, layout.across.as_ref());
        let slots = sites.iter().map(|site| site.slot).collect();
        let bin = |(site, zone, unit): (Site<'_>, u32, u32)| Bin {
            has_gpu: !site.room.shares.is_empty(),
            room: site.room,
            zone,
            unit,
        };
        let bins = itertools::izip!(sites, zones, units).map(bin).collect();
        Self {
            problem: Problem { items, bins, selections, one_per_unit: layout.strategy == Strategy::StrictSpread },
            slots,
        }
    }

    pub fn solve(&self, steps: u64) -> Outcome {
        // A matching runs to its end whatever the budget, which with this many shapes is too long to do in line.
        if steps <= QUICK_STEPS && self.problem.items.len() > 2_000 {
            return Outcome::OutOfBudget;
        }
        search::solve(&self.problem, steps)
    }

    pub fn node_count(&self) -> usize {
        self.slots.len()
    }

    pub fn spots(&self, answer: &[Assignment]) -> Vec<Spot> {
        answer.iter().map(|a| Spot { run: a.item, slot: self.slots[a.bin as usize], gpus: a.gpus }).collect()
    }

    pub(super) fn rooms(&self) -> impl Iterator<Item = (Slot, &Room)> {
        self.slots.iter().copied().zip(self.problem.bins.iter().map(|bin| &bin.room))
    }
}

/// The demand's items, and for each distinct selector the positions of the sites that match it.
fn items_on(demand: &Demand, sites: &[Site<'_>]) -> (Vec<Item>, Vec<NodeSet>) {
    let all: NodeSet = (0..sites.len() as Slot).collect();
    let index = |key: &Name| {
        let mut index = LabelIndex::default();
        for (site, position) in sites.iter().zip(0..) {
            site.labels.get(key).into_iter().for_each(|value| index.insert(position, value));
        }
        index
    };
    let (mut indexes, mut numbers, mut selections) = (HashMap::new(), HashMap::new(), Vec::new());
    let mut items = Vec::new();
    for run in &demand.runs {
        let selection = *numbers.entry(&run.shape.selector).or_insert(selections.len() as u32);
        if selection as usize == selections.len() {
            let mut matching = all.clone();
            for (key, rule) in run.shape.selector.iter() {
                let label: &LabelIndex = indexes.entry(key).or_insert_with(|| index(key));
                label.narrow(&mut matching, rule);
            }
            selections.push(matching.intersection(&all));
        }
        items.push(Item { ask: run.shape.resources.clone(), count: run.count, selection });
    }
    (items, selections)
}

/// The positions of the sites that can take no item.
fn useless(items: &[Item], selections: &[NodeSet], sites: &[Site<'_>]) -> NodeSet {
    let mut useless: NodeSet = (0..sites.len() as Slot).collect();
    for item in items {
        let untried = selections[item.selection as usize].intersection(&useless);
        untried.iter().filter(|site| sites[*site as usize].room.fits(&item.ask)).for_each(|site| useless.remove(site));
    }
    useless
}

/// Numbers the sites from 0 by their value of `label`, or each for itself.
fn number(sites: &[Site<'_>], label: Option<&Name>) -> Vec<u32> {
    // Imagined nodes share one value of `NODE_LABEL`.
    let Some(label) = label.filter(|label| **label != crate::NODE_LABEL) else {
        return (0..sites.len() as u32).collect();
    };
    let mut numbers = HashMap::new();
    let number = |site: &Site<'_>| {
        let next = numbers.len() as u32;
        *numbers.entry(site.labels.get(label).cloned()).or_insert(next)
    };
    sites.iter().map(number).collect()
}

/// Renumbers the zones, so that the search tries the one with the least room first.
fn tightest_first(zones: Vec<u32>, sites: &[Site<'_>], leading: &Resource, wants_gpu: bool) -> Vec<u32> {
    let mut keys = vec![(false, Total::ZERO); zones.iter().max().map_or(0, |last| *last as usize + 1)];
    for (zone, site) in zones.iter().zip(sites) {
        keys[*zone as usize].0 |= !wants_gpu && site.room.get(&Resource::Gpu) > Amount::ZERO;
        keys[*zone as usize].1 += site.room.get(leading);
    }
    let mut places = vec![0; keys.len()];
    (0..keys.len()).sorted_by_key(|zone| keys[*zone]).zip(0..).for_each(|(zone, place)| places[zone] = place);
    zones.into_iter().map(|zone| places[zone as usize]).collect()
}
