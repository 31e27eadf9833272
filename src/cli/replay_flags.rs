//! The options that `replay`, `headroom`, `sweep` and `kernels` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use iotape::lab::grid::{Choice, Grid};
use iotape_replay::{Batch, Cache, Clients, IoMode, Mechanism, Options, Pace, Placement, Timer};
use iotape_traces::{Trace, Variation};

use crate::units::{self, one_of};

/// Each is a list, because `sweep` takes several values. The others insist on one.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Replay")]
pub struct Settings {
    /// How to submit requests and learn that they are done; `recorded` is as the application did [default: recorded]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Mechanism::ALL, Mechanism::name), value_name = "NAME")]
    pub mechanism: Vec<Mechanism>,
    /// How many requests to send in each system call [default: recorded]
    #[arg(long, value_delimiter = ',', value_name = "recorded|N")]
    submit_batch: Vec<Batch>,
    /// Send a batch that is not full once its first request has waited this long
    #[arg(long, value_delimiter = ',', value_parser = units::duration, value_name = "TIME")]
    submit_window: Vec<Duration>,
    /// How many finished requests to wait for before waking up [default: recorded]
    #[arg(long, value_delimiter = ',', value_name = "recorded|N|all")]
    reap_batch: Vec<Batch>,
    /// Stop waiting for a whole --reap-batch after this long
    #[arg(long, value_delimiter = ',', value_parser = units::duration, value_name = "TIME")]
    reap_window: Vec<Duration>,
    /// When to send each request: `causal`, once what it waited for is done, which predicts what the application would do; at its `recorded` time; or at the `max` rate. `auto` is causal for a recording that has wake-ups, unless --speed is given [default: auto]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Pace::ALL, Pace::name))]
    pace: Vec<Pace>,
    /// Replay this many times as fast [default: 1]
    #[arg(long, value_delimiter = ',', value_name = "FACTOR")]
    speed: Vec<f64>,
    /// Whether a server's clients are `paced`, and ask at their own times as in production, or `waiting` for each answer as in a benchmark [default: auto]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Clients::ALL, Clients::name))]
    clients: Vec<Clients>,
    /// Have a server's paced clients send this many times as many queries a second [default: 1]
    #[arg(long, value_delimiter = ',', value_name = "FACTOR")]
    load: Vec<f64>,
    /// Give the application this many CPUs [default: as many as it had]
    #[arg(long, value_delimiter = ',', value_name = "N")]
    cpus: Vec<u32>,
    /// Do not wait out the stretches in which nothing is under way; they still count in the times
    #[arg(long, conflicts_with_all = ["observe", "soak"])]
    skip_idle: bool,
    /// The most requests that one queue may have under way at once [default with --pace max: as recorded]
    #[arg(long, value_delimiter = ',', value_name = "N")]
    depth: Vec<u32>,
    /// `precise` burns some CPU to send each request on time; `sleep` may be some microseconds late [default: precise for replay, else sleep]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Timer::ALL, Timer::name))]
    timer: Vec<Timer>,
    /// What the page cache holds of the files at the start, mapped ones too; `recorded` is cold if the trace does not say [default: recorded]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Cache::ALL, Cache::name))]
    pub cache: Vec<Cache>,
    /// Leave this much of the start of each run out of its figures
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    warmup: Option<Duration>,
    /// Give up on a request, or a guest, that takes this long
    #[arg(long, default_value = "60s", value_parser = units::duration, value_name = "TIME")]
    pub timeout: Duration,
    /// Also measure the CPU that interrupts and kernel threads take, by the time that an idle loop loses
    #[arg(long)]
    soak: bool,
    /// Record the replay too, to see when the kernel finished each request; needs the privileges of recording
    #[arg(long)]
    pub observe: bool,
}

impl Settings {
    /// `timer` is the one to use if none was asked for.
    pub fn choices(&self, timer: Timer) -> Result<Vec<Choice>> {
        let mut base = Options::default();
        base.timeout = self.timeout;
        base.soak = self.soak;
        base.skip_idle = self.skip_idle;
        base.warmup = self.warmup.unwrap_or_default();
        let mut grid = Grid::default();
        grid.mechanism = self.mechanism.clone();
        grid.submit_batch = self.submit_batch.clone();
        grid.submit_window = self.submit_window.clone();
        grid.reap_batch = self.reap_batch.clone();
        grid.reap_window = self.reap_window.clone();
        grid.pace = self.pace.clone();
        grid.speed = self.speed.clone();
        grid.depth = self.depth.clone();
        grid.timer = if self.timer.is_empty() { vec![timer] } else { self.timer.clone() };
        grid.cache = self.cache.clone();
        grid.clients = self.clients.clone();
        grid.load = self.load.clone();
        grid.cpus = self.cpus.clone();
        Ok(grid.choices(&base)?)
    }

    pub fn single(&self, timer: Timer) -> Result<Options> {
        match &self.choices(timer)?[..] {
            [only] => Ok(only.options.clone()),
            _ => bail!("each option takes one value here; `iotape sweep` takes lists"),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Files {
    /// Make the scratch files under this folder. `sweep` takes several, and compares them
    #[arg(long, default_value = ".")]
    pub dir: Vec<PathBuf>,
    /// Replay this many copies of the application at once, each on its own files
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Replay",
        value_parser = clap::value_parser!(u32).range(1..=Variation::MOST_COPIES.into()))]
    copies: u32,
    /// `convert` sends plain reads, writes and syncs through --mechanism too
    #[arg(long, default_value = "keep", value_parser = ["keep", "convert"], help_heading = "Replay")]
    sync_calls: String,
    /// Use an existing file, folder or device in place of a recorded path
    #[arg(long, value_parser = mapping, value_name = "OLD=NEW")]
    map: Vec<(String, PathBuf)>,
    /// Use this block device in place of scratch files, with the files laid end to end
    #[arg(long, value_name = "DEVICE")]
    raw: Option<PathBuf>,
    /// Allow writes to what --map and --raw name, destroying what is there
    #[arg(long)]
    allow_writes: bool,
    /// Whether to bypass the page cache (`direct`, with O_DIRECT) or go through it (`buffered`)
    #[arg(long, default_value = "recorded", value_parser = one_of(IoMode::ALL, IoMode::name))]
    io: IoMode,
    /// Wrap the offsets round, so that the scratch files need only about this much space
    #[arg(long, value_parser = units::size, value_name = "SIZE")]
    fold: Option<u64>,
    /// Widen direct requests to whole blocks of this disk, where its blocks are larger than the recorded one's
    #[arg(long)]
    round: bool,
    /// Keep the scratch files, for a later replay of this trace to reuse
    #[arg(long, alias = "keep")]
    keep_files: bool,
}

fn mapping(text: &str) -> Result<(String, PathBuf), String> {
    let parts = text.rsplit_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty());
    parts
        .map(|(old, new)| (old.into(), new.into()))
        .ok_or_else(|| "expected OLD=NEW, such as /var/lib/db=/mnt/copy".into())
}

impl Files {
    /// The trace as it is to be replayed.
    pub fn vary(&self, trace: Trace) -> Result<Trace> {
        let mut variation = Variation::default();
        variation.copies = self.copies;
        variation.converts_calls = self.sync_calls == "convert";
        if variation == Variation::default() {
            return Ok(trace);
        }
        if self.copies > 1 && !self.map.is_empty() {
            bail!("--copies gives each tenant files of its own, which --map cannot; drop one");
        }
        let file = tempfile::tempfile().context("cannot make a temporary file; check TMPDIR")?;
        variation.apply(&trace, &file)?;
        Ok(Trace::from_file(file)?.with_privacy(trace.privacy()))
    }

    pub fn placement(&self) -> Result<Placement> {
        match &self.dir[..] {
            [only] => Ok(self.placement_in(only)),
            _ => bail!("--dir takes one folder here; `iotape sweep` compares several"),
        }
    }

    /// Whether some files go elsewhere than under `dir`.
    pub fn bypasses_dir(&self) -> bool {
        self.raw.is_some() || !self.map.is_empty()
    }

    pub fn placement_in(&self, dir: &Path) -> Placement {
        let mut placement = Placement::under(dir);
        placement.map = self.map.clone();
        placement.raw = self.raw.clone();
        placement.allow_writes = self.allow_writes;
        placement.io = self.io;
        placement.fold = self.fold;
        placement.round = self.round;
        placement.keep = self.keep_files;
        placement
    }

    /// The flags that differ from the defaults.
    pub fn flags(&self, dir: &PathBuf) -> Vec<String> {
        let shown = |path: &PathBuf| path.to_string_lossy().into_owned();
        let valued = [
            ("--dir", Some(shown(dir)).filter(|dir| dir != ".")),
            ("--copies", (self.copies > 1).then(|| self.copies.to_string())),
            ("--sync-calls", Some(self.sync_calls.clone()).filter(|word| word != "keep")),
            ("--raw", self.raw.as_ref().map(shown)),
        ];
        let valued = valued.into_iter().chain([
            ("--io", (self.io != IoMode::Recorded).then(|| self.io.to_string())),
            ("--fold", self.fold.map(|bytes| bytes.to_string())),
        ]);
        let valued = valued.chain(
            self.map.iter().map(|(old, new)| ("--map", Some(format!("{old}={}", shown(new))))),
        );
        let switches = [("--allow-writes", self.allow_writes), ("--round", self.round)]
            .into_iter()
            .filter(|(_, is_on)| *is_on);
        valued
            .filter_map(|(flag, value)| Some([flag.into(), value?]))
            .flatten()
            .chain(switches.map(|(flag, _)| flag.into()))
            .collect()
    }
}
