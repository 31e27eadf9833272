//! Slowdowns, the critical path, the working set and variations, each against a known truth.

use iotape_traces::stats::{Analysis, Cause, Finding, FindingKind};
use iotape_traces::*;

const MS: u64 = 1_000_000;
const SLOW: std::ops::Range<u64> = 4030 * MS..6030 * MS;

fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn analyse(writer: Writer<Vec<u8>>) -> Analysis {
    Analysis::of(&Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()).unwrap()
}

/// Ten seconds of one request every `gap_ns`, as `shape` makes each; and a load for each tenth.
fn run(gap_ns: u64, shape: impl FnMut(&mut Request), load: impl Fn(&mut LoadSample)) -> Analysis {
    analyse(written(gap_ns, shape, load))
}

fn written(
    gap_ns: u64,
    mut shape: impl FnMut(&mut Request),
    load: impl Fn(&mut LoadSample),
) -> Writer<Vec<u8>> {
    let mut header = Header::new(Origin::Recording);
    header.started_unix_ns = Some(1_800_000_000_000 * MS);
    let mut writer = Writer::new(Vec::new(), &header).unwrap();
    for (tid, name) in [(1, "log"), (2, "table")] {
        writer.add_file(File::new(name)).unwrap();
        writer.add_thread(Thread::new(1, tid, format!("{name} writer"))).unwrap();
    }
    for time in (0..10_000 * MS).step_by(gap_ns as usize) {
        let mut request = Request::new(time, ThreadId(0), Op::Read, FileId(0)).at(0, 4096);
        request.reap = Some(time + MS / 2);
        shape(&mut request);
        writer.request(&request).unwrap();
        if time % (100 * MS) == 0 {
            let mut sample = LoadSample::new(time, time + 100 * MS);
            load(&mut sample);
            writer.event(Event::Load(sample)).unwrap();
        }
    }
    writer
}

fn slowdowns(analysis: &Analysis) -> Vec<&Finding> {
    analysis.findings.iter().filter(|finding| finding.kind == FindingKind::Slowdown).collect()
}

fn slowed(request: &mut Request) {
    if SLOW.contains(&request.submit) {
        request.reap = Some(request.submit + 70 * MS);
    }
}

#[test]
fn a_slowdown_has_its_window_date_factor_and_victims() {
    let syncs_among_reads = |request: &mut Request| {
        if request.submit.is_multiple_of(10 * MS) {
            (request.op, request.file, request.thread) = (Op::Fdatasync, FileId(1), ThreadId(1));
            slowed(request);
        }
    };
    let analysis = run(MS, syncs_among_reads, |_| {});
    let [finding] = slowdowns(&analysis)[..] else { panic!("{:?}", analysis.findings) };
    assert_eq!((finding.at_ns, finding.duration_ns), (SLOW.start, Some(2060 * MS)));
    assert_eq!(
        finding.text,
        "fdatasync ran 140× slower for 2.06 s at 4.03 s (2027-01-15T08:00:04.030Z), taking 70.0 ms against the usual 500 µs, on table, in table writer"
    );
    assert_eq!(serde_json::json!(finding)["factor"].as_f64().map(f64::round), Some(140.0));
    assert_eq!((analysis.slowest.len(), analysis.slowest[0].0), (10, 70 * MS));
}

#[test]
fn each_cause_is_told_from_the_others() {
    let cause = |shape: fn(&mut Request), load: fn(&mut LoadSample)| {
        let analysis = run(
            MS,
            |request| {
                slowed(request);
                shape(request)
            },
            load,
        );
        slowdowns(&analysis)[0].slowdown.as_ref().unwrap().cause
    };
    fn flood(sample: &mut LoadSample) {
        let mut disk = DeviceLoad::default();
        disk.all.bytes_written = if SLOW.contains(&sample.start_ns) { 200 << 20 } else { 4096 };
        sample.devices.push(disk);
    }
    let named = |sample: &mut LoadSample| {
        flood(sample);
        let [mut steady, mut sudden] = [Neighbour::default(), Neighbour::default()];
        (steady.name, steady.bytes_read) = ("steady".into(), 900 << 20);
        (sudden.name, sudden.bytes_written) =
            ("sudden".into(), sample.devices[0].all.bytes_written);
        sample.neighbours = vec![steady, sudden];
    };
    assert!(slowdowns(&run(MS, slowed, named))[0].text.contains("a neighbour, sudden, wrote"));
    let checkpoint = |request: &mut Request| {
        if SLOW.contains(&request.submit) && request.submit.is_multiple_of(2 * MS) {
            (request.op, request.length) = (Op::Write, 4 << 20);
        }
    };
    let misses = |request: &mut Request| {
        let is_slow = SLOW.contains(&request.submit);
        request.flags = if is_slow { Flags::CACHE_MISS } else { Flags::CACHE_HIT };
    };
    let queued =
        |own: &mut Request| own.block = BlockTime::new(own.latency().unwrap() - MS / 2, MS / 4);
    let served = |own: &mut Request| own.block = BlockTime::new(0, own.latency().unwrap() - MS / 4);
    let beside_a_cached_scan = |request: &mut Request| {
        if request.submit.is_multiple_of(2 * MS) {
            (request.length, request.flags) = (4 << 20, Flags::CACHE_HIT);
        }
    };
    assert_eq!(cause(|_| {}, |_| {}), None);
    assert_eq!(cause(beside_a_cached_scan, flood), Some(Cause::Neighbour));
    assert_eq!(cause(queued, flood), Some(Cause::Neighbour));
    assert_eq!(cause(checkpoint, flood), Some(Cause::OwnBurst));
    assert_eq!(cause(misses, |_| {}), Some(Cause::CacheMisses));
    assert_eq!(cause(queued, |_| {}), Some(Cause::Queue));
    assert_eq!(cause(served, |_| {}), Some(Cause::Device));
}

#[test]
fn a_window_has_the_findings_of_the_whole_trace_that_reach_into_it() {
    let bytes = written(MS, slowed, |_| {}).finish(&Summary::default()).unwrap();
    let trace = Trace::from_bytes(bytes).unwrap();
    let within = |from: u64, to: u64| {
        let mut options = stats::Options::default();
        [options.from, options.to] =
            [from, to].map(|ms| Some(std::time::Duration::from_millis(ms)));
        Vec::from_iter(slowdowns(&Analysis::with(&trace, &options).unwrap()).into_iter().cloned())
    };
    let whole = within(0, 20_000);
    assert_eq!(whole.len(), 1);
    assert_eq!(
        [within(3900, 6200), within(5000, 5100), within(7000, 9000)],
        [whole.clone(), whole, vec![]]
    );
}

#[test]
fn a_burst_is_blamed_only_if_those_like_it_were_slow_too() {
    // Half a second of large writes in every three, of which some meet a slow device.
    let cause = |slow_bursts: &[u64]| {
        let shape = |request: &mut Request| {
            let (burst, is_in_one) =
                (request.submit / (3000 * MS), request.submit % (3000 * MS) < 500 * MS);
            if is_in_one && request.submit.is_multiple_of(2 * MS) {
                (request.op, request.length) = (Op::Write, 1 << 20);
            } else if is_in_one && slow_bursts.contains(&burst) {
                request.reap = Some(request.submit + 20 * MS);
                request.block = BlockTime::new(0, 19 * MS);
            }
        };
        slowdowns(&run(MS, shape, |_| {}))[0].slowdown.as_ref().unwrap().cause
    };
    assert_eq!([cause(&[2]), cause(&[0, 1, 2, 3])], [Some(Cause::Device), Some(Cause::OwnBurst)]);
}

#[test]
fn a_disks_parts_never_add_up_to_more_than_it_moved() {
    let load = |sample: &mut LoadSample| {
        let (mut disk, mut shares) = (DeviceLoad::default(), Shares::default());
        (disk.all.bytes_read, shares.ours.bytes_read, shares.others.bytes_read) =
            (4000, 3750, 1250);
        disk.shares = Some(shares);
        sample.devices.push(disk);
    };
    let disk = &run(MS, |_| {}, load).devices[0];
    assert_eq!(disk.shares.unwrap().each().map(|part| part.bytes()), [300_000, 0, 100_000]);
    assert!(
        disk.steps
            .iter()
            .all(|step| step.bandwidth_parts.iter().sum::<f64>() <= step.bandwidth * 1.000_001)
    );
}

#[test]
fn long_tails_raise_no_slowdown_and_hide_few() {
    let tails: [fn(&mut fastrand::Rng) -> f64; 4] = [
        |rng| normal(rng).exp(),
        |rng| (2.0 * normal(rng)).exp(),
        |rng| 1.0 / (1.0 - rng.f64()),
        |rng| if rng.f64() < 0.1 { 100.0 } else { 1.0 },
    ];
    let (mut alarms, mut caught, mut trials) = (0, 0, 0);
    for (seed, gap_ns) in (0..).zip([2 * MS, 10 * MS, 50 * MS].repeat(20)) {
        for tail in tails {
            let has_slowdown = |factor: f64| {
                let mut rng = fastrand::Rng::with_seed(seed);
                let shape = |request: &mut Request| {
                    let factor = if SLOW.contains(&request.submit) { factor } else { 1.0 };
                    request.reap = Some(request.submit + (5e5 * factor * tail(&mut rng)) as u64);
                };
                u32::from(!slowdowns(&run(gap_ns, shape, |_| {})).is_empty())
            };
            (alarms, caught, trials) =
                (alarms + has_slowdown(1.0), caught + has_slowdown(20.0), trials + 1);
        }
    }
    println!("of {trials}: {alarms} false alarms, {caught} caught");
    assert!(alarms == 0 && caught * 100 >= trials * 95, "{alarms}, {caught} of {trials}");
}

#[test]
fn larger_requests_are_no_slowdown() {
    let larger = |request: &mut Request| {
        slowed(request);
        request.length <<= 8 * u32::from(SLOW.contains(&request.submit));
    };
    assert!(slowdowns(&run(MS, larger, |_| {})).is_empty());
}

/// Each commit thinks for 2 µs, and waits for a sync of 6 µs and a read of 1 µs that go together, and
/// then for a write of 2 µs to a file of its own.
fn commits(count: u64) -> Writer<Vec<u8>> {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let [log, table] = ["log", "table"].map(|name| writer.add_file(File::new(name)).unwrap());
    let others =
        Vec::from_iter((0..500).map(|name| writer.add_file(File::new(name.to_string())).unwrap()));
    let thread = writer.add_thread(Thread::default()).unwrap();
    let mut last = None;
    for commit in 0..count {
        let mut make = |start: u64, length: u64, op, file, on: &[RequestId], delay_ns| {
            let mut request = Request::new(commit * 10_000 + start, thread, op, file);
            request.reap = Some(request.submit + length);
            let id = writer.request(&request.at(commit << 12, 4096)).unwrap();
            for &on in on {
                writer
                    .event(Event::Dependency(Dependency::new(id, on, Milestone::End, delay_ns)))
                    .unwrap();
            }
            id
        };
        let both = [(6000, Op::Fdatasync, log), (1000, Op::Read, table)]
            .map(|(length, op, file)| make(0, length, op, file, last.as_slice(), 2000));
        last = Some(make(6000, 2000, Op::Write, others[commit as usize % 500], &both, 0));
    }
    writer
}

#[test]
fn the_critical_path_leaves_out_what_overlaps_at_any_length() {
    for count in [1000, 70_000] {
        let path = analyse(commits(count)).critical_path.unwrap();
        let time = |op| {
            path.parts.iter().filter(|part| part.op == op).map(|part| part.time_ns).sum::<u64>()
        };
        assert_eq!([Op::Fdatasync, Op::Write, Op::Read].map(time), [6000 * count, 2000 * count, 0]);
        assert!(
            path.text.starts_with("60% of the run waited for fdatasync of log"),
            "{}",
            path.text
        );
        assert!(path.text.ends_with("20% of it was not waiting for I/O"));
    }
    assert_eq!(run(MS, |_| {}, |_| {}).critical_path, None);
}

#[test]
fn the_working_set_is_exact_when_small_and_close_when_large() {
    for (pages, error) in [(5000, 0.0), (1 << 28, 0.03)] {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut touched = std::collections::BTreeSet::new();
        let scatter = |request: &mut Request| {
            let page = rng.u64(..pages);
            (request.offset, request.length) = (page * 4096 + 100, 8192);
            touched.extend(page..page + 3);
        };
        let found = run(MS / 8, scatter, |_| {}).footprint.working_set_bytes as f64;
        assert!((found / (touched.len() * 4096) as f64 - 1.0).abs() <= error, "{found}");
    }
}

#[test]
fn tenants_have_their_own_files_and_keep_their_dependencies() {
    let trace = Trace::from_bytes(commits(30_000).finish(&Summary::default()).unwrap()).unwrap();
    let mut variation = Variation::default();
    (variation.copies, variation.converts_calls) = (3, true);
    let mut bytes = Vec::new();
    variation.apply(&trace, &mut bytes).unwrap();
    let varied = Trace::from_bytes(bytes).unwrap();
    let analysis = Analysis::of(&varied).unwrap();
    assert_eq!(
        (analysis.totals.requests, analysis.by_file.len(), analysis.by_thread.len()),
        (270_000, 1506, 3)
    );
    assert_eq!(analysis.critical_path.unwrap().parts[0].time_ns, 6000 * 30_000);
    assert!(varied.requests().all(|request| request.unwrap().queue.is_some()));
}

#[test]
fn tenants_of_an_untimed_trace_take_turns() {
    let mut header = Header::default();
    header.untimed = true;
    let mut writer = Writer::new(Vec::new(), &header).unwrap();
    let file = writer.add_file(File::new("f")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    for _ in 0..1000 {
        writer.request(&Request::new(0, thread, Op::Read, file).at(0, 4096)).unwrap();
    }
    let trace = Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap();
    let (mut variation, mut bytes) = (Variation::default(), Vec::new());
    variation.copies = 2;
    variation.apply(&trace, &mut bytes).unwrap();
    let varied = Trace::from_bytes(bytes).unwrap();
    let files = Vec::from_iter(varied.requests().map(|request| request.unwrap().file));
    assert_eq!((files.len(), files[..128].iter().filter(|&&own| own == file).count()), (2000, 64));
}
