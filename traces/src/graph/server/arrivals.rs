//! When a query arrives: so long after the last answer, or on its own clock.

use super::recent::Recent;
use super::scene::Awaited;
use crate::graph::frontier::Node;
use crate::graph::profile::Clients;
use crate::graph::queries::Query;
use crate::graph::vertex::Arrival;

/// A waiting client's pause is no time to think if it is longer than this, and this many times the mean.
const IDLE_NS: u64 = 50_000_000;
const IDLE_TIMES: u64 = 8;

pub struct Arrivals {
    pub clients: Clients,
    /// Arrivals and answers, of any connection.
    pub turns: Recent<Node, 64>,
}

impl Arrivals {
    pub fn of(&self, query: &Query) -> (Arrival, Awaited) {
        let Clients { are_paced, short_pause_ns, mean_pause_ns, have_transactions, .. } =
            self.clients;
        let longest = match are_paced {
            true => short_pause_ns,
            false => IDLE_NS.max(mean_pause_ns.saturating_mul(IDLE_TIMES)),
        };
        // Otherwise a short pause is only a client that had fallen behind its clock.
        let can_follow = !query.overlaps && (have_transactions || !are_paced);
        let follows = query.pause().filter(|&pause| pause <= longest && can_follow);
        let mut awaited = Awaited::new();
        if follows.is_none() && !are_paced {
            // Like a thread on a timer, it keeps its place among the others.
            let earlier = self.turns.0.iter().filter(|turn| turn.time <= query.arrived);
            let place = earlier.max_by_key(|turn| turn.time).or(self.turns.0.front());
            awaited.extend(place.map(|turn| (*turn, query.arrived.saturating_sub(turn.time))));
        }
        let arrival = Arrival {
            pause_ns: follows.unwrap_or(0),
            is_on_clock: follows.is_none() && awaited.is_empty(),
            counts: !query.overlaps,
        };
        (arrival, awaited)
    }
}
