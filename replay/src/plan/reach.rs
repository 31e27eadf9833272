//! How many of a trace's requests a setting has any bearing on.

use iotape_traces::{FileId, Note, NoteKind};

use super::usage::Usage;
use crate::{Batch, Cache, IoMode, Mechanism, Options, Pace, Setting};

pub struct Reach<'a> {
    pub usage: &'a Usage,
    pub options: &'a Options,
    pub io: IoMode,
}

impl Reach<'_> {
    fn of(&self, setting: Setting) -> u64 {
        let Self { usage, options, .. } = self;
        let queued: u64 = usage.queues.values().map(|queue| queue.requests).sum();
        let is_paced = !usage.untimed && options.pace != Pace::Max;
        match setting {
            Setting::Mechanism if options.mechanism == Mechanism::Null => usage.requests,
            Setting::Mechanism => queued,
            Setting::Cache if options.mechanism == Mechanism::Null => 0,
            Setting::Cache => self.buffered(),
            Setting::Pace if !usage.untimed => usage.requests,
            Setting::Speed | Setting::Timer if is_paced => usage.requests,
            Setting::Timer if options.submit_window.is_some() => self.of(Setting::SubmitWindow),
            Setting::Pace | Setting::Speed | Setting::Timer => 0,
            _ if options.mechanism == Mechanism::Sync => 0,
            Setting::SubmitWindow if options.submit_batch == Batch::of(1) => 0,
            Setting::ReapWindow if options.reap_batch == Batch::of(1) => 0,
            _ => queued,
        }
    }

    fn buffered(&self) -> u64 {
        let is_buffered = |id: FileId| match self.io {
            IoMode::Recorded => !self.usage.catalog[id].is_direct(),
            mode => mode == IoMode::Buffered,
        };
        self.usage
            .files
            .iter()
            .filter(|&(&id, _)| is_buffered(id))
            .map(|(_, file)| file.transfers)
            .sum()
    }

    /// A warning, if `setting` reaches under a tenth of the requests.
    pub fn shortfall(&self, setting: Setting) -> Option<Note> {
        let reached = self.of(setting);
        let requests = self.usage.requests;
        (reached * 10 < requests)
            .then(|| NoteKind::Unreached { setting: setting.to_string(), reached, requests }.into())
    }

    /// The shortfalls of the settings that were plainly asked for.
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        let options = self.options;
        let asked = [
            (Setting::Mechanism, options.mechanism != Mechanism::Recorded),
            (Setting::SubmitBatch, options.submit_batch != Batch::Recorded),
            (Setting::SubmitWindow, options.submit_window.is_some()),
            (Setting::ReapBatch, options.reap_batch != Batch::Recorded),
            (Setting::ReapWindow, options.reap_window.is_some()),
            (Setting::Speed, options.speed != 1.0),
            (Setting::Depth, options.depth.is_some()),
            (Setting::Cache, options.cache == Cache::Warm),
        ];
        asked
            .into_iter()
            .filter(|(_, is_asked)| *is_asked)
            .filter_map(|(setting, _)| self.shortfall(setting))
    }
}
