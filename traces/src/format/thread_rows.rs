//! The columns of wake-ups, CPU times and turns.

use rustc_hash::FxHashMap;

use super::Malformed;
use super::columns::{Row, Table, read_table};
use super::frame::Payload;
use super::rows::narrow;
use super::sections::{section, take_section};
use crate::{
    ClientId, ConnectionId, CpuTime, Sleeper, ThreadId, Turn, TurnKind, WakeUp, Waker, limits,
};

const PAIRS: u8 = 1;
const SLEEPS: u8 = 2;

/// Who woke whom, and in what. A program has few of these, so each is stored once in a chunk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pair([u64; 5]);

impl Pair {
    fn of(wake_up: &WakeUp) -> Self {
        let (sleeper_kind, sleeper) = match wake_up.sleeper {
            Sleeper::Thread(id) => (0, id.0),
            Sleeper::Client(id) => (1, id.0),
        };
        let (waker_kind, waker) = match wake_up.waker {
            Waker::Thread(id) => (0, id.0),
            Waker::Client(id) => (1, id.0),
            Waker::Parent(id) => (2, id.0),
            Waker::Timer => (3, 0),
            Waker::Kernel => (4, 0),
            Waker::OwnRequest => (5, 0),
            Waker::Cpu => (6, 0),
        };
        let flags = u64::from(wake_up.is_reaping) | u64::from(wake_up.asleep_since.is_some()) << 1;
        Self([sleeper_kind, sleeper.into(), waker_kind, waker.into(), flags])
    }

    /// A wake-up at time 0, of a sleep that began then if its start is known.
    fn template(self) -> Result<WakeUp, Malformed> {
        let [sleeper_kind, sleeper, waker_kind, waker, flags] = self.0;
        let sleeper = match sleeper_kind {
            0 => Sleeper::Thread(ThreadId(narrow(sleeper)?)),
            1 => Sleeper::Client(ClientId(narrow(sleeper)?)),
            _ => return Err("a wake-up has an unknown sleeper"),
        };
        let waker = match waker_kind {
            0 => Waker::Thread(ThreadId(narrow(waker)?)),
            1 => Waker::Client(ClientId(narrow(waker)?)),
            2 => Waker::Parent(ThreadId(narrow(waker)?)),
            3 => Waker::Timer,
            4 => Waker::Kernel,
            5 => Waker::OwnRequest,
            6 => Waker::Cpu,
            _ => return Err("a wake-up has an unknown cause"),
        };
        let asleep_since = (flags & 2 != 0).then_some(0);
        Ok(WakeUp { time_ns: 0, sleeper, waker, asleep_since, is_reaping: flags & 1 != 0 })
    }
}

/// When each sleeper was last woken. It ran for far less than it slept, so a sleep's start counts from there.
#[derive(Default)]
struct LastWoken {
    /// By pair: its sleeper's place among the times.
    places: Vec<usize>,
    by_sleeper: FxHashMap<[u64; 2], usize>,
    times: Vec<Option<u64>>,
}

impl LastWoken {
    fn add(&mut self, Pair([kind, sleeper, ..]): Pair) {
        let place = *self.by_sleeper.entry([kind, sleeper]).or_insert(self.times.len());
        self.times.resize(self.times.len().max(place + 1), None);
        self.places.push(place);
    }

    /// Notes a wake-up, and gives the time of its sleeper's one before.
    #[inline]
    fn replace(&mut self, pair: usize, time: u64) -> Option<u64> {
        self.times[self.places[pair]].replace(time)
    }
}

pub fn write_wake_ups(wake_ups: &[WakeUp], table: &mut Table, out: &mut Payload) {
    let mut numbers = FxHashMap::default();
    let mut pairs = Vec::new();
    let mut last_woken = LastWoken::default();
    let mut sleeps = Vec::with_capacity(wake_ups.len());
    let mut before = 0;
    for wake_up in wake_ups {
        let pair = Pair::of(wake_up);
        let number = *numbers.entry(pair).or_insert_with(|| {
            last_woken.add(pair);
            pairs.push(pair.0);
            pairs.len() - 1
        });
        let time = wake_up.time_ns;
        let woken = last_woken.replace(number, time);
        let (start, is_length) = match (wake_up.asleep_since, woken) {
            (None, _) => (0, false),
            (Some(since), Some(woken)) if since >= woken => (since - woken, false),
            (Some(since), _) => (time - since, true),
        };
        sleeps.push([
            time - std::mem::replace(&mut before, time),
            number as u64,
            start,
            is_length.into(),
        ]);
    }
    section(out, PAIRS, |out| table.write(pairs.iter(), out));
    section(out, SLEEPS, |out| table.write(sleeps.iter(), out));
}

pub fn read_wake_ups(mut bytes: &[u8], wake_ups: &mut Vec<WakeUp>) -> Result<(), Malformed> {
    let mut pairs: Vec<[u64; 5]> = Vec::new();
    let mut sleeps: Vec<[u64; 4]> = Vec::new();
    while !bytes.is_empty() {
        match take_section(&mut bytes)? {
            (PAIRS, body) => read_table(body, &mut pairs)?,
            (SLEEPS, body) => read_table(body, &mut sleeps)?,
            _ => {}
        }
    }
    let mut last_woken = LastWoken::default();
    let mut templates = Vec::new();
    for pair in pairs.into_iter().map(Pair) {
        last_woken.add(pair);
        templates.push(pair.template()?);
    }
    wake_ups.clear();
    let mut time_ns = 0_u64;
    for [step, number, start, is_length] in sleeps {
        time_ns = time_ns.saturating_add(step);
        let template = templates.get(number as usize).ok_or("a wake-up refers to nobody")?;
        let woken = last_woken.replace(number as usize, time_ns);
        let since = match woken {
            Some(woken) if is_length == 0 => woken.saturating_add(start),
            _ => time_ns.saturating_sub(start),
        };
        let wake_up =
            WakeUp { time_ns, asleep_since: template.asleep_since.and(Some(since)), ..*template };
        check_wake_up(&wake_up, 0)?;
        wake_ups.push(wake_up);
    }
    Ok(())
}

/// For one that need not be in the catalog.
#[inline]
pub fn check_thread(id: ThreadId) -> Result<(), Malformed> {
    if (id.0 as usize) < limits::NAMES {
        Ok(())
    } else {
        Err("there are more threads than the limit of 1,048,576")
    }
}

#[inline]
pub fn check_wake_up(wake_up: &WakeUp, earliest: u64) -> Result<(), Malformed> {
    if let Sleeper::Thread(id) = wake_up.sleeper {
        check_thread(id)?;
    }
    if let Waker::Thread(id) | Waker::Parent(id) = wake_up.waker {
        check_thread(id)?;
    }
    if wake_up.time_ns < earliest {
        Err("wake-ups are not in time order")
    } else if wake_up.time_ns > limits::TIME_NS || wake_up.asleep_since > Some(wake_up.time_ns) {
        Err("a sleep has impossible times")
    } else {
        Ok(())
    }
}

pub fn check_cpu_time(reading: &CpuTime) -> Result<(), Malformed> {
    let is_possible = reading.time_ns.max(reading.cpu_ns) <= limits::TIME_NS;
    if is_possible { Ok(()) } else { Err("a thread has an impossible CPU time") }
}

impl Row<5> for CpuTime {
    fn pack(&self) -> [u64; 5] {
        let pinned = self.pinned_to.map_or(0, |cpu| u64::from(cpu) + 1);
        [self.time_ns, self.thread.0.into(), self.cpu_ns, self.cpus_allowed.into(), pinned]
    }

    fn unpack([time_ns, thread, cpu_ns, allowed, pinned]: [u64; 5]) -> Result<Self, Malformed> {
        let reading = Self {
            time_ns,
            thread: ThreadId(narrow(thread)?),
            cpu_ns,
            cpus_allowed: narrow(allowed)?,
            pinned_to: pinned.checked_sub(1).map(narrow).transpose()?,
        };
        check_cpu_time(&reading).map(|()| reading)
    }
}

#[inline]
pub fn check_turn(turn: &Turn) -> Result<(), Malformed> {
    check_thread(turn.thread)?;
    let arrives_late =
        matches!(turn.kind, TurnKind::Read { arrived_ns } if arrived_ns > Some(turn.time_ns));
    if turn.connection.0 as usize >= limits::CONNECTIONS {
        Err("there are more connections at once than the limit of 32,768")
    } else if turn.time_ns > limits::TIME_NS || arrives_late {
        Err("a turn on a connection has impossible times")
    } else {
        Ok(())
    }
}

impl Row<5> for Turn {
    #[inline]
    fn pack(&self) -> [u64; 5] {
        let (kind, unread_ns) = match self.kind {
            TurnKind::Sent => (0, 0),
            TurnKind::Read { arrived_ns: Some(arrived) } => (1, self.time_ns - arrived),
            TurnKind::Read { arrived_ns: None } => (2, 0),
        };
        let kind = kind << 1 | u64::from(self.is_first);
        [self.time_ns, self.connection.0.into(), self.thread.0.into(), kind, unread_ns]
    }

    #[inline]
    fn unpack([time_ns, connection, thread, kind, unread_ns]: [u64; 5]) -> Result<Self, Malformed> {
        let turn = Self {
            time_ns,
            connection: ConnectionId(narrow(connection)?),
            thread: ThreadId(narrow(thread)?),
            kind: match kind >> 1 {
                0 => TurnKind::Sent,
                1 => TurnKind::Read { arrived_ns: Some(time_ns.saturating_sub(unread_ns)) },
                2 => TurnKind::Read { arrived_ns: None },
                _ => return Err("a turn on a connection is of an unknown kind"),
            },
            is_first: kind & 1 != 0,
        };
        check_turn(&turn).map(|()| turn)
    }
}
