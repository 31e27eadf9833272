//! The JSON trace format that the Perfetto UI opens. A queue appears as a process, and its
//! requests are spread over as many rows as were in flight at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::Write;

use rustc_hash::FxHashMap;
use serde_json::json;

use super::perfetto_context::Context;
use crate::reader::parallel::Stage;
use crate::{Chunk, Error, FileId, Header, QueueId, Reader, Request, Result, limits, text};

/// A chunk's text is written in pieces of about this size, as its paths may be long.
const MOST_TEXT_BYTES: usize = 4 << 20;

/// One event of the output.
enum Mark {
    Name {
        pid: u32,
        name: Box<str>,
    },
    Depth {
        pid: u32,
        time: u64,
        requests: u32,
    },
    Other(Box<str>),
    /// Of the chunk's next request.
    Slice {
        row: u32,
        tid: Option<u32>,
    },
}

/// A chunk, laid out.
#[derive(Default)]
struct Page {
    marks: Vec<Mark>,
    /// As JSON strings.
    paths: FxHashMap<FileId, String>,
    text: Text,
}

#[derive(Default)]
struct Track {
    /// When each busy row comes free.
    busy: BinaryHeap<Reverse<(u64, u32)>>,
    free: BinaryHeap<Reverse<u32>>,
}

impl Track {
    fn depth(&self, pid: u32, time: u64) -> Mark {
        Mark::Depth { pid, time, requests: self.busy.len() as u32 }
    }

    fn retire(&mut self, pid: u32, until: u64, marks: &mut Vec<Mark>) {
        while let Some(&Reverse((end, row))) =
            self.busy.peek().filter(|next| next.0.0 <= until && next.0.0 != u64::MAX)
        {
            self.busy.pop();
            self.free.push(Reverse(row));
            marks.push(self.depth(pid, end));
        }
    }
}

fn tid_of(row: u32) -> u32 {
    row + 2 * limits::NAMES as u32
}

fn pid_of(request: &Request) -> u32 {
    request.queue.map_or(1, |queue| queue.0 + 2)
}

struct Layout {
    context: Context,
    tracks: BTreeMap<u32, Track>,
    /// Rows are threads to Perfetto, so their numbers must differ across queues.
    rows: u32,
}

impl Layout {
    fn place(&mut self, chunk: &Chunk, Page { marks, paths, .. }: &mut Page) -> Result<()> {
        marks.clear();
        paths.clear();
        marks.extend(
            self.context.events(chunk).iter().map(|own| Mark::Other(own.to_string().into())),
        );
        for step in chunk.steps.iter() {
            let request = step.row;
            if !request.counts() {
                self.context.step(step, None);
                continue;
            }
            let pid = pid_of(request);
            let track = self.tracks.entry(pid).or_insert_with(|| {
                let name =
                    |queue: QueueId| format!("queue {} ({})", pid - 2, chunk.catalog[queue].api);
                marks.extend(request.queue.map(|id| Mark::Name { pid, name: name(id).into() }));
                Track::default()
            });
            track.retire(pid, request.submit, marks);
            let row = track.free.pop().map_or(self.rows, |row| row.0);
            self.rows += u32::from(row == self.rows);
            if self.rows as usize > limits::IN_FLIGHT {
                return Err(Error::limit("requests in flight", limits::IN_FLIGHT));
            }
            let path = || json!(text::printable(&chunk.catalog[request.file].path)).to_string();
            paths.entry(request.file).or_insert_with(path);
            self.context.step(step, Some((pid, tid_of(row))));
            marks.push(Mark::Slice { row, tid: chunk.catalog[request.thread].tid });
            match request.end().or(request.unfinished().then_some(u64::MAX)) {
                Some(end) => {
                    track.busy.push(Reverse((end, row)));
                    marks.push(track.depth(pid, request.submit));
                }
                None => track.free.push(Reverse(row)),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Text(Vec<u8>);

impl Text {
    #[inline(always)]
    fn put(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    fn number(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(value))
    }

    #[inline]
    fn optional(&mut self, value: Option<impl itoa::Integer>) -> &mut Self {
        match value {
            Some(value) => self.number(value),
            None => self.put("null"),
        }
    }

    /// Nanoseconds as the format's microseconds, with no rounding.
    #[inline]
    fn micros(&mut self, ns: u64) -> &mut Self {
        self.number(ns / 1000).put(".");
        self.0.extend([100, 10, 1].map(|unit| b'0' + (ns % 1000 / unit % 10) as u8));
        self
    }

    fn name(&mut self, pid: u32, name: &str) {
        let name =
            json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } });
        self.put(&name.to_string());
    }

    fn depth(&mut self, pid: u32, time: u64, requests: u32) {
        self.put(r#"{"ph":"C","name":"depth","pid":"#).number(pid).put(r#","ts":"#).micros(time);
        self.put(r#","args":{"requests":"#).number(requests).put("}}");
    }

    fn slice(&mut self, request: &Request, row: u32, path: &str, tid: Option<u32>) {
        match request.latency() {
            Some(latency) => self.put(r#"{"ph":"X","dur":"#).micros(latency),
            None if request.unfinished() => self.put(r#"{"ph":"B""#),
            None => self.put(r#"{"ph":"i""#),
        };
        self.put(r#","name":""#).put(request.op.name()).put(r#"","pid":"#).number(pid_of(request));
        self.put(r#","tid":"#).number(tid_of(row));
        self.put(r#","ts":"#).micros(request.submit).put(r#","args":{"path":"#).put(path);
        self.put(r#","offset":"#)
            .number(request.offset)
            .put(r#","length":"#)
            .number(request.length);
        self.put(r#","result":"#)
            .optional(request.result)
            .put(r#","tid":"#)
            .optional(tid)
            .put("}}");
    }
}

impl Page {
    /// Turns the marks from `done` on into text, as far as there is room. Takes their requests.
    fn spell(&mut self, done: &mut usize, requests: &mut std::slice::Iter<Request>) {
        let text = &mut self.text;
        text.0.clear();
        while let Some(mark) = self.marks.get(*done).filter(|_| text.0.len() < MOST_TEXT_BYTES) {
            *done += 1;
            text.put(",\n");
            match *mark {
                Mark::Name { pid, ref name } => text.name(pid, name),
                Mark::Depth { pid, time, requests } => text.depth(pid, time, requests),
                Mark::Other(ref event) => _ = text.put(event),
                Mark::Slice { row, tid } => {
                    let request = requests.next().expect("each slice has its request");
                    text.slice(request, row, &self.paths[&request.file], tid);
                }
            }
        }
    }

    /// `with_output` waits for the page's turn, and calls what it is given.
    fn write<W: Write>(
        &mut self,
        requests: &[Request],
        with_output: impl FnOnce(&mut dyn FnMut(&mut W) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (mut done, mut requests) = (0, requests.iter());
        self.spell(&mut done, &mut requests);
        with_output(&mut |out| {
            while !self.text.0.is_empty() {
                out.write_all(&self.text.0)?;
                self.spell(&mut done, &mut requests);
            }
            Ok(())
        })
    }
}

pub(super) fn write<W: Write + Send>(
    header: &Header,
    reader: &mut Reader,
    out: &mut W,
) -> Result<()> {
    let mut layout = Layout { context: Context::new(header), tracks: BTreeMap::new(), rows: 0 };
    let mut page = Page::default();
    page.text.put("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n").name(1, "no queue");
    out.write_all(&page.text.0)?;
    let output = Stage::new(&mut *out);
    reader.in_parallel(
        |chunk, page| layout.place(chunk, page),
        |turn, rows, page: &mut Page| {
            page.write(rows.requests(), |write| output.try_visit(turn, |out| write(*out)))
        },
    )?;
    for (&pid, track) in &mut layout.tracks {
        track.retire(pid, u64::MAX, &mut page.marks);
    }
    page.write(&[], |write| write(&mut *out))?;
    for event in layout.context.finish() {
        write!(out, ",\n{event}")?;
    }
    Ok(writeln!(out, "\n]}}")?)
}
