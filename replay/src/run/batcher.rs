//! Holds requests until they make a batch. It is told the time, and does no waiting itself.

use crate::clock::{NEVER, nanoseconds};
use crate::policy::{Held, Policy};

pub struct Batcher<'a, T> {
    policy: &'a dyn Policy,
    pub held: Vec<T>,
    /// The queue that they are all for, or `None` for a synchronous call.
    queue: Option<u16>,
    deadline: u64,
}

impl<'a, T> Batcher<'a, T> {
    pub fn new(policy: &'a dyn Policy) -> Self {
        Self { policy, held: Vec::new(), queue: None, deadline: NEVER }
    }

    /// The queue of what is held, if anything is.
    #[inline]
    pub fn queue(&self) -> Option<u16> {
        self.queue
    }

    /// Whether what is held must go before a request for `queue` is added, to keep their order.
    #[inline]
    pub fn must_go_before(&self, queue: Option<u16>) -> bool {
        !self.held.is_empty() && self.queue != queue
    }

    /// Returns whether the batch is now whole.
    #[inline]
    pub fn add(
        &mut self,
        request: T,
        queue: Option<u16>,
        ends_recorded_batch: bool,
        now: u64,
    ) -> bool {
        if self.held.is_empty() {
            self.queue = queue;
            self.deadline =
                self.policy.submit_window().map_or(NEVER, |window| now + nanoseconds(window));
        }
        self.held.push(request);
        queue.is_none()
            || self.policy.is_full(Held { count: self.held.len() as u32, ends_recorded_batch })
    }

    /// When what is held must go, whole or not.
    #[inline]
    pub fn deadline(&self) -> u64 {
        self.deadline
    }

    /// What was held has gone.
    #[inline]
    pub fn clear(&mut self) {
        self.held.clear();
        self.queue = None;
        self.deadline = NEVER;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Batch, Options};

    #[test]
    fn a_batch_is_whole_at_its_size_and_due_a_window_after_its_first() {
        let submit_window = Some(Duration::from_nanos(50));
        let options = Options { submit_batch: Batch::of(3), submit_window, ..Options::default() };
        let mut batcher = Batcher::new(&options);
        assert_eq!(
            [10, 20, 30].map(|now| batcher.add(now, Some(0), true, now)),
            [false, false, true]
        );
        assert_eq!((batcher.deadline(), &batcher.held[..]), (60, &[10, 20, 30][..]));
        assert_eq!(
            [Some(0), Some(1), None].map(|queue| batcher.must_go_before(queue)),
            [false, true, true]
        );
        batcher.clear();
        assert_eq!((batcher.deadline(), batcher.must_go_before(None)), (NEVER, false));
    }

    #[test]
    fn a_recorded_batch_ends_where_it_did_and_a_synchronous_call_goes_alone() {
        let options = Options::default();
        let mut batcher = Batcher::new(&options);
        assert_eq!([false, true].map(|ends| batcher.add((), Some(0), ends, 0)), [false, true]);
        batcher.clear();
        assert!(batcher.add((), None, false, 0));
    }
}
