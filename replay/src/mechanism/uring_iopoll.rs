//! `uring-iopoll`: has the kernel poll the device, which then raises no interrupts.

use std::io;
use std::time::Duration;

use io_uring::IoUring;

use super::calls::poll_until;
use super::uring::{Ring, Uring, Waiter};

pub struct PollDevice;

pub fn open(depth: u32) -> io::Result<Uring<PollDevice>> {
    Ok(Uring(Ring::new(IoUring::builder().setup_iopoll(), depth)?.with_timed_waits()?, PollDevice))
}

impl Waiter for PollDevice {
    const SPINS: bool = true;

    fn wait(&self, ring: &Ring, minimum: u32, timeout: Duration) -> io::Result<bool> {
        // The kernel's own loop ignores timeouts, and does not poll while a completion is waiting
        // unless it is asked for more. So the minimum goes to the kernel only once one has come.
        poll_until(timeout, || {
            let wanted = if ring.ready() > 0 && !timeout.is_zero() { ring.ready() + 1 } else { 0 };
            if ring.ready() < minimum {
                ring.get_events(wanted, Duration::ZERO)?;
            }
            Ok(ring.ready() >= minimum)
        })?;
        Ok(true)
    }
}
