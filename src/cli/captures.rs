//! Saves a flight recorder's windows. None replaces a file, and one that cannot be saved waits.

use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use iotape::lab::Output;
use iotape_traces::text::{bytes, plural};

use crate::console::{tell, warn};
use crate::input::name_of;
use crate::invoker::{Invoker, create_private};

const RETRY_EVERY: Duration = Duration::from_secs(1);

struct Capture {
    trace: Vec<u8>,
    reason: String,
}

pub struct Captures<'a> {
    output: &'a Path,
    invoker: Option<&'a Invoker>,
    /// The number of the next name to try. The first is the output's own.
    number: u32,
    /// Oldest first.
    unsaved: VecDeque<Capture>,
    /// The most that those may take, beside the oldest.
    room_bytes: u64,
    tried_at: Instant,
    /// How many there have been, and how many of those found no room here either.
    pub taken: u64,
    dropped: u64,
}

impl<'a> Captures<'a> {
    pub fn new(output: &'a Path, invoker: Option<&'a Invoker>, room_bytes: u64) -> Self {
        let (unsaved, tried_at) = (VecDeque::new(), Instant::now());
        Self { output, invoker, number: 1, unsaved, room_bytes, tried_at, taken: 0, dropped: 0 }
    }

    pub fn add(&mut self, trace: Vec<u8>, reason: &str) {
        self.taken += 1;
        self.unsaved.push_back(Capture { trace, reason: reason.into() });
        let Err(error) = self.save_all() else { return };
        let later: usize = self.unsaved.iter().skip(1).map(|capture| capture.trace.len()).sum();
        if later as u64 > self.room_bytes {
            self.unsaved.pop_back();
            self.dropped += 1;
            warn(format!("{error:#}; earlier captures fill --max-size, so this one is dropped"));
        } else {
            warn(format!("{error:#}; the capture waits in memory, and the recording goes on"));
        }
    }

    pub fn retry(&mut self) {
        if !self.unsaved.is_empty() && self.tried_at.elapsed() >= RETRY_EVERY {
            // The user has been told why it fails.
            let _ = self.save_all();
        }
    }

    /// Fails unless every capture is saved by now.
    pub fn finish(&mut self) -> Result<()> {
        let outcome = self.save_all();
        let lost = self.unsaved.len() as u64 + self.dropped;
        let failure = || format!("{} could not be saved", plural(lost, "capture"));
        outcome.with_context(failure)?;
        ensure!(lost == 0, failure());
        Ok(())
    }

    fn save_all(&mut self) -> Result<()> {
        self.tried_at = Instant::now();
        while !self.unsaved.is_empty() {
            let path = self.free_name();
            let Capture { trace, reason } = &self.unsaved[0];
            self.save(trace, &path)?;
            tell(format!("saved {} because {reason}", name_of(&path)));
            self.unsaved.pop_front();
            self.number += 1;
        }
        Ok(())
    }

    fn free_name(&mut self) -> PathBuf {
        loop {
            let mut name = self.output.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{}.iotape", self.number));
            let path = if self.number == 1 {
                self.output.into()
            } else {
                self.output.with_file_name(name)
            };
            if !Output::would_replace(&path) {
                return path;
            }
            self.number += 1;
        }
    }

    fn save(&self, trace: &[u8], path: &Path) -> Result<()> {
        let output = create_private(path, self.invoker)?;
        // A write that is bound to fail would take the last of the space from the application.
        let space = rustix::fs::fstatvfs(output.file())?;
        let free = space.f_bfree.saturating_mul(space.f_frsize);
        ensure!(
            space.f_blocks == 0
                || !output.file().metadata()?.is_file()
                || free >= trace.len() as u64,
            "no space for {}, which needs {}",
            name_of(path),
            bytes(trace.len() as u64)
        );
        output.writer().write_all(trace)?;
        output.commit_as_new()?;
        Ok(())
    }
}
