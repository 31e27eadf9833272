//! What a trace holds for a prediction: dependencies, advice, and the life of files.

use iotape_traces::filter::Filter;
use iotape_traces::stats::Analysis;
use iotape_traces::*;

fn dependencies(trace: &Trace) -> Vec<Dependency> {
    let mut reader = trace.reader().with_dependencies();
    let mut found = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        found.extend(chunk.steps.iter().flat_map(|step| step.dependencies));
    }
    found
}

/// Reads and writes by turns, of which each went as soon as its first dependency let it.
fn chained(seed: u64, count: u64) -> (Vec<Dependency>, Trace) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let file = writer.add_file(File::new("/secret")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    let mut written = Vec::new();
    for index in 0..count {
        let op = [Op::Read, Op::Write][index as usize % 2];
        let id = writer.request(&Request::new(index * 1000, thread, op, file)).unwrap();
        let before = written.len();
        if index > 0 {
            written.push(Dependency::new(id, RequestId(index - 1), Milestone::End, 300));
            let other = RequestId(index - rng.u64(1..=index.min(limits::REACH)));
            written.extend(rng.bool().then(|| Dependency::new(id, other, Milestone::Submit, 5)));
        }
        for &dependency in &written[before..] {
            writer.event(Event::Dependency(dependency)).unwrap();
        }
        writer.update(Update::reaped(id, index * 1000 + 700, 0)).unwrap();
    }
    (written, Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap())
}

fn filtered(trace: &Trace, change: impl FnOnce(&mut Filter)) -> Trace {
    let mut filter = Filter::default();
    change(&mut filter);
    let mut bytes = Vec::new();
    filter.apply(trace, &mut bytes).unwrap();
    Trace::from_bytes(bytes).unwrap()
}

#[test]
fn dependencies_come_back_across_chunks_and_through_anonymizing() {
    let (written, trace) = chained(1, 50_000);
    assert!(dependencies(&trace) == written);
    assert!(dependencies(&filtered(&trace, |filter| filter.anonymize = true)) == written);
}

#[test]
fn a_request_that_is_filtered_out_becomes_a_delay() {
    let reads = filtered(&chained(2, 20_000).1, |filter| filter.ops = vec![Op::Read]);
    let found = dependencies(&reads);
    assert_eq!(found.chunk_by(|a, b| a.request == b.request).count(), 9999);
    for own in found.chunk_by(|a, b| a.request == b.request) {
        let previous = RequestId(own[0].request.0 - 1);
        assert!(own.contains(&Dependency::new(own[0].request, previous, Milestone::End, 1300)));
    }
}

#[test]
fn a_dependency_can_only_point_back() {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let file = writer.add_file(File::new("f")).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    let id = writer.request(&Request::new(0, thread, Op::Read, file)).unwrap();
    for on in [id, RequestId(1)] {
        let dependency = Dependency::new(id, on, Milestone::End, 0);
        assert!(writer.event(Event::Dependency(dependency)).is_err());
    }
}

/// Each step is an operation, a path and an inode.
fn life(steps: &[(Op, &str, u64)]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let thread = writer.add_thread(Thread::default()).unwrap();
    for (time, &(op, path, inode)) in (0..).zip(steps) {
        let mut file = File::new(path);
        file.identity = Some(Identity::new((8, 0), inode, 0));
        let file = writer.add_file(file).unwrap();
        let id = writer.request(&Request::new(time, thread, op, file)).unwrap();
        writer.update(Update::reaped(id, time + 1, 0)).unwrap();
    }
    writer.finish(&Summary::default()).unwrap()
}

fn rows(steps: &[(Op, &str, u64)]) -> Vec<(String, u64)> {
    let analysis = Analysis::of(&Trace::from_bytes(life(steps)).unwrap()).unwrap();
    assert!(analysis.by_file.iter().all(|(_, totals)| totals.percentiles().is_some()));
    analysis.file_names().zip(analysis.by_file.iter().map(|(_, own)| own.requests)).collect()
}

#[test]
fn a_file_is_one_row_under_its_latest_name_however_often_it_is_made_again() {
    let journals = (1..=1000)
        .flat_map(|inode| [Op::Create, Op::Write, Op::Unlink].map(|op| (op, "journal", inode)));
    assert_eq!(rows(&journals.collect::<Vec<_>>()), [("journal".into(), 3000)]);
    let replaced =
        (1..=1000).flat_map(|inode| [(Op::Create, "new", inode), (Op::Rename, "current", inode)]);
    assert_eq!(rows(&replaced.collect::<Vec<_>>()), [("current".into(), 2000)]);
    let rotated = [
        (Op::Write, "log", 1),
        (Op::Rename, "log.1", 1),
        (Op::Create, "log", 2),
        (Op::Write, "log.1", 1),
    ];
    assert_eq!(rows(&rotated), [("log.1".into(), 3), ("log".into(), 1)]);
}

#[test]
fn two_files_with_one_path_are_told_apart() {
    let found = rows(&[(Op::Create, "db", 1), (Op::Create, "db", 2), (Op::Write, "db", 1)]);
    assert_eq!(
        found,
        [("db (#0, inode 1 on 8:0)".into(), 2), ("db (#1, inode 2 on 8:0)".into(), 1)]
    );
}

#[test]
fn advice_is_no_request() {
    for (op, requests) in [(Op::Write, 1), (Op::Unlink, 1), (Op::Advise, 0)] {
        assert_eq!(Trace::from_bytes(life(&[(op, "f", 1)])).unwrap().requests().count(), requests);
    }
}

#[test]
fn an_unnamed_file_of_the_first_release_is_no_folder() {
    let opened = |flags| {
        let mut file = File::new("/tmp/#12");
        file.open_flags = Some(flags);
        file.is_folder()
    };
    assert_eq!([0o20200002, 0o200000].map(opened), [false, true]);
}
