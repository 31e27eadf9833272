//! fio's version 3 iolog.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, File, FileId, Note, NoteKind, Op, Reader, Request, Result, text};

/// fio reads a name with `%256s`.
const LONGEST_NAME: usize = 255;
/// Half of the usual limit on open files.
const MOST_OPEN: usize = 512;

/// The files that an iolog has fio open, and write to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum IologFiles<'a> {
    /// `iotape-fileN` in fio's own folder. Those that are read must be made first.
    Numbered,
    /// A scratch file for each recorded one.
    Scratch(&'a HashMap<FileId, PathBuf>),
    /// The recorded paths themselves.
    Recorded,
}

/// Whether fio can read a path from an iolog.
pub fn fits_iolog(path: &str) -> bool {
    (1..=LONGEST_NAME).contains(&path.len())
        && !path.contains(|c: char| c.is_whitespace() || text::is_unsafe(c))
}

impl IologFiles<'_> {
    fn name(self, id: FileId, file: &File, renamed: &mut u64) -> Result<String> {
        match self {
            Self::Scratch(paths) => {
                let path =
                    paths.get(&id).and_then(|path| path.to_str()).filter(|path| fits_iolog(path));
                let fault = "fio cannot read a scratch file's path; choose a folder whose own is short, and has no spaces";
                return path.map(Into::into).ok_or(Error::FioFolder(fault));
            }
            Self::Recorded if fits_iolog(&file.path) => return Ok(file.path.clone()),
            Self::Recorded => *renamed += 1,
            Self::Numbered => {}
        }
        Ok(format!("iotape-file{}", id.0))
    }

    /// fio stops at the first request that fails, so none is given that is bound to.
    fn action(self, request: &Request, file: &File) -> Option<&'static str> {
        let is_sizeless = request.length == 0 && !request.op.syncs();
        if request.length > u32::MAX.into() || is_sizeless || request.failed() || file.is_folder() {
            return None;
        }
        match request.op {
            Op::Read | Op::Write => Some(request.op.name()),
            Op::Fsync => Some("sync"),
            Op::Fdatasync => Some("datasync"),
            Op::Discard if matches!(self, Self::Recorded) => Some("trim"),
            _ => None,
        }
    }
}

pub(super) fn write(
    reader: &mut Reader,
    files: IologFiles,
    out: &mut impl Write,
) -> Result<Vec<Note>> {
    writeln!(out, "fio version 3 iolog")?;
    let (mut names, mut added) = (FxHashMap::default(), FxHashSet::default());
    let (mut open, mut oldest_first) = (FxHashSet::default(), VecDeque::new());
    let (mut origin, mut time, mut renamed, mut left_out, mut discards) = (None, 0, 0, 0, 0);
    while let Some(chunk) = reader.next_chunk()? {
        for request in chunk.requests {
            let file = &chunk.catalog[request.file];
            let Some(action) = files.action(request, file) else {
                left_out += 1;
                continue;
            };
            discards += u64::from(request.op == Op::Discard);
            time = (request.submit - *origin.get_or_insert(request.submit)) / 1000;
            let name: &String = match names.entry(request.file) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(files.name(request.file, file, &mut renamed)?),
            };
            if !open.contains(name) {
                if open.len() == MOST_OPEN
                    && let Some(oldest) = oldest_first.pop_front()
                {
                    writeln!(out, "{time} {oldest} close")?;
                    open.remove(&oldest);
                }
                if added.insert(name.clone()) {
                    writeln!(out, "{time} {name} add")?;
                }
                writeln!(out, "{time} {name} open")?;
                open.insert(name.clone());
                oldest_first.push_back(name.clone());
            }
            writeln!(out, "{time} {name} {action} {} {}", request.offset, request.length)?;
        }
    }
    oldest_first.iter().try_for_each(|name| writeln!(out, "{time} {name} close"))?;
    let notes = [
        Some(NoteKind::IologLacksDetail.into()),
        matches!(files, IologFiles::Recorded).then(|| NoteKind::IologNamesRealPaths.into()),
        NoteKind::IologLeftOut.times(left_out),
        NoteKind::IologRenamed.times(renamed),
        NoteKind::IologDiscards.times(discards),
    ];
    Ok(notes.into_iter().flatten().collect())
}
