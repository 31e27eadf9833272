//! Tells a kernel image by its header.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// The setup code, which holds the version, has at most 64 sectors.
const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct Image {
    pub path: PathBuf,
    /// As `uname -r` prints it. An ELF image does not say.
    pub release: Option<String>,
}

/// See `Documentation/arch/x86/boot.rst` in the kernel.
fn release_in(head: &[u8]) -> Option<String> {
    let pointer = u16::from_le_bytes(*head.get(0x20e..)?.first_chunk()?);
    let version = head.get(0x200 + usize::from(pointer)..).filter(|_| pointer != 0)?;
    let release = version.split(|byte| b" \0".contains(byte)).next()?;
    Some(String::from_utf8_lossy(release).into())
}

/// A program too is ELF, but is loaded low.
fn is_vmlinux(head: &[u8]) -> bool {
    let word = |at: usize| Some(u64::from_le_bytes(*head.get(at..)?.first_chunk()?));
    let first_address = word(0x20).and_then(|table| word((table as usize).checked_add(0x10)?));
    head.starts_with(b"\x7fELF") && first_address.is_some_and(|address| address >> 63 == 1)
}

impl Image {
    /// `None` unless the file is a kernel for x86.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let is_bz_image = head.get(0x202..0x206) == Some(b"HdrS");
        let release = release_in(&head).filter(|_| is_bz_image);
        let path = path.canonicalize()?;
        Ok((is_bz_image || is_vmlinux(&head)).then_some(Self { path, release }))
    }
}
