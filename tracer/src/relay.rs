//! Pairs events on a thread of its own, and hands them to the thread that has the sink.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use iotape_traces::{Event, Sink};

use crate::{Error, Status, Tracer};

/// A batch fits a second-level cache.
const BATCH_EVENTS: usize = 1024;
const MOST_BATCHES: usize = 64;

enum Parcel {
    Events(Vec<Event>),
    /// The end of a poll, with the devices so far.
    Polled(Status, Vec<(u32, u32)>),
}

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    dropped_before: AtomicU64,
}

/// A [`Tracer`] whose pairing runs beside the sink's encoding. That costs some more CPU in all, and keeps up with more.
///
/// Dropping it stops the recording.
pub struct Relay {
    parcels: Receiver<Parcel>,
    spent: SyncSender<Vec<Event>>,
    shared: Arc<Shared>,
    devices: Vec<(u32, u32)>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

struct Outbox {
    batch: Vec<Event>,
    parcels: SyncSender<Parcel>,
    spent: Receiver<Vec<Event>>,
    shared: Arc<Shared>,
}

impl Outbox {
    fn send(&self, parcel: Parcel) {
        if self.parcels.send(parcel).is_err() {
            self.shared.is_stopped.store(true, Ordering::Relaxed);
        }
    }

    fn flush(&mut self) {
        let empty = self.spent.try_recv().unwrap_or_else(|_| Vec::with_capacity(BATCH_EVENTS));
        let batch = std::mem::replace(&mut self.batch, empty);
        self.send(Parcel::Events(batch));
    }

    fn end_poll(&mut self, status: Status, devices: Vec<(u32, u32)>) {
        self.flush();
        self.send(Parcel::Polled(status, devices));
    }
}

impl Sink for Outbox {
    #[inline(always)]
    fn event(&mut self, event: Event) -> iotape_traces::Result<()> {
        self.batch.push(event);
        if self.batch.len() == BATCH_EVENTS {
            self.flush();
        }
        Ok(())
    }

    fn dropped_before(&self) -> u64 {
        self.shared.dropped_before.load(Ordering::Relaxed)
    }
}

impl Relay {
    /// Takes over from `tracer`. Unlike its own polling, this would record the sink's I/O if this process is the target.
    pub fn start(mut tracer: Tracer) -> Result<Self, Error> {
        let (sender, parcels) = mpsc::sync_channel(MOST_BATCHES);
        let (spent, receiver) = mpsc::sync_channel(MOST_BATCHES);
        let shared = Arc::<Shared>::default();
        let mut outbox = Outbox {
            batch: Vec::new(),
            parcels: sender,
            spent: receiver,
            shared: Arc::clone(&shared),
        };
        let pair = move || {
            while !outbox.shared.is_stopped.load(Ordering::Relaxed) {
                let status = tracer.poll(&mut outbox)?;
                outbox.end_poll(status, tracer.devices().into());
            }
            let devices = tracer.devices().into();
            let status = tracer.finish(&mut outbox)?;
            outbox.end_poll(status, devices);
            Ok(())
        };
        let thread = std::thread::Builder::new().name("iotape-pair".into()).spawn(pair);
        let thread = thread.map_err(Error::while_trying_to("start the pairing thread"))?;
        Ok(Self { parcels, spent, shared, devices: Vec::new(), thread: Some(thread) })
    }

    /// As [`Tracer::devices`].
    pub fn devices(&self) -> &[(u32, u32)] {
        &self.devices
    }

    /// As [`Tracer::poll`]. An error ends the recording, and later calls fail too.
    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        let has_failed =
            || Error::while_trying_to("go on recording")(io::Error::other("it has failed"));
        self.next(sink)?.ok_or_else(has_failed)
    }

    /// As [`Tracer::finish`].
    pub fn finish(mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        let mut last = Status::default();
        while let Some(status) = self.next(sink)? {
            let (slowest, slowest_query) =
                (status.slowest.max(last.slowest), status.slowest_query.max(last.slowest_query));
            last = Status { slowest, slowest_query, ..status };
        }
        Ok(last)
    }

    /// `None` once the thread has ended.
    fn next(&mut self, sink: &mut impl Sink) -> Result<Option<Status>, Error> {
        for parcel in &self.parcels {
            match parcel {
                Parcel::Events(mut batch) => {
                    batch.drain(..).try_for_each(|event| sink.event(event))?;
                    _ = self.spent.try_send(batch);
                }
                Parcel::Polled(status, devices) => {
                    sink.advance(status.elapsed.as_nanos() as u64)?;
                    self.shared.dropped_before.store(sink.dropped_before(), Ordering::Relaxed);
                    self.devices = devices;
                    return Ok(Some(status));
                }
            }
        }
        let Some(thread) = self.thread.take() else { return Ok(None) };
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| None)
    }
}
