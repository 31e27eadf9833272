//! What is settled before anything boots: the clock, the trace to ship, and the guests' size.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use iotape_replay::{Mechanism, Replayer};
use iotape_traces::filter::Filter;
use iotape_traces::stats::Analysis;
use iotape_traces::{Privacy, Trace, text};
use procfs::process::Process;
use procfs::{Current, Meminfo};

use super::copying;
use super::stretch::{self, Stretch};
use super::trial::{Clock, Testbed, Trial};
use crate::lab::guest::accelerator::Accelerator;
use crate::lab::guest::{Disk, Machine, Processor, libraries};
use crate::lab::turns::Turns;
use crate::lab::{CountingFlaw, Error, Result, cannot};

/// Under the counted clock a boot makes this many runs, if more may follow.
const RUNS_A_BOOT: u32 = 5;
const MOST_BOOTS: u32 = 4;
/// What a guest needs for itself, and for each request that it holds.
const LEAST_GUEST_BYTES: u64 = 384 << 20;
const REQUEST_BYTES: u64 = 1024;
/// About what a sync adds to a file system's journal.
const JOURNAL_BYTES: u64 = 16 << 10;
/// Rough speeds, for saying how long a trial will take.
const COUNTED_BOOT_SECONDS: f64 = 10.0;
const EMULATED_BOOT_SECONDS: f64 = 7.0;
const KVM_BOOT_SECONDS: f64 = 2.0;
const INSTRUCTIONS_A_SECOND: f64 = 1e8;
const FILLING_INSTRUCTIONS_A_BYTE: f64 = 2.0;

pub struct Plan<'a> {
    trial: &'a Trial,
    /// The guests', at least to begin with.
    pub accelerator: Accelerator,
    pub is_counted: bool,
    /// Whether the clock is to become the counted one, should KVM turn out not to work.
    pub may_count: bool,
    pub trace: PathBuf,
    pub privacy: Privacy,
    pub stretch: Option<Stretch>,
    span_bytes: u64,
    recorded_span: Duration,
    demand: Demand,
}

/// What a run asks of a guest under the counted clock.
#[derive(Default)]
struct Demand {
    requests: u64,
    data_bytes: u64,
    written_bytes: u64,
    slowest_ns: u64,
    instructions: f64,
    boot_option: &'static str,
}

fn obstacle(trial: &Trial) -> Option<CountingFlaw> {
    let of_testbed = |testbed: &Testbed| match testbed {
        Testbed::Host(_) => Some(CountingFlaw::Host),
        Testbed::Guest { machine, .. } if machine.cpus > 1 => Some(CountingFlaw::SeveralCpus),
        Testbed::Guest { machine, .. } => machine.disk_iops.map(|_| CountingFlaw::Throttled),
    };
    if trial.options.soak {
        Some(CountingFlaw::Soaker)
    } else if trial.options.mechanism == Mechanism::UringIopoll {
        Some(CountingFlaw::Polled)
    } else {
        trial.testbeds.iter().find_map(of_testbed)
    }
}

/// Copies the trace, or under the counted clock a stretch of a long one.
fn ship(trace: &Trace, may_cut: bool, warmup: Duration, path: &Path) -> Result<Option<Stretch>> {
    let copy = File::create(path).map_err(cannot("copy the trace"))?;
    let mut filter = Filter::default();
    if may_cut && let Some(times) = stretch::choose(trace, &Analysis::of(trace)?)? {
        let start = times.start.saturating_sub(warmup);
        let times = start..start + warmup + (times.end - times.start);
        filter.from = Some(times.start);
        filter.to = Some(times.end);
        let kept = filter.apply(trace, copy)?;
        let [from_ns, to_ns] = [times.start, times.end].map(|time| time.as_nanos() as u64);
        return Ok(Some(Stretch { from_ns, to_ns, requests: kept.requests, out_of: kept.out_of }));
    }
    // An older recording has its program's arguments, which are not to leave this machine.
    if trace.header().without_arguments() == *trace.header() {
        trace.copy_to(copy)?;
    } else {
        filter.apply(trace, copy)?;
    }
    Ok(None)
}

/// The machine's, or less in a cgroup with a limit.
fn free_bytes() -> u64 {
    let number = |path: PathBuf| std::fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let groups = Process::myself().and_then(|own| own.cgroups()).into_iter().flatten();
    let own = groups.filter(|group| group.hierarchy == 0).map(|group| group.pathname).next();
    let own = PathBuf::from(format!("/sys/fs/cgroup{}", own.unwrap_or_default()));
    let limits = own.ancestors().filter_map(|group| number(group.join("memory.max")));
    let available = Meminfo::current().ok().and_then(|memory| memory.mem_available);
    limits.chain(available).min().unwrap_or(u64::MAX)
}

impl<'a> Plan<'a> {
    /// `fallback` is the emulator, if KVM has been tried in vain.
    pub fn new(
        trial: &'a Trial,
        trace: &Trace,
        staging: &Path,
        fallback: Option<Accelerator>,
    ) -> Result<Self> {
        let processor = libraries::processor_of(&trial.executable).ok().flatten();
        let must_emulate = trial.machines().any(|own| own.emulate || own.counts_instructions);
        let mut accelerator = fallback.unwrap_or_else(|| {
            Accelerator::best(processor.unwrap_or(Processor::OWN), must_emulate)
        });
        let obstacle = obstacle(trial);
        let wants_a_bus = trial.machines().any(|own| own.virtio || own.multipath);
        let may_count = trial.clock == Clock::Auto && obstacle.is_none() && !wants_a_bus;
        let is_counted = match (trial.clock, obstacle) {
            (Clock::Counted, Some(flaw)) => return Err(flaw.into()),
            (Clock::Counted, None) => true,
            _ => may_count && accelerator != Accelerator::Kvm,
        };
        if !is_counted && trial.machines().any(|own| own.disk_latency.is_some()) {
            return Err(Error::LatencyOfRealDisk);
        }
        if is_counted && accelerator == Accelerator::Kvm {
            accelerator = Accelerator::emulator("the counted clock was asked for");
        }

        let path = staging.join("trace.iotape");
        let stretch = ship(trace, is_counted && !trial.replays_whole, trial.options.warmup, &path)?;
        let shipped = Trace::open(&path)?;
        let replayer = Replayer::new(&shipped, &trial.placement)?;
        let mut demand = Demand::default();
        if is_counted {
            let analysis = Analysis::of(&shipped)?;
            let data_bytes = replayer.data_bytes()?;
            let io = trial.placement.io;
            demand = Demand {
                requests: replayer.requests(),
                data_bytes,
                boot_option: copying::boot_option(&shipped, io, trial.options.cache, data_bytes)?,
                written_bytes: analysis
                    .totals
                    .bytes_written
                    .saturating_add(analysis.totals.syncs * JOURNAL_BYTES),
                slowest_ns: analysis.totals.percentiles().map_or(0, |latency| latency.max),
                instructions: stretch::instructions(&analysis),
            };
        }
        let plan = Self {
            trial,
            accelerator,
            is_counted,
            may_count: may_count && !is_counted,
            trace: path,
            privacy: trace.privacy(),
            stretch,
            span_bytes: replayer.span_bytes(),
            recorded_span: replayer.recorded_span(),
            demand,
        };
        trial.machines().try_for_each(|machine| plan.sized(machine).map(drop))?;
        Ok(plan)
    }

    /// A machine with the clock, the disk and the memory that the trace needs.
    pub fn sized(&self, machine: &Machine) -> Result<Machine> {
        let mut machine = machine.clone();
        // btrfs writes each change to a new place.
        let eighths = if machine.disk == Disk::Btrfs { 24 } else { 9 };
        machine.disk_bytes = self.span_bytes.min(4 << 40) / 8 * eighths + (1 << 30);
        machine.counts_instructions = self.is_counted;
        if !self.is_counted {
            return Ok(machine);
        }
        let Demand { requests, data_bytes, written_bytes, boot_option, .. } = self.demand;
        machine.append = format!("{boot_option} {}", machine.append).trim().into();
        // A file system need not reuse the blocks that an earlier run has freed.
        let rewritten = written_bytes.saturating_mul(u64::from(self.runs_a_boot()) + 1);
        let on_disk = match machine.memory_disk() {
            Some(disk) => data_bytes.saturating_add(rewritten).min(disk.bytes),
            None => 0,
        };
        let needed = LEAST_GUEST_BYTES + on_disk / 8 * 9 + requests * REQUEST_BYTES;
        // By default the page cache can hold it all too.
        let ample = (needed + (640 << 20)).saturating_add(data_bytes);
        let there_is = machine.memory_bytes.unwrap_or_else(free_bytes);
        if needed > there_is {
            let is_given = machine.memory_bytes.is_some();
            return Err(CountingFlaw::TooLarge { needed, there_is, is_given }.into());
        }
        machine.memory_bytes.get_or_insert(ample.min(there_is));
        Ok(machine)
    }

    /// Not for an application that itself left requests unreaped for long, as its replay will.
    pub fn gives_up_stalls(&self) -> bool {
        self.is_counted && self.demand.slowest_ns < 1_000_000_000
    }

    /// Under the counted clock runs need no fresh boot, and guests do not disturb each other.
    pub fn runs_a_boot(&self) -> u32 {
        match self.is_counted {
            false => 1,
            true if self.most_boots() > 1 => RUNS_A_BOOT,
            true => self.trial.runs,
        }
    }

    /// How often the verdict may be looked at, under the counted clock.
    pub fn most_boots(&self) -> u32 {
        let trial = self.trial;
        match trial.budget {
            Some(_) => MOST_BOOTS,
            None if trial.stops_at_verdict => (trial.runs / RUNS_A_BOOT).max(1),
            None => 1,
        }
    }

    pub fn turns(&self) -> Turns {
        match self.is_counted {
            true => Turns::up_to(self.most_boots(), self.trial.budget.unwrap_or(Duration::MAX)),
            false => Turns::new(self.trial.runs, self.trial.budget),
        }
    }

    pub fn guests_at_once(&self) -> usize {
        let memory = |machine| self.sized(machine).ok()?.memory_bytes;
        match self.trial.machines().filter_map(memory).max() {
            Some(largest) if self.is_counted => {
                let cpus = std::thread::available_parallelism().map_or(1, usize::from);
                cpus.min((free_bytes() / largest.max(1)) as usize).max(1)
            }
            _ => 1,
        }
    }

    /// Until the first look at the verdict, under the counted clock; and otherwise for all the runs.
    fn expected(&self) -> Duration {
        let guests = self.trial.machines().count();
        let seconds = if self.is_counted {
            let instructions = self.demand.data_bytes as f64 * FILLING_INSTRUCTIONS_A_BYTE
                + self.demand.instructions * f64::from(self.runs_a_boot() + 1);
            let waves = guests.div_ceil(self.guests_at_once());
            waves as f64 * (COUNTED_BOOT_SECONDS + instructions / INSTRUCTIONS_A_SECOND)
        } else {
            let is_kvm = self.accelerator == Accelerator::Kvm;
            let boot = if is_kvm { KVM_BOOT_SECONDS } else { EMULATED_BOOT_SECONDS };
            guests as f64 * f64::from(self.trial.runs) * (boot + self.recorded_span.as_secs_f64())
        };
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// Sentences on the guests' clock, the stretch, and how long it all will take.
    pub fn notices(&self) -> Vec<String> {
        if self.trial.machines().next().is_none() {
            return Vec::new();
        }
        let mut notices = vec![match (self.accelerator.why_not_kvm(), self.is_counted) {
            (None, _) => "clock: real, under KVM".into(),
            (Some(why), true) => format!(
                "clock: counted, so a guest's time is its instructions and its disk's set latency. KVM is not used: {why}"
            ),
            (Some(why), false) => format!(
                "clock: real, on an emulated CPU, whose times do not predict hardware. KVM is not used: {why}"
            ),
        }];
        notices.extend(
            self.stretch
                .iter()
                .map(|stretch| format!("replaying {stretch}, as the one most like the whole")),
        );
        let span = |time: Duration| text::duration(time.as_secs().saturating_mul(1_000_000_000));
        let expected = span(self.expected());
        notices.push(match self.trial.budget {
            _ if self.is_counted && self.most_boots() > 1 => format!(
                "this will take about {expected} for {RUNS_A_BOOT} runs each, and up to {} times that if they give no verdict",
                self.most_boots()
            ),
            Some(budget) => format!("this will take until there is a verdict, and at most {}", span(budget)),
            None => format!("this will take about {expected}"),
        });
        notices
    }
}
