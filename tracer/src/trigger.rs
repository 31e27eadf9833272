//! When a flight recorder's window is worth saving.

use std::time::Duration;

use crate::Status;

/// So that a sick disk cannot fill a healthy one.
const MOST_FIRINGS: u32 = 100;

/// Fires when a request is slow: once for each stall, and at most 100 times.
#[derive(Clone, Debug)]
pub struct Trigger {
    limit: Duration,
    /// No request that began before this counts.
    armed_at: Duration,
    firings: u32,
}

/// Why a [`Trigger`] fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firing {
    /// A request took this long.
    Slow(Duration),
    /// A request has been in flight for this long.
    Stuck(Duration),
}

impl Trigger {
    /// Fires for a request that takes, or has been in flight for, `limit`.
    pub fn on_latency(limit: Duration) -> Self {
        Self { limit, armed_at: Duration::ZERO, firings: 0 }
    }

    /// Give it every status that [`Tracer::poll`](crate::Tracer::poll) returns.
    pub fn check(&mut self, status: &Status) -> Option<Firing> {
        let longest = status.slowest.max(status.oldest_in_flight);
        let began = status.elapsed.saturating_sub(longest);
        if longest < self.limit || began < self.armed_at || self.firings == MOST_FIRINGS {
            return None;
        }
        self.armed_at = status.elapsed;
        self.firings += 1;
        Some(if status.slowest == longest { Firing::Slow(longest) } else { Firing::Stuck(longest) })
    }
}

#[test]
fn one_stall_fires_once() {
    let ms = Duration::from_millis;
    let mut trigger = Trigger::on_latency(ms(100));
    let polls = [(1000, 99, 0), (2000, 0, 150), (2100, 0, 250), (2200, 350, 0), (3000, 100, 0)];
    let firings = polls.map(|(now, slowest, oldest)| {
        let [elapsed, slowest, oldest_in_flight] = [now, slowest, oldest].map(ms);
        trigger.check(&Status { elapsed, slowest, oldest_in_flight, ..Status::default() })
    });
    assert_eq!(
        firings,
        [None, Some(Firing::Stuck(ms(150))), None, None, Some(Firing::Slow(ms(100)))]
    );
}
