//! Imports: their speed against blkparse, and how they grow.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

use super::harness::{Bench, interleaved};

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

/// The lines of one request.
type Lines = fn(u64, u64, &mut fastrand::Rng) -> String;

fn seconds(micros: u64) -> String {
    format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

/// The forms that hold the most back, each with its name and flags.
const GROWING: [(&str, &str, Lines); 4] = [
    ("lossy.blkparse", "", |index, sector, rng| {
        let kept = (0..).zip(['Q', 'D', 'C']).filter(|_| rng.u8(..5) > 0);
        let line = |(step, action): (u64, char)| {
            let number = 3 * index + step + 1;
            format!("8,0 0 {number} {} 9 {action} R {sector} + 8 [0]\n", seconds(3 * number))
        };
        kept.map(line).collect()
    }),
    ("ftrace.txt", "", |index, sector, _| {
        let line = |(step, event)| {
            format!(
                "a-9 [000] {}: block_rq_{event}: 8,0 R () {sector} + 8 [0]\n",
                seconds(9 * index + step)
            )
        };
        [(0, "issue"), (5, "complete")].map(line).concat()
    }),
    ("biosnoop.txt", "", |index, sector, rng| {
        let took_ms = if index % 100_000 == 0 { 30_000 } else { rng.u32(..9) };
        format!("{} app 9 sda R {sector} 4096 {took_ms}.25\n", seconds(9 * index))
    }),
    ("jobs.iolog", "--logs jobs", |index, sector, _| {
        let header = if index % 100_000 == 0 { "fio version 3 iolog\n" } else { "" };
        format!("{header}{} /f read {} 4096\n", 9 * (index % 100_000), sector << 9)
    }),
];

pub fn growth(bench: &Bench) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, flags, lines) in GROWING {
        let mut import = |count: u64| {
            let mut out = BufWriter::new(File::create(bench.path(name))?);
            for index in 0..count {
                out.write_all(lines(index, rng.u64(..1 << 22) << 3, &mut rng).as_bytes())?;
            }
            out.flush()?;
            bench.run(&format!("prlimit --as=512000000 iotape import {name} {flags} -o t.iotape"))
        };
        let [usual, tenfold] = [import(500_000)?, import(5_000_000)?];
        println!(
            "{name}: {:.2} s and {:.0} MB; ten times as much takes {:.1}× as long, and {:.0} MB",
            usual.seconds,
            usual.resident_mb,
            tenfold.seconds / usual.seconds,
            tenfold.resident_mb
        );
        std::fs::remove_file(bench.path(name))?;
    }
    Ok(())
}
