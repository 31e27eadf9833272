//! Each operation is judged on its own.

use iotape_traces::compare::{Comparison, Options, Run, Verdict};
use iotape_traces::stats::{Analysis, Class};
use iotape_traces::*;

const US: u64 = 1000;

/// 4,000 requests a second apart, each given as its operation and latency.
fn analysis(request: impl Fn(u64) -> (Op, u64)) -> Analysis {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let file = writer.add_file(File::new("f")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    for index in 0..4000 {
        let (op, latency) = request(index);
        let id = writer.request(&Request::new(index * 1_000_000 * US, thread, op, file)).unwrap();
        writer.update(Update::reaped(id, index * 1_000_000 * US + latency, 0)).unwrap();
    }
    Analysis::of(&Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()).unwrap()
}

/// Compares a workload with itself, after its `op`, one request in 200, goes from 2 ms to `after`.
fn compare(op: Op, after: u64) -> Comparison {
    let [before, after] = [2000 * US, after].map(|latency| {
        let request = |index: u64| match index % 200 {
            7 => (op, latency),
            100..110 => (Op::Read, 900_000 * US),
            _ => (Op::Read, 100 * US),
        };
        vec![Run::from(&analysis(request)); 5]
    });
    Comparison::new(&before, &after, &Options::default())
}

#[test]
fn a_rare_operation_that_slows_under_a_slow_read_tail_is_a_regression_and_is_named() {
    for (op, name) in [(Op::Fdatasync, "syncs"), (Op::Write, "writes"), (Op::Discard, "discard")] {
        let slower = compare(op, 400_000 * US);
        assert_eq!((slower.verdict, &slower.decided_by_op[..]), (Verdict::Regression, &[name][..]));
        assert!(slower.reason.starts_with(&format!("p50 of {name} is 200×")), "{}", slower.reason);
        assert_eq!(slower.decided_by, ["p50", "p99"]);
        assert_eq!(compare(op, 2000 * US).verdict, Verdict::Same);
    }
}

#[test]
fn a_checkpoints_sync_file_range_does_not_make_syncs_look_faster() {
    let checkpoint = analysis(|index| match index {
        2000.. if index % 10 > 0 => (Op::SyncRange, 5 * US),
        _ => (Op::Fdatasync, 2000 * US),
    });
    assert_eq!(checkpoint.class_latency(Class::Sync).quantile(0.0), Some(2000 * US));
    let bands = checkpoint.timeline.slices.iter().flat_map(|slice| &slice.latency);
    let medians: Vec<_> = bands.filter_map(|band| Some(band.percentiles?.p50)).collect();
    assert_eq!(medians, [2000 * US; 80]);
}

#[test]
fn the_two_figures_of_a_row_give_its_ratio_however_wild_one_run_was() {
    let runs = |latencies: &[u64]| {
        Vec::from_iter(
            latencies.iter().map(|&latency| Run::from(&analysis(|_| (Op::Read, latency * US)))),
        )
    };
    let (before, after) = (runs(&[100, 100, 100, 900, 100]), runs(&[145, 150, 140, 100, 148]));
    for (is_watched, pairs) in [(false, 5), (true, 5), (true, 4)] {
        let mut options = Options::default();
        options.is_watched = is_watched;
        let row = &Comparison::new(&before[..pairs], &after[..pairs], &options).figures[0];
        assert!((row.candidate / row.baseline / row.ratio - 1.0).abs() < 1e-9, "{row:?}");
    }
}
