//! Which integer goes in which column. Zero stands for "unknown" wherever a value is optional.

use super::Malformed;
use super::columns::{Row, unzigzag, zigzag};
use crate::{Api, FileId, Flags, Op, QueueId, Request, RequestId, ThreadId, Update, Wait};

fn narrow<T: TryFrom<u64>>(cell: u64) -> Result<T, Malformed> {
    T::try_from(cell).map_err(|_| "a number is too large for its column")
}

fn optional(value: Option<u64>) -> u64 {
    value.map_or(0, |value| value.wrapping_add(1))
}

fn relative(time: Option<u64>, to: u64) -> u64 {
    optional(time.map(|time| zigzag(time.wrapping_sub(to) as i64)))
}

fn absolute(cell: u64, from: u64) -> Option<u64> {
    Some(from.wrapping_add(unzigzag(cell.checked_sub(1)?) as u64))
}

/// The result that a request has when all goes well, which is therefore stored as a constant.
fn full_result(op: Op, length: u64) -> u64 {
    if op.transfers() { length } else { 0 }
}

impl Row<19> for Request {
    #[inline]
    fn pack(&self) -> [u64; 19] {
        [
            self.submit,
            relative(self.due, self.submit),
            relative(self.accept, self.submit),
            relative(self.complete, self.submit),
            relative(self.reap, self.complete.unwrap_or(self.submit)),
            self.thread.0.into(),
            optional(self.queue.map(|queue| queue.0.into())),
            self.batch,
            self.api as u64,
            self.op as u64,
            self.file.0.into(),
            self.offset,
            self.length,
            relative(self.result.map(|result| result as u64), full_result(self.op, self.length)),
            self.flags.bits().into(),
            self.op_flags.into(),
            self.segments.into(),
            self.priority.into(),
            self.reap_minimum.into(),
        ]
    }

    #[inline]
    fn unpack(cells: [u64; 19]) -> Result<Self, Malformed> {
        let [submit, due, accept, complete, reap, thread, queue, batch, api, op, rest @ ..] = cells;
        let [file, offset, length, result, flags, op_flags, segments, priority, minimum] = rest;
        let op = Op::from_code(op).ok_or("a request has an unknown operation")?;
        let complete = absolute(complete, submit);
        Ok(Self {
            due: absolute(due, submit),
            submit,
            accept: absolute(accept, submit),
            complete,
            reap: absolute(reap, complete.unwrap_or(submit)),
            thread: ThreadId(narrow(thread)?),
            queue: queue.checked_sub(1).map(narrow).transpose()?.map(QueueId),
            batch,
            api: Api::from_code(api).ok_or("a request has an unknown interface")?,
            op,
            file: FileId(narrow(file)?),
            offset,
            length,
            result: absolute(result, full_result(op, length)).map(|result| result as i64),
            flags: Flags::from_bits_retain(narrow(flags)?),
            op_flags: narrow(op_flags)?,
            segments: narrow(segments)?,
            priority: narrow(priority)?,
            reap_minimum: narrow(minimum)?,
        })
    }
}

impl Row<7> for Update {
    fn pack(&self) -> [u64; 7] {
        [
            self.id.0,
            optional(self.accept),
            optional(self.complete),
            optional(self.reap),
            optional(self.result.map(zigzag)),
            self.flags.bits().into(),
            self.reap_minimum.into(),
        ]
    }

    fn unpack(cells: [u64; 7]) -> Result<Self, Malformed> {
        let [id, accept, complete, reap, result, flags, reap_minimum] = cells;
        Ok(Self {
            id: RequestId(id),
            accept: accept.checked_sub(1),
            complete: complete.checked_sub(1),
            reap: reap.checked_sub(1),
            result: result.checked_sub(1).map(unzigzag),
            flags: Flags::from_bits_retain(narrow(flags)?),
            reap_minimum: narrow(reap_minimum)?,
        })
    }
}

impl Row<6> for Wait {
    #[inline]
    fn pack(&self) -> [u64; 6] {
        let (thread, queue) = (self.thread.0.into(), self.queue.0.into());
        let reaped = optional(self.reaped.map(u64::from));
        [self.start, self.end - self.start, thread, queue, self.minimum.into(), reaped]
    }

    #[inline]
    fn unpack(
        [start, length, thread, queue, minimum, reaped]: [u64; 6],
    ) -> Result<Self, Malformed> {
        Ok(Self {
            start,
            end: start.saturating_add(length),
            thread: ThreadId(narrow(thread)?),
            queue: QueueId(narrow(queue)?),
            minimum: narrow(minimum)?,
            reaped: reaped.checked_sub(1).map(narrow).transpose()?,
        })
    }
}
