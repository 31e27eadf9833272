//! How many of a trace's reads an LRU cache of each size would miss.

mod builder;
mod curve;
mod sample;
mod stack;

pub(super) use self::builder::Builder;
pub use self::curve::{Miss, MissCurve};
