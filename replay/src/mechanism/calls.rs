//! Small pieces that several mechanisms use.

use std::io;
use std::time::Duration;

use crate::clock::{Spinning, monotonic_ns, nanoseconds, relax};
use crate::plan::usage::REAL_TIME_PRIORITY;

/// Calls `ready` until it says so or the time is up, and at least once.
pub fn poll_until(
    timeout: Duration,
    mut ready: impl FnMut() -> io::Result<bool>,
) -> io::Result<()> {
    if ready()? || timeout.is_zero() {
        return Ok(());
    }
    let (_spinning, deadline) = (Spinning::begin(), monotonic_ns() + nanoseconds(timeout));
    while !ready()? && monotonic_ns() < deadline {
        relax();
    }
    Ok(())
}

/// Calls `wait` with the time that is left, until `ready` says so or the time is up.
pub fn wait_until(
    timeout: Duration,
    mut ready: impl FnMut() -> io::Result<bool>,
    mut wait: impl FnMut(Duration) -> io::Result<()>,
) -> io::Result<()> {
    let deadline = monotonic_ns() + nanoseconds(timeout);
    while !ready()? {
        match deadline.saturating_sub(monotonic_ns()) {
            0 => break,
            left => wait(Duration::from_nanos(left))?,
        }
    }
    Ok(())
}

/// A system call's return value, with failure as a negated `errno`.
pub fn or_errno(value: i64) -> i64 {
    if value < 0 {
        -i64::from(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
    } else {
        value
    }
}

/// Whether this process may give requests a real-time I/O priority. The kernel is asked, as
/// capabilities in a container do not count.
pub fn allows_real_time() -> bool {
    const ONE_THREAD: i32 = 1;
    // SAFETY: the call takes no pointer, and changes only the thread that was started to make it.
    let ask = || unsafe { libc::syscall(libc::SYS_ioprio_set, ONE_THREAD, 0, i32::from(REAL_TIME_PRIORITY)) } == 0;
    std::thread::Builder::new().spawn(ask).is_ok_and(|thread| thread.join().unwrap_or(false))
}

/// The C library, whose POSIX AIO is part of what a replay measures.
pub fn libc_version() -> String {
    // SAFETY: glibc returns a pointer to a static string that ends in a zero.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    format!("glibc {}", version.to_string_lossy())
}
