//! A causal replay does what the application would.

use std::os::unix::fs::MetadataExt;

use iotape_traces::stats::FindingKind;
use iotape_traces::{Flags, NoteKind, Op, Request};

use crate::fuse_file::FuseFile;
use crate::model_disk::{Model, ModelDisk};
use crate::recorder::Mounted;
use crate::support::{Bench, Loaded, shapes};
use crate::workloads;

crate::tests! {
    "root losetup mkfs.ext4 chrt" a_pipeline_is_predicted_on_a_faster_disk_even_when_filtered,
    "root losetup mkfs.ext4 chrt taskset" work_competes_for_the_cpus_that_the_application_had,
    "root losetup mkfs.ext4 chrt findmnt blockdev" waits_for_the_disk_in_other_calls_follow_the_disk,
    "root" idle_stretches_can_be_skipped_and_still_count,
    "root" cpu_time_is_what_the_kernel_charged,
    "root" a_replay_creates_renames_and_unlinks_in_its_own_folder,
    "root filefrag" scratch_files_have_the_holes_and_unwritten_extents_that_were_met,
    "root losetup mkfs.ext4 chrt fio" a_thread_that_blocks_in_its_submit_calls_is_named_and_replayed_so,
    "root" more_unlinked_files_than_descriptors_replay,
    "root" errors_that_the_recording_had_too_spoil_nothing,
    "root mount" a_run_that_fills_its_disk_predicts_nothing_and_says_why,
    "root" a_file_system_with_its_own_cache_is_not_called_cold,
    "root mount" holes_that_are_only_read_need_no_space,
    "root" links_and_registrations_are_kept_by_io_uring_and_counted_elsewhere,
}

/// Records a replay from outside.
fn watch(bench: &Bench, flags: &str) -> Loaded {
    bench
        .run(&format!("iotape record --no-posix -o seen.iotape -- iotape replay t.iotape {flags}"));
    bench.load("seen.iotape")
}

fn a_pipeline_is_predicted_on_a_faster_disk_even_when_filtered() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    bench.shell("head -c 2M /dev/urandom > disk/source && cp disk/source disk/copy").exits(0);
    disk.settle(Model::new(12, 12, 32)).unwrap();
    let copy = "dd if=disk/source iflag=direct bs=16k | dd of=disk/copy iflag=fullblock oflag=direct conv=notrunc bs=256k";
    let record = |name: &str| {
        bench.run(&format!("iotape record --no-posix -o {name}t.iotape -- sh -c '{copy}'"));
        let part = format!("{name}t.iotape -o {name}part.iotape --path */disk/* --anonymize");
        bench.run(&format!("iotape filter {part}"));
    };
    record("");
    disk.settle(Model::new(4, 4, 32)).unwrap();
    record("true-");
    for (trace, lacks) in [("t", 0), ("part", 1)] {
        let replay = bench
            .run(&format!("iotape replay {trace}.iotape --dir disk --pace causal --json"))
            .json();
        let [recorded, truth] = ["", "true-"]
            .map(|name| bench.load(&format!("{name}{trace}.iotape")).analysis.duration_ns as f64);
        // It is a third, and without wake-ups it would be nearly the whole.
        let error = replay["prediction"]["ratio"].as_f64().unwrap() / (truth / recorded);
        assert!((0.8..1.25).contains(&error), "{error}: {replay}");
        assert_eq!(replay["prediction"]["lacks"].as_array().unwrap().len(), lacks);
        assert_eq!(
            replay["recorded_duration_ns"],
            bench.load(&format!("{trace}.iotape")).analysis.duration_ns
        );
    }
}

/// How far a replay's length is from a recording's, as a ratio.
fn against(bench: &Bench, flags: &str, truth: &str) -> f64 {
    let replay = bench.run(&format!("iotape replay t.iotape --dir disk --json {flags}")).json();
    replay["duration_ns"].as_f64().unwrap() / bench.load(truth).analysis.duration_ns as f64
}

fn work_competes_for_the_cpus_that_the_application_had() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 64 << 20).unwrap();
    bench.shell("head -c 1M /dev/urandom > disk/data").exits(0);
    let program = format!("taskset -c 0 {}", workloads::command("computing"));
    for (name, transfer_ms) in [("t", 20), ("truth", 1)] {
        disk.settle(Model::new(transfer_ms, 1, 32)).unwrap();
        bench.run(&format!("iotape record --no-posix -o all.iotape -- {program}"));
        bench.run(&format!("iotape filter all.iotape -o {name}.iotape --path */disk/data"));
    }
    // One that slept through the work would take three eighths as long.
    let error = against(&bench, "", "truth.iotape");
    assert!((0.75..1.25).contains(&error), "{error}");
    let with_more = against(&bench, "--cpus 4", "truth.iotape");
    assert!(with_more < 0.7 * error, "{with_more} and {error}");
}

fn waits_for_the_disk_in_other_calls_follow_the_disk() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    bench.shell("for n in $(seq 150); do mkdir -p disk/tree/$n/leaf; done").exits(0);
    bench.write("walk.sh", "ls -lR disk/tree > /dev/null");
    let remount = "d=$(findmnt -no SOURCE -M disk) && umount disk && blockdev --flushbufs $d && mount $d disk";
    for (name, transfer_ms) in [("t", 8), ("truth", 2)] {
        disk.set(Model::INSTANT);
        bench.shell(remount).exits(0);
        disk.set(Model::new(transfer_ms, 1, 32));
        bench.run(&format!("iotape record --no-posix -o {name}.iotape -- sh walk.sh"));
    }
    let recorded = bench.load("t.iotape").analysis;
    assert!(recorded.other_waits.reads >= 300, "{:?}", recorded.other_waits);
    let error = against(&bench, "", "truth.iotape");
    assert!((0.8..1.25).contains(&error), "{error}");
}

fn idle_stretches_can_be_skipped_and_still_count() {
    let (bench, recorded) =
        crate::tracer::record("--no-posix", "sh -c 'echo > first; sleep 4; echo > second'");
    let began = std::time::Instant::now();
    let replay = bench.run("iotape replay t.iotape --skip-idle --json").json();
    assert!(began.elapsed().as_nanos() < recorded.analysis.duration_ns.into());
    assert!((0.95..1.05).contains(&replay["prediction"]["ratio"].as_f64().unwrap()), "{replay}");
}

fn cpu_time_is_what_the_kernel_charged() {
    // One process never leaves its CPU, and the others are too brief for a reading before their exit.
    let work = "i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done; \
        for j in $(seq 200); do /bin/true; done; times > times";
    let bench = Bench::new();
    bench.write("work.sh", work);
    bench.run("iotape record --no-posix -o t.iotape -- bash work.sh");
    let seconds = |time: &str| time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>();
    let charged: f64 =
        bench.text("times").split_whitespace().map(|own| seconds(own).unwrap()).sum();
    let recorded = bench.load("t.iotape").analysis.cpu_time_ns().unwrap() as f64 / 1e9;
    assert!((0.97..1.03).contains(&(recorded / charged)), "{recorded} and {charged}");
}

fn a_replay_creates_renames_and_unlinks_in_its_own_folder() {
    let bench = Bench::new();
    bench
        .run(&format!("iotape record --no-posix -o all.iotape -- {}", workloads::command("names")));
    bench.run("iotape filter all.iotape -o t.iotape --path */names/*");
    let seen = watch(&bench, "--pace causal --dir scratch");
    let ours =
        seen.requests.iter().filter(|request| seen.catalog[request.thread].name == "iotape-io");
    // ext4 may make the rewritten file's `close` wait, and a `sync_file_range` stands in for that.
    let (stand_ins, ours): (Vec<Request>, Vec<_>) = ours.partition(|own| own.op == Op::SyncRange);
    let recorded = bench.load("t.iotape");
    assert_eq!(shapes(&ours), shapes(&recorded.requests));
    assert_eq!(stand_ins.len() as u64, recorded.analysis.other_waits.count);
    assert!(
        ours.iter().all(|request| !request.failed()
            && seen.catalog[request.file].path.contains("/scratch/iotape-"))
    );
    assert_eq!(bench.path("scratch").read_dir().unwrap().count(), 0);
}

fn scratch_files_have_the_holes_and_unwritten_extents_that_were_met() {
    let bench = Bench::new();
    workloads::lives::prepare_extents(&bench.path("data"));
    bench.run(
        "iotape record --no-posix -o all.iotape -- dd if=data of=/dev/null iflag=direct bs=64k",
    );
    bench.run("iotape filter all.iotape -o t.iotape --path */data");
    bench.run("iotape replay t.iotape --keep-files --dir scratch");
    let file = bench.path("scratch").read_dir().unwrap().next().unwrap().unwrap().path().join("0");
    let extents = bench.run(&format!("filefrag -v -b4096 {}", file.display())).out;
    let blocks = |line: &str| line.split(':').nth(3).unwrap().trim().parse::<u64>().unwrap();
    assert_eq!(
        extents.lines().filter(|line| line.contains("unwritten")).map(blocks).sum::<u64>(),
        256,
        "{extents}"
    );
    let found = file.metadata().unwrap();
    assert_eq!((found.len() >> 20, found.blocks() >> 11), (3, 2));
}

fn links_and_registrations_are_kept_by_io_uring_and_counted_elsewhere() {
    let bench = Bench::new();
    bench
        .run(&format!("iotape record --no-posix -o all.iotape -- {}", workloads::command("uring")));
    bench.run("iotape filter all.iotape -o t.iotape --path */uring.data --op write,fdatasync");
    let kept = Flags::LINKED | Flags::AFTER_LINK | Flags::FIXED_FILE | Flags::FIXED_BUFFER;
    let details = |loaded: &Loaded| {
        Vec::from_iter(loaded.queued().iter().map(|request| (request.op, request.flags & kept)))
    };
    let expected = [(Op::Write, kept - Flags::AFTER_LINK), (Op::Fdatasync, Flags::AFTER_LINK)];
    for flags in ["", "--submit-batch 1", "--mechanism uring-defer"] {
        assert_eq!(details(&watch(&bench, &format!("-o r.iotape {flags}"))), expected, "{flags}");
        assert_eq!(details(&bench.load("r.iotape")), expected, "{flags}");
    }
    bench.run("iotape replay t.iotape --mechanism aio-getevents -o r.iotape");
    let dropped =
        [iotape_traces::NoteKind::LinksDropped, iotape_traces::NoteKind::RegistrationsDropped];
    assert_eq!(dropped.map(|kind| bench.load("r.iotape").count(kind)), [1, 1]);
}

fn a_thread_that_blocks_in_its_submit_calls_is_named_and_replayed_so() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    bench.shell("head -c 16M /dev/urandom > disk/data").exits(0);
    disk.settle(Model::new(4, 2, 4)).unwrap();
    // That is four times what the device's queue holds.
    let job = "--filename=disk/data --rw=randread --direct=1 --ioengine=libaio --iodepth=512 --number_ios=2500";
    bench.run(&format!("iotape record --no-posix -o all.iotape -- fio --name=j {job}"));
    bench.run("iotape filter all.iotape -o t.iotape --path */disk/data");
    let recorded = bench.load("t.iotape").analysis;
    let touched = |kind: FindingKind| {
        let own = recorded.findings.iter().find(|finding| finding.kind == kind);
        own.map_or(0, |finding| finding.requests)
    };
    assert!(touched(FindingKind::BlockedSubmit) > 1500, "{:?}", recorded.findings);
    // At its end fio waits for all that is in flight, and so does reap some of those late.
    assert!(touched(FindingKind::LateReaping) < 512, "{:?}", recorded.findings);
    let on_path: u64 =
        recorded.critical_path.as_ref().unwrap().parts.iter().map(|part| part.time_ns).sum();
    assert!(on_path <= recorded.duration_ns, "{on_path} of {}", recorded.duration_ns);

    let replay = bench.run("iotape replay t.iotape --dir disk --pace causal --json").json();
    let ratio = replay["latency_ns"]["p50"].as_f64().unwrap()
        / recorded.totals.percentiles().unwrap().p50 as f64;
    assert!((0.8..1.25).contains(&ratio), "{ratio}");
}

fn more_unlinked_files_than_descriptors_replay() {
    let (bench, recorded) = crate::tracer::record("--no-posix", &workloads::command("maildir"));
    let replay =
        bench.shell("ulimit -n 1024 && $0 replay t.iotape --pace max --json").exits(0).json();
    assert_eq!(
        (&replay["errors"], &replay["bytes_read"]),
        (&0.into(), &recorded.analysis.totals.bytes_read.into())
    );
}

fn errors_that_the_recording_had_too_spoil_nothing() {
    let (bench, recorded) = crate::tracer::record("--no-posix", &workloads::command("impatient"));
    assert!(recorded.analysis.totals.errors > 50);
    assert!(
        bench.run("iotape headroom t.iotape --p99 200ms --runs 1 --json").json()["factor"]
            .is_number()
    );
    assert!(
        bench.run("iotape replay t.iotape --pace causal --json").json()["prediction"].is_object()
    );
}

fn a_run_that_fills_its_disk_predicts_nothing_and_says_why() {
    let bench = Bench::new();
    bench.shell("mkdir disk mnt && mount -t tmpfs -o size=16m none mnt").exits(0);
    let _mounted = Mounted(&bench);
    bench.run(&format!("iotape record --no-posix -o t.iotape -- {}", workloads::command("stores")));
    let replay = bench.start("iotape replay t.iotape --dir mnt --pace causal -o r.iotape");
    crate::support::until("it has begun", || bench.shell("ls mnt/*/*.*").code == 0);
    bench.shell("cat /dev/zero > mnt/ballast");
    let said = replay.wait().exits(0).out;
    assert!(said.contains("No space left on device") && !said.contains("Bad address"), "{said}");
    assert!(said.contains("no prediction: ") && !said.contains("would take"), "{said}");
    assert!(bench.run("iotape stats r.iotape --json").json()["prediction"].is_null());
}

fn a_file_system_with_its_own_cache_is_not_called_cold() {
    let bench = Bench::new();
    let _file = FuseFile::at(&bench.path("remote"));
    bench.write("t.csv", "submit_ns,reap_ns,api,op,path,offset,length,open_flags\n1000,9000,sync,read,data,0,4096,0\n");
    let replay = bench.run("iotape replay t.csv --map data=remote --pace causal --json").json();
    assert!(replay["replay"]["cache"] == "keep" && replay["cache_hit_share"].is_null(), "{replay}");
    assert!(replay["prediction"].is_null() && replay["no_prediction"].to_string().contains("fuse"));
}

fn holes_that_are_only_read_need_no_space() {
    let bench = Bench::new();
    bench.shell("truncate -s 64M data && mkdir mnt && mount -t tmpfs -o size=1m none mnt").exits(0);
    let _mounted = Mounted(&bench);
    bench.run("iotape record --no-posix -o all.iotape -- dd if=data of=/dev/null bs=64k");
    bench.run("iotape filter all.iotape -o t.iotape --path */data");
    bench.run("iotape replay t.iotape --dir mnt --pace max -o r.iotape");
    let result = bench.load("r.iotape");
    assert_eq!(
        (result.analysis.totals.bytes_read, result.count(NoteKind::NewErrors)),
        (64 << 20, 0)
    );
}
