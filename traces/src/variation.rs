//! Rewrites a trace into a workload that was never recorded: more tenants, or calls made asynchronous.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io::Write;

use crate::graph::Step;
use crate::rewrite::{self, Copier, Edit, Extent};
use crate::{
    Api, Catalog, Chunk, Dependency, Error, Event, File, FileId, Flags, Gap, LoadSample, Note,
    NoteKind, Op, Queue, QueueId, Request, RequestId, Result, Thread, ThreadId, Trace, Wait,
    Writer, limits,
};

/// Tenants start within this time, and within a twentieth of the trace. In step they would collide far
/// more than real ones do.
const STAGGER_NS: u64 = 200_000_000;
const ROWS_A_TURN: usize = 32;
/// Above any pid, and any major number of a device.
const PID_BITS: u32 = 22;
const MAJOR_BITS: u32 = 12;
/// The queues that take converted calls are numbered from here, by their threads.
const FIRST_NEW_QUEUE: u32 = limits::NAMES as u32;

/// How to change a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variation {
    /// How many tenants run it, each with its own files, threads and queues.
    pub copies: u32,
    /// Puts each thread's synchronous reads, writes and syncs on a queue, which any mechanism can serve.
    pub converts_calls: bool,
}

impl Default for Variation {
    fn default() -> Self {
        Self { copies: 1, converts_calls: false }
    }
}

impl Variation {
    /// The most tenants.
    pub const MOST_COPIES: u32 = 256;

    /// Writes the changed trace to `out`.
    pub fn apply(&self, trace: &Trace, out: impl Write) -> Result<()> {
        if !(1..=Self::MOST_COPIES).contains(&self.copies) {
            return Err(Error::Copies(Self::MOST_COPIES));
        }
        let mut header = trace.header().clone();
        header.notes.extend(self.converts_calls.then(|| NoteKind::CallsConverted.into()));
        header
            .notes
            .extend((self.copies > 1).then(|| NoteKind::Tenants { copies: self.copies }.into()));
        header.has_wake_ups = false;
        header.has_reasons = false;
        rewrite::drop_turns(&mut header, trace)?;
        let origin = trace.requests().next().transpose()?.map_or(0, |first| first.submit);
        let stagger = STAGGER_NS.min(trace.last_ns().saturating_sub(origin) / 20);
        let tenant = |number: u32| {
            let delay_ns = stagger * u64::from(number) / u64::from(self.copies);
            Copier::new(Tenant { variation: *self, number, delay_ns, rows_made: 0 })
        };
        let mut merge = Merge {
            is_all_at_once: header.untimed && stagger == 0,
            writer: Writer::new(out, &header)?,
            tenants: (0..self.copies).map(tenant).collect(),
            rows: VecDeque::new(),
            first_row: 0,
        };
        let mut reader = merge.tenants[0].prepare(trace.reader());
        while let Some(chunk) = reader.next_chunk()? {
            merge.take(&chunk)?;
        }
        merge.write_until(u64::MAX, reader.catalog())?;
        rewrite::finish(merge.writer, trace, reader.caveats(), Extent::Until(u64::MAX))
    }
}

struct Tenant {
    variation: Variation,
    number: u32,
    delay_ns: u64,
    rows_made: usize,
}

impl Edit for Tenant {
    const IS_ALONE: bool = false;

    fn request(&mut self, mut row: Request, catalog: &Catalog) -> Result<Option<Request>> {
        row.submit += self.delay_ns;
        for time in [&mut row.due, &mut row.accept, &mut row.complete, &mut row.reap] {
            *time = time.map(|time| time.saturating_add(self.delay_ns));
        }
        let is_plain_call = row.api == Api::Sync
            && (row.op.transfers() || matches!(row.op, Op::Fsync | Op::Fdatasync))
            && !row.flags.intersects(Flags::COPIES)
            && !catalog[row.file].is_folder();
        if self.variation.converts_calls && is_plain_call {
            row.queue = Some(QueueId(FIRST_NEW_QUEUE + row.thread.0));
            row.api = Api::Imported;
            row.accept = Some(row.submit);
            // Imported calls may share a number, which would make one batch of them.
            row.batch = self.rows_made as u64;
        }
        row.batch =
            row.batch.wrapping_mul(self.variation.copies.into()).wrapping_add(self.number.into());
        self.rows_made += 1;
        Ok(Some(row))
    }

    fn file(&mut self, id: FileId, catalog: &Catalog) -> File {
        let mut file = catalog[id].clone();
        if self.number > 0 {
            file.path = format!("copy{}:{}", self.number + 1, file.path);
        }
        if let Some(identity) = &mut file.identity {
            identity.device.0 ^= self.number << MAJOR_BITS;
        }
        file
    }

    fn thread(&mut self, id: ThreadId, catalog: &Catalog) -> Thread {
        let mut thread = catalog[id].clone();
        // A replay orders some requests by their process, so each tenant needs its own.
        if self.number > 0 {
            thread.pid = Some(thread.pid.unwrap_or(0) ^ self.number << PID_BITS);
        }
        thread
    }

    fn queue(&mut self, id: QueueId, catalog: &Catalog) -> Queue {
        if id.0 >= FIRST_NEW_QUEUE { Queue::new(Api::Imported) } else { catalog[id].clone() }
    }

    fn wait(&mut self, wait: Wait, _: &Catalog) -> Option<Wait> {
        Some(Wait { start: wait.start + self.delay_ns, end: wait.end + self.delay_ns, ..wait })
    }

    fn gap(&mut self, gap: Gap) -> Option<Gap> {
        (self.number == 0).then_some(gap)
    }

    fn note(&mut self, note: Note) -> Option<Note> {
        (self.number == 0).then_some(note)
    }

    fn load(&mut self, _: LoadSample) -> Option<LoadSample> {
        None
    }
}

/// A step that some tenant has yet to make.
struct Held {
    id: RequestId,
    row: Request,
    dependencies: Vec<Dependency>,
}

/// Puts the tenants' rows in one order of time.
struct Merge<W: Write> {
    /// With no times to merge them by, tenants take turns.
    is_all_at_once: bool,
    writer: Writer<W>,
    tenants: Vec<Copier<Tenant>>,
    rows: VecDeque<Held>,
    /// How many came before the first of those.
    first_row: usize,
}

impl<W: Write> Merge<W> {
    fn take(&mut self, chunk: &Chunk) -> Result<()> {
        for Step { id, row, dependencies } in chunk.steps.iter() {
            self.rows.push_back(Held { id, row: *row, dependencies: dependencies.to_vec() });
        }
        if self.rows.len() > limits::IN_FLIGHT {
            let what = "requests between the first copy and the last";
            return Err(Error::limit(what, limits::IN_FLIGHT));
        }
        // More rows may come at the time of the last, and a batch or a copy must stay together.
        let is_whole = self.tenants.len() == 1 || self.is_all_at_once;
        let last = self.rows.back().map_or(0, |held| held.row.submit);
        self.write_until(if is_whole { u64::MAX } else { last }, chunk.catalog)?;
        for event in chunk.other_events().chain(chunk.waits.iter().copied().map(Event::Wait)) {
            for tenant in &mut self.tenants {
                tenant.event(event.clone(), chunk.catalog, &mut self.writer)?;
            }
        }
        Ok(())
    }

    fn next_of(&self, tenant: usize) -> Option<&Held> {
        self.rows.get(self.tenants[tenant].edit.rows_made - self.first_row)
    }

    fn turn_of(&self, index: usize) -> Option<Reverse<(u64, usize, usize)>> {
        let tenant = &self.tenants[index].edit;
        let turn = if self.is_all_at_once { tenant.rows_made / ROWS_A_TURN } else { 0 };
        Some(Reverse((self.next_of(index)?.row.submit + tenant.delay_ns, turn, index)))
    }

    fn write_until(&mut self, end: u64, catalog: &Catalog) -> Result<()> {
        let turns = (0..self.tenants.len()).filter_map(|index| self.turn_of(index));
        let mut turns = BinaryHeap::from_iter(turns);
        while let Some(Reverse((time, _, index))) = turns.pop()
            && time < end
        {
            let tenant = &mut self.tenants[index];
            let Held { id, row, dependencies } = &self.rows[tenant.edit.rows_made - self.first_row];
            tenant.step(Step { id: *id, row, dependencies }, catalog, &mut self.writer)?;
            turns.extend(self.turn_of(index));
        }
        let made = self.tenants.iter().map(|tenant| tenant.edit.rows_made).min().unwrap_or(0);
        self.rows.drain(..made - self.first_row);
        self.first_row = made;
        Ok(())
    }
}
