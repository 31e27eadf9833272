//! Turns a server's vertices into [points](super::points), and keeps each connection's queries in turn.

use std::sync::Arc;

use iotape_traces::graph::{self, Kind, Vertex};
use iotape_traces::{ConnectionId, Milestone, Request, RequestId, limits};
use rustc_hash::FxHashMap;

use super::cue::{Awaited, Cue, Marks};
use super::lane::Commit;
use super::points::{Action, Obstacle, Point};
use crate::plan::schedule::{LEAD_NS, Schedule};

/// A connection's latest query.
struct Query {
    arrival: (RequestId, Arc<Marks>),
    /// Its last send, or else its arrival.
    latest: Arc<Marks>,
}

pub struct Clients {
    queries: FxHashMap<ConnectionId, Query>,
    /// The recorded time at which the run starts.
    origin_ns: u64,
    load: f64,
}

fn after(marks: &Arc<Marks>, delay_ns: u64) -> Awaited {
    let delay_ns = delay_ns.min(limits::TIME_NS / 2);
    Awaited::Milestone { marks: Arc::clone(marks), milestone: Milestone::End, delay_ns }
}

impl Clients {
    pub fn new(origin_ns: u64, load: f64) -> Self {
        Self { queries: FxHashMap::default(), origin_ns, load }
    }

    /// `None` for a row. `call` is for the writes and syncs of logs.
    pub fn point<C>(
        &mut self,
        vertex: &Vertex,
        schedule: &mut Schedule,
        call: impl FnMut(&Request) -> C,
    ) -> Option<Point<C>> {
        if let Kind::Row(_) = vertex.kind {
            return None;
        }
        let query = vertex.connection.and_then(|connection| self.queries.get_mut(&connection));
        let arrival = query.as_ref().map(|query| query.arrival.clone());
        let obstacle = vertex.obstacle.as_ref().map(|obstacle| Obstacle {
            begins: Cue { own: Arc::default(), awaited: schedule.awaited_for(&obstacle.begins) },
            ends: schedule.awaited_for(&obstacle.ends),
        });
        let mut cue = schedule.next_point(vertex, arrival.as_ref().map(|(id, _)| *id));
        if let Some((id, marks)) = &arrival {
            let own = vertex.dependencies.iter().filter(|dependency| dependency.on == *id);
            cue.awaited.extend(own.map(|dependency| after(marks, dependency.delay_ns)));
        }
        let mut not_before = LEAD_NS;
        let action = match &vertex.kind {
            Kind::Row(_) => return None,
            Kind::Arrival(arrival) => {
                // Even a new connection must not overtake the last that had its number.
                cue.awaited.extend(query.map(|query| after(&query.latest, arrival.pause_ns)));
                if arrival.is_on_clock {
                    let since_start =
                        vertex.time_ns.saturating_sub(self.origin_ns) as f64 / self.load;
                    not_before += (since_start as u64).min(limits::TIME_NS / 2);
                }
                let own = Arc::clone(&cue.own);
                let query = Query { arrival: (vertex.id, own.clone()), latest: own };
                self.queries.insert(vertex.connection?, query);
                Action::Arrive(if arrival.counts { vertex.connection } else { None })
            }
            &Kind::Answer { counts } => {
                let query = query?;
                let before = std::mem::replace(&mut query.latest, Arc::clone(&cue.own));
                cue.awaited.push(after(&before, 0));
                Action::Answer(if counts { vertex.connection } else { None })
            }
            Kind::Commit(commit) => Action::Commit(Box::new(self::commit(commit, &cue.own, call)?)),
            &Kind::Group { commits } => Action::Group { commits },
            &Kind::Vacancy { lane } => Action::Vacancy { lane },
        };
        Some(Point {
            id: vertex.id.0,
            cue,
            obstacle: obstacle.map(Box::new),
            not_before,
            thread: vertex.thread,
            work: vertex.work,
            action,
        })
    }
}

fn commit<C>(
    recorded: &graph::Commit,
    marks: &Arc<Marks>,
    mut call: impl FnMut(&Request) -> C,
) -> Option<Commit<C>> {
    Some(Commit {
        lane: recorded.lane,
        file: recorded.sync.or(recorded.write)?.file,
        is_shared: recorded.is_shared,
        patience_ns: recorded.patience_ns,
        group: recorded.group.map(|group| group.0),
        write: recorded.write.as_ref().map(&mut call),
        sync: recorded.sync.as_ref().map(&mut call),
        replaces: recorded.replaces,
        marks: Arc::clone(marks),
    })
}
