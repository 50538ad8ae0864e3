//! The nodes that fit, in tiers by the worth that a load would take from them. The kernel ranks each tier.
//!
//! If the nodes are in many states, only those of a sample are weighed, so the cost does not grow with the cluster.

use std::{cmp::Reverse, collections::BinaryHeap};

use itertools::Itertools;

use super::{
    Lookahead,
    prices::Prices,
    states::{Cohort, CohortId, LOT_BITS, State, States, scramble},
};
use crate::{
    Amount, ONE, Resource,
    placement::{
        Placer, Share, Slot, WHOLE,
        kernel::{self, LiveBlock},
        node_set::BLOCK,
        ranking::Need,
    },
};

/// A sample grows until it has this many states, and this many for each node that was given.
const STATES_WEIGHED: usize = 48;
const STATES_FOR_A_NODE: usize = 4;
/// A load with more fractions than this fills whole devices, and goes by plain best fit.
const MOST_FRACTIONS: u32 = 64;

pub struct Shortlist {
    load: Asked,
    /// The number of the first block in `fitting` and `unseen`.
    first: usize,
    fitting: Vec<u64>,
    /// The fitting nodes whose state has not been weighed.
    unseen: Vec<u64>,
    /// The last sample was one of 2 to this power parts.
    bits: usize,
    weighed: usize,
    losses: BinaryHeap<Reverse<(i64, CohortId)>>,
}

struct Asked {
    cpu: Amount,
    memory: Amount,
    devices: u8,
    fractions: smallvec::SmallVec<[Share; 8]>,
}

impl Placer<'_> {
    /// `None` if the policy has nothing to add to the kernel, which found that `tightest` is the best of `blocks`.
    pub(in crate::placement) fn shortlist(
        &mut self,
        need: &Need,
        blocks: &[LiveBlock],
        tightest: Slot,
    ) -> Option<Shortlist> {
        let Lookahead { prices: Some(prices), states, .. } = self.lookahead.as_deref_mut()? else { return None };
        if need.fraction_count() > MOST_FRACTIONS {
            return None;
        }
        states.catch_up(self.fleet, self.board, prices);
        let first = blocks.first()?.number as usize;
        let mut fitting = vec![0; blocks.last()?.number as usize + 1 - first];
        blocks.iter().for_each(|block| fitting[block.number as usize - first] = block.members);
        let load = Asked {
            cpu: need.sum.get(&Resource::Cpu),
            memory: need.sum.get(&Resource::Memory),
            devices: (need.whole_gpus.0 / ONE) as u8,
            fractions: need.fractions.iter().flat_map(|(share, count)| (0..*count).map(|_| *share)).collect(),
        };
        let losses = BinaryHeap::with_capacity(4 * STATES_WEIGHED);
        let mut shortlist =
            Shortlist { load, first, unseen: fitting.clone(), fitting, bits: LOT_BITS + 1, weighed: 0, losses };
        shortlist.weigh(states.cohort_of(tightest), states, prices);
        Some(shortlist)
    }
}

impl Shortlist {
    /// How many states have been weighed.
    pub fn weighed(&self) -> usize {
        self.weighed
    }

    /// The number and members of each block of the next tier, in order, once `given` nodes have been given.
    pub fn next_tier(&mut self, lookahead: &Lookahead, given: u32) -> Option<Vec<(u32, u64)>> {
        let (states, prices) = (&lookahead.states, lookahead.prices.as_ref()?);
        let settled = self.losses.peek().is_some_and(|Reverse((loss, _))| *loss == i64::MIN);
        let enough = if settled { 0 } else { STATES_WEIGHED.max(STATES_FOR_A_NODE * given as usize) };
        while self.bits > 0 && self.weighed < enough {
            self.widen(scramble(lookahead.turn), states, prices);
        }

        let (Reverse((least, _)), mut tier) = (*self.losses.peek()?, Vec::new());
        while let Some(&Reverse((loss, cohort))) = self.losses.peek()
            && loss == least
        {
            self.losses.pop();
            let members = self.in_reach(states.cohort(cohort)).iter();
            let fitting = members.map(|(block, nodes)| (*block, nodes & self.fitting[*block as usize - self.first]));
            tier.extend(fitting.filter(|(_, nodes)| *nodes != 0));
        }
        tier.sort_by_key(|(block, _)| *block);
        let merge = |a: (u32, u64), b: (u32, u64)| if a.0 == b.0 { Ok((a.0, a.1 | b.1)) } else { Err((a, b)) };
        Some(tier.into_iter().coalesce(merge).collect())
    }

    /// Weighs the states in a larger sample than the last.
    fn widen(&mut self, lot: u64, states: &States, prices: &Prices) {
        let unseen = kernel::count(&self.unseen, |nodes| *nodes);
        self.bits = (self.bits - 1).min((unseen / STATES_WEIGHED).checked_ilog2().unwrap_or(0) as usize);
        for at in 0..self.unseen.len() {
            if self.unseen[at] == 0 {
                continue;
            }
            let drawn = states.drawn(self.first + at, lot, self.bits);
            while let nodes @ 1.. = self.unseen[at] & drawn {
                let slot = ((self.first + at) * BLOCK) as Slot + nodes.trailing_zeros();
                self.weigh(states.cohort_of(slot), states, prices);
            }
        }
    }

    fn weigh(&mut self, id: CohortId, states: &States, prices: &Prices) {
        let cohort = states.cohort(id);
        for (block, nodes) in self.in_reach(cohort) {
            self.unseen[*block as usize - self.first] &= !nodes;
        }
        // Work without GPU keeps off GPU nodes, even where it would take nothing of worth.
        let loss = if cohort.state.has_gpu { self.load.loss(cohort, prices).unwrap_or(i64::MAX) } else { i64::MIN };
        self.losses.push(Reverse((loss, id)));
        self.weighed += 1;
    }

    /// The cohort's blocks, from the first to the last that was scanned.
    fn in_reach<'a>(&self, cohort: &'a Cohort) -> &'a [(u32, u64)] {
        let blocks = cohort.members.blocks();
        let before = |limit: usize| blocks.partition_point(|(block, _)| (*block as usize) < limit);
        &blocks[before(self.first)..before(self.first + self.fitting.len())]
    }
}

impl Asked {
    /// `None` if the devices that each fraction prefers do not take them all.
    fn loss(&self, cohort: &Cohort, prices: &Prices) -> Option<i64> {
        let state = &cohort.state;
        let mut after = State {
            cpu: Amount((state.cpu.0 - self.cpu.0).max(0)),
            memory: Amount((state.memory.0 - self.memory.0).max(0)),
            untouched: state.untouched.checked_sub(self.devices)?,
            slivers: smallvec::SmallVec::from_slice(&state.slivers),
            ..*state
        };
        for share in &self.fractions {
            // One untouched device stands for all of them, and stays among the slivers only if it is chosen.
            let spare = after.untouched > 0;
            if spare {
                after.slivers.push(WHOLE);
            }
            let device = prices.slivers.cheapest(&after.slivers, *share)?;
            after.slivers[device] -= share;
            if after.slivers.last() == Some(&WHOLE) {
                after.slivers.pop();
            } else {
                after.untouched -= u8::from(spare);
            }
        }
        Some(cohort.worth - prices.worth(&after, after.devices_worth(&prices.slivers), cohort.premium))
    }
}
