//! Passes a trace's rows through storage at their recorded times: to see whether the model gives a disk the
//! work that the recorded one counted, and to fill a cache.

use iotape_traces::{Note, NoteKind, Trace};

use super::agenda::{Agenda, Event};
use super::disk::{DiskModel, Latency};
use super::inodes::Files;
use super::storage::{Memory, Storage};
use crate::Error;
use crate::plan::usage::{Usage, did_nothing};

/// Counts agree within this factor, or within what starting a program or a file system's housekeeping comes to.
const AGREEING: f64 = 1.3;
const SLACK_REQUESTS: u64 = 100;
const SLACK_BYTES: u64 = 8 << 20;

pub fn pass_through(trace: &Trace, storage: &mut Storage) -> Result<(), Error> {
    let mut agenda = Agenda::default();
    let run_until = |time: u64, storage: &mut Storage, agenda: &mut Agenda| {
        while let Some(event) = agenda.next_by(time) {
            if let Event::Storage(chore) = event {
                storage.attend(chore, agenda);
            }
        }
        agenda.now = time;
        storage.device.samples.clear();
    };
    let mut reader = trace.reader();
    while let Some(chunk) = reader.next_chunk()? {
        for row in chunk.steps.rows().iter().filter(|row| !did_nothing(row)) {
            run_until(row.submit, storage, &mut agenda);
            storage.begin(0, &mut { *row }, &mut agenda);
        }
    }
    run_until(trace.last_ns().max(agenda.now), storage, &mut agenda);
    Ok(())
}

/// Says how well the two agree.
pub fn against_counters(trace: &Trace, usage: &Usage, files: &Files) -> Result<Note, Error> {
    let is_whole = usage.caveats.count_of(&NoteKind::PartOfLargerTrace) == 0;
    let (Some(counted), true) = (usage.counters.total(), is_whole) else {
        return Ok(NoteKind::NoCounts.into());
    };
    // How many syncs share a commit depends on how long one takes.
    let mean = |time_ns: u64, count: u64| Latency {
        p50_ns: time_ns.checked_div(count).map_or(0, |mean| mean.clamp(1_000, 1_000_000_000)),
        ..Latency::default()
    };
    let usual = mean(counted.time_ns, counted.requests);
    let flush = mean(counted.flush_ns, counted.flushes);
    let recorded = DiskModel { read: usual, write: usual, flush, ..DiskModel::instant() };
    let mut storage = Storage::new(&recorded, files.clone(), Memory::of(None));
    pass_through(trace, &mut storage)?;

    // The kernel counts a flush that comes alone as a write too.
    let requests =
        storage.device.requests + if counted.flushes > 0 { storage.journal.flush_calls } else { 0 };
    let gap = |modelled: u64, counted: u64, slack: u64| match modelled.abs_diff(counted) > slack {
        true => modelled.max(counted) as f64 / modelled.min(counted).max(1) as f64,
        false => 1.0,
    };
    let in_requests = gap(requests, counted.requests, SLACK_REQUESTS);
    let in_bytes = gap(storage.device.bytes, counted.bytes, SLACK_BYTES);
    let kind = if in_requests.max(in_bytes) <= AGREEING {
        NoteKind::CountsAgree { modelled: requests, counted: counted.requests }
    } else if in_requests >= in_bytes {
        NoteKind::CountsDiffer { modelled: requests, counted: counted.requests, is_bytes: false }
    } else {
        NoteKind::CountsDiffer {
            modelled: storage.device.bytes,
            counted: counted.bytes,
            is_bytes: true,
        }
    };
    Ok(kind.into())
}
