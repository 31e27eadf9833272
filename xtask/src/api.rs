//! Holds the public API to that of every release.

use anyhow::{Context, Result};

use crate::shell::{quoted, read, run, target};

/// The commit of each release.
pub const RELEASES: [&str; 1] = ["b81d83b"];
const CHECKER: &str = "cargo-semver-checks@0.51.0";

pub fn check() -> Result<()> {
    let tools = target("tools")?;
    // It runs for less time than optimising it would take.
    run(&format!(
        "cargo install --quiet --locked --debug --config profile.dev.debug=false --root {} {CHECKER}",
        quoted(&tools)
    ))?;
    for release in RELEASES {
        read(&format!("git cat-file -e {release}"))
            .context("the API check needs the history; run: git fetch --unshallow")?;
        run(&format!(
            "{} semver-checks --workspace --default-features --release-type minor --baseline-rev {release}",
            quoted(tools.join("bin/cargo-semver-checks"))
        ))?;
    }
    Ok(())
}
