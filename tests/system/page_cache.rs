//! Tests that follow each page of the cache. They run in a guest, since a host that reclaims
//! proactively, as with DAMON, evicts even pages that were read a moment ago.

use iotape_traces::Flags;

use crate::support::{Bench, Loaded};

crate::tests! {
    "fio" a_replay_starts_with_the_pages_that_the_recording_found_cached,
}

fn a_replay_starts_with_the_pages_that_the_recording_found_cached() {
    let bench = Bench::new();
    // Linux 7.2 reads in the rest of each 2 MiB of a mapped file, whenever khugepaged comes by.
    bench
        .shell("echo 20 > /sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs")
        .exits(0);
    let halves = "dd if=/dev/urandom of=data bs=1M count=8 oflag=direct && fio --name=j --filename=data --size=4m --rw=randread";
    bench.shell(halves).exits(0);
    bench.run("iotape record --no-posix -o all.iotape -- fio --name=j --filename=data --rw=randread --invalidate=0 --io_size=3m");
    bench.run("iotape filter all.iotape -o t.iotape --path */data");
    let hits = |loaded: &Loaded| {
        Vec::from_iter(loaded.requests.iter().map(|read| read.flags.contains(Flags::CACHE_HIT)))
    };
    let recorded = bench.load("t.iotape");
    assert_eq!(
        hits(&recorded),
        Vec::from_iter(recorded.requests.iter().map(|read| read.offset < 4 << 20))
    );
    // Were the advice not repeated, read-ahead would turn some misses into hits.
    bench.run("iotape replay t.iotape --runs 2 -o runs");
    assert_eq!(hits(&bench.load("runs/run-02.iotape")), hits(&recorded));
    for (cache, share) in [("cold", 0.0), ("warm", 1.0)] {
        assert_eq!(
            bench.run(&format!("iotape replay t.iotape --cache {cache} --json")).json()["cache_hit_share"],
            share
        );
    }
}
