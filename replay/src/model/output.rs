//! What a modelled run leaves: its figures, and perhaps a trace.

use std::collections::VecDeque;
use std::io::Write;

use iotape_traces::stats::Distribution;
use iotape_traces::{
    ConnectionId, DeviceLoad, Event, LoadSample, Request, RequestId, Result, Sink, Turn, TurnKind,
    Update, Writer,
};
use rustc_hash::FxHashMap;

use super::device::{Device, SAMPLE_NS};

/// The number of the device that the files of a result are on.
pub const DEVICE: (u32, u32) = (0, 0);
/// Rows wait to be written, in the hope of being whole by then, until there are this many.
const MOST_HELD: usize = 1 << 12;

/// What a prediction comes to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Figures {
    /// From the first request or query to the last end.
    pub duration_ns: u64,
    /// The requests' latencies. Where they keep to a schedule, those count from when they were due.
    pub requests: Distribution,
    /// The queries' latencies.
    pub queries: Distribution,
    /// If its clients are paced: whether it answers them as fast as they ask.
    pub keeps_up: Option<bool>,
    /// The commands that the disk was given.
    pub disk_requests: u64,
    /// Their bytes.
    pub disk_bytes: u64,
    /// The least time in which the disk's caps allow those, and the write-back of what is still dirty.
    pub least_ns: u64,
    /// Whether the disk could take this load for ever. A short run can live on a cap's slack, on a backlog,
    /// or on room for dirty pages.
    pub is_sustained: bool,
    /// The requests and bytes a second that it would then have to take.
    pub(super) demand: [f64; 2],
    pub(super) serving_ns: u64,
}

/// The first and the last of some times.
#[derive(Default)]
struct Span(Option<(u64, u64)>);

impl Span {
    #[inline]
    fn add(&mut self, from: u64, to: u64) {
        let (first, last) = self.0.get_or_insert((from, to));
        *first = from.min(*first);
        *last = to.max(*last);
    }

    fn length(&self) -> u64 {
        self.0.map_or(0, |(first, last)| last - first)
    }
}

#[derive(Default)]
pub struct Output<'a> {
    pub writer: Option<Writer<&'a mut dyn Write>>,
    /// The rows that are yet to be written, after this many that have been.
    held: VecDeque<Request>,
    written: u64,
    figures: Figures,
    whole: Span,
    serving: Span,
    /// By connection: when its latest query arrived, and when that was last sent for.
    queries: FxHashMap<ConnectionId, (u64, Option<u64>)>,
    last_turn: u64,
}

impl Output<'_> {
    #[inline]
    pub fn begin(&mut self, row: &Request) -> RequestId {
        let id = RequestId(self.written + self.held.len() as u64);
        if self.writer.is_some() {
            self.held.push_back(*row);
        }
        id
    }

    #[inline]
    pub fn end(&mut self, id: RequestId, row: &Request, now: u64) -> Result<()> {
        if row.takes_time() {
            self.whole.add(row.submit, now);
        }
        if row.counts() {
            self.figures.requests.record(now - row.due.unwrap_or(row.submit));
        }
        let Some(writer) = &mut self.writer else { return Ok(()) };
        if let Some(place) = id.0.checked_sub(self.written) {
            self.held[place as usize] = *row;
            return Ok(());
        }
        let mut update = Update::reaped(id, now, row.result.unwrap_or(0));
        update.accept = row.accept;
        update.block = row.block;
        update.flags = row.flags;
        writer.update(update)
    }

    pub fn turn(&mut self, mut turn: Turn) -> Result<()> {
        // One that was worked out late must not go back in time.
        let time = turn.time_ns.max(self.last_turn);
        self.last_turn = time;
        self.whole.add(time, time);
        self.serving.add(time, time);
        if turn.kind == TurnKind::Sent {
            self.queries.entry(turn.connection).and_modify(|(_, sent)| *sent = Some(time));
        } else if let Some((arrived, Some(sent))) =
            self.queries.insert(turn.connection, (turn.time_ns, None))
        {
            self.figures.queries.record(sent - arrived);
        }
        turn.time_ns = time;
        self.writer.as_mut().map_or(Ok(()), |writer| writer.event(Event::Turn(turn)))
    }

    /// Writes the rows and the disk's counters up to a time.
    #[inline]
    pub fn advance(&mut self, horizon: u64, device: &mut Device) -> Result<()> {
        while let Some(sample) = device.samples.first_entry()
            && (sample.key() + 1) * SAMPLE_NS <= horizon
        {
            let (index, load) = sample.remove_entry();
            self.sample(index, load)?;
        }
        let Some(writer) = &mut self.writer else { return Ok(()) };
        while let Some(row) = self.held.front()
            && (row.submit <= horizon || self.held.len() > MOST_HELD)
        {
            writer.request(row)?;
            self.held.pop_front();
            self.written += 1;
        }
        Ok(())
    }

    fn sample(&mut self, index: u64, mut load: DeviceLoad) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        load.name = "the model".into();
        load.holds = vec![DEVICE];
        let mut sample = LoadSample::new(index * SAMPLE_NS, (index + 1) * SAMPLE_NS);
        sample.devices.push(load);
        writer.event(Event::Load(sample))
    }

    pub fn finish(&mut self, now: u64, device: &mut Device) -> Result<Figures> {
        self.advance(now + SAMPLE_NS, device)?;
        for (arrived, sent) in self.queries.values() {
            if let Some(sent) = sent {
                self.figures.queries.record(sent - arrived);
            }
        }
        Ok(Figures {
            duration_ns: self.whole.length(),
            serving_ns: self.serving.length(),
            disk_requests: device.requests,
            disk_bytes: device.bytes,
            ..std::mem::take(&mut self.figures)
        })
    }
}
