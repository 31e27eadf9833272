//! Debian's kernels for the guests, downloaded and never installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::debian::Suite;
use crate::shell::{quoted, read, target};

/// Each kernel's name here, and the Debian suite that has it. The last is whichever Linux 7 that has.
const KERNELS: [(&str, &str); 4] =
    [("5.10", "bullseye"), ("6.1", "bookworm"), ("6.12", "trixie"), ("7", "sid")];

/// Newer kernels come in several packages, and a guest is given one.
const JOIN: &str = "for part in *.deb; do dpkg-deb -x $part tree; done; \
    dpkg-deb -e linux-image*.deb tree/DEBIAN; dpkg-deb -Zgzip -z1 -b tree whole";

/// A folder with `linux-NAME.deb` for each, for x86-64, and a biosnoop that loads on 6.12.
pub fn folder() -> Result<PathBuf> {
    let folder = target("kernels")?;
    fill(&folder, "amd64")?;
    biosnoop(&folder.join("biosnoop")).map(|()| folder)
}

/// The package of one of them.
pub fn package(name: &str) -> Result<PathBuf> {
    Ok(folder()?.join(format!("linux-{name}.deb")))
}

/// That of trixie, with the C library that it needs. bookworm's loads on none of these kernels.
fn biosnoop(folder: &Path) -> Result<()> {
    if folder.join("biosnoop-libbpf").exists() {
        return Ok(());
    }
    let root = tempfile::tempdir()?;
    Suite::open("trixie", "amd64")?
        .unpack(&["libc6".into(), "libbpf-tools".into()], root.path())?;
    std::fs::create_dir_all(folder)?;
    let (libraries, programs) = ("usr/lib/x86_64-linux-gnu", "usr/sbin");
    [(libraries, "ld-linux-x86-64.so.2"), (libraries, "libc.so.6"), (programs, "biosnoop-libbpf")]
        .into_iter()
        .try_for_each(|(place, name)| {
            std::fs::copy(root.path().join(place).join(name), folder.join(name)).map(drop)
        })
        .context("trixie's biosnoop is not where it was")
}

pub fn fill(folder: &Path, architecture: &str) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    for (name, suite) in KERNELS {
        let path = folder.join(format!("linux-{name}.deb"));
        if !path.exists() {
            eprintln!("downloading Linux {name} from Debian's {suite} for the guests");
            let staging = tempfile::tempdir_in(folder)?;
            download(name, suite, architecture, staging.path())
                .and_then(|package| Ok(std::fs::rename(package, &path)?))
                .with_context(|| {
                    format!(
                        "cannot get Linux {name}; save a Debian cloud kernel package as {path:?}"
                    )
                })?;
        }
    }
    Ok(())
}

fn download(name: &str, suite: &str, architecture: &str, staging: &Path) -> Result<PathBuf> {
    let source = Suite::open(suite, architecture)?;
    let mut parts = source.closure(&format!("linux-image-cloud-{architecture}"))?;
    parts.retain(|package| {
        ["image", "binary", "modules"]
            .iter()
            .any(|part| package.starts_with(&format!("linux-{part}-{name}.")))
    });
    ensure!(!parts.is_empty(), "{suite} no longer has Linux {name}");
    source.download(&parts, staging)?;

    let entries = std::fs::read_dir(staging)?.flatten().map(|entry| entry.path());
    if let [only] = &Vec::from_iter(entries)[..] {
        return Ok(only.clone());
    }
    read(&format!("env -C {} sh -ec '{JOIN}'", quoted(staging)))?;
    Ok(staging.join("whole"))
}
