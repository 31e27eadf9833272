//! The part of the pass that finds a server's queries, and their latency.

use std::ops::Range;

use serde::Serialize;

use super::query_time::{Paths, QueryTime};
use super::scope::Scope;
use super::{Band, Distribution, ReasonShare, Timeline};
use crate::graph::queries::{Conversations, Meaning, Query, are_a_service};
use crate::reader::Rows;
use crate::{Flags, Header, Op, text};

/// The queries that a trace's processes answered.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Queries {
    /// From each one's arrival to its answer's last send.
    pub latency: Distribution,
    /// From the first one's read to the last answer.
    pub span_ns: u64,
    /// What their time went to, if the trace has wake-ups.
    pub time: Option<QueryTime>,
    /// The kernel's reasons for the long waits that they hung on, the largest first.
    pub reasons: Vec<ReasonShare>,
}

impl Queries {
    /// How many there were.
    pub fn count(&self) -> u64 {
        self.latency.count()
    }

    /// How many a second, if they took any time.
    pub fn rate(&self) -> Option<f64> {
        (self.span_ns > 0).then(|| self.count() as f64 * 1e9 / self.span_ns as f64)
    }

    /// Whether serving them is the application's work. A metrics endpoint's are too few, and make no I/O.
    pub fn are_its_work(&self) -> bool {
        // A replay has no others.
        let io_share = self.time.map_or(1.0, |time| time.reads + time.writes + time.commit);
        are_a_service(self.count(), self.span_ns, io_share >= 0.25)
    }

    /// Their count and latency, in a sentence.
    pub fn text(&self) -> String {
        let noun = if self.count() == 1 { "query" } else { "queries" };
        let mut sentence = format!("{} {noun}", text::count(self.count()));
        sentence.extend(self.rate().map(|rate| format!(", {} a second", text::rate(rate))));
        if let Some(usual) = self.latency.percentiles() {
            let [p50, p99, max] = [usual.p50, usual.p99, usual.max].map(text::duration);
            sentence += &format!(": p50 {p50}, p99 {p99}, max {max}");
        }
        sentence
    }
}

/// The waits for the disk that were in no request, as in `stat` or `close`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OtherWaits {
    /// How many there were.
    pub count: u64,
    /// How many of those were for a read.
    pub reads: u64,
    /// Their time, added up.
    pub time_ns: u64,
}

impl OtherWaits {
    /// A sentence, if there were any.
    pub fn text(&self) -> Option<String> {
        (self.count > 0).then(|| {
            format!(
                "{} for the disk in other calls, such as stat or close, took {}",
                text::plural(self.count, "wait"),
                text::duration(self.time_ns)
            )
        })
    }
}

/// What the pass found.
#[derive(Default)]
pub(super) struct Served {
    pub queries: Option<Queries>,
    /// Those that did not take their turn.
    pub overlapped: u64,
    pub last_answer: u64,
    pub last_wait: u64,
    pub other_waits: OtherWaits,
    /// By slice.
    pub bands: Vec<Band>,
}

pub(super) struct Builder {
    conversations: Conversations,
    paths: Option<Paths>,
    tally: Tally,
}

struct Tally {
    window: Range<u64>,
    timeline: Timeline,
    latency: Distribution,
    first_read: u64,
    served: Served,
}

impl Tally {
    fn add(&mut self, query: &Query) {
        let (Some(answered), Some(latency)) = (query.answered, query.latency()) else { return };
        if !self.window.contains(&query.read) {
            return;
        }
        if query.overlaps {
            self.served.overlapped += 1;
            return;
        }
        self.first_read = self.first_read.min(query.read);
        self.served.last_answer = self.served.last_answer.max(answered);
        self.latency.record(latency);
        self.served.bands.resize(self.timeline.slices.len(), Band::default());
        if let Some(band) = self.served.bands.get_mut(self.timeline.locate(query.read).0) {
            band.add(latency);
        }
    }
}

impl Builder {
    pub fn new(header: &Header, scope: &Scope) -> Self {
        Self {
            conversations: Conversations::of(header),
            paths: header.has_wake_ups.then(|| Paths::new(header.has_reasons)),
            tally: Tally {
                window: scope.times.clone(),
                timeline: scope.timeline.clone(),
                latency: Distribution::default(),
                first_read: u64::MAX,
                served: Served::default(),
            },
        }
    }

    pub fn take(&mut self, rows: &Rows, scope: &Scope) {
        let events = &rows.events;
        if rows.requests().len() < events.requests.len() {
            let stand_ins =
                events.requests.iter().filter(|row| row.flags.contains(Flags::STAND_IN));
            for row in stand_ins.filter(|row| scope.counted.contains(&row.submit)) {
                let Served { other_waits: waits, last_wait, .. } = &mut self.tally.served;
                *last_wait = row.end().unwrap_or(row.submit).max(*last_wait);
                waits.count += 1;
                waits.reads += u64::from(row.op == Op::Read);
                waits.time_ns = waits.time_ns.saturating_add(row.latency().unwrap_or(0));
            }
        }
        let mut facts = self.paths.as_mut().and_then(|paths| paths.follow(events));
        for turn in &events.turns {
            let (meaning, over) = self.conversations.take(turn);
            if let Some(query) = over {
                self.tally.add(&query);
            }
            if let Meaning::Answers { query, before } = meaning
                && let Some(facts) = &mut facts
                && !query.overlaps
                && scope.times.contains(&query.read)
            {
                facts.trace_back(turn.thread, before.unwrap_or(query.arrived)..turn.time_ns);
            }
        }
        if let Some(facts) = &mut facts {
            facts.advance(u64::MAX);
        }
    }

    pub fn finish(mut self) -> Served {
        for query in self.conversations.finish() {
            self.tally.add(&query);
        }
        let Tally { latency, first_read, mut served, .. } = self.tally;
        if latency.count() == 0 || latency.count() < served.overlapped {
            let overlapped = served.overlapped + latency.count();
            return Served { overlapped, last_answer: 0, bands: Vec::new(), ..served };
        }
        for band in &mut served.bands {
            band.settle();
        }
        let reasons = self.paths.as_ref().map(Paths::reasons).unwrap_or_default();
        let time = self.paths.and_then(Paths::finish);
        served.queries =
            Some(Queries { latency, span_ns: served.last_answer - first_read, time, reasons });
        served
    }
}
