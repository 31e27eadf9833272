//! Finds a disk whose throughput sits flat while its queue grows.

use super::{DeviceStep, DeviceUse, Finding, FindingKind};
use crate::Header;
use crate::text::{self, bytes, duration, number, rate};

/// A throttle lets requests through in bursts, which a window of this length evens out.
const WINDOW_NS: u64 = 500_000_000;
const LEAST_WINDOWS: usize = 4;
/// A hiccup deepens the queue of a paced application too, but not for so many.
const LEAST_GROWN: usize = 3;
const FLAT: f64 = 0.06;
const LEAST_DEPTH: f64 = 4.0;
/// With throughput flat, its queue must grow this many times; or its requests take this many times as long as they can.
const GROWTH: f64 = 1.8;
const SLOWING: f64 = 5.0;

fn windows(steps: &[DeviceStep]) -> Vec<DeviceStep> {
    let width =
        WINDOW_NS.div_ceil(steps.first().map_or(1, |step| step.duration_ns.max(1))) as usize;
    let joined = |steps: &[DeviceStep]| {
        let mean =
            |of: fn(&DeviceStep) -> f64| steps.iter().map(of).sum::<f64>() / steps.len() as f64;
        DeviceStep {
            duration_ns: steps.iter().map(|step| step.duration_ns).sum(),
            iops: mean(|step| step.iops),
            bandwidth: mean(|step| step.bandwidth),
            depth: mean(|step| step.depth),
            ..steps[0]
        }
    };
    steps.chunks_exact(width).map(joined).collect()
}

/// The level, and the windows that sit at it, if the deepest do and the queue has grown.
fn plateau(
    disk: &DeviceUse,
    windows: &[DeviceStep],
    of: fn(&DeviceStep) -> f64,
) -> Option<(f64, Vec<DeviceStep>)> {
    let deepest = windows.iter().max_by(|a, b| a.depth.total_cmp(&b.depth))?;
    let mut deep =
        Vec::from_iter(windows.iter().filter(|own| own.depth >= 0.8 * deepest.depth).map(of));
    deep.sort_by(f64::total_cmp);
    let level = *deep.get(deep.len() / 2)?;
    let is_level = |value: f64| (value / level - 1.0).abs() <= FLAT;
    // With less than one in flight, it is the application that sets the rate.
    let is_held = |own: &&DeviceStep| is_level(of(own)) && own.depth >= 0.9;
    let flat = Vec::from_iter(windows.iter().filter(is_held).copied());
    let level_and_deep = deep.iter().filter(|&&value| is_level(value)).count();
    let shallowest = flat.iter().map(|own| own.depth).fold(f64::INFINITY, f64::min);
    let quickest_ns = disk
        .steps
        .iter()
        .filter(|step| step.iops >= level.min(deepest.iops) / 2.0)
        .filter_map(DeviceStep::latency_ns);
    let quickest_ns = quickest_ns.filter(|&time| time > 0.0).fold(f64::INFINITY, f64::min);
    let has_grown = |own: &&DeviceStep| {
        let has_slowed = own.latency_ns().is_some_and(|time| time >= SLOWING * quickest_ns);
        own.depth >= LEAST_DEPTH && (own.depth >= GROWTH * shallowest || has_slowed)
    };
    let is_flat = flat.len() >= LEAST_WINDOWS && 3 * level_and_deep >= 2 * deep.len();
    (is_flat && flat.iter().filter(has_grown).count() >= LEAST_GROWN).then_some((level, flat))
}

pub(super) fn find(disk: &DeviceUse, header: &Header, origin_ns: u64) -> Option<Finding> {
    let windows = windows(&disk.steps);
    let by_iops = plateau(disk, &windows, |own| own.iops);
    let by_bytes = plateau(disk, &windows, |own| own.bandwidth);
    let iops = by_iops.as_ref().map(|own| format!("{} IOPS", rate(own.0)));
    let bandwidth = by_bytes.as_ref().map(|own| format!("{}/s", bytes(own.0 as u64)));
    // With requests of one size, either may be the cap.
    let level = Vec::from_iter(iops.into_iter().chain(bandwidth)).join(" or ");
    let (_, flat) = by_iops.or(by_bytes)?;
    let length_ns = flat.iter().map(|own| own.duration_ns).sum();
    let deepest = flat.iter().map(|own| own.depth).fold(0.0, f64::max);
    let at_ns = flat[0].at_ns;
    Some(Finding {
        kind: FindingKind::Capped,
        at_ns,
        duration_ns: Some(length_ns),
        requests: flat.iter().map(|own| own.iops * own.duration_ns as f64 / 1e9).sum::<f64>()
            as u64,
        text: format!(
            "{} is capped at {level}: it sat there for {} from {}, while its queue grew to {}",
            text::shortened(&disk.name, 40),
            duration(length_ns),
            duration(at_ns),
            number(deepest)
        ),
        unix_ns: header.unix_ns_at(origin_ns + at_ns),
        slowdown: None,
    })
}

#[test]
fn a_hiccup_under_a_paced_load_is_no_ceiling() {
    let is_capped = |depths: &[f64]| {
        let step = |&depth: &f64| DeviceStep {
            duration_ns: WINDOW_NS,
            iops: 5000.0,
            depth,
            ..DeviceStep::default()
        };
        let disk = DeviceUse { steps: depths.iter().map(step).collect(), ..DeviceUse::default() };
        find(&disk, &Header::default(), 0).is_some()
    };
    assert!(is_capped(&[2.0, 2.0, 8.0, 16.0, 32.0]));
    assert!(
        !is_capped(&[0.5, 0.5, 0.5, 6.0, 0.5, 0.5]) && !is_capped(&[5.0, 5.0, 20.0, 20.0, 5.0])
    );
}
