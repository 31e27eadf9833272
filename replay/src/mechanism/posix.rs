//! What the POSIX AIO mechanisms share: control blocks, and submitting them.

use std::cell::UnsafeCell;
use std::io;
use std::time::Duration;

use iotape_traces::Op;
use parking_lot::Mutex;

use super::calls::or_errno;
use super::queue::{Completion, Io, Queue};

/// The control blocks, by token, and which of them are in flight.
pub struct Blocks {
    blocks: Box<[UnsafeCell<libc::aiocb>]>,
    pub in_flight: Mutex<Vec<u32>>,
}

// SAFETY: a block is written only by the thread that holds its token, before it is submitted, and
// after that only glibc touches it, under its own lock. The pointers in it are never followed here.
unsafe impl Send for Blocks {}
// SAFETY: as for `Send`.
unsafe impl Sync for Blocks {}

impl Blocks {
    pub fn get(&self, token: u32) -> *mut libc::aiocb {
        self.blocks[token as usize].get()
    }

    /// Moves to `done` the requests that `among` picks and that glibc says are over.
    pub fn collect(&self, mut among: impl FnMut(u32) -> bool, done: &mut Vec<Completion>) {
        self.in_flight.lock().retain(|&token| {
            let error = if among(token) {
                // SAFETY: the block was submitted, and has not been returned yet.
                unsafe { libc::aio_error(self.get(token)) }
            } else {
                libc::EINPROGRESS
            };
            if error != libc::EINPROGRESS {
                // SAFETY: the request is over, and this is the one call for its result.
                let returned = unsafe { libc::aio_return(self.get(token)) } as i64;
                done.push(Completion {
                    token,
                    result: if error == 0 { returned } else { (-error).into() },
                });
            }
            error == libc::EINPROGRESS
        });
    }
}

/// A way of learning of POSIX AIO's completions.
pub trait Notice: Send + Sync {
    const SPINS: bool = false;

    fn reap(
        &self,
        blocks: &Blocks,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()>;

    /// Asks for a notification.
    fn request(&self, _token: u32, event: &mut libc::sigevent) {
        // Zero would mean a signal.
        event.sigev_notify = libc::SIGEV_NONE;
    }

    fn rescued(&self) -> u64 {
        0
    }
}

pub struct Posix<N> {
    blocks: Blocks,
    notice: N,
}

impl<N: Notice> Posix<N> {
    pub fn new(depth: u32, notice: N) -> Self {
        // SAFETY: an `aiocb` is integers and pointers, for which zero is valid.
        let blocks = (0..depth).map(|_| UnsafeCell::new(unsafe { std::mem::zeroed() })).collect();
        Self { blocks: Blocks { blocks, in_flight: Mutex::default() }, notice }
    }

    /// # Safety
    ///
    /// As for [`Queue::submit`].
    unsafe fn prepare(&self, io: &Io) -> *mut libc::aiocb {
        // SAFETY: the token is not in flight, so nothing else uses its block.
        let block = unsafe { &mut *self.blocks.get(io.token) };
        block.aio_fildes = io.fd;
        block.aio_lio_opcode = match io.op {
            Op::Read => libc::LIO_READ,
            Op::Write => libc::LIO_WRITE,
            _ => libc::LIO_NOP,
        };
        block.aio_buf = io.buffer.cast();
        block.aio_nbytes = io.length as usize;
        block.aio_offset = io.offset as i64;
        self.notice.request(io.token, &mut block.aio_sigevent);
        self.blocks.get(io.token)
    }
}

impl<N: Notice> Queue for Posix<N> {
    fn supports(&self, op: Op) -> bool {
        matches!(op, Op::Read | Op::Write | Op::Fsync | Op::Fdatasync)
    }

    unsafe fn submit(&self, batch: &[Io], done: &mut Vec<Completion>) -> io::Result<()> {
        // Held throughout, so that a reaper that is notified at once finds the request listed.
        let mut in_flight = self.blocks.in_flight.lock();
        // A list cannot hold a sync, so one divides the batch.
        for run in batch.chunk_by(|a, b| a.op.transfers() && b.op.transfers()) {
            // SAFETY: the caller vouches for the tokens.
            let list: Vec<_> = run.iter().map(|io| unsafe { self.prepare(io) }).collect();
            // SAFETY: the blocks live as long as the queue, and the caller keeps the buffers alive.
            let result = or_errno(i64::from(unsafe {
                match run[0].op {
                    _ if run.len() > 1 => libc::lio_listio(
                        libc::LIO_NOWAIT,
                        list.as_ptr(),
                        list.len() as i32,
                        std::ptr::null_mut(),
                    ),
                    Op::Read => libc::aio_read(list[0]),
                    Op::Write => libc::aio_write(list[0]),
                    Op::Fsync => libc::aio_fsync(libc::O_SYNC, list[0]),
                    _ => libc::aio_fsync(libc::O_DSYNC, list[0]),
                }
            }));
            match run {
                [only] if result < 0 => done.push(Completion { token: only.token, result }),
                // A refused member of a list has its error in its own block.
                _ => in_flight.extend(run.iter().map(|io| io.token)),
            }
        }
        Ok(())
    }

    fn reap(&self, minimum: u32, timeout: Duration, done: &mut Vec<Completion>) -> io::Result<()> {
        self.notice.reap(&self.blocks, minimum, timeout, done)
    }

    fn spins(&self) -> bool {
        N::SPINS
    }

    fn rescued(&self) -> u64 {
        self.notice.rescued()
    }
}
