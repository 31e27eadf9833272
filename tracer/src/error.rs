use std::io;
use std::path::PathBuf;

/// Why recording could not start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process may not load probes.
    #[error(
        "not allowed to trace: run as root, or with CAP_BPF and CAP_PERFMON (in a container, its seccomp profile must allow bpf too)"
    )]
    NoPrivilege,
    /// The kernel does not describe its own types.
    #[error(
        "cannot read the kernel's BTF at /sys/kernel/btf/vmlinux: mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' kernels are"
    )]
    NoBtf,
    /// The probes are not built for this processor.
    #[error(
        "recording needs an x86-64 or aarch64 machine; record on one, or import a blktrace capture"
    )]
    Architecture,
    /// A probe that recording needs was refused.
    #[error(
        "the kernel refused the probe on {hook}: {cause}; iotape needs Linux 5.10 or later with CONFIG_BPF_EVENTS=y"
    )]
    Probe {
        /// The tracepoint or function.
        hook: &'static str,
        /// What the kernel or the loader said.
        cause: String,
    },
    /// The probes need more descriptors than the process may have.
    #[error(
        "recording on this machine takes {needed} open files, and the limit is {limit}; raise it with ulimit -n, or LimitNOFILE for a service"
    )]
    OpenFiles {
        /// How many it takes.
        needed: u64,
        /// The hard limit.
        limit: u64,
    },
    /// The process to attach to does not exist.
    #[error("there is no process {0}; find its id with ps or pgrep")]
    NoProcess(u32),
    /// The path is not a cgroup that can be traced.
    #[error(
        "{0:?} is not a cgroup v2 folder; name one below the cgroup2 mount, usually /sys/fs/cgroup"
    )]
    NotCgroup(PathBuf),
    /// The path does not lead to a disk that can be probed.
    #[error("cannot probe {path:?}: {cause}; name a block device, or a folder that is on one")]
    NoDevice {
        /// The device or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The operating system refused something else.
    #[error("cannot {doing}: {cause}")]
    System {
        /// What was being done.
        doing: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// The sink refused an event.
    #[error(transparent)]
    Sink(#[from] iotape_traces::Error),
}

impl Error {
    pub(crate) fn while_trying_to<E: Into<io::Error>>(doing: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System { doing, cause: cause.into() }
    }
}

fn system_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

pub(crate) fn is_forbidden(error: &(dyn std::error::Error + 'static)) -> bool {
    system_cause(error).is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
}

pub(crate) fn refusal(hook: &'static str, error: &(dyn std::error::Error + 'static)) -> Error {
    match system_cause(error).and_then(io::Error::raw_os_error) {
        Some(libc::EPERM) => Error::NoPrivilege,
        Some(code @ (libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
            Error::System { doing: "load the probes", cause: io::Error::from_raw_os_error(code) }
        }
        _ => Error::Probe { hook, cause: describe(error) },
    }
}

/// One line on why a probe failed. Of a verifier's log, the end says it.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let text = error.to_string();
    let log = text.split_once("Verifier output: ").map_or("", |(_, log)| log);
    let mut ending: Vec<_> = log.lines().collect();
    ending.drain(..ending.len().saturating_sub(4));
    match system_cause(error) {
        Some(cause) if ending.is_empty() || cause.raw_os_error() == Some(libc::EPERM) => {
            cause.to_string()
        }
        Some(cause) => format!("{cause}: {}", ending.join(" / ")),
        None => error.source().map_or(text.clone(), |cause| format!("{text}: {}", describe(cause))),
    }
}
