//! Seeded properties of pacing and batching. The real workers and reapers take turns on one thread,
//! under a simulated clock and over simulated devices.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::time::Duration;

use iotape_traces::*;
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::mechanism::{Completion, Io, Queue};
use crate::plan::assignment::Assignment;
use crate::plan::schedule::LEAD_NS;
use crate::plan::usage::Usage;
use crate::result::collector::Collector;
use crate::run::feeder::Feeder;
use crate::run::reaper::Reaper;
use crate::run::shared::Run;
use crate::run::worker::Worker;
use crate::{Batch, Mechanism, Options, Pace, Timer};

/// What the thread whose turn it is has asked to wait for.
#[derive(Clone, Default)]
enum Sleep {
    #[default]
    Awake,
    /// Or until it is woken.
    Until(u64),
    /// Or until a device has this many completions. Nothing else can wake it.
    InKernel(u64, Busy, usize),
}

/// When each request on a device ends, and its token, soonest first.
type Busy = Arc<Mutex<Vec<(u64, u32)>>>;

#[derive(Clone, Default)]
struct Simulated {
    now: Arc<AtomicU64>,
    sleep: Arc<Mutex<Sleep>>,
}

impl Clock for Simulated {
    fn now(&self) -> u64 {
        self.now.load(Relaxed)
    }

    fn sleep_until(&self, deadline: u64) {
        *self.sleep.lock() = Sleep::Until(deadline);
    }

    fn relax(&self) {
        self.now.fetch_add(1, Relaxed);
    }

    fn work(&self, cpu_ns: u64) {
        self.now.fetch_add(cpu_ns, Relaxed);
    }
}

/// Takes `scale` nanoseconds for each byte of a request, however many are in flight.
struct Device {
    clock: Simulated,
    scale: f64,
    busy: Busy,
}

impl Queue for Device {
    fn supports(&self, _: Op) -> bool {
        true
    }

    unsafe fn submit(&self, batch: &[Io], _: &mut Vec<Completion>) -> std::io::Result<()> {
        let mut busy = self.busy.lock();
        busy.extend(
            batch
                .iter()
                .map(|io| (self.clock.now() + (io.length as f64 * self.scale) as u64, io.token)),
        );
        busy.sort_unstable();
        Ok(())
    }

    fn reap(
        &self,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> std::io::Result<()> {
        let (mut busy, now) = (self.busy.lock(), self.clock.now());
        assert!(minimum as usize <= busy.len().max(1), "waits for more than is in flight");
        let ready = busy.partition_point(|&(end, _)| end <= now);
        done.extend(busy.drain(..ready).map(|(_, token)| Completion { token, result: 0 }));
        if ready < minimum as usize && !timeout.is_zero() {
            let missing = minimum as usize - ready;
            *self.clock.sleep.lock() =
                Sleep::InKernel(now + timeout.as_nanos() as u64, self.busy.clone(), missing);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A worker or a reaper. `step` returns false when it is done.
struct Actor<'a> {
    step: Box<dyn FnMut() -> bool + 'a>,
    sleep: Sleep,
    woken: Arc<Woken>,
}

impl Actor<'_> {
    fn wakes_at(&self) -> u64 {
        match &self.sleep {
            Sleep::Until(deadline) if !self.woken.0.load(Relaxed) => *deadline,
            Sleep::InKernel(deadline, busy, missing) => {
                busy.lock().get(missing - 1).map_or(*deadline, |&(end, _)| end.min(*deadline))
            }
            _ => 0,
        }
    }
}

/// Gives the turn to whichever would wake first, until the run is drained.
fn take_turns(run: &Run, clock: &Simulated, mut actors: Vec<Actor>) {
    while !run.is_drained() {
        let next = (0..actors.len()).min_by_key(|&index| actors[index].wakes_at()).unwrap();
        let actor = &mut actors[next];
        // Every timeout that could hide a lost wake-up is longer than this.
        assert!(actor.wakes_at() < clock.now() + 20_000_000, "nobody woke it");
        clock.now.fetch_max(actor.wakes_at(), Relaxed);
        if matches!(actor.sleep, Sleep::Until(_)) {
            actor.woken.0.store(false, Relaxed);
        }
        if (actor.step)() {
            actor.sleep = std::mem::take(&mut clock.sleep.lock());
        } else {
            actors.remove(next);
        }
    }
}

const THREADS: u32 = 5;

/// 300 requests in random batches, each of which took as many nanoseconds as it has bytes.
fn recording(rng: &mut fastrand::Rng) -> Vec<Request> {
    let (mut time, mut batch) = (0, 0);
    let request = |index: u64| {
        if index > 0 && rng.bool() {
            (time, batch) = (time + rng.u64(1..60_000), batch + 1);
        }
        let length = rng.u64(1..100) * 1000;
        let mut request = Request::new(time, ThreadId(0), Op::Read, FileId(0)).at(index, length);
        (request.api, request.batch, request.accept, request.reap) =
            (Api::Aio, batch, Some(time), Some(time + length));
        request
    };
    (0..300).map(request).collect()
}

/// The same requests, with each batch given to one of several threads and one of `queues` queues.
fn dealt_out(rng: &mut fastrand::Rng, recorded: &[Request], queues: u32) -> Vec<Request> {
    let mut dealt = recorded.to_vec();
    for batch in dealt.chunk_by_mut(|a, b| a.batch == b.batch) {
        let thread = rng.u32(..THREADS);
        for request in batch {
            (request.thread, request.queue) = (ThreadId(thread), Some(QueueId(thread % queues)));
        }
    }
    dealt
}

fn simulate(recorded: &[Request], options: &Options, scale: f64) -> (Vec<Request>, Vec<Wait>) {
    simulate_with(recorded, &[], options, scale)
}

fn simulate_with(
    recorded: &[Request],
    dependencies: &[Dependency],
    options: &Options,
    scale: f64,
) -> (Vec<Request>, Vec<Wait>) {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    writer.add_file(File::new("f")).unwrap();
    for _ in 0..THREADS {
        writer
            .add_thread(Thread::default())
            .and(writer.add_queue(iotape_traces::Queue::new(Api::Aio)))
            .unwrap();
    }
    for request in recorded {
        writer.request(request).unwrap();
    }
    for &dependency in dependencies {
        writer.event(Event::Dependency(dependency)).unwrap();
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    let usage = Usage::of(&trace).unwrap();
    let options = &usage.resolved(options);
    let assignment = Assignment::of(&usage, options, |_| true).unwrap();
    let clock = Simulated::default();
    let mut open = |_: &_| {
        let device: Box<dyn Queue> =
            Box::new(Device { clock: clock.clone(), scale, busy: Busy::default() });
        Ok((device, Api::Aio))
    };
    let mut run =
        Run::new(&usage, &assignment, options, Arc::new(options.clone()), 0, &mut open).unwrap();
    run.is_null = true;

    let (mut inboxes, mut actors) = (Vec::new(), Vec::new());
    for (index, post) in run.posts.iter().enumerate() {
        let ((inbox, jobs), woken) = (mpsc::channel(), Arc::<Woken>::default());
        inboxes.push(inbox);
        post.bell.waker.set(woken.clone().into()).unwrap();
        let mut worker = Worker::new(&run, index, clock.clone(), jobs);
        actors.push(Actor {
            step: Box::new(move || worker.step().unwrap()),
            sleep: Sleep::Awake,
            woken,
        });
    }
    for index in (0..run.slots.len()).filter(|&index| run.slots[index].plan.inline.is_none()) {
        let (mut reaper, clock) = (Reaper::new(&run, index), clock.clone());
        let step = Box::new(move || reaper.serve(&clock).map(|()| true).unwrap());
        actors.push(Actor { step, sleep: Sleep::Awake, woken: Arc::default() });
    }
    let feeder = Feeder {
        trace: &trace,
        usage: &usage,
        assignment: &assignment,
        layout: None,
        options,
        lowers_real_time: false,
        sample_one_in: 1,
    };
    feeder.feed(&run, inboxes).unwrap();
    take_turns(&run, &clock, actors);

    let (mut events, mut rows, mut waits) = (Vec::new(), Vec::new(), Vec::new());
    Collector::new(run.posts.len()).collect(&run, u64::MAX, &mut events).unwrap();
    for event in events {
        match event {
            Event::Request(row) => rows.push(row),
            Event::Wait(wait) => waits.push(wait),
            _ => {}
        }
    }
    (rows, waits)
}

fn for_seeds(seeds: u64, property: impl Fn(&mut fastrand::Rng, &[Request], Options)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let recorded = recording(&mut rng);
        property(
            &mut rng,
            &recorded,
            Options {
                mechanism: Mechanism::AioGetevents,
                timer: Timer::Sleep,
                ..Options::default()
            },
        );
    }
}

fn batch_sizes(rows: &[Request]) -> Vec<usize> {
    rows.chunk_by(|a, b| a.batch == b.batch).map(<[_]>::len).collect()
}

#[test]
fn no_combination_deadlocks_reorders_or_passes_its_depth() {
    for_seeds(400, |rng, recorded, mut options| {
        let window =
            |rng: &mut fastrand::Rng| rng.bool().then(|| Duration::from_micros(rng.u64(..200)));
        options.pace = rng.choice(Pace::ALL.iter().copied()).unwrap();
        options.submit_batch = [Batch::Recorded, Batch::of(rng.u32(1..40))][rng.usize(..2)];
        options.reap_batch =
            [Batch::Recorded, Batch::All, Batch::of(rng.u32(1..40))][rng.usize(..3)];
        (options.submit_window, options.reap_window, options.depth) =
            (window(rng), window(rng), Some(rng.u32(1..20)));
        let queues = rng.u32(..=THREADS);
        let recorded =
            if queues == 0 { recorded.to_vec() } else { dealt_out(rng, recorded, queues) };
        // Any that point back will do, true or not.
        let mut dependencies = Vec::new();
        for id in (1..if rng.bool() { 300 } else { 0 }).flat_map(|id: u64| [id; 3]) {
            let on = RequestId(id - rng.u64(1..=id.min(12)));
            let dependency =
                Dependency::new(RequestId(id), on, Milestone::ALL[rng.usize(..3)], rng.u64(..9000));
            dependencies.extend(rng.bool().then_some(dependency));
        }
        let (rows, _) = simulate_with(&recorded, &dependencies, &options, rng.f64() * 4.0 + 0.1);
        let by_thread = |rows: &[Request]| {
            let mut order: Vec<_> = rows.iter().map(|row| (row.thread, row.offset)).collect();
            order.sort_by_key(|(thread, _)| *thread);
            order
        };
        assert_eq!(by_thread(&rows), by_thread(&recorded));
        for (index, row) in rows.iter().enumerate() {
            assert!(row.reap.is_some() && row.due.is_none_or(|due| due <= row.submit));
            let is_in_flight =
                |earlier: &&Request| earlier.queue == row.queue && earlier.reap > Some(row.submit);
            assert!(
                rows[..=index].iter().filter(is_in_flight).count() as u32 <= options.depth.unwrap()
            );
        }
    });
}

#[test]
fn several_workers_on_a_shared_queue_wait_for_each_others_requests() {
    for_seeds(30, |rng, recorded, mut options| {
        options.pace = Pace::Causal;
        let recorded = dealt_out(rng, recorded, 1);
        let [fast, same, slow] = [0.25, 1.0, 4.0].map(|scale| {
            let (mut rows, _) = simulate(&recorded, &options, scale);
            rows.sort_by_key(|row| row.offset);
            for (later, row) in recorded.iter().zip(&rows) {
                let mut awaited = recorded
                    .iter()
                    .zip(&rows)
                    .filter(|(earlier, _)| earlier.reap <= Some(later.submit));
                assert!(awaited.all(|(_, earlier)| earlier.reap <= Some(row.submit)));
            }
            rows[299].submit - LEAD_NS
        });
        assert!(fast < same && same == recorded[299].submit && same < slow);
    });
}

#[test]
fn an_open_loop_keeps_its_schedule_and_reaps_meanwhile_however_slow_the_device() {
    for_seeds(12, |rng, recorded, mut options| {
        options.speed = [0.5, 1.0, 2.0][rng.usize(..3)];
        options.timer = rng.choice(Timer::ALL.iter().copied()).unwrap();
        let (rows, _) = simulate(recorded, &options, 5.0);
        assert_eq!(batch_sizes(&rows), batch_sizes(recorded));
        for (row, original) in rows.iter().zip(recorded) {
            assert_eq!(row.submit, LEAD_NS + (original.submit as f64 / options.speed) as u64);
            assert!(row.latency().unwrap().abs_diff(5 * row.length) <= 1);
        }
    });
}

#[test]
fn batches_are_full_unless_their_window_closes() {
    for_seeds(50, |rng, recorded, mut options| {
        let size = rng.usize(2..12);
        options.submit_batch = Batch::of(size as u32);
        let sizes = batch_sizes(&simulate(recorded, &options, 1.0).0);
        assert!(sizes[..sizes.len() - 1].iter().all(|&found| found == size));

        options.submit_window = Some(Duration::from_micros(50));
        let (rows, _) = simulate(recorded, &options, 1.0);
        assert!(rows.iter().all(|row| row.submit - row.due.unwrap() <= 50_000));
    });
}

#[test]
fn a_wait_gets_its_minimum_unless_its_window_closes() {
    for_seeds(50, |rng, recorded, mut options| {
        let size = rng.u32(2..8);
        (options.pace, options.depth, options.reap_batch) = (Pace::Max, Some(16), Batch::of(size));
        options.submit_batch = Batch::of(1);
        let (_, waits) = simulate(recorded, &options, 1.0);
        assert!(
            waits[..waits.len() - 1]
                .iter()
                .all(|wait| wait.minimum == size && wait.reaped >= Some(size))
        );

        (options.reap_batch, options.reap_window) = (Batch::All, Some(Duration::from_micros(10)));
        let (rows, _) = simulate(recorded, &options, 1.0);
        assert!(rows.iter().all(|row| row.latency().unwrap() <= row.length + 10_000));
    });
}

#[test]
fn a_paced_thread_that_is_always_near_a_deadline_still_reaps_whole_batches() {
    for_seeds(3, |_, recorded, mut options| {
        (options.timer, options.speed, options.reap_batch) = (Timer::Precise, 4.0, Batch::of(4));
        let (rows, waits) = simulate(recorded, &options, 1.0);
        assert!(waits.iter().all(|wait| wait.reaped >= Some(wait.minimum)));
        assert!(rows.iter().all(|row| row.latency().unwrap() < row.length + 200_000));
    });
}

#[test]
fn causal_pacing_keeps_order_and_follows_the_devices_speed() {
    for_seeds(30, |_, recorded, mut options| {
        options.pace = Pace::Causal;
        let [fast, same, slow] = [0.25, 1.0, 4.0].map(|scale| {
            let (rows, _) = simulate(recorded, &options, scale);
            for (index, later) in recorded.iter().enumerate() {
                let awaited =
                    (0..index).filter(|&earlier| recorded[earlier].reap <= Some(later.submit));
                assert!(
                    awaited
                        .into_iter()
                        .all(|earlier| rows[earlier].reap <= Some(rows[index].submit))
                );
            }
            rows[299].submit - LEAD_NS
        });
        assert_eq!(same, recorded[299].submit);
        assert!(fast < same && same < slow);
    });
}

#[test]
fn a_writer_that_waited_for_a_reader_finishes_sooner_on_a_faster_device() {
    const TAKES: u64 = 100_000;
    let (mut recorded, mut dependencies) = (Vec::new(), Vec::new());
    // Four reads in a row, and then another thread's write, beside the next read.
    for index in 0..200_u64 {
        let reads_before = index - index / 5;
        let thread = u32::from(index % 5 == 4);
        let mut request = Request::new(reads_before * TAKES, ThreadId(thread), Op::Read, FileId(0))
            .at(index, TAKES);
        (request.api, request.queue, request.batch) = (Api::Aio, Some(QueueId(thread)), index);
        (request.accept, request.reap) = (Some(request.submit), Some(request.submit + TAKES));
        recorded.push(request);
        let last_read = index.checked_sub(if index % 5 == 0 { 2 } else { 1 });
        dependencies.extend(
            last_read.map(|on| Dependency::new(RequestId(index), RequestId(on), Milestone::End, 0)),
        );
    }
    let options = Options {
        pace: Pace::Causal,
        mechanism: Mechanism::AioGetevents,
        timer: Timer::Sleep,
        ..Options::default()
    };
    for scale in [0.25, 1.0, 3.0] {
        let (rows, _) = simulate_with(&recorded, &dependencies, &options, scale);
        let last = rows.iter().filter_map(|row| row.reap).max().unwrap();
        assert_eq!(last - LEAD_NS, (161.0 * TAKES as f64 * scale) as u64);
    }
}

#[test]
fn a_queue_that_was_kept_full_stays_full_whichever_request_ends_first() {
    let (mut rng, mut recorded, mut dependencies) =
        (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    // At depth 4 they ended in order. Here their lengths make them overtake each other.
    for index in 0..300_u64 {
        let mut request = Request::new(index * 1000, ThreadId(0), Op::Read, FileId(0))
            .at(index, rng.u64(1..100) * 1000);
        (request.api, request.queue, request.batch) = (Api::Aio, Some(QueueId(0)), index);
        (request.accept, request.reap) = (Some(request.submit), Some(request.submit + 4000));
        recorded.push(request);
        dependencies.extend(
            index
                .checked_sub(4)
                .map(|on| Dependency::new(RequestId(index), RequestId(on), Milestone::End, 0)),
        );
    }
    let options = Options {
        pace: Pace::Causal,
        mechanism: Mechanism::AioGetevents,
        timer: Timer::Sleep,
        ..Options::default()
    };
    let (rows, _) = simulate_with(&recorded, &dependencies, &options, 1.0);
    let busy: u64 = rows.iter().filter_map(Request::latency).sum();
    assert!(busy as f64 / (rows[299].submit - LEAD_NS) as f64 >= 4.0);
}
