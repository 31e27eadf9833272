//! Threads' ids, and what is written of their sleeps.

use super::*;
use crate::kernel::Capabilities;
use crate::transport::wire::{Cause, CpuReading, ThreadFacts, Wake};

impl Script {
    fn with_wake_ups() -> Self {
        let capabilities = Capabilities { wake_ups: true, ..Capabilities::default() };
        Self::with(Api::Sync, Setup { capabilities, ..Setup::default() })
    }

    fn thread(&mut self, tid: u32, event: ThreadEvent) -> &mut Self {
        self.by(tid, Api::Sync).send(Message::Thread(event))
    }

    fn starts(&mut self, parent: u32, woken: u32) -> &mut Self {
        let cause = Cause::WOKEN_NEWBORN;
        self.thread(parent, ThreadEvent::Wake(Wake { asleep_since: 0, woken, cause }))
    }

    fn named(&mut self, tid: u32, letter: u8) -> &mut Self {
        let mut name = [0; 16];
        name[0] = letter;
        let facts =
            ThreadFacts { process: tid, own_tid: tid, own_pid: tid, is_compat: false, name };
        self.thread(tid, ThreadEvent::Named(facts))
    }

    fn writes(&mut self, tid: u32) -> &mut Self {
        self.by(tid, Api::Sync).write(0, 0, 0, PLAIN).returns(10)
    }
}

fn ran(used_ns: u64) -> ThreadEvent {
    ThreadEvent::CpuTime(CpuReading { used_ns, cpus_allowed: 2, cpu: 0, is_pinned: false })
}

/// Each request's thread, and the requests that it waited for.
fn graph(trace: &Trace) -> Vec<(String, Vec<u64>)> {
    let mut reader = trace.reader().with_dependencies();
    let mut found = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        for Step { row, dependencies, .. } in chunk.steps.iter() {
            let awaited = dependencies.iter().map(|own| own.on.0).collect();
            found.push((chunk.catalog[row.thread].name.clone(), awaited));
        }
    }
    found
}

#[test]
fn a_thread_goes_on_from_where_it_was_when_it_takes_another_name() {
    let mut script = Script::with_wake_ups();
    script.named(1, b'a').writes(1).named(2, b'b').writes(2).named(1, b'c').writes(1);
    let expected = [("a".into(), vec![]), ("b".into(), vec![0]), ("c".into(), vec![0])];
    assert_eq!(graph(&script.trace()), expected);
}

#[test]
fn threads_that_do_no_io_use_up_no_ids_and_lend_nobody_their_cpu_time() {
    let mut script = Script::with_wake_ups();
    script.named(1, b'a').writes(1);
    for tid in 10..5010 {
        script.starts(1, tid).thread(tid, ran(1024));
        script.thread(tid, ThreadEvent::Gone);
    }
    script.named(2, b'b').writes(2).starts(1, 3).named(3, b'c').writes(3);
    script.thread(3, ran(4096));
    let trace = script.trace();
    assert_eq!(graph(&trace)[2], ("c".into(), vec![0]));
    assert!(trace.requests().all(|request| request.unwrap().thread.0 < 1100));
    let figures = serde_json::json!(stats::Analysis::of(&trace).unwrap());
    assert_eq!(figures["cpu_time_ns"], 5000 * 1024 + 4096);
    let mut threads = figures["by_thread"].as_array().unwrap().iter();
    assert_eq!(threads.find(|own| own["name"] == "c").unwrap()["cpu_time_ns"], 4096);
}
