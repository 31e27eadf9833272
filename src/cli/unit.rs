//! Where systemd keeps a unit's processes, whether or not it is running.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::console::{tell, warn};

pub fn cgroup_of(unit: &str) -> Result<PathBuf> {
    let remedy = "without systemd, name the service's folder with --cgroup";
    let shown = Command::new("systemctl")
        .args(["show", "--property=Id,Slice,LoadState,SubState", "--", unit])
        .output()
        .with_context(|| format!("cannot run systemctl; {remedy}"))?;
    let [said, complaint] = [&shown.stdout, &shown.stderr].map(|own| String::from_utf8_lossy(own));
    ensure!(
        shown.status.success(),
        "systemctl knows nothing of {unit:?} ({}); {remedy}",
        complaint.trim()
    );
    let property = |name: &str| {
        said.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    };
    let (id, slice) = (property("Id"), property("Slice"));
    // A pattern may match several, and a blank line parts those.
    ensure!(
        property("LoadState") == "loaded" && !slice.is_empty() && !said.trim().contains("\n\n"),
        "{unit:?} is not the name of one service, scope or slice; `systemctl list-units` has them"
    );
    let mounts = procfs::process::Process::myself()?.mountinfo()?;
    let root = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2");
    let root = root.context("cgroup v2 is not mounted; name the service's processes with -p")?;
    let path = root.mount_point.join(folder_of(slice)).join(id);
    match property("SubState") {
        "exited" => {
            warn(format!("{id} has no processes; if it only starts other units, name one of those"))
        }
        _ if !path.exists() => {
            tell(format!("note: {id} is not running, and is traced once it starts"))
        }
        _ => {}
    }
    Ok(path)
}

/// `a-b.slice` is inside `a.slice`.
fn folder_of(slice: &str) -> PathBuf {
    let above = slice.match_indices('-').map(|(place, _)| format!("{}.slice", &slice[..place]));
    if slice == "-.slice" { PathBuf::new() } else { above.chain([slice.into()]).collect() }
}

#[test]
fn slices_nest_by_their_names() {
    let folders = ["-.slice", "system.slice", "system-postgresql.slice"].map(folder_of);
    assert_eq!(
        folders,
        ["", "system.slice", "system.slice/system-postgresql.slice"].map(PathBuf::from)
    );
}
