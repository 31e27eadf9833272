//! Each kind of trouble is named, and a healthy trace has none.

use std::time::Duration;

use iotape_traces::stats::{Analysis, FindingKind, Options};
use iotape_traces::*;

const MS: u64 = 1_000_000;

/// Four seconds of writes at depth 4 that take about 200 µs each, as changed by `spoil`.
fn trace(extra: Option<Event>, spoil: impl Fn(&mut Request)) -> Trace {
    trace_with(&Header::default(), extra, spoil)
}

fn trace_with(header: &Header, extra: Option<Event>, spoil: impl Fn(&mut Request)) -> Trace {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut writer = Writer::new(Vec::new(), header).unwrap();
    let (file, thread) =
        (writer.add_file(File::new("f")).unwrap(), writer.add_thread(Thread::default()).unwrap());
    let mut free_at = [0; 4];
    while let Some(slot) = free_at.iter_mut().min().filter(|time| **time < 4000 * MS) {
        let mut request = Request::new(*slot, thread, Op::Write, file).at(0, 4096);
        let end = *slot + rng.u64(100_000..300_000);
        (request.api, request.accept, request.complete, request.reap, request.result) =
            (Api::Aio, Some(*slot + 5000), Some(end), Some(end + 9000), Some(4096));
        spoil(&mut request);
        *slot = request.reap.unwrap_or(u64::MAX);
        writer.request(&request).unwrap();
    }
    extra.into_iter().for_each(|event| writer.event(event).unwrap());
    Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()
}

fn findings(
    extra: Option<Event>,
    spoil: impl Fn(&mut Request),
) -> Vec<(FindingKind, u64, Option<u64>)> {
    Analysis::of(&trace(extra, spoil))
        .unwrap()
        .findings
        .iter()
        .map(|finding| {
            (
                finding.kind,
                (finding.at_ns + MS / 2) / MS,
                finding.duration_ns.map(|length| (length + MS / 2) / MS),
            )
        })
        .collect()
}

fn frozen(request: &mut Request) {
    if (1000 * MS..1500 * MS).contains(&request.submit) {
        (request.complete, request.reap) = (Some(1500 * MS), Some(1500 * MS));
    }
}

fn kinds(spoil: impl Fn(&mut Request)) -> Vec<FindingKind> {
    findings(None, spoil).into_iter().map(|finding| finding.0).collect()
}

#[test]
fn a_healthy_trace_has_no_findings() {
    assert_eq!(kinds(|_| {}), []);
}

#[test]
fn a_stall_is_told_from_a_blocked_submit_and_from_stolen_time() {
    assert_eq!(findings(None, frozen), [(FindingKind::Stall, 1000, Some(500))]);
    let blocked = |request: &mut Request| {
        frozen(request);
        request.accept = request.complete;
    };
    assert_eq!(findings(None, blocked), [(FindingKind::BlockedSubmit, 1000, Some(500))]);
    let mut sample = CpuSample::default();
    (sample.time_ns, sample.steal_ns) = (1550 * MS, 390 * MS);
    assert_eq!(
        findings(Some(Event::Cpu(sample)), frozen),
        [(FindingKind::StolenTime, 1000, Some(500))]
    );
}

/// Makes the one write at about 1 s take 2 s.
fn one_slow(request: &mut Request) {
    if (1000 * MS..1000 * MS + 60_000).contains(&request.submit) {
        (request.complete, request.reap) = (Some(3000 * MS), Some(3000 * MS));
    }
}

#[test]
fn zooming_neither_invents_a_stall_nor_hides_one() {
    let zoomed = |spoil: fn(&mut Request), from: u64, to: u64| {
        let mut options = Options::default();
        (options.from, options.to) =
            (Some(Duration::from_millis(from)), Some(Duration::from_millis(to)));
        Analysis::with(&trace(None, spoil), &options).unwrap()
    };
    let around = zoomed(one_slow, 500, 1500);
    assert_eq!((around.stalls, around.duration_ns), (0, 1000 * MS));
    assert_eq!(around.iops(), Some(around.totals.requests as f64));
    let inside = zoomed(frozen, 1200, 1300);
    assert_eq!((inside.stalls, inside.totals.requests, inside.mean_depth), (1, 0, Some(4.0)));
    assert_eq!(zoomed(frozen, 2000, 3000).findings, []);
}

#[test]
fn every_stall_is_counted_and_every_error_is_named() {
    let analysis = Analysis::of(&trace(None, |request| {
        if request.submit % (500 * MS) > 300 * MS {
            let end = request.submit.next_multiple_of(500 * MS);
            (request.complete, request.reap, request.result) = (Some(end), Some(end), Some(-5));
        } else if request.submit == 0 {
            request.result = Some(-11);
        }
    }))
    .unwrap();
    let says = |text: &str| analysis.findings.iter().any(|finding| finding.text.contains(text));
    assert_eq!(analysis.stalls, 8);
    assert!(
        says("3 shorter ones not listed")
            && says("32 requests failed: Input/output")
            && says("4 requests failed: Resource")
    );
}

#[test]
fn the_other_troubles_are_named() {
    assert_eq!(
        kinds(|request| request.reap = request.complete.map(|time| time + 20 * MS)),
        [FindingKind::LateReaping]
    );
    let reaped_with_the_next = |minimum: u32| {
        move |request: &mut Request| {
            request.complete = Some(request.submit + 20 * MS);
            request.reap = Some(request.submit + 41 * MS);
            request.reap_minimum = minimum;
        }
    };
    assert_eq!(kinds(reaped_with_the_next(1)), [FindingKind::LateReaping]);
    assert_eq!(kinds(reaped_with_the_next(2)), []);
    assert_eq!(kinds(one_slow), [FindingKind::SlowRequest]);
    assert_eq!(kinds(|request| request.flags = Flags::IO_WQ), [FindingKind::IoWq]);
    assert_eq!(
        kinds(|request| request.result = Some(if request.submit == 0 { -5 } else { 4096 })),
        [FindingKind::Errors]
    );
    let sluggish = |request: &mut Request| {
        let end = request.reap.map(|time| time + request.submit / (1000 * MS) / 3 * MS);
        (request.complete, request.reap) = (end, end);
    };
    assert_eq!(kinds(sluggish), [FindingKind::Slowdown, FindingKind::Unsteady]);
    let stuck = |request: &mut Request| {
        if (1000 * MS..1000 * MS + 60_000).contains(&request.submit) {
            (request.complete, request.reap, request.result) = (None, None, None);
        }
    };
    assert_eq!(kinds(stuck), [FindingKind::NeverFinished]);
}

#[test]
fn a_little_steal_on_each_of_many_cpus_does_not_excuse_a_stall() {
    let mut header = Header::default();
    header.host.cpus = Some(64);
    let mut sample = CpuSample::default();
    (sample.time_ns, sample.steal_ns) = (1550 * MS, 64 * 10 * MS);
    let analysis = Analysis::of(&trace_with(&header, Some(Event::Cpu(sample)), frozen)).unwrap();
    assert_eq!((analysis.stalls, analysis.findings[0].kind), (1, FindingKind::Stall));
}

/// Late in a recording: each second, one call submits a sync that takes 200 ms and a read linked
/// behind it. The third such read then takes `third_read`.
fn linked_reads(third_read: u64, extra: Option<Event>) -> Analysis {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let file = writer.add_file(File::new("f")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    for second in 7..12 {
        let time = second * 1000 * MS;
        let read = if second == 9 { third_read } else { MS };
        let chain =
            [(Op::Fsync, Flags::LINKED, 200 * MS), (Op::Read, Flags::AFTER_LINK, 200 * MS + read)];
        let plain = (0..9).map(|_| (Op::Read, Flags::empty(), MS));
        for (op, flags, latency) in chain.into_iter().chain(plain) {
            let mut request = Request::new(time, thread, op, file);
            (request.api, request.flags, request.complete) =
                (Api::Uring, flags, Some(time + latency));
            writer.request(&request).unwrap();
        }
    }
    if let Some(event) = extra {
        writer.event(event).unwrap();
    }
    Analysis::of(&Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()).unwrap()
}

#[test]
fn waiting_behind_a_link_is_no_stall_and_hides_none() {
    assert_eq!(linked_reads(MS, None).findings, []);
    let found = linked_reads(500 * MS, None).findings;
    assert_eq!((found.len(), found[0].at_ns, found[0].duration_ns), (1, 2200 * MS, Some(500 * MS)));
}

#[test]
fn a_loss_is_placed_by_the_clock_of_the_charts() {
    let analysis = linked_reads(MS, Some(Event::Gap(Gap::new(7440 * MS, 8220 * MS, 5, "full"))));
    assert_eq!(analysis.warnings(), ["5 events lost between 440 ms and 1.22 s (full)"]);
    assert_eq!(serde_json::to_value(&analysis).unwrap()["gaps"][0]["at_ns"], 440 * MS);
}
