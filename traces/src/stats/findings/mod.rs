//! Names what went wrong.

pub(super) mod evidence;
mod reaping;
pub(super) mod rules;
mod slowdown;

use serde::Serialize;

pub use self::slowdown::{Cause, Slowdown};

/// A kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Requests were in flight and none completed.
    Stall,
    /// An asynchronous submit call blocked.
    BlockedSubmit,
    /// One request took far longer than the rest, which went on meanwhile.
    SlowRequest,
    /// Completions waited long to be reaped.
    LateReaping,
    /// io_uring handed reads or writes to its worker threads.
    IoWq,
    /// Throughput swung widely while there was always work to do.
    Unsteady,
    /// Requests failed.
    Errors,
    /// A request was long in flight when the trace ended.
    NeverFinished,
    /// A hypervisor took the CPUs away.
    StolenTime,
    /// The kernel counted I/O that no recorded request accounts for.
    UnseenIo,
    /// For a while an operation ran far slower than it usually does.
    Slowdown,
    /// Throughout, requests waited long for one [reason](crate::Reason).
    Waiting,
    /// A disk's throughput sat flat while its queue grew.
    Capped,
}

/// Something that a healthy trace would not show.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of trouble.
    pub kind: FindingKind,
    /// When it began, counted from the trace's first request.
    pub at_ns: u64,
    /// How long it lasted, if it is one event.
    pub duration_ns: Option<u64>,
    /// How many requests it touched.
    pub requests: u64,
    /// A sentence with its time and size.
    pub text: String,
    /// When it began by the wall clock, in nanoseconds since 1970, if the trace knows.
    pub unix_ns: Option<u64>,
    /// The particulars of a slowdown.
    #[serde(flatten)]
    pub slowdown: Option<Slowdown>,
}
