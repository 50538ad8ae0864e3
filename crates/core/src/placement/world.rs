//! The fleet with its two boards: as it is now, and as it would be if empty.

use std::sync::Arc;

use super::{Board, Budget, Fleet, Placer, Recent, Room, Slot, lookahead::Lookahead};
use crate::{Node, ResourceOrder};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum When {
    Now,
    /// With the live, undrained nodes empty, of outside use too. What does not fit here never fits.
    Empty,
}

#[derive(Debug, Clone)]
pub struct World {
    pub fleet: Fleet,
    pub now: Board,
    pub empty: Board,
    pub order: ResourceOrder,
    /// It follows `now`.
    pub lookahead: Lookahead,
    /// Whether it is used off the engine's thread, where work has no budget.
    is_copy: bool,
}

impl Placer<'_> {
    /// By plain best fit.
    #[must_use]
    pub fn plain(self) -> Self {
        Self { lookahead: None, ..self }
    }
}

impl World {
    pub fn new(order: ResourceOrder) -> Self {
        Self {
            fleet: Fleet::default(),
            now: Board::default(),
            empty: Board::default(),
            order,
            lookahead: Lookahead::default(),
            is_copy: false,
        }
    }

    /// A copy for what-ifs, which places by plain best fit.
    pub fn plain_copy(&self) -> Self {
        let Self { fleet, now, empty, order, .. } = self;
        Self { fleet: fleet.clone(), now: now.clone(), empty: empty.clone(), is_copy: true, ..Self::new(order.clone()) }
    }

    /// Makes placements on `now` look ahead to requests like the `recent` ones.
    pub fn reprice(&mut self, recent: &Recent) {
        self.lookahead.reprice(recent, &self.fleet, &mut self.now);
    }

    pub fn board(&mut self, when: When) -> &mut Board {
        if when == When::Now { &mut self.now } else { &mut self.empty }
    }

    pub fn placer(&mut self, when: When) -> Placer<'_> {
        let (board, lookahead) = match when {
            When::Now => (&mut self.now, Some(&mut self.lookahead)),
            When::Empty => (&mut self.empty, None),
        };
        // Only here is it sure that no ranking still reads a column.
        board.shed_columns();
        let budget = if self.is_copy { Budget::unlimited() } else { Budget::in_line(self.fleet.len()) };
        Placer { fleet: &mut self.fleet, board, order: &self.order, lookahead, budget }
    }

    /// Adds or replaces a node, closed for now. `Fleet::rank_nodes` must follow.
    pub fn put_node(&mut self, node: Arc<Node>) -> Slot {
        self.now.drop_domain_sums();
        self.empty.drop_domain_sums();
        let room = node.is_in_service().then(|| Room::of(&node));
        let slot = self.fleet.put(node);
        self.lookahead.forget(slot);
        self.now.set(slot, None);
        self.empty.set(slot, room);
        slot
    }

    /// `Fleet::rank_nodes` must follow.
    pub fn remove_node(&mut self, slot: Slot) {
        for board in [&mut self.now, &mut self.empty] {
            board.drop_domain_sums();
            board.set(slot, None);
        }
        self.fleet.remove(slot);
    }
}
