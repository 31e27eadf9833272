//! Replays one trace under many settings, and finds the best.

use std::path::Path;
use std::time::Duration;

use iotape_plot::{Panel, Unit};
use iotape_replay::{Mechanism, Options, Replayer, Setting};
use iotape_traces::Note;
use iotape_traces::compare::{self, Comparison, Run, Verdict};

use super::experiment::{CPU, IOPS, Measure, QUERY_P50, QUERY_P99, SWITCHES, pairs_among, rounds};
use super::grid::spell;
use super::runner::Runner;
use super::{Candidate, Error, Experiment, Result, Watcher};

/// p50, p99, and what an open loop is ranked by: p99 times the CPU that a request takes.
macro_rules! measures {
    ($name:literal, |$run:ident| $times:expr) => {
        [
            Measure {
                heading: concat!("p50 ", $name),
                unit: Unit::Time,
                read: |$run| Some($times?.p50 as f64),
            },
            Measure {
                heading: concat!("p99 ", $name),
                unit: Unit::Time,
                read: |$run| Some($times?.p99 as f64),
            },
            Measure {
                heading: "",
                unit: Unit::Count,
                read: |$run| Some($times?.p99 as f64 * (CPU.read)($run)?),
            },
        ]
    };
}

const LATENCY: [Measure; 3] = measures!("latency", |run| run.totals.percentiles());
const RESPONSE: [Measure; 3] =
    measures!("response", |run| run.response.percentiles().filter(|_| run.backlog().is_none()));

const RUN_TIME: Measure =
    Measure { heading: "run time", unit: Unit::Time, read: |run| Some(run.duration_ns as f64) };
/// A run time that is this many times the best is no tie, however few the runs.
const FAR_SLOWER: f64 = 1.5;
/// One that is within this many times may be worth its saving in CPU.
const NEARLY_AS_FAST: f64 = 1.1;

/// What to sweep over.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// Each setting's name and options.
    pub settings: Vec<(String, Options)>,
    /// How often to run each.
    pub runs: u32,
    /// Whether to run the tracer beside each replay.
    pub observe: bool,
    /// In place of `runs`: go on until each setting has a verdict against the first, for at most this long.
    pub budget: Option<Duration>,
    /// How those verdicts are reached.
    pub compare: compare::Options,
}

/// What a sweep found. Settings go by their names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its runs, its table and its picture.
    pub experiment: Experiment,
    /// Those that nothing beats on both CPU and p99, or in a closed loop CPU and run time. For a server with
    /// paced clients it is the queries' p99.
    pub frontier: Vec<String>,
    /// The best and those tied with it. None, if the settings reached too few requests.
    pub leaders: Vec<String>,
    /// With several places or a budget: each later candidate against the first.
    pub comparisons: Option<Vec<Comparison>>,
}

impl Outcome {
    /// A sole leader.
    pub fn recommended(&self) -> Option<&str> {
        match &self.leaders[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// The gravest of the comparisons'.
    pub fn verdict(&self) -> Option<Verdict> {
        Verdict::gravest(self.comparisons.iter().flatten().map(|own| own.verdict))
    }
}

impl Sweep {
    /// Three runs of each setting.
    pub fn new(settings: Vec<(String, Options)>) -> Self {
        Self {
            settings,
            runs: 3,
            observe: false,
            budget: None,
            compare: compare::Options::default(),
        }
    }

    /// Runs the sweep in each place, such as on two disks, with its traces under `out`. The places'
    /// names are used only where there are several.
    pub fn run(
        &self,
        places: &mut [(String, &mut Replayer)],
        out: &Path,
        watcher: &Watcher,
    ) -> Result<Outcome> {
        let mut runner = Runner { observe: self.observe, ..Runner::new(out, self.runs, watcher) };
        let mut settings = Vec::new();
        let has_places = places.len() > 1;
        for (index, (place, replayer)) in places.iter_mut().enumerate() {
            let named = self.settings.iter().map(|(name, options)| match self.settings.len() {
                _ if !has_places => (name.clone(), options.clone()),
                1 => (place.clone(), options.clone()),
                _ => (format!("{place}: {name}"), options.clone()),
            });
            let admitted = runner.admit(replayer, named.collect())?;
            settings.extend(admitted.into_iter().map(|(name, options)| (name, options, index)));
        }
        if self.budget.is_some() && settings.len() == 1 {
            return Err(Error::NothingToCompare);
        }
        let mut replayers = Vec::from_iter(places.iter_mut().map(|place| &mut *place.1));
        let is_open = |so_far: &[Candidate]| self.judge(so_far).iter().any(Comparison::is_open);
        runner.take_turns(&mut replayers, &settings, self.budget, is_open)?;
        let mut experiment = runner.finish()?;
        let replayer = &*replayers[0];
        let runs = || experiment.candidates.iter().flat_map(|candidate| &candidate.runs);
        let is_open_loop = runs().all(|run| run.is_open_loop());
        let has_queries = runs().all(|run| run.queries.is_some());
        let are_paced = runs().all(|run| run.keeps_up().is_some());
        let [p50, p99, product] = if is_open_loop { RESPONSE } else { LATENCY };
        let [p50, p99] = if has_queries { [QUERY_P50, QUERY_P99] } else { [p50, p99] };
        let (time, score) = match (is_open_loop, are_paced) {
            (true, _) => (p99, product),
            (_, true) => (p99, p99),
            // In a closed loop a request that is held back holds up all that follow, and no latency shows it.
            _ => (RUN_TIME, RUN_TIME),
        };
        let is_by_run_time = !is_open_loop && !are_paced;
        let columns = [p50, p99, IOPS, CPU, SWITCHES];
        experiment
            .tabulate(&[&columns[..], is_by_run_time.then_some(RUN_TIME).as_slice()].concat());
        experiment.annotate();

        let mut field = Field { entrants: Vec::new(), replayer, is_open_loop, time, score };
        // `null` shows the replayer's own cost, and is nothing that an application could use.
        let all = experiment.candidates.iter().zip(&settings);
        let all = all.map(|(candidate, (_, options, place))| (candidate, options, *place));
        field.entrants.extend(all.filter(|entrant| entrant.1.mechanism != Mechanism::Null));
        // Requests that fail can be very quick.
        let errors = |candidate: &Candidate| {
            candidate.runs.iter().map(|run| run.caveats.spoiled_requests()).min()
        };
        let fewest = field.entrants.iter().map(|entrant| errors(entrant.0)).min();
        field.entrants.retain(|entrant| Some(errors(entrant.0)) == fewest);
        let (mut leaders, mut conclusion) = field.conclude();
        let frontier = field.frontier();

        let wants_verdicts = has_places || self.budget.is_some();
        let comparisons = wants_verdicts.then(|| self.judge(&experiment.candidates));
        if let Some(comparisons) = &comparisons {
            // The ranking does not allow for having been watched, so it may add nothing to the verdicts.
            if comparisons
                .iter()
                .any(|own| matches!(own.verdict, Verdict::Same | Verdict::Inconclusive))
            {
                leaders.clear();
            }
            conclusion = verdicts_in_words(&experiment, comparisons);
        }

        experiment.sheet.conclusion = conclusion;
        draw(&mut experiment, time, is_by_run_time.then_some(p99), &frontier);
        Ok(Outcome { experiment, frontier, leaders, comparisons })
    }

    fn judge(&self, candidates: &[Candidate]) -> Vec<Comparison> {
        let Some((baseline, others)) = candidates.split_first() else { return Vec::new() };
        let runs = |candidate: &Candidate| Vec::from_iter(candidate.runs.iter().map(Run::from));
        let mut options = self.compare.clone();
        options.candidates = others.len();
        options.is_watched = self.budget.is_some();
        let baseline = runs(baseline);
        others.iter().map(|other| Comparison::new(&baseline, &runs(other), &options)).collect()
    }
}

fn verdicts_in_words(experiment: &Experiment, comparisons: &[Comparison]) -> String {
    let baseline = &experiment.candidates[0];
    let sentence = |(other, comparison): (&Candidate, &Comparison)| {
        format!(
            "{}: {} against {}, after {} of each: {}.",
            comparison.verdict.name(),
            other.name,
            baseline.name,
            iotape_traces::text::plural(other.runs.len() as u64, "run"),
            comparison.reason
        )
    };
    let judged = experiment.candidates[1..].iter().zip(comparisons);
    Vec::from_iter(judged.map(sentence)).join(" ")
}

/// The settings that could be recommended.
struct Field<'a> {
    /// Each with the number of its place.
    entrants: Vec<(&'a Candidate, &'a Options, usize)>,
    replayer: &'a Replayer,
    is_open_loop: bool,
    /// What is set against CPU: p99, or in a closed loop the run time.
    time: Measure,
    score: Measure,
}

impl Field<'_> {
    fn place(&self, candidate: &Candidate) -> [f64; 2] {
        // One that fell hopelessly behind has no p99, and comes last.
        let time = candidate.spread(self.time).map_or(f64::INFINITY, |spread| spread.middle);
        [time, candidate.median(CPU)]
    }

    fn frontier(&self) -> Vec<String> {
        let beats = |a: [f64; 2], b: [f64; 2]| a[0] <= b[0] && a[1] <= b[1] && a != b;
        let candidates = || self.entrants.iter().map(|entrant| entrant.0);
        let least_time = candidates().map(|own| self.place(own)[0]).fold(f64::INFINITY, f64::min);
        let is_unbeaten = |own: &&Candidate| {
            let is_quick_enough =
                self.is_open_loop || self.place(own)[0] <= NEARLY_AS_FAST * least_time;
            is_quick_enough && !candidates().any(|other| beats(self.place(other), self.place(own)))
        };
        candidates().filter(is_unbeaten).map(|candidate| candidate.name.clone()).collect()
    }

    /// If two settings differ only in what reached few requests, a warning for each such thing.
    fn idle_differences(&self, a: &Options, b: &Options) -> Option<Vec<Note>> {
        let differing =
            Setting::ALL.iter().filter(|&&setting| spell(setting, a) != spell(setting, b));
        differing
            .map(|&setting| {
                self.replayer.shortfall(setting, b).and(self.replayer.shortfall(setting, a))
            })
            .collect()
    }

    /// The names of the best and of those tied with it, and a sentence on them.
    fn conclude(&self) -> (Vec<String>, String) {
        let score = |index: &usize| {
            let [time, cpu] = self.place(self.entrants[*index].0);
            if self.is_open_loop { time * cpu } else { time }
        };
        let Some(best) = (0..self.entrants.len()).min_by(|a, b| score(a).total_cmp(&score(b)))
        else {
            return (Vec::new(), "Only `null` ran, so there is nothing to recommend.".into());
        };
        let (winner, its_options, its_place) = self.entrants[best];
        let has_other_load = |options: &Options| {
            options.load != its_options.load
                || options.speed != its_options.speed
                    && self.replayer.shortfall(Setting::Speed, options).is_none()
        };
        if self.entrants.iter().any(|entrant| has_other_load(entrant.1)) {
            let advice = "There is nothing to recommend, as a lighter load always looks best; `iotape headroom` finds the greatest that keeps a limit.";
            return (Vec::new(), advice.into());
        }
        if winner.runs.iter().all(|run| run.backlog().is_some()) {
            let advice = "There is nothing to recommend, as every setting fell hopelessly behind; replay at the causal pace.";
            return (Vec::new(), advice.into());
        }
        if winner.runs.iter().all(|run| run.keeps_up() == Some(false)) {
            let advice = "There is nothing to recommend, as under no setting could the server keep up with its clients.";
            return (Vec::new(), advice.into());
        }
        let candidates = self.entrants.iter().map(|entrant| entrant.0);
        let rounds = rounds(candidates, self.score, pairs_among(self.entrants.len()));
        let mut tied = Vec::new();
        let mut alike = 0;
        let mut idle = Vec::new();
        for (index, (candidate, options, place)) in
            self.entrants.iter().enumerate().filter(|(index, _)| *index != best)
        {
            let warnings =
                self.idle_differences(its_options, options).filter(|_| *place == its_place);
            let is_beaten = candidate.spread(self.time).is_none()
                || !self.is_open_loop && score(&index) >= FAR_SLOWER * score(&best)
                || rounds.change(best, index).is_some_and(|ratio| ratio >= 1.0);
            if warnings.is_some() || !is_beaten {
                tied.push(candidate.name.clone());
            }
            alike += usize::from(warnings.is_some());
            for warning in warnings.into_iter().flatten().map(|note| format!(" {note}.")) {
                if !idle.contains(&warning) {
                    idle.push(warning);
                }
            }
        }
        let idle = idle.concat();
        if alike > 0 && alike + 1 == self.entrants.len() {
            return (Vec::new(), format!("There is nothing to recommend.{idle}"));
        }
        let [time, cpu] = self.place(winner).map(|time| Unit::Time.format(time));
        let (figures, merit) = match self.is_open_loop {
            true => {
                (format!("p99 {time} and {cpu} of CPU a request"), "has a lower product of the two")
            }
            false if self.time.heading == QUERY_P99.heading => {
                (format!("a query p99 of {time} and {cpu} of CPU a request"), "answers as soon")
            }
            false => (format!("a run time of {time} and {cpu} of CPU a request"), "ends as soon"),
        };
        let sentence = match tied.len() {
            0 => format!("Recommended: {}, with {figures}; no other setting {merit}.", winner.name),
            count => format!(
                "The leaders are tied: these runs cannot tell {} ({figures}) from {}{}.{}{idle}",
                winner.name,
                tied[..count.min(3)].join("; "),
                if count > 3 { format!(" and {} more", count - 3) } else { String::new() },
                if count > alike { " More runs may part them." } else { "" },
            ),
        };
        tied.insert(0, winner.name.clone());
        (tied, sentence)
    }
}

/// `time` is set against CPU. A closed loop's `p99` has a panel of its own.
fn draw(experiment: &mut Experiment, time: Measure, p99: Option<Measure>, frontier: &[String]) {
    let point = |candidate: &Candidate| {
        let is_unbeaten = frontier.contains(&candidate.name);
        Some((candidate.name.clone(), candidate.spread(CPU)?, candidate.spread(time)?, is_unbeaten))
    };
    let (name, rings) = match p99 {
        None => ("p99", "the settings that nothing beats on both"),
        Some(_) => ("run time", "the quickest that nothing beats on both"),
    };
    experiment.sheet.title = format!("Sweep: {name} against CPU");
    let title = format!("{}; rings mark {rings}", time.heading);
    let points = experiment.candidates.iter().filter_map(point).collect();
    experiment.sheet.panels =
        vec![Panel::scatter(title, time.unit, ("CPU time for each request", CPU.unit), points)];
    if let Some(p99) = p99 {
        let bars = experiment
            .candidates
            .iter()
            .filter_map(|own| Some((own.name.clone(), own.spread(p99)?)));
        experiment.sheet.panels.push(Panel::bars(p99.heading, p99.unit, bars.collect()));
    }
    experiment.table[0].push("unbeaten".into());
    for (row, candidate) in experiment.table[1..].iter_mut().zip(&experiment.candidates) {
        row.push(if frontier.contains(&candidate.name) { "yes" } else { "" }.into());
    }
}
