//! A toy store for the demo to record: cached lookups and a synced log. For a while it loses its cache.

use std::fs::File;
use std::io::{Result, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use iotape_replay::TemporaryFolder;
use rustix::fs::{Advice, fadvise};

const PAGE: usize = 4096;
const PAGES: u64 = 2048;
const LOOKUPS: usize = 8;
const LENGTH: Duration = Duration::from_millis(2500);
const UNCACHED: std::ops::Range<Duration> =
    Duration::from_millis(1000)..Duration::from_millis(1700);

pub struct Store {
    table: File,
    log: File,
    _folder: TemporaryFolder,
}

impl Store {
    pub fn create(under: &Path) -> Result<Self> {
        let folder = TemporaryFolder::new(under, "iotape-store-")?;
        let table = File::create_new(folder.path().join("table"))?;
        for page in 0..PAGES {
            table.write_all_at(&[1; PAGE], page * PAGE as u64)?;
        }
        table.sync_all()?;
        Ok(Self { table, log: File::create_new(folder.path().join("log"))?, _folder: folder })
    }

    pub fn run(&mut self) -> Result<()> {
        fadvise(&self.table, 0, None, Advice::Random)?;
        let began = Instant::now();
        let mut page = [0; PAGE];
        let mut hot = PAGES;
        while began.elapsed() < LENGTH {
            if UNCACHED.contains(&began.elapsed()) {
                fadvise(&self.table, 0, None, Advice::DontNeed)?;
                // So few that they are soon back.
                hot = PAGES / 16;
            }
            for _ in 0..LOOKUPS {
                self.table.read_exact_at(&mut page, fastrand::u64(..hot) * PAGE as u64)?;
            }
            self.log.write_all(&page[..128])?;
            self.log.sync_data()?;
            std::thread::sleep(Duration::from_micros(500));
        }
        Ok(())
    }
}
