//! Finds the disks beneath a file system, from `/sys` and `/proc`.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use crate::model::host::{number_in, read};

/// A whole block device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disk {
    /// The kernel's name for it.
    pub name: String,
    /// Its major and minor number, and then those of its partitions.
    pub numbers: Vec<(u32, u32)>,
    /// Whether it has no queue of its own, as device-mapper and md have not.
    pub is_stacked: bool,
    /// The hidden devices that serve its requests, if it is an NVMe namespace with multipath.
    pub paths: Vec<String>,
}

fn mounts() -> Vec<MountInfo> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    // One mount point that is not UTF-8 must not hide the others.
    String::from_utf8_lossy(&table).lines().flat_map(MountInfo::from_line).collect()
}

/// A path of `/proc/self/mountinfo`'s.
fn unescaped(path: &str) -> PathBuf {
    path.replace("\\040", " ").into()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Only their names tie paths to their namespace: `nvme0c1n2` is one of `nvme0n2`'s.
fn paths_of(disk: &str, block: &Path) -> Vec<String> {
    let namespace = |path: &str| {
        let (subsystem, rest) = path.strip_prefix("nvme")?.split_once('c')?;
        Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
    };
    let names = entries(block).filter_map(|entry| Some(entry.file_name()?.to_str()?.to_owned()));
    let mut paths = Vec::from_iter(names.filter(|name| namespace(name).as_deref() == Some(disk)));
    paths.sort();
    paths
}

impl Disk {
    /// The number of a block device, or of the file system that a path is on, as the kernel has it.
    pub fn number_at(path: &Path) -> io::Result<(u32, u32)> {
        use rustix::fs::{AtFlags, CWD, StatxFlags, major, minor, statx};
        let found = fs::metadata(path)?;
        if found.file_type().is_block_device() {
            return Ok((major(found.rdev()), minor(found.rdev())));
        }
        // btrfs and overlayfs show user space other numbers than their own.
        let id = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id;
        let mount = mounts().into_iter().find(|mount| mount.mnt_id as u64 == id);
        let number = mount.and_then(|mount| number_in(&mount.majmin));
        Ok(number.unwrap_or((major(found.dev()), minor(found.dev()))))
    }

    /// The disks of a device or a file system, each before those that it is stacked on. There are none
    /// for one in memory or on a network. What lies behind a loop device is a file, and is not followed.
    pub fn under(number: (u32, u32)) -> Vec<Self> {
        let mut disks = Vec::new();
        for link in Self::links(number) {
            Self::gather(&link, &mut disks);
        }
        disks
    }

    fn links((major, minor): (u32, u32)) -> Vec<PathBuf> {
        if major != 0 {
            return vec![format!("/sys/dev/block/{major}:{minor}").into()];
        }
        let own = Some((0, minor));
        let Some(mount) = mounts().into_iter().find(|mount| number_in(&mount.majmin) == own) else {
            return Vec::new();
        };
        if let Some(Some(upper)) = mount.super_options.get("upperdir") {
            let number = Self::number_at(&unescaped(upper)).ok();
            return number
                .filter(|&number| Some(number) != own)
                .map(Self::links)
                .unwrap_or_default();
        }
        let source = unescaped(&mount.mount_source.unwrap_or_default());
        let source = fs::canonicalize(&source).unwrap_or(source);
        let (Some(name), "btrfs") = (source.file_name(), &*mount.fs_type) else {
            return Vec::new();
        };
        let mut sets = entries("/sys/fs/btrfs").map(|one| one.join("devices"));
        sets.find(|devices| devices.join(name).exists()).into_iter().flat_map(entries).collect()
    }

    fn gather(link: &Path, disks: &mut Vec<Self>) -> Option<()> {
        let path = link.canonicalize().ok()?;
        let path = if path.join("partition").exists() { path.parent()? } else { &path };
        let name = path.file_name()?.to_str()?.to_owned();
        if disks.iter().any(|disk| disk.name == name) {
            return None;
        }
        let partitions = entries(path).filter(|entry| entry.join("partition").exists());
        let numbers = [path.to_owned()].into_iter().chain(partitions);
        let numbers = numbers.filter_map(|own| number_in(&read(own.join("dev"))?)).collect();
        let has_queue = path.join("mq").exists();
        let paths = if has_queue { Vec::new() } else { paths_of(&name, "/sys/block".as_ref()) };
        let is_stacked = !has_queue && paths.is_empty();
        disks.push(Self { name, numbers, is_stacked, paths });
        for beneath in entries(path.join("slaves")).filter(|_| is_stacked) {
            Self::gather(&beneath, disks);
        }
        Some(())
    }

    /// The smallest unit in which it can be read or written.
    pub fn logical_block_bytes(&self) -> Option<u64> {
        read(format!("/sys/block/{}/queue/logical_block_size", self.name))?.parse().ok()
    }

    /// The numbers that the kernel has given to any btrfs that is mounted from it.
    pub fn btrfs_numbers(&self) -> Vec<(u32, u32)> {
        let mut numbers = Vec::from_iter(
            mounts()
                .iter()
                .filter(|mount| mount.fs_type == "btrfs")
                .filter_map(|mount| number_in(&mount.majmin)),
        );
        numbers.sort_unstable();
        numbers.dedup();
        numbers.retain(|&number| Self::under(number).contains(self));
        numbers
    }
}

#[test]
fn a_namespace_has_the_paths_that_bear_its_numbers() {
    let block = tempfile::tempdir().unwrap();
    for name in ["nvme1n2", "nvme1c0n2", "nvme1c12n2", "nvme1c0n21", "nvme11c0n2", "sdc"] {
        fs::create_dir(block.path().join(name)).unwrap();
    }
    assert_eq!(paths_of("nvme1n2", block.path()), ["nvme1c0n2", "nvme1c12n2"]);
    assert!(paths_of("dm-0", block.path()).is_empty());
}
