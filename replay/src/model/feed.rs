//! Reads a trace's graph into the engine, which runs as it is fed.

use std::sync::atomic::{AtomicBool, Ordering};

use iotape_traces::graph::{Vertices, Work};
use iotape_traces::{Step, Trace};

use super::engine::{Engine, Job};
use crate::plan::assignment::Assignment;
use crate::plan::schedule::{Schedule, Timing};
use crate::plan::usage::{Lane, Usage, did_nothing};
use crate::run::clients::Clients;
use crate::{Error, Options};

pub struct Feed<'a> {
    pub trace: &'a Trace,
    pub usage: &'a Usage,
    pub assignment: &'a Assignment,
    pub options: &'a Options,
    pub stop: &'a AtomicBool,
}

impl Feed<'_> {
    pub fn run(&self, engine: &mut Engine) -> Result<(), Error> {
        let mut schedule = Schedule::new(self.usage, self.options, self.assignment.workers);
        let application = self.assignment.application.as_ref();
        let mut graph = application.map(|own| Vertices::new(self.trace.header(), &own.profile));
        let mut clients = Clients::new(self.usage.began(), application.map_or(1.0, |own| own.load));
        let reader = self.trace.reader();
        let mut reader =
            if graph.is_some() { reader.with_wake_ups() } else { reader.with_dependencies() };
        loop {
            let chunk = reader.next_chunk()?;
            if self.stop.load(Ordering::Relaxed) {
                return Err(Error::Stopped);
            }
            if let Some(graph) = &mut graph {
                for vertex in graph.take(chunk.as_ref()) {
                    if let Some(step) = vertex.step() {
                        self.add(step, vertex.work, &mut schedule, engine);
                    } else if let Some(point) = clients
                        .point(&vertex, &mut schedule, |row| engine.storage.with_append_flag(*row))
                    {
                        engine.add_point(point);
                    }
                    engine.run_within(vertex.id.0)?;
                }
            } else {
                for step in chunk.iter().flat_map(|chunk| chunk.steps.iter()) {
                    self.add(step, Work::default(), &mut schedule, engine);
                    engine.run_within(step.id.0)?;
                }
            }
            if chunk.is_none() {
                return if engine.run_out()? { Ok(()) } else { Err(Error::Deadlock) };
            }
        }
    }

    #[inline]
    fn add(&self, step: Step, mut work: Work, schedule: &mut Schedule, engine: &mut Engine) {
        let row = step.row;
        if did_nothing(row) {
            return schedule.leave_out(step);
        }
        let worker = self.assignment.worker_of[&row.thread];
        let slot = Lane::of(row).map(|lane| self.assignment.slot_of[&(lane, worker)]);
        let mut timing = schedule.next(step, worker, engine.storage.inode_of(row));
        if let Timing::Causal(causal) = &mut timing {
            work.cpu_ns = work.cpu_ns.saturating_sub(self.usage.probe_cost_ns);
            causal.work = work;
        }
        engine.add_job(worker, Job { id: step.id.0, row: *row, slot, timing });
    }
}
