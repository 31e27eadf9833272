//! What was assumed, skipped or substituted. Every sentence that iotape puts in a trace is here.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// A sentence that every reader of the trace should see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Note {
    /// What it says.
    pub text: String,
    /// How often it happened. The counts of notes with the same text add up.
    pub count: Option<u64>,
    /// Whether the text may hold a path or another name, and so must go when anonymizing.
    pub private: bool,
    /// Whether it casts doubt on the figures.
    pub warning: bool,
    /// What it is about, for programs. `None` for free text, and for a kind that this release
    /// does not know.
    #[serde(flatten)]
    pub kind: Option<NoteKind>,
}

impl Note {
    /// Free text that names nobody and nothing private.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A note of something that happened `count` times.
    pub fn counted(text: impl Into<String>, count: u64) -> Self {
        Self { count: Some(count), ..Self::new(text) }
    }

    /// A note that may hold a path or another name.
    pub fn private(text: impl Into<String>) -> Self {
        Self { private: true, ..Self::new(text) }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&self.text))?;
        self.count.map_or(Ok(()), |count| write!(f, ": {}", text::count(count)))
    }
}

impl NoteKind {
    /// The note for this, if it happened at all.
    pub fn times(self, count: u64) -> Option<Note> {
        (count > 0).then(|| Note { count: Some(count), ..self.into() })
    }
}

/// Declares each kind with its data, the fields of [`Note`] that it sets, and its sentence.
macro_rules! kinds {
    ($($kind:ident $({ $($field:ident: $type:ty),* })? $([$($mark:ident),*])?
        => $sentence:literal $(, $value:expr)*;)*) => {
        /// What a [`Note`] is about. Each kind is described by its sentence.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(tag = "kind", rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum NoteKind {
            $(#[doc = $sentence] $kind $({ $(#[doc = "As in the sentence."] $field: $type),* })?,)*
        }

        impl From<NoteKind> for Note {
            fn from(kind: NoteKind) -> Self {
                let note = match &kind {
                    $(NoteKind::$kind $({ $($field),* })? => Self {
                        $($($mark: true,)*)?
                        ..Self::new(format!($sentence $(, $value)*))
                    },)*
                };
                Self { kind: Some(kind), ..note }
            }
        }
    };
}

kinds! {
    // Any trace.
    HeaderDamaged => "the header was damaged";
    DamagedChunksLeftOut => "damaged chunks left out of the original";
    FurtherNotes => "further notes";
    PartOfLargerTrace => "this is a part of a larger trace";
    RefusedSubmissions => "submissions that the kernel refused, which are not requests";

    // Recordings.
    NoUring => "this kernel has no io_uring tracepoints";
    AsyncOnly => "synchronous calls were left out on request";
    PosixAsSync { cause: String }
        => "POSIX AIO appears as synchronous calls: uprobes need CAP_SYS_ADMIN and CONFIG_UPROBE_EVENTS ({cause})";
    PreemptibleProbes { cause: String }
        => "this kernel skips a probe while another task is preempted inside it, and the probes that it cannot preempt need root and tracefs ({cause})";
    PredictionRefused { cause: String } => "this kernel refused a probe for wake-ups or the page cache, which a prediction needs ({cause})";
    LateLibraries => "C libraries found late, whose first POSIX AIO may appear as synchronous calls";
    OtherOpcode { opcode: String } => "io_uring {opcode} requests that are not file I/O";
    RefusedSqes => "io_uring submissions that the kernel refused, which are not requests";
    UnpairedCqes
        => "io_uring requests whose CQE was not seen, as they shared their user_data or their ring was polled, which this kernel's tracepoints cannot follow";
    UringRefused { cause: String } => "io_uring requests are counted and not recorded, as this kernel's tracepoints for them are of no known form ({cause})";
    UringUnseen [warning] => "io_uring requests that were counted and not recorded";
    SharedIocbs => "iocbs in flight twice with the same data, whose ends cannot be told apart";
    DelayedSubmits => "submit times moved later, as their CPU was held up for over 30 ms";
    CompatThreads => "32-bit threads, whose system calls are not recorded";
    InferredOffsets
        => "requests that raced for a file's end or position, given their offsets in the order that they began";
    NoCompletionHook { place: String }
        => "native AIO requests on {place} with no complete time, which without function probes only successful direct I/O through iomap has";
    CompletionProbeSkipped => "native AIO requests with no complete time, as the kernel skipped the probe";
    WindowOfTime { kept_ns: u64 } => "a flight recorder kept only the last {}", text::duration(*kept_ns);
    WindowOfBytes { kept_bytes: u64 }
        => "a flight recorder kept only the last {}, which is less than the time asked for", text::bytes(*kept_bytes);
    Saved { reason: String } => "saved because {reason}";
    Removable { name: String, output: String, worst_ns: u64 } [private]
        => "while it is named {name}, a flight recorder that writes {output} may remove it to make room, if others are worse than its {}", text::duration(*worst_ns);
    TooManyNames [warning] => "renames, and unlinks of files that were not otherwise used, left out once their names had taken 32 MiB";
    SlowNaming => "creates, renames and unlinks with no latency, as they took over 300 ms to show which file they were on";
    FaultsRefused { cause: String } [warning] => "I/O through mapped files was not recorded, as this kernel refused a probe for page faults ({cause})";
    BlockHookRefused { hook: String, cause: String } [warning]
        => "this kernel refused the probe on {hook} ({cause}), so some or all of the times below the file system and the neighbours are absent";
    Untied => "requests that reached a probed device and have no times below the file system, as the tie to their bios was not certain";
    Undivided => "requests that could not be followed beneath a stacked device, so that all their time in it counts as the device's";
    CopiesThatWaited => "copies with no latency, as they waited for a pipe or a socket";
    ExtentsUnknown
        => "files whose holes are not known, as they were gone, out of reach, leased or watched; a replay takes them to be all data";
    CrowdedOut [warning] => "threads whose page faults and sleeps were not followed, as some 30,000 others were alive";
    CpusCameOnline => "times that a CPU came online, and had its page faults unseen for a moment";
    ReasonsRefused { cause: String } => "the reasons for waits were not recorded, as {cause}";
    StacksRefused { cause: String } [warning] => "stacks were not recorded, as this kernel refused their probe ({cause})";
    NoFramePointers { program: String } [private, warning]
        => "the stacks of {program} are cut short, as it or its libraries have no frame pointers; build them with -fno-omit-frame-pointer";
    NoStacks [warning] => "the trace has no stacks; they are recorded only on request";
    QueriesRefused { cause: String } => "queries were not recorded, as sockets could not be probed ({cause})";
    TurnsSkipped [warning] => "reads and sends on connections that were not seen, as the kernel skipped the probe";
    SizeCap => "the recording stopped at its size cap";

    // Replays.
    Untimed => "the trace has no times, so it was replayed at the max pace";
    Tenants { copies: u32 } => "{copies} copies of the trace ran together, each on its own files";
    CallsConverted
        => "synchronous calls went through the mechanism, which shows what it costs, and not what the application would gain by overlapping them";
    InputLoss { loss: String } [warning] => "in the input, {loss}";
    NearestMechanism { used: String } => "queues replayed through {used}, the nearest to what they used";
    FallbackMechanism { used: String, wanted: String } => "queues replayed through {used}, as {wanted} cannot run here";
    MovedMechanism { used: String, wanted: String }
        => "queues moved from {wanted} to {used}, as their thread waits on another";
    SplitQueues { mechanism: String } => "shared queues split into one for each thread, as {mechanism} demands";
    AssumedDepth { depth: u32 } => "queues that show no depth, replayed at {depth}";
    CrowdedThreads { most: u64 } [warning]
        => "threads that had to share with another that was still active, as a replay has at most {}, so the depth is too low", text::count(*most);
    PooledThreads { recorded: u64, used: u64 } => "{} recorded threads ran on {used}", text::count(*recorded);
    PooledQueues { recorded: u64, used: u64 } => "{} recorded queues ran on {used}", text::count(*recorded);
    Unreached { setting: String, reached: u64, requests: u64 } [warning]
        => "--{setting} reached {} of the {}, so this run says little or nothing about it",
            if *reached == 0 { "none".into() } else { format!("only {}", text::count(*reached)) },
            text::plural(*requests, "request");
    Lacking { lack: String } => "the prediction is rough, as {lack}";
    Pipelined => "most connections did not take turns, as under pipelining or HTTP/2, so their queries were not replayed";
    QueriesDropped => "the queries of its paced clients were left out";
    ClientsGuessed { taken_as: String } => "the clients were taken as {taken_as}, and the range allows for their being otherwise";
    Regrouped { recorded: u64, made: u64 }
        => "group commit made {} of the log, where the recording had {}", text::plural(*made, "sync"), text::count(*recorded);
    GroupsGuessed { further_ns: u64 }
        => "no two queries shared a sync in the recording; if none can, p99 is about {} longer, which the range allows for", text::duration(*further_ns);
    CpuSpent { spent_ns: u64 }
        => "CPUs were short, so {} of the application's work was really done, and counts as spinning", text::duration(*spent_ns);
    IdleSkipped { skipped_ns: u64 }
        => "{} in which all was idle was skipped; it counts in the times, and the disk had no rest in it", text::duration(*skipped_ns);
    CacheTooScattered [warning] => "the reads are too scattered to cache all that the recording found cached; cut the trace with `iotape filter`";
    RegistrationsDropped => "requests sent without their registered file or buffer";
    RegistrationRefused { cause: String } => "rings that could not register files or buffers ({cause}; see ulimit -l and -n)";
    NamingLeftOut => "creates, renames, unlinks and syncs of folders left out, as they would have left the scratch folder";
    CopiedInstead => "clones and copies that the target refused, made by moving the data";
    ClonesLeftOut => "clones left out, as the trace lacks their source";
    SyncsNarrowed => "calls of sync, made on the scratch folder's file system alone";
    LinksDropped => "linked requests sent without their links";
    PosixDetailsDropped => "requests that lost their vectors, flags or priority, which POSIX AIO lacks";
    PriorityLowered => "requests lowered from real-time I/O priority to the best ordinary one, for want of CAP_SYS_NICE";
    NotDirect { filesystem: String } [warning]
        => "files whose direct I/O may have gone through the page cache, as {filesystem} does not promise otherwise";
    DiscardsAsHoles => "discards of a device, made as holes punched in a file with fallocate";
    FilesReopened { most_open: u64 }
        => "times that a file was opened during the run, outside any request's latency, as only {} can be open at once", text::count(*most_open);
    CacheKept { path: String } [warning, private]
        => "part of {path} stayed in the page cache, as something has it mapped or it is in memory alone";
    Folded { bytes: u64 } => "offsets were folded into about {}", text::bytes(*bytes);
    Widened => "files whose requests were widened to the target's alignment";
    ScratchInMemory [warning]
        => "the scratch files are on tmpfs, so this measures memory and no disk; choose another folder";
    LateByReplayer [warning] => "the replayer could not keep up; requests that it sent over 1 ms late";
    LateByTarget [warning] => "requests sent over 1 ms late, behind a full queue or a call that blocked";
    MadeSynchronous => "requests that the mechanism cannot do, made as synchronous calls";
    ResizesLeftOut => "allocations and truncations left out, as they had failed or were aimed at a device";
    RefusedLeftOut => "requests left out, as the recorded kernel had refused their arguments and done nothing";
    NewErrors [warning] => "requests that failed here, and had not in the trace";
    NewShortTransfers [warning] => "requests that moved fewer bytes here than in the trace";
    OwnCache { filesystem: String } [warning]
        => "{filesystem} has a cache of its own, which cannot be emptied, so reads that were to miss the cache may not have";
    NotificationsLost => "completions found after their notification was lost";
    SoakerRobbed { steal_ns: u64 } [warning]
        => "the hypervisor took {} during the run, so the soaker's figure is rough", text::duration(*steal_ns);
    Stuck { request: String } [warning, private] => "{request}";

    // Models.
    Unmeasured { disk: String, dated: String }
        => "{disk} is a preset of {dated}: its caps are the provider's, but its latency is unmeasured, and the range allows for that; to measure yours, run `iotape calibrate` on it";
    LatencyGuessed => "the model's latency is a guess, which the range allows for";
    NotOffered { key: String, offered: String } [warning] => "the provider offered this volume only with `{key}` from {offered}";
    CountsAgree { modelled: u64, counted: u64 }
        => "on the recorded disk the model makes {}, and that disk counted {}", text::plural(*modelled, "request"), text::count(*counted);
    CountsDiffer { modelled: u64, counted: u64, is_bytes: bool }
        => "{}, so the prediction is rougher; other processes' use of that disk may be why", match is_bytes {
            true => format!("on the recorded disk the model moves {}, but that disk counted {}", text::bytes(*modelled), text::bytes(*counted)),
            false => format!("on the recorded disk the model makes {}, but that disk counted {}", text::plural(*modelled, "request"), text::count(*counted)),
        };
    NoCounts => "the trace has no counters of its own disk to check the model against";
    BurstLasts { lasts_ns: u64, meanwhile: String }
        => "this is the steady state, with the burst credits spent; from full they would last {}, and meanwhile {meanwhile}", text::duration(*lasts_ns);
    NotSustained { iops: u64, throughput: u64 } [warning]
        => "the trace is too short to show it, but kept up this load needs {} IOPS and {}/s with its write-back, which is more than the disk's caps allow", text::count(*iops), text::bytes(*throughput);
    StartedWarm => "the trace shows its whole working set, so the cache starts as it would be after a long run";
    BurstHolds => "on average this load stays under the baseline, so the volume keeps its burst credits";
    CacheInApplication { bytes: u64, percent: u64, then: String }
        => "direct reads bypass the page cache, but a cache of {} in the application would save {percent}% of them, and then {then}", text::bytes(*bytes);
    TooShortForMemory { percent: u64 }
        => "the trace is too short to tell all that memory would save, as {percent}% of its last reads were of pages that it had not touched before";

    // Imports.
    Units { units: String } => "{units}";
    TakenAsDirect => "files are taken to be opened for direct I/O, unless a replay is told otherwise";
    QueueEvents => "requests are the capture's queue (Q) events";
    IssueEvents => "requests are the capture's issue (D) events";
    InsertEvents => "requests are the capture's insert events, so their times include the scheduler's queue";
    CoarseEnds { depth: u32 }
        => "ends are whole milliseconds, so the depth is not known; it was at least {depth}, which a replay keeps to";
    NoCompletions => "the input has no completions, so there are no latencies";
    CompletionEvents => "the capture has only completions, so each request is placed at its end and has no latency";
    AmbiguousCompletions [warning]
        => "requests with no latency, as lost events leave it unsure which completion was theirs; the slowest may be among them";
    MissingCpuFile { name: String } [warning, private] => "{name} is missing, and that CPU's events with it";
    UnpairedEvents [warning]
        => "requests and completions whose other half the capture lacks, as when it dropped events or a CPU's file is missing";
    NextCpuFile { name: String } [warning, private] => "if the machine had more CPUs, {name} is missing";
    UnqueuedDevices [warning]
        => "issue events left out, as their devices have no queue events; an import of issue events takes them";
    LostEvents [warning] => "places where the tracer says that it lost events";
    BeforeOrigin => "events from just before the capture's start, left out as they came too late in the file";
    NoDirection => "rows that say neither read nor write, left out";
    NoOffsets [warning] => "requests placed at offset 0, as the log was made without log_offset=1";
    WaitsForThePast [warning]
        => "waits for a time already past, which as in fio wait for nothing; the log may have meant intervals, but fio counts from the start";
    JobsOrRuns [warning]
        => "further logs in the file, placed in turn as runs; jobs that ran together look the same, so tell the import whether its logs are runs or jobs";
    SequenceJumps => "jumps in the sequence numbers, where blktrace dropped or filtered events";
    OtherCommands => "commands that are neither data nor a flush, left out";
    FlushingWrites => "writes that ask for a flush first, each kept as an fsync and a write";
    FurtherLogs => "further logs in the file, each placed after the one before";
    Reordered => "records out of time order, put in their place";
    Headings => "title or header lines passed over";
    CommentedRequests => "lines that look like requests but start with #, passed over as comments";
    NoLastLineEnding => "files whose last line has no line ending, and so may be cut short";
    BadRecords [warning] => "bad lines or records skipped";
    FirstBadRecord { input: String, fault: String } [private] => "the first bad one was {input}, {fault}";

    // Exports.
    IologLacksDetail [warning]
        => "an iolog holds no threads, queues, batches, flags, results or completions, and only microseconds";
    IologNamesRealPaths [warning]
        => "fio will open the recorded paths, and write to them";
    IologLeftOut => "requests that an iolog cannot express, left out";
    IologRenamed => "paths that fio could not read, renamed to iotape-fileN";
    IologDiscards => "discards, which fio can do only on a block device";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_survives_json_and_one_from_a_later_release_reads_as_text() {
        let note = NoteKind::Folded { bytes: 1 << 20 }.times(2).unwrap();
        let json = serde_json::to_string(&note).unwrap();
        assert_eq!(note.to_string(), "offsets were folded into about 1 MiB: 2");
        assert_eq!(serde_json::from_str::<Note>(&json).unwrap(), note);
        let later: Note = serde_json::from_str(&json.replace("\"folded\"", "\"new\"")).unwrap();
        assert_eq!(later, Note { kind: None, ..note });
    }
}
