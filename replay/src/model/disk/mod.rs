//! What a disk is taken to be, and the three ways to say so: a file, a preset and settings.

mod file;
mod keys;
mod presets;
mod spec;
mod volume;

pub use self::presets::Offer;
pub use self::spec::{Cap, DiskModel, Latency};
pub use self::volume::Volume;
