//! Offsets for requests that name none.
//!
//! A probe reads a file's end or position as a request begins, and requests that overlap all read
//! the same. They are laid end to end here, until the kernel says where each really went.

use std::collections::hash_map::Entry;

use iotape_traces::FileId;
use rustc_hash::FxHashMap;

/// What hands out offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cursor {
    /// The end of a file, under the first id that its inode had.
    End(FileId),
    /// The position of an open file.
    Position(u64),
}

/// The requests in flight on one cursor.
struct Race {
    runners: u32,
    next: u64,
    /// Their thread, while they are all one thread's and run in order.
    only_thread: Option<u32>,
}

#[derive(Default)]
pub struct Offsets(FxHashMap<Cursor, Race>);

impl Offsets {
    /// The likeliest offset of a request that saw the cursor at `seen`. `thread` is `None` if even
    /// its own thread's requests may overtake it.
    pub fn join(&mut self, cursor: Cursor, seen: u64, length: u64, thread: Option<u32>) -> u64 {
        let race =
            self.0.entry(cursor).or_insert(Race { runners: 0, next: 0, only_thread: thread });
        race.runners += 1;
        if race.only_thread != thread {
            race.only_thread = None;
        }
        let offset = race.next.max(seen);
        race.next = offset.saturating_add(length).min(i64::MAX as u64);
        offset
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the offset that a request got from `join` is certain.
    pub fn leave(&mut self, cursor: Cursor) -> bool {
        let Entry::Occupied(mut race) = self.0.entry(cursor) else { return false };
        race.get_mut().runners -= 1;
        let is_certain = race.get().only_thread.is_some();
        if race.get().runners == 0 {
            race.remove();
        }
        is_certain
    }
}
