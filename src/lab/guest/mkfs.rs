//! Makes a guest's file system, with only features that old kernels can mount.

use std::path::Path;
use std::process::{Command, Output};

use super::machine::Disk;
use crate::lab::{Error, Result, cannot};

/// All are named, so that this machine's defaults do not count. The tables are written now, or the
/// guest would do it during the replay.
const EXT4: &str = "-q -F -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 -O none,has_journal,ext_attr,\
    resize_inode,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum";

/// Features that some release of mkfs turns on unasked, and Linux 5.10 lacks; and how to turn each off.
const NEW_IN_XFS: &[(&str, &str)] = &[
    ("nrext64=", "-i nrext64=0"),
    ("exchange=", "-i exchange=0"),
    ("parent=", "-n parent=0"),
    ("metadir=", "-m metadir=0"),
];
const NEW_IN_BTRFS: &[(&str, &str)] = &[("block-group-tree", "-O ^block-group-tree")];

struct Mkfs<'a> {
    program: String,
    package: &'static str,
    folder: &'a Path,
}

impl Mkfs<'_> {
    fn run(&self, arguments: &str) -> Result<Output> {
        let Self { program, package, folder } = self;
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command.env("PATH", path).args(arguments.split_whitespace()).current_dir(folder);
        command.output().map_err(cannot(format_args!("run {program} (apt-get install {package})")))
    }

    /// It refuses to turn off a feature that it does not know, so it is asked first.
    fn turning_off(&self, features: &[(&str, &str)], question: &str) -> Result<String> {
        let answer = self.run(question)?;
        let answer = String::from_utf8_lossy(&[answer.stdout, answer.stderr].concat()).into_owned();
        let known = features.iter().filter(|(name, _)| answer.contains(name));
        Ok(known.fold("-q -f".into(), |line, (_, flag)| format!("{line} {flag}")))
    }
}

/// Formats the file `image` in `folder`, if such a disk has a file system.
pub fn format(disk: Disk, folder: &Path, image: &str) -> Result<()> {
    let package = match disk {
        Disk::Ext4 => "e2fsprogs",
        Disk::Xfs => "xfsprogs",
        Disk::Btrfs => "btrfs-progs",
        Disk::Raw | Disk::NullBlk(_) => return Ok(()),
    };
    let mkfs = Mkfs { program: format!("mkfs.{}", disk.name()), package, folder };
    let arguments = match disk {
        Disk::Xfs => mkfs.turning_off(NEW_IN_XFS, "")?,
        Disk::Btrfs => mkfs.turning_off(NEW_IN_BTRFS, "-O list-all")?,
        _ => EXT4.into(),
    };
    let made = mkfs.run(&format!("{arguments} {image}"))?;
    if made.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&made.stderr);
    Err(Error::Program(format!("{} failed: {}", mkfs.program, complaint.trim())))
}
