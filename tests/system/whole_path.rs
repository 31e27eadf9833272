//! What happens beside and beneath the requests: mappings, copies, the device and its neighbours.

use iotape_traces::{Api, Flags, NoteKind, Op, Request};
use serde_json::Value;

use crate::model_disk::{Model, ModelDisk};
use crate::recorder::attach;
use crate::support::{Bench, Loaded, sorted, until};
use crate::workloads;

crate::tests! {
    "root" io_that_no_request_accounts_for_is_a_finding,
    "root fio" a_mapped_workload_has_fios_own_totals_and_replays_through_a_mapping,
    "root mkfs.xfs" copies_and_clones_replay_as_themselves_or_as_cp_would,
    "root fio losetup mkfs.ext4 chrt" a_3_ms_disk_reads_as_3_ms_in_a_recording_and_in_a_replay,
    "root fio losetup mkfs.ext4 chrt" a_flood_shows_on_the_device_and_with_probes_is_named,
    "root fio mkfs.ext4 mkfs.xfs mkfs.btrfs" batches_splits_and_syncs_are_tied_on_each_file_system,
    "root unshare" several_processes_are_told_apart_by_title_and_container,
}

/// A file system on a loop device, mounted at `disk`.
struct Mounted<'a>(&'a Bench);

impl<'a> Mounted<'a> {
    fn new(bench: &'a Bench, kind: &str) -> Self {
        bench.shell(&format!("truncate -s 320M image && mkfs.{kind} -q image && mkdir disk && mount -o loop image disk")).exits(0);
        Self(bench)
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        self.0.attempt("umount disk");
    }
}

fn stats(bench: &Bench, trace: &str) -> Value {
    bench.run(&format!("iotape stats --json {trace}")).json()
}

#[track_caller]
fn assert_near(found: u64, expected: u64, share: f64) {
    assert!((found as f64 / expected as f64 - 1.0).abs() <= share, "{found} against {expected}");
}

fn moved(requests: &[Request], op: Op) -> u64 {
    requests.iter().filter(|request| request.op == op).map(Request::bytes).sum()
}

fn io_that_no_request_accounts_for_is_a_finding() {
    let bench = Bench::new();
    bench.run("dd if=/dev/urandom of=data bs=1M count=32 oflag=direct");
    let told = bench
        .run(&format!("iotape record --no-posix -o t.iotape -- {}", workloads::command("populate")))
        .err;
    let found = stats(&bench, "t.iotape");
    let finding = &found["findings"][0];
    assert_eq!(finding["kind"], "unseen_io", "{found}");
    assert!(finding["duration_ns"].is_u64() && told.contains(finding["text"].as_str().unwrap()));
    assert!(told.contains("MAP_POPULATE"), "{told}");
    let counts = bench.load("t.iotape").analysis.kernel_counts.unwrap();
    assert_near(counts.unseen_bytes().0, 32 << 20, 0.05);

    // Read-ahead makes the kernel's count far larger than what was asked for, and is no such thing.
    bench.run("dd if=data iflag=nocache count=0");
    bench.run("iotape record --no-posix -o t.iotape -- sh -c 'cp data copy; dd if=copy of=small bs=100 count=9999 conv=fsync'");
    let analysis = bench.load("t.iotape").analysis;
    let counts = analysis.kernel_counts.unwrap();
    assert!(counts.bytes_read >= 32 << 20 && counts.bytes_written >= 32 << 20, "{counts:?}");
    assert_eq!(counts.shortfall(), None);
}

fn a_mapped_workload_has_fios_own_totals_and_replays_through_a_mapping() {
    let bench = Bench::new();
    bench.run("dd if=/dev/urandom of=data bs=1M count=16 oflag=direct");
    let jobs = "--ioengine=mmap --size=16m --output-format=json --name=r --filename=data --rw=randread --io_size=4m \
        --name=w --filename=new --rw=write --end_fsync=1";
    let fio = bench.run(&format!("iotape record --no-posix -o all.iotape -- fio {jobs}")).json();
    bench.run("iotape filter all.iotape -o t.iotape --path */data --path */new");
    let recorded = bench.load("t.iotape");
    let mapped = |loaded: &Loaded| {
        Vec::from_iter(loaded.requests.iter().filter(|own| own.api == Api::Mmap).copied())
    };
    assert_near(
        moved(&recorded.on("/data"), Op::Read),
        fio["jobs"][0]["read"]["io_bytes"].as_u64().unwrap(),
        0.1,
    );
    assert_near(
        moved(&mapped(&recorded), Op::Write),
        fio["jobs"][1]["write"]["io_bytes"].as_u64().unwrap(),
        0.1,
    );

    bench.run("iotape record --no-posix -o seen.iotape -- iotape replay t.iotape --pace causal -o r.iotape");
    let (seen, result) = (bench.load("seen.iotape"), bench.load("r.iotape"));
    assert_eq!(
        (result.analysis.totals.errors, mapped(&result).len()),
        (0, mapped(&recorded).len())
    );
    for op in [Op::Read, Op::Write] {
        assert_near(moved(&mapped(&seen), op), moved(&mapped(&recorded), op), 0.1);
    }
}

fn copies_and_clones_replay_as_themselves_or_as_cp_would() {
    let bench = Bench::new();
    let _xfs = Mounted::new(&bench, "xfs");
    bench.run(&format!(
        "iotape record --no-posix -o all.iotape -- env -C disk {}",
        workloads::command("copies clone")
    ));
    bench.run("iotape filter all.iotape -o t.iotape --path */disk/*");
    let copies = |loaded: &Loaded, by: Flags, op| {
        let own = loaded.requests.iter().filter(|request| request.flags.intersects(by));
        moved(&Vec::from_iter(own.copied()), op)
    };
    let clones =
        |loaded: &Loaded| loaded.requests.iter().filter(|request| request.op == Op::Clone).count();
    let recorded = bench.load("t.iotape");
    assert_eq!(clones(&recorded), 1);

    bench.run("iotape record --no-posix -o seen.iotape -- iotape replay t.iotape --dir disk --pace causal -o r.iotape");
    let (seen, result) = (bench.load("seen.iotape"), bench.load("r.iotape"));
    assert_eq!(
        (clones(&seen), result.count(NoteKind::CopiedInstead), result.analysis.totals.errors),
        (1, 0, 0)
    );
    assert_eq!(copies(&seen, Flags::COPY_RANGE, Op::Write), 2 << 20);
    assert_eq!(copies(&seen, Flags::COPIES, Op::Read), copies(&recorded, Flags::COPIES, Op::Read));
    assert_eq!(
        copies(&result, Flags::COPIES, Op::Write),
        copies(&recorded, Flags::COPIES, Op::Write)
    );
    assert!(seen.requests.iter().any(|request| request.op == Op::Syncfs));

    bench.run("iotape replay t.iotape --dir /dev/shm -o r.iotape");
    let result = bench.load("r.iotape");
    assert_eq!((result.count(NoteKind::CopiedInstead), result.analysis.totals.errors), (1, 0));
}

/// Each operation's lower quartile at the device, in tenths of a millisecond.
/// The model is a thread, and really is late whenever a hypervisor is slow to wake its CPU.
fn quartiles(requests: &[Request]) -> Vec<(Op, u64)> {
    let ops = [Op::Read, Op::Write, Op::Fdatasync].into_iter();
    let quartile = |op: Op| {
        let own = Vec::from_iter(requests.iter().filter(|request| request.op == op));
        let times = sorted(Vec::from_iter(
            own.iter().filter_map(|request| Some(request.block?.device_ns())),
        ));
        Some((op, times.get(times.len() / 4)? / 100_000))
    };
    ops.filter_map(quartile).collect()
}

fn a_3_ms_disk_reads_as_3_ms_in_a_recording_and_in_a_replay() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    let names = ["libaio", "io_uring", "posixaio", "psync", "buffered", "log"];
    for name in names {
        bench.run(&format!("dd if=/dev/urandom of=disk/{name} bs=1M count=4 oflag=direct"));
    }
    disk.settle(Model::new(3, 9, 32)).unwrap();
    // The loop device and FUSE add up to a fifth to what is set, so fio says what it really takes.
    let untraced = "fio --name=u --filename=disk/libaio --ioengine=libaio --direct=1 --rw=randwrite \
        --io_size=200k --iodepth=4 --iodepth_batch=4 --output-format=json";
    let report = bench.run(untraced).json();
    let real_ns =
        report["jobs"][0]["write"]["clat_ns"]["percentile"]["50.000000"].as_u64().unwrap();
    let most_tenths = real_ns * 115 / 100 / 100_000;
    let direct = |engine| {
        format!(
            "--name={engine} --filename=disk/{engine} --ioengine={engine} --direct=1 --rw=randrw --stonewall "
        )
    };
    let jobs = names[..4].iter().map(direct).collect::<String>()
        + "--name=b --filename=disk/buffered --rw=randread --stonewall --name=l --filename=disk/log --rw=write --direct=1 --fdatasync=1 --stonewall";
    bench.run(&format!("iotape record --device disk -o all.iotape -- fio --size=4m --io_size=200k --iodepth=4 --iodepth_batch=4 {jobs}"));
    bench.run("iotape filter all.iotape -o t.iotape --path */disk/*");
    bench
        .run("iotape replay t.iotape --dir disk --pace causal --observe --device disk -o r.iotape");
    for trace in ["t.iotape", "r.iotape"] {
        let loaded = bench.load(trace);
        // A sandbox's kernel may run no probe in an interrupt that lands on a process of its own. bpftrace
        // misses the same completions. Those requests must be counted, and the rest tied.
        let is_untied =
            |own: &&Request| own.block.is_none() && (own.op.transfers() || own.op.syncs());
        let untied = loaded.requests.iter().filter(is_untied).count() as u64;
        assert!(untied <= loaded.count(NoteKind::Untied).min(15), "{trace}: {untied}");
        for name in names {
            let found = quartiles(&loaded.on(&format!("/disk/{name}")));
            let is_right = |&(op, tenths): &(Op, u64)| {
                if op == Op::Fdatasync {
                    (89..110).contains(&tenths)
                } else {
                    (29..=most_tenths).contains(&tenths)
                }
            };
            assert!(!found.is_empty() && found.iter().all(is_right), "{trace}, {name}: {found:?}");
        }
        let figures = stats(&bench, trace);
        let mean = |key: &str| figures[key]["mean"].as_u64().unwrap();
        assert!(mean("file_system_ns") + mean("queue_ns") < mean("device_ns"), "{figures}");
    }
    bench.run("iotape export t.iotape --format csv -o t.csv");
    assert_eq!(stats(&bench, "t.csv")["device_ns"], stats(&bench, "t.iotape")["device_ns"]);
    bench.attempt("iotape record --device /proc -- true").refuses("no local disk");
}

fn a_flood_shows_on_the_device_and_with_probes_is_named() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 192 << 20).unwrap();
    bench.shell("cd disk; dd if=/dev/zero of=data bs=1M count=4 oflag=direct; dd if=/dev/zero of=flood bs=1M count=64 oflag=direct").exits(0);
    disk.settle(Model::new(1, 1, 1)).unwrap();
    let device = std::os::unix::fs::MetadataExt::dev(&disk.root.metadata().unwrap());
    let sectors_written = || {
        let counters = format!(
            "/sys/dev/block/{}:{}/stat",
            rustix::fs::major(device),
            rustix::fs::minor(device)
        );
        std::fs::read_to_string(counters)
            .unwrap()
            .split_whitespace()
            .nth(6)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let victim = bench.start("fio --thread --name=victim --filename=disk/data --rw=randread --direct=1 --time_based --runtime=60 --thinktime=5ms");
    let recorders = [("plain", ""), ("probed", "--device disk")].map(|(name, flags)| {
        attach(&bench, &format!("-o {name}.iotape -p {} {flags}", victim.pid()))
    });
    until("both have requests", || {
        ["plain", "probed"]
            .iter()
            .all(|name| !bench.load(&format!("{name}.iotape")).requests.is_empty())
    });
    let before = sectors_written();
    bench.run("fio --thread --name=flood --filename=disk/flood --rw=write --bs=64k --direct=1 --ioengine=libaio --iodepth=16");
    bench.run("dd if=/dev/zero of=disk/buffered bs=1M count=16 conv=fsync");
    let written = (sectors_written() - before) * 512;
    for recorder in recorders {
        recorder.interrupt().exits(0);
    }
    victim.interrupt();

    let plain = bench.load("plain.iotape").analysis;
    assert_near(plain.devices[0].all.bytes_written, written, 0.05);
    let deepest = plain.devices[0].steps.iter().max_by(|a, b| a.depth.total_cmp(&b.depth)).unwrap();
    assert!(
        deepest.depth > 10.0 && deepest.bandwidth > 100.0 * deepest.bandwidth_parts[0],
        "{deepest:?}"
    );
    assert_eq!(plain.neighbours, None);

    let probed = bench.load("probed.iotape").analysis;
    let neighbours = probed.neighbours.as_ref().unwrap();
    for (neighbour, (name, bytes)) in neighbours.iter().zip([("fio", 64 << 20), ("dd", 16 << 20)]) {
        assert_eq!(neighbour.name, name);
        assert_near(neighbour.bytes_written, bytes, 0.05);
    }
    let shares = probed.devices[0].shares.unwrap();
    assert_near(shares.ours.bytes_read, probed.totals.bytes_read, 0.05);
    assert_near(shares.others.bytes_written + shares.write_back.bytes_written, written, 0.05);
    bench.run("iotape report probed.iotape --full -o probed.svg");
    assert!(bench.text("probed.svg").contains("neighbours: fio (pid"));
    bench.run("iotape filter probed.iotape --anonymize -o anonymous.iotape");
    assert_eq!(bench.load("anonymous.iotape").analysis.neighbours, Some(Vec::new()));
}

fn batches_splits_and_syncs_are_tied_on_each_file_system() {
    for kind in ["ext4", "xfs", "btrfs"] {
        let bench = Bench::new();
        let _mounted = Mounted::new(&bench, kind);
        bench.shell("dd if=/dev/urandom of=disk/data bs=1M count=32 conv=fsync && cp --reflink=never disk/data disk/cold && sync disk/cold").exits(0);
        let batches = "--filename=disk/data --direct=1 --iodepth=8 --iodepth_batch=8 --stonewall";
        let jobs = format!(
            "--name=merged {batches} --ioengine=libaio --rw=read --io_size=1m --name=split {batches} --ioengine=io_uring --rw=read --bs=4m \
             --name=cold --filename=disk/cold --rw=randread --io_size=200k --stonewall \
             --name=log --filename=disk/log --rw=write --size=200k --fdatasync=1 --fallocate=none --file_append=1 --stonewall"
        );
        bench.run(&format!("iotape record --no-posix --device disk -o t.iotape -- fio {jobs}"));
        let recorded = bench.load("t.iotape");
        let syncs = recorded.on("/log").into_iter().filter(|request| request.op == Op::Fdatasync);
        let mut requests = [recorded.on("/data"), recorded.on("/cold"), syncs.collect()].concat();
        if kind == "btrfs" {
            // It reads into buffers that were never touched through the page cache, so each job's first batch.
            let (before, mut place) = (requests.len(), 0..);
            requests.retain(|request| {
                let is_early = matches!(place.next(), Some(0..8 | 256..264));
                request.block.is_some() || !is_early
            });
            assert_eq!((before - requests.len()) as u64, recorded.count(NoteKind::Untied));
        }
        assert!(requests.len() >= 248 + 50 + 49, "{kind}");
        for request in requests {
            let block = request.block.unwrap_or_else(|| panic!("{kind}: {request:?}"));
            assert!(
                block.queue_ns() + block.device_ns() <= request.latency().unwrap(),
                "{kind}: {request:?}"
            );
        }
    }
}

fn several_processes_are_told_apart_by_title_and_container() {
    let bench = Bench::new();
    bench.shell("mkdir data one two").exits(0);
    let start = |name: &str| {
        let inside = format!(
            "hostname {name}; mount --bind {name} data; cd data; exec -a \"db: {name} writer\" {}",
            workloads::command("tick")
        );
        let running = bench.start(&format!(
            "unshare --mount --uts bash -c {}",
            shlex::try_quote(&inside).unwrap()
        ));
        until("it ticks", || bench.path(name).read_dir().unwrap().next().is_some());
        running
    };
    let (one, two) = (start("one"), start("two"));
    let recorder = attach(&bench, &format!("-o t.iotape -p {} -p {}", one.pid(), two.pid()));
    until("both are seen", || bench.load("t.iotape").analysis.by_thread.len() == 2);
    drop((one, two));
    recorder.wait().exits(0);
    let found = stats(&bench, "t.iotape");
    let each = |list: &str, key: &str| {
        sorted(Vec::from_iter(
            found[list].as_array().unwrap().iter().map(|own| own[key].as_str().unwrap()),
        ))
    };
    assert_eq!(each("by_thread", "name"), ["db: one writer", "db: two writer"]);
    let (paths, names) = (each("by_file", "path"), each("by_file", "name"));
    assert!(
        paths[0] == paths[1]
            && names[0].contains(" in one mnt:[")
            && names[1].contains(" in two mnt:["),
        "{names:?}"
    );
}
