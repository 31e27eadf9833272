//! What a recording costs the processes that it does not record.

use anyhow::Result;
use rustix::process::Signal;

use super::applications::Background;
use super::harness::{Bench, paired};
use crate::test;

pub fn cost(bench: &Bench) -> Result<()> {
    let idler = Background::start(bench, "sleep 1h", Signal::KILL)?;
    for (peer, what) in [("syscalls", "read"), ("faults", "page fault")] {
        let time = |&is_beside: &bool| {
            let record = || Background::record(bench, &bench.iotape, "t.iotape", idler.pid());
            let _recorder = is_beside.then(record).transpose()?;
            Ok(bench.run(&format!("{} bench peer {peer}", bench.this))?.out.trim().parse()?)
        };
        let [plain, added] = paired(7, [false, true], time, |plain, beside| beside - plain)?;
        println!(
            "on this machine: {plain:.0} ns a {what}, and {added:.0} ns more beside a recording"
        );
    }
    test::system_tests("IOTAPE_COUNTING=1", "guests::", 1500)
}
