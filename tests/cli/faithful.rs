//! A replay does the work that was recorded: no more, no less, and on files as they were.

use iotape_traces::*;

use crate::support::{Bench, until};

/// Writes `t.iotape`, of two threads and two files that start with `size` bytes. Rows are a microsecond apart.
fn write_trace(bench: &Bench, size: u64, rows: impl IntoIterator<Item = Request>) {
    let mut writer = Writer::new(Vec::new(), &Header::new(Origin::Recording)).unwrap();
    for number in [1, 2] {
        let mut file = File::opened(format!("file{number}"), false);
        file.size = Some(size);
        writer.add_file(file).and(writer.add_thread(Thread::new(1, number, ""))).unwrap();
    }
    for (time, mut row) in (0..).step_by(1000).zip(rows) {
        (row.submit, row.reap) = (time, Some(time + 500));
        writer.request(&row).unwrap();
    }
    bench.write("t.iotape", writer.finish(&Summary::default()).unwrap());
}

fn row(thread: u32, api: Api, op: Op, offset: u64, length: u64) -> Request {
    let mut row = Request::new(0, ThreadId(thread), op, FileId(0)).at(offset, length);
    (row.api, row.result) = (api, Some(if op.transfers() { length as i64 } else { 0 }));
    row
}

#[test]
fn no_request_overtakes_one_that_gives_its_file_the_size_that_it_needs() {
    let bench = Bench::new();
    let growing = (0..100).flat_map(|block| {
        [(0, Op::Write), (0, Op::Fdatasync), (1, Op::Read)]
            .map(|(thread, op)| row(thread, Api::Sync, op, block << 16, 1 << 16))
    });
    let resizing = (0..100).flat_map(|_| {
        [
            row(0, Api::Sync, Op::Truncate, 0, 0),
            row(0, Api::Sync, Op::Truncate, 1 << 20, 0),
            row(1, Api::Mmap, Op::Write, 1 << 19, 4096),
        ]
    });
    write_trace(&bench, 0, growing.chain(resizing));
    for flags in [
        "--pace recorded",
        "--pace max",
        "--pace causal",
        "--pace max --sync-calls convert --depth 8",
    ] {
        let replay = bench.run(&format!("iotape replay t.iotape {flags} --json")).json();
        assert_eq!(
            (&replay["bytes_read"], &replay["errors"]),
            (&(100 << 16).into(), &0.into()),
            "{flags}"
        );
    }
}

#[test]
fn calls_that_were_refused_are_left_out_and_counted() {
    let bench = Bench::new();
    let mut refused = row(0, Api::Mmap, Op::Fdatasync, 0, 4096);
    refused.result = Some(-i64::from(libc::EINVAL));
    write_trace(&bench, 4096, [row(0, Api::Mmap, Op::Write, 0, 4096), refused].repeat(200));
    bench.run("iotape replay t.iotape --pace causal -o r.iotape");
    let result = bench.load("r.iotape");
    assert_eq!((result.analysis.totals.syncs, result.count(NoteKind::RefusedLeftOut)), (0, 200));
    assert!(result.analysis.prediction().is_some());
}

#[test]
fn a_short_transfer_that_is_new_means_no_prediction() {
    let bench = Bench::new();
    write_trace(&bench, 0, [row(0, Api::Sync, Op::Write, 0, 1 << 20)]);
    let replay = "$0 replay t.iotape --pace causal --json";
    assert!(bench.shell(replay).json()["prediction"].is_object());
    let cut = bench.shell(&format!("ulimit -f 500 && {replay}")).json();
    assert!(
        cut["prediction"].is_null() && cut["no_prediction"].to_string().contains("fewer bytes"),
        "{cut}"
    );
}

#[test]
fn a_clone_whose_source_ends_a_chunk_is_made() {
    let bench = Bench::new();
    // A chunk ends where its paths fill it.
    let mut writer = Writer::new(Vec::new(), &Header::new(Origin::Recording)).unwrap();
    writer.add_file(File::new("copy")).and(writer.add_thread(Thread::default())).unwrap();
    for number in 0..50 {
        let file = writer.add_file(File::new(format!("{number:9000}"))).unwrap();
        let mut source = row(0, Api::Sync, Op::CloneSource, 0, 4096);
        source.file = file;
        writer
            .request(&source)
            .and(writer.request(&row(0, Api::Sync, Op::Clone, 0, 4096)))
            .unwrap();
    }
    bench.write("t.iotape", writer.finish(&Summary::default()).unwrap());
    let mut reader = bench.load("t.iotape").trace.reader().with_dependencies();
    assert_eq!(
        reader.next_chunk().unwrap().unwrap().steps.rows().last().unwrap().op,
        Op::CloneSource
    );
    assert_eq!(
        bench.run("iotape replay t.iotape --mechanism null --pace max --json").json()["requests"],
        50
    );
}

#[test]
fn kept_files_that_another_trace_has_spoiled_are_made_again() {
    let bench = Bench::new();
    let read = row(0, Api::Sync, Op::Read, 0, 1 << 20);
    for rows in [vec![read, row(0, Api::Sync, Op::Discard, 0, 1 << 20)], vec![read]] {
        write_trace(&bench, 1 << 20, rows);
        bench.run("iotape replay t.iotape --keep-files --dir kept");
    }
    assert_eq!(bench.shell("ls kept").out.lines().count(), 1);
    assert_eq!(bench.shell("cmp -n 4096 kept/*/0 /dev/zero").code, 1);
}

#[test]
fn a_killed_replays_folder_is_removed_by_the_next_and_a_running_ones_is_not() {
    let bench = Bench::new();
    bench.run("iotape synth -o long.iotape --rate 10 --count 600 --buffered --file-size 1MiB");
    bench.run("iotape synth -o short.iotape --count 10 --buffered --file-size 1MiB");
    bench.run("iotape replay short.iotape --keep-files");
    let killed = bench.start("iotape replay long.iotape");
    until("it has its files", || bench.shell("ls iotape-scratch-*/0").out.lines().count() == 2);
    bench.run("iotape replay short.iotape");
    assert_eq!(bench.leftovers().len(), 2);
    drop(killed);
    bench.run("iotape replay short.iotape");
    assert_eq!(bench.leftovers().len(), 1);
}
