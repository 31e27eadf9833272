//! Reading: statistics and reports.

use std::fs::File;

use anyhow::Result;
use iotape_traces::{Api, Header, Op, Queue, Request, Summary, Thread, Writer};

use super::harness::{Bench, interleaved};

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
