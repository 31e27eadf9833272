//! Which of an application's code, files and threads its requests came from.

use crate::reasons::recorded;
use crate::support::Bench;

crate::tests! {
    "root cc" stacks_name_the_callers_or_say_why_not,
    "root fio" files_and_threads_are_grouped_and_chosen,
}

const PROGRAM: &str = r#"
#include <fcntl.h>
#include <unistd.h>
__attribute__((noinline)) int sync_log(int fd) { return write(fd, "x", 1) + fdatasync(fd); }
__attribute__((noinline)) int commit(int fd) { return sync_log(fd) + 1; }
int main(void) {
    int fd = open("log", O_CREAT | O_WRONLY, 0600);
    for (int n = 0; n < 1000; n++) commit(fd);
    usleep(300000);
}"#;

fn stacks_name_the_callers_or_say_why_not() {
    let bench = Bench::new();
    bench.write("app.c", PROGRAM);
    bench.run("cc -O0 -fno-omit-frame-pointer app.c -o framed");
    bench.run("cc -O2 -fomit-frame-pointer app.c -o bare");
    let lacking = |stats: serde_json::Value| stats.to_string().contains("frame pointers");
    assert!(lacking(recorded(&bench, "--stacks", "./bare")));
    assert!(!lacking(recorded(&bench, "--stacks", "./framed")));
    let folded = bench.run("iotape export t.iotape --format folded").out;
    assert!(
        folded.lines().any(|line| line.starts_with("framed;")
            && line.contains(";main;commit;")
            && line.contains("fdatasync")),
        "{folded}"
    );

    bench.run("iotape filter t.iotape --anonymize -o anonymous.iotape");
    let anonymous = bench.attempt("iotape export anonymous.iotape --format folded");
    assert!(
        !anonymous.out.contains("commit;") && anonymous.err.contains("--stacks"),
        "{}",
        anonymous.err
    );
}

fn files_and_threads_are_grouped_and_chosen() {
    let bench = Bench::new();
    bench
        .shell("for n in 1 2 3 4 5; do cp $(command -v dd) flusher$n; done; mkdir secret")
        .exits(0);
    let work = "sh -c 'for n in 1 2 3 4 5; do ./flusher$n if=/dev/zero of=secret/00$n.sst count=20 conv=fsync; done'";
    let stats = recorded(&bench, "", work);
    let has = |groups: &serde_json::Value, ending: &str| {
        let mut groups = groups.as_array().unwrap().iter();
        groups.any(|own| own["pattern"].as_str().unwrap().ends_with(ending) && own["members"] == 5)
    };
    assert!(
        has(&stats["file_groups"], "/secret/*.sst") && has(&stats["thread_groups"], "flusher*"),
        "{stats}"
    );

    bench.run("iotape filter t.iotape --thread flusher[12] --path *.sst -o two.iotape");
    assert_eq!(bench.load("two.iotape").analysis.totals.writes, 40);
    bench.run("iotape filter t.iotape --anonymize --keep suffixes,roles -o kept.iotape");
    let kept = bench.run("iotape stats kept.iotape --json").json();
    assert!(
        has(&kept["file_groups"], "*.sst") && has(&kept["thread_groups"], "flusher*"),
        "{kept}"
    );
    assert!(!kept.to_string().contains("secret"));

    let loaded = bench.load("t.iotape");
    let last_file = loaded.on("005.sst")[0].submit;
    let at = loaded.trace.header().started_unix_ns.unwrap() + last_file - 1;
    let at = humantime::format_rfc3339_nanos(
        std::time::UNIX_EPOCH + std::time::Duration::from_nanos(at),
    );
    bench.run(&format!("iotape filter t.iotape --from {at} --path *.sst -o last.iotape"));
    assert_eq!(bench.load("last.iotape").analysis.totals.writes, 20);
    bench.attempt("iotape stats t.iotape --from 2001-01-01T00:00:00Z").refuses("in UTC");
}
