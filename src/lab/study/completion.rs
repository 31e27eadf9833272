use iotape_plot::{Panel, Spread, Unit};
use iotape_replay::Mechanism::{self, *};
use iotape_traces::Op;
use iotape_traces::synth::{Pattern, Workload};
use iotape_traces::text::number;
use serde_json::json;

use super::{Study, Trial, stretches};
use crate::lab::experiment::{CPU, Measure, are_apart};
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

pub(super) fn trials(study: &Study) -> Vec<Trial> {
    let mut workload = Workload::default();
    (workload.pattern, workload.sizes, workload.depth) = (Pattern::Sequential, vec![(8192, 1)], 1);
    (workload.files, workload.file_size) = (10, study.size(512 << 10, 32 << 20));
    (workload.read_share, workload.writes_first) = (0.5, true);
    workload.count = Some(2 * 10 * workload.file_size / 8192);
    let settings =
        MECHANISMS.map(|mechanism| (mechanism.to_string(), study.options(mechanism))).into();
    vec![Trial { name: "write then read".into(), workload, settings }]
}

pub(super) fn conclude(experiment: &mut Experiment) -> Result<()> {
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
        experiment.details.insert(format!("{op}_time_ns"), medians.collect());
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
    Ok(())
}

fn sentence(candidates: &[Candidate]) -> Option<String> {
    // `sync` is there for scale, and learns of nothing.
    let contenders = candidates.iter().filter(|candidate| candidate.name != Sync.name());
    let mut ranked: Vec<_> = contenders
        .filter_map(|candidate| Some((candidate.name.as_str(), candidate.spread(TOTAL)?)))
        .collect();
    ranked.sort_by(|a, b| a.1.middle.total_cmp(&b.1.middle));
    let (fastest, slowest) = (*ranked.first()?, *ranked.last()?);
    let tied: Vec<_> = ranked[1..]
        .iter()
        .filter(|(_, time)| !are_apart(*time, fastest.1))
        .map(|(name, _)| *name)
        .collect();
    let ties =
        if tied.is_empty() { String::new() } else { format!(", level with {}", tied.join(", ")) };
    let time_of =
        |mechanism: Mechanism| Some(ranked.iter().find(|(name, _)| *name == mechanism.name())?.1);
    let against_polling = |(what, mechanism)| {
        let (time, polling) = (time_of(mechanism)?, time_of(PosixPoll)?);
        Some(match are_apart(time, polling) {
            true => format!(
                " Against polling aio_error, {what} took {}× as long.",
                number(time.middle / polling.middle)
            ),
            false => format!(" Polling aio_error and {what} were level."),
        })
    };
    let classic = [("signals", PosixSignal), ("eventfd with epoll", AioEventfd)];
    Some(format!(
        "{} was fastest, at {}{ties}; {} was slowest, at {}× that.{}",
        fastest.0,
        Unit::Time.format(fastest.1.middle),
        slowest.0,
        number(slowest.1.middle / fastest.1.middle),
        classic.into_iter().filter_map(against_polling).collect::<String>(),
    ))
}
