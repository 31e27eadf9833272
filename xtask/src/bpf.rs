//! Builds the committed BPF objects, and checks that they are fresh.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::setup;
use crate::shell::{quoted, read, target};

const FOLDER: &str = "tracer/bpf/objects";

/// Builds one for each processor and dialect of BPF, and gives their names.
fn compile(folder: &Path) -> Result<Vec<String>> {
    // Debug information is what carries the relocations. Its paths are kept free of this machine's.
    let flags = format!(
        "-target bpf -mcpu=v3 -O2 -g -Wall -Werror -fdebug-compilation-dir=. -I/usr/include/{}-linux-gnu",
        std::env::consts::ARCH
    );
    std::fs::create_dir_all(folder)?;
    let mut names = Vec::new();
    for processor in ["x86_64", "aarch64"] {
        for (dialect, is_basic) in [("full", 0), ("basic", 1)] {
            let name = format!("{processor}-{dialect}.o");
            let output = quoted(folder.join(&name));
            let choice = format!("'-DPROCESSOR=\"{processor}.h\"' -DBASIC_BPF={is_basic}");
            read(&format!("env -C tracer/bpf clang {flags} {choice} -c probes.c -o {output}"))?;
            read(&format!("llvm-strip -g {output}"))?;
            names.push(name);
        }
    }
    Ok(names)
}

pub fn rebuild() -> Result<()> {
    setup::packages(setup::FOR_PROBES)?;
    compile(&std::path::absolute(FOLDER)?).map(drop)
}

pub fn check_fresh() -> Result<()> {
    let fresh = target("probes")?;
    for name in compile(&fresh)? {
        ensure!(
            std::fs::read(fresh.join(&name))? == std::fs::read(Path::new(FOLDER).join(&name))?,
            "{FOLDER}/{name} is stale, or was not built by Debian 12's clang 14; run `cargo xtask bpf`"
        );
    }
    Ok(())
}
