//! The nodes, grouped by all that the prices see of them, so that equal nodes are weighed once.
//!
//! Invariant: after `catch_up`, each known node is a member of the one cohort that has its state.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use smallvec::SmallVec;

use super::{prices::Prices, recent::Niche, slivers::Slivers};
use crate::{
    Amount, Node, Resource,
    placement::{Board, Fleet, NodeSet, Room, Share, Slot, WHOLE, node_set::BLOCK},
};

/// A sample is one of at most 2 to this power parts of the cluster.
pub const LOT_BITS: usize = 14;

/// A position in `States::cohorts`. It is reused, so no result may depend on it.
pub type CohortId = u32;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub has_gpu: bool,
    /// A bit for each niche that includes the node.
    pub niches: u32,
    pub cpu: Amount,
    pub memory: Amount,
    pub untouched: u8,
    /// What is free on the devices that are partly taken, sorted.
    pub slivers: SmallVec<[Share; 8]>,
}

impl State {
    fn new(Traits { has_gpu, niches }: Traits, room: &Room) -> Self {
        let untouched = room.shares.iter().filter(|free| **free == WHOLE).count() as u8;
        let mut slivers: SmallVec<_> = room.shares.iter().copied().filter(|free| (1..WHOLE).contains(free)).collect();
        if untouched == 0 && slivers.is_empty() {
            return Self { has_gpu, ..Self::default() };
        }
        slivers.sort_unstable();
        Self { has_gpu, niches, cpu: room.get(&Resource::Cpu), memory: room.get(&Resource::Memory), untouched, slivers }
    }

    pub fn devices_worth(&self, slivers: &Slivers) -> i64 {
        i64::from(self.untouched) * i64::from(WHOLE) + self.slivers.iter().map(|free| slivers.worth(*free)).sum::<i64>()
    }
}

/// The nodes that have one state.
#[derive(Debug, Clone, Default)]
pub struct Cohort {
    pub state: State,
    pub premium: i64,
    pub worth: i64,
    pub members: NodeSet,
    size: u32,
}

impl Cohort {
    fn appraise(&mut self, prices: &Prices) {
        self.premium = prices.premium(self.state.niches);
        self.worth = prices.worth(&self.state, self.state.devices_worth(&prices.slivers), self.premium);
    }
}

/// The part of a state that does not change with the room.
#[derive(Debug, Clone, Copy)]
struct Traits {
    has_gpu: bool,
    niches: u32,
}

#[derive(Debug, Clone, Default)]
pub struct States {
    niches: Vec<Niche>,
    cohorts: Vec<Cohort>,
    vacant: Vec<CohortId>,
    by_state: HashTable<CohortId>,
    hasher: DefaultHashBuilder,
    /// By slot.
    cohort_of: Vec<Option<CohortId>>,
    traits: Vec<Option<Traits>>,
    /// For each block and each bit of a lot, the nodes whose lot has that bit. A lot is a hash of the name.
    lots: Vec<[u64; LOT_BITS]>,
}

/// Spreads every bit over the low ones. Unlike a map's hasher, it is the same in every run.
pub fn scramble(number: u64) -> u64 {
    let product = (number ^ number >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ product >> 40
}

impl States {
    pub fn niches(&self) -> &[Niche] {
        &self.niches
    }

    /// Makes states record which of `niches` a node is in.
    pub fn tell_apart(&mut self, niches: Vec<Niche>, fleet: &Fleet, board: &mut Board) {
        if niches != self.niches || self.cohort_of.is_empty() {
            self.niches = niches;
            self.traits.fill(None);
            board.changed.insert_all(fleet.known());
        }
    }

    pub fn forget(&mut self, slot: Slot) {
        if let Some(traits) = self.traits.get_mut(slot as usize) {
            *traits = None;
        }
    }

    /// Moves the nodes whose room has changed to their cohorts.
    pub fn catch_up(&mut self, fleet: &Fleet, board: &mut Board, prices: &Prices) {
        for slot in std::mem::take(&mut board.changed).iter() {
            if self.cohort_of.len() <= slot as usize {
                self.cohort_of.resize(slot as usize + 1, None);
                self.traits.resize(slot as usize + 1, None);
                self.lots.resize(slot as usize / BLOCK + 1, [0; LOT_BITS]);
            }
            let cohort = fleet.known().contains(slot).then(|| {
                let traits = self.traits[slot as usize].unwrap_or_else(|| self.inspect(slot, fleet.node(slot)));
                self.cohort_with(State::new(traits, board.room(slot)), prices)
            });
            let before = std::mem::replace(&mut self.cohort_of[slot as usize], cohort);
            if cohort == before {
                continue;
            }
            if let Some(id) = cohort {
                self.cohorts[id as usize].members.insert(slot);
                self.cohorts[id as usize].size += 1;
            }
            before.into_iter().for_each(|id| self.leave(id, slot));
        }
    }

    fn inspect(&mut self, slot: Slot, node: &Node) -> Traits {
        let lot = node.name().bytes().fold(0, |hash, byte| scramble(hash ^ u64::from(byte)));
        let place = slot as usize % BLOCK;
        for (bit, nodes) in self.lots[slot as usize / BLOCK].iter_mut().enumerate() {
            *nodes = *nodes & !(1 << place) | (lot >> bit & 1) << place;
        }
        let niches = self.niches.iter().enumerate().map(|(bit, niche)| u32::from(niche.includes(node)) << bit).sum();
        *self.traits[slot as usize].insert(Traits { has_gpu: node.resources.gpu() > Amount::ZERO, niches })
    }

    fn cohort_with(&mut self, state: State, prices: &Prices) -> CohortId {
        let hash = self.hasher.hash_one(&state);
        if let Some(id) = self.by_state.find(hash, |id| self.cohorts[*id as usize].state == state) {
            return *id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.cohorts.push(Cohort::default());
            self.cohorts.len() as CohortId - 1
        });
        self.cohorts[id as usize].state = state;
        self.cohorts[id as usize].appraise(prices);
        self.by_state.insert_unique(hash, id, |id| self.hasher.hash_one(&self.cohorts[*id as usize].state));
        id
    }

    fn leave(&mut self, id: CohortId, slot: Slot) {
        let cohort = &mut self.cohorts[id as usize];
        cohort.members.remove(slot);
        cohort.size -= 1;
        if cohort.size == 0 {
            let entry = self.by_state.find_entry(self.hasher.hash_one(&cohort.state), |other| *other == id);
            entry.expect("a cohort with members is listed").remove();
            *cohort = Cohort::default();
            self.vacant.push(id);
        } else if cohort.members.blocks().len() > 2 * cohort.size as usize {
            // A set keeps the blocks that its members have left.
            cohort.members = NodeSet::from_blocks(cohort.members.blocks().iter().copied());
        }
    }

    pub fn appraise(&mut self, prices: &Prices) {
        self.cohorts.iter_mut().filter(|cohort| cohort.size > 0).for_each(|cohort| cohort.appraise(prices));
    }

    /// Each state with how many nodes have it, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&State, i64)> {
        self.cohorts.iter().filter(|cohort| cohort.size > 0).map(|cohort| (&cohort.state, cohort.size.into()))
    }

    /// The sum of a figure over the nodes.
    pub fn supply(&self, figure: impl Fn(&State) -> i64) -> i64 {
        self.iter().map(|(state, nodes)| nodes * figure(state)).sum()
    }

    pub fn cohort_of(&self, slot: Slot) -> CohortId {
        self.cohort_of[slot as usize].expect("a node with room is known")
    }

    pub fn cohort(&self, id: CohortId) -> &Cohort {
        &self.cohorts[id as usize]
    }

    /// The nodes of a block whose lots agree with `lot` in the lowest `bits` bits.
    pub fn drawn(&self, block: usize, lot: u64, bits: usize) -> u64 {
        let planes = self.lots[block][..bits].iter().enumerate();
        planes.fold(u64::MAX, |nodes, (bit, plane)| nodes & (plane ^ (lot >> bit & 1).wrapping_sub(1)))
    }
}
