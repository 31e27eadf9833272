//! Whether this kernel can preempt a task inside a probe, and access to the probes that it cannot.

use std::io;
use std::path::Path;

use aya::Btf;
use aya_obj::btf::BtfKind;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::UnshareFlags;

const TRACEFS: &str = "/sys/kernel/tracing";

/// Whether kernel code can be preempted. Where that cannot be learned, it is taken to be so.
pub fn is_possible() -> bool {
    let can = rustix::system::uname().version().to_string_lossy().contains("PREEMPT");
    // The command line does not tell, as many kernels refuse `preempt=none` and boot regardless.
    can && !matches!(shown_mode().or_else(announced_mode).as_deref(), Some("none" | "voluntary"))
}

/// The mode that debugfs has in brackets.
fn shown_mode() -> Option<String> {
    let modes = std::fs::read_to_string("/sys/kernel/debug/sched/preempt").ok()?;
    Some(modes.split(['(', ')']).nth(1)?.into())
}

/// The mode that the kernel last wrote to its log, if that is still there.
fn announced_mode() -> Option<String> {
    const READ_ALL: i32 = 3;
    let mut log = vec![0_u8; 4 << 20];
    // SAFETY: the kernel writes no more than the length given.
    let length = unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), log.len() as i32) };
    let log = String::from_utf8_lossy(log.get(..usize::try_from(length).ok()?)?);
    Some(log.rsplit_once("Dynamic Preempt: ")?.1.lines().next()?.into())
}

/// Whether tracepoints run under fast SRCU, as from Linux 7.0, and so leave preemption on.
pub fn reaches_tracepoints(btf: &Btf) -> bool {
    btf.id_by_type_name_kind("tracepoint_srcu_srcu_data", BtfKind::Var).is_ok()
        && btf.id_by_type_name_kind("srcu_ctr", BtfKind::Struct).is_ok()
}

/// Runs `work` where tracefs is mounted: if need be, on a thread that has mounts of its own.
pub fn with_tracefs<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    if Path::new(TRACEFS).join("events").exists() {
        return Ok(work());
    }
    let privately = || {
        // SAFETY: this unshares no descriptors, which is what other threads could be relying on.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount("tracefs", TRACEFS, "tracefs", MountFlags::empty(), None)?;
        Ok(work())
    };
    std::thread::scope(|scope| scope.spawn(privately).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
