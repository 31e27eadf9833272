//! A map that needs no hashing when it is asked for the same key again. Events come in runs of one
//! thread, one queue and one file, and each request asks about those several times.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

pub struct MemoMap<K, V> {
    map: IndexMap<K, V, FxBuildHasher>,
    /// Where the last answer was. It is only a hint, so the map may change under it.
    last: usize,
}

impl<K, V> Default for MemoMap<K, V> {
    fn default() -> Self {
        Self { map: IndexMap::default(), last: 0 }
    }
}

impl<K: Copy + Eq + Hash, V> MemoMap<K, V> {
    #[inline(always)]
    fn is_last(&self, key: K) -> bool {
        self.map.get_index(self.last).is_some_and(|(last, _)| *last == key)
    }

    #[inline(always)]
    pub fn find(&mut self, key: K) -> Option<&mut V> {
        if !self.is_last(key) {
            self.last = self.map.get_index_of(&key)?;
        }
        Some(&mut self.map[self.last])
    }
}

impl<K: Copy + Eq + Hash, V: Default> MemoMap<K, V> {
    /// Adds the default if the key is new.
    #[inline(always)]
    pub fn of(&mut self, key: K) -> &mut V {
        if !self.is_last(key) {
            self.go_to(key);
        }
        &mut self.map[self.last]
    }

    #[inline(never)]
    fn go_to(&mut self, key: K) {
        let entry = self.map.entry(key);
        self.last = entry.index();
        entry.or_default();
    }
}

impl<K, V> Deref for MemoMap<K, V> {
    type Target = IndexMap<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.map
    }
}

impl<K, V> DerefMut for MemoMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.map
    }
}

#[test]
fn a_removal_that_moves_the_last_answer_misleads_no_later_one() {
    let mut map = MemoMap::<u32, u32>::default();
    for key in [1, 2, 3, 1] {
        *map.of(key) += 10 * key;
    }
    map.swap_remove(&1);
    assert_eq!(map.find(1), None);
    assert_eq!([*map.of(3), *map.of(1), *map.of(2)], [30, 0, 20]);
}
