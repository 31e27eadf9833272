//! Scratch files for another tool to replay on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use iotape_traces::{FileId, Trace};

use crate::plan::usage::Usage;
use crate::scratch::{Layout, Scratch};
use crate::{Cache, Error, IoMode, Placement};

/// A scratch file for each of a trace's files, in a folder that stays.
pub struct StandIns {
    scratch: Scratch,
}

impl StandIns {
    /// Checks that they will fit under `dir`. Each is as long as the furthest that a request reaches.
    pub fn plan(trace: &Trace, dir: &Path) -> Result<Self, Error> {
        let mut placement = Placement::under(dir);
        placement.keep = true;
        placement.io = IoMode::Buffered;
        let usage = Usage::of(trace)?;
        let mut layout = Layout::new(&usage, &placement)?;
        layout.freeze();
        Ok(Self { scratch: Scratch::plan(layout, trace, &usage, &placement)? })
    }

    /// Their folder.
    pub fn folder(&self) -> Option<&Path> {
        self.scratch.folder()
    }

    /// The space that they will take.
    pub fn bytes(&self) -> u64 {
        self.scratch.bytes_needed
    }

    /// Fills the ranges that the trace touches, and gives each recorded file's stand-in.
    pub fn make(mut self) -> Result<HashMap<FileId, PathBuf>, Error> {
        self.scratch.reset(Cache::Cold, &mut |_| Ok(()))?;
        let files = self.scratch.layout.files.iter();
        Ok(files.map(|(&file, &(target, _))| (file, self.scratch.path(target))).collect())
    }
}
