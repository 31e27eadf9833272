//! What the timed part of a run cost.

use iotape_traces::{Cost, CpuSample, Host};

use super::cpu_accounting::{Accountant, Usage};
use super::soaker::Soaker;
use super::whole_machine::MachineReading;
use crate::run::journal::Counters;

#[derive(Clone, Copy, Default)]
struct Reading {
    usage: Usage,
    bookkeeping_ns: u64,
    steal_ns: u64,
    counters: Counters,
}

pub struct Meter {
    accountant: Accountant,
    soaker: Option<Soaker>,
    /// At time zero, and when the warm-up ended.
    start: Reading,
    warm: Reading,
    /// When the warm-up ended, if the whole machine is counted.
    machine: Option<MachineReading>,
    /// The same two once the last request had ended.
    end: Option<(Reading, Option<MachineReading>)>,
}

impl Meter {
    pub fn start(bookkeepers: [i32; 2], soaker: Option<Soaker>, whole_machine: bool) -> Self {
        let accountant = Accountant::new(bookkeepers);
        let (start, warm) = Default::default();
        let machine = whole_machine.then(MachineReading::now).flatten();
        let mut meter = Self { accountant, soaker, start, warm, machine, end: None };
        meter.end_warmup(Counters::default());
        meter.start = meter.warm;
        meter
    }

    fn read(&mut self, counters: Counters) -> Reading {
        let steal_ns = Host::steal_ns();
        let (usage, bookkeeping_ns) = self.accountant.read();
        Reading { usage, bookkeeping_ns, steal_ns, counters }
    }

    pub fn end_warmup(&mut self, counters: Counters) {
        if let Some(soaker) = &mut self.soaker {
            soaker.restart();
        }
        self.machine = self.machine.and_then(|_| MachineReading::now());
        self.warm = self.read(counters);
    }

    pub fn sample(&mut self, time_ns: u64) -> CpuSample {
        let now = self.read(Counters::default());
        let (user_ns, system_ns) = now.usage.less(self.start.usage).split();
        let mut sample = CpuSample::default();
        sample.time_ns = time_ns;
        sample.user_ns = Some(user_ns);
        sample.system_ns = Some(system_ns);
        sample.steal_ns = now.steal_ns.saturating_sub(self.start.steal_ns);
        sample
    }

    /// Leaves out all that comes later.
    pub fn stop(&mut self, counters: Counters) {
        self.end = Some(self.read_all(counters));
    }

    fn read_all(&mut self, counters: Counters) -> (Reading, Option<MachineReading>) {
        (self.read(counters), self.machine.and_then(|_| MachineReading::now()))
    }

    pub fn finish(mut self, counters: Counters, knows_syscalls: bool) -> Cost {
        let (now, machine) = self.end.unwrap_or_else(|| self.read_all(counters));
        let usage = now.usage.less(self.warm.usage);
        let counters = counters.combine(self.warm.counters, u64::saturating_sub);
        let mut cost = Cost::default();
        (cost.user_ns, cost.system_ns) = usage.split();
        cost.context_switches = usage.switches;
        cost.system_calls = knows_syscalls.then_some(counters.syscalls);
        cost.spin_ns = counters.spin_ns.min(usage.total_ns());
        cost.bookkeeping_ns = now.bookkeeping_ns.saturating_sub(self.warm.bookkeeping_ns);
        cost.steal_ns = now.steal_ns.saturating_sub(self.warm.steal_ns);
        cost.blocked_share = counters.blocked_share();
        cost.machine = machine.zip(self.machine).map(|(end, warm)| end.since(warm));
        cost.soak = self.soaker.map(Soaker::finish).map(|mut soak| {
            soak.lost_ns = soak.lost_ns.saturating_sub(cost.bookkeeping_ns);
            soak
        });
        cost
    }
}
