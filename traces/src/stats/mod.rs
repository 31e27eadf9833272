//! Everything that one pass over a trace can say: totals, percentiles, a timeline and findings.

mod analysis;
mod batches;
mod by_file;
mod devices;
mod distribution;
mod episodes;
mod findings;
mod in_flight;
mod json;
mod layers;
mod prediction;
mod read_ahead;
mod single_pass;
mod timeline;
mod totals;

pub use analysis::{Analysis, LatencyEnd, Phases};
pub use devices::{DeviceStep, DeviceUse};
pub use distribution::{Distribution, Percentiles};
pub use findings::{Finding, FindingKind};
pub use layers::{Layers, Place, TimeSpent};
pub use prediction::{Prediction, Survey};
pub use single_pass::Options;
pub use timeline::{Band, Slice, Timeline};
pub use totals::{Class, Totals};
