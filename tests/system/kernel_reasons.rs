//! Makes the reasons happen that take a limit or a sysctl, and those whose functions differ by kernel and
//! file system. They run in a guest whose disk takes 2 ms.

use crate::reasons::{assert_named, findings, reasons_of, recorded, share};
use crate::support::Bench;

crate::tests! {
    "" every_wait_of_a_sync_has_a_reason,
    "" dirty_throttling_is_named,
    "" a_cgroups_io_limit_is_named,
    "" memory_reclaim_is_named,
    "" a_full_queue_is_named,
}

const DISK: &str = "/sys/block/nullb0";

/// A command line that runs `work` in a new cgroup, where `setting` has been made.
pub fn confined(bench: &Bench, name: &str, setting: &str, work: &str) -> String {
    let made = format!(
        "cd /sys/fs/cgroup && {{ [ -e cgroup.procs ] || mount -t cgroup2 none .; }} && cd $PWD && \
         echo +io +memory > cgroup.subtree_control && mkdir -p {name} && cd {name} && read disk < {DISK}/dev && {setting}"
    );
    bench.shell(&made).exits(0);
    format!("sh -c 'echo $$ > /sys/fs/cgroup/{name}/cgroup.procs && {work}'")
}

fn every_wait_of_a_sync_has_a_reason() {
    let stats = recorded(&Bench::new(), "", "dd if=/dev/zero of=log bs=4k count=50 oflag=dsync");
    let reasons = reasons_of(&stats, "write");
    let [data, journal, flush] = ["write_back", "journal", "flush"].map(|own| share(reasons, own));
    assert!(data > 0.1 && journal + flush > 0.3 && data + journal + flush > 0.9, "{reasons}");
}

fn dirty_throttling_is_named() {
    let bench = Bench::new();
    bench.shell("echo 200000 > /proc/sys/vm/dirty_bytes").exits(0);
    let stats = recorded(&bench, "", "dd if=/dev/zero of=data bs=64k count=200");
    bench.shell("echo 20 > /proc/sys/vm/dirty_ratio; sync").exits(0);
    assert_named(&stats, "write", "dirty_throttling", "waiting for dirty-page throttling");
}

fn a_cgroups_io_limit_is_named() {
    let bench = Bench::new();
    bench.run("dd if=/dev/zero of=data bs=1M count=1 oflag=direct");
    let reads = "dd if=data of=/dev/null bs=4k count=200 iflag=direct";
    let stats =
        recorded(&bench, "", &confined(&bench, "limited", "echo $disk riops=40 > io.max", reads));
    assert_named(&stats, "read", "io_limit", "as io.max allows 40");
}

fn memory_reclaim_is_named() {
    let bench = Bench::new();
    // With nothing that it may evict, the kernel slows down whoever asks for more.
    bench.shell("mkdir memory && mount -t tmpfs none memory").exits(0);
    let writes = "dd if=/dev/zero of=memory/held bs=64k count=76";
    let stats = recorded(&bench, "", &confined(&bench, "small", "echo 4M > memory.high", writes));
    // An older kernel does so once the call is over.
    assert!(
        findings(&stats, "waiting").contains("waiting for memory reclaim"),
        "{}",
        stats["findings"]
    );
}

fn a_full_queue_is_named() {
    let bench = Bench::new();
    bench.run("dd if=/dev/zero of=data bs=1M count=4 oflag=direct");
    bench
        .shell(&format!("cd {DISK}/queue && echo 4 > nr_requests && echo 4 > max_sectors_kb"))
        .exits(0);
    let stats = recorded(&bench, "", "dd if=data of=/dev/null bs=256k iflag=direct");
    assert_named(&stats, "read", "queue_full", "waiting for room in a full queue");
}
