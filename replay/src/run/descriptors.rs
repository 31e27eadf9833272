//! A run's open files. Most stay open throughout, and [the rest](super::lives) take turns.

use std::collections::BTreeSet;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use iotape_traces::{Api, FileId, Note, NoteKind};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::lives::{Lives, View};
use super::open_file::OpenFile;
use crate::Error;
use crate::plan::assignment::Assignment;
use crate::plan::usage::Usage;
use crate::scratch::Scratch;

/// Left for the trace, the result, `/proc` and the caller.
const SPARE: u64 = 32;
/// Left for the files that come and go, if there are so many.
const TURNS: u64 = 256;

#[derive(Clone, Copy)]
pub enum Descriptor {
    /// With its place among those that are always open.
    Open(RawFd, u32),
    InTurn(View),
}

/// Keeps a file that takes turns open while a request uses it.
pub type Hold = Option<Arc<OpenFile>>;

#[derive(Default)]
pub struct Descriptors {
    /// By recorded file, and by slot where that has a descriptor of its own.
    known: FxHashMap<(FileId, Option<usize>), Descriptor>,
    always_open: Vec<OpenFile>,
    all_take_turns: bool,
    pub lives: Lives,
}

/// How many more files may be open, after raising the soft limit if `wanted` needs that.
pub fn room_for(wanted: u64) -> u64 {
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
        let target_of = |file| &scratch.layout.targets[scratch.layout.files[&file].0];
        let living = wanted.iter().filter(|(file, _)| target_of(*file).is_living).count() as u64;
        let room = room_for(wanted.len() as u64);
        let all_take_turns = wanted.len() as u64 - living + living.min(TURNS) > room;
        let mut descriptors =
            Self { all_take_turns, lives: Lives::new(scratch.folder()), ..Self::default() };
        for key in wanted {
            let source = scratch.source(key.0);
            let target = target_of(key.0);
            // Opened either way, so that one that cannot be is found before the run.
            let file =
                (!target.is_born).then(|| source.open(&scratch.path(source.target))).transpose()?;
            let descriptor = match file.filter(|_| !all_take_turns && !target.is_living) {
                Some(file) => {
                    let file = OpenFile::new(file, source);
                    let descriptor =
                        Descriptor::Open(file.fd(), descriptors.always_open.len() as u32);
                    descriptors.always_open.push(file);
                    descriptor
                }
                None => Descriptor::InTurn(descriptors.lives.add(source, scratch)),
            };
            descriptors.known.insert(key, descriptor);
        }
        descriptors.lives.most_open = (room as usize - descriptors.always_open.len()).max(1);
        Ok(descriptors)
    }

    /// A run that does no I/O has none, and gets one that no call would accept.
    pub fn of(&self, file: FileId, slot: Option<usize>) -> Descriptor {
        let own = self.known.get(&(file, slot));
        own.or(self.known.get(&(file, None))).copied().unwrap_or(Descriptor::Open(-1, u32::MAX))
    }

    #[inline]
    pub fn hold(&self, descriptor: Descriptor) -> Result<(RawFd, Hold), Error> {
        match descriptor {
            Descriptor::Open(fd, _) => Ok((fd, None)),
            Descriptor::InTurn(view) => self.lives.hold(view).map(|file| (file.fd(), Some(file))),
        }
    }

    /// A file that is held.
    pub fn file<'a>(&'a self, descriptor: Descriptor, hold: &'a Hold) -> Option<&'a OpenFile> {
        match descriptor {
            Descriptor::Open(_, place) => self.always_open.get(place as usize),
            Descriptor::InTurn(_) => hold.as_deref(),
        }
    }

    pub fn note(&self) -> Option<Note> {
        let is_short = self.all_take_turns || self.lives.evictions.load(Ordering::Relaxed) > 0;
        let kind = NoteKind::FilesReopened { most_open: self.lives.most_open as u64 };
        kind.times(self.lives.openings.load(Ordering::Relaxed)).filter(|_| is_short)
    }
}
