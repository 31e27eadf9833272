//! Bios, page faults and copies.

use super::*;
use crate::transport::wire::{
    BIO_FOR_SYNCS, BIO_REMAPPED, CopyCall, FaultEnd, FaultStart, QueuedBio, STACKED, ServedBio,
    copy_end, span,
};

impl Script {
    /// Its files are on the first probed disk.
    fn probed() -> Self {
        Self::with(Api::Sync, Setup { locator: Some(Box::new(|_| 1)), ..Setup::default() })
    }

    fn at(&mut self, micros: u64) -> &mut Self {
        self.now = (micros - 1) * 1000;
        self
    }

    fn call(&mut self, op: Op) -> &mut Self {
        self.send(Message::Call(CallEvent::Begins(self.submission(op, 0, 4096))))
    }

    fn queued(&mut self, bio: u64, place: u8, flags: u32) -> &mut Self {
        let flags = flags as u16;
        let bio = QueuedBio { bio, parent: 0, queue: 0, key: 0, bytes: 4096, flags, place };
        self.send(Message::Block(BlockEvent::Queued(bio, Api::Sync)))
    }

    fn served(&mut self, bio: u64, issued_micros: u64) -> &mut Self {
        let bio = ServedBio { bio, issued: issued_micros * 1000, place: 0, goes_on: false };
        self.send(Message::Block(BlockEvent::Served(bio)))
    }
}

/// Each request's time in the queue and at the device, in microseconds.
fn layers(requests: &[Request]) -> Vec<Option<(u64, u64)>> {
    let micros = |block: BlockTime| (block.queue_ns() / 1000, block.device_ns() / 1000);
    requests.iter().map(|request| request.block.map(micros)).collect()
}

#[test]
fn bios_that_overlap_are_not_counted_twice() {
    let mut script = Script::probed();
    script.call(Op::Read).at(10).queued(7, 0, 0).at(20).queued(8, 0, 0);
    script.at(100).served(7, 30).at(120).served(8, 50);
    script.at(200).queued(7, 0, 0).at(250).served(7, 210).at(301).returns(4096);
    let requests = script.finish().0;
    assert_eq!(layers(&requests), [Some((20 + 10, 90 + 40))]);
    assert_eq!(requests[0].file_system_ns(), Some(140_000));
}

#[test]
fn a_journals_write_belongs_to_the_syncs_on_its_disk_and_to_no_read() {
    let mut script = Script::probed();
    script.by(1, Api::Sync).call(Op::Fsync).by(2, Api::Sync).call(Op::Read);
    script.by(9, Api::Sync).at(10).queued(7, 0, BIO_FOR_SYNCS).queued(8, 1, BIO_FOR_SYNCS);
    script.by(3, Api::Sync).at(40).call(Op::Fsync).at(100).served(7, 20).at(150).served(8, 20);
    for tid in 1..=3 {
        script.by(tid, Api::Sync).returns(0);
    }
    assert_eq!(layers(&script.finish().0), [Some((10, 80)), None, Some((0, 60))]);
}

#[test]
fn a_sync_with_a_bio_whose_end_was_missed_gets_no_times_and_is_counted() {
    let mut script = Script::probed();
    script.call(Op::Fsync).queued(7, 0, 0).queued(8, 0, 0).at(50).served(7, 10);
    script.returns(0);
    assert_eq!(script.pairing.ledger.block.untied, 1);
    assert_eq!(layers(&script.finish().0), [None]);
}

#[test]
fn a_slow_read_whose_bios_end_was_missed_is_counted_and_a_quick_one_that_read_ahead_is_not() {
    for (micros, untied) in [(3000, 1), (20, 0)] {
        let mut script = Script::probed();
        script.call(Op::Read).queued(7, 0, 0).at(micros).returns(4096);
        assert_eq!(script.pairing.ledger.block.untied, untied);
    }
}

#[test]
fn a_stacked_device_is_seen_through_only_if_it_passes_everything_on() {
    for (is_passed_on, expected) in [(true, (30, 60)), (false, (0, 90))] {
        let mut script = Script::probed();
        script.call(Op::Read).at(10).queued(7, STACKED | 1, 0);
        if is_passed_on {
            script.at(20).queued(8, 0, BIO_REMAPPED).at(90).served(8, 30);
        }
        script.at(100).served(7, 0).returns(4096);
        assert_eq!(script.pairing.ledger.block.undivided, u64::from(!is_passed_on));
        assert_eq!(layers(&script.finish().0), [Some(expected)]);
    }
}

#[test]
fn a_fault_inside_a_call_takes_its_own_bios_and_the_call_goes_on() {
    let mut script = Script::probed();
    script.call(Op::Write).by(1, Api::Mmap);
    let span = span { offset: 0, length: 4096 };
    let start = FaultStart { span, file: 3, page: 0, has_brought_in: false, is_advice: false };
    script.send(Message::Fault(Op::Read, start));
    script.at(10).queued(7, 0, 0).at(50).served(7, 20);
    let span = span { offset: 8192, length: 16384 };
    script.send(Message::FaultEnds(FaultEnd { span, bytes_moved: 16384, is_cut_short: false }));
    script.by(1, Api::Sync).returns(4096);
    let requests = script.finish().0;
    assert_eq!(layers(&requests), [None, Some((10, 30))]);
    assert_eq!(times(&requests), [[1, 52, 0, 52], [2, 51, 0, 51]]);
    assert_eq!(
        (requests[1].api, requests[1].offset, requests[1].bytes()),
        (Api::Mmap, 8192, 16384)
    );
}

#[test]
fn a_copy_has_the_length_of_its_result_and_one_that_is_refused_is_no_error() {
    let mut script = Script::new(Api::Sync);
    let [from, to] = [(2, 100), (3, 200)].map(|(file, offset)| copy_end { file, offset });
    let call = CopyCall { from, to, length: i64::MAX, flags: 0 };
    for result in [-i64::from(libc::EXDEV), 5000] {
        script.send(Message::Call(CallEvent::Copy { is_clone: false, call })).returns(result);
    }
    let (requests, analysis) = script.finish();
    let rows = requests.iter().map(|row| (row.op, row.offset, row.length));
    assert_eq!(Vec::from_iter(rows), [(Op::Read, 100, 5000), (Op::Write, 200, 5000)]);
    assert_eq!(analysis.totals.errors, 0);
}
