//! Virtual time, and what is to happen in it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use iotape_traces::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// A thread of the application's is to look for something to do.
    Wake(u32),
    /// The request with this ticket is over.
    Done(u32),
    Storage(Chore),
}

/// What the kernel does by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    Sweep(u32),
    ExpireDirtyPages,
    EndFlush,
    StepJournal,
    ExpireTransaction,
}

#[derive(Default)]
pub struct Agenda {
    pub now: u64,
    /// By time, and then in the order that they were added.
    events: BinaryHeap<Reverse<(u64, u64, Event)>>,
    added: u64,
}

impl Agenda {
    #[inline]
    pub fn add(&mut self, time: u64, event: Event) {
        self.added += 1;
        self.events.push(Reverse((time.clamp(self.now, limits::TIME_NS), self.added, event)));
    }

    pub fn add_chore(&mut self, time: u64, chore: Chore) {
        self.add(time, Event::Storage(chore));
    }

    /// Moves on to the next event, unless that is after `horizon`.
    #[inline]
    pub fn next_by(&mut self, horizon: u64) -> Option<Event> {
        self.events.peek().filter(|first| first.0.0 <= horizon)?;
        let Reverse((time, _, event)) = self.events.pop()?;
        self.now = time;
        Some(event)
    }
}
