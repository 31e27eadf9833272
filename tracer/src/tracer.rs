use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use iotape_traces::{Event, Gap, Header, Note, NoteKind, Origin, Sink};

use crate::clock::{self, kernel_now};
use crate::containers::Containers;
use crate::error::{Error, describe};
use crate::extents::Surveyor;
use crate::folders;
use crate::kernel::{Calibration, Capabilities, Dialect, ProbeCost, Probes, Uprobes};
use crate::options::{Options, Target};
use crate::pairing::{Pairing, Setup};
use crate::stacks::Stacks;
use crate::status::Status;
use crate::surroundings::Surroundings;
use crate::symbols::Symbols;
use crate::transport::Intake;

const HOUSEKEEPING_NS: u64 = 100_000_000;

/// Attached probes, and the state that turns their events into a trace.
///
/// Call [`poll`](Self::poll) in a loop and then [`finish`](Self::finish), or let
/// [`spawn`](Self::spawn) do both on a thread. Dropping it detaches every probe, those on
/// the functions of system calls within some seconds.
pub struct Tracer {
    uprobes: Option<Uprobes>,
    probes: Probes,
    intake: Intake,
    pairing: Pairing,
    surveyor: Option<Surveyor>,
    surroundings: Surroundings,
    header: Header,
    cost: Option<ProbeCost>,
    /// When the recording began, by the clock of the events.
    origin: u64,
    /// The events up to here have been paired.
    horizon: u64,
    /// Stretches in which events were lost, oldest first, that the horizon has yet to reach.
    blind: VecDeque<Range<u64>>,
    housekept_at: u64,
    /// When the things that had been idle were last forgotten, in the trace's time.
    era_began: u64,
}

impl Tracer {
    /// Loads and attaches the probes. Events are buffered from this moment.
    pub fn attach(options: &Options) -> Result<Self, Error> {
        let symbols = if options.reasons { kernel_symbols() } else { Symbols::default() };
        let calibration = Calibration::before_probes();
        let reasons = options.reasons && !symbols.is_empty();
        let mut probes = Probes::attach(&Options { reasons, ..options.clone() })?;
        if options.reasons && !reasons {
            let cause = "/proc/kallsyms hides the kernel's addresses; that takes CAP_SYSLOG, and kernel.kptr_restrict below 2";
            probes.hooks.absent.push(NoteKind::ReasonsRefused { cause: cause.into() });
        }
        let stacks =
            (reasons || options.stacks).then(|| Stacks::new(&probes.ebpf, symbols)).transpose()?;
        let mut rings = std::mem::take(&mut probes.each_ring);
        let cost = calibration.and_then(|own| own.with_probes(&probes.rings, &mut rings));
        for ring in &mut rings {
            ring.discard();
        }
        let mut header = describe_recording(&probes, options);
        header.probe_cost_ns = cost.map(|cost| cost.to_an_event as u64);
        let origin = kernel_now();
        header.started_monotonic_ns = Some(clock::as_monotonic(origin));
        let intake = Intake::start(rings, options, origin);
        let capabilities = &probes.hooks.capabilities;
        let pairing = Pairing::new(Setup {
            origin,
            async_only: options.async_only,
            capabilities: capabilities.clone(),
            has_bare_cqes: probes.dialect == Dialect::Basic,
            host_name: header.host.name.clone(),
            locator: capabilities.block_layer.then(|| probes.watch.locator()),
            resolver: Some(folders::resolve),
            stacks,
            containers: Some(Containers::default()),
        });
        let mut tracer = Self {
            uprobes: options.posix.then(|| Uprobes::new(probes.dialect)),
            intake: intake.map_err(Error::while_trying_to("start a thread"))?,
            pairing,
            surveyor: capabilities.leases.then(|| Surveyor::start(&probes.ebpf)).transpose()?,
            surroundings: Surroundings::start(kernel_now() - origin, &probes, options.async_only),
            probes,
            header,
            cost,
            origin,
            horizon: origin,
            blind: VecDeque::new(),
            housekept_at: origin,
            era_began: 0,
        };
        let covered = tracer.with_uprobes(|uprobes, ebpf| match options.target {
            Target::Process(_) => {
                options.processes().try_fold(true, |_, pid| uprobes.cover_process(ebpf, pid))
            }
            _ => uprobes.cover_system(ebpf).map(|()| true),
        });
        tracer.header.notes.extend(covered.err());
        if tracer.uprobes.as_ref().is_some_and(Uprobes::any_attached) {
            tracer.header.probes.push("uprobes".into());
            tracer.probes.hooks.capabilities.posix_aio = true;
        }
        tracer.probes.rings.next_era();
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

    /// What the probes can see here.
    pub fn capabilities(&self) -> &Capabilities {
        &self.probes.hooks.capabilities
    }

    /// What the probes add to every system call, if [all are probed](Capabilities::every_call_probed),
    /// as measured here when they were attached.
    pub fn added_to_every_call(&self) -> Option<Duration> {
        let cost = self.capabilities().every_call_probed.as_ref().and(self.cost)?;
        // A machine that has changed its speed meanwhile can hide it.
        (cost.to_any_call >= 1.0).then(|| Duration::from_nanos(cost.to_any_call as u64))
    }

    /// The major and minor number of each device that recorded files have been on.
    pub fn devices(&self) -> &[(u32, u32)] {
        self.surroundings.devices()
    }

    /// Whether [helpers](Options::drain_threads) empty the buffers. A machine that large is worth a [`Relay`](crate::Relay).
    pub fn is_helped(&self) -> bool {
        self.intake.is_helped()
    }

    /// Sleeps for up to 10 ms, or 30 if it is [patient](Options::is_patient), less when the buffers fill quickly, and gives `sink` what is new.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        std::thread::sleep(self.intake.pause());
        self.step(false, sink)
    }

    /// Gives `sink` everything up to this moment, and detaches.
    pub fn finish(mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        let status = self.step(true, sink)?;
        self.pairing.finish(sink)?;
        Ok(status)
    }

    fn step(&mut self, last: bool, sink: &mut impl Sink) -> Result<Status, Error> {
        self.pairing.leave_out(rustix::thread::gettid().as_raw_nonzero().get() as u32);
        if let Some(cgroup) = &self.probes.cgroup {
            cgroup.follow(&self.probes.rings);
        }
        let now = kernel_now();
        let until = if last {
            // What helpers have ready is from before this moment.
            self.collect(sink)?;
            self.collect(sink)?.min(now)
        } else {
            let whole_until = self.collect(sink)?.min(self.intake.settled_until());
            self.pairing.oldest_naming(now).map_or(whole_until, |began| whole_until.min(began - 1))
        };
        self.pair_until(until, sink)?;
        self.cover_new_processes(sink)?;
        self.cover_new_cpus();
        self.pass_on_extents(last, sink)?;
        let mut oldest_submit = None;
        if last || now >= self.housekept_at + HOUSEKEEPING_NS {
            self.housekept_at = now;
            oldest_submit = self.pairing.oldest_in_flight();
            self.housekeep(sink)?;
        }
        let elapsed_ns = self.horizon - self.origin;
        sink.advance(elapsed_ns)?;
        let mut status = self.pairing.counts().meter.read(elapsed_ns, oldest_submit);
        let sent = (status.events + status.overflowed_events) as f64;
        status.probe_time =
            self.cost.map(|cost| Duration::from_nanos((cost.to_an_event * sent) as u64));
        Ok(status)
    }

    /// Empties the rings, and returns the time up to which nothing more can be in them.
    fn collect(&mut self, sink: &mut impl Sink) -> Result<u64, Error> {
        let since = self.intake.drained_at();
        let pass = self.intake.collect();
        for (cpu, event) in &pass.urgent {
            let described = self.pairing.take_urgent(*cpu, event.stamp(), event.decode());
            if let (Some((facts, file)), Some(surveyor)) = (described, &mut self.surveyor) {
                surveyor.ask(&file, &facts);
            }
        }
        let meter = &mut self.pairing.counts().meter;
        meter.drained(pass.events);
        let mut losses = Vec::new();
        for overflow in pass.overflows {
            meter.overflowed(overflow.events);
            losses.push((
                overflow.since.unwrap_or(since),
                overflow.events,
                "the event buffer was full",
            ));
        }
        if let skipped @ 1.. = self.probes.hooks.skips.newly_missed() {
            losses.push((since, skipped, "the kernel skipped a probe"));
        }
        let has_missed_bios = self.probes.hooks.block_skips.newly_missed() > 0;
        let end = kernel_now();
        losses.sort_unstable();
        for (start, events, cause) in losses {
            let gap = Gap::new(start.saturating_sub(self.origin), end - self.origin, events, cause);
            sink.event(meter.lost(gap))?;
            self.blind.push_back(start..end);
        }
        if has_missed_bios {
            self.pairing.bios_were_missed(since..end);
        }
        Ok(pass.whole_until)
    }

    fn pair_until(&mut self, time: u64, sink: &mut impl Sink) -> Result<(), Error> {
        self.horizon = self.horizon.max(time);
        loop {
            let blind = self.blind.pop_front_if(|blind| blind.start <= self.horizon);
            let until = blind.as_ref().map_or(self.horizon, |blind| blind.start.saturating_sub(1));
            self.intake.release(until, |at, message| self.pairing.take(at, message, sink))?;
            match blind {
                Some(blind) => self.pairing.go_blind(blind.end, sink)?,
                None => return Ok(()),
            }
        }
    }

    fn pass_on_extents(&mut self, last: bool, sink: &mut impl Sink) -> Result<(), Error> {
        let Some(surveyor) = &mut self.surveyor else { return Ok(()) };
        if last {
            surveyor.finish();
        }
        self.pairing.counts().add_many(NoteKind::ExtentsUnknown, surveyor.take_unanswered());
        let until = if last { u64::MAX } else { self.horizon };
        while let Some((identity, mut extents)) = surveyor.next_until(until) {
            if let Some(file) = self.pairing.file_with(identity) {
                extents.file = file;
                extents.time_ns -= self.origin;
                sink.event(Event::Extents(extents))?;
            }
        }
        Ok(())
    }

    fn housekeep(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        let now_ns = kernel_now() - self.origin;
        self.surroundings.sample(now_ns, &self.probes, &mut self.pairing, sink)?;
        self.pairing.tidy();
        let skipped = self.probes.hooks.socket_skips.newly_missed();
        self.pairing.counts().add_many(NoteKind::TurnsSkipped, skipped);
        for note in self.pairing.take_notes() {
            sink.event(Event::Note(note))?;
        }
        if sink.dropped_before() > self.era_began {
            self.next_era();
        }
        Ok(())
    }

    /// What has been idle for a whole era is in no row that the sink still has, and can be forgotten.
    fn next_era(&mut self) {
        self.pairing.forget_idle();
        if let Some(surveyor) = &mut self.surveyor {
            surveyor.remember_only(|identity| self.pairing.knows_file(identity));
        }
        self.probes.rings.next_era();
        self.era_began = kernel_now() - self.origin;
    }

    fn cover_new_processes(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        for pid in self.pairing.take_new_processes() {
            self.surroundings.follow(pid);
            match self.with_uprobes(|uprobes, ebpf| uprobes.cover_process(ebpf, pid)) {
                Ok(false) => {}
                Ok(true) => self.pairing.counts().add(NoteKind::LateLibraries),
                Err(note) => sink.event(Event::Note(note))?,
            }
        }
        Ok(())
    }

    fn cover_new_cpus(&mut self) {
        let Probes { hooks, ebpf, rings, .. } = &mut self.probes;
        if let Some(events) = &mut hooks.faults {
            let newcomers = events.follow_hotplug(ebpf, rings);
            self.pairing.counts().add_many(NoteKind::CpusCameOnline, newcomers);
        }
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
        covered.map_err(|error| NoteKind::PosixAsSync { cause: describe(&error) }.into())
    }
}

fn describe_recording(probes: &Probes, options: &Options) -> Header {
    let mut header = Header::here(Origin::Recording);
    header.host.libc = libc_version();
    header.has_wake_ups = probes.hooks.capabilities.wake_ups;
    header.has_turns = probes.hooks.capabilities.queries;
    header.has_reasons = probes.hooks.capabilities.reasons;
    header.probes = probes.hooks.names.iter().map(|&hook| hook.into()).collect();
    if options.async_only {
        header.notes.push(NoteKind::AsyncOnly.into());
    }
    header.notes.extend(probes.hooks.absent.iter().cloned().map(Note::from));
    header
}

fn kernel_symbols() -> Symbols {
    Symbols::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
}

fn libc_version() -> Option<String> {
    // SAFETY: glibc returns a pointer to a static string that ends in a zero.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    Some(format!("glibc {}", version.to_str().ok()?))
}
