use super::DiskModel;
use crate::Clients;

/// What a prediction is for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// The disk that all the files are on.
    pub disk: DiskModel,
    /// When a server's clients send their queries.
    pub clients: Clients,
    /// Multiplies the rate of paced clients.
    pub load: f64,
    /// How many CPUs the application is to have. By default as many as it had.
    pub cpus: Option<u32>,
    /// The bytes of page cache that it is to have. By default each read hits or misses as it did.
    pub memory: Option<u64>,
}

impl Scenario {
    /// All as recorded, but for the disk.
    pub fn on(disk: DiskModel) -> Self {
        Self { disk, clients: Clients::Auto, load: 1.0, cpus: None, memory: None }
    }

    /// The same on another disk.
    #[must_use]
    pub fn moved_to(&self, disk: DiskModel) -> Self {
        Self { disk, ..*self }
    }
}
