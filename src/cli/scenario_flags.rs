//! The options that `predict` and `size` share.

use anyhow::Result;
use iotape_replay::{Clients, DiskModel, Error, Predictor, Scenario, Volume};
use iotape_traces::Trace;

use crate::console;
use crate::units::{self, one_of};

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct Flags {
    /// A file from `iotape calibrate`, or one of gp3, gp2, io2, azure-premium, p4 to p80, azure-premium-v2, pd-balanced, hyperdisk-balanced and custom; then any settings, as in gp3:iops=6000,throughput=250MiB or gp2:size=100GiB or custom:read=500us,write=1ms,flush=2ms,iops=3000
    #[arg(long, value_name = "MODEL")]
    disk: String,
    /// Give the application this much page cache. For direct I/O, say what a cache of this size in the application would save [default: each read hits or misses as it did]
    #[arg(long, value_parser = units::size, value_name = "SIZE")]
    memory: Option<u64>,
    /// Give the application this many CPUs [default: as many as it had]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Have a server's paced clients send this many times as many queries a second
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR")]
    load: f64,
    /// Whether a server's clients are `paced`, and ask at their own times as in production, or `waiting` for each answer as in a benchmark
    #[arg(long, default_value = "auto", value_parser = one_of(Clients::ALL, Clients::name))]
    clients: Clients,
}

impl Flags {
    pub fn volume(&self) -> Result<Volume, Error> {
        Ok(self.disk.parse()?)
    }

    /// The file that the model may be in.
    pub fn files(&self) -> [std::path::PathBuf; 2] {
        [self.disk.as_str(), self.disk.rsplit_once(':').map_or("", |(path, _)| path)]
            .map(Into::into)
    }

    pub fn scenario(&self, disk: DiskModel) -> Scenario {
        let mut scenario = Scenario::on(disk);
        scenario.memory = self.memory;
        scenario.cpus = self.cpus;
        scenario.load = self.load;
        scenario.clients = self.clients;
        scenario
    }
}

/// One that Ctrl-C stops.
pub fn predictor(trace: &Trace) -> Result<Predictor> {
    let mut predictor = Predictor::new(trace)?;
    predictor.stop_on(console::stop_flag()?);
    Ok(predictor)
}
