use iotape_plot::{Panel, Spread, Unit};
use iotape_replay::Mechanism::{self, *};
use iotape_traces::Op;
use iotape_traces::synth::{Pattern, Workload};
use iotape_traces::text::number;
use serde_json::json;

use super::{Study, Trial, stretches};
use crate::lab::experiment::CPU;
use crate::lab::{Experiment, Result};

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
    experiment.tabulate(&[]);
    let phases = experiment
        .candidates
        .iter()
        .map(|candidate| stretches(candidate, |request| request.op))
        .collect::<Result<Vec<_>>>()?;
    let names: Vec<_> =
        experiment.candidates.iter().map(|candidate| candidate.name.clone()).collect();
    let mut totals = vec![0.0; names.len()];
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
        totals
            .iter_mut()
            .zip(&times)
            .for_each(|(total, time)| *total += time.map_or(f64::NAN, |time| time.middle));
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

    let mut ranked: Vec<_> = totals.iter().copied().zip(&names).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (fastest, slowest) = (ranked[0], ranked[ranked.len() - 1]);
    let time_of = |mechanism: Mechanism| {
        ranked.iter().find(|(_, name)| *name == mechanism.name()).map(|(time, _)| time)
    };
    let against_polling = |what: &str, mechanism| {
        Some(format!("{what} took {}× as long", number(time_of(mechanism)? / time_of(PosixPoll)?)))
    };
    let classic: Vec<_> = [
        against_polling("signals", PosixSignal),
        against_polling("eventfd with epoll", AioEventfd),
    ]
    .into_iter()
    .flatten()
    .collect();
    experiment.sheet.title = "Which way of learning of a completion is fastest?".into();
    experiment.sheet.conclusion = format!(
        "{} was fastest, at {}, and {} slowest, at {}× that; against polling aio_error, {}.",
        fastest.1,
        Unit::Time.format(fastest.0),
        slowest.1,
        number(slowest.0 / fastest.0),
        classic.join(" and "),
    );
    Ok(())
}
