//! How many of a trace's requests a setting has any bearing on.

use iotape_traces::{FileId, Note, NoteKind};

use super::usage::{FileUse, Usage};
use crate::{Batch, Cache, Clients, IoMode, Mechanism, Options, Pace, Setting};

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
            Setting::Cache => self.buffered(|file| file.transfers),
            Setting::Pace if !usage.untimed => usage.requests,
            Setting::Speed | Setting::Timer if is_paced => usage.requests,
            Setting::Timer if options.submit_window.is_some() => self.of(Setting::SubmitWindow),
            Setting::Pace | Setting::Speed | Setting::Timer => 0,
            Setting::Clients | Setting::Load | Setting::Cpus => usage.requests,
            _ if options.mechanism == Mechanism::Sync => 0,
            Setting::SubmitWindow if options.submit_batch == Batch::of(1) => 0,
            Setting::ReapWindow if options.reap_batch == Batch::of(1) => 0,
            _ => queued,
        }
    }

    /// The sum of some count over the files that go through the page cache.
    pub fn buffered(&self, count: fn(&FileUse) -> u64) -> u64 {
        let is_buffered = |id: FileId| match self.io {
            IoMode::Recorded => !self.usage.catalog[id].is_direct(),
            mode => mode == IoMode::Buffered,
        };
        self.usage
            .files
            .iter()
            .filter(|&(&id, _)| is_buffered(id))
            .map(|(_, file)| count(file))
            .sum()
    }

    /// A warning, if `setting` reaches under a tenth of the requests.
    pub fn shortfall(&self, setting: Setting) -> Option<Note> {
        let reached = self.of(setting);
        let requests = self.usage.requests;
        (reached * 10 < requests)
            .then(|| NoteKind::Unreached { setting: setting.to_string(), reached, requests }.into())
    }

    /// Asking the page cache costs a system call, so it is asked about one buffered read in this
    /// many: a thousand in all, or 20,000 for each second that a paced run lasts.
    pub fn sample_one_in(&self) -> u64 {
        let span_ns =
            (self.usage.last_submit - self.usage.first_submit) as f64 / self.options.speed;
        let affordable =
            if self.options.pace == Pace::Max { 0 } else { (span_ns / 50_000.0) as u64 };
        (self.buffered(|file| file.reads) / affordable.max(1000)).max(1)
    }

    /// What the trace lacks that a causal replay needs, if its length is to be a prediction.
    pub fn lacks(&self) -> impl Iterator<Item = Note> {
        let Self { usage, options, .. } = self;
        let has_note =
            |kind| usage.caveats.notes.iter().any(|note| note.kind.as_ref() == Some(&kind));
        let lacks = [
            (
                !usage.has_dependencies,
                "the trace has no wake-ups, so a wait for another thread takes its recorded time; record it again",
            ),
            (
                usage.has_dependencies && usage.lacks_turns && options.clients != Clients::Waiting,
                "the trace has no queries, so any clients are taken to wait for each answer, and group commit to stay as it was; for a server, replay the whole of a new recording",
            ),
            (
                usage.profile.has_queued_syncs,
                "its queries wait for asynchronous syncs, whose groups stay as they were",
            ),
            (
                !usage.knows_cache
                    && options.cache == Cache::Cold
                    && self.buffered(|file| file.reads) > 0,
                "the trace does not say which reads the page cache served, and the cache started cold",
            ),
            (
                has_note(NoteKind::AsyncOnly),
                "synchronous calls were not recorded, and take their recorded time",
            ),
            (
                has_note(NoteKind::PartOfLargerTrace),
                "requests that were filtered out take their recorded time",
            ),
            (
                usage.caveats.lost_events > 0 || usage.caveats.damaged_chunks > 0,
                "the trace has lost events",
            ),
        ];
        let is_predicting = options.pace == Pace::Causal && !usage.untimed;
        let lacks = lacks.into_iter().filter(move |&(is_so, _)| is_so && is_predicting);
        let hindrance = match options.clients {
            Clients::Auto if is_predicting && usage.profile.is_pipelined => {
                Some(NoteKind::Pipelined)
            }
            Clients::Auto if is_predicting && usage.has_lost_queries() => {
                Some(NoteKind::QueriesDropped)
            }
            _ => None,
        };
        let lacks = lacks.map(|(_, lack)| NoteKind::Lacking { lack: lack.into() });
        lacks.chain(hindrance).map(Note::from)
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
