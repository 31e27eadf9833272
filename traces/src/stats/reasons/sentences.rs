//! Puts the reasons into sentences, and says which of those are trouble.

use super::attribution::Reasons;
use super::blame;
use super::explanation::Explanation;
use super::tally::ReasonShare;
use crate::stats::{Analysis, Percentiles};
use crate::text::{self, duration};
use crate::{Delay, Op, Reason};

/// A smaller share is not worth a word.
const NOTABLE: f64 = 0.15;
/// Trouble takes this much of an operation's time, and this much of the run's.
const MOST_OF_IT: f64 = 0.4;
const OF_THE_RUN: f64 = 0.1;
const MS: u64 = 1_000_000;
const LEAST_TROUBLE_NS: u64 = 100 * MS;

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn label(share: &ReasonShare) -> String {
    match &share.function {
        Some(function) => format!("something in {}", text::shortened(function, 60)),
        None => share.reason.label().into(),
    }
}

/// The two greatest reasons by some measure, as far as they are notable.
fn leaders(shares: &[ReasonShare], by: fn(&ReasonShare) -> f64) -> Option<(&ReasonShare, String)> {
    let mut ranked = Vec::from_iter(shares.iter().filter(|own| by(own) >= NOTABLE));
    ranked.sort_by(|a, b| by(b).total_cmp(&by(a)));
    let first = *ranked.first()?;
    let mut words = format!("{} waiting for {}", percent(by(first)), label(first));
    words.extend(
        ranked.get(1).map(|next| format!(" and {} for {}", percent(by(next)), label(next))),
    );
    Some((first, words))
}

/// Gives the reason that it leads with too. `remark` may add a clause on that.
fn sentence<'a>(
    whose: &str,
    latency: Percentiles,
    shares: &'a [ReasonShare],
    remark: impl FnOnce(&ReasonShare) -> Option<String>,
) -> Option<(&'a ReasonShare, String)> {
    let [p50, p99] = [latency.p50, latency.p99].map(duration);
    let tail = leaders(shares, |own| own.tail_share);
    let usual = leaders(shares, |own| own.usual_share);
    let (lead, mut text) = match (&tail, &usual) {
        // Its few long waits lie beyond the p99.
        (Some((lead, words)), _)
            if latency.p99 < Delay::LEAST_NS || lead.tail_ns > 2.0 * latency.p99 as f64 =>
        {
            (*lead, format!("{whose} slowest 1%, of up to {}, are {words}", duration(latency.max)))
        }
        (Some((lead, words)), _) => (*lead, format!("{whose} p99 of {p99} is {words}")),
        (None, Some((lead, words))) => (*lead, format!("{whose} usual {p50} is {words}")),
        (None, None) => return None,
    };
    text.extend(remark(lead).map(|remark| format!(", {remark}")));
    if let (Some(_), Some((_, words))) = (tail, usual) {
        text += &format!("; the usual {p50} is {words}");
    }
    Some((lead, text))
}

/// Any I/O waits for some of the reasons, which are trouble only from this long.
fn tolerated_ns(reason: Reason) -> u64 {
    match reason {
        Reason::Flush => 8 * MS,
        Reason::Device | Reason::Journal | Reason::WriteBack | Reason::Other => 20 * MS,
        Reason::Metadata => 5 * MS,
        _ => 0,
    }
}

/// How long the disk takes to flush, if that is most of why a journal's commit takes as long as it does.
fn slow_flush_ns(
    analysis: &Analysis,
    op: Op,
    lead: &ReasonShare,
    latency: Percentiles,
) -> Option<u64> {
    let disk = blame::disk_of(analysis, op)?;
    let each_ns = disk.flush_ns.checked_div(disk.flushes)?;
    let flushes_a_request = disk.flushes as f64 / analysis.totals.syncs.max(1) as f64;
    let flushing_ns = each_ns as f64 * flushes_a_request.clamp(1.0, 2.0);
    (lead.reason == Reason::Journal
        && flushing_ns >= lead.usual_share * latency.p50 as f64 / 2.0
        && lead.usual_share >= NOTABLE)
        .then_some(each_ns)
}

/// Whether a time matters, to a busy application or to one that is mostly idle.
fn is_material(analysis: &Analysis, time_ns: u64) -> bool {
    let mean_ns = analysis.totals.percentiles().map_or(0, |latency| latency.mean);
    let of_requests = mean_ns as f64 * analysis.totals.requests as f64 / 2.0;
    time_ns >= LEAST_TROUBLE_NS
        && time_ns as f64 >= of_requests.min(OF_THE_RUN * analysis.duration_ns as f64)
}

fn of_operation(
    analysis: &Analysis,
    reasons: &Reasons,
    op: Op,
    latency: Percentiles,
) -> Option<Explanation> {
    let mut blames_neighbour = false;
    let mut flushes_slowly = false;
    let remark = |lead: &ReasonShare| {
        if let Some(clause) = blame::neighbour(analysis, op, lead.reason) {
            blames_neighbour = true;
            Some(clause)
        } else if let Some(each_ns) = slow_flush_ns(analysis, op, lead, latency) {
            flushes_slowly = each_ns >= tolerated_ns(Reason::Flush);
            Some(format!("whose commits wait for the disk's flushes of {} each", duration(each_ns)))
        } else {
            let limit = reasons.limits[usize::from(op != Op::Read)]
                .filter(|_| lead.reason == Reason::IoLimit)?;
            Some(format!("as io.max allows {}", limit.text()))
        }
    };
    let shares = reasons.of(op);
    let (lead, text) = sentence(&format!("{op}'s"), latency, shares, remark)?;
    let is_too_long = |own: &ReasonShare| {
        let each_ns = own.share * latency.mean as f64;
        let is_long = each_ns >= tolerated_ns(own.reason) as f64
            || (blames_neighbour || flushes_slowly) && own == lead;
        is_material(analysis, own.time_ns) && own.share.max(own.tail_share) >= MOST_OF_IT && is_long
    };
    Some(Explanation {
        op: Some(op),
        reason: lead.reason,
        is_trouble: shares.iter().any(is_too_long),
        blames_neighbour,
        text,
    })
}

fn of_other_calls(analysis: &Analysis, shares: &[ReasonShare]) -> Option<(f64, Explanation)> {
    let time_ns: f64 = shares.iter().map(|own| own.time_ns as f64).sum();
    let (lead, words) = leaders(shares, |own| own.share)?;
    let of_the_run = time_ns / analysis.duration_ns.max(1) as f64;
    let text = format!(
        "calls such as stat and close waited {} in a run of {}: {words}",
        duration(time_ns as u64),
        duration(analysis.duration_ns)
    );
    let explanation = Explanation {
        op: None,
        reason: lead.reason,
        is_trouble: of_the_run >= 0.5 && time_ns >= LEAST_TROUBLE_NS as f64,
        blames_neighbour: false,
        text,
    };
    (of_the_run >= 0.02).then_some((time_ns, explanation))
}

/// Of the operations and the other calls, the one that waited longest first; and then of the queries.
pub fn explain(analysis: &Analysis) -> Vec<Explanation> {
    let Some(reasons) = &analysis.reasons else { return Vec::new() };
    let mut all = Vec::from_iter(of_other_calls(analysis, &reasons.other_calls));
    for (op, totals) in &analysis.by_op {
        let time_ns = reasons.of(*op).iter().map(|own| own.time_ns as f64).sum();
        let explanation =
            totals.percentiles().and_then(|own| of_operation(analysis, reasons, *op, own));
        all.extend(explanation.map(|own| (time_ns, own)));
    }
    all.sort_by(|a, b| b.0.total_cmp(&a.0));
    let most_ns = all.first().map_or(0.0, |own| own.0);
    all.retain(|(time_ns, own)| own.is_trouble || *time_ns >= most_ns / 20.0);
    let of_queries = analysis.queries.as_ref().and_then(|queries| {
        let (lead, text) =
            sentence("the queries'", queries.latency.percentiles()?, &queries.reasons, |_| None)?;
        Some(Explanation {
            op: None,
            reason: lead.reason,
            is_trouble: false,
            blames_neighbour: false,
            text,
        })
    });
    all.into_iter().map(|(_, own)| own).chain(of_queries).collect()
}
