//! Turns the block layer's events into requests, matching completions through merges and splits.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::names::Names;
use super::parser::{Item, Marks, Stage, imported};
use crate::{File, FileId, Flags, Op, Request, RequestId, Thread, Update, text};

const RWF_DSYNC: u32 = 2;
/// Past this many unanswered pieces, the capture is taken to lack their completions.
const MOST_PENDING: usize = 1 << 18;

/// One event of blktrace, from either its binary or its text form.
pub struct BlockEvent<'a> {
    pub time: u64,
    pub stage: Stage,
    pub device: (u32, u32),
    pub pid: u32,
    pub process: &'a [u8],
    pub op: Op,
    pub preflush: bool,
    pub fua: bool,
    pub offset: u64,
    pub length: u64,
    pub error: i64,
}

impl BlockEvent<'_> {
    pub fn into_item(self, names: &mut Names) -> Item {
        let (major, minor) = self.device;
        let file = names.file(&[&major.to_le_bytes(), &minor.to_le_bytes()], || File {
            block_device: true,
            ..File::opened(format!("block_{major}_{minor}"), true)
        });
        let thread = match self.stage {
            // The kernel gives a thread's id, and never its process's.
            Stage::Queue | Stage::Issue => names.thread(&[&self.pid.to_le_bytes()], || {
                Thread::new(self.pid, self.pid, text::from_bytes(self.process))
            }),
            _ => crate::ThreadId(0),
        };
        let mut request = imported(self.time, thread, self.op, file).at(self.offset, self.length);
        request.op_flags = if self.fua && self.op == Op::Write { RWF_DSYNC } else { 0 };
        request.result = (self.error != 0).then_some(-self.error.abs());
        Item { request, block: Some(Marks { stage: self.stage, preflush: self.preflush }) }
    }
}

/// Captures drop events. So when a completion could be an old request's or a far newer one's, it
/// is given to neither. These are the least gaps between two such, for data and for flushes.
const AMBIGUOUS_NS: [u64; 2] = [1_000_000, 1_000_000_000];

fn is_ambiguous(older: u64, newer: u64, now: u64, least_gap: u64) -> bool {
    newer - older > least_gap.max(3 * (now - newer))
}

struct Pending {
    submit: u64,
    /// Whether it asked for a flush before or after itself.
    is_flushed: bool,
    bytes_left: u64,
    result: i64,
}

#[derive(Default)]
pub struct Matcher {
    /// Unanswered stretches: device, operation, start and request, to end.
    pieces: BTreeMap<(FileId, Op, u64, RequestId), u64>,
    requests: FxHashMap<RequestId, Pending>,
    flushes: FxHashMap<FileId, VecDeque<(RequestId, u64)>>,
    /// Writes that came with a flush. The kernel may report their real end later, with no length.
    echoes: VecDeque<((FileId, u64), RequestId)>,
    pub ambiguous: u64,
}

impl Matcher {
    pub fn expect(&mut self, id: RequestId, request: &Request, marks: Marks) {
        if request.op == Op::Fsync {
            let flushes = self.flushes.entry(request.file).or_default();
            flushes.truncate(1024);
            return flushes.push_back((id, request.submit));
        }
        if self.pieces.len() >= MOST_PENDING {
            let oldest_kept = id.0.saturating_sub(MOST_PENDING as u64 / 8);
            self.pieces.retain(|key, _| key.3.0 >= oldest_kept);
            self.requests.retain(|id, _| id.0 >= oldest_kept);
        }
        self.pieces.insert(
            (request.file, request.op, request.offset, id),
            request.offset.saturating_add(request.length),
        );
        self.requests.insert(
            id,
            Pending {
                submit: request.submit,
                is_flushed: marks.preflush || request.op_flags == RWF_DSYNC,
                bytes_left: request.length,
                result: if request.op.transfers() { request.length as i64 } else { 0 },
            },
        );
    }

    /// Adds an update for each request that this completion or requeue ends.
    pub fn answer(&mut self, event: &Request, marks: Marks, basis: Stage, ended: &mut Vec<Update>) {
        let ending = |id, result| match marks.stage {
            Stage::Requeue => Update::flagged(id, Flags::REJECTED),
            _ => Update {
                complete: Some(event.submit),
                result: Some(event.result.unwrap_or(result)),
                ..Update::new(id)
            },
        };
        let (place, is_write) = ((event.file, event.offset), event.op == Op::Write);
        if event.length == 0 {
            let echo = self.echoes.iter().position(|echo| is_write && echo.0 == place);
            if let Some((_, id)) = echo.and_then(|index| self.echoes.remove(index)) {
                return ended.push(Update { result: event.result, ..ending(id, 0) });
            }
            // The device's flush command ends first, and then the empty write that asked for it.
            let is_the_end = if basis == Stage::Queue { is_write } else { marks.preflush };
            let flush = is_the_end.then(|| self.flush_ended(event)).flatten();
            return ended.extend(flush.map(|id| ending(id, 0)));
        }
        if self.give_up_if_ambiguous(event) {
            return;
        }

        let (mut from, to) = (event.offset, event.offset.saturating_add(event.length));
        let key = |offset, id| (event.file, event.op, offset, RequestId(id));
        while from < to {
            // The oldest that starts here, or one that was split around here, or the next along.
            let ahead = self.pieces.range(key(from, 0)..key(to, 0)).next();
            let around = || {
                self.pieces
                    .range(key(0, 0)..key(from, 0))
                    .rev()
                    .take(8)
                    .find(|(_, end)| **end > from)
            };
            let Some((&found, &end)) =
                ahead.filter(|(piece, _)| piece.2 == from).or_else(around).or(ahead)
            else {
                return;
            };
            let (start, id) = (found.2, found.3);
            let (covered_from, covered_to) = (start.max(from), end.min(to));
            self.pieces.remove(&found);
            self.pieces.extend(
                [(start, covered_from), (covered_to, end)]
                    .into_iter()
                    .filter(|(start, end)| start < end)
                    .map(|(start, end)| (key(start, id.0), end)),
            );
            from = covered_to;
            let Some(pending) = self.requests.get_mut(&id) else { continue };
            pending.bytes_left = pending.bytes_left.saturating_sub(covered_to - covered_from);
            pending.result = event.result.unwrap_or(pending.result);
            if pending.bytes_left == 0 {
                ended.push(ending(id, pending.result));
                if pending.is_flushed && basis == Stage::Queue {
                    self.echoes.push_front((place, id));
                    self.echoes.truncate(256);
                }
                self.requests.remove(&id);
            }
        }
    }

    fn flush_ended(&mut self, event: &Request) -> Option<RequestId> {
        let flushes = self.flushes.get_mut(&event.file)?;
        let (id, submit) = flushes.pop_front()?;
        let rival = flushes
            .pop_front_if(|next| is_ambiguous(submit, next.1, event.submit, AMBIGUOUS_NS[1]));
        self.ambiguous += u64::from(rival.is_some());
        rival.is_none().then_some(id)
    }

    fn give_up_if_ambiguous(&mut self, event: &Request) -> bool {
        let key = |id| (event.file, event.op, event.offset, RequestId(id));
        let starting_here = self.pieces.range(key(0)..key(u64::MAX));
        let mut rivals =
            starting_here.filter_map(|(key, _)| Some((*key, self.requests.get(&key.3)?.submit)));
        let Some((older, newer)) = rivals.next().zip(rivals.next()) else { return false };
        let is_ambiguous = is_ambiguous(older.1, newer.1, event.submit, AMBIGUOUS_NS[0]);
        for (key, _) in [older, newer].into_iter().filter(|_| is_ambiguous) {
            self.pieces.remove(&key);
            self.requests.remove(&key.3);
        }
        self.ambiguous += u64::from(is_ambiguous);
        is_ambiguous
    }
}
