//! What recording costs.

use anyhow::Result;
use rustix::process::Signal;

use super::applications::Background;
use super::harness::{Bench, at, in_rounds, interleaved, median, paired};
use crate::shell::quoted;

pub const RECORD: &str = "iotape record --no-posix -o t.iotape";
pub const CACHED: &str = "--filename=small --size=4m --rw=randread --bs=4k --invalidate=0 --norandommap --iodepth=32 \
    --iodepth_batch_submit=8 --iodepth_batch_complete_min=8 --time_based";
const DIRECT: &str =
    "--filename=large --size=256m --rw=randread --bs=4k --direct=1 --norandommap --time_based";

pub fn prepare(bench: &Bench) -> Result<()> {
    bench.run("sh -c 'head -c 4M /dev/urandom > small; head -c 256M /dev/urandom > large; sync small large'").map(drop)
}

/// What watches a job.
#[derive(Clone, Copy, PartialEq)]
enum Watcher {
    Nothing,
    /// A recording of another process, whose probes only turn the job away.
    Filter,
    /// A recording whose recorder is stopped and whose buffer is full. Its probes read and send nothing.
    FilterAndRead,
    Iotape,
}

/// What is added to a cached request.
pub fn cached_cost(bench: &Bench) -> Result<()> {
    use Watcher::{Filter, FilterAndRead, Iotape, Nothing};
    prepare(bench)?;
    std::fs::write(bench.path("stopped.sh"), "kill -STOP $PPID; \"$@\"; kill -CONT $PPID")?;
    let idler = Background::start(bench, "sleep 1h", Signal::KILL)?;
    for engine in ["io_uring", "libaio"] {
        let job = format!("{CACHED} --ioengine={engine} --runtime=500ms");
        let cost = |watcher: &Watcher| {
            let recorder = (*watcher == Filter)
                .then(|| Background::record(bench, &bench.iotape, "t.iotape", idler.pid()));
            let _recorder = recorder.transpose()?;
            let wrapper = match watcher {
                Nothing | Filter => String::new(),
                FilterAndRead => format!("{RECORD} --buffer 1KiB -- sh stopped.sh"),
                Iotape => format!("{RECORD} --"),
            };
            Ok(1e9 / bench.fio(&wrapper, &job)?)
        };
        let [plain, watched @ ..] = in_rounds(21, [Nothing, Filter, FilterAndRead, Iotape], cost)?;
        let added = |own: Vec<f64>| {
            median(own.iter().zip(&plain).map(|(own, plain)| own - plain).collect())
        };
        let [filter, read, ours] = watched.map(added);
        let plain = median(plain);
        println!(
            "cached {engine}: {plain:.0} ns a request untraced; iotape adds {ours:.0} ns\n  \
             {:.1}× the {filter:.0} ns of probes that only filter, and {:.1}× the {read:.0} ns of probes that also read",
            ours / filter,
            ours / read
        );
        if engine == "io_uring" {
            for (name, tool) in PEERS {
                match under_peer(bench, tool, &job) {
                    Ok(peer) => println!(
                        "  {name} adds {:.0} ns, {:.1}× as much",
                        peer - plain,
                        (peer - plain) / ours
                    ),
                    Err(error) => println!("  {name} did not run: {error}"),
                }
            }
        }
        let said = bench.run(&format!("{RECORD} -- fio --name=j {job}"))?.err;
        println!(
            "  its own account of one run: {}",
            Vec::from_iter(said.lines().skip_while(|line| !line.starts_with("wrote"))).join("; ")
        );
    }
    Ok(())
}

/// Each prints the submits and completions of the command `$*`, and of nothing else.
const PEERS: [(&str, &str); 2] = [
    (
        "bpftrace",
        r#"bpftrace -o /dev/null -c "/usr/bin/$*" -e 'tracepoint:io_uring:io_uring_submit_req, tracepoint:io_uring:io_uring_complete
            /comm == "fio"/ { printf("%llu %p\n", nsecs, args->req); }'"#,
    ),
    (
        "perf trace",
        r#"perf trace -o /dev/null --no-syscalls -e io_uring:io_uring_submit_req,io_uring:io_uring_complete -- "$@""#,
    ),
];

/// The nanoseconds that a request takes under one of those.
fn under_peer(bench: &Bench, tool: &str, job: &str) -> Result<f64> {
    // It gets a mount namespace of its own for tracefs.
    let mounts =
        "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug";
    std::fs::write(bench.path("peer.sh"), format!("{mounts}\n{tool}"))?;
    let [iops] = interleaved(3, ["unshare -m sh peer.sh"], |wrapper| bench.fio(wrapper, job))?;
    Ok(1e9 / iops)
}

/// The IOPS that a direct job loses, and the size of its trace.
pub fn direct_cost(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    let traced = format!("{RECORD} --");
    for engine in ["io_uring", "libaio"] {
        for batch in [8, 1] {
            let job = format!(
                "{DIRECT} --ioengine={engine} --runtime=1 --iodepth=32 --iodepth_batch_submit={batch} --iodepth_batch_complete_min={batch}"
            );
            let lost = |plain: f64, ours: f64| 100.0 * (1.0 - ours / plain);
            let [plain, lost] =
                paired(11, ["", &traced], |wrapper| bench.fio(wrapper, &job), lost)?;
            println!(
                "direct {engine}, batches of {batch}: {plain:.0} IOPS untraced; {lost:.1}% lost under iotape"
            );
            if engine == "io_uring"
                && let Ok(peer) = under_peer(bench, PEERS[0].1, &job)
            {
                println!("  {:.1}% lost under bpftrace", 100.0 * (1.0 - 1e9 / peer / plain));
            }
        }
        for (name, job) in [
            ("at depth 32", "--iodepth=32 --runtime=2"),
            ("at 1,000 IOPS", "--rate_iops=1000 --rate_process=poisson --runtime=5"),
        ] {
            bench.fio(&traced, &format!("{DIRECT} --ioengine={engine} {job}"))?;
            let requests = at(&bench.run("iotape stats --json t.iotape")?.json()?, "/requests");
            println!(
                "  {:.1} bytes a request {name}",
                bench.path("t.iotape").metadata()?.len() as f64 / requests
            );
        }
    }
    Ok(())
}

/// What the block layer's probes add, on a loop device over memory.
pub fn device_cost(bench: &Bench) -> Result<()> {
    let image = tempfile::NamedTempFile::new_in("/dev/shm")?;
    image.as_file().set_len(512 << 20)?;
    let path = quoted(image.path());
    bench.run(&format!("sh -ec 'mkfs.ext4 -q {path}; mkdir disk; mount -o loop {path} disk'"))?;
    let measure = || {
        bench.run("dd if=/dev/zero of=disk/large bs=1M count=256 oflag=direct")?;
        let wrappers = [format!("{RECORD} --"), format!("{RECORD} --device disk --")];
        for engine in ["io_uring", "libaio"] {
            let job = format!(
                "--directory=disk {DIRECT} --ioengine={engine} --runtime=500ms --iodepth=32 \
                 --iodepth_batch_submit=8 --iodepth_batch_complete_min=8"
            );
            let cost = |wrapper: &&String| Ok(1e9 / bench.fio(wrapper, &job)?);
            let [plain, added] =
                paired(21, wrappers.each_ref(), cost, |plain, probed| probed - plain)?;
            println!(
                "direct {engine}: {plain:.0} ns a request recorded; --device adds {added:.0} ns"
            );
        }
        Ok(())
    };
    let outcome = measure();
    bench.run("umount disk").and(outcome)
}

pub fn endurance(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    for seconds in [6, 60] {
        // The shell reads the recorder's own peak, which its children's would otherwise hide.
        let job = format!(
            "fio --name=j --output=/dev/null {CACHED} --ioengine=io_uring --runtime={seconds}; grep VmHWM /proc/$PPID/status"
        );
        let peak = bench.run(&format!("iotape record -o t.iotape -- sh -c '{job}'"))?.out;
        let (peak, stats) = (
            peak.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? * 1024.0 / 1e6,
            bench.run("iotape stats --json t.iotape")?.json()?,
        );
        println!(
            "{seconds} s: {} requests, {} events lost, {peak:.0} MB resident",
            stats["requests"], stats["lost_events"]
        );
    }
    Ok(())
}
