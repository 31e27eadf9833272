//! `iotape kernels --kernel` under the real clock, on Debian's 6.1 and 6.12.

use serde_json::Value;

use crate::support::{Bench, Running, until};

const MIN_NR: &str =
    "--mechanism aio-getevents --pace max --depth 16 --submit-batch 16 --disk-iops 1000";

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64" waiting_for_sixteen_costs_6_12_far_fewer_switches_than_6_1,
    "$IOTAPE_KERNELS qemu-system-x86_64" a_kernel_is_no_worse_than_itself_and_a_slower_disk_is_worse_by_its_times,
    "$IOTAPE_KERNELS qemu-system-x86_64 mkfs.xfs" a_corrupt_image_and_a_missing_driver_are_named_and_the_others_run,
    "$IOTAPE_KERNELS qemu-system-x86_64" a_guest_whose_clock_races_gives_no_times,
    "$IOTAPE_KERNELS qemu-system-x86_64" a_hang_during_the_replay_is_a_regression,
    "$IOTAPE_KERNELS qemu-system-x86_64" ctrl_c_leaves_no_qemu_behind,
}

pub fn package(version: &str) -> String {
    format!("{}/linux-{version}.deb", std::env::var("IOTAPE_KERNELS").unwrap())
}

fn bench_with_reads(count: u32) -> Bench {
    let bench = Bench::new();
    bench.run(&format!("iotape synth -o t.iotape --count {count} --file-size 4MiB"));
    bench
}

fn kernels(bench: &Bench, versions: &[&str], flags: &str) -> (i32, Value) {
    let kernels: String =
        versions.iter().map(|version| format!(" --kernel {}", package(version))).collect();
    let ended = bench.attempt(&format!(
        "iotape kernels t.iotape{kernels} {flags} --emulate --clock real --json -o out"
    ));
    assert!(bench.leftovers().is_empty());
    (ended.code, ended.json())
}

fn waiting_for_sixteen_costs_6_12_far_fewer_switches_than_6_1() {
    let bench = bench_with_reads(1600);
    let ratio = |reap_batch: u32| {
        let (code, result) = kernels(
            &bench,
            &["6.1", "6.12"],
            &format!("{MIN_NR} --reap-batch {reap_batch} --runs 1"),
        );
        assert_eq!((code, &result["verdict"]), (125, &"inconclusive".into()));
        let runs = [0, 1].map(|index| &result["candidates"][index]["runs"][0]);
        assert!(
            runs.iter().all(|run| run["requests"] == 1600 && run["emulated"] == true)
                && runs[1]["kernel"].as_str().unwrap().starts_with("6.12")
        );
        let [old, new] = runs.map(|run| run["cpu"]["context_switches"].as_f64().unwrap());
        old / new
    };
    let (sixteen, one) = (ratio(16), ratio(1));
    assert!(sixteen > 3.0 && (0.5..2.0).contains(&one), "{sixteen} and {one}");
}

fn a_kernel_is_no_worse_than_itself_and_a_slower_disk_is_worse_by_its_times() {
    let bench = bench_with_reads(100);
    let latencies = "--disk null_blk --disk-latency 4ms --disk-latency 4ms --disk-latency 20ms";
    let (code, result) = kernels(
        &bench,
        &["6.1"; 3],
        &format!("{latencies} --depth 1 --mechanism aio-getevents --runs 3"),
    );
    assert_eq!(
        (code, [1, 2].map(|index| result["candidates"][index]["comparison"]["verdict"].as_str())),
        (125, [Some("inconclusive"); 2])
    );
    // The baseline has no comparison, only some notes have a count, and the others depend on the noise.
    let unknown = ["comparison", "count", "smallest_detectable", "more_runs", "blocked_share"];
    crate::support::released::assert_shape("kernels", &result, &unknown);
    let by_times = |candidate: &str| {
        bench
            .attempt(&format!(
                "iotape compare out/linux-6.1 out/{candidate}-linux-6.1 --by p50 --threshold 25%"
            ))
            .code
    };
    assert_eq!([by_times("2"), by_times("3")], [0, 1]);
    bench.attempt("iotape compare out/linux-6.1 out/3-linux-6.1 --times").exits(1);
}

fn a_corrupt_image_and_a_missing_driver_are_named_and_the_others_run() {
    let bench = bench_with_reads(50);
    let unpack = format!(
        "dpkg-deb -x {} tree && cp tree/boot/vmlinuz* bare && cp bare whole && head -c 3000000 bare > corrupt",
        package("6.1")
    );
    bench.shell(&format!("{unpack} && chmod 600 t.iotape")).exits(0);
    let (code, result) = kernels(
        &bench,
        &[],
        "--kernel whole --modules tree --kernel corrupt --kernel bare --disk xfs --bus virtio --runs 1 --timeout 40s",
    );
    let [whole, corrupt, bare] = [0, 1, 2].map(|index| &result["candidates"][index]);
    assert_eq!(
        (code, &whole["runs"][0]["requests"], &corrupt["failure"]["kind"]),
        (125, &50.into(), &"no_boot".into()),
        "{result}"
    );
    assert!(
        whole["runs"][0]["storage"][0].as_str().unwrap().starts_with("xfs on vda")
            && bench.path("out/corrupt/run-01.log").exists()
    );
    assert!(whole["runs"][0]["storage"][0].as_str().unwrap().ends_with("(none)"));
    assert_eq!(bench.shell("find out -type f -perm /077").exits(0).out, "");
    assert!(
        bare["failure"]["cause"].as_str().unwrap().contains("lacks a driver")
            && bench.path("out/compare.png").exists()
    );
}

fn a_guest_whose_clock_races_gives_no_times() {
    let bench = bench_with_reads(50);
    // A fraction of any host's rate, and it overrides the true one.
    let (code, result) = kernels(&bench, &["6.12"], "--append tsc_early_khz=300000 --runs 1");
    let candidate = &result["candidates"][0];
    assert_eq!((code, &candidate["failure"]["kind"]), (125, &"no_boot".into()), "{result}");
    assert!(candidate["failure"]["cause"].as_str().unwrap().contains("its clock counted"));
    assert_eq!(candidate["runs"], serde_json::json!([]));
}

/// The process id of the QEMU that a running `iotape kernels` has started.
fn qemu_of(kernels: &Running) -> Option<String> {
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", kernels.pid())).unwrap();
    let is_qemu = |pid: &&str| {
        std::fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|name| name.starts_with("qemu"))
    };
    children.split_whitespace().find(is_qemu).map(Into::into)
}

fn a_hang_during_the_replay_is_a_regression() {
    let (bench, kernel) = (bench_with_reads(3000), package("6.12"));
    let running = bench.start(&format!("iotape kernels t.iotape --kernel {kernel} --kernel {kernel} --disk-iops 1000 --runs 1 --timeout 30s --json -o out"));
    let log = bench.path("out/2-linux-6.12/run-01.log");
    until("the candidate replays", || {
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("replaying"))
    });
    bench.shell(&format!("kill -STOP {}", qemu_of(&running).unwrap())).exits(0);
    let ended = running.wait().exits(1);
    assert!(
        ended.json()["decided_by"][0] == "hang"
            && ended.err.contains("hung during the replay")
            && ended.err.contains("run-01.log")
    );
}

fn ctrl_c_leaves_no_qemu_behind() {
    let bench = bench_with_reads(50);
    let running =
        bench.start(&format!("iotape kernels t.iotape --kernel {} -o out", package("6.1")));
    until("QEMU runs", || qemu_of(&running).is_some());
    let qemu = qemu_of(&running).unwrap();
    running.interrupt().refuses("stopped");
    assert!(!std::path::Path::new("/proc").join(qemu).exists() && bench.leftovers().is_empty());
}
