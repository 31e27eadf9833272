//! What every thread of the machine did, the kernel's own among them.

use iotape_traces::MachineCost;
use procfs::{CurrentSI, KernelStats};

use crate::clock::monotonic_ns;

#[derive(Clone, Copy)]
pub struct MachineReading {
    time_ns: u64,
    cpus: u64,
    /// Idle, waiting for I/O, or stolen. The kernel times those, and only samples the rest.
    unused_ns: u64,
    switches: u64,
}

impl MachineReading {
    pub fn now() -> Option<Self> {
        Some(Self::of(&KernelStats::current().ok()?, monotonic_ns()))
    }

    fn of(stats: &KernelStats, time_ns: u64) -> Self {
        let all = &stats.total;
        let unused_ms = all.idle_ms() + all.iowait_ms().unwrap_or(0) + all.steal_ms().unwrap_or(0);
        Self {
            time_ns,
            cpus: stats.cpu_time.len() as u64,
            unused_ns: unused_ms * 1_000_000,
            switches: stats.ctxt,
        }
    }

    pub fn since(self, earlier: Self) -> MachineCost {
        let mut cost = MachineCost::default();
        cost.context_switches = self.switches.saturating_sub(earlier.switches);
        cost.cpu_ns = ((self.time_ns - earlier.time_ns) * self.cpus)
            .saturating_sub(self.unused_ns.saturating_sub(earlier.unused_ns));
        cost
    }
}

#[cfg(test)]
mod tests {
    use procfs::FromReadSI;

    use super::*;

    #[test]
    fn busy_time_is_what_was_not_idle_waiting_or_stolen() {
        let at = |seconds: u64, ticks: &str, switches: u64| {
            let each = "cpu0 0 0 0 0\ncpu1 0 0 0 0";
            let text = format!("cpu  {ticks} 0 0\n{each}\nctxt {switches}\nbtime 1\nprocesses 1\n");
            let stats = KernelStats::from_read(text.as_bytes(), procfs::current_system_info());
            MachineReading::of(&stats.unwrap(), seconds * 1_000_000_000)
        };
        let cost = at(12, "7 0 7 1200 80 0 0 25", 900).since(at(10, "5 0 5 1000 30 0 0 5", 200));
        assert_eq!((cost.cpu_ns, cost.context_switches), (1_300_000_000, 700));
    }
}
