//! What the commands make of other tools' files.

use crate::support::Bench;

#[test]
fn summaries_count_discards() {
    let bench = Bench::new();
    let log = "fio version 3 iolog\n10 /f write 0 4096\n20 /f trim 0 1048576\n30 /f trim 1048576 1048576\n";
    bench.write("t.iolog", log);
    assert!(bench.run("iotape stats t.iolog").out.contains("1 write (4 KiB), 2 discards (2 MiB)"));
    let stats = bench.run("iotape stats --json t.iolog").json();
    assert!(stats["discards"] == 2 && stats["bytes_discarded"] == 2 << 20 && stats["writes"] == 1);
}

#[test]
fn a_capture_goes_by_its_base_name_and_a_missing_file_is_named() {
    let bench = Bench::new();
    let fields: [u32; 12] = [0x6561_7407, 1, 0, 0, 8, 0, 4096, 0x1_0001, 7, 8 << 20, 0, 0];
    bench.write("sda.blktrace.0", fields.map(u32::to_le_bytes).concat());
    bench.write("sda.blktrace.2", fields.map(u32::to_le_bytes).concat());
    for name in ["sda", "./sda.blktrace", "sda.blktrace.0", "sda.blktrace.2"] {
        assert_eq!(bench.run(&format!("iotape import --json {name}")).json()["requests"], 2);
        let stats = bench.run(&format!("iotape stats {name}"));
        let missing = |cpu| stats.out.contains(&format!("sda.blktrace.{cpu} is missing"));
        assert_eq!([0, 1, 2].map(missing), [false, true, false]);
    }
    bench.attempt("iotape import sda -o sda.blktrace.0").exits(2);
    bench.attempt("iotape import sda.blktrace.1").refuses("cannot open sda.blktrace.1");
}

#[test]
fn a_log_of_whole_milliseconds_shows_no_depth_and_replays_at_its_jobs() {
    let bench = Bench::new();
    // Four at a time, of 50 µs each.
    let line = |index: u64| format!("{}, 49000, 0, 4096, {}, 0\n", index / 80, index % 256 * 4096);
    bench.write("job_lat.1.log", String::from_iter((0..4000).map(line)));
    assert!(bench.run("iotape stats job_lat.1.log --json").json()["depth"]["max"].is_null());
    for pace in ["recorded --speed 100", "max"] {
        let replay = bench.run(&format!("iotape replay job_lat.1.log --pace {pace} --json")).json();
        assert!(replay["depth"]["max"].as_u64() <= Some(4), "{}", replay["depth"]);
        assert!(replay["requests"] == 4000);
    }
    assert!(bench.run("iotape stats job_lat.1.log").out.contains("it was at least 4,"));
}

#[test]
fn a_log_with_no_offsets_has_figures_and_no_replay() {
    let bench = Bench::new();
    bench.write("job_lat.1.log", "1, 49000, 0, 4096, 0\n2, 51000, 0, 4096, 0\n");
    assert_eq!(bench.run("iotape stats job_lat.1.log --json").json()["reads"], 2);
    bench.attempt("iotape replay job_lat.1.log").refuses("log_offset=1");
}

#[test]
fn a_refusal_or_a_doubt_names_the_flag_that_settles_it() {
    let bench = Bench::new();
    bench.write("five", "0.5,1,800,8,1\n1.5,1,900,8,0\n");
    bench.attempt("iotape stats five").refuses("say which (see iotape import --format)");
    let log = "fio version 3 iolog\n10 /data/a read 0 4096\n";
    bench.write("torn.iolog", format!("{log}20 /data/a re\n30 /data/a read 0 4096\n"));
    bench.attempt("iotape import torn.iolog").refuses("--skip-bad");
    bench.write("two.iolog", log.repeat(2));
    assert!(bench.run("iotape import two.iolog").out.contains("(see iotape import --logs)"));
}
