use std::time::Duration;

use super::parallel::Stage;
use crate::filter::Filter;
use crate::stats::{Analysis, Options};
use crate::*;

fn writer() -> (Writer<Vec<u8>>, ThreadId, FileId) {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let file = writer.add_file(File::new("f")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    (writer, thread, file)
}

#[test]
fn more_late_updates_than_fit_in_memory_all_arrive() {
    let (mut writer, thread, file) = writer();
    for time in 0..30_000 {
        writer.request(&Request::new(time, thread, Op::Read, file)).unwrap();
    }
    for id in (0..30_000).rev().filter(|id| id % 7 == 0) {
        writer.update(Update::reaped(RequestId(id), id + 5, 0)).unwrap();
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    let latencies: Vec<_> = trace.requests().map(|request| request.unwrap().latency()).collect();
    let expected: Vec<_> = (0..30_000).map(|id| (id % 7 == 0).then_some(5)).collect();
    assert_eq!(latencies, expected);
}

const SECOND: u64 = 1_000_000_000;

/// Fifty requests a second, a third of them ended late, with a loss, a refusal and a stall.
fn eventful(seconds: u64, is_one_stuck: bool) -> Vec<u8> {
    let (mut writer, thread, file) = writer();
    let mut late = Vec::new();
    for second in 1..=seconds {
        let now = second * SECOND;
        for update in std::mem::take(&mut late) {
            writer.update(update).unwrap();
        }
        for step in 0..50 {
            let submit = now + step * 1000;
            let id = writer.request(&Request::new(submit, thread, Op::Read, file)).unwrap();
            let latency = if second % 29 == 0 { SECOND * 9 / 10 } else { 5000 + step };
            match (second, step) {
                (70, 0) if is_one_stuck => {}
                (13, 1) => late.push(Update::flagged(id, Flags::REJECTED)),
                (40, 2) => writer.update(Update::reaped(id, submit + 20 * SECOND, 0)).unwrap(),
                _ if step % 3 == 0 => late.push(Update::reaped(id, submit + latency, 0)),
                _ => writer.update(Update::reaped(id, submit + latency, 0)).unwrap(),
            }
        }
        if second == 7 {
            writer.event(Event::Gap(Gap::new(now, now + 10, 3, "a test"))).unwrap();
        }
        if second % 20 == 0 {
            let (user_ns, system_ns) = (Some(second * second * 1000), Some(0));
            let sample = CpuSample { time_ns: now, user_ns, system_ns, ..CpuSample::default() };
            writer.event(Event::Cpu(sample)).unwrap();
        }
        writer.advance(now + SECOND * 9 / 10).unwrap();
    }
    for update in late {
        writer.update(update).unwrap();
    }
    writer.finish(&Summary::default()).unwrap()
}

/// A salvage never uses the index.
fn with_and_without_index(bytes: Vec<u8>) -> [Trace; 2] {
    [Trace::from_bytes(bytes.clone()).unwrap(), Trace::salvage_bytes(bytes).unwrap()]
}

#[test]
fn a_part_reads_the_same_through_the_index() {
    for is_one_stuck in [false, true] {
        let traces = with_and_without_index(eventful(100, is_one_stuck));
        for (from, to) in (0..104).step_by(4).flat_map(|from| [(from, from + 1), (from, from + 9)])
        {
            let [from, to] = [from, to].map(|seconds| Some(Duration::from_secs(seconds)));
            let [indexed, plain] = traces.each_ref().map(|trace| {
                let analysis = Analysis::with(trace, &Options { from, to, ..Options::default() });
                let kept =
                    Filter { from, to, ..Filter::default() }.apply(trace, Vec::new()).unwrap();
                format!(
                    "{:?} {kept:?}",
                    Analysis { catalog: Catalog::default(), ..analysis.unwrap() }
                )
            });
            assert!(indexed == plain, "from {from:?} to {to:?}:\n{indexed}\n{plain}");
        }
    }
}

#[test]
fn a_part_opens_few_chunks() {
    let trace = Trace::from_bytes(eventful(1000, false)).unwrap();
    let mut reader = trace.reader_for(&(600 * SECOND..601 * SECOND), 0);
    while reader.next_chunk().unwrap().is_some() {}
    assert!(reader.passed_over() > 35_000, "{}", reader.passed_over());
}

#[test]
fn no_chunk_of_updates_is_read_more_than_a_few_times() {
    for trace in with_and_without_index(eventful(1000, false)) {
        let mut reader = trace.reader();
        while reader.next_chunk().unwrap().is_some() {}
        assert!(
            reader.admission.late.chunks_read < 4 * 1000,
            "{}",
            reader.admission.late.chunks_read
        );
    }
}

/// The submit times that each of two stages saw, and how many chunks were damaged.
fn on_threads(trace: &Trace, threads: usize) -> Result<([Vec<u64>; 2], u64)> {
    let (mut first, second, mut reader) = (Vec::new(), Stage::new(Vec::new()), trace.reader());
    let times = |requests: &[Request]| Vec::from_iter(requests.iter().map(|own| own.submit));
    reader.on_threads(
        threads,
        |chunk, (): &mut ()| {
            first.extend(times(chunk.requests));
            Ok(())
        },
        |turn, rows, ()| second.visit(turn, |seen| seen.extend(times(rows.requests()))),
    )?;
    Ok(([first, second.into_inner()], reader.caveats().damaged_chunks))
}

#[test]
fn threads_see_what_one_reader_does_damage_and_all() {
    let (whole, mut rng) = (eventful(200, false), fastrand::Rng::with_seed(1));
    for flips in 0..20 {
        let mut bytes = whole.clone();
        (0..flips).for_each(|_| bytes[rng.usize(1000..whole.len())] ^= 1);
        let opened = [Trace::from_bytes(bytes.clone()), Trace::salvage_bytes(bytes)];
        for trace in opened.into_iter().flatten() {
            let (mut reader, mut times) = (trace.reader(), Vec::new());
            let expected = loop {
                match reader.next_chunk() {
                    Ok(Some(chunk)) => times.extend(chunk.requests.iter().map(|own| own.submit)),
                    Ok(None) => {
                        break Ok(([times.clone(), times], reader.caveats().damaged_chunks));
                    }
                    Err(error) => break Err(error.to_string()),
                }
            };
            assert_eq!(on_threads(&trace, 5).map_err(|error| error.to_string()), expected);
        }
    }
}

#[test]
#[should_panic]
fn a_panic_in_one_thread_does_not_leave_the_others_waiting() {
    let (trace, stage) = (Trace::from_bytes(eventful(200, false)).unwrap(), Stage::new(0));
    let count = |chunks: &mut u32| {
        *chunks += 1;
        assert!(*chunks != 50);
    };
    let _ = trace.reader().on_threads(
        4,
        |_, (): &mut ()| Ok(()),
        |turn, _, ()| stage.visit(turn, count),
    );
}
