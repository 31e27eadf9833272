//! Checks installing from the source: from git, and from the packaged crates.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{quoted, read, run, target};

const CRATES: [&str; 4] = ["iotape-traces", "iotape-tracer", "iotape-replay", "iotape-plot"];

/// Runs the demo outside the checkout, with no programs on the path and, as root, no fonts.
pub fn demo(binary: &Path) -> Result<()> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let can_hide_fonts =
        rustix::process::geteuid().is_root() && Path::new("/usr/share/fonts").exists();
    let hidden = if can_hide_fonts {
        "unshare -m sh -c 'mount -t tmpfs none /usr/share/fonts && exec \"$@\"' -"
    } else {
        ""
    };
    run(&format!(
        "timeout 30 {hidden} env -i -C {} {} demo",
        quoted(folder.path()),
        quoted(binary)
    ))?;
    ensure!(std::fs::read(folder.path().join("iotape-demo/report.png"))?.starts_with(b"\x89PNG"));
    Ok(())
}

pub fn check() -> Result<()> {
    let (work, build) = (tempfile::tempdir()?, quoted(target("source")?));
    // A clang that fails shows that installing never calls one.
    std::os::unix::fs::symlink("/bin/false", work.path().join("clang"))?;
    let cargo = format!(
        "env PATH={} cargo",
        quoted(format!("{}:{}", work.path().display(), std::env::var("PATH")?))
    );
    let install = format!(
        "{cargo} install --quiet --force --target-dir {build} --root {}",
        quoted(work.path())
    );

    run(&format!(
        "{install} --locked --git {} iotape",
        quoted(format!("file://{}", std::env::current_dir()?.display()))
    ))?;
    demo(&work.path().join("bin/iotape"))?;

    run("cargo package --quiet --workspace --exclude xtask --no-verify --allow-dirty")?;
    let unpacked = |name: &str| work.path().join(format!("{name}-{}", env!("CARGO_PKG_VERSION")));
    for name in CRATES.into_iter().chain(["iotape"]) {
        let archive = target(&format!("package/{name}-{}.crate", env!("CARGO_PKG_VERSION")))?;
        read(&format!("tar -xzf {} -C {}", quoted(archive), quoted(work.path())))?;
    }
    let patches: String = CRATES
        .map(|name| {
            format!(
                " --config {}",
                quoted(format!("patch.crates-io.{name}.path={:?}", unpacked(name)))
            )
        })
        .concat();
    run(&format!("{install} --path {}{patches}", quoted(unpacked("iotape"))))?;
    demo(&work.path().join("bin/iotape"))
}
