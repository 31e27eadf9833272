//! What a result says of itself before its first request.

use std::collections::BTreeSet;
use std::time::Duration;

use iotape_traces::{Api, Event, File, Note, NoteKind, Queue, QueueId, ReplaySettings, text};

use crate::clock::nanoseconds;
use crate::plan::schedule::LEAD_NS;
use crate::run::feeder::Feeder;
use crate::run::shared::Run;
use crate::scratch::{Facts, Scratch};
use crate::{Batch, Error, IoMode, Mechanism};

pub fn settings(feeder: &Feeder, io: IoMode) -> ReplaySettings {
    let options = feeder.options;
    let with_window = |batch: Batch, window: Option<Duration>| match window {
        Some(window) => format!("{batch} within {}", text::duration(nanoseconds(window))),
        None => batch.to_string(),
    };
    let used: BTreeSet<_> =
        feeder.assignment.slots.iter().map(|slot| slot.mechanism.name()).collect();
    let mut settings = ReplaySettings::default();
    settings.mechanism = match options.mechanism {
        Mechanism::Null => Mechanism::Null.to_string(),
        _ if used.is_empty() => Mechanism::Sync.to_string(),
        _ => Vec::from_iter(used).join("+"),
    };
    settings.submit_batch = with_window(options.submit_batch, options.submit_window);
    settings.reap_batch = with_window(options.reap_batch, options.reap_window);
    settings.pace = options.pace.to_string();
    settings.speed = options.speed;
    settings.depth = options.depth;
    settings.timer = options.timer.to_string();
    settings.cache = options.cache.to_string();
    settings.io = io.to_string();
    if let Some(application) = &feeder.assignment.application {
        application.describe(&mut settings);
    }
    if !options.warmup.is_zero() {
        settings.warmup_ns = LEAD_NS + nanoseconds(options.warmup);
    }
    settings
}

/// What the run will do otherwise than the trace has it.
pub fn notes(feeder: &Feeder) -> Vec<Note> {
    let Feeder { usage, assignment, layout, .. } = feeder;
    let mut notes = assignment.notes.clone();
    notes.extend(usage.inherited_notes());
    if feeder.lowers_real_time {
        let has_priorities =
            |mechanism: Mechanism| matches!(mechanism.api(), Api::Aio | Api::Uring);
        let queues = usage.queues.iter().filter(|&(&lane, queue)| {
            assignment.mechanism_of(lane, queue).is_some_and(has_priorities)
        });
        notes.extend(
            NoteKind::PriorityLowered.times(queues.map(|(_, queue)| queue.real_time).sum()),
        );
    }
    if let Some(layout) = layout {
        // io_uring has no discard, and uses `fallocate` even on a device.
        let has_uring = assignment.slots.iter().any(|slot| slot.mechanism.api() == Api::Uring);
        let mut as_holes = 0;
        for (id, file) in &usage.files {
            let [synchronous, queued] = file.device_discards;
            as_holes += match layout.targets[layout.files[id].0].is_device {
                true => queued * u64::from(has_uring),
                false => synchronous + queued,
            };
        }
        notes.extend(NoteKind::DiscardsAsHoles.times(as_holes));
    }
    notes
}

/// The result keeps the recorded paths and threads as labels, and says what really stood in.
pub fn definitions(
    feeder: &Feeder,
    run: &Run,
    scratch: Option<&Scratch>,
) -> Result<Vec<Event>, Error> {
    let usage = feeder.usage;
    let mut events: Vec<_> =
        usage.catalog.threads().map(|(id, thread)| Event::Thread(id, thread.clone())).collect();
    events.extend(
        (0..).zip(&run.slots).map(|(id, slot)| Event::Queue(QueueId(id), Queue::new(slot.api))),
    );
    for &id in usage.files.keys() {
        let mut file = usage.catalog[id].clone();
        file.identity = None;
        file.filesystem = None;
        file.deleted = false;
        if let Some(scratch) = scratch {
            let (target, flags) = scratch.layout.files[&id];
            let own = &scratch.layout.targets[target];
            let facts = match scratch.folder().filter(|_| !own.is_there_at_start()) {
                Some(folder) => Facts::of_files_in(folder)?,
                None if own.is_folder => continue,
                None => Facts::of(&scratch.path(target))?,
            };
            let mut identity = facts.identity;
            // Files that share a raw device, or have no inode yet, are still different files.
            identity.generation = if identity.inode == 0 { target as u32 } else { 0 };
            file.identity = Some(identity);
            file.filesystem = facts.filesystem;
            file.block_device = facts.block_device;
            file.open_flags = Some(if own.is_folder {
                File::O_DIRECTORY
            } else {
                File::portable_flags(flags as u32)
            });
            file.size = Some(own.size);
        }
        events.push(Event::File(id, file));
    }
    Ok(events)
}
