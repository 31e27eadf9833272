//! Keeps a text file for Prometheus, as node_exporter's textfile collector reads them.

mod figures;

use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iotape_tracer::Status;
use iotape_traces::Header;
use iotape_traces::stats::Monitor;

use self::figures::Figures;
pub use self::figures::Own;
use crate::console::warn;
use crate::input::name_of;

const EVERY: Duration = Duration::from_secs(2);

pub struct Metrics {
    pub monitor: Monitor,
    figures: Figures,
    written_at: Duration,
    /// A thread writes the file, so that a disk that stalls holds up no recording.
    pages: SyncSender<String>,
    writer: JoinHandle<()>,
}

/// With no sync, which would disturb the disk. It holds no names but the target's, and so is for anyone to read.
fn replace(path: &Path, page: &str) -> Result<()> {
    let write = || {
        let mut staged = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
        staged.as_file().set_permissions(Permissions::from_mode(0o644))?;
        staged.write_all(page.as_bytes())?;
        staged.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("cannot write the metrics to {}", name_of(path)))
}

/// The file that is meant, unless it is there with something else in it.
fn checked(path: &Path) -> Result<PathBuf> {
    let is_own = || {
        let mut start = Vec::new();
        File::open(path).ok()?.take(figures::START.len() as u64).read_to_end(&mut start).ok()?;
        Some(figures::START.as_bytes().starts_with(&start))
    };
    ensure!(
        !path.exists() || path.is_file() && is_own() == Some(true),
        "{} is not a file of iotape's metrics, and would be replaced; give --metrics a new name, such as iotape.prom",
        name_of(path)
    );
    Ok(path.canonicalize().unwrap_or_else(|_| path.into()))
}

impl Metrics {
    /// `target` tells the series apart from those of other recorders.
    pub fn start(path: &Path, target: &str, header: &Header) -> Result<Self> {
        let (path, figures) = (checked(path)?, Figures::new(target));
        replace(&path, &figures.page(&Status::default(), &Own::default()))?;
        let (pages, inbox) = mpsc::sync_channel::<String>(1);
        let keep_up = move || {
            let mut has_failed = false;
            for page in inbox {
                let outcome = replace(&path, &page);
                if !has_failed && let Err(error) = &outcome {
                    warn(format!("{error:#}; the recording goes on"));
                }
                has_failed = outcome.is_err();
            }
        };
        let writer = std::thread::Builder::new().spawn(keep_up).context("cannot start a thread")?;
        Ok(Self {
            monitor: Monitor::without_files(header),
            figures,
            written_at: Duration::ZERO,
            pages,
            writer,
        })
    }

    pub fn refresh(&mut self, status: &Status, own: impl FnOnce() -> Own) {
        self.figures.longest_in_flight =
            self.figures.longest_in_flight.max(status.oldest_in_flight);
        if status.elapsed >= self.written_at + EVERY {
            self.written_at = status.elapsed;
            self.figures.add(&self.monitor.cut());
            // The counts are totals, so a page that is left out loses nothing.
            _ = self.pages.try_send(self.figures.page(status, &own()));
            self.figures.longest_in_flight = Duration::ZERO;
        }
    }

    pub fn finish(mut self, status: &Status, own: Own) {
        self.figures.add(&self.monitor.cut());
        self.figures.has_ended = true;
        _ = self.pages.send(self.figures.page(status, &own));
        drop(self.pages);
        _ = self.writer.join();
    }
}
