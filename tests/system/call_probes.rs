//! System calls seen through their functions, which only a guest allows.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use iotape_traces::{Api, Flags, NoteKind, Request};

use crate::support::{Bench, Loaded};
use crate::workloads;

crate::tests! {
    "" functions_and_tracepoints_give_the_same_trace,
}

/// All of each request but its times, and the way that the kernel happened to run it.
fn rows(recorded: &Loaded) -> Vec<String> {
    let name = |request: &Request| recorded.catalog[request.file].path.rsplit('/').next().unwrap();
    let row = |request: &Request| {
        let mut request = *request;
        // Direct I/O that is over before its submitter lets go of it is never called back. With no CQE
        // either, nothing shows its end.
        if request.flags.contains(Flags::SKIP_CQE) {
            request.result = None;
            request.complete = None;
        }
        let Request { api, op, offset, length, result, op_flags, segments, .. } = request;
        let name = name(&request);
        let flags = request.flags - Flags::IO_WQ - Flags::CQE_TIME;
        let seen = [request.accept, request.complete, request.reap].map(|time| time.is_some());
        format!(
            "{api} {op} {name} {offset} {length} {result:?} {op_flags} {segments} {flags:?} {seen:?}"
        )
    };
    let (moving, exact): (Vec<_>, Vec<_>) = recorded.requests.iter().partition(|request| {
        request.flags.intersects(Flags::COPIES)
            || request.api == Api::Mmap && request.op.transfers()
    });
    // How faults and pipes divide their bytes depends on timing.
    let mut totals = BTreeMap::<_, u64>::new();
    for request in moving {
        *totals.entry((name(request), request.op.name())).or_default() += request.bytes();
    }
    exact.into_iter().map(row).chain(totals.iter().map(|total| format!("{total:?}"))).collect()
}

/// A 32-bit x86 program that only exits: an ELF header, one segment's, and the code.
fn old_program() -> Vec<u8> {
    const BASE: u32 = 0x10_0000;
    let header =
        [0x464c_457f, 0x01_0101, 0, 0, 3 << 16 | 2, 1, BASE + 84, 52, 0, 0, 32 << 16 | 52, 1, 0];
    let segment = [1, 0, BASE, BASE, 93, 93, 5, 4096];
    let exit = b"\xb8\x01\x00\x00\x00\x31\xdb\xcd\x80";
    header.into_iter().chain(segment).flat_map(u32::to_le_bytes).chain(*exit).collect()
}

fn functions_and_tracepoints_give_the_same_trace() {
    let command = workloads::command(
        "copies aio uring sync batched_appends names cache mappings sync_everything turns",
    );
    let [functions, tracepoints] = ["auto", "quick"].map(|probes| {
        let bench = Bench::new();
        bench.write("old", old_program());
        std::fs::set_permissions(bench.path("old"), Permissions::from_mode(0o755)).unwrap();
        let record = format!("iotape record -o t.iotape --no-posix --probes {probes}");
        bench.run(&format!("{record} -- sh -c '{command} && ./old'"));
        bench.load("t.iotape")
    });
    let has_sys_enter =
        |recorded: &Loaded| recorded.trace.header().probes.contains(&"sys_enter".into());
    assert_eq!([&functions, &tracepoints].map(has_sys_enter), [false, true]);
    let [ours, theirs] = [&functions, &tracepoints].map(rows);
    let differences =
        Vec::from_iter(ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).take(9));
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(ours.len() == theirs.len() && ours.len() > 400, "{} {}", ours.len(), theirs.len());
    crate::servers::assert_every_turn_is_seen(&functions);
    assert_eq!(functions.analysis.waits, tracepoints.analysis.waits);
    assert_eq!([functions, tracepoints].map(|own| own.count(NoteKind::CompatThreads)), [1, 1]);
}
