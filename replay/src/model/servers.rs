//! Like servers that take jobs in turn: a disk's channels, or CPUs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Servers {
    /// 0 for as many as it takes.
    count: u64,
    busy_until: BinaryHeap<Reverse<u64>>,
}

impl Servers {
    pub fn new(count: u64) -> Self {
        Self { count, busy_until: BinaryHeap::new() }
    }

    /// Gives when a job begins. None that comes later may be ready before `now`.
    #[inline]
    pub fn take(&mut self, now: u64, ready: u64, length: u64) -> u64 {
        if self.count == 0 {
            return ready;
        }
        let is_full = self.busy_until.len() as u64 == self.count;
        if let Some(mut first) =
            self.busy_until.peek_mut().filter(|first| is_full || first.0 <= now)
        {
            let start = ready.max(first.0);
            first.0 = start.saturating_add(length);
            return start;
        }
        self.busy_until.push(Reverse(ready.saturating_add(length)));
        ready
    }
}
