//! Memory for the kernel to read into and write from. Rust never looks at it afterwards.

use std::ptr::NonNull;

use rustix::mm::{MapFlags, ProtFlags};

use crate::Error;
use crate::error::Doing;

const PAGE: usize = 4096;

/// Page-aligned memory that many requests may use at once.
pub struct Arena {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: only raw pointers are handed out, and only the kernel follows them.
unsafe impl Send for Arena {}
// SAFETY: as for `Send`.
unsafe impl Sync for Arena {}

impl Arena {
    /// Room for one request of `longest` bytes, and `spread` more so that they seldom overlap.
    pub fn for_reads(longest: u64, spread: u64) -> Result<Self, Error> {
        let bytes = (longest + spread + 1).next_multiple_of(PAGE as u64) as usize;
        // Touched now, so that no request pays for a page fault, unless most of it may never be used.
        let touch = if bytes <= 64 << 20 { MapFlags::POPULATE } else { MapFlags::empty() };
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | touch);
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start =
            unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, flags) };
        let start =
            start.and_then(|start| NonNull::new(start.cast()).ok_or(rustix::io::Errno::NOMEM));
        let size = iotape_traces::text::bytes(bytes as u64);
        Ok(Self {
            start: start.doing(format_args!("allocate {size} for the trace's requests"))?,
            bytes,
        })
    }

    /// The same, filled with bytes that do not compress.
    pub fn for_writes(longest: u64, spread: u64) -> Result<Self, Error> {
        let mut arena = Self::for_reads(longest, spread)?;
        fastrand::Rng::new().fill(arena.bytes_mut());
        Ok(arena)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this long, and whoever has the arena mutably has no request in flight on it.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes) }
    }

    /// `length` bytes, at about `hint` bytes in. `length` is at most the `longest` given.
    #[inline]
    pub fn at(&self, hint: u64, length: u64) -> *mut u8 {
        let room =
            (self.bytes as u64).checked_sub(length).expect("the survey found the longest request");
        let offset = if hint <= room { hint } else { hint % (room + 1) };
        self.start.as_ptr().wrapping_add(offset as usize & !(PAGE - 1))
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping. A run with requests still in flight leaks its arenas.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// One request's vectors, which stay where they are until it is reaped.
#[derive(Default)]
pub struct Vectors(Vec<libc::iovec>);

// SAFETY: the pointers are into an arena, and only the kernel follows them.
unsafe impl Send for Vectors {}

impl Vectors {
    /// Cuts a buffer into equal pieces that keep its alignment, so perhaps fewer than `segments`.
    pub fn cut(
        &mut self,
        buffer: *mut u8,
        length: u64,
        segments: u16,
    ) -> (*const libc::iovec, u16) {
        let unit = 1 << (length | PAGE as u64).trailing_zeros();
        let count = u64::from(segments).min(1024).min(length / unit).max(1);
        let piece = length / count / unit * unit;
        let vector = |index: u64| libc::iovec {
            iov_base: buffer.wrapping_add((index * piece) as usize).cast(),
            iov_len: (if index + 1 == count { length - index * piece } else { piece }) as usize,
        };
        self.0.clear();
        self.0.extend((0..count).map(vector));
        (self.0.as_ptr(), count as u16)
    }
}
