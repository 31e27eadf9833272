//! Finds POSIX AIO in the programs and libraries that traced processes use, and probes it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aya::Ebpf;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use aya::programs::{Program, ProgramError, UProbe};
use object::elf::Sym64;
use object::read::elf::{ElfFile64, Sym};
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, ReadCache, StringTable};
use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use rustc_hash::FxHashSet;

use super::dialect::Dialect;

/// In the order of `enum posix_function`. Each also has a twin whose name ends in `64`.
const FUNCTIONS: [&str; 6] =
    ["aio_read", "aio_write", "aio_fsync", "lio_listio", "aio_return", "aio_suspend"];
/// Where distributions keep glibc, for a recorder that is linked statically.
const USUAL_LIBCS: [&str; 4] = [
    "/lib/x86_64-linux-gnu/libc.so.6",
    "/lib/aarch64-linux-gnu/libc.so.6",
    "/lib64/libc.so.6",
    "/usr/lib/libc.so.6",
];

pub struct Uprobes {
    dialect: Dialect,
    /// Every binary looked at, by device and inode.
    examined: FxHashSet<(u64, u64)>,
    links: Vec<UProbeLink>,
}

fn is_c_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libc.so", "libc-", "librt.so", "librt-"].iter().any(|prefix| name.starts_with(prefix))
}

impl Uprobes {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, examined: FxHashSet::default(), links: Vec::new() }
    }

    pub fn any_attached(&self) -> bool {
        !self.links.is_empty()
    }

    /// Probes the C library that new processes will most likely use.
    pub fn cover_system(&mut self, ebpf: &mut Ebpf) -> Result<(), ProgramError> {
        USUAL_LIBCS.iter().try_for_each(|path| self.cover(ebpf, Path::new(path)).map(drop))
    }

    /// Probes a process's own C library, in whatever mount namespace. Says whether it was new.
    pub fn cover_process(&mut self, ebpf: &mut Ebpf, pid: u32) -> Result<bool, ProgramError> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let maps = fs::read(process.join("maps")).unwrap_or_default();
        // A file's name may be any bytes.
        let maps = MemoryMaps::from_read(String::from_utf8_lossy(&maps).as_bytes());
        let mut binaries = Vec::new();
        for map in maps.into_iter().flatten() {
            if let MMapPath::Path(path) = &map.pathname
                && map.perms.contains(MMPermissions::EXECUTE)
                && is_c_library(path)
            {
                // The first reaches even a library that an upgrade has replaced, but needs more privilege.
                let (start, end) = map.address;
                let mapped = process.join(format!("map_files/{start:x}-{end:x}"));
                let by_name = process.join("root").join(path.strip_prefix("/").unwrap_or(path));
                binaries.push(if mapped.exists() { mapped } else { by_name });
            }
        }
        if binaries.is_empty() {
            binaries.push(process.join("exe"));
        }
        binaries.iter().try_fold(false, |any, path| Ok(self.cover(ebpf, path)? | any))
    }

    /// Probes a library or a static program, if it has POSIX AIO. Says whether it was new.
    pub fn cover(&mut self, ebpf: &mut Ebpf, path: &Path) -> Result<bool, ProgramError> {
        let is_new = fs::metadata(path)
            .is_ok_and(|file| file.is_file() && self.examined.insert((file.dev(), file.ino())));
        let functions = is_new.then(|| find_functions(path)).flatten().unwrap_or_default();
        // Those that reap come first, so that no request is seen to begin whose end would be missed.
        for &(offset, function) in functions.iter().rev() {
            let _room = self.dialect.make_room();
            let (probe, cookie) = match self.dialect {
                Dialect::Full => (loaded(ebpf, "on_posix_call")?, Some(function as u64)),
                Dialect::Basic => {
                    (loaded(ebpf, &format!("on_posix_call_{}", FUNCTIONS[function]))?, None)
                }
            };
            let point = UProbeAttachPoint { location: offset.into(), cookie };
            // A probe for one process would not follow it into its children.
            let link = probe.attach(point, path, UProbeScope::AllProcesses)?;
            self.links.push(probe.take_link(link)?);
        }
        Ok(!functions.is_empty())
    }
}

fn loaded<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut UProbe, ProgramError> {
    let Some(Program::UProbe(probe)) = ebpf.program_mut(name) else {
        return Err(ProgramError::NotLoaded);
    };
    if probe.fd().is_err() {
        probe.load()?;
    }
    Ok(probe)
}

/// The file offset and number of each function, in every symbol version.
fn find_functions(path: &Path) -> Option<Vec<(u64, usize)>> {
    // There an open may drop the binary from the page cache, under those that are running it.
    if rustix::fs::statfs(path).ok()?.f_type == libc::FUSE_SUPER_MAGIC {
        return None;
    }
    let cache = ReadCache::new(fs::File::open(path).ok()?);
    let binary = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
    // Only a static program needs its full symbol table read.
    let is_static = binary.dynamic_symbols().nth(1).is_none();
    let table =
        if is_static { binary.elf_symbol_table() } else { binary.elf_dynamic_symbol_table() };
    // In one read, where the table by itself would make one for each name.
    let names = binary.section_by_index(table.string_section()).ok()?.data().ok()?;
    let names = StringTable::new(names, 0, names.len() as u64);
    let locate = |symbol: &Sym64<LittleEndian>| {
        let name =
            symbol.name(LittleEndian, names).ok().filter(|_| !symbol.is_undefined(LittleEndian))?;
        let name = name.strip_suffix(b"64").unwrap_or(name);
        let function = FUNCTIONS.iter().position(|known| known.as_bytes() == name)?;
        let offset = binary.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            let within = symbol.st_value(LittleEndian).checked_sub(segment.address())?;
            (within < size).then_some(start + within)
        });
        Some((offset?, function))
    };
    let mut functions: Vec<_> = table.iter().filter_map(locate).collect();
    functions.sort_unstable_by_key(|&(offset, function)| (function, offset));
    functions.dedup();
    Some(functions)
}
