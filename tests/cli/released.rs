//! Scripts written against a release, and the traces that it wrote, still work.

use serde_json::{Value, json};

use crate::support::Bench;
use crate::support::released::{RELEASES, assert_shape, assert_shape_in, path, text};

/// Keys may be added, and nothing else may differ.
fn assert_contains(released: &Value, now: &Value, place: &str) {
    match (released, now) {
        (Value::Object(keys), _) => {
            for (key, value) in keys {
                assert_contains(value, &now[key], &format!("{place}.{key}"));
            }
        }
        (Value::Array(released), Value::Array(now)) if released.len() == now.len() => {
            for (released, now) in released.iter().zip(now) {
                assert_contains(released, now, place);
            }
        }
        _ => assert_eq!(released, now, "{place}"),
    }
}

/// Each release's traces, by their names.
fn released_traces() -> Vec<(&'static str, String)> {
    let mut traces = Vec::new();
    for release in RELEASES {
        for entry in path(release, "traces").read_dir().unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            traces.extend(name.strip_suffix(".iotape").map(|name| (release, name.to_owned())));
        }
    }
    assert_eq!(traces.len(), 11);
    traces
}

#[test]
fn released_traces_give_the_released_rows_and_figures() {
    let bench = Bench::new();
    for (release, name) in released_traces() {
        let own = |extension: &str| format!("traces/{name}.{extension}");
        std::fs::copy(path(release, &own("iotape")), bench.path("t.iotape")).unwrap();
        let released = text(release, &own("csv"));
        let exported = bench.run("iotape export t.iotape --format csv").out;
        assert_eq!(exported.lines().count(), released.lines().count(), "{name}");
        for (now, released) in exported.lines().zip(released.lines()) {
            // Columns may be added at the end.
            assert!(format!("{now},").starts_with(&format!("{released},")), "{now}\n{released}");
        }
        let figures = serde_json::from_str(&text(release, &own("json"))).unwrap();
        let mut now = bench.run("iotape stats t.iotape --json").json();
        // The sentence has gained a range.
        if let Some(Value::String(text)) = now.pointer_mut("/prediction/text") {
            text.replace_range(text.find(" (").unwrap()..=text.find(')').unwrap(), "");
        }
        assert_contains(&figures, &now, &name);
    }
}

#[test]
fn a_released_graph_is_the_same_in_a_copy_and_predicts() {
    let bench = Bench::new();
    std::fs::copy(path("4acb792", "traces/pipeline.iotape"), bench.path("t.iotape")).unwrap();
    bench.run("iotape filter t.iotape -o copy.iotape");
    let released: Value = serde_json::from_str(&text("4acb792", "traces/pipeline.json")).unwrap();
    let copied = bench.run("iotape stats copy.iotape --json").json();
    assert!(released["critical_path"].is_object());
    assert_eq!(copied["critical_path"], released["critical_path"]);
    let replay = bench.run("iotape replay t.iotape --pace causal --json").json();
    let lacks = replay["prediction"]["lacks"].as_array().unwrap();
    assert!(lacks.len() == 1 && lacks[0].as_str().unwrap().contains("no queries"), "{lacks:?}");
}

#[test]
fn a_released_baseline_still_judges() {
    let bench = Bench::new();
    for name in ["baseline.json", "traces/sync.iotape", "traces/pipeline.iotape"] {
        std::fs::copy(path("4acb792", name), bench.path(name.trim_start_matches("traces/")))
            .unwrap();
    }
    let verdict = |trace: &str| {
        let line = format!("iotape compare baseline.json {trace} --by requests --json");
        bench.attempt(&line).json()["verdict"].clone()
    };
    assert_eq!([verdict("sync.iotape"), verdict("pipeline.iotape")], ["same", "regression"]);
}

/// The help's words for these are typed by hand, so this asks a replay what it did.
#[test]
fn a_replay_has_the_released_defaults() {
    let bench = Bench::new();
    // The changelog has the step for the pace of a trace that has wake-ups.
    for (release, cache, pace) in
        [("b81d83b", "cold", "recorded"), ("4acb792", "recorded", "causal")]
    {
        std::fs::copy(path(release, "traces/sync.iotape"), bench.path("t.iotape")).unwrap();
        let expected = json!({
            "submit_batch": "recorded", "reap_batch": "recorded", "pace": pace, "speed": 1.0,
            "timer": "precise", "io": "recorded", "cache": cache,
        });
        let replay = bench.run("iotape replay t.iotape --json").json();
        assert_contains(&expected, &replay["replay"], release);
    }
}

#[test]
fn released_flags_keep_their_spellings_defaults_and_choices() {
    let bench = Bench::new();
    let flags = RELEASES.map(|release| text(release, "flags.tsv")).concat();
    for line in flags.lines() {
        let fields: Vec<_> = line.split('\t').chain(["", ""]).collect();
        let [command, flag, default, choices, ..] = fields[..] else { panic!("{line}") };
        let help = bench.run(&format!("iotape {command} -h")).out;
        let is_entry = |line: &str| {
            let text = line.trim_start();
            line.len() - text.len() <= 6 && text.starts_with(['-', '<'])
        };
        let mut lines = help.lines().skip_while(|line| {
            !is_entry(line) || !format!("{} ", line.trim()).starts_with(&format!("{flag} "))
        });
        let first = lines.next().unwrap_or_else(|| panic!("{command} {flag} is gone"));
        let entry = [first].into_iter().chain(lines.take_while(|line| !is_entry(line)));
        let entry = Vec::from_iter(entry.flat_map(str::split_whitespace)).join(" ");
        let default = match (flag, default) {
            // Their help said `cold`, which holds only for a trace that does not know the cache.
            ("--cache", _) => "recorded",
            ("--pace", "recorded") => "auto",
            _ => default,
        };
        assert!(default.is_empty() || entry.contains(&format!("[default: {default}]")), "{entry}");
        let offered = entry.split("[possible values: ").nth(1).unwrap_or_default();
        for choice in choices.split_whitespace() {
            assert!(offered.split([',', ' ', ']']).any(|own| own == choice), "{choice}: {entry}");
        }
    }
}

/// Keys that have a value or not by the noise, or by what this machine allows; and a note's count, which only some have.
const UNCERTAIN: &[&str] = &[
    "blocked_share",
    "command",
    "count",
    "more_runs",
    "problem",
    "recommended",
    "smallest_detectable",
];

/// `kernels` needs a guest, and the system tests check it.
#[test]
fn released_json_keys_keep_their_types() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 400 --read-share 50% --file-size 4MiB");
    bench.run("iotape synth -o timed.iotape --rate 2000 --count 200 --file-size 1MiB");
    bench.write("job.iolog", "fio version 3 iolog\n10 /data/a read 0 4096\n");
    for (shape, line) in [
        ("replay", "replay t.iotape -o r.iotape"),
        ("runs", "replay t.iotape --runs 3 -o runs"),
        ("compare", "compare runs runs"),
        ("sweep", "sweep t.iotape --runs 2 --mechanism aio-getevents --depth 4,8"),
        ("study", "study blocksize --quick --runs 1"),
        ("headroom", "headroom timed.iotape --p99 5s --runs 1"),
        ("import", "import job.iolog"),
        ("doctor", "doctor"),
    ] {
        assert_shape(shape, &bench.attempt(&format!("iotape {line} --json")).json(), UNCERTAIN);
    }
    // Its runs are a recording and some replays, each of which lacks figures that the other has.
    let of_one_kind = "replay user_ns system_ns context_switches mean p50 p99 p999 max count";
    let demo = bench.run("iotape demo --json").json();
    assert_shape("demo", &demo, &Vec::from_iter(of_one_kind.split(' ')));
    // One release's shape is that of a recording, and the other's that of a replay.
    std::fs::copy(path("b81d83b", "traces/aio.iotape"), bench.path("old.iotape")).unwrap();
    for (release, trace) in [("b81d83b", "old.iotape"), ("4acb792", "r.iotape")] {
        let stats = bench.run(&format!("iotape stats {trace} --json")).json();
        assert_shape_in(release, "stats", &stats, UNCERTAIN);
    }
}
