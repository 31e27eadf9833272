//! A trace cut into equal slices of time.

use super::{Class, Distribution, Percentiles};

/// Figures for equal slices of time, for charts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// When the first slice begins, in the trace's time.
    pub start_ns: u64,
    /// How long each slice is.
    pub slice_ns: u64,
    /// The slices.
    pub slices: Vec<Slice>,
}

/// One slice of a [`Timeline`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Slice {
    /// The latencies of the requests submitted in it, by [`Class::timing`].
    pub latency: [Band; 3],
    /// Their lag, in a paced replay.
    pub lag: Option<Percentiles>,
    /// Requests that ended in it, or were submitted in it if their end was not observed.
    pub ended: u64,
    /// The bytes that those moved.
    pub bytes: u64,
    /// The mean number of requests in flight.
    pub depth: f64,
    /// The share of it in which anything was in flight.
    pub busy: f64,
    /// The CPUs' worth of time that a replay used.
    pub cpu: Option<f64>,
}

/// The latencies of one class in one slice.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Band {
    /// How many fell in each row. Row `r` starts at `10^(r / ROWS_PER_DECADE)` nanoseconds.
    pub rows: Vec<(u16, u64)>,
    /// Their usual figures.
    pub percentiles: Option<Percentiles>,
    /// How long the oldest request that never finished had been in flight when the trace ended.
    pub unfinished_ns: Option<u64>,
}

impl Band {
    /// How many rows span a factor of ten.
    pub const ROWS_PER_DECADE: f64 = 16.0;

    fn fill(&mut self, latencies: &Distribution) {
        self.percentiles = latencies.percentiles();
        for (value, count) in latencies.values() {
            let row = ((value.max(1) as f64).log10() * Self::ROWS_PER_DECADE) as u16;
            match self.rows.last_mut() {
                Some((last, total)) if *last == row => *total += count,
                _ => self.rows.push((row, count)),
            }
        }
    }
}

/// Fills a timeline. Requests come in submit order, so only one slice needs full histograms.
pub(super) struct Builder {
    timeline: Timeline,
    current: usize,
    current_end: u64,
    latencies: [Distribution; 3],
    lags: Distribution,
    /// The slice that the last event on the depth's side fell in, and its bounds.
    recent: (usize, u64, u64),
}

impl Builder {
    pub fn new(start_ns: u64, slice_ns: u64, slices: usize) -> Self {
        Self {
            timeline: Timeline { start_ns, slice_ns, slices: vec![Slice::default(); slices] },
            current: 0,
            current_end: 0,
            latencies: Default::default(),
            lags: Distribution::default(),
            recent: (0, 0, 0),
        }
    }

    /// The slice that holds `time`, and when that ends. Past the last slice there is none.
    #[inline]
    fn locate(&mut self, time: u64) -> (Option<&mut Slice>, u64) {
        let Timeline { start_ns, slice_ns, slices } = &mut self.timeline;
        if !(self.recent.1..self.recent.2).contains(&time) {
            let index = time.saturating_sub(*start_ns) / *slice_ns;
            let start = *start_ns + index * *slice_ns;
            self.recent = (index as usize, start, start.saturating_add(*slice_ns));
        }
        (slices.get_mut(self.recent.0), self.recent.2)
    }

    #[inline]
    pub fn submitted(
        &mut self,
        time: u64,
        class: Option<Class>,
        latency: Option<u64>,
        lag: Option<u64>,
    ) {
        if time >= self.current_end {
            self.close_slice();
            self.current_end = self.locate(time).1;
            self.current = self.recent.0;
        }
        if let Some((class, latency)) = class.zip(latency) {
            self.latencies[class as usize].record(latency);
        }
        if let Some(lag) = lag {
            self.lags.record(lag);
        }
    }

    pub fn never_finished(&mut self, time: u64, class: Class, age: u64) {
        if let (Some(slice), _) = self.locate(time) {
            slice.latency[class as usize].unfinished_ns.get_or_insert(age);
        }
    }

    #[inline]
    pub fn ended(&mut self, time: u64, bytes: u64) {
        if let (Some(slice), _) = self.locate(time) {
            slice.ended += 1;
            slice.bytes = slice.bytes.saturating_add(bytes);
        }
    }

    /// Calls `add` for each slice that overlaps the two times, with the length of the overlap.
    #[inline]
    fn spread(&mut self, from: u64, to: u64, add: impl Fn(&mut Slice, f64)) {
        let mut time = from.max(self.timeline.start_ns);
        while time < to {
            let (Some(slice), end) = self.locate(time) else { return };
            add(slice, (end.min(to) - time) as f64);
            time = end;
        }
    }

    #[inline]
    pub fn in_flight(&mut self, from: u64, to: u64, depth: usize) {
        self.spread(from, to, |slice, length| {
            slice.depth += length * depth as f64;
            slice.busy += length;
        });
    }

    pub fn cpu_used(&mut self, from: u64, to: u64, used_ns: u64) {
        let rate = used_ns as f64 / to.saturating_sub(from).max(1) as f64;
        self.spread(from, to, |slice, length| *slice.cpu.get_or_insert(0.0) += length * rate);
    }

    fn close_slice(&mut self) {
        let latencies = std::mem::take(&mut self.latencies);
        let lags = std::mem::take(&mut self.lags);
        if let Some(slice) = self.timeline.slices.get_mut(self.current) {
            for (band, values) in slice.latency.iter_mut().zip(&latencies) {
                band.fill(values);
            }
            slice.lag = lags.percentiles();
        }
    }

    pub fn finish(mut self) -> Timeline {
        self.close_slice();
        let length = self.timeline.slice_ns as f64;
        for slice in &mut self.timeline.slices {
            slice.depth /= length;
            slice.busy /= length;
            slice.cpu = slice.cpu.map(|used| used / length);
        }
        self.timeline
    }
}
