//! Replaying on Linux 5.10.

use iotape::lab::Watcher;
use iotape::lab::guest::{Guest, Kernel, Machine, Payload};
use iotape_replay::Mechanism;

use crate::support::Bench;

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64" each_mechanism_works_on_5_10_or_is_refused_before_the_run,
}

fn each_mechanism_works_on_5_10_or_is_refused_before_the_run() {
    let bench = Bench::new();
    bench.run(
        "iotape synth -o t.iotape --count 100 --rate 2000 --read-share 70% --file-size 256KiB",
    );
    let (mut machine, mut payload) = (Machine::default(), Payload::default());
    (machine.emulate, machine.append) = (true, "nvme.poll_queues=1".into());
    payload.programs = vec!["/bin/sh".into()];
    payload.files = vec![("/t.iotape".into(), bench.path("t.iotape"))];
    for name in Mechanism::ALL {
        let replay = format!(
            "iotape replay /t.iotape --dir /scratch --mechanism {name} --submit-batch 4 --reap-batch 2"
        );
        let line =
            format!("{replay} -o {name}.iotape > {name}.txt 2>&1; echo exit $? >> {name}.txt");
        payload.commands.push(vec!["sh".into(), "-c".into(), line]);
    }
    let kernel = Kernel::open(crate::kernels::package("5.10").as_ref(), &[]).unwrap();
    let iotape = crate::support::iotape();
    let mut guest =
        Guest::prepare(&kernel, &machine, iotape.as_ref(), &payload, bench.root()).unwrap();
    let ending = guest.run(&bench.path("console"), bench.root(), &Watcher::default()).unwrap();
    assert!(ending.failure.is_none(), "{}", bench.text("console"));

    for &name in Mechanism::ALL {
        let said = bench.text(&format!("{name}.txt"));
        if name == Mechanism::UringDefer {
            assert!(said.contains("this kernel lacks it") && said.ends_with("exit 2\n"), "{said}");
            assert!(!bench.path("uring-defer.iotape").exists());
            continue;
        }
        assert!(said.contains("Linux 5.10") && said.ends_with("exit 0\n"), "{name}: {said}");
        let totals = bench.load(&format!("{name}.iotape")).analysis.totals;
        assert_eq!(
            (totals.bytes_read + totals.bytes_written, totals.errors),
            (100 * 4096, 0),
            "{name}"
        );
    }
}
