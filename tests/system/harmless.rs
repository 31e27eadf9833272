//! The recorder only watches, and loses nothing that it has caught.

use std::time::Duration;

use iotape_traces::NoteKind;

use crate::fuse_file::FuseFile;
use crate::recorder::{Mounted, attach, ticking};
use crate::support::Bench;
use crate::workloads;

crate::tests! {
    "root" a_lease_or_a_watch_sees_no_open_and_other_files_keep_their_extents,
    "root" a_fuse_file_is_never_opened,
    "root" a_stack_can_be_unwound_from_inside_posix_aio,
    "root" the_command_keeps_its_limits_and_its_arguments_to_itself,
    "root" a_restarted_flight_recorder_replaces_no_capture,
    "root mount" a_capture_that_finds_no_space_is_saved_once_there_is,
}

/// The names of the files whose extents a trace has.
pub fn surveyed(bench: &Bench, trace: &str) -> Vec<String> {
    let recorded = bench.load(trace);
    let (mut reader, mut names) = (recorded.trace.reader(), Vec::new());
    while let Some(chunk) = reader.next_chunk().unwrap() {
        let paths = chunk.extents.iter().map(|extents| &recorded.catalog[extents.file].path);
        names.extend(paths.map(|path| path.rsplit('/').next().unwrap().to_owned()));
    }
    names
}

fn a_lease_or_a_watch_sees_no_open_and_other_files_keep_their_extents() {
    let bench = Bench::new();
    bench
        .shell("mkdir watched && truncate -s 1M early.leased late.leased watched/data plain")
        .exits(0);
    let command = format!("{} && cat plain > /dev/null", workloads::command("leases watched"));
    bench.run(&format!("iotape record --no-posix -o t.iotape -- sh -c '{command}'"));
    let names = surveyed(&bench, "t.iotape");
    assert!(
        names.contains(&"plain".into()) && !names.contains(&"early.leased".into()),
        "{names:?}"
    );
    assert!(bench.load("t.iotape").count(NoteKind::ExtentsUnknown) >= 2);
}

fn a_fuse_file_is_never_opened() {
    let bench = Bench::new();
    let file = FuseFile::at(&bench.path("remote"));
    bench.run("iotape record --no-posix -o t.iotape -- sh -c 'cat remote > /dev/null; sleep 0.4'");
    assert!(!bench.load("t.iotape").on("/remote").is_empty());
    assert_eq!(file.opens(), 1);
}

fn a_stack_can_be_unwound_from_inside_posix_aio() {
    let (_, recorded) = crate::tracer::record("", &workloads::command("unwinding"));
    assert!(recorded.trace.header().probes.contains(&"uprobes".into()));
}

fn the_command_keeps_its_limits_and_its_arguments_to_itself() {
    let bench = Bench::new();
    let record = "$0 record -o t.iotape -- sh -c 'ulimit -Sn' --password=hunter2";
    let ended = bench.shell(&format!("ulimit -Sn 32 && {record}")).exits(0);
    let recorded = bench.load("t.iotape");
    let header = recorded.trace.header();
    assert_eq!(
        (ended.out.trim(), &header.command[1..].join(" ")[..]),
        ("32", "record -o t.iotape -- sh")
    );
    assert!(
        ["page_faults", "uprobes"].iter().all(|probe| header.probes.contains(&probe.to_string()))
    );

    let without_raising = "setpriv --bounding-set -sys_resource";
    bench
        .shell(&format!("ulimit -n 32 && {without_raising} {record}"))
        .refuses("raise it with ulimit -n");
}

fn a_restarted_flight_recorder_replaces_no_capture() {
    let bench = Bench::new();
    let ticker = ticking(&bench);
    let record = format!(
        "iotape record --no-posix -o t.iotape --keep 1s --duration 300ms -p {}",
        ticker.pid()
    );
    bench.run(&record);
    let first = bench.read("t.iotape");
    bench.write("t-2.iotape", "another capture");
    assert!(bench.run(&record).err.contains("saved t-3.iotape"));
    assert!(bench.read("t.iotape") == first && bench.text("t-2.iotape") == "another capture");
    assert!(!bench.load("t-3.iotape").requests.is_empty());
}

fn a_capture_that_finds_no_space_is_saved_once_there_is() {
    let bench = Bench::new();
    bench.shell("mkdir mnt && mount -t tmpfs -o size=128k none mnt").exits(0);
    let (_mounted, ticker) = (Mounted(&bench), ticking(&bench));
    let mut recorder = attach(&bench, &format!("-o mnt/t.iotape --keep 500ms -p {}", ticker.pid()));
    bench.write("mnt/ballast", vec![1; 128 << 10]);
    std::thread::sleep(Duration::from_millis(500));
    recorder.signal(libc::SIGUSR1);
    recorder.until_it_says("the recording goes on");
    let failed_at = bench.path("tick.data").metadata().unwrap().len();
    std::thread::sleep(Duration::from_secs(2));
    std::fs::remove_file(bench.path("mnt/ballast")).unwrap();
    recorder.until_it_says("saved mnt/t.iotape");
    let saved = bench.load("mnt/t.iotape");
    assert!(saved.requests.len() > 50 && saved.requests.last().unwrap().offset <= failed_at);

    bench.shell("cat /dev/zero > mnt/ballast");
    recorder.signal(libc::SIGUSR1);
    recorder.until_it_says("no space for mnt/t-2.iotape");
    recorder.interrupt().refuses("1 capture could not be saved");
}
