//! Findings and losses, as shading on the charts over time.

use iotape_traces::stats::{Analysis, FindingKind};

use crate::canvas::Canvas;
use crate::color::{ALARM, Color, MUTED, faded, rgb};
use crate::font::SMALL;
use crate::frame::Frame;
use crate::shapes::Area;

/// What it stands for, and its colour.
pub type Shade = (&'static str, Color);

const STALL: Shade = ("stall or blocked submit", faded(ALARM, 0.16));
const SLOWDOWN: Shade = ("slowdown", faded(rgb(0xf0c020), 0.2));
const STOLEN: Shade = ("stolen time", faded(rgb(0x8060c0), 0.16));
const LOST: Shade = ("events lost", faded(MUTED, 0.3));
pub const SHADES: [Shade; 4] = [SLOWDOWN, STALL, STOLEN, LOST];

/// Stretches of time to shade. Those of one shade do not overlap.
pub fn shaded(analysis: &Analysis) -> Vec<(f64, f64, Shade)> {
    let mut stretches: Vec<(f64, f64, Shade)> = Vec::new();
    for finding in &analysis.findings {
        let shade = match finding.kind {
            FindingKind::Slowdown => SLOWDOWN,
            FindingKind::StolenTime => STOLEN,
            FindingKind::Stall | FindingKind::BlockedSubmit => STALL,
            _ => continue,
        };
        let Some(length) = finding.duration_ns else { continue };
        let (from, to) = (finding.at_ns as f64, (finding.at_ns + length) as f64);
        match stretches.iter_mut().rfind(|earlier| earlier.2 == shade && earlier.1 >= from) {
            Some(earlier) => earlier.1 = earlier.1.max(to),
            None => stretches.push((from, to, shade)),
        }
    }
    let since_first = |time: u64| time.saturating_sub(analysis.origin_ns) as f64;
    let gaps = analysis.caveats.gaps.iter();
    stretches.extend(gaps.map(|gap| (since_first(gap.start_ns), since_first(gap.end_ns), LOST)));
    stretches
}

/// Names each finding above the place where it begins, as far as there is room.
pub fn label(canvas: &Canvas, frame: &Frame, analysis: &Analysis) {
    for finding in &analysis.findings {
        let label = match (&finding.slowdown, finding.kind) {
            (Some(slowdown), _) => format!("▼ {} {:.0}× slower", slowdown.op, slowdown.factor),
            (_, FindingKind::Stall) => "▼ stall".into(),
            (_, FindingKind::BlockedSubmit) => "▼ blocked submit".into(),
            (_, FindingKind::SlowRequest) => "▼ slow request".into(),
            (_, FindingKind::Errors) => "▼ errors".into(),
            (_, FindingKind::Unsteady) => "▼ fewest IOPS".into(),
            (_, FindingKind::UnseenIo) => "▼ unseen I/O".into(),
            _ => continue,
        };
        let x = frame.at((finding.at_ns as f64, 1.0)).0 - 4.0;
        let rows = [-14.0, 2.0, 16.0].map(|down| frame.area.y + down);
        let places = rows.map(|y| Area::new(x, y, SMALL.width(&label), 12.0));
        if let Some(place) = places.into_iter().find(|&place| canvas.has_room(place)) {
            canvas.text((x, place.y + 6.0), &label, SMALL.colored(ALARM));
        }
    }
}
