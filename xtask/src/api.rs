//! Holds the public API to that of every release.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{quoted, read, run, target};

/// The commit of each release.
pub const RELEASES: [&str; 1] = ["b81d83b"];
const CHECKER: &str = "cargo-semver-checks@0.51.0";
const CRATES: [&str; 5] =
    ["iotape", "iotape_plot", "iotape_replay", "iotape_tracer", "iotape_traces"];

/// Unpacks a release, and gives its folder.
pub fn source_of(release: &str) -> Result<PathBuf> {
    let folder = target("releases")?.join(release);
    std::fs::create_dir_all(&folder)?;
    let archive = quoted(folder.with_extension("tar"));
    read(&format!("git archive -o {archive} {release}"))
        .context("this needs the history; run: git fetch --unshallow")?;
    read(&format!("tar -xf {archive} -C {}", quoted(&folder)))?;
    Ok(folder)
}

/// Describes each crate of a tree as JSON. The checker would do this by itself, but would build
/// the dependencies afresh for each crate.
fn describe(tree: &Path, name: &str) -> Result<PathBuf> {
    let shared = target("api")?;
    let flags = "-Zunstable-options --output-format=json --document-private-items --document-hidden-items --cap-lints=allow";
    // Cargo goes by dates, and may take one tree's crate for the other's.
    for own in [
        "clean --quiet -p iotape -p iotape-plot -p iotape-replay -p iotape-tracer -p iotape-traces",
        "doc --quiet --lib --no-deps",
    ] {
        run(&format!(
            "env -C {} RUSTC_BOOTSTRAP=1 RUSTDOCFLAGS='{flags}' cargo {own} --locked --config profile.dev.opt-level=0 --target-dir {}",
            quoted(tree),
            quoted(&shared)
        ))?;
    }
    let described = shared.join(name);
    std::fs::create_dir_all(&described)?;
    for file in CRATES.map(|name| format!("{name}.json")) {
        std::fs::rename(shared.join("doc").join(&file), described.join(&file))?;
    }
    Ok(described)
}

/// Gives the folder that the checker is installed under.
fn install_checker() -> Result<PathBuf> {
    let tools = target("tools")?;
    // It runs for less time than optimising it would take.
    run(&format!(
        "cargo install --quiet --locked --debug --config profile.dev.debug=false --root {} {CHECKER}",
        quoted(&tools)
    ))?;
    Ok(tools)
}

pub fn check() -> Result<()> {
    let tools = install_checker()?;
    let current = describe(Path::new("."), "current")?;
    for release in RELEASES {
        let released = describe(&source_of(release)?, release)?;
        for file in CRATES.map(|name| format!("{name}.json")) {
            run(&format!(
                "{} semver-checks --release-type minor --baseline-rustdoc {} --current-rustdoc {}",
                quoted(tools.join("bin/cargo-semver-checks")),
                quoted(released.join(&file)),
                quoted(current.join(&file))
            ))?;
        }
    }
    Ok(())
}
