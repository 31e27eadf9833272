//! The replayer, seen from outside.

use std::collections::BTreeSet;

use iotape_traces::{Api, NoteKind, Op};

use crate::recorder::Mounted;
use crate::support::{Bench, shapes};

crate::tests! {
    "strace" each_mechanism_makes_the_system_calls_of_its_name,
    "root strace mount mkfs.ext4 fsfreeze" uring_wait_asks_the_kernel_for_its_whole_batch,
    "root fio" recording_a_replay_shows_the_same_requests_and_the_batches_asked_for,
    "root" many_submitters_keep_their_threads_and_their_one_reaper,
    "root" observing_adds_the_kernels_completion_times,
    "root mount mkfs.ext4 losetup" a_mounted_device_is_refused_and_a_free_one_is_used,
    "root mount mkfs.ext4 fsfreeze" a_request_that_never_completes_is_named,
    "root setpriv" a_real_time_priority_is_lowered_only_where_it_must_be,
    "root mount" direct_io_that_may_not_be_direct_and_a_cache_that_cannot_be_emptied_are_noted,
    "prlimit" a_full_signal_queue_changes_no_result,
    "" the_four_studies_run_with_the_right_request_counts,
}

fn each_mechanism_makes_the_system_calls_of_its_name() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 256 --file-size 4MiB --depth 16");
    let (aio_batch, uring_batch) = (r"io_submit(", r"io_uring_enter(");
    // What must be there, and what must not.
    let expectations: [(&str, &[&str], &[&str]); 14] = [
        ("aio-getevents", &[aio_batch, "io_getevents("], &["epoll_pwait2"]),
        ("aio-eventfd", &[aio_batch, "aio_resfd", "epoll_pwait2("], &[]),
        ("aio-ring", &[aio_batch], &["io_getevents", "epoll_pwait2"]),
        ("uring-wait", &[uring_batch], &["epoll_pwait2", "DEFER_TASKRUN", "SQPOLL,"]),
        (
            "uring-defer",
            &[uring_batch, "0, 4, IORING_ENTER_GETEVENTS", "IORING_REGISTER_ENABLE_RINGS"],
            &[],
        ),
        (
            "uring-eventfd",
            &[uring_batch, "IORING_REGISTER_EVENTFD", "epoll_pwait2("],
            &["IORING_ENTER_GETEVENTS"],
        ),
        ("uring-poll", &[uring_batch], &["IORING_ENTER_GETEVENTS", "epoll_pwait2"]),
        ("uring-sqpoll", &["IORING_SETUP_SQPOLL"], &[", 8, 0, 0, NULL"]),
        ("posix-poll", &[", 4096, "], &["rt_sigqueueinfo", "io_submit", "io_uring_enter"]),
        ("posix-suspend", &[", 4096, ", "FUTEX_WAIT"], &["rt_sigqueueinfo"]),
        ("posix-signal", &["rt_sigqueueinfo(", "si_code=SI_ASYNCIO"], &[]),
        ("posix-thread", &[", 4096, ", "CLONE_THREAD"], &["rt_sigqueueinfo"]),
        ("sync", &["pread64("], &["io_submit", "io_uring_enter", "rt_sigqueueinfo"]),
        ("null", &[], &["io_submit", "io_uring_enter", "iotape-scratch"]),
    ];
    for (mechanism, present, absent) in expectations {
        bench.run(&format!("strace -f -o calls iotape replay t.iotape --mechanism {mechanism} --submit-batch 8 --reap-batch 4 -o r.iotape"));
        let calls = bench.text("calls");
        assert!(
            present.iter().all(|call| calls.contains(call))
                && !absent.iter().any(|call| calls.contains(call)),
            "{mechanism}"
        );
        let arguments = |call: &str, index: usize| -> Vec<String> {
            calls
                .lines()
                .filter_map(|line| Some(line.split_once(call)?.1.split(", ").nth(index)?.into()))
                .collect()
        };
        for call in present.iter().filter(|call| [aio_batch, uring_batch].contains(call)) {
            assert_eq!(
                arguments(call, 1).into_iter().filter(|count| count != "0").collect::<Vec<_>>(),
                ["8"; 32],
                "{mechanism}"
            );
        }
        match mechanism {
            "aio-getevents" => assert!(
                arguments("io_getevents(", 1).iter().rev().skip(1).all(|minimum| minimum == "4")
            ),
            "posix-signal" => assert_eq!(arguments("rt_sigqueueinfo(", 1).len(), 256),
            "posix-thread" => assert!(calls.matches("CLONE_THREAD").count() >= 256),
            _ => {}
        }
    }
    assert!(
        bench
            .shell("exec $0 replay t.iotape --mechanism uring-iopoll")
            .err
            .contains("no poll queues")
            || bench
                .load("r.iotape")
                .trace
                .header()
                .host
                .devices
                .iter()
                .any(|device| device.polled)
    );
}

/// A wait that need not block makes no call, so the file system is frozen until there is one.
fn uring_wait_asks_the_kernel_for_its_whole_batch() {
    let bench = Bench::new();
    let _mounted = Mounted::ext4(&bench);
    bench.run("iotape synth -o t.iotape --file-size 4MiB --read-share 0% --count 16 --depth 4");
    bench.shell("head -c 4M /dev/urandom > mnt/f && : > calls && fsfreeze -f mnt").exits(0);
    let replay = bench.start("strace -f -o calls iotape replay t.iotape --map file0=mnt/f --allow-writes --mechanism uring-wait --submit-batch 4 --reap-batch all");
    let is_waiting = || bench.text("calls").contains("0, 4, IORING_ENTER_GETEVENTS");
    crate::support::until("it waits for four", is_waiting);
    bench.run("fsfreeze -u mnt");
    replay.wait().exits(0);
}

fn recording_a_replay_shows_the_same_requests_and_the_batches_asked_for() {
    for engine in ["libaio", "io_uring"] {
        let fio = format!(
            "fio --name=j --numjobs=2 --size=8m --rw=randrw --bssplit=4k/60:32k/40 --direct=1 --iodepth=16 --ioengine={engine}"
        );
        let (bench, original) = crate::tracer::record("--no-posix", &fio);
        for (mechanism, api) in
            [("uring-wait", Api::Uring), ("aio-getevents", Api::Aio), ("posix-suspend", Api::Posix)]
        {
            let posix = if api == Api::Posix { "" } else { "--no-posix" };
            bench.run(&format!("iotape record -o seen.iotape {posix} -- iotape replay t.iotape --dir scratch --pace recorded --mechanism {mechanism} --submit-batch 8 -o run.iotape"));
            let seen = bench.load("seen.iotape");
            let by_thread = |requests: Vec<iotape_traces::Request>| {
                let threads: BTreeSet<_> = requests.iter().map(|request| request.thread).collect();
                threads
                    .into_iter()
                    .map(|thread| {
                        requests
                            .iter()
                            .filter(|request| request.thread == thread)
                            .copied()
                            .collect()
                    })
                    .collect::<Vec<Vec<_>>>()
            };
            let (jobs, replayed) = (by_thread(original.queued()), by_thread(seen.queued()));
            assert_eq!(
                replayed.iter().map(|job| shapes(job)).collect::<BTreeSet<_>>(),
                jobs.iter().map(|job| shapes(job)).collect()
            );
            for job in replayed {
                assert!(
                    job.iter().all(|request| request.api == api
                        && request.result == Some(request.length as i64))
                );
                assert!(
                    job.chunk_by(|a, b| a.batch == b.batch)
                        .rev()
                        .skip(1)
                        .all(|batch| batch.len() == 8),
                    "{mechanism}"
                );
            }
            assert!(seen.on("/j.0.0").is_empty() && seen.on("/j.1.0").is_empty());
        }
        bench.run("iotape report t.iotape run.iotape -o report.png");
    }
}

fn many_submitters_keep_their_threads_and_their_one_reaper() {
    let bench = Bench::new();
    let row = |index: u64| {
        format!(
            "{},1,{},0,aio,write,/db,{},8192,0,0,2,4,16386\n",
            index * 100_000,
            10 + index % 4,
            index * 8192
        )
    };
    bench.write("t.csv", "submit_ns,pid,tid,queue,api,op,path,offset,length,reap_minimum,flags,op_flags,segments,open_flags\n".to_owned() + &(0..200).map(row).collect::<String>());
    bench.run("iotape record --no-posix --async-only -o seen.iotape -- iotape replay t.csv");
    let seen = bench.load("seen.iotape");
    let submitters: BTreeSet<_> = seen.requests.iter().map(|request| request.thread).collect();
    let (mut reader, mut reapers) = (seen.trace.reader(), BTreeSet::new());
    while let Some(chunk) = reader.next_chunk().unwrap() {
        reapers.extend(chunk.waits.iter().map(|wait| wait.thread));
    }
    assert_eq!(
        (
            submitters.len(),
            reapers.len(),
            seen.catalog.queues().count(),
            submitters.is_disjoint(&reapers)
        ),
        (4, 1, 1, true)
    );
    assert!(
        seen.requests
            .iter()
            .all(|request| (request.op, request.op_flags, request.segments) == (Op::Write, 2, 2)
                && seen.catalog[request.file].is_direct())
    );
}

fn observing_adds_the_kernels_completion_times() {
    let bench = Bench::new();
    // No block is used twice, since like requests that overlap in time cannot be told apart.
    let distinct = "--pattern sequential --files 2 --file-size 4MiB";
    bench.run(&format!(
        "iotape synth -o t.iotape --count 2000 --jobs 2 --read-share 80% {distinct}"
    ));
    for mechanism in ["aio-getevents", "uring-wait", "posix-suspend"] {
        bench.run(&format!("iotape replay t.iotape --observe --mechanism {mechanism} -o r.iotape"));
        let result = bench.load("r.iotape");
        let is_timed = |request: &&iotape_traces::Request| {
            request.complete > Some(request.submit) && request.complete <= request.reap
        };
        let timed = result.requests.iter().filter(is_timed).count() as u64;
        // Some kernels leave the tracepoint out for milliseconds on end. Only native AIO has nothing to fall back on.
        let notes = result.analysis.caveats.notes.iter();
        let is_of_hook = |note: &&iotape_traces::Note| {
            matches!(note.kind, Some(iotape_traces::NoteKind::NoCompletionHook { .. }))
        };
        let counted: u64 = notes.filter(is_of_hook).filter_map(|note| note.count).sum();
        assert_eq!(timed + counted, 2000, "{mechanism}");
        assert!(
            counted == 0 || mechanism == "aio-getevents" && counted < timed,
            "{mechanism}: {counted}"
        );
    }
    assert_eq!(
        bench.run("iotape stats r.iotape --end-at-complete --json").json()["latency_end"],
        "complete"
    );
}

fn a_mounted_device_is_refused_and_a_free_one_is_used() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 100 --file-size 4MiB --read-share 50%");
    let mounted = Mounted::ext4(&bench);
    let device = bench.run("losetup -n -O NAME -j disk.img").out;
    bench
        .attempt(&format!("iotape replay t.iotape --map file0={device} --allow-writes"))
        .refuses("mounted or in use");
    drop(mounted);

    let device = bench.shell("truncate -s 8M free.img && losetup -f --show free.img").exits(0).out;
    let [refused, mapped, raw] =
        ["--map file0=", "--allow-writes --map file0=", "--allow-writes --raw "]
            .map(|flag| bench.attempt(&format!("iotape replay t.iotape --json {flag}{device}")));
    bench.run(&format!("losetup -d {device}"));
    refused.refuses("--allow-writes");
    assert!(
        [mapped, raw]
            .iter()
            .all(|ended| ended.json()["requests"] == 100 && ended.json()["errors"] == 0)
    );
    assert!(bench.read("free.img").iter().any(|&byte| byte != 0));
}

fn a_request_that_never_completes_is_named() {
    let bench = Bench::new();
    let _mounted = Mounted::ext4(&bench);
    bench.shell("head -c 4M /dev/urandom > mnt/f && $0 synth -o t.iotape --file-size 4MiB --read-share 0% --rate 200 --duration 30s").exits(0);
    let mut replay = bench.start("iotape replay t.iotape --map file0=mnt/f --allow-writes --mechanism uring-wait --timeout 1s -o r.iotape");
    let modified = || bench.path("mnt/f").metadata().unwrap().modified().unwrap();
    let before = modified();
    crate::support::until("it writes", || modified() > before);
    bench.run("fsfreeze -f mnt");
    replay.until_it_says("raise --timeout");
    bench.run("fsfreeze -u mnt");
    replay.wait().refuses("of file0, submitted at");
    assert!(bench.load("r.iotape").analysis.unfinished > 0);
}

fn a_full_signal_queue_changes_no_result() {
    let bench = Bench::new();
    bench.run(
        "iotape synth -o t.iotape --count 96 --file-size 1MiB --read-share 50% --sync-every 20",
    );
    bench.run("prlimit --sigpending=0 iotape replay t.iotape --mechanism posix-signal -o r.iotape");
    let replayed = bench.load("r.iotape");
    assert!(replayed.requests.iter().all(|request| request.result == Some(request.length as i64)));
    assert_eq!(replayed.count(NoteKind::NotificationsLost), replayed.requests.len() as u64);
}

fn the_four_studies_run_with_the_right_request_counts() {
    let bench = Bench::new();
    let random_and_sequential =
        [9600, 960, 512, 16384, 160, 5120].into_iter().flat_map(|count| [count; 5]).collect();
    let by_size = |readers: u64| (0..8).map(move |power| readers * (16384 >> power));
    let sizes = [300; 8].into_iter().chain([600; 8]).chain(by_size(1)).chain(by_size(2)).collect();
    for (name, counts) in [
        ("completion", vec![1280; 9]),
        ("batching", random_and_sequential),
        ("reaping", vec![12_000; 4]),
        ("blocksize", sizes),
    ] {
        let study = bench.run(&format!("iotape study {name} --quick --json -o {name}")).json();
        let candidates = study["candidates"].as_array().unwrap();
        assert_eq!(candidates.len(), counts.len());
        for (candidate, count) in candidates.iter().zip(counts) {
            let runs = candidate["runs"].as_array().unwrap();
            assert!(
                runs.len() == 3
                    && runs.iter().all(|run| run["requests"] == count
                        && run["errors"] == 0
                        && run["cpu"]["soak"].is_null()),
                "{}",
                candidate["name"]
            );
            assert_eq!(
                candidate["soak_runs"][2]["cpu"]["soak"]["elapsed_ns"].is_u64(),
                name == "reaping"
            );
        }
        assert!(
            !study["conclusion"].as_str().unwrap().contains("NaN")
                && bench.path(&format!("{name}/{name}.png")).exists()
                && bench.leftovers().is_empty()
        );
    }
    assert_eq!(bench.load("reaping/workloads/10-in-flight.iotape").requests.len(), 12_000);
}

fn a_real_time_priority_is_lowered_only_where_it_must_be() {
    let bench = Bench::new();
    bench
        .write("t.csv", "submit_ns,api,op,path,offset,length,priority\n1,aio,read,f,0,4096,8196\n");
    for mechanism in ["aio-getevents", "uring-wait"] {
        for (wrapper, priority, lowered) in
            [("", 8196, 0), ("setpriv --bounding-set=-sys_nice,-sys_admin", 16384, 1)]
        {
            bench
                .run(&format!("{wrapper} iotape replay t.csv --mechanism {mechanism} -o r.iotape"));
            let replayed = bench.load("r.iotape");
            let request = replayed.requests[0];
            assert_eq!(
                (request.result, request.priority, replayed.count(NoteKind::PriorityLowered)),
                (Some(4096), priority, lowered)
            );
        }
    }
}

/// tmpfs takes `O_DIRECT` since Linux 6.6, states no alignment, and is its own cache.
fn direct_io_that_may_not_be_direct_and_a_cache_that_cannot_be_emptied_are_noted() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 10 --file-size 1MiB");
    let on_tmpfs = |command: &str| {
        let script = "mkdir -p mnt && mount -t tmpfs none mnt && head -c 1M /dev/urandom > mnt/f";
        bench.attempt(&format!("unshare -m sh -c '{script} && exec {command}' iotape"))
    };
    let replay = "$0 replay t.iotape --map file0=mnt/f -o r.iotape";
    let takes_direct = on_tmpfs("dd if=mnt/f of=/dev/null iflag=direct").code == 0;
    if takes_direct {
        on_tmpfs(replay).exits(0);
    } else {
        on_tmpfs(replay).refuses("--io buffered");
        on_tmpfs(&format!("{replay} --io buffered")).exits(0);
    }
    let replayed = bench.load("r.iotape");
    let not_direct = replayed.count(NoteKind::NotDirect { filesystem: "tmpfs".into() });
    assert_eq!(not_direct, u64::from(takes_direct));
    assert_eq!(replayed.count(NoteKind::CacheKept { path: "mnt/f".into() }), 1);
    assert!(!bench.run("iotape replay t.iotape").out.contains("page cache"));
}
