//! Makes traces from fio-like options.

use std::io::Write;
use std::time::Duration;

use crate::{
    Api, File, Header, Op, Origin, Queue, Request, Result, Summary, Thread, WorkloadFlaw, Writer,
    limits,
};

/// Where each request falls in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Anywhere, aligned to the smallest size.
    #[default]
    Random,
    /// After the job's last, from offset 0, through each of its files in turn.
    Sequential,
}

/// When requests arrive. Rates are for all jobs together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Arrivals {
    /// Whenever the depth allows: the trace has no times.
    #[default]
    ClosedLoop,
    /// Evenly, this many a second.
    Fixed(f64),
    /// At random, this many a second on average.
    Poisson(f64),
}

/// A synthetic workload. One seed gives one trace, byte for byte.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// Where requests fall.
    pub pattern: Pattern,
    /// The share that are reads, from 0 to 1.
    pub read_share: f64,
    /// Whether all the writes come first, and the reads then start again from the beginning.
    pub writes_first: bool,
    /// Request sizes, each with its weight.
    pub sizes: Vec<(u64, u32)>,
    /// Requests in flight for each job, in a closed loop.
    pub depth: u32,
    /// Requests that each job submits in one call.
    pub batch: u32,
    /// Threads, each with a queue of its own.
    pub jobs: u32,
    /// Files. They are dealt out among the jobs, which share them if there are too few.
    pub files: u32,
    /// The size of each.
    pub file_size: u64,
    /// Whether they are opened with `O_DIRECT`.
    pub direct: bool,
    /// When requests arrive.
    pub arrivals: Arrivals,
    /// An `fdatasync` after this many of a job's writes.
    pub sync_every: Option<u32>,
    /// How many reads and writes in all. With no duration either, 10,000.
    pub count: Option<u64>,
    /// How long it lasts. This needs a rate.
    pub duration: Option<Duration>,
    /// The seed.
    pub seed: u64,
}

impl Default for Workload {
    /// Random direct reads of 4 KiB from one file of 64 MiB, at depth 32.
    fn default() -> Self {
        Self {
            pattern: Pattern::Random,
            read_share: 1.0,
            writes_first: false,
            sizes: vec![(4096, 1)],
            depth: 32,
            batch: 1,
            jobs: 1,
            files: 1,
            file_size: 64 << 20,
            direct: true,
            arrivals: Arrivals::ClosedLoop,
            sync_every: None,
            count: None,
            duration: None,
            seed: 0,
        }
    }
}

/// SplitMix64, written out because a library's stream may change between its versions.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(limit)) >> 64) as u64
    }

    fn share(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1_u64 << 53) as f64
    }
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Which of the job's files, and where in it.
    file: u32,
    offset: u64,
    writes: u32,
}

impl Workload {
    fn rate(&self) -> Option<f64> {
        match self.arrivals {
            Arrivals::ClosedLoop => None,
            Arrivals::Fixed(rate) | Arrivals::Poisson(rate) => Some(rate),
        }
    }

    fn check(&self) -> Result<(), WorkloadFlaw> {
        let largest = self.sizes.iter().map(|&(size, _)| size).max().unwrap_or(0);
        let flaw = if self.sizes.iter().any(|&(size, weight)| size == 0 || weight == 0)
            || !(1..=limits::TRANSFER_BYTES).contains(&largest)
        {
            WorkloadFlaw::Size
        } else if largest > self.file_size {
            WorkloadFlaw::LargerThanFile { size: largest, file_size: self.file_size }
        } else if self.count.is_some() && self.duration.is_some() {
            WorkloadFlaw::CountAndDuration
        } else if self.duration.is_some() && self.rate().is_none() {
            WorkloadFlaw::DurationWithoutRate
        } else if self.duration.is_some() && self.writes_first {
            WorkloadFlaw::WritesFirstWithDuration
        } else if self.sync_every.is_some() && self.read_share == 1.0 {
            WorkloadFlaw::SyncsWithoutWrites
        } else if self.writes_first && self.read_share == 1.0 {
            WorkloadFlaw::WritesFirstWithoutWrites
        } else if self.duration.is_some_and(|duration| duration.is_zero()) {
            WorkloadFlaw::ZeroDuration
        } else if self.batch > self.depth && self.rate().is_none() {
            WorkloadFlaw::BatchOverDepth
        } else if !(0.0..=1.0).contains(&self.read_share) {
            WorkloadFlaw::ReadShare
        } else if self.rate().is_some_and(|rate| !(1e-3..=1e9).contains(&rate)) {
            WorkloadFlaw::Rate
        } else if [self.batch, self.jobs, self.files, self.sync_every.unwrap_or(1)].contains(&0)
            || self.count == Some(0)
        {
            WorkloadFlaw::Zero
        } else {
            return Ok(());
        };
        Err(flaw)
    }

    /// Writes the workload as a trace, and gives the output back.
    pub fn write<W: Write>(&self, out: W) -> Result<W> {
        self.check()?;
        let mut header = Header::new(Origin::Synthetic);
        header.untimed = self.rate().is_none();
        let mut writer = Writer::new(out, &header)?;
        for index in 0..self.files {
            writer.add_file(File {
                size: Some(self.file_size),
                ..File::opened(format!("file{index}"), self.direct)
            })?;
        }
        let mut jobs = Vec::new();
        for index in 0..self.jobs {
            let thread =
                writer.add_thread(Thread { name: format!("job{index}"), ..Thread::default() })?;
            let queue = writer.add_queue(Queue {
                depth: Some(self.depth.max(self.batch)),
                ..Queue::new(Api::Imported)
            })?;
            jobs.push((thread, queue, Cursor::default()));
        }

        let count = self.count.unwrap_or(if self.duration.is_some() { u64::MAX } else { 10_000 });
        let end_ns = self.duration.map_or(f64::INFINITY, |duration| duration.as_nanos() as f64);
        let first_read = (count as f64 * (1.0 - self.read_share)).round() as u64;
        let (mut random, mut time, mut batch, mut job) = (Random(self.seed), 0.0, 0, 0);
        for index in 0..count {
            if index > 0 && index % u64::from(self.batch) == 0 {
                let mean_gap = self.rate().map_or(0.0, |rate| 1e9 * f64::from(self.batch) / rate);
                let is_poisson = matches!(self.arrivals, Arrivals::Poisson(_));
                time = match self.arrivals {
                    Arrivals::Fixed(rate) => index as f64 * 1e9 / rate,
                    _ if is_poisson => time - mean_gap * (1.0 - random.share()).ln(),
                    _ => 0.0,
                };
                job = if is_poisson {
                    random.below(self.jobs.into()) as u32
                } else {
                    (job + 1) % self.jobs
                };
                batch += 1;
            }
            if time >= end_ns {
                break;
            }
            if self.writes_first && index == first_read {
                jobs.iter_mut().for_each(|(.., cursor)| *cursor = Cursor::default());
            }
            let is_read = if self.writes_first {
                index >= first_read
            } else {
                random.share() < self.read_share
            };
            let (thread, queue, cursor) = &mut jobs[job as usize];
            let (file, offset, length) = self.place(job, cursor, &mut random);
            let op = if is_read { Op::Read } else { Op::Write };
            let mut request =
                Request::new(time as u64, *thread, op, crate::FileId(file)).at(offset, length);
            (request.api, request.queue, request.batch, request.flags) =
                (Api::Imported, Some(*queue), batch, crate::Flags::END_UNSEEN);
            writer.request(&request)?;
            cursor.writes += u32::from(!is_read);
            if Some(cursor.writes) == self.sync_every {
                (cursor.writes, request.op) = (0, Op::Fdatasync);
                writer.request(&request.at(0, 0))?;
            }
        }
        writer.finish(&Summary::default())
    }

    fn place(&self, job: u32, cursor: &mut Cursor, random: &mut Random) -> (u32, u64, u64) {
        let mut pick = random.below(self.sizes.iter().map(|&(_, weight)| u64::from(weight)).sum());
        let mut sizes = self.sizes.iter().skip_while(|&&(_, weight)| {
            pick.checked_sub(weight.into()).map(|rest| pick = rest).is_some()
        });
        let length = sizes.next().map_or(0, |&(size, _)| size);
        let own_files = self.files.saturating_sub(job).div_ceil(self.jobs).max(1);
        if self.pattern == Pattern::Random {
            let step = self.sizes.iter().map(|&(size, _)| size).min().unwrap_or(1);
            cursor.file = random.below(own_files.into()) as u32;
            cursor.offset = random.below((self.file_size - length) / step + 1) * step;
        } else if cursor.offset + length > self.file_size {
            (cursor.file, cursor.offset) = ((cursor.file + 1) % own_files, 0);
        }
        cursor.offset += length;
        ((job + cursor.file * self.jobs) % self.files, cursor.offset - length, length)
    }
}
