//! The nodes that fit, best first.
//!
//! One scan finds the best node of every block. Each further node costs a rescan of one block, so a run of equal
//! bundles, and the runners-up, come almost free.
//!
//! When the fit looks ahead, the nodes that the scan passes come in tiers, and the kernel ranks one tier at a time.

use std::{cmp::Reverse, collections::BinaryHeap};

use smallvec::SmallVec;

use super::{
    NodeSet, Placer, Share, Slot,
    board::{ColumnId, GPU_SUM},
    kernel::{self, Lanes, Level, LiveBlock, NO_FIT, Term},
    lookahead::Shortlist,
    node_set::BLOCK,
    scans::{FEWEST_BLOCKS, ScanKey},
};
use crate::{Amount, ONE, Resource, Resources, limits};

/// Blocks are ordered in shelves of this many, as a heap of them all would cost more than the scan.
const SHELF: usize = 16;

/// What one node must have for some bundles.
#[derive(Debug, Default)]
pub struct Need {
    pub sum: Resources,
    pub whole_gpus: Amount,
    /// Each share of a device, with how many bundles ask for it.
    pub fractions: SmallVec<[(Share, u32); 2]>,
}

impl Need {
    pub fn of<'a>(bundles: impl IntoIterator<Item = (&'a Resources, u32)>) -> Self {
        let mut need = Self::default();
        for (ask, count) in bundles {
            if need.sum.len() > limits::RESOURCES_PER_LIST {
                // No node has that many, so the rest cannot change the answer.
                break;
            }
            need.sum.add(ask, count.into());
            match ask.gpu().0 {
                0 => {}
                share @ ..ONE => need.fractions.push((share as Share, count)),
                whole => need.whole_gpus.0 += whole * i64::from(count),
            }
        }
        need
    }

    pub fn fraction_count(&self) -> u32 {
        self.fractions.iter().map(|(_, count)| count).sum()
    }

    /// If so, columns cannot tell whether the devices take the bundles, and a ranked node may not fit after all.
    fn shares_devices(&self) -> bool {
        self.fraction_count() > u32::from(self.whole_gpus == Amount::ZERO)
    }
}

enum Source {
    Dense(ColumnId),
    Gathered(Vec<Lanes>),
}

/// It stays valid while room is taken only on nodes that it has given.
#[derive(Default)]
pub struct Ranking {
    terms: SmallVec<[(Source, i64, u32); 4]>,
    wants_gpu: bool,
    /// The blocks of the current tier.
    blocks: Vec<LiveBlock>,
    /// The tiers to come, and the blocks of the first scan.
    later: Option<(Shortlist, Vec<LiveBlock>)>,
    fitting: u32,
    given: u32,
    /// The key and index of the best block of each shelf that has a member.
    order: BinaryHeap<Reverse<(i64, u32)>>,
    /// The block whose best node was given last. It is rescanned only if another is wanted.
    spent: Option<u32>,
}

impl Placer<'_> {
    pub fn rank(&mut self, need: &Need, scope: &NodeSet) -> Ranking {
        let mut ranking = self.scan(need, scope).unwrap_or_default();
        ranking.fitting = kernel::count(&ranking.blocks, |block| block.members) as u32;
        let tightest = ranking.blocks.iter().map(|block| block.best).min().filter(|_| ranking.fitting > 1);
        match tightest.and_then(|key| self.shortlist(need, &ranking.blocks, self.fleet.owner(key))) {
            Some(shortlist) => ranking.later = Some((shortlist, std::mem::take(&mut ranking.blocks))),
            None => ranking.sort(),
        }
        ranking
    }

    /// The nodes of `scope` that `rank` would give.
    pub fn passing(&mut self, need: &Need, scope: &NodeSet) -> NodeSet {
        let blocks = self.scan(need, scope).unwrap_or_default().blocks;
        NodeSet::from_blocks(blocks.iter().map(|block| (block.number, block.members)))
    }

    /// Whether the board's bounds alone show that no node has what is needed.
    pub(super) fn is_ruled_out(&self, need: &Need) -> bool {
        let fits_one_ask = |resource: &Resource| *resource != Resource::Gpu || !need.shares_devices();
        need.sum.iter().any(|(resource, ask)| fits_one_ask(resource) && self.board.top(resource) < ask)
    }

    fn scan(&mut self, need: &Need, scope: &NodeSet) -> Option<Ranking> {
        self.budget.spend(10 + 5 * need.sum.len());
        let mut ranking = Ranking { wants_gpu: need.sum.gpu() > Amount::ZERO, ..Ranking::default() };
        let (mut narrowed, mut sparse) = (None, SmallVec::<[_; 2]>::new());
        for (resource, ask) in need.sum.iter() {
            let stock = self.fleet.stock(resource).filter(|stock| stock.largest() >= ask)?;
            // What is left of GPU counts twice as much as what is left of anything else.
            let headroom = stock.largest().0.leading_zeros() - u32::from(*resource != Resource::Gpu);
            match self.board.dense_column(resource, &stock.holders) {
                Some(column) if *resource == Resource::Gpu && need.shares_devices() => {
                    ranking.terms.push((Source::Dense(GPU_SUM), ask.0, headroom));
                    if need.whole_gpus > Amount::ZERO {
                        ranking.terms.push((Source::Dense(column), need.whole_gpus.0, headroom));
                    }
                }
                Some(column) => ranking.terms.push((Source::Dense(column), ask.0, headroom)),
                None => {
                    narrowed = Some(stock.holders.intersection(narrowed.as_ref().unwrap_or(scope)));
                    sparse.push((resource, ask, headroom));
                }
            }
        }
        // Work without GPU that must use a GPU node goes where it leaves the least GPU short of CPU and memory.
        if let Some(gpu) = self.fleet.stock(&Resource::Gpu).filter(|_| !ranking.wants_gpu) {
            ranking.terms.push((Source::Dense(GPU_SUM), 0, gpu.largest().0.leading_zeros()));
        }
        let scope = narrowed.as_ref().unwrap_or(scope);
        let gathering =
            if sparse.is_empty() { 0 } else { sparse.len() * (10 * scope.blocks().len() + 3 * scope.len()) };
        self.budget.spend(scope.blocks().len() * ranking.terms.len() + gathering);
        ranking.blocks = self.promising(&ranking, scope)?;
        for (resource, ask, headroom) in sparse {
            let mut column = vec![Lanes::default(); ranking.blocks.len()];
            for (lanes, block) in column.iter_mut().zip(&ranking.blocks) {
                for slot in NodeSet::from_blocks([(block.number, block.members)]).iter() {
                    lanes.0[slot as usize % BLOCK] = self.board.room(slot).get(resource).0;
                }
            }
            ranking.terms.push((Source::Gathered(column), ask.0, headroom));
        }
        match self.scan_key(&ranking) {
            Some(key) => {
                let mut scans = std::mem::take(&mut self.board.scans);
                scans.scan(key, &mut ranking.blocks, |blocks| {
                    self.run_kernel(&ranking.terms, ranking.wants_gpu, blocks)
                });
                self.board.scans = scans;
            }
            None => ranking.rescan(self, 0..ranking.blocks.len()),
        }
        let barren = || ranking.blocks.iter().filter(|block| block.members == 0).map(|block| block.number);
        let barren_count = barren().count();
        if barren_count > 0 || ranking.blocks.is_empty() {
            let failed = barren_count == ranking.blocks.len();
            ranking.dense_asks().for_each(|(column, _)| self.board.tighten(column, barren(), failed));
        }
        Some(ranking)
    }

    /// `None` for a scan that is not worth remembering, or that reads what the board does not keep.
    fn scan_key(&self, ranking: &Ranking) -> Option<ScanKey> {
        let dense = |(source, ask, headroom): &(Source, i64, u32)| match source {
            Source::Dense(column) => Some((*column, *ask, *headroom)),
            Source::Gathered(_) => None,
        };
        let terms = (ranking.blocks.len() >= FEWEST_BLOCKS)
            .then(|| ranking.terms.iter().map(dense).collect::<Option<_>>())??;
        Some(ScanKey { terms, wants_gpu: ranking.wants_gpu, ranks_version: self.fleet.ranks_version })
    }

    fn run_kernel(&self, terms: &[(Source, i64, u32)], wants_gpu: bool, blocks: &mut [LiveBlock]) {
        let terms = terms.iter().map(|&(ref source, ask, headroom)| match source {
            Source::Dense(column) => {
                Term { column: self.board.column(*column).lanes(), gathered: false, ask, headroom }
            }
            Source::Gathered(column) => Term { column, gathered: true, ask, headroom },
        });
        let terms: SmallVec<[Term<'_>; 4]> = terms.collect();
        kernel::scan(Level::new(), &terms, self.fleet.base(wants_gpu), blocks);
    }

    /// The blocks of `scope` whose peaks do not rule them out. `None` if the whole board is ruled out.
    fn promising(&self, ranking: &Ranking, scope: &NodeSet) -> Option<Vec<LiveBlock>> {
        let mut bounds = SmallVec::<[_; 4]>::new();
        for (column, ask) in ranking.dense_asks() {
            let column = Some(self.board.column(column)).filter(|column| column.top() >= ask)?;
            bounds.push((column.peaks(), ask));
        }
        let (bounds, mut blocks) = (&bounds[..], Vec::with_capacity(scope.blocks().len()));
        for &(number, members) in scope.blocks() {
            if members != 0 && bounds.iter().all(|(peaks, ask)| peaks[number as usize] >= *ask) {
                blocks.push(LiveBlock { number, position: blocks.len() as u32, members, best: NO_FIT });
            }
        }
        Some(blocks)
    }
}

impl Ranking {
    /// The board's columns in which a node must have something, and how much.
    fn dense_asks(&self) -> impl Iterator<Item = (ColumnId, i64)> {
        self.terms.iter().filter_map(|(source, ask, _)| match source {
            Source::Dense(column) if *ask > 0 => Some((*column, *ask)),
            _ => None,
        })
    }

    fn rescan(&mut self, placer: &Placer<'_>, indices: std::ops::Range<usize>) {
        placer.run_kernel(&self.terms, self.wants_gpu, &mut self.blocks[indices]);
    }

    fn sort(&mut self) {
        self.order = (0..self.blocks.len().div_ceil(SHELF)).filter_map(|shelf| self.best_on(shelf)).collect();
    }

    fn best_on(&self, shelf: usize) -> Option<Reverse<(i64, u32)>> {
        let blocks = self.blocks[shelf * SHELF..].iter().take(SHELF).zip((shelf * SHELF) as u32..);
        let (key, index) = blocks.map(|(block, index)| (block.best, index)).min_by_key(|(key, _)| *key)?;
        (key != NO_FIT).then_some(Reverse((key, index)))
    }

    pub fn next(&mut self, placer: &Placer<'_>) -> Option<Slot> {
        placer.budget.spend(10);
        if let Some(index) = self.spent.take().map(|index| index as usize) {
            match self.blocks[index].members {
                0 => self.blocks[index].best = NO_FIT,
                _ => self.rescan(placer, index..index + 1),
            }
            let best = self.best_on(index / SHELF);
            self.order.extend(best);
        }
        if self.order.is_empty() {
            self.open_tier(placer)?;
        }
        let Reverse((key, index)) = self.order.pop()?;
        let slot = placer.fleet.owner(key);
        self.blocks[index as usize].members &= !(1 << (slot as usize % BLOCK));
        self.spent = Some(index);
        self.given += 1;
        Some(slot)
    }

    /// The next node that is still among `nodes`, which may only shrink. Those passed over count as given.
    pub fn next_among(&mut self, placer: &Placer<'_>, nodes: &NodeSet) -> Option<Slot> {
        loop {
            let slot = self.next(placer)?;
            if nodes.contains(slot) {
                return Some(slot);
            }
            let block = &mut self.blocks[self.spent? as usize];
            let kept = block.members & nodes.word(block.number);
            self.given += (block.members ^ kept).count_ones();
            block.members = kept;
        }
    }

    fn open_tier(&mut self, placer: &Placer<'_>) -> Option<()> {
        let (shortlist, scanned) = self.later.as_mut()?;
        let mut scanned = scanned.iter();
        let block = |(number, members)| LiveBlock {
            members,
            ..*scanned.find(|block| block.number == number).expect("a tier has only nodes that fit")
        };
        let weighed = shortlist.weighed();
        self.blocks = shortlist.next_tier(placer.lookahead.as_deref()?, self.given)?.into_iter().map(block).collect();
        placer.budget.spend(20 + 15 * (shortlist.weighed() - weighed) + self.blocks.len() * (2 + self.terms.len()));
        // A block whose best node is in the tier has its key already.
        let lacks_best =
            |block: &LiveBlock| block.members >> (placer.fleet.owner(block.best) as usize % BLOCK) & 1 == 0;
        let lacking = itertools::partition(&mut self.blocks, lacks_best);
        self.rescan(placer, 0..lacking);
        self.sort();
        Some(())
    }

    /// How many nodes fitted at first.
    pub fn fitting(&self) -> u32 {
        self.fitting
    }
}
