use iotape_plot::{Panel, Unit};
use iotape_replay::{Batch, Cache, Mechanism};
use iotape_traces::synth::Workload;

use super::design::{Design, Figures, Trial, change};
use crate::lab::experiment::{CPU, IOPS, Measure, SOAKED, SWITCHES, SYSTEM, each, rounds, sampled};
use crate::lab::{Candidate, Experiment, Result};

const RESPONSE: Measure = Measure {
    heading: "mean response",
    unit: Unit::Time,
    read: |run| Some(run.experienced()?.mean as f64),
};
const USER: Measure = Measure {
    heading: "user/req",
    unit: Unit::Time,
    read: |run| Some(each(run, sampled(run)?.user_ns)),
};
const CALLS: Measure =
    Measure { heading: "reaps/req", unit: Unit::Count, read: |run| Some(each(run, run.waits)) };

pub(super) fn trials(study: Design) -> Vec<Trial> {
    let trial = |depth: u32| {
        let mut workload = Workload::default();
        (workload.depth, workload.file_size, workload.count) =
            (depth, study.size(32 << 20, 256 << 20), Some(study.size(12_000, 200_000)));
        let setting = |minimum: Batch| {
            let mut options = study.options(Mechanism::AioGetevents);
            (options.reap_batch, options.cache) = (minimum, Cache::Keep);
            (format!("{depth} in flight, min_nr {minimum}"), options)
        };
        Trial {
            name: format!("{depth} in flight"),
            workload,
            settings: [Batch::of(1), Batch::All].map(setting).into(),
        }
    };
    [10, 20].map(trial).into()
}

pub(super) fn conclude(experiment: &mut Experiment) -> Result<Figures> {
    experiment.tabulate(&[RESPONSE, IOPS, USER, SYSTEM, CALLS, SWITCHES]);
    let titles = [
        (RESPONSE, "Mean response time"),
        (IOPS, "IOPS"),
        (CPU, "CPU for each request, as accounted"),
        (SOAKED, "CPU for each request, by the cycle soaker"),
        (CALLS, "Reaping calls for each request"),
        (SWITCHES, "Context switches for each request"),
    ];
    for (measure, title) in titles {
        let bars: Vec<_> = experiment
            .candidates
            .iter()
            .filter_map(|candidate| Some((candidate.name.clone(), candidate.spread(measure)?)))
            .collect();
        experiment
            .sheet
            .panels
            .extend((!bars.is_empty()).then(|| Panel::bars(title, measure.unit, bars)));
    }
    // Four figures at each depth.
    let comparisons = 4 * experiment.candidates.len() / 2;
    let effect = |pair: &[Candidate]| {
        let moved = |measure| change(&rounds(pair, measure, comparisons), 1);
        let soaked = pair[0]
            .spread(SOAKED)
            .map_or_else(String::new, |_| format!(" ({} by the soaker)", moved(SOAKED)));
        let depth = pair[0].name.split(',').next().unwrap_or_default();
        format!(
            "with {depth}, CPU a request {}{soaked}, throughput {} and response time {}",
            moved(CPU),
            moved(IOPS),
            moved(RESPONSE)
        )
    };
    experiment.sheet.title = "Should a wait ask for one completion, or for all?".into();
    experiment.sheet.conclusion = format!(
        "Waiting for all, against one: {}. Level means that these runs show no more than chance would; more runs may.",
        experiment.candidates.chunks_exact(2).map(effect).collect::<Vec<_>>().join("; ")
    );
    Ok(Figures::new())
}
