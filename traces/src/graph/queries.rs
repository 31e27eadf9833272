//! Which reads and sends make a query: it runs from a request's arrival to the answer's last send.
//!
//! Nothing is known of any protocol, only that a client and its server take turns.

use crate::{ConnectionId, Header, Origin, ThreadId, Turn, TurnKind};

/// Data that comes within this of the last read is more of the same request.
const PIECE_NS: u64 = 500_000;
/// A message that comes within this of an answer, and gets none, only closes or acknowledges something.
const ONE_WAY_NS: u64 = 1_000_000;
/// A send is timed as it returns, by when a quick client may have asked again.
const SENDING_NS: u64 = 50_000;
/// A send this long after the last is the server's own idea.
const UNASKED_NS: u64 = 1_000_000_000;
/// So many sends, each after its thread has read another connection, are a feed to a replica or a subscriber.
const FEED_SENDS: u32 = 8;
const LEAST_QUERIES: u64 = 10;
const LEAST_A_SECOND: f64 = 5.0;

/// Whether queries are an application's work, and not incidental to it as a metrics endpoint's are.
pub fn are_a_service(count: u64, span_ns: u64, make_io: bool) -> bool {
    count >= LEAST_QUERIES && (make_io || count as f64 * 1e9 >= LEAST_A_SECOND * span_ns as f64)
}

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

/// Reads beyond a query's first, and sends beyond its first.
#[derive(Clone, Default)]
struct Surplus {
    of_this_query: [u32; 2],
    in_all: [u32; 2],
    /// The queries that had one kind and not the other.
    lopsided: [u32; 2],
}

impl Surplus {
    const READS: usize = 0;
    const SENDS: usize = 1;

    fn add(&mut self, kind: usize) {
        self.of_this_query[kind] = self.of_this_query[kind].saturating_add(1);
        self.in_all[kind] = self.in_all[kind].saturating_add(1);
    }

    fn end_query(&mut self) {
        let kind = match std::mem::take(&mut self.of_this_query).map(|count| count > 0) {
            [true, false] => Self::READS,
            [false, true] => Self::SENDS,
            _ => return,
        };
        self.lopsided[kind] = self.lopsided[kind].saturating_add(1);
    }

    /// A busy pipeline's requests look like pieces of each other, and so do its answers. But they are as many.
    fn is_balanced(&self, queries: u32) -> bool {
        let [reads, sends] = self.in_all;
        self.lopsided.iter().all(|&count| is_common(count, queries))
            && reads.abs_diff(sends) <= reads.max(sends) / 4
    }
}

fn is_common(count: u32, queries: u32) -> bool {
    count >= 3 && count >= queries / 8
}

#[derive(Clone, Default)]
struct Connection {
    query: Option<Query>,
    last_read: u64,
    /// Those of its query's sends that may have been another connection's doing.
    relayed: u32,
    queries: u32,
    overlaps: u32,
    surplus: Surplus,
}

impl Connection {
    fn count_overlap(&mut self) {
        self.overlaps = self.overlaps.saturating_add(1);
    }

    /// Under pipelining many queries look as if they had taken their turn.
    fn is_pipelined(&self) -> bool {
        is_common(self.overlaps, self.queries) || self.surplus.is_balanced(self.queries)
    }
}

pub struct Conversations {
    connections: Vec<Connection>,
    /// A replay writes only the turns of whole queries.
    are_orderly: bool,
    last_read: Option<(ThreadId, ConnectionId, u64)>,
}

impl Conversations {
    pub fn of(header: &Header) -> Self {
        Self {
            connections: Vec::new(),
            are_orderly: matches!(header.origin, Origin::Replay | Origin::Modelled),
            last_read: None,
        }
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
            TurnKind::Sent => {
                let is_elsewhere =
                    |(thread, other, _): &_| *thread == turn.thread && *other != turn.connection;
                let read_elsewhere = self.last_read.filter(is_elsewhere).map(|(.., time)| time);
                send(connection, turn.time_ns, read_elsewhere, self.are_orderly)
            }
            TurnKind::Read { arrived_ns } => {
                self.last_read = Some((turn.thread, turn.connection, turn.time_ns));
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

/// Times each query of a recording that is under way, as soon as its answer begins.
pub struct FirstAnswers(Conversations);

impl Default for FirstAnswers {
    fn default() -> Self {
        Self(Conversations { connections: Vec::new(), are_orderly: false, last_read: None })
    }
}

impl FirstAnswers {
    /// How long the query has taken, if this is the first send for one that took its turn.
    #[inline]
    pub fn take(&mut self, turn: &Turn) -> Option<u64> {
        match self.0.take(turn).0 {
            Meaning::Answers { query, before: None } if !query.overlaps => query.latency(),
            _ => None,
        }
    }
}

fn send(
    connection: &mut Connection,
    now: u64,
    read_elsewhere: Option<u64>,
    is_orderly: bool,
) -> Meaning {
    let Some(query) = &mut connection.query else { return Meaning::Nothing };
    let before = query.answered;
    if !is_orderly && before.is_some_and(|before| now > before + UNASKED_NS) {
        return Meaning::Nothing;
    }
    query.answered = before.max(Some(now.max(query.read)));
    if before.is_some() && !is_orderly {
        connection.surplus.add(Surplus::SENDS);
    }
    let is_relayed = !is_orderly && before.is_some() && read_elsewhere > before;
    connection.relayed = connection.relayed.saturating_add(is_relayed.into());
    let turns_feed = connection.relayed == FEED_SENDS && !query.overlaps;
    query.overlaps |= turns_feed;
    let query = *query;
    if turns_feed {
        connection.count_overlap();
    }
    Meaning::Answers { query, before }
}

fn read(connection: &mut Connection, turn: &Turn, arrived: u64, is_orderly: bool) -> Meaning {
    let last_read = std::mem::replace(&mut connection.last_read, turn.time_ns);
    let mut previous_answer = None;
    if let Some(query) = &mut connection.query {
        previous_answer = query.answered.or(query.previous_answer);
        if query.answered.is_some() {
            connection.surplus.end_query();
        } else if !is_orderly {
            connection.surplus.add(Surplus::READS);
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
    connection.relayed = 0;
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
