use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use iotape_traces::compare::{
    Baseline, Breakdown, Change, Comparison, Difference, Figure, Options, Side, Verdict,
};
use iotape_traces::text::{count, number};

use crate::console::{self, say, say_table, warn};
use crate::figures::{row, time};
use crate::input::{self, Reading, name_of};
use crate::stats::View;
use crate::{picture, units};

pub const EXAMPLES: &str =
    "iotape replay app.iotape --runs 10 -o before    # and again after the upgrade, to `after`
iotape compare before after -o compare.png
iotape compare before after --by p99,cpu --threshold 5%
iotape compare baseline.json change.iotape --by syncs,bytes_written,requests";

/// Say whether a candidate is worse than a baseline (exit 1 if so, 125 if it cannot tell)
#[derive(clap::Args)]
pub struct Args {
    /// A trace, a folder of runs, or a summary from `iotape baseline`
    baseline: PathBuf,
    /// The trace, or folder of runs, to judge against it
    candidate: PathBuf,
    /// Also draw the comparison: .png or .svg
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Verdict")]
pub struct Rules {
    /// The smallest change that counts as better or worse
    #[arg(long, default_value = "10%", value_parser = units::percent, value_name = "PERCENT")]
    threshold: f64,
    /// The figures that decide [default: the queries' p50 and p99 if there are any; otherwise p50 and p99 of each operation and, in a closed loop, throughput]
    #[arg(long, value_delimiter = ',', value_parser = units::one_of(Figure::ALL, Figure::name), value_name = "FIGURES")]
    by: Option<Vec<Figure>>,
    /// Judge by times even where an emulated CPU had a real clock, and they say little of hardware
    #[arg(long)]
    times: bool,
}

impl Rules {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.threshold = self.threshold;
        options.by = self.by.clone();
        options.emulated_times = self.times;
        options
    }
}

pub fn exit_code(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Regression => 1,
        Verdict::Inconclusive => crate::exit::COULD_NOT_TELL,
        Verdict::Improvement | Verdict::Same => 0,
    }
}

pub fn is_summary(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) && !path.is_dir()
}

/// Reads one side, none of whose files may be the `output`.
pub fn side(path: &Path, output: Option<&Path>, view: &View, reading: Reading) -> Result<Baseline> {
    let paths = input::expand(path)?;
    output.map_or(Ok(()), |output| input::check_apart(output, &paths))?;
    let mut side = Baseline::default();
    side.view = view.flags();
    for path in &paths {
        let trace = match reading.open(path) {
            Err(_) if is_summary(path) => {
                let file = std::fs::File::open(path).with_context(|| name_of(path))?;
                let stored = Baseline::read(file).with_context(|| name_of(path))?;
                anyhow::ensure!(
                    stored.view == side.view,
                    "{} was stored with {:?} and cannot be cut again; give `baseline` and `compare` the same --from, --to and --end-at-complete",
                    name_of(path),
                    stored.view
                );
                return Ok(stored);
            }
            opened => opened?,
        };
        side.add(&view.analyse(&trace).with_context(|| name_of(path))?);
    }
    Ok(side)
}

pub fn run(args: Args) -> Result<u8> {
    args.output.iter().try_for_each(|output| picture::check(output))?;
    let [baseline, candidate] = [&args.baseline, &args.candidate]
        .map(|path| side(path, args.output.as_deref(), &args.view, args.reading));
    let (baseline, candidate) = (baseline?, candidate?);
    let comparison = Comparison::new(&baseline.runs, &candidate.runs, &args.rules.options());
    let names = [name_of(&args.baseline), name_of(&args.candidate)];
    let sides = [
        (names[0].as_str(), baseline.description.as_str()),
        (names[1].as_str(), candidate.description.as_str()),
    ];
    if let Some(output) = &args.output {
        let page = iotape_plot::comparison(sides[0], &[(sides[1], &comparison)]);
        picture::save(&page, output, input::privacy_of([&args.baseline, &args.candidate])?)?;
    }
    comparison.warnings.iter().for_each(warn);
    if args.json {
        console::say_json(serde_json::to_value(&comparison)?)
    } else {
        say_comparison(sides, &comparison)
    }?;
    Ok(exit_code(comparison.verdict))
}

/// `sides` has each side's name and description.
pub fn say_comparison(sides: [(&str, &str); 2], comparison: &Comparison) -> Result<()> {
    say(format!("baseline:  {}: {}", sides[0].0, sides[0].1))?;
    say(format!("candidate: {}: {}", sides[1].0, sides[1].1))?;
    let figure = |row: &Difference| {
        let interval = row
            .interval
            .filter(|_| !row.is_backlog.contains(&true))
            .map_or("-".into(), |(low, high)| format!("{} to {}", number(low), number(high)));
        let [baseline, candidate] = row.shown();
        let decides = if row.decides { row.verdict.name() } else { "" };
        vec![
            row.label(),
            baseline,
            candidate,
            if row.is_backlog.contains(&true) { "-".into() } else { number(row.ratio) },
            interval,
            decides.into(),
        ]
    };
    let both = |name: &str, cell: fn(&Side) -> String| {
        let shown = |side: &Side| if side.runs == 0 { "-".into() } else { cell(side) };
        vec![name.into(), shown(&comparison.baseline), shown(&comparison.candidate)]
    };
    let mut rows = vec![row([
        comparison.measure,
        "baseline",
        "candidate",
        "ratio",
        "95% interval",
        "decides",
    ])];
    rows.extend(comparison.rows().map(figure));
    rows.extend([
        both("max", |side| time(side.max_ns)),
        both("stalls", |side| count(side.stalls)),
        both("errors", |side| count(side.errors)),
        both("never finished", |side| count(side.never_finished)),
        row([
            "runs",
            &comparison.baseline.runs.to_string(),
            &comparison.candidate.runs.to_string(),
        ]),
    ]);
    say("")?;
    say_table(&rows)?;
    say("")?;
    if !comparison.reasons.is_empty() {
        let mut rows = vec![row(["a request waited for", "baseline", "candidate"])];
        for Change { name, baseline_ns, candidate_ns, .. } in &comparison.reasons {
            rows.push(vec![name.clone(), time(Some(*baseline_ns)), time(Some(*candidate_ns))]);
        }
        say_table(&rows)?;
        say("")?;
    }
    if let Some(breakdown) = &comparison.breakdown {
        say_breakdown(breakdown)?;
    }
    if let Some(caveat) = comparison.clock_caveat() {
        say(caveat)?;
    }
    say(format!("{}: {}", comparison.verdict.name(), comparison.reason))
}

fn say_breakdown(breakdown: &Breakdown) -> Result<()> {
    let mut rows = Vec::new();
    for (heading, changes) in breakdown.highlights() {
        if changes.is_empty() {
            continue;
        }
        rows.push(row([
            &format!("time a request, by {heading}"),
            "baseline",
            "candidate",
            "change",
        ]));
        for change in changes {
            let name = match change.remark() {
                remark if remark.is_empty() => change.name.clone(),
                remark => format!("{} ({remark})", change.name),
            };
            rows.push(Vec::from_iter([name].into_iter().chain(breakdown.shown(change))));
        }
        rows.push(Vec::new());
    }
    say_table(&rows)
}
