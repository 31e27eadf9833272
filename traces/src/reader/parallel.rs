//! Reads a trace on several threads, with the results that one would give.
//!
//! A thread decodes a chunk and then carries it through the caller's [`Stage`]s, so its rows stay in
//! one CPU's cache. Each stage takes chunks in order, and different stages run at once.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::{Chunk, Reader, Rows};
use crate::{Error, Result};

/// Each holds a chunk, and no caller has work for more.
const MOST_THREADS: usize = 6;
/// A smaller share of a trace is not worth a thread.
const BYTES_A_THREAD: u64 = 128 << 10;

/// A panic stops the line and is raised again at the end, so nothing that it left behind is used.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Line {
    failure: Mutex<Option<Error>>,
    moved: Condvar,
}

impl Line {
    fn stop(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
        self.moved.notify_all();
    }
}

struct StopOnPanic<'a>(&'a Line);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.stop(Error::Stopped);
        }
    }
}

/// A place in the order of the chunks.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    number: u64,
    line: &'a Line,
}

impl Turn<'_> {
    /// For a stage that only some chunks go through, and that numbers those itself from 0.
    #[cfg(feature = "parquet")]
    pub fn numbered(self, number: u64) -> Self {
        Self { number, ..self }
    }
}

/// State that every turn must visit, once.
pub struct Stage<T> {
    next: AtomicU64,
    state: Mutex<T>,
}

impl<T> Stage<T> {
    pub fn new(state: T) -> Self {
        Self { next: AtomicU64::new(0), state: Mutex::new(state) }
    }

    /// Waits for the turns before this one. Fails if the reading has.
    pub fn visit(&self, turn: Turn, work: impl FnOnce(&mut T)) -> Result<()> {
        self.try_visit(turn, |state| {
            work(state);
            Ok(())
        })
    }

    /// The same for work that may fail, after which no other turn comes.
    pub fn try_visit<R>(&self, turn: Turn, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let Line { failure, moved } = turn.line;
        let must_wait = |failure: &mut Option<Error>| {
            failure.is_none() && self.next.load(Ordering::Relaxed) != turn.number
        };
        if moved.wait_while(lock(failure), must_wait).map_or(true, |failure| failure.is_some()) {
            return Err(Error::Stopped);
        }
        let result = work(&mut lock(&self.state))?;
        let _in_step = lock(failure);
        self.next.fetch_add(1, Ordering::Relaxed);
        moved.notify_all();
        Ok(result)
    }

    pub fn into_inner(self) -> T {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reader {
    /// Reads to the end. `first` is a stage that has the catalog, and what it leaves in a thread's
    /// `Own` is there for `rest`.
    pub(crate) fn in_parallel<Own: Default>(
        &mut self,
        first: impl FnMut(&Chunk, &mut Own) -> Result<()> + Send,
        rest: impl Fn(Turn, &Rows, &mut Own) -> Result<()> + Sync,
    ) -> Result<()> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let worthwhile = 1 + self.outline.source.length / BYTES_A_THREAD;
        self.on_threads(cores.min(MOST_THREADS).min(worthwhile as usize), first, rest)
    }

    pub(super) fn on_threads<Own: Default>(
        &mut self,
        threads: usize,
        first: impl FnMut(&Chunk, &mut Own) -> Result<()> + Send,
        rest: impl Fn(Turn, &Rows, &mut Own) -> Result<()> + Sync,
    ) -> Result<()> {
        let (outline, line) = (&*self.outline, &Line::default());
        let wants_causes = self.rows.events.wants_causes;
        let finder = Mutex::new((&mut self.finder, 0..));
        let admission = Stage::new((&mut self.admission, first, 0..));
        let carry_chunks = || -> Result<()> {
            let (mut rows, mut own) = (Rows::default(), Own::default());
            rows.events.wants_causes = wants_causes;
            loop {
                let (found, number) = {
                    let (finder, numbers) = &mut *lock(&finder);
                    let Some(found) = finder.next(outline).transpose() else { return Ok(()) };
                    (found, numbers.next().unwrap_or_default())
                };
                // An error waits for its turn, so that the first damage is the one that is named.
                let decoded =
                    found.and_then(|found| Ok((rows.decode(&outline.source, &found)?, found)));
                let admitted =
                    admission.try_visit(Turn { number, line }, |(admission, first, numbers)| {
                        let (decoded, found) = decoded?;
                        if !admission.admit(&outline.source, &found, decoded, &mut rows)? {
                            return Ok(None);
                        }
                        first(&rows.chunk(&admission.catalog), &mut own).map(|()| numbers.next())
                    })?;
                if let Some(number) = admitted {
                    rest(Turn { number, line }, &rows, &mut own)?;
                }
            }
        };
        let work = || {
            let _guard = StopOnPanic(line);
            carry_chunks().unwrap_or_else(|error| line.stop(error));
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // The others do the share of one that cannot be started.
                let _ = thread::Builder::new().name("iotape-read".into()).spawn_scoped(scope, work);
            }
            work();
        });
        drop(admission);
        self.admission.caveats.damaged_chunks += self.finder.take_damaged();
        lock(&line.failure).take().map_or(Ok(()), Err)
    }
}
