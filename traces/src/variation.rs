//! Rewrites a trace into a workload that was never recorded: more tenants, or calls made asynchronous.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io::Write;

use rustc_hash::FxHashMap;

use crate::{
    Api, Catalog, Chunk, Dependency, Error, Event, Extents, FileId, Flags, NoteKind, Op, Queue,
    QueueId, Request, RequestId, Result, Sink, ThreadId, Trace, Wait, Writer, limits,
};

/// Tenants start within this time, and within a twentieth of the trace. In step they would collide far
/// more than real ones do.
const STAGGER_NS: u64 = 200_000_000;
const ROWS_A_TURN: usize = 32;
/// Above any pid, and any major number of a device.
const PID_BITS: u32 = 22;
const MAJOR_BITS: u32 = 12;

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
            return Err(Error::Invalid(format!("there can be 1 to {} copies", Self::MOST_COPIES)));
        }
        let mut header = trace.header().clone();
        header.notes.extend(self.converts_calls.then(|| NoteKind::CallsConverted.into()));
        header
            .notes
            .extend((self.copies > 1).then(|| NoteKind::Tenants { copies: self.copies }.into()));
        let origin = trace.requests().next().transpose()?.map_or(0, |first| first.submit);
        let stagger = STAGGER_NS.min(trace.last_ns().saturating_sub(origin) / 20);
        let tenant = |number: u32| Tenant {
            number,
            delay_ns: stagger * u64::from(number) / u64::from(self.copies),
            ..Tenant::default()
        };
        let mut merge = Merge {
            variation: *self,
            is_all_at_once: header.untimed && stagger == 0,
            writer: Writer::new(out, &header)?,
            tenants: (0..self.copies).map(tenant).collect(),
            rows: VecDeque::new(),
            first_row: 0,
            extents: FxHashMap::default(),
        };
        let mut reader = trace.reader().with_dependencies();
        while let Some(chunk) = reader.next_chunk()? {
            merge.take(&chunk)?;
        }
        merge.write_until(u64::MAX, reader.catalog())?;
        merge.writer.finish_like(trace, reader.caveats(), true, u64::MAX)
    }
}

#[derive(Default)]
struct Tenant {
    number: u32,
    delay_ns: u64,
    next_row: usize,
    files: FxHashMap<FileId, FileId>,
    threads: FxHashMap<ThreadId, ThreadId>,
    /// By the original queue, or by the thread whose calls it takes.
    queues: FxHashMap<std::result::Result<QueueId, ThreadId>, QueueId>,
    /// The original and the new ids of its latest rows.
    ids: VecDeque<(RequestId, RequestId)>,
}

struct Merge<W: Write> {
    variation: Variation,
    /// With no times to merge them by, tenants take turns.
    is_all_at_once: bool,
    writer: Writer<W>,
    tenants: Vec<Tenant>,
    /// Those that some tenant has yet to make, and the number of the first.
    rows: VecDeque<(RequestId, Request, Vec<Dependency>)>,
    first_row: usize,
    /// Of files that some tenant has yet to use.
    extents: FxHashMap<FileId, Extents>,
}

impl<W: Write> Merge<W> {
    fn take(&mut self, chunk: &Chunk) -> Result<()> {
        self.rows.extend(chunk.steps.iter().map(|(id, row, needs)| (id, *row, needs.to_vec())));
        if self.rows.len() > limits::IN_FLIGHT {
            return Err(Error::limit(
                "requests between the first copy and the last",
                limits::IN_FLIGHT,
            ));
        }
        for extents in chunk.extents {
            for file in self.tenants.iter().filter_map(|tenant| tenant.files.get(&extents.file)) {
                self.writer.event(Event::Extents(Extents { file: *file, ..extents.clone() }))?;
            }
            if self.extents.len() < limits::EXTENTS {
                self.extents.insert(extents.file, extents.clone());
            }
        }
        // More rows may come at the time of the last, and a batch or a copy must stay together.
        let is_whole = self.tenants.len() == 1 || self.is_all_at_once;
        let last = self.rows.back().map_or(0, |row| row.1.submit);
        self.write_until(if is_whole { u64::MAX } else { last }, chunk.catalog)?;
        for wait in chunk.waits {
            for tenant in &mut self.tenants {
                let thread = tenant.thread(wait.thread, chunk.catalog, &mut self.writer)?;
                let queue = tenant.queue(Ok(wait.queue), chunk.catalog, &mut self.writer)?;
                let (start, end) = (wait.start + tenant.delay_ns, wait.end + tenant.delay_ns);
                self.writer.event(Event::Wait(Wait { start, end, thread, queue, ..*wait }))?;
            }
        }
        let gaps = chunk.gaps.iter().cloned().map(Event::Gap);
        gaps.chain(chunk.notes.iter().cloned().map(Event::Note))
            .try_for_each(|event| self.writer.event(event))
    }

    fn turn_of(&self, index: usize) -> Option<Reverse<(u64, usize, usize)>> {
        let tenant = &self.tenants[index];
        let row = self.rows.get(tenant.next_row - self.first_row)?;
        let turn = if self.is_all_at_once { tenant.next_row / ROWS_A_TURN } else { 0 };
        Some(Reverse((row.1.submit + tenant.delay_ns, turn, index)))
    }

    fn write_until(&mut self, time: u64, catalog: &Catalog) -> Result<()> {
        let turns = (0..self.tenants.len()).filter_map(|index| self.turn_of(index));
        let mut turns = BinaryHeap::from_iter(turns);
        while let Some(Reverse((.., index))) = turns.pop().filter(|turn| turn.0.0 < time) {
            self.write_row(index, catalog)?;
            turns.extend(self.turn_of(index));
        }
        let needed = self.tenants.iter().map(|tenant| tenant.next_row).min().unwrap_or(0);
        self.rows.drain(..needed - self.first_row);
        self.first_row = needed;
        Ok(())
    }

    fn write_row(&mut self, index: usize, catalog: &Catalog) -> Result<()> {
        let Self { variation, writer, .. } = self;
        let tenant = &mut self.tenants[index];
        let (id, original, needs) = &self.rows[tenant.next_row - self.first_row];
        tenant.next_row += 1;
        let mut row = *original;
        row.submit += tenant.delay_ns;
        for time in [&mut row.due, &mut row.accept, &mut row.complete, &mut row.reap] {
            *time = time.map(|time| time.saturating_add(tenant.delay_ns));
        }
        row.batch = row.batch.wrapping_mul(variation.copies.into()).wrapping_add(index as u64);
        row.thread = tenant.thread(row.thread, catalog, writer)?;
        row.file = tenant.file(row.file, catalog, self.extents.get(&row.file), writer)?;
        let is_plain_call = row.api == Api::Sync
            && (row.op.transfers() || matches!(row.op, Op::Fsync | Op::Fdatasync))
            && !row.flags.intersects(Flags::COPIES)
            && !catalog[original.file].is_folder();
        let mut queue = row.queue.map(Ok);
        if variation.converts_calls && is_plain_call {
            queue = Some(Err(original.thread));
            row.api = Api::Imported;
            row.accept = Some(row.submit);
            // Imported calls may share a number, which would make one batch of them.
            row.batch = id.0.wrapping_mul(variation.copies.into()).wrapping_add(index as u64);
        }
        row.queue = queue.map(|key| tenant.queue(key, catalog, writer)).transpose()?;
        let request = writer.request(&row)?;
        while tenant.ids.front().is_some_and(|old| request.0 - old.1.0 > limits::REACH) {
            tenant.ids.pop_front();
        }
        for need in needs {
            if let Ok(place) = tenant.ids.binary_search_by_key(&need.on, |own| own.0) {
                let on = tenant.ids[place].1;
                writer.event(Event::Dependency(Dependency { request, on, ..*need }))?;
            }
        }
        tenant.ids.push_back((*id, request));
        Ok(())
    }
}

impl Tenant {
    fn file(
        &mut self,
        id: FileId,
        catalog: &Catalog,
        extents: Option<&Extents>,
        writer: &mut Writer<impl Write>,
    ) -> Result<FileId> {
        if let Some(&known) = self.files.get(&id) {
            return Ok(known);
        }
        let mut file = catalog[id].clone();
        if self.number > 0 {
            file.path = format!("copy{}:{}", self.number + 1, file.path);
        }
        if let Some(identity) = &mut file.identity {
            identity.device.0 ^= self.number << MAJOR_BITS;
        }
        let file = writer.add_file(file)?;
        if let Some(extents) = extents {
            writer.event(Event::Extents(Extents { file, ..extents.clone() }))?;
        }
        self.files.insert(id, file);
        Ok(file)
    }

    fn thread(
        &mut self,
        id: ThreadId,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<ThreadId> {
        if let Some(&known) = self.threads.get(&id) {
            return Ok(known);
        }
        let mut thread = catalog[id].clone();
        // A replay orders some requests by their process, so each tenant needs its own.
        if self.number > 0 {
            thread.pid = Some(thread.pid.unwrap_or(0) ^ self.number << PID_BITS);
        }
        Ok(*self.threads.entry(id).insert_entry(writer.add_thread(thread)?).get())
    }

    fn queue(
        &mut self,
        key: std::result::Result<QueueId, ThreadId>,
        catalog: &Catalog,
        writer: &mut Writer<impl Write>,
    ) -> Result<QueueId> {
        if let Some(&known) = self.queues.get(&key) {
            return Ok(known);
        }
        let queue = key.map_or(Queue::new(Api::Imported), |id| catalog[id].clone());
        Ok(*self.queues.entry(key).insert_entry(writer.add_queue(queue)?).get())
    }
}
