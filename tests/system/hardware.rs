//! What real machines have and this one has not. These run in a guest whose disk has two paths.

use iotape_traces::{Api, NoteKind, Op};

use crate::support::{Bench, Loaded};
use crate::tracer::record;
use crate::workloads::{self, moving::BYTES};

crate::tests! {
    "fio dmsetup" requests_are_followed_through_multipath_and_dm_crypt,
    "losetup" direct_io_is_aligned_to_the_disks_own_blocks,
    "" the_cpus_own_checksum_routine_is_loaded,
    "" faults_are_seen_on_a_new_cpu_and_in_threads_whose_ids_collide,
}

fn requests_are_followed_through_multipath_and_dm_crypt() {
    let table = format!(
        "0 65536 crypt aes-xts-plain64 {} 0 /dev/nullb1 0",
        "0123456789abcdef".repeat(2) + &"f".repeat(32)
    );
    Bench::new().run(&format!("dmsetup create secret --noudevsync --table '{table}'"));
    // In one batch they merge, and NVMe traces the end of only a request's first bio.
    let jobs = "--size=400k --direct=1 --ioengine=libaio --iodepth=4 --iodepth_batch=4 --iodepth_low=4 \
        --name=paths --filename=paths.data --rw=write --overwrite=1 --name=crypt --filename=/dev/dm-0 --rw=randwrite --stonewall";
    let (_, recorded) =
        record("--no-posix --device /scratch --device /dev/dm-0", &format!("fio {jobs}"));
    let timed = |recorded: &Loaded, file| {
        let queued = recorded.on(file).into_iter().filter(|request| request.api == Api::Aio);
        queued.filter(|request| request.block.is_some_and(|times| times.device_ns() > 0)).count()
    };
    let doubts = [NoteKind::Untied, NoteKind::Undivided].map(|kind| recorded.count(kind));
    assert_eq!(
        (["/paths.data", "/dev/dm-0"].map(|file| timed(&recorded, file)), doubts),
        ([100, 100], [0, 0])
    );
    // The recorder writes its trace to that disk, and a newly mounted ext4 reads its bitmaps ahead.
    let neighbours = recorded.analysis.neighbours.as_ref().unwrap();
    assert!(
        neighbours.iter().all(|other| ["iotape", "ext4lazyinit"].contains(&&*other.name)),
        "{neighbours:?}"
    );
    for name in ["nvme", "nullb1"] {
        let disk =
            recorded.analysis.devices.iter().find(|disk| disk.name.starts_with(name)).unwrap();
        assert!(
            disk.shares.unwrap().ours.bytes_written >= 400 << 10 && disk.all.requests > 0,
            "{disk:?}"
        );
    }
}

fn direct_io_is_aligned_to_the_disks_own_blocks() {
    let bench = Bench::new();
    bench.write("image", vec![0; 4 << 20]);
    let device = bench.run("losetup --find --show --sector-size 4096 image").out;
    bench.run("iotape synth -o t.iotape --count 20 --size 512 --file-size 1MiB");
    let replay = format!("iotape replay t.iotape --raw {} --allow-writes", device.trim());
    bench.attempt(&replay).refuses("aligned to 4096 bytes");
    assert_eq!(bench.run(&format!("{replay} --round --json")).json()["errors"], 0);
    bench.run(&format!("losetup --detach {}", device.trim()));
}

fn the_cpus_own_checksum_routine_is_loaded() {
    let [modules, ciphers] =
        ["/proc/modules", "/proc/crypto"].map(|list| std::fs::read_to_string(list).unwrap());
    assert!(ciphers.contains("crc32c-intel"), "{modules}");
    // The emulated CPU is too old for this one.
    assert!(!modules.contains("aesni_intel"), "{modules}");
}

fn faults_are_seen_on_a_new_cpu_and_in_threads_whose_ids_collide() {
    std::fs::write("/sys/devices/system/cpu/cpu1/online", "0").unwrap();
    let (_, recorded) = record("--no-posix", &workloads::command("hotplug namesake_threads"));
    for file in ["/plugged.origin", "/replugged.origin", "/first.origin", "/second.origin"] {
        let faults =
            recorded.on(file).into_iter().filter(|own| (own.api, own.op) == (Api::Mmap, Op::Read));
        assert_eq!(faults.map(|fault| fault.bytes()).sum::<u64>(), BYTES as u64, "{file}");
    }
}
