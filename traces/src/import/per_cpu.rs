//! blktrace's files, one for each CPU: `sda.blktrace.0`, `sda.blktrace.1` and so on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The most files that are named as missing.
const MOST_NAMED: usize = 8;

/// The base name, the CPU and the extension.
fn parts(name: &str) -> Option<(&str, u32, &str)> {
    let (base, rest) = name.rsplit_once(".blktrace.")?;
    let (cpu, extension) = rest.split_once('.').unwrap_or((rest, ""));
    Some((base, cpu.parse().ok()?, extension))
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn is_per_cpu(path: &Path) -> bool {
    parts(file_name(path)).is_some()
}

/// The files that a name such as `sda.blktrace.0` belongs with, compressed or not. A name that is
/// no file, such as `sda`, is taken as their base name.
pub fn siblings(path: &Path) -> Vec<PathBuf> {
    let name = file_name(path);
    let (base, extension) = match parts(name) {
        Some((base, _, extension)) => (base, extension),
        None if path.is_file() => return Vec::new(),
        None => (name.strip_suffix(".blktrace").unwrap_or(name), ""),
    };
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let sibling = |path: PathBuf| {
        let (_, cpu, own) = parts(file_name(&path)).filter(|found| found.0 == base)?;
        let differs = own != extension;
        (!differs || ["", "gz", "xz", "zst"].contains(&own)).then(|| (cpu, differs, path.clone()))
    };
    let mut found: Vec<_> = entries.filter_map(sibling).collect();
    // A CPU's file may lie beside a compressed copy of itself.
    found.sort_unstable();
    found.dedup_by_key(|(cpu, ..)| *cpu);
    found.into_iter().map(|(.., path)| path).collect()
}

/// What the names of a capture's files show of those that it lacks.
#[derive(Default)]
pub struct Absent {
    /// Those numbered below one that is there.
    pub missing: Vec<String>,
    /// The one after the last, which only a machine with more CPUs would have had.
    pub next: Option<String>,
}

pub fn absent<'a>(names: impl Iterator<Item = &'a str>) -> Absent {
    let mut captures = BTreeMap::<_, BTreeSet<_>>::new();
    for (base, cpu, _) in names.filter_map(parts) {
        captures.entry(Path::new(".").join(base)).or_default().insert(u64::from(cpu));
    }
    let mut absent = Absent::default();
    for (base, cpus) in captures {
        let name = |cpu| format!("{}.blktrace.{cpu}", file_name(&base));
        let count = cpus.last().map_or(0, |last| last + 1);
        let missing = (0..count).filter(|cpu| !cpus.contains(cpu)).map(name);
        absent.missing.extend(missing.take(MOST_NAMED - absent.missing.len()));
        absent.next.get_or_insert_with(|| name(count));
    }
    absent
}
