//! A disk's load over time, with the trace's own part inside it.

use iotape_traces::stats::{Analysis, DeviceStep, DeviceUse};
use iotape_traces::text;

use crate::axis::Axis;
use crate::color::{Color, INK, faded, rgb};
use crate::frame::Frame;
use crate::unit::Unit;

/// How many of a trace's disks are drawn.
pub const MOST_DISKS: usize = 2;

const OURS: Color = rgb(0x0072b2);
const WRITE_BACK: Color = rgb(0xe69f00);
const OTHERS: Color = rgb(0xcc79a7);
const EVERYONE: Color = rgb(0xc4c4c4);

#[derive(Clone, Copy)]
pub enum Measure {
    Bandwidth,
    Depth,
    Latency,
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::Bandwidth, Self::Depth, Self::Latency];

    /// The whole, and the parts of it that are known.
    fn of(self, step: &DeviceStep) -> Option<(f64, [f64; 3])> {
        match self {
            Self::Bandwidth => Some((step.bandwidth, step.bandwidth_parts)),
            Self::Depth => Some((step.depth, step.depth_parts)),
            Self::Latency => Some((step.latency_ns().filter(|&latency| latency > 0.0)?, [0.0; 3])),
        }
    }

    /// `None` if there is nothing to draw.
    pub fn axis<'a>(self, disks: impl Iterator<Item = &'a DeviceUse>) -> Option<Axis> {
        let found = disks.flat_map(|disk| &disk.steps).filter_map(|step| self.of(step));
        let values = Vec::from_iter(found.map(|(whole, parts)| whole.max(parts.iter().sum())));
        values.iter().any(|&value| value > 0.0).then(|| match self {
            Self::Bandwidth => Axis::linear(values, Unit::ByteRate),
            Self::Depth => Axis::linear(values, Unit::Count),
            Self::Latency => Axis::log(values, Unit::Time),
        })
    }

    pub fn title(self, disk: Option<&DeviceUse>) -> String {
        let name = disk
            .map_or("Device".into(), |disk| format!("Device {}", text::shortened(&disk.name, 40)));
        match self {
            Self::Bandwidth => format!("{name}: bandwidth"),
            Self::Depth => format!("{name}: requests in flight"),
            Self::Latency => format!("{name}: mean latency"),
        }
    }

    pub fn draw(self, frame: &mut Frame, disk: &DeviceUse) {
        let mut line = Vec::new();
        for step in &disk.steps {
            let (from, to) = (step.at_ns as f64, (step.at_ns + step.duration_ns) as f64);
            let found = self.of(step);
            line.extend([from, to].map(|time| Some((time, found?.0))));
            let Some((whole, parts)) = found.filter(|_| !matches!(self, Self::Latency)) else {
                continue;
            };
            if disk.shares.is_none() {
                frame.rectangle([(from, 0.0), (to, whole)], EVERYONE);
            }
            let mut sum = 0.0;
            for (part, color) in
                parts.into_iter().zip([OURS, WRITE_BACK, OTHERS]).filter(|part| part.0 > 0.0)
            {
                frame.rectangle([(from, sum), (to, sum + part)], color);
                sum += part;
            }
        }
        match self {
            Self::Latency => frame.curve(line, 1.5, INK),
            _ => frame.curve(line, 0.7, faded(INK, 0.6)),
        }
    }
}

/// What the colours of some traces' disks mean.
pub fn key<'a>(analyses: impl Iterator<Item = &'a Analysis>) -> Vec<(&'static str, Color)> {
    let disks =
        Vec::from_iter(analyses.flat_map(|analysis| analysis.devices.iter().take(MOST_DISKS)));
    let mut entries = Vec::new();
    if disks.iter().any(|disk| disk.shares.is_some()) {
        entries.extend([("ours", OURS), ("write-back", WRITE_BACK), ("others'", OTHERS)]);
    }
    if disks.iter().any(|disk| disk.shares.is_none()) {
        entries.extend(entries.is_empty().then_some(("our direct I/O and cache misses", OURS)));
        entries.push(("the rest of the device's load", EVERYONE));
    }
    entries
}
