//! Turns evidence into findings. `docs/reports.md` lists the rules.

use super::evidence::{Evidence, Tally};
use super::{Finding, FindingKind};
use crate::stats::episodes::{Episode, NOTABLE_NS};
use crate::stats::{Class, Slice, Timeline};
use crate::text::{self, count, duration};
use crate::{Header, IoCounts};

const MOST_OF_A_KIND: usize = 5;

/// What the rules need to know of the trace.
pub struct Setting<'a> {
    pub origin_ns: u64,
    pub duration_ns: u64,
    pub header: &'a Header,
    /// The median latency of each class, and then the greatest among the operations that have none.
    pub medians: [u64; 4],
    /// What to call those.
    pub others: &'static str,
    pub timeline: &'a Timeline,
}

#[derive(Default)]
pub struct Conclusions {
    pub findings: Vec<Finding>,
    pub stalls: u64,
    pub longest_stall_ns: u64,
}

pub fn conclude(evidence: &Evidence, setting: &Setting) -> Conclusions {
    let mut judge = Judge { evidence, setting, found: Conclusions::default() };
    let blocked = evidence.blocked.distinct(|_| true);
    let mut stalls = evidence
        .stalls
        .distinct(|stall| judge.times_usual(stall) >= 10 || stall.length >= 10 * NOTABLE_NS);
    stalls.retain(|stall| !blocked.iter().any(|call| stall.is_mostly_within(call)));

    judge.slow_requests(&[&blocked[..], &stalls].concat());
    for call in &blocked {
        judge.halt(FindingKind::BlockedSubmit, call);
    }
    for stall in &stalls {
        judge.halt(FindingKind::Stall, stall);
    }
    judge.tallies();
    judge.unseen_io();
    if !judge.stolen_time() && blocked.is_empty() && stalls.is_empty() {
        judge.unsteadiness();
    }
    judge.finish()
}

struct Judge<'a> {
    evidence: &'a Evidence,
    setting: &'a Setting<'a>,
    found: Conclusions,
}

impl Judge<'_> {
    fn at(&self, time: u64) -> String {
        duration(time.saturating_sub(self.setting.origin_ns))
    }

    fn name(&self, episode: &Episode) -> &'static str {
        episode.class.map_or(self.setting.others, Class::name)
    }

    fn usual(&self, episode: &Episode) -> u64 {
        self.setting.medians[Class::index(episode.class)]
    }

    fn times_usual(&self, episode: &Episode) -> u64 {
        episode.length / self.usual(episode).max(1)
    }

    /// What a hypervisor took of each CPU. The sum over a large machine would explain anything.
    fn stolen_from_each_cpu(&self, start: u64, length: u64) -> u64 {
        self.evidence.stolen_during(start, start + length)
            / u64::from(self.setting.header.host.cpus.unwrap_or(1).max(1))
    }

    fn find(
        &mut self,
        kind: FindingKind,
        time: u64,
        duration_ns: Option<u64>,
        requests: u64,
        text: String,
    ) {
        let findings = &mut self.found.findings;
        if findings.iter().filter(|finding| finding.kind == kind).count() < MOST_OF_A_KIND {
            let at_ns = time.saturating_sub(self.setting.origin_ns);
            let unix_ns = self.setting.header.unix_ns_at(time);
            findings.push(Finding {
                kind,
                at_ns,
                duration_ns,
                requests,
                text,
                unix_ns,
                slowdown: None,
            });
        }
    }

    fn slow_requests(&mut self, halts: &[Episode]) {
        let stands_out = |slow: &Episode| {
            self.times_usual(slow) >= 100 && !halts.iter().any(|halt| slow.is_mostly_within(halt))
        };
        for slow in self.evidence.slow.distinct(stands_out) {
            let text = format!(
                "a request at {} took {}, where {} take {}",
                self.at(slow.start),
                duration(slow.length),
                self.name(&slow),
                duration(self.usual(&slow))
            );
            self.find(FindingKind::SlowRequest, slow.start, None, slow.requests, text);
        }
    }

    /// A stall or a blocked submit, unless the hypervisor was the cause.
    fn halt(&mut self, kind: FindingKind, halt: &Episode) {
        let &Episode { start, length, requests, .. } = halt;
        let when = self.at(start);
        let size = duration(length);
        if self.stolen_from_each_cpu(start, length) >= length / 2 {
            let text = format!("the hypervisor took the CPU for most of {size} at {when}");
            return self.find(FindingKind::StolenTime, start, Some(length), requests, text);
        }
        let text = match kind {
            FindingKind::BlockedSubmit => format!("a submit call blocked for {size} at {when}"),
            _ => format!(
                "stall of {size} at {when}: {} in flight, and no {} completing",
                count(requests),
                self.name(halt)
            ),
        };
        self.found.stalls += 1;
        self.found.longest_stall_ns = self.found.longest_stall_ns.max(length);
        self.find(kind, start, Some(length), requests, text);
    }

    fn tallies(&mut self) {
        let Evidence { slow_submits, late_reaps, held_reaps, hand_offs, errors, stuck, .. } =
            self.evidence;
        let asynchronous = self.evidence.asynchronous.max(1) as f64;
        let share = |tally: &Tally| tally.count as f64 / asynchronous;
        if share(slow_submits) >= 0.1 {
            let what =
                format!("ran inside the submit call, for up to {}", duration(slow_submits.worst));
            self.tally(FindingKind::BlockedSubmit, slow_submits, &what);
        } else if share(held_reaps) >= 0.05 {
            let what = format!(
                "waited to be reaped for up to {}, as their thread was blocked in its submit calls",
                duration(held_reaps.worst)
            );
            self.tally(FindingKind::BlockedSubmit, held_reaps, &what);
        }
        if share(late_reaps) >= 0.05 || late_reaps.worst >= NOTABLE_NS {
            let what = format!("reaped late, by up to {}", duration(late_reaps.worst));
            self.tally(FindingKind::LateReaping, late_reaps, &what);
        }
        if share(hand_offs) >= 0.01 {
            self.tally(FindingKind::IoWq, hand_offs, "handed off to io-wq");
        }
        let mut errors = Vec::from_iter(errors);
        errors.sort_by_key(|(_, failed)| std::cmp::Reverse(failed.count));
        for (&number, failed) in errors {
            let error = std::io::Error::from_raw_os_error(number.into());
            self.tally(FindingKind::Errors, failed, &format!("failed: {error}"));
        }
        if stuck.count > 0 {
            let what = format!("never finished, in flight for up to {}", duration(stuck.worst));
            self.tally(FindingKind::NeverFinished, stuck, &what);
        }
    }

    fn tally(&mut self, kind: FindingKind, tally: &Tally, what: &str) {
        let requests = text::plural(tally.count, "request");
        let text = format!("{requests} {what}, the first at {}", self.at(tally.first));
        self.find(kind, tally.first, None, tally.count, text);
    }

    fn unseen_io(&mut self) {
        if let Some(text) = self.evidence.counts.as_ref().and_then(IoCounts::shortfall) {
            let times = &self.evidence.unseen.0;
            self.find(FindingKind::UnseenIo, times.start, Some(times.end - times.start), 0, text);
        }
    }

    /// Whether the hypervisor took much of the whole trace.
    fn stolen_time(&mut self) -> bool {
        let start = self.setting.timeline.start_ns;
        let length = self.setting.duration_ns;
        let stolen = self.evidence.stolen_during(start, start + length);
        let is_much =
            stolen >= NOTABLE_NS && self.stolen_from_each_cpu(start, length) >= length / 10;
        if is_much {
            let text = format!(
                "the hypervisor took {} of CPU time in {}",
                duration(stolen),
                duration(length)
            );
            self.find(FindingKind::StolenTime, start, None, 0, text);
        }
        is_much
    }

    /// A tenth of the busy time ran at under half the median in both requests and bytes, with no
    /// fewer requests in flight.
    fn unsteadiness(&mut self) {
        struct Window {
            start: u64,
            ended: f64,
            bytes: f64,
            depth: f64,
        }
        let timeline = self.setting.timeline;
        let group = NOTABLE_NS.div_ceil(timeline.slice_ns.max(1));
        let mut windows = Vec::new();
        for (index, slices) in (0..).zip(timeline.slices.chunks_exact(group as usize)) {
            let sum = |value: fn(&Slice) -> f64| slices.iter().map(value).sum::<f64>();
            if slices.iter().all(|slice| slice.busy > 0.9) {
                windows.push(Window {
                    start: timeline.start_ns + index * group * timeline.slice_ns,
                    ended: sum(|slice| slice.ended as f64),
                    bytes: sum(|slice| slice.bytes as f64),
                    depth: sum(|slice| slice.depth),
                });
            }
        }
        if windows.len() < 10 {
            return;
        }
        windows.sort_by(|a, b| a.ended.total_cmp(&b.ended));
        let [lowest, low, median] =
            [0, windows.len() / 10, windows.len() / 2].map(|rank| &windows[rank]);
        let swings = low.ended < median.ended / 2.0
            && low.bytes < median.bytes / 2.0
            && low.depth >= 0.8 * median.depth;
        if median.ended >= 50.0 && swings {
            let rate = |window: &Window| {
                text::rate(window.ended * 1e9 / (group * timeline.slice_ns) as f64)
            };
            let text = format!(
                "unsteady throughput: {} IOPS as a rule, but {} at {}",
                rate(median),
                rate(lowest),
                self.at(lowest.start)
            );
            self.find(FindingKind::Unsteady, lowest.start, None, 0, text);
        }
    }

    fn finish(self) -> Conclusions {
        let mut found = self.found;
        found.findings.sort_by_key(|finding| finding.at_ns);
        let is_halt = |finding: &&mut Finding| {
            matches!(finding.kind, FindingKind::Stall | FindingKind::BlockedSubmit)
                && finding.duration_ns.is_some()
        };
        let mut listed: Vec<_> = found.findings.iter_mut().filter(is_halt).collect();
        if let (unlisted @ 1.., Some(last)) = (found.stalls - listed.len() as u64, listed.pop()) {
            last.text += &format!("; {} not listed", text::plural(unlisted, "shorter one"));
        }
        found
    }
}
