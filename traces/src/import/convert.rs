//! Opens the inputs, merges them, and writes the trace.

use std::io::Write;

use super::backdate::Backdated;
use super::block::Matcher;
use super::coarse::CoarseEnds;
use super::formats::latency_log;
use super::merge::Merge;
use super::order::Ordered;
use super::output::{Between, Output};
use super::parser::Stage;
use super::per_cpu::{Absent, absent};
use super::source::Source;
use super::{Events, Format, Input, Options};
use crate::{Error, Event, Header, Note, NoteKind, Origin, Result, Sink, Summary, Writer};

/// What an import read, assumed and skipped. The trace keeps the same notes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The format.
    pub format: Format,
    /// How many inputs were read.
    pub inputs: usize,
    /// How many requests were written.
    pub requests: u64,
    /// How many lines or records could not be read.
    pub skipped: u64,
    /// What was assumed or passed over.
    pub notes: Vec<Note>,
}

fn assumptions(format: Format, untimed: bool, options: &Options) -> Vec<Note> {
    let units = match format {
        Format::Fio if untimed => "the log has no times, only an order; offsets are bytes".into(),
        Format::Fio => "times are microseconds, or in a version 2 `wait` milliseconds since the start; offsets are bytes".into(),
        Format::Blktrace | Format::Blkparse | Format::Ftrace => "sectors are 512 bytes; a flush is an fsync, and a FUA write has RWF_DSYNC".into(),
        Format::Msr => "times are 100 ns ticks; offsets and sizes are bytes".into(),
        Format::Alibaba => "times are microseconds; offsets and lengths are bytes".into(),
        Format::Tencent => "times are whole seconds, so each second's requests arrive together; sectors are 512 bytes".into(),
        Format::Spc => format!("times are seconds; sizes are bytes; blocks are {} bytes, unless another size is given", options.block_size),
        Format::Biosnoop => "a request starts at its issue, LAT before its TIME; BCC's biosnoop rounds LAT to 10 µs, and prints a discard as a read".into(),
        Format::FioLatency => "latencies are nanoseconds, as since fio 3; unless the log has issue times, ends are whole milliseconds, and are spread evenly over each".into(),
        Format::Disksim => "times are milliseconds; sectors are 512 bytes".into(),
        Format::Mqsim => "times are nanoseconds; sectors are 512 bytes".into(),
        Format::Systor => "times are seconds; offsets and sizes are bytes".into(),
        Format::Csv => return Vec::new(),
    };
    vec![NoteKind::Units { units }.into(), NoteKind::TakenAsDirect.into()]
}

/// Which of a block capture's events are its requests: the earliest stage that it has.
fn basis(sources: &[Ordered], events: Events) -> Stage {
    let holds = |stage| sources.iter().any(|source| source.holds(stage));
    if holds(Stage::Queue) && events == Events::Queue {
        Stage::Queue
    } else if holds(Stage::Issue) || holds(Stage::Queue) {
        Stage::Issue
    } else if holds(Stage::Insert) {
        Stage::Insert
    } else {
        Stage::Complete
    }
}

fn capture_notes(matcher: &Matcher, requests: u64, absent: Absent) -> Vec<Note> {
    let basis = match matcher.basis {
        Stage::Queue => NoteKind::QueueEvents,
        Stage::Issue if matcher.inserts_are_issues => NoteKind::InsertEvents,
        Stage::Issue => NoteKind::IssueEvents,
        _ => NoteKind::CompletionEvents,
    };
    let mut notes = vec![basis.into()];
    let is_known_short = !absent.missing.is_empty();
    notes.extend(absent.missing.into_iter().map(|name| NoteKind::MissingCpuFile { name }.into()));
    if let Some(unpaired) = NoteKind::UnpairedEvents.times(matcher.unpaired()) {
        notes.push(unpaired);
        let next = absent.next.filter(|_| !is_known_short && 100 * matcher.unpaired() > requests);
        notes.extend(next.map(|name| NoteKind::NextCpuFile { name }.into()));
    }
    notes.extend(NoteKind::UnqueuedDevices.times(matcher.unqueued()));
    notes.extend(NoteKind::AmbiguousCompletions.times(matcher.unsure));
    notes
}

/// Streams the inputs, merged by time, to `out` as one trace.
pub fn import(inputs: Vec<Input>, options: &Options, out: impl Write) -> Result<Report> {
    let absent = absent(inputs.iter().map(|input| input.name.as_str()));
    let (mut sources, mut found, mut untimed, mut files) = (Vec::new(), None, true, 0);
    for Input { name, stream } in inputs {
        let named = |error: Error| error.at(name.clone());
        let Some(Source { format, is_untimed, parts }) =
            Source::open(stream, &name, options).map_err(named)?
        else {
            continue;
        };
        if let Some(other) = found.replace(format).filter(|&other| other != format) {
            return Err(named(Error::Incoherent(format!(
                "it is {}, and the files before it are {}; import them apart",
                format.name(),
                other.name()
            ))));
        }
        (untimed, files) = (untimed && is_untimed, files + 1);
        sources.extend(
            parts.into_iter().map(|part| Ordered::new(name.clone(), part, options.skip_bad)),
        );
    }
    let format = found.ok_or(Error::Empty)?;
    if format == Format::FioLatency {
        latency_log::check_apart(sources.iter().map(|source| source.name.as_str()))?;
    }
    let mut header = Header {
        untimed,
        command: vec!["import".into(), format.name().into()],
        ..Header::new(Origin::Import)
    };
    header.notes = assumptions(format, untimed, options);
    let mut writer = Writer::new(out, &header)?;
    let mut merge = Merge::start(sources, &mut writer)?;
    // Our own CSV comes back unchanged; other traces start at zero.
    let origin = if format == Format::Csv { 0 } else { merge.first_time().unwrap_or(0) };
    let mut output = Output::new(writer, origin);
    if format.has_events() {
        let mut matcher = Matcher::new(basis(&merge.sources, options.events), &mut merge.names);
        matcher.evidence.lacks_cpu = !absent.missing.is_empty();
        output.between = Between::Matcher(Box::new(matcher));
    } else if format.is_dated_at_end() {
        output.between = Between::Backdated(Backdated::new()?);
        output.coarse = (format == Format::FioLatency).then(CoarseEnds::default);
    }
    let Merge { sources, mut names, .. } = merge.run(|batch| output.take(batch))?;
    let matcher = output.flush()?;

    let Output { mut written, coarse, .. } = output;
    for (kind, count) in matcher.iter().flat_map(|own| own.counted()) {
        *names.counted.entry(kind).or_default() += count;
    }
    let mut notes: Vec<_> =
        names.counted.into_iter().filter_map(|(kind, count)| kind.times(count)).collect();
    notes.extend(
        matcher
            .iter()
            .zip([absent])
            .flat_map(|(own, absent)| capture_notes(own, written.requests, absent)),
    );
    let depth = coarse.and_then(|ends| ends.least_depth());
    notes.extend(depth.map(|depth| NoteKind::CoarseEnds { depth }.into()));
    if written.ended == 0 && matcher.is_none_or(|own| own.tied == 0 && own.basis != Stage::Complete)
    {
        notes.push(NoteKind::NoCompletions.into());
    }
    let skipped = sources.iter().map(|source| source.bad).sum();
    if let Some((source, first)) =
        sources.iter().find_map(|source| Some((source, source.first_bad.as_ref()?)))
    {
        notes.extend(NoteKind::BadRecords.times(skipped));
        notes.push(
            NoteKind::FirstBadRecord { input: source.name.clone(), fault: first.clone() }.into(),
        );
    }
    if written.requests == 0 && format != Format::Csv {
        let reason = match notes.last() {
            Some(first_bad) if skipped > 0 => first_bad.to_string(),
            _ if format.has_events() => {
                "a block capture needs queue, issue or completion events".into()
            }
            _ => "check that it was copied whole".into(),
        };
        return Err(Error::Unrecognised(format!(
            "it reads as {}, but holds no requests; {reason}",
            format.name()
        )));
    }
    notes.iter().try_for_each(|note| written.writer.event(Event::Note(note.clone())))?;
    written.writer.finish(&Summary::default())?;
    Ok(Report {
        format,
        inputs: files,
        requests: written.requests,
        skipped,
        notes: [header.notes, notes].concat(),
    })
}
