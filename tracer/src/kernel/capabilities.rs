/// What the attached probes can see, given this kernel and the options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// io_uring's requests.
    pub io_uring: bool,
    /// POSIX AIO as itself, and not as its workers' calls.
    pub posix_aio: bool,
    /// When the kernel finishes asynchronous direct I/O on a file.
    pub direct_io_completions: bool,
    /// When it finishes any native AIO request at all.
    pub aio_completions: bool,
    /// Sleeps, wake-ups, CPU time and the kernel's own counts of I/O.
    pub wake_ups: bool,
    /// Reads and sends on served connections, which make the queries.
    pub queries: bool,
    /// Long waits, with the kernel's stack.
    pub reasons: bool,
    /// The application's own stacks.
    pub stacks: bool,
    /// Pages entering the page cache.
    pub page_cache: bool,
    /// I/O through mapped files.
    pub page_faults: bool,
    /// Leases, without which no file is opened to ask for its extents.
    pub leases: bool,
    /// The bios of the disks that were named.
    pub block_layer: bool,
    /// Why function probes are not in use, if they were wanted.
    pub function_probes_refused: Option<String>,
    /// Why every system call of every process pays for a probe, if each does. Otherwise only the
    /// kinds that are recorded do.
    pub every_call_probed: Option<String>,
}
