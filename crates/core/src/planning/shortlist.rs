//! Finds a good answer on a large cluster from a few nodes: those that promise the most by a cheap bound.

use itertools::Itertools;

use crate::{
    Strategy,
    placement::{Demand, Fleet, Slot},
};

/// Once there is an answer, this many nodes beyond the first list, and this many areas, may still be looked at.
const MORE_NODES: usize = 512;
const MORE_AREAS: usize = 12;

/// A node, with a bound on what it would cost to use. Ties end on the rank of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prospect<B> {
    pub bound: B,
    pub rank: u32,
    pub slot: Slot,
}

/// Splits nodes into the areas of which a placement must keep to one: nodes, domains, or else the whole cluster.
pub fn areas<T>(fleet: &mut Fleet, demand: &Demand, items: Vec<T>, slot_of: impl Fn(&T) -> Slot) -> Vec<Vec<T>> {
    if demand.layout.strategy == Strategy::StrictPack {
        let by_node = items.into_iter().sorted_by_key(&slot_of).chunk_by(&slot_of);
        return by_node.into_iter().map(|(_, items)| items.collect()).collect();
    }
    let Some(label) = &demand.layout.within else { return vec![items] };
    let index = fleet.label(label);
    let mut areas: Vec<Vec<T>> = std::iter::repeat_with(Vec::new).take(index.id_limit()).collect();
    for item in items {
        if let Some(domain) = index.domain_of(slot_of(&item)) {
            areas[domain as usize].push(item);
        }
    }
    areas.retain(|area| !area.is_empty());
    areas
}

/// Solves on the first `first` prospects, and on more while the next could be `better` than the answer.
///
/// `solve` is told when it has them all.
pub fn widen<B: Ord + Copy, T>(
    prospects: &mut [Prospect<B>],
    first: usize,
    mut solve: impl FnMut(&[Prospect<B>], bool) -> Option<T>,
    better: impl Fn(B, &T) -> bool,
) -> Option<T> {
    let (mut taken, mut count) = (0, first);
    loop {
        count = count.min(prospects.len());
        let next = (count < prospects.len()).then(|| prospects[taken..].select_nth_unstable(count - taken).1.bound);
        prospects[taken..count].sort_unstable();
        match (solve(&prospects[..count], next.is_none()), next) {
            (Some(answer), Some(next)) if count >= first + MORE_NODES || !better(next, &answer) => return Some(answer),
            (answer, None) => return answer,
            _ => (taken, count) = (count, count * 4),
        }
    }
}

/// The cheapest answer of the areas, which are tried by their bounds for as long as one could be `better`.
pub fn best_of<A, B: Ord + Copy, C: Ord, T>(
    areas: impl IntoIterator<Item = (B, A)>,
    mut solve: impl FnMut(A) -> Option<T>,
    cost: impl Fn(&T) -> C,
    better: impl Fn(B, &T) -> bool,
) -> Option<T> {
    let (mut best, mut more): (Option<T>, _) = (None, MORE_AREAS);
    for (bound, area) in areas.into_iter().sorted_by_key(|(bound, _)| *bound) {
        if best.as_ref().is_some_and(|best| more == 0 || !better(bound, best)) {
            break;
        }
        more -= usize::from(best.is_some());
        best = best.into_iter().chain(solve(area)).min_by_key(&cost);
    }
    best
}
