//! Sets what a replay predicts under the counted clock beside real programs, untraced, in the same guests.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use iotape::lab::Watcher;
use iotape::lab::guest::{Guest, Kernel, Machine, Payload};
use rustix::process::Signal;
use serde_json::Value;

use super::applications::Background;
use super::harness::{Bench, at, median};
use crate::kernels::package;
use crate::setup;
use crate::shell::{command, quoted, read, target};

const RUNS: usize = 3;
/// The baseline comes first.
const KERNELS: [&str; 4] = ["6.1", "5.10", "6.12", "7"];
const TARGET: f64 = 0.05;
const PROGRAMS: &str = "bash cp fio redis-benchmark redis-server rm sleep sqlite3";

const FIO: &str =
    "fio --thread --name=j --filename=data --size=16m --norandommap --output-format=json";
const FILL: &str =
    "fio --thread --name=j --filename=data --size=16m --rw=write --bs=1m --direct=1 --end_fsync=1";
const SQLITE: &str = "sqlite3 db '.read work.sql'";
const REDIS: &str =
    "redis-server --port 0 --unixsocket socket --save '' --appendonly yes --appendfsync always";
const CLIENTS: &str = "redis-benchmark -s socket -t set -d 400 -r 1000 -c 8 -n 4000 -q";

enum Program {
    /// With the rest of its job.
    Fio(String),
    Sqlite,
    Redis,
}

fn batched(engine: &str, pattern: &str, batch: u32) -> Program {
    Program::Fio(format!(
        "--ioengine={engine} --rw={pattern} --direct=1 --io_size=24m --iodepth=32 --iodepth_batch_submit={batch} \
         --iodepth_batch_complete_min={batch} --iodepth_batch_complete_max={batch}"
    ))
}

impl Program {
    /// Records it on this machine.
    fn record(&self, bench: &Bench, trace: &str) -> Result<()> {
        match self {
            Self::Fio(job) => {
                bench.run(FILL)?;
                bench.run(&format!("iotape record -o whole.iotape -- {FIO} {job}"))?;
                // fio leaves its start out of its own figures.
                bench.run(&format!("iotape filter whole.iotape --path '*/data' -o {trace}"))?;
            }
            Self::Sqlite => drop(bench.run(&format!("iotape record -o {trace} -- {SQLITE}"))?),
            Self::Redis => {
                let mut server = Background::start(bench, REDIS, Signal::KILL)?;
                server.until(|| bench.path("socket").exists())?;
                let _recorder = Background::record(bench, &bench.iotape, trace, server.pid())?;
                bench.run(CLIENTS)?;
            }
        }
        Ok(())
    }

    /// Leaves each run's figures in `/out`, and a first run's under 0.
    fn script(&self, name: &str) -> String {
        let timed = |line: &str| {
            format!(
                "began=${{EPOCHREALTIME/./}}; {line} > /dev/null; echo $((${{EPOCHREALTIME/./}} - began))"
            )
        };
        let (before, run, after) = match self {
            Self::Fio(job) => (format!("[ -e data ] || {FILL}"), format!("{FIO} {job}"), ":"),
            Self::Sqlite => (":".into(), format!("rm -f db; {}", timed(SQLITE)), ":"),
            Self::Redis => (format!("{REDIS} & sleep 1"), timed(CLIENTS), "kill -9 $!"),
        };
        format!(
            "{before}\nfor run in {{0..{RUNS}}}; do {{ {run}; }} > /out/{name}-$run; done\n{after}\n"
        )
    }

    /// A figure that grows as its run time does.
    fn length(&self, printed: &str) -> Result<f64> {
        let Self::Fio(_) = self else { return Ok(printed.trim().parse()?) };
        let report: Value = serde_json::from_str(&printed[printed.find('{').unwrap_or(0)..])?;
        Ok(1.0 / (at(&report, "/jobs/0/read/iops") + at(&report, "/jobs/0/write/iops")))
    }
}

/// Runs a payload under the counted clock, and gives the folder of what it left in `/out`.
pub fn boot(
    bench: &Bench,
    kernel: &str,
    append: &str,
    payload: &Payload,
) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir_in(bench.folder.path())?;
    let mut machine = Machine::default();
    machine.counts_instructions = true;
    machine.disk_bytes = 1 << 30;
    machine.append = append.into();
    let kernel = Kernel::open(&package(kernel)?, &[])?;
    let mut guest =
        Guest::prepare(&kernel, &machine, &target("release/iotape")?, payload, folder.path())?;
    let log = folder.path().join("console");
    if let Some(failure) = guest.run(&log, folder.path(), &Watcher::default())?.failure {
        bail!("the guest {failure}\n{}", std::fs::read_to_string(log)?);
    }
    Ok(folder)
}

/// Each program's length in one boot of a kernel.
fn truths(bench: &Bench, kernel: &str, append: &str, programs: &[&Program]) -> Result<Vec<f64>> {
    let scripts = programs.iter().enumerate().map(|(place, own)| own.script(&place.to_string()));
    let script = format!("cd /scratch; cp /work.sql .\n{}", String::from_iter(scripts));
    let mut payload = Payload::default();
    payload.programs = read(&format!("which {PROGRAMS}"))?.lines().map(PathBuf::from).collect();
    payload.files.push(("/work.sql".into(), bench.path("work.sql")));
    payload.commands.push(vec!["bash".into(), "-ec".into(), script]);
    let folder = boot(bench, kernel, append, &payload)?;
    let length = |(place, program): (usize, &&Program)| {
        let run = |run| {
            program.length(&std::fs::read_to_string(folder.path().join(format!("{place}-{run}")))?)
        };
        Ok(median((1..=RUNS).map(run).collect::<Result<_>>()?))
    };
    programs.iter().enumerate().map(length).collect()
}

/// Each kernel's predicted length, and what their command lines were given.
fn predictions(
    bench: &Bench,
    trace: &str,
    kernels: &[&str],
    flags: &str,
) -> Result<(Vec<f64>, String)> {
    let out = tempfile::tempdir_in(bench.folder.path())?;
    let mut line =
        format!("timeout 600 {} kernels {trace} {flags} -o {}", bench.iotape, quoted(out.path()));
    for kernel in kernels {
        line += &format!(" --kernel {}", quoted(package(kernel)?));
    }
    // Its exit code is a verdict.
    let mut trial = command(&format!("{line} --clock counted --runs {RUNS} --json"))?;
    let printed = trial.current_dir(bench.folder.path()).output()?;
    let result: Value = serde_json::from_slice(&printed.stdout)
        .with_context(|| String::from_utf8_lossy(&printed.stderr).into_owned())?;
    let length = |place| {
        let of = |run| at(&result, &format!("/candidates/{place}/runs/{run}/duration_ns"));
        median((0..RUNS).map(of).collect())
    };
    let append = result["candidates"][0]["append"].as_str().context("no guest ran")?;
    Ok(((0..kernels.len()).map(length).collect(), append.into()))
}

/// Guests under the counted clock do not disturb each other.
fn in_pairs<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let mut results = Vec::new();
    for pair in items.chunks(2) {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(pair.iter().map(|item| scope.spawn(|| work(item))));
            results.extend(
                threads.into_iter().map(|thread| thread.join().ok().context("it panicked")?),
            );
        });
    }
    results.into_iter().collect()
}

/// Prints each length over the first, and gives how many predictions of that were close enough.
fn score(name: &str, labels: &[&str], truth: &[f64], predicted: &[f64]) -> usize {
    let mut close = 0;
    for ((label, own), replay) in labels.iter().zip(truth).zip(predicted).skip(1) {
        let [own, replay] = [own / truth[0], replay / predicted[0]];
        close += usize::from((own - replay).abs() <= TARGET);
        println!("{name}, {label} over {}: {own:.3}, predicted {replay:.3}", labels[0]);
    }
    close
}

fn set_up(bench: &Bench) -> Result<()> {
    setup::packages("redis-server sqlite3")?;
    let rows = "insert into t(b) values (randomblob(900));\n".repeat(300);
    let work = format!("create table t(a integer primary key, b);\n{rows}");
    Ok(std::fs::write(bench.path("work.sql"), work)?)
}

pub fn kernels(bench: &Bench) -> Result<()> {
    set_up(bench)?;
    let programs = [
        ("SQLite", Program::Sqlite),
        ("native AIO", batched("libaio", "randwrite", 8)),
        ("io_uring", batched("io_uring", "randread", 8)),
        ("buffered writes", Program::Fio("--rw=randwrite --io_size=8m --fdatasync=4".into())),
        ("Redis", Program::Redis),
    ];
    let mut predicted = Vec::new();
    for (_, program) in &programs {
        program.record(bench, "t.iotape")?;
        predicted.push(predictions(bench, "t.iotape", &KERNELS, "")?);
    }
    let mut appends = Vec::from_iter(predicted.iter().map(|(_, append)| append));
    appends.sort();
    appends.dedup();
    let mut close = 0;
    for append in appends {
        let alike =
            Vec::from_iter(programs.iter().zip(&predicted).filter(|(_, own)| own.1 == *append));
        let running = Vec::from_iter(alike.iter().map(|((_, program), _)| program));
        let by_kernel = in_pairs(&KERNELS, |kernel| truths(bench, kernel, append, &running))?;
        for (place, ((name, _), (predicted, _))) in alike.into_iter().enumerate() {
            let truth = Vec::from_iter(by_kernel.iter().map(|lengths| lengths[place]));
            close += score(name, &KERNELS, &truth, predicted);
        }
    }
    println!("within {TARGET} in {close} of {}", programs.len() * (KERNELS.len() - 1));
    Ok(())
}

pub fn mechanisms(bench: &Bench) -> Result<()> {
    set_up(bench)?;
    let ways = [8, 1, 4, 32]
        .into_iter()
        .flat_map(|batch| [("libaio", "aio-getevents", batch), ("io_uring", "uring-wait", batch)]);
    let ways = Vec::from_iter(ways);
    let programs =
        Vec::from_iter(ways.iter().map(|&(engine, _, batch)| batched(engine, "randread", batch)));
    programs[0].record(bench, "t.iotape")?;
    let predicted = in_pairs(&ways, |(_, mechanism, batch)| {
        let flags = format!("--mechanism {mechanism} --submit-batch {batch} --reap-batch {batch}");
        predictions(bench, "t.iotape", &["6.12"], &flags)
    })?;
    let programs = Vec::from_iter(&programs);
    let halves = Vec::from_iter(programs.chunks(programs.len().div_ceil(2)));
    let truth = in_pairs(&halves, |half| truths(bench, "6.12", &predicted[0].1, half))?.concat();
    let labels =
        Vec::from_iter(ways.iter().map(|(_, name, batch)| format!("{name} in batches of {batch}")));
    let labels = Vec::from_iter(labels.iter().map(String::as_str));
    let predicted = Vec::from_iter(predicted.iter().map(|(lengths, _)| lengths[0]));
    let close = score("6.12", &labels, &truth, &predicted);
    println!("within {TARGET} in {close} of {}", ways.len() - 1);
    Ok(())
}
