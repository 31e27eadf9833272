//! Runs this very program in guests, for the tracer's tests and for those that need a whole machine.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use iotape::lab::Watcher;
use iotape::lab::guest::{EXECUTABLE, Guest, Kernel, Machine, Payload};

use crate::support::Bench;
use crate::{
    Test, call_probes, hardware, in_guest, instructions, page_cache, paranoid, preempted, tracer,
};

crate::tests! {
    "$IOTAPE_KERNELS qemu-system-x86_64 fio blktrace dmsetup mdadm" the_tracer_and_guest_tests_pass_on_5_10_6_1_6_12_and_7,
    "$IOTAPE_KERNELS qemu-system-x86_64 fio dmsetup losetup setpriv" other_hardware_and_settings_are_handled,
    "$IOTAPE_KERNELS qemu-system-x86_64" preempted_probes_lose_nothing,
    "$IOTAPE_KERNELS qemu-system-x86_64" an_emulated_kernel_is_told_its_clocks_true_rate,
}

/// A benchmark runs this, and CI does not.
pub const COUNTING: &[Test] = &[(
    "guests::instructions_are_counted",
    "$IOTAPE_KERNELS qemu-system-x86_64",
    instructions_are_counted,
)];

fn instructions_are_counted() {
    side_by_side(&["6.12", "7"], |version| {
        let mut outfit = x86_with(version, "env sleep");
        outfit.machine.counts_instructions = true;
        outfit.passes(1, "", &[("auto", instructions::TESTS)])
    });
}

pub const BLOCK_TOOLS: &str = "env sh dd mkdir sleep fio blktrace blkparse btt dmsetup mdadm";
pub const DEVICES: &str =
    "nvme.poll_queues=2 null_blk.nr_devices=3 null_blk.irqmode=2 null_blk.completion_nsec=5000000";

/// A probe set, and a module's tests.
pub type Suite = (&'static str, &'static [Test]);

fn the_tracer_and_guest_tests_pass_on_5_10_6_1_6_12_and_7() {
    // Probing the system calls' functions takes an emulator half a minute each time. So CI only shows
    // that they give the same trace, in each dialect, unless `IOTAPE_PROBES` asks for more.
    let set = std::env::var("IOTAPE_PROBES").map_or("quick", |set| set.leak());
    let whole = [(set, tracer::TESTS), (set, in_guest::TESTS)];
    let with_calls = [whole[0], whole[1], ("auto", call_probes::TESTS)];
    let tracepoints = ("tracepoints", tracer::TESTS);
    // The longest come first. Tracepoints alone are tried on the oldest kernel and the newest.
    let jobs: [(_, &[Suite]); 7] = [
        ("5.10", &with_calls),
        ("6.1", &with_calls),
        ("6.12", &with_calls),
        ("7", &whole),
        ("5.10", &[tracepoints]),
        ("7", &[tracepoints]),
        ("7", &[("auto", page_cache::TESTS)]),
    ];
    side_by_side(&jobs, |(version, suites)| x86(version).passes(2, DEVICES, suites));
}

fn other_hardware_and_settings_are_handled() {
    let hardware = ("quick", hardware::TESTS);
    // Preemption keeps the doctor to tracepoints, which are in place sooner.
    let jobs: [(_, _, &[Suite]); 2] = [
        ("6.12", "preempt=full", &[hardware, ("quick", paranoid::TESTS)]),
        ("5.10", "", &[hardware]),
    ];
    side_by_side(&jobs, |(version, append, suites)| {
        let mut outfit = x86_with(version, "env fio dmsetup losetup setpriv");
        outfit.machine.multipath = true;
        outfit.modules.extend(["dm_crypt", "ecb", "xts"]);
        outfit.passes(2, &format!("{DEVICES} {append}"), suites)
    });
}

fn preempted_probes_lose_nothing() {
    side_by_side(&["6.12", "7"], |version| {
        x86(version).passes(1, "preempt=full", &[("auto", preempted::TESTS)])
    });
}

fn an_emulated_kernel_is_told_its_clocks_true_rate() {
    // The kernel times its counter against the HPET for a second, and then takes it for its clock.
    let script = "until read -r clock < /sys/devices/system/clocksource/clocksource0/current_clocksource \
        && [ $clock = tsc ]; do sleep 0.2; done; dmesg";
    side_by_side(&["5.10", "7"], |version| {
        let mut payload = Payload::default();
        payload.commands = vec![["timeout", "60", "sh", "-c", script].map(String::from).into()];
        let log = x86_with(version, "timeout sh sleep dmesg").run(&Bench::new(), 1, "", payload);
        let number_after = |words: &str| -> f64 {
            let (_, rest) = log.split_once(words).unwrap_or_else(|| panic!("no {words} in {log}"));
            rest.split_whitespace().next().unwrap().parse().unwrap()
        };
        let told_mhz = number_after("tsc_early_khz=") / 1e3;
        let found_mhz = number_after("Refined TSC clocksource calibration:");
        assert!((told_mhz / found_mhz - 1.0).abs() < 0.001, "{told_mhz} and {found_mhz}");
    });
}

/// As many at a time as there are CPUs: a guest that is starved of time fails its timed tests.
pub fn side_by_side<T: Sync>(jobs: &[T], test: impl Fn(&T) + Sync) {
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

fn x86(version: &str) -> Outfit {
    x86_with(version, BLOCK_TOOLS)
}

pub fn x86_with(version: &str, tools: &str) -> Outfit {
    let tools = Bench::new().shell(&format!("for tool in {tools}; do command -v $tool; done"));
    Outfit {
        kernel: crate::kernels::package(version).into(),
        iotape: crate::support::iotape().into(),
        tests: std::env::current_exe().unwrap(),
        tools: tools.out.lines().map(Into::into).collect(),
        machine: Machine::default(),
        modules: Vec::new(),
    }
}

/// A kernel, and programs for its processor.
pub struct Outfit {
    pub kernel: PathBuf,
    pub iotape: PathBuf,
    pub tests: PathBuf,
    pub tools: Vec<PathBuf>,
    pub machine: Machine,
    /// Beside those that every guest has.
    pub modules: Vec<&'static str>,
}

impl Outfit {
    /// Returns what the console showed. The files that the commands made go to `bench`.
    pub fn run(&self, bench: &Bench, cpus: u32, append: &str, mut payload: Payload) -> String {
        let mut machine = self.machine.clone();
        machine.cpus = cpus;
        machine.emulate = true;
        machine.timeout = Duration::from_secs(240);
        machine.append = append.into();
        payload.modules.extend(self.modules.iter().map(ToString::to_string));
        payload
            .modules
            .extend(["null_blk", "overlay", "dm_mod", "raid1", "loop"].map(String::from));
        payload.programs = self.tools.iter().chain([&self.tests]).cloned().collect();
        let kernel = Kernel::open(&self.kernel, &[]).unwrap();
        let mut guest =
            Guest::prepare(&kernel, &machine, &self.iotape, &payload, bench.root()).unwrap();
        let ending = guest.run(&bench.path("console"), bench.root(), &Watcher::default()).unwrap();
        let console = bench.text("console");
        assert!(ending.failure.is_none(), "on {:?}, {:?}:\n{console}", self.kernel, ending.failure);
        console
    }

    pub fn passes(&self, cpus: u32, append: &str, suites: &[Suite]) {
        let mut payload = Payload::default();
        for (probes, tests) in suites {
            let line = format!(
                "env IOTAPE_IN_GUEST=1 IOTAPE_SYSTEM_TESTS=all IOTAPE_SCRATCH=/scratch IOTAPE_BIN={EXECUTABLE} IOTAPE_PROBES={probes} {} --color never {}::",
                self.tests.file_name().unwrap().display(),
                tests[0].0.split("::").nth(1).unwrap()
            );
            payload.commands.push(line.split(' ').map(Into::into).collect());
        }
        let console = self.run(&Bench::new(), cpus, append, payload);
        for (_, tests) in suites {
            assert!(
                console.contains(&format!("ok. {} passed; 0 failed; 0 ignored", tests.len())),
                "{console}"
            );
        }
        for (_, figure) in console.lines().filter_map(|line| line.split_once("figure: ")) {
            println!("on {:?}: {figure}", self.kernel.file_stem().unwrap());
        }
    }
}
