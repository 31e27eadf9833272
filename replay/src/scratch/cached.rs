//! The pages that were in the cache when a recording began, as far as its requests show.

use std::ops::Range;

use iotape_traces::{Api, Flags, Op, Request};
use rustc_hash::FxHashMap;

use super::ranges::{runs, words};

const PAGE_SHIFT: u32 = 12;
/// Enough for 128 GiB of pages that lie together.
const MOST_WORDS: usize = 1 << 19;

#[derive(Clone, Copy, Default)]
struct Word {
    touched: u64,
    /// Those that the first request to touch them found there.
    cached: u64,
}

#[derive(Default)]
pub struct Cached {
    words: FxHashMap<(usize, u64), Word>,
    pub has_overflowed: bool,
}

impl Cached {
    /// Takes a buffered request, and the bytes of a target that it touches.
    pub fn follow(&mut self, request: &Request, target: usize, bytes: Range<u64>) {
        if bytes.is_empty() {
            return;
        }
        // What read-ahead brought in, the replay's own read-ahead has to.
        let was_there = request.flags & (Flags::CACHE_HIT | Flags::READ_AHEAD) == Flags::CACHE_HIT;
        let pages = bytes.start >> PAGE_SHIFT..bytes.end.div_ceil(1 << PAGE_SHIFT);
        if request.op == Op::Write && was_there {
            // It needed only the pages that it wrote a part of.
            self.touch(target, pages.start..pages.start + 1, true);
            self.touch(target, pages.end - 1..pages.end, true);
        }
        self.touch(
            target,
            pages,
            was_there && (request.op == Op::Read || request.api == Api::Mmap),
        );
    }

    fn touch(&mut self, target: usize, pages: Range<u64>, was_there: bool) {
        for (index, bits) in words(pages) {
            if self.words.len() >= MOST_WORDS && !self.words.contains_key(&(target, index)) {
                self.has_overflowed |= was_there;
                continue;
            }
            let word = self.words.entry((target, index)).or_default();
            word.cached |= if was_there { bits & !word.touched } else { 0 };
            word.touched |= bits;
        }
    }

    /// By target, and then by offset.
    pub fn sorted(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        runs(self.words.iter().map(|(&key, word)| (key, word.cached)).collect(), PAGE_SHIFT)
    }
}
