//! The flight recorder: its window, and when that is saved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use iotape_tracer::{Firing, Status, Trigger};
use iotape_traces::{FlightRecorder, Header};

use super::captures::{Capture, Captures};
use super::flags::Args;
use super::shelf::Shelf;
use crate::console::{span, tell};
use crate::invoker::Invoker;

pub struct Flight {
    pub recorder: FlightRecorder,
    pub captures: Captures,
    asked: Arc<AtomicBool>,
    trigger: Option<Trigger>,
    keep: Duration,
    /// When the episode was noticed.
    held_at: Duration,
    /// Whether one of its queries began before the window. A query is seen only once it is answered.
    lacks_query: bool,
    line: ProgressBar,
}

fn clause(firing: Firing) -> String {
    let time = span(firing.latency());
    match firing {
        Firing::Stuck(_) => format!("a request had been in flight for {time}"),
        Firing::SlowQuery(_) => format!("a query took {time}"),
        _ => format!("a request took {time}"),
    }
}

impl Flight {
    pub fn start(
        args: &Args,
        keep: Duration,
        header: &Header,
        invoker: Option<Invoker>,
        line: &ProgressBar,
    ) -> Result<Self> {
        let asked = Arc::default();
        signal_hook::flag::register(signal_hook::consts::SIGUSR1, Arc::clone(&asked))?;
        let shelf = Shelf::new(&args.output, header.clone(), invoker, args.budget_bytes());
        Ok(Self {
            recorder: FlightRecorder::new(keep, args.window_bytes()),
            captures: Captures::start(shelf, args.window_bytes(), line.clone())?,
            asked,
            trigger: args.trigger(),
            keep,
            held_at: Duration::ZERO,
            lacks_query: false,
            line: line.clone(),
        })
    }

    /// Give it every status.
    pub fn check(&mut self, status: &Status) -> Result<()> {
        if self.asked.swap(false, Ordering::Relaxed) {
            self.save("SIGUSR1 arrived".into(), None, false)?;
        }
        let Some(trigger) = &mut self.trigger else { return Ok(()) };
        let was_calm = trigger.episode().is_none();
        let fired = trigger.check(status);
        if let Some(first) = trigger.episode().filter(|_| was_calm) {
            self.recorder.hold();
            (self.held_at, self.lacks_query) = (status.elapsed, false);
            self.line.suspend(|| tell(format!("an episode has begun: {}", clause(first))));
        }
        self.lacks_query |= status.slowest_query > self.keep + (status.elapsed - self.held_at);
        let fired = fired.or_else(|| self.recorder.is_crowded().then(|| trigger.fire(status))?);
        if let Some(worst) = fired {
            self.save_episode(worst)?;
            self.recorder.release();
        }
        Ok(())
    }

    /// Saves the episode that is under way, or else the window if `is_wanted`. Fails unless every capture is saved by then.
    pub fn finish(&mut self, why: &str, is_wanted: bool) -> Result<()> {
        match self.trigger.as_ref().map(Trigger::episode) {
            Some(Some(worst)) => self.save_episode(worst)?,
            trigger if is_wanted => {
                self.save(why.into(), trigger.map(|_| Duration::ZERO), false)?
            }
            _ => {}
        }
        self.captures.finish()
    }

    fn save_episode(&mut self, worst: Firing) -> Result<()> {
        let is_of_query = matches!(worst, Firing::SlowQuery(_));
        if is_of_query && self.lacks_query {
            // It cannot show that query, and so must not outrank the captures that show theirs.
            let reason =
                format!("{} (its start is not in the capture; raise --keep)", clause(worst));
            return self.save(reason, Some(Duration::ZERO), true);
        }
        self.save(clause(worst), Some(worst.latency()), is_of_query)
    }

    fn save(&mut self, reason: String, worst: Option<Duration>, is_of_query: bool) -> Result<()> {
        self.captures.add(Capture {
            window: self.recorder.snapshot()?,
            reason,
            worst,
            is_of_query,
        });
        Ok(())
    }
}
