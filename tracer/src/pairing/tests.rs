//! Each interface's state machine, on written-out events.

use iotape_traces::*;

use super::Pairing;
use crate::wire::{Body, Kind, RawEvent, UNRECORDED, flag};

mod below;

const QUEUE: u64 = 0x1000;
const IMPLIED: u16 = flag::IMPLIED_OFFSET;
const APPENDS: u16 = IMPLIED | flag::APPENDS;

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
        let writer = Writer::new(Vec::new(), &Header::new(Origin::Recording)).unwrap();
        Self { pairing: Pairing::new(0, false, false), writer, api, tid: 1, now: 0 }
    }

    fn by(&mut self, tid: u32, api: Api) -> &mut Self {
        (self.tid, self.api) = (tid, api);
        self
    }

    fn send(&mut self, kind: Kind, op: Op, body: Body) -> &mut Self {
        self.send_coded(kind, op as u8, body)
    }

    fn send_coded(&mut self, kind: Kind, op: u8, body: Body) -> &mut Self {
        // The requests of one AIO call share its time.
        self.now +=
            if kind == Kind::Submit && self.api == Api::Aio && body.tag > 0 { 0 } else { 1000 };
        let event = RawEvent {
            time: self.now,
            tid: self.tid,
            kind: kind as u8,
            api: self.api as u8,
            op,
            lap: 0,
            body,
        };
        self.pairing.take(&event, &mut self.writer).unwrap();
        self
    }

    /// A write of 10 bytes.
    fn write(&mut self, key: u64, tag: u64, offset: u64, flags: u16) -> &mut Self {
        let kind = if self.api == Api::Sync { Kind::Call } else { Kind::Submit };
        let queue = if self.api == Api::Posix { 0 } else { QUEUE };
        self.send(
            kind,
            Op::Write,
            Body { queue, key, tag, offset, flags, file: 2, value: 10, ..Body::default() },
        )
    }

    fn news(&mut self, kind: Kind, key: u64, value: i64) -> &mut Self {
        self.news_at(kind, key, value, u64::MAX)
    }

    fn news_at(&mut self, kind: Kind, key: u64, value: i64, offset: u64) -> &mut Self {
        let queue = if self.api == Api::Posix { 0 } else { QUEUE };
        self.send(kind, Op::Read, Body { queue, key, value, offset, tag: 64, ..Body::default() })
    }

    fn lose_until(&mut self, micros: u64) -> &mut Self {
        let gap = iotape_traces::Gap::new(self.now, micros * 1000, 1, "a test");
        self.writer.event(iotape_traces::Event::Gap(gap)).unwrap();
        self.pairing.go_blind(micros * 1000, &mut self.writer).unwrap();
        self
    }

    fn finish(mut self) -> (Vec<Request>, stats::Analysis) {
        self.pairing.finish(&mut self.writer).unwrap();
        for note in self.pairing.ledger.take_notes() {
            self.writer.event(Event::Note(note)).unwrap();
        }
        let trace = Trace::from_bytes(self.writer.finish(&Summary::default()).unwrap()).unwrap();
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
    script.write(8, 0, 0, 0).write(16, 1, 0, 0).write(24, 2, 0, 0).news(Kind::Return, 0, 2);
    script.news(Kind::Finished, 8, 10).news(Kind::Finished, 8, 10).news(Kind::Wait, 0, 2);
    script.news(Kind::Reaped, 8, 10).news(Kind::Reaped, 16, 10).news(Kind::Return, 0, 2);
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
        script.write(8, 0, 0, 0).news(Kind::Return, 0, 1);
    }
    script.news(Kind::Finished, 8, 10).news(Kind::Reaped, 8, 10).news(Kind::Reaped, 8, 10);
    script.write(8, 0, 0, 0).news(Kind::Return, 0, 1).news(Kind::Reaped, 8, 10);
    let (requests, analysis) = script.finish();
    assert_eq!(times(&requests), [[1, 2, 0, 0], [3, 4, 0, 0], [8, 9, 0, 10]]);
    assert_eq!((analysis.unfinished, analysis.unobserved), (0, 2));
}

#[test]
fn appends_in_one_aio_batch_follow_each_other() {
    let mut script = Script::new(Api::Aio);
    script.write(8, 0, 100, APPENDS).write(16, 1, 100, APPENDS).news(Kind::Return, 0, 2);
    script.write(24, 0, 0, APPENDS).news(Kind::Return, 0, 1);
    assert_eq!(offsets(&script.finish().0), [(100, false), (110, false), (0, false)]);
}

#[test]
fn racing_calls_never_share_an_offset_and_the_kernels_word_is_final() {
    for (seen, settled, expected) in [
        ([100, 100], [u64::MAX; 2], [(100, true), (110, true)]),
        ([100, 110], [u64::MAX; 2], [(100, true), (110, true)]),
        ([100, 100], [110, 100], [(110, false), (100, false)]),
    ] {
        let mut script = Script::new(Api::Sync);
        script
            .by(1, Api::Sync)
            .write(8, 0, seen[0], APPENDS)
            .by(2, Api::Sync)
            .write(8, 0, seen[1], APPENDS);
        script.by(1, Api::Sync).news_at(Kind::Return, 0, 10, settled[0]);
        script.by(2, Api::Sync).news_at(Kind::Return, 0, 10, settled[1]);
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
    script.write(8, 0, 0, IMPLIED).write(16, 0, 0, IMPLIED | flag::CHOSEN_BUFFER).news(
        Kind::Return,
        0,
        2,
    );
    script.news_at(Kind::Cqe, 16, 7, 7).news_at(Kind::Cqe, 8, 10, 17);
    let (requests, _) = script.finish();
    assert_eq!(
        (offsets(&requests), requests[0].length, requests[1].length),
        (vec![(7, false), (0, false)], 10, 64)
    );
}

#[test]
fn a_request_behind_a_timeout_starts_when_that_ends() {
    let mut script = Script::new(Api::Uring);
    script.news(Kind::Linked, 8, 80 + UNRECORDED as i64).write(
        8,
        0,
        0,
        Flags::LINKED.bits() as u16,
    );
    script.news(Kind::Linked, 16, 8).write(16, 0, 0, 0).news(Kind::Return, 0, 3);
    script.now = 200_000_000;
    script.news(Kind::LinkEnds, 80, 0).news(Kind::Cqe, 8, 10).news(Kind::Cqe, 16, 10);
    let (requests, analysis) = script.finish();
    assert_eq!(times(&requests), [[200_001, 0, 200_002, 0], [200_001, 0, 200_003, 0]]);
    assert!(requests[1].flags.contains(Flags::AFTER_LINK) && analysis.findings.is_empty());
}

#[test]
fn a_held_request_whose_start_was_not_seen_has_a_result_and_no_latency() {
    let mut script = Script::new(Api::Uring);
    script.news(Kind::Linked, 8, 80 + UNRECORDED as i64).write(8, 0, 0, 0).news(Kind::Cqe, 8, 10);
    script.news(Kind::Linked, 16, 0).write(16, 0, 0, 0).news(Kind::IoWq, 16, 0).news(
        Kind::Cqe,
        16,
        10,
    );
    let (requests, _) = script.finish();
    assert_eq!(
        (times(&requests), requests[0].result),
        (vec![[3, 0, 0, 0], [6, 0, 7, 0]], Some(10))
    );
}

#[test]
fn a_posix_workers_call_completes_the_request_and_is_none_itself() {
    let mut script = Script::new(Api::Posix);
    script.write(8, 0xb0f, 100, APPENDS).news(Kind::Wait, 0, 1);
    script.by(2, Api::Sync).write(0xb0f, 0, 150, APPENDS).news(Kind::Return, 0, -28);
    script.by(1, Api::Posix).news(Kind::Reaped, 8, -1);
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
        let end = if api == Api::Aio { Kind::Reaped } else { Kind::Cqe };
        let batch = |script: &mut Script, first: u64| {
            for place in 0..4 {
                script.write(8 * (first + place), place, 0, 0);
            }
        };
        batch(&mut script, 1);
        script.lose_until(500).now += 200_000;
        batch(&mut script, 1);
        script.news(end, 8, 10).now = 1_000_000;
        batch(&mut script, 11);
        script.news(Kind::Return, 0, 4).news(Kind::Wait, 0, 1).news(end, 88, 10).news(
            Kind::Return,
            0,
            1,
        );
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
    let mut script = Script::new(Api::Uring);
    script.pairing.uring.goes_by_user_data = true;
    script
}

fn results(requests: &[Request]) -> Vec<Option<i64>> {
    requests.iter().map(|request| request.result).collect()
}

#[test]
fn a_shared_user_data_pairs_nothing_until_its_ring_has_been_empty() {
    let mut script = on_linux_5();
    script.write(8, 7, 0, flag::ALONE).write(16, 7, 0, 0).write(24, 9, 0, 0);
    script.news(Kind::CqeOfData, 7, 1).news(Kind::CqeOfData, 9, 2).news(Kind::CqeOfData, 7, 3);
    script.write(8, 7, 0, 0).news(Kind::CqeOfData, 7, 4);
    script.write(8, 7, 0, flag::ALONE).news(Kind::CqeOfData, 7, 5);
    let (requests, analysis) = script.finish();
    assert_eq!(results(&requests), [None, None, Some(2), None, Some(5)]);
    assert_eq!((analysis.caveats.count_of(&NoteKind::UnpairedCqes), analysis.unfinished), (3, 0));
}

#[test]
fn a_cqe_that_may_be_older_than_the_recording_is_given_to_nobody() {
    let mut script = on_linux_5();
    for _ in 0..3 {
        script.write(8, 0, 0, 0).news(Kind::CqeOfData, 0, 1);
    }
    script.write(16, 1, 0, 0).news(Kind::CqeOfData, 1, 2);
    let (requests, analysis) = script.finish();
    assert_eq!((results(&requests), analysis.unfinished), (vec![None, None, None, Some(2)], 0));
}

#[test]
fn an_unrecorded_requests_cqe_is_not_taken_for_its_namesakes() {
    let mut script = on_linux_5();
    // `news` gives every event the user_data 64.
    script.write(8, 64, 0, flag::ALONE).news(Kind::KeyReused, 16, 0).news(Kind::CqeOfData, 64, 0);
    script.news(Kind::Finished, 8, 10).news(Kind::CqeOfData, 64, 10);
    let (requests, _) = script.finish();
    assert_eq!((results(&requests), times(&requests)), (vec![Some(10)], vec![[1, 0, 4, 0]]));
}

#[test]
fn a_held_request_that_shares_its_user_data_gets_no_latency() {
    let mut script = on_linux_5();
    script.news(Kind::KeyReused, 80, 0).news(Kind::Linked, 8, 80 + UNRECORDED as i64);
    script.write(8, 64, 0, 0).news(Kind::Linked, 16, 8).write(16, 1, 0, 0).now = 200_000_000;
    script.news(Kind::CqeOfData, 64, -62).news(Kind::Finished, 8, 10).news(Kind::CqeOfData, 1, 10);
    let (requests, analysis) = script.finish();
    assert!(requests.len() == 2 && requests.iter().all(|request| request.latency().is_none()));
    assert_eq!(analysis.unfinished, 0);
}
