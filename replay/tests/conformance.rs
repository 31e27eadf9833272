//! Every mechanism is held to the same behaviour. `uring-iopoll` needs a polled device, and is
//! tested in a guest.
//!
//! `IOTAPE_MECHANISMS` narrows the list, for valgrind or for a container that forbids io_uring.

use std::collections::BTreeSet;
use std::time::Duration;

use iotape_replay::{Batch, Mechanism, Options, Pace, Placement, Replayer, Timer};
use iotape_traces::stats::Analysis;
use iotape_traces::*;

fn mechanisms() -> Vec<Mechanism> {
    let all = || {
        Mechanism::ALL[1..]
            .iter()
            .copied()
            .filter(|&mechanism| mechanism != Mechanism::UringIopoll)
            .collect()
    };
    std::env::var("IOTAPE_MECHANISMS").map_or_else(
        |_| all(),
        |names| names.split(',').map(|name| name.parse().unwrap()).collect(),
    )
}

const SIZE: u64 = 1 << 20;

/// A trace of one readable and writable file, and one that is read-only. Each thread has a
/// process and, unless they share, a queue.
fn trace(threads: u32, share: bool, requests: impl IntoIterator<Item = Request>) -> Trace {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    for (path, open_flags) in [("data", 2), ("read-only", 0)] {
        let mut file = File::new(path);
        (file.size, file.open_flags) = (Some(SIZE), Some(open_flags));
        writer.add_file(file).unwrap();
    }
    for index in 0..threads {
        writer
            .add_thread(Thread::new(1, index, ""))
            .and(writer.add_queue(Queue::new(Api::Aio)))
            .unwrap();
    }
    for (index, mut request) in (0..).zip(requests) {
        request.batch = index;
        request.queue =
            (request.api != Api::Sync).then_some(QueueId(if share { 0 } else { request.thread.0 }));
        writer.request(&request).unwrap();
    }
    Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()
}

fn queued(time: u64, thread: u32, op: Op, offset: u64, length: u64) -> Request {
    let mut request = Request::new(time, ThreadId(thread), op, FileId(0)).at(offset, length);
    (request.api, request.reap, request.result) =
        (Api::Aio, Some(time + 30_000), Some(length as i64 * i64::from(op.transfers())));
    request
}

fn mixed(threads: u32, share: bool) -> Trace {
    let mut rng = fastrand::Rng::with_seed(9);
    let request = |index: u64| {
        let op =
            if index % 97 == 96 { Op::Fdatasync } else { [Op::Read, Op::Write][rng.usize(..2)] };
        let length = if op.syncs() { 0 } else { rng.u64(1..5) * 4096 };
        let mut request = queued(
            index * 10_000,
            rng.u32(..threads),
            op,
            length.min(1) * rng.u64(..200) * 4096,
            length,
        );
        request.segments = rng.u16(..3);
        request
    };
    trace(threads, share, (0..300).map(request))
}

fn replay(trace: &Trace, change: impl FnOnce(&mut Options)) -> (Vec<Request>, Analysis) {
    let (mut options, mut result) = (Options::default(), Vec::new());
    options.timeout = Duration::from_secs(30);
    change(&mut options);
    let outcome = Replayer::new(trace, &Placement::under(env!("CARGO_TARGET_TMPDIR")))
        .unwrap()
        .run(&options, &mut result)
        .unwrap();
    assert!(outcome.stuck.is_empty() && !outcome.interrupted, "{options:?}");
    let result = Trace::from_bytes(result).unwrap();
    (result.requests().map(Result::unwrap).collect(), Analysis::of(&result).unwrap())
}

fn by_thread(mut requests: Vec<Request>) -> Vec<(ThreadId, Op, u64, u64, Option<i64>)> {
    requests.sort_by_key(|request| request.thread);
    requests.iter().map(|at| (at.thread, at.op, at.offset, at.length, at.result)).collect()
}

#[test]
fn every_request_is_made_once_in_order_under_any_shape_pace_and_batching() {
    let mut rng = fastrand::Rng::with_seed(4);
    for mechanism in mechanisms() {
        for ((threads, share), &pace) in [(1, false), (3, false), (5, true)]
            .into_iter()
            .flat_map(|shape| std::iter::repeat(shape).zip(Pace::ALL))
        {
            let trace = mixed(threads, share);
            let (requests, analysis) = replay(&trace, |options| {
                (options.mechanism, options.pace, options.depth) =
                    (mechanism, pace, rng.bool().then(|| rng.u32(1..12)));
                options.submit_batch = [Batch::Recorded, Batch::of(rng.u32(1..20))][rng.usize(..2)];
                options.reap_batch =
                    [Batch::Recorded, Batch::All, Batch::of(rng.u32(1..20))][rng.usize(..3)];
                options.timer = Timer::ALL[rng.usize(..2)];
                println!("{threads} threads: {options:?}");
            });
            assert!(requests.iter().all(|request| request.api == mechanism.api()
                && request.accept.is_some()
                && request.reap.is_some()));
            assert!(requests.iter().all(|request| request.due.is_some() == (pace != Pace::Max)
                && request.due <= Some(request.submit)));
            assert_eq!(
                by_thread(requests),
                by_thread(trace.requests().map(Result::unwrap).collect())
            );
            assert_eq!(analysis.header.replay.unwrap().mechanism, mechanism.name());
            assert_eq!(analysis.caveats.count_of(&NoteKind::NotificationsLost), 0);
        }
    }
}

#[test]
fn errors_short_transfers_and_operations_that_a_mechanism_lacks_are_results() {
    let mut refused = queued(0, 0, Op::Write, 0, 512);
    refused.file = FileId(1);
    let mut short = queued(0, 0, Op::Read, SIZE - 100, 4096);
    (short.file, short.result) = (FileId(1), Some(100));
    let others = [Op::Allocate, Op::Discard, Op::SyncRange, Op::Truncate]
        .map(|op| queued(0, 0, op, 8192, 4096));
    let trace =
        trace(1, false, [queued(0, 0, Op::Read, 0, 1), refused, short].into_iter().chain(others));
    for mechanism in mechanisms().into_iter().filter(|&mechanism| mechanism != Mechanism::Null) {
        let (requests, analysis) = replay(&trace, |options| {
            (options.mechanism, options.depth, options.submit_batch) =
                (mechanism, Some(3), Batch::of(3))
        });
        let results: Vec<_> = requests.iter().map(|request| request.result.unwrap()).collect();
        assert_eq!(
            (&results[1..], analysis.totals.errors),
            (&[-9, 100, 0, 0, 0, 0][..], 1),
            "{mechanism}"
        );
    }
}

#[test]
fn hundreds_of_threads_keep_their_own_queues_and_thousands_of_brief_ones_share() {
    for (recorded, gap, used) in [(300, 1, 300), (3000, 1000, 31)] {
        let each =
            (0..recorded).map(|index| queued(u64::from(index) * gap, index, Op::Read, 0, 512));
        let (requests, analysis) =
            replay(&trace(recorded, false, each), |options| options.mechanism = mechanisms()[0]);
        assert_eq!(requests.len(), recorded as usize);
        assert_eq!(
            requests.iter().map(|request| request.queue).collect::<BTreeSet<_>>().len(),
            used
        );
        let pooled = NoteKind::PooledThreads { recorded: recorded.into(), used: used as u64 };
        assert_eq!(analysis.caveats.count_of(&pooled), u64::from(used == 31));
    }
}

#[test]
fn a_sync_and_the_writes_around_it_keep_their_order_across_threads() {
    let request = |index: u64| {
        let mut request = queued(
            index * 30_001,
            (index % 3) as u32,
            if index % 3 == 1 { Op::Fsync } else { Op::Write },
            0,
            65536,
        );
        request.api = if request.op.syncs() { Api::Sync } else { Api::Aio };
        request
    };
    let (requests, _) = replay(&trace(3, false, (0..60).map(request)), |options| {
        (options.mechanism, options.pace) = (mechanisms()[0], Pace::Causal)
    });
    for sync in requests.iter().filter(|request| request.op.syncs()) {
        assert!(
            sync.api == Api::Sync
                && requests.iter().all(|other| other == sync
                    || other.reap <= Some(sync.submit)
                    || Some(other.submit) >= sync.reap)
        );
    }
}

#[test]
fn the_warm_up_stays_out_of_the_figures() {
    let trace =
        trace(1, false, (0..400).map(|index| queued(index * 1_000_000, 0, Op::Read, 0, 512)));
    let (requests, analysis) = replay(&trace, |options| {
        (options.mechanism, options.warmup) = (Mechanism::Null, Duration::from_millis(200))
    });
    let warm = requests
        .iter()
        .filter(|request| request.submit >= analysis.header.replay.as_ref().unwrap().warmup_ns)
        .count();
    assert!(
        (200..400).contains(&warm)
            && analysis.totals.requests == warm as u64
            && requests.len() == 400
    );
}
