//! Loads the BPF object, in the way that this kernel needs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use aya::maps::{HashMap, MapError};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use iotape_traces::NoteKind;
use procfs::FromRead;
use procfs::process::Status;
use rustix::thread::CapabilitySet;

use super::cgroup::Cgroup;
use super::dialect::Dialect;
use super::hooks::{Attacher, Hooks};
use super::watch::Watch;
use super::{open_files, preemption};
use crate::error::{Error, refusal};
use crate::options::{Options, Target};
use crate::transport::rings::{Ring, Rings};
use crate::transport::tallies::{LOADS_A_CPU, Tallies};
use crate::transport::wire::{self, Config, RawEvent};

/// The loaded probes. Dropping this detaches them, and so does the death of the process.
pub struct Probes {
    pub ebpf: Ebpf,
    pub dialect: Dialect,
    pub rings: Arc<Rings>,
    /// Until whoever drains them takes them.
    pub each_ring: Vec<Ring>,
    pub tallies: Tallies,
    pub hooks: Hooks,
    pub watch: Watch,
    pub cgroup: Option<Cgroup>,
}

impl Probes {
    pub fn attach(options: &Options) -> Result<Self, Error> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            return Err(Error::Architecture);
        }
        let cpus = aya::util::nr_cpus().map_err(|(_, cause)| cause);
        let cgroup = Cgroup::of(options)?;
        let watch = Watch::of(&options.devices)?;
        let config = configure(options, &watch, *cpus.as_ref().unwrap_or(&1))?;
        let processes = options.processes().map(process_of).collect::<Result<Vec<_>, _>>()?;
        let (numbers, places) = watch.tables();
        let btf = Btf::from_sys_fs().map_err(|_| Error::NoBtf)?;
        let cpus = cpus.map_err(Error::while_trying_to("count the CPUs"))?;
        check_privilege()?;
        open_files::make_room(cpus)?;
        let dialect = Dialect::of(&btf);
        let _room = dialect.make_room();
        let is_preemptible = preemption::is_possible();
        let load = |through_perf: bool| {
            let mut ebpf = EbpfLoader::new()
                .btf(Some(&btf))
                .verifier_log_level(VerifierLogLevel::DEBUG)
                .override_global(
                    "config",
                    &Config { through_perf: through_perf.into(), ..config },
                    true,
                )
                .override_global("watched_numbers", &numbers, true)
                .override_global("watched_places", &places, true)
                .map_max_entries("target_processes", processes.len().max(1) as u32)
                .map_max_entries("events", (cpus as u32) << config.ring_shift)
                .map_max_entries("cursors", cpus as u32)
                .map_max_entries("loads", (cpus * LOADS_A_CPU) as u32)
                .load(dialect.object())
                .map_err(|error| refusal("its maps", &error))?;
            aim_at(&processes, &mut ebpf).map_err(|error| refusal("its maps", &error))?;
            let (rings, each_ring) = Rings::map(&ebpf, cpus, config.ring_shift)?;
            let tallies = Tallies::map(&ebpf, cpus)?;
            let attacher = Attacher {
                ebpf: &mut ebpf,
                btf: &btf,
                dialect,
                is_preemptible,
                through_perf,
                hooks: Hooks::default(),
            };
            let mut hooks = attacher.attach_all(options, &watch)?;
            // Earlier skips lost nothing.
            hooks.skips.newly_missed();
            // A read's return shows the basic dialect where a task's registers are.
            _ = std::fs::read("/dev/null");
            let watch =
                if hooks.capabilities.block_layer { watch.clone() } else { Watch::default() };
            let cgroup = cgroup.clone().inspect(|cgroup| cgroup.follow(&rings));
            Ok(Self { ebpf, dialect, rings, each_ring, tallies, hooks, watch, cgroup })
        };
        if !is_preemptible || !preemption::reaches_tracepoints(&btf) {
            return load(false);
        }
        let cause = match preemption::with_tracefs(|| load(true)) {
            Ok(Ok(probes)) => return Ok(probes),
            Ok(Err(Error::Probe { hook, cause })) => format!("{hook}: {cause}"),
            Ok(Err(_)) => "perf is not allowed".into(),
            Err(error) => error.to_string(),
        };
        let mut probes = load(false)?;
        probes.hooks.absent.push(NoteKind::PreemptibleProbes { cause });
        Ok(probes)
    }
}

fn configure(options: &Options, watch: &Watch, cpus: usize) -> Result<Config, Error> {
    let (target, spawner) = match &options.target {
        Target::Children => {
            (wire::TARGET_CHILDREN, rustix::thread::gettid().as_raw_nonzero().get() as u64)
        }
        Target::Process(_) => (wire::TARGET_PROCESS, 0),
        Target::Cgroup(_) => (wire::TARGET_CGROUP, 0),
        Target::All => (wire::TARGET_ALL, 0),
    };
    let namespace = |kind: &str| {
        let found = fs::metadata(format!("/proc/self/ns/{kind}"));
        found.map(|found| found.ino()).map_err(Error::while_trying_to("read /proc/self/ns"))
    };
    let default_bytes = ((80 << 20) / cpus as u64).clamp(640 << 10, 10 << 20);
    let slots = options.buffer_bytes.unwrap_or(default_bytes) / size_of::<RawEvent>() as u64;
    Ok(Config {
        spawner,
        pid_namespace: namespace("pid")?,
        mount_namespace: namespace("mnt")?,
        target,
        own_pid: std::process::id(),
        ring_shift: slots.clamp(1 << 6, (1 << 25) / cpus as u64).ilog2(),
        async_only: options.async_only.into(),
        predicts: options.predicts.into(),
        through_perf: 0,
        page_order: (rustix::param::page_size() >> 12).ilog2(),
        watches_stacked: watch.has_stacked().into(),
        multipath_places: watch.multipath_places(),
        reasons: options.reasons.into(),
    })
}

fn aim_at(processes: &[u32], ebpf: &mut Ebpf) -> Result<(), MapError> {
    let Some(map) = ebpf.map_mut("target_processes") else { return Ok(()) };
    let mut targets = HashMap::<_, u32, u8>::try_from(map)?;
    processes.iter().try_for_each(|process| targets.insert(process, 1, 0))
}

/// The process that a process or thread id belongs to.
fn process_of(id: u32) -> Result<u32, Error> {
    let text = fs::read(format!("/proc/{id}/status")).unwrap_or_default();
    // Its name may be any bytes.
    let status = Status::from_read(String::from_utf8_lossy(&text).as_bytes());
    status.map(|status| status.tgid as u32).map_err(|_| Error::NoProcess(id))
}

fn check_privilege() -> Result<(), Error> {
    let held =
        rustix::thread::capabilities(None).map_err(Error::while_trying_to("read capabilities"))?;
    let enough = held.effective.contains(CapabilitySet::SYS_ADMIN)
        || held.effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    if enough { Ok(()) } else { Err(Error::NoPrivilege) }
}
