//! A storage engine writes a trace of itself, with `iotape-traces` alone and no privileges.

use std::os::unix::fs::FileExt;
use std::time::Instant;

use iotape_traces::stats::Analysis;
use iotape_traces::{File, Header, Op, Origin, Request, Summary, Thread, Trace, Update, Writer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (pages, start) = (tempfile::tempfile()?, Instant::now());
    let now = || start.elapsed().as_nanos() as u64;

    let mut writer = Writer::new(Vec::new(), &Header::here(Origin::Recording))?;
    let file = writer.add_file(File::new("pages.db"))?;
    let thread = writer.add_thread(Thread::new(std::process::id(), 1, "flusher"))?;
    for offset in (0..100).map(|page| page * 4096) {
        let id = writer.request(&Request::new(now(), thread, Op::Write, file).at(offset, 4096))?;
        let written = pages.write_at(&[0; 4096], offset)?;
        writer.update(Update::reaped(id, now(), written as i64))?;
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default())?)?;

    assert_eq!(Analysis::of(&trace)?.totals.bytes_written, 100 * 4096);
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
