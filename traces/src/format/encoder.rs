//! Gathers events into chunks.
//!
//! Requests wait here for a moment, so that most updates are folded into their row. An update
//! that comes later goes into a chunk of its own kind: a stuck request holds nothing up.

use rustc_hash::FxHashSet;

use super::frame::{Payload, Sealer, kind};
use super::index::{Index, Span, hull};
use super::payload::{
    Codec, Context, JSON_BYTES, Opening, Tables, check_dependency, check_ends, check_extents,
    check_load, check_request, check_wait,
};
use super::stack_rows::{check_stack, check_times};
use super::thread_rows::{check_cpu_time, check_turn, check_wake_up};
use crate::{
    CallStack, Catalog, CpuTime, Delay, Dependency, Error, Event, FORMAT_VERSION, Flags, Header,
    LoadSample, Request, RequestId, Result, Stack, Summary, Turn, Update, Wait, WakeUp, limits,
};

/// Rows in a full chunk. Its columns then fit a second-level cache.
const ROWS: usize = 8192;
/// Requests that stay behind when a full chunk is sealed, as the likeliest to be in flight.
const SPARED_ROWS: usize = 2048;
/// Wake-ups, or turns, in a full chunk. They are smaller than requests, and their first in a chunk cost most.
const WAKE_UPS: usize = 4 * ROWS;
/// A live trace is sealed this often, which bounds what a crash can lose.
const SEAL_EVERY_NS: u64 = 600_000_000;
/// Requests younger than this stay behind then.
const SPARED_NS: u64 = 50_000_000;
const MOST_UNFINISHED: usize = 1 << 16;

/// A whole chunk, ready to be written, and what the index should say of it.
pub struct Sealed {
    pub bytes: Vec<u8>,
    pub span: Span,
}

pub struct Encoder {
    pub catalog: Catalog,
    /// Chunks ready to be written, oldest first.
    pub sealed: Vec<Sealed>,
    requests: Vec<Request>,
    first_id: u64,
    last_submit: u64,
    waits: Vec<Wait>,
    dependencies: Vec<Dependency>,
    wake_ups: Vec<WakeUp>,
    last_wake_up: u64,
    cpu_times: Vec<CpuTime>,
    turns: Vec<Turn>,
    delays: Vec<Delay>,
    call_stacks: Vec<CallStack>,
    /// The addresses of those two's stacks, and how many frames they have in all.
    stacks: FxHashSet<usize>,
    frames: usize,
    late: Vec<Update>,
    /// Requests that were sealed in flight and have not ended since.
    unfinished: FxHashSet<u64>,
    context: Context,
    sealed_at: u64,
    /// The time up to which a live trace is known to be whole.
    now: u64,
    codec: Codec,
    sealer: Sealer,
}

/// What the requests of a chunk come to. They do not fit a CPU's cache, so they are gone over once.
#[derive(Default)]
struct Survey {
    rows: usize,
    reach_ns: u64,
    has_refusals: bool,
}

impl Survey {
    #[inline]
    fn add(&mut self, request: &Request) {
        self.rows += 1;
        self.reach_ns = self.reach_ns.max(request.last_time());
        self.has_refusals |= request.flags.contains(Flags::REJECTED);
    }
}

#[cold]
fn invalid(cause: &str) -> Error {
    Error::BadEvent(cause.to_string())
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            catalog: Catalog::default(),
            sealed: Vec::new(),
            requests: Vec::new(),
            first_id: 0,
            last_submit: 0,
            waits: Vec::new(),
            dependencies: Vec::new(),
            wake_ups: Vec::new(),
            last_wake_up: 0,
            cpu_times: Vec::new(),
            turns: Vec::new(),
            delays: Vec::new(),
            call_stacks: Vec::new(),
            stacks: FxHashSet::default(),
            frames: 0,
            late: Vec::new(),
            unfinished: FxHashSet::default(),
            context: Context::default(),
            sealed_at: 0,
            now: 0,
            codec: Codec::default(),
            sealer: Sealer::new(),
        }
    }

    /// The bytes that open a file.
    pub fn opening(&mut self, header: &Header) -> Result<Vec<u8>> {
        let opening = Opening { format: Some(FORMAT_VERSION), header: header.without_arguments() };
        Ok([super::frame::preamble(), self.sealer.seal_json(kind::HEADER, &opening)?].concat())
    }

    /// The bytes that close it.
    pub fn closing(&mut self, index: &Index, summary: &Summary) -> Result<Vec<u8>> {
        let payload = Payload { bytes: index.encode()?, breaks: Vec::new() };
        let index = self.sealer.seal(kind::INDEX, 0, &payload)?;
        Ok([index, self.sealer.seal_json(kind::END, summary)?].concat())
    }

    pub fn oldest_unfinished(&self) -> Option<u64> {
        self.unfinished.iter().copied().min()
    }

    pub fn pending_rows(&self) -> usize {
        self.requests.len()
            + self.waits.len()
            + self.late.len()
            + (self.dependencies.len()
                + self.wake_ups.len()
                + self.cpu_times.len()
                + self.turns.len()
                + self.delays.len()
                + self.call_stacks.len()
                + self.frames)
                / 2
            + self.context.loads.iter().map(LoadSample::weight).sum::<usize>()
            + self.context.extents.iter().map(|extents| extents.count() / 2).sum::<usize>()
    }

    #[inline(always)]
    pub fn request(&mut self, request: &Request) -> Result<RequestId> {
        check_request(request, self.last_submit, &self.catalog).map_err(invalid)?;
        let id = RequestId(self.first_id + self.requests.len() as u64);
        self.last_submit = request.submit;
        self.requests.push(*request);
        if self.requests.len() >= ROWS + SPARED_ROWS {
            self.seal(ROWS)?;
        }
        Ok(id)
    }

    /// Inlined, so that what its maker left unset costs nothing.
    #[inline(always)]
    pub fn update(&mut self, update: Update) -> Result<()> {
        if update.offset > Some(i64::MAX as u64) || update.length > Some(limits::TRANSFER_BYTES) {
            return Err(invalid("an offset or a length is beyond what a read or write can have"));
        }
        let Some(index) = update.id.0.checked_sub(self.first_id) else {
            return self.late_update(update);
        };
        let request = self.requests.get_mut(index as usize);
        let request = request.ok_or_else(|| invalid("an update comes before its request"))?;
        check_ends(update.ends(), update.result, request.submit).map_err(invalid)?;
        request.apply(&update);
        Ok(())
    }

    #[cold]
    fn late_update(&mut self, update: Update) -> Result<()> {
        check_ends(update.ends(), update.result, 0).map_err(invalid)?;
        // A full set has stopped counting, so its oldest must stay.
        if update.finishes() && self.unfinished.len() < MOST_UNFINISHED {
            self.unfinished.remove(&update.id.0);
        }
        self.late.push(update);
        if self.late.len() >= ROWS { self.seal(0) } else { Ok(()) }
    }

    #[inline]
    fn dependency(&mut self, dependency: Dependency) -> Result<()> {
        let pending = self.first_id..self.first_id + self.requests.len() as u64;
        if !pending.contains(&dependency.request.0) {
            return Err(invalid("a dependency does not come straight after its request"));
        }
        check_dependency(&dependency, &self.dependencies).map_err(invalid)?;
        self.dependencies.push(dependency);
        Ok(())
    }

    #[inline]
    fn wake_up(&mut self, wake_up: WakeUp) -> Result<()> {
        check_wake_up(&wake_up, self.last_wake_up).map_err(invalid)?;
        self.last_wake_up = wake_up.time_ns;
        self.wake_ups.push(wake_up);
        if self.wake_ups.len() < WAKE_UPS {
            return Ok(());
        }
        self.seal_until(self.wake_ups[WAKE_UPS - SPARED_ROWS].time_ns)
    }

    fn turn(&mut self, turn: Turn) -> Result<()> {
        check_turn(&turn).map_err(invalid)?;
        self.turns.push(turn);
        if self.turns.len() < WAKE_UPS {
            return Ok(());
        }
        let oldest = self.turns[..=WAKE_UPS - SPARED_ROWS].iter();
        self.seal_until(oldest.map(|turn| turn.time_ns).max().unwrap_or(0))
    }

    /// No wake-up or turn can go before an earlier request has, so those go too.
    fn seal_until(&mut self, time: u64) -> Result<()> {
        self.seal(self.requests.partition_point(|request| request.submit <= time))
    }

    pub fn event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Request(request) => return self.request(&request).map(drop),
            Event::Update(update) => return self.update(update),
            Event::Dependency(dependency) => return self.dependency(dependency),
            Event::WakeUp(wake_up) => return self.wake_up(wake_up),
            Event::Turn(turn) => return self.turn(turn),
            Event::CpuTime(reading) => {
                check_cpu_time(&reading).map_err(invalid)?;
                self.cpu_times.push(reading);
            }
            Event::Delay(delay) => {
                check_times(delay.thread, delay.start_ns, delay.end_ns).map_err(invalid)?;
                self.use_stack(&delay.stack)?;
                self.delays.push(delay);
            }
            Event::CallStack(call) => {
                check_times(call.thread, 0, call.time_ns.max(call.weight_ns)).map_err(invalid)?;
                self.use_stack(&call.stack)?;
                self.call_stacks.push(call);
            }
            Event::Extents(extents) => {
                check_extents(&extents).map_err(invalid)?;
                self.context.extents.push(extents);
            }
            Event::Load(sample) => {
                check_load(&sample).map_err(invalid)?;
                self.context.loads.push(sample);
            }
            Event::File(id, file) => self.catalog.define_file(id, file)?,
            Event::Thread(id, thread) => self.catalog.define_thread(id, thread)?,
            Event::Queue(id, queue) => self.catalog.define_queue(id, queue)?,
            Event::Wait(wait) => {
                check_wait(&wait, &self.catalog).map_err(invalid)?;
                self.waits.push(wait);
            }
            Event::Gap(gap) => self.context.gaps.push(gap),
            Event::Cpu(sample) => self.context.cpu.push(sample),
            Event::Note(note) => self.context.notes.push(note),
        }
        self.seal_if_crowded()
    }

    fn use_stack(&mut self, stack: &Stack) -> Result<()> {
        if !self.stacks.contains(&stack.address()) {
            check_stack(stack).map_err(invalid)?;
            self.stacks.insert(stack.address());
            self.frames += stack.frames().len() + 1;
        }
        Ok(())
    }

    /// The rows that go in the next chunk, whichever requests do.
    fn loose_rows(&self) -> [usize; 5] {
        [
            self.waits.len(),
            self.cpu_times.len(),
            self.delays.len(),
            self.call_stacks.len(),
            self.frames,
        ]
    }

    fn seal_if_crowded(&mut self) -> Result<()> {
        if self.loose_rows().into_iter().fold(0, usize::max) >= ROWS + SPARED_ROWS
            || self.rare_events() >= 256
        {
            self.seal(self.requests.len().saturating_sub(SPARED_ROWS))?;
        }
        Ok(())
    }

    fn rare_events(&self) -> usize {
        let Context { gaps, cpu, notes, extents, loads, .. } = &self.context;
        let ranges: usize = extents.iter().map(|extents| 1 + extents.count() / 64).sum();
        gaps.len()
            + cpu.len()
            + notes.len()
            + ranges
            + loads.iter().map(|load| load.weight().div_ceil(8)).sum::<usize>()
    }

    pub fn advance(&mut self, now: u64) -> Result<()> {
        self.now = now.min(limits::TIME_NS);
        if self.now < self.sealed_at + SEAL_EVERY_NS {
            return Ok(());
        }
        self.sealed_at = self.now;
        self.seal(self.requests.partition_point(|request| request.submit + SPARED_NS <= self.now))
    }

    pub fn seal_all(&mut self) -> Result<()> {
        self.seal(self.requests.len())
    }

    /// How many wake-ups come before the request that has this place among those waiting.
    fn wake_ups_before(&self, place: usize) -> usize {
        let cut = self.requests.get(place).map_or(u64::MAX, |request| request.submit);
        self.wake_ups.partition_point(|wake_up| wake_up.time_ns <= cut)
    }

    /// Likewise turns, which may be a little out of order.
    fn turns_before(&self, place: usize) -> usize {
        let cut = self.requests.get(place).map_or(u64::MAX, |request| request.submit);
        self.turns.iter().take_while(|turn| turn.time_ns <= cut).count()
    }

    /// Seals the first `count` requests, the wake-ups and turns up to the next, and everything else that is waiting.
    fn seal(&mut self, mut count: usize) -> Result<()> {
        // The two ends of a copy stay together.
        if let Some([last, next]) = self.requests.get(count.saturating_sub(1)..count + 1) {
            count += usize::from(last.is_source_of(next));
        }
        let mut others = self.loose_rows().iter().sum::<usize>() + self.rare_events();
        while count + others + self.wake_ups_before(count) + self.turns_before(count) > 0 {
            let survey = self.define_what_is_used(count);
            self.seal_events(&survey)?;
            count -= survey.rows;
            others = 0;
        }
        self.seal_updates()
    }

    fn seal_events(&mut self, survey: &Survey) -> Result<()> {
        let context = std::mem::take(&mut self.context);
        let end_id = self.first_id + survey.rows as u64;
        let dependencies = self.dependencies.partition_point(|own| own.request.0 < end_id);
        let wake_ups = self.wake_ups_before(survey.rows);
        let turns = self.turns_before(survey.rows);
        let tables = Tables {
            first_id: self.first_id,
            requests: &self.requests[..survey.rows],
            waits: &self.waits,
            dependencies: &self.dependencies[..dependencies],
            wake_ups: &self.wake_ups[..wake_ups],
            cpu_times: &self.cpu_times,
            turns: &self.turns[..turns],
            delays: &self.delays,
            call_stacks: &self.call_stacks,
        };
        let span = self.span_of(survey, &context, &tables);
        let payload = self.codec.write_events(&context, tables)?;
        let bytes = self.sealer.seal(kind::EVENTS, span.reach_ns, &payload)?;
        self.sealed.push(Sealed { bytes, span });
        self.requests.drain(..survey.rows);
        self.waits.clear();
        self.dependencies.drain(..dependencies);
        self.wake_ups.drain(..wake_ups);
        self.cpu_times.clear();
        self.delays.clear();
        self.call_stacks.clear();
        self.stacks.clear();
        self.frames = 0;
        self.turns.drain(..turns);
        self.first_id = end_id;
        Ok(())
    }

    fn span_of(&self, survey: &Survey, context: &Context, tables: &Tables) -> Span {
        let requests = tables.requests;
        let mut span = Span {
            requests: self.first_id..self.first_id + requests.len() as u64,
            first_ns: requests.first().map_or(u64::MAX, |first| first.submit),
            reach_ns: self.now.max(survey.reach_ns),
            has_caveats: survey.has_refusals
                || !context.gaps.is_empty()
                || !context.notes.is_empty(),
            has_cpu: !context.cpu.is_empty(),
            ..Span::default()
        };
        for sample in &context.loads {
            span.first_ns = span.first_ns.min(sample.start_ns);
        }
        let wake_ups = [tables.wake_ups.first(), tables.wake_ups.last()].into_iter().flatten();
        let times = (tables.waits.iter().map(|wait| wait.end))
            .chain(tables.cpu_times.iter().map(|reading| reading.time_ns))
            .chain(tables.delays.iter().flat_map(|delay| [delay.start_ns, delay.end_ns]))
            .chain(tables.call_stacks.iter().map(|call| call.time_ns))
            .chain(tables.turns.iter().map(|turn| turn.time_ns))
            .chain(wake_ups.map(|wake_up| wake_up.time_ns));
        for time in times {
            span.first_ns = span.first_ns.min(time);
            span.reach_ns = span.reach_ns.max(time);
        }
        span
    }

    fn seal_updates(&mut self) -> Result<()> {
        if self.late.is_empty() {
            return Ok(());
        }
        let mut span = Span { first_ns: u64::MAX, reach_ns: self.now, ..Span::default() };
        for update in &self.late {
            span.updated = hull(&span.updated, &(update.id.0..update.id.0 + 1));
            span.reach_ns = update.ends().into_iter().flatten().fold(span.reach_ns, u64::max);
            span.has_caveats |= update.flags.contains(Flags::REJECTED);
        }
        let payload = self.codec.write_updates(&self.late);
        let bytes = self.sealer.seal(kind::UPDATES, span.reach_ns, &payload)?;
        self.sealed.push(Sealed { bytes, span });
        self.late.clear();
        Ok(())
    }

    /// Copies into the context what the waits and up to `count` requests refer to. That covers
    /// fewer if their paths would overfill the chunk.
    fn define_what_is_used(&mut self, count: usize) -> Survey {
        let (catalog, context) = (&self.catalog, &mut self.context);
        let (mut files, mut users) = (FxHashSet::default(), Vec::new());
        let (mut survey, mut path_bytes, mut last_file) = (Survey::default(), 0, None);
        for (id, request) in (self.first_id..).zip(&self.requests[..count]) {
            survey.add(request);
            let is_open = request.unfinished() && !request.flags.contains(Flags::REJECTED);
            if is_open && self.unfinished.len() < MOST_UNFINISHED {
                self.unfinished.insert(id);
            }
            if users.last() != Some(&(request.thread, request.queue)) {
                users.push((request.thread, request.queue));
            }
            if last_file.replace(request.file) != Some(request.file) && files.insert(request.file) {
                context.files.push((request.file, catalog[request.file].clone()));
                // JSON may spend six bytes on one, and some more on the other fields.
                path_bytes += 6 * catalog[request.file].text_bytes() + 200;
                if path_bytes > JSON_BYTES / 4 {
                    break;
                }
            }
        }
        users.extend(self.waits.iter().map(|wait| (wait.thread, Some(wait.queue))));
        users.dedup();
        let (mut threads, mut queues) = (FxHashSet::default(), FxHashSet::default());
        for (thread, queue) in users {
            if threads.insert(thread) {
                context.threads.push((thread, catalog[thread].clone()));
            }
            if let Some(queue) = queue.filter(|&queue| queues.insert(queue)) {
                context.queues.push((queue, catalog[queue].clone()));
            }
        }
        survey
    }
}
