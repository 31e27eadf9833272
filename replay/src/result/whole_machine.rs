//! What every thread of the machine did, the kernel's own among them.

use iotape_traces::MachineCost;

use crate::clock::monotonic_ns;

/// `/proc/stat` counts in `USER_HZ`, which is 100 wherever iotape runs.
const TICK_NS: u64 = 10_000_000;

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
        Self::parse(&std::fs::read_to_string("/proc/stat").ok()?, monotonic_ns())
    }

    fn parse(stat: &str, time_ns: u64) -> Option<Self> {
        let numbers = |name: &str| -> Option<Vec<u64>> {
            let line = stat.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().map(|number| number.parse().ok()).collect()
        };
        let [_, _, _, idle, waiting, _, _, stolen, ..] = numbers("cpu ")?[..] else { return None };
        Some(Self {
            time_ns,
            cpus: stat.lines().filter(|line| line.starts_with("cpu")).count() as u64 - 1,
            unused_ns: (idle + waiting + stolen) * TICK_NS,
            switches: *numbers("ctxt ")?.first()?,
        })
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
    use super::MachineReading;

    #[test]
    fn busy_time_is_what_was_not_idle_waiting_or_stolen() {
        let at = |seconds: u64, ticks: &str, switches: u64| {
            let stat = format!("cpu  {ticks} 0 0\ncpu0 0\ncpu1 0\nintr 9\nctxt {switches}\n");
            MachineReading::parse(&stat, seconds * 1_000_000_000).unwrap()
        };
        let cost = at(12, "7 0 7 1200 80 0 0 25", 900).since(at(10, "5 0 5 1000 30 0 0 5", 200));
        assert_eq!((cost.cpu_ns, cost.context_switches), (1_300_000_000, 700));
    }
}
