//! Empties the rings. On a large machine helpers do that, and merge their CPUs' events, while the
//! recording thread pairs the events before.

use std::convert::Infallible;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use super::merge::{Merge, Timed};
use super::rings::Ring;
use super::wire::{Kind, RawEvent};
use crate::clock::kernel_now;

const CPUS_A_HELPER: usize = 16;

impl Timed for RawEvent {
    #[inline]
    fn time(&self) -> u64 {
        self.time
    }
}

/// Events that a ring had no room for.
pub struct Overflow {
    pub events: u64,
    /// When the first was lost, if that is known.
    pub since: Option<u64>,
}

/// What one pass over some rings had to tell, besides their runs of events.
pub struct Pass {
    pub started: u64,
    pub events: u64,
    /// With their CPUs: the events that do not wait for their turn.
    pub urgent: Vec<(usize, RawEvent)>,
    /// The time after which more may be held up in the rings.
    pub whole_until: u64,
    pub overflows: Vec<Overflow>,
    /// How much of the fullest ring was in use.
    pub fill: f64,
}

impl Pass {
    fn starting_at(started: u64) -> Self {
        Self {
            started,
            events: 0,
            urgent: Vec::new(),
            whole_until: u64::MAX,
            overflows: Vec::new(),
            fill: 0.0,
        }
    }

    fn over(rings: &mut [Ring], merge: &mut Merge<RawEvent>) -> Self {
        let mut pass = Self::starting_at(kernel_now());
        for ring in rings.iter_mut().filter(|ring| ring.has_news()) {
            let cpu = ring.cpu();
            let mut run = merge.empty_run();
            let mut latest = 0;
            let drained = ring.drain(|event| {
                if event.kind == Kind::EV_NAMING || event.is_piece() || event.time < latest {
                    pass.take_odd(cpu, event, &mut run);
                    latest = run.last().map_or(0, Timed::time);
                } else {
                    latest = event.time;
                    run.push(*event);
                }
            });
            if drained.blocked {
                pass.whole_until = pass.whole_until.min(run.last().map_or(0, Timed::time));
            }
            if drained.lost > 0 {
                pass.overflows
                    .push(Overflow { events: drained.lost, since: drained.first_lost_time });
            }
            pass.events += drained.events;
            pass.fill = pass.fill.max(drained.fill);
            merge.add(run);
        }
        pass
    }

    /// An urgent event, or one that an interrupt's overtook between its reading of the clock and its sending.
    #[cold]
    fn take_odd(&mut self, cpu: usize, event: &RawEvent, run: &mut Vec<RawEvent>) {
        if event.kind == Kind::EV_NAMING || event.is_piece() {
            self.urgent.push((cpu, *event));
        }
        if !event.is_piece() {
            run.insert(run.partition_point(|earlier| earlier.time <= event.time), *event);
        }
    }

    fn add(&mut self, other: Self) {
        self.started = self.started.min(other.started);
        self.events += other.events;
        self.urgent.extend(other.urgent);
        self.whole_until = self.whole_until.min(other.whole_until);
        self.overflows.extend(other.overflows);
        self.fill = self.fill.max(other.fill);
    }
}

pub struct Helper {
    /// Takes the memory for the next run.
    ask: Sender<Vec<RawEvent>>,
    answers: Receiver<(Pass, Vec<RawEvent>)>,
}

impl Helper {
    /// It ends when this is dropped.
    fn start(mut rings: Vec<Ring>) -> io::Result<Self> {
        let (ask, asked) = mpsc::channel::<Vec<_>>();
        let (answer, answers) = mpsc::channel();
        let help = move || {
            let mut merge = Merge::new();
            for mut run in std::iter::once(Vec::new()).chain(asked) {
                let pass = Pass::over(&mut rings, &mut merge);
                let Ok(()) = merge.release(u64::MAX, |event| {
                    run.push(*event);
                    Ok::<(), Infallible>(())
                });
                let _ = answer.send((pass, run));
            }
        };
        std::thread::Builder::new().name("iotape-drain".into()).spawn(help)?;
        Ok(Self { ask, answers })
    }
}

pub enum Drain {
    Here(Vec<Ring>),
    /// Each is always one pass ahead.
    Helped(Vec<Helper>),
}

impl Drain {
    pub fn start(rings: Vec<Ring>, helpers: Option<usize>) -> io::Result<Self> {
        let online = || aya::util::online_cpus().map_or(1, |cpus| cpus.len());
        let helpers = helpers.unwrap_or_else(|| online() / CPUS_A_HELPER).min(rings.len());
        if helpers == 0 {
            return Ok(Self::Here(rings));
        }
        // Dealt out in turn, since busy CPUs are often neighbours.
        let mut shares = Vec::from_iter((0..helpers).map(|_| Vec::new()));
        for ring in rings {
            shares[ring.cpu() % helpers].push(ring);
        }
        shares.into_iter().map(Helper::start).collect::<Result<_, _>>().map(Self::Helped)
    }

    /// Adds to `merge` at least what was in the rings at the start of the call before.
    pub fn collect(&mut self, merge: &mut Merge<RawEvent>) -> Pass {
        let helpers = match self {
            Self::Here(rings) => return Pass::over(rings, merge),
            Self::Helped(helpers) => helpers,
        };
        let mut whole = Pass::starting_at(u64::MAX);
        for helper in helpers {
            let (pass, run) = helper.answers.recv().expect("a helper ends only when it is dropped");
            merge.add(run);
            let _ = helper.ask.send(merge.empty_run());
            whole.add(pass);
        }
        whole
    }
}
