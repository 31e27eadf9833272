//! Finds the greatest multiple of a trace's load that keeps a limit on response time.

mod answer;
mod points;

use std::path::Path;
use std::time::Duration;

use iotape_replay::{Clients, Mechanism, Options, Pace, Replayer};
use iotape_traces::stats::{Analysis, Distribution};
use iotape_traces::{Note, NoteKind};

use self::answer::Answer;
pub use self::answer::Outcome;
pub use self::points::{Limit, Point};
use self::points::{bracket, is_falling};
use super::experiment::{IOPS, QUERY_RATE};
use super::runner::Runner;
use super::{Candidate, HeadroomFlaw, Result, Watcher, replay_into};

const LIGHTEST: f64 = 1.0 / 16.0;
const HEAVIEST: f64 = 65_536.0;
/// The search ends when a load that keeps the limit and one that breaks it are this close.
const PRECISION: f64 = 1.05;
/// A lighter load is not tried if one run of it would take longer than this.
const LONGEST_RUN: Duration = Duration::from_secs(600);

/// What to search for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Headroom {
    /// The limit on the 99th percentile of response.
    pub p99: Duration,
    /// Whether that is on a server's queries, and not on its requests.
    pub is_of_queries: bool,
    /// How to replay. The search sets the pace, and the speed or the clients' load.
    pub options: Options,
    /// How often to run a load near the limit. The median run decides.
    pub runs: u32,
    /// Whether to run the tracer beside each replay.
    pub observe: bool,
}

struct Search<'a> {
    headroom: &'a Headroom,
    runner: Runner<'a>,
    replayer: &'a mut Replayer,
    /// The lightest first.
    points: Vec<Point>,
}

/// To three significant digits, so that a user can repeat it.
fn rounded(factor: f64) -> f64 {
    format!("{factor:.2e}").parse().unwrap_or(factor)
}

impl Headroom {
    /// Three runs of each load that needs them.
    pub fn new(p99: Duration) -> Self {
        Self { p99, is_of_queries: false, options: Options::default(), runs: 3, observe: false }
    }

    /// The same for a limit on the queries' latency.
    pub fn of_queries(p99: Duration) -> Self {
        Self { is_of_queries: true, ..Self::new(p99) }
    }

    /// The times that the limit is on.
    fn times<'a>(&self, run: &'a Analysis) -> Option<&'a Distribution> {
        if self.is_of_queries {
            run.queries.as_ref().map(|own| &own.latency)
        } else {
            Some(&run.response)
        }
    }

    /// Each client has one query under way at most, so no latency shows that a server has fallen behind.
    fn p99_of(&self, run: &Analysis) -> u64 {
        match run.keeps_up() {
            Some(false) => u64::MAX,
            _ => self.times(run).and_then(|times| times.quantile(0.99)).unwrap_or(u64::MAX),
        }
    }

    fn median_run<'a>(&self, candidate: &'a Candidate) -> &'a Analysis {
        let mut runs = Vec::from_iter(&candidate.runs);
        runs.sort_by_key(|run| self.p99_of(run));
        runs[runs.len() / 2]
    }

    fn options_at(&self, factor: f64) -> Options {
        let mut options = self.options.clone();
        if self.is_of_queries {
            options.pace = Pace::Causal;
            options.clients = Clients::Paced;
            options.load = factor;
        } else {
            options.pace = Pace::Recorded;
            options.speed = factor;
        }
        // The same part of the trace is left out at every load.
        options.warmup = options.warmup.div_f64(factor);
        options
    }

    fn limit_ns(&self) -> u64 {
        self.p99.as_nanos().min(u64::MAX.into()) as u64
    }

    fn check(&self, replayer: &Replayer) -> Result<(), HeadroomFlaw> {
        let Options { pace, speed, load, clients, .. } = self.options;
        let is_as_recorded = speed == 1.0 && load == 1.0;
        let is_causal = matches!(pace, Pace::Auto | Pace::Causal) && clients != Clients::Waiting;
        let is_open_loop = matches!(pace, Pace::Auto | Pace::Recorded) && is_as_recorded;
        if self.is_of_queries && !(is_causal && is_as_recorded) {
            Err(HeadroomFlaw::QueriesNotCausal)
        } else if !self.is_of_queries && !is_open_loop {
            Err(HeadroomFlaw::PaceOrSpeed)
        } else if self.options.soak {
            Err(HeadroomFlaw::Soaker)
        } else if self.p99.is_zero() {
            Err(HeadroomFlaw::ZeroLimit)
        } else if replayer.trace().header().untimed || replayer.recorded_span().is_zero() {
            Err(HeadroomFlaw::Untimed)
        } else {
            Ok(())
        }
    }

    /// Runs the search, with its traces under `out`.
    pub fn run(&self, replayer: &mut Replayer, out: &Path, watcher: &Watcher) -> Result<Outcome> {
        self.check(replayer)?;
        replayer.check(&self.options_at(1.0))?;
        replayer.stop_on(watcher.stop.clone());
        let total = 4 + 5 * u64::from(self.runs);
        let runner =
            Runner { observe: self.observe, total, ..Runner::new(out, self.runs, watcher) };
        let mut search = Search { headroom: self, runner, replayer, points: Vec::new() };
        search.close_in()?;
        let limit = search.limit()?;
        let Search { points, runner, replayer, .. } = search;
        let experiment = runner.finish()?;
        let tenants = replayer.trace().header().notes.iter().filter_map(|note| match note.kind {
            Some(NoteKind::Tenants { copies }) => Some(copies),
            _ => None,
        });
        let tenants = tenants.fold(1, u32::saturating_mul);
        let queries = replayer.profile().queries.map(|queries| queries.count);
        let answer = Answer {
            points,
            limit,
            limit_ns: self.limit_ns(),
            is_of_queries: self.is_of_queries,
            requests: replayer.requests(),
            queries,
            tenants,
        };
        Ok(answer.present(experiment))
    }
}

impl Search<'_> {
    /// Whether a load keeps the limit. One run is enough where it lies far from that.
    fn attempt(&mut self, factor: f64) -> Result<bool> {
        let place = self.runner.enter(&format!("{factor}×"));
        let options = self.headroom.options_at(factor);
        let limit = self.headroom.limit_ns();
        let p99 = |run: &Analysis| self.headroom.p99_of(run);
        for _ in 0..self.headroom.runs.max(1) {
            self.runner.replay(self.replayer, &options, place)?;
            let runs = &self.runner.experiment.candidates[place].runs;
            if let Some(failed) =
                runs.iter().find(|run| run.caveats.spoiled_requests() > run.totals.requests / 100)
            {
                return Err(HeadroomFlaw::Spoiled(failed.caveats.spoiled_requests()).into());
            }
            // A busy machine only ever adds time, so a failure is confirmed and an easy success is not.
            if runs.iter().all(|run| p99(run) <= limit / 2)
                || runs.len() > 1 && runs.iter().all(|run| p99(run) / 3 > limit)
            {
                break;
            }
        }
        let candidate = &self.runner.experiment.candidates[place];
        let run = self.headroom.median_run(candidate);
        let times = self
            .headroom
            .times(run)
            .and_then(Distribution::percentiles)
            .ok_or(HeadroomFlaw::AllWarmup)?;
        self.points.push(Point {
            factor,
            iops: candidate.median(IOPS),
            query_rate: candidate.spread(QUERY_RATE).map(|rates| rates.middle),
            p50_ns: times.p50,
            p99_ns: times.p99,
            runs: candidate.runs.len(),
            runs_within: candidate.runs.iter().filter(|run| p99(run) <= limit).count(),
            within: p99(run) <= limit,
            behind: run.backlog().is_some() || run.keeps_up() == Some(false),
            mean_ns: times.mean as f64,
            place,
        });
        self.points.sort_by(|a, b| a.factor.total_cmp(&b.factor));
        Ok(p99(run) <= limit)
    }

    fn close_in(&mut self) -> Result<()> {
        let span = self.replayer.recorded_span();
        let mut factor = 1.0;
        loop {
            self.attempt(factor)?;
            factor = match bracket(&self.points) {
                (Some(kept), Some(broken)) if broken.factor / kept.factor > PRECISION => {
                    rounded((kept.factor * broken.factor).sqrt())
                }
                (Some(kept), None) if kept.factor < HEAVIEST && !self.is_all_at_once(kept) => {
                    kept.factor * 2.0
                }
                (None, Some(broken)) if self.may_gain_from_less(broken, span) => {
                    broken.factor / 2.0
                }
                _ => return Ok(()),
            };
        }
    }

    /// Whether the whole trace is by now due within the limit, so that more speed would add no load.
    fn is_all_at_once(&self, point: &Point) -> bool {
        self.replayer.recorded_span().div_f64(point.factor) < self.headroom.p99
    }

    fn may_gain_from_less(&self, lightest: &Point, span: Duration) -> bool {
        is_falling(&self.points)
            && lightest.factor > LIGHTEST
            && span.div_f64(lightest.factor / 2.0) <= LONGEST_RUN
    }

    fn run_of(&self, point: &Point) -> &Analysis {
        self.headroom.median_run(&self.runner.experiment.candidates[point.place])
    }

    /// Why the first load that broke the limit did.
    fn limit(&mut self) -> Result<Option<Limit>> {
        let Some(broken) = bracket(&self.points).1.cloned() else { return Ok(None) };
        let limit = self.headroom.limit_ns();
        let run = self.run_of(&broken);
        if self.headroom.is_of_queries {
            // A recorded burst has some spent at every load.
            let is_short_of_cpu = |note: &Note| matches!(note.kind, Some(NoteKind::CpuSpent { spent_ns }) if spent_ns > run.duration_ns / 3);
            let is_cpu = run.caveats.notes.iter().any(is_short_of_cpu);
            return Ok(Some(if is_cpu { Limit::Cpu } else { Limit::Storage }));
        }
        let latency = |run: &Analysis| run.totals.percentiles().map_or(0, |times| times.p99);
        if latency(run) > limit / 2 && self.headroom.options.mechanism != Mechanism::Null {
            return Ok(Some(Limit::Storage));
        }
        // The requests were quick enough once they were sent, so they were sent late.
        let cpus = run.by_thread.len().min(run.header.host.cpus.unwrap_or(1) as usize).max(1);
        let working = run.cpu.as_ref().map_or(0, |cost| cost.working_ns());
        let is_busy = working as f64 > 0.6 * run.duration_ns as f64 * cpus as f64;
        let mut idle = self.headroom.options_at(broken.factor);
        idle.mechanism = Mechanism::Null;
        let without_io = Analysis::of(&replay_into(self.replayer, &idle, None, None)?.1)?;
        self.runner.watcher.check()?;
        let is_replayer = is_busy
            || self.headroom.p99_of(&without_io) > limit / 2
            || self.headroom.options.mechanism == Mechanism::Null;
        Ok(Some(if is_replayer { Limit::Replayer } else { Limit::Threads }))
    }
}
