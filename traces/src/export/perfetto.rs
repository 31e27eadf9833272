//! The JSON trace format that the Perfetto UI opens. A queue appears as a process, and its
//! requests are spread over as many rows as were in flight at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::Write;

use serde_json::json;

use crate::{Error, QueueId, Reader, Result, limits};

#[derive(Default)]
struct Track {
    /// When each busy row comes free.
    busy: BinaryHeap<Reverse<(u64, u32)>>,
    free: BinaryHeap<Reverse<u32>>,
}

/// Nanoseconds as the format's microseconds, with no rounding.
struct Micros(u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Track {
    fn depth(&self, pid: u32, time: u64, out: &mut impl Write) -> std::io::Result<()> {
        write!(
            out,
            ",\n{{\"ph\":\"C\",\"name\":\"depth\",\"pid\":{pid},\"ts\":{},\"args\":{{\"requests\":{}}}}}",
            Micros(time),
            self.busy.len()
        )
    }

    fn retire(&mut self, pid: u32, until: u64, out: &mut impl Write) -> std::io::Result<()> {
        while let Some(&Reverse((end, row))) =
            self.busy.peek().filter(|next| next.0.0 <= until && next.0.0 != u64::MAX)
        {
            self.busy.pop();
            self.free.push(Reverse(row));
            self.depth(pid, end, out)?;
        }
        Ok(())
    }
}

pub(super) fn write(reader: &mut Reader, out: &mut impl Write) -> Result<()> {
    let pid_of = |queue: Option<QueueId>| queue.map_or(1, |queue| queue.0 + 2);
    let name = |pid: u32, name: String| json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } });
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}", name(1, "no queue".into()))?;
    let (mut tracks, mut rows) = (BTreeMap::<u32, Track>::new(), 0);
    while let Some(chunk) = reader.next_chunk()? {
        for request in chunk.requests {
            let pid = pid_of(request.queue);
            if let Some(queue) = request.queue.filter(|_| !tracks.contains_key(&pid)) {
                write!(
                    out,
                    ",\n{}",
                    name(pid, format!("queue {} ({})", queue.0, chunk.catalog[queue].api))
                )?;
            }
            let track = tracks.entry(pid).or_default();
            track.retire(pid, request.submit, out)?;
            // Rows are threads to Perfetto, so their numbers must differ across queues.
            let row = track.free.pop().map_or(rows, |row| row.0);
            rows += u32::from(row == rows);
            if rows as usize > limits::IN_FLIGHT {
                return Err(Error::limit("requests in flight", limits::IN_FLIGHT));
            }
            let (phase, end) = match request.end() {
                Some(end) => (format!("\"X\",\"dur\":{}", Micros(end - request.submit)), Some(end)),
                None if request.unfinished() => ("\"B\"".into(), Some(u64::MAX)),
                None => ("\"i\"".into(), None),
            };
            let path = crate::text::printable(&chunk.catalog[request.file].path);
            let details = json!({ "path": path, "offset": request.offset, "length": request.length, "result": request.result, "tid": chunk.catalog[request.thread].tid });
            let (tid, time) = (row + 2 * limits::NAMES as u32, Micros(request.submit));
            write!(
                out,
                ",\n{{\"ph\":{phase},\"name\":\"{}\",\"pid\":{pid},\"tid\":{tid},\"ts\":{time},\"args\":{details}}}",
                request.op
            )?;
            match end {
                Some(end) => {
                    track.busy.push(Reverse((end, row)));
                    track.depth(pid, request.submit, out)?;
                }
                None => track.free.push(Reverse(row)),
            }
        }
    }
    tracks.iter_mut().try_for_each(|(&pid, track)| track.retire(pid, u64::MAX, out))?;
    Ok(writeln!(out, "\n]}}")?)
}
