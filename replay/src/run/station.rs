//! The threads that a server's replay has beside its workers: one for each log, some that spend CPU, and a
//! lookout for obstacles.

use std::sync::atomic::Ordering;

use iotape_traces::graph::Vertices;

use super::descriptors::Descriptor;
use super::expected::Expected;
use super::job::Job;
use super::lane::Commit;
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

/// The commits' writes, with those that touch or overlap made one.
fn merged_writes(commits: &mut [Commit]) -> Vec<Job> {
    let mut writes = Vec::from_iter(commits.iter_mut().filter_map(|commit| commit.write.take()));
    writes.sort_by_key(|write| write.row.offset);
    writes.dedup_by(|next, so_far| {
        let (next, run) = (&next.row, &mut so_far.row);
        let length = (next.offset + next.length - run.offset).max(run.length);
        // Parts of one recorded write may have gone with another sync, and a log has no holes.
        let is_near = next.offset <= run.offset + run.length + (64 << 10);
        let joins = is_near && length <= Vertices::LONGEST_WRITE;
        if joins {
            run.length = length;
            so_far.expected = Expected::Bytes(length as u32);
        }
        joins
    });
    writes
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
        let next = |points: &mut Points| {
            while let Some((marks, time)) = points.lanes[lane].next_vacancy(now) {
                points.finish(&marks, time, time);
                points.settle();
            }
            let lane = &mut points.lanes[lane];
            match lane.sync_is_due_at() {
                due if due <= now => Ok((due, lane.begin(now))),
                _ => Err(lane.rest()),
            }
        };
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
        mut commits: Vec<Commit>,
        due: u64,
        began: u64,
    ) -> Result<(), Error> {
        let mut jobs = merged_writes(&mut commits);
        jobs.extend(commits.iter_mut().find_map(|commit| commit.sync.take()));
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
        self.run.with_points(|points| {
            points.lanes[lane].end(began..ended, commits.len());
            for commit in &commits {
                points.finish_commit(commit, began, ended);
            }
        });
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
        let next = |points: &mut Points| match points.burners[burner].first_entry() {
            Some(first) if first.key().0 <= now => Ok(first.remove()),
            first => Err(first.map_or(NEVER, |first| first.key().0)),
        };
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
