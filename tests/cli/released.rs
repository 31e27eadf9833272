//! Scripts written against a release, and the traces that it wrote, still work.

use serde_json::Value;

use crate::support::Bench;
use crate::support::released::{assert_shape, path, text};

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

#[test]
fn released_traces_give_the_released_rows_and_figures() {
    let bench = Bench::new();
    for name in ["aio", "uring", "posix", "sync", "replay", "import"] {
        std::fs::copy(path(&format!("traces/{name}.iotape")), bench.path("t.iotape")).unwrap();
        let released = text(&format!("traces/{name}.csv"));
        let exported = bench.run("iotape export t.iotape --format csv").out;
        assert_eq!(exported.lines().count(), released.lines().count(), "{name}");
        for (now, released) in exported.lines().zip(released.lines()) {
            // Columns may be added at the end.
            assert!(format!("{now},").starts_with(&format!("{released},")), "{now}\n{released}");
        }
        let figures = serde_json::from_str(&text(&format!("traces/{name}.json"))).unwrap();
        assert_contains(&figures, &bench.run("iotape stats t.iotape --json").json(), name);
    }
}

#[test]
fn released_flags_keep_their_spellings_defaults_and_choices() {
    let bench = Bench::new();
    for line in text("flags.tsv").lines() {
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
        assert!(default.is_empty() || entry.contains(&format!("[default: {default}]")), "{entry}");
        let offered = entry.split("[possible values: ").nth(1).unwrap_or_default();
        for choice in choices.split_whitespace() {
            assert!(offered.split([',', ' ', ']']).any(|own| own == choice), "{choice}: {entry}");
        }
    }
}

/// `kernels` needs a guest, and the system tests check it.
#[test]
fn released_json_keys_keep_their_types() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 400 --read-share 50% --file-size 4MiB");
    bench.write("job.iolog", "fio version 3 iolog\n10 /data/a read 0 4096\n");
    for (shape, line) in [
        ("replay", "replay t.iotape -o r.iotape"),
        ("stats", "stats r.iotape"),
        ("runs", "replay t.iotape --runs 3 -o runs"),
        ("compare", "compare runs runs"),
        ("sweep", "sweep t.iotape --runs 2 --mechanism aio-getevents,sync"),
        ("study", "study blocksize --quick --runs 1"),
        ("import", "import job.iolog"),
        ("doctor", "doctor"),
        ("demo", "demo"),
    ] {
        assert_shape(shape, &bench.attempt(&format!("iotape {line} --json")).json());
    }
}
