//! Sets what went on during a slowdown against the rest of the trace. `docs/questions.md` lists the rules.

use super::levels::Levels;
use super::scene::Scene;
use crate::Neighbour;
use crate::stats::findings::evidence::Evidence;
use crate::stats::{Analysis, Cause, Distribution, Layers};
use crate::text::{self, bytes, duration};
use crate::{Op, Reason, Work};

/// A load has surged if it runs at this many times its rate in the rest of the trace.
const SURGE: f64 = 3.0;
/// Less than this troubles no disk.
const LEAST_BYTES: f64 = (4 << 20) as f64;
const VERBS: [&str; 2] = ["read", "wrote"];

/// What the first pass knows beside its [`Analysis`].
pub struct Usual<'a> {
    pub evidence: &'a Evidence,
    pub levels: &'a Levels,
    pub end_at_complete: bool,
}

struct Inquiry<'a> {
    scene: &'a Scene,
    analysis: &'a Analysis,
    levels: &'a Levels,
    /// The scene's length, over that of the rest of the trace.
    proportion: f64,
}

/// The cause, and a clause on it.
pub fn of(scene: &Scene, analysis: &Analysis, usual: &Usual) -> Option<(Cause, String)> {
    let length = (scene.span().end - scene.span().start) as f64;
    let rest = (analysis.duration_ns as f64 - length).max(analysis.duration_ns as f64 / 10.0);
    let inquiry = Inquiry { scene, analysis, levels: usual.levels, proportion: length / rest };
    // The disk's load has no part in these, whatever it was.
    let is_own = |reason| {
        matches!(reason, Reason::Cpu | Reason::Memory | Reason::IoLimit | Reason::InodeLock)
    };
    if reason(scene, analysis).is_some_and(is_own) {
        return inquiry.hypervisor(usual.evidence);
    }
    inquiry
        .cache_misses()
        .or_else(|| inquiry.surge())
        .or_else(|| inquiry.hypervisor(usual.evidence))
        .or_else(|| inquiry.layer())
        .or_else(|| inquiry.disk())
}

/// What the slow requests waited for, if one reason took half of their time.
pub fn reason(scene: &Scene, analysis: &Analysis) -> Option<Reason> {
    let stretch = scene.slowest()?;
    let reasons = analysis.reasons.as_ref()?;
    let waited = reasons.during(&analysis.timeline, scene.suspect.op, stretch.start..stretch.end);
    let least_ns =
        (stretch.requests as f64 * stretch.typical_ns()).max(waited.total() as f64) / 2.0;
    waited.greatest().filter(|&reason| waited.of(reason) as f64 >= least_ns)
}

impl Inquiry<'_> {
    /// How much more than usual was moved, if that is a surge. `all` is the whole trace's.
    fn surplus(&self, moved: f64, all: u64) -> Option<f64> {
        let usual = (all as f64 - moved).max(0.0) * self.proportion;
        (moved >= LEAST_BYTES.max(SURGE * usual)).then_some(moved - usual)
    }

    fn cache_misses(&self) -> Option<(Cause, String)> {
        let slow = self.scene.cached;
        let (meanwhile, otherwise) = (slow.hit_share()?, self.analysis.cached_reads.less(slow));
        let otherwise = otherwise.hit_share().filter(|&share| share >= 0.5 && meanwhile < 0.2)?;
        let clause = format!(
            "they missed the page cache, which served {:.0}% of other reads",
            otherwise * 100.0
        );
        Some((Cause::CacheMisses, clause))
    }

    /// The largest of the surges: a neighbour's, our own, or one on the disk that is neither.
    fn surge(&self) -> Option<(Cause, String)> {
        let surges = (0..2).flat_map(|side| [self.neighbour(side), self.own_burst(side)]);
        let known = surges.flatten().max_by(|a, b| a.0.total_cmp(&b.0));
        match (known, self.stranger()) {
            (Some(known), Some(unknown)) if unknown.0 > SURGE * known.0 => Some(unknown.1),
            (known, unknown) => known.or(unknown).map(|surge| surge.1),
        }
    }

    fn neighbour(&self, side: usize) -> Option<(f64, (Cause, String))> {
        let listed = self.analysis.neighbours.as_ref()?;
        let surge = |((pid, name), moved): (&(Option<u32>, String), f64)| {
            let known = listed.iter().find(|other| (&other.pid, &other.name) == (pid, name));
            let all = known.map_or(0, |other| [other.bytes_read, other.bytes_written][side]);
            let surplus = self.surplus(moved, all)?;
            let unlisted = || Neighbour { pid: *pid, name: name.clone(), ..Neighbour::default() };
            let label = known.cloned().unwrap_or_else(unlisted).label();
            let (verb, size) = (VERBS[side], bytes(moved as u64));
            let clause = format!("a neighbour, {label}, {verb} {size} on the same disk");
            Some((surplus, (Cause::Neighbour, clause)))
        };
        self.scene.neighbours[side].ranked().into_iter().find_map(surge)
    }

    fn own_bytes(&self, side: usize) -> f64 {
        self.scene.movers[side].ranked().iter().map(|mover| mover.1).sum()
    }

    fn own_burst(&self, side: usize) -> Option<(f64, (Cause, String))> {
        let totals = &self.analysis.totals;
        let moved = self.own_bytes(side);
        let read = totals.bytes_read.saturating_sub(self.analysis.cached_reads.bytes_served);
        let surplus = self.surplus(moved, [read, totals.bytes_written][side])?;
        if !self.levels.blames_burst(&self.scene.suspect, side, &self.scene.span(), moved) {
            return None;
        }
        let busiest = self.analysis.catalog[*self.scene.movers[side].ranked().first()?.0].label();
        let mut clause =
            format!("the application itself {} a burst of {}", VERBS[side], bytes(moved as u64));
        if !busiest.is_empty() {
            clause += &format!(", most of all in {}", text::shortened(&busiest, 60));
        }
        Some((surplus, (Cause::OwnBurst, clause)))
    }

    /// Each disk's name, its work in the scene, and its work in all.
    fn disks(&self) -> impl Iterator<Item = (String, &Work, &Work)> {
        self.analysis.devices.iter().filter_map(|disk| {
            Some((text::shortened(&disk.name, 40), self.scene.disks.get(&disk.name)?, &disk.all))
        })
    }

    fn stranger(&self) -> Option<(f64, (Cause, String))> {
        let own = self.own_bytes(0) + self.own_bytes(1);
        self.disks().find_map(|(name, work, all)| {
            let moved = work.bytes() as f64;
            let surplus = self.surplus(moved, all.bytes()).filter(|_| moved > SURGE * own)?;
            let clause = format!(
                "a neighbour or write-back loaded the disk: {name} moved {} while the application asked for {}",
                bytes(work.bytes()),
                bytes(own as u64)
            );
            Some((surplus, (Cause::Neighbour, clause)))
        })
    }

    fn hypervisor(&self, evidence: &Evidence) -> Option<(Cause, String)> {
        let stretch = self.scene.slowest()?;
        let stolen = evidence.stolen_during(stretch.start, stretch.end);
        let cpus = u64::from(self.analysis.header.host.cpus.unwrap_or(1).max(1));
        let clause = format!("the hypervisor took {} of CPU time", duration(stolen));
        (stolen / cpus >= (stretch.end - stretch.start) / 4).then_some((Cause::Hypervisor, clause))
    }

    /// The layer that had most of the slow requests' time.
    fn layer(&self) -> Option<(Cause, String)> {
        let stretch = self.scene.slowest()?;
        let Layers { file_system, queue, device } = &self.scene.layers;
        let mean = |times: &Distribution| times.mean().unwrap_or(0.0);
        let layers = [
            (Cause::FileSystem, "they waited in the file system", mean(file_system)),
            (Cause::Queue, "they waited in the block layer's queue", mean(queue)),
            (Cause::Device, "the device itself was slow", mean(device)),
        ];
        let (cause, what, time) = layers.into_iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
        let is_most = 2 * device.count() >= stretch.requests && time >= stretch.typical_ns() / 3.0;
        is_most.then(|| (cause, format!("{what}, for {} a request", duration(time as u64))))
    }

    /// The disk's own counters, which do not tell its queue from the device.
    fn disk(&self) -> Option<(Cause, String)> {
        let stretch = self.scene.slowest()?;
        let suspect = &self.scene.suspect;
        let lost = stretch.requests as f64 * (stretch.typical_ns() - suspect.usual_ns);
        self.disks().filter(|_| suspect.op != Op::SyncRange).find_map(|(name, work, all)| {
            let others = all.requests.checked_sub(work.requests).filter(|&count| count > 0)?;
            let usual = all.time_ns.saturating_sub(work.time_ns) as f64 / others as f64;
            let gained = work.time_ns as f64 - usual * work.requests as f64;
            let load = match self.surplus(work.bytes() as f64, all.bytes()) {
                Some(_) => "and moved far more than usual",
                None => "with no surge in what it moved",
            };
            let clause = format!("the disk, {name}, was slower too, {load}");
            (gained >= lost / 2.0).then_some((Cause::Device, clause))
        })
    }
}
