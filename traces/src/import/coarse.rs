//! Makes the best of a log whose requests end at whole milliseconds.
//!
//! Taken as they stand, all that ended in one millisecond would seem to have been in flight together.

use rustc_hash::FxHashMap;

use crate::{Request, Result, ThreadId};

const TICK_NS: u64 = 1_000_000;
/// Stretches of 1, 2, 4 and so on up to 1,024 ticks are looked at.
const SCALES: usize = 11;
const MOST_IN_A_TICK: usize = 1 << 16;

/// The requests of one job that ended in one stretch.
#[derive(Clone, Copy, Default)]
struct Stretch {
    number: u64,
    total_ns: u64,
    longest_ns: u64,
}

#[derive(Default)]
pub struct CoarseEnds {
    /// Those that ended in the latest tick.
    held: Vec<Request>,
    stretches: FxHashMap<ThreadId, [Stretch; SCALES]>,
    least_depth: u64,
    has_exact_ends: bool,
}

impl CoarseEnds {
    /// Takes a request whose `submit` is its end. `give` gets earlier ones, spread over their tick.
    pub fn push(
        &mut self,
        request: Request,
        give: impl FnMut(&Request) -> Result<()>,
    ) -> Result<()> {
        self.has_exact_ends |= !request.submit.is_multiple_of(TICK_NS);
        if self.held.len() == MOST_IN_A_TICK
            || self.held.last().is_some_and(|last| last.submit != request.submit)
        {
            self.flush(give)?;
        }
        let took = request.latency().unwrap_or(0);
        for (scale, stretch) in
            self.stretches.entry(request.thread).or_default().iter_mut().enumerate()
        {
            let length = TICK_NS << scale;
            if stretch.number != request.submit / length {
                *stretch = Stretch { number: request.submit / length, ..Stretch::default() };
            }
            stretch.total_ns = stretch.total_ns.saturating_add(took);
            stretch.longest_ns = stretch.longest_ns.max(took);
            // They all ran within this much time, so at some moment this many ran at once.
            let depth = stretch.total_ns.div_ceil(length.saturating_add(stretch.longest_ns));
            self.least_depth = self.least_depth.max(depth);
        }
        self.held.push(request);
        Ok(())
    }

    pub fn flush(&mut self, mut give: impl FnMut(&Request) -> Result<()>) -> Result<()> {
        let step = if self.has_exact_ends { 0 } else { TICK_NS / self.held.len().max(1) as u64 };
        for (place, mut request) in (0..).zip(self.held.drain(..)) {
            request.submit += place * step;
            request.complete = request.complete.map(|time| time.saturating_add(place * step));
            give(&request)?;
        }
        Ok(())
    }

    /// The most that one job is sure to have had in flight. `None` if the ends were exact after all.
    pub fn least_depth(&self) -> Option<u32> {
        (!self.has_exact_ends).then(|| self.least_depth.clamp(1, u32::MAX.into()) as u32)
    }
}
