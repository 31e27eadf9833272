//! The model against limits that the kernel keeps: a cgroup's `io.max` and `memory.max`. They run in a guest.

use crate::kernel_reasons::confined;
use crate::support::Bench;

crate::tests! {
    "fio" caps_are_modelled_as_io_max_keeps_them,
    "fio" the_miss_curve_is_the_kernels_with_that_much_memory,
}

fn caps_are_modelled_as_io_max_keeps_them() {
    let bench = Bench::new();
    bench.run("dd if=/dev/zero of=data bs=1M count=16 oflag=direct");
    let limited = |work: &str| {
        confined(&bench, "capped", "echo $disk riops=150 wiops=100 rbps=4194304 > io.max", work)
    };
    bench.run(&limited(&format!("{} calibrate -o model.json", crate::support::iotape())));
    for job in
        ["--rw=randread --io_size=3m", "--rw=randwrite --io_size=2m", "--rw=randread --bs=128k"]
    {
        let fio = format!(
            "fio --thread --name=j --filename=data --direct=1 --ioengine=libaio --iodepth=8 {job}"
        );
        for (name, work) in [("t", fio.clone()), ("truth", limited(&fio))] {
            bench.run(&format!("iotape record --no-posix --probes quick -o all.iotape -- {work}"));
            bench.run(&format!("iotape filter all.iotape --path */data -o {name}.iotape"));
        }
        let said = bench.run("iotape predict t.iotape --disk model.json --json").json();
        let error = said["duration_ns"].as_f64().unwrap()
            / bench.load("truth.iotape").analysis.duration_ns as f64;
        println!("figure: under io.max, {job} is predicted at {error:.2} of its length");
        assert!((0.85..1.15).contains(&error), "{error}: {}", bench.text("model.json"));
    }
}

fn the_miss_curve_is_the_kernels_with_that_much_memory() {
    let bench = Bench::new();
    bench.run("dd if=/dev/zero of=data bs=1M count=48 oflag=direct");
    for mebibytes in [12, 28] {
        let reads =
            format!("{} --workload skewed_reads", std::env::current_exe().unwrap().display());
        let work = confined(
            &bench,
            &format!("m{mebibytes}"),
            &format!("echo {mebibytes}M > memory.max"),
            &reads,
        );
        bench.run("dd if=data iflag=nocache count=0");
        bench.run(&format!("iotape record --no-posix --probes quick -o all.iotape -- {work}"));
        bench.run("iotape filter all.iotape --path */data -o t.iotape");
        let recorded = bench.load("t.iotape").analysis;
        let truth = 1.0 - recorded.cache_hit_share().unwrap();
        let point = recorded
            .miss_curve
            .points
            .iter()
            .find(|own| own.cache_bytes == mebibytes << 20)
            .unwrap();
        println!(
            "figure: with {mebibytes} MiB the kernel misses {truth:.3}, and the curve says {:.3}",
            point.miss_share
        );
        assert!((point.miss_share - truth).abs() < 0.1);
    }
}
