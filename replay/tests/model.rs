//! Predictions on written-out traces, whose answers can be worked by hand.

use iotape_replay::{DiskModel, Figures, Offer, Predictor, Scenario, Volume};
use iotape_traces::stats::Analysis;
use iotape_traces::synth::{Arrivals, Pattern, Workload};
use iotape_traces::{File, Flags, Header, NoteKind, Op, Request, Summary, Thread, Trace, Writer};

const MS: f64 = 1e6;
const PAGE: u64 = 4096;
const SIZE: u64 = 64 << 20;
const PLAIN: &str = "custom:read=1ms,write=2ms,flush=5ms";

fn disk(text: &str) -> DiskModel {
    text.parse::<Volume>().unwrap().model().unwrap()
}

fn figures(trace: &Trace, text: &str) -> Figures {
    Predictor::new(trace).unwrap().figures(&Scenario::on(disk(text))).unwrap()
}

fn result(trace: &Trace, scenario: &Scenario) -> Analysis {
    let mut bytes = Vec::new();
    Predictor::new(trace).unwrap().run(scenario, &mut bytes).unwrap();
    Analysis::of(&Trace::from_bytes(bytes).unwrap()).unwrap()
}

fn synthetic(change: impl FnOnce(&mut Workload)) -> Trace {
    let mut workload = Workload::default();
    change(&mut workload);
    Trace::from_bytes(workload.write(Vec::new()).unwrap()).unwrap()
}

/// Each of some threads makes the same calls, of 1 µs each and `apart_ns` apart, on a file of its own.
fn calls(
    threads: u32,
    is_direct: bool,
    apart_ns: u64,
    calls: impl IntoIterator<Item = (Op, u64, u64, Flags)>,
) -> Trace {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let mut user = |number: u32| {
        let mut file = File::opened(format!("file{number}"), is_direct);
        file.size = Some(SIZE);
        (
            writer.add_thread(Thread::new(number, number, "")).unwrap(),
            writer.add_file(file).unwrap(),
        )
    };
    let users = Vec::from_iter((1..=threads).map(&mut user));
    for (turn, (op, offset, length, flags)) in (0..).zip(calls) {
        for &(thread, file) in &users {
            let mut row =
                Request::new(turn * (1000 + apart_ns), thread, op, file).at(offset, length);
            row.accept = Some(row.submit + 1000);
            row.reap = row.accept;
            row.result = Some(length as i64);
            row.flags = flags;
            writer.request(&row).unwrap();
        }
    }
    Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()
}

/// A hundred writes of a page, from `start` on, each with a sync.
fn log(threads: u32, start: u64, sync: Op) -> Trace {
    let pair = |page| {
        [(Op::Write, start + page * PAGE, PAGE, Flags::empty()), (sync, 0, 0, Flags::empty())]
    };
    calls(threads, false, 0, (0..100).flat_map(pair))
}

#[track_caller]
fn assert_takes(figures: &Figures, milliseconds: f64) {
    let took = figures.duration_ns as f64 / MS;
    assert!((took / milliseconds - 1.0).abs() < 0.03, "{took} ms, and not {milliseconds}");
}

#[test]
fn a_closed_loop_goes_at_the_least_of_its_depth_the_channels_and_each_cap() {
    let trace = synthetic(|_| {});
    for (settings, iops) in [
        ("", 32_000.0),
        ("parallel=4", 4000.0),
        ("parallel=1,overhead=500us", 2000.0),
        ("iops=3000", 3000.0),
        ("read_iops=2000,write_iops=10", 2000.0),
        ("iops=3000,throughput=4MiB", 1024.0),
    ] {
        assert_takes(&figures(&trace, &format!("{PLAIN},{settings}")), 1e7 / iops);
    }
}

#[test]
fn a_queue_at_a_cap_waits_as_theory_has_it() {
    let trace = synthetic(|workload| {
        workload.count = Some(100_000);
        workload.arrivals = Arrivals::Poisson(800.0);
    });
    // M/D/1 at 80% waits for twice its service time.
    let mean = figures(&trace, "custom:read=1ms,iops=1000,slack=0s").requests.mean().unwrap();
    assert!((mean / MS - 3.0).abs() < 0.15, "{mean}");
    let with_slack = figures(&trace, "custom:read=1ms,iops=1000,slack=1s").requests;
    assert!(with_slack.quantile(0.99).unwrap() < 1_020_000);
}

#[test]
fn latencies_have_the_models_spread_and_grow_with_size() {
    let small = figures(&synthetic(|_| {}), "custom:read=1ms,read_p90=2ms,read_p99=8ms").requests;
    for (share, milliseconds) in [(0.5, 1.0), (0.9, 2.0), (0.99, 8.0)] {
        let error = small.quantile(share).unwrap() as f64 / MS / milliseconds - 1.0;
        assert!(error.abs() < 0.15, "{share}: {error}");
    }
    let large = calls(1, true, 0, [(Op::Read, 0, 1 << 20, Flags::empty())]);
    assert_takes(&figures(&large, "custom:read=1ms,read_per_mib=4ms"), 5.0);
    let split = figures(&large, "custom:read=1ms,largest=256KiB,iops=100,slack=0s");
    assert_eq!(split.disk_requests, 4);
    assert_takes(&split, 31.0);
}

#[test]
fn neighbours_that_wait_are_merged_only_by_a_disk_that_merges() {
    let stream = synthetic(|workload| {
        workload.pattern = Pattern::Sequential;
        workload.arrivals = Arrivals::Fixed(5000.0);
    });
    let [plain, merging] = ["false", "true"]
        .map(|merges| figures(&stream, &format!("{PLAIN},iops=1000,merges={merges}")));
    assert_eq!((plain.disk_requests, plain.disk_bytes), (10_000, merging.disk_bytes));
    assert_takes(&plain, 10_000.0);
    assert_takes(&merging, 2000.0);
    assert!(
        figures(&stream, "custom:read=1us,read_per_mib=100ms,parallel=1,iops=1000,merges=true")
            .duration_ns
            > 3_000_000_000
    );
}

#[test]
fn a_sync_commits_the_journal_only_if_it_must() {
    // A write and a flush; and then the journal's write, a flush, its record and a flush.
    assert_takes(&figures(&log(1, 0, Op::Fdatasync), PLAIN), 700.0);
    assert_takes(&figures(&log(1, SIZE, Op::Fdatasync), PLAIN), 1600.0);
    assert_takes(&figures(&log(1, 0, Op::Fsync), PLAIN), 1600.0);
    assert_takes(&figures(&log(1, SIZE, Op::Fdatasync), &format!("{PLAIN},fua=true")), 1100.0);
    assert_takes(&figures(&log(1, SIZE, Op::Fdatasync), "custom:write=2ms"), 600.0);
}

#[test]
fn syncs_at_once_share_commits_and_flushes() {
    let appends = figures(&log(8, SIZE, Op::Fdatasync), PLAIN);
    assert!(
        (1600.0..2900.0).contains(&(appends.duration_ns as f64 / MS)),
        "{}",
        appends.duration_ns
    );
    assert!(appends.disk_requests < 800 + 2 * 210, "{}", appends.disk_requests);
    let overwrites = figures(&log(8, 0, Op::Fdatasync), PLAIN);
    assert!(
        (700.0..1050.0).contains(&(overwrites.duration_ns as f64 / MS)),
        "{}",
        overwrites.duration_ns
    );
}

#[test]
fn dirty_pages_are_written_once_they_are_old_or_many() {
    let rewrites = |count| {
        calls(1, false, 1_000_000_000, (0..count).map(|_| (Op::Write, 0, 1 << 20, Flags::empty())))
    };
    assert!(figures(&rewrites(25), PLAIN).disk_bytes < 1 << 20);
    assert_eq!(figures(&rewrites(50), PLAIN).disk_bytes >> 20, 1);

    let flood = calls(
        1,
        false,
        0,
        (0..1000).map(|place| (Op::Write, place << 20, 1 << 20, Flags::empty())),
    );
    let mut scenario = Scenario::on(disk("custom:write=1ms,throughput=100MiB"));
    let predictor = Predictor::new(&flood).unwrap();
    assert!(predictor.figures(&scenario).unwrap().duration_ns < 100_000_000);
    // Writers are held once 150 MiB are dirty, and some more is on its way to the disk.
    scenario.memory = Some(1000 << 20);
    assert_takes(&predictor.figures(&scenario).unwrap(), 8300.0);
}

#[test]
fn a_stream_is_read_ahead_and_scattered_reads_are_not() {
    let reads = |step: u64| {
        calls(
            1,
            false,
            0,
            (1..=2048).map(move |turn| (Op::Read, turn * step * PAGE, PAGE, Flags::empty())),
        )
    };
    let stream = figures(&reads(1), PLAIN);
    assert!((64..75).contains(&stream.disk_requests), "{}", stream.disk_requests);
    assert_eq!(figures(&reads(5), PLAIN).disk_requests, 2048);
}

/// Reads of 16 MiB at random, which were all recorded as `flags`.
fn rereads(count: usize, is_direct: bool, flags: Flags) -> Trace {
    let mut rng = fastrand::Rng::with_seed(1);
    calls(
        1,
        is_direct,
        0,
        (0..count).map(|_| (Op::Read, (1 + rng.u64(..4096) * 3) * PAGE, PAGE, flags)),
    )
}

fn with_memory(mebibytes: u64) -> Scenario {
    let mut scenario = Scenario::on(disk(PLAIN));
    scenario.memory = Some(mebibytes << 20);
    scenario
}

#[test]
fn reads_hit_as_they_did_unless_the_memory_is_changed() {
    for (flags, share) in [(Flags::CACHE_HIT, 1.0), (Flags::CACHE_MISS, 0.0)] {
        let trace = rereads(30_000, false, flags);
        assert_eq!(result(&trace, &Scenario::on(disk(PLAIN))).cache_hit_share(), Some(share));
        for (mebibytes, share) in [(4, 0.25), (12, 0.75), (32, 1.0)] {
            let hits = result(&trace, &with_memory(mebibytes)).cache_hit_share().unwrap();
            assert!((hits - share).abs() < 0.03, "{mebibytes} MiB: {hits}");
        }
    }
    let short = result(&rereads(1000, false, Flags::CACHE_MISS), &with_memory(32));
    assert!(short.cache_hit_share() < Some(0.2));
    assert!(short.prediction().unwrap().text.contains("too short to tell"));
}

#[test]
fn direct_reads_gain_only_from_a_cache_in_the_application() {
    let run = result(&rereads(30_000, true, Flags::empty()), &with_memory(8));
    assert_eq!(run.devices[0].all.requests, 30_000);
    let saved = run.caveats.notes.iter().find_map(|note| match note.kind {
        Some(NoteKind::CacheInApplication { percent, .. }) => Some(percent),
        _ => None,
    });
    assert!((47..=53).contains(&saved.unwrap()), "{saved:?}");
}

#[test]
fn pages_that_are_always_new_miss_however_large_the_cache() {
    let mut rng = fastrand::Rng::with_seed(1);
    let read = |turn: u64| {
        let page = if turn.is_multiple_of(25) { 2000 + turn / 5 } else { 1 + 3 * rng.u64(..500) };
        (Op::Read, page * PAGE, PAGE, Flags::CACHE_MISS)
    };
    let hits =
        result(&calls(1, false, 0, (0..20_000).map(read)), &with_memory(1000)).cache_hit_share();
    assert!((0.955..0.965).contains(&hits.unwrap()), "{hits:?}");
}

#[test]
fn a_load_that_only_a_short_run_can_bear_is_not_sustained() {
    let unsynced = calls(
        1,
        false,
        1_000_000,
        (0..1000).map(|place| (Op::Write, place << 20, 1 << 20, Flags::empty())),
    );
    let brief = synthetic(|workload| {
        workload.count = Some(300);
        workload.arrivals = Arrivals::Fixed(20_000.0);
    });
    for trace in [unsynced, brief] {
        assert!(!figures(&trace, "gp3").is_sustained);
        assert!(figures(&trace, "gp3:iops=25000,throughput=1200MiB").is_sustained);
        assert!(
            result(&trace, &Scenario::on(disk("gp3")))
                .warnings()
                .concat()
                .contains("more than the disk's caps")
        );
    }
}

#[test]
fn writes_that_a_cap_holds_back_leave_the_channels_to_reads() {
    let mixed = synthetic(|workload| {
        workload.read_share = 0.9;
        workload.count = Some(2000);
        workload.arrivals = Arrivals::Fixed(1000.0);
    });
    let latencies = figures(&mixed, "custom:read=100us,write_iops=50,parallel=2").requests;
    assert!(latencies.quantile(0.85).unwrap() < 110_000);
}

#[test]
fn a_volume_that_bursts_is_predicted_in_its_steady_state() {
    let at = |rate: f64| {
        let trace = synthetic(|workload| workload.arrivals = Arrivals::Fixed(rate));
        result(&trace, &Scenario::on(disk("gp2:size=100GiB")))
    };
    let heavy = at(1200.0);
    assert!((heavy.iops().unwrap() / 300.0 - 1.0).abs() < 0.03);
    let lasts = heavy.caveats.notes.iter().find_map(|note| match note.kind {
        Some(NoteKind::BurstLasts { lasts_ns, .. }) => Some(lasts_ns as f64 / 1e9),
        _ => None,
    });
    assert!((lasts.unwrap() / (5.4e6 / 900.0) - 1.0).abs() < 0.02, "{lasts:?}");
    assert_eq!(at(200.0).caveats.count_of(&NoteKind::BurstHolds), 1);
}

#[test]
fn presets_have_their_providers_caps_at_every_size() {
    for (text, iops, throughput) in [
        ("gp3", 3000, 125 << 20),
        ("GP3:iops=6000, throughput=250MiB/s", 6000, 250 << 20),
        ("gp2:size=20GiB", 100, 128 << 20),
        ("gp2:size=1TiB", 3072, 250 << 20),
        ("gp2:size=8TiB", 16_000, 250 << 20),
        ("p30", 5000, 200_000_000),
        ("azure-premium:size=300GiB", 2300, 150_000_000),
        ("pd-balanced:size=500GiB", 6000, 280 << 20),
    ] {
        assert_eq!(
            (disk(text).iops(), disk(text).throughput()),
            (Some(iops), Some(throughput)),
            "{text}"
        );
    }
    for name in [
        "gp2",
        "gp3",
        "io2",
        "azure-premium",
        "azure-premium-v2",
        "pd-balanced",
        "hyperdisk-balanced",
    ] {
        let volume: Volume = name.parse().unwrap();
        let sizes =
            if let Some(Offer::Sizes(sizes)) = volume.offer() { sizes } else { vec![1 << 30] };
        let models = Vec::from_iter(sizes.iter().map(|&size| volume.of_size(size).unwrap()));
        assert!(sizes.is_sorted() && models.is_sorted_by_key(DiskModel::iops), "{name}");
        assert!(
            models.is_sorted_by_key(DiskModel::throughput) && models[0].bounds().is_some(),
            "{name}"
        );
    }
}

#[test]
fn a_model_reads_back_as_it_was_written() {
    let model = disk(
        "custom:read=84.2us,read_p99=1.05ms,write=2ms,iops=3000,throughput=1.5GiB,fua=true,slack=0s",
    );
    assert_eq!(DiskModel::from_json(model.to_json().to_string().as_bytes()), Ok(model));
}

#[test]
fn a_spread_that_is_scaled_past_the_limit_can_be_read_back() {
    let model = "gp3:read=40s".parse::<Volume>().unwrap().model().unwrap();
    let back = DiskModel::from_json(model.to_json().to_string().as_bytes()).unwrap();
    assert_eq!(back.to_json()["read_p99"], model.to_json()["read_p99"]);
}
