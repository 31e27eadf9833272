//! Which integer goes in which column. Zero stands for "unknown" wherever a value is optional.

use super::Malformed;
use super::columns::{Row, unzigzag, zigzag};
use crate::{
    Api, BlockTime, Delivery, Dependency, FileId, Flags, Milestone, Op, QueueId, Request,
    RequestId, ThreadId, Update, Wait,
};

pub fn narrow<T: TryFrom<u64>>(cell: u64) -> Result<T, Malformed> {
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

/// Its threads are counted from `base`, which they mostly are.
#[inline]
fn pack_delivery(delivery: Option<Delivery>, base: u64) -> [u64; 3] {
    let Some(delivery) = delivery else { return [0; 3] };
    [
        relative(Some(delivery.receiver().0.into()), base),
        delivery.delay_ns() / Delivery::TICK_NS,
        optional(delivery.helper().map(|helper| helper.0.into())),
    ]
}

#[inline]
fn unpack_delivery(cells: [u64; 3], base: u64) -> Result<Option<Delivery>, Malformed> {
    let [receiver, delay_ticks, helper] = cells;
    let Some(receiver) = absolute(receiver, base) else { return Ok(None) };
    let helper = helper.checked_sub(1).map(narrow).transpose()?.map(ThreadId);
    let delay_ns = delay_ticks.saturating_mul(Delivery::TICK_NS);
    Ok(Some(Delivery::new(ThreadId(narrow(receiver)?), delay_ns).through(helper)))
}

impl Row<24> for Request {
    #[inline]
    fn pack(&self) -> [u64; 24] {
        let [receiver, delay, helper] = pack_delivery(self.delivery, self.thread.0.into());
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
            self.block.map_or(0, BlockTime::queue_ns),
            self.block.map_or(0, BlockTime::device_ns),
            receiver,
            delay,
            helper,
        ]
    }

    #[inline]
    fn unpack(cells: [u64; 24]) -> Result<Self, Malformed> {
        let [submit, due, accept, complete, reap, thread, queue, batch, api, op, rest @ ..] = cells;
        let [file, offset, length, result, flags, op_flags, segments, priority, rest @ ..] = rest;
        let [minimum, queue_ns, device_ns, delivery @ ..] = rest;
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
            block: BlockTime::new(queue_ns, device_ns),
            delivery: unpack_delivery(delivery, thread)?,
        })
    }
}

impl Row<14> for Update {
    fn pack(&self) -> [u64; 14] {
        let [receiver, delay, helper] = pack_delivery(self.delivery, 0);
        [
            self.id.0,
            optional(self.accept),
            optional(self.complete),
            optional(self.reap),
            optional(self.result.map(zigzag)),
            self.flags.bits().into(),
            self.reap_minimum.into(),
            optional(self.offset),
            optional(self.length),
            self.block.map_or(0, BlockTime::queue_ns),
            self.block.map_or(0, BlockTime::device_ns),
            receiver,
            delay,
            helper,
        ]
    }

    fn unpack(cells: [u64; 14]) -> Result<Self, Malformed> {
        let [id, accept, complete, reap, result, flags, reap_minimum, offset, length, rest @ ..] =
            cells;
        let [queue_ns, device_ns, delivery @ ..] = rest;
        Ok(Self {
            id: RequestId(id),
            accept: accept.checked_sub(1),
            complete: complete.checked_sub(1),
            reap: reap.checked_sub(1),
            result: result.checked_sub(1).map(unzigzag),
            flags: Flags::from_bits_retain(narrow(flags)?),
            reap_minimum: narrow(reap_minimum)?,
            offset: offset.checked_sub(1),
            length: length.checked_sub(1),
            block: BlockTime::new(queue_ns, device_ns),
            delivery: unpack_delivery(delivery, 0)?,
        })
    }
}

/// A wait as stored. It mostly begins just after a request is accepted, and often ends with that
/// request, so its times are kept relative to one in the same chunk.
pub struct WaitRow([u64; 8]);

impl Row<8> for WaitRow {
    fn pack(&self) -> [u64; 8] {
        self.0
    }

    fn unpack(cells: [u64; 8]) -> Result<Self, Malformed> {
        Ok(Self(cells))
    }
}

fn bases(anchor: Option<&Request>) -> (u64, u64) {
    anchor.map_or((0, 0), |anchor| {
        (anchor.accept.unwrap_or(anchor.submit), anchor.end().unwrap_or(0))
    })
}

impl WaitRow {
    #[inline]
    pub fn new(wait: &Wait, requests: &[Request]) -> Self {
        let index =
            requests.partition_point(|request| request.submit <= wait.start).saturating_sub(1);
        let (anchor, length) = (requests.get(index), wait.end - wait.start);
        let (accepted, ended) = bases(anchor);
        let start = anchor.map_or(wait.start, |_| zigzag(wait.start.wrapping_sub(accepted) as i64));
        let after_anchor =
            wait.end.checked_sub(ended).filter(|&gap| anchor.is_some() && gap < length);
        let (thread, queue, reaped) =
            (wait.thread.0.into(), wait.queue.0.into(), optional(wait.reaped.map(u64::from)));
        let anchor = optional(anchor.map(|_| index as u64));
        Self([
            start,
            after_anchor.unwrap_or(length),
            thread,
            queue,
            wait.minimum.into(),
            reaped,
            anchor,
            after_anchor.is_some().into(),
        ])
    }

    #[inline]
    pub fn resolve(&self, requests: &[Request]) -> Result<Wait, Malformed> {
        let [start, end, thread, queue, minimum, reaped, anchor, ends_after_anchor] = self.0;
        let anchor = anchor
            .checked_sub(1)
            .map(|index| requests.get(index as usize).ok_or("a wait refers to no request"))
            .transpose()?;
        let (accepted, ended) = bases(anchor);
        let start = anchor.map_or(start, |_| accepted.wrapping_add(unzigzag(start) as u64));
        Ok(Wait {
            start,
            end: end.saturating_add(if ends_after_anchor == 0 { start } else { ended }),
            thread: ThreadId(narrow(thread)?),
            queue: QueueId(narrow(queue)?),
            minimum: narrow(minimum)?,
            reaped: reaped.checked_sub(1).map(narrow).transpose()?,
        })
    }
}

/// A dependency as stored. Where the chunk has both times, it keeps how much longer than the delay
/// the request really waited, since for one dependency of each request that is nothing.
pub struct DependencyRow([u64; 4]);

const IS_SLACK: u64 = 4;

impl Row<4> for DependencyRow {
    fn pack(&self) -> [u64; 4] {
        self.0
    }

    fn unpack(cells: [u64; 4]) -> Result<Self, Malformed> {
        Ok(Self(cells))
    }
}

/// The time from the milestone of the request `distance` rows back to the submit of row `index`.
#[inline]
fn interval(requests: &[Request], index: u64, distance: u64, milestone: Milestone) -> Option<u64> {
    let earlier = requests.get(index.checked_sub(distance)? as usize)?;
    requests.get(index as usize)?.submit.checked_sub(milestone.of(earlier)?)
}

impl DependencyRow {
    #[inline]
    pub fn new(dependency: &Dependency, first_id: u64, requests: &[Request]) -> Self {
        let &Dependency { request, on, milestone, delay_ns } = dependency;
        let index = request.0 - first_id;
        let distance = request.0 - on.0;
        let interval = interval(requests, index, distance, milestone);
        match interval.and_then(|interval| interval.checked_sub(delay_ns)) {
            Some(slack) => Self([index, distance, milestone as u64 | IS_SLACK, slack]),
            None => Self([index, distance, milestone as u64, delay_ns]),
        }
    }

    #[inline]
    pub fn resolve(&self, first_id: u64, requests: &[Request]) -> Option<Dependency> {
        let [index, distance, kind, time] = self.0;
        let milestone = *Milestone::ALL.get((kind & !IS_SLACK) as usize)?;
        let request = first_id.checked_add(index).filter(|_| index < requests.len() as u64)?;
        let delay_ns = match kind & IS_SLACK {
            0 => time,
            _ => interval(requests, index, distance, milestone)?.checked_sub(time)?,
        };
        let on = RequestId(request.checked_sub(distance)?);
        Some(Dependency { request: RequestId(request), on, milestone, delay_ns })
    }
}
