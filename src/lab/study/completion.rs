use iotape_plot::{Panel, Spread, Unit};
use iotape_replay::Mechanism::{self, *};
use iotape_traces::Op;
use iotape_traces::synth::{Pattern, Workload};
use iotape_traces::text::number;
use serde_json::json;

use super::design::{Design, Figures, Trial, stretches};
use crate::lab::experiment::{CPU, Measure, pairs_among, rounds};
use crate::lab::{Candidate, Experiment, Result};

const TOTAL: Measure =
    Measure { heading: "in all", unit: Unit::Time, read: |run| Some(run.duration_ns as f64) };
const MECHANISMS: [Mechanism; 9] = [
    PosixPoll,
    PosixSuspend,
    PosixSignal,
    PosixThread,
    AioGetevents,
    AioEventfd,
    UringWait,
    UringEventfd,
    Sync,
];

pub(super) fn trials(study: Design) -> Vec<Trial> {
    let mut workload = Workload::default();
    (workload.pattern, workload.sizes, workload.depth) = (Pattern::Sequential, vec![(8192, 1)], 1);
    (workload.files, workload.file_size) = (10, study.size(512 << 10, 32 << 20));
    (workload.read_share, workload.writes_first) = (0.5, true);
    workload.count = Some(2 * 10 * workload.file_size / 8192);
    let settings =
        MECHANISMS.map(|mechanism| (mechanism.to_string(), study.options(mechanism))).into();
    vec![Trial { name: "write then read".into(), workload, settings }]
}

pub(super) fn conclude(experiment: &mut Experiment) -> Result<Figures> {
    let mut figures = Figures::new();
    experiment.tabulate(&[TOTAL]);
    let phases = experiment
        .candidates
        .iter()
        .map(|candidate| stretches(candidate, |request| request.op))
        .collect::<Result<Vec<_>>>()?;
    let names: Vec<_> =
        experiment.candidates.iter().map(|candidate| candidate.name.clone()).collect();
    for op in [Op::Write, Op::Read] {
        let times: Vec<_> = phases
            .iter()
            .map(|runs| {
                Spread::of(
                    runs.iter()
                        .filter_map(|run| run.get(&op))
                        .map(|phase| (phase.end - phase.start) as f64),
                )
            })
            .collect();
        let slowest = |run: &iotape_traces::stats::Analysis| {
            Some(run.by_op.iter().find(|(found, _)| *found == op)?.1.percentiles()?.max as f64)
        };
        let worst: Vec<_> = experiment
            .candidates
            .iter()
            .map(|candidate| Spread::of(candidate.runs.iter().filter_map(slowest)))
            .collect();
        let medians = names
            .iter()
            .cloned()
            .zip(times.iter().map(|time| json!(time.map(|time| time.middle as u64))));
        figures.insert(format!("{op}_time_ns"), medians.collect());
        for (heading, title, spreads) in [
            (format!("{op}s"), format!("Time for all the {op}s"), times),
            (format!("worst {op}"), format!("Worst {op}"), worst),
        ] {
            experiment.add_column(&heading, Unit::Time, &spreads);
            let bars = names
                .iter()
                .zip(spreads)
                .filter_map(|(name, spread)| Some((name.clone(), spread?)));
            experiment.sheet.panels.push(Panel::bars(title, Unit::Time, bars.collect()));
        }
    }
    let cpu: Vec<_> = experiment.candidates.iter().map(|candidate| candidate.spread(CPU)).collect();
    experiment.add_column(CPU.heading, CPU.unit, &cpu);

    experiment.sheet.title = "Which way of learning of a completion is fastest?".into();
    experiment.sheet.conclusion = sentence(&experiment.candidates).unwrap_or_default();
    Ok(figures)
}

fn sentence(candidates: &[Candidate]) -> Option<String> {
    // `sync` is there for scale, and learns of nothing.
    let mut ranked: Vec<_> =
        candidates.iter().filter(|candidate| candidate.name != Sync.name()).collect();
    ranked.sort_by(|a, b| a.median(TOTAL).total_cmp(&b.median(TOTAL)));
    let rounds = rounds(ranked.iter().copied(), TOTAL, pairs_among(ranked.len()));
    let mut leaders = Vec::new();
    let mut slower = Vec::new();
    for (place, candidate) in ranked.iter().enumerate() {
        match rounds.change(0, place).filter(|&ratio| ratio > 1.0) {
            Some(ratio) => slower.push(format!("{} {}×", candidate.name, number(ratio))),
            None => leaders.push(candidate.name.as_str()),
        }
    }
    let time = Unit::Time.format(ranked.first()?.median(TOTAL));
    let mut sentence = match leaders[..] {
        _ if slower.is_empty() => {
            return Some(
                "These runs show no mechanism to be faster than another. More may.".into(),
            );
        }
        [only] => format!("{only} was fastest, at {time}."),
        _ => format!("These runs cannot tell {} from the fastest, at {time}.", leaders.join(", ")),
    };
    sentence += &format!(" The rest took longer: {}.", slower.join(", "));
    let place_of = |mechanism: Mechanism| {
        ranked.iter().position(|candidate| candidate.name == mechanism.name())
    };
    for (what, mechanism) in [("signals", PosixSignal), ("eventfd with epoll", AioEventfd)] {
        let Some((polling, other)) = place_of(PosixPoll).zip(place_of(mechanism)) else { continue };
        sentence += &match rounds.change(polling, other) {
            Some(ratio) => {
                format!(" Against polling aio_error, {what} took {}× as long.", number(ratio))
            }
            None => format!(" Polling aio_error and {what} were level."),
        };
    }
    Some(sentence)
}
