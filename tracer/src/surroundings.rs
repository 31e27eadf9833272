//! Samples what goes on about the requests: the disks' load, the kernel's own counts, and stolen time.

use iotape_traces::{
    CpuSample, Disk, DiskMeter, Event, Host, IoCounts, NoteKind, Result, Sink, Unseen,
};

use crate::containers::Containers;
use crate::io_limits::IoLimits;
use crate::kernel::{Probes, opcodes};
use crate::pairing::Pairing;
use crate::transport::wire::{OPCODE_UNKNOWN, Source, URING_OPCODES};

pub struct Surroundings {
    meter: DiskMeter,
    /// The devices that recorded files have been on.
    devices: Vec<(u32, u32)>,
    /// The disks beneath those.
    disks: Vec<(u32, u32)>,
    /// If reasons are recorded.
    limits: Option<IoLimits>,
    containers: Containers,
    /// The bytes read and written at the last sample, if there has been one.
    counted: Option<[u64; 2]>,
    /// The likeliest cause of unseen I/O that shows no other.
    usual_cause: &'static str,
    records_uring: bool,
    steal_at_start: u64,
    steal_ns: u64,
    /// Of io_uring's requests that are not file I/O, as last reported.
    opcode_counts: [u64; URING_OPCODES],
}

impl Surroundings {
    pub fn start(now_ns: u64, probes: &Probes, async_only: bool) -> Self {
        let mut meter = DiskMeter::start(now_ns);
        for disk in &probes.watch.disks {
            meter.watch(disk.numbers[0], vec![disk.clone()]);
        }
        let usual_cause = match (async_only, probes.hooks.capabilities.page_faults) {
            (true, _) => "synchronous calls and mapped files, which were left out on request",
            (false, false) => "mapped files, whose probes were refused",
            (false, true) => "calls that are not recorded, such as an ioctl or a change to folders",
        };
        Self {
            meter,
            devices: Vec::new(),
            disks: Vec::new(),
            limits: probes.hooks.capabilities.reasons.then(IoLimits::default),
            containers: Containers::default(),
            counted: None,
            usual_cause,
            records_uring: probes.hooks.capabilities.io_uring,
            steal_at_start: Host::steal_ns(),
            steal_ns: 0,
            opcode_counts: [0; URING_OPCODES],
        }
    }

    pub fn devices(&self) -> &[(u32, u32)] {
        &self.devices
    }

    pub fn follow(&mut self, pid: u32) {
        if let Some(limits) = &mut self.limits {
            limits.follow(pid);
        }
    }

    pub fn sample(
        &mut self,
        now_ns: u64,
        probes: &Probes,
        pairing: &mut Pairing,
        sink: &mut impl Sink,
    ) -> Result<()> {
        for device in pairing.take_new_devices() {
            if !self.devices.contains(&device) {
                self.devices.push(device);
                let disks = Disk::under(device);
                self.disks.extend(disks.iter().filter_map(|disk| disk.numbers.first()));
                self.meter.watch(device, disks);
            }
        }
        let [earlier, mut latest] = self.meter.sample(now_ns);
        probes.tallies.complete(&mut latest, &probes.watch.disks);
        for neighbour in &mut latest.neighbours {
            neighbour.container = neighbour.pid.and_then(|pid| self.containers.of(pid));
        }
        if probes.hooks.capabilities.wake_ups {
            latest.counts = self.counts(probes.rings.counted(), pairing);
        }
        if let Some(limits) = &mut self.limits {
            latest.limits = limits.sample(now_ns, &self.disks);
        }
        for sample in [earlier, latest].into_iter().filter(|sample| !sample.is_empty()) {
            sink.event(Event::Load(sample))?;
        }
        self.sample_steal(now_ns, sink)?;
        self.note_other_opcodes(probes, sink)
    }

    fn sample_steal(&mut self, now_ns: u64, sink: &mut impl Sink) -> Result<()> {
        let steal_ns = Host::steal_ns().saturating_sub(self.steal_at_start);
        if std::mem::replace(&mut self.steal_ns, steal_ns) == steal_ns {
            return Ok(());
        }
        let mut sample = CpuSample::default();
        sample.time_ns = now_ns;
        sample.steal_ns = steal_ns;
        sink.event(Event::Cpu(sample))
    }

    fn note_other_opcodes(&mut self, probes: &Probes, sink: &mut impl Sink) -> Result<()> {
        for (opcode, reported) in self.opcode_counts.iter_mut().enumerate() {
            let total = probes.rings.other_opcode_count(opcode);
            if total <= *reported {
                continue;
            }
            let kind = match opcode {
                OPCODE_UNKNOWN => NoteKind::UringUnseen,
                _ => NoteKind::OtherOpcode { opcode: opcodes::name(opcode) },
            };
            if let Some(note) = kind.times(total - std::mem::replace(reported, total)) {
                sink.event(Event::Note(note))?;
            }
        }
        Ok(())
    }

    /// `None` if nothing has changed since an earlier sample.
    fn counts(&mut self, now: [u64; 2], pairing: &mut Pairing) -> Option<IoCounts> {
        let before = self.counted.replace(now);
        let mut counts = IoCounts::default();
        counts.bytes_read = now[0] - before.unwrap_or_default()[0];
        counts.bytes_written = now[1] - before.unwrap_or_default()[1];
        for total in pairing.counts().take_unseen() {
            let Some(cause) = self.cause(total.source) else {
                counts.bytes_of_programs += total.read;
                continue;
            };
            let mut unseen = Unseen::default();
            unseen.cause = cause.into();
            unseen.bytes_read = total.read;
            unseen.bytes_written = total.written;
            counts.unseen.push(unseen);
        }
        (before.is_none() || counts != IoCounts::default()).then_some(counts)
    }

    /// `None` for programs and libraries, which are left out on purpose.
    fn cause(&self, source: Source) -> Option<&'static str> {
        Some(match source {
            Source::FROM_PROGRAM => return None,
            Source::FROM_RECORDED | Source::FROM_ELSEWHERE => self.usual_cause,
            Source::FROM_COMPAT => "the system calls of a 32-bit program",
            Source::FROM_POPULATING => {
                "mappings that were filled at once, by MAP_POPULATE, madvise or mlock"
            }
            Source::FROM_LOOKUPS => "looking up names and reading folders",
            Source::FROM_SWAP => "pages coming back from swap",
            Source::FROM_URING if self.records_uring => "splices made through io_uring",
            Source::FROM_URING => "io_uring, which cannot be recorded on this kernel",
        })
    }
}
