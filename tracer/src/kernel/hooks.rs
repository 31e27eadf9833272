//! Attaches whichever hooks this kernel has.

use std::os::fd::AsFd;

use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf};
use iotape_traces::NoteKind;

use super::calls;
use super::capabilities::Capabilities;
use super::dialect::Dialect;
use super::fault_events::{self, FaultEvents};
use super::skips::Skips;
use super::watch::Watch;
use crate::error::{Error, describe, refusal};
use crate::options::{Options, ProbeSet};

/// A program, and its tracepoint's system and name.
type Tracepoint = (&'static str, &'static str, &'static str);

const TASKS: &[Tracepoint] = &[
    ("on_new_task", "task", "task_newtask"),
    ("on_rename", "task", "task_rename"),
    ("on_exit", "sched", "sched_process_exit"),
];
const CALLS: &[Tracepoint] = &[
    ("on_syscall_return", "raw_syscalls", "sys_exit"),
    ("on_syscall", "raw_syscalls", "sys_enter"),
];
const URING_SINCE_LINUX_6: &[Tracepoint] = &[
    ("on_uring_overflow", "io_uring", "io_uring_cqe_overflow"),
    ("on_uring_refused", "io_uring", "io_uring_req_failed"),
];
const URING: &[Tracepoint] = &[
    ("on_uring_hand_off", "io_uring", "io_uring_queue_async_work"),
    ("on_uring_sleep", "io_uring", "io_uring_cqring_wait"),
    ("on_uring_create", "io_uring", "io_uring_create"),
];
/// These run with preemption off on every kernel, and so never go through perf.
const WAKE_UPS: &[Tracepoint] = &[
    ("on_timer_end", "timer", "hrtimer_expire_exit"),
    ("on_timer", "timer", "hrtimer_expire_entry"),
    ("on_switch", "sched", "sched_switch"),
    ("on_waking", "sched", "sched_waking"),
];
const DELAYS: &[Tracepoint] =
    &[("on_waking_alone", "sched", "sched_waking"), ("on_switch_alone", "sched", "sched_switch")];
const RECLAIM: &[Tracepoint] = &[
    ("on_reclaim_end", "vmscan", "mm_vmscan_direct_reclaim_end"),
    ("on_reclaim", "vmscan", "mm_vmscan_direct_reclaim_begin"),
    ("on_reclaim_end", "vmscan", "mm_vmscan_memcg_reclaim_end"),
    ("on_reclaim", "vmscan", "mm_vmscan_memcg_reclaim_begin"),
];
/// It runs in interrupts, and through perf would be skipped whenever one cut into any other probe.
const ARRIVALS: Tracepoint = ("on_data_ready", "sock", "sk_data_ready");
const SOCKETS: &[Tracepoint] = &[
    ("on_socket_sent", "sock", "sock_send_length"),
    ("on_socket_read", "sock", "sock_recv_length"),
];
const FILLS: Tracepoint = ("on_cached", "filemap", "mm_filemap_add_to_page_cache");
const HOTPLUG: Tracepoint = ("on_hotplug", "cpuhp", "cpuhp_exit");
const LEASES: Tracepoint = ("on_lease", "filelock", "generic_add_lease");
/// perf's records of these have no bio, so they are always taken directly.
const BLOCK: &[Tracepoint] = &[
    ("on_served", "block", "block_rq_complete"),
    ("on_issued", "block", "block_rq_issue"),
    ("on_bio_split", "block", "block_split"),
];
const STACKING: &[Tracepoint] = &[
    ("on_bio_ended", "block", "block_bio_complete"),
    ("on_bio_remapped", "block", "block_bio_remap"),
];
const DIRECT_STEPS: Tracepoint = ("on_iomap_step", "iomap", "iomap_iter");
const QUEUING: Tracepoint = ("on_bio_queued", "block", "block_bio_queue");
/// Where file systems begin a transfer, with the file locked.
const TRANSFERS: &[Tracepoint] = &[
    ("on_transfer", "ext4", "ext4_da_write_begin"),
    ("on_transfer", "ext4", "ext4_write_begin"),
    ("on_transfer", "xfs", "xfs_file_buffered_write"),
    ("on_transfer", "iomap", "iomap_dio_rw_begin"),
];

/// What was attached.
#[derive(Default)]
pub struct Hooks {
    /// For the trace's header.
    pub names: Vec<&'static str>,
    pub capabilities: Capabilities,
    pub skips: Skips,
    call_links: calls::Links,
    socket_links: calls::Links,
    /// A skip of these loses a read or a send, and no request.
    pub socket_skips: Skips,
    pub faults: Option<FaultEvents>,
    /// A skip of these casts doubt on the ties of bios, and loses no request.
    pub block_skips: Skips,
    /// What was wanted, and is not there.
    pub absent: Vec<NoteKind>,
}

pub struct Attacher<'a> {
    pub ebpf: &'a mut Ebpf,
    pub btf: &'a Btf,
    pub dialect: Dialect,
    /// Whether a task can be preempted inside a function probe.
    pub is_preemptible: bool,
    /// Whether to use the programs of `bpf/perf.h`.
    pub through_perf: bool,
    pub hooks: Hooks,
}

impl Attacher<'_> {
    pub fn attach_all(mut self, options: &Options, watch: &Watch) -> Result<Hooks, Error> {
        for &tracepoint in TASKS {
            self.require(tracepoint)?;
        }
        // A call's clock must start before its request's.
        if options.stacks {
            self.stacks();
        }
        // This takes longest, and the block layer's probes add up loads from the moment that they are in.
        self.system_calls(options)?;
        self.completions(options.probes);
        if options.predicts {
            self.for_prediction();
        }
        if options.reasons {
            self.delays();
        }
        let Capabilities { wake_ups, page_cache, .. } = self.hooks.capabilities;
        if wake_ups {
            match self.sockets(options.probes) {
                Ok(()) => self.hooks.capabilities.queries = true,
                Err(cause) => self.hooks.absent.push(NoteKind::QueriesRefused { cause }),
            }
        }
        if wake_ups && page_cache && !options.async_only {
            match self.faults() {
                Ok(events) => self.hooks.faults = Some(events),
                Err(error) => {
                    let cause = fault_events::explain(&error);
                    self.hooks.absent.push(NoteKind::FaultsRefused { cause });
                }
            }
        }
        if !watch.disks.is_empty() {
            self.block_layer(watch);
        }
        for &tracepoint in TRANSFERS {
            // Without one, offsets that race on that file system are inferred, and flagged so.
            let _ = self.tracepoint(tracepoint);
        }
        self.uring()?;
        Ok(self.hooks)
    }

    fn uring(&mut self) -> Result<(), Error> {
        if !self.has("io_uring_complete") {
            self.hooks.absent.push(NoteKind::NoUring);
            return Ok(());
        }
        let submit = self.either("io_uring_submit_req", "io_uring_submit_sqe");
        let named_before = self.hooks.names.len();
        match self.uring_but_for(submit) {
            Ok(()) => {
                self.require(("on_uring_submit", "io_uring", submit))?;
                self.hooks.capabilities.io_uring = true;
            }
            Err(Error::Probe { hook, cause }) if !self.through_perf => {
                self.attach("on_uring_unseen", "", submit)
                    .map_err(|error| refusal(submit, &error))?;
                self.hooks.names.truncate(named_before);
                let cause = format!("{hook}: {cause}");
                self.hooks.absent.push(NoteKind::UringRefused { cause });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn system_calls(&mut self, options: &Options) -> Result<(), Error> {
        let links = if options.probes != ProbeSet::Auto {
            Err("tracepoints were asked for".into())
        } else if self.is_preemptible {
            Err("this kernel may preempt a function probe, and would then skip it".into())
        } else if !calls::can_be_probed(self.btf) {
            Err("this kernel's fexit probes are unsafe on calls that sleep".into())
        } else {
            calls::attach(self.ebpf, self.btf, options, &mut self.hooks.skips)
                .map_err(|error| format!("fentry was refused: {}", describe(&error)))
        };
        match links {
            Ok(links) => {
                self.hooks.call_links = links;
                self.hooks.names.push("syscall_functions");
            }
            Err(cause) => {
                self.hooks.capabilities.every_call_probed = Some(cause);
                CALLS.iter().try_for_each(|&tracepoint| self.require(tracepoint))?;
            }
        }
        Ok(())
    }

    /// Attaches all of io_uring's hooks but `submit`, whose program is only shown to the verifier.
    fn uring_but_for(&mut self, submit: &'static str) -> Result<(), Error> {
        if let Some(Program::BtfTracePoint(probe)) = self.ebpf.program_mut("on_uring_submit")
            && !self.through_perf
        {
            probe.load(submit, self.btf).map_err(|error| refusal(submit, &error))?;
        }
        let cqe = self.require(("on_uring_cqe", "io_uring", "io_uring_complete"));
        if self.dialect == Dialect::Basic {
            cqe?;
        } else {
            cqe.or_else(|_| {
                self.require(("on_uring_cqe_fields", "io_uring", "io_uring_complete"))
            })?;
            URING_SINCE_LINUX_6.iter().try_for_each(|&tracepoint| self.require(tracepoint))?;
        }
        URING.iter().try_for_each(|&tracepoint| self.require(tracepoint))
    }

    /// A recording is of use without these, and says that it lacks them.
    fn for_prediction(&mut self) {
        let wake_ups = WAKE_UPS.iter().try_for_each(|&tracepoint| self.directly(tracepoint));
        let fills = self.tracepoint(FILLS);
        self.hooks.capabilities.leases = !self.has(LEASES.2) || self.directly(LEASES).is_ok();
        self.hooks.capabilities.wake_ups = wake_ups.is_ok();
        self.hooks.capabilities.page_cache = fills.is_ok();
        if let Err(error) = wake_ups.and(fills) {
            self.hooks.absent.push(NoteKind::PredictionRefused { cause: describe(&error) });
        }
    }

    /// The probes of wake-ups see them too, and are then in already.
    fn delays(&mut self) {
        match DELAYS.iter().try_for_each(|&tracepoint| self.directly(tracepoint)) {
            Ok(()) => self.hooks.capabilities.reasons = true,
            Err(error) => {
                let cause = format!("this kernel refused their probe ({})", describe(&error));
                return self.hooks.absent.push(NoteKind::ReasonsRefused { cause });
            }
        }
        // A kernel may have no memory cgroups. Without these, reclaim shows only where it sleeps.
        let _ = RECLAIM.iter().try_for_each(|&tracepoint| self.directly(tracepoint));
    }

    fn stacks(&mut self) {
        let attached = self.attach("on_call_stack", "", "sys_exit");
        match attached.and_then(|()| self.attach("on_call_timed", "", "sys_enter")) {
            Ok(()) => self.hooks.capabilities.stacks = true,
            Err(error) => {
                self.hooks.absent.push(NoteKind::StacksRefused { cause: describe(&error) })
            }
        }
    }

    fn sockets(&mut self, set: ProbeSet) -> Result<(), String> {
        if self.has(ARRIVALS.2) && SOCKETS.iter().all(|tracepoint| self.has(tracepoint.2)) {
            self.directly(ARRIVALS).map_err(|error| describe(&error))?;
            for &tracepoint in SOCKETS {
                let program = self.tracepoint(tracepoint).map_err(|error| describe(&error))?;
                if let Some(Ok(program)) = self.ebpf.program(&program).map(Program::fd) {
                    self.hooks
                        .socket_skips
                        .watch(program.as_fd())
                        .map_err(|error| describe(&error))?;
                }
            }
            return Ok(());
        }
        if set != ProbeSet::Auto || !calls::can_be_probed(self.btf) {
            return Err("before Linux 6.3 they need function probes".into());
        }
        self.hooks.socket_links =
            calls::attach_to_sockets(self.ebpf, self.btf, &mut self.hooks.socket_skips)
                .map_err(|error| format!("fentry was refused: {}", describe(&error)))?;
        self.hooks.names.push("socket_functions");
        Ok(())
    }

    fn directly(&mut self, (program, system, name): Tracepoint) -> Result<(), ProgramError> {
        if !self.hooks.names.contains(&name) {
            self.attach(program, system, name)?;
            self.hooks.names.push(name);
        }
        Ok(())
    }

    fn faults(&mut self) -> Result<FaultEvents, ProgramError> {
        self.directly(self.dirtying())?;
        if self.has(HOTPLUG.2) {
            self.directly(HOTPLUG)?;
        }
        let events = FaultEvents::attach(self.ebpf)?;
        self.hooks.names.push("page_faults");
        self.hooks.capabilities.page_faults = true;
        Ok(events)
    }

    /// Whatever is refused is noted. No bio is marked unless its end would be seen.
    fn block_layer(&mut self, watch: &Watch) {
        let passes_on = watch.has_stacked() || watch.multipath_places() != 0;
        let stacking = if passes_on { STACKING } else { &[] };
        self.hooks.capabilities.block_layer =
            [BLOCK, stacking, &[QUEUING]].concat().into_iter().all(|hook| self.block_hook(hook));
        if self.hooks.capabilities.block_layer {
            self.block_hook(self.dirtying());
            if watch.has_btrfs {
                self.block_hook(DIRECT_STEPS);
            }
        }
    }

    fn block_hook(&mut self, tracepoint: Tracepoint) -> bool {
        let watched = self.directly(tracepoint).and_then(|()| {
            let program = self.ebpf.program(tracepoint.0).ok_or(ProgramError::NotLoaded)?;
            Ok(self.hooks.block_skips.watch(program.fd()?.as_fd())?)
        });
        if let Err(error) = watched {
            self.hooks.absent.push(NoteKind::BlockHookRefused {
                hook: tracepoint.2.into(),
                cause: describe(&error),
            });
            return false;
        }
        true
    }

    fn has(&self, tracepoint: &str) -> bool {
        let kind = aya_obj::btf::BtfKind::Typedef;
        self.btf.id_by_type_name_kind(&format!("btf_trace_{tracepoint}"), kind).is_ok()
    }

    /// The name that this kernel has for a tracepoint.
    fn either(&self, new: &'static str, old: &'static str) -> &'static str {
        if self.has(new) { new } else { old }
    }

    fn dirtying(&self) -> Tracepoint {
        ("on_dirtied", "writeback", self.either("writeback_dirty_folio", "writeback_dirty_page"))
    }

    fn completions(&mut self, set: ProbeSet) {
        if set != ProbeSet::Tracepoints {
            let every = self.function("on_aio_complete", "aio_complete");
            self.hooks.capabilities.aio_completions = every.is_ok();
            let aio = every.or_else(|_| self.function("on_aio_complete_rw", "aio_complete_rw"));
            let uring = self.function("on_uring_complete_rw", "io_complete_rw");
            self.hooks.capabilities.direct_io_completions = aio.is_ok();
            match aio {
                Ok(()) if uring.is_ok() => return,
                Ok(()) => {}
                Err(error) => {
                    self.hooks.capabilities.function_probes_refused = Some(describe(&error));
                }
            }
        }
        // Missing before Linux 6.5, and where iomap is not built.
        self.hooks.capabilities.direct_io_completions |=
            self.twins("on_direct_io_done", "iomap_dio_complete").is_ok();
    }

    fn function(&mut self, program: &str, name: &'static str) -> Result<(), ProgramError> {
        let kprobe = format!("{program}_kprobe");
        // The basic dialect's programs must not be preempted.
        let twins = match (self.dialect, self.is_preemptible) {
            (Dialect::Basic, true) => Err(ProgramError::NotLoaded),
            _ => self.twins(program, name),
        };
        if twins.is_err() {
            self.attach(&kprobe, "", name).map_err(|error| match twins {
                Err(ProgramError::NotLoaded) | Ok(()) => error,
                Err(first) => first,
            })?;
            self.hooks.names.push(name);
        } else if self.is_preemptible {
            // Without kprobes the twins do nearly as well, and a native AIO request that they miss is counted.
            let _ = self.attach(&kprobe, "", name);
        }
        Ok(())
    }

    fn twins(&mut self, program: &str, name: &'static str) -> Result<(), ProgramError> {
        self.attach(program, "", name)?;
        self.attach(&format!("{program}_twin"), "", name)?;
        self.hooks.names.push(name);
        Ok(())
    }

    /// Attaches a tracepoint whose every event pairing needs.
    fn require(&mut self, tracepoint: Tracepoint) -> Result<(), Error> {
        let refused = |error: ProgramError| refusal(tracepoint.2, &error);
        let program = self.tracepoint(tracepoint).map_err(refused)?;
        if let Some(loaded) = self.ebpf.program(&program) {
            let watched = self.hooks.skips.watch(loaded.fd().map_err(refused)?.as_fd());
            watched.map_err(Error::while_trying_to("keep hold of a probe"))?;
        }
        Ok(())
    }

    /// Returns the name of the program that it used.
    fn tracepoint(&mut self, (program, system, name): Tracepoint) -> Result<String, ProgramError> {
        let program = format!("{program}{}", if self.through_perf { "_perf" } else { "" });
        self.attach(&program, system, name)?;
        self.hooks.names.push(name);
        Ok(program)
    }

    fn attach(&mut self, program: &str, system: &str, name: &str) -> Result<(), ProgramError> {
        let program = self.ebpf.program_mut(program).ok_or(ProgramError::NotLoaded)?;
        let is_loaded = program.fd().is_ok();
        match program {
            Program::BtfTracePoint(probe) => {
                if !is_loaded {
                    probe.load(name, self.btf)?;
                }
                probe.attach().map(drop)
            }
            Program::FEntry(probe) => {
                probe.load(name, self.btf).and_then(|()| probe.attach()).map(drop)
            }
            Program::KProbe(probe) => probe.load().and_then(|()| probe.attach(name, 0)).map(drop),
            Program::RawTracePoint(probe) => {
                if !is_loaded {
                    probe.load()?;
                }
                probe.attach(name).map(drop)
            }
            Program::TracePoint(probe) => {
                if !is_loaded {
                    probe.load()?;
                }
                probe.attach(system, name).map(drop)
            }
            _ => Err(ProgramError::UnexpectedProgramType),
        }
    }
}
