//! A causal replay does what the application would.

use std::os::unix::fs::MetadataExt;

use iotape_traces::{Flags, Op};

use crate::model_disk::{Model, ModelDisk};
use crate::support::{Bench, Loaded, shapes};
use crate::workloads;

crate::tests! {
    "root losetup mkfs.ext4 chrt" a_pipeline_replays_sooner_on_a_faster_disk_even_when_filtered,
    "root" a_replay_creates_renames_and_unlinks_in_its_own_folder,
    "root filefrag" scratch_files_have_the_holes_and_unwritten_extents_that_were_met,
    "root" links_and_registrations_are_kept_by_io_uring_and_counted_elsewhere,
}

/// Records a replay from outside.
fn watch(bench: &Bench, flags: &str) -> Loaded {
    bench
        .run(&format!("iotape record --no-posix -o seen.iotape -- iotape replay t.iotape {flags}"));
    bench.load("seen.iotape")
}

fn a_pipeline_replays_sooner_on_a_faster_disk_even_when_filtered() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    bench.shell("head -c 2M /dev/urandom > disk/source && cp disk/source disk/copy").exits(0);
    disk.settle(Model::new(12, 12, 32)).unwrap();
    let copy = "dd if=disk/source iflag=direct bs=16k | dd of=disk/copy iflag=fullblock oflag=direct conv=notrunc bs=256k";
    bench.run(&format!("iotape record --no-posix -o t.iotape -- sh -c '{copy}'"));
    bench.run("iotape filter t.iotape -o part.iotape --path */disk/* --anonymize");
    disk.settle(Model::new(2, 2, 32)).unwrap();
    for (trace, lacks) in [("t", 0), ("part", 1)] {
        let replay = bench
            .run(&format!("iotape replay {trace}.iotape --dir disk --pace causal --json"))
            .json();
        // It is a sixth, and without wake-ups it would be nearly the whole.
        assert!(replay["prediction"]["ratio"].as_f64().unwrap() < 0.5, "{replay}");
        assert_eq!(replay["prediction"]["lacks"].as_array().unwrap().len(), lacks);
        assert_eq!(
            replay["recorded_duration_ns"],
            bench.load(&format!("{trace}.iotape")).analysis.duration_ns
        );
    }
}

fn a_replay_creates_renames_and_unlinks_in_its_own_folder() {
    let bench = Bench::new();
    bench
        .run(&format!("iotape record --no-posix -o all.iotape -- {}", workloads::command("names")));
    bench.run("iotape filter all.iotape -o t.iotape --path */names/*");
    let seen = watch(&bench, "--pace causal --dir scratch");
    let ours =
        seen.requests.iter().filter(|request| seen.catalog[request.thread].name == "iotape-io");
    let ours = Vec::from_iter(ours.copied());
    assert_eq!(shapes(&ours), shapes(&bench.load("t.iotape").requests));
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
