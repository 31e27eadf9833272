use iotape_plot::{Panel, Series, Spread, Unit};
use iotape_replay::Mechanism;
use iotape_traces::compare::{self, Comparison, Figure, Run, Verdict};
use iotape_traces::stats::Analysis;
use iotape_traces::synth::{Pattern, Workload};
use iotape_traces::text::{bytes, number};
use serde_json::json;

use super::design::{Design, Figures, Trial, stretches};
use super::fit::Fit;
use crate::lab::experiment::{IOPS, Measure};
use crate::lab::{Candidate, Experiment, Result};

const TOTAL: Measure =
    Measure { heading: "in total", unit: Unit::ByteRate, read: Analysis::bandwidth };
const TIME: Measure = Measure {
    heading: "a read",
    unit: Unit::Time,
    read: |run| Some(run.totals.percentiles()?.mean as f64),
};

fn group_name(mode: &str, readers: u32) -> String {
    format!("{mode}, {}", iotape_traces::text::plural(readers.into(), "reader"))
}

pub(super) fn trials(study: Design) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (mode, readers) in [("direct", 1), ("direct", 2), ("buffered", 1), ("buffered", 2)] {
        for size in (0..8).map(|power| 512_u64 << power) {
            let (mut workload, direct) = (Workload::default(), mode == "direct");
            // Buffered reads are so quick that only a fixed number of bytes takes measurable time.
            let reads =
                if direct { study.size(300, 4000) } else { study.size(8 << 20, 128 << 20) / size };
            (workload.pattern, workload.sizes, workload.direct, workload.depth) =
                (Pattern::Sequential, vec![(size, 1)], direct, 1);
            (workload.jobs, workload.file_size, workload.count) =
                (readers, reads * size, Some(reads * u64::from(readers)));
            let name = format!("{}, {}", group_name(mode, readers), bytes(size));
            trials.push(Trial {
                settings: vec![(name.clone(), study.options(Mechanism::Sync))],
                name,
                workload,
            });
        }
    }
    trials
}

fn size_of_read(candidate: &Candidate) -> f64 {
    candidate
        .runs
        .first()
        .map_or(0.0, |run| run.totals.bytes_read as f64 / run.totals.reads.max(1) as f64)
}

/// The throughput of one setting over another's, if they differ. Each has a workload of its own, so
/// they did not run in turn, and `compare` allows for that.
fn gain(before: &Candidate, after: &Candidate) -> Option<f64> {
    let mut options = compare::Options::default();
    options.by = Some(vec![Figure::Throughput]);
    options.candidates = 2;
    let [before, after] =
        [before, after].map(|candidate| Vec::from_iter(candidate.runs.iter().map(Run::from)));
    let comparison = Comparison::new(&before, &after, &options);
    let row = comparison.rows().find(|row| row.decides)?;
    matches!(row.verdict, Verdict::Regression | Verdict::Improvement).then_some(row.ratio)
}

pub(super) fn conclude(experiment: &mut Experiment) -> Result<Figures> {
    let mut figures = Figures::new();
    experiment.tabulate(&[IOPS, TIME, TOTAL]);
    let each_reader = |candidate| {
        let runs = stretches(candidate, |request| request.thread)?;
        Ok(Spread::of(
            runs.iter()
                .flat_map(|run| run.values())
                .map(|reader| reader.bytes as f64 * 1e9 / (reader.end - reader.start) as f64),
        ))
    };
    let for_each = experiment.candidates.iter().map(each_reader).collect::<Result<Vec<_>>>()?;
    experiment.add_column("each reader", Unit::ByteRate, &for_each);

    let group = |mode: &str, readers| {
        let name = group_name(mode, readers);
        experiment
            .candidates
            .iter()
            .zip(&for_each)
            .filter(move |(candidate, _)| candidate.name.starts_with(&format!("{name},")))
    };
    let across = ("size of a read", Unit::Bytes);
    let (mut rates, mut times, mut sentences, mut fits) =
        (Vec::new(), Vec::new(), Vec::new(), serde_json::Map::new());
    for mode in ["direct", "buffered"] {
        let series =
            |name: &str, readers, pick: &dyn Fn(&Candidate, Option<Spread>) -> Option<Spread>| {
                Series::new(
                    name,
                    group(mode, readers)
                        .filter_map(|(candidate, each)| {
                            Some((size_of_read(candidate), pick(candidate, *each)?))
                        })
                        .collect(),
                )
            };
        let total = |candidate: &Candidate, _| candidate.spread(TOTAL);
        let lines = vec![
            series("one reader", 1, &total),
            series("two readers, in total", 2, &total),
            series("each of the two", 2, &|_, each| each),
        ];
        rates.push(Panel::lines(format!("Throughput, {mode}"), Unit::ByteRate, across, lines));

        let points: Vec<_> = group(mode, 1)
            .map(|(candidate, _)| (size_of_read(candidate), candidate.median(TIME)))
            .collect();
        let fit = Fit::to(&points);
        let fitted =
            |candidate: &Candidate, _| {
                Spread::of(fit.map(|fit| {
                    fit.overhead_ns + size_of_read(candidate) * 1e9 / fit.bytes_per_second
                }))
            };
        let lines = vec![
            series("measured", 1, &|candidate, _| candidate.spread(TIME)),
            series("overhead + size / bandwidth", 1, &fitted),
        ];
        times.push(Panel::lines(format!("Time for one read, {mode}"), Unit::Time, across, lines));
        fits.insert(mode.into(), json!(fit.map(|fit| json!({ "overhead_ns": fit.overhead_ns as u64, "bytes_per_second": fit.bytes_per_second, "bend_bytes": fit.bend_bytes() }))));

        let largest = |readers| group(mode, readers).next_back().map(|(candidate, _)| candidate);
        let model = fit.map_or("time did not grow with size".into(), |fit| {
            let (overhead, rate, bend) = (
                Unit::Time.format(fit.overhead_ns),
                Unit::ByteRate.format(fit.bytes_per_second),
                Unit::Bytes.format(fit.bend_bytes()),
            );
            format!(
                "a command costs {overhead} and data moves at {rate}, so the curve bends at {bend}"
            )
        });
        let second = match largest(1).zip(largest(2)).and_then(|(one, two)| gain(one, two)) {
            Some(ratio) => format!("makes the total {}×", number(ratio)),
            None => "changes the total by no more than chance would".into(),
        };
        sentences.push(format!("{mode}, {model}, and a second reader {second} at 64 KiB"));
    }
    figures.insert("fits".into(), fits.into());
    experiment.sheet.panels = [rates, times].concat();
    experiment.sheet.title = "How does throughput grow with the size of a read?".into();
    experiment.sheet.conclusion = format!("Reading {}.", sentences.join("; reading "));
    Ok(figures)
}
