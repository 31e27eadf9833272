//! Each interface's state machine, on written-out events.

use iotape_traces::*;

use super::{Pairing, Setup};
use crate::transport::message::*;
use crate::transport::wire::{BareCqe, Link, WaitCall};

mod below;
mod threads;

const QUEUE: u64 = 0x1000;
/// Of every request that is not recorded.
const OTHER_USER_DATA: u64 = 64;

/// How a write differs from a plain one.
type Change = fn(&mut Submission);

const PLAIN: Change = |_| {};
const IMPLIED: Change = |write| write.flags |= Flags::IMPLIED_OFFSET;
const APPENDS: Change = |write| {
    IMPLIED(write);
    write.appends = true;
};
const ALONE: Change = |write| write.is_alone = true;

/// Events a microsecond apart, of one interface and of thread 1 unless they say otherwise.
struct Script {
    pairing: Pairing,
    writer: Writer<Vec<u8>>,
    api: Api,
    tid: u32,
    now: u64,
}

impl Script {
    fn new(api: Api) -> Self {
        Self::with(api, Setup::default())
    }

    fn with(api: Api, setup: Setup) -> Self {
        let mut header = Header::new(Origin::Recording);
        header.has_wake_ups = setup.capabilities.wake_ups;
        let writer = Writer::new(Vec::new(), &header).unwrap();
        Self { pairing: Pairing::new(setup), writer, api, tid: 1, now: 0 }
    }

    fn by(&mut self, tid: u32, api: Api) -> &mut Self {
        self.tid = tid;
        self.api = api;
        self
    }

    fn send(&mut self, message: Message) -> &mut Self {
        self.now += 1000;
        let at = Stamp { time: self.now, tid: self.tid };
        self.pairing.take(at, message, &mut self.writer).unwrap();
        self
    }

    fn uring(&mut self, event: UringEvent) -> &mut Self {
        self.send(Message::Uring(event))
    }

    fn key(&self, request: u64) -> Key {
        Key { queue: if self.api == Api::Posix { 0 } else { QUEUE }, request }
    }

    fn submission(&self, op: Op, request: u64, length: u64) -> Submission {
        Submission {
            api: self.api,
            op,
            key: self.key(request),
            tag: 0,
            file: 2,
            offset: 0,
            length,
            flags: Flags::empty(),
            op_flags: 0,
            setup_flags: 0,
            segments: 0,
            priority: 0,
            appends: false,
            has_chosen_buffer: false,
            is_alone: false,
        }
    }

    /// A write of 10 bytes.
    fn write(&mut self, key: u64, tag: u64, offset: u64, change: Change) -> &mut Self {
        let mut write = Submission { tag, offset, ..self.submission(Op::Write, key, 10) };
        change(&mut write);
        // The requests of one AIO call share its time.
        if self.api == Api::Aio && tag > 0 {
            self.now -= 1000;
        }
        self.send(match self.api {
            Api::Aio => Message::Aio(AioEvent::Submit(write)),
            Api::Uring => Message::Uring(UringEvent::Submit(write)),
            Api::Posix => Message::Posix(PosixEvent::Submit(write)),
            _ => Message::Call(CallEvent::Begins(write)),
        })
    }

    fn returns(&mut self, result: i64) -> &mut Self {
        self.returns_at(result, None)
    }

    fn returns_at(&mut self, result: i64, position: Option<u64>) -> &mut Self {
        let outcome = Outcome { result, position };
        self.send(match self.api {
            Api::Aio => Message::Aio(AioEvent::Return { result }),
            Api::Uring => Message::Uring(UringEvent::Return),
            _ => Message::Call(CallEvent::Return { outcome, has_missed: false }),
        })
    }

    fn waits(&mut self, minimum: i64) -> &mut Self {
        let call = WaitCall { queue: QUEUE, minimum };
        self.send(match self.api {
            Api::Aio => Message::Aio(AioEvent::Wait(call)),
            Api::Uring => Message::Uring(UringEvent::Wait(call)),
            _ => Message::Posix(PosixEvent::Suspend { process: 0 }),
        })
    }

    fn finished(&mut self, request: u64, result: i64) -> &mut Self {
        let key = self.key(request);
        let outcome = Outcome { result, position: None };
        self.send(match self.api {
            Api::Aio => Message::Aio(AioEvent::Finished(key, outcome)),
            _ => Message::Uring(UringEvent::Finished(key, outcome)),
        })
    }

    /// Or is given its CQE.
    fn reaped(&mut self, request: u64, result: i64) -> &mut Self {
        let key = self.key(request);
        let outcome = Outcome { result, position: None };
        self.send(match self.api {
            Api::Aio => Message::Aio(AioEvent::Reaped(key, outcome)),
            Api::Uring => Message::Uring(UringEvent::Cqe(key, outcome, None)),
            _ => Message::Posix(PosixEvent::Reaped(key, outcome)),
        })
    }

    /// The kernel used a buffer of 64 bytes.
    fn settled(&mut self, request: u64, result: i64, position: u64) -> &mut Self {
        self.uring(UringEvent::Cqe(self.key(request), Outcome::new(result, position), Some(64)))
    }

    fn bare_cqe(&mut self, user_data: u64, result: i64) -> &mut Self {
        self.uring(UringEvent::BareCqe(BareCqe {
            queue: QUEUE,
            user_data,
            result,
            is_mixed: false,
        }))
    }

    /// The request at 80 is not recorded.
    fn linked(&mut self, key: u64, before: u64) -> &mut Self {
        let is_before_recorded = before != 80;
        self.uring(UringEvent::Linked(Link { queue: QUEUE, key, before, is_before_recorded }))
    }

    fn unrecorded(&mut self, request: u64) -> &mut Self {
        let other = Submission { tag: OTHER_USER_DATA, ..self.submission(Op::Read, request, 0) };
        self.uring(UringEvent::Unrecorded(other))
    }

    fn lose_until(&mut self, micros: u64) -> &mut Self {
        let gap = iotape_traces::Gap::new(self.now, micros * 1000, 1, "a test");
        self.writer.event(iotape_traces::Event::Gap(gap)).unwrap();
        self.pairing.go_blind(micros * 1000, &mut self.writer).unwrap();
        self
    }

    fn trace(mut self) -> Trace {
        self.pairing.finish(&mut self.writer).unwrap();
        for note in self.pairing.take_notes() {
            self.writer.event(Event::Note(note)).unwrap();
        }
        Trace::from_bytes(self.writer.finish(&Summary::default()).unwrap()).unwrap()
    }

    fn finish(self) -> (Vec<Request>, stats::Analysis) {
        let trace = self.trace();
        (trace.requests().map(Result::unwrap).collect(), stats::Analysis::of(&trace).unwrap())
    }
}

/// Submit, accept, complete and reap, in microseconds, with 0 for unknown.
fn times(requests: &[Request]) -> Vec<[u64; 4]> {
    let micros = |at: &Request| {
        [Some(at.submit), at.accept, at.complete, at.reap].map(|time| time.unwrap_or(0) / 1000)
    };
    requests.iter().map(micros).collect()
}

fn offsets(requests: &[Request]) -> Vec<(u64, bool)> {
    requests.iter().map(|at| (at.offset, at.flags.contains(Flags::OFFSET_INFERRED))).collect()
}

#[test]
fn aio_keeps_the_first_of_repeated_completions_and_drops_what_was_refused() {
    let mut script = Script::new(Api::Aio);
    script.write(8, 0, 0, PLAIN).write(16, 1, 0, PLAIN).write(24, 2, 0, PLAIN).returns(2);
    script.finished(8, 10).finished(8, 10).waits(2);
    script.reaped(8, 10).reaped(16, 10).returns(2);
    let (requests, analysis) = script.finish();
    assert_eq!(times(&requests), [[1, 2, 3, 6], [1, 2, 0, 7]]);
    assert_eq!((requests[0].reap_minimum, analysis.waits), (2, 1));
    assert_eq!(analysis.caveats.count_of(&NoteKind::RefusedSubmissions), 1);
    assert_eq!(
        analysis
            .caveats
            .count_of(&NoteKind::NoCompletionHook { place: "an unknown file system".into() }),
        1
    );
}

#[test]
fn an_iocb_in_flight_twice_is_not_paired_until_both_are_back() {
    let mut script = Script::new(Api::Aio);
    for _ in 0..2 {
        script.write(8, 0, 0, PLAIN).returns(1);
    }
    script.finished(8, 10).reaped(8, 10).reaped(8, 10);
    script.write(8, 0, 0, PLAIN).returns(1).reaped(8, 10);
    let (requests, analysis) = script.finish();
    assert_eq!(times(&requests), [[1, 2, 0, 0], [3, 4, 0, 0], [8, 9, 0, 10]]);
    assert_eq!((analysis.unfinished, analysis.unobserved), (0, 2));
}

#[test]
fn appends_in_one_aio_batch_follow_each_other() {
    let mut script = Script::new(Api::Aio);
    script.write(8, 0, 100, APPENDS).write(16, 1, 100, APPENDS).returns(2);
    script.write(24, 0, 0, APPENDS).returns(1);
    assert_eq!(offsets(&script.finish().0), [(100, false), (110, false), (0, false)]);
}

#[test]
fn racing_calls_never_share_an_offset_and_the_kernels_word_is_final() {
    for (seen, settled, expected) in [
        ([100, 100], [None; 2], [(100, true), (110, true)]),
        ([100, 110], [None; 2], [(100, true), (110, true)]),
        ([100, 100], [Some(110), Some(100)], [(110, false), (100, false)]),
    ] {
        let mut script = Script::new(Api::Sync);
        script
            .by(1, Api::Sync)
            .write(8, 0, seen[0], APPENDS)
            .by(2, Api::Sync)
            .write(8, 0, seen[1], APPENDS);
        script.by(1, Api::Sync).returns_at(10, settled[0]);
        script.by(2, Api::Sync).returns_at(10, settled[1]);
        let (requests, analysis) = script.finish();
        assert_eq!(
            (offsets(&requests), times(&requests)),
            (expected.into(), vec![[1, 3, 0, 3], [2, 4, 0, 4]])
        );
        assert_eq!(
            analysis.caveats.count_of(&NoteKind::InferredOffsets),
            2 * u64::from(expected[0].1)
        );
    }
}

#[test]
fn a_cqe_settles_the_offset_and_the_length_of_a_chosen_buffer() {
    let mut script = Script::new(Api::Uring);
    let chosen: Change = |write| {
        IMPLIED(write);
        write.has_chosen_buffer = true;
    };
    script.write(8, 0, 0, IMPLIED).write(16, 0, 0, chosen).returns(2);
    script.settled(16, 7, 7).settled(8, 10, 17);
    let (requests, _) = script.finish();
    assert_eq!(
        (offsets(&requests), requests[0].length, requests[1].length),
        (vec![(7, false), (0, false)], 10, 64)
    );
}

#[test]
fn a_request_behind_a_timeout_starts_when_that_ends() {
    let mut script = Script::new(Api::Uring);
    script.linked(8, 80).write(8, 0, 0, |write| write.flags |= Flags::LINKED);
    script.linked(16, 8).write(16, 0, 0, PLAIN).returns(3);
    script.now = 200_000_000;
    script
        .uring(UringEvent::LinkEnds(Key { queue: QUEUE, request: 80 }))
        .reaped(8, 10)
        .reaped(16, 10);
    let (requests, analysis) = script.finish();
    assert_eq!(times(&requests), [[200_001, 0, 200_002, 0], [200_001, 0, 200_003, 0]]);
    assert!(requests[1].flags.contains(Flags::AFTER_LINK) && analysis.findings.is_empty());
}

#[test]
fn a_held_request_whose_start_was_not_seen_has_a_result_and_no_latency() {
    let mut script = Script::new(Api::Uring);
    script.linked(8, 80).write(8, 0, 0, PLAIN).reaped(8, 10);
    script
        .linked(16, 0)
        .write(16, 0, 0, PLAIN)
        .uring(UringEvent::IoWq(Key { queue: QUEUE, request: 16 }))
        .reaped(16, 10);
    let (requests, _) = script.finish();
    assert_eq!(
        (times(&requests), requests[0].result),
        (vec![[3, 0, 0, 0], [6, 0, 7, 0]], Some(10))
    );
}

#[test]
fn a_posix_workers_call_completes_the_request_and_is_none_itself() {
    let mut script = Script::new(Api::Posix);
    script.write(8, 0xb0f, 100, APPENDS).waits(1);
    script.by(2, Api::Sync).write(0, 0xb0f, 150, APPENDS).returns(-28);
    script.by(1, Api::Posix).reaped(8, -1);
    let (requests, _) = script.finish();
    assert_eq!(
        (times(&requests), requests[0].result, requests[0].offset),
        (vec![[1, 0, 4, 5]], Some(-28), 150)
    );
}

#[test]
fn across_a_loss_nothing_is_paired_and_no_batch_is_invented() {
    for api in [Api::Aio, Api::Uring] {
        let mut script = Script::new(api);
        let batch = |script: &mut Script, first: u64| {
            for place in 0..4 {
                script.write(8 * (first + place), place, 0, PLAIN);
            }
        };
        batch(&mut script, 1);
        script.lose_until(500).now += 200_000;
        batch(&mut script, 1);
        script.reaped(8, 10).now = 1_000_000;
        batch(&mut script, 11);
        script.returns(4).waits(1).reaped(88, 10).returns(1);
        // Only this one neither follows the loss nor is followed by it.
        batch(&mut script, 21);
        let (requests, analysis) = script.finish();
        assert_eq!(
            Vec::from_iter(requests.chunk_by(|a, b| a.batch == b.batch).map(<[_]>::len)),
            [4; 4]
        );
        assert_eq!(
            (analysis.unobserved, analysis.unfinished, analysis.submit_batches.count()),
            (8, 7, 1)
        );
    }
}

fn on_linux_5() -> Script {
    Script::with(Api::Uring, Setup { has_bare_cqes: true, ..Setup::default() })
}

fn results(requests: &[Request]) -> Vec<Option<i64>> {
    requests.iter().map(|request| request.result).collect()
}

#[test]
fn a_shared_user_data_pairs_nothing_until_its_ring_has_been_empty() {
    let mut script = on_linux_5();
    script.write(8, 7, 0, ALONE).write(16, 7, 0, PLAIN).write(24, 9, 0, PLAIN);
    script.bare_cqe(7, 1).bare_cqe(9, 2).bare_cqe(7, 3);
    script.write(8, 7, 0, PLAIN).bare_cqe(7, 4);
    script.write(8, 7, 0, ALONE).bare_cqe(7, 5);
    let (requests, analysis) = script.finish();
    assert_eq!(results(&requests), [None, None, Some(2), None, Some(5)]);
    assert_eq!((analysis.caveats.count_of(&NoteKind::UnpairedCqes), analysis.unfinished), (3, 0));
}

#[test]
fn a_cqe_that_may_be_older_than_the_recording_is_given_to_nobody() {
    let mut script = on_linux_5();
    for _ in 0..3 {
        script.write(8, 0, 0, PLAIN).bare_cqe(0, 1);
    }
    script.write(16, 1, 0, PLAIN).bare_cqe(1, 2);
    let (requests, analysis) = script.finish();
    assert_eq!((results(&requests), analysis.unfinished), (vec![None, None, None, Some(2)], 0));
}

#[test]
fn an_unrecorded_requests_cqe_is_not_taken_for_its_namesakes() {
    let mut script = on_linux_5();
    script.write(8, OTHER_USER_DATA, 0, ALONE).unrecorded(16).bare_cqe(OTHER_USER_DATA, 0);
    script.finished(8, 10).bare_cqe(OTHER_USER_DATA, 10);
    let (requests, _) = script.finish();
    assert_eq!((results(&requests), times(&requests)), (vec![Some(10)], vec![[1, 0, 4, 0]]));
}

#[test]
fn a_held_request_that_shares_its_user_data_gets_no_latency() {
    let mut script = on_linux_5();
    script.unrecorded(80).linked(8, 80);
    script.write(8, OTHER_USER_DATA, 0, PLAIN).linked(16, 8).write(16, 1, 0, PLAIN).now =
        200_000_000;
    script.bare_cqe(OTHER_USER_DATA, -62).finished(8, 10).bare_cqe(1, 10);
    let (requests, analysis) = script.finish();
    assert!(requests.len() == 2 && requests.iter().all(|request| request.latency().is_none()));
    assert_eq!(analysis.unfinished, 0);
}
