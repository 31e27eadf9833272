//! The importers against what other tools really write, in guests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use iotape::lab::guest::Payload;
use iotape_traces::import::{Events, Input, Options, import};
use iotape_traces::{NoteKind, Request, Trace};

use crate::guests::{DEVICES, side_by_side, x86_with};
use crate::support::{Bench, Loaded, iolog, shapes, sorted};

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64 fio blktrace trace-cmd perf" every_tools_capture_reads_rightly_and_losses_add_no_latency,
}

const TOOLS: &str = "timeout mount sh cat sleep fio blktrace trace-cmd perf";

/// 200 requests to a device that takes 5 ms, under every tracer at once.
const WATCHED: &str = r#"
    echo 2 > /sys/block/nullb0/queue/nomerges
    events="-e block:block_rq_issue -e block:block_rq_complete"
    trace-cmd start $events -e block:block_plug
    perf record -q -a $events -o /tmp/perf.data -- fio --output=/dev/null --name=job --filename=/dev/nullb0 --size=64m \
        --number_ios=200 --rw=randrw --bssplit=4k/70:32k/30 --direct=1 --ioengine=libaio --iodepth=4 \
        --write_iolog=job.iolog --write_lat_log=job --write_bw_log=job --log_offset=1
    trace-cmd stop
    cat /sys/kernel/tracing/trace > ftrace.txt
    trace-cmd extract -o /tmp/trace.dat
    trace-cmd report -i /tmp/trace.dat > trace-cmd.txt
    trace-cmd report -l -t -i /tmp/trace.dat > trace-cmd-latency.txt
    perf script -i /tmp/perf.data > perf.txt
    trace-cmd reset"#;

const UNDER_BLKTRACE_AND_BIOSNOOP: [&str; 2] = [
    r#"
    /snoop/ld-linux-x86-64.so.2 --library-path /snoop /snoop/biosnoop-libbpf -Q > biosnoop.txt & snoop=$!
    blktrace -d /dev/nullb0 -o null & tracer=$!
    until [ -e null.blktrace.1 ] && cat /proc/$snoop/maps | { while read -r line; do
        case $line in *perf_event*) exit 0; esac; done; exit 1; }; do kill -0 $snoop; sleep 0.2; done"#,
    "sleep 0.5; kill -INT $snoop $tracer; wait",
];

/// A file system's work, with merges, flushes, and blocks that are written again and again.
/// The disk's interrupt moves between the CPUs, or each CPU's file would be a whole capture.
const BUSY: &str = r#"
    while read -r device place rest; do [ $place != /scratch ] || disk=$device; done < /proc/mounts
    echo mq-deadline > /sys/block/${disk#/dev/}/queue/scheduler
    blktrace -d $disk -o busy & tracer=$!
    until [ -e busy.blktrace.1 ]; do sleep 0.2; done
    read -r irq < /sys/block/${disk#/dev/}/device/device/irq
    while :; do for cpu in 0 1; do echo $cpu > /proc/irq/$irq/smp_affinity_list; sleep 0.1; done; done & mover=$!
    fio --output=/dev/null --directory=/scratch --ioengine=libaio --direct=1 --thread \
        --name=scattered --size=16m --rw=randrw --number_ios=1200 --iodepth=8 --norandommap \
        --name=merged --size=2m --rw=write --iodepth=16 --iodepth_batch=8 \
        --name=log --size=16k --io_size=400k --rw=write --fsync=1 \
        --name=hot --size=8k --io_size=800k --rw=randwrite --iodepth=2 --norandommap
    kill $mover; kill -INT $tracer; wait"#;

/// Gives the disk one interrupt, in place of one that is bound to each CPU.
const ONE_INTERRUPT: &str = "pci=nomsi";

fn every_tools_capture_reads_rightly_and_losses_add_no_latency() {
    side_by_side(&["6.12", "7"], |&version| {
        let bench = Bench::new();
        // blktrace and the ioctl for 64-byte records, which only Linux 7 has, cannot share a device.
        let long_records = crate::workloads::command("long_records");
        let script = match (version, UNDER_BLKTRACE_AND_BIOSNOOP) {
            ("6.12", [start, stop]) => [start, WATCHED, stop, BUSY].join("\n"),
            _ => format!(
                "{} & until [ -e null.blktrace.0 ]; do sleep 0.2; done; {WATCHED}\n: > /tmp/stop; wait",
                long_records.rsplit('/').next().unwrap().replace('\'', "")
            ),
        };
        let mut payload = Payload::default();
        payload.modules.push("mq_deadline".into());
        let snoop = PathBuf::from(std::env::var("IOTAPE_KERNELS").unwrap()).join("biosnoop");
        let file = |name| (Path::new("/snoop").join(name), snoop.join(name));
        payload.files = ["ld-linux-x86-64.so.2", "libc.so.6", "biosnoop-libbpf"].map(file).into();
        let script = format!("mount -t tracefs none /sys/kernel/tracing\n{script}");
        payload.commands = vec![["timeout", "200", "sh", "-ec", &script].map(String::from).into()];
        x86_with(version, TOOLS).run(&bench, 2, &format!("{DEVICES} {ONE_INTERRUPT}"), payload);
        all_agree(&bench, version);
        if version == "6.12" {
            losses_add_no_latency(&bench);
        }
    });
}

fn imported(bench: &Bench, input: &str) -> Loaded {
    bench.run(&format!("iotape import -o t.iotape {input}"));
    bench.load("t.iotape")
}

fn all_agree(bench: &Bench, version: &str) {
    let expected = sorted(iolog(&bench.text("job.iolog")));
    assert!(expected.len() >= 200);
    let latencies = |input: &str| {
        let Loaded { mut requests, analysis, .. } = imported(bench, input);
        // Most of these tracers see the guest's other disks too.
        requests.retain(|request| request.file == analysis.by_file[0].0);
        assert_eq!(sorted(shapes(&requests)), expected, "{input} on {version}");
        BTreeMap::from_iter(requests.iter().map(|own| (own.offset, own.latency().unwrap())))
    };
    let by_blktrace = latencies("null --events issue");
    assert!(by_blktrace.values().all(|latency| *latency >= 5_000_000));
    let magic =
        bench.read("null.blktrace.0").into_iter().chain(bench.read("null.blktrace.1")).next();
    assert_eq!(magic, Some(if version == "7" { 8 } else { 7 }));

    let tracers = ["ftrace.txt", "trace-cmd.txt", "trace-cmd-latency.txt", "perf.txt"];
    for input in tracers.into_iter().chain((version == "6.12").then_some("biosnoop.txt")) {
        let own = latencies(input);
        let apart = own.iter().map(|(offset, latency)| latency.abs_diff(by_blktrace[offset]));
        assert!(sorted(apart.collect())[100] < 250_000, "{input} on {version}");
        let threads = imported(bench, input).catalog;
        assert!(threads.threads().any(|(_, thread)| thread.name == "fio" && thread.tid > Some(1)));
    }
    assert!(latencies("job_lat.1.log").iter().all(|(offset, own)| *own > by_blktrace[offset]));
    bench.attempt("iotape import job_bw.1.log").refuses("log of bandwidth");
    let custom = r#"blkparse -i null -f "%T.%9t %a %d %S %n\n" | $0 import -o t.iotape"#;
    if version == "6.12" {
        bench.shell(custom).refuses("custom -f");
    }
}

/// Each request that has a latency, by its end and its latency.
fn timed(text: &str, events: Events) -> BTreeSet<(u64, u64, u64)> {
    let (mut options, mut bytes) = (Options::default(), Vec::new());
    options.events = events;
    import(vec![Input::new("in", std::io::Cursor::new(text.to_owned()))], &options, &mut bytes)
        .unwrap();
    let trace = Trace::from_bytes(bytes).unwrap();
    trace.requests().filter_map(|request| key(&request.unwrap())).collect()
}

fn key(request: &Request) -> Option<(u64, u64, u64)> {
    Some((request.offset, request.length, request.latency()?))
}

fn losses_add_no_latency(bench: &Bench) {
    let whole = imported(bench, "busy");
    // Only the flush that leads a write has no end of its own.
    assert_eq!(whole.analysis.unobserved, whole.count(NoteKind::FlushingWrites));
    assert!(whole.requests.len() > 2000);
    let known = BTreeSet::from_iter(whole.requests.iter().filter_map(key));
    for (kept, lost) in [(0, 1), (1, 0)] {
        bench.shell(&format!("mkdir {kept} && cp busy.blktrace.{kept} {kept}")).exits(0);
        let part = imported(bench, &format!("{kept}/busy"));
        let added =
            Vec::from_iter(part.requests.iter().filter_map(key).filter(|own| !known.contains(own)));
        assert_eq!(added, [], "without CPU {lost}");
        let name = format!("busy.blktrace.{lost}");
        assert!(part.analysis.warnings().iter().any(|line| line.contains(&name)), "{name}");
    }

    let text = bench.run("blkparse -q -i busy").out;
    for events in [Events::Queue, Events::Issue] {
        let known = timed(&text, events);
        for seed in 0..24 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Single events, or bursts of them, from a thousandth to a third.
            let (share, burst) =
                ([0.001, 0.01, 0.1, 0.3][seed as usize % 4], [1, 1, 200][seed as usize % 3]);
            let lines = Vec::from_iter(text.split_inclusive('\n'));
            let kept: String =
                lines.chunks(burst).filter(|_| rng.f64() >= share).flatten().copied().collect();
            let given = timed(&kept, events);
            assert_eq!(
                Vec::from_iter(given.difference(&known)),
                [&(0, 0, 0); 0],
                "{events:?}, seed {seed}"
            );
            assert!(
                share > 0.01 || 2 * given.len() > known.len(),
                "{} at seed {seed}",
                given.len()
            );
        }
    }
}
