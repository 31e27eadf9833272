use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use iotape_traces::{
    CpuSample, Event, Extents, Gap, Header, Host, Identity, Note, NoteKind, Op, Origin, Sink,
};

use crate::clock::{self, kernel_now};
use crate::dialect::Dialect;
use crate::drain::Drain;
use crate::error::{Error, describe};
use crate::extents::Surveyor;
use crate::mapped::take_count;
use crate::merge::Merge;
use crate::options::Options;
use crate::pairing::Pairing;
use crate::probes::Probes;
use crate::rehearsal::{ProbeCost, Rehearsal};
use crate::status::Status;
use crate::surroundings::Surroundings;
use crate::uprobes::Uprobes;
use crate::wire::{Kind, OPCODE_UNKNOWN, RawEvent, URING_OPCODES};
use crate::{folders, opcodes};

/// How long events wait before they are put in order. A CPU may be held up between reading the
/// clock and sending its event, by an interrupt or by a hypervisor.
const SETTLE_NS: u64 = 30_000_000;
const HOUSEKEEPING_NS: u64 = 100_000_000;
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// Attached probes, and the state that turns their events into a trace.
///
/// Call [`poll`](Self::poll) in a loop and then [`finish`](Self::finish), or let
/// [`spawn`](Self::spawn) do both on a thread. Dropping it detaches every probe, those on
/// the functions of system calls within some seconds.
pub struct Tracer {
    uprobes: Option<Uprobes>,
    probes: Probes,
    drain: Drain,
    merge: Merge<RawEvent>,
    pairing: Pairing,
    surveyor: Option<Surveyor>,
    /// Its findings, until their time comes.
    surveyed: VecDeque<(Identity, Extents)>,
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
    surroundings: Surroundings,
    cost: Option<ProbeCost>,
    /// When the things that had been idle were last forgotten, in the trace's time.
    era_began: u64,
}

impl Tracer {
    /// Loads and attaches the probes. Events are buffered from this moment.
    pub fn attach(options: &Options) -> Result<Self, Error> {
        let rehearsal = Rehearsal::before_probes();
        let mut probes = Probes::attach(options)?;
        let mut rings = std::mem::take(&mut probes.each_ring);
        let cost = rehearsal.and_then(|rehearsal| rehearsal.with_probes(&probes.rings, &mut rings));
        for ring in &mut rings {
            ring.discard();
        }
        let mut header = Header::here(Origin::Recording);
        let origin = kernel_now();
        header.started_monotonic_ns = Some(clock::as_monotonic(origin));
        let drain = Drain::start(rings, options.drain_threads);
        header.host.libc = libc_version();
        header.probes = probes.hooks.names.iter().map(|&hook| hook.into()).collect();
        let notes = [
            (!probes.hooks.has_uring).then_some(NoteKind::NoUring),
            options.async_only.then_some(NoteKind::AsyncOnly),
            probes.left_preemptible.clone().map(|cause| NoteKind::PreemptibleProbes { cause }),
            probes
                .hooks
                .prediction_refused
                .clone()
                .map(|cause| NoteKind::PredictionRefused { cause }),
        ];
        header.notes.extend(notes.into_iter().flatten().map(Note::from));
        header.notes.extend(probes.hooks.absent.iter().cloned().map(Note::from));
        header.needs_version =
            Op::Create.needs_version().filter(|_| options.predicts && !options.async_only);
        let mut pairing = Pairing::new(origin, options.async_only, probes.hooks.see_all_aio());
        pairing.uring.goes_by_user_data = probes.dialect == Dialect::Basic;
        pairing.ledger.wake_ups.are_seen = probes.hooks.sees_wake_ups;
        pairing.ledger.cache.is_seen = probes.hooks.sees_cache;
        pairing.ledger.block.locator = probes.hooks.sees_bios.then(|| probes.watch.locator());
        pairing.ledger.descriptions.host_name.clone_from(&header.host.name);
        pairing.sync.naming.resolver = Some(folders::resolve);
        let surveyor =
            probes.hooks.sees_leases.then(|| Surveyor::start(&probes.ebpf)).transpose()?;
        let mut tracer = Self {
            surveyor,
            surveyed: VecDeque::new(),
            uprobes: options.posix.then(|| Uprobes::new(probes.dialect)),
            drain: drain.map_err(Error::while_trying_to("start a thread"))?,
            merge: Merge::new(),
            surroundings: Surroundings::start(kernel_now() - origin, &probes, options.async_only),
            pairing,
            probes,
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
            cost,
            era_began: 0,
        };
        let covered = tracer.with_uprobes(|uprobes, ebpf| match options.target.processes() {
            [] => uprobes.cover_system(ebpf).map(|()| true),
            pids => pids.iter().try_fold(true, |_, &pid| uprobes.cover_process(ebpf, pid)),
        });
        tracer.header.notes.extend(covered.err());
        if tracer.uprobes.as_ref().is_some_and(Uprobes::any_attached) {
            tracer.header.probes.push("uprobes".into());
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

    /// Why function probes were refused, if they were asked for and were.
    pub fn function_probes_refused(&self) -> Option<&str> {
        self.probes.hooks.functions_refused.as_deref()
    }

    /// Why every system call of every process pays for a probe, if each does. Otherwise only the
    /// kinds that are recorded do.
    pub fn probes_every_call(&self) -> Option<&str> {
        self.probes.hooks.on_every_call.as_deref()
    }

    /// What the probes then add to each, as measured here when they were attached.
    pub fn added_to_every_call(&self) -> Option<Duration> {
        let cost = self.probes_every_call().and(self.cost)?;
        // A machine that has changed its speed meanwhile can hide it.
        (cost.to_any_call >= 1.0).then(|| Duration::from_nanos(cost.to_any_call as u64))
    }

    /// The major and minor number of each device that recorded files have been on.
    pub fn devices(&self) -> &[(u32, u32)] {
        &self.surroundings.devices
    }

    /// Sleeps for up to 10 ms, less when the buffers fill quickly, and gives `sink` what is new.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        std::thread::sleep(self.pause);
        self.step(false, sink)
    }

    /// Gives `sink` everything up to this moment, and detaches.
    pub fn finish(mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        let status = self.step(true, sink)?;
        self.pairing.finish(sink)?;
        Ok(status)
    }

    fn step(&mut self, last: bool, sink: &mut impl Sink) -> Result<Status, Error> {
        self.pairing.ledger.own_tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let now = kernel_now();
        let origin = self.pairing.ledger.origin;
        if last {
            // What helpers have ready is from before this moment.
            self.drain();
        }
        let mut whole_until = self.drain();
        if let Some(began) = self.pairing.ledger.descriptions.oldest_naming(now).filter(|_| !last) {
            whole_until = whole_until.min(began - 1);
        }
        let settled = if last { now } else { self.drained_at - SETTLE_NS };
        self.horizon = self.horizon.max(whole_until.min(settled));
        for gap in self.gaps.drain(..) {
            sink.event(self.pairing.ledger.meter.lost(gap))?;
        }
        while let Some((start, end)) = self.blind.pop_front_if(|(start, _)| *start <= self.horizon)
        {
            self.merge.release(start.saturating_sub(1), |event| self.pairing.take(event, sink))?;
            self.pairing.go_blind(end, sink)?;
        }
        self.merge.release(self.horizon, |event| self.pairing.take(event, sink))?;
        self.cover_new_processes(sink)?;
        self.cover_new_cpus();
        self.pass_on_extents(last, sink)?;
        if last || now >= self.housekept_at + HOUSEKEEPING_NS {
            self.housekept_at = now;
            self.housekeep(sink)?;
        }
        sink.advance(self.horizon - origin)?;
        // Found at the last housekeeping, so its age is true only of that moment.
        let mut status =
            self.pairing.ledger.meter.read(self.horizon - origin, self.oldest_submit.take());
        let sent = (status.events + status.overflowed_events) as f64;
        status.probe_time =
            self.cost.map(|cost| Duration::from_nanos((cost.to_an_event * sent) as u64));
        Ok(status)
    }

    /// Empties the rings, and returns the time up to which nothing more can be in them.
    fn drain(&mut self) -> u64 {
        let since = self.drained_at;
        let ledger = &mut self.pairing.ledger;
        let (mut started, mut whole_until) = (u64::MAX, u64::MAX);
        let mut fullest = 0.0_f64;
        let mut losses = Vec::new();
        for haul in self.drain.collect(&mut self.merge) {
            for (cpu, event) in &haul.urgent {
                if event.kind() == Kind::Naming {
                    ledger.descriptions.naming_begins(event);
                } else if let Some((facts, file)) = ledger.descriptions.add(*cpu, event) {
                    if let Some(surveyor) = &mut self.surveyor {
                        surveyor.ask(&file, &facts);
                    }
                    ledger.files.describe(facts.fingerprint, file);
                }
            }
            ledger.meter.drained(haul.events);
            started = started.min(haul.started);
            whole_until = whole_until.min(haul.whole_until);
            fullest = fullest.max(haul.fill);
            for (lost, first_time) in haul.losses {
                ledger.meter.overflowed(lost);
                losses.push((first_time.unwrap_or(since), lost, "the event buffer was full"));
            }
        }
        if let skipped @ 1.. = self.probes.hooks.skips.newly_missed() {
            losses.push((since, skipped, "the kernel skipped a probe"));
        }
        let has_doubt = self.probes.hooks.block_skips.newly_missed() > 0;
        let end = kernel_now();
        if has_doubt {
            ledger.block.doubt(since..end);
        }
        losses.sort_unstable();
        for (start, events, cause) in losses {
            self.gaps.push(Gap::new(
                start.saturating_sub(ledger.origin),
                end - ledger.origin,
                events,
                cause,
            ));
            self.blind.push_back((start, end));
        }
        self.drained_at = started;
        // Aims to come back when the fullest ring is an eighth full.
        let filled_in = Duration::from_nanos(started - since);
        self.pause = filled_in.div_f64((8.0 * fullest).max(1e-3)).min(LONGEST_PAUSE);
        whole_until
    }

    fn pass_on_extents(&mut self, last: bool, sink: &mut impl Sink) -> Result<(), Error> {
        let Some(surveyor) = &self.surveyor else { return Ok(()) };
        let unanswered = Arc::clone(&surveyor.unanswered);
        if last {
            self.surveyed.extend(self.surveyor.take().into_iter().flat_map(Surveyor::finish));
        }
        self.surveyed.extend(self.surveyor.iter().flat_map(|surveyor| surveyor.found.try_iter()));
        let ledger = &mut self.pairing.ledger;
        ledger.count_many(NoteKind::ExtentsUnknown, take_count(&unanswered));
        while let Some((identity, mut extents)) =
            self.surveyed.pop_front_if(|(_, extents)| last || extents.time_ns <= self.horizon)
        {
            if let Some(file) = ledger.files.first_entry(identity) {
                extents.file = file;
                extents.time_ns -= ledger.origin;
                sink.event(Event::Extents(extents))?;
            }
        }
        Ok(())
    }

    fn housekeep(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        self.oldest_submit = self.pairing.oldest_in_flight();
        let ledger = &mut self.pairing.ledger;
        self.surroundings.sample(kernel_now() - ledger.origin, &self.probes, ledger, sink)?;
        let steal_ns = Host::steal_ns().saturating_sub(self.steal_at_start);
        if std::mem::replace(&mut self.steal_ns, steal_ns) != steal_ns {
            let mut sample = CpuSample::default();
            sample.time_ns = self.housekept_at - self.pairing.ledger.origin;
            sample.steal_ns = steal_ns;
            sink.event(Event::Cpu(sample))?;
        }
        for (opcode, reported) in self.opcode_counts.iter_mut().enumerate() {
            let total = self.probes.rings.other_opcode_count(opcode);
            if total > *reported {
                let kind = match opcode {
                    OPCODE_UNKNOWN => NoteKind::UringUnseen,
                    _ => NoteKind::OtherOpcode { opcode: opcodes::name(opcode) },
                };
                let note = kind.times(total - std::mem::replace(reported, total));
                note.map_or(Ok(()), |note| sink.event(Event::Note(note)))?;
            }
        }
        for note in self.pairing.ledger.take_notes() {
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
        self.pairing.ledger.wake_ups.forget_quiet_since(self.era_began);
        let ledger = &self.pairing.ledger;
        if let Some(surveyor) = &mut self.surveyor {
            surveyor.known.retain(|&identity| ledger.files.knows_identity(identity));
        }
        self.probes.rings.next_era();
        self.era_began = kernel_now() - ledger.origin;
    }

    fn cover_new_processes(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        for pid in std::mem::take(&mut self.pairing.ledger.new_processes) {
            match self.with_uprobes(|uprobes, ebpf| uprobes.cover_process(ebpf, pid)) {
                Ok(false) => {}
                Ok(true) => self.pairing.ledger.count(NoteKind::LateLibraries),
                Err(note) => sink.event(Event::Note(note))?,
            }
        }
        Ok(())
    }

    fn cover_new_cpus(&mut self) {
        let Probes { hooks, ebpf, rings, .. } = &mut self.probes;
        if let Some(events) = &mut hooks.faults {
            let newcomers = events.follow_hotplug(ebpf, rings);
            self.pairing.ledger.count_many(NoteKind::CpusCameOnline, newcomers);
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

fn libc_version() -> Option<String> {
    // SAFETY: glibc returns a pointer to a static string that ends in a zero.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    Some(format!("glibc {}", version.to_str().ok()?))
}
