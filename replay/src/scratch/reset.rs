//! Puts the files, and the page cache, as a run expects to find them.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use iotape_traces::{Note, NoteKind, text};
use rustix::fs::{Advice, FallocateFlags};

use super::files::Scratch;
use super::gaps::Content;
use super::layout::{BLOCK, Target};
use super::page_cache;
use crate::buffers;
use crate::error::Doing;
use crate::progress::{Monitor, Progress};
use crate::{Cache, Error};

const STEP_BYTES: u64 = 1 << 20;
/// With more files than this, one flush of their file system takes the place of one for each.
const MOST_FLUSHED_SINGLY: usize = 256;

impl Scratch {
    /// Returns what a reader of the result should know. The user's own files keep their contents.
    pub fn reset(&mut self, cache: Cache, monitor: Monitor) -> Result<Vec<Note>, Error> {
        let spoiled = self.spoiled.take();
        self.folder.iter().try_for_each(|folder| folder.mark(None))?;
        let is_stale = self.restore(spoiled.as_deref(), monitor)?;
        self.flush(|target| is_stale[target] || cache != Cache::Keep)?;
        let targets = self.layout.targets.iter().enumerate();
        self.spoiled =
            Some(targets.filter(|(_, own)| own.is_spoiled()).map(|(index, _)| index).collect());
        self.folder.iter().try_for_each(|folder| folder.mark(self.spoiled.as_deref()))?;
        let mut notes = self.notes.clone();
        match cache {
            Cache::Cold => notes.extend(self.empty_cache()?),
            Cache::Warm => self.warm_cache(monitor)?,
            Cache::Keep => {}
            Cache::Recorded => {
                notes.extend(self.empty_cache()?);
                self.cache_as_recorded(monitor)?;
                notes.extend(
                    self.layout.cached.has_overflowed.then(|| NoteKind::CacheTooScattered.into()),
                );
            }
        }
        Ok(notes)
    }

    /// The files that a run finds there.
    fn starting(&self) -> impl Iterator<Item = (usize, &Target)> {
        self.layout.targets.iter().enumerate().filter(|(_, target)| target.is_there_at_start())
    }

    fn is_ours(&self, target: usize) -> bool {
        self.layout.targets[target].existing.is_none()
    }

    /// One of the user's own is opened only to be read.
    fn open(&self, target: usize, flags: i32) -> Result<File, Error> {
        let is_in_folder = self.is_ours(target) && self.raw.is_none();
        let path = self.path(target);
        let mut options = File::options();
        options.read(true).write(self.is_ours(target)).create(is_in_folder).mode(0o600);
        options.custom_flags(flags | if is_in_folder { libc::O_NOFOLLOW } else { 0 });
        options.open(&path).doing(format_args!("open {path:?}"))
    }

    /// Gives our files their data and their first sizes. Says which had to be filled.
    fn restore(&self, spoiled: Option<&[usize]>, monitor: Monitor) -> Result<Vec<bool>, Error> {
        let ours = || self.starting().filter(|&(index, _)| self.is_ours(index));
        if let Some(folder) = &self.folder {
            folder.remove_newcomers()?;
        }
        let mut is_stale = vec![false; self.layout.targets.len()];
        for (index, target) in ours() {
            // Its name may be another's by now, and a written block never becomes unwritten.
            let starts_afresh = spoiled.is_none_or(|spoiled| spoiled.binary_search(&index).is_ok());
            if starts_afresh && self.raw.is_none() {
                let _ = fs::remove_file(self.path(index));
            }
            let is_short = self
                .open(index, 0)?
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() < target.size);
            is_stale[index] = starts_afresh || is_short;
        }
        let mut memory = buffers::memory(STEP_BYTES)?;
        let mut rng = fastrand::Rng::new();
        // Direct, so that filling pushes nobody else's data out of the cache.
        let flags = if self.fills_directly { libc::O_DIRECT } else { 0 };
        let stale = |content| {
            self.layout.touched_with(content).filter(|(index, _)| is_stale[*index]).collect()
        };
        self.step_through(
            stale(Content::Unwritten),
            0,
            "allocate",
            monitor,
            |file, offset, length| {
                match rustix::fs::fallocate(file, FallocateFlags::empty(), offset, length as u64) {
                    // A hole is the nearest that this file system has.
                    Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
                    other => Ok(other?),
                }
            },
        )?;
        self.step_through(stale(Content::Data), flags, "fill", monitor, |file, offset, length| {
            let block = &mut memory[..length.next_multiple_of(BLOCK as usize)];
            rng.fill(block);
            file.write_all_at(block, offset)
        })?;
        for (index, target) in ours().filter(|_| self.raw.is_none()) {
            let file = self.open(index, 0)?;
            if file.metadata().is_ok_and(|found| found.len() != target.size) {
                let size = text::bytes(target.size);
                file.set_len(target.size).map_err(|cause| Error::Filling {
                    doing: format!("make a file of {size}"),
                    cause,
                })?;
            }
        }
        Ok(is_stale)
    }

    fn flush(&self, is_wanted: impl Fn(usize) -> bool) -> Result<(), Error> {
        let mut wanted: Vec<_> =
            self.starting().map(|(index, _)| index).filter(|&index| is_wanted(index)).collect();
        if let Some(folder) = self.folder().filter(|_| wanted.len() > MOST_FLUSHED_SINGLY) {
            let opened = File::open(folder).doing(format_args!("open {folder:?}"))?;
            rustix::fs::syncfs(opened).doing(format_args!("flush {folder:?}"))?;
            wanted.retain(|&target| !self.is_ours(target));
        } else if let Some(folder) =
            self.folder().filter(|_| self.layout.targets.iter().any(|target| target.is_living))
        {
            // Or the run's first sync would pay for the last run's unlinks.
            File::open(folder)
                .and_then(|opened| opened.sync_all())
                .doing(format_args!("flush {folder:?}"))?;
        }
        for target in wanted {
            match self.open(target, 0)?.sync_all() {
                // A read-only file system has no flush, and nothing to write.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS)) => {}
                other => other.doing(format_args!("flush {:?}", self.path(target)))?,
            }
        }
        Ok(())
    }

    /// Warns if one of the user's files could not be dropped from it.
    fn empty_cache(&self) -> Result<Option<Note>, Error> {
        for (target, _) in self.starting() {
            rustix::fs::fadvise(self.open(target, 0)?, 0, None, Advice::DontNeed)
                .doing(format_args!("drop {:?} from the cache", self.path(target)))?;
        }
        let users: Vec<_> =
            self.layout.touched().filter(|(target, _)| !self.is_ours(*target)).collect();
        for ranges in users.chunk_by(|a, b| a.0 == b.0) {
            let path = self.path(ranges[0].0);
            if page_cache::is_partly_cached(&path, ranges.iter().map(|(_, range)| range.clone())) {
                return Ok(Some(
                    NoteKind::CacheKept { path: text::shortened(&path.to_string_lossy(), 200) }
                        .into(),
                ));
            }
        }
        Ok(None)
    }

    fn warm_cache(&self, monitor: Monitor) -> Result<(), Error> {
        let mut block = vec![0; STEP_BYTES as usize];
        self.step_through(
            self.layout.touched().collect(),
            0,
            "read",
            monitor,
            |file, offset, length| file.read_at(&mut block[..length], offset).map(drop),
        )
    }

    fn cache_as_recorded(&self, monitor: Monitor) -> Result<(), Error> {
        // All are asked for first, so that the device works on many at a time.
        self.step_through(
            self.layout.found_cached().collect(),
            0,
            "read",
            monitor,
            |file, offset, length| {
                Ok(rustix::fs::fadvise(
                    file,
                    offset,
                    std::num::NonZeroU64::new(length as u64),
                    Advice::WillNeed,
                )?)
            },
        )?;
        let mut block = vec![0; STEP_BYTES as usize];
        self.step_through(
            self.layout.found_cached().collect(),
            0,
            "read",
            monitor,
            |file, offset, length| {
                // Read-ahead would bring in pages that the recording had to wait for.
                rustix::fs::fadvise(file, 0, None, Advice::Random)?;
                file.read_at(&mut block[..length], offset).map(drop)
            },
        )
    }

    /// Calls `act` for each step of some targets' ranges.
    fn step_through(
        &self,
        ranges: Vec<(usize, Range<u64>)>,
        flags: i32,
        verb: &str,
        monitor: Monitor,
        mut act: impl FnMut(&File, u64, usize) -> io::Result<()>,
    ) -> Result<(), Error> {
        let total = ranges.iter().map(|(_, range)| range.end - range.start).sum();
        let mut done = 0;
        for own in ranges.chunk_by(|a, b| a.0 == b.0) {
            let target = own[0].0;
            let file = self.open(target, flags)?;
            let path = self.path(target);
            for (_, range) in own {
                for offset in range.clone().step_by(STEP_BYTES as usize) {
                    let length = (range.end - offset).min(STEP_BYTES);
                    monitor(Progress::Filling { done, total })?;
                    act(&file, self.layout.targets[target].base + offset, length as usize)
                        .map_err(|cause| Error::Filling {
                            doing: format!("{verb} {path:?} at byte {offset}"),
                            cause,
                        })?;
                    done += length;
                }
            }
        }
        Ok(())
    }
}
