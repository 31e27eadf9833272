//! Tests that take over a machine, and so run only in a guest.

use iotape_traces::{NoteKind, Op};

use crate::recorder::{attach, ticking};
use crate::support::{Bench, until};
use crate::workloads;

crate::tests! {
    "" late_reaping_on_a_5_ms_device_is_told_from_the_device,
    "" the_whole_machine_and_one_cgroup_can_be_recorded,
    "" a_cgroup_is_followed_once_it_is_made_again_and_containers_are_named,
    "" iopoll_raises_no_interrupts,
    "blktrace blkparse fio" a_real_blktrace_capture_matches_blkparse,
    "blktrace blkparse btt fio dmsetup mdadm" device_time_agrees_with_btt_and_passes_through_stacked_devices,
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
        let recorder =
            attach(&inside, &format!("-o t.iotape --probes {} {target}", crate::tracer::probes()));
        until("a chunk is written", || !inside.load("t.iotape").requests.is_empty());
        let own = recorder.pid();
        recorder.interrupt().exits(0);
        let recorded = inside.load("t.iotape");
        let saw = |pid: u32| recorded.catalog.threads().any(|(_, thread)| thread.pid == Some(pid));
        assert_eq!([tickers[0].pid(), tickers[1].pid(), own].map(saw), [true, sees_outside, false]);
    }
}

fn a_cgroup_is_followed_once_it_is_made_again_and_containers_are_named() {
    let (bench, pod) = (Bench::new(), "/sys/fs/cgroup/pod1c2d3e4f-0000-4000-8000-123456789abc");
    let [own, other] = ["a", "b"].map(|digit| format!("{pod}/{}", digit.repeat(64)));
    bench.shell(&format!("mkdir -p {own} {other}")).exits(0);
    let flags = format!("--cgroup {own} --device /dev/nullb0 --probes {}", crate::tracer::probes());
    let recorder = attach(&bench, &format!("-o t.iotape {flags}"));
    // Each lives on for a while, or there would be no cgroup to ask it for.
    let run_in = |cgroup: &str, work: &str| {
        bench
            .shell(&format!(
                "mkdir -p {cgroup}; echo 0 > {cgroup}/cgroup.procs; sleep 1; {work}; sleep 1"
            ))
            .exits(0);
    };
    run_in(&own, "echo > before");
    std::fs::remove_dir(&own).unwrap();
    run_in(&own, "echo > after");
    run_in(&other, "echo > outside; dd if=/dev/nullb0 of=/dev/null iflag=direct bs=4k count=200");
    recorder.interrupt().exits(0);

    let recorded = bench.load("t.iotape");
    let name = |digit: &str| format!("container {} of pod {}", digit.repeat(12), &pod[18..]);
    let [before, after, outside] = ["/before", "/after", "/outside"].map(|file| recorded.on(file));
    assert!(!before.is_empty() && outside.is_empty());
    assert_eq!(recorded.catalog[after[0].thread].container, Some(name("a")));
    assert!(recorded.analysis.description().contains(&name("a")));
    assert_eq!(recorded.analysis.neighbours.unwrap()[0].container, Some(name("b")));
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

fn device_time_agrees_with_btt_and_passes_through_stacked_devices() {
    let bench = Bench::under("/tmp");
    bench.run(
        "mdadm --build /dev/md0 --level=1 --raid-devices=2 --assume-clean /dev/nullb1 /dev/nullb2",
    );
    bench.run("dmsetup create top --noudevsync --table '0 65536 linear /dev/md0 8'");
    let capture = bench.start("blktrace -d /dev/nullb0 -o cap");
    until("blktrace has begun", || bench.path("cap.blktrace.1").exists());
    let jobs = "--size=16m --io_size=400k --rw=randrw --direct=1 --ioengine=libaio --iodepth=4 --iodepth_batch=2 \
        --name=plain --filename=/dev/nullb0 --name=stacked --filename=/dev/dm-0 --stonewall";
    let command = format!("fio {jobs}; {}", workloads::command("sync_everything"));
    let flags = "--no-posix --device /dev/nullb0 --device /dev/dm-0";
    let (_, recorded) = crate::tracer::record(flags, &format!("sh -c '{command}'"));
    capture.interrupt();
    assert_eq!(recorded.analysis.caveats.gaps, []);
    let mut notes = recorded.trace.header().notes.iter();
    assert_eq!(
        notes.find(|note| matches!(note.kind, Some(NoteKind::BlockHookRefused { .. }))),
        None
    );
    assert_eq!(recorded.requests.iter().filter(|request| request.op == Op::Sync).count(), 1);

    let mean = |device: &str| {
        let requests =
            Vec::from_iter(recorded.on(device).into_iter().filter(|own| own.op.transfers()));
        let times = Vec::from_iter(
            requests.iter().filter_map(|own| Some(own.block?.device_ns() as f64 / 1e9)),
        );
        // Linux 7 may skip a probe that another task is preempted in, and then says so.
        assert_eq!(requests.len(), 100);
        assert!(
            times.len() as u64 + recorded.count(NoteKind::Untied) >= 100 && times.len() > 50,
            "{device}: {} timed; {:?}",
            times.len(),
            recorded.analysis.caveats
        );
        times.iter().sum::<f64>() / times.len() as f64
    };
    let table = bench.shell("blkparse -i cap -O -d cap.bin && btt -i cap.bin").out;
    let issue_to_end = table.lines().find(|line| line.starts_with("D2C ")).unwrap();
    let by_btt: f64 = issue_to_end.split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!(
        (mean("/dev/nullb0") / by_btt - 1.0).abs() < 0.05,
        "{} against {by_btt}",
        mean("/dev/nullb0")
    );
    assert!(mean("/dev/dm-0") >= 0.005 && recorded.count(NoteKind::Undivided) == 0);
    let disks = crate::support::sorted(Vec::from_iter(
        recorded.analysis.devices.iter().map(|disk| disk.name.as_str()),
    ));
    assert!(disks.starts_with(&["dm-0", "md0", "nullb0", "nullb1", "nullb2"]), "{disks:?}");
}
