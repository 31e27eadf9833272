//! Runs this very program in guests, for the tracer's tests and for those that need a whole machine.

use std::time::Duration;

use iotape::lab::Watcher;
use iotape::lab::guest::{EXECUTABLE, Guest, Kernel, Machine, Payload};

use crate::support::Bench;

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64 fio blktrace" the_tracer_and_guest_tests_pass_on_6_1_and_6_12,
}

fn the_tracer_and_guest_tests_pass_on_6_1_and_6_12() {
    std::thread::scope(|scope| {
        ["6.1", "6.12"]
            .map(|version| scope.spawn(move || pass_on(version)))
            .map(|guest| guest.join().unwrap())
    });
}

fn pass_on(version: &str) {
    let (bench, this) = (Bench::new(), std::env::current_exe().unwrap());
    let (mut machine, mut payload) = (Machine::default(), Payload::default());
    (machine.cpus, machine.emulate, machine.timeout) = (2, true, Duration::from_secs(240));
    machine.append =
        "nvme.poll_queues=2 null_blk.irqmode=2 null_blk.completion_nsec=5000000".into();
    payload.modules = vec!["null_blk".into()];
    let tools =
        bench.shell("for tool in env sh fio blktrace blkparse; do command -v $tool; done").out;
    payload.programs = tools.lines().map(Into::into).chain([this.clone()]).collect();
    for (probes, filter) in [("auto", "::"), ("tracepoints", "tracer::")] {
        let settings = format!(
            "env IOTAPE_IN_GUEST=1 IOTAPE_SYSTEM_TESTS=all IOTAPE_SCRATCH=/scratch IOTAPE_BIN={EXECUTABLE} IOTAPE_PROBES={probes}"
        );
        payload.commands.push(
            format!("{settings} {} --color never {filter}", this.file_name().unwrap().display())
                .split(' ')
                .map(Into::into)
                .collect(),
        );
    }
    let kernel = Kernel::open(crate::kernels::package(version).as_ref(), None).unwrap();
    let mut guest = Guest::prepare(
        &kernel,
        &machine,
        crate::support::iotape().as_ref(),
        &payload,
        bench.root(),
    )
    .unwrap();
    let ending = guest.run(&bench.path("console"), bench.root(), &Watcher::default()).unwrap();
    let console = bench.text("console");
    assert!(ending.failure.is_none(), "on {version}, {:?}:\n{console}", ending.failure);
    for count in
        [crate::tracer::TESTS.len() + crate::in_guest::TESTS.len(), crate::tracer::TESTS.len()]
    {
        assert!(console.contains(&format!("ok. {count} passed; 0 failed; 0 ignored")), "{console}");
    }
}
