//! Which reads and sends make a query: it runs from a request's arrival to the answer's last send.
//!
//! Nothing is known of any protocol, only that a client and its server take turns.

use crate::{ConnectionId, Header, Origin, Turn, TurnKind};

/// Data that comes within this of the last read is more of the same request.
const PIECE_NS: u64 = 500_000;
/// A message that comes within this of an answer, and gets none, only closes or acknowledges something.
const ONE_WAY_NS: u64 = 1_000_000;
/// A send is timed as it returns, by when a quick client may have asked again.
const SENDING_NS: u64 = 50_000;
/// A send this long after the last is the server's own idea.
const UNASKED_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub connection: ConnectionId,
    pub arrived: u64,
    pub read: u64,
    /// Its latest send.
    pub answered: Option<u64>,
    /// The last send of the query before it on its connection.
    pub previous_answer: Option<u64>,
    /// Whether its connection has several requests under way, so that its times mean nothing.
    pub overlaps: bool,
}

impl Query {
    pub fn latency(&self) -> Option<u64> {
        Some(self.answered?.saturating_sub(self.arrived))
    }

    pub fn pause(&self) -> Option<u64> {
        Some(self.arrived.saturating_sub(self.previous_answer?))
    }
}

/// What a turn does.
#[derive(Clone, Copy)]
pub enum Meaning {
    /// It begins a query, and so ends any that was answered before it.
    Asks(Query),
    /// It sends an answer, or more of one that was last sent on at `before`.
    Answers {
        query: Query,
        before: Option<u64>,
    },
    Nothing,
}

#[derive(Clone, Default)]
struct Connection {
    query: Option<Query>,
    last_read: u64,
    queries: u32,
    overlaps: u32,
}

impl Connection {
    fn count_overlap(&mut self) {
        self.overlaps = self.overlaps.saturating_add(1);
    }

    /// Under pipelining many queries look as if they had taken their turn.
    fn is_pipelined(&self) -> bool {
        self.overlaps >= 3 && self.overlaps >= self.queries / 8
    }
}

pub struct Conversations {
    connections: Vec<Connection>,
    /// A replay writes only the turns of whole queries.
    are_orderly: bool,
}

impl Conversations {
    pub fn of(header: &Header) -> Self {
        Self { connections: Vec::new(), are_orderly: header.origin == Origin::Replay }
    }

    /// Also gives an answered query that is now known to be over.
    #[inline]
    pub fn take(&mut self, turn: &Turn) -> (Meaning, Option<Query>) {
        let index = turn.connection.0 as usize;
        if index >= self.connections.len() {
            self.connections.resize(index + 1, Connection::default());
        }
        let connection = &mut self.connections[index];
        let mut over = None;
        if turn.is_first {
            over = std::mem::take(connection).query;
        }
        let meaning = match turn.kind {
            TurnKind::Sent => send(connection, turn.time_ns, self.are_orderly),
            TurnKind::Read { arrived_ns } => {
                over = over.or(connection.query);
                read(connection, turn, arrived_ns.unwrap_or(turn.time_ns), self.are_orderly)
            }
        };
        (meaning, over.filter(|query| query.answered.is_some()))
    }

    /// The last query of each connection, if it was answered.
    pub fn finish(self) -> impl Iterator<Item = Query> {
        let last = self.connections.into_iter().filter_map(|connection| connection.query);
        last.filter(|query| query.answered.is_some())
    }
}

fn send(connection: &mut Connection, now: u64, is_orderly: bool) -> Meaning {
    let Some(query) = &mut connection.query else { return Meaning::Nothing };
    let before = query.answered;
    if !is_orderly && before.is_some_and(|before| now > before + UNASKED_NS) {
        return Meaning::Nothing;
    }
    query.answered = before.max(Some(now.max(query.read)));
    Meaning::Answers { query: *query, before }
}

fn read(connection: &mut Connection, turn: &Turn, arrived: u64, is_orderly: bool) -> Meaning {
    let last_read = std::mem::replace(&mut connection.last_read, turn.time_ns);
    let mut previous_answer = None;
    if let Some(query) = &mut connection.query {
        previous_answer = query.answered.or(query.previous_answer);
        if query.answered.is_none() && !is_orderly {
            if arrived <= last_read + PIECE_NS {
                return Meaning::Nothing;
            }
            if query.overlaps || query.pause().is_none_or(|pause| pause > ONE_WAY_NS) {
                if !std::mem::replace(&mut query.overlaps, true) {
                    connection.count_overlap();
                }
                return Meaning::Nothing;
            }
        }
    }
    let came_early = previous_answer > Some(arrived + SENDING_NS) && !is_orderly;
    connection.queries = connection.queries.saturating_add(1);
    if came_early {
        connection.count_overlap();
    }
    let query = Query {
        connection: turn.connection,
        arrived: arrived.max(previous_answer.unwrap_or(0)).min(turn.time_ns),
        read: turn.time_ns,
        answered: None,
        previous_answer,
        overlaps: came_early || connection.is_pipelined(),
    };
    Meaning::Asks(*connection.query.insert(query))
}
