//! `posix-signal` and `posix-thread`: glibc announces each completion, and may fail to.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use rustix::thread::futex;

use super::calls::{or_errno, wait_until};
use super::posix::{Blocks, Notice, Posix};
use super::queue::Completion;
use crate::clock::{monotonic_ns, timespec};
use crate::options::MOST_DEPTH;

/// How often to look for completions whose notification never came.
const RESCUE_EVERY_NS: u64 = 50_000_000;

fn signal() -> i32 {
    libc::SIGRTMIN() + 7
}

/// Where a handler or a callback says which request is over.
struct Doorbell {
    taken: AtomicBool,
    rings: AtomicU32,
    tokens: [AtomicU64; MOST_DEPTH as usize / 64],
}

/// Static, because a notification may arrive after its queue is gone.
static DOORBELLS: [Doorbell; 256] = [const {
    Doorbell {
        taken: AtomicBool::new(false),
        rings: AtomicU32::new(0),
        tokens: [const { AtomicU64::new(0) }; _],
    }
}; _];

/// Uses only atomics and one raw system call, so a signal handler may call it.
extern "C" fn ring(value: libc::sigval) {
    let value = value.sival_ptr as usize;
    let (doorbell, token) =
        (&DOORBELLS[(value >> 16) % DOORBELLS.len()], value % MOST_DEPTH as usize);
    doorbell.tokens[token / 64].fetch_or(1 << (token % 64), Ordering::Release);
    doorbell.rings.fetch_add(1, Ordering::Release);
    let _ = futex::wake(&doorbell.rings, futex::Flags::PRIVATE, 1);
}

extern "C" fn on_signal(_: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and any bits in its value are harmless here.
    ring(unsafe { (*info).si_value() });
}

pub struct Notified {
    doorbell: usize,
    by_signal: bool,
    rescued: AtomicU64,
    rescue_at: AtomicU64,
    /// Tokens that were over and unannounced at the last search.
    suspects: parking_lot::Mutex<Vec<u32>>,
}

pub fn by_signal(depth: u32) -> io::Result<Posix<Notified>> {
    // SAFETY: zero is valid for every field, and the handler is safe to run at any moment.
    let installed = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal(), &raw const action, std::ptr::null_mut())
    };
    if installed < 0 { Err(io::Error::last_os_error()) } else { open(depth, true) }
}

pub fn by_thread(depth: u32) -> io::Result<Posix<Notified>> {
    open(depth, false)
}

fn open(depth: u32, by_signal: bool) -> io::Result<Posix<Notified>> {
    let free = DOORBELLS.iter().position(|doorbell| !doorbell.taken.swap(true, Ordering::Acquire));
    let doorbell = free.ok_or_else(|| io::Error::other("more than 256 POSIX AIO queues"))?;
    let (rescued, rescue_at, suspects) = Default::default();
    Ok(Posix::new(depth, Notified { doorbell, by_signal, rescued, rescue_at, suspects }))
}

impl Drop for Notified {
    fn drop(&mut self) {
        DOORBELLS[self.doorbell].taken.store(false, Ordering::Release);
    }
}

impl Notified {
    fn collect(&self, blocks: &Blocks, done: &mut Vec<Completion>) {
        let announced = |token: u32| {
            let (word, bit) =
                (&DOORBELLS[self.doorbell].tokens[token as usize / 64], 1 << (token % 64));
            word.load(Ordering::Acquire) & bit != 0 && word.fetch_and(!bit, Ordering::AcqRel) != 0
        };
        let (start, mut suspects) = (done.len(), self.suspects.lock());
        blocks.collect(announced, done);
        suspects.retain(|token| !done[start..].iter().any(|completion| completion.token == *token));

        let now = monotonic_ns();
        if now >= self.rescue_at.load(Ordering::Relaxed) {
            // Only what has been over since the last search: its notification is not merely on its way.
            let before = done.len();
            blocks.collect(|token| suspects.contains(&token), done);
            self.rescued.fetch_add((done.len() - before) as u64, Ordering::Relaxed);
            let is_over = |token: &u32| {
                // SAFETY: every listed block was submitted and has not been returned.
                let error = unsafe { libc::aio_error(blocks.get(*token)) };
                // A signal that could not be sent leaves this mark. Any other is only late.
                if self.by_signal { error == libc::EAGAIN } else { error != libc::EINPROGRESS }
            };
            *suspects = blocks.in_flight.lock().iter().copied().filter(is_over).collect();
            self.rescue_at.store(now + RESCUE_EVERY_NS, Ordering::Relaxed);
        }
        if self.by_signal {
            let overwritten =
                done[start..].iter_mut().filter(|done| done.result == -i64::from(libc::EAGAIN));
            overwritten.for_each(|completion| completion.result = repeat(blocks, completion.token));
        }
    }
}

/// When the signal queue is full, glibc overwrites the request's result with `EAGAIN`. Only
/// doing it again can tell what that was.
fn repeat(blocks: &Blocks, token: u32) -> i64 {
    // SAFETY: the request is over, and its block, buffer and file stay valid until the reaper
    // that is running now gives its token back.
    or_errno(unsafe {
        let block = &*blocks.get(token);
        let (fd, buffer, bytes, offset) =
            (block.aio_fildes, block.aio_buf, block.aio_nbytes, block.aio_offset);
        match block.aio_lio_opcode {
            libc::LIO_READ => libc::pread(fd, buffer, bytes, offset) as i64,
            libc::LIO_WRITE => libc::pwrite(fd, buffer, bytes, offset) as i64,
            _ => libc::fsync(fd).into(),
        }
    })
}

impl Notice for Notified {
    fn request(&self, token: u32, event: &mut libc::sigevent) {
        /// glibc's `sigevent` as `SIGEV_THREAD` uses it. The libc crate hides the last two fields.
        #[repr(C)]
        struct Event {
            value: usize,
            signal: i32,
            notify: i32,
            function: extern "C" fn(libc::sigval),
            attributes: usize,
        }
        let notify = if self.by_signal { libc::SIGEV_SIGNAL } else { libc::SIGEV_THREAD };
        let value = self.doorbell << 16 | token as usize;
        // SAFETY: `Event` is laid out as the first 32 of a `sigevent`'s 64 bytes.
        unsafe {
            std::ptr::from_mut(event).cast::<Event>().write(Event {
                value,
                signal: signal(),
                notify,
                function: ring,
                attributes: 0,
            })
        };
    }

    fn reap(
        &self,
        blocks: &Blocks,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let (rings, seen) = (&DOORBELLS[self.doorbell].rings, std::cell::Cell::new(0));
        let wanted = done.len() + minimum as usize;
        let ready = || {
            seen.set(rings.load(Ordering::Acquire));
            self.collect(blocks, done);
            Ok(done.len() >= wanted)
        };
        wait_until(timeout, ready, |left| {
            let left = timespec(left.min(Duration::from_nanos(RESCUE_EVERY_NS)));
            // A ring, a signal and a timeout all mean the same: look again.
            let _ = futex::wait(rings, futex::Flags::PRIVATE, seen.get(), Some(&left));
            Ok(())
        })
    }

    fn rescued(&self) -> u64 {
        self.rescued.load(Ordering::Relaxed)
    }
}

/// Keeps the completion signal off a thread whose CPU time is not counted as the replay's.
pub struct SignalShield(libc::sigset_t);

impl SignalShield {
    pub fn raise() -> Self {
        // SAFETY: both sets are locals, and zero is the empty set.
        unsafe {
            let (mut set, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigaddset(&raw mut set, signal());
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, &raw mut before);
            Self(before)
        }
    }
}

impl Drop for SignalShield {
    fn drop(&mut self) {
        // SAFETY: this restores the mask that `raise` saved.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, std::ptr::null_mut())
        };
    }
}
