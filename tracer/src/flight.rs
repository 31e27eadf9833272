//! Requests in flight, by the key that their completion will carry.

use std::collections::hash_map::Entry;

use iotape_traces::{Api, Flags, Op, RequestId};
use rustc_hash::FxHashMap;

/// A queue's kernel address, and a request's key within it.
pub type Key = (u64, u64);

#[derive(Clone, Copy, Debug)]
pub struct Flying {
    pub id: RequestId,
    pub submit: u64,
    pub api: Api,
    pub flags: Flags,
    /// The probe's `tag`: an io_uring request's `user_data`.
    pub tag: u64,
    /// Whether the kernel's own completion was seen.
    pub finished: bool,
    /// Whether it is known to be over, so that it stays only in case more news comes.
    pub over: bool,
    /// How many other requests in flight have this key. While there are any, a completion could
    /// belong to either, so none is paired.
    pub namesakes: u32,
}

impl Flying {
    /// Whether it is in flight, as far as anything can show.
    pub fn is_pending(&self) -> bool {
        !self.over && !self.finished && !self.flags.intersects(Flags::SKIP_CQE | Flags::END_UNSEEN)
    }
}

#[derive(Default)]
pub struct Flight {
    pub requests: FxHashMap<Key, Flying>,
    sweep_at: usize,
}

impl Flight {
    /// Starts following a request. Returns the one that had its key, if that one's end was
    /// never seen; and whether the new one can be paired.
    pub fn insert(&mut self, key: Key, new: Flying) -> (Option<RequestId>, bool) {
        if self.requests.len() > self.sweep_at {
            self.requests.retain(|_, old| !old.over && !old.flags.contains(Flags::SKIP_CQE));
            self.sweep_at = 2 * self.requests.len() + (1 << 16);
        }
        match self.requests.entry(key) {
            Entry::Vacant(vacant) => {
                vacant.insert(new);
                (None, true)
            }
            Entry::Occupied(mut occupied) => {
                let old = occupied.insert(new);
                // Only native AIO can have one key in flight twice.
                let shared = new.api == Api::Aio && !old.over;
                if shared {
                    let new = occupied.get_mut();
                    new.namesakes = old.namesakes + 1;
                    new.flags |= Flags::END_UNSEEN;
                }
                ((!old.over).then_some(old.id), !shared)
            }
        }
    }

    /// The request that a completion belongs to, unless that is unknown or ambiguous. `last`
    /// says that the completion uses up one holder of the key.
    pub fn find(&mut self, key: Key, last: bool) -> Option<&mut Flying> {
        let found = self.requests.get_mut(&key)?;
        if !found.flags.contains(Flags::END_UNSEEN) {
            return Some(found);
        }
        if last {
            found.over = found.namesakes == 0;
            found.namesakes = found.namesakes.saturating_sub(1);
        }
        None
    }
}

/// What tells a POSIX AIO worker's system call from the application's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkerCall {
    pub process: u64,
    pub op: Op,
    pub file: u64,
    pub buffer: u64,
    /// `None` for an append, whose offset is settled later.
    pub offset: Option<u64>,
}
