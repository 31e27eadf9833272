use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use iotape_traces::{CpuSample, Event, Gap, Header, Host, Note, Origin, Sink};

use crate::assemble::Assembler;
use crate::clock::{self, kernel_now};
use crate::merge::Merge;
use crate::probes::{Probes, describe};
use crate::rings::Rings;
use crate::uprobes::Uprobes;
use crate::wire::URING_OPCODES;
use crate::{Error, Options, Status, Target, opcodes};

/// How long events wait before they are put in order. A CPU may be held up between reading the
/// clock and sending its event, by an interrupt or by a hypervisor.
const SETTLE_NS: u64 = 30_000_000;
const HOUSEKEEPING_NS: u64 = 100_000_000;
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// Attached probes, and the state that turns their events into a trace.
///
/// Call [`poll`](Self::poll) in a loop and then [`finish`](Self::finish), or let
/// [`spawn`](Self::spawn) do both on a thread. Dropping it detaches every probe.
pub struct Tracer {
    uprobes: Option<Uprobes>,
    probes: Probes,
    rings: Rings,
    merge: Merge,
    assembler: Assembler,
    header: Header,
    /// Stretches in which events were lost, oldest first, that the merge has yet to reach.
    blind: VecDeque<(u64, u64)>,
    gaps: Vec<Gap>,
    drained_at: u64,
    horizon: u64,
    housekept_at: u64,
    pause: Duration,
    oldest_submit: Option<u64>,
    steal_at_start: u64,
    steal_ns: u64,
    opcode_counts: [u64; URING_OPCODES],
    devices: Vec<(u32, u32)>,
}

impl Tracer {
    /// Loads and attaches the probes. Events are buffered from this moment.
    pub fn attach(options: &Options) -> Result<Self, Error> {
        let mut header = Header::here(Origin::Recording);
        let origin = kernel_now();
        header.started_monotonic_ns = Some(clock::as_monotonic(origin));
        let (probes, rings) = Probes::attach(options)?;
        header.host.libc = libc_version();
        header.probes = probes.attached.iter().map(|&hook| hook.into()).collect();
        if !probes.has_uring {
            header.notes.push(Note::new("this kernel has no io_uring tracepoints"));
        }
        if options.async_only {
            header.notes.push(Note::new("synchronous calls were left out on request"));
        }
        let mut tracer = Self {
            uprobes: options.posix.then(Uprobes::default),
            merge: Merge::new(rings.cpus()),
            assembler: Assembler::new(origin, options.async_only),
            probes,
            rings,
            header,
            blind: VecDeque::new(),
            gaps: Vec::new(),
            drained_at: origin,
            horizon: origin,
            housekept_at: origin,
            pause: Duration::ZERO,
            oldest_submit: None,
            steal_at_start: Host::steal_ns(),
            steal_ns: 0,
            opcode_counts: [0; URING_OPCODES],
            devices: Vec::new(),
        };
        let covered = tracer.with_uprobes(|uprobes, ebpf| match options.target {
            Target::Process(pid) => uprobes.cover_process(ebpf, pid),
            _ => uprobes.cover_system(ebpf).map(|()| true),
        });
        tracer.header.notes.extend(covered.err());
        if tracer.uprobes.as_ref().is_some_and(Uprobes::any_attached) {
            tracer.header.probes.push("uprobes".into());
        }
        // The buffers have been filling since the first hook went in.
        tracer.drain();
        Ok(tracer)
    }

    /// Probes the POSIX AIO of a static program before it is started. Otherwise that happens
    /// a moment after its first I/O.
    pub fn expect_program(&mut self, path: &Path) {
        let covered = self.with_uprobes(|uprobes, ebpf| uprobes.cover(ebpf, path));
        self.header.notes.extend(covered.err());
    }

    /// The header for a trace of these events.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Why function probes were refused, if they were asked for and were.
    pub fn function_probes_refused(&self) -> Option<&str> {
        self.probes.functions_refused.as_deref()
    }

    /// The major and minor number of each device that recorded files have been on.
    pub fn devices(&self) -> &[(u32, u32)] {
        &self.devices
    }

    /// Sleeps for up to 10 ms, less when the buffers fill quickly, and gives `sink` what is new.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        std::thread::sleep(self.pause);
        self.step(false, sink)
    }

    /// Gives `sink` everything up to this moment, and detaches.
    pub fn finish(mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        let status = self.step(true, sink)?;
        self.assembler.finish(self.probes.sees_kernel_completion(), sink)?;
        Ok(status)
    }

    fn step(&mut self, last: bool, sink: &mut impl Sink) -> Result<Status, Error> {
        self.assembler.own_tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let (now, origin) = (kernel_now(), self.assembler.origin);
        let whole_until = self.drain();
        self.horizon = self.horizon.max(whole_until.min(if last { now } else { now - SETTLE_NS }));
        for gap in self.gaps.drain(..) {
            sink.event(self.assembler.meter.lost(gap))?;
        }
        while let Some((start, end)) = self.blind.pop_front_if(|(start, _)| *start <= self.horizon)
        {
            self.merge
                .release(start.saturating_sub(1), |event| self.assembler.take(event, sink))?;
            self.assembler.go_blind(end, sink)?;
        }
        self.merge.release(self.horizon, |event| self.assembler.take(event, sink))?;
        if last || now >= self.housekept_at + HOUSEKEEPING_NS {
            self.housekept_at = now;
            self.housekeep(sink)?;
        }
        self.cover_new_processes(sink)?;
        sink.advance(self.horizon - origin)?;
        // Found at the last housekeeping, so its age is true only of that moment.
        Ok(self.assembler.meter.read(self.horizon - origin, self.oldest_submit.take()))
    }

    /// Empties the rings, and returns the time up to which nothing more can be in them.
    fn drain(&mut self) -> u64 {
        let (since, origin) = (self.drained_at, self.assembler.origin);
        let (mut whole_until, mut fullest, mut losses) = (u64::MAX, 0.0_f64, Vec::new());
        let started = kernel_now();
        for cpu in 0..self.rings.cpus() {
            let (merge, files) = (&mut self.merge, &mut self.assembler.files);
            let drained = self.rings.drain(cpu, |event| {
                if !files.absorb(event) {
                    merge.push(cpu, event);
                }
            });
            if drained.blocked {
                whole_until = whole_until.min(merge.latest(cpu).unwrap_or(self.horizon));
            }
            fullest = fullest.max(drained.fill);
            let start = drained.first_lost_time.unwrap_or(since);
            losses.extend((drained.lost > 0).then_some((
                start,
                drained.lost,
                "the event buffer was full",
                true,
            )));
        }
        let missed = self.probes.skips.newly_missed(self.rings.handled_by_twins());
        for (events, confuses_pairing) in
            missed.into_iter().zip([true, false]).filter(|(events, _)| *events > 0)
        {
            losses.push((since, events, "the kernel skipped a probe", confuses_pairing));
        }
        let end = kernel_now();
        losses.sort_unstable();
        for (start, events, cause, confuses_pairing) in losses {
            let gap = Gap::new(start.saturating_sub(origin), end - origin, events, cause);
            self.gaps.push(gap);
            self.blind.extend(confuses_pairing.then_some((start, end)));
        }
        self.drained_at = started;
        // Aims to come back when the fullest ring is an eighth full.
        let filled_in = Duration::from_nanos(started - since);
        self.pause = filled_in.div_f64((8.0 * fullest).max(1e-3)).min(LONGEST_PAUSE);
        whole_until
    }

    fn housekeep(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        self.oldest_submit = self.assembler.oldest_in_flight(self.probes.sees_kernel_completion());
        for device in self.assembler.files.new_devices.drain(..) {
            if !self.devices.contains(&device) {
                self.devices.push(device);
            }
        }
        let steal_ns = Host::steal_ns().saturating_sub(self.steal_at_start);
        if std::mem::replace(&mut self.steal_ns, steal_ns) != steal_ns {
            let mut sample = CpuSample::default();
            (sample.time_ns, sample.steal_ns) =
                (self.housekept_at - self.assembler.origin, steal_ns);
            sink.event(Event::Cpu(sample))?;
        }
        let mut note = |text: &str, count: u64| match count {
            0 => Ok(()),
            _ => sink.event(Event::Note(Note::counted(text, count))),
        };
        for (opcode, reported) in self.opcode_counts.iter_mut().enumerate() {
            let total = self.rings.other_opcode_count(opcode);
            if total > *reported {
                let text =
                    format!("io_uring {} requests that are not file I/O", opcodes::name(opcode));
                note(&text, total - std::mem::replace(reported, total))?;
            }
        }
        let odd = std::mem::take(&mut self.assembler.oddities);
        note(
            "io_uring submissions that the kernel refused, which are not requests",
            odd.refused_sqes,
        )?;
        note(
            "iocbs in flight twice with the same data, whose ends cannot be told apart",
            odd.shared_keys,
        )?;
        note(
            "submit times moved later, as their CPU was held up for over 30 ms",
            odd.delayed_submits,
        )?;
        Ok(note("32-bit threads, whose system calls are not recorded", odd.compat_threads)?)
    }

    fn cover_new_processes(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        for pid in std::mem::take(&mut self.assembler.new_processes) {
            match self.with_uprobes(|uprobes, ebpf| uprobes.cover_process(ebpf, pid)) {
                Ok(false) => {}
                Ok(true) => {
                    let text = "C libraries found late, whose first POSIX AIO may appear as synchronous calls";
                    sink.event(Event::Note(Note::counted(text, 1)))?;
                }
                Err(note) => sink.event(Event::Note(note))?,
            }
        }
        Ok(())
    }

    /// Runs `cover`, and gives up on uprobes, with a note, if the kernel refuses them.
    fn with_uprobes(
        &mut self,
        cover: impl FnOnce(&mut Uprobes, &mut aya::Ebpf) -> Result<bool, aya::programs::ProgramError>,
    ) -> Result<bool, Note> {
        let Some(uprobes) = &mut self.uprobes else { return Ok(false) };
        let covered = cover(uprobes, &mut self.probes.ebpf);
        if covered.is_err() && !uprobes.any_attached() {
            self.uprobes = None;
        }
        covered.map_err(|error| {
            let cause = describe(&error);
            Note::new(format!("POSIX AIO appears as synchronous calls: uprobes need CAP_SYS_ADMIN and CONFIG_UPROBE_EVENTS ({cause})"))
        })
    }
}

fn libc_version() -> Option<String> {
    // SAFETY: glibc returns a pointer to a static string that ends in a zero.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    Some(format!("glibc {}", version.to_str().ok()?))
}
