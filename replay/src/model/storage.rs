//! Stands in for the kernel: what each request asks of the page cache, the journal and the disk.

use std::ops::Range;

use iotape_traces::{Api, BlockTime, Flags, Op, Request};

use super::agenda::{Agenda, Chore, Event};
use super::device::{Device, Direction};
use super::disk::DiskModel;
use super::inodes::{ALL_PAGES, Files, PAGE, pages_of};
use super::journal::{Change, Journal};
use super::reading::{PageCache, Source};
use super::write_back::{Purpose, Sweep, WriteBack};
use crate::run::mapped::touched;

/// A file's times change only as the kernel's coarse clock ticks.
const TICK_NS: u64 = 4_000_000;

/// What is in memory when a run starts.
#[derive(Clone)]
pub struct Memory {
    pub bytes: Option<u64>,
    pub page_cache: PageCache,
    /// One that the application is supposed to keep of its direct I/O.
    pub own_cache: Option<PageCache>,
}

impl Memory {
    pub fn of(bytes: Option<u64>) -> Self {
        Self { bytes, page_cache: PageCache::new(bytes), own_cache: None }
    }
}

pub struct Storage<'a> {
    pub device: Device<'a>,
    pub memory: Memory,
    pub journal: Journal,
    write_back: WriteBack,
    files: Files,
    /// The direct reads, and those of them that the application's cache served.
    pub direct_reads: u64,
    pub direct_hits: u64,
}

/// The bytes that a row moves. One that never ended is taken to move all.
#[inline]
fn bytes_of(row: &Request) -> Range<u64> {
    let length = if row.unfinished() { row.length } else { row.bytes() };
    row.offset..row.offset + length
}

/// For a call in which a length of 0 means the rest of the file.
fn pages_named(row: &Request) -> Range<u64> {
    let pages = pages_of(&(row.offset..row.offset + row.length));
    pages.start..if row.length == 0 { ALL_PAGES.end } else { pages.end }
}

impl<'a> Storage<'a> {
    pub fn new(model: &'a DiskModel, files: Files, memory: Memory) -> Self {
        Self {
            device: Device::new(model),
            journal: Journal::on(model),
            write_back: WriteBack::new(memory.bytes),
            memory,
            files,
            direct_reads: 0,
            direct_hits: 0,
        }
    }

    #[inline]
    pub fn inode_of(&self, row: &Request) -> usize {
        self.files.openings[row.file.0 as usize].inode
    }

    /// The same write, which says for itself what its file's `O_APPEND` did.
    pub fn with_append_flag(&self, mut row: Request) -> Request {
        if row.op == Op::Write && self.files.openings[row.file.0 as usize].appends(&row) {
            row.op_flags |= libc::RWF_APPEND as u32;
        }
        row
    }

    #[inline]
    pub fn is_direct(&self, row: &Request) -> bool {
        let is_stand_in = row.flags.contains(Flags::STAND_IN);
        is_stand_in || row.api != Api::Mmap && self.files.openings[row.file.0 as usize].is_direct()
    }

    #[inline]
    fn source(&mut self, row: &Request, now: u64) -> (&mut PageCache, Source<'_, 'a>) {
        let opening = &mut self.files.openings[row.file.0 as usize];
        let inode = &mut self.files.inodes[opening.inode];
        (&mut self.memory.page_cache, Source { now, opening, inode, device: &mut self.device })
    }

    /// Begins a recorded request, whose ticket will be [done](Event::Done) in time. Its cache flags and its
    /// block times become the model's.
    #[inline]
    pub fn begin(&mut self, ticket: u32, row: &mut Request, agenda: &mut Agenda) {
        let index = self.inode_of(row);
        let purpose = Purpose { ticket, inode: index, sync: Some(row.op), waits_for_writes: true };
        let now = agenda.now;
        row.block = None;
        let end = match row.op {
            _ if row.failed() => now,
            Op::Read => self.read(row, now),
            Op::Write => return self.write(purpose, row, agenda),
            Op::Fsync | Op::Fdatasync => {
                let pages = if row.api == Api::Mmap { pages_named(row) } else { ALL_PAGES };
                return self.write_back.sweep_file(now, purpose, pages, agenda);
            }
            Op::Sync | Op::Syncfs => return self.write_back.sweep_all(purpose, agenda),
            Op::SyncRange => {
                let waits = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
                let writes = row.op_flags & libc::SYNC_FILE_RANGE_WRITE != 0;
                let waits = if writes { libc::SYNC_FILE_RANGE_WAIT_AFTER } else { waits };
                let purpose =
                    Purpose { sync: None, waits_for_writes: row.op_flags & waits != 0, ..purpose };
                let pages = if writes { pages_named(row) } else { 0..0 };
                return self.write_back.sweep_file(now, purpose, pages, agenda);
            }
            Op::Advise => {
                self.advise(row, now);
                now
            }
            Op::Discard if self.files.inodes[index].is_device => {
                self.device.transfer(now, Direction::Write, index, 0..0).end
            }
            Op::CloneSource => now,
            _ => {
                self.change_metadata(index, row, agenda);
                now
            }
        };
        agenda.add(end, Event::Done(ticket));
    }

    #[inline]
    fn directly(
        &mut self,
        row: &mut Request,
        direction: Direction,
        bytes: Range<u64>,
        now: u64,
    ) -> u64 {
        let index = self.inode_of(row);
        let served = self.device.transfer(now, direction, index, bytes);
        row.block = BlockTime::new(served.start - now, served.end - served.start);
        served.end
    }

    /// Passes direct I/O through the application's cache. Returns whether that had it all.
    #[inline]
    fn is_in_own_cache(&mut self, row: &Request, pages: Range<u64>) -> bool {
        let inode = self.inode_of(row);
        self.memory.own_cache.as_mut().is_some_and(|cache| cache.keep(inode, pages))
    }

    #[inline]
    fn read(&mut self, row: &mut Request, now: u64) -> u64 {
        if row.flags.contains(Flags::STAND_IN) {
            return self.directly(row, Direction::Read, row.offset..row.offset + row.length, now);
        }
        let bytes = bytes_of(row);
        let pages = pages_of(&bytes);
        let is_direct = self.is_direct(row);
        let (cache, mut source) = self.source(row, now);
        if row.api == Api::Mmap {
            let page =
                touched(row).map(|distance| row.offset.saturating_add_signed(distance) / PAGE);
            source.inode.size = source.inode.size.max(bytes.end);
            if !bytes.is_empty() {
                cache.read_only(row, pages, &mut source);
            }
            return page.map_or(now, |page| source.arrival(&(page..page + 1)));
        }
        if bytes.is_empty() {
            return now;
        }
        // It found data that no recorded write put there.
        source.inode.size = source.inode.size.max(bytes.end);
        if !is_direct {
            let end = cache.read(row, pages, &mut source);
            row.flags -= Flags::CACHE_HIT | Flags::CACHE_MISS | Flags::READ_AHEAD;
            row.flags |= if end > now { Flags::CACHE_MISS } else { Flags::CACHE_HIT };
            return end;
        }
        let is_gap = source.inode.gaps.get(&pages.start).is_some_and(|gap| gap.end >= pages.end);
        let is_hit = self.is_in_own_cache(row, pages);
        self.direct_reads += 1;
        self.direct_hits += u64::from(is_hit);
        if is_gap || is_hit { now } else { self.directly(row, Direction::Read, bytes, now) }
    }

    #[inline]
    fn write(&mut self, purpose: Purpose, row: &mut Request, agenda: &mut Agenda) {
        let Purpose { ticket, inode: index, .. } = purpose;
        let now = agenda.now;
        let mut bytes = bytes_of(row);
        if row.flags.contains(Flags::STAND_IN) {
            let end =
                self.directly(row, Direction::Write, row.offset..row.offset + row.length, now);
            return agenda.add(end, Event::Done(ticket));
        } else if bytes.is_empty() {
            return agenda.add(now, Event::Done(ticket));
        }
        let is_direct = self.is_direct(row);
        let (cache, mut source) = self.source(row, now);
        let sync = if row.api == Api::Mmap { None } else { source.opening.sync_of(row) };
        if source.opening.appends(row) {
            let size = source.inode.size.min(i64::MAX as u64);
            bytes = size..size + (bytes.end - bytes.start);
        }
        let pages = pages_of(&bytes);
        let mut end = now;
        if !is_direct {
            // A page that is written in part has to be read first, and so has one that is mapped.
            for (edge, page) in [(bytes.start, pages.start), (bytes.end, pages.end - 1)] {
                if (edge % PAGE != 0 || row.api == Api::Mmap) && !source.inode.dirty.contains(&page)
                {
                    cache.read_only(row, page..page + 1, &mut source);
                    end = end.max(source.arrival(&(page..page + 1)));
                }
            }
            cache.keep(index, pages.clone());
        }

        let inode = &mut self.files.inodes[index];
        let change = inode.fill(&bytes);
        let change = if inode.is_device { None } else { change };
        let stamp = now / TICK_NS + 1;
        if std::mem::replace(&mut inode.stamp, stamp) != stamp && !inode.is_device {
            inode.transaction = self.journal.change(Change::Inode, agenda);
        }
        if is_direct {
            if let Some(change) = change {
                inode.data_transaction = self.journal.change(change, agenda);
            }
            self.is_in_own_cache(row, pages.clone());
            end = self.directly(row, Direction::Write, bytes, now);
        } else {
            inode.unplaced = inode.unplaced.max(change);
            self.write_back.dirty(index, inode, pages.clone(), agenda);
        }
        let is_forced = is_direct
            && change.is_none()
            && self.device.model.has_fua
            && sync == Some(Op::Fdatasync);
        if sync.is_some() && !is_forced {
            row.block = None;
            self.write_back.sweep_file(end, Purpose { sync, ..purpose }, pages, agenda);
        } else if is_direct {
            agenda.add(end, Event::Done(ticket));
        } else {
            self.write_back.end_write(ticket, end, agenda);
        }
    }

    fn advise(&mut self, row: &Request, now: u64) {
        let (cache, mut source) = self.source(row, now);
        let pages = pages_named(row);
        let pages = pages.start..pages.end.min(source.inode.size.div_ceil(PAGE)).max(pages.start);
        match row.op_flags as i32 {
            libc::POSIX_FADV_NORMAL => source.opening.read_ahead.reach = 1,
            libc::POSIX_FADV_RANDOM => source.opening.read_ahead.reach = 0,
            libc::POSIX_FADV_SEQUENTIAL => source.opening.read_ahead.reach = 2,
            libc::POSIX_FADV_WILLNEED => {
                let most = source.device.model.read_ahead.max(source.device.model.largest) / PAGE;
                cache.prefetch(pages.start..pages.end.min(pages.start + most), &mut source);
            }
            libc::POSIX_FADV_DONTNEED => cache.residency.evict(source.opening.inode, pages),
            _ => {}
        }
    }

    fn change_metadata(&mut self, index: usize, row: &Request, agenda: &mut Agenda) {
        let inode = &mut self.files.inodes[index];
        if inode.is_device {
            return;
        }
        let end = row.offset + row.length;
        let keeps_size = row.op_flags as i32 & libc::FALLOC_FL_KEEP_SIZE != 0;
        let mut dropped = 0..0;
        match row.op {
            Op::Create | Op::Truncate => {
                inode.resize(if row.op == Op::Create { 0 } else { row.offset });
                dropped = inode.size.div_ceil(PAGE)..ALL_PAGES.end;
            }
            Op::Unlink => dropped = ALL_PAGES,
            Op::Allocate if !keeps_size => inode.resize(inode.size.max(end)),
            Op::Clone => _ = inode.fill(&(row.offset..end.max(row.offset + 1))),
            Op::Discard => {
                dropped = row.offset.div_ceil(PAGE)..end.min(inode.size) / PAGE;
                inode.punch(dropped.clone());
            }
            _ => {}
        }
        inode.transaction = self.journal.change(Change::Blocks, agenda);
        inode.data_transaction = inode.transaction;
        self.write_back.clean(index, inode, dropped, agenda);
    }

    /// The commands and bytes that the disk is still owed.
    pub fn backlog(&self) -> [u64; 2] {
        self.write_back.backlog(&self.files.inodes, self.device.model.largest)
    }

    pub fn attend(&mut self, chore: Chore, agenda: &mut Agenda) {
        let device = &mut self.device;
        match chore {
            Chore::ExpireDirtyPages => self.write_back.expire(agenda),
            Chore::EndFlush => self.journal.end_flush(agenda, device),
            Chore::StepJournal => self.journal.step(agenda, device),
            Chore::ExpireTransaction => self.journal.expire(agenda, device),
            Chore::Sweep(id) => {
                if let Some(sweep) =
                    self.write_back.step(id, &mut self.files.inodes, agenda, device)
                {
                    self.follow(&sweep, agenda);
                }
            }
        }
    }

    /// Once data is written, its place goes into the journal; and then a sync commits that.
    fn follow(&mut self, sweep: &Sweep, agenda: &mut Agenda) {
        for &(index, change) in &sweep.placed {
            self.files.inodes[index].data_transaction = self.journal.change(change, agenda);
        }
        let Some(Purpose { ticket, inode, sync, .. }) = sweep.purpose else { return };
        let inode = &self.files.inodes[inode];
        let (transaction, has_data) = match sync {
            None => return agenda.add(agenda.now, Event::Done(ticket)),
            Some(Op::Sync | Op::Syncfs) => (self.journal.latest(), true),
            _ if inode.is_folder => (self.journal.latest(), false),
            Some(Op::Fsync) => (inode.transaction.max(inode.data_transaction), true),
            Some(_) => (inode.data_transaction, true),
        };
        self.journal.sync(ticket, transaction, has_data, agenda, &mut self.device);
    }
}
