//! Reads and sends on the TCP and Unix connections that a traced process has accepted.
//!
//! A trace has their times, and none of their bytes, lengths or addresses. [`graph`](crate::graph)
//! concludes which of them make a query.

use crate::ThreadId;

/// A connection, below [`limits::CONNECTIONS`](crate::limits::CONNECTIONS). A number may be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId(pub u32);

/// Which way data went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnKind {
    /// The server read data that is new since its last read or send.
    Read {
        /// When the last of that arrived, if it was seen.
        arrived_ns: Option<u64>,
    },
    /// The server sent some.
    Sent,
}

/// One read or send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Turn {
    /// When it was done.
    pub time_ns: u64,
    /// Its connection.
    pub connection: ConnectionId,
    /// The thread that made it, which need not be in the catalog.
    pub thread: ThreadId,
    /// Which it is.
    pub kind: TurnKind,
    /// Whether the earlier turns with this connection's number have nothing to do with it.
    pub is_first: bool,
}

impl Turn {
    /// One that goes on from its connection's earlier turns.
    pub fn new(time_ns: u64, connection: ConnectionId, thread: ThreadId, kind: TurnKind) -> Self {
        Self { time_ns, connection, thread, kind, is_first: false }
    }
}
