//! The flight recorder: its window, and when that is saved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use iotape_tracer::{Firing, Status, Trigger};
use iotape_traces::{FlightRecorder, Header};

use super::captures::{Capture, Captures, Occasion};
use super::flags::Args;
use super::shelf::Shelf;
use crate::console::{span, tell};
use crate::invoker::Invoker;

pub struct Flight {
    pub recorder: FlightRecorder,
    pub captures: Captures,
    asked: Arc<AtomicBool>,
    trigger: Option<Trigger>,
    /// Whether one of the episode's queries began before the window. A query is seen only once it is answered.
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
            lacks_query: false,
            line: line.clone(),
        })
    }

    /// Give it every status.
    pub fn check(&mut self, status: &Status) -> Result<()> {
        if self.asked.swap(false, Ordering::Relaxed) {
            self.save("SIGUSR1 arrived".into(), Occasion::Asked)?;
        }
        let Some(trigger) = &mut self.trigger else { return Ok(()) };
        let was_calm = trigger.episode().is_none();
        let mut fired = trigger.check(status);
        if was_calm && let Some(first) = trigger.episode() {
            self.recorder.hold();
            self.lacks_query = false;
            self.line.suspend(|| tell(format!("an episode has begun: {}", clause(first))));
        }
        self.lacks_query |= status.slowest_query > self.recorder.reach();
        if fired.is_none() && self.recorder.is_crowded() {
            fired = trigger.fire(status);
        }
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
            Some(None) if is_wanted => self.save(why.into(), Occasion::Requests(Duration::ZERO))?,
            None if is_wanted => self.save(why.into(), Occasion::Asked)?,
            _ => {}
        }
        self.captures.finish()
    }

    fn save_episode(&mut self, worst: Firing) -> Result<()> {
        let reason = clause(worst);
        match worst {
            // It cannot show that query, and so must not outrank the captures that show theirs.
            Firing::SlowQuery(_) if self.lacks_query => self.save(
                format!("{reason} (its start is not in the capture; raise --keep)"),
                Occasion::Query(Duration::ZERO),
            ),
            Firing::SlowQuery(latency) => self.save(reason, Occasion::Query(latency)),
            _ => self.save(reason, Occasion::Requests(worst.latency())),
        }
    }

    fn save(&mut self, reason: String, occasion: Occasion) -> Result<()> {
        self.captures.add(Capture { window: self.recorder.snapshot()?, reason, occasion });
        Ok(())
    }
}
