//! Counts as a verdict, stored baselines, tenants, converted calls, and an open loop that falls behind.

use crate::support::Bench;

/// 200 synchronous writes, with a sync after every so many.
fn build(bench: &Bench, name: &str, sync_every: u64, latency_ns: u64) {
    let mut table = "submit_ns,reap_ns,api,op,path,offset,length\n".to_owned();
    for index in 1..=200 {
        let time = index * 100_000;
        table += &format!("{time},{},sync,write,f,{},4096\n", time + latency_ns, index * 4096);
        if index % sync_every == 0 {
            table += &format!("{time},{},sync,fdatasync,f,0,0\n", time + latency_ns);
        }
    }
    bench.write(name, table);
}

#[test]
fn one_run_of_counts_decides_against_a_stored_baseline() {
    let bench = Bench::new();
    for (name, sync_every, latency_ns) in [
        ("main.csv", 50, 100),
        ("slow.csv", 50, 90_000),
        ("eager.csv", 1, 100),
        ("never.csv", 999, 100),
    ] {
        build(&bench, name, sync_every, latency_ns);
    }
    bench.run("iotape baseline main.csv -o base.json");
    assert!(bench.read("base.json").len() < 3000);
    bench.write("saved.json", format!("\u{feff}{}", bench.text("base.json").replace('\n', "\r\n")));
    let compare =
        |sides: &str| bench.attempt(&format!("iotape compare {sides} --by syncs,bytes-written"));
    compare("saved.json slow.csv").exits(0);
    assert!(
        compare("base.json eager.csv")
            .exits(1)
            .out
            .contains("regression: syncs went from 4 to 200")
    );
    assert!(compare("never.csv base.json").exits(1).out.contains("syncs went from 0 to 4"));
    assert!(compare("base.json never.csv").exits(0).out.contains("improvement"));
    bench.attempt("iotape compare base.json slow.csv").exits(1);
    compare("base.json slow.csv --from 1ms").refuses("--from");
    bench.write("stats.json", bench.run("iotape stats main.csv --json").out);
    compare("stats.json main.csv").refuses("iotape baseline");
}

#[test]
fn tenants_multiply_the_work_and_converted_calls_reach_the_mechanism() {
    let bench = Bench::new();
    build(&bench, "t.csv", 50, 100);
    let flags = "--mechanism uring-wait --copies 3 --sync-calls convert --pace causal";
    let said =
        bench.run(&format!("iotape replay t.csv {flags} -o r.iotape --keep-files --dir kept")).out;
    assert!(said.contains("shows what it costs") && !said.contains("reached"), "{said}");
    let result = bench.load("r.iotape");
    assert_eq!((result.queued().len(), result.analysis.totals.errors), (3 * 204, 0));
    let kept = bench.shell("find kept -type f -size +700k").out;
    assert_eq!((result.analysis.by_file.len(), kept.lines().count()), (3, 3));
    bench.attempt("iotape replay t.csv --copies 2 --map f=t.csv").refuses("--map");
    bench.attempt("iotape sweep t.csv --dir a --dir b --map f=t.csv").refuses("--map");
    bench.attempt("iotape replay t.csv --dir a --dir b").refuses("iotape sweep");
}

#[test]
fn a_sweep_of_speeds_points_to_headroom_which_knows_when_it_is_itself_the_limit() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --rate 1000000 --count 200000 --buffered --file-size 1MiB");
    let sweep =
        bench.run("iotape sweep t.iotape --mechanism sync --speed 1,2 --runs 1 --json").json();
    assert!(sweep["recommended"].is_null() && sweep["conclusion"].to_string().contains("headroom"));
    let found =
        bench.run("iotape headroom t.iotape --p99 5ms --mechanism null --runs 1 --json").json();
    assert_eq!(found["limited_by"], "replayer", "{}", found["conclusion"]);
    bench.run("iotape synth -o light.iotape --rate 1000 --count 200 --buffered --file-size 1MiB");
    let said = bench.run("iotape headroom light.iotape --p99 5s --copies 4").out;
    assert!(said.contains("4 tenants can each run at") && said.contains("4.00× in all"), "{said}");
    bench
        .attempt("iotape headroom t.iotape --p99 5ms --pace max")
        .refuses("drop them (see --pace and --speed)");
}

#[test]
fn a_closed_loop_is_ranked_by_its_run_time() {
    let bench = Bench::new();
    // A deeper queue has the longer latencies, and ends no later.
    bench.run("iotape synth -o t.iotape --count 3000 --buffered --file-size 1MiB");
    let flags = "--mechanism aio-getevents --pace max --depth 1,64 --submit-batch 64 --json";
    let sweep = bench.run(&format!("iotape sweep t.iotape {flags}")).json();
    let run_time = |candidate: &serde_json::Value| {
        let runs = candidate["runs"].as_array().unwrap().iter();
        crate::support::sorted(runs.map(|run| run["duration_ns"].as_u64().unwrap()).collect())[1]
    };
    let candidates = sweep["candidates"].as_array().unwrap();
    let quickest = candidates.iter().min_by_key(|candidate| run_time(candidate)).unwrap();
    assert!(
        sweep["leaders"][0] == quickest["name"]
            && sweep["conclusion"].to_string().contains("run time"),
        "{}",
        sweep["conclusion"]
    );
    for slow in candidates.iter().filter(|own| run_time(own) >= 2 * run_time(quickest)) {
        assert!(
            ["leaders", "frontier"]
                .iter()
                .all(|key| !sweep[key].as_array().unwrap().contains(&slow["name"]))
        );
    }
}
