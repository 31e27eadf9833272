use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::interval::Interval;
use crate::graph::queries::{Conversations, Meaning, Query};
use crate::stats::reasons::{Limits, at_the_disk};
use crate::stats::totals::MOST_TIMED;
use crate::stats::{Totals, Waited};
use crate::{
    ConnectionId, Delay, Event, File, FileId, Flags, Header, LoadSample, Op, Reason, Request,
    Result, Sink, ThreadId, Turn, Update,
};

/// Beyond this many in flight, the older half are taken never to end.
const MOST_IN_FLIGHT: usize = 1 << 18;
/// A recorder describes its files afresh about this often, and forgets the idle ones.
const MEMORY_NS: u64 = 60_000_000_000;

/// A sink that keeps no events, and adds them up by [`Interval`].
pub struct Monitor {
    started_unix_ns: Option<u64>,
    files: FxHashMap<FileId, File>,
    next_id: u64,
    in_flight: FxHashMap<u64, Request>,
    /// The request that each thread is in the call of.
    calls: FxHashMap<ThreadId, (u64, Op)>,
    conversations: Conversations,
    /// Each connection's latest, as more of its answer may follow.
    answered: FxHashMap<ConnectionId, Query>,
    limits: Limits,
    began_ns: u64,
    now_ns: u64,
    by_op: Vec<Totals>,
    by_file: Option<FxHashMap<FileId, (String, Totals)>>,
    interval: Interval,
}

impl Monitor {
    /// For the recording that has this header.
    pub fn new(header: &Header) -> Self {
        Self {
            started_unix_ns: header.started_unix_ns,
            files: FxHashMap::default(),
            next_id: 0,
            in_flight: FxHashMap::default(),
            calls: FxHashMap::default(),
            conversations: Conversations::of(header),
            answered: FxHashMap::default(),
            limits: Limits::default(),
            began_ns: 0,
            now_ns: 0,
            by_op: vec![Totals::timed(); Op::ALL.len()],
            by_file: Some(FxHashMap::default()),
            interval: Interval::default(),
        }
    }

    /// The same, but it leaves [`Interval::by_file`] empty, and costs less.
    pub fn without_files(header: &Header) -> Self {
        Self { by_file: None, ..Self::new(header) }
    }

    /// Looks at an event that is on its way to another sink.
    #[inline]
    pub fn watch(&mut self, event: &Event) {
        match event {
            Event::Request(request) => self.begin(request),
            Event::Update(update) => self.update(update),
            Event::Turn(turn) => self.turn(turn),
            Event::Delay(delay) => self.delay(delay),
            Event::Load(sample) => self.load(sample),
            Event::File(id, file) => _ = self.files.insert(*id, file.clone()),
            Event::Gap(gap) => self.interval.lost_events += gap.events,
            _ => {}
        }
    }

    /// Ends the interval at the time to which the recording has [advanced](Sink::advance), and begins the next.
    pub fn cut(&mut self) -> Interval {
        for (_, query) in std::mem::take(&mut self.answered) {
            self.count_query(&query);
        }
        let mut interval = std::mem::take(&mut self.interval);
        interval.duration_ns = self.now_ns - std::mem::replace(&mut self.began_ns, self.now_ns);
        interval.unix_ns = self.started_unix_ns.map(|start| start + self.now_ns);
        if interval.queries.count() < interval.overlapped_queries {
            interval.overlapped_queries += std::mem::take(&mut interval.queries).count();
        }
        interval.totals = Totals::timed();
        for (&op, totals) in Op::ALL.iter().zip(&mut self.by_op).filter(|own| own.1.requests > 0) {
            interval.totals.merge(totals);
            interval.by_op.push((op, std::mem::replace(totals, Totals::timed())));
        }
        let mut by_path = BTreeMap::new();
        for (_, (path, totals)) in self.by_file.iter_mut().flat_map(FxHashMap::drain) {
            by_path.entry(path).or_insert_with(Totals::timed).merge(&totals);
        }
        interval.by_file = by_path.into_iter().collect();
        interval.by_file.sort_by_key(|(_, totals)| Reverse(totals.requests));
        interval.neighbours.sort_by_key(|neighbour| Reverse(neighbour.bytes()));
        interval
    }

    fn begin(&mut self, request: &Request) {
        let id = self.next_id;
        self.next_id += 1;
        if !request.unfinished() {
            return self.count(request);
        }
        if self.in_flight.len() == MOST_IN_FLIGHT {
            self.in_flight.retain(|&other, _| id - other < MOST_IN_FLIGHT as u64 / 2);
        }
        self.in_flight.insert(id, *request);
        self.calls.insert(request.thread, (id, request.op));
    }

    fn update(&mut self, update: &Update) {
        let Some(request) = self.in_flight.get_mut(&update.id.0) else { return };
        request.apply(update);
        let is_over = update.finishes();
        if (is_over || update.accept.is_some())
            && self.calls.get(&request.thread).is_some_and(|call| call.0 == update.id.0)
        {
            self.calls.remove(&request.thread);
        }
        if is_over && let Some(request) = self.in_flight.remove(&update.id.0) {
            self.count(&request);
        }
    }

    fn count(&mut self, request: &Request) {
        if !request.counts() {
            return;
        }
        let Some(file) = self.files.get(&request.file) else { return };
        let latency = request.latency();
        self.by_op[request.op as usize].add(request, latency);
        if let Some(by_file) = &mut self.by_file {
            let is_timed = by_file.len() < MOST_TIMED;
            let (_, totals) = by_file.entry(request.file).or_insert_with(|| {
                (file.path.clone(), if is_timed { Totals::timed() } else { Totals::default() })
            });
            totals.add(request, latency);
        }
        // No thread sleeps for these, and so no delay tells of them.
        if !request.api.is_synchronous()
            && !request.flags.contains(Flags::IO_WQ)
            && let Some(call_end) = request.accept
            && let Some(waited) = at_the_disk(request, file.is_direct(), call_end)
        {
            self.add_wait(*waited, Some(request.op), request.submit..call_end + waited.total());
        }
    }

    fn delay(&mut self, delay: &Delay) {
        let op = self.calls.get(&delay.thread).map(|call| call.1);
        // Outside a request, a wait that has no known reason may be for anything, such as a child.
        if op.is_some() || delay.is_worker || !matches!(delay.reason(), Reason::Cpu | Reason::Other)
        {
            let waited = Waited::only(delay.reason(), delay.end_ns - delay.start_ns);
            self.add_wait(waited, op, delay.start_ns..delay.end_ns);
        }
    }

    fn add_wait(&mut self, mut waited: Waited, op: Option<Op>, times: std::ops::Range<u64>) {
        if op.is_some_and(|op| self.limits.hold(op, times)) {
            Limits::blame(&mut waited);
        }
        self.interval.waited.merge(&waited);
    }

    fn turn(&mut self, turn: &Turn) {
        let Meaning::Answers { query, before } = self.conversations.take(turn).0 else { return };
        if before.is_none() {
            if let Some(earlier) = self.answered.insert(query.connection, query) {
                self.count_query(&earlier);
            }
        } else if let Some(latest) = self.answered.get_mut(&query.connection) {
            *latest = query;
        }
    }

    fn count_query(&mut self, query: &Query) {
        match query.latency() {
            Some(latency) if !query.overlaps => self.interval.queries.record(latency),
            _ => self.interval.overlapped_queries += 1,
        }
    }

    fn load(&mut self, sample: &LoadSample) {
        self.limits.take(std::slice::from_ref(sample));
        for more in &sample.neighbours {
            let neighbours = &mut self.interval.neighbours;
            match neighbours.iter_mut().find(|own| (own.pid, &own.name) == (more.pid, &more.name)) {
                Some(known) => {
                    known.bytes_read += more.bytes_read;
                    known.bytes_written += more.bytes_written;
                }
                None => neighbours.push(more.clone()),
            }
        }
    }
}

impl Sink for Monitor {
    #[inline]
    fn event(&mut self, event: Event) -> Result<()> {
        self.watch(&event);
        Ok(())
    }

    fn take_request(&mut self, request: &Request) -> Result<()> {
        self.begin(request);
        Ok(())
    }

    fn take_update(&mut self, update: Update) -> Result<()> {
        self.update(&update);
        Ok(())
    }

    fn advance(&mut self, now_ns: u64) -> Result<()> {
        self.now_ns = self.now_ns.max(now_ns);
        Ok(())
    }

    fn dropped_before(&self) -> u64 {
        self.began_ns.saturating_sub(MEMORY_NS)
    }
}
