//! The cgroup that is recorded. It is followed by its path, since a service gets a new one each time that it starts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::options::{Options, Target};
use crate::transport::rings::Rings;

#[derive(Clone)]
pub struct Cgroup(PathBuf);

fn is_cgroup(folder: &Path) -> bool {
    folder.is_dir()
        && rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == libc::CGROUP2_SUPER_MAGIC)
}

impl Cgroup {
    pub fn of(options: &Options) -> Result<Option<Self>, Error> {
        let Target::Cgroup(path) = &options.target else { return Ok(None) };
        let nearest = path.ancestors().find(|own| !options.awaits_cgroup || own.exists());
        if !nearest.is_some_and(is_cgroup) {
            return Err(Error::NotCgroup(path.clone()));
        }
        // `.`, or a path through /proc, would not outlast the cgroup.
        Ok(Some(Self(path.canonicalize().unwrap_or_else(|_| path.clone()))))
    }

    /// Aims the probes at whichever cgroup has the path now.
    pub fn follow(&self, rings: &Rings) {
        if let Ok(folder) = self.0.metadata() {
            rings.aim_at_cgroup(folder.ino());
        }
    }
}
