//! fio's logs of latency, with a line for each request as it ends:
//!
//! ```text
//! time in ms, latency in ns, direction, bytes, [offset,] [priority,] [issue time in ns]
//! ```
//!
//! Its logs of averages, of bandwidth and of IOPS have the same columns.

use crate::import::cells::{Bad, Cells, scaled, starts_as_number, whole, words};
use crate::import::names::Names;
use crate::import::parser::{Item, LineParser, imported};
use crate::{Error, File, NoteKind, Op, Result, Thread};

const REMEDY: &str = "for a log of requests, run fio with write_lat_log=NAME log_avg_msec=0 log_offset=1, and import NAME_lat.1.log";

/// A job's logs of total and of completion latency hold the same requests.
pub fn check_apart<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    let is_given = |other: String| names.clone().any(|name| name == other);
    let is_twin =
        |name: &&str| name.contains("_clat.") && is_given(name.replace("_clat.", "_lat."));
    names.clone().find(is_twin).map_or(Ok(()), |name| {
        Err(Error::Incoherent(format!(
            "{name} holds the same requests as the job's _lat log; import one or the other"
        )))
    })
}

pub struct LatencyLog {
    cells: Cells,
    /// The file's name. The log names neither its job nor its target.
    name: String,
    /// How many cells a line has.
    width: usize,
    has_offsets: bool,
}

impl LatencyLog {
    pub fn new(delimiter: u8, path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path).into();
        Self { cells: Cells::new(delimiter), name, width: 7, has_offsets: true }
    }

    /// Learns the columns from the first lines, and refuses a log of anything but requests.
    pub fn study(&mut self, sample: &[Vec<u8>], is_vouched_for: bool) -> Result<()> {
        let mut rows = Vec::new();
        for line in sample {
            if self.resembles(line) {
                let value = |index| whole(self.cells.get(index), "").unwrap_or(0);
                rows.push(Vec::from_iter((0..self.cells.len()).map(value)));
            }
        }
        let as_wide = |width: &usize| rows.iter().filter(|row| row.len() == *width).count();
        let width = (4..=8).max_by_key(as_wide).filter(|_| !rows.is_empty());
        let Some(width) = width else { return Ok(()) };
        // A fifth and last column is the offset before fio 3.18, and since then the priority.
        self.width = width;
        self.has_offsets = width > 5 || rows.iter().any(|row| row.get(4) > Some(&1));

        let name = self.name.to_ascii_lowercase();
        let is_named = |kind: &str| {
            name.contains(&format!("_{kind}.")) || name.starts_with(&format!("{kind}."))
        };
        let others = [("bw", "bandwidth"), ("iops", "IOPS"), ("slat", "submission times")];
        let fault = if rows.iter().all(|row| row[3] == 0 || row[2] > 2) {
            format!("it is a fio log of averages, which holds no requests; {REMEDY}")
        } else if let Some((_, what)) = others.iter().find(|(kind, _)| is_named(kind)) {
            format!("by its name it is fio's log of {what}, and not of latencies; {REMEDY}")
        } else if is_vouched_for || is_named("lat") || is_named("clat") {
            return Ok(());
        } else {
            let doubt = "it could be fio's log of latency, of bandwidth or of IOPS, which only their names \
                tell apart; if it holds latencies, say that its format is fio_latency";
            return Err(Error::AmbiguousFormat(doubt.into()));
        };
        Err(Error::Unrecognised(fault))
    }
}

impl LineParser for LatencyLog {
    fn parse(&mut self, line: &[u8], names: &mut Names) -> Result<Option<Item>, Bad> {
        self.cells.split(line);
        let (found, cell) = (self.cells.len(), |index| self.cells.get(index));
        if found != self.width {
            return Err(format!(
                "it has {found} cells and others have {}, as in a torn line",
                self.width
            ));
        }
        let (mut end, took) = (scaled(cell(0), "time", 1_000_000)?, whole(cell(1), "latency")?);
        let op = *[Op::Read, Op::Write, Op::Discard]
            .get(whole(cell(2), "direction")? as usize)
            .ok_or("the direction is not 0, 1 or 2")?;
        let length = whole(cell(3), "size")?;
        let offset = if self.has_offsets { whole(cell(4), "offset")? } else { 0 };
        // Only the log of completion latencies fills it in.
        if found == 7
            && let issue @ 1.. = whole(cell(6), "issue time")?
        {
            end = issue.saturating_add(took);
        }
        if !self.has_offsets {
            names.count(NoteKind::NoOffsets);
        }
        let key = [self.name.as_bytes()];
        let file = names.file(&key, || File::opened(&self.name, true));
        let thread = names.thread(&key, || Thread { name: self.name.clone(), ..Thread::default() });
        let mut request = imported(end, thread, op, file).at(offset, length);
        request.complete = Some(end.saturating_add(took));
        Ok(Some(Item::request(request)))
    }

    fn resembles(&mut self, line: &[u8]) -> bool {
        self.cells.split(line);
        let (width, value) = (self.cells.len(), |index| whole(self.cells.get(index), "").ok());
        let is_direction = |index| matches!(value(index), Some(0..=2));
        // `log_window_value=both` puts the maximum after the average.
        let has_both = width > 5 && is_direction(3) && value(4) == Some(0);
        (4..=8).contains(&width)
            && words(self.cells.get(0)).count() == 1
            && (0..width).all(|index| starts_as_number(self.cells.get(index)))
            && (is_direction(2) && value(3) != Some(1) || has_both)
    }
}
