//! Debian's kernels for the guests, downloaded and never installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{quoted, read, target};

/// Each kernel's name here, the Debian suite that has it, and its metapackage there.
/// The last is whichever Linux 7 unstable has.
const KERNELS: [(&str, &str, &str); 4] = [
    ("5.10", "bullseye", "linux-image-cloud-amd64"),
    ("6.1", "bookworm", "linux-image-cloud-amd64"),
    ("6.12", "trixie", "linux-image-cloud-amd64"),
    ("7", "sid", "linux-image-cloud-amd64"),
];

/// Newer kernels come in several packages, and a guest is given one.
const JOIN: &str = "for part in *.deb; do dpkg-deb -x $part tree; done; \
    dpkg-deb -e linux-image*.deb tree/DEBIAN; dpkg-deb -Zgzip -z1 -b tree whole";

/// A folder with `linux-NAME.deb` for each.
pub fn folder() -> Result<PathBuf> {
    let folder = target("kernels")?;
    std::fs::create_dir_all(&folder)?;
    for (name, suite, metapackage) in KERNELS {
        let path = folder.join(format!("linux-{name}.deb"));
        if !path.exists() {
            eprintln!("downloading Linux {name} from Debian's {suite} for the guests");
            let staging = tempfile::tempdir_in(&folder)?;
            download(name, suite, metapackage, staging.path())
                .and_then(|package| Ok(std::fs::rename(package, &path)?))
                .with_context(|| {
                    format!(
                        "cannot get Linux {name}; save a Debian cloud kernel package as {path:?}"
                    )
                })?;
        }
    }
    Ok(folder)
}

/// Options that show apt one suite of this machine's mirror, and keep its state under `state`.
fn view_of(suite: &str, state: &Path) -> Result<String> {
    let mirrors =
        || read("apt-get indextargets --format $(REPO_URI) 'Origin: Debian' 'Label: Debian'");
    if mirrors()?.is_empty() {
        crate::setup::apt_get("update")?;
    }
    let mirrors = mirrors()?;
    let mirror = mirrors.lines().next().context("apt knows no Debian mirror")?;
    std::fs::create_dir_all(state.join("lists/partial"))?;
    std::fs::write(
        state.join("sources.list"),
        format!("deb [arch=amd64] {mirror} {suite} main\n"),
    )?;
    let state = quoted(state);
    Ok(format!(
        "-o Dir::Etc::SourceList={state}/sources.list -o Dir::Etc::SourceParts=- -o Dir::State::Lists={state}/lists \
         -o Dir::State::Status=/dev/null -o Dir::Cache={state} -o APT::Sandbox::User=root"
    ))
}

fn download(name: &str, suite: &str, metapackage: &str, staging: &Path) -> Result<PathBuf> {
    let apt = view_of(suite, &staging.join("apt"))?;
    let here = format!("env -C {}", quoted(staging));
    read(&format!("timeout 600 apt-get {apt} -qq update"))?;
    let needed = read(&format!("apt-cache {apt} depends --recurse --important {metapackage}"))?;
    let is_part = |package: &&str| {
        ["image", "binary", "modules"]
            .iter()
            .any(|part| package.starts_with(&format!("linux-{part}-{name}.")))
    };
    let parts: Vec<_> = needed.lines().filter(is_part).collect();
    ensure!(!parts.is_empty(), "{suite} no longer has Linux {name}");
    read(&format!("{here} timeout 900 apt-get {apt} -qq download {}", parts.join(" ")))?;

    let entries = std::fs::read_dir(staging)?.flatten().map(|entry| entry.path());
    if let [only] = &Vec::from_iter(entries.filter(|path| path.is_file()))[..] {
        return Ok(only.clone());
    }
    read(&format!("{here} sh -ec '{JOIN}'"))?;
    Ok(staging.join("whole"))
}
