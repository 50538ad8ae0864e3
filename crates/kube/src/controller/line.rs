//! A queue of things to look at.

use std::{collections::VecDeque, hash::Hash};

use hashbrown::HashSet;

/// First in, first out, with each item once.
pub(super) struct Line<T> {
    order: VecDeque<T>,
    members: HashSet<T>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), members: HashSet::new() }
    }
}

impl<T: Clone + Eq + Hash> Line<T> {
    pub fn push(&mut self, item: &T) {
        if self.members.insert(item.clone()) {
            self.order.push_back(item.clone());
        }
    }

    pub fn contains(&self, item: &T) -> bool {
        self.members.contains(item)
    }

    pub fn first(&self) -> Option<&T> {
        self.order.front()
    }

    pub fn pop(&mut self) -> Option<T> {
        self.order.pop_front().inspect(|item| _ = self.members.remove(item))
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
