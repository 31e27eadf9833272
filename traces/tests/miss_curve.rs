//! The miss curve against an exact LRU.

use std::collections::{BTreeMap, HashMap};

use iotape_traces::stats::{Analysis, MissCurve};
use iotape_traces::{File, Header, Op, Request, Summary, Thread, Trace, Writer};

/// Each is an operation, a first page, and how many pages.
type Touches = [(Op, u64, u64)];

fn curve_of(touches: &Touches) -> MissCurve {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let file = writer.add_file(File::new("data")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    for (time, &(op, page, pages)) in (0..).zip(touches) {
        let mut row = Request::new(time, thread, op, file).at(page << 12, pages << 12);
        row.result = Some(row.length as i64);
        writer.request(&row).unwrap();
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    Analysis::of(&trace).unwrap().miss_curve
}

fn exact(touches: &Touches, cache_bytes: u64) -> f64 {
    let (mut turns, mut by_age) = (HashMap::new(), BTreeMap::new());
    let (mut reads, mut misses) = (0, 0);
    let pages = touches
        .iter()
        .flat_map(|&(op, first, count)| (first..first + count).map(move |page| (op, page)));
    for (turn, (op, page)) in pages.enumerate() {
        let was_there =
            turns.insert(page, turn).and_then(|before| by_age.remove(&before)).is_some();
        by_age.insert(turn, page);
        if by_age.len() as u64 > cache_bytes >> 12 {
            turns.remove(&by_age.pop_first().unwrap().1);
        }
        reads += u32::from(op == Op::Read);
        misses += u32::from(op == Op::Read && !was_there);
    }
    f64::from(misses) / f64::from(reads)
}

#[track_caller]
fn assert_within(touches: &Touches, most: f64) {
    let curve = curve_of(touches);
    assert!(curve.points.len() > 12, "{curve:?}");
    for point in curve.points.iter().step_by(curve.points.len() / 5) {
        let truth = exact(touches, point.cache_bytes);
        assert!((point.miss_share - truth).abs() <= most, "{point:?} against {truth}");
    }
}

/// Small pages are far more often used than large ones.
fn skewed(count: usize, pages: u64, longest: u64) -> Vec<(Op, u64, u64)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let touch = |_| {
        let op = if rng.u8(..5) == 0 { Op::Write } else { Op::Read };
        (op, (rng.f64().powi(4) * pages as f64) as u64, rng.u64(1..=longest))
    };
    (0..count).map(touch).collect()
}

#[test]
fn a_small_working_set_gives_the_exact_curve() {
    assert_within(&skewed(30_000, 5000, 3), 1e-9);
}

#[test]
fn a_sampled_curve_is_within_two_points() {
    assert_within(&skewed(500_000, 600_000, 1), 0.02);
    assert_within(&skewed(40_000, 600_000, 32), 0.02);
}

#[test]
fn a_trace_that_still_meets_new_pages_is_too_short() {
    let settled = curve_of(&skewed(30_000, 1000, 1));
    assert!(settled.text().unwrap().ends_with("a larger one would gain little"), "{settled:?}");
    let scan = curve_of(&Vec::from_iter((0..1000).map(|page| (Op::Read, page, 1))));
    assert!(scan.text().unwrap().contains("too short to tell") && scan.is_settled() == Some(false));
    assert_eq!(curve_of(&[(Op::Write, 0, 1)]).is_settled(), None);
}
