//! A trace cut into equal slices of time.

use std::ops::Range;

use super::{Class, Distribution, Percentiles, float};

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
    /// The latencies of the queries that were read in it.
    pub queries: Band,
    /// The requests' lag, in a paced replay.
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

    fn row_of(latency: u64) -> u16 {
        ((latency.max(1) as f64).log10() * Self::ROWS_PER_DECADE) as u16
    }

    /// For latencies that come in no order of time. It is to be [settled](Self::settle) after the last.
    pub(super) fn add(&mut self, latency: u64) {
        let row = Self::row_of(latency);
        match self.rows.binary_search_by_key(&row, |&(row, _)| row) {
            Ok(place) => self.rows[place].1 += 1,
            Err(place) => self.rows.insert(place, (row, 1)),
        }
        let none = Percentiles { mean: 0, p50: 0, p99: 0, p999: 0, max: 0 };
        let so_far = self.percentiles.get_or_insert(none);
        so_far.mean = so_far.mean.saturating_add(latency);
        so_far.max = so_far.max.max(latency);
    }

    /// Reads the percentiles off the rows, which is close enough to draw.
    pub(super) fn settle(&mut self) {
        let Some(Percentiles { mean: sum, max, .. }) = self.percentiles else { return };
        let count = self.count();
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| {
            let mut left = share * count as f64;
            for &(row, in_row) in &self.rows {
                if left <= in_row as f64 {
                    let place = f64::from(row) + left / in_row as f64;
                    return (10_f64.powf(place / Self::ROWS_PER_DECADE) as u64).min(max);
                }
                left -= in_row as f64;
            }
            max
        });
        self.percentiles = Some(Percentiles { mean: sum / count, p50, p99, p999, max });
    }

    /// How many latencies it has.
    pub fn count(&self) -> u64 {
        self.rows.iter().map(|(_, count)| count).sum()
    }

    fn fill(&mut self, latencies: &Distribution) {
        self.percentiles = latencies.percentiles();
        for (value, count) in latencies.values() {
            let row = Self::row_of(value);
            match self.rows.last_mut() {
                Some((last, total)) if *last == row => *total += count,
                _ => self.rows.push((row, count)),
            }
        }
    }
}

impl Timeline {
    pub(super) fn empty(start_ns: u64, slice_ns: u64, slices: usize) -> Self {
        Self { start_ns, slice_ns, slices: vec![Slice::default(); slices] }
    }

    /// The number of the slice that holds `time`, which may be past the last, and that slice's times.
    pub(super) fn locate(&self, time: u64) -> (usize, Range<u64>) {
        let index = time.saturating_sub(self.start_ns) / self.slice_ns;
        let start = self.start_ns + index * self.slice_ns;
        (index as usize, start..start.saturating_add(self.slice_ns))
    }
}

/// Fills in the latencies. Requests come in submit order, so only one slice needs full histograms.
pub(super) struct Bands {
    timeline: Timeline,
    current: usize,
    current_end: u64,
    latencies: [Distribution; 3],
    lags: Distribution,
}

impl Bands {
    pub fn new(timeline: Timeline) -> Self {
        let (latencies, lags) = Default::default();
        Self { timeline, current: 0, current_end: 0, latencies, lags }
    }

    #[inline(always)]
    pub fn submitted(
        &mut self,
        time: u64,
        class: Option<Class>,
        latency: Option<u64>,
        lag: Option<u64>,
    ) {
        if time >= self.current_end {
            self.close_slice();
            let (index, times) = self.timeline.locate(time);
            (self.current, self.current_end) = (index, times.end);
        }
        if let Some((class, latency)) = class.zip(latency) {
            self.latencies[class as usize].record(latency);
        }
        if let Some(lag) = lag {
            self.lags.record(lag);
        }
    }

    /// Of the request that was last submitted.
    pub fn never_finished(&mut self, class: Class, age: u64) {
        if let Some(slice) = self.timeline.slices.get_mut(self.current) {
            slice.latency[class as usize].unfinished_ns.get_or_insert(age);
        }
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

    /// The whole timeline.
    pub fn join(mut self, mut activity: Activity) -> Timeline {
        self.close_slice();
        activity.leave_slice();
        let length = self.timeline.slice_ns as f64;
        for (slice, other) in self.timeline.slices.iter_mut().zip(activity.timeline.slices) {
            (slice.ended, slice.bytes) = (other.ended, other.bytes);
            slice.depth = other.depth / length;
            slice.busy = other.busy / length;
            slice.cpu = other.cpu.map(|used| used / length);
        }
        self.timeline
    }
}

/// What has happened in a slice since it was last come to.
#[derive(Default)]
struct Visit {
    index: usize,
    times: Range<u64>,
    ended: u64,
    bytes: u64,
    area: u128,
    busy: u64,
}

/// Fills in throughput, depth and CPU.
pub(super) struct Activity {
    timeline: Timeline,
    visit: Visit,
}

impl Activity {
    pub fn new(timeline: Timeline) -> Self {
        Self { timeline, visit: Visit::default() }
    }

    #[inline]
    fn at(&mut self, time: u64) -> &mut Visit {
        if !self.visit.times.contains(&time) {
            self.go_to(time);
        }
        &mut self.visit
    }

    #[cold]
    fn go_to(&mut self, time: u64) {
        self.leave_slice();
        (self.visit.index, self.visit.times) = self.timeline.locate(time);
    }

    fn leave_slice(&mut self) {
        let visit = std::mem::take(&mut self.visit);
        if let Some(slice) = self.timeline.slices.get_mut(visit.index) {
            slice.ended += visit.ended;
            slice.bytes = slice.bytes.saturating_add(visit.bytes);
            slice.depth += visit.area as f64;
            slice.busy += float(visit.busy);
        }
    }

    #[inline]
    pub fn ended(&mut self, time: u64, bytes: u64) {
        let visit = self.at(time);
        visit.ended += 1;
        visit.bytes = visit.bytes.saturating_add(bytes);
    }

    /// Calls `add` in each slice that overlaps the two times, with the length of the overlap.
    fn spread(&mut self, from: u64, to: u64, add: impl Fn(&mut Self, u64)) {
        let mut time = from.max(self.timeline.start_ns);
        while time < to && self.at(time).index < self.timeline.slices.len() {
            let end = self.visit.times.end;
            add(self, end.min(to) - time);
            time = end;
        }
    }

    #[inline]
    pub fn in_flight(&mut self, from: u64, to: u64, depth: usize) {
        let add = |own: &mut Self, length: u64| {
            own.visit.area += u128::from(length) * depth as u128;
            own.visit.busy += length;
        };
        if self.visit.times.start <= from && to <= self.visit.times.end {
            add(self, to - from);
        } else {
            std::hint::cold_path();
            self.spread(from, to, add);
        }
    }

    pub fn cpu_used(&mut self, from: u64, to: u64, used_ns: u64) {
        let rate = used_ns as f64 / to.saturating_sub(from).max(1) as f64;
        self.spread(from, to, |own, length| {
            *own.timeline.slices[own.visit.index].cpu.get_or_insert(0.0) += float(length) * rate;
        });
    }
}
