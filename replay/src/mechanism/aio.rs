//! What the native AIO mechanisms share: a context, and submitting to it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::time::Duration;

use iotape_traces::Op;

use super::calls::or_errno;
use super::queue::{Completion, Io, Queue};
use crate::clock::{count_syscall, timespec};

const IOCB_FLAG_RESFD: u32 = 1;
const IOCB_FLAG_IOPRIO: u32 = 2;

#[repr(C)]
struct Iocb {
    data: u64,
    key: u32,
    rw_flags: u32,
    opcode: u16,
    priority: u16,
    fd: RawFd,
    buffer: u64,
    bytes: u64,
    offset: u64,
    reserved: u64,
    flags: u32,
    eventfd: RawFd,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IoEvent {
    data: u64,
    iocb: u64,
    result: i64,
    unused: i64,
}

impl From<IoEvent> for Completion {
    fn from(event: IoEvent) -> Self {
        Self { token: event.data as u32, result: event.result }
    }
}

/// An AIO context. Its id is the address of its ring.
pub struct Context {
    pub id: usize,
    depth: usize,
}

impl Context {
    pub fn getevents(
        &self,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let mut few = [MaybeUninit::<IoEvent>::uninit(); 256];
        let mut many =
            Vec::with_capacity(if minimum as usize > few.len() { self.depth } else { 0 });
        let room = if many.capacity() > 0 { many.spare_capacity_mut() } else { &mut few[..] };
        let (minimum, timeout) = (room.len().min(minimum as usize), timespec(timeout));
        count_syscall();
        // SAFETY: the kernel writes at most `room.len()` events, and the timeout outlives the call.
        let count = unsafe {
            libc::syscall(
                libc::SYS_io_getevents,
                self.id,
                minimum,
                room.len(),
                room.as_mut_ptr(),
                &raw const timeout,
            )
        };
        match or_errno(count) {
            // SAFETY: the kernel has filled in that many.
            count @ 0.. => done.extend(
                room[..count as usize]
                    .iter()
                    .map(|event| Completion::from(unsafe { event.assume_init() })),
            ),
            code if code == -i64::from(libc::EINTR) => {}
            code => return Err(io::Error::from_raw_os_error(-code as i32)),
        }
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the id came from `io_setup`, and nothing reads the ring after this.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.id) };
    }
}

/// A way of learning of native AIO's completions.
pub trait Reaper: Send + Sync + Sized {
    const SPINS: bool = false;

    fn new(context: &Context) -> io::Result<Self>;
    fn reap(
        &self,
        context: &Context,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()>;

    /// What each completion should signal.
    fn eventfd(&self) -> Option<RawFd> {
        None
    }
}

pub struct Aio<R> {
    reaper: R,
    context: Context,
}

impl<R: Reaper> Aio<R> {
    pub fn open(depth: u32) -> io::Result<Self> {
        let mut id = 0_usize;
        // SAFETY: the kernel writes one word to `id`.
        if unsafe { libc::syscall(libc::SYS_io_setup, depth, &raw mut id) } < 0 {
            return Err(io::Error::last_os_error());
        }
        let context = Context { id, depth: depth as usize };
        Ok(Self { reaper: R::new(&context)?, context })
    }

    fn iocb(&self, io: &Io) -> Iocb {
        let (opcode, buffer, bytes) = match (io.op, io.segments) {
            (Op::Fsync, _) => (2, 0, 0),
            (Op::Fdatasync, _) => (3, 0, 0),
            (op, 0) => (u16::from(op == Op::Write), io.buffer as u64, io.length),
            (op, segments) => (7 + u16::from(op == Op::Write), io.vectors as u64, segments.into()),
        };
        let eventfd = self.reaper.eventfd();
        Iocb {
            data: io.token.into(),
            key: 0,
            rw_flags: if io.op.transfers() { io.op_flags } else { 0 },
            opcode,
            priority: io.priority,
            fd: io.fd,
            buffer,
            bytes,
            offset: if io.op.transfers() { io.offset } else { 0 },
            reserved: 0,
            flags: eventfd.map_or(0, |_| IOCB_FLAG_RESFD)
                | if io.priority != 0 { IOCB_FLAG_IOPRIO } else { 0 },
            eventfd: eventfd.unwrap_or(0),
        }
    }
}

impl<R: Reaper> Queue for Aio<R> {
    fn supports(&self, op: Op) -> bool {
        matches!(op, Op::Read | Op::Write | Op::Fsync | Op::Fdatasync)
    }

    unsafe fn submit(&self, batch: &[Io], done: &mut Vec<Completion>) -> io::Result<()> {
        let iocbs: Vec<Iocb> = batch.iter().map(|io| self.iocb(io)).collect();
        let pointers: Vec<*const Iocb> = iocbs.iter().map(std::ptr::from_ref).collect();
        let mut sent = 0;
        while let Some(rest @ [_, ..]) = pointers.get(sent..) {
            count_syscall();
            // SAFETY: the kernel copies the iocbs during the call, and the caller keeps alive what
            // they point to.
            match or_errno(unsafe {
                libc::syscall(libc::SYS_io_submit, self.context.id, rest.len(), rest.as_ptr())
            }) {
                accepted @ 1.. => sent += accepted as usize,
                // The call stops at the first that it refuses, and that is the request's result.
                result => {
                    done.push(Completion { token: batch[sent].token, result });
                    sent += 1;
                }
            }
        }
        Ok(())
    }

    fn reap(&self, minimum: u32, timeout: Duration, done: &mut Vec<Completion>) -> io::Result<()> {
        self.reaper.reap(&self.context, minimum, timeout, done)
    }

    fn spins(&self) -> bool {
        R::SPINS
    }
}
