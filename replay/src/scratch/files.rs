//! Settles where each recorded file goes, and checks that it is allowed there and will fit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use iotape_traces::{Disk, FileId, Host, Note, NoteKind, Trace, text};
use rustix::fs::{Mode, OFlags};

use super::folder::Folder;
use super::layout::Layout;
use super::page_cache;
use super::storage::{self, Claim, DirectIo, Facts};
use crate::error::Doing;
use crate::plan::usage::Usage;
use crate::{Error, Placement};

/// How to open a file as the trace did.
#[derive(Clone, Copy)]
pub struct Source {
    pub target: usize,
    flags: OFlags,
    /// How far into it a run can reach.
    pub span: u64,
    /// Whether the page cache can be asked about it.
    pub may_ask: bool,
}

impl Source {
    pub fn create(&self, path: &Path) -> rustix::io::Result<fs::File> {
        rustix::fs::open(path, self.flags | OFlags::CREATE, Mode::from(0o600)).map(fs::File::from)
    }

    pub fn open(&self, path: &Path) -> Result<fs::File, Error> {
        match rustix::fs::open(path, self.flags, Mode::empty()) {
            Err(rustix::io::Errno::INVAL) => Err(Error::NoDirectIo(path.into())),
            Err(rustix::io::Errno::MFILE) => Err(Error::OpenFiles(path.into())),
            opened => opened.map(fs::File::from).doing(format_args!("open {path:?}")),
        }
    }
}

pub struct Scratch {
    pub layout: Layout,
    pub(super) notes: Vec<Note>,
    pub(super) raw: Option<PathBuf>,
    /// The space that the files will take.
    pub bytes_needed: u64,
    pub(super) folder: Option<Folder>,
    /// The user's own files and devices.
    claims: BTreeMap<PathBuf, Claim>,
    /// Once the files have been filled: those that a run, of this trace or another, has spoiled since.
    pub(super) spoiled: Option<Vec<usize>>,
    /// The file system, if some file is on one that has a cache of its own.
    pub own_cache: Option<String>,
    pub(super) fills_directly: bool,
}

impl Scratch {
    /// Plans the files and checks that they are allowed and will fit. No data is written yet.
    pub fn plan(
        layout: Layout,
        trace: &Trace,
        usage: &Usage,
        placement: &Placement,
    ) -> Result<Self, Error> {
        let mut scratch = Self {
            layout,
            notes: Vec::new(),
            raw: placement.raw.clone(),
            bytes_needed: 0,
            folder: None,
            claims: BTreeMap::new(),
            spoiled: None,
            own_cache: None,
            fills_directly: false,
        };
        scratch.claim(placement)?;
        if scratch.raw.is_none()
            && scratch.layout.targets.iter().any(|target| target.existing.is_none())
        {
            fs::create_dir_all(&placement.dir)
                .doing(format_args!("make the folder {:?}", placement.dir))?;
            scratch.folder = Some(Folder::temporary(&placement.dir)?);
        }
        scratch.align(placement)?;
        scratch.layout.measure(trace, usage)?;
        scratch.check_users_sizes()?;
        if scratch.folder.is_some() {
            if placement.keep {
                let folder = Folder::kept(&placement.dir, &scratch.layout)?;
                scratch.spoiled = folder.spoiled();
                scratch.folder = Some(folder);
            }
            scratch.check_space(&placement.dir)?;
        }
        let places = scratch.claims.iter().filter(|(_, claim)| !claim.is_device());
        let places = places.map(|(path, _)| path.as_path()).chain(scratch.folder());
        scratch.own_cache =
            places.filter_map(storage::filesystem).find(|name| storage::has_own_cache(name));
        if let Some(bytes) = placement
            .fold
            .filter(|_| scratch.layout.targets.iter().any(|target| target.fold.is_some()))
        {
            scratch.notes.push(NoteKind::Folded { bytes }.into());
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
                self.claims.insert(path.clone(), Claim::of(path)?);
            }
            if written && !placement.allow_writes {
                return Err(Error::WritesNotAllowed(path.clone()));
            }
        }
        for target in &mut self.layout.targets {
            let users = target.existing.as_ref().or(self.raw.as_ref());
            target.is_device = users.is_some_and(|path| self.claims[path].is_device());
        }
        Ok(())
    }

    fn align(&mut self, placement: &Placement) -> Result<(), Error> {
        let ours = match (&self.raw, &self.folder) {
            (Some(raw), _) => Some(DirectIo::on(raw)),
            (_, Some(folder)) => Some(DirectIo::in_folder(&folder.path)?),
            _ => None,
        };
        self.fills_directly = ours.as_ref().is_some_and(|direct| direct.is_allowed);
        let mut rounded = 0;
        let mut doubtful = BTreeMap::<String, u64>::new();
        for target in &mut self.layout.targets {
            let Some(bits) = target.direct_bits else { continue };
            let users = target.existing.as_deref().map(DirectIo::on);
            let Some(direct) = users.as_ref().or(ours.as_ref()) else { continue };
            if let Some(filesystem) = direct.doubtful_filesystem.clone() {
                *doubtful.entry(filesystem).or_default() += 1;
            }
            if !bits.is_multiple_of(direct.alignment) {
                if !placement.round {
                    let path = text::shortened(&target.recorded_path, 200);
                    return Err(Error::Misaligned { path, alignment: direct.alignment });
                }
                target.round = direct.alignment;
                rounded += 1;
            }
        }
        self.notes.extend(NoteKind::Widened.times(rounded));
        for (filesystem, files) in doubtful {
            self.notes.extend(NoteKind::NotDirect { filesystem }.times(files));
        }
        Ok(())
    }

    fn check_users_sizes(&mut self) -> Result<(), Error> {
        let stacked = self.raw.clone().map(|raw| (raw, self.layout.stack()));
        let mapped = self.layout.targets.iter().filter_map(|target| {
            Some((target.existing.clone()?, target.size.min(target.used.extent)))
        });
        for (path, needed) in mapped.chain(stacked) {
            let size = self.claims[&path].size;
            if needed > size {
                return Err(Error::TooSmall { path, size, needed });
            }
        }
        Ok(())
    }

    fn check_space(&mut self, dir: &Path) -> Result<(), Error> {
        let growth = self.layout.bytes_added();
        self.bytes_needed = self.layout.bytes_to_fill().saturating_add(growth);
        let needed = if self.spoiled.is_some() { growth } else { self.bytes_needed };
        let space = rustix::fs::statvfs(dir).doing(format_args!("measure the space in {dir:?}"))?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        if needed > free && space.f_blocks > 0 {
            return Err(Error::NoSpace { dir: dir.into(), needed, free });
        }
        if matches!(storage::filesystem(dir).as_deref(), Some("tmpfs" | "ramfs")) {
            self.notes.push(NoteKind::ScratchInMemory.into());
        }
        Ok(())
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(|folder| folder.path.as_path())
    }

    /// The disks beneath each device that its files are on.
    pub fn disks(&self) -> Vec<((u32, u32), Vec<Disk>)> {
        let places = self.claims.keys().map(|path| (path.as_path(), Facts::of(path)));
        let places = places.chain(self.folder().map(|folder| (folder, Facts::of_files_in(folder))));
        let by_device: BTreeMap<_, _> =
            places.filter_map(|(path, facts)| Some((facts.ok()?.identity.device, path))).collect();
        let disks = |(device, path)| Some((device, Disk::under(Disk::number_at(path).ok()?)));
        by_device.into_iter().filter_map(disks).collect()
    }

    pub fn path(&self, target: usize) -> PathBuf {
        if self.layout.targets[target].is_folder {
            return self.folder().unwrap_or(Path::new("/")).into();
        }
        let users = self.layout.targets[target].existing.clone().or_else(|| self.raw.clone());
        users.or_else(|| Some(self.folder.as_ref()?.file(target))).unwrap_or_default()
    }

    pub fn source(&self, file: FileId) -> Source {
        let (target, flags) = self.layout.files[&file];
        let mut flags = OFlags::from_bits_retain(flags as u32) | OFlags::CLOEXEC;
        flags.set(
            OFlags::NOFOLLOW,
            self.layout.targets[target].existing.is_none() && self.raw.is_none(),
        );
        let own = &self.layout.targets[target];
        if own.is_folder {
            flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        }
        if own.is_stand_in && !self.fills_directly {
            flags.remove(OFlags::DIRECT);
        }
        let is_ours = flags.contains(OFlags::NOFOLLOW);
        let may_ask = !flags.contains(OFlags::DIRECT)
            && self.own_cache.is_none()
            && (is_ours || page_cache::may_ask(&self.path(target)));
        Source { target, flags, span: own.base.saturating_add(own.size.max(own.peak)), may_ask }
    }

    /// Linux 6.1 quietly falls back on interrupts, so the device is asked beforehand.
    pub fn why_not_polled(&self, usage: &Usage) -> Option<String> {
        let queued = usage.pairs.iter().filter(|(_, lane)| lane.is_some());
        let targets: BTreeSet<_> = queued.map(|(file, _)| self.layout.files[file]).collect();
        let host = Host::detect();
        targets.into_iter().find_map(|(target, flags)| {
            if flags & libc::O_DIRECT == 0 {
                return Some("it needs direct I/O; have the files opened for that".into());
            }
            let path = self.path(target);
            let found =
                rustix::fs::stat(if path.exists() { &path } else { self.folder()? }).ok()?;
            let device = if found.st_rdev != 0 { found.st_rdev } else { found.st_dev };
            let device = host.device((rustix::fs::major(device), rustix::fs::minor(device)));
            let name = device.map_or("the target", |device| &device.disk);
            (!device.is_some_and(|device| device.polled)).then(|| {
                format!("{name} has no poll queues; for NVMe, boot with nvme.poll_queues=N")
            })
        })
    }
}
