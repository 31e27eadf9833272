//! Whether the page cache served each buffered request.
//!
//! The probes tell of pages as they are brought in. Those that are here when a read begins were read
//! ahead for it, and those that arrive while it runs are its misses.

use std::ops::Range;

use iotape_traces::{Api, Flags, Op, Request};
use rustc_hash::FxHashMap;

use super::files::Entry;

/// The pages that nobody has read are forgotten once this many words have come after them.
const WORDS: usize = 1 << 16;
const PAGE_BYTES: u64 = 4096;

/// The pages that a request needs.
#[derive(Clone, Copy, Debug)]
pub struct Pages {
    inode: u64,
    first: u64,
    count: u32,
}

#[derive(Default)]
pub struct Cache {
    is_seen: bool,
    /// A bit for each page, by inode and word. The newer generation is first.
    unread: [FxHashMap<(u64, u64), u64>; 2],
}

fn words(pages: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    (pages.start / 64..pages.end.div_ceil(64)).map(move |word| {
        let low = pages.start.saturating_sub(word * 64);
        let high = (pages.end - word * 64).min(64);
        (word, u64::MAX << low & u64::MAX >> (64 - high))
    })
}

impl Cache {
    pub fn new(is_seen: bool) -> Self {
        Self { is_seen, ..Self::default() }
    }

    pub fn filled(&mut self, inode: u64, pages: Range<u64>) {
        if self.unread[0].len() >= WORDS {
            self.unread.swap(0, 1);
            self.unread[0].clear();
        }
        for (word, bits) in words(pages) {
            *self.unread[0].entry((inode, word)).or_default() |= bits;
        }
    }

    /// Whether any of them had been brought in and not yet used.
    #[inline(always)]
    fn take(&mut self, pages: Pages) -> bool {
        self.unread.iter().any(|generation| !generation.is_empty()) && self.take_unread(pages)
    }

    fn take_unread(&mut self, Pages { inode, first, count }: Pages) -> bool {
        let mut found = false;
        for generation in self.unread.iter_mut().filter(|generation| !generation.is_empty()) {
            for (word, bits) in words(first..first + u64::from(count)) {
                let Some(unread) = generation.get_mut(&(inode, word)) else { continue };
                found |= *unread & bits != 0;
                *unread &= !bits;
                if *unread == 0 {
                    generation.remove(&(inode, word));
                }
            }
        }
        found
    }

    /// Gives the pages to ask about at its end, if the cache has a say in what it costs.
    #[inline]
    pub fn begin(&mut self, request: &mut Request, file: Entry) -> Option<Pages> {
        if request.api == Api::Mmap {
            return None;
        }
        // A write of whole pages never has to read them first.
        let needs_data = request.op == Op::Read
            || request.op == Op::Write
                && !(request.offset | request.length).is_multiple_of(PAGE_BYTES);
        if !self.is_seen || !file.is_cached || !needs_data || request.length == 0 {
            return None;
        }
        let first = request.offset / PAGE_BYTES;
        let count = ((request.offset + request.length).div_ceil(PAGE_BYTES) - first) as u32;
        let pages = Pages { inode: file.number, first, count };
        if self.take(pages) {
            request.flags |= Flags::READ_AHEAD;
        }
        Some(pages)
    }

    /// For one end of a copy, whose length is known only when it is over.
    pub fn copied(&mut self, request: &Request, file: Entry, has_missed: bool) -> Flags {
        let mut read = *request;
        match (read.op == Op::Read).then(|| self.begin(&mut read, file)).flatten() {
            None => Flags::empty(),
            Some(_) if has_missed => Flags::CACHE_MISS,
            Some(_) => Flags::CACHE_HIT | read.flags & Flags::READ_AHEAD,
        }
    }

    /// `has_missed` says that the probes saw it wait for a device, or write to a page that was not there.
    #[inline(always)]
    pub fn end(&mut self, pages: Option<Pages>, result: i64, has_missed: bool) -> Flags {
        match pages {
            Some(pages) if result > 0 && (self.take(pages) || has_missed) => Flags::CACHE_MISS,
            Some(_) if result > 0 => Flags::CACHE_HIT,
            _ => Flags::empty(),
        }
    }
}
