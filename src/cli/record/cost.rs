//! What a recording has cost the machine.

use std::time::Duration;

use iotape_tracer::{Status, Tracer};
use iotape_traces::text::{number, plural};
use rustix::time::{ClockId, clock_gettime};

use crate::console::span;

pub struct Cost {
    cpu_before: Duration,
    on_every_call: Option<Duration>,
}

fn own_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Cost {
    pub fn start(tracer: &Tracer) -> Self {
        Self { cpu_before: own_cpu(), on_every_call: tracer.added_to_every_call() }
    }

    /// The recorder's, since the probes went in.
    pub fn cpu(&self) -> Duration {
        own_cpu().saturating_sub(self.cpu_before)
    }

    pub fn sentence(&self, status: &Status) -> String {
        let own = self.cpu();
        let mut text =
            format!("cost: {}, {} of CPU in iotape", plural(status.events, "event"), span(own));
        if let Some(probes) = status.probe_time {
            text += &format!(" and about {} in its probes", span(probes));
        }
        // The share of a moment is all beginning and end.
        if status.elapsed >= Duration::from_secs(1) {
            let share =
                (own + status.probe_time.unwrap_or_default()).div_duration_f64(status.elapsed);
            text += &format!(", or {}% of one CPU", number(100.0 * share));
        }
        if let Some(added) = self.on_every_call {
            text += &format!("; and about {} on every system call of the machine", span(added));
        }
        text
    }
}
