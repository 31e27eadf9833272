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
fn a_dot_maps_relative_names_and_no_others() {
    let bench = Bench::new();
    bench.shell("mkdir copy && head -c 4096 /dev/zero > copy/job.0.0").exits(0);
    let replay = |path: &str| {
        bench.write("t.iolog", format!("fio version 3 iolog\n10 {path} write 0 8\n"));
        bench.attempt(
            "iotape replay t.iolog --mechanism sync --io buffered --map .=copy --allow-writes",
        )
    };
    replay("/job.0.0").refuses("matches no path");
    replay("../job.0.0").refuses("leads out of");
    replay("./job.0.0").exits(0);
    bench.write("copy/job.0.0", [0; 4096]);
    replay("job.0.0").exits(0);
    assert_ne!(bench.read("copy/job.0.0")[..8], [0; 8]);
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
    bench.write("t.csv", "submit_ns,api,op,path,offset,length\n1,sync,read,f,0,4096\n");
    bench.write("copy", vec![1; 1 << 20]);
    let hits = |flags: &str| {
        let result =
            bench.run(&format!("iotape replay t.csv --map f=copy --runs 2 --json {flags}")).json();
        [0, 1].map(|run| result["runs"][run]["cache_hit_share"].as_f64().unwrap())
    };
    assert_eq!(hits("--cache cold"), [0.0, 0.0]);
    let copy = std::fs::File::open(bench.path("copy")).unwrap();
    rustix::fs::fadvise(&copy, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    assert_eq!(hits("--cache warm"), [1.0, 1.0]);
}

#[test]
fn names_come_and_go_only_in_the_scratch_folder_in_whatever_order_threads_get_there() {
    let bench = Bench::new();
    bench.write("victim", "precious");
    let victim = bench.path("victim").display().to_string();
    let mut rows = String::from("submit_ns,op,path,offset,length,file_size,tid,api\n");
    let mut rng = fastrand::Rng::with_seed(1);
    for time in 0..3000 {
        let op = ["create", "rename", "unlink", "write", "fsync", "truncate"][rng.usize(..6)];
        let path = [&victim, "../victim", "victim", "/", ".."][rng.usize(..5)];
        rows += &format!(
            "{time},{op},{path},0,{},{},{},sync\n",
            u8::from(op == "write"),
            rng.u8(..2),
            rng.u8(..4)
        );
    }
    bench.write("t.csv", rows);
    for flags in [
        "--pace max --runs 3",
        "--pace causal --runs 2 --keep-files",
        "--runs 1 --map victim=victim --allow-writes --mechanism null",
    ] {
        let runs = bench.run(&format!("iotape replay t.csv --dir scratch --json {flags}")).json();
        for run in runs["runs"].as_array().unwrap() {
            assert_eq!((&run["requests"], &run["errors"]), (&3000.into(), &0.into()), "{flags}");
        }
    }
    assert_eq!(bench.text("victim"), "precious");

    bench.write("t.csv", format!("{HEADER}1,read,victim,0,1,,\n2,unlink,victim,0,0,,\n"));
    let result = bench.run("iotape replay t.csv --map victim=victim --allow-writes --json").json();
    assert!(
        result["notes"].as_array().unwrap().iter().any(|note| note["kind"] == "naming_left_out")
    );
    assert_eq!(bench.text("victim"), "precious");
}

#[test]
fn more_files_than_may_be_open_can_be_made_and_read_again() {
    let bench = Bench::new();
    let mut rows = String::from(HEADER);
    for (pass, ops) in [["create", "write"], ["read", "unlink"]].into_iter().enumerate() {
        for (file, op) in (0..3000).flat_map(|file| ops.map(|op| (file, op))) {
            rows += &format!(
                "{},{op},f{file},0,{},0,2\n",
                pass * 3000 + file,
                u8::from(matches!(op, "read" | "write"))
            );
        }
    }
    bench.write("t.csv", rows);
    let result =
        bench.shell("ulimit -n 256 && $0 replay t.csv --mechanism sync --json").exits(0).json();
    assert_eq!([&result["requests"], &result["errors"], &result["bytes_read"]], [12_000, 0, 3000]);
}

#[test]
fn hundreds_of_threads_flat_out_all_have_latencies() {
    let bench = Bench::new();
    let rows = (0..1000)
        .map(|index| format!("{index},{},sync,read,f,0,4096,{}\n", 5000 + index, index % 500));
    bench.write(
        "t.csv",
        String::from("submit_ns,reap_ns,api,op,path,offset,length,tid\n")
            + &rows.collect::<String>(),
    );
    bench.run("iotape replay t.csv --pace max -o r.iotape");
    let result = bench.load("r.iotape");
    assert!(result.requests.iter().all(|request| request.latency() > Some(0)));
    assert!(result.analysis.by_thread.len() == 500 && result.analysis.caveats.notes.is_empty());
}
