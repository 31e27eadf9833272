//! Builds `plugin.c`, which the library carries and hands to QEMU.

use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/lab/guest/counter/plugin.c";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let object = Path::new(&std::env::var("OUT_DIR")?).join("plugin.so");
    let mut compile = Command::new(cc::Build::new().try_get_compiler()?.path());
    // It uses the C library that QEMU has loaded, which need not be the one that iotape is built with.
    compile.args(["-O2", "-Wall", "-shared", "-fPIC", "-nostdlib", SOURCE, "-o"]).arg(object);
    if compile.status()?.success() { Ok(()) } else { Err(format!("{compile:?} failed").into()) }
}
