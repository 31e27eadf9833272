//! Folders that go when their process does, or else when the next one comes by.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Its owner keeps this file locked. A file, since NFS shows other machines no lock on a folder.
const CLAIM: &str = "in-use";

/// A private folder that is removed when dropped. One that a killed process left is removed by the
/// next that is made beside it.
#[derive(Debug)]
pub struct TemporaryFolder {
    path: PathBuf,
    /// Closed first, as NFS cannot remove a folder in which a file is open.
    _claim: File,
    _folder: tempfile::TempDir,
}

impl TemporaryFolder {
    /// Makes one under `dir`, whose name starts with `prefix`.
    pub fn new(dir: &Path, prefix: &str) -> io::Result<Self> {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                // One that cannot be removed is no reason to fail.
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        let private = fs::Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(dir)?;
        let mut claim = File::create_new(folder.path().join(CLAIM))?;
        // It counts only once it is not empty, so where locks do not work the folder is left alone.
        if claim.lock().is_ok() {
            writeln!(claim, "{}", std::process::id())?;
        }
        Ok(Self { path: folder.path().components().collect(), _claim: claim, _folder: folder })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let claim = File::options().read(true).write(true).open(folder.join(CLAIM))?;
    if claim.try_lock().is_ok() && claim.metadata()?.len() > 0 {
        drop(claim);
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
