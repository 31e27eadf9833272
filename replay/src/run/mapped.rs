//! Requests that are made through a mapping.
//!
//! The kernel touches each page on this thread's behalf, in a system call. That is the same fault as a
//! program's own, but a full disk or a file cut short then gives an error, and not SIGBUS.

use std::fs::File;
use std::io;
use std::ops::Range;

use iotape_traces::{Flags, Op, Request};
use memmap2::{Advice, MmapRaw};

use crate::clock::count_syscall;
use crate::mechanism::or_errno;
use crate::scratch::map_inertly;

const PAGE: u64 = 4096;
/// One piece of advice reads no more than the device takes in a request.
const ADVICE_BYTES: usize = 1 << 20;

/// What the kernel gives where a program would have had SIGBUS.
pub const FAULT_FAILED: i64 = -(libc::EFAULT as i64);

pub struct Mapping(MmapRaw);

/// Where a page fault touched its file, in bytes from the start of the range that it read. Advice
/// touches nothing.
pub fn touched(request: &Request) -> Option<i64> {
    let pages = request.op_flags.wrapping_sub((request.offset / PAGE) as u32) as i32;
    (!request.flags.contains(Flags::READ_AHEAD)).then_some(i64::from(pages) * PAGE as i64)
}

impl Mapping {
    /// The kernel is told not to read around a fault, since the trace says what each one read.
    pub fn new(file: &File, length: u64) -> io::Result<Self> {
        let mapping = map_inertly(length, |options| {
            options.map_raw(file).or_else(|_| options.map_raw_read_only(file))
        })?;
        mapping.advise(Advice::Random)?;
        Ok(Self(mapping))
    }

    /// Makes a request on some bytes, of which a read touches the one at `touched`. Gives 0 or a
    /// negated `errno`.
    pub fn make(&self, op: Op, bytes: Range<u64>, touched: Option<u64>) -> i64 {
        let length = self.0.len() as u64;
        let bytes =
            (bytes.start.min(length) / PAGE * PAGE) as usize..bytes.end.min(length) as usize;
        match op {
            Op::Read => {
                self.read(bytes, touched.map(|at| (at.min(length - 1) / PAGE * PAGE) as usize))
            }
            Op::Write => {
                let outcomes = bytes.step_by(PAGE as usize).map(|page| self.dirty(page));
                outcomes.into_iter().find(|&outcome| outcome < 0).unwrap_or(0)
            }
            _ => {
                count_syscall();
                or_errno(if self.0.flush_range(bytes.start, bytes.len()).is_ok() { 0 } else { -1 })
            }
        }
    }

    fn read(&self, bytes: Range<usize>, touched: Option<usize>) -> i64 {
        if bytes.len() > PAGE as usize || Some(bytes.start) != touched {
            for start in bytes.clone().step_by(ADVICE_BYTES) {
                count_syscall();
                let _ = self.0.advise_range(Advice::WillNeed, start, bytes.end - start);
            }
        }
        let Some(touched) = touched else { return 0 };
        let (word, other) = (self.0.as_ptr().wrapping_add(touched), 0_u32);
        let compare = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
        count_syscall();
        // SAFETY: both words are aligned and outlive the call, which only reads the first, to compare
        // it. Nobody waits on either.
        match or_errno(unsafe {
            libc::syscall(libc::SYS_futex, word, compare, 0, 0, &raw const other, 0)
        }) {
            differs if differs == -i64::from(libc::EAGAIN) => 0,
            outcome => outcome,
        }
    }

    fn dirty(&self, page: usize) -> i64 {
        count_syscall();
        // SAFETY: the byte is in the mapping, and nothing in this process has a reference to it. libc's
        // own function might write it from user space.
        or_errno(unsafe { libc::syscall(libc::SYS_getrandom, self.0.as_mut_ptr().add(page), 1, 0) })
    }
}
