//! Reading: statistics, reports and predictions.

use std::fs::File;

use anyhow::Result;
use iotape_traces::{Api, Header, Op, Queue, Request, Summary, Thread, Writer};

use super::applications;
use super::harness::{Bench, at, interleaved};
use crate::setup;

/// Writes `t.iotape`: reads and writes at random, with about 32 in flight.
pub fn write_trace(bench: &Bench, count: u64) -> Result<()> {
    let (mut rng, mut writer) = (
        fastrand::Rng::with_seed(1),
        Writer::new(File::create(bench.path("t.iotape"))?, &Header::default())?,
    );
    let (file, thread) =
        (writer.add_file(iotape_traces::File::new("f"))?, writer.add_thread(Thread::default())?);
    let queue = Some(writer.add_queue(Queue::new(Api::Aio))?);
    for index in 0..count {
        let (submit, op) =
            (index * 5000 + rng.u64(..4000), if rng.u8(..10) < 7 { Op::Read } else { Op::Write });
        let (mut request, complete) = (
            Request::new(submit, thread, op, file).at(rng.u64(..1 << 20) << 12, 4096),
            submit + rng.u64(60_000..260_000),
        );
        (request.api, request.queue, request.batch, request.result) =
            (Api::Aio, queue, index, Some(4096));
        (request.accept, request.complete, request.reap) =
            (Some(submit + rng.u64(900..2000)), Some(complete), Some(complete + rng.u64(..9000)));
        writer.request(&request)?;
    }
    writer.finish(&Summary::default())?;
    Ok(())
}

pub fn stats(bench: &Bench) -> Result<()> {
    for count in [10_000_000_u64, 100_000_000] {
        write_trace(bench, count)?;
        let [stats, report] =
            [bench.run("iotape stats t.iotape")?, bench.run("iotape report t.iotape --full")?];
        println!(
            "{count} requests: stats {:.2} s and {:.0} MB; report {:.2} s and {:.0} MB",
            stats.seconds, stats.resident_mb, report.seconds, report.resident_mb
        );
        let length_ms = count / 200;
        let part = format!("--from {}ms --to {}ms", length_ms / 2, length_ms / 2 + length_ms / 100);
        let [whole, part] = interleaved(3, ["", &part], |window| {
            Ok(bench.run(&format!("iotape report t.iotape --full {window}"))?.seconds)
        })?;
        println!(
            "a hundredth of them is drawn in {part:.2} s, {:.0}% of the whole's time",
            100.0 * part / whole
        );
    }
    Ok(())
}

/// A prediction's speed and memory, beside those of reading the same trace.
pub fn predict(bench: &Bench) -> Result<()> {
    let measure = |what: &str, disk: &str| -> Result<()> {
        let stats = bench.run("iotape stats t.iotape --json")?;
        let requests = at(&stats.json()?, "/requests");
        let run = bench.run(&format!("iotape predict t.iotape --disk {disk} --json"))?;
        println!(
            "{requests} requests of {what} on {disk}: {:.2} million a second, {:.1}× the time of stats, and {:.0} MB",
            requests / run.seconds / 1e6,
            run.seconds / stats.seconds,
            run.resident_mb
        );
        Ok(())
    };
    const PLAIN: &str = "custom:read=200us,parallel=32,iops=100000";
    for count in [3_000_000, 30_000_000] {
        write_trace(bench, count)?;
        measure("a trace with no wake-ups", PLAIN)?;
    }
    bench.run("dd if=/dev/zero of=data bs=1M count=64")?;
    bench.run("iotape record -o t.iotape -- fio --name=j --filename=data --rw=randread --direct=1 --ioengine=io_uring --iodepth=32 --iodepth_batch=8 --time_based --runtime=10")?;
    measure("fio", PLAIN)?;
    measure("fio", "gp3")?;
    setup::packages(applications::PACKAGES)?;
    let mut job = applications::mariadb(bench, bench.folder.path())?;
    job.command = job.command.replace("--events=250 --time=0", "--time=15");
    job.record(bench, &bench.iotape, "t.iotape")?;
    drop(job);
    measure("MariaDB", PLAIN)
}
