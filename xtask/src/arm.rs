//! Builds iotape and its system tests for aarch64, and runs them in emulated guests.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::debian::Suite;
use crate::shell::{quoted, read, run, target};
use crate::{kernels, setup, test};

const TRIPLE: &str = "aarch64-unknown-linux-gnu";
const ON_THIS_MACHINE: &str = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm";
const IN_THE_GUEST: &str =
    "blktrace coreutils dash dmsetup e2fsprogs fio mdadm mount strace util-linux";

/// The folder `name`, which `fill` makes unless an earlier run has finished doing so.
fn kept(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = target("arm")?.join(name);
    if !folder.exists() {
        std::fs::create_dir_all(target("arm")?)?;
        let staging = tempfile::tempdir_in(target("arm")?)?;
        fill(staging.path())?;
        std::fs::rename(staging.path(), &folder)?;
    }
    Ok(folder)
}

/// Settings that give cargo a Rust for Arm: this one if it has the target, or else Debian's.
pub fn compiler() -> Result<String> {
    if Path::new(read(&format!("rustc --print target-libdir --target {TRIPLE}"))?.trim()).exists() {
        return Ok(String::new());
    }
    let suite = |architecture| Suite::open("bookworm-security", architecture);
    let rust = kept("rust", |root| {
        let own = suite("amd64")?;
        let mut parts = own.closure("rustc-web")?;
        parts.retain(|name| {
            ["rustc-web", "libstd-rust-web", "libllvm"].iter().any(|part| name.starts_with(part))
        });
        own.unpack(&parts, root)?;
        suite("arm64")?.unpack(&["libstd-rust-web-dev".into()], root)
    })?;
    let rust = quoted(rust);
    Ok(format!("RUSTC={rust}/usr/bin/rustc LD_LIBRARY_PATH={rust}/usr/lib/x86_64-linux-gnu"))
}

/// Runs the tests whose names contain `filter`.
pub fn test(filter: &str) -> Result<()> {
    setup::packages(&format!("{ON_THIS_MACHINE} {}", setup::FOR_TESTS))?;
    let folder = target("arm")?;
    kernels::fill(&folder, "arm64")?;
    let root = kept("root", |root| {
        let suite = Suite::open("bookworm", "arm64")?;
        suite.unpack(&suite.closure(IN_THE_GUEST)?, root)
    })?;

    let cargo = format!(
        "env {} CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo",
        compiler()?
    );
    let build = folder.join("build");
    eprintln!("building for {TRIPLE}");
    let selection = format!("--test system --target {TRIPLE} --target-dir {}", quoted(&build));
    let tests = test::test_program(&cargo, &selection)?;
    let iotape = quoted(build.join(TRIPLE).join("debug/iotape"));
    for (program, name) in [(tests, "system"), (iotape, "iotape")] {
        let place = quoted(root.join("usr/bin").join(name));
        run(&format!("aarch64-linux-gnu-strip -o {place} {program}"))?;
    }
    test::system_tests(&format!("IOTAPE_ARM={}", quoted(folder)), filter, 7200)
}
