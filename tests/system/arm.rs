//! Guests on aarch64. `cargo xtask arm` builds what they need, and runs these alone.

use std::path::PathBuf;

use iotape::lab::guest::Payload;

use crate::guests::{BLOCK_TOOLS, DEVICES, Outfit, side_by_side};
use crate::support::{Bench, shapes};
use crate::{in_guest, replayer, tracer};

crate::tests! {
    "$IOTAPE_KERNELS root fio" a_trace_from_either_processor_replays_rightly_on_the_other,
    "" kernels_boots_each_form_of_image_and_refuses_another_processors_program,
    "" the_tracer_replayer_and_guest_tests_pass_on_6_1,
    "" the_tracer_tests_pass_on_5_10_and_7,
}

fn own(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("IOTAPE_ARM").unwrap()).join(name)
}

fn outfit(version: &str) -> Outfit {
    let replayers_tools = "strace mount umount mkfs.ext4 losetup fsfreeze setpriv prlimit unshare truncate head mkdir";
    let find = |tool| {
        let places = ["bin", "sbin", "usr/bin", "usr/sbin"].map(|own| format!("root/{own}/{tool}"));
        places.iter().map(|place| own(place)).find(|path| path.exists()).unwrap()
    };
    Outfit {
        kernel: own(&format!("linux-{version}.deb")),
        iotape: own("root/usr/bin/iotape"),
        tests: own("root/usr/bin/system"),
        tools: BLOCK_TOOLS.split(' ').chain(replayers_tools.split(' ')).map(find).collect(),
        machine: Default::default(),
        modules: Vec::new(),
    }
}

fn the_tracer_replayer_and_guest_tests_pass_on_6_1() {
    let (auto, tracepoints) = (("auto", tracer::TESTS), ("tracepoints", tracer::TESTS));
    let jobs: [&[_]; 2] =
        [&[("auto", replayer::TESTS)], &[auto, ("auto", in_guest::TESTS), tracepoints]];
    side_by_side(&jobs, |suites| outfit("6.1").passes(2, DEVICES, suites));
}

fn the_tracer_tests_pass_on_5_10_and_7() {
    side_by_side(&["5.10", "7"], |version| {
        outfit(version).passes(2, DEVICES, &[("auto", tracer::TESTS)])
    });
}

fn a_trace_from_either_processor_replays_rightly_on_the_other() {
    let fio = "fio --size=1m --rw=randrw --ioengine=libaio --name=direct --direct=1 --name=buffered --sync=dsync";
    let (bench, from_x86) = tracer::record("--no-posix", fio);
    let script = format!(
        "cd /scratch && iotape record --no-posix -o /out/arm.iotape -- {fio} && \
         iotape record --no-posix -o /out/on-arm.iotape -- iotape replay /x86.iotape -o /out/result.iotape"
    );
    let mut payload = Payload::default();
    payload.files = vec![("/x86.iotape".into(), bench.path("t.iotape"))];
    payload.commands = vec![vec!["sh".into(), "-c".into(), script]];
    outfit("6.1").run(&bench, 2, "", payload);
    bench.run("iotape record --no-posix -o on-x86.iotape -- iotape replay arm.iotape");

    // What the tracer saw each replay do, and what the replay on Arm said of itself.
    let by_mode = |trace: &crate::support::Loaded| {
        [true, false].map(|is_direct| {
            let mut requests = trace.queued();
            requests.retain(|request| {
                let file = &trace.catalog[request.file];
                assert!(!file.is_folder());
                let is_synced = file.open_flags.unwrap() & libc::O_DSYNC as u32 != 0;
                request.op.transfers() && file.is_direct() == is_direct && is_synced != is_direct
            });
            shapes(&requests)
        })
    };
    let expected = by_mode(&from_x86);
    assert_eq!(expected.each_ref().map(Vec::len), [256; 2]);
    for name in ["arm", "on-arm", "result", "on-x86"] {
        assert_eq!(by_mode(&bench.load(&format!("{name}.iotape"))), expected, "{name}");
    }
}

fn kernels_boots_each_form_of_image_and_refuses_another_processors_program() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 50 --file-size 1MiB");
    let [plain, in_efi_program, binary] = ["linux-6.1.deb", "linux-7.deb", "root/usr/bin/iotape"]
        .map(|name| own(name).display().to_string());
    bench
        .shell(&format!(
            "dpkg-deb -x {plain} tree && gzip -1 < $(echo tree/boot/vmlinuz*) > Image.gz"
        ))
        .exits(0);
    let once = format!("iotape kernels t.iotape --runs 1 --json --kernel {plain}");
    bench.attempt(&once).refuses("--binary");

    let others = format!("--kernel {in_efi_program} --kernel Image.gz --modules tree");
    let result = bench.attempt(&format!("{once} {others} --binary {binary}")).json();
    for (index, release) in ["6.1.", "7.", "6.1."].into_iter().enumerate() {
        let run = &result["candidates"][index]["runs"][0];
        assert!(run["requests"] == 50 && run["errors"] == 0 && run["emulated"] == true, "{result}");
        assert!(run["kernel"].as_str().unwrap().starts_with(release));
    }
}
