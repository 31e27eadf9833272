//! What the Perfetto export has beside the requests: queries, the reasons for waits, and arrows along the critical path.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::graph::critical_path::last_awaited;
use crate::graph::queries::{Conversations, Query};
use crate::{Chunk, Dependency, Header, Step, limits};

/// Perfetto's processes and threads for these, which no queue or row has.
const QUERIES: usize = 8 * limits::NAMES;
const WAITS: usize = 10 * limits::NAMES;
/// The path is followed back through at most this many rows.
const MOST_ROWS: usize = 1 << 18;

/// A request's slice, by Perfetto's process and thread.
pub type Place = (u32, u32);

struct Row {
    /// By milestone.
    times: [u64; 3],
    place: Option<Place>,
    parent: Option<u64>,
}

pub struct Context {
    conversations: Conversations,
    /// The tracks that have their name.
    named: Vec<usize>,
    first_id: u64,
    rows: VecDeque<Row>,
}

fn micros(time_ns: u64) -> f64 {
    time_ns as f64 / 1000.0
}

fn query(query: &Query) -> Option<Value> {
    let tid = QUERIES + 1 + query.connection.0 as usize;
    let length = micros(query.latency().filter(|_| !query.overlaps)?);
    Some(
        json!({ "ph": "X", "name": "query", "pid": QUERIES, "tid": tid, "ts": micros(query.arrived), "dur": length }),
    )
}

impl Context {
    pub fn new(header: &Header) -> Self {
        Self {
            conversations: Conversations::of(header),
            named: Vec::new(),
            first_id: 0,
            rows: VecDeque::new(),
        }
    }

    /// A chunk's queries and waits.
    pub fn events(&mut self, chunk: &Chunk) -> Vec<Value> {
        let mut events = Vec::new();
        let tracks = [
            (QUERIES, "queries", chunk.turns.len()),
            (WAITS, "waits in the kernel", chunk.delays.len()),
        ];
        for (pid, name, count) in tracks {
            if count > 0 && !self.named.contains(&pid) {
                self.named.push(pid);
                events.push(json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } }));
            }
        }
        events
            .extend(chunk.turns.iter().filter_map(|turn| query(&self.conversations.take(turn).1?)));
        events.extend(chunk.delays.iter().map(|delay| {
            json!({
                "ph": "X",
                "name": delay.reason(),
                "pid": WAITS,
                "tid": WAITS + 1 + delay.thread.0 as usize,
                "ts": micros(delay.start_ns),
                "dur": micros(delay.end_ns - delay.start_ns),
                "args": { "tid": chunk.catalog.thread(delay.thread).and_then(|own| own.tid), "stack": delay.stack.frames().join(" < ") },
            })
        }));
        events
    }

    fn row(&self, id: u64) -> Option<&Row> {
        self.rows.get(id.checked_sub(self.first_id)? as usize)
    }

    /// Takes each row in turn, with its place if it is drawn.
    pub fn step(&mut self, Step { id, row, dependencies }: Step, place: Option<Place>) {
        if id.0 != self.first_id + self.rows.len() as u64 {
            self.rows.clear();
            self.first_id = id.0;
        } else if self.rows.len() == MOST_ROWS {
            self.rows.pop_front();
            self.first_id += 1;
        }
        let time_of = |own: &Dependency| Some(self.row(own.on.0)?.times[own.milestone as usize]);
        let parent = last_awaited(dependencies, time_of).map(|(on, _)| on);
        let times =
            [Some(row.submit), row.accept, row.end()].map(|time| time.unwrap_or(row.submit));
        self.rows.push_back(Row { times, place, parent });
    }

    /// The last queries, and an arrow from each request of the critical path to the next.
    pub fn finish(self) -> impl Iterator<Item = Value> {
        let last = self.rows.iter().max_by_key(|row| row.times[2]);
        let path = std::iter::successors(last, |row| self.row(row.parent?));
        let drawn = Vec::from_iter(path.filter_map(|row| Some((row.times[0], row.place?))));
        let end = |phase: &str, id: usize, (time_ns, (pid, tid)): (u64, Place)| json!({ "ph": phase, "bp": "e", "id": id, "cat": "path", "name": "critical path", "pid": pid, "tid": tid, "ts": micros(time_ns) });
        let arrows = (1..drawn.len()).map(move |id| (id, [drawn[id - 1], drawn[id]]));
        let arrows =
            arrows.flat_map(move |(id, pair)| [end("s", id, pair[1]), end("f", id, pair[0])]);
        arrows.chain(self.conversations.finish().filter_map(|own| query(&own)))
    }
}
