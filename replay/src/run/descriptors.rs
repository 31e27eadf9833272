//! A run's open files. If there are more than the process may have open, they take turns.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use iotape_traces::{Api, FileId, Note, NoteKind};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::Error;
use crate::plan::assignment::Assignment;
use crate::plan::usage::Usage;
use crate::scratch::{Scratch, Source};

/// Left for the trace, the result, `/proc` and the caller.
const SPARE: u64 = 32;

#[derive(Clone, Copy)]
pub enum Descriptor {
    Open(RawFd),
    /// To be opened when it is needed: an index into the sources.
    InTurn(u32),
}

/// Keeps a file that takes turns open while a request uses it.
pub type Hold = Option<Arc<File>>;

#[derive(Default)]
pub struct Descriptors {
    /// By recorded file, and by slot where that has a descriptor of its own.
    known: FxHashMap<(FileId, Option<usize>), Descriptor>,
    always_open: Vec<File>,
    sources: Vec<Source>,
    most_open: usize,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    open: FxHashMap<u32, Arc<File>>,
    oldest_first: VecDeque<u32>,
    openings: u64,
}

/// How many more files may be open, after raising the soft limit if `wanted` needs that.
fn room_for(wanted: u64) -> u64 {
    let in_use = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64 + SPARE;
    let mut limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < in_use + wanted) {
        limit.current = limit.maximum;
        // If it cannot be raised, the files take turns.
        let _ = setrlimit(Resource::Nofile, limit);
    }
    getrlimit(Resource::Nofile).current.map_or(u64::MAX, |most| most.saturating_sub(in_use))
}

impl Descriptors {
    pub fn open(usage: &Usage, assignment: &Assignment, scratch: &Scratch) -> Result<Self, Error> {
        // glibc runs one request at a time on a descriptor, so each POSIX queue gets its own.
        let mut posix = FxHashMap::<_, Vec<_>>::default();
        for (&(lane, _), &slot) in &assignment.slot_of {
            if assignment.slots[slot].mechanism.api() == Api::Posix {
                posix.entry(Some(lane)).or_default().push(slot);
            }
        }
        let mut wanted = BTreeSet::new();
        for &(file, lane) in &usage.pairs {
            match posix.get(&lane) {
                Some(slots) => wanted.extend(slots.iter().map(|&slot| (file, Some(slot)))),
                None => _ = wanted.insert((file, None)),
            }
        }
        let room = room_for(wanted.len() as u64);
        let all_fit = wanted.len() as u64 <= room;
        let mut descriptors = Self { most_open: room.max(1) as usize, ..Self::default() };
        for key in wanted {
            let source = scratch.source(key.0);
            // Opened either way, so that one that cannot be is found before the run.
            let file = source.open()?;
            if all_fit {
                descriptors.known.insert(key, Descriptor::Open(file.as_raw_fd()));
                descriptors.always_open.push(file);
            } else {
                descriptors.known.insert(key, Descriptor::InTurn(descriptors.sources.len() as u32));
                descriptors.sources.push(source);
            }
        }
        Ok(descriptors)
    }

    /// A run that does no I/O has none, and gets one that no call would accept.
    pub fn of(&self, file: FileId, slot: Option<usize>) -> Descriptor {
        let own = self.known.get(&(file, slot));
        own.or(self.known.get(&(file, None))).copied().unwrap_or(Descriptor::Open(-1))
    }

    #[inline]
    pub fn hold(&self, descriptor: Descriptor) -> Result<(RawFd, Hold), Error> {
        match descriptor {
            Descriptor::Open(fd) => Ok((fd, None)),
            Descriptor::InTurn(index) => {
                self.take_turn(index).map(|file| (file.as_raw_fd(), Some(file)))
            }
        }
    }

    fn take_turn(&self, index: u32) -> Result<Arc<File>, Error> {
        let turns = &mut *self.turns.lock();
        if let Some(file) = turns.open.get(&index) {
            return Ok(Arc::clone(file));
        }
        if turns.open.len() >= self.most_open {
            let is_idle = |other: &u32| Arc::strong_count(&turns.open[other]) == 1;
            let idle = turns.oldest_first.iter().position(is_idle);
            if let Some(closed) = idle.and_then(|place| turns.oldest_first.remove(place)) {
                turns.open.remove(&closed);
            }
        }
        let file = Arc::new(self.sources[index as usize].open()?);
        turns.open.insert(index, Arc::clone(&file));
        turns.oldest_first.push_back(index);
        turns.openings += 1;
        Ok(file)
    }

    pub fn note(&self) -> Option<Note> {
        NoteKind::FilesReopened { most_open: self.most_open as u64 }
            .times(self.turns.lock().openings)
    }
}
