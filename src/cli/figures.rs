//! An analysis as text.

use anyhow::Result;
use iotape_traces::Cost;
use iotape_traces::compare::Comparison;
use iotape_traces::stats::{Analysis, Layers, Percentiles, Totals};
use iotape_traces::text::{self, bytes, count, duration, number, plural, rate};

use crate::console::{say, say_table};

pub fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

pub fn time(nanoseconds: Option<u64>) -> String {
    nanoseconds.map_or("-".into(), duration)
}

/// Totals, percentiles, cost and findings.
pub fn say_summary(analysis: &Analysis) -> Result<()> {
    let totals = &analysis.totals;
    say(analysis.description().join(" · "))?;
    analysis.service().iter().try_for_each(say)?;
    let speed = analysis.iops().zip(analysis.bandwidth());
    let speed = speed.map_or_else(String::new, |(iops, bandwidth)| {
        format!(
            " in {}: {} IOPS, {}/s",
            duration(analysis.duration_ns),
            rate(iops),
            bytes(bandwidth as u64)
        )
    });
    let depth =
        analysis.mean_depth.zip(analysis.max_depth).map_or_else(String::new, |(mean, max)| {
            format!(", depth {} (at most {})", number(mean), count(max))
        });
    say(format!("{}{speed}{depth}", plural(totals.requests, "request")))?;
    let (reads, writes) = (plural(totals.reads, "read"), plural(totals.writes, "write"));
    let (syncs, errors) = (plural(totals.syncs, "sync"), plural(totals.errors, "error"));
    let (short, unfinished) = (count(analysis.short_transfers), count(analysis.unfinished));
    let discards = match totals.discards {
        0 => String::new(),
        discards => {
            format!(", {} ({})", plural(discards, "discard"), bytes(totals.bytes_discarded))
        }
    };
    say(format!(
        "{reads} ({}), {writes} ({}){discards}, {syncs}; {errors}, {short} short, {unfinished} unfinished",
        bytes(totals.bytes_read),
        bytes(totals.bytes_written)
    ))?;

    let is_behind = analysis.backlog().is_some();
    let latency = format!("latency to {}", analysis.latency_end.map_or("", |end| end.name()));
    let parts = [
        ("slat", &analysis.slat),
        ("clat", &analysis.clat),
        ("reap delay", &analysis.reap_delay),
        ("file system", &analysis.layers.file_system),
        ("queue", &analysis.layers.queue),
        ("device", &analysis.layers.device),
        ("lag", &analysis.lag),
        ("response", &analysis.response),
    ];
    let measured = [(latency.as_str(), totals.percentiles())]
        .into_iter()
        .chain(parts.map(|(name, values)| (name, values.percentiles())))
        .filter(|(name, _)| !(is_behind && matches!(*name, "lag" | "response")));
    let line = |(name, figures): (&str, Option<Percentiles>)| {
        figures.map(|at| {
            [name.to_owned()]
                .into_iter()
                .chain([at.mean, at.p50, at.p99, at.p999, at.max].map(duration))
                .collect()
        })
    };
    let lines: Vec<_> = [row(["", "mean", "p50", "p99", "p99.9", "max"])]
        .into_iter()
        .chain(measured.filter_map(line))
        .collect();
    if lines.len() > 1 {
        say("")?;
        say_table(&lines)?;
    }
    say("")?;
    if let Some(mean) = analysis.submit_batches.mean() {
        let reaped = analysis
            .reap_batches
            .mean()
            .map_or_else(String::new, |mean| format!(" of {}", number(mean)));
        say(format!(
            "batches: {} of {} on average, {}{reaped}",
            plural(analysis.submit_batches.count(), "submit call"),
            number(mean),
            plural(analysis.waits, "reaping call")
        ))?;
    }
    if let Some(time) = analysis.cpu_time_ns() {
        say(format!("the traced threads spent {} on a CPU", duration(time)))?;
    }
    analysis.other_waits.text().iter().try_for_each(say)?;
    analysis.caching().iter().try_for_each(say)?;
    if let Some(counts) = &analysis.kernel_counts {
        let (read, written) = (bytes(counts.bytes_read), bytes(counts.bytes_written));
        say(format!(
            "the kernel counted {read} read from storage, and {written} written or dirtied"
        ))?;
    }
    if analysis.footprint.working_set_bytes > 0 {
        say(format!("the working set is {}", bytes(analysis.footprint.working_set_bytes)))?;
    }
    analysis.miss_curve.text().iter().try_for_each(say)?;
    analysis.surroundings().iter().try_for_each(say)?;
    analysis.cpu.iter().try_for_each(|cost| say_cost(cost, totals.requests))?;
    if analysis.cqe_timed > 0 {
        say(format!(
            "note: for {}, complete is when the CQE was posted",
            plural(analysis.cqe_timed, "request")
        ))?;
    }
    analysis.caveats.remarks().try_for_each(|note| say(crate::hints::note(note)))?;
    crate::hints::warnings(analysis)
        .iter()
        .try_for_each(|warning| say(format!("caution: {warning}")))?;
    analysis.telling_path().into_iter().try_for_each(|path| say(&path.text))?;
    for explanation in &analysis.explanations {
        if analysis.findings.iter().all(|finding| finding.text != explanation.text) {
            say(&explanation.text)?;
        }
    }
    analysis.findings.iter().try_for_each(|finding| say(format!("finding: {}", finding.text)))?;
    if analysis.neighbours.is_none() && analysis.explanations.iter().any(|own| own.blames_neighbour)
    {
        say("to learn who that was, record with --device")?;
    }
    if analysis.findings.is_empty() {
        say("no findings")?;
    }
    say_prediction(analysis)
}

/// A causal replay beside its recording.
pub fn say_prediction(analysis: &Analysis) -> Result<()> {
    if let Some(why) = analysis.why_no_prediction() {
        return say("").and(say(format!("no prediction: {why}")));
    }
    let Some(prediction) = analysis.prediction() else { return Ok(()) };
    say("")?;
    say_table(&analysis.beside_recorded())?;
    say(format!("prediction: {}", prediction.text))
}

fn say_cost(cost: &Cost, requests: u64) -> Result<()> {
    let each = |total: u64| duration(total / requests.max(1));
    let (user, system, spin) =
        (duration(cost.user_ns), duration(cost.system_ns), duration(cost.spin_ns));
    say(format!(
        "CPU: {user} user and {system} system, of which the timer spun {spin}; the rest is {} a request",
        each(cost.working_ns())
    ))?;
    let calls = cost
        .system_calls
        .map_or_else(String::new, |calls| format!(", {}", plural(calls, "system call")));
    say(format!(
        "     {} context switches{calls}; reading and writing the trace {}; steal {}",
        count(cost.context_switches),
        duration(cost.bookkeeping_ns),
        duration(cost.steal_ns)
    ))?;
    if let Some(machine) = cost.machine {
        let (time, switches) = (duration(machine.cpu_ns), count(machine.context_switches));
        say(format!("     the whole machine: {time}, and {switches} context switches"))?;
    }
    cost.blocked_share.iter().try_for_each(|share| {
        say(format!("     {:.0}% of completions were learned after really sleeping", share * 100.0))
    })?;
    cost.soak.iter().try_for_each(|soak| {
        say(format!(
            "soaker: {} lost, {} a request; drift {:+.1}% of a CPU; steal {}",
            duration(soak.lost_ns),
            each(soak.lost_ns),
            soak.drift * 100.0,
            duration(soak.steal_ns)
        ))
    })
}

/// Tables by operation, file and thread, of at most `top` rows each.
pub fn say_breakdown(analysis: &Analysis, top: usize) -> Result<()> {
    let thread = |id: iotape_traces::ThreadId| {
        let thread = &analysis.catalog[id];
        let number = thread
            .pid
            .zip(thread.tid)
            .map_or(format!("#{}", id.0), |(pid, tid)| format!("{pid}/{tid}"));
        let container =
            thread.container.as_ref().map_or_else(String::new, |name| format!(" in {name}"));
        format!("{number} {}{container}", thread.name)
    };
    say_groups(
        "operation",
        analysis.by_op.iter().map(|(op, totals)| (op.to_string(), totals)),
        usize::MAX,
    )?;
    say_reasons(analysis)?;
    say_layers(analysis)?;
    for (heading, groups) in
        [("kind of file", analysis.file_groups()), ("role", analysis.thread_groups())]
    {
        let named = groups
            .iter()
            .map(|own| (format!("{} ({})", own.pattern, count(own.members as u64)), &own.totals));
        say_groups(heading, named, top)?;
    }
    say_groups(
        "file",
        analysis.file_names().zip(&analysis.by_file).map(|(name, (_, totals))| (name, totals)),
        top,
    )?;
    say_groups("thread", analysis.by_thread.iter().map(|(id, totals)| (thread(*id), totals)), top)?;
    say_critical_path(analysis, top)?;
    let slowest = analysis.slowest_table();
    if slowest.len() > 1 && top > 0 {
        say("")?;
        say_table(&slowest[..slowest.len().min(top.saturating_add(1))])?;
    }
    Ok(())
}

fn say_reasons(analysis: &Analysis) -> Result<()> {
    let Some(reasons) = &analysis.reasons else { return Ok(()) };
    let queries = analysis.queries.iter().map(|own| ("queries", &own.reasons[..]));
    let operations = analysis.by_op.iter().map(|(op, _)| (op.name(), reasons.of(*op)));
    let mut table =
        vec![row(["waited for", "time", "of all", "of the usual", "of the slowest 1%"])];
    for (whose, shares) in
        queries.chain(operations).chain([("other calls", &reasons.other_calls[..])])
    {
        for own in shares.iter().filter(|own| own.share.max(own.tail_share) >= 0.02) {
            let function =
                own.function.as_ref().map_or_else(String::new, |name| format!(" in {name}"));
            let shares = [own.share, own.usual_share, own.tail_share]
                .map(|share| format!("{:.0}%", share * 100.0));
            let name = format!("{whose}: {}{function}", own.reason.label());
            table.push([name, duration(own.time_ns)].into_iter().chain(shares).collect());
        }
    }
    if table.len() > 1 { say("").and_then(|()| say_table(&table)) } else { Ok(()) }
}

fn say_critical_path(analysis: &Analysis, top: usize) -> Result<()> {
    let parts = analysis.telling_path().into_iter().flat_map(|path| &path.parts);
    let mut table = vec![row(["the run waited for", "time", "share"])];
    for part in parts.take_while(|part| part.share >= 0.005).take(top) {
        let share = format!("{:.0}%", part.share * 100.0);
        table.push(vec![part.label(), duration(part.time_ns), share]);
    }
    if table.len() > 1 { say("").and_then(|()| say_table(&table)) } else { Ok(()) }
}

/// The medians below the file system, for each operation that has them.
fn say_layers(analysis: &Analysis) -> Result<()> {
    let mut table = vec![row([
        "at a device",
        "requests",
        "file system p50",
        "queue p50",
        "device p50",
        "device p99",
    ])];
    for (op, _) in &analysis.by_op {
        let Some(Layers { file_system, queue, device, .. }) = analysis.layers_of(*op) else {
            continue;
        };
        let times = [
            file_system.quantile(0.5),
            queue.quantile(0.5),
            device.quantile(0.5),
            device.quantile(0.99),
        ];
        table.push(
            [op.to_string(), count(device.count())].into_iter().chain(times.map(time)).collect(),
        );
    }
    if table.len() > 1 { say("").and_then(|()| say_table(&table)) } else { Ok(()) }
}

fn say_groups<'a>(
    heading: &str,
    groups: impl ExactSizeIterator<Item = (String, &'a Totals)>,
    top: usize,
) -> Result<()> {
    let all = groups.len();
    let line = |(name, totals): (String, &Totals)| {
        let times = [|at: Percentiles| at.p50, |at: Percentiles| at.p99, |at: Percentiles| at.max]
            .map(|pick| time(totals.percentiles().map(pick)));
        [
            text::shortened(&name, 60),
            count(totals.requests),
            bytes(totals.bytes_read),
            bytes(totals.bytes_written),
            count(totals.errors),
        ]
        .into_iter()
        .chain(times)
        .collect()
    };
    if all > 0 {
        say("")?;
        say_table(
            &[row([heading, "requests", "read", "written", "errors", "p50", "p99", "max"])]
                .into_iter()
                .chain(groups.take(top).map(line))
                .collect::<Vec<_>>(),
        )?;
    }
    if all > top {
        say(format!("and {} more; see --top", count((all - top) as u64)))
    } else {
        Ok(())
    }
}

/// A row for each named run.
pub fn say_runs<'a>(runs: impl IntoIterator<Item = (String, &'a Analysis)>) -> Result<()> {
    let runs = Vec::from_iter(runs);
    let has_queries = runs.iter().any(|(_, run)| run.queries.is_some());
    let line = |(name, run): (String, &Analysis)| {
        let of_queries =
            |share: f64| time(run.queries.as_ref().and_then(|own| own.latency.quantile(share)));
        let (at, end) = (run.totals.percentiles(), run.latency_end.map_or("-", |end| end.name()));
        let times = [at.map(|at| at.p50), at.map(|at| at.p99), at.map(|at| at.max)];
        let late = [&run.lag, &run.response].map(|times| match run.backlog() {
            Some(_) => "behind".into(),
            None => time(times.quantile(0.99)),
        });
        let cpu = run.cpu.as_ref().map(|cost| cost.working_ns() / run.totals.requests.max(1));
        let counts =
            [name, count(run.totals.requests), run.iops().map_or("-".into(), rate), end.into()];
        counts
            .into_iter()
            .chain(times.map(time))
            .chain(late)
            .chain([time(cpu), count(run.totals.errors)])
            .chain(has_queries.then(|| [0.5, 0.99].map(of_queries)).into_iter().flatten())
            .collect()
    };
    let mut heading = row([
        "",
        "requests",
        "IOPS",
        "latency to",
        "p50",
        "p99",
        "max",
        "lag p99",
        "response p99",
        "CPU/req",
        "errors",
    ]);
    if has_queries {
        heading.extend(row(["query p50", "query p99"]));
    }
    say_table(&[heading].into_iter().chain(runs.into_iter().map(line)).collect::<Vec<_>>())
}

/// Says once on standard error what any of the runs had to report.
pub fn tell_troubles<'a>(runs: impl IntoIterator<Item = &'a Analysis>) {
    let mut told = std::collections::BTreeSet::new();
    for run in runs {
        let notes = run.caveats.remarks().map(|note| (note.text.clone(), crate::hints::note(note)));
        let warnings = crate::hints::warnings(run).into_iter().map(|warning| {
            (
                warning.replace(|c: char| c.is_ascii_digit() || c == ',' || c == '.', ""),
                format!("warning: {warning}"),
            )
        });
        for (key, line) in warnings.chain(notes) {
            if told.insert(key) {
                crate::console::tell(line);
            }
        }
    }
}

/// Likewise, the ways in which the sides of some comparisons are not alike.
pub fn tell_differences<'a>(comparisons: impl IntoIterator<Item = &'a Comparison>) {
    let mut told = std::collections::BTreeSet::new();
    let warnings = comparisons.into_iter().flat_map(|comparison| &comparison.warnings);
    warnings.filter(|warning| told.insert(*warning)).for_each(crate::console::warn);
}
