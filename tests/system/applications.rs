//! Real applications, against their own counts.

use std::collections::BTreeSet;

use iotape_traces::{Api, Op};

use crate::recorder::attach;
use crate::support::{Bench, shapes, sorted, until};
use crate::tracer::record;

crate::tests! {
    "root qemu-img" qemu_img_bench_matches_its_count,
    "root mariadbd mariadb mariadb-slap" mariadb_on_native_aio_matches_its_counters_and_replays,
    "root mariadbd mariadb mariadb-slap" mariadb_on_io_uring_matches_its_counters_and_replays,
}

fn qemu_img_bench_matches_its_count() {
    let bench = |engine| {
        format!("qemu-img bench -f raw -t none -i {engine} -c 1500 -d 8 -s 4096 {engine}.img")
    };
    let script = format!(
        "head -c 8M /dev/urandom | tee native.img > io_uring.img; sync native.img io_uring.img; {}; {}",
        bench("native"),
        bench("io_uring")
    );
    let (_, recorded) = record("--async-only", &format!("sh -c '{script}'"));
    for (file, api) in [("/native.img", Api::Aio), ("/io_uring.img", Api::Uring)] {
        let requests = recorded.on(file);
        assert_eq!(
            sorted(shapes(&requests)),
            (0..1500).map(|block| ("read", block * 4096, 4096)).collect::<Vec<_>>()
        );
        assert!(requests.iter().all(|request| request.api == api && request.result == Some(4096)));
    }
}

fn mariadb_on_native_aio_matches_its_counters_and_replays() {
    mariadb("aio", Api::Aio);
}

fn mariadb_on_io_uring_matches_its_counters_and_replays() {
    mariadb("io_uring", Api::Uring);
}

fn mariadb(engine: &str, api: Api) {
    // Short, because a socket's path has little room.
    let bench = Bench::under("/var/tmp");
    let (root, client) = (
        bench.root().display(),
        format!("--no-defaults -uroot --socket={}", bench.path("socket").display()),
    );
    let sql = |statement: &str| bench.run(&format!("mariadb {client} -N -e \"{statement}\"")).out;
    let counter = |name: &str| {
        sql(&format!("show global status like 'Innodb_{name}'"))
            .split_whitespace()
            .last()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    let settle = || {
        sql("set global innodb_max_dirty_pages_pct_lwm=0, innodb_max_dirty_pages_pct=0");
        let quiet = || {
            (
                counter("buffer_pool_pages_dirty")
                    + counter("data_pending_writes")
                    + counter("data_pending_reads"),
                counter("data_writes"),
                counter("data_reads"),
            )
        };
        until("the server is quiet", || {
            let before = quiet();
            std::thread::sleep(std::time::Duration::from_millis(1200));
            before.0 == 0 && quiet() == before
        });
        sql("set global innodb_max_dirty_pages_pct=90");
    };
    std::fs::create_dir(bench.path("data")).unwrap();
    let options = "--skip-networking --skip-grant-tables --user=root --innodb-buffer-pool-size=16M --innodb-log-file-size=32M";
    let server = bench.start(&format!("mariadbd --no-defaults --datadir={root}/data --socket={root}/socket {options} --innodb-linux-aio={engine}"));
    until("the server is up", || {
        bench.attempt(&format!("mariadb {client} -e 'select 1'")).code == 0
    });
    sql(
        "create database shop; use shop; create table t (id int primary key, n int, pad char(200)); insert into t select seq, 0, seq from seq_1_to_200000",
    );
    settle();

    let (recorder, read_ahead) = (
        attach(&bench, &format!("-o scan.iotape -p {}", server.pid())),
        counter("buffer_pool_read_ahead"),
    );
    sql("select sum(n) from shop.t");
    settle();
    let read_ahead = counter("buffer_pool_read_ahead") - read_ahead;
    recorder.interrupt().exits(0);
    let scanned = bench
        .load("scan.iotape")
        .on("/t.ibd")
        .into_iter()
        .filter(|request| request.api == api && request.op == Op::Read)
        .count();
    assert!(read_ahead > 500);
    assert_eq!(scanned, read_ahead);

    let (recorder, writes) =
        (attach(&bench, &format!("-o oltp.iotape -p {}", server.pid())), counter("data_writes"));
    let transaction = "set @id = floor(rand() * 200000); update t set n = n + 1 where id = @id; select n from t where id = 200000 - @id";
    bench.run(&format!("mariadb-slap {client} --create-schema=shop --no-drop --concurrency=4 --number-of-queries=12000 --delimiter=';' --query='{transaction}'"));
    settle();
    let writes = counter("data_writes") - writes;
    recorder.interrupt().exits(0);
    server.signal(libc::SIGTERM);
    server.wait();
    let recorded = bench.load("oltp.iotape");
    let queued = recorded.queued();
    assert!(
        writes > 500
            && recorded.analysis.totals.syncs > 100
            && recorded.analysis.caveats.lost_events == 0
    );
    assert_eq!(
        queued.iter().filter(|request| request.api == api && request.op == Op::Write).count(),
        writes
    );

    // Each client also logs in, and may choose its database.
    let queries = recorded.analysis.queries.as_ref().unwrap().count();
    assert!((12_000..12_200).contains(&queries), "{queries}");

    for pace in ["recorded", "causal"] {
        bench.run(&format!("iotape replay oltp.iotape --pace {pace} -o replay.iotape"));
        let replayed = bench.load("replay.iotape");
        // A causal replay has the queries too, and regroups their commits.
        let is_as_recorded = |request: &&iotape_traces::Request| {
            pace == "recorded" || !recorded.catalog[request.file].path.ends_with("/ib_logfile0")
        };
        let replayed_queries = replayed.analysis.queries.as_ref().map(|own| own.count());
        assert_eq!(replayed_queries, (pace == "causal").then_some(queries));
        let described = |requests: &[iotape_traces::Request]| {
            sorted(
                requests
                    .iter()
                    .filter(is_as_recorded)
                    .map(|at| (at.thread, at.api, at.op, at.file, at.offset, at.length, at.result))
                    .collect(),
            )
        };
        let [ours, theirs] = [&replayed, &recorded].map(|own| described(&own.requests));
        assert_eq!(ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs), None, "{pace}");
        assert_eq!(ours.len(), theirs.len(), "{pace}");
        assert_eq!(
            replayed.queued().iter().map(|request| request.queue).collect::<BTreeSet<_>>().len(),
            1
        );
    }
}
