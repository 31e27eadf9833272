//! Decides what stands in for each recorded file, and how offsets change on the way.

use std::path::{Component, Path, PathBuf};

use iotape_traces::{FileId, Op, Request, Trace, text};
use rustc_hash::FxHashMap;

use super::ranges::Ranges;
use crate::survey::{FileUse, Survey};
use crate::{Error, IoMode, Placement};

const MIB: u64 = 1 << 20;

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
    /// Its size when a run starts, and what its allocations may add to the space that it takes.
    pub size: u64,
    pub growth: u64,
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
    pub ranges: Ranges,
}

impl Layout {
    pub fn new(survey: &Survey, placement: &Placement) -> Result<Self, Error> {
        let (mut layout, mut by_identity) = (Self::default(), FxHashMap::default());
        let mut mapping_used = vec![false; placement.map.len()];
        for (&id, used) in &survey.files {
            let file = &survey.catalog[id];
            let existing = mapped(&file.path, &placement.map, &mut mapping_used)?;
            let key =
                (file.identity, file.identity.is_none().then_some(&file.path), existing.clone());
            let index = *by_identity.entry(key).or_insert(layout.targets.len());
            if index == layout.targets.len() {
                let (recorded_path, recorded_size) =
                    (file.path.clone(), file.size.map(|size| size.min(i64::MAX as u64)));
                layout.targets.push(Target {
                    recorded_path,
                    existing,
                    recorded_size,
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
                let (target, size) = (&mut self.targets[index], &mut sizes[index]);
                let (offset, length) = target.place(request, flags);
                let end = offset + length;
                match request.op {
                    _ if request.failed() => {}
                    Op::Read if request.bytes() > 0 || request.result.is_none() => {
                        // It found data that no recorded write put there.
                        let found = offset
                            + if request.result.is_some() {
                                request.bytes().min(length)
                            } else {
                                length
                            };
                        if found > *size {
                            (*size, target.size) = (found, target.size.max(found));
                        }
                    }
                    Op::Write => *size = end.max(*size),
                    Op::Allocate => {
                        target.growth =
                            target.growth.saturating_add(length).min(target.used.extent);
                        *size = end.max(*size);
                    }
                    Op::Truncate => *size = offset,
                    _ => {}
                }
                target.is_eroded |= request.op.modifies() && request.op != Op::Write;
                if request.op.transfers() && target.existing.is_none() {
                    // A read that ran past the end of its file touched nothing there.
                    self.ranges.add(
                        index,
                        offset..if request.op == Op::Read { end.min(*size) } else { end },
                    );
                }
            }
        }
        Ok(())
    }

    /// The bytes that a run may write beyond the files' first sizes.
    pub fn bytes_to_extend(&self) -> u64 {
        let beyond = self.ranges.sorted().map(|(index, range)| {
            range.end.saturating_sub(range.start.max(self.targets[index].size))
        });
        beyond.fold(0, u64::saturating_add)
    }

    /// The ranges to fill with data before a run.
    pub fn to_fill(&self) -> impl Iterator<Item = (usize, std::ops::Range<u64>)> {
        let clipped = self
            .ranges
            .sorted()
            .map(|(index, range)| (index, range.start..range.end.min(self.targets[index].size)));
        clipped.filter(|(_, range)| !range.is_empty())
    }

    /// Lays the targets end to end, and returns where the last one ends.
    pub fn stack(&mut self) -> u64 {
        self.targets.iter_mut().filter(|target| target.existing.is_none()).fold(
            0_u64,
            |base, target| {
                target.base = base;
                target.size = target
                    .used
                    .extent
                    .min(target.fold.unwrap_or(u64::MAX))
                    .min(1 << 62)
                    .next_multiple_of(MIB);
                base.saturating_add(target.size)
            },
        )
    }
}

impl Target {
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
