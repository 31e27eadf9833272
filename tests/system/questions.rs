//! The operator's questions, on a disk whose answers are known.

use iotape_traces::Op;

use crate::model_disk::{Model, ModelDisk};
use crate::support::Bench;

crate::tests! {
    "root fio losetup mkfs.ext4 chrt" slowing_an_operation_lengthens_the_run_by_its_share,
    "root losetup mkfs.ext4 chrt" headroom_finds_the_limit_that_queueing_theory_gives,
    "root losetup mkfs.ext4 chrt" two_disks_get_a_verdict_and_a_backlog_gets_no_figure,
    "root $IOTAPE_EXAMPLES" the_example_catches_a_build_that_syncs_more,
}

fn slowing_an_operation_lengthens_the_run_by_its_share() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    // A loop device serves nothing while it flushes, so only reads elsewhere are truly beside the log.
    std::fs::create_dir(bench.path("other")).unwrap();
    let other = ModelDisk::start(&bench.path("other"), 64 << 20).unwrap();
    for path in ["disk/log", "other/disk/table"] {
        bench.run(&format!("dd if=/dev/zero of={path} bs=1M count=1 oflag=direct"));
    }
    other.settle(Model::new(5, 0, 32)).unwrap();
    let job = "--thread --direct=1 --name=log --filename=disk/log --rw=write --size=200k --fdatasync=1 --thinktime=5ms \
        --name=beside --filename=other/disk/table --rw=randread --io_size=400k";
    let [before, after] = [20, 40].map(|flush_ms| {
        disk.settle(Model::new(5, flush_ms, 32)).unwrap();
        bench.run(&format!("iotape record --no-posix -o all.iotape -- fio {job}"));
        bench.run("iotape filter all.iotape -o t.iotape --path */disk/*");
        bench.load("t.iotape").analysis
    });
    let path = before.critical_path.unwrap();
    let growth = after.duration_ns as f64 / before.duration_ns as f64 - 1.0;
    assert!(path.parts[0].op == Op::Fdatasync && path.text.contains("/disk/log"), "{path:?}");
    assert!((path.parts[0].share - growth).abs() < 0.12, "{growth} against {path:?}");
    assert!(path.parts.iter().all(|part| part.op != Op::Read || part.share < 0.05), "{path:?}");
}

fn headroom_finds_the_limit_that_queueing_theory_gives() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    bench.run("iotape synth -o t.iotape --rate 100 --poisson --count 300 --file-size 4MiB");
    // Lindley's recursion for one server that takes 4 ms, on this trace's own arrivals.
    let arrivals =
        Vec::from_iter(bench.load("t.iotape").requests.iter().map(|own| own.submit as f64));
    let p99_ms = |factor: f64| {
        let mut free_at = 0.0_f64;
        let responses = arrivals.iter().map(|time| {
            free_at = free_at.max(time / factor) + 4e6;
            (free_at - time / factor) as u64
        });
        crate::support::sorted(responses.collect())[296] / 1_000_000
    };
    let truth =
        (100..).map(|step| f64::from(step) / 100.0).find(|&own| p99_ms(own) >= 150).unwrap();
    disk.settle(Model::new(4, 4, 1)).unwrap();
    let found = bench.run("iotape headroom t.iotape --dir disk --p99 150ms --json -o out").json();
    let factor = found["factor"].as_f64().unwrap();
    assert!((0.85..1.03).contains(&(factor / truth)), "{truth}: {}", found["conclusion"]);
    assert_eq!(found["limited_by"], "storage");
    assert!(bench.read("out/headroom.png").starts_with(b"\x89PNG"));
}

fn two_disks_get_a_verdict_and_a_backlog_gets_no_figure() {
    let bench = Bench::new();
    let _disks = [("old", 2), ("new", 4)].map(|(name, transfer_ms)| {
        std::fs::create_dir(bench.path(name)).unwrap();
        let disk = ModelDisk::start(&bench.path(name), 64 << 20).unwrap();
        disk.settle(Model::new(transfer_ms, 0, 1)).unwrap();
        disk
    });
    bench.run("iotape synth -o t.iotape --count 30 --file-size 1MiB");
    let sweep = bench
        .run("iotape sweep t.iotape --dir old/disk --dir new/disk --runs auto --json -o out")
        .json();
    assert_eq!(sweep["verdict"], "regression", "{}", sweep["conclusion"]);
    assert!(sweep["candidates"][0]["runs"].as_array().unwrap().len() < 40);
    assert!(bench.read("out/compare.png").starts_with(b"\x89PNG"));

    bench.run("iotape synth -o heavy.iotape --rate 2000 --count 200 --file-size 1MiB");
    let ended = bench.run("iotape replay heavy.iotape --dir new/disk --runs 2");
    assert_eq!(ended.err.matches("hopelessly behind").count(), 1, "{}", ended.err);
    assert!(ended.err.contains("--pace causal") && ended.out.contains("behind"));
}

fn the_example_catches_a_build_that_syncs_more() {
    let bench = Bench::new();
    let example = format!("{}/compare_builds", std::env::var("IOTAPE_EXAMPLES").unwrap());
    let old = "dd if=/dev/zero of=log bs=4k count=50 conv=fsync";
    bench.attempt(&format!("{example} '{old}' '{old}'")).exits(0);
    let said = bench.attempt(&format!("{example} '{old}' '{old}; sync log log'")).exits(1).out;
    assert!(said.contains("syncs went from 1 to 3"), "{said}");
}
