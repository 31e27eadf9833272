//! Builds the guest's whole root file system.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::libraries;

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_755;

pub struct Initramfs {
    out: BufWriter<File>,
    added: BTreeSet<PathBuf>,
}

impl Initramfs {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { out: BufWriter::new(File::create(path)?), added: BTreeSet::from(["/".into()]) })
    }

    fn entry(
        &mut self,
        path: &Path,
        mode: u32,
        size: u64,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        if !self.added.insert(path.into()) {
            return Ok(());
        }
        path.parent()
            .into_iter()
            .try_for_each(|parent| self.entry(parent, FOLDER, 0, &mut io::empty()))?;
        let size = u32::try_from(size).map_err(|_| {
            io::Error::other(
                "a file over 4 GiB cannot go into a guest; cut the trace with iotape filter",
            )
        })?;
        let name = path.to_string_lossy();
        let mut entry = cpio::NewcBuilder::new(name.trim_start_matches('/'))
            .ino(self.added.len() as u32)
            .mode(mode)
            .write(&mut self.out, size);
        io::copy(content, &mut entry)?;
        entry.finish().map(drop)
    }

    pub fn bytes(&mut self, path: &str, mut bytes: &[u8]) -> io::Result<()> {
        self.entry(path.as_ref(), FILE, bytes.len() as u64, &mut bytes)
    }

    pub fn file(&mut self, path: &Path, source: &Path) -> io::Result<()> {
        let mut file = File::open(source)
            .map_err(|error| io::Error::new(error.kind(), format!("{source:?}: {error}")))?;
        self.entry(path, FILE, file.metadata()?.len(), &mut file)
    }

    /// Adds a program and the libraries that it loads.
    pub fn program(&mut self, path: &Path, source: &Path) -> io::Result<()> {
        libraries::of(source)?.iter().try_for_each(|(inside, here)| self.file(inside, here))?;
        self.file(path, source)
    }

    pub fn finish(self) -> io::Result<()> {
        cpio::newc::trailer(self.out)?.flush()
    }
}
