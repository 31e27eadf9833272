//! Decides what stands in for each recorded file, and how offsets change on the way.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use iotape_traces::{FileId, Op, Request, Trace, text};
use rustc_hash::FxHashMap;

use super::ranges::Ranges;
use crate::plan::usage::{FileUse, Usage};
use crate::{Error, IoMode, Placement};

const MIB: u64 = 1 << 20;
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
    /// Its size when a run starts, and the most that it reaches.
    pub size: u64,
    pub peak: u64,
    /// The bytes of its allocations, and of the blocks that it writes beyond its first size.
    pub allocated: u64,
    pub written_beyond: u64,
    /// Whether a run leaves holes in it, or cuts it short.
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
    /// Whether the targets lie end to end on one device.
    pub is_stacked: bool,
}

impl Layout {
    pub fn new(usage: &Usage, placement: &Placement) -> Result<Self, Error> {
        let mut layout = Self::default();
        let mut by_identity = FxHashMap::default();
        let mut mapping_used = vec![false; placement.map.len()];
        for (&id, used) in &usage.files {
            let file = &usage.catalog[id];
            let existing = mapped(&file.path, &placement.map, &mut mapping_used)?;
            let key =
                (file.identity, file.identity.is_none().then_some(&file.path), existing.clone());
            let index = *by_identity.entry(key).or_insert(layout.targets.len());
            if index == layout.targets.len() {
                layout.targets.push(Target {
                    recorded_path: file.path.clone(),
                    existing,
                    recorded_size: file.size.map(|size| size.min(i64::MAX as u64)),
                    ..Target::default()
                });
            }
            let target = &mut layout.targets[index];
            let flags =
                open_flags(file.open_flags, placement, target.existing.is_some(), used.modified);
            target.used.modified |= used.modified;
            target.used.extent = target.used.extent.max(used.extent);
            target.used.longest = target.used.longest.max(used.longest);
            if flags & libc::O_DIRECT != 0 {
                *target.direct_bits.get_or_insert(0) |= used.alignment_bits;
            }
            layout.files.insert(id, (index, flags));
        }
        if let Some(((old, _), _)) = placement.map.iter().zip(mapping_used).find(|(_, used)| !used)
        {
            return Err(Error::Invalid(format!(
                "--map {old:?} matches no path in the trace; `iotape stats` lists them"
            )));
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

    /// Follows each file's size through the trace, to learn what must be there at the start.
    pub fn measure(&mut self, trace: &Trace) -> Result<(), Error> {
        for target in &mut self.targets {
            // With no size on record, nothing shows that a write extended the file.
            let size = target.recorded_size.unwrap_or(target.used.extent);
            target.size =
                size.min(target.fold.unwrap_or(u64::MAX)).next_multiple_of(target.round.max(1));
        }
        let mut sizes: Vec<_> = self.targets.iter().map(|target| target.size).collect();
        let mut reader = trace.reader();
        while let Some(chunk) = reader.next_chunk()? {
            for request in chunk.requests {
                let (index, flags) = self.files[&request.file];
                let touched = self.targets[index].follow(request, flags, &mut sizes[index]);
                self.ranges.add(index, touched);
            }
        }
        Ok(())
    }

    /// The ranges that hold data when a run starts, and that it touches.
    pub fn touched(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        let clipped = self
            .ranges
            .sorted()
            .map(|(index, range)| (index, range.start..range.end.min(self.targets[index].size)));
        clipped.filter(|(_, range)| !range.is_empty())
    }

    /// The space that our files take when a run starts.
    pub fn bytes_to_fill(&self) -> u64 {
        let ours = self.touched().filter(|(index, _)| self.targets[*index].existing.is_none());
        ours.map(|(_, range)| in_blocks(range)).fold(0, u64::saturating_add)
    }

    /// The most that a run adds to that.
    pub fn bytes_to_grow(&self) -> u64 {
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
        ours.map(growth).fold(0, u64::saturating_add)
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
    /// Notes what a request does to a file of `size`, and returns the range whose data it touches.
    fn follow(&mut self, request: &Request, open_flags: i32, size: &mut u64) -> Range<u64> {
        let (mut offset, length) = self.place(request, open_flags);
        let flags = request.op_flags as i32;
        // An append goes to the file's end here, even where the recording had cut it short unseen.
        let appends = flags & libc::RWF_APPEND != 0
            || open_flags & libc::O_APPEND != 0 && flags & libc::RWF_NOAPPEND == 0;
        if request.op == Op::Write && appends {
            offset = *size;
        }
        let end = offset.saturating_add(length).min(i64::MAX as u64);
        match request.op {
            Op::Write => {
                *size = end.max(*size);
                let beyond = in_blocks(offset.max(self.size)..end);
                self.written_beyond = self.written_beyond.saturating_add(beyond);
            }
            _ if request.failed() => {}
            Op::Read => {
                // It found data that no recorded write put there.
                let found = request.result.map_or(length, |_| request.bytes().min(length));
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
        self.is_eroded |= request.op.modifies() && request.op != Op::Write;
        // A read that ran past the end of its file touched nothing there.
        if request.op.transfers() { offset..end.min(*size) } else { 0..0 }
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
        IoMode::Recorded => recorded & libc::O_DIRECT,
        IoMode::Direct => libc::O_DIRECT,
        IoMode::Buffered => 0,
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
        Some((index, new, Path::new(path).strip_prefix(old).ok()?))
    });
    let Some((index, new, rest)) = matches.min_by_key(|(.., rest)| rest.as_os_str().len()) else {
        return Ok(None);
    };
    used[index] = true;
    if rest.as_os_str().is_empty() {
        return Ok(Some(new.clone()));
    }
    let inside = new.join(rest);
    let climbs = rest.components().any(|part| !matches!(part, Component::Normal(_)));
    let links_out = inside
        .canonicalize()
        .ok()
        .zip(new.canonicalize().ok())
        .is_some_and(|(real, root)| !real.starts_with(root));
    if climbs || links_out {
        let path = text::shortened(path, 200);
        return Err(Error::Invalid(format!(
            "the trace's path \"{path}\" leads out of {new:?}; give it a --map of its own"
        )));
    }
    Ok(Some(inside))
}
