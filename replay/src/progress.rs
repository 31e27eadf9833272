//! What a caller is told during a run, and after it.

use crate::Error;

/// What a replay is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Filling the scratch files, or reading them into the cache.
    Filling {
        /// Bytes so far.
        done: u64,
        /// Bytes in all.
        total: u64,
    },
    /// The timed part.
    Replaying {
        /// Requests submitted so far.
        done: u64,
        /// Requests in all.
        total: u64,
    },
    /// With [`in_memory`](crate::Options::in_memory): the part that counts is about to begin.
    Began,
    /// Likewise: a request has been in flight for over a second.
    Stalled {
        /// For how long in all that has been so.
        total_ns: u64,
    },
    /// Likewise: the last request has ended, and the result is yet to be written.
    Drained,
}

/// How a run ended. Its figures are in the trace that it wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How many requests were submitted.
    pub requests: u64,
    /// Whether it stopped before the end of the trace.
    pub interrupted: bool,
    /// A sentence for each request, up to eight, that passed the timeout and so ended the run.
    pub stuck: Vec<String>,
}

/// Reports progress, and says whether to go on.
pub(crate) type Monitor<'a> = &'a mut dyn FnMut(Progress) -> Result<(), Error>;
