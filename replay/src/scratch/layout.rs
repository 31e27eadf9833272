//! Decides what stands in for each recorded file, and how offsets change on the way.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use iotape_traces::{Api, File, FileId, Op, Request, ThreadId, Trace, text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cached::Cached;
use super::gaps::{Content, Gaps};
use super::ranges::Ranges;
use crate::plan::namespace::Namespace;
use crate::plan::usage::{FileUse, Lane, Usage, did_nothing};
use crate::{Error, IoMode, Placement};

const MIB: u64 = 1 << 20;
/// What a file takes beside its data.
const INODE_BYTES: u64 = 512;
/// Space is taken in these, and direct writes of this alignment suit any device.
pub const BLOCK: u64 = 4096;

/// A file or device that requests will really go to.
#[derive(Default)]
pub struct Target {
    /// What it stands in for.
    pub recorded_path: String,
    /// The user's own file or device, if it is mapped to one.
    pub existing: Option<PathBuf>,
    pub used: FileUse,
    /// The alignment bits of its direct I/O, if it has any.
    pub direct_bits: Option<u64>,
    pub recorded_size: Option<u64>,
    pub is_device: bool,
    /// Whether it only takes the stand-ins for waits outside any request.
    pub is_stand_in: bool,
    /// Every recorded folder is the scratch folder.
    pub is_folder: bool,
    /// Whether a run creates, renames or unlinks it; whether it starts by creating it; and whether
    /// it ends up with no name.
    pub is_living: bool,
    pub is_born: bool,
    is_removed: bool,
    /// Whether it is born without a name, as by `O_TMPFILE`.
    pub is_unnamed: bool,
    pub gaps: Gaps,
    /// Its size when a run starts, and the most that it reaches.
    pub size: u64,
    pub peak: u64,
    /// The bytes of its allocations, and of the blocks that it writes beyond its first size.
    pub allocated: u64,
    pub written_beyond: u64,
    /// The same for the blocks that it writes within that size.
    written_within: u64,
    /// Whether a run makes it longer, whether it makes it shorter, and whether it reads or maps it.
    is_grown: bool,
    pub is_cut: bool,
    is_read: bool,
    /// The thread of its latest request, and whether any two of its requests can be in flight at once.
    user: Option<ThreadId>,
    is_shared: bool,
    /// Whether a run makes or fills holes in it, or cuts it short.
    pub is_eroded: bool,
    /// Offsets wrap here.
    pub fold: Option<u64>,
    /// Direct requests are widened to this, if it is not 0.
    pub round: u64,
    /// Where it starts on a raw device.
    pub base: u64,
}

#[derive(Default)]
pub struct Layout {
    pub targets: Vec<Target>,
    /// For each recorded file: its target, and the flags to open that with.
    pub files: FxHashMap<FileId, (usize, i32)>,
    ranges: Ranges,
    pub cached: Cached,
    /// The most that the files have grown by at any one time, if a run removes some.
    transient_bytes: u64,
    /// Whether the targets lie end to end on one device.
    pub is_stacked: bool,
    has_folder: bool,
}

impl Layout {
    pub fn new(usage: &Usage, placement: &Placement) -> Result<Self, Error> {
        let mut layout = Self { has_folder: placement.raw.is_none(), ..Self::default() };
        let mut by_identity = FxHashMap::default();
        let mut mapping_used = vec![false; placement.map.len()];
        let mut files = Vec::from_iter(&usage.files);
        files.sort_by_key(|(_, used)| used.first_request);
        let inode = |id: FileId| {
            let file = &usage.catalog[id];
            (file.identity, file.identity.is_none().then_some(&file.path))
        };
        let named = files.iter().filter(|(_, used)| used.is_named);
        let named: FxHashSet<_> = named.map(|&(&id, _)| inode(id)).collect();
        for (&id, used) in files {
            let file = &usage.catalog[id];
            let is_named = named.contains(&inode(id));
            let mut existing = None;
            if used.is_real || file.identity.is_some() {
                existing = mapped(&file.path, &placement.map, &mut mapping_used)?;
            }
            // The user's copy cannot be expected to have what the recording made or only removed.
            let may_be_absent = used.is_created || is_named && used.uses == 0;
            existing.take_if(|path| file.is_folder() || may_be_absent && !path.exists());
            let key = (inode(id), existing.clone().filter(|_| !is_named));
            let index = *by_identity.entry(key).or_insert(layout.targets.len());
            if index == layout.targets.len() {
                let is_scratch = existing.is_none() && placement.raw.is_none();
                let is_living = is_named && is_scratch && !file.is_folder();
                let is_unnamed = is_living && used.is_created && file.deleted;
                layout.targets.push(Target {
                    is_folder: file.is_folder(),
                    is_stand_in: !used.is_real && file.identity.is_none(),
                    is_living,
                    is_born: is_living && used.is_created,
                    is_unnamed,
                    is_removed: is_unnamed,
                    recorded_path: file.path.clone(),
                    existing,
                    ..Target::default()
                });
            }
            let target = &mut layout.targets[index];
            target.recorded_size =
                target.recorded_size.or(file.size.map(|size| size.min(i64::MAX as u64)));
            let moves_offsets =
                placement.fold.is_some() || placement.round || placement.raw.is_some();
            if let Some(extents) = usage.extents.get(&id).filter(|_| !moves_offsets) {
                target.gaps = Gaps::of(extents);
            }
            target.used.uses += used.uses;
            target.used.rows += used.rows;
            let flags =
                open_flags(file.open_flags, placement, target.existing.is_some(), used.modified);
            target.used.modified |= used.modified;
            target.used.extent = target.used.extent.max(used.extent);
            target.used.longest = target.used.longest.max(used.longest);
            if flags & libc::O_DIRECT != 0 && !target.is_stand_in {
                *target.direct_bits.get_or_insert(0) |= used.alignment_bits;
            }
            layout.files.insert(id, (index, flags));
        }
        if let Some(((old, _), _)) = placement.map.iter().zip(mapping_used).find(|(_, used)| !used)
        {
            return Err(Error::UnusedMapping(old.clone()));
        }
        if let Some(bytes) = placement.fold {
            layout.fold_into(bytes);
        }
        Ok(layout)
    }

    /// Shrinks every file by the same factor, but none below its longest request.
    fn fold_into(&mut self, bytes: u64) {
        let total: u128 = self.targets.iter().map(|target| u128::from(target.used.extent)).sum();
        for target in self.targets.iter_mut().filter(|_| total > bytes.into()) {
            let share = (u128::from(target.used.extent) * u128::from(bytes) / total) as u64;
            let folded = (share / MIB * MIB).max((target.used.longest + 1).next_multiple_of(MIB));
            target.fold = (folded < target.used.extent).then_some(folded);
        }
    }

    /// For a tool that only reads and writes: each file is there from the start, and as long as the
    /// furthest that any request reaches.
    pub fn freeze(&mut self) {
        for target in &mut self.targets {
            target.recorded_size = Some(target.used.extent);
            target.is_born = false;
        }
    }

    /// Follows each file's size through the trace, to learn what must be there at the start.
    pub fn measure(&mut self, trace: &Trace, usage: &Usage) -> Result<(), Error> {
        for target in &mut self.targets {
            // With no size on record, nothing shows that a write extended the file.
            let size = target.recorded_size.unwrap_or(target.used.extent);
            target.size =
                size.min(target.fold.unwrap_or(u64::MAX)).next_multiple_of(target.round.max(1));
        }
        let mut sizes: Vec<_> = self.targets.iter().map(|target| target.size).collect();
        let mut rows_left: Vec<_> = self.targets.iter().map(|target| target.used.rows).collect();
        let mut namespace = Namespace::new(&usage.catalog);
        let mut grown = 0_u64;
        let mut reader = trace.reader().with_wake_ups();
        while let Some(chunk) = reader.next_chunk()? {
            for request in chunk.steps.rows().iter().filter(|row| !did_nothing(row)) {
                let (index, flags) = self.files[&request.file];
                let target = &mut self.targets[index];
                let before = target.growth();
                let touched = target.follow(request, flags, &mut sizes[index]);
                if usage.knows_cache && (flags & libc::O_DIRECT == 0 || request.api == Api::Mmap) {
                    self.cached.follow(request, index, touched.clone());
                }
                self.ranges.add(index, touched);
                if !usage.has_naming {
                    continue;
                }
                // A file gives its space back once it has no name and its last request is over.
                grown = grown.saturating_add(target.growth() - before);
                self.transient_bytes = self.transient_bytes.max(grown);
                rows_left[index] -= 1;
                if target.is_removed && rows_left[index] == 0 {
                    grown = grown.saturating_sub(target.growth());
                }
                if let Some(loser) = namespace.follow(request, index) {
                    let target = &mut self.targets[loser];
                    target.is_living = target.is_living
                        || self.has_folder && target.existing.is_none() && !target.is_folder;
                    if target.is_living
                        && !std::mem::replace(&mut target.is_removed, true)
                        && rows_left[loser] == 0
                    {
                        grown = grown.saturating_sub(target.growth());
                    }
                }
            }
        }
        for target in &mut self.targets {
            target.gaps.settle();
            // Something unseen, such as a mapping, gave it data that the trace goes on to read.
            target.is_born &= target.size == 0;
        }
        Ok(())
    }

    fn clipped(
        &self,
        ranges: impl Iterator<Item = (usize, Range<u64>)>,
    ) -> impl Iterator<Item = (usize, Range<u64>)> {
        let clipped = ranges
            .map(|(index, range)| (index, range.start..range.end.min(self.targets[index].size)));
        clipped.filter(|(_, range)| !range.is_empty())
    }

    /// The ranges that exist when a run starts, and that it touches.
    pub fn touched(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        self.clipped(self.ranges.sorted())
    }

    /// The parts of those that have some content.
    pub fn touched_with(&self, wanted: Content) -> impl Iterator<Item = (usize, Range<u64>)> {
        self.touched().flat_map(move |(index, range)| {
            let pieces = self.targets[index].gaps.split(range);
            pieces.filter(move |piece| piece.1 == wanted).map(move |(piece, _)| (index, piece))
        })
    }

    /// The ranges that the recording found in the page cache.
    pub fn found_cached(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        self.clipped(self.cached.sorted())
    }

    /// The space that our files take when a run starts.
    pub fn bytes_to_fill(&self) -> u64 {
        let filled =
            [Content::Data, Content::Unwritten].into_iter().flat_map(|own| self.touched_with(own));
        let ours = filled.filter(|(index, _)| self.targets[*index].existing.is_none());
        ours.map(|(_, range)| in_blocks(range)).fold(0, u64::saturating_add)
    }

    /// The most that a run adds to that.
    pub fn bytes_added(&self) -> u64 {
        let files = self.targets.iter().filter(|target| target.existing.is_none()).count() as u64;
        let growth = self.bytes_to_grow().saturating_add(self.bytes_into_holes());
        growth.saturating_add(files * INODE_BYTES)
    }

    /// The most that a run writes into holes.
    fn bytes_into_holes(&self) -> u64 {
        let mut holes = vec![0_u64; self.targets.len()];
        for (index, range) in self.touched_with(Content::Hole) {
            holes[index] = holes[index].saturating_add(in_blocks(range));
        }
        let ours = self.targets.iter().zip(holes).filter(|(target, _)| target.existing.is_none());
        ours.map(|(target, holes)| holes.min(target.written_within)).fold(0, u64::saturating_add)
    }

    /// The most that a run writes past the files' ends.
    fn bytes_to_grow(&self) -> u64 {
        let mut extended = vec![0_u64; self.targets.len()];
        for (index, range) in self.ranges.sorted() {
            let Target { size, peak, .. } = self.targets[index];
            let beyond = range.start.max(size.next_multiple_of(BLOCK))..range.end.min(peak);
            extended[index] = extended[index].saturating_add(in_blocks(beyond));
        }
        let ours =
            self.targets.iter().zip(extended).filter(|(target, _)| target.existing.is_none());
        let growth = |(target, extended): (&Target, u64)| {
            let added = extended.min(target.written_beyond).saturating_add(target.allocated);
            added.min(in_blocks(0..target.peak.max(target.used.extent)))
        };
        let in_all = ours.map(growth).fold(0, u64::saturating_add);
        if self.targets.iter().any(|target| target.is_removed) {
            in_all.min(self.transient_bytes)
        } else {
            in_all
        }
    }

    /// Lays the targets end to end, and returns where the last one ends.
    pub fn stack(&mut self) -> u64 {
        self.is_stacked = true;
        let mut end = 0_u64;
        for target in self.targets.iter_mut().filter(|target| target.existing.is_none()) {
            target.base = end;
            target.size =
                target.used.extent.min(target.fold.unwrap_or(1 << 62)).next_multiple_of(MIB);
            end = end.saturating_add(target.size);
        }
        end
    }
}

/// The bytes of the blocks that a range touches.
fn in_blocks(range: Range<u64>) -> u64 {
    if range.is_empty() {
        0
    } else {
        (range.end.div_ceil(BLOCK) - range.start / BLOCK).saturating_mul(BLOCK)
    }
}

impl Target {
    /// Whether it is a file that a run finds there.
    pub fn is_there_at_start(&self) -> bool {
        !self.is_folder && !self.is_born
    }

    /// Whether a run leaves it otherwise than it found it, data and length aside.
    pub fn is_spoiled(&self) -> bool {
        self.is_living || self.is_eroded
    }

    /// Whether a request could overtake another that gives it the size that it needs.
    pub fn has_racing_size(&self) -> bool {
        self.is_shared && self.is_read && (self.is_grown || self.is_cut) && !self.is_device
    }

    /// Whether a write goes to its file's end, wherever the recording had that.
    pub fn appends(request: &Request, open_flags: i32) -> bool {
        let flags = request.op_flags as i32;
        request.api != Api::Mmap
            && (flags & libc::RWF_APPEND != 0
                || open_flags & libc::O_APPEND != 0 && flags & libc::RWF_NOAPPEND == 0)
    }

    /// At most what it has grown by so far.
    fn growth(&self) -> u64 {
        self.written_beyond.saturating_add(self.allocated).min(in_blocks(0..self.peak))
    }

    /// Notes what a request does to a file of `size`, and returns the range whose data it touches.
    fn follow(&mut self, request: &Request, open_flags: i32, size: &mut u64) -> Range<u64> {
        self.gaps.follow(request);
        let (mut offset, length) = self.place(request, open_flags);
        let size_before = *size;
        self.is_shared |= Lane::of(request).is_some()
            || self.user.replace(request.thread).is_some_and(|last| last != request.thread);
        self.is_read |=
            matches!(request.op, Op::Read | Op::CloneSource) || request.api == Api::Mmap;
        if request.op == Op::Write && Self::appends(request, open_flags) {
            offset = *size;
        }
        let end = offset.saturating_add(length).min(i64::MAX as u64);
        match request.op {
            Op::Write | Op::Clone => {
                // A mapping cannot extend its file, so something unseen had.
                if request.api == Api::Mmap && end > *size {
                    self.size = self.size.max(end);
                }
                *size = end.max(*size);
                let beyond = in_blocks(offset.max(self.size)..end);
                self.written_beyond = self.written_beyond.saturating_add(beyond);
                let within = in_blocks(offset..end.min(self.size));
                self.written_within = self.written_within.saturating_add(within);
            }
            _ if request.failed() => {}
            Op::Read | Op::CloneSource => {
                // It found data that no recorded write put there.
                let is_exact = request.api == Api::Mmap || request.op == Op::CloneSource;
                let found = request
                    .result
                    .filter(|_| !is_exact)
                    .map_or(length, |_| request.bytes().min(length));
                if found > 0 && offset + found > *size {
                    *size = offset + found;
                    self.size = self.size.max(*size);
                }
            }
            Op::Allocate => {
                self.allocated = self.allocated.saturating_add(length);
                *size = end.max(*size);
            }
            Op::Truncate => *size = offset,
            _ => {}
        }
        self.peak = self.peak.max(*size);
        self.is_grown |= *size > size_before && request.op.modifies();
        self.is_cut |= *size < size_before;
        self.is_eroded |=
            request.op.modifies() && (request.op != Op::Write || !self.gaps.is_empty());
        // A read that ran past the end of its file touched nothing there.
        if request.op.transfers() || matches!(request.op, Op::Clone | Op::CloneSource) {
            offset..end.min(*size)
        } else {
            0..0
        }
    }

    /// A request's offset and length in this target.
    #[inline]
    pub fn place(&self, request: &Request, open_flags: i32) -> (u64, u64) {
        let (mut offset, mut length) = (request.offset, request.length);
        if self.round > 0 && open_flags & libc::O_DIRECT != 0 && request.op.transfers() {
            let end = (offset + length).next_multiple_of(self.round);
            offset -= offset % self.round;
            length = (end - offset).min(iotape_traces::limits::TRANSFER_BYTES);
        }
        match self.fold {
            Some(fold) if request.op == Op::Truncate => (offset.min(fold), 0),
            Some(fold) => ((offset % fold).min(fold.saturating_sub(length)), length.min(fold)),
            None => (offset, length),
        }
    }
}

fn open_flags(recorded: Option<u32>, placement: &Placement, is_users: bool, modified: bool) -> i32 {
    let recorded = recorded.map_or(libc::O_RDWR, |flags| flags as i32);
    let mut flags = recorded & (libc::O_SYNC | libc::O_DSYNC);
    flags |= match placement.io {
        // Of the flags that are kept, only this one differs between processors.
        IoMode::Recorded if recorded as u32 & File::O_DIRECT != 0 => libc::O_DIRECT,
        IoMode::Direct => libc::O_DIRECT,
        IoMode::Recorded | IoMode::Buffered => 0,
    };
    if is_users || placement.raw.is_some() {
        return flags | if modified { libc::O_RDWR } else { libc::O_RDONLY };
    }
    let moves_offsets = placement.fold.is_some() || placement.round;
    flags
        | recorded
            & (libc::O_ACCMODE | libc::O_NOATIME | if moves_offsets { 0 } else { libc::O_APPEND })
}

/// What `--map` puts in the place of a recorded path. The longest match wins.
fn mapped(
    path: &str,
    map: &[(String, PathBuf)],
    used: &mut [bool],
) -> Result<Option<PathBuf>, Error> {
    let matches = map.iter().enumerate().filter_map(|(index, (old, new))| {
        Some((index, new, from_here(path).strip_prefix(from_here(old)).ok()?.to_owned()))
    });
    let Some((index, new, rest)) = matches.min_by_key(|(.., rest)| rest.as_os_str().len()) else {
        return Ok(None);
    };
    used[index] = true;
    if rest.as_os_str().is_empty() {
        return Ok(Some(new.clone()));
    }
    let inside = new.join(&rest);
    let climbs = rest.components().any(|part| !matches!(part, Component::Normal(_)));
    let links_out = inside
        .canonicalize()
        .ok()
        .zip(new.canonicalize().ok())
        .is_some_and(|(real, root)| !real.starts_with(root));
    if climbs || links_out {
        let path = text::shortened(path, 200);
        return Err(Error::PathEscapes { path, folder: new.into() });
    }
    Ok(Some(inside))
}

/// A relative path with `./` before it, so that `.` is a prefix of them all.
fn from_here(path: &str) -> PathBuf {
    Path::new(".").join(path)
}
