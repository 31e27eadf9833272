//! Tests that take over a machine, and so run only in a guest.

use crate::recorder::{attach, ticking};
use crate::support::{Bench, until};
use crate::workloads;

crate::tests! {
    "" late_reaping_on_a_5_ms_device_is_told_from_the_device,
    "" the_whole_machine_and_one_cgroup_can_be_recorded,
    "" iopoll_raises_no_interrupts,
    "blktrace blkparse fio" a_real_blktrace_capture_matches_blkparse,
}

fn late_reaping_on_a_5_ms_device_is_told_from_the_device() {
    let (_, recorded) = crate::tracer::record("--no-posix", &workloads::command("late"));
    let median = |time: fn(&iotape_traces::Request) -> u64| {
        crate::support::sorted(recorded.on("/dev/nullb0").iter().map(time).collect())[10] / 100_000
    };
    let (kernel, delay) = (
        median(|at| at.complete.unwrap() - at.submit),
        median(|at| at.reap.unwrap() - at.complete.unwrap()),
    );
    assert!(
        (50..90).contains(&kernel) && (400..1000).contains(&delay),
        "{kernel} and {delay} tenths of a millisecond"
    );
    assert!(recorded.analysis.findings.iter().any(|finding| finding.text.contains("reaped late")));
}

fn the_whole_machine_and_one_cgroup_can_be_recorded() {
    let (inside, outside) = (Bench::new(), Bench::new());
    let tickers = [ticking(&inside), ticking(&outside)];
    std::fs::create_dir_all("/sys/fs/cgroup/db/inner")
        .and(std::fs::write("/sys/fs/cgroup/db/inner/cgroup.procs", tickers[0].pid().to_string()))
        .unwrap();
    for (target, sees_outside) in [("-a", true), ("--cgroup /sys/fs/cgroup/db", false)] {
        let recorder = attach(&inside, &format!("-o t.iotape {target}"));
        until("a chunk is written", || !inside.load("t.iotape").requests.is_empty());
        let own = recorder.pid();
        recorder.interrupt().exits(0);
        let recorded = inside.load("t.iotape");
        let saw = |pid: u32| recorded.catalog.threads().any(|(_, thread)| thread.pid == Some(pid));
        assert_eq!([tickers[0].pid(), tickers[1].pid(), own].map(saw), [true, sees_outside, false]);
    }
}

fn iopoll_raises_no_interrupts() {
    let bench = Bench::new();
    let interrupts = || {
        let table = std::fs::read_to_string("/proc/interrupts").unwrap();
        table
            .lines()
            .filter(|line| line.contains("nvme"))
            .flat_map(|line| line.split_whitespace().filter_map(|count| count.parse::<u64>().ok()))
            .sum::<u64>()
    };
    bench.shell("$0 synth -o /tmp/t.iotape --count 600 --depth 4 --file-size 1MiB && $0 replay /tmp/t.iotape --keep-files").exits(0);
    let file = bench.shell("echo iotape-scratch-*/0").out;
    // A cold start would flush the file, and a flush raises an interrupt.
    let [polled, waited] = ["uring-iopoll", "uring-wait"].map(|mechanism| {
        rustix::fs::sync();
        let before = interrupts();
        let result = bench.run(&format!("iotape replay /tmp/t.iotape --map file0={file} --cache keep --mechanism {mechanism} --reap-batch 2 --json")).json();
        assert!(result["bytes_read"] == 600 * 4096 && result["errors"] == 0);
        interrupts() - before
    });
    assert!(polled == 0 && waited > 50, "{polled} polled, {waited} waited");
}

fn a_real_blktrace_capture_matches_blkparse() {
    let bench = Bench::under("/tmp");
    let capture = bench.start("blktrace -d /dev/nullb0 -o cap");
    until("blktrace has begun", || {
        std::fs::read_to_string("/sys/block/nullb0/trace/enable")
            .is_ok_and(|enabled| enabled.trim() == "1")
            && bench.path("cap.blktrace.1").exists()
    });
    bench.run("fio --name=j --filename=/dev/nullb0 --size=16m --rw=rw --bssplit=4k/60:64k/30:1m/10 --direct=1 --iodepth=8 --iodepth_batch=4 --ioengine=libaio");
    capture.interrupt();
    let parsed = bench.run("blkparse -i cap").out;
    bench.write("cap.txt", &parsed);
    let total = parsed.rsplit_once("Reads Queued:").unwrap().1.replace(",", " ");
    let numbers: Vec<u64> = total
        .split_whitespace()
        .filter_map(|word| word.trim_end_matches("KiB").parse().ok())
        .take(4)
        .collect();
    for input in ["cap.blktrace.1", "cap.txt"] {
        let stats = bench.run(&format!("iotape stats --json {input}")).json();
        let [reads, read, writes, written, unobserved] =
            ["reads", "bytes_read", "writes", "bytes_written", "unobserved"]
                .map(|key| stats[key].as_u64().unwrap());
        assert_eq!(
            (vec![reads, read >> 10, writes, written >> 10], unobserved),
            (numbers.clone(), 0),
            "{input}: {total}"
        );
        assert!(reads > 20 && stats["latency_ns"]["p50"].as_u64() > Some(5_000_000));
    }
}
