//! Speed and memory, each beside a peer in the same run. `docs/benchmarks.md` has the method.

mod analysis;
mod applications;
mod bare;
mod bystander;
mod clients;
#[cfg(feature = "guests")]
mod counted;
mod experiments;
mod fidelity;
mod flight;
mod harness;
mod importing;
#[cfg(feature = "guests")]
mod instructions;
mod kernel_verdicts;
mod model_disk;
mod network;
mod protocols;
#[cfg(feature = "guests")]
mod reasons;
mod recording;
mod release;
mod replaying;
mod sample;
mod saturation;
mod scores;
mod servers;
mod slowdowns;
mod verdicts;

use std::time::Instant;

use anyhow::{Result, bail, ensure};

pub use self::bare::peer;
use self::harness::Bench;
use crate::setup;
use crate::shell::{quoted, run as show, target};

type Group = fn(&Bench) -> Result<()>;

/// It measures nothing, and runs only when named.
pub const SAMPLE: &str = "sample";

const GROUPS: &[(&str, Group)] = &[
    (SAMPLE, sample::record),
    ("fidelity", fidelity::predictions),
    ("record", recording::cached_cost),
    #[cfg(feature = "guests")]
    ("instructions", instructions::added),
    ("direct", recording::direct_cost),
    ("bystander", bystander::cost),
    ("saturation", saturation::model),
    ("device", recording::device_cost),
    ("database", release::database),
    #[cfg(feature = "guests")]
    ("reasons", reasons::cost),
    ("endurance", recording::endurance),
    ("flight", flight::half_an_hour),
    ("service", flight::service),
    ("pace", replaying::pace),
    ("rate", replaying::rate),
    ("predict", analysis::predict),
    ("stats", analysis::stats),
    ("reading", release::reading),
    ("import", importing::import),
    ("growth", importing::growth),
    ("release", release::speed),
    ("verdicts", verdicts::rates),
    ("auto", verdicts::automatic),
    ("slowdowns", slowdowns::rates),
    ("studies", experiments::studies),
    ("guests", experiments::guests),
    ("kernel-verdicts", kernel_verdicts::rates),
    #[cfg(feature = "guests")]
    ("kernels", counted::kernels),
    #[cfg(feature = "guests")]
    ("mechanisms", counted::mechanisms),
];

pub fn run(wanted: &[&str]) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "the benchmarks trace, and so need root");
    let [iotape, this] = [quoted(target("release/iotape")?), quoted(target("release/xtask")?)];
    // The model disk runs in this process, which must therefore be optimised too.
    if cfg!(debug_assertions) || !cfg!(feature = "guests") {
        setup::packages(&format!("{} bpftrace time", setup::FOR_TESTS))?;
        show(
            "cargo build --quiet --release --package iotape --package xtask --features xtask/guests",
        )?;
        return show(&format!("{this} bench {}", wanted.join(" ")));
    }
    let names = Vec::from_iter(GROUPS.iter().map(|(name, _)| *name));
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        bail!("no benchmark {unknown}; there are {}", names.join(", "));
    }
    for (name, group) in GROUPS
        .iter()
        .filter(|(name, _)| wanted.is_empty() && *name != SAMPLE || wanted.contains(name))
    {
        let (began, steal) = (Instant::now(), iotape_traces::Host::steal_ns());
        println!("\n== {name}");
        group(&Bench {
            folder: tempfile::tempdir_in(target("")?)?,
            iotape: iotape.clone(),
            this: this.clone(),
        })?;
        println!(
            "({:.0} s, of which the hypervisor took {:.1} s of CPU)",
            began.elapsed().as_secs_f64(),
            (iotape_traces::Host::steal_ns() - steal) as f64 / 1e9
        );
    }
    Ok(())
}
