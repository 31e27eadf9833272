//! Fuzzes the readers of traces and of models, and each importer, each for a given time on a CPU.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use iotape_traces::import::Format;

use crate::shell::{command, cpu_seconds, read, run};

const READER: &str = "reader";
const MODEL: &str = "model";

fn fuzz_one(name: &str, seconds: u32) -> Result<()> {
    let (program, seeds) = match name {
        READER => (READER, ""),
        MODEL => (MODEL, "fuzz/models"),
        _ => ("import", "traces/tests/import/cases"),
    };
    std::fs::create_dir_all(format!("fuzz/corpus/{name}"))?;
    let log = tempfile::NamedTempFile::new()?;
    let mut fuzzer = command(&format!(
        "env IOTAPE_FORMAT={name} \
         fuzz/target/x86_64-unknown-linux-gnu/release/{program} -verbosity=0 -rss_limit_mb=512 -timeout=60 \
         -len_control=0 -max_len=1024 -dict=fuzz/words.dict -artifact_prefix=fuzz/artifacts/{name}- \
         fuzz/corpus/{name} {seeds}"
    ))?
    .stderr(log.reopen()?)
    .spawn()?;
    // libFuzzer's own limit is on the clock, which runs on while others have the CPU.
    while cpu_seconds(fuzzer.id())? < f64::from(seconds) {
        std::thread::sleep(Duration::from_secs(1));
        if fuzzer.try_wait()?.is_some() {
            bail!("{name} failed:\n{}", String::from_utf8_lossy(&std::fs::read(&log)?));
        }
    }
    fuzzer.kill()?;
    fuzzer.wait()?;
    println!("{name}: nothing found in {seconds} s of CPU time");
    Ok(())
}

/// With no `names`, all of them.
pub fn fuzz(seconds: u32, names: &[&str]) -> Result<()> {
    let formats = Format::ALL.iter().map(|format| format.name());
    let all = Vec::from_iter([READER, MODEL].into_iter().chain(formats).chain(["detected"]));
    ensure!(names.iter().all(|name| all.contains(name)), "choose among {}", all.join(", "));
    if read("cargo fuzz --version").is_err() {
        run("cargo install --locked cargo-fuzz")?;
    }
    // The code under test has no `unsafe`, so a sanitizer would only slow it.
    run("cargo fuzz build --sanitizer none --debug-assertions")?;
    std::fs::create_dir_all("fuzz/artifacts")?;

    let waiting = Mutex::new(if names.is_empty() { all.iter() } else { names.iter() });
    let work = || {
        let taken = std::iter::from_fn(|| waiting.lock().ok()?.next());
        taken
            .filter_map(|name| fuzz_one(name, seconds).err())
            .inspect(|error| eprintln!("{error}"))
            .count()
    };
    let cpus = std::thread::available_parallelism()?.get();
    let failures: usize = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..cpus).map(|_| scope.spawn(work)));
        workers.into_iter().map(|worker| worker.join().unwrap_or(1)).sum()
    });
    ensure!(failures == 0, "{failures} failed; their inputs are in fuzz/artifacts");
    Ok(())
}
