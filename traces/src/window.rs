//! Turns times counted from a trace's first request into the trace's own.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::{Error, Reader, Result, Trace, limits};

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().min(limits::TIME_NS.into()) as u64
}

fn origin_of(trace: &Trace) -> Result<u64> {
    let mut reader = trace.reader();
    while let Some(chunk) = reader.next_chunk()? {
        if let Some(first) = chunk.first_ns() {
            return Ok(first);
        }
    }
    Ok(0)
}

impl Trace {
    /// How long after its first request a time of the wall clock is, if it knows the wall clock.
    pub fn since_first(&self, time: SystemTime) -> Result<Option<Duration>> {
        let first = self.header().unix_ns_at(origin_of(self)?);
        let first = first.map(|unix_ns| SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns));
        Ok(first.map(|first| time.duration_since(first).unwrap_or_default()))
    }
}

pub struct Window {
    /// When the first request was submitted, or the first query read.
    pub origin: u64,
    /// The submit times to keep.
    pub times: Range<u64>,
}

impl Window {
    pub fn of(trace: &Trace, from: Option<Duration>, to: Option<Duration>) -> Result<Self> {
        if from.zip(to).is_some_and(|(from, to)| from >= to) {
            return Err(Error::EmptyWindow);
        }
        let origin = origin_of(trace)?;
        let start = origin + from.map_or(0, nanoseconds);
        Ok(Self { origin, times: start..to.map_or(u64::MAX, |to| origin + nanoseconds(to)) })
    }

    /// The same, less a replay's warm-up.
    pub fn warm(mut self, trace: &Trace) -> Self {
        let warmup = trace.header().replay.as_ref().map_or(0, |replay| replay.warmup_ns);
        self.times.start = self.times.start.max(warmup.min(limits::TIME_NS));
        self
    }

    /// Gives at least what bears on it.
    pub fn reader(&self, trace: &Trace) -> Reader {
        let is_whole = self.times == (self.origin..u64::MAX);
        if is_whole { trace.reader() } else { trace.reader_for(&self.times, self.origin) }
    }

    /// How much of it the trace covers.
    pub fn length(&self, trace: &Trace) -> u64 {
        trace.last_ns().min(self.times.end).saturating_sub(self.times.start)
    }
}
