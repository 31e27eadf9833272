//! Whether a server's clients keep a clock of their own, or wait for each answer.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::graph::queries::{Query, are_a_service};
use crate::stats::Distribution;
use crate::{ConnectionId, RecordedQueries};

/// A short pause is at most one of these: the first that is well above the quickest quarter of all pauses.
const SHORT_NS: [u64; 3] = [300_000, 800_000, 2_000_000];
/// Clients are paced if long pauses take this share of their time. Within the wider bounds it is a guess.
const PACED_SHARE: f64 = 0.33;
const DOUBTFUL_SHARES: std::ops::Range<f64> = 0.2..0.5;
/// See [`Clients::have_transactions`].
const TRANSACTION_SHARE: f64 = 0.45;
/// A connection with fewer is judged together with the others like it.
const FEW_QUERIES: u64 = 8;
/// A query that is not answered within this no longer makes requests its own.
const LONGEST_QUERY_NS: u64 = 1_000_000_000;

/// How a server's clients behave.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Clients {
    /// Whether their queries come at their own times. If not, each follows the last answer.
    pub are_paced: bool,
    /// Whether the trace would bear the other reading too.
    pub is_guess: bool,
    /// A pause up to this long follows its answer under either.
    pub(crate) short_pause_ns: u64,
    pub(crate) mean_pause_ns: u64,
    /// Whether such pauses follow even the quickest answers, as inside a transaction.
    pub(crate) have_transactions: bool,
}

/// Where some connections' time went.
#[derive(Clone, Copy, Default)]
struct Spent {
    queries: u64,
    all_ns: f64,
    in_long_pauses_ns: [f64; 3],
}

impl Spent {
    fn add(&mut self, other: &Self) {
        self.queries += other.queries;
        self.all_ns += other.all_ns;
        for (own, more) in self.in_long_pauses_ns.iter_mut().zip(other.in_long_pauses_ns) {
            *own += more;
        }
    }
}

#[derive(Default)]
struct Connection {
    spent: Spent,
    /// Its last pause, and the latency before that.
    last_cycle: Option<(u64, u64)>,
    last_latency: u64,
}

#[derive(Default)]
pub struct ClientSurvey {
    connections: FxHashMap<ConnectionId, Connection>,
    brief: Spent,
    /// For each bound on a short pause: the connections' shares of time in longer ones, times their queries.
    weighted_shares: [f64; 3],
    pauses: Distribution,
    /// By the logarithm of an answer's latency: the pauses after it, and those within each bound on a short one.
    after_answers: BTreeMap<u32, (u64, [u64; 3])>,
    /// Long pauses, and those that were steadier than their period: a client's own sleep after each answer.
    long_pauses: u64,
    steady_pauses: u64,
    latency: Distribution,
    overlapped: u64,
    served: Option<(u64, u64)>,
    open: u64,
    last_read: u64,
    last_answer: Option<u64>,
    related_requests: u64,
    pub unrelated_requests: u64,
}

impl ClientSurvey {
    pub fn has_any(&self) -> bool {
        !self.connections.is_empty()
    }

    pub fn request(&mut self, now: u64) {
        if self.open > 0 && now < self.last_read + LONGEST_QUERY_NS {
            self.related_requests += 1;
        } else {
            self.open = 0;
            self.unrelated_requests += 1;
        }
    }

    pub fn asked(&mut self, query: &Query) {
        self.open += 1;
        self.last_read = query.read;
        if query.previous_answer.is_none()
            && let Some(former) = self.connections.remove(&query.connection)
        {
            self.retire(former.spent);
        }
        let connection = self.connections.entry(query.connection).or_default();
        // A new connection may be the last one's client, come again.
        let since_any = self.last_answer.map(|answer| query.arrived.saturating_sub(answer));
        let Some(pause) = query.pause().or(since_any) else { return };
        self.pauses.record(pause);
        connection.spent.all_ns += pause as f64;
        for (time, short) in connection.spent.in_long_pauses_ns.iter_mut().zip(SHORT_NS) {
            *time += if pause > short { pause as f64 } else { 0.0 };
        }
        let latency = connection.last_latency;
        if query.previous_answer.is_some() {
            let (all, short) = self.after_answers.entry(latency.max(1).ilog2()).or_default();
            *all += 1;
            for (count, bound) in short.iter_mut().zip(SHORT_NS) {
                *count += u64::from(pause <= bound);
            }
        }
        if let Some((last_pause, last_latency)) = connection.last_cycle.replace((pause, latency))
            && pause > SHORT_NS[2]
        {
            let period_change = (pause + latency).abs_diff(last_pause + last_latency);
            let change = pause.abs_diff(last_pause);
            self.long_pauses += 1;
            self.steady_pauses += u64::from(change < period_change && change < pause / 10);
        }
    }

    pub fn answered(&mut self, now: u64) {
        self.open = self.open.saturating_sub(1);
        self.last_answer = Some(now);
    }

    pub fn over(&mut self, query: &Query) {
        let (Some(answered), Some(latency)) = (query.answered, query.latency()) else { return };
        let (first, last) = self.served.unwrap_or((query.read, answered));
        self.served = Some((first.min(query.read), last.max(answered)));
        if query.overlaps {
            self.overlapped += 1;
            return;
        }
        self.latency.record(latency);
        let connection = self.connections.entry(query.connection).or_default();
        connection.spent.queries += 1;
        connection.spent.all_ns += latency as f64;
        connection.last_latency = latency;
    }

    fn retire(&mut self, spent: Spent) {
        if spent.queries < FEW_QUERIES { self.brief.add(&spent) } else { self.weigh(spent) }
    }

    fn weigh(&mut self, spent: Spent) {
        for (sum, long) in self.weighted_shares.iter_mut().zip(spent.in_long_pauses_ns) {
            *sum += spent.queries as f64 * long / spent.all_ns.max(1.0);
        }
    }

    pub fn served(&self) -> Option<(u64, u64)> {
        self.served
    }

    /// Whether its queries are many, or its I/O is made while they wait.
    pub fn is_a_service(&self) -> bool {
        let Some((first, last)) = self.served else { return false };
        let queries = self.latency.count() + self.overlapped;
        are_a_service(queries, last - first, self.related_requests * 4 >= self.unrelated_requests)
    }

    pub fn is_pipelined(&self) -> bool {
        self.overlapped > self.latency.count()
    }

    pub fn figures(&self) -> Option<RecordedQueries> {
        if self.is_pipelined() {
            return None;
        }
        let (first, last) = self.served?;
        let usual = self.latency.percentiles()?;
        Some(RecordedQueries {
            count: self.latency.count(),
            span_ns: last - first,
            mean_ns: usual.mean,
            p50_ns: usual.p50,
            p99_ns: usual.p99,
            pause_ns: self.pauses.mean().unwrap_or(0.0) as u64,
        })
    }

    /// The share of short pauses after the quickest quarter of the answers.
    fn short_after_quick(&self, bound: usize) -> f64 {
        let quick = self.latency.quantile(0.25).unwrap_or(1).max(1).ilog2();
        let counts = || self.after_answers.range(..=quick).map(|(_, counts)| counts);
        let all: u64 = counts().map(|(all, _)| all).sum();
        counts().map(|(_, short)| short[bound]).sum::<u64>() as f64 / all.max(1) as f64
    }

    pub fn finish(&mut self) -> Clients {
        for connection in std::mem::take(&mut self.connections).into_values() {
            self.retire(connection.spent);
        }
        self.weigh(self.brief);
        let quick = self.pauses.quantile(0.25).unwrap_or(0);
        let bound = SHORT_NS.iter().position(|&short| short >= 3 * quick).unwrap_or(2);
        let share = self.weighted_shares[bound] / self.latency.count().max(1) as f64;
        let do_sleep = self.steady_pauses * 5 > self.long_pauses * 3;
        Clients {
            are_paced: share >= PACED_SHARE && !do_sleep,
            is_guess: DOUBTFUL_SHARES.contains(&share) || share >= PACED_SHARE && do_sleep,
            short_pause_ns: SHORT_NS[bound],
            have_transactions: self.short_after_quick(bound) >= TRANSACTION_SHARE,
            mean_pause_ns: self.pauses.mean().unwrap_or(0.0) as u64,
        }
    }
}
