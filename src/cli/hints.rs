//! The flags that bear on each error and note of the libraries', which know of no command line.

use iotape::lab;
use iotape_replay as replay;
use iotape_traces::stats::Analysis;
use iotape_traces::{self as traces, Note, NoteKind, WorkloadFlaw};

fn with_flags(text: String, flags: Option<&str>) -> String {
    match flags {
        Some(flags) => format!("{text} (see {flags})"),
        None => text,
    }
}

pub fn note(note: &Note) -> String {
    let flags = match note.kind {
        Some(NoteKind::AssumedDepth { .. }) => Some("--depth"),
        Some(NoteKind::TakenAsDirect) => Some("iotape replay --io"),
        Some(NoteKind::UnqueuedDevices) => Some("iotape import --events issue"),
        Some(NoteKind::Pipelined | NoteKind::ClientsGuessed { .. }) => Some("--clients"),
        Some(NoteKind::NoStacks) => Some("iotape record --stacks"),
        Some(NoteKind::JobsOrRuns) => Some("iotape import --logs"),
        _ => None,
    };
    with_flags(format!("{}: {note}", if note.warning { "warning" } else { "note" }), flags)
}

/// Those of a run, as its analysis words them.
pub fn warnings(run: &Analysis) -> Vec<String> {
    let backlog = run.backlog().map(|backlog| backlog.text);
    let flagged = |warning: String| {
        let is_backlog = backlog.as_ref() == Some(&warning);
        with_flags(warning, is_backlog.then_some("--pace causal and --speed"))
    };
    run.warnings().into_iter().map(flagged).collect()
}

pub fn error(error: &anyhow::Error) -> String {
    let flags = error.chain().find_map(|cause| {
        let of_lab = cause.downcast_ref().and_then(of_lab);
        let of_replay = cause.downcast_ref().and_then(of_replay);
        of_lab.or(of_replay).or(cause.downcast_ref().and_then(of_traces))
    });
    with_flags(format!("{error:#}"), flags)
}

fn of_traces(error: &traces::Error) -> Option<&'static str> {
    use traces::Error::*;
    Some(match error {
        Input { error, .. } => return of_traces(error),
        Workload(flaw) => return of_workload(*flaw),
        Damaged { .. } => "--salvage",
        BadRecord { .. } => "iotape import --skip-bad",
        EmptyWindow => "--from and --to",
        Copies(_) => "--copies",
        FioFolder(_) => "--dir",
        Glob(_) => "--path and --thread",
        TooManyLogs(_) => "iotape import --logs runs",
        AmbiguousFormat(_) => "iotape import --format",
        _ => return None,
    })
}

fn of_workload(flaw: WorkloadFlaw) -> Option<&'static str> {
    use WorkloadFlaw::*;
    Some(match flaw {
        Size => "--size",
        LargerThanFile { .. } => "--size and --file-size",
        CountAndDuration => "--count and --duration",
        DurationWithoutRate => "--duration, --rate and --count",
        WritesFirstWithDuration => "--writes-first, --count and --duration",
        SyncsWithoutWrites => "--sync-every and --read-share",
        WritesFirstWithoutWrites => "--writes-first and --read-share",
        ZeroDuration => "--duration",
        BatchOverDepth => "--batch and --depth",
        ReadShare => "--read-share",
        Rate => "--rate",
        Zero => "--depth, --batch, --jobs, --files, --sync-every and --count",
        _ => return None,
    })
}

fn of_replay(error: &replay::Error) -> Option<&'static str> {
    use replay::Error::*;
    use replay::OptionsFlaw as Flaw;
    Some(match error {
        Trace(error) => return of_traces(error),
        Options(Flaw::Speed) => "--speed",
        Options(Flaw::SpeedAtMaxPace) => "--speed and --pace",
        Options(Flaw::Depth { .. }) | OpenFiles(_) => "--depth",
        Options(Flaw::SubmitAll) => "--submit-batch and --reap-batch",
        Options(Flaw::Load) => "--load",
        Options(Flaw::LoadOfWaitingClients) | ClientsWait => "--load and --clients",
        Options(Flaw::NoCpus) | NoCpuTimes => "--cpus",
        Options(Flaw::NotCausal) => "--pace and --speed",
        NoQueries => "--clients, --load and --speed",
        Options(Flaw::Memory) => "--memory",
        Model(_) => "--disk",
        NoPrediction(_) => "--clients",
        NoDisk(_) | Cached(_) => "--dir",
        Options(Flaw::ZeroTimeout) => "--timeout",
        WarmupTooLong(_) => "--warmup",
        Unsupported { .. } => "--mechanism, --depth and --io",
        NoSpace { .. } | Filling { .. } => "--dir and --fold",
        TooSmall { .. } => "--fold",
        Misaligned { .. } => "--round and --io buffered",
        NoDirectIo(_) => "--io buffered",
        WritesNotAllowed(_) => "--allow-writes",
        Folder { .. } | FolderNotPrivate(_) | FolderInUse(_) => "--dir",
        UnusedMapping(_) | PathEscapes { .. } => "--map",
        _ => return None,
    })
}

fn of_lab(error: &lab::Error) -> Option<&'static str> {
    use lab::CountingFlaw;
    use lab::Error::*;
    use lab::HeadroomFlaw as Flaw;
    Some(match error {
        Trace(error) => return of_traces(error),
        Replay(error) => return of_replay(error),
        NothingToCompare => "--runs",
        NoQueries | NothingRecorded | ZeroLimit => "--query-p99, --p99 and --within",
        Headroom(Flaw::PaceOrSpeed) => "--pace and --speed",
        Headroom(Flaw::Soaker) => "--soak",
        Headroom(Flaw::ZeroLimit) => "--p99 and --query-p99",
        Headroom(Flaw::QueriesNotCausal) => "--pace, --speed, --load and --clients",
        Headroom(Flaw::Untimed) => "iotape replay --pace max",
        Headroom(Flaw::AllWarmup) => "--warmup",
        OutputIsInput(_) | OutputIsNoFile(_) | Output { .. } => "-o",
        FilesInGuest => "--map, --raw and --disk raw",
        NoImage(_) | NoModules(_) => "--kernel and --modules",
        WrongProcessor { .. } => "--binary",
        GuestDisk(_) => "--fold",
        LatencyOfRealDisk => "--disk-latency, --disk null_blk and --clock counted",
        Counting(CountingFlaw::Host) => "--clock and --host",
        Counting(CountingFlaw::Soaker) => "--clock and --soak",
        Counting(CountingFlaw::Polled) => "--clock and --mechanism",
        Counting(CountingFlaw::SeveralCpus) => "--clock and --cpus",
        Counting(CountingFlaw::Throttled) => "--clock, --disk-iops and --disk-latency",
        Counting(CountingFlaw::NoNullBlk(_)) => "--modules and --clock real",
        Counting(CountingFlaw::TooLarge { .. }) => "--fold, --memory and --clock real",
        _ => return None,
    })
}
