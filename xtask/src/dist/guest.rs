//! Tries the .deb, its service and the image in a guest that has systemd, PostgreSQL and no compiler.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::packages::Processor;
use crate::shell::{quoted, read, run, target};
use crate::{debian, setup};

const IN_THE_GUEST: &str = "dbus dmsetup linux-image-cloud-amd64 postgresql runc systemd-sysv udev";
/// Those of the unit, and of the DaemonSet.
const CAPABILITIES: [&str; 5] =
    ["CAP_BPF", "CAP_PERFMON", "CAP_SYSLOG", "CAP_DAC_READ_SEARCH", "CAP_SYS_PTRACE"];
const TRIAL_UNIT: &str = "[Unit]\nSuccessAction=poweroff\nFailureAction=poweroff\n\
    [Service]\nType=oneshot\nExecStart=/bin/bash /root/trial.sh\nStandardOutput=append:/root/out/log\n";

/// It is kept for the next time.
fn debootstrap() -> Result<PathBuf> {
    let (root, staging) = (target("debootstrap")?, target("debootstrap.partial")?);
    if root.exists() {
        return Ok(root);
    }
    let folder = quoted(&staging);
    // What it mounts goes with its namespace.
    read(&format!("rm -rf {folder}"))?;
    eprintln!("making a Debian system in {root:?}");
    read(&format!(
        "timeout 1200 unshare -m debootstrap --variant=minbase bookworm {folder} {}",
        debian::mirror()?
    ))?;
    read(&format!(
        "sh -c 'printf \"#!/bin/sh\\nexit 101\\n\" > $0 && chmod +x $0' {folder}/usr/sbin/policy-rc.d"
    ))?;
    read(&format!(
        "timeout 1200 unshare -m -p -f --mount-proc=/proc -R {folder} env DEBIAN_FRONTEND=noninteractive LC_ALL=C \
         apt-get install -y --no-install-recommends {IN_THE_GUEST}"
    ))?;
    read(&format!(
        "chroot {folder} sh -ec 'apt-get clean; systemctl disable postgresql; rm /usr/sbin/policy-rc.d'"
    ))?;
    fs::rename(staging, &root)?;
    Ok(root)
}

/// The image, unpacked, with a configuration for each step. As a pod with `hostPID`, it shares the host's processes.
fn bundle(processor: &Processor, folder: &Path) -> Result<()> {
    let layout = tempfile::tempdir()?;
    read(&format!("tar -xf {} -C {}", quoted(processor.image()?), quoted(layout.path())))?;
    read(&format!("umoci unpack --image {}:iotape {}", quoted(layout.path()), quoted(folder)))?;
    let mut config: Value = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let namespaces =
        config["linux"]["namespaces"].as_array_mut().context("it has no namespaces")?;
    namespaces.retain(|namespace| namespace["type"] != "pid");
    let bind = |source, place, access| json!({ "source": source, "destination": place, "options": ["rbind", access] });
    let mounts = config["mounts"].as_array_mut().context("it has no mounts")?;
    mounts.extend([bind("/root/out", "/out", "rw"), bind("/sys/fs/cgroup", "/host/cgroup", "ro")]);
    config["process"]["terminal"] = json!(false);
    config["process"]["cwd"] = json!("/out");
    for (step, arguments) in [
        (
            "record",
            "-o image.iotape --cgroup /host/cgroup/system.slice/system-postgresql.slice --duration 3s",
        ),
        ("replay", "image.iotape -o image-replay.iotape"),
        ("report", "image.iotape image-replay.iotape -o image.png"),
    ] {
        let held = if step == "record" { &CAPABILITIES[..] } else { &[] };
        config["process"]["capabilities"] =
            json!({ "bounding": held, "effective": held, "permitted": held });
        config["process"]["args"] =
            ["iotape", step].into_iter().chain(arguments.split(' ')).collect();
        fs::write(folder.join(format!("{step}.json")), config.to_string())?;
    }
    Ok(())
}

pub fn check(processor: &Processor) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "debootstrap needs root");
    setup::packages("debootstrap e2fsprogs qemu-system-x86 umoci")?;
    let work = tempfile::tempdir_in(target("")?)?;
    let (root, results) = (work.path().join("root"), target("dist-check")?);
    read(&format!("cp -a {} {}", quoted(debootstrap()?), quoted(&root)))?;
    fs::create_dir(root.join("root/out"))?;
    fs::copy(processor.deb()?, root.join("root/iotape.deb"))?;
    fs::copy("xtask/packaging/trial.sh", root.join("root/trial.sh"))?;
    fs::write(root.join("etc/systemd/system/trial.service"), TRIAL_UNIT)?;
    bundle(processor, &root.join("root/bundle"))?;
    for line in [
        "mkfs.ext4 -q -E lazy_itable_init=0 -d root/var/lib/postgresql data.img 512M".into(),
        "mkfs.ext4 -q -E lazy_itable_init=0 -d root root.img 3G".into(),
        "timeout 1200 qemu-system-x86_64 -nodefaults -display none -no-reboot -smp 2 -m 2G -cpu max -serial file:console \
         -kernel root/vmlinuz -initrd root/initrd.img -append 'root=/dev/vda rw console=ttyS0 systemd.wants=trial.service' \
         -drive file=root.img,format=raw,if=virtio,cache=unsafe -drive file=data.img,format=raw,if=virtio,cache=unsafe".into(),
        "debugfs -R 'rdump /root/out .' root.img".into(),
        format!("sh -ec 'rm -rf \"$0\"; mv console out; mv out \"$0\"' {}", quoted(&results)),
    ] {
        run(&format!("env -C {} {line}", quoted(work.path())))?;
    }
    judge(&results).with_context(|| format!("the guest's log and results are in {results:?}"))
}

fn judge(results: &Path) -> Result<()> {
    let text = |name: &str| fs::read_to_string(results.join(name));
    ensure!(results.join("passed").exists(), "a command failed");
    ensure!(
        fs::read_dir(results.join("captures"))?.count() == 1,
        "the stall did not give one capture"
    );
    let [stall, image]: [Value; 2] =
        [serde_json::from_str(&text("stall.json")?)?, serde_json::from_str(&text("image.json")?)?];
    let answer = stall["answer"].as_str().context("the capture has no answer")?;
    ensure!(
        answer.starts_with("fdatasync ran")
            && answer.contains("because the disk, dm-0, was slower"),
        "the cause is not named in: {answer}"
    );
    ensure!(text("journal.txt")?.contains(answer), "the answer was not logged");
    ensure!(
        text("metrics.prom")?
            .contains("iotape_saved_captures_total{target=\"postgresql@15-main\"} 1")
    );
    ensure!(
        image["syncs"].as_u64() > Some(10) && image["queries"].is_object(),
        "the container saw too little"
    );
    println!(
        "the capture says: {answer}\n{}",
        text("security.txt")?.lines().last().unwrap_or_default()
    );
    Ok(())
}
