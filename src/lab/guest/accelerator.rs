//! Whether a guest runs under KVM, and why not.

use std::fs::File;

use procfs::{CpuInfo, Current};

use super::processor::Processor;

#[derive(Clone, Debug, PartialEq)]
pub enum Accelerator {
    Kvm,
    Emulator { reason: String },
}

impl Accelerator {
    pub fn emulator(reason: impl Into<String>) -> Self {
        Self::Emulator { reason: reason.into() }
    }

    /// The best for a guest with this processor.
    pub fn best(processor: Processor, must_emulate: bool) -> Self {
        match must_emulate {
            true => Self::emulator("emulation was asked for"),
            false if processor == Processor::OWN => Self::available(),
            false => Self::emulator(format!("this machine is no {processor}")),
        }
    }

    /// The best that this machine seems to have.
    pub fn available() -> Self {
        let cpuinfo = CpuInfo::current().ok();
        let flags = cpuinfo.as_ref().and_then(|cpuinfo| cpuinfo.flags(0)).unwrap_or_default();
        let has_flag = flags.iter().any(|&flag| matches!(flag, "vmx" | "svm"));
        if cfg!(target_arch = "x86_64") && !has_flag {
            return Self::emulator(
                "this CPU shows neither VMX nor SVM; enable virtualization in the firmware, or nesting in the hypervisor",
            );
        }
        match File::options().read(true).write(true).open("/dev/kvm") {
            Ok(_) => Self::Kvm,
            Err(error) => Self::emulator(format!(
                "/dev/kvm cannot be opened ({error}); load KVM, and join the group that owns it"
            )),
        }
    }

    pub fn why_not_kvm(&self) -> Option<&str> {
        match self {
            Self::Kvm => None,
            Self::Emulator { reason } => Some(reason),
        }
    }

    /// Gives all the emulator if one has it, and says whether that changed any.
    pub fn level(all: Vec<&mut Self>) -> bool {
        let (fast, slow): (Vec<_>, Vec<_>) = all.into_iter().partition(|own| **own == Self::Kvm);
        let Some(emulator) = slow.first().filter(|_| !fast.is_empty()) else { return false };
        for own in fast {
            own.clone_from(emulator);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::Accelerator::{self, Kvm};

    #[test]
    fn one_emulated_guest_takes_the_others_with_it_once() {
        let level = |all: &mut [Accelerator]| Accelerator::level(all.iter_mut().collect());
        assert!(!level(&mut [Kvm, Kvm]));
        let mut all = [Kvm, Accelerator::emulator("it hung"), Kvm];
        assert!(level(&mut all));
        assert!(all.iter().all(|own| own.why_not_kvm() == Some("it hung")));
        assert!(!level(&mut all));
    }
}
