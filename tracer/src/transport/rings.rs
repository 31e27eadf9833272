//! Reads the per-CPU event rings of `bpf/ring.h`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use aya::Ebpf;

use super::mapped::{Mapped, take_count};
use super::wire::{Cursor, RawEvent};
use crate::error::Error;

pub struct Rings {
    events: Mapped<RawEvent>,
    cursors: Mapped<Cursor>,
    shift: u32,
}

/// The right to read one of them.
pub struct Ring {
    rings: Arc<Rings>,
    cpu: usize,
}

/// What one CPU's ring had to report, besides its events.
pub struct Drained {
    pub events: u64,
    /// A probe is part-way through an event, so later ones could not be read yet.
    pub blocked: bool,
    pub lost: u64,
    pub first_lost_time: Option<u64>,
    /// How much of the ring was in use.
    pub fill: f64,
}

impl Rings {
    pub fn map(ebpf: &Ebpf, cpus: usize, shift: u32) -> Result<(Arc<Self>, Vec<Ring>), Error> {
        let events = Mapped::new(ebpf, "events", cpus << shift)?;
        let rings = Arc::new(Self { events, cursors: Mapped::new(ebpf, "cursors", cpus)?, shift });
        let each = (0..cpus).map(|cpu| Ring { rings: Arc::clone(&rings), cpu }).collect();
        Ok((rings, each))
    }

    fn cpus(&self) -> usize {
        self.cursors.length
    }

    /// How many events one CPU's ring holds.
    fn capacity(&self) -> usize {
        1 << self.shift
    }

    fn cursor(&self, cpu: usize) -> &Cursor {
        // SAFETY: the pointer is inside the mapping, which lives as long as `self`, and every
        // field that the probes write is atomic.
        unsafe { &*self.cursors.at(cpu) }
    }

    /// Has the probes trace the calling thread, before the recording begins.
    pub fn trace_this_thread(&self) {
        let tid = rustix::thread::gettid().as_raw_nonzero().get();
        self.cursor(0).calibrator.store(tid as u64, Ordering::Release);
    }

    /// Its id is its folder's inode number.
    pub fn aim_at_cgroup(&self, id: u64) {
        self.cursor(0).cgroup.store(id, Ordering::Relaxed);
    }

    /// The first era begins the recording. In each, the probes describe every file that is used.
    pub fn next_era(&self) {
        self.cursor(0).era.fetch_add(1, Ordering::AcqRel);
    }

    /// The bytes that the kernel has counted the traced threads to read, and to write.
    pub fn counted(&self) -> [u64; 2] {
        let sum = |count: fn(&Cursor) -> &AtomicU64| {
            (0..self.cpus()).map(|cpu| count(self.cursor(cpu)).load(Ordering::Relaxed)).sum()
        };
        [sum(|cursor| &cursor.counted_read), sum(|cursor| &cursor.counted_written)]
    }

    /// For each CPU, a count that rises as it goes offline or comes online.
    pub fn hotplug_steps(&self) -> impl Iterator<Item = u64> {
        (0..self.cpus()).map(|cpu| self.cursor(cpu).hotplug_steps.load(Ordering::Relaxed))
    }

    /// How many io_uring requests with this opcode were not file I/O, so far.
    pub fn other_opcode_count(&self, opcode: usize) -> u64 {
        let count = |cpu| self.cursor(cpu).other_opcodes[opcode].load(Ordering::Relaxed);
        (0..self.cpus()).map(count).sum()
    }
}

impl Ring {
    pub fn cpu(&self) -> usize {
        self.cpu
    }

    pub fn capacity(&self) -> usize {
        self.rings.capacity()
    }

    pub fn has_news(&self) -> bool {
        let Cursor { head, tail, lost, .. } = self.rings.cursor(self.cpu);
        let [head, tail, lost] = [head, tail, lost].map(|count| count.load(Ordering::Relaxed));
        head != tail || lost > 0
    }

    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(&RawEvent)) -> Drained {
        let Self { ref rings, cpu } = *self;
        let cursor = rings.cursor(cpu);
        let head = cursor.head.load(Ordering::Acquire);
        let first = cursor.tail.load(Ordering::Relaxed);
        let mut tail = first;
        let (shift, mask) = (rings.shift, rings.capacity() - 1);
        let slots = rings.events.at((cpu << shift) + mask).wrapping_sub(mask);
        while tail < head {
            let slot = slots.wrapping_add(tail as usize & mask);
            // SAFETY: the slot is inside the mapping, and a probe writes this byte in one store.
            let lap = unsafe { AtomicU8::from_ptr(&raw mut (*slot).lap) };
            if lap.load(Ordering::Acquire) != ((tail >> shift) + 1) as u8 {
                break;
            }
            // SAFETY: the lap shows that the probe has finished with the slot, and none reuses it
            // until the tail is stored below.
            take(unsafe { &*slot });
            tail += 1;
        }
        cursor.tail.store(tail, Ordering::Release);
        let lost = take_count(&cursor.lost);
        let first_lost_time =
            (lost > 0).then(|| take_count(&cursor.first_lost_time)).filter(|&time| time > 0);
        let fill = (head - first) as f64 / rings.capacity() as f64;
        Drained { events: tail - first, blocked: tail < head, lost, first_lost_time, fill }
    }

    /// Empties it, and says how many events it was sent.
    pub fn discard(&mut self) -> u64 {
        let drained = self.drain(|_| {});
        take_count(&self.rings.cursor(self.cpu).counted_read);
        take_count(&self.rings.cursor(self.cpu).counted_written);
        drained.events + drained.lost
    }
}
