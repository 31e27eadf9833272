//! Seeded properties of pacing and batching, on a simulated clock and device.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use iotape_traces::{Api, Event, File, Header, Op, Request, Summary, Thread, Trace, Wait, Writer};
use parking_lot::Mutex;

use super::feeder::Feeder;
use super::worker::Worker;
use super::*;
use crate::clock::Clock;
use crate::mechanism::{Completion, Io};
use crate::shape::Shape;
use crate::survey::Survey;
use crate::{Batch, Mechanism, Options, Pace};

#[derive(Clone, Default)]
struct Simulated(Arc<AtomicU64>);

impl Clock for Simulated {
    fn now(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn sleep_until(&self, deadline: u64) {
        assert!(self.0.fetch_max(deadline, Relaxed) < 900_000_000, "deadlock");
    }

    fn relax(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Takes `scale` nanoseconds for each byte of a request, however many are in flight.
struct Device {
    clock: Simulated,
    scale: f64,
    busy: Mutex<Vec<(u64, u32)>>,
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
        let mut busy = self.busy.lock();
        assert!(minimum as usize <= busy.len(), "waits for more than is in flight");
        self.clock.sleep_until(
            busy[minimum as usize - 1].0.min(self.clock.now() + timeout.as_nanos() as u64),
        );
        let ready = busy.partition_point(|&(end, _)| end <= self.clock.now());
        done.extend(busy.drain(..ready).map(|(_, token)| Completion { token, result: 0 }));
        Ok(())
    }
}

/// 300 requests in random batches, each of which took as many nanoseconds as it has bytes.
fn recording(rng: &mut fastrand::Rng) -> Vec<Request> {
    let (mut time, mut batch) = (0, 0);
    let request = |index: u64| {
        if index > 0 && rng.bool() {
            (time, batch) = (time + rng.u64(1..60_000), batch + 1);
        }
        let length = rng.u64(1..100) * 1000;
        let mut request =
            Request::new(time, iotape_traces::ThreadId(0), Op::Read, iotape_traces::FileId(0))
                .at(index, length);
        (request.api, request.batch, request.accept, request.reap) =
            (Api::Aio, batch, Some(time), Some(time + length));
        request
    };
    (0..300).map(request).collect()
}

fn simulate(recorded: &[Request], options: &Options, scale: f64) -> (Vec<Request>, Vec<Wait>) {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    writer.add_file(File::new("f")).unwrap();
    writer.add_thread(Thread::default()).unwrap();
    recorded.iter().for_each(|request| _ = writer.request(request).unwrap());
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    let survey = Survey::of(&trace).unwrap();
    let shape = Shape::of(&survey, options, |_| true);
    let (clock, arena) = (Simulated::default(), || Arena::for_reads(100_000, 0).unwrap());
    let (reserved, in_flight, recorded_minimum, tickets, reaper) = Default::default();
    let queue = Box::new(Device { clock: clock.clone(), scale, busy: Mutex::default() });
    let (api, depth, inline, waiter) = (Api::Aio, shape.slots[0].depth, Some(0), ThreadId(0));
    let slot = Slot {
        queue,
        api,
        depth,
        inline,
        waiter,
        reserved,
        in_flight,
        recorded_minimum,
        tickets,
        reads: arena(),
        stride: 0,
        reaper,
    };
    let (policy, posts) = (Arc::new(options.clone()), vec![Post::default()]);
    let run = Run {
        slots: vec![slot],
        posts,
        policy,
        timer: options.timer,
        is_null: true,
        sync_reads: arena(),
        writes: arena(),
        state: State::default(),
    };

    let (inbox, jobs) = mpsc::channel();
    let feeder = Feeder {
        survey: &survey,
        shape: &shape,
        layout: None,
        descriptors: &Default::default(),
        options,
        is_raw: false,
    };
    feeder.feed(&trace, &run, vec![inbox]).unwrap();
    Worker::new(&run, 0, clock, jobs).work().unwrap();
    let (mut events, mut rows, mut waits) = (Vec::new(), Vec::new(), Vec::new());
    collector::Collector::new(1).collect(&run, u64::MAX, &mut events).unwrap();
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
        let (rows, _) = simulate(recorded, &options, rng.f64() * 4.0 + 0.1);
        assert!(rows.iter().map(|row| row.offset).eq(0..300));
        for (index, row) in rows.iter().enumerate() {
            assert!(row.reap.is_some() && row.due.is_none_or(|due| due <= row.submit));
            let in_flight =
                rows[..=index].iter().filter(|earlier| earlier.reap > Some(row.submit)).count();
            assert!(in_flight as u32 <= options.depth.unwrap());
        }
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
