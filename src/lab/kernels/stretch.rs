//! Chooses a part of a long trace that is like the whole, and quick to replay under the counted clock.

use std::ops::Range;
use std::time::Duration;

use iotape_traces::stats::{self, Analysis, Slice};
use iotape_traces::{Trace, text};
use serde::Serialize;

use crate::lab::Result;

/// What a guest spends on a request, on a byte, and on a second of looking whether its run is over.
const REQUEST_INSTRUCTIONS: f64 = 25_000.0;
const BYTE_INSTRUCTIONS: f64 = 1.5;
const SECOND_INSTRUCTIONS: f64 = 2e6;
/// A run that would take more is cut down to the second figure.
const MOST_INSTRUCTIONS: f64 = 8e8;
const STRETCH_INSTRUCTIONS: f64 = 5e8;

/// The part of a trace that was replayed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stretch {
    /// Where it begins, counted from the trace's first request.
    pub from_ns: u64,
    /// Where it ends.
    pub to_ns: u64,
    /// The requests in it.
    pub requests: u64,
    /// Those of the whole trace.
    pub out_of: u64,
}

impl std::fmt::Display for Stretch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [from, to] = [self.from_ns, self.to_ns].map(|time| time as f64 / 1e9);
        let [requests, out_of] = [self.requests, self.out_of].map(text::count);
        write!(
            f,
            "the trace's stretch from {from:.3} s to {to:.3} s, with {requests} of its {out_of} requests"
        )
    }
}

/// About how many instructions a run of it takes.
pub fn instructions(analysis: &Analysis) -> f64 {
    let totals = &analysis.totals;
    let cpus = analysis.header.host.cpus.unwrap_or(1).max(1);
    // The application's own work is a tight loop, which an emulator runs quickly.
    let computing = analysis.cpu_time_ns().unwrap_or(0) as f64 / f64::from(cpus) / 4.0;
    totals.requests as f64 * REQUEST_INSTRUCTIONS
        + (totals.bytes_read as f64 + totals.bytes_written as f64) * BYTE_INSTRUCTIONS
        + analysis.duration_ns as f64 / 1e9 * SECOND_INSTRUCTIONS
        + computing
}

/// Reads, writes, syncs, queries, and pages moved, in tens.
type Mix = [f64; 5];

fn mean_mix(slices: &[Slice]) -> Mix {
    let mut mean = Mix::default();
    for slice in slices {
        let [reads, writes, syncs] = slice.latency.each_ref().map(|band| band.count());
        let counts = [reads, writes, syncs, slice.queries.count(), slice.bytes / 40_960];
        for (mean, count) in mean.iter_mut().zip(counts) {
            *mean += count as f64 / slices.len() as f64;
        }
    }
    mean
}

/// How unlike the whole a part is. By the roots of the counts, so that a rare kind of request matters too.
fn distance(part: Mix, whole: Mix) -> f64 {
    let shares = |mix: Mix| mix.map(|count| count / mix.iter().sum::<f64>());
    let roots = |mix: Mix| mix.map(f64::sqrt);
    let apart = |a: Mix, b: Mix| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let [part_rate, whole_rate] = [part, whole].map(|mix| mix.iter().sum::<f64>());
    // The kinds count for more than the rate, and a part with nothing in it is like nothing.
    match part_rate > 0.0 {
        true => {
            apart(roots(shares(part)), roots(shares(whole)))
                + (part_rate / whole_rate).ln().powi(2) / 16.0
        }
        false => f64::INFINITY,
    }
}

/// `None` if the trace is short enough as it is, or has no times to cut it by.
pub fn choose(trace: &Trace, whole: &Analysis) -> Result<Option<Range<Duration>>> {
    if instructions(whole) <= MOST_INSTRUCTIONS || whole.duration_ns == 0 {
        return Ok(None);
    }
    let usual =
        mean_mix(&whole.timeline.slices).map(|count| count / whole.timeline.slice_ns as f64);
    let mut chosen: Option<Range<Duration>> = None;
    let mut zoomed = None;
    // Even one slice may be too long, and is then searched in its turn.
    loop {
        let analysis = zoomed.as_ref().unwrap_or(whole);
        let timeline = &analysis.timeline;
        let share = STRETCH_INSTRUCTIONS / instructions(analysis);
        let width = ((timeline.slices.len() as f64 * share) as usize).max(1);
        let unlike = |slices: &[Slice]| {
            distance(mean_mix(slices).map(|count| count / timeline.slice_ns as f64), usual)
        };
        let windows = timeline.slices.windows(width).map(unlike).enumerate();
        let Some((first, _)) = windows.min_by(|a, b| a.1.total_cmp(&b.1)) else {
            return Ok(chosen);
        };
        let at = |slice: usize| {
            Duration::from_nanos(timeline.start_ns + slice as u64 * timeline.slice_ns)
        };
        let range = at(first)..at(first + width);
        let mut options = stats::Options::default();
        options.from = Some(range.start);
        options.to = Some(range.end);
        let part = Analysis::with(trace, &options)?;
        if part.totals.requests == 0 || part.totals.requests == analysis.totals.requests {
            return Ok(chosen);
        }
        chosen = Some(range);
        if instructions(&part) <= MOST_INSTRUCTIONS {
            return Ok(chosen);
        }
        zoomed = Some(part);
    }
}

#[cfg(test)]
mod tests {
    use iotape_traces::filter::Filter;
    use iotape_traces::{File, Header, Op, Origin, Request, Summary, Thread, Writer};

    use super::*;

    /// Ten thousand requests a second. The first and last quarters only read, and the rest write too.
    fn trace(requests: u64) -> Trace {
        let file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(&file, &Header::here(Origin::Synthetic)).unwrap();
        let data = writer.add_file(File::new("data")).unwrap();
        let thread = writer.add_thread(Thread::new(1, 1, "worker")).unwrap();
        for index in 0..requests {
            let writes = (1..3).contains(&(4 * index / requests)) && index % 3 == 0;
            let op = if writes { Op::Write } else { Op::Read };
            let mut request = Request::new(index * 100_000, thread, op, data).at(0, 4096);
            request.reap = Some(request.submit + 50_000);
            request.result = Some(4096);
            writer.request(&request).unwrap();
        }
        writer.finish(&Summary::default()).unwrap();
        Trace::from_file(file).unwrap()
    }

    #[test]
    fn a_long_trace_is_cut_to_a_stretch_with_its_mix_and_a_short_one_is_not() {
        let short = trace(10_000);
        assert!(choose(&short, &Analysis::of(&short).unwrap()).unwrap().is_none());

        let long = trace(400_000);
        let times = choose(&long, &Analysis::of(&long).unwrap()).unwrap().unwrap();
        let mut filter = Filter::default();
        filter.from = Some(times.start);
        filter.to = Some(times.end);
        let file = tempfile::tempfile().unwrap();
        filter.apply(&long, &file).unwrap();
        let part = Analysis::of(&Trace::from_file(file).unwrap()).unwrap().totals;
        assert!((8_000..25_000).contains(&part.requests), "{}", part.requests);
        let writes = part.writes as f64 / part.requests as f64;
        assert!((0.1..0.25).contains(&writes), "{writes} in {times:?}");
    }
}
