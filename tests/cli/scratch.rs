//! A replay touches only what it made, or was told to.

use std::os::unix::fs::MetadataExt;

use crate::support::{Bench, until};

const HEADER: &str = "submit_ns,op,path,offset,length,file_size,open_flags\n";

#[test]
fn recorded_paths_are_never_opened() {
    let bench = Bench::new();
    bench.write("victim", "precious");
    let victim = bench.path("victim").display().to_string();
    bench.write(
        "t.csv",
        format!(
            "{HEADER}1,write,{victim},0,99,,\n2,truncate,../victim,0,0,,\n3,write,/dev/full,0,1,,\n"
        ),
    );
    let result = bench.run("iotape replay t.csv --dir scratch --mechanism sync --json").json();
    assert_eq!(
        (
            &result["errors"],
            bench.text("victim"),
            bench.path("scratch").read_dir().unwrap().count()
        ),
        (&0.into(), "precious".into(), 0)
    );
}

#[test]
fn mapped_files_need_permission_to_be_written_and_cannot_be_escaped() {
    let bench = Bench::new();
    bench.shell("mkdir copy && head -c 4096 /dev/zero > copy/a && echo precious > victim && ln -s ../victim copy/link").exits(0);
    let replay = |path: &str, flags: &str| {
        bench.write("t.csv", format!("{HEADER}1,write,{path},0,8,,\n"));
        bench.attempt(&format!("iotape replay t.csv --mechanism sync --map /db=copy {flags}"))
    };
    replay("/db/a", "").refuses("--allow-writes");
    assert_eq!(bench.read("copy/a"), [0; 4096]);
    replay("/db/../victim", "--allow-writes").refuses("leads out of");
    replay("/db/link", "--allow-writes").refuses("leads out of");
    replay("/other", "--allow-writes").refuses("matches no path");
    replay("/db/a", "--allow-writes").exits(0);
    assert!(bench.read("copy/a")[..8] != [0; 8] && bench.text("victim") == "precious\n");
}

#[test]
fn only_touched_ranges_are_filled_and_extending_writes_extend_on_every_run() {
    let bench = Bench::new();
    bench.write(
        "t.csv",
        format!(
            "{HEADER}1,read,big,{},4096,{},\n2,write,log,100,50,100,1025\n",
            1_u64 << 39,
            1_u64 << 40
        ),
    );
    bench.run("iotape replay t.csv --mechanism sync --keep-files --runs 2");
    bench.run("iotape replay t.csv --mechanism sync --keep-files");
    let [folder] = &bench.leftovers()[..] else { panic!("the kept files were not reused") };
    let [big, log] =
        ["0", "1"].map(|name| std::fs::File::open(bench.path(folder).join(name)).unwrap());
    let mut data = [0; 4096];
    std::os::unix::fs::FileExt::read_exact_at(&big, &mut data, 1 << 39).unwrap();
    assert!(
        big.metadata().unwrap().blocks() < 1000
            && log.metadata().unwrap().len() == 150
            && zstd::bulk::compress(&data, 3).unwrap().len() >= 4096
    );
}

#[test]
fn too_little_space_is_refused_first_and_folding_makes_room() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --buffered --size 1GiB --file-size 900TiB --pattern sequential --count 900000");
    bench.attempt("iotape replay t.iotape --mechanism sync").refuses("--fold");
    bench.run("iotape synth -o t.iotape --buffered --file-size 900TiB --count 300");
    bench.run("iotape replay t.iotape --mechanism sync --fold 8MiB -o r.iotape");
    assert!(
        bench
            .load("r.iotape")
            .requests
            .iter()
            .all(|request| request.offset < 8 << 20 && request.result == Some(4096))
            && bench.leftovers().is_empty()
    );
}

#[test]
fn misaligned_direct_io_is_refused_or_rounded() {
    let bench = Bench::new();
    bench.write("t.log", "fio version 3 iolog\n1 f read 100 1000\n");
    bench.attempt("iotape replay t.log --mechanism sync").refuses("--round");
    assert_eq!(
        bench.run("iotape replay t.log --mechanism sync --io buffered --json").json()["bytes_read"],
        1000
    );
    let rounded =
        bench.run("iotape replay t.log --mechanism sync --round --json").json()["bytes_read"]
            .as_u64()
            .unwrap();
    assert!(rounded >= 1100 && rounded.is_multiple_of(512));
}

#[test]
fn ctrl_c_drains_and_leaves_a_valid_partial_result() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --buffered --rate 1000 --duration 600s --file-size 1MiB");
    let replay = bench.start("iotape replay t.iotape --mechanism posix-suspend -o r.iotape");
    until("it has begun", || {
        bench.shell(&format!("grep -q iotape-io /proc/{}/task/*/comm", replay.pid())).code == 0
    });
    std::thread::sleep(std::time::Duration::from_millis(500));
    replay.interrupt().exits(0);
    let partial = bench.load("r.iotape").analysis;
    assert!(
        partial.caveats.interrupted
            && !partial.caveats.truncated
            && partial.unfinished == 0
            && partial.totals.requests > 0
            && bench.leftovers().is_empty()
    );
}
