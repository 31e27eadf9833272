//! The files that a replay really uses.

mod folder;
mod layout;
mod probe;
mod ranges;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use iotape_traces::{FileId, Note, Trace, text};
use rustix::fs::{Advice, Mode, OFlags};

use self::folder::Folder;
pub use self::layout::Layout;
pub use self::probe::Facts;
use crate::buffers::Arena;
use crate::error::Doing;
use crate::survey::Survey;
use crate::{Cache, Error, Placement, Progress};

const FILL_BYTES: u64 = 1 << 20;
/// Direct writes of this alignment suit any device.
const BLOCK: u64 = 4096;

/// Reports progress, and says whether to go on.
pub type Monitor<'a> = &'a mut dyn FnMut(Progress) -> Result<(), Error>;

pub struct Scratch {
    pub layout: Layout,
    pub notes: Vec<Note>,
    pub raw: Option<PathBuf>,
    /// The space that the files will take.
    pub bytes_needed: u64,
    folder: Option<Folder>,
    /// The user's own files and devices, and their sizes.
    claims: BTreeMap<PathBuf, (fs::File, u64)>,
    is_filled: bool,
}

impl Scratch {
    /// Plans the files and checks that they are allowed and will fit. No data is written yet.
    pub fn plan(trace: &Trace, survey: &Survey, placement: &Placement) -> Result<Self, Error> {
        let layout = Layout::new(survey, placement)?;
        let (notes, raw, claims) = (Vec::new(), placement.raw.clone(), BTreeMap::new());
        let mut scratch =
            Self { layout, notes, raw, bytes_needed: 0, folder: None, claims, is_filled: false };
        scratch.claim(placement)?;
        if scratch.raw.is_none()
            && scratch.layout.targets.iter().any(|target| target.existing.is_none())
        {
            fs::create_dir_all(&placement.dir)
                .doing(format_args!("make the folder {:?}", placement.dir))?;
            scratch.folder = Some(Folder::temporary(&placement.dir)?);
        }
        scratch.align(placement)?;
        scratch.layout.measure(trace)?;
        scratch.check_users_sizes()?;
        if scratch.folder.is_some() {
            if placement.keep {
                let folder = Folder::kept(&placement.dir, &scratch.layout)?;
                scratch.is_filled = folder.filled_marker().exists();
                scratch.folder = Some(folder);
            }
            scratch.check_space(&placement.dir)?;
        }
        if let Some(bytes) = placement
            .fold
            .filter(|_| scratch.layout.targets.iter().any(|target| target.fold.is_some()))
        {
            scratch
                .notes
                .push(Note::new(format!("offsets were folded into about {}", text::bytes(bytes))));
        }
        Ok(scratch)
    }

    fn claim(&mut self, placement: &Placement) -> Result<(), Error> {
        let mapped = self
            .layout
            .targets
            .iter()
            .filter_map(|target| Some((target.existing.as_ref()?, target.used.modified)));
        for (path, written) in mapped.chain(self.raw.iter().map(|raw| (raw, true))) {
            if !self.claims.contains_key(path) {
                self.claims.insert(path.clone(), probe::claim(path)?);
            }
            if written && !placement.allow_writes {
                return Err(Error::WritesNotAllowed(path.clone()));
            }
        }
        Ok(())
    }

    fn align(&mut self, placement: &Placement) -> Result<(), Error> {
        let ours = match (&self.raw, &self.folder) {
            (Some(raw), _) => probe::direct_alignment(raw),
            (_, Some(folder)) => {
                let sample = folder.path.join("probe");
                fs::write(&sample, []).doing(format_args!("write in {:?}", placement.dir))?;
                let alignment = probe::direct_alignment(&sample);
                fs::remove_file(&sample).doing(format_args!("remove {sample:?}"))?;
                alignment
            }
            _ => 0,
        };
        let mut rounded = 0;
        for target in &mut self.layout.targets {
            let Some(bits) = target.direct_bits else { continue };
            let alignment = target.existing.as_deref().map_or(ours, probe::direct_alignment);
            if !bits.is_multiple_of(alignment) {
                if !placement.round {
                    return Err(Error::Misaligned {
                        path: text::shortened(&target.recorded_path, 200),
                        alignment,
                    });
                }
                (target.round, rounded) = (alignment, rounded + 1);
            }
        }
        self.notes.extend((rounded > 0).then(|| {
            Note::counted("files whose requests were widened to the target's alignment", rounded)
        }));
        Ok(())
    }

    fn check_users_sizes(&mut self) -> Result<(), Error> {
        let stacked = self.raw.clone().map(|raw| (raw, self.layout.stack()));
        let mapped = self.layout.targets.iter().filter_map(|target| {
            Some((target.existing.clone()?, target.size.min(target.used.extent)))
        });
        for (path, needed) in mapped.chain(stacked) {
            if needed > self.claims[&path].1 {
                let (size, needed) = (text::bytes(self.claims[&path].1), text::bytes(needed));
                return Err(Error::Invalid(format!(
                    "{path:?} holds {size}, and the trace reaches {needed} into it; use a larger one, or --fold SIZE"
                )));
            }
        }
        Ok(())
    }

    fn check_space(&mut self, dir: &Path) -> Result<(), Error> {
        let ours = self.layout.targets.iter().filter(|target| target.existing.is_none());
        let growth = ours.fold(self.layout.bytes_to_extend(), |sum, target| {
            sum.saturating_add(target.growth).saturating_add(BLOCK)
        });
        let data = self
            .layout
            .to_fill()
            .fold(0_u64, |sum, (_, range)| sum.saturating_add(range.end - range.start));
        self.bytes_needed = data.saturating_add(growth);
        let needed = if self.is_filled { growth } else { self.bytes_needed };
        let space = rustix::fs::statvfs(dir).doing(format_args!("measure the space in {dir:?}"))?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        if needed > free && space.f_blocks > 0 {
            return Err(Error::NoSpace { dir: dir.into(), needed, free });
        }
        if matches!(probe::filesystem(dir).as_deref(), Some("tmpfs" | "ramfs")) {
            self.notes.push(Note::new("the scratch files are on tmpfs, so this measures memory and no disk; choose another --dir").into_warning());
        }
        Ok(())
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(|folder| folder.path.as_path())
    }

    pub fn path(&self, target: usize) -> PathBuf {
        let users = self.layout.targets[target].existing.clone().or_else(|| self.raw.clone());
        users.or_else(|| Some(self.folder.as_ref()?.file(target))).unwrap_or_default()
    }

    /// Opens a file as the trace did.
    pub fn open(&self, file: FileId) -> Result<fs::File, Error> {
        let (target, flags) = self.layout.files[&file];
        let (path, is_ours) = (
            self.path(target),
            self.layout.targets[target].existing.is_none() && self.raw.is_none(),
        );
        let flags = OFlags::from_bits_retain(flags as u32)
            | OFlags::CLOEXEC
            | if is_ours { OFlags::NOFOLLOW } else { OFlags::empty() };
        let opened = rustix::fs::open(&path, flags, Mode::empty()).map(fs::File::from);
        let remedy = match opened {
            Err(rustix::io::Errno::INVAL) => " for direct I/O (try --io buffered)",
            Err(rustix::io::Errno::MFILE) => " (raise the limit on open files with ulimit -n)",
            _ => "",
        };
        opened.doing(format_args!("open {path:?}{remedy}"))
    }

    fn open_ours(&self, target: usize, flags: i32) -> std::io::Result<fs::File> {
        let no_links = if self.raw.is_none() { libc::O_NOFOLLOW } else { 0 };
        let mut options = fs::File::options();
        options
            .read(true)
            .write(true)
            .create(self.raw.is_none())
            .mode(0o600)
            .custom_flags(flags | no_links)
            .open(self.path(target))
    }

    /// Puts the scratch files as a run expects to find them. The user's own files are left alone.
    pub fn reset(&mut self, cache: Cache, monitor: Monitor) -> Result<(), Error> {
        let ours =
            || (0..).zip(&self.layout.targets).filter(|(_, target)| target.existing.is_none());
        let marker = self.folder.as_ref().map(Folder::filled_marker);
        marker.iter().for_each(|marker| drop(fs::remove_file(marker)));
        let mut is_stale = vec![!self.is_filled; self.layout.targets.len()];
        for (index, target) in ours() {
            let file =
                self.open_ours(index, 0).doing(format_args!("make {:?}", self.path(index)))?;
            is_stale[index] |= target.is_eroded
                || file.metadata().is_ok_and(|found| found.is_file() && found.len() < target.size);
        }
        self.fill(&is_stale, monitor)?;
        for (index, target) in ours() {
            let path = self.path(index);
            let file = self.open_ours(index, 0).doing(format_args!("open {path:?}"))?;
            if self.raw.is_none() && file.metadata().is_ok_and(|found| found.len() != target.size) {
                let size = text::bytes(target.size);
                file.set_len(target.size)
                    .doing(format_args!("make a file of {size} (try --fold SIZE)"))?;
            }
            if is_stale[index] || cache != Cache::Keep {
                file.sync_all().doing(format_args!("flush {path:?}"))?;
            }
            if cache == Cache::Cold {
                rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)
                    .doing(format_args!("drop {path:?} from the cache"))?;
            }
        }
        if cache == Cache::Warm {
            let mut block = vec![0; FILL_BYTES as usize];
            self.each_block(
                |_| true,
                0,
                monitor,
                |file, offset, length| file.read_at(&mut block[..length], offset).map(drop),
            )?;
        }
        self.is_filled = true;
        marker
            .map_or(Ok(()), |marker| fs::write(&marker, []).doing(format_args!("write {marker:?}")))
    }

    fn fill(&self, is_stale: &[bool], monitor: Monitor) -> Result<(), Error> {
        let (mut arena, mut rng) = (Arena::for_reads(FILL_BYTES, 0)?, fastrand::Rng::new());
        // Direct, so that filling pushes nobody else's data out of the cache.
        self.each_block(
            |index| is_stale[index],
            libc::O_DIRECT,
            monitor,
            |file, offset, length| {
                let block = &mut arena.bytes_mut()[..length.next_multiple_of(BLOCK as usize)];
                rng.fill(block);
                file.write_all_at(block, offset)
            },
        )
    }

    /// Calls `act` for each block of the touched ranges of some targets.
    fn each_block(
        &self,
        wanted: impl Fn(usize) -> bool,
        flags: i32,
        monitor: Monitor,
        mut act: impl FnMut(&fs::File, u64, usize) -> std::io::Result<()>,
    ) -> Result<(), Error> {
        let ranges = || self.layout.to_fill().filter(|(index, _)| wanted(*index));
        let (total, mut done) = (ranges().map(|(_, range)| range.end - range.start).sum(), 0);
        let mut open: Option<(usize, fs::File)> = None;
        for (index, range) in ranges() {
            let doing = || {
                format!(
                    "fill {:?} at {} (try --fold SIZE, or another --dir)",
                    self.path(index),
                    text::bytes(range.start)
                )
            };
            let file = match open.take().filter(|(last, _)| *last == index) {
                Some((_, file)) => file,
                None => self
                    .open_ours(index, flags)
                    .or_else(|_| self.open_ours(index, 0))
                    .doing(doing())?,
            };
            for offset in range.clone().step_by(FILL_BYTES as usize) {
                let length = (range.end - offset).min(FILL_BYTES);
                monitor(Progress::Filling { done, total })?;
                act(&file, self.layout.targets[index].base + offset, length as usize)
                    .or_else(|cause| Err(cause).doing(doing()))?;
                done += length;
            }
            open = Some((index, file));
        }
        Ok(())
    }
}
