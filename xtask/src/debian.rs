//! Downloads from any suite of this machine's Debian mirror, and leaves its package state alone.

use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{quoted, read};

pub struct Suite {
    options: String,
    state: tempfile::TempDir,
}

pub fn mirror() -> Result<String> {
    let mirrors =
        || read("apt-get indextargets --format $(REPO_URI) 'Origin: Debian' 'Label: Debian'");
    if mirrors()?.is_empty() {
        crate::setup::apt_get("update")?;
    }
    mirrors()?.lines().next().map(Into::into).context(
"apt knows no Debian mirror, and the guests' kernels come from one; off Debian, add one to apt's sources with a low priority")
}

impl Suite {
    pub fn open(name: &str, architecture: &str) -> Result<Self> {
        let mirror = mirror()?;
        let mirror = match name.ends_with("-security") {
            true => format!("{}-security", mirror.trim_end_matches('/')),
            false => mirror,
        };
        let state = tempfile::tempdir()?;
        std::fs::create_dir_all(state.path().join("lists/partial"))?;
        let source = format!("deb [arch={architecture}] {mirror} {name} main\n");
        std::fs::write(state.path().join("sources.list"), source)?;
        let own = quoted(state.path());
        let options = format!(
            "-o Dir::Etc::SourceList={own}/sources.list -o Dir::Etc::SourceParts=- -o Dir::State::Lists={own}/lists \
             -o Dir::State::Status=/dev/null -o Dir::Cache={own} -o APT::Architecture={architecture} \
             -o APT::Architectures={architecture} -o APT::Sandbox::User=root"
        );
        read(&format!("timeout 600 apt-get {options} -qq update"))?;
        Ok(Self { options, state })
    }

    /// Those packages and all that they need, as far as this suite has it.
    pub fn closure(&self, packages: &str) -> Result<Vec<String>> {
        let tree =
            read(&format!("apt-cache {} depends --recurse --important {packages}", self.options))?;
        Ok(tree.lines().filter(|line| !line.starts_with([' ', '<'])).map(Into::into).collect())
    }

    pub fn download(&self, packages: &[String], folder: &Path) -> Result<()> {
        let (folder, packages) = (quoted(folder), packages.join(" "));
        read(&format!(
            "env -C {folder} timeout 900 apt-get {} -qq download {packages}",
            self.options
        ))
        .map(drop)
    }

    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        let staging = tempfile::tempdir_in(self.state.path())?;
        self.download(packages, staging.path())?;
        for package in std::fs::read_dir(staging.path())? {
            read(&format!("dpkg-deb -x {} {}", quoted(package?.path()), quoted(root)))?;
        }
        Ok(())
    }
}
