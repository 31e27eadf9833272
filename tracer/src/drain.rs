//! Empties the rings. On a large machine helpers do that, and merge their CPUs' events, while the
//! recording thread pairs the events before.

use std::convert::Infallible;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use crate::clock::kernel_now;
use crate::merge::{Merge, Timed};
use crate::rings::Ring;
use crate::wire::{Kind, RawEvent};

const CPUS_A_HELPER: usize = 16;

impl Timed for RawEvent {
    #[inline]
    fn time(&self) -> u64 {
        self.time
    }
}

/// What some rings had to tell, besides their runs of events.
pub struct Haul {
    pub started: u64,
    pub events: u64,
    /// With their CPUs: the events that do not wait for their turn.
    pub urgent: Vec<(usize, RawEvent)>,
    /// The time after which more may be held up in the rings.
    pub whole_until: u64,
    /// How many events a ring had no room for, and from when, if that is known.
    pub losses: Vec<(u64, Option<u64>)>,
    /// How much of the fullest ring was in use.
    pub fill: f64,
}

fn haul(rings: &mut [Ring], merge: &mut Merge<RawEvent>) -> Haul {
    let (started, whole_until) = (kernel_now(), u64::MAX);
    let (events, urgent, losses, fill) = Default::default();
    let mut haul = Haul { started, events, urgent, whole_until, losses, fill };
    for ring in rings.iter_mut().filter(|ring| ring.has_news()) {
        let (cpu, mut run) = (ring.cpu(), merge.empty_run());
        let drained = ring.drain(|event| {
            if event.kind() == Kind::Naming {
                haul.urgent.push((cpu, *event));
            }
            if event.kind() >= Kind::Path {
                haul.urgent.push((cpu, *event));
            } else if run.last().is_none_or(|last| last.time <= event.time) {
                run.push(*event);
            } else {
                // An interrupt's event got in between this one's reading of the clock and its sending.
                run.insert(run.partition_point(|earlier| earlier.time <= event.time), *event);
            }
        });
        if drained.blocked {
            haul.whole_until = haul.whole_until.min(run.last().map_or(0, Timed::time));
        }
        haul.events += drained.events;
        haul.losses.extend((drained.lost > 0).then_some((drained.lost, drained.first_lost_time)));
        haul.fill = haul.fill.max(drained.fill);
        merge.add(run);
    }
    haul
}

pub struct Helper {
    /// Takes the memory for the next run.
    ask: Sender<Vec<RawEvent>>,
    answers: Receiver<(Haul, Vec<RawEvent>)>,
}

impl Helper {
    /// It ends when this is dropped.
    fn start(mut rings: Vec<Ring>) -> io::Result<Self> {
        let ((ask, asked), (answer, answers)) = (mpsc::channel::<Vec<_>>(), mpsc::channel());
        let help = move || {
            let mut merge = Merge::new();
            for mut run in std::iter::once(Vec::new()).chain(asked) {
                let haul = haul(&mut rings, &mut merge);
                let Ok(()) = merge.release(u64::MAX, |event| {
                    run.push(*event);
                    Ok::<(), Infallible>(())
                });
                let _ = answer.send((haul, run));
            }
        };
        std::thread::Builder::new().name("iotape-drain".into()).spawn(help)?;
        Ok(Self { ask, answers })
    }
}

pub enum Drain {
    Here(Vec<Ring>),
    /// Each is always one haul ahead.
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
    pub fn collect(&mut self, merge: &mut Merge<RawEvent>) -> Vec<Haul> {
        let take = |helper: &Helper| {
            let (haul, run) = helper.answers.recv().expect("a helper ends only when it is dropped");
            merge.add(run);
            let _ = helper.ask.send(merge.empty_run());
            haul
        };
        match self {
            Self::Helped(helpers) => helpers.iter().map(take).collect(),
            Self::Here(rings) => vec![haul(rings, merge)],
        }
    }
}
