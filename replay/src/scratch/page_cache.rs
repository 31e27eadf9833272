//! Maps a file, and asks what the page cache holds of it, without changing the answer.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::{Advice, MmapOptions, MmapRaw, RemapOptions};
use rustix::fs::Access;

/// Maps a file so that khugepaged leaves it alone. On Linux 7.2 that would otherwise read in the rest
/// of every 2 MiB of which a page is cached, though nobody touches the mapping.
pub fn map_inertly(
    length: u64,
    map: impl FnOnce(&MmapOptions) -> io::Result<MmapRaw>,
) -> io::Result<MmapRaw> {
    // It can come by at any moment, so the mapping is too small for it until the advice is taken.
    let mut mapping = map(MmapOptions::new().len(1))?;
    // Only a kernel without huge pages refuses.
    let _ = mapping.advise(Advice::NoHugePage);
    // SAFETY: nothing points into the mapping yet, and a raw one gives out no references.
    unsafe { mapping.remap(length.max(1) as usize, RemapOptions::new().may_move(true)) }?;
    Ok(mapping)
}

/// Whether the kernel will say what is cached of a file. It tells only those who may write to it,
/// and says yes to everyone else.
pub fn may_ask(path: &Path) -> bool {
    rustix::fs::access(path, Access::WRITE_OK).is_ok()
}

/// For each page that some bytes of a mapping lie in, whether the page cache has it.
fn residence(mapping: &MmapRaw, bytes: Range<u64>) -> Option<impl Iterator<Item = bool>> {
    let page = rustix::param::page_size();
    let start = bytes.start as usize / page * page;
    let length = (bytes.end as usize).min(mapping.len()).checked_sub(start)?;
    let mut pages = vec![0_u8; length.div_ceil(page)];
    // SAFETY: the range lies in the mapping, and `pages` has a byte for each page of it.
    let status = unsafe {
        libc::mincore(mapping.as_mut_ptr().add(start).cast(), length, pages.as_mut_ptr())
    };
    (status == 0 && length > 0).then(|| pages.into_iter().map(|page| page & 1 == 1))
}

/// Whether the page cache has all of some bytes of a mapping. Asking does not disturb it.
pub fn is_resident(mapping: &MmapRaw, bytes: Range<u64>) -> Option<bool> {
    Some(residence(mapping, bytes)?.all(|is_there| is_there))
}

/// Whether the page cache is known to hold any of these ranges of a file.
pub fn is_partly_cached(path: &Path, ranges: impl Iterator<Item = Range<u64>> + Clone) -> bool {
    let Some(file) = File::open(path).ok().filter(|_| may_ask(path)) else { return false };
    let end = ranges.clone().map(|range| range.end).max().unwrap_or(0);
    let Ok(mapping) = map_inertly(end, |options| options.map_raw_read_only(&file)) else {
        return false;
    };
    ranges.filter_map(|range| residence(&mapping, range)).flatten().any(|is_there| is_there)
}
