//! Batching: when to submit what is held, and how many completions to wait for.

use std::time::Duration;

use crate::{Batch, Options};

/// The requests that one thread has ready and has not yet submitted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Held {
    /// How many there are: at least one.
    pub count: u32,
    /// Whether the newest was the last of its batch in the recording.
    pub ends_recorded_batch: bool,
}

/// A batching policy. The replayer submits a partial batch whenever nothing else can progress,
/// and caps a minimum by what is in flight, so no policy can deadlock a run.
pub trait Policy: Send + Sync {
    /// Whether these requests make a whole batch.
    fn is_full(&self, held: Held) -> bool;

    /// How many completions to wait for. `recorded` is what the application asked for, or 1.
    fn reap_minimum(&self, in_flight: u32, recorded: u32) -> u32;

    /// The longest that a request may be held.
    fn submit_window(&self) -> Option<Duration> {
        None
    }

    /// The longest to wait for more than one completion.
    fn reap_window(&self) -> Option<Duration> {
        None
    }
}

impl Policy for Options {
    #[inline]
    fn is_full(&self, held: Held) -> bool {
        match self.submit_batch {
            Batch::Of(size) => held.count >= size.get(),
            _ => held.ends_recorded_batch,
        }
    }

    fn reap_minimum(&self, in_flight: u32, recorded: u32) -> u32 {
        match self.reap_batch {
            Batch::Recorded => recorded,
            Batch::Of(size) => size.get(),
            Batch::All => in_flight,
        }
    }

    fn submit_window(&self) -> Option<Duration> {
        self.submit_window
    }

    fn reap_window(&self) -> Option<Duration> {
        self.reap_window
    }
}
