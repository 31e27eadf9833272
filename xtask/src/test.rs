use anyhow::{Context, Result};

use crate::shell::{as_root, in_ci, quoted, read, run, target};
use crate::{bpf, circles, kernels, setup};

const SYSTEM_SECONDS: u32 = 3000;

/// In CI a failure to set up is the end. Elsewhere the tests that needed it are skipped.
fn optional<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !in_ci() => {
            eprintln!("warning: {error:#}; what needs it will be skipped");
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Builds one test program, and returns its path.
pub fn test_program(cargo: &str, selection: &str) -> Result<String> {
    let messages =
        read(&format!("{cargo} test --locked --no-run --message-format json {selection}"))?;
    let artifacts =
        messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let programs = artifacts.filter(|artifact| artifact["target"]["kind"][0] == "test");
    programs
        .filter_map(|artifact| artifact["executable"].as_str().map(quoted))
        .next_back()
        .context("cargo built no test program")
}

pub fn system_tests(settings: &str, filter: &str, seconds: u32) -> Result<()> {
    let mut settings =
        format!("{settings} IOTAPE_SYSTEM_TESTS={}", if in_ci() { "all" } else { "available" });
    for (variable, path) in [
        ("IOTAPE_KERNELS", optional(kernels::folder())?),
        ("IOTAPE_PYTHON", optional(setup::python())?),
    ] {
        settings.extend(path.map(|path| format!(" {variable}={}", quoted(path))));
    }
    let (program, examples) =
        (test_program("cargo", "--test system")?, quoted(target("debug/examples")?));
    run(&format!(
        "{} env {settings} IOTAPE_EXAMPLES={examples} timeout {seconds} {program} {filter}",
        as_root().unwrap_or_default()
    ))
}

/// Runs the system tests whose names contain `filter`.
pub fn system(filter: &str) -> Result<()> {
    run("cargo build --locked --quiet --bins --examples --tests")?;
    system_tests("", filter, SYSTEM_SECONDS)
}

pub fn everything() -> Result<()> {
    run("cargo fmt --all --check")?;
    run("cargo fmt --check --manifest-path fuzz/Cargo.toml")?;
    circles::check()?;
    optional(setup::packages(setup::FOR_TESTS))?;
    if optional(setup::packages(setup::FOR_PROBES))?.is_some() {
        bpf::check_fresh()?;
    }
    std::thread::scope(|scope| {
        // A head start for the downloads. The system tests ask for them again, and report a failure.
        scope.spawn(|| kernels::folder().and(setup::python()));
        run(
            "cargo clippy --locked --quiet --workspace --all-features --all-targets -- -D warnings",
        )?;
        run("env RUSTDOCFLAGS=-Dwarnings cargo doc --locked --quiet --workspace --no-deps")?;
        run("cargo build --locked --quiet --bins --examples --tests")
    })?;
    run("timeout 900 cargo test --locked --quiet")?;
    system_tests("", "", SYSTEM_SECONDS)
}

/// valgrind cannot see what io_uring, or the kernel through the AIO ring, writes to memory.
pub fn valgrind() -> Result<()> {
    setup::packages("valgrind")?;
    let mechanisms = "aio-getevents,posix-poll,posix-suspend,posix-signal,posix-thread,sync,null";
    // The optimiser branches on the unset payload of a `None`, which valgrind would report.
    let plain = ["iotape-traces", "iotape-replay"]
        .map(|name| format!("--config profile.dev.package.{name}.opt-level=0"));
    let program = test_program("cargo", &format!("--test conformance {}", plain.join(" ")))?;
    run(&format!(
        "env IOTAPE_MECHANISMS={mechanisms} timeout 1800 valgrind --quiet --error-exitcode=1 --fair-sched=yes --max-threads=2000 {program} --test-threads 1"
    ))
}
