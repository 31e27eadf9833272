//! Loads on a scratch file.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use iotape_traces::Op;
use memmap2::MmapMut;
use rustix::io::{ReadWriteFlags, pwritev2};

use super::flood::{Flood, Mix};
use crate::buffers::{Arena, memory};
use crate::error::Doing;
use crate::mechanism::{Io, SharedPoller};
use crate::model::Latency;
use crate::{Error, Mechanism};

pub const SMALL: u64 = 4 << 10;
pub const MEDIUM: u64 = 256 << 10;
pub const LARGE: u64 = 1 << 20;

const LEAST_FILE: u64 = 4 << 20;
const MOST_FILE: u64 = 256 << 20;
const FILLING: Duration = Duration::from_secs(4);
/// A flood follows a rest, so that a cap's bucket is full. One whose rate is falling goes on, until the last.
const REST: Duration = Duration::from_millis(300);
const FLOODING: Duration = Duration::from_secs(2);
const LONGEST_FLOOD: Duration = Duration::from_secs(8);
const NO_LONG_FLOODS_AFTER: Duration = Duration::from_secs(20);
const TIMING: Duration = Duration::from_millis(350);
const MOST_TIMED: usize = 500;
const STALLED: Duration = Duration::from_secs(20);
const DEEPEST: u32 = 128;
const SLOW_BYTES: f64 = (16 << 20) as f64;

pub struct Probe<'a> {
    folder: PathBuf,
    file: File,
    size: u64,
    block: MmapMut,
    rng: fastrand::Rng,
    began: Instant,
    stop: &'a AtomicBool,
}

impl<'a> Probe<'a> {
    /// `folder` is its own, under the user's `dir`.
    pub fn new(dir: &Path, folder: &Path, stop: &'a AtomicBool) -> Result<Self, Error> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600).custom_flags(libc::O_DIRECT);
        let file = match options.open(folder.join("data")) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                return Err(Error::Cached(dir.into()));
            }
            opened => opened.map_err(|cause| Error::Folder { dir: dir.into(), cause })?,
        };
        let space = rustix::fs::fstatvfs(&file).doing(format_args!("use {dir:?}"))?;
        // Whoever else uses it must not find it full.
        let most = (space.f_bavail.saturating_mul(space.f_frsize) / 4).min(MOST_FILE);
        if most < LEAST_FILE {
            let cause = io::Error::new(io::ErrorKind::StorageFull, "it has under 16 MiB free");
            return Err(Error::Folder { dir: dir.into(), cause });
        }
        let (block, rng, began) = (memory(LARGE)?, fastrand::Rng::new(), Instant::now());
        let mut probe = Self { folder: folder.into(), file, size: 0, block, rng, began, stop };
        while probe.size + LARGE <= most && (probe.size < LEAST_FILE || began.elapsed() < FILLING) {
            probe.check()?;
            probe.rng.fill(&mut probe.block);
            probe.file.write_all_at(&probe.block, probe.size).doing("write the scratch file")?;
            probe.size += LARGE;
        }
        probe.file.sync_all().doing("sync the scratch file")?;
        Ok(probe)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn check(&self) -> Result<(), Error> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    }

    fn somewhere(&mut self, length: u64) -> u64 {
        self.rng.u64(..self.size / length) * length
    }

    /// Keeps `depth` requests in flight while `goes_on` says so, and gives the seconds at which each ended.
    fn keep_busy(
        &mut self,
        mix: Mix,
        length: u64,
        depth: u32,
        mut goes_on: impl FnMut(&[f64]) -> bool,
    ) -> Result<Vec<f64>, Error> {
        let arena = Arena::for_writes(length, length * u64::from(depth))?;
        // Made last, so dropped first: that waits for all that is in flight.
        let queue = Mechanism::AioGetevents.open(depth, &mut SharedPoller::default())?;
        std::thread::sleep(REST);
        let (mut free, mut done, mut ends) = (Vec::from_iter(0..depth), Vec::new(), Vec::new());
        let (began, mut in_flight) = (Instant::now(), 0);
        loop {
            self.check()?;
            let batch = Vec::from_iter(free.drain(..).map(|token| Io {
                token,
                op: if mix == Mix::Reads || mix == Mix::Both && self.rng.bool() {
                    Op::Read
                } else {
                    Op::Write
                },
                fd: self.file.as_raw_fd(),
                offset: self.somewhere(length),
                length,
                buffer: arena.at(u64::from(token) * length, length),
                vectors: std::ptr::null(),
                segments: 0,
                op_flags: 0,
                priority: 0,
                force_async: false,
                block_device: false,
                registered_file: None,
                registered_buffer: None,
                link: None,
            }));
            in_flight += batch.len();
            if in_flight == 0 {
                return Ok(ends);
            }
            if !batch.is_empty() {
                // SAFETY: the file and the arena outlive the queue, and each token is free and below its depth.
                unsafe { queue.submit(&batch, &mut done) }.doing("submit to the scratch file")?;
            }
            let waited_from = Instant::now();
            while done.is_empty() {
                if waited_from.elapsed() > STALLED {
                    return Err(io::ErrorKind::TimedOut).doing("get an answer from the disk");
                }
                queue.reap(1, STALLED, &mut done).doing("wait for the scratch file")?;
            }
            if let Some(failed) = done.iter().find(|own| own.result < 0) {
                return Err(io::Error::from_raw_os_error(-failed.result as i32))
                    .doing("use the scratch file");
            }
            in_flight -= done.len();
            ends.resize(ends.len() + done.len(), began.elapsed().as_secs_f64());
            free.extend(done.drain(..).map(|own| own.token));
            if !goes_on(&ends) {
                free.clear();
            }
        }
    }

    pub fn flood(&mut self, mix: Mix, length: u64) -> Result<Flood, Error> {
        let longest =
            if self.began.elapsed() < NO_LONG_FLOODS_AFTER { LONGEST_FLOOD } else { FLOODING };
        let mut until = FLOODING.as_secs_f64();
        let mut is_over = false;
        let depth = match length {
            SMALL => DEEPEST,
            LARGE => 8,
            _ => 32,
        };
        let ends = self.keep_busy(mix, length, depth, |ends| {
            if !is_over && ends.last().is_some_and(|&now| now >= until) {
                is_over = until >= longest.as_secs_f64() || !Flood::of(ends, until).is_falling;
                until *= if is_over { 1.0 } else { 2.0 };
            }
            !is_over
        })?;
        Ok(Flood::of(&ends, until))
    }

    /// Its rate is of large requests. A slow disk ends too few of those to be timed by, and gets smaller ones.
    pub fn flood_with_bytes(&mut self, mix: Mix, small: Flood) -> Result<Flood, Error> {
        const PARTS: u64 = 16;
        if small.rate * (SMALL as f64) < SLOW_BYTES {
            let flood = self.flood(mix, LARGE / PARTS)?;
            let rate = flood.rate / PARTS as f64;
            if rate * (LARGE as f64) < SLOW_BYTES && flood.rate < 0.8 * small.rate {
                return Ok(Flood { rate, ..flood });
            }
        }
        self.flood(mix, LARGE)
    }

    /// How many of a burst of reads end at about the same time as its first, after a rest.
    pub fn served_at_once(&mut self, latency: Duration) -> Result<u64, Error> {
        let mut counts = [0; 3];
        for count in &mut counts {
            let ends = self.keep_busy(Mix::Reads, SMALL, 32, |_| false)?;
            *count = ends.partition_point(|&end| end <= ends[0] + 0.35 * latency.as_secs_f64());
        }
        counts.sort_unstable();
        Ok(counts[1] as u64)
    }

    /// Makes `call` once in each `gap`. It says what its timed part took.
    fn time(
        &mut self,
        gap: Duration,
        mut call: impl FnMut(&mut Self) -> io::Result<Duration>,
    ) -> Result<Latency, Error> {
        let (mut times, began) = (Vec::new(), Instant::now());
        while times.len() < 2 || times.len() < MOST_TIMED && began.elapsed() < TIMING {
            self.check()?;
            let turn = Instant::now();
            times.push(call(self).doing("use the scratch file")?.as_nanos() as u64);
            std::thread::sleep(gap.saturating_sub(turn.elapsed()));
        }
        times.sort_unstable();
        // Of a few, the slowest is as likely a hiccup as a percentile.
        let at = |percent: usize| times[(times.len() * percent / 100).min(times.len() - 2)];
        Ok(Latency { p50_ns: at(50), p90_ns: at(90), p99_ns: at(99), per_mib_ns: 0 })
    }

    fn write(&mut self, length: u64, flags: ReadWriteFlags) -> io::Result<Duration> {
        let (offset, began) = (self.somewhere(length), Instant::now());
        pwritev2(&self.file, &[io::IoSlice::new(&self.block[..length as usize])], offset, flags)?;
        Ok(began.elapsed())
    }

    pub fn time_reads(&mut self, length: u64, gap: Duration) -> Result<Latency, Error> {
        self.time(gap, |probe| {
            let (offset, began) = (probe.somewhere(length), Instant::now());
            probe
                .file
                .read_exact_at(&mut probe.block[..length as usize], offset)
                .map(|()| began.elapsed())
        })
    }

    pub fn time_writes(&mut self, length: u64, gap: Duration) -> Result<Latency, Error> {
        self.time(gap, |probe| probe.write(length, ReadWriteFlags::empty()))
    }

    pub fn time_forced_writes(&mut self, gap: Duration) -> Result<Latency, Error> {
        self.time(gap, |probe| probe.write(SMALL, ReadWriteFlags::DSYNC))
    }

    /// After a direct write in place, `fdatasync` has nothing else to do.
    pub fn time_flushes(&mut self, gap: Duration) -> Result<Latency, Error> {
        self.time(gap, |probe| {
            probe.write(SMALL, ReadWriteFlags::empty())?;
            let began = Instant::now();
            probe.file.sync_data().map(|()| began.elapsed())
        })
    }

    /// A write, and a commit of the journal.
    pub fn time_appends(&mut self, gap: Duration) -> Result<Latency, Error> {
        let mut log = File::create(self.folder.join("log")).doing("make a scratch file")?;
        self.time(gap, |probe| {
            log.write_all(&probe.block[..SMALL as usize / 4])?;
            let began = Instant::now();
            log.sync_data().map(|()| began.elapsed())
        })
    }

    /// Each read is made a moment after a flush has begun.
    pub fn time_reads_beside_flushes(
        &mut self,
        flush: Duration,
        gap: Duration,
    ) -> Result<Latency, Error> {
        let other = self.file.try_clone().doing("use the scratch file")?;
        self.time(gap + 2 * flush, |probe| {
            std::thread::scope(|scope| {
                let flusher =
                    std::thread::Builder::new().spawn_scoped(scope, || other.sync_data())?;
                std::thread::sleep(flush / 4);
                let (offset, began) = (probe.somewhere(SMALL), Instant::now());
                probe.file.read_exact_at(&mut probe.block[..SMALL as usize], offset)?;
                let took = began.elapsed();
                flusher
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    .map(|()| took)
            })
        })
    }
}
