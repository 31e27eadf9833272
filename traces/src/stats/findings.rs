//! Names what went wrong. `docs/reports.md` lists the rules.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Analysis, Class, Timeline};
use crate::{Api, Flags, Request, text};

/// Shorter hiccups are ordinary on a busy machine.
pub(super) const NOTABLE_NS: u64 = 100_000_000;
const MOST_OF_A_KIND: usize = 5;

/// A kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Requests were in flight and none completed.
    Stall,
    /// An asynchronous submit call blocked.
    BlockedSubmit,
    /// One request took far longer than the rest, which went on meanwhile.
    SlowRequest,
    /// Completions waited long to be reaped.
    LateReaping,
    /// io_uring handed reads or writes to its worker threads.
    IoWq,
    /// Throughput swung widely while there was always work to do.
    Unsteady,
    /// Requests failed.
    Errors,
    /// A request was long in flight when the trace ended.
    NeverFinished,
    /// A hypervisor took the CPUs away.
    StolenTime,
}

/// Something that a healthy trace would not show.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of trouble.
    pub kind: FindingKind,
    /// When it began, counted from the trace's first request.
    pub at_ns: u64,
    /// How long it lasted, if it is one event.
    pub duration_ns: Option<u64>,
    /// How many requests it touched.
    pub requests: u64,
    /// A sentence with its time and size.
    pub text: String,
}

#[derive(Clone, Copy)]
pub(super) struct Episode {
    pub start: u64,
    pub length: u64,
    pub requests: u64,
    pub class: Class,
}

impl Episode {
    fn of(request: &Request, length: u64) -> Self {
        Self { start: request.submit, length, requests: 1, class: Class::of(request.op) }
    }

    fn is_mostly_within(&self, others: &[Self]) -> bool {
        others.iter().any(|other| 2 * other.overlap(self) > self.length)
    }

    fn overlap(&self, other: &Self) -> u64 {
        (self.start + self.length)
            .min(other.start + other.length)
            .saturating_sub(self.start.max(other.start))
    }
}

/// The longest episodes of some kind.
#[derive(Default)]
pub(super) struct Episodes(Vec<Episode>);

impl Episodes {
    pub fn add(&mut self, episode: Episode) {
        self.0.push(episode);
        if self.0.len() >= 2048 {
            self.0.sort_by_key(|episode| std::cmp::Reverse(episode.length));
            self.0.truncate(1024);
        }
    }

    /// Longest first, leaving out any that mostly overlaps a longer one.
    fn distinct(mut self) -> Vec<Episode> {
        self.0.sort_by_key(|episode| std::cmp::Reverse(episode.length));
        let mut kept: Vec<Episode> = Vec::new();
        for episode in self.0 {
            match kept.iter_mut().find(|longer| 2 * longer.overlap(&episode) > episode.length) {
                Some(longer) => longer.requests += episode.requests,
                None => kept.push(episode),
            }
        }
        kept
    }
}

/// How often something happened, and when first.
#[derive(Default)]
struct Tally {
    count: u64,
    first: u64,
    /// The worst size.
    value: u64,
}

impl Tally {
    fn add(&mut self, time: u64, value: u64) {
        self.first = if self.count == 0 { time } else { self.first };
        self.count += 1;
        self.value = self.value.max(value);
    }
}

/// What the pass over the requests gathers for the findings.
#[derive(Default)]
pub(super) struct Evidence {
    pub stalls: Episodes,
    /// Stretches of time, and how much of each a hypervisor took.
    steal: Vec<(u64, u64, u64)>,
    blocked: Episodes,
    slow: Episodes,
    asynchronous: u64,
    slow_submits: Tally,
    late_reaps: Tally,
    hand_offs: Tally,
    /// By error number.
    errors: BTreeMap<u16, Tally>,
    stuck: Tally,
}

impl Evidence {
    #[inline]
    pub fn submit_call(&mut self, request: &Request) {
        let length = request.accept.map_or(0, |accept| accept - request.submit);
        if length >= NOTABLE_NS && request.api != Api::Sync {
            self.blocked.add(Episode::of(request, length));
        }
    }

    #[inline]
    pub fn request(&mut self, request: &Request, trace_end: u64) {
        let submit = request.submit;
        if let Some(code) = request.result.filter(|&result| result < 0) {
            self.errors.entry(code.unsigned_abs().min(4095) as u16).or_default().add(submit, 0);
        }
        let in_kernel = request.complete.or(request.reap).map_or(0, |end| end - submit);
        if in_kernel >= 10 * NOTABLE_NS {
            self.slow.add(Episode::of(request, in_kernel));
        }
        if request.unfinished() && trace_end.saturating_sub(submit) >= 10 * NOTABLE_NS {
            self.stuck.add(submit, trace_end - submit);
        }
        if request.api == Api::Sync {
            return;
        }
        self.asynchronous += 1;
        let slat = request.accept.map_or(0, |accept| accept - submit);
        if (1_000_000..NOTABLE_NS).contains(&slat)
            && request.latency().is_some_and(|latency| slat >= latency / 10 * 9)
        {
            self.slow_submits.add(submit, slat);
        }
        if let (Some(complete), Some(reap)) = (request.complete, request.reap) {
            let delay = reap.saturating_sub(complete);
            // Time that the thread spent blocked in its submit call is that call's finding.
            if delay >= NOTABLE_NS / 10 && delay > complete - submit && delay > 2 * slat {
                self.late_reaps.add(complete, delay);
            }
        }
        if request.flags.contains(Flags::IO_WQ) && request.op.transfers() {
            self.hand_offs.add(submit, 0);
        }
    }

    pub fn stolen(&mut self, from: u64, to: u64, steal_ns: u64) {
        match self.steal.get_mut(1 << 20) {
            Some(last) => *last = (last.0, to, last.2.saturating_add(steal_ns)),
            None => self.steal.push((from, to, steal_ns)),
        }
    }

    pub fn conclude(self, analysis: &mut Analysis) {
        use text::{count, duration};
        let origin = analysis.origin_ns;
        let at = |time: u64| duration(time.saturating_sub(origin));
        let mut found: Vec<Finding> = Vec::new();
        let mut find = |kind, time: u64, duration_ns, requests, text| {
            if found.iter().filter(|finding| finding.kind == kind).count() < MOST_OF_A_KIND {
                found.push(Finding {
                    kind,
                    at_ns: time.saturating_sub(origin),
                    duration_ns,
                    requests,
                    text,
                });
            }
        };
        let stolen_during = |start: u64, end: u64| {
            let overlapping = self.steal.iter().filter(|&&(from, to, _)| from < end && to > start);
            overlapping.fold(0_u64, |sum, sample| sum.saturating_add(sample.2))
        };

        let blocked = self.blocked.distinct();
        let medians =
            Class::ALL.map(|class| analysis.class_latency(class).quantile(0.5).unwrap_or(0));
        let times_usual =
            |episode: &Episode| episode.length / medians[episode.class as usize].max(1);
        let (mut stalls, mut slow) = (self.stalls, self.slow);
        stalls.0.retain(|stall| times_usual(stall) >= 10 || stall.length >= 10 * NOTABLE_NS);
        let mut stalls = stalls.distinct();
        stalls.retain(|stall| !stall.is_mostly_within(&blocked));
        slow.0.retain(|slow| {
            times_usual(slow) >= 100
                && !slow.is_mostly_within(&blocked)
                && !slow.is_mostly_within(&stalls)
        });
        for Episode { start, length, requests, class } in slow.distinct() {
            let (class, usual) = (class.name(), duration(medians[class as usize]));
            let text = format!(
                "a request at {} took {}, where {class} take {usual}",
                at(start),
                duration(length)
            );
            find(FindingKind::SlowRequest, start, None, requests, text);
        }
        let (mut longest, mut count_of_stalls) = (0, 0);
        let has_episodes = !blocked.is_empty() || !stalls.is_empty();
        let episodes = blocked
            .iter()
            .map(|call| (true, call))
            .chain(stalls.iter().map(|stall| (false, stall)));
        for (is_call, &Episode { start, length, requests, class }) in episodes {
            let (when, size) = (at(start), duration(length));
            let (kind, text) = if stolen_during(start, start + length) >= length / 2 {
                (
                    FindingKind::StolenTime,
                    format!("the hypervisor took the CPU for most of {size} at {when}"),
                )
            } else if is_call {
                (FindingKind::BlockedSubmit, format!("a submit call blocked for {size} at {when}"))
            } else {
                let (requests, class) = (count(requests), class.name());
                (
                    FindingKind::Stall,
                    format!(
                        "stall of {size} at {when}: {requests} in flight, and no {class} completing"
                    ),
                )
            };
            if kind != FindingKind::StolenTime {
                (longest, count_of_stalls) = (longest.max(length), count_of_stalls + 1);
            }
            find(kind, start, Some(length), requests, text);
        }

        let share = |tally: &Tally| tally.count as f64 / self.asynchronous.max(1) as f64;
        let mut tally = |kind, tally: &Tally, notable: bool, what: String| {
            if notable && tally.count > 0 {
                let text = format!(
                    "{} {what}, the first at {}",
                    text::plural(tally.count, "request"),
                    at(tally.first)
                );
                find(kind, tally.first, None, tally.count, text);
            }
        };
        let (slow, late) = (&self.slow_submits, &self.late_reaps);
        let what = format!("ran inside the submit call, for up to {}", duration(slow.value));
        tally(FindingKind::BlockedSubmit, slow, share(slow) >= 0.1, what);
        let what = format!("reaped late, by up to {}", duration(late.value));
        tally(
            FindingKind::LateReaping,
            late,
            share(late) >= 0.05 || late.value >= NOTABLE_NS,
            what,
        );
        tally(
            FindingKind::IoWq,
            &self.hand_offs,
            share(&self.hand_offs) >= 0.01,
            "handed off to io-wq".into(),
        );
        let mut errors = Vec::from_iter(&self.errors);
        errors.sort_by_key(|(_, failed)| std::cmp::Reverse(failed.count));
        for (&number, failed) in errors {
            let error = std::io::Error::from_raw_os_error(number.into());
            tally(FindingKind::Errors, failed, true, format!("failed: {error}"));
        }
        let what = format!("never finished, in flight for up to {}", duration(self.stuck.value));
        tally(FindingKind::NeverFinished, &self.stuck, true, what);

        let (start, end) =
            (analysis.timeline.start_ns, analysis.timeline.start_ns + analysis.duration_ns);
        let (stolen, cpus) = (stolen_during(start, end), analysis.header.host.cpus.unwrap_or(1));
        if stolen >= NOTABLE_NS && stolen / u64::from(cpus.max(1)) >= analysis.duration_ns / 10 {
            let text = format!(
                "the hypervisor took {} of CPU time in {}",
                duration(stolen),
                duration(end - start)
            );
            find(FindingKind::StolenTime, start, None, 0, text);
        } else if let Some((time, low, median)) =
            unsteady(&analysis.timeline).filter(|_| !has_episodes)
        {
            let (low, median) = (text::rate(low), text::rate(median));
            let text =
                format!("unsteady throughput: {median} IOPS as a rule, but {low} at {}", at(time));
            find(FindingKind::Unsteady, time, None, 0, text);
        }
        found.sort_by_key(|finding| finding.at_ns);
        let is_stall = |finding: &&mut Finding| {
            matches!(finding.kind, FindingKind::Stall | FindingKind::BlockedSubmit)
                && finding.duration_ns.is_some()
        };
        let mut listed: Vec<_> = found.iter_mut().filter(is_stall).collect();
        if let (unlisted @ 1.., Some(last)) = (count_of_stalls - listed.len() as u64, listed.pop())
        {
            last.text += &format!("; {} not listed", text::plural(unlisted, "shorter one"));
        }
        (analysis.findings, analysis.stalls, analysis.longest_stall_ns) =
            (found, count_of_stalls, longest);
    }
}

/// When throughput was lowest, that rate and the median, if a tenth of the busy time ran at under
/// half the median in both requests and bytes, with no fewer requests in flight.
fn unsteady(timeline: &Timeline) -> Option<(u64, f64, f64)> {
    let group = NOTABLE_NS.div_ceil(timeline.slice_ns.max(1)) as usize;
    let seconds = group as f64 * timeline.slice_ns as f64 / 1e9;
    let mut windows: Vec<_> = (0..)
        .zip(timeline.slices.chunks_exact(group))
        .filter(|(_, slices)| slices.iter().all(|slice| slice.busy > 0.9))
        .map(|(index, slices)| {
            let sum = |value: fn(&super::Slice) -> f64| slices.iter().map(value).sum::<f64>();
            let time = timeline.start_ns + index * group as u64 * timeline.slice_ns;
            (
                time,
                sum(|slice| slice.ended as f64),
                sum(|slice| slice.bytes as f64),
                sum(|slice| slice.depth),
            )
        })
        .collect();
    windows.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (lowest, low, median) =
        (windows.first()?, windows[windows.len() / 10], windows[windows.len() / 2]);
    let swings = low.1 < median.1 / 2.0 && low.2 < median.2 / 2.0 && low.3 >= 0.8 * median.3;
    (windows.len() >= 10 && median.1 >= 50.0 && swings).then_some((
        lowest.0,
        lowest.1 / seconds,
        median.1 / seconds,
    ))
}
