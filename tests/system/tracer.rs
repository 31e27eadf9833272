//! What the tracer sees. These run on this kernel, and again in each guest with each probe set.

use std::sync::LazyLock;

use iotape_traces::{Api, Flags, Milestone, NoteKind, Op, Request};

use crate::support::{Bench, Loaded, iolog, shapes, sorted};
use crate::workloads::{self, moving::BYTES};

crate::tests! {
    "root fio" every_fio_engine_matches_fios_own_log,
    "root" native_aio_keeps_its_details_and_drops_what_was_refused,
    "root" results_reaped_from_the_aio_ring_are_read_at_the_next_call,
    "root" io_uring_keeps_its_details_through_links_forks_and_overflow,
    "root" requests_that_share_their_user_data_are_paired_rightly_or_counted,
    "root" posix_aio_is_counted_once,
    "root" synchronous_calls_are_all_seen_and_the_loader_is_not,
    "root" files_are_named_whatever_becomes_of_them,
    "root" appends_in_one_batch_follow_each_other_unless_told_not_to,
    "root" racing_threads_get_the_offsets_that_the_file_shows,
    "root" what_io_uring_decides_late_is_recorded_as_it_happened,
    "root" overlayfs_has_its_completions_or_the_trace_says_why_not,
    "root" the_life_of_a_file_is_followed_through_links_and_renames,
    "root" each_buffered_read_says_whether_the_cache_served_it,
    "root" a_thread_that_was_woken_by_another_depends_on_its_request,
    "root" each_way_of_copying_counts_for_both_of_its_files,
    "root" faults_and_msync_are_requests_of_their_mapping,
    "root" a_fault_counts_whatever_its_file_is_called_and_though_a_signal_cuts_it_short,
    "root" a_loss_invents_no_small_batches,
    "root" lost_events_are_counted_and_never_mispaired,
}

pub fn probes() -> String {
    std::env::var("IOTAPE_PROBES").unwrap_or("auto".into())
}

pub fn record(flags: &str, command: &str) -> (Bench, Loaded) {
    let (bench, probes) = (Bench::new(), probes());
    bench.run(&format!("iotape record -o t.iotape --probes {probes} {flags} -- {command}"));
    let loaded = bench.load("t.iotape");
    (bench, loaded)
}

fn record_whole(command: &str) -> (Bench, Loaded) {
    let (bench, loaded) = record("", command);
    assert_eq!(loaded.analysis.caveats.gaps, []);
    (bench, loaded)
}

/// One recording serves several tests, as attaching is slow under emulation.
static RECORDED: LazyLock<Loaded> = LazyLock::new(|| {
    let loaded = record_whole(&workloads::command(
        "signalled private copies aio aio_ring uring namesakes sync batched_appends links files posix names cache handover mappings overlay",
    ))
    .1;
    assert_eq!(loaded.analysis.unfinished, 0);
    loaded
});

fn queued(file: &str) -> Vec<Request> {
    RECORDED.on(file).into_iter().filter(|request| request.api != Api::Sync).collect()
}

fn has(hook: &str) -> bool {
    RECORDED.trace.header().probes.iter().any(|probe| probe == hook)
}

/// Linux 5 tells less: it cannot skip a CQE, shows no overflow, and gives a CQE's user_data alone.
fn goes_by_user_data() -> bool {
    !has("io_uring_cqe_overflow")
}

fn results(requests: &[Request]) -> Vec<i64> {
    requests.iter().map(|request| request.result.unwrap()).collect()
}

fn every_fio_engine_matches_fios_own_log() {
    let jobs = [
        ("libaio-1", Api::Aio, "--ioengine=libaio"),
        ("libaio-2", Api::Aio, "--ioengine=libaio --iodepth_batch_submit=4"),
        (
            "ring-reap",
            Api::Aio,
            "--ioengine=libaio --userspace_reap --iodepth_batch_complete_min=0",
        ),
        ("uring-1", Api::Uring, "--ioengine=io_uring"),
        ("uring-2", Api::Uring, "--ioengine=io_uring --registerfiles --fixedbufs"),
        ("sqpoll", Api::Uring, "--ioengine=io_uring --sqthread_poll --registerfiles"),
        ("posixaio", Api::Posix, "--ioengine=posixaio"),
        ("psync", Api::Sync, "--ioengine=psync"),
    ];
    let each: String = (1..).zip(jobs).map(|(seed, (name, _, flags))| format!(" --name={name} --filename={name}.data --write_iolog={name}.log --randseed={seed} {flags}")).collect();
    let (bench, recorded) = record_whole(&format!(
        "fio --rw=randrw --bssplit=4k/50:16k/30:64k/20 --size=4m --direct=1 --iodepth=8{each}"
    ));
    for (name, api, _) in jobs {
        let is_the_jobs = |request: &Request| {
            request.api == api
                && recorded.catalog[request.file].is_direct()
                && request.op.transfers()
        };
        let requests: Vec<_> =
            recorded.on(&format!("/{name}.data")).into_iter().filter(is_the_jobs).collect();
        let logged = iolog(&bench.text(&format!("{name}.log")));
        assert!(logged.len() > 100);
        assert_eq!(shapes(&requests), logged, "{name}");
        assert!(
            requests.iter().all(|request| request.result == Some(request.length as i64)),
            "{name}"
        );
        assert!(
            name == "ring-reap" || requests.iter().all(|request| request.end().is_some()),
            "{name}"
        );
        assert_eq!(
            requests
                .iter()
                .any(|request| request.flags.contains(Flags::FIXED_BUFFER | Flags::FIXED_FILE)),
            name == "uring-2"
        );
    }
}

fn native_aio_keeps_its_details_and_drops_what_was_refused() {
    let requests = queued("/aio.data");
    assert_eq!(
        shapes(&requests[..5]),
        [
            ("read", 4096, 4096),
            ("write", 8192, 12288),
            ("fsync", 0, 0),
            ("fdatasync", 0, 0),
            ("read", 40960, 4096)
        ]
    );
    assert_eq!(
        (requests[0].flags, requests[0].priority, requests[0].reap_minimum),
        (Flags::EVENTFD, 2 << 13 | 5, 4)
    );
    assert_eq!((requests[1].segments, requests[1].op_flags), (2, libc::RWF_DSYNC as u32));
    assert_eq!(
        requests.chunk_by(|a, b| a.batch == b.batch).map(<[_]>::len).collect::<Vec<_>>(),
        [4, 1, 300, 1, 1, 1]
    );
    assert_eq!(results(&requests[305..]), [4096, 8192, -i64::from(libc::EINVAL)]);
    assert!(requests.iter().all(|request| request.accept <= request.reap
        && request.accept.is_some()
        && request.complete <= request.reap));
    assert_eq!(RECORDED.count(NoteKind::RefusedSubmissions), 4);

    assert_eq!(
        requests[5..305].iter().all(|request| request.complete.is_some()),
        has("iomap_dio_complete") || has("aio_complete") || has("aio_complete_rw")
    );
    assert_eq!(requests[2].complete.is_some(), has("aio_complete"));
    assert!(
        std::env::var("IOTAPE_PROBES").is_ok_and(|probes| probes != "tracepoints")
            <= has("aio_complete"),
        "a guest takes function probes"
    );
}

fn results_reaped_from_the_aio_ring_are_read_at_the_next_call() {
    let requests = queued("/ring.data");
    assert_eq!(results(&requests), (1..=workloads::RING_READS as i64).collect::<Vec<_>>());
    assert!(
        requests.iter().all(|request| request.flags == Flags::RING_REAPED | Flags::CACHE_HIT
            && request.reap.is_none())
    );
}

fn io_uring_keeps_its_details_through_links_forks_and_overflow() {
    let requests = queued("/uring.data");
    let ops: Vec<_> = requests.iter().map(|request| request.op).collect();
    assert_eq!(
        ops,
        [Op::Read, Op::Write, Op::Fdatasync, Op::Read, Op::Read, Op::Read, Op::Allocate, Op::Read]
    );
    assert_eq!(
        (results(&requests[..5]), results(&requests[6..])),
        (vec![16384, 8192, 0, 4096, -22], vec![0, 4096])
    );
    assert!(
        requests[0].segments == 3
            && requests[1].flags.contains(Flags::LINKED | Flags::FIXED_FILE | Flags::FIXED_BUFFER)
            && requests[2].flags.contains(Flags::AFTER_LINK)
    );
    assert!(
        requests[3].flags.contains(Flags::FORCE_ASYNC | Flags::IO_WQ)
            && requests[5].flags.contains(Flags::SKIP_CQE) != goes_by_user_data()
    );
    assert!(requests[..5].iter().all(|request| request.batch == requests[0].batch
        && request.accept.is_some()
        && request.reap.is_none()));
    assert_eq!(requests[7].queue, requests[0].queue);
    assert_ne!(RECORDED.catalog[requests[7].thread].pid, RECORDED.catalog[requests[0].thread].pid);
    assert_eq!(RECORDED.count(NoteKind::OtherOpcode { opcode: "nop".into() }), 1);

    let overflowing = queued("/overflow.data");
    assert_eq!(results(&overflowing), (100..108).collect::<Vec<_>>());
    assert_eq!(
        overflowing.iter().filter(|request| request.flags.contains(Flags::CQE_OVERFLOW)).count(),
        if goes_by_user_data() { 0 } else { 4 }
    );
}

fn requests_that_share_their_user_data_are_paired_rightly_or_counted() {
    let requests = queued("/namesakes.data");
    let (paired, unseen): (Vec<Request>, _) =
        requests.iter().partition(|request| request.result.is_some());
    assert!(paired.iter().all(|request| request.result == Some(request.length as i64)));
    assert!(unseen.iter().all(|request| request.flags.contains(Flags::END_UNSEEN)));
    assert_eq!((requests.len(), requests[3].result), (4, Some(4)));
    assert_eq!(RECORDED.count(NoteKind::UnpairedCqes), unseen.len() as u64);
    assert!(unseen.is_empty() || goes_by_user_data());
}

fn posix_aio_is_counted_once() {
    let requests = &RECORDED.on("/posix.data")[3..];
    assert_eq!(
        shapes(requests),
        [
            ("read", 0, 1000),
            ("write", 5000, 1000),
            ("fdatasync", 0, 0),
            ("read", 10_000, 1000),
            ("write", 15_000, 1000)
        ]
    );
    assert_eq!(results(requests), [1000, 1000, 0, 1000, 1000]);
    assert!(requests.iter().all(|request| request.api == Api::Posix
        && request.complete.is_some()
        && request.complete <= request.reap));
    assert!(
        requests[0].flags == Flags::NOTIFY_SIGNAL | Flags::CACHE_HIT
            && requests[3].batch == requests[4].batch
            && requests[2].batch != requests[3].batch
    );
}

fn synchronous_calls_are_all_seen_and_the_loader_is_not() {
    let requests = RECORDED.on("/sync.data");
    let (create, requests) = requests.split_first().unwrap();
    assert_eq!((create.op, create.result), (Op::Create, Some(0)));
    let writes = [("write", 0, 300), ("write", 1000, 200), ("write", 300, 30), ("write", 2000, 40)];
    let reads = [("read", 0, 50), ("read", 70, 60), ("read", 50, 80), ("read", 2000, 300)];
    let rest = [
        ("fsync", 0, 0),
        ("fdatasync", 0, 0),
        ("sync_range", 0, 4096),
        ("allocate", 0, 65536),
        ("discard", 4096, 8192),
        ("truncate", 500, 0),
        ("write", 500, 5),
    ];
    assert_eq!(shapes(requests), [&writes[..], &reads, &rest].concat());
    assert_eq!((requests[3].op_flags, requests[7].result), (libc::RWF_DSYNC as u32, Some(40)));
    // That write waited for the disk, though not for its page.
    assert_eq!(requests[3].flags, Flags::CACHE_HIT);
    assert!(
        RECORDED
            .catalog
            .files()
            .all(|(_, file)| (!file.path.contains(".so") || file.path.ends_with(".data"))
                && !file.path.starts_with("/proc")
                && !file.path.ends_with("iotape"))
    );
}

fn files_are_named_whatever_becomes_of_them() {
    let file = |ending: &str| {
        &RECORDED.catalog[RECORDED.on(ending).last().unwrap_or_else(|| panic!("{ending}")).file]
    };
    assert!(
        file("/first.data").path.starts_with('/')
            && file("/first.data").identity != file(workloads::LONG_NAME).identity
    );
    assert!(
        RECORDED.on("/deleted.data").iter().map(|request| request.op).eq([
            Op::Create,
            Op::Unlink,
            Op::Write
        ]) && file("/aio.data").is_direct()
            && file("/aio.data").size == Some(2 << 20)
    );
    assert_eq!(file("/inner/contained.data").filesystem.as_deref(), Some("tmpfs"));
    assert!(RECORDED.catalog[RECORDED.on("/contained.data")[0].thread].pid > Some(1));
    let mut processes = sorted(
        RECORDED.on(".brief").iter().map(|request| RECORDED.catalog[request.thread].pid).collect(),
    );
    processes.dedup();
    assert_eq!(processes.len(), 20);
}

fn lost_events_are_counted_and_never_mispaired() {
    let (_, recorded) =
        record("--buffer 20KiB --no-posix --drain-threads 1", &workloads::command("flood"));
    let (requests, caveats) = (recorded.queued(), &recorded.analysis.caveats);
    assert!(
        caveats.lost_events >= 60_000 - requests.len() as u64
            && caveats.lost_events > 0
            && !caveats.gaps.is_empty()
    );
    assert!(requests.iter().filter(|request| request.result.is_some()).count() > 10);
    assert!(
        requests
            .iter()
            .all(|request| request.result.is_none_or(|result| result == request.length as i64))
    );
    assert_eq!(recorded.analysis.unfinished, 0);
}

/// The bytes of a file's reads or writes that have some flags and interface.
fn moved(file: &str, op: Op, is_wanted: impl Fn(&Request) -> bool) -> usize {
    let own =
        RECORDED.on(file).into_iter().filter(|request| request.op == op && is_wanted(request));
    own.map(|request| request.bytes() as usize).sum()
}

fn each_way_of_copying_counts_for_both_of_its_files() {
    for (source, copy, way) in [
        ("/copied.origin", "/sent.copy", Flags::SENDFILE),
        ("/copied.origin", "/ranged.copy", Flags::COPY_RANGE),
        ("/spliced.origin", "/spliced.copy", Flags::SPLICE),
    ] {
        let by_it = |request: &Request| request.flags.contains(way) && request.latency().is_some();
        assert_eq!(
            [moved(source, Op::Read, by_it), moved(copy, Op::Write, by_it)],
            [BYTES; 2],
            "{way:?}"
        );
    }
    assert_eq!(shapes(&RECORDED.on("/ranged.copy")[1..2]), [("write", 4096, BYTES as u64)]);
    let spliced = RECORDED.on("/spliced.copy");
    assert_eq!(
        shapes(&spliced[spliced.len() - 2..]),
        [("write", BYTES as u64 - 65536, 65536), ("syncfs", 0, 0)]
    );
    // Its time went in waiting for the socket.
    assert_eq!(moved("/served.origin", Op::Read, |request| request.latency().is_none()), BYTES);
    assert!(RECORDED.on(".copy").iter().all(|request| !request.failed()));
}

fn faults_and_msync_are_requests_of_their_mapping() {
    let is_mapped = |request: &Request| request.api == Api::Mmap && request.latency().is_some();
    assert_eq!(moved("/faulted.origin", Op::Read, is_mapped), BYTES);
    assert_eq!([Op::Read, Op::Write].map(|op| moved("/dirtied.copy", op, is_mapped)), [0, BYTES]);
    let last = *RECORDED.on("/dirtied.copy").last().unwrap();
    assert_eq!((last.api, shapes(&[last])), (Api::Mmap, vec![("fdatasync", 1 << 20, 1 << 20)]));
    assert_eq!(RECORDED.analysis.kernel_counts.as_ref().unwrap().shortfall(), None);
}

fn a_fault_counts_whatever_its_file_is_called_and_though_a_signal_cuts_it_short() {
    for file in ["/private.so.data", "/signalled.origin"] {
        assert_eq!(moved(file, Op::Read, |request| request.api == Api::Mmap), BYTES, "{file}");
    }
}

fn a_loss_invents_no_small_batches() {
    let (_, recorded) = record("--buffer 20KiB --no-posix", &workloads::command("batches"));
    let sizes = &recorded.analysis.submit_batches;
    assert!(recorded.analysis.caveats.lost_events > 0 && sizes.count() >= 20);
    assert_eq!(Vec::from_iter(sizes.values()), [(8, sizes.count())]);
}

fn appends_in_one_batch_follow_each_other_unless_told_not_to() {
    let requests = &RECORDED.on("/batch.log")[1..];
    let placed: Vec<_> = requests.iter().map(|request| (request.offset, request.length)).collect();
    assert_eq!(
        placed,
        [(0, 10), (10, 20), (30, 30), (60, 40), (100, 50), (150, 60), (210, 70), (7, 3)]
    );
    assert!(requests.iter().all(|request| request.flags.contains(Flags::OFFSET_INFERRED)
        == (request.api == Api::Uring && goes_by_user_data())));
}

fn racing_threads_get_the_offsets_that_the_file_shows() {
    let (bench, recorded) = record(
        "--no-posix --buffer 32MiB --drain-threads 2",
        &workloads::command("racing_appends"),
    );
    for (name, op) in
        [("append.race", Op::Write), ("position.race", Op::Write), ("position.race", Op::Read)]
    {
        let mut requests = recorded.on(name);
        requests.retain(|request| request.op == op);
        requests.sort_by_key(|request| request.offset);
        assert_eq!(requests.len(), 4 * workloads::implied::RACING_CALLS);
        let content = bench.read(name);
        let mut end = 0;
        for request in requests {
            assert_eq!(request.offset, end, "{name}: {request:?}");
            end += request.length;
            let letter = recorded.catalog[request.thread].name.as_bytes()[0];
            let is_its_own =
                content[request.offset as usize..end as usize].iter().all(|&byte| byte == letter);
            assert!(
                op == Op::Read || is_its_own && !request.flags.contains(Flags::OFFSET_INFERRED),
                "{request:?}"
            );
        }
    }
}

fn what_io_uring_decides_late_is_recorded_as_it_happened() {
    let requests = queued("/links.data");
    let expected = [(0, 100), (100, 200), (300, 300), (8192, 4096), (1000, 1), (2000, 1)];
    assert_eq!(shapes(&requests), expected.map(|(offset, length)| ("read", offset, length)));
    let [.., chosen, linked, drained] = &requests[..] else { unreachable!() };
    assert!(linked.submit - chosen.submit >= 200_000_000);
    assert!(linked.latency().unwrap() < 100_000_000);
    assert!(drained.submit - linked.submit >= 200_000_000);
    // 6.1 runs a drained request where no tracepoint sees it begin.
    match drained.flags.contains(Flags::IO_WQ) {
        true => assert!(drained.latency().unwrap() < 100_000_000),
        false => assert!(drained.latency().is_none() && drained.flags.contains(Flags::END_UNSEEN)),
    }
}

fn overlayfs_has_its_completions_or_the_trace_says_why_not() {
    let timed =
        |file| queued(file).iter().filter(|request| request.complete.is_some()).count() as u64;
    let (direct, buffered) = (timed("/merged/direct.data"), timed("/merged/buffered.data"));
    assert_eq!(direct == 10, has("aio_complete") || has("iomap_dio_complete"));
    assert_eq!(
        direct + buffered + RECORDED.count(NoteKind::NoCompletionHook { place: "overlay".into() }),
        20
    );
}

fn the_life_of_a_file_is_followed_through_links_and_renames() {
    let named = |request: &Request| {
        let (_, name) = RECORDED.catalog[request.file].path.split_once("/names/")?;
        assert!(request.latency().is_some() && !request.failed());
        Some((request.op.name(), name))
    };
    let expected = [
        ("create", "real/first"),
        ("write", "real/first"),
        ("rename", "real/second"),
        ("write", "real/second"),
        ("fsync", "real"),
        ("truncate", "real/second"),
        ("write", "real/second"),
        ("unlink", "real/second"),
        ("write", "real/second"),
    ];
    assert_eq!(Vec::from_iter(RECORDED.requests.iter().filter_map(named)), expected);
    let rows = RECORDED.analysis.file_names().filter(|name| name.contains("/names/real/"));
    assert_eq!(rows.count(), 1);
}

fn each_buffered_read_says_whether_the_cache_served_it() {
    let about_cache = Flags::CACHE_HIT | Flags::CACHE_MISS | Flags::READ_AHEAD;
    let reads = RECORDED.on("/cache.data").into_iter().filter(|request| request.op == Op::Read);
    let each = [Flags::CACHE_MISS, Flags::CACHE_HIT, Flags::CACHE_HIT | Flags::READ_AHEAD];
    assert_eq!(Vec::from_iter(reads.map(|read| read.flags & about_cache)), each.repeat(3));
}

fn a_thread_that_was_woken_by_another_depends_on_its_request() {
    let mut reader = RECORDED.trace.reader().with_dependencies();
    let (mut rows, mut handovers) = (Vec::new(), 0);
    while let Some(chunk) = reader.next_chunk().unwrap() {
        for iotape_traces::Step { row, dependencies, .. } in chunk.steps.iter() {
            rows.push(*row);
            let is_on = |row: &Request, ending| {
                row.length == 1 && chunk.catalog[row.file].path.ends_with(ending)
            };
            if !is_on(row, ".copy") {
                continue;
            }
            let read = rows.iter().rposition(|row| is_on(row, ".origin")).unwrap();
            let on_read = dependencies
                .iter()
                .find(|own| (own.on.0, own.milestone) == (read as u64, Milestone::End));
            // Under emulation the writer is now and then still busy, and so waits for nothing.
            handovers += usize::from(on_read.is_some_and(|own| {
                own.delay_ns.abs_diff(row.submit - rows[read].end().unwrap()) < 256
            }));
        }
    }
    let writes = RECORDED.on(".copy").iter().filter(|row| row.length == 1).count();
    let is_emulated = RECORDED.trace.header().host.emulated;
    assert_eq!(writes, workloads::lives::HANDOVERS * if is_emulated { 1 } else { 2 });
    assert!(handovers >= writes * if is_emulated { 7 } else { 9 } / 10, "{handovers} of {writes}");
}
