//! Follows a sample of the pages, as in SHARDS (Waldspurger and others, FAST 2015).

use super::curve::{Miss, MissCurve};
use super::sample::chosen;
use super::stack::Stack;
use crate::{Op, Request};

const PAGE_BITS: u32 = 12;
/// The sample is halved when it passes the first, and in a long trace until it is under the second.
const MOST_PAGES: usize = 1 << 16;
const PAGES_WHEN_LONG: usize = 1 << 14;
const LONG_TOUCHES: u64 = 1 << 20;
/// The smallest cache has this many pages; where they are sampled, the second. Fewer would be left to chance.
const LEAST_PAGES: u64 = 16;
const LEAST_SAMPLED_PAGES: u64 = 768;
/// Four sizes for each power of two.
const SIZES: usize = 4 * (64 - PAGE_BITS as usize);

pub struct Builder {
    stack: Stack,
    level: u32,
    /// Since the level last rose.
    touches: u64,
    /// The pages that were read: all, those that were new, and the rest by the least size that would hold them.
    reads: u64,
    first_touches: u64,
    by_size: [u64; SIZES],
    /// The first two of those, each time that the reads have grown by a sixteenth.
    history: Vec<[u64; 2]>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            stack: Stack::default(),
            level: 0,
            touches: 0,
            reads: 0,
            first_touches: 0,
            by_size: [0; SIZES],
            history: vec![[0; 2]],
        }
    }
}

/// The index of the least size that is more than `depth` pages.
#[inline]
fn size_over(depth: u64) -> usize {
    let power = depth.max(4).ilog2() - 2;
    (4 * power as usize + (depth.max(4) >> power) as usize - 4).min(SIZES - 1)
}

fn pages_of(size: usize) -> u64 {
    (5 + size as u64 % 4) << (size / 4)
}

impl Builder {
    /// `inode` is the same for every opening of one file.
    #[inline]
    pub fn add(&mut self, request: &Request, inode: usize) {
        let bytes = request.bytes();
        if bytes == 0 {
            return;
        }
        let last = (request.offset + bytes - 1) >> PAGE_BITS;
        let pages = request.offset >> PAGE_BITS..last + 1;
        let is_read = request.op == Op::Read;
        let mut next = pages.start;
        while next <= last {
            let run = next >> self.level;
            next = (run + 1) << self.level;
            if let Some(page) = chosen(inode, run, self.level, &pages) {
                self.touch(inode, page, is_read);
            }
        }
        if is_read {
            self.reads += pages.end - pages.start;
            if self.history.last().is_some_and(|[before, _]| self.reads > before + before / 16) {
                self.history.push([self.reads, self.first_touches]);
            }
        }
    }

    #[inline]
    fn touch(&mut self, inode: usize, page: u64, is_read: bool) {
        let depth = self.stack.touch((inode, page));
        match depth {
            _ if !is_read => {}
            Some(depth) => self.by_size[size_over(depth << self.level)] += 1 << self.level,
            None => self.first_touches += 1 << self.level,
        }
        self.touches += 1;
        let most = if self.touches > LONG_TOUCHES { PAGES_WHEN_LONG } else { MOST_PAGES };
        if self.stack.len() > most {
            self.level += 1;
            self.touches = 0;
            let level = self.level;
            self.stack.retain(|(inode, page)| {
                chosen(inode, page >> level, level, &(page..page + 1)).is_some()
            });
        }
    }

    pub fn finish(self) -> MissCurve {
        if self.reads == 0 {
            return MissCurve::default();
        }
        // Of all the reads, and not of the sample's: whether that has a very hot page then makes no difference.
        let share = |misses: u64, reads: u64| (misses as f64 / reads as f64).min(1.0);
        let least = if self.level == 0 { LEAST_PAGES } else { LEAST_SAMPLED_PAGES << self.level };
        let all = ((self.stack.len() as u64) << self.level).max(least);
        let point = |size: usize| Miss {
            cache_bytes: pages_of(size).saturating_mul(1 << PAGE_BITS),
            miss_share: share(
                self.first_touches + self.by_size[size + 1..].iter().sum::<u64>(),
                self.reads,
            ),
        };
        let late = self.history.iter().rfind(|[reads, _]| *reads <= self.reads / 4 * 3);
        let [reads, first_touches] = late.copied().unwrap_or_default();
        MissCurve {
            points: (size_over(least - 1)..=size_over(all - 1)).map(point).collect(),
            late_first_touches: share(self.first_touches - first_touches, self.reads - reads),
        }
    }
}
