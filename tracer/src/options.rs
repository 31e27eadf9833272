use std::path::PathBuf;

/// Whose I/O to record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Processes that the attaching thread starts from now on, and their descendants. Each is
    /// marked before it first runs.
    Children,
    /// A running process and its descendants. It may be this one.
    Process(u32),
    /// Whatever runs in a cgroup v2 folder or below it, this process aside.
    Cgroup(PathBuf),
    /// Every process but this one.
    All,
}

/// Which kinds of kernel hook to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProbeSet {
    /// Tracepoints, and function probes where the kernel accepts them.
    #[default]
    Auto,
    /// Tracepoints alone.
    Tracepoints,
}

/// How to record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Whose I/O.
    pub target: Target,
    /// Whether to leave synchronous calls out.
    pub async_only: bool,
    /// Which hooks.
    pub probes: ProbeSet,
    /// Whether to put uprobes on the C library's POSIX AIO.
    pub posix: bool,
    /// Whether to record what a prediction needs: wake-ups, the page cache, and the life of files.
    pub predicts: bool,
    /// The size of each CPU's event buffer. By default 10 MiB, and less on large machines.
    pub buffer_bytes: Option<u64>,
}

impl Options {
    /// Records all that `target` does.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            async_only: false,
            probes: ProbeSet::Auto,
            posix: true,
            predicts: true,
            buffer_bytes: None,
        }
    }
}
