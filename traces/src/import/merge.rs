//! Merges the inputs by time. They are parsed on a thread of their own, beside whatever takes their items.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::mpsc;

use super::names::Names;
use super::order::Ordered;
use super::parser::Item;
use crate::{Error, Event, Result, Sink};

/// Items held back to be put in order, over all the inputs.
const WINDOW: usize = 1 << 16;
/// A batch fits a second-level cache.
const BATCH_ITEMS: usize = 1024;
/// Names can be long, and are held to their limits only once they are taken.
const BATCH_NAMES: usize = 64;
const MOST_BATCHES: usize = 8;

#[derive(Default)]
pub struct Batch {
    /// What has been named since the last batch.
    pub defined: Vec<Event>,
    pub items: Vec<Item>,
}

pub struct Merge {
    pub sources: Vec<Ordered>,
    pub names: Names,
    /// The time of each source's next item, and its index.
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Merge {
    /// Reads ahead in each source. Names go to `sink` as they appear, so that their limits hold from the start.
    pub fn start(mut sources: Vec<Ordered>, sink: &mut impl Sink) -> Result<Self> {
        let window = (WINDOW / sources.len()).max(64);
        let (mut names, mut fronts) = (Names::default(), BinaryHeap::new());
        for (index, source) in sources.iter_mut().enumerate() {
            source.window = window;
            while source.read_ahead(&mut names)? {
                for name in names.defined.drain(..) {
                    sink.event(name)?;
                }
            }
            fronts.extend(source.next_time().map(|time| Reverse((time, index))));
        }
        Ok(Self { sources, names, fronts })
    }

    pub fn first_time(&self) -> Option<u64> {
        self.fronts.peek().map(|first| first.0.0)
    }

    /// `post` takes each batch, and gives an empty one back.
    fn parse(&mut self, mut post: impl FnMut(Batch) -> Result<Batch>) -> Result<()> {
        let mut batch = Batch::default();
        while let Some(mut front) = self.fronts.peek_mut() {
            let source = &mut self.sources[front.0.1];
            batch.items.extend(source.take());
            loop {
                if batch.items.len() >= BATCH_ITEMS || self.names.defined.len() >= BATCH_NAMES {
                    batch.defined.append(&mut self.names.defined);
                    batch = post(batch)?;
                }
                if !source.read_ahead(&mut self.names)? {
                    break;
                }
            }
            match source.next_time() {
                Some(time) => front.0.0 = time,
                None => drop(PeekMut::pop(front)),
            }
        }
        batch.defined.append(&mut self.names.defined);
        post(batch).map(drop)
    }

    /// Gives `take` every item, a batch at a time. If that fails the parser is not waited for, as it may be reading a quiet pipe.
    pub fn run(mut self, mut take: impl FnMut(&mut Batch) -> Result<()>) -> Result<Self> {
        let (spend, spent) = mpsc::channel();
        let (send, filled) = mpsc::sync_channel(MOST_BATCHES);
        let post = move |batch| {
            send.send(batch).map_err(|_| Error::Stopped)?;
            Ok(spent.try_recv().unwrap_or_default())
        };
        let parser = std::thread::Builder::new().name("iotape-parse".into());
        let parser = parser.spawn(move || self.parse(post).map(|()| self))?;
        for mut batch in filled {
            take(&mut batch)?;
            batch.defined.clear();
            batch.items.clear();
            _ = spend.send(batch);
        }
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
