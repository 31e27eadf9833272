//! Saves a flight recorder's windows on a thread of their own, since the disk that stalls may be this one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use iotape_traces::stats::Analysis;
use iotape_traces::text::plural;
use iotape_traces::{Snapshot, Trace};

use super::shelf::Shelf;
use crate::console::{tell, warn};
use crate::input::name_of;

const RETRY_EVERY: Duration = Duration::from_secs(1);

pub struct Capture {
    pub window: Snapshot,
    pub reason: String,
    pub occasion: Occasion,
}

/// What a capture is of. Its longest latency ranks it within the budget.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The user asked for it, so it is outside the budget.
    Asked,
    Requests(Duration),
    Query(Duration),
}

impl Occasion {
    fn worst(self) -> Option<Duration> {
        match self {
            Self::Asked => None,
            Self::Requests(worst) | Self::Query(worst) => Some(worst),
        }
    }
}

#[derive(Default)]
struct Progress {
    saved: AtomicU64,
    /// Those of the captures behind the one that is being saved.
    waiting_bytes: AtomicU64,
    is_ending: AtomicBool,
}

pub struct Captures {
    /// Until the end.
    saver: Option<(Sender<Capture>, JoinHandle<Result<()>>)>,
    progress: Arc<Progress>,
    room_bytes: u64,
    line: ProgressBar,
    pub taken: u64,
}

impl Captures {
    /// Those that wait their turn may take `room_bytes`.
    pub fn start(shelf: Shelf, room_bytes: u64, line: ProgressBar) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let progress = Arc::<Progress>::default();
        let saver = Saver { shelf, progress: Arc::clone(&progress), line: line.clone() };
        let saver = std::thread::Builder::new()
            .spawn(|| saver.run(receiver))
            .context("cannot start a thread")?;
        Ok(Self { saver: Some((sender, saver)), progress, room_bytes, line, taken: 0 })
    }

    pub fn saved(&self) -> u64 {
        self.progress.saved.load(Ordering::Relaxed)
    }

    pub fn add(&mut self, capture: Capture) {
        self.taken += 1;
        if self.progress.waiting_bytes.load(Ordering::Relaxed) > self.room_bytes {
            let reason = capture.reason;
            return self.line.suspend(|| {
                warn(format!(
                    "{reason}, but unsaved captures fill --max-size, so this one is dropped"
                ))
            });
        }
        self.progress.waiting_bytes.fetch_add(capture.window.bytes_held(), Ordering::Relaxed);
        // If the thread has gone, `finish` tells.
        if let Some((sender, _)) = &self.saver {
            _ = sender.send(capture);
        }
    }

    /// Fails unless every capture is saved by now.
    pub fn finish(&mut self) -> Result<()> {
        let Some((sender, saver)) = self.saver.take() else { return Ok(()) };
        self.progress.is_ending.store(true, Ordering::Relaxed);
        drop(sender);
        let outcome = saver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let lost = self.taken - self.saved();
        let failure = || format!("{} could not be saved", plural(lost, "capture"));
        outcome.with_context(failure)?;
        ensure!(lost == 0, failure());
        Ok(())
    }
}

/// A query may be slow while the requests are not, and then their figures say nothing.
fn answer(analysis: &Analysis, occasion: Occasion) -> Option<String> {
    if let Occasion::Query(_) = occasion
        && analysis.findings.is_empty()
        && let Some(time) = analysis.queries.as_ref().and_then(|queries| queries.time)
    {
        return Some(time.text());
    }
    analysis.answer()
}

struct Saver {
    shelf: Shelf,
    progress: Arc<Progress>,
    line: ProgressBar,
}

impl Saver {
    fn run(mut self, captures: Receiver<Capture>) -> Result<()> {
        let mut outcome = Ok(());
        for capture in captures {
            self.progress.waiting_bytes.fetch_sub(capture.window.bytes_held(), Ordering::Relaxed);
            outcome = outcome.and(self.save_in_the_end(&capture));
        }
        outcome
    }

    fn save_in_the_end(&mut self, capture: &Capture) -> Result<()> {
        let mut has_warned = false;
        loop {
            let is_last_try = self.progress.is_ending.load(Ordering::Relaxed);
            match self.save(capture) {
                Err(error) if !is_last_try => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let text = format!(
                            "{error:#}; the capture waits in memory, and the recording goes on"
                        );
                        self.line.suspend(|| warn(text));
                    }
                    std::thread::sleep(RETRY_EVERY);
                }
                outcome => return outcome,
            }
        }
    }

    fn save(&mut self, Capture { window, reason, occasion }: &Capture) -> Result<()> {
        let log = |text: String| self.line.suspend(|| tell(text));
        let (path, trace) = self.shelf.save(window, reason, occasion.worst(), log)?;
        self.progress.saved.fetch_add(1, Ordering::Relaxed);
        let answer = match Trace::from_bytes(trace).and_then(|trace| Analysis::of(&trace)) {
            Ok(analysis) => answer(&analysis, *occasion)
                .map_or_else(String::new, |answer| format!(": {answer}")),
            Err(error) => format!(", but cannot read it: {error}"),
        };
        log(format!("saved {} because {reason}{answer}", name_of(&path)));
        Ok(())
    }
}
