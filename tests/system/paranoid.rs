//! Debian's `perf_event_paranoid`, which only a guest may set.

use crate::support::Bench;

crate::tests! {
    "setpriv" the_doctor_says_what_it_forbids,
}

fn the_doctor_says_what_it_forbids() {
    let bench = Bench::new();
    let problem_at = |level: &str| {
        std::fs::write("/proc/sys/kernel/perf_event_paranoid", level).unwrap();
        let report = bench.run("setpriv --bounding-set -sys_admin iotape doctor --json").json();
        let checks = report["checks"].as_array().unwrap();
        checks.iter().find(|check| check["name"] == "record I/O through mapped files").unwrap()["problem"].clone()
    };
    assert!(problem_at("3").as_str().unwrap().starts_with("kernel.perf_event_paranoid is 3"));
    assert!(problem_at("2").is_null());
}
