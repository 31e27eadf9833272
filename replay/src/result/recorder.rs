//! The calling thread's part in a run: it starts the clock, and writes the result as it comes.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use iotape_traces::{
    Api, Disk, DiskMeter, Event, Header, Note, NoteKind, Request, Sink, Summary, Writer, text,
};

use super::collector::Collector;
use super::cost::Meter;
use super::idleness::Idleness;
use super::soaker::Soaker;
use super::standby::{SETTLING_NS, stand_by};
use crate::Error;
use crate::clock::{Clock, Monotonic, monotonic_ns, nanoseconds};
use crate::error::Doing;
use crate::mechanism::SignalShield;
use crate::progress::{Monitor, Outcome, Progress};
use crate::run::feeder::Feeder;
use crate::run::guard::Guard;
use crate::run::router::Tally;
use crate::run::threads::Threads;

const SAMPLE_EVERY_NS: u64 = 50_000_000;
/// Time zero is put off by this for each thread, since they are all woken for it.
const WAKING_NS: u64 = 20_000;

/// A run that is set up and not yet started.
pub struct Recorder<'a> {
    pub feeder: Feeder<'a>,
    pub run: Arc<Guard>,
    pub header: Header,
    /// The result's files, threads and queues.
    pub definitions: Vec<Event>,
    /// The disks beneath each device that its files are on.
    pub disks: Vec<((u32, u32), Vec<Disk>)>,
}

fn tid() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

impl Recorder<'_> {
    pub fn record(&self, out: impl Write, monitor: Monitor) -> Result<Outcome, Error> {
        let run = &**self.run;
        let tally = &OnceLock::new();
        thread::scope(|scope| {
            // However this closure ends, dropping these ends the run, and with it the reader.
            let (threads, inboxes) = Threads::start(&self.run)?;
            let _shield = SignalShield::raise();
            let soaker = self.feeder.options.soak.then(Soaker::start).transpose()?;
            let (tell, told) = mpsc::channel();
            let (_keeps_reader, kept) = mpsc::channel::<()>();
            let read = move || {
                let _ = tell.send(tid());
                let fed = catch_unwind(AssertUnwindSafe(|| self.feeder.feed(run, inboxes)));
                let fed = fed.unwrap_or(Err(Error::Panicked));
                let fed = fed.map_err(|error| run.fail(error));
                tally.get_or_init(|| fed.unwrap_or_default());
                run.wake_all_workers();
                // Its CPU time can be read, and left out, only while it lives.
                let _ = kept.recv();
            };
            thread::Builder::new()
                .name("iotape-reader".into())
                .spawn_scoped(scope, read)
                .doing("start the reader")?;
            let reader = told.recv().unwrap_or(0);
            while !threads.are_ready() || tally.get().is_none() && !run.lookahead_is_full() {
                thread::sleep(Duration::from_micros(500));
            }
            let meter = Meter::start([tid(), reader], soaker, self.feeder.options.whole_machine);
            self.timed_part(out, monitor, meter, tally)
        })
    }

    fn timed_part(
        &self,
        out: impl Write,
        monitor: Monitor,
        mut meter: Meter,
        tally: &OnceLock<Tally>,
    ) -> Result<Outcome, Error> {
        let run = &**self.run;
        let total = self.feeder.usage.requests;
        let mut header = self.header.clone();
        let warmup_ns = header.replay.as_ref().map_or(0, |replay| replay.warmup_ns);
        let mut disk_meter = DiskMeter::start(0);
        for (device, disks) in &self.disks {
            disk_meter.watch(*device, disks.clone());
        }
        header.started_unix_ns =
            std::time::UNIX_EPOCH.elapsed().ok().map(|elapsed| elapsed.as_nanos() as u64);
        let origin = monotonic_ns()
            + WAKING_NS * (run.posts.len() as u64).saturating_sub(64)
            + if run.is_in_memory { SETTLING_NS } else { 0 };
        header.started_monotonic_ns = Some(origin);
        let clock = Monotonic { origin, skipped_ns: &run.state.skipped_ns };
        run.state.origin.get_or_init(|| origin);
        let mut writer = Writer::new(out, &header)?;
        for event in &self.definitions {
            writer.event(event.clone())?;
        }

        let mut collector = Collector::new(run.posts.len());
        let mut outcome = Outcome::default();
        let mut idleness = Idleness::default();
        let mut sampled_at = 0;
        let mut is_warm = warmup_ns == 0;
        if run.is_in_memory {
            let timeout_ns = nanoseconds(self.feeder.options.timeout);
            stand_by(run, clock, &mut meter, monitor, warmup_ns, timeout_ns, total);
            is_warm = clock.now() >= warmup_ns;
        }
        loop {
            let is_last = run.is_drained() || run.is_over() || !outcome.stuck.is_empty();
            let now = clock.now();
            let before = collector.written;
            // Answers that wait for nothing more need not be waited for.
            let is_whole = is_last && !run.state.stopping.load(Ordering::SeqCst);
            let points =
                collector.collect_turns(run, if is_whole { u64::MAX } else { now }, &mut writer)?;
            collector.collect(run, now, &mut writer)?;
            if !is_warm && now >= warmup_ns {
                meter.end_warmup(collector.counters);
                is_warm = true;
            }
            // Sampled more rarely as the run goes on, since a chart has only so many columns.
            if is_last || now >= sampled_at + SAMPLE_EVERY_NS.max(now / 1000) {
                sampled_at = now;
                writer.event(Event::Cpu(meter.sample(now)))?;
                for sample in disk_meter.sample(now).into_iter().filter(|sample| !sample.is_empty())
                {
                    writer.event(Event::Load(sample))?;
                }
            }
            if is_last {
                break;
            }
            outcome.stuck = self.overdue(&collector, now);
            if let Some(processors) = &run.processors {
                processors.review(now);
            }
            if self.feeder.options.skip_idle && (tally.get().is_some() || run.lookahead_is_full()) {
                idleness.skip(run, now, collector.written);
            }
            if monitor(Progress::Replaying { done: collector.written.min(total), total }).is_err()
                || !outcome.stuck.is_empty()
            {
                run.stop();
            }
            writer.advance(now)?;
            let pause = match collector.written - before + points {
                ..2000 => 10,
                2000..16_000 => 1,
                _ => 0,
            };
            let until_warm = if is_warm { u64::MAX } else { warmup_ns - now };
            thread::sleep(Duration::from_millis(pause).min(Duration::from_nanos(until_warm)));
        }
        if let Some(error) = run.state.failure.lock().take() {
            return Err(error);
        }
        if !is_warm && !run.state.stopping.load(Ordering::SeqCst) {
            return Err(Error::WarmupTooLong(clock.now()));
        }

        let mut summary = Summary::default();
        summary.cpu = Some(
            meter.finish(collector.counters, run.slots.iter().all(|slot| slot.api != Api::Posix)),
        );
        // Drained workers have seen the feeder hang up, so its count is a moment away at most.
        let tally = if run.state.stopping.load(Ordering::SeqCst) {
            tally.get()
        } else {
            Some(tally.wait())
        };
        let tally = tally.copied().unwrap_or_default();
        outcome.requests = collector.written;
        let left_out = tally.resizes_left_out + tally.namings_left_out + tally.clones_left_out;
        // A server's run makes as many syncs as its commits come to.
        outcome.interrupted = run
            .with_points(|_| run.state.stopping.load(Ordering::SeqCst))
            .unwrap_or(collector.written + left_out < total);
        summary.interrupted = outcome.interrupted;
        for note in self.closing_notes(&collector, &outcome, tally, &summary) {
            writer.event(Event::Note(note))?;
        }
        writer.finish(&summary)?;
        Ok(outcome)
    }

    /// A sentence for each request, up to eight, that has passed the timeout.
    fn overdue(&self, collector: &Collector, now: u64) -> Vec<String> {
        let timeout = nanoseconds(self.feeder.options.timeout);
        let describe = |row: &Request| {
            format!(
                "a {} of {} at offset {} of {}, submitted at {}, did not complete within {}",
                row.op,
                text::bytes(row.length),
                row.offset,
                text::shortened(&self.feeder.usage.catalog[row.file].path, 200),
                text::duration(row.submit - collector.origin.unwrap_or(0)),
                text::duration(timeout)
            )
        };
        collector.open().filter(|row| now - row.submit > timeout).take(8).map(describe).collect()
    }

    fn closing_notes(
        &self,
        collector: &Collector,
        outcome: &Outcome,
        tally: Tally,
        summary: &Summary,
    ) -> Vec<Note> {
        let counters = collector.counters;
        let shortfalls = &self.run.state.shortfalls;
        let if_many = |count: u64| if count > collector.written / 100 { count } else { 0 };
        let soak = summary.cpu.as_ref().and_then(|cpu| cpu.soak);
        let robbed = soak.filter(|soak| soak.steal_ns > soak.elapsed_ns / 20);
        let skipped_ns = self.run.state.skipped_ns.load(Ordering::Relaxed);
        let spent_ns =
            self.run.processors.as_ref().map_or(0, |own| own.spent_ns.load(Ordering::Relaxed));
        let notes = [
            (skipped_ns > 0).then(|| NoteKind::IdleSkipped { skipped_ns }.into()),
            (spent_ns > 0).then(|| NoteKind::CpuSpent { spent_ns }.into()),
            NoteKind::LateByReplayer.times(if_many(counters.late_by_us)),
            NoteKind::LateByTarget.times(if_many(counters.late_by_target)),
            robbed.map(|soak| NoteKind::SoakerRobbed { steal_ns: soak.steal_ns }.into()),
            NoteKind::NewErrors.times(shortfalls.errors.load(Ordering::Relaxed)),
            NoteKind::NewShortTransfers.times(shortfalls.short_transfers.load(Ordering::Relaxed)),
            NoteKind::RefusedLeftOut.times(tally.refused_left_out),
            NoteKind::MadeSynchronous.times(counters.substituted),
            NoteKind::ResizesLeftOut.times(tally.resizes_left_out),
            NoteKind::NamingLeftOut.times(tally.namings_left_out),
            NoteKind::ClonesLeftOut.times(tally.clones_left_out),
            NoteKind::CopiedInstead.times(counters.copied_instead),
            NoteKind::SyncsNarrowed.times(tally.syncs_narrowed),
            NoteKind::LinksDropped.times(tally.links_dropped),
            NoteKind::RegistrationsDropped.times(tally.registrations_dropped),
            NoteKind::NotificationsLost
                .times(self.run.slots.iter().map(|slot| slot.queue.rescued()).sum()),
            self.run.descriptors.note(),
        ];
        let stuck =
            outcome.stuck.iter().map(|request| NoteKind::Stuck { request: request.clone() }.into());
        let on_logs = self.run.with_points(|points| points.notes(&self.feeder.usage.profile));
        notes.into_iter().flatten().chain(on_logs.unwrap_or_default()).chain(stuck).collect()
    }
}
