//! Memory for the kernel to read into and write from. Rust never looks at it afterwards.

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::Error;
use crate::error::Doing;

const PAGE: usize = 4096;

/// Page-aligned memory that many requests may use at once.
pub struct Arena(MmapRaw);

impl Arena {
    /// Room for one request of `longest` bytes, and `spread` more so that they seldom overlap.
    pub fn for_reads(longest: u64, spread: u64) -> Result<Self, Error> {
        Ok(Self(memory(longest + spread + 1)?.into()))
    }

    /// The same, filled with bytes that do not compress.
    pub fn for_writes(longest: u64, spread: u64) -> Result<Self, Error> {
        let mut memory = memory(longest + spread + 1)?;
        fastrand::Rng::new().fill(&mut memory);
        Ok(Self(memory.into()))
    }

    pub fn whole(&self) -> libc::iovec {
        libc::iovec { iov_base: self.0.as_mut_ptr().cast(), iov_len: self.0.len() }
    }

    /// `length` bytes, at about `hint` bytes in. `length` is at most the `longest` given.
    #[inline]
    pub fn at(&self, hint: u64, length: u64) -> *mut u8 {
        let room =
            (self.0.len() as u64).checked_sub(length).expect("the plan found the longest request");
        let offset = if hint <= room { hint } else { hint % (room + 1) };
        self.0.as_mut_ptr().wrapping_add(offset as usize & !(PAGE - 1))
    }
}

/// At least `bytes` of page-aligned memory.
pub fn memory(bytes: u64) -> Result<MmapMut, Error> {
    let mut options = MmapOptions::new();
    options.len(bytes.next_multiple_of(PAGE as u64) as usize);
    // Touched now, so that no request pays for a page fault, unless most of it may never be used.
    if bytes <= 64 << 20 {
        options.populate();
    }
    options.map_anon().doing(format_args!(
        "allocate {} for the trace's requests",
        iotape_traces::text::bytes(bytes)
    ))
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
