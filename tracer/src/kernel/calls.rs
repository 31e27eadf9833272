//! Probes on the functions of the system calls that are followed, which cost other calls nothing.
//!
//! Only fentry and fexit will do. A kretprobe can follow a few calls at once, and every process
//! that sleeps in `read` would use one up.

use std::os::fd::AsFd;

use aya::programs::links::FdLink;
use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf};
use aya_obj::btf::BtfKind;

use super::skips::Skips;
use crate::options::Options;

/// A family of `bpf/families.h`, and its calls.
type Family = (&'static str, &'static str);

const ALWAYS: &[Family] = &[
    (
        "file",
        "read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 fsync fdatasync \
         ftruncate sync_file_range fallocate",
    ),
    ("aio", "io_setup io_destroy io_submit io_getevents io_pgetevents"),
    ("uring", "io_uring_enter"),
];
const FOR_PREDICTION: &[Family] = &[
    ("file", "readahead sync syncfs"),
    ("naming", "openat openat2 truncate unlinkat renameat renameat2"),
    ("copy", "sendfile64 splice copy_file_range ioctl"),
    ("mapping", "msync madvise"),
];
const ON_X86_64: &[Family] = &[("file", "fadvise64"), ("naming", "open creat unlink rename")];
const ON_AARCH64: &[Family] = &[("file", "fadvise64_64")];

/// Whether a task may sleep beneath an fexit probe that is being removed, as from Linux 5.10.28.
pub fn can_be_probed(btf: &Btf) -> bool {
    btf.id_by_type_name_kind("bpf_tramp_image", BtfKind::Struct).is_ok()
}

/// The kernel waits for an RCU grace period as each function is let go, which comes to seconds.
/// So they are let go on a thread of their own.
#[derive(Default)]
pub struct Links(Vec<FdLink>);

impl Drop for Links {
    fn drop(&mut self) {
        let links = std::mem::take(&mut self.0);
        if !links.is_empty() {
            let _ = std::thread::Builder::new().name("iotape-detach".into()).spawn(|| drop(links));
        }
    }
}

/// Attaches to all of the calls, or to none.
pub fn attach(
    ebpf: &mut Ebpf,
    btf: &Btf,
    options: &Options,
    skips: &mut Skips,
) -> Result<Links, ProgramError> {
    let is_arm = cfg!(target_arch = "aarch64");
    let (processor, own) = if is_arm { ("arm64", ON_AARCH64) } else { ("x64", ON_X86_64) };
    let wants_all = options.predicts && !options.async_only;
    let families = if wants_all { [ALWAYS, FOR_PREDICTION, own].concat() } else { ALWAYS.into() };
    let mut links = Links::default();
    for (family, calls) in families {
        for call in calls.split_whitespace() {
            let function = function_of(call, processor, btf);
            for moment in ["call", "return"] {
                let program = ebpf.program_mut(&format!("on_{family}_{moment}"));
                links.0.push(link(program.ok_or(ProgramError::NotLoaded)?, &function, btf, skips)?);
            }
        }
    }
    Ok(links)
}

/// A program, and the functions that it stands in for where sockets have no tracepoints.
const ON_SOCKETS: &[(&str, &str)] = &[
    ("on_readable", "sock_def_readable"),
    ("on_sendmsg", "inet_sendmsg inet6_sendmsg unix_stream_sendmsg"),
    ("on_sendpage", "inet_sendpage unix_stream_sendpage"),
    ("on_recvmsg", "inet_recvmsg inet6_recvmsg unix_stream_recvmsg"),
];

/// Attaches to all of those that this kernel has built in, or to none.
pub fn attach_to_sockets(
    ebpf: &mut Ebpf,
    btf: &Btf,
    skips: &mut Skips,
) -> Result<Links, ProgramError> {
    let mut links = Links::default();
    for (program, functions) in ON_SOCKETS {
        let is_built_in = |name: &&str| btf.id_by_type_name_kind(name, BtfKind::Func).is_ok();
        for function in functions.split_whitespace().filter(is_built_in) {
            let program = ebpf.program_mut(program).ok_or(ProgramError::NotLoaded)?;
            links.0.push(link(program, function, btf, skips)?);
        }
    }
    Ok(links)
}

fn function_of(call: &str, processor: &str, btf: &Btf) -> String {
    let own = format!("__{processor}_sys_{call}");
    if call != "sync" {
        return own;
    }
    // A call with no arguments has three names for one function, and BTF keeps any one of them.
    let alias = ["__do_sys_sync", "__ia32_sys_sync"]
        .into_iter()
        .find(|name| btf.id_by_type_name_kind(name, BtfKind::Func).is_ok());
    alias.map_or(own, Into::into)
}

/// The kernel binds a program to one function as it loads, so it is then unloaded for the next.
/// The link keeps it alive.
fn link(
    program: &mut Program,
    function: &str,
    btf: &Btf,
    skips: &mut Skips,
) -> Result<FdLink, ProgramError> {
    let link = match program {
        Program::FEntry(probe) => {
            let id = probe.load(function, btf).and_then(|()| probe.attach())?;
            probe.take_link(id)?.into()
        }
        Program::FExit(probe) => {
            let id = probe.load(function, btf).and_then(|()| probe.attach())?;
            probe.take_link(id)?.into()
        }
        _ => return Err(ProgramError::UnexpectedProgramType),
    };
    skips.watch_in_turn(program.fd()?.as_fd())?;
    match program {
        Program::FEntry(probe) => probe.unload(),
        Program::FExit(probe) => probe.unload(),
        _ => Ok(()),
    }
    .map(|()| link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_agree_with_the_header() {
        let header = include_str!("../../bpf/families.h").to_lowercase();
        let (mut waiting, mut in_header) = (Vec::new(), Vec::new());
        for line in header.lines().map(str::trim) {
            waiting.extend(line.strip_prefix("case sys_").map(|call| call.trim_end_matches(':')));
            let family = line.strip_prefix("return ").and_then(|rest| rest.strip_suffix("_calls;"));
            if let Some(family) = family {
                in_header.extend(waiting.drain(..).map(|call| (family, call)));
            }
        }
        let mut own = Vec::new();
        for (family, calls) in [ALWAYS, FOR_PREDICTION, ON_X86_64].concat() {
            own.extend(calls.split_whitespace().map(|call| (family, call.trim_end_matches("64"))));
        }
        own.sort_unstable();
        in_header.sort_unstable();
        assert_eq!(own, in_header);
    }
}
