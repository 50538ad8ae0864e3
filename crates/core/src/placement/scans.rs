//! What recent scans of a large scope found in each block. The same scan again reads only the blocks written since.
//!
//! Invariant: it gives just what the kernel would.

use smallvec::SmallVec;

use super::{Slot, board::ColumnId, kernel::LiveBlock, node_set::BLOCK};

const MOST_KEPT: usize = 32;
/// Fewer blocks are scanned as quickly as they are looked up.
pub const FEWEST_BLOCKS: usize = 16;

/// All that a block's result depends on, but for its room and members.
#[derive(Debug, PartialEq, Eq)]
pub struct ScanKey {
    /// Each column, with its ask and headroom.
    pub terms: SmallVec<[(ColumnId, i64, u32); 4]>,
    pub wants_gpu: bool,
    pub ranks_version: u64,
}

#[derive(Debug, Default)]
pub struct Scans {
    writes: u64,
    /// For each block, `writes` after the last write to it.
    written: Vec<u64>,
    /// The latest last.
    kept: Vec<(ScanKey, Vec<Seen>)>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Seen {
    written: u64,
    asked: u64,
    members: u64,
    best: i64,
}

/// A copy of a board starts afresh.
impl Clone for Scans {
    fn clone(&self) -> Self {
        Self { writes: self.writes, written: self.written.clone(), kept: Vec::new() }
    }
}

impl Scans {
    pub fn note_write(&mut self, slot: Slot) {
        let block = slot as usize / BLOCK;
        if self.written.len() <= block {
            self.written.resize(block + 1, 0);
        }
        self.writes += 1;
        self.written[block] = self.writes;
    }

    pub fn forget(&mut self) {
        self.kept.clear();
    }

    /// Does what `scan` would to `blocks`, which all have members.
    pub fn scan(&mut self, key: ScanKey, blocks: &mut [LiveBlock], scan: impl FnOnce(&mut [LiveBlock])) {
        let Some(position) = self.kept.iter().rposition(|(known, _)| *known == key) else {
            // Results are kept from the second time on, so that a scan which never comes again pays nothing.
            if self.kept.len() == MOST_KEPT {
                self.kept.remove(0);
            }
            self.kept.push((key, Vec::new()));
            return scan(blocks);
        };
        self.kept[position..].rotate_left(1);
        let (_, seen) = self.kept.last_mut().expect("just found");
        seen.resize(self.written.len(), Seen::default());
        let mut changed = Vec::new();
        for block in blocks.iter_mut() {
            let (seen, written) = (&seen[block.number as usize], self.written[block.number as usize]);
            if (seen.written, seen.asked) == (written, block.members) {
                (block.members, block.best) = (seen.members, seen.best);
            } else {
                changed.push(*block);
            }
        }
        scan(&mut changed);
        for LiveBlock { number, position, members, best } in changed {
            let block = &mut blocks[position as usize];
            seen[number as usize] =
                Seen { written: self.written[number as usize], asked: block.members, members, best };
            (block.members, block.best) = (members, best);
        }
    }
}
