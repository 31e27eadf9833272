//! A static binary, a .deb, an .rpm and an OCI image for each processor.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{quoted, read, run, target};
use crate::{arm, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SOURCES: &str = "xtask/packaging";
const TOOLS: &str = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross rpm umoci";

pub struct Processor {
    /// As Linux and rpm call it.
    name: &'static str,
    /// As Debian and OCI do.
    alias: &'static str,
}

pub const PROCESSORS: [Processor; 2] =
    [Processor { name: "x86_64", alias: "amd64" }, Processor { name: "aarch64", alias: "arm64" }];

impl Processor {
    pub fn binary(&self) -> Result<PathBuf> {
        target(&format!("dist/iotape-{VERSION}-{}", self.name))
    }

    pub fn deb(&self) -> Result<PathBuf> {
        target(&format!("dist/iotape_{VERSION}_{}.deb", self.alias))
    }

    fn rpm(&self) -> Result<PathBuf> {
        target(&format!("dist/iotape-{VERSION}-1.{}.rpm", self.name))
    }

    pub fn image(&self) -> Result<PathBuf> {
        target(&format!("dist/iotape-{VERSION}-{}.oci.tar", self.alias))
    }
}

pub fn make(processor: &Processor) -> Result<()> {
    setup::packages(TOOLS)?;
    fs::create_dir_all(target("dist")?)?;
    build(processor)?;
    let work = tempfile::tempdir()?;
    let [for_deb, for_rpm] = ["deb", "rpm"].map(|name| work.path().join(name));
    fill(&for_deb, processor, "lib", "vendor-completions")?;
    deb(&for_deb, processor)?;
    fill(&for_rpm, processor, "usr/lib", "site-functions")?;
    rpm(&for_rpm, processor)?;
    image(work.path(), processor)
}

fn build(processor: &Processor) -> Result<()> {
    let (name, folder) = (processor.name, target("static")?);
    let compiler = if name == "aarch64" { arm::compiler()? } else { String::new() };
    let triple = format!("{name}-unknown-linux-gnu");
    run(&format!(
        "env {compiler} RUSTFLAGS='-Ctarget-feature=+crt-static -Clinker={name}-linux-gnu-gcc -Cstrip=symbols' \
         cargo build --quiet --locked --release --package iotape --target {triple} --target-dir {}",
        quoted(folder.join(name))
    ))?;
    fs::copy(folder.join(name).join(triple).join("release/iotape"), processor.binary()?)?;
    Ok(())
}

fn install(source: &Path, mode: u32, place: &Path) -> Result<()> {
    read(&format!("install -D -m {mode:o} {} {}", quoted(source), quoted(place))).map(drop)
}

/// The distributions differ on where units go, and zsh's completions.
fn fill(tree: &Path, processor: &Processor, libraries: &str, zsh: &str) -> Result<()> {
    install(&processor.binary()?, 0o755, &tree.join("usr/bin/iotape"))?;
    let unit = Path::new(SOURCES).join("iotape@.service");
    install(&unit, 0o644, &tree.join(libraries).join("systemd/system/iotape@.service"))?;
    let shared = tree.join("usr/share");
    for name in ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE"] {
        install(name.as_ref(), 0o644, &shared.join("doc/iotape").join(name))?;
    }
    let printed = tempfile::NamedTempFile::new()?;
    for (arguments, place) in [
        ("man", "man/man1/iotape.1"),
        ("completions bash", "bash-completion/completions/iotape"),
        ("completions fish", "fish/vendor_completions.d/iotape.fish"),
        ("completions zsh", &format!("zsh/{zsh}/_iotape")),
    ] {
        fs::write(&printed, read(&format!("{} {arguments}", quoted(PROCESSORS[0].binary()?)))?)?;
        install(printed.path(), 0o644, &shared.join(place))?;
    }
    read(&format!("gzip -9n {}", quoted(shared.join("man/man1/iotape.1")))).map(drop)
}

fn deb(tree: &Path, processor: &Processor) -> Result<()> {
    let size = read(&format!("du -sk --apparent-size {}", quoted(tree)))?;
    for script in ["postinst", "prerm"] {
        install(&Path::new(SOURCES).join(script), 0o755, &tree.join("DEBIAN").join(script))?;
    }
    let control = fs::read_to_string(Path::new(SOURCES).join("control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", processor.alias)
        .replace("@KIBIBYTES@", size.split('\t').next().context("du gave no size")?);
    fs::write(tree.join("DEBIAN/control"), control)?;
    run(&format!(
        "dpkg-deb --root-owner-group -Zxz --build {} {}",
        quoted(tree),
        quoted(processor.deb()?)
    ))
}

fn rpm(tree: &Path, processor: &Processor) -> Result<()> {
    let top = tempfile::tempdir()?;
    let definitions = [
        format!("_topdir {}", top.path().display()),
        format!("_dbpath {}/db", top.path().display()),
        format!("_rpmdir {}", target("dist")?.display()),
        "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".into(),
        format!("iotape_version {VERSION}"),
        format!("iotape_tree {}", tree.display()),
    ];
    let definitions = definitions.map(|own| format!("--define {}", quoted(own))).join(" ");
    read(&format!(
        "rpmbuild -bb --target {}-linux {definitions} {SOURCES}/iotape.spec",
        processor.name
    ))
    .map(drop)
}

/// It holds the binary, and a folder for temporary files.
fn image(work: &Path, processor: &Processor) -> Result<()> {
    install(&processor.binary()?, 0o755, &work.join("root/usr/bin/iotape"))?;
    for line in [
        "install -d -m 1777 root/tmp".into(),
        "umoci init --layout layout".into(),
        "umoci new --image layout:iotape".into(),
        "umoci insert --rootless --image layout:iotape root /".into(),
        format!(
            "umoci config --image layout:iotape --os linux --architecture {} --config.entrypoint iotape \
             --config.env PATH=/usr/bin --config.label org.opencontainers.image.version={VERSION}",
            processor.alias
        ),
        "umoci gc --layout layout".into(),
        format!("tar --owner 0 --group 0 -C layout -cf {} .", quoted(processor.image()?)),
    ] {
        read(&format!("env -C {} {line}", quoted(work)))?;
    }
    Ok(())
}

/// Installs the .rpm into an empty folder, and has its binary draw a report there, with no library to be found.
pub fn check(processor: &Processor) -> Result<()> {
    setup::packages("qemu-user")?;
    let root = tempfile::tempdir()?;
    let (folder, package) = (quoted(root.path()), quoted(processor.rpm()?));
    read(&format!("rpm --root {folder} --install --ignorearch --nodeps --noscripts {package}"))?;
    let binary = format!("{folder}/usr/bin/iotape");
    ensure!(!read(&format!("readelf -d {binary}"))?.contains("NEEDED"), "{binary} is not static");
    read(&format!(
        "timeout 120 qemu-{} {binary} report traces/samples/mariadb.iotape -o {folder}/report.png",
        processor.name
    ))?;
    ensure!(fs::read(root.path().join("report.png"))?.starts_with(b"\x89PNG"));
    Ok(())
}
