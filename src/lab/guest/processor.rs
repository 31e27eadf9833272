//! The processors that a guest can have, and what QEMU needs to be each.

use std::fmt;

/// What a kernel or an executable is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// Also called amd64.
    X86_64,
    /// Also called arm64.
    Aarch64,
}

impl Processor {
    pub(crate) const OWN: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// By the first bytes of an ELF file.
    pub(crate) fn of_elf(head: &[u8]) -> Option<Self> {
        let machine = head.get(0x12..).filter(|_| head.starts_with(b"\x7fELF"))?.first_chunk()?;
        match u16::from_le_bytes(*machine) {
            libc::EM_X86_64 => Some(Self::X86_64),
            libc::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// QEMU's program, and the Debian package that has it.
    pub(crate) fn qemu(self) -> (&'static str, &'static str) {
        match self {
            Self::X86_64 => ("qemu-system-x86_64", "qemu-system-x86"),
            Self::Aarch64 => ("qemu-system-aarch64", "qemu-system-arm"),
        }
    }

    /// QEMU's `-machine` and `-cpu`. An emulated CPU is one that `Host::detect` knows as such.
    pub(crate) fn model(self, is_emulated: bool) -> [&'static str; 2] {
        match (self, is_emulated) {
            (Self::X86_64, false) => ["pc", "host"],
            // With no random numbers from its CPU, a new kernel spins for a second to gather some.
            (Self::X86_64, true) => ["pc", "Nehalem,+rdrand,model-id=QEMU TCG CPU"],
            (Self::Aarch64, false) => ["virt,gic-version=max", "host"],
            // Signing each return address would take most of the emulator's time.
            (Self::Aarch64, true) => ["virt,gic-version=3", "max,pauth=off,sve=off"],
        }
    }

    pub(crate) fn boot_options(self, is_emulated: bool) -> &'static str {
        match (self, is_emulated) {
            (Self::X86_64, false) => "console=ttyS0",
            (Self::X86_64, true) => "console=ttyS0 tsc=reliable no_timer_check random.trust_cpu=on",
            (Self::Aarch64, _) => "console=ttyAMA0",
        }
    }
}

impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}
