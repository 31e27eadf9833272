//! The sizes of the batches that threads submit.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Distribution;
use crate::{Gap, Request};

#[derive(Clone, Copy, Default)]
struct Batch {
    number: u64,
    size: u64,
    last_submit: u64,
    /// Whether it borders on a loss, which may have taken some of it.
    is_broken: bool,
}

#[derive(Default)]
pub(super) struct Batches {
    by_thread: Vec<Batch>,
    /// Starts and ends of the losses that no request has reached yet.
    losses_ahead: BinaryHeap<Reverse<(u64, u64)>>,
    lost_until: Option<u64>,
    sizes: Distribution,
}

impl Batches {
    pub fn loss(&mut self, gap: &Gap) {
        self.losses_ahead.push(Reverse((gap.start_ns, gap.end_ns)));
    }

    #[inline]
    pub fn request(&mut self, request: &Request) {
        self.pass_losses(request.submit);
        let thread = request.thread.0 as usize;
        if self.by_thread.len() <= thread {
            self.by_thread.resize(thread + 1, Batch::default());
        }
        let batch = &mut self.by_thread[thread];
        let follows_loss = self.lost_until >= Some(batch.last_submit);
        if batch.number != request.batch {
            if batch.size > 0 && !batch.is_broken && !follows_loss {
                self.sizes.record(batch.size);
            }
            *batch = Batch { number: request.batch, ..Batch::default() };
        }
        batch.size += 1;
        batch.last_submit = request.submit;
        batch.is_broken |= follows_loss;
    }

    #[inline]
    fn pass_losses(&mut self, now: u64) {
        while let Some(&Reverse((start, end))) = self.losses_ahead.peek()
            && start <= now
        {
            self.losses_ahead.pop();
            self.lost_until = self.lost_until.max(Some(end));
        }
    }

    pub fn finish(mut self, end: u64) -> Distribution {
        self.pass_losses(end);
        for batch in self.by_thread {
            if batch.size > 0 && !batch.is_broken && self.lost_until < Some(batch.last_submit) {
                self.sizes.record(batch.size);
            }
        }
        self.sizes
    }
}
