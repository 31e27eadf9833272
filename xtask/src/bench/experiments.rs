//! Whether the soaker and the studies can be believed.

use std::time::{Duration, Instant};

use anyhow::Result;
use iotape_replay::Soaker;

use super::harness::{Bench, at, interleaved};
use crate::shell::quoted;

/// The soaker's reading, less the load that a thread really made, in points of one CPU.
fn soaker_error(load: f64) -> Result<f64> {
    let cpu_time = || {
        Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime))
            .unwrap_or_default()
    };
    let soaker = Soaker::start()?;
    let (began, used_before) = (Instant::now(), cpu_time());
    for period in 1..=100 {
        while cpu_time() - used_before < Duration::from_millis(10 * period).mul_f64(load) {}
        std::thread::sleep(Duration::from_millis(10 * period).saturating_sub(began.elapsed()));
    }
    let (used, soak) = (cpu_time() - used_before, soaker.finish());
    Ok(100.0 * (soak.lost_ns as f64 - used.as_nanos() as f64) / soak.elapsed_ns as f64)
}

pub fn studies(bench: &Bench) -> Result<()> {
    let mut errors = Vec::new();
    for load in [0.1, 0.25, 0.5] {
        let own = (0..7).map(|_| soaker_error(load)).collect::<Result<Vec<_>>>()?;
        println!("soaker at a load of {:.0}%: off by {own:+.1?} points", 100.0 * load);
        errors.extend(own);
    }
    let mean = errors.iter().sum::<f64>() / errors.len() as f64;
    let deviation = (errors.iter().map(|error| (error - mean).powi(2)).sum::<f64>()
        / (errors.len() - 1) as f64)
        .sqrt();
    println!(
        "two readings must differ by {:.1} points to differ at 95%",
        2.0 * 2_f64.sqrt() * deviation
    );

    bench.run("sh -c 'head -c 256M /dev/urandom | tee file0 > file1; sync file0 file1'")?;
    let random = "--ioengine=libaio --rw=randread --norandommap --direct=1 --iodepth=32 --iodepth_batch_submit=8 --iodepth_batch_complete_max=32 --numjobs=2 --filename_format=file$jobnum --size=256m";
    let (two, aio, sync) = (
        "--jobs 2 --files 2 --file-size 256MiB",
        "--mechanism aio-getevents --submit-batch 8 --map file1=file1",
        "--mechanism sync",
    );
    let (one, sequential) = (
        "--pattern sequential --depth 1 --file-size 256MiB",
        "--ioengine=psync --rw=read --filename=file0 --invalidate=0",
    );
    for (name, synth, replay, fio) in [
        (
            "batching, random 4 KiB",
            format!("{two} --count 60000"),
            aio,
            format!("{random} --bs=4k --number_ios=30000"),
        ),
        (
            "batching, random 64 KiB",
            format!("{two} --size 64KiB --count 8000"),
            aio,
            format!("{random} --bs=64k --number_ios=4000"),
        ),
        (
            "blocksize, direct 4 KiB",
            format!("{one} --count 4000"),
            sync,
            format!("{sequential} --direct=1 --bs=4k --number_ios=4000"),
        ),
        (
            "blocksize, cached 512 B",
            format!("{one} --buffered --size 512 --count 500000"),
            sync,
            format!("{sequential} --bs=512 --number_ios=500000"),
        ),
    ] {
        bench.run(&format!("iotape synth -o t.iotape {synth}"))?;
        let replay = format!("iotape replay t.iotape --map file0=file0 --json {replay}");
        let [ours, peer] = interleaved(5, [true, false], |is_ours| {
            if *is_ours {
                Ok(at(&bench.run(&replay)?.json()?, "/iops"))
            } else {
                bench.fio("", &fio)
            }
        })?;
        println!("{name}: {ours:.0} IOPS, {:.0}% of fio's", 100.0 * ours / peer);
    }
    Ok(())
}

pub fn guests(bench: &Bench) -> Result<()> {
    bench.run("iotape synth -o t.iotape --count 100 --file-size 4MiB")?;
    for version in ["6.1", "6.12", "7"] {
        let line = format!(
            "iotape kernels t.iotape --emulate --clock real --runs 1 --json --kernel {}",
            quoted(crate::kernels::package(version)?)
        );
        let [seconds] = interleaved(3, [line], |line| {
            Ok(at(&bench.run(line)?.json()?, "/candidates/0/startup_ns") / 1e9)
        })?;
        println!(
            "Linux {version}, emulated: {seconds:.1} s from the package to the first replayed request"
        );
    }
    Ok(())
}
