//! `predict`, `size` and what `calibrate` refuses.

use serde_json::Value;

use crate::support::Bench;

/// `t.iotape` is 2,000 reads a second of 16 KiB, and `db.iotape` a real recording.
fn with_traces() -> Bench {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --rate 2000 --poisson --count 6000 --size 16KiB");
    bench.write("db.iotape", iotape_traces::SAMPLE);
    bench
}

fn number(value: &Value, path: &str) -> f64 {
    value.pointer(path).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {path} in {value}"))
}

#[test]
fn a_prediction_is_an_ordinary_trace_and_the_same_each_time() {
    let bench = with_traces();
    let said =
        bench.run("iotape predict db.iotape --disk gp3 -o a.iotape --picture a.svg --json").json();
    bench.run("taskset -c 0 iotape predict db.iotape --disk gp3 -o b.iotape");
    assert!(bench.read("a.iotape") == bench.read("b.iotape"));
    assert_eq!(said, bench.run("iotape stats a.iotape --json").json());
    assert_eq!(
        (&said["origin"], &said["model"]["disk"]),
        (&"modelled".into(), &"gp3 (3,000 IOPS, 125 MiB/s)".into())
    );
    assert_eq!(said["requests"], bench.load("db.iotape").analysis.totals.requests);
    assert!(bench.text("a.svg").contains("modelled on gp3") && bench.leftovers().is_empty());

    let replayed = bench.run("iotape replay t.iotape --mechanism null --pace max --json").json();
    assert!(replayed.as_object().unwrap().keys().eq(said.as_object().unwrap().keys()));
}

#[test]
fn a_preset_gives_a_wider_range_and_says_why() {
    let bench = with_traces();
    let [preset, sure] = ["gp3:iops=16000", "gp3:iops=16000,uncertainty=1"]
        .map(|disk| bench.run(&format!("iotape predict db.iotape --disk {disk} --json")));
    assert!(preset.err.contains("unmeasured") && preset.err.contains("iotape calibrate"));
    assert!(!sure.err.contains("unmeasured"));
    let width = |said: &Value| {
        number(said, "/prediction/ratio_high") / number(said, "/prediction/ratio_low")
    };
    assert!(width(&preset.json()) > 1.2 * width(&sure.json()));
    assert!(
        bench
            .run("iotape predict t.iotape --disk gp3:iops=500")
            .out
            .contains("from 3,000 to 80,000")
    );
}

#[test]
fn one_modelled_run_a_side_gives_a_verdict() {
    let bench = with_traces();
    for (name, latency) in [("slow", "2ms"), ("fast", "1ms"), ("alike", "1.02ms")] {
        bench
            .run(&format!("iotape predict t.iotape --disk custom:read={latency} -o {name}.iotape"));
    }
    assert!(bench.run("iotape compare slow.iotape fast.iotape").out.contains("improvement:"));
    assert!(bench.run("iotape compare fast.iotape alike.iotape").out.contains("same:"));
    bench.attempt("iotape compare fast.iotape slow.iotape").exits(1);
}

#[test]
fn the_size_that_is_named_keeps_the_limit_and_two_thirds_of_it_does_not() {
    let bench = with_traces();
    let size =
        bench.run("iotape size t.iotape --disk custom:read=1ms --p99 5ms --json -o out").json();
    let [iops, throughput] = ["/iops", "/throughput_bytes"].map(|key| number(&size, key) as u64);
    let p99 = |iops: u64, throughput: u64| {
        let line = format!(
            "iotape predict t.iotape --disk custom:read=1ms,iops={iops},throughput={throughput} --json"
        );
        number(&bench.run(&line).json(), "/latency_ns/p99")
    };
    assert!(p99(iops, throughput) <= 5e6, "{size}");
    assert!(p99(iops * 2 / 3, throughput) > 5e6 && p99(iops, throughput * 2 / 3) > 5e6, "{size}");
    assert!(size["points"].as_array().unwrap().len() > 10 && bench.path("out/size.png").exists());
}

#[test]
fn size_keeps_to_what_is_offered_or_says_what_the_limit_is() {
    let bench = with_traces();
    let size = |flags: &str| bench.run(&format!("iotape size t.iotape {flags} --json")).json();
    let least = size("--disk gp3 --p99 20ms");
    assert_eq!((&least["iops"], &least["throughput_bytes"]), (&3000.into(), &(125 << 20).into()));
    let by_size = size("--disk gp2 --p99 20ms");
    assert!(
        (700.0..900.0).contains(&(number(&by_size, "/size_bytes") / f64::from(1 << 30))),
        "{by_size}"
    );
    assert_eq!(size("--disk azure-premium --p99 20ms")["iops"], 2300);
    let never = size("--disk gp3 --p99 100us");
    assert!(
        never["iops"].is_null()
            && never["conclusion"].as_str().unwrap().contains("latency is the limit")
    );
    bench.attempt("iotape size t.iotape --disk gp3 --query-p99 1ms").refuses("has no queries");
    bench.attempt("iotape size t.iotape --disk gp3 --within 5%").refuses("has no latencies");
    bench.attempt("iotape size t.iotape --disk gp3").refuses("--query-p99");
}

#[test]
fn a_bad_model_is_refused_by_its_key() {
    let bench = with_traces();
    for (name, contents) in [
        ("typo.json", r#"{"read": "1ms", "iopz": 5}"#),
        ("bare.json", r#"{"read": 500}"#),
        ("twice.json", r#"{"read": "1ms", "read": "2ms"}"#),
        ("cut.json", r#"{"read": "1ms","#),
        ("empty.json", "{}"),
    ] {
        bench.write(name, contents);
    }
    for (disk, complaint) in [
        ("typo.json", r#"no key "iopz""#),
        ("bare.json", r#""read" cannot be "500""#),
        ("twice.json", r#""read" is given twice"#),
        ("cut.json", "line 1"),
        ("empty.json", r#""read" is missing"#),
        ("absent.json", "No such file"),
        ("db.iotape", "64 KiB"),
        ("gp4", "the names are gp3"),
        ("gp2", r#""size" is missing"#),
        ("gp2:size=100", r#""size" cannot be"#),
        ("'gp3:read=1 5ms'", r#""read" cannot be"#),
        ("gp3:iops=0", r#""iops" cannot be"#),
        ("gp3:iops=6,000", r#"after "iops""#),
        ("gp3:throughput=250", r#""throughput" cannot be"#),
        ("custom:read=2ms,read_p99=1ms", r#""read_p99" cannot be less"#),
        ("custom:read=2ms,iops=5,burst_iops=9", r#""burst_time" is missing"#),
    ] {
        bench
            .attempt(&format!("iotape predict t.iotape --disk {disk} -o out.iotape"))
            .refuses(complaint);
    }
    assert!(!bench.path("out.iotape").exists());
}

#[test]
fn a_model_as_an_editor_saves_it_reads_like_a_clean_one() {
    let bench = with_traces();
    let text = "\u{feff}{\r\n \"name\": \"custom\", \"read\": \" 1.5 ms\", \"iops\": 2500.0, \"throughput\": null\r\n}\r\n";
    bench.write("a:b.json", text);
    bench.write("wide.json", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    let said = |disk: &str| bench.run(&format!("iotape predict t.iotape --disk {disk}")).out;
    let clean = said("custom:read=1500us,iops=2500");
    assert!(said("a:b.json") == clean && said("wide.json") == clean);
    assert_eq!(said("wide.json:iops=900"), said("custom:read=1500us,iops=900"));
    bench.attempt("iotape predict t.iotape --disk wide.json -o wide.json").refuses("also an input");
}

#[test]
fn a_folder_with_no_disk_is_not_calibrated() {
    let bench = Bench::new();
    bench.attempt("iotape calibrate --dir /dev/shm -o m.json").refuses("in memory");
    bench.attempt("iotape calibrate --dir absent -o m.json").refuses("--dir");
    assert!(!bench.path("m.json").exists());
}
