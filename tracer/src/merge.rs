//! Puts the CPUs' events in time order.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use crate::wire::RawEvent;

pub struct Merge {
    waiting: Vec<VecDeque<RawEvent>>,
}

impl Merge {
    pub fn new(cpus: usize) -> Self {
        Self { waiting: vec![VecDeque::new(); cpus] }
    }

    #[inline]
    pub fn push(&mut self, cpu: usize, event: &RawEvent) {
        let queue = &mut self.waiting[cpu];
        if queue.back().is_none_or(|last| last.time <= event.time) {
            queue.push_back(*event);
        } else {
            // An interrupt's event got in between this one's reading of the clock and its sending.
            queue.insert(queue.partition_point(|earlier| earlier.time <= event.time), *event);
        }
    }

    /// The time of the newest event that is waiting from a CPU.
    pub fn latest(&self, cpu: usize) -> Option<u64> {
        self.waiting[cpu].back().map(|event| event.time)
    }

    /// Gives every event up to `horizon`, oldest first. Those of one time and CPU keep their order.
    pub fn release<E>(
        &mut self,
        horizon: u64,
        mut take: impl FnMut(&RawEvent) -> Result<(), E>,
    ) -> Result<(), E> {
        let due = |queue: &VecDeque<RawEvent>| {
            queue.front().map(|event| event.time).filter(|&time| time <= horizon)
        };
        let fronts = self.waiting.iter().enumerate();
        let mut fronts: BinaryHeap<_> =
            fronts.filter_map(|(cpu, queue)| Some(Reverse((due(queue)?, cpu)))).collect();
        while let Some(mut oldest) = fronts.peek_mut() {
            let queue = &mut self.waiting[oldest.0.1];
            take(&queue[0])?;
            queue.pop_front();
            match due(queue) {
                Some(time) => oldest.0.0 = time,
                None => drop(PeekMut::pop(oldest)),
            }
        }
        Ok(())
    }
}
