//! Tells, from inside a guest, whether it is still getting anywhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use procfs::process::Process;

/// A counter, and when it last moved.
struct Pulse(u64, Instant);

impl Pulse {
    fn still_for(&mut self, value: u64) -> Duration {
        if std::mem::replace(&mut self.0, value) != value {
            self.1 = Instant::now();
        }
        self.1.elapsed()
    }
}

pub struct Watch {
    statistics: PathBuf,
    /// Moves when a request ends; then also when the disk is idle; and when a program has run.
    requests: Pulse,
    disk: Pulse,
    programs: Pulse,
    programs_read: Instant,
    idle_looks: u64,
}

/// A number that grows with the CPU time of every process but init and the kernel's own threads.
fn cpu_used() -> u64 {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let programs = processes.filter(|process| process.pid > 1 && process.exe().is_ok());
    let used = |process: Process| {
        let stat = process.stat().ok()?;
        // A replay that is only waiting out a pause takes far less than a tick.
        let first_thread_ns = process.schedstat().map_or(0, |own| own.sum_exec_runtime);
        Some(stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64 + first_thread_ns)
    };
    programs.filter_map(used).sum()
}

impl Watch {
    pub fn new(disk: &Path) -> Self {
        let statistics =
            Path::new("/sys/block").join(disk.file_name().unwrap_or_default()).join("stat");
        let now = Instant::now();
        let [requests, disk, programs] = [0; 3].map(|value| Pulse(value, now));
        Self { statistics, requests, disk, programs, programs_read: now, idle_looks: 0 }
    }

    /// What to tell the host. Hearing nothing at all tells it that the kernel itself is stuck.
    pub fn status(&mut self, timeout: Duration) -> String {
        let text = fs::read_to_string(&self.statistics).unwrap_or_default();
        let field = |index| {
            text.split_whitespace().nth(index).and_then(|field| field.parse().ok()).unwrap_or(0)
        };
        let completed: u64 = field(0) + field(4) + field(11) + field(15);
        self.idle_looks += u64::from(field(8) == 0);
        if self.disk.still_for(completed + self.idle_looks) > timeout {
            return format!(
                "hung the disk has requests in flight, and none has completed for {timeout:?}"
            );
        }
        // Going through the processes takes milliseconds, which a replay would feel. So it is rare.
        let quiet = self.requests.still_for(completed);
        if quiet.min(self.programs_read.elapsed()) > timeout / 4 {
            self.programs_read = Instant::now();
            if self.programs.still_for(cpu_used()).min(quiet) > timeout {
                return format!(
                    "hung no program has run, and no request has completed, for {timeout:?}"
                );
            }
        }
        "alive".into()
    }
}
