//! The files and streams that an import reads.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::stream::Stream;
use crate::{Error, Result, text};

/// Something to read.
pub struct Input {
    pub(super) name: String,
    pub(super) stream: Stream,
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Input").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Input {
    /// A stream, and what messages should call it.
    pub fn new(name: &str, stream: impl Read + Send + 'static) -> Self {
        Self { name: text::printable(name).into(), stream: Box::new(stream) }
    }

    /// Opens files. Naming one of blktrace's per-CPU files brings in the others.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let (mut seen, mut inputs) = (Vec::new(), Vec::new());
        for path in paths.iter().flat_map(|path| [path.clone()].into_iter().chain(siblings(path))) {
            let name = path.to_string_lossy();
            let file = std::fs::File::open(&path).map_err(|error| {
                Error::Invalid(format!("cannot open {}: {error}", text::printable(&name)))
            })?;
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            if !seen.contains(&real) {
                seen.push(real);
                inputs.push(Self::new(&name, file));
            }
        }
        Ok(inputs)
    }
}

/// The files that a name such as `sda.blktrace.0` belongs with, compressed or not.
pub fn siblings(path: &Path) -> Vec<PathBuf> {
    let parts = |path: &Path| {
        let (device, rest) = path.file_name()?.to_str()?.rsplit_once(".blktrace.")?;
        let (cpu, extension) = rest.split_once('.').unwrap_or((rest, ""));
        Some((cpu.parse::<u32>().ok()?, device.to_owned(), extension.to_owned()))
    };
    let Some((_, device, extension)) = parts(path) else { return Vec::new() };
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let sibling = |path: PathBuf| {
        let (cpu, _, own) = parts(&path).filter(|found| found.1 == device)?;
        let differs = own != extension;
        (!differs || ["", "gz", "xz", "zst"].contains(&own.as_str()))
            .then_some((cpu, differs, path))
    };
    let mut found: Vec<_> = entries.filter_map(sibling).collect();
    // A CPU's file may lie beside a compressed copy of itself.
    found.sort_unstable();
    found.dedup_by_key(|(cpu, ..)| *cpu);
    found.into_iter().map(|(.., path)| path).collect()
}
