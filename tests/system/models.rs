//! A model from `calibrate` predicts what real programs then do on that disk.

use std::time::Instant;

use serde_json::Value;

use crate::model_disk::{Model, ModelDisk};
use crate::support::Bench;

crate::tests! {
    "root losetup mkfs.ext4 chrt fio" a_calibrated_disk_and_its_caps_predict_real_programs,
    "root losetup mkfs.ext4 chrt" a_disk_with_no_cap_is_said_to_have_none,
    "$IOTAPE_KERNELS qemu-system-x86_64 fio" the_kernels_own_limits_agree,
    "root losetup mkfs.ext4 chrt" work_that_the_model_misses_widens_the_range,
}

const FIO: &str = "fio --thread --name=j --filename=disk/data --size=16m --direct=1";

fn calibrated(bench: &Bench) -> Value {
    let began = Instant::now();
    bench.run("iotape calibrate --dir disk -o model.json");
    assert!(began.elapsed().as_secs() < 60);
    assert!(!bench.run("ls disk").out.contains("iotape"));
    serde_json::from_slice(&bench.read("model.json")).unwrap()
}

fn a_calibrated_disk_and_its_caps_predict_real_programs() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 256 << 20).unwrap();
    bench.run(&format!("{FIO} --rw=write --bs=1m"));
    let target = Model::new(6, 10, 32).capped(500, 10 << 20);
    disk.settle(target).unwrap();
    let model = calibrated(&bench);
    assert!((475..=525).contains(&model["iops"].as_u64().unwrap()), "{model}");
    assert!(model["notes"].to_string().contains("met a cap on throughput"), "{model}");

    for program in [
        format!("{FIO} --rw=randrw --ioengine=libaio --iodepth=16 --io_size=4m"),
        format!("{FIO} --rw=read --bs=256k --ioengine=libaio --iodepth=4"),
        "dd if=/dev/zero of=disk/log bs=1k count=40 oflag=dsync".into(),
    ] {
        for (name, speed) in [("t", Model::new(1, 2, 32)), ("truth", target)] {
            bench.run("rm -f disk/log");
            disk.settle(speed).unwrap();
            bench.run(&format!("iotape record --no-posix -o {name}.iotape -- {program}"));
        }
        let said = bench.run("iotape predict t.iotape --disk model.json --json").json();
        let error = said["duration_ns"].as_f64().unwrap()
            / bench.load("truth.iotape").analysis.duration_ns as f64;
        assert!((0.85..1.15).contains(&error), "{program}: {error} with {model}");
    }
}

fn a_disk_with_no_cap_is_said_to_have_none() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    disk.settle(Model::new(8, 8, 4)).unwrap();
    let model = calibrated(&bench);
    assert!(model["parallel"] == 4 && model["iops"] == "none", "{model}");
    let notes = model["notes"].to_string();
    assert!(notes.contains("no cap on IOPS") && notes.contains("only a burst"), "{model}");
}

fn the_kernels_own_limits_agree() {
    let mut outfit = crate::guests::x86_with("6.12", "env sh dd fio mount mkdir");
    outfit.machine.counts_instructions = true;
    outfit.machine.disk_latency = Some(std::time::Duration::from_millis(1));
    outfit.passes(1, "", &[("quick", crate::kernel_limits::TESTS)]);
}

fn work_that_the_model_misses_widens_the_range() {
    let bench = Bench::new();
    let _disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    let writes = "dd if=/dev/zero of=disk/log bs=4k count=300 oflag=dsync";
    let high_after = |more: &str, kind: &str| {
        bench.shell(&format!("{more} $0 record --no-posix -o all.iotape -- sh -c 'sleep 0.3; {writes}; sleep 1; {writes}'; wait")).exits(0);
        let said = bench.run("iotape predict all.iotape --disk custom:write=9ms --json").json();
        assert!(said["notes"].to_string().contains(kind), "{}", said["notes"]);
        said["prediction"]["ratio_high"].as_f64().unwrap()
            / said["prediction"]["ratio"].as_f64().unwrap()
    };
    let alone = high_after("", "counts_agree");
    let stranger = "(until [ -s disk/log ]; do sleep 0.05; done; dd if=/dev/zero of=disk/other bs=1M count=64 oflag=direct) &";
    bench.run("rm disk/log");
    assert!(high_after(stranger, "counts_differ") > 1.5 * alone);
}
