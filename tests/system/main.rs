//! Tests against the real kernel, fio, MariaDB, QEMU and sshd. `cargo xtask test` sets them up and
//! turns them on. One that cannot run is reported as ignored, and in CI fails.

mod applications;
mod arm;
mod call_probes;
mod captures;
mod code;
mod counted;
mod fleet;
mod formats;
mod fuse_file;
mod guests;
mod hardware;
mod harmless;
mod hosts;
mod in_guest;
mod instructions;
mod kernel_layouts;
mod kernel_limits;
mod kernel_reasons;
mod kernels;
#[path = "../../xtask/src/bench/model_disk.rs"]
mod model_disk;
mod models;
mod old_kernel;
mod page_cache;
mod paranoid;
mod prediction;
mod preempted;
mod questions;
mod reasons;
mod recorder;
mod replayer;
mod servers;
mod service;
#[path = "../support/mod.rs"]
mod support;
mod top;
mod tracer;
mod whole_path;
mod workloads;

use libtest_mimic::{Arguments, Trial};

/// What a test needs: `root`, a variable such as `$IOTAPE_KERNELS`, or a program.
fn is_there(need: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    match need {
        "root" => rustix::process::geteuid().is_root(),
        _ if need.starts_with('$') => std::env::var_os(&need[1..]).is_some(),
        program => std::env::split_paths(&path).any(|folder| folder.join(program).exists()),
    }
}

/// Its name, what it needs, and itself.
pub type Test = (&'static str, &'static str, fn());

/// Lists tests, each with what it needs.
#[macro_export]
macro_rules! tests {
    ($($needs:literal $name:ident,)*) => {
        pub const TESTS: &[$crate::Test] = &[$((concat!(module_path!(), "::", stringify!($name)), $needs, $name)),*];
    };
}

fn main() {
    if let [_, flag, names @ ..] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--workload"
    {
        return names.iter().for_each(|name| workloads::run(name));
    }
    // Set to `all` in CI and in guests, and to `available` elsewhere.
    let wanted = std::env::var("IOTAPE_SYSTEM_TESTS").unwrap_or_default();
    let on_host = [
        recorder::TESTS,
        harmless::TESTS,
        applications::TESTS,
        replayer::TESTS,
        prediction::TESTS,
        servers::TESTS,
        service::TESTS,
        top::TESTS,
        fleet::TESTS,
        models::TESTS,
        whole_path::TESTS,
        questions::TESTS,
        reasons::TESTS,
        code::TESTS,
        formats::TESTS,
        captures::TESTS,
        hosts::TESTS,
        kernels::TESTS,
        counted::TESTS,
        guests::TESTS,
    ]
    .concat();
    // These time nothing and trace nothing.
    let mut untimed = Vec::new();
    let local = if is_there("$IOTAPE_IN_GUEST") {
        [
            call_probes::TESTS,
            hardware::TESTS,
            in_guest::TESTS,
            instructions::TESTS,
            kernel_limits::TESTS,
            kernel_reasons::TESTS,
            page_cache::TESTS,
            paranoid::TESTS,
            preempted::TESTS,
            replayer::TESTS,
        ]
        .concat()
    } else if is_there("$IOTAPE_ARM") {
        arm::TESTS.into()
    } else if is_there("$IOTAPE_COUNTING") {
        guests::COUNTING.into()
    } else {
        untimed = [kernel_layouts::TESTS, old_kernel::TESTS].concat();
        on_host
    };
    let trial = |&(name, needs, test): &Test| {
        let missing = needs.split_whitespace().find(|need| !is_there(need));
        let run = move || {
            missing.map_or(Ok(()), |need| Err(format!("it needs {need}").into())).map(|()| test())
        };
        Trial::test(name.trim_start_matches("system::"), run)
            .with_ignored_flag(wanted.is_empty() || missing.is_some() && wanted != "all")
    };
    let mut arguments = Arguments::from_args();
    if !untimed.is_empty() {
        libtest_mimic::run(&arguments, untimed.iter().map(trial).collect()).exit_if_failed();
    }
    // The rest watch the same kernel and share two cores.
    arguments.test_threads = Some(1);
    libtest_mimic::run(&arguments, tracer::TESTS.iter().chain(&local).map(trial).collect()).exit();
}
