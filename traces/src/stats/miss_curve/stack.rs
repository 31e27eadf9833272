//! Mattson's stack: how many other pages were touched since a page last was.

use rustc_hash::FxHashMap;

/// A file and a place in it.
pub type Page = (usize, u64);

#[derive(Default)]
pub struct Stack {
    /// The turn at which each was last touched.
    turns: FxHashMap<Page, u32>,
    /// A bit for each turn that is some page's last, and a Fenwick tree of how many each word has.
    latest: Vec<u64>,
    tree: Vec<i32>,
    next_turn: u32,
}

impl Stack {
    pub fn len(&self) -> usize {
        self.turns.len()
    }

    /// Gives its depth, where the top is 0, unless it is new.
    #[inline]
    pub fn touch(&mut self, page: Page) -> Option<u64> {
        if self.next_turn as usize == 64 * self.latest.len() {
            self.retain(|_| true);
        }
        let before = self.turns.insert(page, self.next_turn);
        let depth = before.map(|turn| {
            self.flip(turn, -1);
            (self.turns.len() - 1) as u64 - self.count_before(turn)
        });
        self.flip(self.next_turn, 1);
        self.next_turn += 1;
        depth
    }

    /// Also numbers the turns afresh, with room for three times as many again.
    pub fn retain(&mut self, keeps: impl Fn(Page) -> bool) {
        let mut turns = std::mem::take(&mut self.turns);
        turns.retain(|&page, &mut turn| {
            let is_kept = keeps(page);
            if !is_kept {
                self.flip(turn, -1);
            }
            is_kept
        });
        for turn in turns.values_mut() {
            *turn = self.count_before(*turn) as u32;
        }
        self.next_turn = turns.len() as u32;
        self.latest = vec![0; turns.len() / 16 + 16];
        self.tree = vec![0; self.latest.len() + 1];
        self.turns = turns;
        for turn in 0..self.next_turn {
            self.flip(turn, 1);
        }
    }

    #[inline]
    fn flip(&mut self, turn: u32, change: i32) {
        let word = turn as usize / 64;
        self.latest[word] ^= 1 << (turn % 64);
        let mut node = word + 1;
        while let Some(count) = self.tree.get_mut(node) {
            *count += change;
            node += node & node.wrapping_neg();
        }
    }

    #[inline]
    fn count_before(&self, turn: u32) -> u64 {
        let mut node = turn as usize / 64;
        let mut count = (self.latest[node] & ((1 << (turn % 64)) - 1)).count_ones() as i32;
        while node > 0 {
            count += self.tree[node];
            node &= node - 1;
        }
        count as u64
    }
}
