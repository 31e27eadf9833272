//! The graph of an application that serves queries or may run short of CPU. It has more in it than rows.

use arrayvec::ArrayVec;

use super::dependency::{Dependency, Step};
use crate::{ConnectionId, Request, RequestId, ThreadId, limits};

/// Something that happens once all that it depends on has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vertex {
    /// Its place among the vertices, by which dependencies know it.
    pub id: RequestId,
    /// When it was in the recording.
    pub time_ns: u64,
    /// The thread that brought it about.
    pub thread: ThreadId,
    /// The connection whose query it is part of. The query's arrival may be further back than others can be.
    pub connection: Option<ConnectionId>,
    /// What it waits for.
    pub dependencies: ArrayVec<Dependency, { limits::DEPENDENCIES }>,
    /// What it waits for too, if that is in its way.
    pub obstacle: Option<Box<Obstacle>>,
    /// What its thread did on a CPU to get to it.
    pub work: Work,
    /// What it is.
    pub kind: Kind,
}

/// A run of calls that held a query up without being made for it, as under a lock. It does so again only if
/// it has begun by the time that the query is otherwise ready.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Obstacle {
    /// The first call's submit.
    pub begins: Dependency,
    /// The last one's end.
    pub ends: Dependency,
}

/// Time on a CPU. It is part of a vertex's delays, and takes longer only where CPUs are short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// How much.
    pub cpu_ns: u64,
    /// Whether CPUs were short in the recording. The wait for one is then not among the delays.
    pub was_contended: bool,
    /// If they were not: how much of the delays is a wait for one all the same.
    pub waited_ns: u64,
}

/// What a [`Vertex`] is.
#[derive(Clone, Debug)]
pub enum Kind {
    /// A row of the trace, to be made as it was.
    Row(Request),
    /// A query arrives, and never before the last answer on its connection.
    Arrival(Arrival),
    /// Its answer is sent, or more of it.
    Answer {
        /// Whether its latency means anything. That may have changed since its arrival.
        counts: bool,
    },
    /// It needs a sync of a log: the first that begins once it is ready.
    Commit(Box<Commit>),
    /// A recorded sync of a log. It begins and ends with the last of the commits that it served, which follow it.
    Group {
        /// How many those are.
        commits: u32,
    },
    /// It waits for the end of any sync of a log that is under way.
    Vacancy {
        /// The log's [lane](super::Profile::lanes).
        lane: usize,
    },
}

/// See [`Kind::Arrival`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// How long after that answer it comes at the least.
    pub pause_ns: u64,
    /// Whether it also waits for its own time, as [`Vertex::time_ns`] has that.
    pub is_on_clock: bool,
    /// Whether its latency means anything.
    pub counts: bool,
}

/// See [`Kind::Commit`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// The log's [lane](super::Profile::lanes). It makes one sync at a time.
    pub lane: usize,
    /// Whether that serves all who are ready. If not, it serves one.
    pub is_shared: bool,
    /// How long the sync takes to begin, once this is ready and the log is free.
    pub patience_ns: u64,
    /// The group that it was one of, if it is not a whole one.
    pub group: Option<RequestId>,
    /// Its part of what was written just before that sync.
    pub write: Option<Request>,
    /// The sync, unless the write is its own.
    pub sync: Option<Request>,
    /// How many recorded requests it takes the place of. One commit of a group has them all.
    pub replaces: u32,
}

impl Vertex {
    /// The same as a step, if it is a row.
    pub fn step(&self) -> Option<Step<'_>> {
        let Kind::Row(row) = &self.kind else { return None };
        Some(Step { id: self.id, row, dependencies: &self.dependencies })
    }
}
