//! Keeps the order that a file's size depends on, at any pace.
//!
//! A read that overtook the write that made its bytes would come back short, and a store into a
//! mapping that overtook a truncate would fail. So each file has two streams: the requests that change
//! its size, and those that need it.

use std::collections::VecDeque;

use iotape_traces::{Api, Flags, Op, Request};
use rustc_hash::FxHashMap;

use super::dependencies::{Membership, Precondition};
use crate::scratch::Target;

/// A request that needs an older step waits for the oldest that is kept.
const MOST_STEPS: usize = 256;

/// A request's part in that order.
#[derive(Clone, Copy)]
pub struct SizeOrder {
    pub awaits: Option<Precondition>,
    pub member: Option<Membership>,
}

struct Sizing {
    /// What it is sure to have, once the last request that cut it short is over.
    floor: u64,
    last_cut: Option<u64>,
    /// Each size that it has grown to since, with the request that took it there.
    steps: VecDeque<(u64, u64)>,
}

#[derive(Default)]
pub struct Sizes {
    files: FxHashMap<usize, Sizing>,
    sequence: u64,
}

impl Sizes {
    /// Takes the next request on target number `index`, where it has this offset and length.
    pub fn next(
        &mut self,
        request: &Request,
        (index, target): (usize, &Target),
        open_flags: i32,
        (offset, length): (u64, u64),
    ) -> SizeOrder {
        self.sequence += 1;
        let own = self.sequence;
        let file = self.files.entry(index).or_insert_with(|| Sizing {
            floor: target.size,
            last_cut: None,
            steps: VecDeque::new(),
        });
        let size = file.steps.back().map_or(file.floor, |&(size, _)| size);
        let [changes, needs] = [0, 1].map(|stream| Some(2 * index as u32 + stream));
        let joining = |stream| Some(Membership { ended: (own, 0), streams: [stream, None, None] });
        let after =
            |last: u64, streams| Precondition { began: (last + 1, 0), streams, think_ns: 0 };
        let after_changes = |last: u64| after(last, [changes, None, None]);

        let needed = match request.op {
            _ if request.api == Api::Mmap => Some(length),
            Op::Read if request.result.is_some() => Some(request.bytes().min(length)),
            Op::Read | Op::CloneSource => Some(length),
            _ => None,
        };
        let mut order = SizeOrder { awaits: None, member: None };
        if let Some(bytes) = needed {
            let end = offset.saturating_add(bytes).min(size);
            let step = file.steps.partition_point(|&(size, _)| size < end);
            let grower = if end > file.floor { Some(file.steps[step].1) } else { None };
            order.awaits = grower.or(file.last_cut).map(after_changes);
            order.member = if target.is_cut { joining(needs) } else { None };
        } else if request.op == Op::Truncate && offset < size {
            *file = Sizing { floor: offset, last_cut: Some(own), steps: VecDeque::new() };
            order.awaits = Some(after(own - 1, [changes, needs, None]));
            order.member = joining(changes);
        } else if let Some(grown) =
            size_after(request, open_flags, size, offset, length).filter(|&new| new > size)
        {
            if file.steps.len() == MOST_STEPS {
                file.steps.pop_front();
            }
            file.steps.push_back((grown, own));
            order.awaits = file.last_cut.map(after_changes);
            order.member = joining(changes);
        }
        // The kernel keeps a chain in order, and it must go in one call.
        if request.flags.contains(Flags::AFTER_LINK) {
            order.awaits = None;
        }
        order
    }
}

/// The least size that a request leaves a file with, if it can make one longer.
fn size_after(
    request: &Request,
    open_flags: i32,
    size: u64,
    offset: u64,
    length: u64,
) -> Option<u64> {
    match request.op {
        Op::Write if Target::appends(request, open_flags) => Some(size.saturating_add(length)),
        Op::Allocate if request.op_flags as i32 & libc::FALLOC_FL_KEEP_SIZE != 0 => None,
        Op::Write | Op::Clone | Op::Allocate => Some(offset.saturating_add(length)),
        Op::Truncate => Some(offset),
        _ => None,
    }
}
