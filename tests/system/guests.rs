//! Runs this very program in guests, for the tracer's tests and for those that need a whole machine.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use iotape::lab::Watcher;
use iotape::lab::guest::{EXECUTABLE, Guest, Kernel, Machine, Payload};

use crate::support::Bench;
use crate::{Test, in_guest, page_cache, preempted, tracer};

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64 fio blktrace dmsetup mdadm" the_tracer_and_guest_tests_pass_on_6_1_6_12_and_7,
    "$IOTAPE_KERNELS qemu-system-x86_64" preempted_probes_lose_nothing,
}

/// A probe set, and a module's tests.
type Suite = (&'static str, &'static [Test]);

fn the_tracer_and_guest_tests_pass_on_6_1_6_12_and_7() {
    let (auto, tracepoints) = (("auto", tracer::TESTS), ("tracepoints", tracer::TESTS));
    let whole = [auto, ("auto", in_guest::TESTS)];
    let append = "nvme.poll_queues=2 null_blk.nr_devices=3 null_blk.irqmode=2 null_blk.completion_nsec=5000000";
    // The longest come first. Tracepoints alone are tried on the oldest kernel and the newest.
    let jobs: [(_, &[Suite]); 6] = [
        ("6.1", &whole),
        ("7", &whole),
        ("6.12", &whole),
        ("6.1", &[tracepoints]),
        ("7", &[tracepoints]),
        ("7", &[("auto", page_cache::TESTS)]),
    ];
    side_by_side(&jobs, |(version, suites)| pass_on(version, 2, append, suites));
}

fn preempted_probes_lose_nothing() {
    side_by_side(&["6.12", "7"], |version| {
        pass_on(version, 1, "preempt=full", &[("auto", preempted::TESTS)])
    });
}

/// As many at a time as there are CPUs: a guest that is starved of time fails its timed tests.
fn side_by_side<T: Sync>(jobs: &[T], test: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
                    test(job);
                }
            });
        }
    });
}

fn pass_on(version: &str, cpus: u32, append: &str, suites: &[Suite]) {
    let (bench, this) = (Bench::new(), std::env::current_exe().unwrap());
    let (mut machine, mut payload) = (Machine::default(), Payload::default());
    (machine.cpus, machine.emulate, machine.timeout) = (cpus, true, Duration::from_secs(240));
    machine.append = append.into();
    payload.modules = ["null_blk", "overlay", "dm_mod", "raid1"].map(String::from).into();
    let tools =
        bench.shell("for tool in env sh dd fio blktrace blkparse btt dmsetup mdadm; do command -v $tool; done").out;
    payload.programs = tools.lines().map(Into::into).chain([this.clone()]).collect();
    for (probes, tests) in suites {
        let line = format!(
            "env IOTAPE_IN_GUEST=1 IOTAPE_SYSTEM_TESTS=all IOTAPE_SCRATCH=/scratch IOTAPE_BIN={EXECUTABLE} IOTAPE_PROBES={probes} {} --color never {}::",
            this.file_name().unwrap().display(),
            tests[0].0.split("::").nth(1).unwrap()
        );
        payload.commands.push(line.split(' ').map(Into::into).collect());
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
    for (_, tests) in suites {
        assert!(
            console.contains(&format!("ok. {} passed; 0 failed; 0 ignored", tests.len())),
            "{console}"
        );
    }
    for (figures, _) in console.lines().filter_map(|line| line.split_once(" events lost")) {
        println!("on {version}: {figures} events lost");
    }
}
