use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::parser::ValueSource;
use iotape::lab::guest::{Disk, Machine};
use iotape::lab::kernels::{Clock, Contender, Testbed, Trial};
use iotape_replay::Timer;
use serde_json::{Value, json};

use crate::compare::{Rules, exit_code, say_comparison};
use crate::console::{self, say, tell, warn};
use crate::input::{self, Reading, name_of};
use crate::replay_flags::{Files, Settings};
use crate::{figures, picture, units};

pub const EXAMPLES: &str =
    "iotape kernels db.iotape --kernel linux-6.1.deb --kernel bzImage --runs auto -o out
iotape kernels db.iotape --kernel old.deb --kernel new.deb --clock counted --threshold 2%
iotape kernels db.iotape --kernel old.deb --kernel new.deb --disk xfs --disk-iops 1000
iotape kernels db.iotape --host old-box --host new-box --dir /mnt/test -o out";

/// Replay a trace on candidate kernels, in guests or over ssh, and compare each with the first
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("candidates").required(true).multiple(true))]
#[command(mut_arg("cpus", |arg| arg.long("application-cpus")))]
pub struct Args {
    /// A trace, or a file that can be imported
    trace: PathBuf,
    /// A kernel to boot under QEMU: an image, deb, rpm, tarball, folder, or a release in /boot
    #[arg(long, group = "candidates", value_name = "KERNEL")]
    kernel: Vec<PathBuf>,
    /// A machine to reach through ssh
    #[arg(long, group = "candidates", value_name = "[USER@]HOST")]
    host: Vec<String>,
    /// The folder for the picture, the traces and the console logs
    #[arg(short, long, default_value = "iotape-kernels", value_name = "DIR")]
    output: PathBuf,
    /// How often to run each candidate, or `auto` to go on until there is a verdict. Without it, the counted clock stops at five if they give one
    #[arg(long, default_value = "10", value_name = "N|auto", value_parser = units::runs)]
    runs: units::Runs,
    /// The longest that --runs auto may take [default: 5m]
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    budget: Option<Duration>,
    /// The iotape executable to ship, such as a static build [default: this one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// A configuration file for ssh, in place of yours
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    guests: Guests,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guests")]
struct Guests {
    /// `counted` makes a guest's time its instructions and its disk's latency, so that it repeats on any machine; `auto` is that where the CPU is emulated
    #[arg(long, default_value = "auto", value_parser = units::one_of(Clock::ALL, Clock::name))]
    clock: Clock,
    /// Under the counted clock, replay all of a long trace, and not a stretch that is like the whole
    #[arg(long)]
    whole: bool,
    /// A folder or package with modules of the --kernel before it; give as many as it has
    #[arg(long, value_name = "DIR|PACKAGE")]
    modules: Vec<PathBuf>,
    /// The guest disk's file system; `raw` has none, and `null_blk` is a pretend disk with a fixed latency
    #[arg(long, default_value = "ext4", value_parser = ["ext4", "xfs", "btrfs", "raw", "null_blk"])]
    disk: String,
    /// The latency of null_blk [default: 100us], or of any other disk under the counted clock [default: 20us]; give it once, or once for each kernel
    #[arg(long, value_parser = units::duration, value_name = "TIME")]
    disk_latency: Vec<Duration>,
    /// Limit the guest's disk to this many requests a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    disk_iops: Option<u32>,
    /// The disk's I/O scheduler, such as mq-deadline, or `kernel` for each kernel's own choice; give it once, or once for each kernel [default: none]
    #[arg(long, value_name = "NAME", conflicts_with = "host")]
    scheduler: Vec<String>,
    /// How the guest's disk is attached
    #[arg(long, default_value = "nvme", value_parser = ["nvme", "virtio"])]
    bus: String,
    /// The guest's CPUs
    #[arg(id = "guest_cpus", long = "cpus", default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    cpus: u32,
    /// The guest's memory [default: 1GiB, and more for a large trace]
    #[arg(long, value_parser = units::size, value_name = "SIZE")]
    memory: Option<u64>,
    /// More for the kernel's command line; give it once, or once for each kernel
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Vec<String>,
    /// Emulate the CPU even where KVM works
    #[arg(long)]
    emulate: bool,
}

/// The value for kernel `index` of `kernels`, of a flag that is given once or for each.
fn for_kernel<T: Clone>(
    flag: &str,
    values: &[T],
    index: usize,
    kernels: usize,
) -> Result<Option<T>> {
    if values.len() > 1 && values.len() != kernels {
        bail!("give {flag} once, or once for each of the {kernels} kernels");
    }
    Ok(values.get(index).or(values.first()).cloned())
}

impl Args {
    fn machine(&self, index: usize) -> Result<Machine> {
        let guests = &self.guests;
        let mut machine = Machine::default();
        let latency = for_kernel("--disk-latency", &guests.disk_latency, index, self.kernel.len())?;
        machine.disk = match guests.disk.as_str() {
            "null_blk" if guests.disk_iops.is_some() => bail!(
                "--disk-iops throttles QEMU's disk, which --disk null_blk does not use; drop one"
            ),
            "null_blk" => Disk::NullBlk(latency.unwrap_or(Duration::from_micros(100))),
            "xfs" => Disk::Xfs,
            "btrfs" => Disk::Btrfs,
            "raw" => Disk::Raw,
            _ => Disk::Ext4,
        };
        if guests.disk != "null_blk" {
            machine.disk_latency = latency;
        }
        machine.append =
            for_kernel("--append", &guests.append, index, self.kernel.len())?.unwrap_or_default();
        if let Some(name) = for_kernel("--scheduler", &guests.scheduler, index, self.kernel.len())?
        {
            machine.scheduler = (name != "kernel").then_some(name);
        }
        machine.cpus = guests.cpus;
        machine.memory_bytes = guests.memory;
        machine.disk_iops = guests.disk_iops;
        machine.virtio = guests.bus == "virtio";
        machine.emulate = guests.emulate;
        machine.timeout = self.settings.timeout;
        Ok(machine)
    }

    /// In the order of the command line.
    fn testbeds(&self, matches: &clap::ArgMatches) -> Result<Vec<Testbed>> {
        let places = |flag: &str| matches.indices_of(flag).into_iter().flatten();
        let mut testbeds: Vec<_> =
            places("host").zip(self.host.iter().cloned().map(Testbed::Host)).collect();
        for (index, (place, path)) in places("kernel").zip(&self.kernel).enumerate() {
            let machine = self.machine(index)?;
            testbeds.push((
                place,
                Testbed::Guest { kernel: path.clone(), modules: Vec::new(), machine },
            ));
        }
        testbeds.sort_by_key(|(place, _)| *place);
        for (place, part) in places("modules").zip(&self.guests.modules) {
            let Some((_, Testbed::Guest { modules, .. })) =
                testbeds.iter_mut().rfind(|(before, _)| *before < place)
            else {
                bail!("--modules must follow the --kernel that it belongs to")
            };
            modules.push(part.clone());
        }
        Ok(testbeds.into_iter().map(|(_, testbed)| testbed).collect())
    }
}

fn as_json(contender: &Contender) -> Result<Value> {
    let mut object = serde_json::to_value(contender)?;
    let breakdown = contender.comparison.as_ref().and_then(|own| own.breakdown.clone());
    let breakdown = breakdown.unwrap_or_default();
    object["parts"] = json!(breakdown.parts);
    object["subsystems"] = json!(breakdown.subsystems);
    object["functions"] = json!(breakdown.functions);
    Ok(object)
}

pub fn run(args: Args, matches: &clap::ArgMatches) -> Result<u8> {
    let executable = args
        .binary
        .clone()
        .map_or_else(std::env::current_exe, Ok)
        .context("cannot find this executable; name it with --binary")?;
    let mut trial = Trial::new(args.testbeds(matches)?, executable);
    trial.options = args.settings.single(Timer::Sleep)?;
    trial.placement = args.files.placement()?;
    trial.observe = args.settings.observe;
    trial.runs = args.runs.0.unwrap_or(1);
    trial.stops_at_verdict = matches.value_source("runs") == Some(ValueSource::DefaultValue);
    trial.clock = args.guests.clock;
    trial.replays_whole = args.guests.whole;
    trial.ssh_config.clone_from(&args.ssh_config);
    trial.compare = args.rules.options();
    trial.budget = args.runs.budget(args.budget)?;
    input::check_outside(&args.output, &args.trace)?;
    let trace = args.files.vary(args.reading.open(&args.trace)?)?;
    let outcome = trial.run(&trace, &args.output, &console::watcher()?)?;
    let contenders = &outcome.contenders;

    for Contender { name, failure, left_behind, .. } in contenders {
        if let Some(failure) = failure {
            let log = failure.log.as_deref().map(|log| format!(" (console log: {})", name_of(log)));
            warn(format!("{name} {failure}{}", log.unwrap_or_default()));
        }
        if let Some(folder) = left_behind {
            warn(format!("could not remove {folder} on {name}"));
        }
    }
    figures::tell_troubles(contenders.iter().flat_map(|contender| &contender.runs));
    let descriptions: Vec<_> = contenders
        .iter()
        .map(|contender| {
            contender
                .runs
                .first()
                .map_or("no run finished".into(), |run| run.description().join(" · "))
        })
        .collect();
    let sides: Vec<_> = contenders
        .iter()
        .zip(&descriptions)
        .map(|(contender, description)| (contender.name.as_str(), description.as_str()))
        .collect();
    let judged: Vec<_> = sides
        .iter()
        .zip(contenders)
        .filter_map(|(side, contender)| Some((*side, contender.comparison.as_ref()?)))
        .collect();
    figures::tell_differences(judged.iter().map(|(_, comparison)| *comparison));

    let firsts: Vec<_> = contenders
        .iter()
        .filter_map(|contender| Some((contender.name.as_str(), contender.runs.first()?)))
        .collect();
    let pages = [
        ("compare.png", (!judged.is_empty()).then(|| iotape_plot::comparison(sides[0], &judged))),
        ("report.png", (!firsts.is_empty()).then(|| iotape_plot::report(&firsts))),
    ];
    for (path, page) in
        pages.into_iter().filter_map(|(name, page)| Some((args.output.join(name), page?)))
    {
        picture::save(&page, &path, trace.privacy())?;
        tell(format!("wrote {}", name_of(&path)));
    }

    let gravest = outcome.gravest();
    if args.json {
        let verdict = gravest.map(|gravest| gravest.verdict);
        let decided_by = gravest.map(|gravest| &gravest.decided_by);
        let candidates = contenders.iter().map(as_json).collect::<Result<Vec<_>>>()?;
        console::say_json(json!({
            "verdict": verdict,
            "decided_by": decided_by,
            "clock": outcome.clock,
            "stretch": outcome.stretch,
            "candidates": candidates,
        }))?;
    } else if judged.is_empty() {
        figures::say_runs(
            (1..).zip(&contenders[0].runs).map(|(number, run)| (format!("run {number}"), run)),
        )?;
    } else {
        judged.iter().try_for_each(|(side, comparison)| {
            say_comparison([sides[0], *side], comparison).and(say(""))
        })?;
    }
    let alone = if contenders[0].failure.is_some() { crate::exit::COULD_NOT_TELL } else { 0 };
    Ok(gravest.map_or(alone, |gravest| exit_code(gravest.verdict)))
}
