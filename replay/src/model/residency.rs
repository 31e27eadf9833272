//! Which pages a cache holds. It evicts by CLOCK, which is close to LRU and takes only bits for each page.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::scratch::words;

/// Each has 64 pages that lie together. A cache of a given size may have the first, which spans 1 TiB, and one that
/// only fills in what the trace does not say the second.
const MOST_WORDS: usize = 1 << 22;
const MOST_UNSIZED_WORDS: usize = 1 << 18;

#[derive(Clone, Copy, Default)]
struct Word {
    present: u64,
    referenced: u64,
    /// Those that the application has used, and those that it has come back to.
    used: u64,
    reused: u64,
}

#[derive(Clone)]
pub struct Residency {
    words: IndexMap<(usize, u64), Word, FxBuildHasher>,
    hand: usize,
    pages: u64,
    most_pages: u64,
    most_words: usize,
    last_used: Option<(usize, u64)>,
    /// Whether what was there before the trace began must be gone by now.
    pub has_turned_over: bool,
    /// Whether it had to evict with room to spare.
    pub has_overflowed: bool,
}

impl Residency {
    pub fn new(most_pages: Option<u64>) -> Self {
        Self {
            words: IndexMap::default(),
            hand: 0,
            pages: 0,
            most_pages: most_pages.unwrap_or(u64::MAX),
            most_words: if most_pages.is_some() { MOST_WORDS } else { MOST_UNSIZED_WORDS },
            last_used: None,
            has_turned_over: false,
            has_overflowed: false,
        }
    }

    /// The trace that filled it is to start over. Its pages that were used only once stand for those that the
    /// application will always find new, as in Good and Turing's estimate.
    pub fn begin_again(&mut self) {
        if !std::mem::replace(&mut self.has_turned_over, true) {
            for word in self.words.values_mut() {
                self.pages -= u64::from((word.present & !word.reused).count_ones());
                word.present &= word.reused;
                word.referenced &= word.reused;
            }
        }
    }

    /// Holds some pages, which the application `uses` or else are read ahead. Adds the runs that it lacked to `absent`.
    #[inline]
    pub fn touch(
        &mut self,
        inode: usize,
        pages: Range<u64>,
        uses: bool,
        absent: &mut Vec<Range<u64>>,
    ) {
        // To go on where the last use left off is not to come back.
        let mut goes_on = uses
            && !pages.is_empty()
            && self.last_used.replace((inode, pages.end - 1)) == Some((inode, pages.start));
        for (index, bits) in words(pages) {
            let word = self.words.entry((inode, index)).or_default();
            if uses {
                word.reused |=
                    word.used & bits & bits.wrapping_sub(u64::from(std::mem::take(&mut goes_on)));
                word.used |= bits;
            }
            let mut new = bits & !word.present;
            word.present |= bits;
            word.referenced |= bits;
            self.pages += u64::from(new.count_ones());
            while new != 0 {
                let low = new.trailing_zeros();
                let high = low + (new >> low).trailing_ones();
                new &= u64::MAX.checked_shl(high).unwrap_or(0);
                let run = 64 * index + u64::from(low)..64 * index + u64::from(high);
                match absent.last_mut() {
                    Some(last) if last.end == run.start => last.end = run.end,
                    _ => absent.push(run),
                }
            }
        }
        while self.pages > self.most_pages || self.words.len() > self.most_words {
            self.has_overflowed |= self.pages <= self.most_pages;
            self.has_turned_over = true;
            self.move_hand();
        }
    }

    fn move_hand(&mut self) {
        self.hand %= self.words.len();
        let word = &mut self.words[self.hand];
        self.pages -= u64::from((word.present & !word.referenced).count_ones());
        word.present = std::mem::take(&mut word.referenced);
        if word.present == 0 {
            self.words.swap_remove_index(self.hand);
        }
        self.hand += 1;
    }

    pub fn evict(&mut self, inode: usize, pages: Range<u64>) {
        let mut clear = |word: &mut Word, bits: u64| {
            self.pages -= u64::from((word.present & bits).count_ones());
            word.present &= !bits;
            word.referenced &= !bits;
        };
        if (pages.end - pages.start) / 64 <= self.words.len() as u64 {
            for (index, bits) in words(pages) {
                if let Some(word) = self.words.get_mut(&(inode, index)) {
                    clear(word, bits);
                }
            }
            return;
        }
        for (&(own, index), word) in &mut self.words {
            if own == inode && pages.contains(&(64 * index)) {
                clear(word, u64::MAX);
            }
        }
    }
}
