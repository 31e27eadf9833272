//! What a mechanism is: a queue that submits and reaps.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use iotape_traces::Op;

/// One request, ready for the kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Io {
    /// Names it until it is reaped. It is below the queue's depth.
    pub token: u32,
    /// What to do.
    pub op: Op,
    /// The open file.
    pub fd: RawFd,
    /// Where in the file.
    pub offset: u64,
    /// How many bytes.
    pub length: u64,
    /// `length` bytes to read into or write from. Other requests may be using them too.
    pub buffer: *mut u8,
    /// The same bytes as `segments` vectors.
    pub vectors: *const libc::iovec,
    /// How many vectors, or 0 if the request is not vectored.
    pub segments: u16,
    /// `RWF_*` flags, the `fallocate` mode, or the `sync_file_range` flags.
    pub op_flags: u32,
    /// The I/O priority, or 0.
    pub priority: u16,
    /// Whether to skip io_uring's attempt to do it inline.
    pub force_async: bool,
    /// Whether the file is a block device.
    pub block_device: bool,
    /// The file's place among those that were registered, if it is to be named so.
    pub registered_file: Option<u32>,
    /// Likewise for the memory that the buffer lies in.
    pub registered_buffer: Option<u16>,
    /// Whether the next request of the batch waits for this one; and if so, whether it goes ahead
    /// even when this one fails.
    pub link: Option<bool>,
}

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's token.
    pub token: u32,
    /// A byte count, zero, or a negated `errno`.
    pub result: i64,
}

/// One queue of some mechanism. Several threads may submit at once, while one reaps.
pub trait Queue: Send + Sync {
    /// Whether it can do this operation. The replayer makes a synchronous call for any other.
    fn supports(&self, op: Op) -> bool;

    /// Submits a batch, in one call where it can. Requests that are over at once, refused ones
    /// among them, go into `done`.
    ///
    /// # Safety
    ///
    /// Each request's file, buffer and vectors must stay valid until its completion is given,
    /// and its token must be below the queue's depth and not in flight.
    unsafe fn submit(&self, batch: &[Io], done: &mut Vec<Completion>) -> io::Result<()>;

    /// Adds to `done` every completion that is ready, after waiting up to `timeout` for there to
    /// be `minimum`. It may return early with fewer.
    fn reap(&self, minimum: u32, timeout: Duration, done: &mut Vec<Completion>) -> io::Result<()>;

    /// Whether `reap` burns CPU while it waits, so that it should not be called on an empty queue.
    fn spins(&self) -> bool {
        false
    }

    /// Called before the run, on the thread that will reap.
    fn adopt(&self) -> io::Result<()> {
        Ok(())
    }

    /// Registers files, before the run. Only io_uring is asked to.
    fn register_files(&self, _files: &[RawFd]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Likewise for memory.
    ///
    /// # Safety
    ///
    /// The memory must stay valid for as long as the queue does.
    unsafe fn register_buffers(&self, _buffers: &[libc::iovec]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// How many completions had to be found after their notification was lost.
    fn rescued(&self) -> u64 {
        0
    }
}
