//! `aio-ring`: polls the context's mapped ring, with no system call.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::aio::{Context, IoEvent, Reaper};
use super::calls::poll_until;
use super::queue::Completion;

const MAGIC: u32 = 0xa10a_10a1;

/// The kernel's `struct aio_ring`. The events follow it.
#[repr(C)]
struct Header {
    id: u32,
    slots: u32,
    head: AtomicU32,
    tail: AtomicU32,
    magic: u32,
    compatible_features: u32,
    incompatible_features: u32,
    header_bytes: u32,
}

pub struct Ring;

fn header(context: &Context) -> &Header {
    // SAFETY: a context's id is the address of its ring, which stays mapped until the context is
    // dropped. The kernel changes only the atomic fields.
    unsafe { &*(context.id as *const Header) }
}

impl Reaper for Ring {
    const SPINS: bool = true;

    fn new(context: &Context) -> io::Result<Self> {
        match header(context) {
            Header { magic: MAGIC, incompatible_features: 0, header_bytes: 32, .. } => Ok(Self),
            _ => Err(io::Error::other("this kernel's AIO ring has an unknown layout")),
        }
    }

    fn reap(
        &self,
        context: &Context,
        minimum: u32,
        timeout: Duration,
        done: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let ring = header(context);
        let (head, mut ready) = (ring.head.load(Ordering::Relaxed), 0);
        poll_until(timeout, || {
            ready = (ring.tail.load(Ordering::Acquire) + ring.slots - head) % ring.slots;
            Ok(ready >= minimum)
        })?;
        let events = (context.id + size_of::<Header>()) as *const IoEvent;
        // SAFETY: the index is below `slots`, and the kernel leaves alone what lies between head
        // and tail.
        let event = |index: u32| unsafe { events.add((index % ring.slots) as usize).read() };
        done.extend((head..head + ready).map(|index| Completion::from(event(index))));
        ring.head.store((head + ready) % ring.slots, Ordering::Release);
        Ok(())
    }
}
