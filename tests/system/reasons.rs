//! Makes each reason for a wait happen on a model disk. Those that take a limit are in `kernel_reasons`.

use iotape::lab::guest::Disk;
use serde_json::Value;

use crate::guests::{side_by_side, x86_with};
use crate::model_disk::{Model, ModelDisk};
use crate::support::{Bench, until};
use crate::{kernel_reasons, tracer};

crate::tests! {
    "root fio losetup mkfs.ext4" a_slow_flush_is_named_and_a_replay_shows_that_it_grew,
    "root fio losetup mkfs.ext4" a_neighbour_is_blamed_for_the_journal_only_if_it_holds_that_up,
    "root fio losetup mkfs.ext4" write_back_an_inode_lock_and_cold_metadata_are_named,
    "root fio losetup mkfs.ext4" a_full_cpu_is_named,
    "root fio losetup mkfs.ext4" a_disk_that_sits_flat_under_a_growing_queue_is_capped,
    "root fio losetup mkfs.ext4" small_writes_and_reads_are_amplified,
    "$IOTAPE_KERNELS qemu-system-x86_64 mkfs.xfs mkfs.btrfs" each_kernel_and_file_system_gives_its_reasons,
}

const LOG: &str = "fio --thread --name=log --filename=disk/log --rw=write --size=8m --fallocate=none --time_based";

/// `stats --json` of a command's recording.
#[track_caller]
pub fn recorded(bench: &Bench, flags: &str, command: &str) -> Value {
    let probes = tracer::probes();
    bench.run(&format!(
        "iotape record --no-posix --probes {probes} -o t.iotape {flags} -- {command}"
    ));
    let stats = bench.run("iotape stats t.iotape --json").json();
    assert!(stats["reasons"].is_array(), "{}", stats["notes"]);
    stats
}

pub fn reasons_of<'a>(stats: &'a Value, op: &str) -> &'a Value {
    &stats["by_op"].as_array().unwrap().iter().find(|own| own["op"] == op).unwrap()["reasons"]
}

pub fn share(reasons: &Value, reason: &str) -> f64 {
    let found = reasons.as_array().unwrap().iter().find(|own| own["reason"] == reason);
    found.map_or(0.0, |own| own["share"].as_f64().unwrap())
}

pub fn findings(stats: &Value, kind: &str) -> String {
    let found = stats["findings"].as_array().unwrap().iter().filter(|own| own["kind"] == kind);
    String::from_iter(found.map(|own| own["text"].as_str().unwrap()))
}

/// It has most of an operation's time, and a finding has these words.
#[track_caller]
pub fn assert_named(stats: &Value, op: &str, reason: &str, words: &str) {
    let reasons = reasons_of(stats, op);
    assert!(share(reasons, reason) > 0.5, "{reason} in {reasons}");
    assert!(findings(stats, "waiting").contains(words), "{words} in {}", stats["findings"]);
}

/// With a file `data` of 16 MiB.
fn disk(bench: &Bench, model: Model) -> ModelDisk {
    let disk = ModelDisk::start(bench.root(), 256 << 20).unwrap();
    bench.run("dd if=/dev/zero of=disk/data bs=1M count=16 oflag=direct");
    disk.settle(model).unwrap();
    disk
}

fn a_slow_flush_is_named_and_a_replay_shows_that_it_grew() {
    let bench = Bench::new();
    let disk = disk(&bench, Model::new(1, 30, 32));
    // An overwrite needs no journal, and an append does.
    let overwrites = "fio --thread --name=j --filename=disk/data --rw=write --direct=1 --io_size=160k --fdatasync=1";
    let stats = recorded(&bench, "", overwrites);
    assert_named(&stats, "fdatasync", "flush", "waiting for the disk's flush");
    assert_eq!(stats["slowest"][0]["reason"], "flush");
    bench.run("iotape report t.iotape -o page.svg");
    assert!(bench.text("page.svg").contains("flush"));
    bench.run("iotape filter t.iotape --path */disk/* -o own.iotape");
    bench.run("iotape replay own.iotape --dir disk --observe -o slow.iotape");
    let stats = recorded(&bench, "", &format!("{LOG} --fdatasync=1 --runtime=2"));
    assert_named(&stats, "fdatasync", "journal", "commits wait for the disk's flushes of 3");

    disk.settle(Model::new(1, 2, 32)).unwrap();
    bench.run("iotape replay own.iotape --dir disk --observe -o quick.iotape");
    let comparison = bench.attempt("iotape compare quick.iotape slow.iotape --json").json();
    assert_eq!(comparison["reasons"][0]["name"], "flush", "{comparison}");
}

fn a_neighbour_is_blamed_for_the_journal_only_if_it_holds_that_up() {
    let bench = Bench::new();
    let _disk = disk(&bench, Model::new(1, 1, 1));
    let log = format!("{LOG} --fdatasync=1 --runtime=3");
    let healthy = recorded(&bench, "--device disk", &log);
    assert_eq!(findings(&healthy, "waiting"), "");
    assert!(share(reasons_of(&healthy, "fdatasync"), "journal") > 0.4, "{healthy}");

    bench.shell("cp $(command -v fio) backup").exits(0);
    let beside = |job: &str| {
        let neighbour = bench.start(&format!("./backup --thread --name=b --filename=disk/copy --rw=write --size=64m --fallocate=none --create_on_open=1 --unlink_each_loop=1 --loops=1000 --runtime=60 {job}"));
        until("the neighbour writes", || bench.path("disk/copy").exists());
        let pid = neighbour.pid();
        let stats = recorded(&bench, "--device disk", &log);
        neighbour.interrupt();
        bench.shell("rm -f disk/copy disk/log; sync -f disk").exits(0);
        (stats, pid)
    };
    let (harmless, _) = beside("--direct=1 --thinktime=100ms");
    assert!(
        !harmless["explanations"].to_string().contains("backup"),
        "{}",
        harmless["explanations"]
    );
    let (stats, pid) = beside("--bs=1m --fsync=16");
    bench.run("iotape filter t.iotape --anonymize -o anonymous.iotape");
    assert!(
        bench.run("iotape stats anonymous.iotape --json").json()["write_amplification"].is_null()
    );
    let said = findings(&stats, "waiting");
    assert!(
        said.contains("the journal") && said.contains(&format!("while backup (pid {pid}) wrote")),
        "{}",
        stats["explanations"]
    );
}

fn write_back_an_inode_lock_and_cold_metadata_are_named() {
    let bench = Bench::new();
    let disk = disk(&bench, Model::new(1, 1, 1));
    let scattered =
        "fio --thread --name=j --filename=disk/data --rw=randwrite --io_size=3m --fdatasync=64";
    assert_named(
        &recorded(&bench, "", scattered),
        "fdatasync",
        "write_back",
        "waiting for write-back",
    );

    // A direct write that lengthens its file has that to itself.
    disk.settle(Model::new(3, 1, 32)).unwrap();
    let appends = "sh -c 'for n in 1 2 3 4 5 6; do dd if=/dev/zero of=disk/shared bs=4k count=60 oflag=direct,append conv=notrunc & done; wait'";
    assert_named(
        &recorded(&bench, "", appends),
        "write",
        "inode_lock",
        "waiting for an inode lock",
    );

    disk.set(Model::INSTANT);
    bench.shell("for n in $(seq 150); do mkdir -p disk/tree/$n/leaf; done").exits(0);
    bench.shell("d=$(findmnt -no SOURCE -M disk) && umount disk && blockdev --flushbufs $d && mount $d disk").exits(0);
    disk.set(Model::new(4, 1, 32));
    let stats = recorded(&bench, "", "du -s disk/tree");
    assert!(
        share(&stats["other_call_reasons"], "metadata") > 0.8,
        "{}",
        stats["other_call_reasons"]
    );
    assert!(stats["answer"].as_str().unwrap().contains("cold metadata"), "{}", stats["answer"]);
}

fn a_full_cpu_is_named() {
    let bench = Bench::new();
    let _disk = disk(&bench, Model::INSTANT);
    let _spinners =
        [(); 3].map(|()| bench.start("taskset -c 0 sh -c 'ulimit -t 30; while :; do :; done'"));
    let reads = "taskset -c 0 fio --thread --name=j --filename=disk/data --rw=read --bs=4m --invalidate=0 --time_based --runtime=2";
    assert_named(&recorded(&bench, "", reads), "read", "cpu", "waiting for a free CPU");
}

fn a_disk_that_sits_flat_under_a_growing_queue_is_capped() {
    let bench = Bench::new();
    let disk = disk(&bench, Model::new(4, 1, 2));
    let jobs = String::from_iter(
        [4, 12, 32].map(|depth| format!(" --name=j --iodepth={depth} --stonewall")),
    );
    let deeper = format!(
        "fio --thread --filename=disk/data --rw=randread --direct=1 --ioengine=libaio --time_based --runtime=2{jobs}"
    );
    let stats = recorded(&bench, "", &deeper);
    let said = findings(&stats, "capped");
    let level =
        said.split_once("capped at ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    assert!(
        level.is_some_and(|iops: f64| (450.0..=510.0).contains(&iops)),
        "{}",
        stats["findings"]
    );
    let peak = stats["devices"][0]["per_second"]["peak_iops"].as_u64().unwrap();
    assert!((450..=530).contains(&peak), "{peak}");

    disk.settle(Model::new(4, 1, 64)).unwrap();
    assert_eq!(findings(&recorded(&bench, "", &deeper), "capped"), "");
}

fn small_writes_and_reads_are_amplified() {
    let bench = Bench::new();
    let _disk = disk(&bench, Model::INSTANT);
    let stats = recorded(
        &bench,
        "",
        "dd if=/dev/zero of=disk/log bs=512 count=400 oflag=dsync status=none",
    );
    let writes = &stats["amplification"]["writes"];
    let [moved, asked, pages, journal] =
        ["moved", "asked", "whole_pages", "rest"].map(|key| writes[key].as_u64().unwrap());
    assert_eq!(moved, stats["devices"][0]["bytes_written"]);
    // Each commit has a descriptor, an inode and a commit block at least.
    assert!(asked / 512 == 400 && pages / 3584 == 400 && journal >= 400 * 3 * 4096, "{writes}");

    bench.run("iotape filter t.iotape --path */log -o part.iotape");
    assert!(bench.run("iotape stats part.iotape --json").json()["write_amplification"].is_null());

    let stats = recorded(&bench, "", "dd if=disk/data of=/dev/null bs=4k count=100");
    assert!(stats["read_amplification"].as_f64().unwrap() > 1.05, "{}", stats["amplification"]);
}

fn each_kernel_and_file_system_gives_its_reasons() {
    let jobs = [("5.10", Disk::Ext4), ("7", Disk::Ext4), ("6.1", Disk::Xfs), ("6.12", Disk::Btrfs)];
    side_by_side(&jobs, |&(version, disk)| {
        let mut outfit = x86_with(version, "env sh dd mkdir mount sync");
        // Its disk then takes a set time, however busy this machine is.
        outfit.machine.counts_instructions = true;
        outfit.machine.disk = disk;
        outfit.machine.disk_latency = Some(std::time::Duration::from_millis(2));
        outfit.passes(1, "", &[("quick", kernel_reasons::TESTS)]);
    });
}
