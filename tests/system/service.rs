//! The flight recorder, as it is left running.

use std::io::{Read, Write};
use std::time::Duration;

use iotape_traces::stats::FindingKind;
use serde_json::Value;

use crate::model_disk::Model;
use crate::recorder::{Mounted, attach, ticking};
use crate::servers::{CLIENTS, EACH, FAST, SPAN, Server};
use crate::support::{Bench, until};

crate::tests! {
    "root losetup mkfs.ext4 chrt" a_long_slowdown_is_one_capture_with_its_recovery_and_its_answer,
    "root losetup mkfs.ext4 chrt" slow_queries_trigger_and_old_captures_make_room_for_theirs,
    "root losetup mkfs.ext4 chrt $IOTAPE_PYTHON" the_metrics_agree_with_the_trace,
    "root losetup mkfs.ext4 chrt" a_capture_says_if_its_query_began_before_the_window,
    "root mount fsfreeze mkfs.ext4" a_frozen_output_holds_up_no_recording,
}

fn captures(bench: &Bench) -> Vec<String> {
    let names =
        bench.root().read_dir().unwrap().map(|own| own.unwrap().file_name().into_string().unwrap());
    crate::support::sorted(names.filter(|name| name.ends_with(".iotape")).collect())
}

/// One client asks without a pause, while the disk is as `model` says.
fn ask_for(server: &Server, model: Model, time: Duration) {
    server.disk.set(model);
    let (mut stream, began) = (server.connect(), std::time::Instant::now());
    while began.elapsed() < time {
        stream.write_all(b"?").and(stream.read_exact(&mut [0])).unwrap();
    }
}

fn a_long_slowdown_is_one_capture_with_its_recovery_and_its_answer() {
    let server = Server::start();
    let flags = "-o t.iotape --keep 3s --trigger-latency 250ms --after 2s";
    let mut recorder = attach(&server.bench, &format!("{flags} -p {}", server.process.pid()));
    for (flush_ms, seconds) in [(4, 6), (300, 4), (4, 4)] {
        ask_for(&server, Model::new(2, flush_ms, 32), Duration::from_secs(seconds));
    }
    recorder.until_it_says("saved t.iotape because");
    let said = recorder.interrupt().exits(0).err;
    assert_eq!(captures(&server.bench), ["t.iotape"], "{said}");

    let saved = server.bench.load("t.iotape");
    let slow = || saved.requests.iter().filter(|own| own.latency() > Some(250_000_000));
    let before = slow().next().unwrap().submit - saved.requests[0].submit;
    let after = saved.requests.last().unwrap().submit - slow().next_back().unwrap().end().unwrap();
    assert!((2_500_000_000..4_000_000_000).contains(&before), "{before}");
    assert!((1_900_000_000..2_500_000_000).contains(&after), "{after}");
    assert!(saved.analysis.findings.iter().any(|finding| finding.kind == FindingKind::Slowdown));
    let answer = saved.analysis.answer().unwrap();
    assert!(answer.contains("flush") && said.contains(&answer), "{answer} in {said}");
}

fn slow_queries_trigger_and_old_captures_make_room_for_theirs() {
    let server = Server::start();
    let bench = &server.bench;
    let flags = "-o t.iotape --keep 2s --trigger-query 200ms --after 0s --budget 64KiB";
    let start = || attach(bench, &format!("{flags} -p {}", server.process.pid()));
    let mut recorder = start();
    ask_for(&server, Model::INSTANT, Duration::from_millis(100));
    recorder.signal(libc::SIGUSR1);
    recorder.until_it_says("saved t.iotape because SIGUSR1");
    bench.run(&format!(
        "iotape record --no-posix {} -p {} --duration 1ms",
        flags.replace("t.iotape", "t-2.iotape"),
        server.process.pid()
    ));
    let mut removed = String::new();
    for number in 3..=12 {
        if number == 7 {
            removed += &recorder.interrupt().exits(0).err;
            recorder = start();
        }
        ask_for(&server, Model::INSTANT, Duration::from_millis(100));
        ask_for(
            &server,
            Model::new(0, if number == 4 { 900 } else { 220 }, 32),
            Duration::from_millis(1),
        );
        recorder.until_it_says(&format!("saved t-{number}.iotape because a query took"));
        if number == 3 {
            bench.run("cp t-3.iotape t-99.iotape");
        }
    }
    removed += &recorder.interrupt().exits(0).err;
    assert!(removed.contains("removed t-3.iotape"), "{removed}");
    let mut left = captures(bench);
    // One that the user asked for, another recorder's, a copy, the worst and the latest.
    for name in ["t.iotape", "t-2.iotape", "t-99.iotape", "t-4.iotape", "t-12.iotape"] {
        assert!(left.contains(&name.into()), "{name} in {left:?}");
    }
    left.retain(|name| !["t.iotape", "t-2.iotape", "t-99.iotape"].contains(&&name[..]));
    let size: usize = left.iter().map(|name| bench.read(name).len()).sum();
    assert!(size <= 64 << 10, "{size} in {left:?}");
}

fn a_capture_says_if_its_query_began_before_the_window() {
    let server = Server::start();
    let flags = format!("--keep 600ms --trigger-query 200ms -p {}", server.process.pid());
    server.bench.attempt(&format!("iotape record -o /dev/null {flags}")).refuses("a file's name");
    let mut recorder = attach(&server.bench, &format!("-o t.iotape {flags}"));
    server.bench.run("mkdir t-2.iotape");
    for (flush_ms, said) in [(300, "saved t.iotape"), (2000, "saved t-3.iotape")] {
        ask_for(&server, Model::new(0, flush_ms, 32), Duration::from_millis(1));
        recorder.until_it_says(said);
    }
    let said = recorder.interrupt().exits(0).err;
    let (first, second) = said.split_once("saved t-3").unwrap();
    assert!(!first.contains("raise --keep") && second.contains("raise --keep"), "{said}");
}

/// As Prometheus's own parser reads them: each sample's name, labels and value.
fn samples(bench: &Bench, name: &str) -> Vec<(String, Value, f64)> {
    let script = "import json, sys; from prometheus_client.parser import text_string_to_metric_families as read; \
        print(json.dumps([own[:3] for family in read(open(sys.argv[1]).read()) for own in family.samples]))";
    let python = std::env::var("IOTAPE_PYTHON").unwrap();
    serde_json::from_value(bench.run(&format!("{python} -c '{script}' {name}")).json()).unwrap()
}

fn the_metrics_agree_with_the_trace() {
    let server = Server::start();
    let bench = &server.bench;
    let meanwhile = server.record("-o t.iotape --metrics m.prom", || {
        server.load(FAST, SPAN);
        samples(bench, "m.prom")
    });
    let (last, stats) =
        (samples(bench, "m.prom"), bench.run("iotape stats --json t.iotape").json());
    let value = |samples: &[(String, Value, f64)], name: &str, label: &str| {
        let is_wanted = |own: &&(String, Value, f64)| {
            own.0 == format!("iotape_{name}") && own.1.to_string().contains(label)
        };
        samples.iter().find(is_wanted).unwrap_or_else(|| panic!("{name} in {samples:?}")).2
    };
    assert!(value(&meanwhile, "recording", "") == 1.0 && value(&last, "recording", "") == 0.0);
    assert!(value(&meanwhile, "query_duration_seconds_count", "") > 0.0);
    let figure = |path: &str| stats.pointer(path).unwrap().as_f64().unwrap();
    let flush = crate::reasons::reasons_of(&stats, "fdatasync")
        .as_array()
        .unwrap()
        .iter()
        .find(|own| own["reason"] == "flush");
    for (name, label, truth) in [
        ("query_duration_seconds_count", "", (CLIENTS * EACH) as f64),
        (
            "query_duration_seconds_sum",
            "",
            figure("/queries/latency_ns/mean") * figure("/queries/count") / 1e9,
        ),
        ("query_duration_seconds_bucket", "\"30\"", figure("/queries/count")),
        ("request_duration_seconds_count", "fdatasync", figure("/syncs")),
        ("request_duration_seconds_bucket", "fdatasync\",\"le\":\"0.001\"", 0.0),
        ("request_bytes_total", "write", figure("/bytes_written")),
        ("wait_seconds_total", "flush", flush.unwrap()["time_ns"].as_f64().unwrap() / 1e9),
        ("lost_events_total", "", 0.0),
    ] {
        let found = value(&last, name, label);
        assert!((found - truth).abs() <= truth * 1e-3, "{name}: {found} and {truth}");
    }
    assert!(value(&last, "recorder_cpu_seconds_total", "") > 0.0);

    let again = format!("iotape record --no-posix -p {} --duration 1ms", server.process.pid());
    bench.run(&format!("{again} -o u.iotape --metrics m.prom"));
    bench
        .attempt(&format!("{again} -o u.iotape --metrics t.iotape"))
        .refuses("not a file of iotape's metrics");
    bench.attempt(&format!("{again} -o new --metrics disk/../new")).refuses("name one file");
}

fn a_frozen_output_holds_up_no_recording() {
    let bench = Bench::new();
    let (_mounted, ticker) = (Mounted::ext4(&bench), ticking(&bench));
    // This buffer holds a fraction of a second.
    let flags = "-o mnt/t.iotape --metrics mnt/m.prom --keep 60s --buffer 40KiB";
    let mut recorder = attach(&bench, &format!("{flags} -p {}", ticker.pid()));
    bench.run("fsfreeze -f mnt");
    recorder.signal(libc::SIGUSR1);
    let ticks = || bench.path("tick.data").metadata().unwrap().len();
    let at_start = ticks();
    until("the buffer would have overflowed", || ticks() > at_start + 600);
    bench.run("fsfreeze -u mnt");
    recorder.until_it_says("saved mnt/t.iotape");
    assert!(!recorder.interrupt().exits(0).err.contains("lost"));
}
