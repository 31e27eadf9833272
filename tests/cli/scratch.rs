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

/// The bytes that the space check announced, and those that the files then took.
fn said_and_taken(bench: &Bench) -> (f64, f64) {
    bench.run("iotape import t.csv -o t.iotape");
    let mut placement = iotape_replay::Placement::under(bench.root());
    placement.keep = true;
    let mut replayer =
        iotape_replay::Replayer::new(&bench.load("t.iotape").trace, &placement).unwrap();
    let said = replayer.plan().unwrap();
    replayer.run(&Default::default(), std::io::sink()).unwrap();
    let files = replayer.scratch_folder().unwrap().read_dir().unwrap();
    (
        said as f64,
        files.map(|file| file.unwrap().metadata().unwrap().blocks() * 512).sum::<u64>() as f64,
    )
}

#[test]
fn the_space_check_is_right_for_a_log_that_was_cut_short_and_for_small_files() {
    let reopened = |index: u64| format!("{index},write,log,{},65536,0,1025\n", index % 4 * 65536);
    let small = |index: u64| format!("{index},write,f{index},0,{},0,1\n", 100 + index * 10);
    for rows in [(0..400).map(reopened).collect::<String>(), (0..600).map(small).collect()] {
        let bench = Bench::new();
        bench.write("t.csv", format!("{HEADER}{rows}"));
        let (said, taken) = said_and_taken(&bench);
        assert!((0.95..1.2).contains(&(said / taken)), "said {said}, and took {taken}");
    }
}

#[test]
fn twenty_thousand_files_replay_under_a_hard_limit_of_1024() {
    let bench = Bench::new();
    let row = |index: u64| format!("{},write,f{index},0,100,0,1\n", index * 1000);
    bench.write("t.csv", format!("{HEADER}{}", (0..20_000).map(row).collect::<String>()));
    for mechanism in ["sync", "posix-suspend"] {
        let script = format!(
            "ulimit -n 1024 && exec $0 replay t.csv --mechanism {mechanism} --keep-files --json"
        );
        let result = bench.shell(&script).exits(0).json();
        assert!(
            result["bytes_written"] == 2_000_000
                && result["errors"] == 0
                && result["files"] == 20_000
        );
        assert!(
            result["notes"].as_array().unwrap().iter().any(|note| note["kind"] == "files_reopened")
        );
    }
}

#[test]
fn the_cache_is_set_for_mapped_files_before_every_run() {
    let bench = Bench::new();
    // A read that must not wait fails unless its page is cached.
    let nowait = libc::RWF_NOWAIT;
    bench.write("t.csv", format!("submit_ns,api,op,path,offset,length,op_flags\n1,sync,read,f,0,4096,{nowait}\n9000000,sync,read,f,0,4096,0\n"));
    bench.write("copy", vec![1; 1 << 20]);
    let errors = |flags: &str| {
        let result =
            bench.run(&format!("iotape replay t.csv --map f=copy --runs 2 --json {flags}")).json();
        [0, 1].map(|run| result["runs"][run]["errors"].as_u64().unwrap())
    };
    assert_eq!(errors("--cache cold"), [1, 1]);
    let copy = std::fs::File::open(bench.path("copy")).unwrap();
    rustix::fs::fadvise(&copy, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    assert_eq!(errors("--cache warm"), [0, 0]);
}
