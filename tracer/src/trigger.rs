//! When a flight recorder's window is worth saving.

use std::time::Duration;

use crate::Status;

/// A status tells of the requests in flight only every tenth of a second.
const LEAST_CALM: Duration = Duration::from_millis(250);
/// An episode that has no end must still be saved.
const LONGEST_PART: Duration = Duration::from_secs(300);

/// Finds *episodes*, in which requests or queries are slow, and fires once at the end of each.
#[derive(Clone, Debug)]
pub struct Trigger {
    /// How slow a request must be, if requests count.
    pub request_limit: Option<Duration>,
    /// Likewise a query.
    pub query_limit: Option<Duration>,
    /// How long nothing must be slow for an episode to be over.
    pub after: Duration,
    /// A request that was already stuck by then has been told of, and counts again only when it ends.
    fired_at: Duration,
    episode: Option<Episode>,
}

#[derive(Clone, Copy, Debug)]
struct Episode {
    began: Duration,
    last_slow: Duration,
    worst: Firing,
}

/// The worst of an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Firing {
    /// A request took this long.
    Slow(Duration),
    /// A request has been in flight for this long.
    Stuck(Duration),
    /// A query waited this long for its answer.
    SlowQuery(Duration),
}

impl Firing {
    /// How long it was.
    pub fn latency(self) -> Duration {
        let (Self::Slow(time) | Self::Stuck(time) | Self::SlowQuery(time)) = self;
        time
    }
}

impl Trigger {
    /// For a request or a query that takes `limit`, and a request that has been in flight for that long.
    pub fn on_latency(limit: Duration) -> Self {
        Self {
            request_limit: Some(limit),
            query_limit: Some(limit),
            after: Duration::ZERO,
            fired_at: Duration::ZERO,
            episode: None,
        }
    }

    /// Give it every status that [`Tracer::poll`](crate::Tracer::poll) returns. It also fires after each five minutes of an episode.
    pub fn check(&mut self, status: &Status) -> Option<Firing> {
        let now = status.elapsed;
        if let Some(slow) = self.slowest_in(status) {
            let episode =
                self.episode.get_or_insert(Episode { began: now, last_slow: now, worst: slow });
            episode.last_slow = now;
            episode.worst = std::cmp::max_by_key(episode.worst, slow, |own| own.latency());
        }
        let episode = self.episode?;
        // Between two slow requests in a row, that long passes with nothing to tell.
        let limit = self.request_limit.or(self.query_limit).unwrap_or_default();
        let calm = self.after.max(limit + LEAST_CALM);
        let is_due = now - episode.last_slow >= calm || now - episode.began >= LONGEST_PART;
        if is_due { self.fire(status) } else { None }
    }

    /// The worst so far of the episode that is under way. Meanwhile [hold](iotape_traces::FlightRecorder::hold) the window.
    pub fn episode(&self) -> Option<Firing> {
        self.episode.map(|episode| episode.worst)
    }

    /// Fires now, if an episode is under way. What is left of it is another.
    pub fn fire(&mut self, status: &Status) -> Option<Firing> {
        let episode = self.episode.take()?;
        self.fired_at = status.elapsed;
        Some(episode.worst)
    }

    fn slowest_in(&self, status: &Status) -> Option<Firing> {
        let is_new = status.elapsed.saturating_sub(status.oldest_in_flight) >= self.fired_at;
        let stuck = if is_new { status.oldest_in_flight } else { Duration::ZERO };
        let each = [
            (Firing::Stuck(stuck), self.request_limit),
            (Firing::Slow(status.slowest), self.request_limit),
            (Firing::SlowQuery(status.slowest_query), self.query_limit),
        ];
        let is_slow = |(own, limit): &(Firing, Option<Duration>)| {
            !own.latency().is_zero() && limit.is_some_and(|limit| own.latency() >= limit)
        };
        each.into_iter().filter(is_slow).map(|(own, _)| own).max_by_key(|own| own.latency())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> Duration = Duration::from_millis;

    /// `at` gives the slowest request, the oldest in flight and the slowest query, of a poll each 100 ms.
    fn firings(seconds: u64, at: impl Fn(u64) -> [u64; 3]) -> Vec<(u64, Firing)> {
        let mut trigger = Trigger::on_latency(MS(100));
        trigger.after = MS(2000);
        let poll = |now| {
            let [slowest, oldest_in_flight, slowest_query] = at(now).map(MS);
            let status = Status {
                elapsed: MS(now),
                slowest,
                oldest_in_flight,
                slowest_query,
                ..Status::default()
            };
            Some((now, trigger.check(&status)?))
        };
        (0..seconds * 1000).step_by(100).filter_map(poll).collect()
    }

    #[test]
    fn a_long_slowdown_fires_once_when_it_is_over_and_the_next_does_too() {
        let found = firings(60, |now| match now {
            9000 => [700, 0, 0],
            1000..=15_000 => [120, 0, 0],
            40_000 => [0, 0, 150],
            _ => [99, 99, 99],
        });
        assert_eq!(found, [(17_000, Firing::Slow(MS(700))), (42_000, Firing::SlowQuery(MS(150)))]);
    }

    #[test]
    fn a_request_that_hangs_fires_once_meanwhile_and_once_as_it_ends() {
        let found = firings(1100, |now| match now {
            ..1_000_000 => [0, now, 0],
            1_000_000 => [now, 0, 0],
            _ => [0; 3],
        });
        assert_eq!(
            found,
            [(300_100, Firing::Stuck(MS(300_100))), (1_002_000, Firing::Slow(MS(1_000_000)))]
        );
    }

    #[test]
    fn it_never_stops_firing() {
        assert_eq!(firings(3000, |now| [if now % 3000 == 0 { 100 } else { 0 }, 0, 0]).len(), 1000);
    }
}
