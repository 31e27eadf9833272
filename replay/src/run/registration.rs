//! Registers files and buffers with the rings whose recorded queues had done so.

use std::collections::BTreeSet;

use iotape_traces::{Api, Flags, Note, NoteKind};

use super::descriptors::Descriptor;
use super::shared::Run;
use crate::plan::assignment::Assignment;
use crate::plan::usage::Usage;

/// Says so if any ring was refused.
pub fn register(run: &mut Run, usage: &Usage, assignment: &Assignment) -> Option<Note> {
    let mut wanted = vec![(BTreeSet::new(), false); run.slots.len()];
    for (&(lane, _), &slot) in &assignment.slot_of {
        let queue = &usage.queues[&lane];
        for &file in &queue.registered {
            if let Descriptor::Open(fd, _) = run.descriptors.of(file, Some(slot)) {
                wanted[slot].0.insert(fd);
            }
        }
        wanted[slot].1 |= queue.flags.contains(Flags::FIXED_BUFFER);
    }
    let mut refusals = Vec::new();
    for (slot, (files, has_buffers)) in run.slots.iter_mut().zip(wanted) {
        if slot.api != Api::Uring {
            continue;
        }
        let files = Vec::from_iter(files);
        match (!files.is_empty()).then(|| slot.queue.register_files(&files)) {
            Some(Ok(())) => slot.registered_files = files,
            Some(Err(error)) => refusals.push(error),
            None => {}
        }
        if has_buffers {
            // In the order of `FOR_READS` and `FOR_WRITES`.
            // SAFETY: both arenas are the run's, and it drops each slot's queue before either.
            match unsafe { slot.queue.register_buffers(&[slot.reads.whole(), run.writes.whole()]) }
            {
                Ok(()) => slot.has_registered_buffers = true,
                Err(error) => refusals.push(error),
            }
        }
    }
    NoteKind::RegistrationRefused { cause: refusals.first()?.to_string() }
        .times(refusals.len() as u64)
}
