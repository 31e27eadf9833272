use serde_json::Value;

use crate::support::Bench;

fn with_trace() -> Bench {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --buffered --count 400 --rate 20000 --read-share 50% --file-size 1MiB --sync-every 100");
    bench
}

#[test]
fn json_has_every_promised_key_and_null_for_what_is_unknown() {
    let bench = with_trace();
    let (replayed, synthetic) = (
        bench.run("iotape replay t.iotape --mechanism posix-suspend --json").json(),
        bench.run("iotape stats t.iotape --json").json(),
    );
    let counts = "schema requests reads writes syncs bytes_read bytes_written errors unfinished lost_events duration_ns";
    assert!(counts.split(' ').all(|key| replayed[key].is_u64() && synthetic[key].is_u64()));
    assert!(
        replayed["iops"].is_f64()
            && replayed["kernel"].is_string()
            && replayed["truncated"] == false
            && replayed["emulated"].is_boolean()
    );
    assert_eq!(
        (&replayed["latency_end"], synthetic.get("latency_end")),
        (&"reap".into(), Some(&Value::Null))
    );
    let times = ["latency_ns", "slat_ns", "clat_ns", "lag_ns", "response_ns"]
        .map(|group| (group, "mean p50 p99 p999 max"));
    for (group, keys) in times.into_iter().chain([("cpu", "user_ns system_ns context_switches")]) {
        assert!(
            keys.split(' ').all(|key| replayed[group][key].is_u64()
                && synthetic[group].get(key) == Some(&Value::Null)),
            "{group}"
        );
    }
    let csv = bench.run("iotape export t.iotape --format csv").out;
    assert!(csv.starts_with("due_ns,submit_ns,accept_ns,complete_ns,reap_ns,pid,tid,queue,batch,api,op,path,offset,length,result,"));
    assert_eq!(csv.lines().count() as u64, replayed["requests"].as_u64().unwrap() + 1);
}

#[test]
fn compare_exits_by_its_verdict_and_a_rerun_replaces_old_runs() {
    let bench = with_trace();
    bench.run("iotape replay t.iotape --mechanism null --pace max --runs 7 -o fast");
    let runs = bench
        .run("iotape replay t.iotape --mechanism null --pace max --runs 5 -o fast --json")
        .json();
    assert_eq!(
        (runs["runs"].as_array().unwrap().len(), bench.path("fast/run-06.iotape").exists()),
        (5, false)
    );
    bench.run("iotape replay t.iotape --mechanism posix-thread --pace max --runs 5 -o slow");
    let verdict = bench.attempt("iotape compare fast slow --json -o c.svg").exits(1).json();
    assert_eq!(
        (&verdict["verdict"], &verdict["decided_by"][0]),
        (&"regression".into(), &"p50".into())
    );
    assert!(bench.text("c.svg").contains("regression: slow against fast"));
    // An improvement needs every figure to be clear. One preemption is most of a null replay's tail, so these
    // runs have their times written out.
    for (side, latency_ns) in [("before", 900_000), ("after", 300_000)] {
        std::fs::create_dir(bench.path(side)).unwrap();
        for run in 0..5 {
            let row = |turn: u64| {
                let each = latency_ns + 5000 * run;
                format!("{},{},sync,read,f,0,4096\n", turn * each, (turn + 1) * each)
            };
            let rows = String::from_iter((0..100).map(row));
            bench.write("run.csv", format!("submit_ns,reap_ns,api,op,path,offset,length\n{rows}"));
            bench.run(&format!("iotape import run.csv -o {side}/run-0{run}.iotape"));
        }
    }
    assert!(bench.run("iotape compare before after").out.contains("improvement:"));
    bench.attempt("iotape compare slow/run-01.iotape slow/run-01.iotape").exits(125);
}

#[test]
fn a_sweep_skips_what_cannot_run_and_gives_a_command_that_works() {
    let bench = with_trace();
    let sweep = bench.run("iotape sweep t.iotape --mechanism sync,posix-suspend,uring-iopoll --submit-batch 1,4 --runs 2 --json -o out").json();
    assert_eq!(
        [&sweep["candidates"], &sweep["skipped"]].map(|list| list.as_array().unwrap().len()),
        [4, 2]
    );
    assert_eq!(
        (&sweep["candidates"][3]["name"], &sweep["candidates"][3]["runs"][1]["replay"]["timer"]),
        (&"posix-suspend, submit 4".into(), &"sleep".into())
    );
    bench.run(sweep["command"].as_str().unwrap());
    assert!(bench.path("out/sweep.png").exists());
}

#[test]
fn filters_and_windows_cut_by_time_operation_and_path() {
    let bench = with_trace();
    bench.run(
        "iotape filter t.iotape -o part.iotape --from 5ms --to 15ms --op read,write --path 'file*'",
    );
    assert_eq!(bench.load("part.iotape").requests.len(), 200);
    let zoomed = bench.run("iotape stats t.iotape --from 5ms --to 15ms --json").json();
    assert_eq!(zoomed["reads"], bench.load("part.iotape").analysis.totals.reads);
    assert!(
        bench.run("iotape filter t.iotape -o none.iotape --pid 1").err.contains("nothing matched")
    );
    assert!(bench.run("iotape report none.iotape").err.contains("no requests"));
}

#[test]
fn one_seed_gives_one_trace() {
    let bench = Bench::new();
    let [a, b, c] = [7, 7, 8].map(|seed| {
        bench.run(&format!("iotape synth -o t.iotape --seed {seed} --rate 1000 --poisson --duration 20s --jobs 3 --size 4k:3,64k:1"));
        bench.read("t.iotape")
    });
    assert!(a == b && b != c);
    let requests = bench.load("t.iotape").requests;
    let large = requests.iter().filter(|request| request.length == 65536).count();
    assert!((19_500..20_500).contains(&requests.len()) && (4700..5300).contains(&large));
}

#[test]
fn every_help_opens_with_examples_and_is_in_the_man_page() {
    let bench = Bench::new();
    let (man, completions) =
        (bench.run("iotape man").out, bench.run("iotape completions bash").out);
    for command in "record replay stats report compare baseline headroom sweep kernels study synth import export filter doctor demo".split(' ') {
        let help = bench.run(&format!("iotape {command} --help")).out;
        assert!(help.starts_with("Examples:\n  iotape "));
        let entries = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
        assert!(crate::support::sorted(entries.collect()).windows(2).all(|pair| pair[0] != pair[1]), "{help}");
        assert!(man.contains(&format!("IOTAPE {}", command.to_uppercase())) && completions.contains(command));
    }
}

#[test]
fn pipes_work_at_both_ends_and_a_closed_one_is_quiet() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 100000");
    let ended = bench.shell("{ $0 export t.iotape --format csv; echo $? >&2; } | head -1");
    assert_eq!((ended.out.lines().count(), ended.err.as_str()), (1, "0\n"));
    assert_eq!(
        bench.shell("$0 export t.iotape --format csv | $0 stats - --json").json()["requests"],
        100_000
    );
}
