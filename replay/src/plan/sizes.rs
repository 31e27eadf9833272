//! Keeps the order that a file's size depends on, at any pace.
//!
//! A read that overtook the write that made its bytes would come back short, and a store into a
//! mapping that overtook a truncate would fail. So each file has two streams: the requests that change
//! its size, and those that need it.

use std::collections::VecDeque;
use std::sync::Arc;

use iotape_traces::{Api, Flags, Op, Request};
use rustc_hash::FxHashMap;

use crate::run::cue::{Awaited, Cue, Enrolment, Marks, Stream};
use crate::scratch::Target;

/// A request that needs an older growth waits for the oldest that is kept.
const MOST_GROWTHS: usize = 256;

struct Growth {
    size: u64,
    done: Awaited,
}

#[derive(Default)]
struct Sizing {
    changes: Arc<Stream>,
    needs: Arc<Stream>,
    /// What it is sure to have, once the last request that cut it short is over.
    floor: u64,
    last_cut: Option<Awaited>,
    /// Since then.
    growths: VecDeque<Growth>,
}

#[derive(Default)]
pub struct Sizes {
    files: FxHashMap<usize, Sizing>,
    enrolment: Enrolment,
}

impl Sizes {
    /// Takes the next request, as it is placed on target number `index`. Its marks are to be reached at its own end.
    pub fn next(
        &mut self,
        request: &Request,
        worker: usize,
        (index, target): (usize, &Target),
        open_flags: i32,
    ) -> Cue {
        let unchanged = || Sizing { floor: target.size, ..Sizing::default() };
        let file = self.files.entry(index).or_insert_with(unchanged);
        let size = file.growths.back().map_or(file.floor, |growth| growth.size);
        let Request { offset, length, .. } = *request;
        let needed = match request.op {
            _ if request.api == Api::Mmap => Some(length),
            Op::Read if request.result.is_some() => Some(request.bytes().min(length)),
            Op::Read | Op::CloneSource => Some(length),
            _ => None,
        };
        let mut cue = Cue { own: Marks::of(worker), awaited: Vec::new() };
        if let Some(bytes) = needed {
            let end = offset.saturating_add(bytes).min(size);
            if end > file.floor {
                let enough = file.growths.partition_point(|growth| growth.size < end);
                cue.awaited.push(file.growths[enough].done.clone());
            } else {
                cue.awaited.extend(file.last_cut.clone());
            }
            if target.is_cut {
                self.enrolment.add(&file.needs, &cue.own);
            }
        } else if request.op == Op::Truncate && offset < size {
            cue.awaited.extend([file.changes.so_far(), file.needs.so_far()]);
            self.enrolment.add(&file.changes, &cue.own);
            file.floor = offset;
            file.last_cut = Some(file.changes.so_far());
            file.growths.clear();
        } else if let Some(grown) = size_after(request, open_flags, size)
            && grown > size
        {
            cue.awaited.extend(file.last_cut.clone());
            self.enrolment.add(&file.changes, &cue.own);
            if file.growths.len() == MOST_GROWTHS {
                file.growths.pop_front();
            }
            file.growths.push_back(Growth { size: grown, done: file.changes.so_far() });
        }
        // The kernel keeps a chain in order, and it must go in one call.
        if request.flags.contains(Flags::AFTER_LINK) {
            cue.awaited.clear();
        }
        cue
    }
}

/// The least size that a request leaves a file with, if it can make one longer.
fn size_after(request: &Request, open_flags: i32, size: u64) -> Option<u64> {
    let Request { offset, length, .. } = *request;
    match request.op {
        Op::Write if Target::appends(request, open_flags) => Some(size.saturating_add(length)),
        Op::Allocate if request.op_flags as i32 & libc::FALLOC_FL_KEEP_SIZE != 0 => None,
        Op::Write | Op::Clone | Op::Allocate => Some(offset.saturating_add(length)),
        Op::Truncate => Some(offset),
        _ => None,
    }
}
