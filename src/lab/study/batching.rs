use iotape_plot::{Panel, Series, Unit};
use iotape_replay::{Batch, Cache, Mechanism};
use iotape_traces::stats::Analysis;
use iotape_traces::synth::{Pattern, Workload};

use super::design::{Design, Figures, Trial, change};
use crate::lab::experiment::{CPU, IOPS, Measure, SYSTEM, rounds};
use crate::lab::{Candidate, Experiment, Result};

const BATCHES: [u32; 5] = [1, 2, 3, 8, 32];
const SLAT: Measure = Measure { heading: "slat", unit: Unit::Time, read: |run| run.slat.mean() };
const CLAT: Measure = Measure { heading: "clat", unit: Unit::Time, read: |run| run.clat.mean() };
const SWING: Measure = Measure { heading: "bandwidth swing", unit: Unit::Share, read: swing };

/// The standard deviation of the bandwidth over twentieths of the run, as a share of its mean.
fn swing(run: &Analysis) -> Option<f64> {
    // Completions are reaped up to 32 at a time, which with fewer would be all that showed.
    if run.totals.requests < 20 * 8 * 32 {
        return None;
    }
    let slices =
        &run.timeline.slices[..=run.timeline.slices.iter().rposition(|slice| slice.ended > 0)?];
    let parts: Vec<f64> = slices
        .chunks_exact((slices.len() / 20).max(1))
        .map(|part| part.iter().map(|slice| slice.bytes as f64).sum())
        .collect();
    let mean = parts.iter().sum::<f64>() / parts.len() as f64;
    Some(
        (parts.iter().map(|part| (part / mean - 1.0).powi(2)).sum::<f64>() / parts.len() as f64)
            .sqrt(),
    )
}

pub(super) fn trials(study: Design) -> Vec<Trial> {
    let trial = |(kib, cache): (u64, Option<Cache>)| {
        let mut workload = Workload::default();
        (workload.sizes, workload.file_size) =
            (vec![(kib << 10, 1)], study.size(20 << 20, 640 << 20));
        if cache.is_some() {
            // Only a first pass is cold.
            let passes = if cache == Some(Cache::Warm) { study.size(32, 4) } else { 1 };
            (workload.pattern, workload.direct, workload.count) =
                (Pattern::Sequential, false, Some(passes * workload.file_size / (kib << 10)));
        } else {
            (workload.jobs, workload.files) = (2, 2);
            workload.count = Some(study.size(1, 16) * if kib == 4 { 9600 } else { 960 });
        }
        let name = cache
            .map_or(format!("random {kib} KiB"), |cache| format!("sequential {kib} KiB {cache}"));
        let setting = |batch| {
            let mut options = study.options(Mechanism::AioGetevents);
            (options.submit_batch, options.cache) =
                (Batch::of(batch), cache.unwrap_or(Cache::Keep));
            (format!("{name}, batch {batch}"), options)
        };
        Trial { settings: BATCHES.map(setting).into(), name, workload }
    };
    let (cold, warm) = (Some(Cache::Cold), Some(Cache::Warm));
    [(4, None), (64, None), (40, cold), (40, warm), (128, cold), (128, warm)].map(trial).into()
}

fn workload_of(candidate: &Candidate) -> &str {
    candidate.name.split(',').next().unwrap_or_default()
}

pub(super) fn conclude(experiment: &mut Experiment) -> Result<Figures> {
    experiment.tabulate(&[IOPS, CPU, SYSTEM, SLAT, CLAT, SWING]);
    let groups: Vec<_> =
        experiment.candidates.chunk_by(|a, b| workload_of(a) == workload_of(b)).collect();
    let titles = [
        (IOPS, "IOPS"),
        (CPU, "CPU for each request"),
        (SYSTEM, "System CPU for each request"),
        (SLAT, "slat: time in the submit call"),
        (CLAT, "clat: the rest of the latency"),
        (SWING, "Bandwidth's swing over a run"),
    ];
    for (measure, title) in titles {
        let series = |group: &&[Candidate]| {
            let points = BATCHES.iter().zip(*group).filter_map(|(&batch, candidate)| {
                Some((f64::from(batch), candidate.spread(measure)?))
            });
            Series::new(workload_of(&group[0]), points.collect())
        };
        experiment.sheet.panels.push(Panel::lines(
            title,
            measure.unit,
            ("requests in each submit call", Unit::Count),
            groups.iter().map(series).collect(),
        ));
    }
    if experiment
        .candidates
        .iter()
        .any(|candidate| candidate.spread(SWING).and(candidate.spread(SYSTEM)).is_none())
    {
        experiment
            .sheet
            .notes
            .push("runs that are too short for it show no swing or system CPU".into());
    }
    // In each workload, any batch could be named for its IOPS and for its CPU.
    let comparisons = 2 * groups.len() * (BATCHES.len() - 1);
    let verdict = |group: &&[Candidate]| {
        let [iops, cpu] = [IOPS, CPU].map(|measure| rounds(*group, measure, comparisons));
        let gains = (1..group.len())
            .filter_map(|batch| Some((batch, iops.change(0, batch).filter(|&ratio| ratio > 1.0)?)));
        let (best, _) = gains.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(format!(
            "{} (IOPS {}, CPU {})",
            group[best].name,
            change(&iops, best),
            change(&cpu, best)
        ))
    };
    let paying: Vec<_> = groups.iter().filter_map(verdict).collect();
    experiment.sheet.title = "Does submitting in batches pay?".into();
    let opening = "Batching raised IOPS by more than chance would in";
    experiment.sheet.conclusion = match paying.len() {
        0 => format!(
            "{opening} none of the {} workloads. More runs would show smaller gains.",
            groups.len()
        ),
        count => format!("{opening} {count} of {} workloads: {}.", groups.len(), paying.join("; ")),
    };
    Ok(Figures::new())
}
