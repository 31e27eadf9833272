//! Builds the committed BPF object, and checks that it is fresh.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::setup;
use crate::shell::{quoted, read, target};

const OBJECT: &str = "tracer/bpf/probes.o";

fn compile(output: &Path) -> Result<()> {
    // Debug information is what carries the relocations. Its paths are kept free of this machine's.
    let flags = "-target bpf -mcpu=v3 -O2 -g -Wall -Werror -fdebug-compilation-dir=. -I/usr/include/x86_64-linux-gnu";
    read(&format!("env -C tracer/bpf clang {flags} -c probes.c -o {}", quoted(output)))?;
    read(&format!("llvm-strip -g {}", quoted(output))).map(drop)
}

pub fn rebuild() -> Result<()> {
    setup::packages(setup::FOR_PROBES)?;
    compile(&std::path::absolute(OBJECT)?)
}

pub fn check_fresh() -> Result<()> {
    let fresh = target("probes.o")?;
    compile(&fresh)?;
    ensure!(
        std::fs::read(fresh)? == std::fs::read(OBJECT)?,
        "{OBJECT} is stale, or was not built by Debian 12's clang 14; run `cargo xtask bpf`"
    );
    Ok(())
}
