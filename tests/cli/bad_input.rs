use std::fmt::Write;

use crate::support::Bench;

#[test]
fn a_missing_empty_foreign_or_newer_file_is_named_and_no_output_is_harmed() {
    let bench = Bench::new();
    bench.write("empty", "");
    bench.write("foreign", b"\x7fELF\x02\x01 hello\n\0\0\xff");
    bench.write("newer", b"\x89IOTAPE\n\x09\0\0\0");
    bench.write("out.png", "precious");
    for (file, message) in [
        ("missing", "No such file"),
        ("empty", "is empty"),
        ("foreign", "not an iotape trace"),
        ("newer", "format version 9"),
    ] {
        for command in [
            "stats {}",
            "report {} -o out.png",
            "replay {} -o out.png",
            "export {} --format csv -o out.png",
            "filter {} -o out.png",
            "compare {} {} -o out.png",
        ] {
            bench.attempt(&format!("iotape {}", command.replace("{}", file))).refuses(message);
        }
    }
    bench.attempt("iotape record -o out.png -- no-such-command").refuses("there is no command");
    assert_eq!((bench.text("out.png"), bench.leftovers()), ("precious".into(), vec![]));
}

#[test]
fn an_output_that_is_the_input_is_refused_under_any_name() {
    let bench = Bench::new();
    bench.shell("$0 synth -o t.iotape && ln -s t.iotape link.png").exits(0);
    for command in ["replay", "filter", "report", "import", "export --format csv"] {
        bench
            .attempt(&format!("iotape {command} t.iotape -o link.png"))
            .refuses("is also an input");
    }
    assert_eq!(bench.load("t.iotape").requests.len(), 10_000);
}

#[test]
fn an_output_that_could_not_be_put_in_place_is_refused_before_the_work() {
    let bench = Bench::new();
    bench.attempt("iotape synth -o missing/").refuses("needs the name of a file");
    bench.attempt(&format!("iotape synth -o {}", "x".repeat(248))).refuses("cannot create");
    bench.run(&format!("iotape synth -o {}", "x".repeat(247)));
    assert!(!bench.path("missing").exists());
}

#[test]
fn contradictory_options_name_both() {
    let bench = Bench::new();
    bench
        .attempt("iotape synth -o t --count 5 --duration 1s --rate 5")
        .refuses("--count and --duration");
    bench
        .attempt("iotape synth -o t --size 2MiB --file-size 1MiB")
        .refuses("2 MiB is larger than a file of 1 MiB (see --size and --file-size)");
    bench
        .attempt("iotape replay t --pace max --speed 2")
        .refuses("no meaning at the max pace; drop one of them (see --speed and --pace)");
    bench.attempt("iotape replay t --warmup 5").refuses("with its unit");
    bench
        .attempt("iotape record --keep 1s --trigger-latency 2s -- true")
        .refuses("--keep must be longer than --trigger-latency");
}

#[test]
fn damage_is_refused_until_salvage_is_asked_for() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 50000");
    let mut bytes = bench.read("t.iotape");
    let middle = bytes.len() / 2;
    bench.write("cut.iotape", &bytes[..middle]);
    bytes[middle] ^= 4;
    bench.write("t.iotape", bytes);
    bench.attempt("iotape export t.iotape --format csv -o out.csv").refuses("--salvage");
    let salvaged = bench.run("iotape stats t.iotape --salvage --json").json();
    assert_eq!(
        (&salvaged["requests"], &salvaged["damaged_chunks"], bench.path("out.csv").exists()),
        (&(50_000 - 8192).into(), &1.into(), false)
    );
    for command in [
        "stats --json",
        "report",
        "export --format csv",
        "filter -o f.iotape",
        "replay --mechanism null",
    ] {
        assert!(
            bench.run(&format!("iotape {command} cut.iotape")).err.contains("truncated"),
            "{command}"
        );
    }
    assert!(bench.load("f.iotape").analysis.caveats.truncated);
}

#[test]
fn outputs_harm_no_other_file_and_keep_a_trace_private() {
    let bench = Bench::new();
    bench.shell("$0 synth -o t.iotape --count 9 && chmod 600 t.iotape && $0 export t.iotape --format csv -o t.csv").exits(0);
    bench.attempt("iotape import t.csv").refuses("t.iotape exists already");
    bench.run("iotape filter t.iotape -o part.iotape");
    assert_eq!(bench.run("stat -c %a t.csv part.iotape").out, "600\n600\n");
    bench
        .shell("echo kept > log && $0 export t.iotape --format fio -o /dev/stdout >> log")
        .exits(0);
    assert!(bench.text("log").starts_with("kept\nfio version 3"));
    assert_eq!(bench.shell("$0 import t.csv -o - | $0 stats --json -").json()["requests"], 9);
}

#[test]
fn hostile_names_stay_text_everywhere() {
    let bench = Bench::new();
    bench.write("t.csv", "submit_ns,reap_ns,op,path,offset,length,thread\n1,9,read,=cmd|\x1b[2J\u{9b}\u{202e}<script>,0,512,\x1b]0;x\x07\n");
    bench.run("iotape report t.csv --full -o r.svg");
    let commands = [
        "stats t.csv",
        "stats t.csv --json",
        "export t.csv --format csv",
        "export t.csv --format perfetto",
        "export t.csv --format fio",
    ];
    for text in commands
        .map(|command| bench.run(&format!("iotape {command}")).out)
        .into_iter()
        .chain([bench.text("r.svg")])
    {
        assert!(
            !text.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']) && !text.contains(",=cmd"),
            "{text}"
        );
    }
    assert!(bench.text("r.svg").contains("&lt;script&gt;"));
}

#[test]
fn limits_are_refused_under_a_memory_cap() {
    let bench = Bench::new();
    let rows = |row: fn(u32) -> String| {
        (0..1_100_000).fold(String::new(), |mut all, index| {
            writeln!(all, "{}", row(index)).map(|()| all).unwrap()
        })
    };
    bench.write("files", rows(|index| format!("{index},R,0,512,{index}")));
    bench.write("in-flight", rows(|index| format!("{index},h,0,Read,0,512,99999999")));
    bench.write(
        "threads",
        "submit_ns,op,path,offset,length,tid\n".to_owned()
            + &rows(|index| format!("1,read,f,0,1,{index}")),
    );
    bench.write("line", "0,R,0,512,1\n".to_owned() + &"9".repeat(1 << 20));
    bench.write("length", "0,R,0,512,1\n0,R,0,4000000000,2\n");
    for (file, message) in [
        ("files", "files"),
        ("in-flight", "requests in flight"),
        ("threads", "threads"),
        ("line", "bytes in a line"),
        ("length", "limit of 2 GiB"),
    ] {
        bench.shell(&format!("ulimit -v 500000; exec $0 stats {file}")).refuses(message);
    }
}
