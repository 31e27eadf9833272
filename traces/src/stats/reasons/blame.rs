//! Whether somebody else's use of the disk is what made an operation wait. `docs/reasons.md` has the rules.

use crate::stats::{Analysis, Class, DeviceStep, DeviceUse};
use crate::text::bytes;
use crate::{Op, Reason};

/// Less than this troubles no disk.
const LEAST_BYTES: u64 = 4 << 20;
/// It must have moved this many times as much as the application.
const DOMINANCE: u64 = 3;
/// Requests must have been this much slower while it was at work.
const SLOWER: f64 = 1.5;

/// Whether it takes another's writes to cause a reason, or any I/O will; `None` if neither does.
fn needs_writes(reason: Reason) -> Option<bool> {
    match reason {
        Reason::Journal | Reason::Flush | Reason::DirtyThrottling => Some(true),
        Reason::Device | Reason::WriteBack | Reason::QueueFull | Reason::Metadata => Some(false),
        _ => None,
    }
}

/// The mean latency while others were at work over that while they were not, unless they hardly rested.
fn contrast(analysis: &Analysis, disk: &DeviceUse, class: Class) -> Option<f64> {
    let foreign = |step: &DeviceStep| (step.bandwidth - step.bandwidth_parts[0]).max(0.0);
    let peak = disk.steps.iter().map(foreign).fold(0.0, f64::max);
    let timeline = &analysis.timeline;
    let mut sums = [(0.0, 0.0, 0_usize); 2];
    for (index, slice) in timeline.slices.iter().enumerate() {
        let at_ns = (timeline.start_ns + index as u64 * timeline.slice_ns)
            .saturating_sub(analysis.origin_ns);
        let after = disk.steps.partition_point(|step| step.at_ns <= at_ns);
        let band = &slice.latency[class as usize];
        if let Some((figures, near)) = band
            .percentiles
            .zip(disk.steps.get(after.saturating_sub(2)..(after + 1).min(disk.steps.len())))
        {
            // Its bytes are counted only once they are on the disk.
            let (time_ns, count, slices) =
                &mut sums[usize::from(near.iter().any(|step| foreign(step) > peak / 10.0))];
            *time_ns += figures.mean as f64 * band.count() as f64;
            *count += band.count() as f64;
            *slices += 1;
        }
    }
    let [quiet, busy] = sums;
    (quiet.2 * 10 >= quiet.2 + busy.2 && quiet.2 > 0)
        .then(|| (busy.0 / busy.1) / (quiet.0 / quiet.1))
}

/// Whether an operation's times look like those of one that is held up.
fn has_suffered(analysis: &Analysis, disk: &DeviceUse, op: Op) -> bool {
    if let Some(ratio) = Class::timing(op).and_then(|class| contrast(analysis, disk, class)) {
        return ratio >= SLOWER;
    }
    // Beside one that never rests, a few still get through quickly. Or else the disk itself is congested.
    let latency =
        analysis.by_op.iter().find(|own| own.0 == op).and_then(|own| own.1.latency.as_ref());
    let spread = latency
        .and_then(|own| Some(own.quantile(0.99)? as f64 / own.quantile(0.01)?.max(1) as f64));
    let in_flight = disk.all.time_ns as f64 / analysis.duration_ns.max(1) as f64;
    let own_in_flight = analysis.mean_depth.unwrap_or(0.0);
    spread.is_some_and(|spread| spread >= 2.0) && in_flight >= SLOWER * own_in_flight
}

pub fn disk_of(analysis: &Analysis, op: Op) -> Option<&DeviceUse> {
    analysis.devices.iter().find(|disk| disk.serves.contains(&op))
}

/// A clause on who else used the disk, if they are to blame for a reason.
pub fn neighbour(analysis: &Analysis, op: Op, reason: Reason) -> Option<String> {
    let needs_writes = needs_writes(reason)?;
    let disk = disk_of(analysis, op)?;
    let size =
        |read: u64, written: u64| written.saturating_add(if needs_writes { 0 } else { read });
    let own = analysis.amplification.own_bytes();
    let is_heavy = |moved: u64, own: u64| moved >= LEAST_BYTES.max(own.saturating_mul(DOMINANCE));
    let clause = match &analysis.neighbours {
        Some(neighbours) => {
            let busiest =
                neighbours.iter().max_by_key(|own| size(own.bytes_read, own.bytes_written))?;
            // Pages that it dirtied and that never reached the disk held up only other writers.
            let reached = size(disk.all.bytes_read, disk.all.bytes_written);
            let moved = size(busiest.bytes_read, busiest.bytes_written);
            let harmful = if reason == Reason::DirtyThrottling {
                moved
            } else {
                moved.min(reached.saturating_sub(size(own[0], own[1])))
            };
            let deed = match needs_writes || busiest.bytes_written >= busiest.bytes_read {
                true => format!("wrote {} to", bytes(busiest.bytes_written)),
                false => format!("read {} from", bytes(busiest.bytes_read)),
            };
            is_heavy(harmful, size(own[0], own[1]))
                .then(|| format!("while {} {deed} the same disk", busiest.label()))?
        }
        None => {
            // Those are of all the disks.
            let [read, written] = analysis.amplification.strangers?;
            let read = read.min(disk.all.bytes_read.saturating_sub(own[0]));
            let written = written.min(disk.all.bytes_written.saturating_sub(own[1]));
            let deed = match needs_writes || written >= read {
                true => format!("wrote about {} to", bytes(written)),
                false => format!("read about {} from", bytes(read)),
            };
            is_heavy(size(read, written), size(own[0], own[1]))
                .then(|| format!("while something else {deed} the same disk"))?
        }
    };
    has_suffered(analysis, disk, op).then_some(clause)
}
