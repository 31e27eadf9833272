//! Installs what the chores need, and says what it installs.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{as_root, quoted, read, run, target};

pub const FOR_PROBES: &str = "clang libbpf-dev llvm";
pub const FOR_BINDINGS: &str = "bindgen";
pub const FOR_TESTS: &str = "blktrace btrfs-progs dmsetup e2fsprogs fio fonts-wqy-microhei linux-perf mariadb-client \
    mariadb-server-core mdadm mount openssh-client openssh-server python3-venv qemu-system-x86 qemu-utils rpm strace tmux trace-cmd \
    util-linux xfsprogs zstd";

pub fn apt_get(arguments: &str) -> Result<()> {
    let line = format!(
        "env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 {arguments}"
    );
    let Some(root) = as_root() else {
        bail!("cannot become root; run: sudo apt-get update && sudo apt-get {arguments}")
    };
    run(&format!("{root} {line}"))
}

pub fn packages(wanted: &str) -> Result<()> {
    let missing = || -> Vec<_> {
        let is_installed = |package: &&str| {
            read(&format!("dpkg-query -W -f ${{db:Status-Status}} {package}"))
                .is_ok_and(|status| status.starts_with("installed"))
        };
        wanted.split_whitespace().filter(|package| !is_installed(package)).collect()
    };
    if missing().is_empty() {
        return Ok(());
    }
    let advice = format!(
        "install them with: sudo apt-get install --no-install-recommends {}",
        missing().join(" ")
    );
    eprintln!("installing {}", missing().join(" "));
    apt_get("update").context(advice.clone())?;
    // One name that apt does not know would keep it from installing the others.
    let is_offered = |package: &&str| {
        read(&format!("apt-cache madison {package}")).is_ok_and(|versions| !versions.is_empty())
    };
    let absent = Vec::from_iter(missing().into_iter().filter(|package| !is_offered(package)));
    // One package can displace another from a different suite, which the second round puts back.
    for _ in 0..2 {
        let offered =
            Vec::from_iter(missing().into_iter().filter(|package| !absent.contains(package)));
        if !offered.is_empty() {
            apt_get(&format!("install -y --no-install-recommends {}", offered.join(" ")))
                .context(advice.clone())?;
        }
    }
    ensure!(
        absent.is_empty(),
        "this distribution does not offer {}; install the same programs by its own names (on Ubuntu, perf is in linux-tools-generic)",
        absent.join(" ")
    );
    Ok(())
}

/// A Python that has DuckDB, Prometheus's parser and Kubernetes' schemas.
pub fn python() -> Result<PathBuf> {
    let folder = target("python")?;
    let python = folder.join("bin/python");
    if read(&format!(
        "{} -c 'import duckdb, kubernetes_validate, prometheus_client'",
        quoted(&python)
    ))
    .is_err()
    {
        run(&format!("python3 -m venv {}", quoted(&folder)))?;
        run(&format!(
            "{} -m pip install --quiet --disable-pip-version-check duckdb kubernetes-validate prometheus-client",
            quoted(&python)
        ))?;
    }
    Ok(python)
}
