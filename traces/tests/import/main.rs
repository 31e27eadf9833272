//! The importers, on files made here.

mod binary;
mod cases;
mod losses;
mod text;

use std::io::{Cursor, Read};

use iotape_traces::import::{Input, Options, Report, import};
use iotape_traces::{Error, Op, Request, Trace};

/// Time in nanoseconds, whether it writes, sector, and sectors.
type Row = (u64, bool, u64, u64);

const SECOND: u64 = 1_000_000_000;

/// The files are named as fio names its logs of latency, which alone are told by their names.
fn convert(
    files: &[&[u8]],
    change: impl FnOnce(&mut Options),
) -> Result<(Report, Vec<Request>), Error> {
    convert_named(&Vec::from_iter(files.iter().map(|file| ("in_lat.1.log", *file))), change)
}

fn convert_named(
    files: &[(&str, &[u8])],
    change: impl FnOnce(&mut Options),
) -> Result<(Report, Vec<Request>), Error> {
    let (mut options, mut bytes) = (Options::default(), Vec::new());
    change(&mut options);
    let report = import(
        files.iter().map(|(name, file)| Input::new(name, Cursor::new(file.to_vec()))).collect(),
        &options,
        &mut bytes,
    )?;
    Ok((report, Trace::from_bytes(bytes)?.requests().collect::<Result<_, _>>()?))
}

fn as_rows(requests: &[Request]) -> Vec<Row> {
    requests
        .iter()
        .map(|request| {
            (request.submit, request.op == Op::Write, request.offset / 512, request.length / 512)
        })
        .collect()
}

/// In microseconds.
fn latencies(requests: &[Request]) -> Vec<Option<u64>> {
    requests.iter().map(|request| Some(request.latency()? / 1000)).collect()
}

fn warns(report: &Report, text: &str) -> bool {
    report.notes.iter().any(|note| note.warning && note.text.contains(text))
}

#[test]
fn a_full_disk_is_told_at_once_though_the_pipe_is_quiet() {
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |time: u64| format!("1,R,{},4096,{}\n", rng.u64(..1 << 30) << 12, (1 << 50) + time);
    let lines = String::from_iter((0..80_000).map(line));
    let (quiet, _still_open) = std::io::pipe().unwrap();
    let mut options = Options::default();
    options.format = Some(iotape_traces::import::Format::Alibaba);
    let input = Input::new("pipe", Cursor::new(lines).chain(quiet));
    let error = import(vec![input], &options, &mut [0; 4096][..]).unwrap_err();
    assert!(error.to_string().contains("write"), "{error}");
}
