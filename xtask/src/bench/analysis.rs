//! Reading: statistics, reports and imports.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;
use iotape_traces::{Api, Header, Op, Queue, Request, Summary, Thread, Writer};

use super::harness::{Bench, interleaved};

pub fn stats(bench: &Bench) -> Result<()> {
    for count in [10_000_000_u64, 100_000_000] {
        let (mut rng, mut writer) = (
            fastrand::Rng::with_seed(1),
            Writer::new(File::create(bench.path("t.iotape"))?, &Header::default())?,
        );
        let (file, thread) = (
            writer.add_file(iotape_traces::File::new("f"))?,
            writer.add_thread(Thread::default())?,
        );
        let queue = Some(writer.add_queue(Queue::new(Api::Aio))?);
        for index in 0..count {
            let (submit, op) = (
                index * 5000 + rng.u64(..4000),
                if rng.u8(..10) < 7 { Op::Read } else { Op::Write },
            );
            let (mut request, complete) = (
                Request::new(submit, thread, op, file).at(rng.u64(..1 << 20) << 12, 4096),
                submit + rng.u64(60_000..260_000),
            );
            (request.api, request.queue, request.batch, request.result) =
                (Api::Aio, queue, index, Some(4096));
            (request.accept, request.complete, request.reap) = (
                Some(submit + rng.u64(900..2000)),
                Some(complete),
                Some(complete + rng.u64(..9000)),
            );
            writer.request(&request)?;
        }
        writer.finish(&Summary::default())?;
        let [stats, report] =
            [bench.run("iotape stats t.iotape")?, bench.run("iotape report t.iotape")?];
        println!(
            "{count} requests: stats {:.2} s and {:.0} MB; report {:.2} s and {:.0} MB",
            stats.seconds, stats.resident_mb, report.seconds, report.resident_mb
        );
        let length_ms = count / 200;
        let part = format!("--from {}ms --to {}ms", length_ms / 2, length_ms / 2 + length_ms / 100);
        let [whole, part] = interleaved(3, ["", &part], |window| {
            Ok(bench.run(&format!("iotape report t.iotape {window}"))?.seconds)
        })?;
        println!(
            "a hundredth of them is drawn in {part:.2} s, {:.0}% of the whole's time",
            100.0 * part / whole
        );
    }
    Ok(())
}

pub fn write_alibaba(path: &std::path::Path, lines: u64) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut out = BufWriter::new(File::create(path)?);
    for index in 0..lines {
        let time = 1_577_808_000_000_000 + index * 7;
        writeln!(out, "{},R,{},4096,{time}", rng.u32(..100), rng.u64(..1 << 25) << 12)?;
    }
    Ok(out.into_inner()?.sync_all()?)
}

pub fn import(bench: &Bench) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for count in [5_000_000_u64, 50_000_000] {
        write_alibaba(&bench.path("in.csv"), count)?;
        let import = bench.run("iotape import in.csv")?;
        println!(
            "{count} Alibaba lines: {:.1} million a second, {:.0} MB",
            count as f64 / import.seconds / 1e6,
            import.resident_mb
        );
    }

    let mut out = BufWriter::new(File::create(bench.path("sda.blktrace.0"))?);
    for index in 0..500_000_u64 {
        let sector = rng.u64(..1 << 25) << 3;
        for (step, action) in (0..).zip([1, 4, 7, 8]) {
            let fields = [
                (0x6561_7407, 4),
                (4 * index + step + 1, 4),
                (index * 9000 + step * 2000, 8),
                (sector, 8),
                (4096, 4),
                (action | 0x101 << 16, 4),
                (9, 4),
                (8 << 20, 4),
                (0, 8),
            ];
            fields.into_iter().try_for_each(|(value, width): (u64, usize)| {
                out.write_all(&value.to_le_bytes()[..width])
            })?;
        }
    }
    out.flush()?;
    let lines = [
        "iotape import sda.blktrace.0",
        "blkparse -i sda -o /dev/null",
        "blkparse -i sda -O -d /dev/null",
    ];
    let [ours, text, binary] = interleaved(3, lines, |line| Ok(bench.run(line)?.seconds))?;
    println!(
        "2 million blktrace events: {ours:.2} s; blkparse takes {:.1}× as long, or {:.1}× with no text output",
        text / ours,
        binary / ours
    );
    Ok(())
}
