//! What recording costs.

use anyhow::Result;

use super::harness::{Bench, at, interleaved, paired};
use crate::shell::quoted;

const RECORD: &str = "iotape record --no-posix -o t.iotape";
const CACHED: &str = "--filename=small --size=4m --rw=randread --bs=4k --invalidate=0 --norandommap --iodepth=32 \
    --iodepth_batch_submit=8 --iodepth_batch_complete_min=8 --time_based";
const DIRECT: &str =
    "--filename=large --size=256m --rw=randread --bs=4k --direct=1 --norandommap --time_based";

fn prepare(bench: &Bench) -> Result<()> {
    bench.run("sh -c 'head -c 4M /dev/urandom > small; head -c 256M /dev/urandom > large; sync small large'").map(drop)
}

pub fn cost(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    // It gets a mount namespace of its own for tracefs, and prints only what fio does.
    let script = r#"tracepoint:io_uring:io_uring_submit_req, tracepoint:io_uring:io_uring_complete
        /comm == "fio"/ { printf("%llu %p\n", nsecs, args->req); }"#;
    std::fs::write(bench.path("each.bt"), script)?;
    std::fs::write(
        bench.path("bpftrace.sh"),
        "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug\nbpftrace -o /dev/null each.bt -c \"/usr/bin/$*\"",
    )?;
    let traced = format!("{RECORD} --");
    for engine in ["io_uring", "libaio"] {
        let cost = |wrapper: &&str| {
            Ok(1e9
                / bench.fio(wrapper, &format!("{CACHED} --ioengine={engine} --runtime=500ms"))?)
        };
        let [plain, added] = paired(21, ["", &traced], cost, |plain, ours| ours - plain)?;
        println!("cached {engine}: {plain:.0} ns a request untraced; iotape adds {added:.0} ns");
        if engine == "io_uring" {
            match interleaved(3, ["unshare -m sh bpftrace.sh"], cost) {
                Ok([peer]) => println!(
                    "  bpftrace adds {:.0} ns, {:.1}× as much",
                    peer - plain,
                    (peer - plain) / added
                ),
                Err(error) => println!("  bpftrace did not run: {error}"),
            }
        }
    }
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
    for (peer, what) in [("syscalls", "read"), ("faults", "page fault")] {
        let bystander = format!("{} bench peer {peer}", bench.this);
        let beside = format!("sh -c ' {RECORD} -- sleep 2 & sleep 1; {bystander}; wait'");
        let [plain, ours] = interleaved(5, [&bystander, &beside], |line| {
            Ok(bench.run(line)?.out.trim().parse()?)
        })?;
        println!(
            "an untraced process: {plain:.0} ns a {what}, and {:.0} ns more while iotape records another",
            ours - plain
        );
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
