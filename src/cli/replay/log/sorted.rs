//! A priority queue for items that come nearly in order, as a log's lines do.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

/// How far from the end of `run` an item is still put in its place.
const REACH: usize = 32;

pub struct SortedQueue<T> {
    /// In order. Most items only pass through this.
    run: VecDeque<T>,
    stragglers: BinaryHeap<Reverse<T>>,
}

impl<T: Ord> SortedQueue<T> {
    pub fn new() -> Self {
        Self { run: VecDeque::new(), stragglers: BinaryHeap::new() }
    }

    pub fn len(&self) -> usize {
        self.run.len() + self.stragglers.len()
    }

    pub fn push(&mut self, item: T) {
        let later = self.run.iter().rev().take(REACH).take_while(|other| **other > item).count();
        if later < REACH {
            self.run.insert(self.run.len() - later, item);
        } else {
            self.stragglers.push(Reverse(item));
        }
    }

    pub fn first(&self) -> Option<&T> {
        self.leading_straggler().or(self.run.front())
    }

    pub fn pop(&mut self) -> Option<T> {
        match self.leading_straggler() {
            Some(_) => self.stragglers.pop().map(|Reverse(item)| item),
            None => self.run.pop_front(),
        }
    }

    fn leading_straggler(&self) -> Option<&T> {
        let Reverse(straggler) = self.stragglers.peek()?;
        self.run.front().is_none_or(|front| straggler < front).then_some(straggler)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_a_heap_gives_however_far_items_are_out_of_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for disorder in [1, 20, 100, 10_000] {
            let mut queue = SortedQueue::new();
            let mut heap = BinaryHeap::new();
            for step in 0..4_000 {
                if step < 2_000 && random.u8(..4) > 0 {
                    let item = step + random.u32(..disorder);
                    queue.push(item);
                    heap.push(Reverse(item));
                } else {
                    assert_eq!(queue.pop().map(Reverse), heap.pop());
                }
                assert_eq!((queue.first(), queue.len()), (heap.peek().map(|first| &first.0), heap.len()));
            }
        }
    }
}
