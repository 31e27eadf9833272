//! The files and streams that an import reads.

use std::io::Read;
use std::path::PathBuf;

use super::per_cpu::{is_per_cpu, siblings};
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

    /// Opens files. Naming one of blktrace's per-CPU files, or their base name, brings in all.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let (mut seen, mut inputs) = (Vec::new(), Vec::new());
        let with_siblings = |path: &PathBuf| {
            let siblings = siblings(path);
            let is_base_name = !siblings.is_empty() && !path.is_file() && !is_per_cpu(path);
            (!is_base_name).then(|| path.clone()).into_iter().chain(siblings)
        };
        for path in paths.iter().flat_map(with_siblings) {
            let name = path.to_string_lossy();
            let file = std::fs::File::open(&path).map_err(|error| Error::Open {
                name: text::printable(&name).to_string(),
                cause: error,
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
