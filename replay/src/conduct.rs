//! Starts a run's threads, writes its result as it goes, and ends it.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use iotape_traces::{Api, Event, Header, Note, Sink, Summary, Trace, Writer, text};

use crate::clock::{Clock, Monotonic, Spinning, monotonic_ns, nanoseconds};
use crate::cpu::IO_THREAD;
use crate::engine::collector::Collector;
use crate::engine::feeder::Feeder;
use crate::engine::reaper::Reaper;
use crate::engine::worker::Worker;
use crate::engine::{Job, Run};
use crate::error::Doing;
use crate::mechanism::SignalShield;
use crate::meter::Meter;
use crate::scratch::Monitor;
use crate::{Error, Outcome, Progress, Soaker};

const SAMPLE_EVERY_NS: u64 = 50_000_000;

/// Everything that a run needs, set up and not yet started.
pub struct Conductor<'a> {
    pub trace: &'a Trace,
    pub feeder: Feeder<'a>,
    pub run: Arc<Run>,
    pub header: Header,
    /// The result's files, threads and queues.
    pub definitions: Vec<Event>,
}

fn tid() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Starts a thread that prepares, waits for time zero, and does `work`. It then stays until the
/// run is over, because io_uring cancels the requests of a thread that exits.
fn spawn(
    run: &Arc<Run>,
    prepare: impl FnOnce(&Run) -> Option<usize> + Send + 'static,
    work: impl FnOnce(&Run, Monotonic) -> Result<(), Error> + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let run = Arc::clone(run);
    let body = move || {
        // The default slack would make every sleep 50 µs late.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
        let adopted = prepare(&run)
            .map_or(Ok(()), |slot| run.slots[slot].queue.adopt().doing("take over a queue"));
        run.state.ready_threads.fetch_add(1, Ordering::SeqCst);
        let clock = Monotonic(*run.state.origin.wait());
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            adopted.and_then(|()| work(&run, clock))
        }));
        if let Err(error) =
            worked.unwrap_or_else(|_| Err(Error::Invalid("a replay thread panicked".into())))
        {
            run.fail(error);
            run.end();
        }
        while !run.state.over.load(Ordering::SeqCst) {
            thread::park();
        }
    };
    thread::Builder::new()
        .name(IO_THREAD.into())
        .stack_size(256 << 10)
        .spawn(body)
        .doing("start a replay thread")
}

/// Lets the threads go however `conduct` returns.
struct Release<'a>(&'a Run);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.end();
        self.0.state.origin.get_or_init(monotonic_ns);
    }
}

impl Conductor<'_> {
    fn start_threads(
        &self,
        threads: &mut Vec<JoinHandle<()>>,
    ) -> Result<Vec<mpsc::Sender<Vec<Job>>>, Error> {
        let mut inboxes = Vec::new();
        for index in 0..self.run.posts.len() {
            let (inbox, jobs) = mpsc::channel();
            inboxes.push(inbox);
            let prepare = move |run: &Run| {
                run.posts[index].thread.get_or_init(thread::current);
                run.slots.iter().position(|slot| slot.inline == Some(index))
            };
            threads.push(spawn(&self.run, prepare, move |run, clock| {
                Worker::new(run, index, clock, jobs).work()?;
                run.state.finished_workers.fetch_add(1, Ordering::SeqCst);
                Ok(())
            })?);
        }
        for index in
            (0..self.run.slots.len()).filter(|&index| self.run.slots[index].inline.is_none())
        {
            let prepare = move |run: &Run| {
                run.slots[index].reaper.get_or_init(thread::current);
                Some(index)
            };
            threads.push(spawn(&self.run, prepare, move |run, clock| {
                Reaper::new(run, index).serve(&clock)
            })?);
        }
        Ok(inboxes)
    }

    /// Also says whether requests were left in flight, in which case their memory must be leaked.
    pub fn conduct(self, out: impl Write, monitor: Monitor) -> (Result<Outcome, Error>, bool) {
        Spinning::prepare();
        let (run, mut threads) = (&*self.run, Vec::new());
        let outcome = thread::scope(|scope| {
            let _release = Release(run);
            let inboxes = self.start_threads(&mut threads)?;
            let _shield = SignalShield::raise();
            let soaker = self.feeder.options.soak.then(Soaker::start).transpose()?;
            let (tell, told) = mpsc::channel();
            let this = &self;
            let feed = move || {
                let _ = tell.send(tid() as u64);
                let skipped =
                    this.feeder.feed(this.trace, run, inboxes).map_err(|error| run.fail(error));
                let _ = tell.send(skipped.unwrap_or(0));
                run.wake_workers(true);
                // Its CPU time can be read, and left out, only while it lives.
                while !run.state.over.load(Ordering::SeqCst) {
                    thread::sleep(Duration::from_millis(20));
                }
            };
            thread::Builder::new()
                .name("iotape-reader".into())
                .spawn_scoped(scope, feed)
                .doing("start the reader")?;
            let reader = told.recv().unwrap_or(0) as i32;
            let mut skipped = None;
            while run.state.ready_threads.load(Ordering::SeqCst) < threads.len()
                || skipped.is_none() && !run.feeder_is_waiting()
            {
                thread::sleep(Duration::from_micros(500));
                skipped = skipped.or(told.try_recv().ok());
            }
            self.timed_part(out, monitor, Meter::start([tid(), reader], soaker), || {
                skipped.or(told.try_recv().ok())
            })
        });
        let is_settled = run.slots.iter().all(|slot| slot.in_flight.load(Ordering::SeqCst) == 0);
        let is_abandoned = !is_settled
            || outcome.as_ref().map_or(!run.is_drained(), |outcome| !outcome.stuck.is_empty());
        if !is_abandoned {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
        (outcome, is_abandoned)
    }

    fn timed_part(
        &self,
        out: impl Write,
        monitor: Monitor,
        mut meter: Meter,
        skipped: impl FnOnce() -> Option<u64>,
    ) -> Result<Outcome, Error> {
        let (run, options, total) = (&*self.run, self.feeder.options, self.feeder.survey.requests);
        let mut header = self.header.clone();
        let warmup_ns = header.replay.as_ref().map_or(0, |replay| replay.warmup_ns);
        header.started_unix_ns =
            std::time::UNIX_EPOCH.elapsed().ok().map(|elapsed| elapsed.as_nanos() as u64);
        let clock = Monotonic(*header.started_monotonic_ns.insert(monotonic_ns()));
        run.state.origin.get_or_init(|| clock.0);
        let mut writer = Writer::new(out, &header)?;
        self.definitions.iter().try_for_each(|event| writer.event(event.clone()))?;

        let (mut collector, mut outcome) = (Collector::new(run.posts.len()), Outcome::default());
        let (mut sampled_at, mut is_warm) = (0, warmup_ns == 0);
        loop {
            let is_last = run.is_drained()
                || run.state.over.load(Ordering::SeqCst)
                || !outcome.stuck.is_empty();
            let (now, before) = (clock.now(), collector.written);
            collector.collect(run, now, &mut writer)?;
            if !is_warm && now >= warmup_ns {
                meter.end_warmup(collector.counters);
                is_warm = true;
            }
            // Sampled more rarely as the run goes on, since a chart has only so many columns.
            if is_last || now >= sampled_at + SAMPLE_EVERY_NS.max(now / 1000) {
                sampled_at = now;
                writer.event(Event::Cpu(meter.sample(now)))?;
            }
            if is_last {
                break;
            }
            let overdue =
                collector.open().filter(|row| now - row.submit > nanoseconds(options.timeout));
            outcome.stuck = overdue.take(8).map(|row| self.describe(row)).collect();
            if monitor(Progress::Replaying { done: collector.written, total }).is_err()
                || !outcome.stuck.is_empty()
            {
                run.stop();
            }
            writer.advance(now)?;
            let pause = match collector.written - before {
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
            let length = text::duration(clock.now());
            return Err(Error::Invalid(format!(
                "--warmup is longer than the whole replay, which took {length}; shorten it"
            )));
        }

        let mut summary = Summary::default();
        summary.cpu = Some(
            meter.finish(collector.counters, run.slots.iter().all(|slot| slot.api != Api::Posix)),
        );
        let skipped = skipped().unwrap_or(0);
        outcome.requests = collector.written;
        outcome.interrupted = collector.written + skipped < total;
        summary.interrupted = outcome.interrupted;
        for note in self.closing_notes(&collector, &outcome, skipped, &summary) {
            writer.event(Event::Note(note))?;
        }
        writer.finish(&summary)?;
        Ok(outcome)
    }

    fn describe(&self, row: &iotape_traces::Request) -> String {
        let path = text::shortened(&self.feeder.survey.catalog[row.file].path, 200);
        let (length, offset, submit) =
            (text::bytes(row.length), row.offset, text::duration(row.submit));
        let timeout = text::duration(nanoseconds(self.feeder.options.timeout));
        format!(
            "a {} of {length} at offset {offset} of {path}, submitted at {submit}, did not complete within {timeout}",
            row.op
        )
    }

    fn closing_notes(
        &self,
        collector: &Collector,
        outcome: &Outcome,
        skipped: u64,
        summary: &Summary,
    ) -> Vec<Note> {
        let counters = collector.counters;
        let if_many = |count: u64| if count > collector.written / 100 { count } else { 0 };
        let late = [
            (
                "the replayer could not keep up; requests that it sent over 1 ms late",
                if_many(counters.late_by_us),
            ),
            (
                "requests sent over 1 ms late, behind a full queue or a call that blocked",
                if_many(counters.late_by_target),
            ),
        ];
        let counted = [
            (
                "requests that the mechanism cannot do, made as synchronous calls",
                counters.substituted,
            ),
            (
                "allocations and truncations left out, as they had failed or were aimed at a device",
                skipped,
            ),
            (
                "completions found after their notification was lost",
                self.run.slots.iter().map(|slot| slot.queue.rescued()).sum(),
            ),
        ];
        let note = |(text, count): (&str, u64)| (count > 0).then(|| Note::counted(text, count));
        let counted = counted.into_iter().filter_map(note);
        let soak = summary
            .cpu
            .as_ref()
            .and_then(|cpu| cpu.soak)
            .filter(|soak| soak.steal_ns > soak.elapsed_ns / 20);
        let stolen = soak.map(|soak| {
            Note::new(format!(
                "the hypervisor took {} during the run, so the soaker's figure is rough",
                text::duration(soak.steal_ns)
            ))
        });
        let doubts = late
            .into_iter()
            .filter_map(note)
            .chain(stolen)
            .chain(outcome.stuck.iter().map(Note::private));
        doubts.map(Note::into_warning).chain(counted).collect()
    }
}
