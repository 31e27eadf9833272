//! The file format keeps what it is given, whatever happens to the file.

use iotape_traces::export::{self, export};
use iotape_traces::stats::Analysis;
use iotape_traces::*;

fn random_trace(seed: u64, count: u64) -> (Vec<Request>, Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut writer = Writer::new(Vec::new(), &Header::new(Origin::Recording)).unwrap();
    for (index, name) in (0..).zip(["/a", "=1+1", " é,\"\n; ", "'\\u{41}"]) {
        writer
            .add_file(File::new(name))
            .and(writer.add_thread(Thread::new(1, index, name)))
            .and(writer.add_queue(Queue::new(Api::Uring)))
            .unwrap();
    }
    let (mut requests, mut time) = (Vec::<Request>::new(), 0);
    for id in 0..count {
        time += rng.u64(..20_000_000) >> rng.u32(..20);
        let mut request = Request::new(
            time,
            ThreadId(rng.u32(..4)),
            Op::ALL[rng.usize(..8)],
            FileId(rng.u32(..4)),
        )
        .at(rng.u64(..1 << 50), rng.u64(..1 << 30));
        [request.due, request.accept, request.complete] =
            [0; 3].map(|_| rng.bool().then(|| time + rng.u64(..1 << 32)));
        (request.api, request.queue, request.batch) =
            (Api::ALL[rng.usize(..5)], rng.bool().then(|| QueueId(rng.u32(..4))), id / 3);
        (request.flags, request.op_flags, request.segments, request.priority) =
            (Flags::from_bits_retain(rng.u32(..1 << 14)), rng.u32(..), rng.u16(..), rng.u16(..));
        writer.request(&request).and(writer.advance(time)).unwrap();
        requests.push(request);
        let update = Update::reaped(
            RequestId(rng.u64(..=id)),
            time + rng.u64(..999),
            rng.i64(-200..1 << 30),
        );
        requests[update.id.0 as usize].apply(&update);
        writer.update(update).unwrap();
    }
    (requests, writer.finish(&Summary::default()).unwrap())
}

fn read(trace: Result<Trace>) -> Result<Vec<Request>> {
    trace?.requests().collect()
}

fn csv(trace: &Trace) -> String {
    let mut bytes = Vec::new();
    export(trace, export::Format::Csv, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn requests_come_back_with_every_update_however_late() {
    for (seed, count) in [(1, 0), (2, 1), (3, 700), (4, 30_000)] {
        let (requests, bytes) = random_trace(seed, count);
        assert!(read(Trace::from_bytes(bytes)).unwrap() == requests, "seed {seed}");
    }
}

#[test]
fn block_times_and_loads_come_back_and_add_up() {
    let mut writer = Writer::new(Vec::new(), &Header::new(Origin::Recording)).unwrap();
    let (file, thread) =
        (writer.add_file(File::new("f")).unwrap(), writer.add_thread(Thread::default()).unwrap());
    const TENTH: u64 = 100_000_000;
    for tenth in 0..10 {
        let id = writer.request(&Request::new(tenth * TENTH, thread, Op::Read, file)).unwrap();
        let mut update = Update::reaped(id, (tenth + 1) * TENTH, 0);
        update.block = BlockTime::new(TENTH / 10, TENTH / 2);
        let (mut sample, mut disk) =
            (LoadSample::new(tenth * TENTH, (tenth + 1) * TENTH), DeviceLoad::default());
        (disk.name, disk.all.bytes_written, disk.all.time_ns) = ("sda".into(), 1000, tenth * TENTH);
        sample.devices.push(disk);
        writer.update(update).and(writer.event(Event::Load(sample))).unwrap();
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    let times = trace.requests().map(|request| request.unwrap().file_system_ns());
    assert_eq!(Vec::from_iter(times), [Some(TENTH * 4 / 10); 10]);
    let disk = &Analysis::of(&trace).unwrap().devices[0];
    let steps = disk.steps.iter().map(|step| (step.bandwidth.round(), step.depth.round()));
    assert_eq!(Vec::from_iter(steps), Vec::from_iter((0..10).map(|depth| (1e4, f64::from(depth)))));
    assert_eq!(disk.all.bytes_written, 10_000);
}

#[test]
fn waits_come_back_wherever_they_fall_among_the_requests() {
    let (mut rng, mut writer) =
        (fastrand::Rng::with_seed(8), Writer::new(Vec::new(), &Header::default()).unwrap());
    let (file, thread) =
        (writer.add_file(File::new("f")).unwrap(), writer.add_thread(Thread::default()).unwrap());
    let (queue, mut waits) = (writer.add_queue(Queue::new(Api::Aio)).unwrap(), Vec::new());
    for time in (0..30_000).map(|index| 5000 + index * 100) {
        let mut request = Request::new(time, thread, Op::Read, file);
        [request.accept, request.reap] =
            [50, 900].map(|most| rng.bool().then(|| time + rng.u64(..most)));
        let start = time - rng.u64(..5000) * u64::from(rng.bool());
        waits.push(Wait::new(
            start,
            request.reap.unwrap_or(start + rng.u64(..2000)),
            thread,
            queue,
            rng.u32(..),
        ));
        if time > 1_500_000 {
            writer.request(&request).unwrap();
        }
        writer.event(Event::Wait(waits[waits.len() - 1])).unwrap();
    }
    let (mut reader, mut back) = (
        Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap().reader(),
        Vec::new(),
    );
    while let Some(chunk) = reader.next_chunk().unwrap() {
        back.extend_from_slice(chunk.waits);
    }
    assert!(back == waits);
}

#[test]
fn delays_come_back_with_their_stacks_from_every_chunk() {
    let mut rng = fastrand::Rng::with_seed(9);
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    let stacks =
        Vec::from_iter((0..50).map(|depth| {
            Stack::new(Vec::from_iter((0..depth).map(|_| "é".repeat(rng.usize(..20)))))
        }));
    let mut delays = Vec::new();
    for time in (0..40_000).map(|index| index * 1000) {
        let kind = rng.choice([DelayKind::Sleep, DelayKind::IoWait, DelayKind::Reclaim]).unwrap();
        let stack = rng.choice(&stacks).unwrap().clone();
        let mut delay = Delay::new(time..time + rng.u64(..900), thread, kind, stack);
        delay.is_worker = rng.bool();
        writer.event(Event::Delay(delay.clone())).unwrap();
        delays.push(delay);
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    let mut reader = trace.reader().with_wake_ups();
    let mut back = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        back.extend_from_slice(chunk.delays);
    }
    assert!(back == delays);
}

#[test]
fn cut_at_any_byte_it_gives_every_whole_chunk_and_says_so() {
    let (requests, bytes) = random_trace(5, 12);
    let longer = random_trace(6, 1500).1;
    for (bytes, step) in [(&bytes, 1), (&longer, 211)] {
        let mut most = 0;
        for length in (1..bytes.len()).step_by(step) {
            match Trace::from_bytes(&bytes[..length]) {
                Ok(trace) => {
                    let analysis = Analysis::of(&trace).unwrap();
                    assert!(analysis.caveats.truncated && analysis.totals.requests >= most);
                    most = analysis.totals.requests;
                }
                Err(error) => assert!(matches!(error, Error::NoHeader) && length < 400),
            }
        }
        assert!(most as usize >= requests.len());
    }
}

#[test]
fn every_flipped_bit_is_detected_and_the_rest_can_be_salvaged() {
    let bytes = random_trace(7, 5).1;
    for bit in 0..8 * bytes.len() {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(read(Trace::from_bytes(damaged.clone())).is_err(), "bit {bit}");
        if bit >= 8 * 12 && bit % 13 == 0 {
            assert_eq!(
                Analysis::of(&Trace::salvage_bytes(damaged).unwrap())
                    .unwrap()
                    .caveats
                    .damaged_chunks,
                1,
                "bit {bit}"
            );
        }
    }
}

#[test]
fn zeros_left_by_a_power_cut_read_as_truncation() {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes, &Header::default()).unwrap();
    bytes.resize(9000, 0);
    assert!(Trace::from_bytes(bytes).unwrap().summary().is_none());
}

#[test]
fn our_own_csv_comes_back_unchanged() {
    for seed in 0..20 {
        let original = Trace::from_bytes(random_trace(seed, 200).1).unwrap();
        let (text, mut bytes) = (csv(&original), Vec::new());
        import::import(
            vec![import::Input::new("t", std::io::Cursor::new(text.clone()))],
            &Default::default(),
            &mut bytes,
        )
        .unwrap();
        let back = Trace::from_bytes(bytes).unwrap();
        let paths = |trace| {
            Analysis::of(trace)
                .unwrap()
                .catalog
                .files()
                .map(|(_, file)| file.path.clone())
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert!(csv(&back) == text && paths(&back) == paths(&original), "seed {seed}");
    }
}

#[test]
fn perfetto_gets_rows_that_never_overlap_and_a_depth_for_each_queue() {
    let mut bytes = Vec::new();
    export(&Trace::from_bytes(SAMPLE).unwrap(), export::Format::Perfetto, &mut bytes).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
    let of_phase = |phase: &'static str| {
        json["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
    };
    let mut free_at = std::collections::HashMap::new();
    for slice in of_phase("X") {
        let start = slice["ts"].as_f64().unwrap();
        assert!(
            free_at.insert(slice["tid"].as_u64(), start + slice["dur"].as_f64().unwrap())
                <= Some(start + 1e-4)
        );
    }
    let requests = read(Trace::from_bytes(SAMPLE)).unwrap();
    let unfinished = requests.iter().filter(|request| request.unfinished()).count();
    let ended = requests.len() - unfinished;
    assert_eq!(
        ["X", "B", "C", "M"].map(|phase| of_phase(phase).count()),
        [ended, unfinished, 2 * ended + unfinished, 2]
    );
}

/// `v1.iotape` was written by the first release and must never change. Later releases may add
/// columns to the CSV, so only the ones that it had are compared.
#[test]
fn a_trace_of_format_version_1_opens_whole() {
    let trace = Trace::from_bytes(*include_bytes!("v1.iotape")).unwrap();
    let (exported, expected) = (csv(&trace), include_str!("v1.csv"));
    assert!(
        exported.lines().count() == expected.lines().count()
            && exported.lines().zip(expected.lines()).all(|(now, then)| now.starts_with(then))
    );
    let analysis = Analysis::of(&trace).unwrap();
    let (header, cost) = (&analysis.header, analysis.cpu.as_ref().unwrap());
    assert_eq!(
        (header.host.kernel.as_deref(), header.replay.as_ref().unwrap().mechanism.as_str()),
        (Some("6.1.0"), "uring-wait")
    );
    assert_eq!(
        (
            analysis.waits,
            analysis.caveats.lost_events,
            analysis.caveats.notes.last().unwrap().to_string()
        ),
        (1, 3, "a counted note: 2".into())
    );
    assert_eq!((cost.user_ns, cost.context_switches, analysis.caveats.truncated), (1000, 7, false));
}
