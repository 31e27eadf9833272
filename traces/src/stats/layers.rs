//! Where the time of some requests went.

use super::{Distribution, float};
use crate::{Flags, Request};

/// The times of the requests that are known to have reached a device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layers {
    /// Above the block layer.
    pub file_system: Distribution,
    /// Waiting in it.
    pub queue: Distribution,
    /// From issue to completion.
    pub device: Distribution,
}

impl Layers {
    pub(super) fn add(&mut self, request: &Request) {
        let Some(block) = request.block else { return };
        self.queue.record(block.queue_ns());
        self.device.record(block.device_ns());
        if let Some(time) = request.file_system_ns() {
            self.file_system.record(time);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.file_system.merge(&other.file_system);
        self.queue.merge(&other.queue);
        self.device.merge(&other.device);
    }
}

/// A part of a request's latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
#[non_exhaustive]
pub enum Place {
    /// Inside an asynchronous submit call, where the layers are not known.
    SubmitCall,
    /// A synchronous call that the page cache served.
    PageCache,
    /// Above the block layer.
    FileSystem,
    /// Waiting in it.
    Queue,
    /// From issue to completion.
    Device,
    /// In the kernel and perhaps the device, where the layers are not known.
    Kernel,
    /// Finished, and waiting to be reaped.
    AwaitingReap,
    /// In the kernel or waiting to be reaped: `complete` was not observed.
    KernelOrReap,
}

impl Place {
    /// Each, in the order that a request meets them.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

/// The sum of some latencies, by [`Place`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimeSpent([f64; Place::ALL.len()]);

impl TimeSpent {
    /// Nanoseconds in one place.
    pub fn at(&self, place: Place) -> f64 {
        self.0[place as usize]
    }

    /// Nanoseconds in all.
    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    /// Adds other requests' time.
    pub fn merge(&mut self, other: &Self) {
        self.0 = std::array::from_fn(|place| self.0[place] + other.0[place]);
    }

    /// Takes a request whose latency ends at `end`.
    #[inline]
    pub(super) fn add(&mut self, request: &Request, end: u64) {
        let mut spend = |place: Place, time: u64| self.0[place as usize] += float(time);
        let is_synchronous = request.api.is_synchronous();
        let finished =
            if is_synchronous { Some(end) } else { request.complete.map(|time| time.min(end)) };
        let in_kernel = finished.unwrap_or(end) - request.submit;
        spend(Place::AwaitingReap, end - finished.unwrap_or(end));
        let (rest, told) = match request.block {
            Some(block) => {
                let device = block.device_ns().min(in_kernel);
                let queue = block.queue_ns().min(in_kernel - device);
                spend(Place::Device, device);
                spend(Place::Queue, queue);
                (Place::FileSystem, device + queue)
            }
            None if is_synchronous && request.flags.contains(Flags::CACHE_HIT) => {
                (Place::PageCache, 0)
            }
            None if is_synchronous => (Place::Kernel, 0),
            None => {
                let submitting =
                    request.accept.map_or(0, |accept| accept - request.submit).min(in_kernel);
                spend(Place::SubmitCall, submitting);
                (Place::Kernel, submitting)
            }
        };
        spend(if finished.is_some() { rest } else { Place::KernelOrReap }, in_kernel - told);
    }
}
