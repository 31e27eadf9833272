//! The sections inside a chunk of events, and the rules that their rows obey.

use serde::{Deserialize, Serialize};

use super::columns::{Table, read_table};
use super::frame::Payload;
use super::rows::{DependencyRow, WaitRow};
use super::sections::{section, take_section};
use super::thread_rows::{check_thread, read_wake_ups, write_wake_ups};
use super::{Malformed, stack_rows, take};
use crate::{
    CallStack, Catalog, CpuSample, CpuTime, Delay, Dependency, Extents, File, FileId, Gap, Header,
    LoadSample, Note, Queue, QueueId, Request, Thread, ThreadId, Turn, Update, Wait, WakeUp,
    limits,
};

const CONTEXT: u8 = 1;
const REQUESTS: u8 = 2;
const WAITS: u8 = 3;
const DEPENDENCIES: u8 = 4;
const WAKE_UPS: u8 = 5;
const CPU_TIMES: u8 = 6;
const TURNS: u8 = 7;
const STACKS: u8 = 8;

/// JSON is small next to what it decodes to, so it has a lower limit than the chunk.
pub const JSON_BYTES: usize = 4 << 20;

/// The rare events of a chunk, and the definitions that make it self-contained.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<(FileId, File)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<(ThreadId, Thread)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<(QueueId, Queue)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cpu: Vec<CpuSample>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extents: Vec<Extents>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<LoadSample>,
}

/// A decoded chunk of events.
#[derive(Default)]
pub struct Events {
    pub context: Context,
    pub first_id: u64,
    pub requests: Vec<Request>,
    pub waits: Vec<Wait>,
    pub turns: Vec<Turn>,
    /// Whether the tables below are wanted.
    pub wants_causes: bool,
    pub dependencies: Vec<Dependency>,
    pub wake_ups: Vec<WakeUp>,
    pub cpu_times: Vec<CpuTime>,
    pub delays: Vec<Delay>,
    pub call_stacks: Vec<CallStack>,
}

/// A header chunk's JSON.
#[derive(Serialize, Deserialize)]
pub struct Opening {
    /// From version 3: the preamble's version again, since that has no checksum.
    pub format: Option<u32>,
    #[serde(flatten)]
    pub header: Header,
}

/// The tables of a chunk that is being written.
pub struct Tables<'a> {
    pub first_id: u64,
    pub requests: &'a [Request],
    pub waits: &'a [Wait],
    pub dependencies: &'a [Dependency],
    pub wake_ups: &'a [WakeUp],
    pub cpu_times: &'a [CpuTime],
    pub turns: &'a [Turn],
    pub delays: &'a [Delay],
    pub call_stacks: &'a [CallStack],
}

/// Encodes payloads, reusing its memory.
#[derive(Default)]
pub struct Codec {
    table: Table,
}

impl Codec {
    pub fn write_events(&mut self, context: &Context, tables: Tables) -> crate::Result<Payload> {
        let Tables {
            first_id,
            requests,
            waits,
            dependencies,
            wake_ups,
            cpu_times,
            turns,
            delays,
            call_stacks,
        } = tables;
        let mut out = Payload::default();
        let json = serde_json::to_vec(context).map_err(std::io::Error::from)?;
        if json.len() > JSON_BYTES {
            return Err(crate::Error::limit("bytes of names and notes in a chunk", JSON_BYTES));
        }
        section(&mut out, CONTEXT, |out| out.bytes.extend(json));
        out.breaks.push(out.bytes.len());
        section(&mut out, REQUESTS, |out| {
            out.bytes.extend(first_id.to_le_bytes());
            self.table.write(requests.iter(), out);
        });
        let waits: Vec<_> = waits.iter().map(|wait| WaitRow::new(wait, requests)).collect();
        section(&mut out, WAITS, |out| self.table.write(waits.iter(), out));
        if !dependencies.is_empty() {
            let row = |dependency| DependencyRow::new(dependency, first_id, requests);
            let rows: Vec<_> = dependencies.iter().map(row).collect();
            section(&mut out, DEPENDENCIES, |out| self.table.write(rows.iter(), out));
        }
        if !wake_ups.is_empty() {
            section(&mut out, WAKE_UPS, |out| write_wake_ups(wake_ups, &mut self.table, out));
        }
        if !cpu_times.is_empty() {
            section(&mut out, CPU_TIMES, |out| self.table.write(cpu_times.iter(), out));
        }
        if !turns.is_empty() {
            section(&mut out, TURNS, |out| self.table.write(turns.iter(), out));
        }
        if !delays.is_empty() || !call_stacks.is_empty() {
            section(&mut out, STACKS, |out| {
                stack_rows::write(delays, call_stacks, &mut self.table, out)
            });
        }
        Ok(out)
    }

    pub fn write_updates(&mut self, updates: &[Update]) -> Payload {
        let mut out = Payload::default();
        self.table.write(updates.iter(), &mut out);
        out
    }
}

pub fn read_events(mut bytes: &[u8], events: &mut Events) -> Result<(), Malformed> {
    events.context = Context::default();
    events.requests.clear();
    events.waits.clear();
    events.dependencies.clear();
    events.wake_ups.clear();
    events.cpu_times.clear();
    events.turns.clear();
    events.delays.clear();
    events.call_stacks.clear();
    let mut waits: Vec<WaitRow> = Vec::new();
    let mut dependencies: Vec<DependencyRow> = Vec::new();
    while !bytes.is_empty() {
        let (tag, mut body) = take_section(&mut bytes)?;
        match tag {
            CONTEXT => events.context = read_json(body)?,
            REQUESTS => {
                events.first_id = u64::from_le_bytes(take(&mut body)?);
                read_table(body, &mut events.requests)?;
            }
            WAITS => read_table(body, &mut waits)?,
            TURNS => read_table(body, &mut events.turns)?,
            DEPENDENCIES if events.wants_causes => read_table(body, &mut dependencies)?,
            WAKE_UPS if events.wants_causes => read_wake_ups(body, &mut events.wake_ups)?,
            CPU_TIMES if events.wants_causes => read_table(body, &mut events.cpu_times)?,
            STACKS if events.wants_causes => {
                stack_rows::read(body, &mut events.delays, &mut events.call_stacks)?
            }
            _ => {}
        }
    }
    for row in &waits {
        events.waits.push(row.resolve(&events.requests)?);
    }
    for row in &dependencies {
        let dependency = row.resolve(events.first_id, &events.requests);
        let dependency = dependency.ok_or("a dependency refers to no request")?;
        check_dependency(&dependency, &events.dependencies)?;
        events.dependencies.push(dependency);
    }
    events.context.loads.iter().try_for_each(check_load)?;
    events.context.extents.iter().try_for_each(check_extents)
}

pub fn read_updates(bytes: &[u8]) -> Result<Vec<Update>, Malformed> {
    let mut updates = Vec::new();
    read_table(bytes, &mut updates)?;
    Ok(updates)
}

pub fn read_json<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    if bytes.len() > JSON_BYTES {
        return Err("a chunk has more JSON than the limit of 4 MiB");
    }
    serde_json::from_slice(bytes).map_err(|_| "a chunk holds JSON that does not fit the format")
}

const TOO_LATE: Malformed = "a time is beyond the limit of 36 years";

/// The part of [`check_request`] that an update can change.
#[inline(always)]
pub fn check_ends(
    ends: [Option<u64>; 3],
    result: Option<i64>,
    submit: u64,
) -> Result<(), Malformed> {
    let [accept, complete, reap] = ends.map(|time| time.unwrap_or(submit));
    if accept.min(complete).min(reap) < submit {
        Err("a request ends before it was submitted")
    } else if accept.max(complete).max(reap) > limits::TIME_NS {
        Err(TOO_LATE)
    } else if result.is_some_and(|result| result.unsigned_abs() > limits::TRANSFER_BYTES) {
        Err("a result is neither a byte count nor an error number")
    } else {
        Ok(())
    }
}

/// What the writer demands of a request, and so what a reader's caller may rely on.
#[inline]
pub fn check_request(request: &Request, earliest: u64, catalog: &Catalog) -> Result<(), Malformed> {
    check_ends([request.accept, request.complete, request.reap], request.result, request.submit)?;
    if let Some(delivery) = request.delivery {
        check_thread(delivery.receiver())?;
        delivery.helper().map_or(Ok(()), check_thread)?;
    }
    if request.submit < earliest {
        Err("requests are not in submit order")
    } else if request.submit.max(request.due.unwrap_or(0)) > limits::TIME_NS {
        Err(TOO_LATE)
    } else if (request.offset | request.length) > i64::MAX as u64 {
        Err("an offset or a length is beyond what a file can have")
    } else if request.op.transfers() && request.length > limits::TRANSFER_BYTES {
        Err("a read or write is longer than the limit of 2 GiB")
    } else if catalog.file(request.file).is_none()
        || catalog.thread(request.thread).is_none()
        || request.queue.is_some_and(|queue| catalog.queue(queue).is_none())
    {
        Err("a request names a file, thread or queue that is not defined")
    } else {
        Ok(())
    }
}

#[inline]
pub fn check_wait(wait: &Wait, catalog: &Catalog) -> Result<(), Malformed> {
    if wait.start > wait.end || wait.end > limits::TIME_NS {
        Err("a wait has impossible times")
    } else if catalog.thread(wait.thread).is_none() || catalog.queue(wait.queue).is_none() {
        Err("a wait names a thread or queue that is not defined")
    } else {
        Ok(())
    }
}

/// Dependencies only point back, which is why following them cannot deadlock.
#[inline]
pub fn check_dependency(dependency: &Dependency, before: &[Dependency]) -> Result<(), Malformed> {
    let &Dependency { request, on, delay_ns, .. } = dependency;
    let one_too_many = before.len().checked_sub(limits::DEPENDENCIES).map(|index| before[index]);
    if on >= request || request.0 - on.0 > limits::REACH {
        Err("a request depends on one that is not among the 32,768 before it")
    } else if before.last().is_some_and(|last| last.request > request) {
        Err("dependencies are not in the order of their requests")
    } else if one_too_many.is_some_and(|earlier| earlier.request == request) {
        Err("a request has more dependencies than the limit of 6")
    } else if delay_ns > limits::TIME_NS {
        Err(TOO_LATE)
    } else {
        Ok(())
    }
}

pub fn check_load(sample: &LoadSample) -> Result<(), Malformed> {
    let is_possible = sample.start_ns <= sample.end_ns && sample.end_ns <= limits::TIME_NS;
    if is_possible { Ok(()) } else { Err("a sample of the disks has impossible times") }
}

pub fn check_extents(extents: &Extents) -> Result<(), Malformed> {
    let is_in_order = |ranges: &[std::ops::Range<u64>]| {
        ranges
            .iter()
            .flat_map(|range| [range.start, range.end])
            .chain([i64::MAX as u64])
            .is_sorted()
    };
    if extents.count() > limits::EXTENTS {
        Err("a file has more extents than the limit of 4,096")
    } else if !is_in_order(&extents.holes) || !is_in_order(&extents.unwritten) {
        Err("a file's extents are out of order")
    } else {
        Ok(())
    }
}
