//! Turns the kernel's clock into the trace's, and knows when events were being lost.

use crate::transport::message::Stamp;

pub struct Timeline {
    origin: u64,
    last_submit: u64,
    /// Until then, by the kernel's clock, events may be missing.
    blind_until: u64,
}

impl Timeline {
    pub fn starting_at(origin: u64) -> Self {
        Self { origin, last_submit: 0, blind_until: origin }
    }

    /// A time of the kernel's in the trace, unless it was before that began.
    #[inline]
    pub fn place(&self, time: u64) -> Option<u64> {
        time.checked_sub(self.origin)
    }

    /// An event's time in the trace. It is never before the last submit, which may itself have
    /// been moved up to keep the order.
    #[inline]
    pub fn time_of(&self, at: Stamp) -> u64 {
        at.time.saturating_sub(self.origin).max(self.last_submit)
    }

    /// Whether an event is older than the last submit.
    #[inline]
    pub fn is_late(&self, at: Stamp) -> bool {
        at.time < self.last_submit_time()
    }

    /// Gives a request its time in the trace.
    #[inline]
    pub fn submit(&mut self, at: Stamp) -> u64 {
        self.last_submit = self.time_of(at);
        self.last_submit
    }

    /// By the kernel's clock.
    #[inline]
    pub fn last_submit_time(&self) -> u64 {
        self.origin + self.last_submit
    }

    #[inline]
    pub fn is_blind(&self, at: Stamp) -> bool {
        self.was_blind_at(at.time)
    }

    #[inline]
    pub fn was_blind_at(&self, time: u64) -> bool {
        time <= self.blind_until
    }

    pub fn go_blind(&mut self, until: u64) {
        self.blind_until = self.blind_until.max(until);
    }
}
