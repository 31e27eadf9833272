//! Gives ids to the files and threads that an import meets.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{Event, File, FileId, NoteKind, Queue, QueueId, Thread, ThreadId};

#[derive(Default)]
pub struct Names {
    files: FxHashMap<Vec<u8>, FileId>,
    threads: FxHashMap<Vec<u8>, ThreadId>,
    queues: rustc_hash::FxHashSet<QueueId>,
    key: Vec<u8>,
    /// Definitions that the writer has yet to be given.
    pub defined: Vec<Event>,
    /// What was passed over or assumed, and how often.
    pub counted: BTreeMap<NoteKind, u64>,
}

fn join<'a>(key: &'a mut Vec<u8>, parts: &[&[u8]]) -> &'a [u8] {
    key.clear();
    for part in parts {
        key.extend_from_slice(part);
        key.push(0);
    }
    key
}

impl Names {
    #[inline]
    pub fn file(&mut self, key: &[&[u8]], describe: impl FnOnce() -> File) -> FileId {
        let key = join(&mut self.key, key);
        self.files.get(key).copied().unwrap_or_else(|| {
            let id = FileId(self.files.len() as u32);
            self.files.insert(key.to_vec(), id);
            self.defined.push(Event::File(id, describe()));
            id
        })
    }

    #[inline]
    pub fn thread(&mut self, key: &[&[u8]], describe: impl FnOnce() -> Thread) -> ThreadId {
        let key = join(&mut self.key, key);
        self.threads.get(key).copied().unwrap_or_else(|| {
            let id = ThreadId(self.threads.len() as u32);
            self.threads.insert(key.to_vec(), id);
            self.defined.push(Event::Thread(id, describe()));
            id
        })
    }

    /// The one thread of a format that names none.
    #[inline]
    pub fn only_thread(&mut self) -> ThreadId {
        self.thread(&[], Thread::default)
    }

    pub fn queue(&mut self, id: QueueId, queue: Queue) {
        if self.queues.insert(id) {
            self.defined.push(Event::Queue(id, queue));
        }
    }

    pub fn count(&mut self, what: NoteKind) {
        *self.counted.entry(what).or_default() += 1;
    }
}
