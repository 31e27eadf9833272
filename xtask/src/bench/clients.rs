//! Clients that time their own queries, and so are the truth for a prediction.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use super::network::ADDRESS;
use super::protocols::{Connection, KEYS, Protocol};

/// Each connection makes `writes`, at random times within `span`, and never before its last was answered.
/// With no span they go flat out. Prints what they saw, under the keys of `iotape stats`.
pub fn run(protocol: Protocol, connections: u64, writes: u32, span: Duration) -> Result<()> {
    // A trace has the logins too.
    let first = Instant::now();
    let open = |_| Connection::open(protocol, ADDRESS);
    let opened = (0..connections).map(open).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    let threads = Vec::from_iter(opened.into_iter().zip(0..).map(|(connection, seed)| {
        std::thread::spawn(move || work(connection, seed, writes, start, span))
    }));
    let mut round_trips = Vec::new();
    for thread in threads {
        round_trips.extend(thread.join().ok().context("a client panicked")??);
    }
    let last = round_trips.iter().map(|[_, answered]| *answered).max().context("no queries")?;
    let mut latencies =
        Vec::from_iter(round_trips.iter().map(|[sent, answered]| *answered - *sent));
    latencies.sort();
    let percentile = |percent: usize| latencies[(latencies.len() - 1) * percent / 100].as_nanos();
    let latency = json!({ "p50": percentile(50), "p99": percentile(99) });
    let queries = json!({ "count": latencies.len(), "latency_ns": latency });
    println!("{}", json!({ "duration_ns": (last - first).as_nanos(), "queries": queries }));
    Ok(())
}

fn work(
    mut connection: Connection,
    seed: u64,
    writes: u32,
    start: Instant,
    span: Duration,
) -> Result<Vec<[Instant; 2]>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut times = Vec::from_iter((0..writes).map(|_| start + span.mul_f64(rng.f64())));
    times.sort();
    for due in times {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        connection.write(rng.u32(1..=KEYS))?;
    }
    Ok(connection.round_trips)
}
