//! The part of the pass that divides requests among files, threads and devices.

use rustc_hash::FxHashMap;

use super::by_file::ByFile;
use super::reasons::Attribution;
use super::scope::Scope;
use super::totals::Groups;
use super::{Analysis, Timeline, amplification, devices, footprint, miss_curve};
use crate::reader::Rows;
use crate::{Chunk, File, Header, ThreadId, limits};

/// The files that come into use in a chunk, each with the index of its first request.
pub(super) type NewFiles = Vec<(usize, File)>;

/// Whether each file has been used yet.
#[derive(Default)]
pub(super) struct KnownFiles(Vec<bool>);

impl KnownFiles {
    pub fn find_new(&mut self, chunk: &Chunk, new: &mut NewFiles) {
        for (index, request) in chunk.requests.iter().enumerate() {
            let file = request.file.0 as usize;
            if self.0.get(file) != Some(&true) {
                self.0.resize(self.0.len().max(file + 1), false);
                self.0[file] = true;
                new.push((index, chunk.catalog[request.file].clone()));
            }
        }
    }
}

pub(super) struct Parties {
    files: ByFile,
    threads: Groups,
    cpu_times: FxHashMap<ThreadId, u64>,
    devices: devices::Builder,
    footprint: footprint::Builder,
    misses: miss_curve::Builder,
    amplification: amplification::Builder,
    reasons: Option<Attribution>,
    /// By file.
    modes: Vec<amplification::Mode>,
}

impl Parties {
    pub fn new(header: &Header, scope: &Scope) -> Self {
        let Timeline { start_ns, slice_ns, ref slices } = scope.timeline;
        Self {
            files: ByFile::default(),
            threads: Groups::default(),
            cpu_times: FxHashMap::default(),
            devices: devices::Builder::new(scope.origin, scope.drawn.clone(), slice_ns),
            footprint: footprint::Builder::new(start_ns, slice_ns, slices.len()),
            misses: miss_curve::Builder::default(),
            amplification: amplification::Builder::default(),
            reasons: Attribution::new(header, scope),
            modes: Vec::new(),
        }
    }

    pub fn take(&mut self, rows: &Rows, new_files: &mut NewFiles, scope: &Scope) {
        let mut new_files = new_files.drain(..).peekable();
        if let Some(reasons) = &mut self.reasons {
            reasons.begin(rows);
        }
        for (index, request) in rows.requests().iter().enumerate() {
            if let Some((_, file)) = new_files.peek().filter(|(first, _)| *first == index) {
                self.files.define(request.file, file, request.op);
                self.devices.define(request.file, file);
                let place = request.file.0 as usize;
                self.modes.resize(self.modes.len().max(place + 1), Default::default());
                self.modes[place] = amplification::Mode::of(file);
                new_files.next();
            }
            let mode = self.modes[request.file.0 as usize];
            if let Some(reasons) = &mut self.reasons {
                reasons.request(request, mode.is_direct, scope);
            }
            if scope.times.contains(&request.submit) {
                let latency =
                    request.end_for(scope.end_at_complete).map(|end| end - request.submit);
                self.files.add(request, latency);
                self.threads.at(request.thread.0).add(request, latency);
                self.devices.request(request);
                let inode = self.files.inode_of(request.file);
                self.footprint.add(request, inode);
                self.misses.add(request, inode);
                self.amplification.add(request, inode, mode);
            }
        }
        if let Some((reasons, last)) = self.reasons.as_mut().zip(rows.requests().last()) {
            reasons.advance(last.submit);
        }
        for reading in &rows.events.cpu_times {
            if scope.times.contains(&reading.time_ns) && self.cpu_times.len() < limits::NAMES {
                let total = self.cpu_times.entry(reading.thread).or_default();
                *total = total.saturating_add(reading.cpu_ns);
            }
        }
        for sample in scope.loads(rows) {
            self.devices.sample(sample);
        }
    }

    /// `analysis` has its totals, and the kernel's counts.
    pub fn finish(self, analysis: &mut Analysis) {
        (analysis.devices, analysis.neighbours) = self.devices.finish();
        analysis.footprint = self.footprint.finish(|id| self.files.namesake(id));
        analysis.miss_curve = self.misses.finish();
        analysis.by_file = self.files.ranked();
        analysis.by_thread = self.threads.ranked(ThreadId);
        analysis.cpu_times = self.cpu_times;
        analysis.reasons = self.reasons.map(Attribution::finish);
        analysis.amplification = self.amplification.finish(analysis);
    }
}
