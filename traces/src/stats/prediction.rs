//! A causal replay beside the recording that it came from.

use serde::Serialize;

use super::episodes::NOTABLE_NS;
use super::range::Basis;
use super::totals::CachedReads;
use super::{Analysis, Distribution, Queries};
use crate::graph::Profile;
use crate::{Note, NoteKind, Op, Recorded, RecordedOp, RecordedQueries, Request, text};

/// Gathers what a replay will be set beside, from the requests that it is to make.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    first_submit: Option<u64>,
    last_end: u64,
    by_op: Vec<Distribution>,
    cached_reads: CachedReads,
}

impl Survey {
    /// Takes the next request or stand-in.
    #[inline]
    pub fn add(&mut self, request: &Request) {
        self.first_submit.get_or_insert(request.submit);
        self.last_end = self.last_end.max(request.end().unwrap_or(request.submit));
        if !request.counts() {
            return;
        }
        self.cached_reads.add(request);
        if let Some(latency) = request.latency() {
            self.by_op.resize_with(Op::ALL.len(), Distribution::default);
            self.by_op[request.op as usize].record(latency);
        }
    }

    /// A request with no end adds nothing to the length, since a replay will finish it.
    pub fn finish(&self, profile: &Profile, threads: u64) -> Recorded {
        let by_op = Op::ALL.iter().zip(&self.by_op).filter_map(|(&op, latency)| {
            let usual = latency.percentiles()?;
            Some(RecordedOp { op, requests: latency.count(), p50_ns: usual.p50, p99_ns: usual.p99 })
        });
        let (first_read, last_answer) = profile.served_ns.unwrap_or((u64::MAX, 0));
        let began = self.first_submit.unwrap_or(0).min(first_read);
        Recorded {
            duration_ns: self.last_end.max(last_answer) - began,
            queries: profile.queries,
            threads,
            cache_hit_share: self.cached_reads.hit_share(),
            by_op: by_op.collect(),
        }
    }
}

/// What a causal replay says of the application.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The replay's length over the recording's.
    pub ratio: f64,
    /// The least that it is likely to be for the application itself.
    pub ratio_low: f64,
    /// The most.
    pub ratio_high: f64,
    /// For a server that keeps up: the least that its queries' p99 is likely to be.
    pub query_p99_low_ns: Option<u64>,
    /// The most.
    pub query_p99_high_ns: Option<u64>,
    /// If its clients are paced: whether it answers them as fast as they ask.
    pub keeps_up: Option<bool>,
    /// The answer, in a sentence.
    pub text: String,
    /// What the trace lacks that a prediction needs.
    pub lacks: Vec<String>,
}

impl Note {
    /// Why a run that has this note predicts nothing, if that is so.
    pub fn why_no_prediction(&self) -> Option<String> {
        let fell_short = |how: &str| {
            let requests = text::plural(self.count.unwrap_or(0), "request");
            format!("{requests} {how}, so this run did less than the recorded work")
        };
        Some(match self.kind.as_ref()? {
                NoteKind::NewErrors => fell_short("failed that had not in the trace"),
                NoteKind::NewShortTransfers => fell_short("moved fewer bytes than in the trace"),
                NoteKind::OwnCache { filesystem } => format!(
                    "the cache of {} may have served reads that the disk had to; replay on another file system",
                    text::printable(filesystem)
                ),
                NoteKind::Pipelined => {
                    "most connections do not take turns, as under pipelining or HTTP/2, so it is not known when their clients would ask; if they are a benchmark's, say that the clients are waiting".into()
                }
                NoteKind::QueriesDropped => {
                    "its clients are paced, and their queries were lost as the trace was copied, converted or filtered by process; replay it whole".into()
                }
                NoteKind::CacheTooScattered => {
                    "the page cache could not be filled as recorded; replay a shorter stretch".into()
                }
                NoteKind::CrowdedThreads { .. } => {
                    "threads that ran together had to take turns; replay fewer of them".into()
                }
                _ => return None,
            })
    }
}

impl Analysis {
    /// Only a whole causal replay at the recorded speed makes one, and only if it did the recorded work.
    pub fn prediction(&self) -> Option<Prediction> {
        if self.why_no_prediction().is_some() { None } else { self.unchecked_prediction() }
    }

    /// Why a run that was meant to predict does not.
    pub fn why_no_prediction(&self) -> Option<String> {
        self.unchecked_prediction()?;
        self.caveats.notes.iter().find_map(Note::why_no_prediction)
    }

    fn unchecked_prediction(&self) -> Option<Prediction> {
        let replay = self.header.replay.as_ref()?;
        let recorded = self.header.recorded.as_ref()?;
        let is_whole = self.zoom_ns.is_none()
            && replay.warmup_ns == 0
            && !self.caveats.interrupted
            && !self.caveats.truncated
            && self.caveats.damaged_chunks == 0;
        let is_faithful =
            replay.pace == "causal" && replay.speed == 1.0 && replay.mechanism != "null";
        if !is_whole || !is_faithful || recorded.duration_ns == 0 || recorded.by_op.is_empty() {
            return None;
        }
        let lacks = self.caveats.notes.iter().filter_map(|note| match &note.kind {
            Some(NoteKind::Lacking { lack }) => Some(lack.clone()),
            _ => None,
        });
        let lacks: Vec<_> = lacks.collect();
        let ratio = self.duration_ns as f64 / recorded.duration_ns as f64;
        let keeps_up = self.keeps_up();
        let basis = Basis {
            analysis: self,
            recorded,
            lacks: lacks.len(),
            keeps_pace: keeps_up == Some(true),
        };
        let [ratio_low, ratio_high] = basis.of_ratio(ratio);
        let roughly = if lacks.is_empty() { "" } else { "very roughly " };
        let here = if self.header.model.is_some() { "" } else { " here" };
        let length = format!(
            "this work would take {roughly}{} as long{here} ({} to {}): {} against the recorded {}",
            times(ratio),
            factor(ratio_low),
            factor(ratio_high),
            text::duration(self.duration_ns),
            text::duration(recorded.duration_ns)
        );
        let mut p99_range = None;
        let mut text = match self.queries.as_ref().zip(recorded.queries) {
            None => length,
            Some((here, before)) if keeps_up == Some(false) => format!(
                "the server could not keep up: it would answer {roughly}{} queries a second, of the {} that come",
                text::rate(here.rate()?),
                text::rate(self.load() * before.count as f64 * 1e9 / before.span_ns.max(1) as f64)
            ),
            Some((here, before)) => {
                let range = *p99_range.insert(basis.of_p99(here)?.map(|time| time as u64));
                let latency = latency_in_words(&before, here, range, roughly)?;
                match (keeps_up, self.load()) {
                    (None, _) => {
                        format!("{latency}; its clients wait for their answers, so {length}")
                    }
                    (_, 1.0) => format!("{latency}, at the same rate"),
                    (_, load) => format!("{latency}, at {load}× the rate"),
                }
            }
        };
        if let Some(model) = &self.header.model {
            text = format!("on {}, {text}", model.text());
        }
        for note in &self.caveats.notes {
            match note.kind {
                Some(NoteKind::Unmeasured { .. }) => text += "; the disk's latency is unmeasured",
                Some(
                    NoteKind::NotSustained { .. }
                    | NoteKind::CacheInApplication { .. }
                    | NoteKind::TooShortForMemory { .. },
                ) => {
                    text += &format!("; {note}");
                }
                _ => {}
            }
        }
        let steal_ns = self.cpu.as_ref().map_or(0, |cost| cost.steal_ns);
        if steal_ns > (self.duration_ns / 20).max(NOTABLE_NS) {
            text += &format!(
                ", but the hypervisor took {} of CPU meanwhile, so run it again",
                text::duration(steal_ns)
            );
        }
        let [query_p99_low_ns, query_p99_high_ns] =
            p99_range.map_or([None; 2], |ends| ends.map(Some));
        Some(Prediction {
            ratio,
            ratio_low,
            ratio_high,
            query_p99_low_ns,
            query_p99_high_ns,
            keeps_up,
            text,
            lacks,
        })
    }

    fn load(&self) -> f64 {
        self.header.replay.as_ref().and_then(|replay| replay.load).unwrap_or(1.0)
    }

    /// For a replay with paced clients: whether their queries were over about when they were due to be.
    pub fn keeps_up(&self) -> Option<bool> {
        let replay = self.header.replay.as_ref().filter(|replay| replay.has_paced_clients())?;
        let recorded = self.header.recorded.as_ref()?.queries?;
        let here = self.queries.as_ref()?;
        let p50_ns = here.latency.quantile(0.5)?;
        Some(recorded.are_kept_up_with(self.load(), replay.warmup_ns, here.span_ns, p50_ns))
    }

    /// A table, with its heading, of this replay's length and latencies beside the recording's.
    pub fn beside_recorded(&self) -> Vec<Vec<String>> {
        let row = |what: String, before: u64, here: u64| {
            let ratio = times(here as f64 / before.max(1) as f64);
            vec![what, text::duration(before), text::duration(here), ratio]
        };
        let here = if self.header.model.is_some() { "modelled" } else { "here" };
        let mut table = vec![["", "recorded", here, "ratio"].map(String::from).into()];
        let Some(recorded) = &self.header.recorded else { return table };
        table.push(row("length".into(), recorded.duration_ns, self.duration_ns));
        let queries = self.queries.as_ref().and_then(|queries| queries.latency.percentiles());
        if let Some((before, here)) = recorded.queries.zip(queries) {
            table.push(row("query p50".into(), before.p50_ns, here.p50));
            table.push(row("query p99".into(), before.p99_ns, here.p99));
        }
        for before in &recorded.by_op {
            let own = self.by_op.iter().find(|(op, _)| *op == before.op);
            if let Some(here) = own.and_then(|(_, totals)| totals.percentiles()) {
                table.push(row(format!("{} p50", before.op), before.p50_ns, here.p50));
                table.push(row(format!("{} p99", before.op), before.p99_ns, here.p99));
            }
        }
        table
    }
}

fn latency_in_words(
    before: &RecordedQueries,
    here: &Queries,
    range: [u64; 2],
    roughly: &str,
) -> Option<String> {
    let usual = here.latency.percentiles()?;
    let [was, is, low, high] = [before.p99_ns, usual.p99, range[0], range[1]].map(text::duration);
    let [was_usually, is_usually] = [before.p50_ns, usual.p50].map(text::duration);
    Some(format!(
        "queries' p99 would go from {was} to {roughly}{is} ({low} to {high}), and their p50 from {was_usually} to {is_usually}"
    ))
}

fn factor(ratio: f64) -> String {
    if (0.1..10.0).contains(&ratio) { format!("{ratio:.2}") } else { text::number(ratio) }
}

fn times(ratio: f64) -> String {
    factor(ratio) + "×"
}
