//! Opens the inputs, merges them, and writes the trace.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::Write;

use super::block::Matcher;
use super::detect::TextFile;
use super::names::Names;
use super::order::Ordered;
use super::parser::{Item, Marks, OWN_BATCH, Records, Stage};
use super::stream::{decode, decompress, peek};
use super::{Events, Format, Input, Options, blktrace};
use crate::{
    Error, Event, Header, Note, NoteKind, Op, Origin, Request, RequestId, Result, Sink, Summary,
    Update, Writer,
};

/// Items held back to be put in order, over all the inputs.
const WINDOW: usize = 1 << 16;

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

/// The format, whether it lacks times, and its records.
type Opened = (Format, bool, Box<dyn Records>);

/// `None` for an empty input.
fn open(input: Input, options: &Options) -> Result<Option<Opened>> {
    let (head, stream) = peek(decompress(input.stream)?, 1 << 17)?;
    let stream = Box::new(stream);
    let refusal = match head[..] {
        [] => return Ok(None),
        [0x89, b'I', b'O', b'T', ..] => {
            "it is an iotape trace already; use it as it is, decompressed if need be"
        }
        [b'P', b'K', 3, 4, ..] => {
            "it is a zip archive or a spreadsheet; unpack it, or save it as CSV"
        }
        [b'B', b'Z', b'h', ..] => "only gzip, xz and zstd are undone; pipe it in through bzcat",
        _ if head.get(257..262) == Some(b"ustar") => "it is a tar archive; unpack it first",
        _ => match blktrace::recognise(&head)?
            .filter(|_| options.format.is_none_or(|format| format == Format::Blktrace))
        {
            Some(big_endian) => {
                return Ok(Some((
                    Format::Blktrace,
                    false,
                    Box::new(blktrace::Capture::new(stream, big_endian)),
                )));
            }
            None if options.format == Some(Format::Blktrace) => {
                "it does not start with blktrace's magic number"
            }
            None => {
                let text = TextFile::open(decode(stream), options)?;
                return Ok(Some((text.format, text.untimed, Box::new(text))));
            }
        },
    };
    Err(Error::Unrecognised(refusal.into()))
}

fn assumptions(format: Format, untimed: bool, options: &Options) -> Vec<Note> {
    let units = match format {
        Format::Fio if untimed => "the log has no times, only an order; offsets are bytes".into(),
        Format::Fio => "times are microseconds, or in a version 2 `wait` milliseconds since the start; offsets are bytes".into(),
        Format::Blktrace | Format::Blkparse => "sectors are 512 bytes; a flush is an fsync, and a FUA write has RWF_DSYNC".into(),
        Format::Msr => "times are 100 ns ticks; offsets and sizes are bytes".into(),
        Format::Alibaba => "times are microseconds; offsets and lengths are bytes".into(),
        Format::Tencent => "times are whole seconds, so each second's requests arrive together; sectors are 512 bytes".into(),
        Format::Spc => format!("times are seconds; sizes are bytes; blocks are {} bytes (see --block-size)", options.block_size),
        Format::Csv => return Vec::new(),
    };
    vec![NoteKind::Units { units }.into(), NoteKind::TakenAsDirect.into()]
}

/// Streams the inputs, merged by time, to `out` as one trace.
pub fn import(inputs: Vec<Input>, options: &Options, out: impl Write) -> Result<Report> {
    let (mut sources, mut found, mut untimed) = (Vec::new(), None, true);
    for input in inputs {
        let name = input.name.clone();
        let named = |error: Error| error.at(name.clone());
        let Some((format, lacks_times, records)) = open(input, options).map_err(named)? else {
            continue;
        };
        if let Some(other) = found.replace(format).filter(|&other| other != format) {
            return Err(named(Error::Invalid(format!(
                "it is {}, and the files before it are {}; import them apart",
                format.name(),
                other.name()
            ))));
        }
        untimed &= lacks_times;
        sources.push(Ordered::new(name, records, options.skip_bad));
    }
    let format = found.ok_or(Error::Empty)?;
    let mut header = Header {
        untimed,
        command: vec!["import".into(), format.name().into()],
        ..Header::new(Origin::Import)
    };
    header.notes = assumptions(format, untimed, options);
    let mut output = Output::new(Writer::new(out, &header)?);

    let (window, mut fronts) = ((WINDOW / sources.len()).max(64), BinaryHeap::new());
    for (index, source) in sources.iter_mut().enumerate() {
        source.window = window;
        fronts.extend(output.fill(source)?.map(|time| Reverse((time, index))));
    }
    // Our own CSV comes back unchanged; other traces start at zero.
    output.origin = fronts.peek().filter(|_| format != Format::Csv).map_or(0, |first| first.0.0);
    if options.events == Events::Issue || !sources.iter().any(|source| source.holds(Stage::Queue)) {
        output.basis = Stage::Issue;
    }
    while let Some(mut front) = fronts.peek_mut() {
        let source = &mut sources[front.0.1];
        source.take().into_iter().try_for_each(|item| output.item(item))?;
        match output.fill(source)? {
            Some(time) => front.0.0 = time,
            None => drop(PeekMut::pop(front)),
        }
    }

    let counted = std::mem::take(&mut output.names.counted);
    let mut notes: Vec<_> =
        counted.into_iter().filter_map(|(kind, count)| kind.times(count)).collect();
    let is_block = matches!(format, Format::Blktrace | Format::Blkparse);
    if is_block {
        let is_queued = output.basis == Stage::Queue;
        notes.push(if is_queued { NoteKind::QueueEvents } else { NoteKind::IssueEvents }.into());
    }
    notes.extend(NoteKind::AmbiguousCompletions.times(output.matcher.ambiguous));
    if output.ended == 0 {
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
    if output.requests == 0 && format != Format::Csv {
        let reason = match notes.last() {
            Some(first_bad) if skipped > 0 => first_bad.to_string(),
            _ if is_block => "a block capture needs queue or issue events".into(),
            _ => "check that it was copied whole".into(),
        };
        return Err(Error::Unrecognised(format!(
            "it reads as {}, but holds no requests; {reason}",
            format.name()
        )));
    }
    notes.iter().try_for_each(|note| output.writer.event(Event::Note(note.clone())))?;
    output.writer.finish(&Summary::default())?;
    Ok(Report {
        format,
        inputs: sources.len(),
        requests: output.requests,
        skipped,
        notes: [header.notes, notes].concat(),
    })
}

struct Output<W: Write> {
    writer: Writer<W>,
    names: Names,
    matcher: Matcher,
    /// Which of a block capture's events are its requests.
    basis: Stage,
    origin: u64,
    batches: u64,
    requests: u64,
    ended: u64,
    updates: Vec<Update>,
}

impl<W: Write> Output<W> {
    fn new(writer: Writer<W>) -> Self {
        let (names, matcher, updates) = Default::default();
        Self {
            writer,
            names,
            matcher,
            basis: Stage::Queue,
            origin: 0,
            batches: 0,
            requests: 0,
            ended: 0,
            updates,
        }
    }

    /// Reads ahead in `source`, and returns the time of its next item. Names go to the writer as
    /// they appear, so that their limits hold from the start.
    #[inline]
    fn fill(&mut self, source: &mut Ordered) -> Result<Option<u64>> {
        while source.read_ahead(&mut self.names)? {
            self.names.defined.drain(..).try_for_each(|event| self.writer.event(event))?;
        }
        Ok(source.next_time())
    }

    #[inline]
    fn item(&mut self, Item { mut request, block }: Item) -> Result<()> {
        request.submit -= self.origin;
        request.complete = request.complete.map(|time| time - self.origin);
        match block {
            Some(marks) => self.block_event(request, marks),
            None => self.write(request).map(drop),
        }
    }

    #[inline]
    fn write(&mut self, mut request: Request) -> Result<RequestId> {
        request.batch = if request.batch == OWN_BATCH { self.batches } else { request.batch };
        self.batches += 1;
        self.requests += 1;
        self.ended += u64::from(request.end().is_some());
        self.writer.request(&request)
    }

    fn block_event(&mut self, mut event: Request, marks: Marks) -> Result<()> {
        if marks.stage == Stage::Complete
            || marks.stage == Stage::Requeue && self.basis == Stage::Issue
        {
            self.matcher.answer(&event, marks, self.basis, &mut self.updates);
            let count = self.updates.len() as u64;
            if marks.stage == Stage::Requeue {
                self.requests -= count
            } else {
                self.ended += count
            }
            return self.updates.drain(..).try_for_each(|update| self.writer.update(update));
        }
        if marks.stage != self.basis {
            return Ok(());
        }
        event.result = None;
        let flush = Request { op: Op::Fsync, op_flags: 0, ..event.at(0, 0) };
        let request = match (marks.preflush, event.length) {
            (false, 0) => {
                self.names.count(NoteKind::OtherCommands);
                return Ok(());
            }
            (true, 0) => flush,
            (true, _) if self.basis == Stage::Queue => {
                self.names.count(NoteKind::FlushingWrites);
                self.write(flush)?;
                event
            }
            _ => event,
        };
        let id = self.write(request)?;
        self.matcher.expect(id, &request, marks);
        Ok(())
    }
}
