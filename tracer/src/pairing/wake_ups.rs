//! Writes wake-ups, in time order and in few bytes.

use iotape_traces::{ClientId, Event, Result, Sink, WakeUp};
use rustc_hash::FxHashMap;

/// The rest of a time is noise, and would take a byte to store.
const TICK_NS: u64 = 256;
/// Beyond this many, clients are numbered afresh.
const MOST_CLIENTS: usize = 1 << 14;

#[derive(Default)]
pub struct WakeUps {
    /// Otherwise the trace has none.
    are_seen: bool,
    last_ns: u64,
    /// A trace does not say who its clients were.
    clients: FxHashMap<u32, ClientId>,
}

impl WakeUps {
    pub fn new(are_seen: bool) -> Self {
        Self { are_seen, ..Self::default() }
    }

    #[inline]
    pub fn are_seen(&self) -> bool {
        self.are_seen
    }

    pub fn client(&mut self, tid: u32) -> ClientId {
        if self.clients.len() >= MOST_CLIENTS {
            self.clients.clear();
        }
        let next = ClientId(self.clients.len() as u32);
        *self.clients.entry(tid).or_insert(next)
    }

    /// It is rounded up, and so stays behind whatever its waker did before.
    #[inline]
    pub fn write(&mut self, mut wake_up: WakeUp, sink: &mut impl Sink) -> Result<()> {
        if !self.are_seen {
            return Ok(());
        }
        self.last_ns = self.last_ns.max(wake_up.time_ns.next_multiple_of(TICK_NS));
        wake_up.time_ns = self.last_ns;
        if let Some(since) = &mut wake_up.asleep_since {
            *since = (*since).min(self.last_ns).next_multiple_of(TICK_NS);
        }
        sink.event(Event::WakeUp(wake_up))
    }

    /// For one that must stay ahead of a request of the same time.
    pub fn write_early(&mut self, mut wake_up: WakeUp, sink: &mut impl Sink) -> Result<()> {
        wake_up.time_ns -= wake_up.time_ns % TICK_NS;
        self.write(wake_up, sink)
    }
}
