//! Builds the committed BPF objects and the Rust for what they send, and checks that those are fresh.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::setup;
use crate::shell::{quoted, read, target};

const FOLDER: &str = "tracer/bpf/objects";
/// The compiler that built the objects, and then the checksums of them and of their sources.
const STAMP: &str = "tracer/bpf/objects.sha256";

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

/// `tracer/src/transport/wire.rs` includes this, and says what a `shared_u64` is.
fn translate_events() -> Result<()> {
    let flags = "--no-layout-tests --no-doc-comments --ctypes-prefix ::std::ffi \
        --rustified-enum 'kind|cause|source|delay_kind' --no-prepend-enum-name --blocklist-type shared_u64 \
        --allowlist-file 'event.h' --anon-fields-prefix member --disable-header-comment";
    read(&format!("env -C tracer/bpf bindgen {flags} event.h -o objects/event.rs")).map(drop)
}

fn compiler() -> Result<String> {
    Ok(format!("# {}\n", read("clang --version")?.lines().next().unwrap_or_default()))
}

fn checksums() -> Result<String> {
    read("env -C tracer/bpf LC_ALL=C sh -c 'sha256sum *.c *.h objects/*'")
}

pub fn rebuild() -> Result<()> {
    setup::packages(setup::FOR_PROBES)?;
    setup::packages(setup::FOR_BINDINGS)?;
    compile(&std::path::absolute(FOLDER)?)?;
    translate_events()?;
    Ok(std::fs::write(STAMP, compiler()? + &checksums()?)?)
}

/// Any clang must accept the sources, but only the one that built the objects gives their very bytes.
pub fn check_fresh() -> Result<()> {
    let stamp = std::fs::read_to_string(STAMP)?;
    ensure!(
        stamp.split_once('\n').unwrap_or_default().1 == checksums()?,
        "{FOLDER} was not built from these sources; run `cargo xtask bpf`"
    );
    let (fresh, is_same_compiler) = (target("probes")?, stamp.starts_with(&compiler()?));
    for name in compile(&fresh)? {
        ensure!(
            !is_same_compiler
                || std::fs::read(fresh.join(&name))?
                    == std::fs::read(Path::new(FOLDER).join(&name))?,
            "{FOLDER}/{name} is not what its compiler makes of the sources; run `cargo xtask bpf`"
        );
    }
    Ok(())
}
