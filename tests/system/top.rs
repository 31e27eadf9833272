//! `iotape top`, as lines and in a terminal.

use std::io::{Read, Write};
use std::time::Duration;

use serde_json::Value;

use crate::model_disk::Model;
use crate::servers::{CLIENTS, EACH, P50, SPAN, Server, assert_near};
use crate::support::{Bench, until};

crate::tests! {
    "root losetup mkfs.ext4 chrt" each_interval_counts_what_ended_in_it,
    "root tmux fio losetup mkfs.ext4" a_terminal_gets_a_page_that_fits_it_and_is_left_as_it_was,
}

fn each_interval_counts_what_ended_in_it() {
    let server = Server::start();
    let line = format!("iotape top --no-posix -p {}", server.process.pid());
    let [mut quick, mut whole] = ["200ms --json", "5s --count 1 --json"]
        .map(|flags| server.bench.start(&format!("{line} --interval {flags}")));
    quick.until_it_says("iops");
    std::thread::sleep(Duration::from_millis(500));
    let seen = server.load(crate::servers::FAST, SPAN);
    whole.until_it_says("iops");
    let whole = whole.wait().exits(0).json();
    assert_eq!(whole["queries"]["count"], CLIENTS * EACH);
    assert_near(&whole, P50, seen.p50, 0.1);
    assert!(whole["by_file"][0]["path"].as_str().unwrap().contains("/disk/"), "{whole}");

    // This sync outlasts several intervals.
    server.disk.set(Model::new(0, 900, 32));
    let mut stream = server.connect();
    stream.write_all(b"?").and(stream.read_exact(&mut [0])).unwrap();
    std::thread::sleep(Duration::from_millis(600));
    let printed = quick.interrupt().exits(0).out;
    let updates =
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let each = |path| updates.iter().filter_map(move |own| own.pointer(path)?.as_u64());
    assert_eq!(each("/queries/count").sum::<u64>(), CLIENTS * EACH + 1);
    assert!(each("/longest_in_flight_ns").max() > Some(700_000_000));
    let slow =
        updates.iter().find(|own| own["latency_ns"]["max"].as_u64() > Some(900_000_000)).unwrap();
    assert_eq!(slow["reasons"][0]["reason"], "flush");

    let lines = server.bench.run(&format!("{line} --interval 100ms --count 3")).out;
    assert!(
        lines.lines().count() == 3 && lines.lines().all(|own| own.contains("0 IOPS")),
        "{lines}"
    );
}

fn a_terminal_gets_a_page_that_fits_it_and_is_left_as_it_was() {
    let bench = Bench::under("/var/tmp");
    let disk = crate::model_disk::ModelDisk::start(bench.root(), 128 << 20).unwrap();
    let job = "fio --thread --directory=disk --size=4m --rw=write --time_based --runtime=100 --fdatasync=1";
    disk.set(Model::new(1, 10, 32));
    let traced =
        bench.start(&format!("{job} --name=log --nrfiles=30 --filename_format=\u{1b}[31m$filenum"));
    let _neighbour = bench.start(&format!("{job} --name=other --direct=1"));
    let top =
        format!("{} top --no-posix --device disk -p {}", crate::support::iotape(), traced.pid());
    bench.write(
        "script",
        format!("stty -g > before; {top}; code=$?; stty -g > after; echo ended $code; sleep 100"),
    );
    let tmux =
        |line: &str| bench.run(&format!("env LC_ALL=C.UTF-8 tmux -f /dev/null -S tmux {line}")).out;
    let _terminal = bench.start("env LC_ALL=C.UTF-8 timeout 100 tmux -f /dev/null -S tmux -D");
    until("tmux listens", || bench.path("tmux").exists());
    tmux("new-session -d -x 80 -y 24 sh script");
    let shows = |words: &[&str]| {
        let (mut screen, began) = (String::new(), std::time::Instant::now());
        until("the terminal shows it", || {
            screen = tmux("capture-pane -p");
            assert!(began.elapsed() < Duration::from_secs(30), "{words:?} in\n{screen}");
            words.iter().all(|word| screen.contains(word))
        });
        screen
    };
    let page = shows(&["fdatasync", "long waits", "written by fio (pid", "\\u{1b}[31m"]);
    assert!(page.starts_with("pid ") && page.matches("operation").count() == 1, "{page}");
    tmux("resize-window -x 40 -y 10");
    until("it is drawn anew", || tmux("capture-pane -p").starts_with("pid "));
    assert!(tmux("capture-pane -p").lines().next().unwrap().ends_with('…'));
    tmux("send-keys q");
    shows(&["ended 0"]);
    assert_eq!(bench.text("before"), bench.text("after"));
    tmux("kill-server");
}
