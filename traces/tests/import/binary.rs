//! blktrace's own files.

use iotape_traces::import::Events;

use crate::{Row, as_rows, convert, convert_named, latencies, warns};

const QUEUE: u64 = 1;
const ISSUE: u64 = 7;
const COMPLETE: u64 = 8;

fn record(big_endian: bool, action: u64, (time, writes, sector, sectors): Row) -> Vec<u8> {
    let fields = [
        (0x6561_7407, 4),
        (0, 4),
        (time, 8),
        (sector, 8),
        (sectors * 512, 4),
        (action | 1 << (16 + u8::from(writes)), 4),
        (9, 4),
        (8 << 20, 4),
        (0, 4),
        (0, 2),
        (0, 2),
    ];
    fields
        .into_iter()
        .flat_map(|(value, width): (u64, usize)| {
            if big_endian {
                value.to_be_bytes()[8 - width..].to_vec()
            } else {
                value.to_le_bytes()[..width].to_vec()
            }
        })
        .collect()
}

#[test]
fn blktrace_completions_are_matched_through_merges_and_splits_across_files() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (big_endian, mut sector, mut files) = (rng.bool(), 0, [Vec::new(), Vec::new()]);
        let queue = |index| {
            let sectors = rng.u64(1..64);
            sector += sectors;
            (index, true, sector - sectors, sectors)
        };
        let queued: Vec<Row> = (0..30).map(queue).collect();
        // The device's requests cut the same stretch at other places.
        let mut cuts: Vec<_> = (0..20).map(|_| rng.u64(..sector)).chain([0, sector]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut pieces: Vec<_> = cuts.windows(2).collect();
        rng.shuffle(&mut pieces);
        let done: Vec<Row> =
            (1000..).zip(pieces).map(|(time, cut)| (time, true, cut[0], cut[1] - cut[0])).collect();
        let issued: Vec<Row> = done.iter().map(|row| (row.0 - 500, row.1, row.2, row.3)).collect();
        for (action, rows) in [(QUEUE, &queued), (ISSUE, &issued), (COMPLETE, &done)] {
            rows.iter()
                .for_each(|&row| files[rng.usize(..2)].extend(record(big_endian, action, row)));
        }

        let (_, requests) = convert(&[&files[0], &files[1]], |_| {}).unwrap();
        assert_eq!(as_rows(&requests), queued);
        for (request, row) in requests.iter().zip(&queued) {
            assert_eq!(
                request.complete,
                done.iter()
                    .filter(|piece| piece.2 < row.2 + row.3 && row.2 < piece.2 + piece.3)
                    .map(|piece| piece.0)
                    .max(),
                "seed {seed}"
            );
        }
        let (_, requests) =
            convert(&[&files[0], &files[1]], |options| options.events = Events::Issue).unwrap();
        assert!(
            as_rows(&requests) == issued
                && requests.iter().all(|request| request.latency() == Some(500))
        );
    }
}

#[test]
fn blktrace_falls_back_on_issue_events_and_refuses_what_it_cannot_read() {
    let issue = record(false, ISSUE, (5, false, 8, 8));
    assert_eq!(as_rows(&convert(&[&issue], |_| {}).unwrap().1), [(0, false, 8, 8)]);
    let newer = [&[9], &issue[1..]].concat();
    assert!(convert(&[&newer], |_| {}).unwrap_err().to_string().contains("version 9"));
    assert!(
        convert(&[&issue.repeat(2)[..70]], |_| {}).unwrap_err().to_string().contains("byte 48")
    );
}

#[test]
fn records_of_64_bytes_read_alike_under_either_version_and_byte_order() {
    for (big_endian, version) in [(false, 7), (false, 8), (true, 7), (true, 8)] {
        let long = |action, row| {
            let mut short = record(big_endian, action, row);
            short[if big_endian { 3 } else { 0 }] = version;
            let action =
                if big_endian { [&[0; 4], &short[28..32]] } else { [&short[28..32], &[0; 4]] };
            [&short[..28], &short[32..36], action[0], action[1], &short[36..], &[0; 12]].concat()
        };
        let file = [long(QUEUE, (0, true, 8, 16)), long(COMPLETE, (7000, true, 8, 16))].concat();
        let (_, requests) = convert(&[&file], |_| {}).unwrap();
        assert_eq!(
            (as_rows(&requests), latencies(&requests)),
            (vec![(0, true, 8, 16)], vec![Some(7)])
        );
    }
}

#[test]
fn a_time_from_before_the_origin_has_wrapped() {
    let events = [(QUEUE, 0, 8), (COMPLETE, 3000, 8), (COMPLETE, 4000, 80), (QUEUE, -1000, 80)];
    let file = events.map(|(action, time, sector): (_, i64, _)| {
        record(false, action, (time as u64, false, sector, 8))
    });
    assert_eq!(latencies(&convert(&[&file.concat()], |_| {}).unwrap().1), [Some(5), Some(3)]);
}

#[test]
fn a_missing_cpus_file_is_named() {
    let file = record(false, QUEUE, (0, false, 8, 8));
    let files = [("d/sda.blktrace.0", &file[..]), ("d/sda.blktrace.2.gz", b"")];
    assert!(warns(&convert_named(&files, |_| {}).unwrap().0, "sda.blktrace.1 is missing"));
    assert!(!warns(&convert_named(&files[..1], |_| {}).unwrap().0, "missing"));
}
