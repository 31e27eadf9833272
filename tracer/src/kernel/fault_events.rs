//! perf's events for page faults. Each CPU has its own, which do not outlast its going offline.

use std::collections::BTreeMap;

use aya::Ebpf;
use aya::programs::perf_event::{
    PerfEventConfig, PerfEventLinkId, PerfEventScope, SamplePolicy, SoftwareEvent,
};
use aya::programs::{PerfEvent, ProgramError};

use crate::error::{describe, is_forbidden};
use crate::transport::rings::Rings;

/// The ends come first, so that no fault is seen to begin whose end would be missed.
const EVENTS: [(&str, SoftwareEvent); 3] = [
    ("on_fault_end", SoftwareEvent::PageFaultsMaj),
    ("on_fault_end", SoftwareEvent::PageFaultsMin),
    ("on_fault", SoftwareEvent::PageFaults),
];
pub const DESCRIPTORS_A_CPU: usize = EVENTS.len();

#[derive(Default)]
struct Cpu {
    links: Vec<(&'static str, PerfEventLinkId)>,
    /// How many steps of hotplug it had taken when those were made.
    hotplug_steps: u64,
}

#[derive(Default)]
pub struct FaultEvents(BTreeMap<u32, Cpu>);

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut PerfEvent, ProgramError> {
    ebpf.program_mut(name).ok_or(ProgramError::NotLoaded)?.try_into()
}

impl Cpu {
    fn attach(&mut self, cpu: u32, ebpf: &mut Ebpf) -> Result<(), ProgramError> {
        for (name, link) in self.links.drain(..) {
            program(ebpf, name)?.detach(link)?;
        }
        for (name, event) in EVENTS {
            let program = program(ebpf, name)?;
            if program.fd().is_err() {
                program.load()?;
            }
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            let config = PerfEventConfig::Software(event);
            self.links.push((name, program.attach(config, scope, SamplePolicy::Period(1), false)?));
        }
        Ok(())
    }
}

impl FaultEvents {
    pub fn attach(ebpf: &mut Ebpf) -> Result<Self, ProgramError> {
        let mut events = Self::default();
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            events.0.entry(cpu).or_default().attach(cpu, ebpf)?;
        }
        Ok(events)
    }

    /// Attaches afresh on the CPUs that have come online since the last call, and counts them.
    pub fn follow_hotplug(&mut self, ebpf: &mut Ebpf, rings: &Rings) -> u64 {
        let mut newcomers = 0;
        for (number, steps) in (0..).zip(rings.hotplug_steps()).filter(|&(_, steps)| steps > 0) {
            let cpu = self.0.entry(number).or_default();
            // One that is offline refuses, and takes more steps when it comes back.
            if std::mem::replace(&mut cpu.hotplug_steps, steps) != steps {
                newcomers += u64::from(cpu.attach(number, ebpf).is_ok());
            }
        }
        newcomers
    }
}

/// Why perf refused an event, with the remedy if it is Debian's and Ubuntu's setting.
pub fn explain(error: &ProgramError) -> String {
    let setting =
        std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match setting.trim().parse::<i32>() {
        Ok(level @ 3..) if is_forbidden(error) => format!(
            "kernel.perf_event_paranoid is {level}, which forbids perf events without CAP_SYS_ADMIN; \
             give it that, or set it to 2"
        ),
        _ => describe(error),
    }
}
