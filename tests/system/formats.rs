//! Exports, read by the tools that they are for.

use crate::support::{Bench, iolog, shapes};

crate::tests! {
    "fio" fio_replays_an_export_and_its_own_log_imports,
    "root fio" an_anonymized_recording_runs_under_fio_as_exported,
    "$IOTAPE_PYTHON" duckdb_reads_the_parquet_file,
    "root zstd" an_anonymized_recording_holds_none_of_its_names,
}

fn fio_replays_an_export_and_its_own_log_imports() {
    let bench = Bench::new();
    bench.write("file0", vec![1; 4 << 20]);
    bench.run("iotape synth -o t.iotape --count 500 --rate 5000 --file-size 4MiB --read-share 60% --size 4KiB,16KiB --sync-every 50");
    assert!(
        bench
            .run("iotape export t.iotape --format fio -o out.log")
            .err
            .contains("holds no threads")
    );
    // While it reads an iolog fio writes none, but its latency log lists every request too.
    bench
        .run("fio --name=r --read_iolog=out.log --write_lat_log=r --log_offset=1 --ioengine=psync");
    let logged = |line: &str| {
        let cells: Vec<u64> = line.split(", ").map(|cell| cell.parse().unwrap()).collect();
        (["read", "write"][cells[2] as usize], cells[4], cells[3])
    };
    let transfers =
        shapes(&bench.load("t.iotape").requests).into_iter().filter(|shape| shape.0 != "fdatasync");
    assert_eq!(
        bench.text("r_lat.1.log").lines().map(logged).collect::<Vec<_>>(),
        transfers.collect::<Vec<_>>()
    );
    assert!(bench.read("file0") == vec![1; 4 << 20]);
    let recorded = bench.run("iotape export t.iotape --format fio --recorded-paths");
    assert!(recorded.out.contains(" file0 write ") && recorded.err.contains("write to them"));

    bench.run("fio --name=w --filename=file0 --rw=randrw --write_iolog=own.log --ioengine=psync");
    bench.run("iotape import own.log");
    assert_eq!(shapes(&bench.load("own.iotape").requests), iolog(&bench.text("own.log")));
}

fn an_anonymized_recording_runs_under_fio_as_exported() {
    let (bench, _) =
        crate::tracer::record("--no-posix", &crate::workloads::command("sync names aio maildir"));
    bench.run("iotape filter t.iotape -o public.iotape --anonymize");
    let log = bench.run("iotape export public.iotape --format fio --dir scratch").out;
    bench.write("public.log", &log);
    let fio = "fio --name=r --read_iolog=../public.log --ioengine=psync --replay_no_stall=1 --output-format=json";
    let job = &bench
        .shell(&format!("mkdir elsewhere && cd elsewhere && ulimit -n 1024 && {fio}"))
        .exits(0)
        .json()["jobs"][0];
    for op in ["read", "write"] {
        let bytes: u64 = iolog(&log).iter().filter(|row| row.0 == op).map(|row| row.2).sum();
        assert!(bytes > 0 && job[op]["io_bytes"] == bytes && job["error"] == 0, "{job}");
    }
}

fn duckdb_reads_the_parquet_file() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 300000 --read-share 70% --size 4KiB,8KiB");
    let stats = bench.run("iotape replay t.iotape --mechanism null -o r.iotape --json").json();
    bench.run("iotape export r.iotape --format parquet -o r.parquet");
    let query = "select count(*), sum(result) filter (op = 'read'), max(latency_ns), min(kernel), count(due_ns) from 'r.parquet'";
    let answer = bench.run(&format!(
        "{} -c \"import duckdb, sys; print(*duckdb.sql(sys.argv[1]).fetchall()[0])\" \"{query}\"",
        std::env::var("IOTAPE_PYTHON").unwrap()
    ));
    assert_eq!(
        answer.out.trim(),
        format!(
            "300000 {} {} {} 0",
            stats["bytes_read"],
            stats["latency_ns"]["max"],
            stats["kernel"].as_str().unwrap()
        )
    );

    // Every cell, in groups of rows that one thread encodes, and whose constants change between them.
    let row = |index: u32| {
        let (path, length) = (["a", "b", "b", "c"][index as usize >> 17], 512 << (index >> 18));
        let result = if index.is_multiple_of(3) && index > 200_000 { "" } else { "5" };
        format!("{index},{},{path},0,{length},{result}\n", ["read", "write"][index as usize % 2])
    };
    let rows: String = (0..400_000).map(row).collect();
    bench.write("t.csv", format!("submit_ns,op,path,offset,length,result\n{rows}"));
    bench.run("taskset -c 0 iotape export t.csv --format parquet -o t.parquet");
    let query = "copy (select submit_ns, op, path, \\\"offset\\\", length, result from 't.parquet') to 'back.csv' (header false)";
    bench.run(&format!(
        "{} -c \"import duckdb, sys; duckdb.sql(sys.argv[1])\" \"{query}\"",
        std::env::var("IOTAPE_PYTHON").unwrap()
    ));
    assert!(bench.text("back.csv") == rows);
}

fn an_anonymized_recording_holds_none_of_its_names() {
    let (bench, recorded) = crate::tracer::record(
        "--no-posix",
        "sh -c 'cp /bin/dd secretprog && ./secretprog if=/dev/zero of=secretfile count=9'",
    );
    bench.run("iotape filter t.iotape --anonymize -o a.iotape");
    // Every chunk's payload, decompressed by the zstd program and with no help from our reader.
    let expand = |name: &str| {
        let (bytes, mut at, mut frames) = (bench.read(name), 12, Vec::new());
        while at < bytes.len() {
            let stored = u32::from_le_bytes(bytes[at + 8..at + 12].try_into().unwrap()) as usize;
            frames.extend_from_slice(&bytes[at + 32..at + 32 + stored]);
            at += 32 + stored;
        }
        bench.write("frames.zst", frames);
        bench.run("zstd -dc frames.zst").out
    };
    let host = format!("\"name\":\"{}\"", recorded.trace.header().host.name.as_ref().unwrap());
    let (before, after) = (expand("t.iotape"), expand("a.iotape"));
    assert!(!before.contains("/dev/zero"), "an argument was recorded");
    for name in ["secretprog", "secretfile", &host, bench.root().to_str().unwrap()] {
        assert!(before.contains(name) && !after.contains(name), "{name}");
    }
    assert_eq!(shapes(&bench.load("a.iotape").requests), shapes(&recorded.requests));
}
