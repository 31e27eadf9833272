//! Loads the BPF object, and attaches whichever hooks this kernel has.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use rustix::thread::CapabilitySet;

use crate::rings::Rings;
use crate::skips::Skips;
use crate::wire::{Config, RawEvent};
use crate::{Error, Options, ProbeSet, Target};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../bpf/probes.o");

/// Ends before starts, so that no request is seen to begin while its end would be missed.
const URING_HOOKS: &[(&str, &str)] = &[
    ("on_uring_overflow", "io_uring_cqe_overflow"),
    ("on_uring_refused", "io_uring_req_failed"),
    ("on_uring_hand_off", "io_uring_queue_async_work"),
    ("on_uring_sleep", "io_uring_cqring_wait"),
    ("on_uring_create", "io_uring_create"),
];

/// The loaded probes. Dropping this detaches them, and so does the death of the process.
pub struct Probes {
    pub ebpf: Ebpf,
    pub attached: Vec<&'static str>,
    pub skips: Skips,
    /// Why function probes are not in use, if they were wanted.
    pub functions_refused: Option<String>,
    pub has_uring: bool,
}

impl Probes {
    pub fn attach(options: &Options) -> Result<(Self, Rings), Error> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::Architecture);
        }
        let cpus = aya::util::nr_cpus().map_err(|(_, cause)| cause);
        let config = configure(options, *cpus.as_ref().unwrap_or(&1))?;
        let btf = Btf::from_sys_fs().map_err(|_| Error::NoBtf)?;
        let cpus = cpus.map_err(Error::while_trying_to("count the CPUs"))?;
        check_privilege()?;
        let mut ebpf = EbpfLoader::new()
            .btf(Some(&btf))
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("config", &config, true)
            .map_max_entries("events", (cpus as u32) << config.ring_shift)
            .map_max_entries("cursors", cpus as u32)
            .load(OBJECT)
            .map_err(|error| refusal("its maps", &error))?;
        let rings = Rings::map(&mut ebpf, cpus, config.ring_shift)?;
        let mut probes = Self {
            ebpf,
            attached: Vec::new(),
            skips: Skips::default(),
            functions_refused: None,
            has_uring: false,
        };
        probes.attach_hooks(options.probes, &btf)?;
        Ok((probes, rings))
    }

    fn attach_hooks(&mut self, set: ProbeSet, btf: &Btf) -> Result<(), Error> {
        self.require("on_new_task", "task_newtask", btf)?;
        self.require("on_rename", "task_rename", btf)?;
        self.require("on_exit", "sched_process_exit", btf)?;
        self.require("on_syscall_return", "sys_exit", btf)?;

        let (mut aio_covered, mut uring_covered) = (false, false);
        if set == ProbeSet::Auto {
            let aio = self.hook("on_aio_complete", "aio_complete", true, btf);
            let aio =
                aio.or_else(|_| self.hook("on_aio_complete_rw", "aio_complete_rw", true, btf));
            aio_covered = aio.is_ok();
            uring_covered = self.hook("on_uring_complete_rw", "io_complete_rw", true, btf).is_ok();
            self.functions_refused = aio.err().map(|error| describe(&error));
        }
        if !(aio_covered && uring_covered) {
            // Missing before Linux 6.5, and where iomap is not built.
            let _ = self.hook("on_direct_io_done", "iomap_dio_complete", true, btf);
        }

        let name = "io_uring_complete";
        let completion = self.hook("on_uring_cqe", name, false, btf);
        match completion.or_else(|_| self.hook("on_uring_cqe_fields", name, false, btf)) {
            Err(ProgramError::Btf(_)) => {}
            other => {
                other.map_err(|error| refusal(name, &error))?;
                self.has_uring = true;
            }
        }
        if self.has_uring {
            for (program, name) in URING_HOOKS {
                self.require(program, name, btf)?;
            }
        }
        self.require("on_syscall", "sys_enter", btf)?;
        if self.has_uring {
            match self.hook("on_uring_submit", "io_uring_submit_req", false, btf) {
                Err(ProgramError::Btf(_)) => {
                    self.require("on_uring_submit", "io_uring_submit_sqe", btf)?
                }
                other => other.map_err(|error| refusal("io_uring_submit_req", &error))?,
            }
        }
        Ok(())
    }

    fn require(
        &mut self,
        program: &'static str,
        name: &'static str,
        btf: &Btf,
    ) -> Result<(), Error> {
        self.hook(program, name, false, btf).map_err(|error| refusal(name, &error))
    }

    fn hook(
        &mut self,
        program: &'static str,
        name: &'static str,
        has_twin: bool,
        btf: &Btf,
    ) -> Result<(), ProgramError> {
        let twin = format!("{program}_twin");
        let programs = if has_twin {
            vec![(program, Some(0)), (&twin, Some(1))]
        } else {
            vec![(program, None)]
        };
        for (program, twin) in programs {
            let loaded = self.ebpf.program_mut(program).ok_or(ProgramError::NotLoaded)?;
            match loaded {
                Program::BtfTracePoint(probe) => {
                    probe.load(name, btf).and_then(|()| probe.attach()).map(drop)
                }
                Program::FEntry(probe) => {
                    probe.load(name, btf).and_then(|()| probe.attach()).map(drop)
                }
                _ => Err(ProgramError::UnexpectedProgramType),
            }?;
            self.skips.watch(loaded.fd()?.as_fd(), twin);
        }
        self.attached.push(name);
        Ok(())
    }

    /// Whether the kernel's own completion of every native AIO request can be seen.
    pub fn sees_kernel_completion(&self) -> bool {
        self.attached.contains(&"aio_complete")
    }
}

fn configure(options: &Options, cpus: usize) -> Result<Config, Error> {
    let (target, target_id) = match &options.target {
        Target::Children => (0, rustix::thread::gettid().as_raw_nonzero().get() as u64),
        Target::Process(pid) => (1, process_of(*pid).ok_or(Error::NoProcess(*pid))?),
        Target::Cgroup(path) => {
            let is_cgroup = rustix::fs::statfs(path)
                .is_ok_and(|filesystem| filesystem.f_type == libc::CGROUP2_SUPER_MAGIC);
            let folder = fs::metadata(path).ok().filter(|folder| is_cgroup && folder.is_dir());
            (2, folder.ok_or_else(|| Error::NotCgroup(path.clone()))?.ino())
        }
        Target::All => (3, 0),
    };
    let namespace = fs::metadata("/proc/self/ns/pid");
    let default_bytes = ((80 << 20) / cpus as u64).clamp(640 << 10, 10 << 20);
    let slots = options.buffer_bytes.unwrap_or(default_bytes) / size_of::<RawEvent>() as u64;
    Ok(Config {
        target_id,
        pid_namespace: namespace.map_err(Error::while_trying_to("read /proc/self/ns/pid"))?.ino(),
        target,
        own_pid: std::process::id(),
        ring_shift: slots.clamp(1 << 6, (1 << 25) / cpus as u64).ilog2(),
        async_only: options.async_only.into(),
    })
}

/// The process that a process or thread id belongs to.
fn process_of(id: u32) -> Option<u64> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()
}

fn check_privilege() -> Result<(), Error> {
    let held =
        rustix::thread::capabilities(None).map_err(Error::while_trying_to("read capabilities"))?;
    let enough = held.effective.contains(CapabilitySet::SYS_ADMIN)
        || held.effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    if enough { Ok(()) } else { Err(Error::NoPrivilege) }
}

fn system_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a io::Error> {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

fn refusal(hook: &'static str, error: &(dyn std::error::Error + 'static)) -> Error {
    match system_cause(error).and_then(io::Error::raw_os_error) {
        Some(libc::EPERM) => Error::NoPrivilege,
        _ => Error::Probe { hook, cause: describe(error) },
    }
}

/// One line on why a probe failed. Of a verifier's log, the end says it.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let text = error.to_string();
    let mut ending: Vec<_> = text.lines().skip(1).collect();
    ending.drain(..ending.len().saturating_sub(4));
    match system_cause(error) {
        Some(cause) if ending.is_empty() || cause.raw_os_error() == Some(libc::EPERM) => {
            cause.to_string()
        }
        Some(cause) => format!("{cause}: {}", ending.join(" / ")),
        None => text,
    }
}
