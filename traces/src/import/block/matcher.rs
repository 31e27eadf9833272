//! Ties each completion to the oldest request that fits it, through merges and splits.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::echoes::{Echoes, Flushed};
use super::evidence::{Evidence, FAR};
use super::places::Places;
use super::rows::{HELD, Matched, Rivals, Rows, Settled, Tie};
use super::stretches::{Piece, Place, Stretch, Stretches};
use crate::import::names::Names;
use crate::import::parser::{Marks, Stage};
use crate::{FileId, Flags, NoteKind, Op, Request, RequestId, ThreadId, Update};

/// Past this many unanswered pieces, the capture is taken to lack their completions.
const MOST_PENDING: usize = 1 << 17;
/// The least time without an event at a place that counts as a pause.
const LEAST_PAUSE_NS: u64 = 1_000_000;
/// After this many pauses with a flush always left over, a completion is taken as lost.
const MOST_FLUSH_PAUSES: u32 = 8;

struct Pending {
    request: Request,
    /// Its row and id. One that is known only from its issue has neither.
    written: Option<(u64, RequestId)>,
    bytes_left: u64,
    flushed: Option<Flushed>,
    rivals: Option<Rc<Rivals>>,
    /// When a completion that could have been its own went to another, and how long it may take.
    passed_over: Option<(u64, u64)>,
}

pub struct Matcher {
    /// Which of the capture's events are its requests.
    pub basis: Stage,
    pub inserts_are_issues: bool,
    pub evidence: Evidence,
    /// How many ties were made, and how many of them were then not believed.
    pub tied: u64,
    pub unsure: u64,
    given_up: u64,
    other_commands: u64,
    flushing_writes: u64,
    /// The thread of every request, if they are known only from their completions.
    only_thread: Option<ThreadId>,
    pending: FxHashMap<u64, Pending>,
    serials: u64,
    ids: u64,
    unanswered: Stretches,
    unissued: Stretches,
    /// How many issues each device has had. md and most of device-mapper have none.
    issuing: FxHashMap<FileId, u64>,
    rows: Rows,
    /// The rows before this one have been searched for requests with no end.
    searched: u64,
    places: Places,
    echoes: Echoes,
}

fn as_flush(event: &Request) -> Request {
    Request { op: Op::Fsync, op_flags: 0, ..event.at(0, 0) }
}

impl Matcher {
    pub fn new(basis: Stage, names: &mut Names) -> Self {
        let (evidence, pending, unanswered, unissued, issuing, rows, places, echoes) =
            Default::default();
        Self {
            basis: if basis == Stage::Insert { Stage::Issue } else { basis },
            inserts_are_issues: basis == Stage::Insert,
            evidence,
            tied: 0,
            unsure: 0,
            given_up: 0,
            other_commands: 0,
            flushing_writes: 0,
            only_thread: (basis == Stage::Complete).then(|| names.only_thread()),
            pending,
            serials: 0,
            ids: 0,
            unanswered,
            unissued,
            issuing,
            rows,
            searched: 0,
            places,
            echoes,
        }
    }

    pub fn event(&mut self, event: &Request, mut marks: Marks) {
        if marks.stage == Stage::Insert && self.inserts_are_issues {
            marks.stage = Stage::Issue;
        }
        if let Some(gap) = marks.gap_ns {
            self.evidence.gap(event.submit.saturating_sub(gap), event.submit);
        }
        if marks.stage == Stage::Issue {
            *self.issuing.entry(event.file).or_default() += 1;
        }
        match (marks.stage, self.basis) {
            (stage, basis) if stage == basis => self.start(*event, marks),
            (_, Stage::Complete) => {}
            (Stage::Complete, _) if event.length == 0 => self.end_without_length(event, marks),
            (Stage::Complete, _) => self.complete(event, Stretch::of(event)),
            (Stage::Requeue, Stage::Issue) => self.withdraw(event, marks),
            (Stage::Requeue, _) if event.length > 0 => {
                self.unissued.insert(Stretch::of(event), self.serials);
                self.serials += 1;
            }
            (Stage::Issue, _) if event.length > 0 => self.issue(event),
            _ => {}
        }
        if self.unanswered.len().max(self.unissued.len()).max(self.pending.len()) > MOST_PENDING {
            self.forget_the_oldest();
        }
    }

    /// The next row whose tie can be judged. `is_last` once there are no more events.
    pub fn settled(&mut self, is_last: bool) -> Option<Settled> {
        self.search_up_to(self.rows.count().saturating_sub(if is_last {
            0
        } else {
            HELD as u64 / 2
        }));
        let row = self.rows.pop_beyond(if is_last { 0 } else { HELD })?;
        let is_sure = |tie: &&Tie| {
            !row.is_contradicted()
                && !tie.flushed.is_some_and(|write| self.echoes.is_due(write))
                && self.evidence.supports(&row, tie)
        };
        let end = row.tie.as_ref().filter(is_sure).map(|tie| (tie.complete, tie.result));
        self.unsure += u64::from(row.tie.is_some() && end.is_none());
        let ((complete, result), flags) = (end.unzip(), row.request.flags);
        Some(match row.written_as {
            Some(id) => Settled::Update(Update { complete, result, ..Update::flagged(id, flags) }),
            None => Settled::Request(Request {
                complete,
                result: result.or(row.request.result),
                ..row.request
            }),
        })
    }

    /// A request that is long overdue shows a loss, unless it ends after all.
    fn search_up_to(&mut self, end: u64) {
        for number in self.searched..end {
            let overdue = self.rows.get(number).filter(|row| row.is_awaited);
            if let Some(row) = overdue.filter(|row| self.evidence.is_overdue(&row.request)) {
                let first = row.rivals.as_ref().map_or(number, |rivals| rivals.from.1);
                self.evidence.loss_at(Stretch::of(&row.request).start, first);
            }
        }
        self.searched = self.searched.max(end);
    }

    pub fn counted(&self) -> [(NoteKind, u64); 2] {
        [
            (NoteKind::OtherCommands, self.other_commands),
            (NoteKind::FlushingWrites, self.flushing_writes),
        ]
    }

    /// How many issue events were of devices that gave no requests, for want of queue events.
    pub fn unqueued(&self) -> u64 {
        let lacking = self.issuing.iter().filter(|(file, _)| !self.evidence.has_requests(**file));
        lacking.filter(|_| self.basis == Stage::Queue).map(|(_, issues)| issues).sum()
    }

    /// How many requests and completions lack their other half, beyond those that were in flight
    /// when the capture began and ended.
    pub fn unpaired(&self) -> u64 {
        let is_overdue = |pending: &&Pending| {
            pending.written.is_some() && self.evidence.is_overdue(&pending.request)
        };
        self.evidence.strays
            + self.given_up
            + self.pending.values().filter(is_overdue).count() as u64
    }

    fn start(&mut self, mut event: Request, marks: Marks) {
        let is_ended = self.basis == Stage::Complete;
        match self.only_thread {
            Some(thread) => event.thread = thread,
            None => event.result = None,
        }
        match (marks.preflush, event.length) {
            (false, 0) if is_ended && event.op == Op::Write => return,
            (false, 0) => return self.other_commands += 1,
            (true, 0) => event = as_flush(&event),
            (true, _) if self.basis == Stage::Queue => {
                self.flushing_writes += 1;
                self.add_row(Matched::new(as_flush(&event), u64::MAX));
            }
            _ => {}
        }
        if is_ended {
            self.add_row(Matched::new(event, u64::MAX));
            return;
        }
        let stretch = Stretch::of(&event);
        self.evidence.request(stretch.start, event.submit);
        let reused_ns = self.sight(stretch.start, event.submit, Some(self.rows.count()));
        let written = self.add_row(Matched { is_awaited: true, ..Matched::new(event, reused_ns) });
        let is_queued_data = self.basis == Stage::Queue && event.length > 0;
        if is_queued_data {
            self.unissued.insert(stretch, self.serials);
        }
        let flushed = Flushed::of(event.file, marks).filter(|_| is_queued_data);
        if flushed.is_some() {
            // Its second completion has no length, and could pass for a flush's.
            self.sight(Stretch::of(&as_flush(&event)).start, event.submit, None);
        }
        self.expect(event, Some(written), flushed);
    }

    fn add_row(&mut self, row: Matched) -> (u64, RequestId) {
        self.ids += 1;
        (self.rows.push(row), RequestId(self.ids - 1))
    }

    fn expect(
        &mut self,
        request: Request,
        written: Option<(u64, RequestId)>,
        flushed: Option<Flushed>,
    ) {
        let (stretch, (rivals, passed_over)) = (Stretch::of(&request), Default::default());
        let bytes_left = stretch.bytes();
        let pending = Pending { request, written, bytes_left, flushed, rivals, passed_over };
        self.unanswered.insert(stretch, self.serials);
        self.pending.insert(self.serials, pending);
        self.serials += 1;
    }

    /// Notes a request at a place, and returns how long ago the one before it was.
    fn sight(&mut self, place: Place, now: u64, row: Option<u64>) -> u64 {
        let visit = self.places.visit(place);
        let (time, earlier) = (visit.time.replace(now), std::mem::replace(&mut visit.row, row));
        let Some(after_ns) = time.map(|time| now - time) else { return u64::MAX };
        self.evidence.reuse(place, after_ns);
        if let Some(earlier) = earlier.and_then(|number| self.rows.get(number)) {
            earlier.reused_ns = earlier.reused_ns.min(after_ns);
        }
        after_ns
    }

    /// What is issued and was never seen queued still takes its own completion.
    fn issue(&mut self, event: &Request) {
        for bare in self.unissued.peel(Stretch::of(event)) {
            self.evidence.unheralded(bare.start, event.submit, self.rows.count());
            self.sight(bare.start, event.submit, None);
            self.expect(event.at(bare.start.offset, bare.bytes()), None, None);
        }
    }

    /// The driver refused a request, which will be issued again.
    fn withdraw(&mut self, event: &Request, marks: Marks) {
        let is_flush = event.length == 0 && marks.preflush;
        let place = Stretch::of(&if is_flush { as_flush(event) } else { *event }).start;
        let Some((_, serial)) = self.unanswered.starting_at(place).next_back() else { return };
        self.unanswered.remove(place, serial);
        if let Some(row) = self.retire(serial, event.submit).and_then(|row| self.rows.get(row)) {
            row.request.flags |= Flags::REJECTED;
        }
    }

    fn end_without_length(&mut self, event: &Request, marks: Marks) {
        let (place, flush) = (Stretch::of(event).start, Stretch::of(&as_flush(event)));
        let is_write = event.op == Op::Write;
        if self.basis == Stage::Issue {
            return if marks.preflush {
                self.complete(event, flush)
            };
        }
        if let Some(row) = self.echoes.take(place, marks) {
            let tie = row.and_then(|row| self.rows.get(row)?.tie.as_mut());
            if let Some(tie) = tie {
                (tie.complete, tie.result) = (event.submit, event.result.unwrap_or(tie.result));
                tie.flushed.take().into_iter().for_each(|write| self.echoes.hear(write));
            }
            return;
        }
        // md gives no length. A flush's end may have any sector, but most often has none.
        let may_be_flush = is_write && self.unanswered.starting_at(flush.start).next().is_some();
        let is_flush = may_be_flush && place.offset == 0;
        let may_be_data = !is_flush && !self.issuing.contains_key(&event.file);
        let data = self.unanswered.starting_at(place).next().filter(|_| may_be_data);
        match data {
            Some((stretch, _)) => self.complete(event, stretch),
            None if is_write => self.complete(event, flush),
            // The device's flush command ends first, and then the empty write that asked for it.
            None if marks.preflush => self.echoes.device_flushed(event.file),
            None => {}
        }
    }

    fn complete(&mut self, event: &Request, whole: Stretch) {
        let (now, mut rest, mut bytes, mut ended) = (event.submit, whole, 0, Vec::new());
        self.evidence.completion(event.file, now);
        let (is_data_write, mut awaits_echo) = (event.op == Op::Write && event.length > 0, false);
        while let Some(piece) =
            self.unanswered.same_as(rest).or_else(|| self.unanswered.first_in(rest))
        {
            if self.gives_up(piece, self.newest_start(piece.0.start), now) {
                continue;
            }
            let cut = self.unanswered.cut(piece, rest);
            (rest, bytes) = (rest.from(cut.end), bytes + cut.bytes());
            self.note_rival(piece.1, cut, piece.0 == whole, now);
            let Some(pending) = self.pending.get_mut(&piece.1) else { continue };
            pending.bytes_left -= cut.bytes();
            pending.request.result = event.result.or(pending.request.result);
            if pending.bytes_left == 0 {
                let may_echo = pending.flushed.is_some() || pending.written.is_none();
                ended.push(self.tie(piece.1, now));
                if may_echo && is_data_write {
                    self.echoes.data_ended(whole.start, ended[ended.len() - 1]);
                    awaits_echo = true;
                }
            }
        }
        if bytes < whole.bytes() {
            // It may be the end of one large request that the capture lacks, over stale small ones.
            ended.into_iter().for_each(|row| self.rows.spoil(row));
            self.stray(whole.start, now);
            if is_data_write && self.basis == Stage::Queue && !awaits_echo {
                self.echoes.data_ended(whole.start, None);
            }
        }
    }

    /// A completion fits no request. One that was tied here a moment ago may have taken its start.
    fn stray(&mut self, place: Place, now: u64) {
        self.evidence.stray(place, now, self.rows.count());
        self.sight(place, now, None);
        let moment = self.evidence.usual_latency(place).saturating_mul(FAR).max(LEAST_PAUSE_NS);
        let tied = self.places.visit(place).tied.filter(|(time, _)| now - time <= moment);
        self.rows.spoil(tied.map(|(_, row)| row));
    }

    fn pause_after(&mut self, place: Place, latency: u64) -> u64 {
        latency.max(self.evidence.usual_latency(place)).saturating_mul(3).max(LEAST_PAUSE_NS)
    }

    /// Binds a request that has just taken a completion to the next that could have had it. One that
    /// fitted exactly has no rival of another extent.
    fn note_rival(&mut self, serial: u64, cut: Stretch, is_exact: bool, now: u64) {
        let Some(&Pending { request, written, .. }) = self.pending.get(&serial) else { return };
        let (stretch, rival) = loop {
            let piece = match is_exact {
                true => self.unanswered.same_as(cut),
                false => self.unanswered.holding(cut.start).next(),
            };
            let Some(piece) = piece else { return };
            if !self.gives_up(piece, request.submit, now) {
                break piece;
            }
        };
        let newest = self.newest_start(stretch.start);
        let pause = self.pause_after(cut.start, now - newest.max(request.submit));
        let [Some(taker), Some(rival)] = self.pending.get_disjoint_mut([&serial, &rival]) else {
            return;
        };
        // Between requests that began together, it hardly matters which had which.
        if newest.abs_diff(request.submit) > pause {
            rival.passed_over.get_or_insert((now, pause));
        }
        let from = (request.submit, written.map_or(self.rows.count(), |own| own.0));
        let shared = taker.rivals.clone().or(rival.rivals.clone());
        let shared = shared.unwrap_or_else(|| Rc::new(Rivals { from, ..Rivals::default() }));
        for member in [taker, rival] {
            let own = member.rivals.get_or_insert_with(|| {
                shared.unanswered.update(|count| count.saturating_add(1));
                shared.clone()
            });
            if !Rc::ptr_eq(own, &shared) {
                [own, &shared].iter().for_each(|tangled| tangled.are_spoiled.set(true));
            }
            if let Some(row) = member.written.and_then(|own| self.rows.get(own.0)) {
                row.rivals = member.rivals.clone();
            }
        }
    }

    fn newest_start(&self, place: Place) -> u64 {
        let newest = self.unanswered.starting_at(place).next_back();
        newest.and_then(|piece| self.pending.get(&piece.1)).map_or(0, |own| own.request.submit)
    }

    /// A request that was passed over, and then waited through a pause, may have had that completion.
    /// If a newcomer can have the next, one was lost, and all that waited there are given up.
    fn gives_up(&mut self, (stretch, serial): Piece, newcomer: u64, now: u64) -> bool {
        let Some(pending) = self.pending.get_mut(&serial) else {
            self.unanswered.remove(stretch.start, serial);
            return true;
        };
        let paused = pending.passed_over.take_if(|(then, pause)| now - *then > *pause);
        let Some(((then, _), rivals)) = paused.zip(pending.rivals.clone()) else { return false };
        rivals.pauses.update(|pauses| pauses.saturating_add(1));
        // Flushes end in order, and some are simply slow.
        if stretch.start.op == Op::Fsync && rivals.pauses.get() < MOST_FLUSH_PAUSES {
            return false;
        }
        rivals.are_spoiled.set(true);
        if newcomer <= then {
            return false;
        }
        let waited = |(_, serial): &Piece| {
            self.pending.get(serial).is_none_or(|pending| pending.request.submit <= then)
        };
        let lost = Vec::from_iter(self.unanswered.starting_at(stretch.start).take_while(waited));
        for (_, serial) in lost {
            self.unanswered.remove(stretch.start, serial);
            self.given_up += u64::from(self.pending.remove(&serial).is_some());
        }
        self.evidence.loss_at(stretch.start, rivals.from.1);
        true
    }

    /// Ends a request's wait, and returns the row that will hold its end.
    fn retire(&mut self, serial: u64, now: u64) -> Option<u64> {
        let Pending { request, written, rivals, .. } = self.pending.remove(&serial)?;
        self.unissued.remove(Stretch::of(&request).start, serial);
        if let Some(rivals) = &rivals {
            rivals.unanswered.update(|count| count - 1);
            rivals.to.set((now, self.rows.count()));
        }
        let (mut number, id) = written?;
        if number < self.searched {
            self.evidence.no_loss_at(request.file, number);
        }
        if self.rows.get(number).is_none() {
            number =
                self.rows.push(Matched { written_as: Some(id), ..Matched::new(request, u64::MAX) });
        }
        let row = self.rows.get(number)?;
        (row.rivals, row.is_awaited) = (rivals, false);
        Some(number)
    }

    fn tie(&mut self, serial: u64, now: u64) -> Option<u64> {
        let &Pending { request, written, flushed, ref rivals, .. } = self.pending.get(&serial)?;
        let is_alone = rivals.is_none();
        let (number, place) = (self.retire(serial, now)?, Stretch::of(&request).start);
        let pause = self.pause_after(place, now - request.submit);
        let before = self.places.visit(place).tied.replace((now, number));
        let rows = (written?.0, self.rows.count());
        let tie = Tie {
            complete: now,
            result: request.result.unwrap_or(request.bytes() as i64),
            rows,
            silence: self.evidence.flight(place, (request.submit, rows.0), (now, rows.1), is_alone),
            flushed,
        };
        let row = self.rows.get(number)?;
        row.tie = Some(tie);
        row.follows = before.filter(|(time, _)| now - time <= pause).map(|(_, row)| row);
        self.tied += 1;
        Some(number)
    }

    fn forget_the_oldest(&mut self) {
        let mut first_kept = self.serials.saturating_sub(MOST_PENDING as u64 / 4);
        for _ in 0..2 {
            self.unanswered.keep_from(first_kept);
            self.unissued.keep_from(first_kept);
            self.pending.retain(|serial, _| *serial >= first_kept);
            // A few requests may have been cut into very many pieces.
            if self.unanswered.len().max(self.unissued.len()) > MOST_PENDING / 2 {
                first_kept = self.serials;
            }
        }
    }
}
