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
    /// Whatever runs in a cgroup v2 folder or below it, this process aside. If the folder is removed and
    /// made again, as when a service restarts, the new one is followed.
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
    /// As `Auto`, but system calls are seen by tracepoints. Those are in place and gone again some
    /// seconds sooner, and meanwhile cost every call of the machine a little.
    Quick,
}

/// How to record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Whose I/O.
    pub target: Target,
    /// Other running processes, beside that of a [`Target::Process`].
    pub further_processes: Vec<u32>,
    /// Whether a [`Target::Cgroup`] may be yet to come.
    pub awaits_cgroup: bool,
    /// Whether to leave synchronous calls out.
    pub async_only: bool,
    /// Which hooks.
    pub probes: ProbeSet,
    /// Whether to put uprobes on the C library's POSIX AIO.
    pub posix: bool,
    /// Whether to record what a prediction needs: wake-ups, the page cache, the life of files, mapped
    /// files and copies, and the kernel's own counts.
    pub predicts: bool,
    /// Whether to record long waits with the kernel's stack, which gives their reasons.
    pub reasons: bool,
    /// Whether to record the application's own stack, in slow calls and in a sample of the rest.
    pub stacks: bool,
    /// The size of each CPU's event buffer. By default 10 MiB, and less on large machines.
    pub buffer_bytes: Option<u64>,
    /// Block devices, or folders on them, whose block layer is to be probed too.
    pub devices: Vec<PathBuf>,
    /// Threads that empty the buffers beside the recording one. By default one for each 16 CPUs.
    pub drain_threads: Option<usize>,
    /// Whether to look at the buffers up to three times less often, where they are large enough. That suits a recorder
    /// that is left on, which then comes later to new files and processes.
    pub is_patient: bool,
}

impl Options {
    /// Records all that `target` does.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            further_processes: Vec::new(),
            awaits_cgroup: false,
            async_only: false,
            probes: ProbeSet::Auto,
            posix: true,
            predicts: true,
            reasons: true,
            stacks: false,
            buffer_bytes: None,
            devices: Vec::new(),
            drain_threads: None,
            is_patient: false,
        }
    }

    /// The running processes that it names.
    pub(crate) fn processes(&self) -> impl Iterator<Item = u32> {
        let (first, further) = match self.target {
            Target::Process(pid) => (Some(pid), &self.further_processes[..]),
            _ => (None, &[][..]),
        };
        first.into_iter().chain(further.iter().copied())
    }
}
