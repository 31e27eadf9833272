//! The private folder that holds scratch files. Their names are numbers, never a trace's paths.

use std::fs;
use std::hash::{Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::gaps::Content;
use super::layout::Layout;
use super::temporary::TemporaryFolder;
use crate::Error;
use crate::error::Doing;

pub struct Folder {
    pub path: PathBuf,
    /// Removes the folder when dropped.
    _temporary: Option<TemporaryFolder>,
    /// Holds a kept folder against another replay.
    _lock: Option<fs::File>,
}

impl Folder {
    pub fn temporary(dir: &Path) -> Result<Self, Error> {
        let temporary = TemporaryFolder::new(dir, "iotape-scratch-")
            .map_err(|cause| Error::Folder { dir: dir.into(), cause })?;
        Ok(Self { path: temporary.path().into(), _temporary: Some(temporary), _lock: None })
    }

    /// The folder for exactly this layout, made if need be.
    pub fn kept(dir: &Path, layout: &Layout) -> Result<Self, Error> {
        let mut hasher = rustc_hash::FxHasher::default();
        for target in &layout.targets {
            (target.size, target.existing.is_some()).hash(&mut hasher);
        }
        for content in [Content::Data, Content::Unwritten] {
            for range in layout.touched_with(content) {
                (range, content).hash(&mut hasher);
            }
        }
        let path = dir.join(format!("iotape-scratch-{:016x}", hasher.finish()));
        let made = fs::DirBuilder::new().mode(0o700).create(&path);
        let found = fs::symlink_metadata(&path)
            .or_else(|error| made.and(Err(error)))
            .doing(format_args!("make {path:?}"))?;
        if !found.is_dir()
            || found.uid() != rustix::process::geteuid().as_raw()
            || found.mode() & 0o022 != 0
        {
            return Err(Error::FolderNotPrivate(path));
        }
        let lock = fs::File::open(&path).doing(format_args!("open {path:?}"))?;
        if lock.try_lock().is_err() {
            return Err(Error::FolderInUse(path));
        }
        Ok(Self { path, _temporary: None, _lock: Some(lock) })
    }

    pub fn file(&self, target: usize) -> PathBuf {
        self.path.join(target.to_string())
    }

    /// Removes the files that a run made, or gave another name. Those names have a dot.
    pub fn remove_newcomers(&self) -> Result<(), Error> {
        for entry in fs::read_dir(&self.path).doing(format_args!("read {:?}", self.path))?.flatten()
        {
            if entry.path().extension().is_some() {
                fs::remove_file(entry.path()).doing(format_args!("remove {:?}", entry.path()))?;
            }
        }
        Ok(())
    }

    /// The targets that the last run left unfit for another. `None` unless the rest hold their data.
    pub fn spoiled(&self) -> Option<Vec<usize>> {
        let list = fs::read_to_string(self.marker()).ok()?;
        list.strip_suffix("end\n")?.lines().map(|target| target.parse().ok()).collect()
    }

    /// A run is about to begin on whole files, and will spoil these. With `None`, no file is whole.
    pub fn mark(&self, spoiled: Option<&[usize]>) -> Result<(), Error> {
        let list = spoiled.map_or_else(String::new, |targets| {
            targets.iter().map(|target| format!("{target}\n")).chain(["end\n".into()]).collect()
        });
        fs::write(self.marker(), list).doing(format_args!("write {:?}", self.marker()))
    }

    fn marker(&self) -> PathBuf {
        self.path.join("filled")
    }
}
