//! Predicts on each setting once.

use std::collections::BTreeMap;

use iotape_replay::{DiskModel, Predictor, Scenario};
use serde::Serialize;

use super::goal::Figure;
use crate::lab::{Result, Watcher};

/// About how many a search takes.
const USUAL_COUNT: u64 = 60;

/// One setting that was tried.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// Its cap on requests a second.
    pub iops: Option<u64>,
    /// Its cap on bytes a second.
    pub throughput_bytes: Option<u64>,
    /// Its size, where the caps follow from that.
    pub size_bytes: Option<u64>,
    /// The figure that the limit is on, unless the server or the disk falls behind.
    pub figure_ns: Option<u64>,
    /// Whether that is within the limit.
    pub keeps_limit: bool,
}

pub struct Trials<'a> {
    pub predictor: &'a Predictor,
    pub scenario: &'a Scenario,
    pub watcher: &'a Watcher,
    pub figure: Figure,
    pub limit_ns: u64,
    pub made: u64,
    pub points: BTreeMap<[Option<u64>; 3], Point>,
}

impl Trials<'_> {
    /// Tries a disk that is none of the settings.
    pub fn aside(&mut self, disk: &DiskModel) -> Result<Point> {
        let done = self.made;
        self.made += 1;
        self.watcher.step(done, USUAL_COUNT.max(done + 1), &disk.label())?;
        let figure_ns =
            self.figure.of(&self.predictor.figures(&self.scenario.moved_to(disk.clone()))?);
        Ok(Point {
            iops: disk.iops(),
            throughput_bytes: disk.throughput(),
            size_bytes: None,
            figure_ns,
            keeps_limit: figure_ns.is_some_and(|figure| figure <= self.limit_ns),
        })
    }

    pub fn on(&mut self, disk: &DiskModel, size_bytes: Option<u64>) -> Result<Point> {
        let key = [size_bytes, disk.iops(), disk.throughput()];
        if let Some(known) = self.points.get(&key) {
            return Ok(known.clone());
        }
        let point = Point { size_bytes, ..self.aside(disk)? };
        self.points.insert(key, point.clone());
        Ok(point)
    }
}
