//! Draws traces and comparisons, as PNG or SVG. The font is embedded, and the system's are used only
//! for scripts that it lacks.
//!
//! ```
//! use iotape_traces::{Trace, stats::Analysis, synth::Workload};
//!
//! let trace = Trace::from_bytes(Workload::default().write(Vec::new())?)?;
//! let page = iotape_plot::report(&[("my workload", &Analysis::of(&trace)?)]);
//! assert!(page.png()?.starts_with(b"\x89PNG"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod axis;
mod breakdown;
mod canvas;
mod color;
mod comparison;
mod font;
mod frame;
mod other_scripts;
mod page;
mod png;
mod report;
mod scatter;
mod shapes;
mod sheet;
mod spread;
#[cfg(test)]
mod tests;
mod unit;

pub use comparison::comparison;
pub use page::Page;
pub use report::{Chart, chart, report, summary};
pub use sheet::{Panel, Series, Sheet};
pub use spread::Spread;
pub use unit::Unit;
