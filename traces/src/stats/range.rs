//! How far a prediction may be out. `docs/benchmarks.md` has how often the truth lay within it.

use super::{Analysis, Queries};
use crate::{NoteKind, Recorded, RecordedQueries};

/// What is allowed for the rules themselves, as factors: on the length of a run whose clients set it, of
/// one thread's, and of several threads'; and on the queries' p99.
const PACED: f64 = 1.02;
const ONE_THREAD: f64 = 1.06;
const SEVERAL_THREADS: f64 = 1.12;
const P99_BELOW: f64 = 1.08;
/// More, and a time besides, since clients also wait for the network and for their own CPUs.
const P99_ABOVE: f64 = 1.2;
const CLIENT_NS: f64 = 200_000.0;
/// A tail lingers if it is this many times what the p50's fall would make it.
const LINGERING: f64 = 1.5;
/// For each thing that the trace lacks.
const LACK: f64 = 1.25;

/// For what a model leaves out of a real kernel and disk.
const MODEL: f64 = 1.04;
/// The most that a gap between a model's counts and the disk's can stand for.
const WIDEST_GAP: f64 = 2.0;

/// The least and the most.
pub type Range = [f64; 2];

fn around([low, high]: Range, factor: f64) -> Range {
    [low / factor, high * factor]
}

fn including([low, high]: Range, other: f64) -> Range {
    [low.min(other), high.max(other)]
}

/// What a replay's figures are set beside.
pub struct Basis<'a> {
    pub analysis: &'a Analysis,
    pub recorded: &'a Recorded,
    pub lacks: usize,
    /// Whether its clients were paced, and it kept up with them.
    pub keeps_pace: bool,
}

impl Basis<'_> {
    fn allowance(&self, usual: f64) -> f64 {
        usual * LACK.powi(self.lacks as i32)
    }

    /// Allows for a model: for its guesses, whose `bounds` these are, and for work that it has missed or made up.
    fn with_model(&self, range: Range, figure: f64, bounds: Option<Range>) -> Range {
        if self.analysis.header.model.is_none() {
            return range;
        }
        let [least, most] =
            bounds.map_or([figure; 2], |ends| ends.into_iter().fold([figure; 2], including));
        let [low, high] = around([range[0] * least / figure, range[1] * most / figure], MODEL);
        let gap = self.notes().find_map(|kind| match *kind {
            NoteKind::CountsDiffer { modelled, counted, .. } => {
                Some(counted as f64 / modelled.max(1) as f64)
            }
            _ => None,
        });
        let gap = gap.unwrap_or(1.0).clamp(1.0 / WIDEST_GAP, WIDEST_GAP);
        [low * gap.min(1.0), high * gap.max(1.0)]
    }

    fn notes(&self) -> impl Iterator<Item = &NoteKind> {
        self.analysis.caveats.notes.iter().filter_map(|note| note.kind.as_ref())
    }

    /// The run's length over the recording's, had its clients been of the other kind.
    fn under_other_reading(&self) -> Option<f64> {
        self.notes().find(|kind| matches!(kind, NoteKind::ClientsGuessed { .. }))?;
        let RecordedQueries { mean_ns, pause_ns, .. } = self.recorded.queries?;
        let mean_here = self.analysis.queries.as_ref()?.latency.mean()?;
        let cycle = (mean_ns as f64 + pause_ns as f64).max(1.0);
        Some(match self.analysis.header.replay.as_ref()?.has_paced_clients() {
            true => (mean_here + pause_ns as f64) / cycle,
            false => (mean_here / cycle).max(1.0),
        })
    }

    pub fn of_ratio(&self, ratio: f64) -> Range {
        let usual = match self.recorded.threads {
            _ if self.keeps_pace => PACED,
            1 if self.recorded.queries.is_none() => ONE_THREAD,
            _ => SEVERAL_THREADS,
        };
        let range = including([ratio; 2], self.under_other_reading().unwrap_or(ratio));
        let range = around(range, self.allowance(usual));
        if self.keeps_pace {
            return range;
        }
        let bounds = self.analysis.header.model.as_ref().and_then(|own| own.duration_bounds_ns);
        let as_ratio = |length: u64| length as f64 / self.recorded.duration_ns as f64;
        self.with_model(range, ratio.max(f64::MIN_POSITIVE), bounds.map(|ends| ends.map(as_ratio)))
    }

    /// On a quicker disk: the p99, had it fallen as the p50 has. A recorded stall that the graph does not
    /// explain is replayed at its old length, and may be gone here.
    fn p99_in_step(&self, queries: &Queries) -> Option<f64> {
        let before = self.recorded.queries?;
        let change = queries.latency.quantile(0.5)? as f64 / before.p50_ns.max(1) as f64;
        (change < 1.0 / P99_BELOW).then_some(before.p99_ns as f64 * change)
    }

    pub fn of_p99(&self, queries: &Queries) -> Option<Range> {
        let at = |share: f64| Some(queries.latency.quantile(share)? as f64);
        let p99 = at(0.99)?;
        let mut low = p99 / self.allowance(P99_BELOW);
        let mut high = p99 * self.allowance(P99_ABOVE) + CLIENT_NS;
        // Another run's hundredth slowest would be one of these.
        let spread = (0.99 * 0.01 / queries.count() as f64).sqrt();
        low = low.min(at(0.99 - spread)?);
        high = high.max(at(0.99 + spread)?);
        if let Some(in_step) = self.p99_in_step(queries).filter(|own| own * LINGERING < p99) {
            low = low.min(in_step / P99_BELOW);
        }
        for kind in self.notes() {
            match kind {
                NoteKind::GroupsGuessed { further_ns } => high += *further_ns as f64,
                NoteKind::ClientsGuessed { .. } => [low, high] = around([low, high], LACK),
                _ => {}
            }
        }
        let bounds = self.analysis.header.model.as_ref().and_then(|own| own.query_p99_bounds_ns);
        Some(self.with_model(
            [low, high],
            p99.max(1.0),
            bounds.map(|ends| ends.map(|end| end as f64)),
        ))
    }
}
