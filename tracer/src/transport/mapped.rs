//! Shares a BPF array with the probes.

use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use aya::Ebpf;
use aya::maps::Map;
use memmap2::{MmapOptions, MmapRaw};

use crate::error::Error;

/// A BPF array of `T`, mapped into this process.
pub struct Mapped<T> {
    memory: MmapRaw,
    pub length: usize,
    items: PhantomData<T>,
}

impl<T> Mapped<T> {
    pub fn new(ebpf: &Ebpf, name: &str, length: usize) -> Result<Self, Error> {
        let memory = match ebpf.map(name) {
            Some(Map::Array(array)) => MmapOptions::new()
                .len(length * size_of::<T>())
                .populate()
                .map_raw(&array.fd().as_fd()),
            _ => Err(std::io::ErrorKind::NotFound.into()),
        };
        Ok(Self {
            memory: memory.map_err(Error::while_trying_to("map the event buffers"))?,
            length,
            items: PhantomData,
        })
    }

    pub fn at(&self, index: usize) -> *mut T {
        assert!(index < self.length);
        self.memory.as_mut_ptr().cast::<T>().wrapping_add(index)
    }
}

/// Reads a counter, and leaves zero. Most are that already, and their cache lines stay shared.
pub fn take_count(counter: &AtomicU64) -> u64 {
    match counter.load(Ordering::Acquire) {
        0 => 0,
        _ => counter.swap(0, Ordering::AcqRel),
    }
}
