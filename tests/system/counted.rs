//! `iotape kernels` under the counted clock.

use serde_json::Value;

use crate::kernels::package;
use crate::support::{Bench, Ended};

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64" a_kernel_is_the_same_as_itself_and_each_regression_is_placed,
    "$IOTAPE_KERNELS qemu-system-x86_64" linux_7_spares_direct_writes_a_workqueue,
    "$IOTAPE_KERNELS qemu-system-x86_64 mkfs.xfs" a_flush_takes_time_and_a_long_trace_is_cut,
    "$IOTAPE_KERNELS qemu-system-x86_64" what_cannot_be_counted_is_refused_before_anything_boots,
}

/// With `--emulate` the clock is the counted one by default, on any machine.
pub fn kernels(bench: &Bench, versions: &[&str], flags: &str) -> Ended {
    let kernels: String =
        versions.iter().map(|version| format!(" --kernel {}", package(version))).collect();
    let ended =
        bench.attempt(&format!("iotape kernels t.iotape{kernels} {flags} --emulate --json -o out"));
    assert!(bench.leftovers().is_empty());
    ended
}

fn gain(change: &Value) -> f64 {
    change["candidate_ns"].as_f64().unwrap() - change["baseline_ns"].as_f64().unwrap()
}

fn named<'a>(changes: &'a Value, name: &str) -> &'a Value {
    changes.as_array().unwrap().iter().find(|change| change["name"] == name).unwrap()
}

fn a_kernel_is_the_same_as_itself_and_each_regression_is_placed() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 2000 --file-size 4MiB --depth 1");
    let latencies =
        ["20us", "20us", "20us", "22us", "3s"].map(|own| format!("--disk-latency {own}"));
    let appended = ["", "", "slub_debug=FZP", "", ""].map(|own| format!("--append='{own}'"));
    let flags = format!("{} {}", latencies.join(" "), appended.join(" "));
    let ended =
        kernels(&bench, &["6.12"; 5], &format!("{flags} --mechanism aio-getevents --threshold 2%"));
    let opening = Vec::from_iter(ended.err.lines().take(2));
    assert!(
        opening[0].starts_with("clock: counted") && opening[1].starts_with("this will take about")
    );
    assert!(ended.err.contains("cannot see caches, contention between CPUs, or real drivers"));
    let result = ended.exits(1).json();
    let [baseline, same, debugging, slower, stalling] =
        &result["candidates"].as_array().unwrap()[..]
    else {
        panic!("{result}")
    };
    assert!(result["clock"] == "counted" && baseline["runs"].as_array().unwrap().len() == 5);

    assert_eq!(same["comparison"]["verdict"], "same", "{}", same["comparison"]["reason"]);
    let length = baseline["runs"][0]["duration_ns"].as_f64().unwrap();
    assert!(gain(&same["functions"][0]).abs() < length / 200.0, "{}", same["functions"][0]);

    assert_eq!(debugging["comparison"]["verdict"], "regression");
    assert!(
        debugging["parts"][0]["name"] == "kernel"
            && debugging["subsystems"][0]["name"] == "slab allocator"
    );
    let top = Value::from(&debugging["functions"].as_array().unwrap()[..6]);
    assert!(gain(named(&top, "check_object")) > 0.0 && gain(named(&top, "memchr_inv")) > 0.0);

    assert_eq!(slower["comparison"]["verdict"], "regression");
    let waited = gain(named(&slower["parts"], "waiting")) / 2000.0;
    assert!((1800.0..2200.0).contains(&waited), "{waited}");
    assert!(gain(named(&slower["parts"], "kernel")).abs() < length / 100.0);

    // Waited out, it would have taken a hundred minutes.
    assert_eq!(stalling["comparison"]["decided_by"][0], "stall");
    assert!(stalling["runs"][0]["requests"].as_u64().unwrap() < 10);

    bench.attempt("iotape compare out/linux-6.12 out/2-linux-6.12 --threshold 2%").exits(0);
}

fn linux_7_spares_direct_writes_a_workqueue() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 2000 --file-size 4MiB --read-share 0% --batch 8");
    let result =
        kernels(&bench, &["6.1", "7"], "--mechanism aio-getevents --runs 3").exits(0).json();
    let newer = &result["candidates"][1];
    assert_eq!(newer["comparison"]["verdict"], "improvement");
    let workqueues = named(&newer["subsystems"], "workqueues");
    assert!(-gain(workqueues) > 0.9 * workqueues["baseline_ns"].as_f64().unwrap(), "{workqueues}");
    // Left to themselves, the two would copy the disk's data in ways that count differently.
    let disk = named(&newer["subsystems"], "null_blk");
    assert!(gain(disk).abs() < 0.15 * disk["baseline_ns"].as_f64().unwrap(), "{disk}");
    let functions = newer["functions"].as_array().unwrap();
    assert!(
        functions.iter().all(|own| own["name"] != "internal_get_user_pages_fast"),
        "it was only renamed"
    );
}

fn a_flush_takes_time_and_a_long_trace_is_cut() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 100000 --rate 200 --file-size 1MiB --read-share 0% --sync-every 1");
    let ended = kernels(&bench, &["5.10"], "--disk xfs --disk-latency 1ms --runs 1 --pace causal");
    assert!(ended.err.contains("replaying the trace's stretch from"), "{}", ended.err);
    let result = ended.exits(0).json();
    let run = &result["candidates"][0]["runs"][0];
    assert!(
        result["stretch"]["out_of"] == 200_000 && result["stretch"]["requests"] == run["requests"]
    );
    assert!((5_000..30_000).contains(&run["requests"].as_u64().unwrap()));
    let analysis = bench.load("out/linux-5.10/run-01.iotape").analysis;
    let syncs = analysis.class_latency(iotape_traces::stats::Class::Sync);
    assert!(syncs.quantile(0.1).unwrap() >= 1_000_000);
}

fn what_cannot_be_counted_is_refused_before_anything_boots() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 3000 --size 64KiB --file-size 64GiB");
    bench.run(&format!("dpkg-deb -x {} tree", package("6.1")));
    bench.shell("cp tree/boot/vmlinuz* bare").exits(0);
    for (flags, complaint) in [
        ("--kernel bare", "CONFIG_BLK_DEV_NULL_BLK"),
        ("--memory 400MiB", "(see --fold, --memory and --clock real)"),
        ("--clock counted --cpus 2", "has one CPU"),
        ("--clock counted --disk-iops 100", "cannot be throttled"),
        ("--clock counted --host nowhere", "only its real clock"),
        ("--clock real --disk-latency 1ms", "has a set latency"),
    ] {
        bench
            .attempt(&format!("iotape kernels t.iotape --kernel tree {flags} --emulate -o out"))
            .refuses(complaint);
        assert!(!bench.path("out/tree").exists() && bench.leftovers().is_empty());
    }
}
