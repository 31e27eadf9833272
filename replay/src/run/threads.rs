//! Starts a run's workers and reapers, and lets them go.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle, Thread};

use super::guard::Guard;
use super::job::Job;
use super::reaper::Reaper;
use super::shared::Run;
use super::station::Station;
use super::worker::Worker;
use crate::Error;
use crate::clock::{Monotonic, Spinning, monotonic_ns};
use crate::error::Doing;

/// Threads that do the replay's I/O have this name, and glibc's helpers inherit it.
pub const IO_THREAD: &str = "iotape-io";

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.unpark();
    }
}

enum Role {
    Worker(usize, mpsc::Receiver<Vec<Job>>),
    Reaper(usize),
    /// These two have their post first.
    Log(usize, usize),
    Burner(usize, usize),
    Lookout(usize),
}

impl Role {
    /// Prepares, waits for time zero, and does the work.
    fn play(self, run: &Run) -> Result<(), Error> {
        // The default slack would make every sleep 50 µs late.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
        let (bell, reaped) = match self {
            Self::Worker(index, _) => (
                &run.posts[index].bell,
                run.slots.iter().find(|slot| slot.plan.inline == Some(index)),
            ),
            Self::Reaper(index) => (&run.slots[index].reaper, run.slots.get(index)),
            Self::Log(post, _) | Self::Burner(post, _) | Self::Lookout(post) => {
                (&run.posts[post].bell, None)
            }
        };
        bell.waker.get_or_init(|| Waker::from(Arc::new(Unpark(thread::current()))));
        let adopted = reaped.map_or(Ok(()), |slot| slot.queue.adopt());
        run.state.ready_threads.fetch_add(1, Ordering::SeqCst);
        let clock =
            Monotonic { origin: *run.state.origin.wait(), skipped_ns: &run.state.skipped_ns };
        adopted.doing("take over a queue")?;
        thread::sleep(std::time::Duration::from_nanos(clock.origin.saturating_sub(monotonic_ns())));
        match self {
            Self::Worker(index, jobs) => {
                let mut worker = Worker::new(run, index, clock, jobs);
                while worker.step()? {}
            }
            Self::Log(post, lane) => Station::new(run, post, clock).sync_log(lane)?,
            Self::Burner(post, burner) => Station::new(run, post, clock).burn(burner)?,
            Self::Lookout(post) => Station::new(run, post, clock).look_out()?,
            Self::Reaper(index) => {
                let mut reaper = Reaper::new(run, index);
                while !run.is_over() {
                    reaper.serve(&clock)?;
                }
            }
        }
        Ok(())
    }
}

type Inbox = mpsc::Sender<Vec<Job>>;

/// A run's threads. Dropping this ends the run.
pub struct Threads {
    run: Arc<Guard>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    /// Also gives each worker's inbox. Nothing happens until the run's origin is set.
    pub fn start(run: &Arc<Guard>) -> Result<(Self, Vec<Inbox>), Error> {
        Spinning::prepare();
        let mut threads = Self { run: Arc::clone(run), handles: Vec::new() };
        let mut inboxes = Vec::new();
        for index in 0..run.workers {
            let (inbox, jobs) = mpsc::channel();
            inboxes.push(inbox);
            threads.spawn(Role::Worker(index, jobs))?;
        }
        let lanes = run.with_points(|points| points.lanes.len()).unwrap_or(0);
        for (station, post) in (run.workers..run.posts.len()).enumerate() {
            threads.spawn(match station.checked_sub(lanes) {
                _ if post + 1 == run.posts.len() => Role::Lookout(post),
                None => Role::Log(post, station),
                Some(burner) => Role::Burner(post, burner),
            })?;
        }
        for index in (0..run.slots.len()).filter(|&index| run.slots[index].plan.inline.is_none()) {
            threads.spawn(Role::Reaper(index))?;
        }
        Ok((threads, inboxes))
    }

    fn spawn(&mut self, role: Role) -> Result<(), Error> {
        let run = Arc::clone(&self.run);
        let body = move || {
            let played = catch_unwind(AssertUnwindSafe(|| role.play(&run)));
            if let Err(error) = played.unwrap_or(Err(Error::Panicked)) {
                run.fail(error);
                run.end();
            }
            // io_uring cancels the requests of a thread that exits.
            while !run.is_over() {
                thread::park();
            }
        };
        let builder = thread::Builder::new().name(IO_THREAD.into()).stack_size(256 << 10);
        self.handles.push(
            builder
                .spawn(body)
                .doing("start a replay thread (see ulimit -u, and the cgroup's pids.max)")?,
        );
        Ok(())
    }

    pub fn are_ready(&self) -> bool {
        self.run.state.ready_threads.load(Ordering::SeqCst) == self.handles.len()
            || self.run.is_over()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let is_drained = self.run.is_drained();
        self.run.end();
        self.run.state.origin.get_or_init(monotonic_ns);
        // Otherwise one may be stuck in the kernel, and is left there with its share of the run.
        if is_drained {
            for handle in self.handles.drain(..) {
                let _ = handle.join();
            }
        }
    }
}
