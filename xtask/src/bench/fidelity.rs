//! Sets what a causal replay predicts beside what the application does, as its disk is changed.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use iotape_traces::Host;
use serde_json::Value;

use super::applications::{self, Application};
use super::harness::{Bench, at, median};
use super::model_disk::{Model, ModelDisk};
use crate::setup;
use crate::shell::quoted;

const RUNS: usize = 3;
const MODELS: [(&str, Model); 4] = [
    ("fast", Model::new(1, 2, 32)),
    ("slow", Model::new(3, 6, 32)),
    ("slow-flush", Model::new(1, 10, 32)),
    ("narrow", Model::new(1, 2, 1)),
];
/// The model that it is recorded on, and the one that it is moved to.
const CHANGES: [(usize, usize); 5] = [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0)];
const APPLICATIONS: [(&str, Application); 10] = [
    ("fio", applications::fio),
    ("sqlite", applications::sqlite),
    ("pipeline", applications::pipeline),
    ("warm", applications::warm),
    ("mariadb", applications::mariadb),
    ("postgres", applications::postgres),
    ("rocksdb", applications::rocksdb),
    ("mapped", applications::sqlite_mapped),
    ("lmdb", applications::lmdb),
    ("crowd", applications::crowd),
];
/// It tests the cause of an error, and runs only when named, so as not to flatter the summary.
const CONTROL: (&str, Application) = ("unpurged", applications::mariadb_unpurged);
/// An operation with a shorter median has not reached the disk.
const AT_DISK_NS: f64 = 500_000.0;

fn middle(runs: &[Value], figure: impl Fn(&Value) -> f64) -> f64 {
    median(runs.iter().map(figure).collect())
}

fn of_op(run: &Value, op: &Value, path: &str) -> f64 {
    let totals = run["by_op"].as_array().into_iter().flatten().find(|totals| totals["op"] == *op);
    totals.map_or(f64::NAN, |totals| at(totals, path))
}

/// Prints one cell, and gives its error in run time.
fn compare(name: &str, real: &[Value], replays: &[Value]) -> f64 {
    let error = |figure: &dyn Fn(&Value) -> f64| {
        100.0 * (middle(replays, figure) / middle(real, figure) - 1.0)
    };
    let length = |run: &Value| at(run, "/duration_ns");
    let mut line = format!(
        "{name}: {:.2} s, predicted {:+.0}%; depth {:+.0}%",
        middle(real, length) / 1e9,
        error(&length),
        error(&|run| at(run, "/depth/mean"))
    );
    for op in real[0]["by_op"].as_array().into_iter().flatten().map(|totals| &totals["op"]) {
        let figure = |path: &'static str| move |run: &Value| of_op(run, op, path);
        if middle(real, figure("/requests")) >= 50.0
            && middle(real, figure("/latency_ns/p50")) >= AT_DISK_NS
        {
            let [p50, p99] =
                ["/latency_ns/p50", "/latency_ns/p99"].map(|path| error(&figure(path)));
            line +=
                &format!("; {} p50 {p50:+.0}%, p99 {p99:+.0}%", op.as_str().unwrap_or_default());
        }
    }
    println!("{line}");
    error(&length)
}

/// Makes a run again, up to four times, if the hypervisor took over a twentieth of its length.
fn undisturbed(repeats: &mut u32, run: impl Fn() -> Result<(Value, u64)>) -> Result<Value> {
    for _ in 0..4 {
        let (figures, steal_ns) = run()?;
        if steal_ns as f64 <= at(&figures, "/duration_ns") / 20.0 {
            return Ok(figures);
        }
        *repeats += 1;
    }
    Ok(run()?.0)
}

fn trial(bench: &Bench, name: &str, application: Application) -> Result<Vec<f64>> {
    // Some servers run as another user, who has to be able to get there.
    let aside = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir()?;
    let disk = ModelDisk::start(aside.path(), 3 << 30)?;
    let job = application(bench, &disk.root)?;
    let trace = |model: usize, run: usize| format!("{name}-{}-{run}.iotape", MODELS[model].0);
    let mut real = [const { Vec::new() }; MODELS.len()];
    let mut repeats = 0;
    for run in 0..RUNS {
        for (index, (_, model)) in MODELS.into_iter().enumerate() {
            real[index].push(undisturbed(&mut repeats, || {
                disk.set(Model::INSTANT);
                if let Some(reset) = &job.reset {
                    bench.run(reset)?;
                }
                disk.settle(model)?;
                let before = Host::steal_ns();
                job.record(bench, &bench.iotape, &trace(index, run))?;
                let steal_ns = Host::steal_ns() - before;
                Ok((
                    bench.run(&format!("iotape stats --json {}", trace(index, run)))?.json()?,
                    steal_ns,
                ))
            })?);
        }
    }
    disk.set(Model::INSTANT);
    drop(job);
    let mut errors = Vec::new();
    for (from, to) in CHANGES {
        let mut replays = Vec::new();
        for run in 0..RUNS {
            let line = format!(
                "iotape replay {} --dir {} --pace causal --json",
                trace(from, run),
                quoted(&disk.root)
            );
            replays.push(undisturbed(&mut repeats, || {
                disk.settle(MODELS[to].1)?;
                let figures = bench.run(&line)?.json()?;
                let steal_ns = at(&figures, "/cpu/steal_ns") as u64;
                Ok((figures, steal_ns))
            })?);
        }
        errors.push(compare(
            &format!("{name}, {} to {}", MODELS[from].0, MODELS[to].0),
            &real[to],
            &replays,
        ));
    }
    println!("  {repeats} runs were made again for steal");
    Ok(errors)
}

/// `IOTAPE_APPLICATIONS` may name some of them.
pub fn predictions(bench: &Bench) -> Result<()> {
    setup::packages(applications::PACKAGES)?;
    let wanted = std::env::var("IOTAPE_APPLICATIONS").ok();
    let mut errors = Vec::new();
    for (name, application) in APPLICATIONS.into_iter().chain([CONTROL]) {
        if wanted.as_ref().map_or(name != CONTROL.0, |wanted| wanted.contains(name)) {
            errors.extend(trial(bench, name, application)?.into_iter().map(f64::abs));
        }
    }
    let worst = errors.iter().copied().fold(0.0, f64::max);
    println!(
        "over {} cells, the median error is {:.1}% and the worst {worst:.1}%",
        errors.len(),
        median(errors)
    );
    Ok(())
}
