//! The threads that a server's replay has beside its workers: one for each log, some that spend CPU, and a
//! lookout for obstacles.

use std::sync::atomic::Ordering;

use super::descriptors::Descriptor;
use super::job::Job;
use super::lane::{Commit, calls_for};
use super::pacer::Pacer;
use super::points::Points;
use super::shared::Run;
use super::submitter::Submitter;
use crate::Error;
use crate::clock::{Clock, NEVER};

pub struct Station<'a, C> {
    run: &'a Run,
    post: usize,
    clock: C,
    /// Only for how early to wake.
    pacer: Pacer,
    submitter: Submitter<'a>,
}

impl<'a, C: Clock> Station<'a, C> {
    pub fn new(run: &'a Run, post: usize, clock: C) -> Self {
        Self { run, post, clock, pacer: run.pacer(), submitter: Submitter::new(run, post) }
    }

    /// Takes `step`s until the run has no more points.
    fn serve(&mut self, mut step: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let run = self.run;
        while !run.state.stopping.load(Ordering::Relaxed)
            && run.with_points(|points| !points.are_done()) == Some(true)
        {
            step(self)?;
        }
        self.submitter.finish();
        Ok(())
    }

    fn sleep(&self, wake_at: u64, deadline: u64) {
        let wake_at = wake_at.min(self.clock.now() + 20 * self.run.patience_ns);
        self.run.posts[self.post].bell.sleep(&self.clock, wake_at, deadline);
    }

    pub fn sync_log(&mut self, lane: usize) -> Result<(), Error> {
        self.serve(|station| station.attend_to_log(lane))
    }

    fn attend_to_log(&mut self, lane: usize) -> Result<(), Error> {
        let now = self.clock.now();
        let next = |points: &mut Points<Job>| points.next_sync(lane, now);
        match self.run.with_points(next).unwrap_or(Err(NEVER)) {
            Ok((due, commits)) => return self.sync(lane, commits, due, now),
            Err(deadline) if self.pacer.wake_for(deadline) > now => {
                let planned = self.pacer.wake_for(deadline);
                self.sleep(planned, deadline);
                self.pacer.woke(planned, self.clock.now());
            }
            Err(deadline) => {
                let _spinning = self.run.spinning();
                self.submitter.counters.spin_ns += deadline.saturating_sub(now);
                while self.clock.now() < deadline {
                    self.clock.relax();
                }
            }
        }
        Ok(())
    }

    fn sync(
        &mut self,
        lane: usize,
        mut commits: Vec<Commit<Job>>,
        due: u64,
        began: u64,
    ) -> Result<(), Error> {
        let mut jobs = calls_for(&mut commits);
        if let Some(Descriptor::InTurn(view)) = jobs.first().map(|job| job.descriptor) {
            let replaced = commits.iter().map(|commit| u64::from(commit.replaces)).sum();
            self.run.descriptors.lives.replace_uses(view, replaced, jobs.len() as u64);
        }
        let mut now = due;
        for job in &mut jobs {
            job.row.due = Some(now);
            now = self.submitter.call(job, &self.clock)?;
        }
        let ended = now.max(began);
        self.run.with_points(|points| points.end_sync(lane, &commits, began..ended));
        Ok(())
    }

    pub fn look_out(&mut self) -> Result<(), Error> {
        self.serve(|station| {
            let now = station.clock.now();
            let next = station.run.with_points(|points| points.meet_obstacles(now));
            let deadline = next.flatten().unwrap_or(NEVER);
            station.sleep(deadline, deadline);
            Ok(())
        })
    }

    pub fn burn(&mut self, burner: usize) -> Result<(), Error> {
        self.serve(|station| {
            station.attend_to_work(burner);
            Ok(())
        })
    }

    fn attend_to_work(&mut self, burner: usize) {
        let now = self.clock.now();
        let next = |points: &mut Points<Job>| points.next_work(burner, now);
        match self.run.with_points(next).unwrap_or(Err(NEVER)) {
            Ok(point) => {
                self.submitter.spend(point.work.cpu_ns, &self.clock);
                let time = self.clock.now().max(point.not_before);
                self.run.with_points(|points| points.act(point, time));
            }
            Err(deadline) => self.sleep(deadline, deadline),
        }
    }
}
