//! Takes events in as often as the rings need, and holds them until their order is certain.

use std::io;
use std::time::Duration;

use super::drain::{Drain, Pass};
use super::merge::Merge;
use super::message::{Message, Stamp};
use super::rings::Ring;
use super::wire::RawEvent;
use crate::options::Options;

/// How long events wait before they are put in order. A CPU may be held up between reading the
/// clock and sending its event, by an interrupt or by a hypervisor.
const SETTLE_NS: u64 = 30_000_000;
const USUAL_PAUSE: Duration = Duration::from_millis(10);
/// One CPU sends events no closer together than this.
const LEAST_SPACING: Duration = Duration::from_nanos(250);

pub struct Intake {
    drain: Drain,
    merge: Merge<RawEvent>,
    drained_at: u64,
    pause: Duration,
    longest_pause: Duration,
}

impl Intake {
    pub fn start(rings: Vec<Ring>, options: &Options, now: u64) -> io::Result<Self> {
        let filling = LEAST_SPACING * rings.first().map_or(0, Ring::capacity) as u32;
        let longest_pause = if options.is_patient {
            filling.clamp(USUAL_PAUSE, 3 * USUAL_PAUSE)
        } else {
            USUAL_PAUSE
        };
        let drain = Drain::start(rings, options.drain_threads)?;
        Ok(Self {
            drain,
            merge: Merge::new(),
            drained_at: now,
            pause: Duration::ZERO,
            longest_pause,
        })
    }

    pub fn is_helped(&self) -> bool {
        matches!(self.drain, Drain::Helped(_))
    }

    /// How long the rings can be left.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// When they were last emptied.
    pub fn drained_at(&self) -> u64 {
        self.drained_at
    }

    /// No event that is yet to come should be older than this.
    pub fn settled_until(&self) -> u64 {
        self.drained_at - SETTLE_NS
    }

    pub fn collect(&mut self) -> Pass {
        let pass = self.drain.collect(&mut self.merge);
        // Aims to come back when the fullest ring is an eighth full.
        let filled_in = Duration::from_nanos(pass.started - self.drained_at);
        self.pause = filled_in.div_f64((8.0 * pass.fill).max(1e-3)).min(self.longest_pause);
        self.drained_at = pass.started;
        pass
    }

    /// Gives every event up to `horizon`, oldest first.
    #[inline]
    pub fn release<E>(
        &mut self,
        horizon: u64,
        mut take: impl FnMut(Stamp, Message) -> Result<(), E>,
    ) -> Result<(), E> {
        self.merge.release(horizon, |event| take(event.stamp(), event.decode()))
    }
}
