//! Small files after public captures and reports, each with its right reading.

use iotape_traces::import::{Format, Logs, Options, Report};
use iotape_traces::{NoteKind, Op, Request};

use crate::{as_rows, convert, convert_named, latencies, warns};

fn attempt(
    name: &str,
    change: impl FnOnce(&mut Options),
) -> Result<(Report, Vec<Request>), String> {
    let path = format!("{}/tests/import/cases/{name}", env!("CARGO_MANIFEST_DIR"));
    convert_named(&[(name, &std::fs::read(path).unwrap())], change)
        .map_err(|error| error.to_string())
}

fn case(name: &str) -> (Report, Vec<Request>) {
    attempt(name, |_| {}).unwrap()
}

fn shapes(requests: &[Request]) -> Vec<(Op, u64)> {
    requests.iter().map(|request| (request.op, request.length)).collect()
}

fn starts_ms(requests: &[Request]) -> Vec<u64> {
    requests.iter().map(|request| request.submit / 1_000_000).collect()
}

#[test]
fn odd_block_captures() {
    for (name, expected) in [
        ("lost-completions.blkparse", &[None, None, Some(1000), None][..]),
        ("wrapped-time.blkparse", &[Some(900), Some(400), Some(400)]),
        ("completions-only.blkparse", &[None; 6]),
        ("raid-no-length.blkparse", &[Some(2000); 4]),
        ("barrier.blkparse", &[Some(1000), Some(7000)]),
        ("ftrace.txt", &[Some(300); 4]),
        ("systor.csv", &[Some(412), Some(422), None, Some(442), Some(452), Some(462)]),
    ] {
        assert_eq!(latencies(&case(name).1), expected, "{name}");
    }
    assert_eq!(shapes(&case("barrier.blkparse").1), [(Op::Write, 4096), (Op::Fsync, 0)]);
    assert_eq!(shapes(&case("ftrace.txt").1), [(Op::Write, 8192), (Op::Read, 8192)].repeat(2));
    let (report, requests) = case("completions-only.blkparse");
    assert_eq!(shapes(&requests), [(Op::Read, 8192), (Op::Write, 8192)].repeat(3));
    assert_eq!(starts_ms(&requests), [0, 1, 2, 3, 4, 5]);
    assert!(report.notes.contains(&NoteKind::CompletionEvents.into()));
}

#[test]
fn a_wrapped_time_at_the_end_of_a_long_capture_is_counted() {
    let line = |second| format!("8,0 0 1 {second}.5 7 Q R 8 + 8 [a]\n");
    let wrapped = "8,0 1 1 1266874889.709551000 7 Q W 8 + 8 [a]\n";
    for (count, is_placed) in [(100, true), (70_000, false)] {
        let text = String::from_iter((0..count).map(line)) + wrapped;
        let (report, requests) = convert(&[text.as_bytes()], |_| {}).unwrap();
        assert_eq!(requests[0].op == Op::Write, is_placed);
        assert_ne!(report.notes.contains(&NoteKind::BeforeOrigin.times(1).unwrap()), is_placed);
    }
}

#[test]
fn odd_iologs() {
    let (report, requests) = case("wait-goes-back.iolog");
    assert!(requests.is_sorted_by_key(|request| request.offset) && warns(&report, "intervals"));
    assert_eq!(starts_ms(&requests), [0, 500, 500, 500]);

    assert!(warns(&case("two-jobs.iolog").0, "runs or jobs"));
    for (logs, last_ms, threads) in [(Logs::Runs, 2000, 1), (Logs::Jobs, 1000, 2)] {
        let (report, requests) =
            attempt("two-jobs.iolog", |options| options.logs = Some(logs)).unwrap();
        assert_eq!((starts_ms(&requests)[9], requests[9].thread.0 + 1), (last_ms, threads));
        assert!(!warns(&report, ""));
    }

    let long = format!("fio version 2 iolog\n{}", "/d/f read 0 4096\n".repeat(20_000));
    for (end, has_times) in [("", false), ("/d/f wait 5 0\n/d/f read 0 512\n", true)] {
        let (report, requests) = convert(&[(long.clone() + end).as_bytes()], |_| {}).unwrap();
        assert_eq!(report.notes[0].text.contains("no times"), !has_times);
        assert_eq!(requests.len(), 20_000 + usize::from(has_times));
    }
}

#[test]
fn five_numbers_are_never_guessed_at() {
    let message = attempt("averaged_lat.1.log", |_| {}).unwrap_err();
    assert!(message.contains("averages") && message.contains("log_avg_msec=0 log_offset=1"));
    let (report, requests) = case("disksim.ascii");
    assert_eq!((report.format, requests[1].submit), (Format::Mqsim, 471_000));
    assert_eq!(shapes(&requests), [(Op::Write, 8192), (Op::Read, 8192)].repeat(4));

    let requests = "1, 81234, 0, 4096, 8192, 0\n2, 91234, 1, 4096, 4096, 0\n";
    for (name, text, words) in [
        ("a", "1 0 800 8 1\n3 0 900 8 0\n", &["disksim (milliseconds", "mqsim (nanoseconds"][..]),
        ("a", "0.5 0 8192 4096 1\n1.5 0 4096 4096 0\n", &["disksim", "another table"]),
        ("a", "0.5,1,800,8,1\n1.5,1,900,8,0\n", &["disksim", "say which"]),
        ("a", "at disk lba length is_write\n0.5 1 800 8 1\n", &["disksim", "say which"]),
        ("a", "1700000000.5 1 800 8 1\n1700000001.5 1 900 8 0\n", &["disksim", "say which"]),
        ("a", "10,800,8,1,7\n25,900,8,0,7\n", &["tencent", "say which"]),
        ("a_lat.1.log", "500, 182000, 1, 0, 0\n1000, 183371, 1, 0, 0\n", &["averages"]),
        ("a_lat.1.log", "500, 182000, 991234, 1, 0, 0, 0\n", &["averages"]),
        ("a_bw.1.log", requests, &["bandwidth", "write_lat_log"]),
        ("a.log", requests, &["latency, of bandwidth or of IOPS", "its format is fio_latency"]),
    ] {
        let message = convert_named(&[(name, text.as_bytes())], |_| {}).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
    let asked =
        |format| convert(&[b"1 0 800 8 1\n3 0 900 8 0\n"], |options| options.format = Some(format));
    assert_eq!(
        [Format::Disksim, Format::Mqsim].map(|own| asked(own).unwrap().1[1].submit),
        [2_000_000, 2]
    );
}

#[test]
fn fios_latency_logs_are_read_in_each_of_their_forms() {
    let read = |text: &str| convert(&[text.as_bytes()], |_| {}).unwrap();
    let (report, requests) = read("1, 500000, 0, 4096, 0\n9, 7000000, 2, 4096, 1\n");
    assert_eq!(as_rows(&requests), [(0, false, 0, 8), (1_500_000, false, 0, 8)]);
    assert!(warns(&report, "log_offset=1") && requests[1].op == Op::Discard);
    assert_eq!(as_rows(&read("1, 500000, 1, 4096, 8192\n").1), [(0, true, 16, 8)]);
    let issued =
        read("1, 5000, 0, 512, 0, 0x4000, 1000100\n1, 9000, 1, 512, 512, 0x4000, 1000700\n").1;
    assert_eq!((issued[1].submit, latencies(&issued)), (600, vec![Some(5), Some(9)]));

    let twins = ["a_lat.1.log", "a_clat.1.log"].map(|name| (name, &b"1, 5000, 0, 512, 0, 0\n"[..]));
    assert!(convert_named(&twins, |_| {}).unwrap_err().to_string().contains("same requests"));

    // A stall is written down long after the requests that began after it.
    let rows = (0..70_000).map(|time| format!("{}, 1000, 0, 512, 0, 0\n", 2 * time + 5));
    let (_, requests) = read(&(String::from_iter(rows) + "140005, 139999000000, 1, 512, 512, 0\n"));
    assert_eq!((requests[1].op, requests.len()), (Op::Write, 70_001));
}

#[test]
fn each_tracers_spelling_is_read() {
    let [issue, end] = ["259,0 WS 8192 () 70000 + 16", "259,0 WS () 70000 + 16"];
    for (front, event) in [
        ("  my app-812     [001] d.h1.", "block_rq_"),
        ("  my app-812   (    800) [001] ....", "block_rq_"),
        ("Thread 1: io-812 [001]", "block_rq_"),
        ("kworker/1:1H-812   [001]", "block_rq_"),
        ("instance:  my app-812     1d.h1.", "block_rq_"),
        ("  my app   800/812 [001]", "block:block_rq_"),
        ("  my app   812 [001]", "     1 block:block_rq_"),
    ] {
        let text = format!(
            "cpus=2\n{front} 5.100000: {event}issue:   {issue} [my app]\n\tffffffff81 submit_bio (vmlinux)\n\
             {front} 5.100100: sched_switch: a ==> b\n => schedule\n{front} 5.100300: {event}complete: {end} none,0,0 [-5]\n"
        );
        let mut bytes = Vec::new();
        let input = iotape_traces::import::Input::new("in", std::io::Cursor::new(text.clone()));
        iotape_traces::import::import(vec![input], &Options::default(), &mut bytes).expect(&text);
        let trace = iotape_traces::Trace::from_bytes(bytes).unwrap();
        let analysis = iotape_traces::stats::Analysis::of(&trace).unwrap();
        let request = trace.requests().next().unwrap().unwrap();
        assert_eq!((request.latency(), request.result), (Some(300_000), Some(-5)), "{text}");
        assert_eq!(analysis.catalog[request.thread].tid, Some(812), "{text}");
    }

    let biosnoop = "TIME(s)     COMM           PID     DISK      T SECTOR     BYTES  P QUE(ms) LAT(ms)\n\
        0.000000    my app 2       812     nvme0n1   W 70000      1048576R    0.01    0.25\n\
        -0.000010   ?              0       <unknown> R 80         4096   S    0.00    0.10\n\
        Possibly lost 3 samples\n\
        2.000000    kworker/1:1H   9       sda       R 0          0      ?    0.00    0.10\n\
        2.500000    smartd         9       sda       R 18446744073709551615 8 ? 0.00 0.10\n\
        TIME(s) COMM PID DISK T SECTOR BYTES LAT(ms)\n\
        3.000000    app 7          812               R 8          1048576001234.56\n\
        4.000000    jbd2/sda1-8    9       sda       FF -1        0         2.000\n";
    let (report, requests) = convert(&[biosnoop.as_bytes()], |_| {}).unwrap();
    assert_eq!(latencies(&requests), [250, 100, 1_234_560, 2000].map(Some));
    assert_eq!(
        shapes(&requests),
        [(Op::Write, 1 << 20), (Op::Read, 4096), (Op::Read, 100 << 20), (Op::Fsync, 0)]
    );
    assert!(warns(&report, "lost events"));
    let torn = biosnoop.replace("0.01    0.25", "0.01");
    assert!(convert(&[torn.as_bytes()], |_| {}).unwrap_err().to_string().contains("line 2"));
}

#[test]
fn a_known_format_that_cannot_be_read_is_named() {
    for (text, name) in [
        (
            "Copyright\n\nstart ; sector; length ; op ;  replay_delay ; replay_duration\n0.1 ; 8 ; 8 ; R ; 0.0 ; 0.0\n",
            "blkreplay",
        ),
        ("0.000000000 Q W 2048 8\n0.000100000 C W 2048 8\n", "custom -f"),
        ("0.000000000,Q,WS,2048,8\n0.000100000,C,WS,2048,8\n", "custom -f"),
        ("8,0 0 1 0.000000000 Q WS 2048 8\n8,0 0 2 0.000100000 C WS 2048 8\n", "custom -f"),
        (
            "Attaching 4 probes...\nTIME(ms) DISK COMM PID LAT(ms)\n611 sda bash 4179 10\n",
            "bpftrace",
        ),
        (
            "COMM PID TYPE DEV BLOCK BYTES LATms\nsupervise 1809 W 202,1 17039968 4096 1.32\n",
            "iosnoop",
        ),
        ("PERFILE2....", "perf script"),
        (
            "77 9.1 openat(AT_FDCWD, \"db\", O_RDWR) = 3\n77 9.2 rseq(0x7f00, 0x20, 0, 0x5305) = 0\n77 9.3 fsync(3) = 0 <0.002>\n",
            "strace",
        ),
        (
            "read(3, \"\", 4096) = 0\n[pid 8] fsync(3 <unfinished ...>\n[pid 8] <... fsync resumed>) = 0\n",
            "strace",
        ),
        ("8900 12 nfsd 4096 8 W 6 0 0123456789abcdef0123456789abcdef\n", "FIU"),
    ] {
        let message = convert(&[text.as_bytes()], |_| {}).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn a_flush_that_biosnoop_prints_as_an_empty_read_is_a_sync() {
    let text = "TIME(s) COMM PID DISK T SECTOR BYTES LAT(ms)\n\
        0.000000 db 7 sda W 64 512 0.10\n\
        0.500000 kworker/0:1H 9   R 18446744073709551615 0 450.00\n\
        0.600000 kworker/0:1H 9 sda R 18446744073709551615 0 2.00\n";
    let requests = convert(&[text.as_bytes()], |_| {}).unwrap().1;
    assert_eq!(shapes(&requests), [(Op::Write, 512), (Op::Fsync, 0), (Op::Fsync, 0)]);
    assert_eq!(latencies(&requests), [100, 450_000, 2000].map(Some));
}

#[test]
fn inserts_start_requests_where_a_capture_has_no_issues() {
    let insert = "db 7 [000] 5.000000: block:block_rq_insert: 8,0 R 512 () 64 + 1 [db]\n";
    let issue = "db 7 [000] 5.001000: block:block_rq_issue: 8,0 R 512 () 64 + 1 [db]\n";
    let complete = "swapper 0 [000] 5.004000: block:block_rq_complete: 8,0 R () 64 + 1 [0]\n";
    for (text, latency) in
        [([insert, complete].concat(), 4000), ([insert, issue, complete].concat(), 3000)]
    {
        assert_eq!(latencies(&convert(&[text.as_bytes()], |_| {}).unwrap().1), [Some(latency)]);
    }
}
