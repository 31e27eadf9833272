//! What an analysis covers.

use std::ops::Range;
use std::time::Duration;

use super::Timeline;
use crate::reader::Rows;
use crate::window::{Window, nanoseconds};
use crate::{LoadSample, Trace};

/// What to analyse.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Leaves out requests submitted earlier, counting from the trace's first.
    pub from: Option<Duration>,
    /// Leaves out requests submitted then or later.
    pub to: Option<Duration>,
    /// Ends latency at `complete` even where the reap was seen.
    pub end_at_complete: bool,
    /// The length of the timeline, so that several traces can share one. By default, the trace's.
    pub timeline_span: Option<Duration>,
    /// How many slices it has. By default from 80 to 240, by the size of the trace.
    pub timeline_slices: Option<u32>,
}

/// How many slices suit a trace. A small one has too few requests to fill many.
pub(super) fn slices_for(trace: &Trace) -> u32 {
    (trace.size() / 4000).clamp(80, 240) as u32
}

/// What of the trace is analysed, and how.
pub(super) struct Scope {
    pub origin: u64,
    /// The submit times of the requests that count.
    pub times: Range<u64>,
    /// The times whose samples of the disks, and whose waits outside requests, count.
    pub counted: Range<u64>,
    /// Those that the timeline shows.
    pub drawn: Range<u64>,
    /// Its slices are empty.
    pub timeline: Timeline,
    pub trace_end: u64,
    pub end_at_complete: bool,
    pub zoom_ns: Option<(u64, u64)>,
}

impl Scope {
    pub fn of(trace: &Trace, window: &Window, options: &Options) -> Self {
        let times = window.times.clone();
        let start = times.start - window.origin;
        let length = window.length(trace);
        let span = options.timeline_span.map_or(length + 1, nanoseconds).max(1);
        let slices = options.timeline_slices.unwrap_or(slices_for(trace)).clamp(1, 100_000);
        let slice_ns = span.div_ceil(slices.into());
        let is_whole = options.from.is_none() && options.to.is_none();
        Self {
            origin: window.origin,
            // What the disks did before the first request is part of a whole recording.
            counted: if is_whole && start == 0 { 0..u64::MAX } else { times.clone() },
            drawn: times.start..times.start + span.min(length + 1),
            timeline: Timeline::empty(times.start, slice_ns, span.div_ceil(slice_ns) as usize),
            times,
            trace_end: trace.last_ns(),
            end_at_complete: options.end_at_complete,
            zoom_ns: (!is_whole).then_some((start, start + length)),
        }
    }

    pub fn loads<'a>(&self, rows: &'a Rows) -> impl Iterator<Item = &'a LoadSample> {
        let Range { start, end } = self.counted;
        let loads = rows.events.context.loads.iter();
        loads.filter(move |load| load.end_ns > start && load.start_ns < end)
    }
}
