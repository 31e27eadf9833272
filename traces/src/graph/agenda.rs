//! What is known to happen later, until its time comes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// A time, and what orders the items of one time.
pub type Rank = (u64, u64);

/// A priority queue for items that mostly come in order, and then cost no sorting.
pub struct Agenda<T> {
    in_order: VecDeque<(Rank, T)>,
    /// The others' places among the slots, so that the heap moves few bytes.
    heap: BinaryHeap<Reverse<(Rank, usize)>>,
    slots: Vec<T>,
    free_slots: Vec<usize>,
    first: Rank,
}

const NEVER: Rank = (u64::MAX, u64::MAX);

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self {
            in_order: VecDeque::new(),
            heap: BinaryHeap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            first: NEVER,
        }
    }
}

impl<T: Copy> Agenda<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.in_order.len() + self.heap.len()
    }

    /// `u64::MAX` if it is empty.
    #[inline]
    pub fn next_time(&self) -> u64 {
        self.first.0
    }

    #[inline]
    pub fn push(&mut self, rank: Rank, item: T) {
        self.first = self.first.min(rank);
        if self.in_order.back().is_none_or(|(last, _)| *last <= rank) {
            return self.in_order.push_back((rank, item));
        }
        let slot = self.free_slots.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(slot) {
            Some(old) => *old = item,
            None => self.slots.push(item),
        }
        self.heap.push(Reverse((rank, slot)));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let item = match self.in_order.pop_front_if(|(rank, _)| *rank == self.first) {
            Some((_, item)) => item,
            None => {
                let Reverse((_, slot)) = self.heap.pop()?;
                self.free_slots.push(slot);
                self.slots[slot]
            }
        };
        let in_order = self.in_order.front().map_or(NEVER, |(rank, _)| *rank);
        self.first = self.heap.peek().map_or(in_order, |Reverse((rank, _))| in_order.min(*rank));
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_leave_by_rank_however_they_came() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut agenda = Agenda::default();
        let mut model = std::collections::BTreeSet::new();
        for step in 0..10_000 {
            if rng.bool() {
                let rank = (step + rng.u64(..20), step);
                agenda.push(rank, rank);
                model.insert(rank);
            } else {
                assert_eq!(agenda.next_time(), model.first().map_or(u64::MAX, |rank| rank.0));
                assert_eq!(agenda.pop(), model.pop_first());
            }
        }
    }
}
