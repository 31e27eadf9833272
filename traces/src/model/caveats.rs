use crate::{Gap, Header, Note, NoteKind, Summary, text};

/// What a trace lacks, and what was assumed in making it. Show these beside any figure.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Caveats {
    /// The file ends before it was finished.
    pub truncated: bool,
    /// The replay was stopped before the end of its input.
    pub interrupted: bool,
    /// Chunks that a salvage passed over.
    pub damaged_chunks: u64,
    /// Events that the recorder lost.
    pub lost_events: u64,
    /// When it lost them. Past a thousand gaps, the last one grows to cover the rest.
    pub gaps: Vec<Gap>,
    /// Everything else, with equal texts counted together.
    pub notes: Vec<Note>,
    /// The time of the first request, once one is read. Sentences count from it, as charts do.
    pub(crate) origin_ns: Option<u64>,
}

const MOST_KEPT: usize = 1000;
const TEXT_CHARS: usize = 1000;

impl Caveats {
    pub(crate) fn of(header: &Header, summary: Option<&Summary>) -> Self {
        let mut caveats = Self {
            truncated: summary.is_none(),
            interrupted: summary.is_some_and(|summary| summary.interrupted),
            ..Self::default()
        };
        for note in &header.notes {
            caveats.add_note(note);
        }
        caveats
    }

    /// A sentence for each way in which requests may be missing.
    pub fn losses(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.truncated {
            lines.push("the trace is truncated: it ends before it was finished".into());
        }
        if self.interrupted {
            lines.push("the replay was stopped before the end of its input".into());
        }
        if self.damaged_chunks > 0 {
            lines.push(format!("{} left out", text::plural(self.damaged_chunks, "damaged chunk")));
        }
        if let (Some(first), Some(last)) = (self.gaps.first(), self.gaps.last()) {
            let at = |time: u64| text::duration(time.saturating_sub(self.origin_ns.unwrap_or(0)));
            lines.push(format!(
                "{} lost between {} and {} ({})",
                text::plural(self.lost_events, "event"),
                at(first.start_ns),
                at(last.end_ns),
                text::printable(&first.cause),
            ));
        }
        lines
    }

    /// The notes that are not warnings.
    pub fn remarks(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(|note| !note.warning)
    }

    /// How often a kind of note was counted: 0 if there is none, and 1 if it has no count.
    pub fn count_of(&self, kind: &NoteKind) -> u64 {
        let note = self.notes.iter().find(|note| note.kind.as_ref() == Some(kind));
        note.map_or(0, |note| note.count.unwrap_or(1))
    }

    /// The depth to take for a log whose times are too coarse to show it.
    pub fn depth_of_coarse_log(&self) -> Option<u32> {
        self.notes.iter().find_map(|note| match note.kind {
            Some(NoteKind::CoarseEnds { depth }) => Some(depth),
            _ => None,
        })
    }

    /// For a replay: the requests that failed or fell short, and had not in its trace. They may be
    /// very quick, so its times say nothing of that trace's work.
    pub fn spoiled_requests(&self) -> u64 {
        self.count_of(&NoteKind::NewErrors)
            .saturating_add(self.count_of(&NoteKind::NewShortTransfers))
    }

    pub(crate) fn add_gap(&mut self, gap: &Gap) {
        self.lost_events = self.lost_events.saturating_add(gap.events);
        if let Some(last) = self.gaps.get_mut(MOST_KEPT - 1) {
            last.end_ns = last.end_ns.max(gap.end_ns);
            last.events = last.events.saturating_add(gap.events);
        } else {
            self.gaps.push(Gap { cause: text::shortened(&gap.cause, TEXT_CHARS), ..*gap });
        }
    }

    pub(crate) fn add_note(&mut self, note: &Note) {
        let note = Note { text: text::shortened(&note.text, TEXT_CHARS), ..note.clone() };
        let further = Note { count: Some(1), ..NoteKind::FurtherNotes.into() };
        let full = self.notes.len() >= MOST_KEPT;
        let known = |note: &Note| self.notes.iter().position(|known| known.text == note.text);
        let note = if full && known(&note).is_none() { further } else { note };
        match known(&note) {
            Some(index) => {
                let count = &mut self.notes[index].count;
                *count = count.map(|count| count.saturating_add(note.count.unwrap_or(0)));
            }
            None => self.notes.push(note),
        }
    }
}
