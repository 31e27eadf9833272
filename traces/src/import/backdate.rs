//! Puts requests that were written down as they ended in the order that they began.
//!
//! One that stalled may belong any distance back, so nothing is given until all have been seen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};

use serde::{Deserialize, Serialize};

use super::parser::imported;
use crate::{Error, FileId, Op, Request, Result, ThreadId, limits};

/// How many are sorted in memory on their way to the temporary file.
const WINDOW: usize = 1 << 16;
const OPS: [Op; 4] = [Op::Read, Op::Write, Op::Discard, Op::Fsync];

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    start: i64,
    number: u64,
    took: u64,
    ids: (u32, u32),
    op: (usize, u32),
    span: (u64, u64),
}

pub struct Backdated {
    window: BinaryHeap<Reverse<Entry>>,
    sorted: BufWriter<File>,
    spilled: u64,
    latest_spilled: i64,
    /// Those that began before one that had been spilled already.
    stalled: Vec<Entry>,
    count: u64,
}

impl Backdated {
    pub fn new() -> Result<Self> {
        let (window, stalled) = Default::default();
        let sorted = BufWriter::new(tempfile::tempfile()?);
        Ok(Self { window, sorted, spilled: 0, latest_spilled: i64::MIN, stalled, count: 0 })
    }

    /// Takes a request whose times are both late by its latency.
    pub fn push(&mut self, late: &Request) -> Result<()> {
        let took = late.latency().unwrap_or(0);
        let entry = Entry {
            start: late.submit as i64 - took as i64,
            number: self.count,
            took,
            ids: (late.thread.0, late.file.0),
            op: (OPS.iter().position(|op| *op == late.op).unwrap_or(0), late.op_flags),
            span: (late.offset, late.length),
        };
        self.count += 1;
        if entry.start >= self.latest_spilled {
            self.window.push(Reverse(entry));
            return self.spill_beyond(WINDOW);
        }
        self.stalled.push(entry);
        if self.stalled.len() > limits::IN_FLIGHT {
            return Err(Error::Incoherent(
                "over a million requests were each overtaken by 65,536 others, which is past the limit; check the unit of the latencies".into(),
            ));
        }
        Ok(())
    }

    fn spill_beyond(&mut self, kept: usize) -> Result<()> {
        while self.window.len() > kept
            && let Some(Reverse(entry)) = self.window.pop()
        {
            (self.latest_spilled, self.spilled) = (entry.start, self.spilled + 1);
            let config = bincode::config::standard();
            bincode::serde::encode_into_std_write(entry, &mut self.sorted, config)
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Gives them all, from time zero.
    pub fn drain(mut self, mut give: impl FnMut(Request) -> Result<()>) -> Result<()> {
        self.spill_beyond(0)?;
        let mut file = self.sorted.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        self.stalled.sort_unstable_by(|one, other| other.cmp(one));
        let (mut sorted, mut origin) = (BufReader::new(file), None);
        let mut give = |Entry { start, took, ids, op, span, .. }| {
            let submit = (start - *origin.get_or_insert(start)) as u64;
            let request = imported(submit, ThreadId(ids.0), OPS[op.0], FileId(ids.1));
            give(Request {
                complete: Some(submit + took),
                op_flags: op.1,
                ..request.at(span.0, span.1)
            })
        };
        for _ in 0..self.spilled {
            let entry: Entry =
                bincode::serde::decode_from_std_read(&mut sorted, bincode::config::standard())
                    .map_err(io::Error::other)?;
            while let Some(stalled) = self.stalled.pop_if(|stalled| *stalled < entry) {
                give(stalled)?;
            }
            give(entry)?;
        }
        Ok(())
    }
}
