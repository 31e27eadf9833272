//! The particulars of a slowdown, which `stats/slowdown` finds.

use serde::Serialize;

use crate::{Op, Reason};

/// What a finding of that kind knows.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Slowdown {
    /// The operation that suffered.
    pub op: Op,
    /// `slow_ns` over `usual_ns`.
    pub factor: f64,
    /// The geometric mean of its latencies meanwhile.
    pub slow_ns: u64,
    /// The same in the trace's median tenth of a second.
    pub usual_ns: u64,
    /// The files that lost most time, the worst first.
    pub files: Vec<String>,
    /// The threads, likewise.
    pub threads: Vec<String>,
    /// The cause, if the trace shows one.
    pub cause: Option<Cause>,
    /// What the kernel had them wait for, if one reason took half of their time.
    pub reason: Option<Reason>,
}

/// Why requests were slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Another process used the disk. Only block probes can name it, or tell it from write-back.
    Neighbour,
    /// The traced threads themselves moved far more than usual, as in a checkpoint.
    OwnBurst,
    /// The page cache stopped serving the reads.
    CacheMisses,
    /// A hypervisor took the CPUs.
    Hypervisor,
    /// They waited in the block layer.
    Queue,
    /// The device took longer.
    Device,
    /// They waited above the block layer.
    FileSystem,
}
