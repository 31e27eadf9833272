//! Weighs a tie against the signs that the capture lost events.
//!
//! A tie that nothing contradicts is still wrong if the request's completion was lost, and so was
//! the start of a later one at the same place. Near a loss, a tie is kept only if that is unlikely.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::rows::{HELD, Matched, Silence, Tie};
use super::stretches::Place;
use crate::{FileId, Op, Request};

/// How many requests around a flight are searched for a completion that fits none.
const NEIGHBOURS: u64 = 128;
/// What is this many times as long as another is far longer.
pub const FAR: u64 = 16;
/// Stands in for the usual latency until there has been one.
const SLOW_DISK_NS: u64 = 50_000_000;
/// Fewer of one operation's than this may all be wrong, so the device's others have a say.
const FEW_LATENCIES: u64 = 8;
const MOST_EARLY: usize = 16;
/// The greatest estimated chance that a latency which is given is wrong.
const MOST_RISK: f64 = 2e-5;

/// Sorted ranges, none touching another.
#[derive(Default)]
struct Spans(VecDeque<(u64, u64)>);

impl Spans {
    /// Adds one that ends no earlier than the others.
    fn add(&mut self, mut from: u64, to: u64) {
        while let Some(touched) = self.0.pop_back_if(|last| last.1 >= from) {
            from = from.min(touched.0);
        }
        self.0.push_back((from, to));
        if self.0.len() > 4 * HELD
            && let Some(oldest) = self.0.pop_front()
        {
            self.0[0].0 = oldest.0;
        }
    }

    fn reach_into(&self, from: u64, to: u64) -> bool {
        self.0.get(self.0.partition_point(|span| span.1 < from)).is_some_and(|span| span.0 <= to)
    }
}

/// Counts of times, by their powers of two.
#[derive(Default)]
struct Octaves {
    counts: Vec<u64>,
    total: u64,
}

fn octave(time: u64) -> usize {
    time.max(1).ilog2() as usize
}

impl Octaves {
    fn add(&mut self, time: u64) {
        self.counts.resize(self.counts.len().max(octave(time) + 1), 0);
        self.counts[octave(time)] += 1;
        self.total += 1;
    }

    fn up_to(&self, time: u64) -> u64 {
        self.counts.iter().take(octave(time) + 1).sum()
    }

    /// Zero if there are none.
    fn median(&self) -> u64 {
        let mut below = 0;
        let is_half = |count: &u64| {
            below += count;
            2 * below >= self.total
        };
        self.counts.iter().position(is_half).map_or(0, |octave| (3 << octave) / 2)
    }
}

/// One operation on one device.
#[derive(Default)]
struct Lane {
    requests: u64,
    /// Completions that fit no request.
    strays: u64,
    latencies: Octaves,
    /// How many of those had a loss during them.
    across_losses: u64,
    /// The times between two requests at one place.
    reuses: Octaves,
}

#[derive(Default)]
struct Device {
    /// The rows at which events failed to pair.
    losses: BTreeSet<u64>,
    /// Those so near the start that they show nothing by themselves.
    early: Vec<u64>,
    has_requests: bool,
    first_event: Option<u64>,
    last_completion: u64,
    starts_since_completion: u64,
    latencies: Octaves,
    silence: Option<Rc<Silence>>,
}

#[derive(Default)]
pub struct Evidence {
    pub lacks_cpu: bool,
    /// Completions that fit no request, but for those of requests from before the capture.
    pub strays: u64,
    /// The times in which events are known to be missing.
    gaps: Spans,
    lanes: FxHashMap<(FileId, Op), Lane>,
    devices: FxHashMap<FileId, Device>,
}

impl Evidence {
    fn lane(&mut self, place: Place) -> &mut Lane {
        self.lanes.entry((place.file, place.op)).or_default()
    }

    pub fn usual_latency(&mut self, place: Place) -> u64 {
        self.lane(place).latencies.median()
    }

    pub fn gap(&mut self, from: u64, to: u64) {
        // The events on either side are there.
        self.gaps.add(from.saturating_add(1).min(to), to.saturating_sub(1).max(from));
    }

    pub fn request(&mut self, place: Place, now: u64) {
        self.lane(place).requests += 1;
        let device = self.devices.entry(place.file).or_default();
        device.first_event.get_or_insert(now);
        device.has_requests = true;
        device.starts_since_completion += 1;
    }

    pub fn reuse(&mut self, place: Place, after_ns: u64) {
        self.lane(place).reuses.add(after_ns);
    }

    /// The request of this row, or one beside it, lost an event.
    pub fn loss_at(&mut self, place: Place, row: u64) {
        // Discards that are far apart may be merged, and then fit nothing.
        if place.op != Op::Discard {
            let Device { losses, early, .. } = self.devices.entry(place.file).or_default();
            losses.extend(early.drain(..).chain([row]));
            while losses.len() > 4 * HELD {
                losses.pop_first();
            }
        }
    }

    pub fn no_loss_at(&mut self, file: FileId, row: u64) {
        self.devices.entry(file).or_default().losses.remove(&row);
    }

    pub fn has_requests(&self, file: FileId) -> bool {
        self.devices.get(&file).is_some_and(|device| device.has_requests)
    }

    /// A request was seen that had not been seen to start. Returns whether that shows a loss: a
    /// capture begins with requests in flight, and a few of them may be slow.
    pub fn unheralded(&mut self, place: Place, now: u64, row: u64) -> bool {
        let usual = Some(self.usual_latency(place)).filter(|usual| *usual > 0);
        let usual = usual.unwrap_or(SLOW_DISK_NS);
        let device = self.devices.entry(place.file).or_default();
        let age = now - *device.first_event.get_or_insert(now);
        if age / 2 < usual || place.op == Op::Discard {
            return false;
        }
        let is_early = age < SLOW_DISK_NS || age / FAR < usual;
        if is_early && device.losses.is_empty() && device.early.len() < MOST_EARLY {
            device.early.push(row);
            return false;
        }
        self.loss_at(place, row);
        true
    }

    /// A completion fitted no request.
    pub fn stray(&mut self, place: Place, now: u64, row: u64) {
        self.strays += u64::from(self.unheralded(place, now, row));
        self.lane(place).strays += 1;
    }

    pub fn completion(&mut self, file: FileId, now: u64) {
        let device = self.devices.entry(file).or_default();
        let from = std::mem::replace(&mut device.last_completion, now);
        let starts = std::mem::take(&mut device.starts_since_completion);
        // A silence matters until as long again has passed, or a longer one has.
        let outlasts = |old: &Rc<Silence>| (now - from).max(now - old.to) > old.to - old.from;
        if device.silence.as_ref().is_none_or(outlasts) {
            device.silence =
                Some(Rc::new(Silence { from, to: now, starts, waiters: Cell::new(0) }));
        }
    }

    /// Whether events were lost between two moments, each a time and a row count.
    fn has_loss_in(&self, file: FileId, (from, first): (u64, u64), (to, last): (u64, u64)) -> bool {
        self.lacks_cpu
            || self.gaps.reach_into(from, to)
            || self.has_loss_at(file, (first + 1).min(last)..=last)
    }

    fn has_loss_at(&self, file: FileId, rows: RangeInclusive<u64>) -> bool {
        self.devices.get(&file).is_some_and(|device| device.losses.range(rows).next().is_some())
    }

    /// Counts a latency, and returns the silence that most of it was spent in.
    pub fn flight(
        &mut self,
        place: Place,
        start: (u64, u64),
        end: (u64, u64),
        is_alone: bool,
    ) -> Option<Rc<Silence>> {
        let (from, to) = (start.0, end.0);
        self.lane(place).across_losses += u64::from(self.has_loss_in(place.file, start, end));
        self.lane(place).latencies.add(to - from);
        let device = self.devices.get_mut(&place.file)?;
        device.latencies.add(to - from);
        let silence = device.silence.as_ref()?;
        let shared = silence.to.saturating_sub(silence.from.max(from));
        (shared > (to - from).max(silence.to - silence.from) / 2).then(|| {
            silence.waiters.update(|waiters| waiters + u64::from(is_alone));
            silence.clone()
        })
    }

    /// Whether its device went on completing others long after a request should have ended.
    pub fn is_overdue(&self, request: &Request) -> bool {
        let usual = self.lanes[&(request.file, request.op)].latencies.median();
        let waited = self.devices[&request.file].last_completion.saturating_sub(request.submit);
        usual > 0 && waited / FAR > usual
    }

    pub fn supports(&self, row: &Matched, tie: &Tie) -> bool {
        let request = &row.request;
        let own = ((request.submit, tie.rows.0), (tie.complete, tie.rows.1));
        // One lost completion shifts every tie among rivals, until a lost start hides it.
        let all = row.rivals.as_ref().map_or(own, |rivals| (rivals.from, rivals.to.get()));
        let ((from, first), (to, last)) = (own.0.min(all.0), own.1.max(all.1));
        let margin = NEIGHBOURS.saturating_sub(last - first) / 2;
        let is_during_loss = self.has_loss_in(request.file, (from, first), (to, last));
        let around = first.saturating_sub(margin)..=last + margin;
        if !is_during_loss && !self.has_loss_at(request.file, around) {
            return true;
        }

        let lane = &self.lanes[&(request.file, request.op)];
        let (latency, mut usual) = (tie.complete - request.submit, lane.latencies.median());
        if lane.latencies.total < FEW_LATENCIES {
            usual = usual.min(self.devices[&request.file].latencies.median());
        }
        let is_busy_place = row.reused_ns / FAR < latency.max(usual);
        let stall = tie.silence.as_ref().filter(|silence| silence.is_stall());
        let unexplained =
            latency - stall.map_or(0, |stall| stall.to - stall.from.max(request.submit));
        let is_outlier = is_during_loss && unexplained / FAR > usual;

        let share = |count: u64, of: u64| count as f64 / of.max(count).max(1) as f64;
        let unanswered = lane.requests.saturating_sub(lane.latencies.total);
        // Losses come in bursts, so a tie across one is weighed only with the others that met one.
        // If it is wrong, it hides one more lost end and one more lost start.
        let (peers, hidden) = match is_during_loss && stall.is_none() {
            true => (unanswered + lane.across_losses, 1),
            false => (lane.requests, 0),
        };
        let reuses = lane.reuses.up_to(unexplained.max(usual).saturating_mul(2));
        let risk = share(reuses, lane.requests)
            * share(unanswered + hidden, peers)
            * share(lane.strays + hidden, peers);
        !is_busy_place && !is_outlier && risk <= MOST_RISK
    }
}
