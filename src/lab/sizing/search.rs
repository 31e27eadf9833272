//! Which settings are tried, and which is chosen.

use iotape_replay::{DiskModel, Offer, Predictor, Scenario, Volume};

use super::answer::{Answer, Chosen, Curve, Dial, Limit, Outcome};
use super::goal::Goal;
use super::ladder::Ladder;
use super::trials::{Point, Trials};
use crate::lab::{Result, Watcher};

const MIB: u64 = 1 << 20;
/// What is chosen is this much more than the least that the model needs, since near a cap a small error counts.
const MARGIN: f64 = 1.1;
/// More buys nothing once the figure is this close to its best.
const PLATEAU: f64 = 1.05;
const CURVE_POINTS: usize = 10;

/// A search for the least volume that keeps a limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sizing {
    volume: Volume,
    /// The limit.
    pub goal: Goal,
    /// All else about each prediction. Its disk is not used.
    pub scenario: Scenario,
}

fn is_near(point: &Point, best: &Point) -> bool {
    point
        .figure_ns
        .zip(best.figure_ns)
        .is_some_and(|(own, best)| own as f64 <= PLATEAU * best as f64)
}

impl Sizing {
    /// With the recorded load, CPUs and memory. Any caps or size that the volume has are set aside.
    pub fn new(volume: Volume, goal: Goal) -> Self {
        Self { volume: volume.without_caps(), goal, scenario: Scenario::on(DiskModel::instant()) }
    }

    /// Makes some sixty predictions.
    pub fn run(&self, predictor: &Predictor, watcher: &Watcher) -> Result<Outcome> {
        let doubts = predictor.doubts(&self.scenario)?;
        let on_instant = predictor.figures(&self.scenario.moved_to(DiskModel::instant()))?;
        let (figure, limit_ns) = self.goal.resolve(predictor.recorded(), &on_instant)?;
        let points = Default::default();
        let mut trials = Trials {
            predictor,
            scenario: &self.scenario,
            watcher,
            figure,
            limit_ns,
            made: 0,
            points,
        };
        let offer = self.volume.offer();
        let any = Offer::Caps {
            iops: 10..=10_000_000,
            throughput: MIB..=100_000 * MIB,
            bytes_per_request: None,
        };
        let (greatest, chosen, curves) = match offer.clone().unwrap_or(any) {
            Offer::Sizes(sizes) => self.by_size(&Ladder(sizes), &mut trials)?,
            Offer::Caps { iops, throughput, bytes_per_request } => {
                let ladders = [Ladder::over(&iops, 1), Ladder::over(&throughput, MIB)];
                self.by_caps(&ladders, bytes_per_request, &mut trials)?
            }
        };
        let uncapped = trials.aside(&greatest.with_caps(None, None))?;
        let limited_by = match &chosen {
            Some(_) => None,
            None if uncapped.keeps_limit => Some(Limit::Caps),
            None if figure.of(&on_instant).is_some_and(|own| own <= limit_ns) => {
                Some(Limit::Latency)
            }
            None => Some(Limit::Application),
        };
        let named = chosen.as_ref().map_or(&greatest, |own| &own.disk);
        let bounds = named.bounds().map(|[quick, slow]| {
            Ok::<_, crate::lab::Error>([trials.aside(&quick)?, trials.aside(&slow)?])
        });
        let answer = Answer {
            name: self.volume.name().into(),
            is_preset: offer.is_some(),
            figure,
            limit_ns,
            best: trials.aside(&greatest)?,
            on_instant: figure.of(&on_instant),
            bounds: bounds.transpose()?,
            limited_by,
            chosen,
            curves,
            doubts,
        };
        Ok(answer.present(trials.points.into_values().collect()))
    }

    fn by_size(
        &self,
        sizes: &Ladder,
        trials: &mut Trials,
    ) -> Result<(DiskModel, Option<Chosen>, Vec<Curve>)> {
        let disk = |size: u64| self.volume.of_size(size).map_err(iotape_replay::Error::from);
        let mut on = |size: u64| trials.on(&disk(size)?, Some(size));
        let best = on(sizes.most())?;
        let enough = sizes.least(|size| Ok(is_near(&on(size)?, &best)))?;
        let mut chosen = None;
        if best.keeps_limit {
            // Sizes may be far apart, so the margin is tried on each one's caps.
            let size = sizes.least(|size| {
                let less = disk(size)?.slower_by(MARGIN);
                Ok(trials.aside(&less)?.keeps_limit)
            })?;
            let point = trials.on(&disk(size)?, Some(size))?;
            chosen =
                Some(Chosen { disk: disk(size)?, point, is_least_offered: size == sizes.0[0] });
        }
        let need = chosen.as_ref().and_then(|own| own.point.size_bytes);
        let curve =
            curve(Dial::Size, sizes, need, enough, |size| trials.on(&disk(size)?, Some(size)))?;
        Ok((disk(sizes.most())?, chosen, vec![curve]))
    }

    fn by_caps(
        &self,
        ladders: &[Ladder; 2],
        bytes_per_request: Option<u64>,
        trials: &mut Trials,
    ) -> Result<(DiskModel, Option<Chosen>, Vec<Curve>)> {
        let base = self.volume.model().map_err(iotape_replay::Error::from)?;
        let disk = |[iops, throughput]: [u64; 2]| base.with_caps(Some(iops), Some(throughput));
        let with = |mut caps: [u64; 2], dial: usize, value: u64| {
            caps[dial] = value;
            caps
        };
        let lowered = |caps: [u64; 2]| disk(caps).slower_by(MARGIN);
        let most = ladders.each_ref().map(Ladder::most);
        let best = trials.on(&disk(most), None)?;
        let mut caps = most;
        let mut chosen = None;
        if best.keeps_limit {
            // Each alone first, or the one that came first would leave no room for the other.
            for dial in 0..2 {
                caps[dial] = ladders[dial].least(|value| {
                    Ok(trials.aside(&lowered(with(most, dial, value)))?.keeps_limit)
                })?;
            }
            let alone = caps;
            while caps != most && !trials.aside(&lowered(caps))?.keeps_limit {
                caps = [0, 1].map(|dial| ladders[dial].reaching(1.2 * caps[dial] as f64));
            }
            for dial in 0..2 {
                let between = ladders[dial]
                    .0
                    .iter()
                    .copied()
                    .filter(|step| (alone[dial]..=caps[dial]).contains(step));
                caps[dial] = Ladder(between.collect()).least(|value| {
                    Ok(trials.aside(&lowered(with(caps, dial, value)))?.keeps_limit)
                })?;
            }
            let for_throughput = bytes_per_request.map_or(0, |bytes| caps[1].div_ceil(bytes));
            caps[0] = ladders[0].reaching(caps[0].max(for_throughput) as f64);
            let point = trials.on(&disk(caps), None)?;
            let is_least_offered = caps == ladders.each_ref().map(|ladder| ladder.0[0]);
            chosen = Some(Chosen { disk: disk(caps), point, is_least_offered });
        }
        let mut curves = Vec::new();
        for (dial, kind) in [Dial::Iops, Dial::Throughput].into_iter().enumerate() {
            let mut on = |value: u64| trials.on(&disk(with(caps, dial, value)), None);
            let best = on(most[dial])?;
            let enough = ladders[dial].least(|value| Ok(is_near(&on(value)?, &best)))?;
            curves.push(curve(
                kind,
                &ladders[dial],
                chosen.as_ref().map(|_| caps[dial]),
                enough,
                on,
            )?);
        }
        Ok((disk(most), chosen, curves))
    }
}

/// From well under what is needed to well over what is enough.
fn curve(
    dial: Dial,
    ladder: &Ladder,
    need: Option<u64>,
    enough: u64,
    mut on: impl FnMut(u64) -> Result<Point>,
) -> Result<Curve> {
    let low = need.unwrap_or(enough).min(enough) as f64 / 2.5;
    let high = 1.6 * need.unwrap_or(0).max(enough) as f64;
    let mut values = ladder.sample(low, high, CURVE_POINTS);
    values.extend(need.into_iter().chain([enough]));
    values.sort_unstable();
    values.dedup();
    let points = values.into_iter().map(|value| Ok((value, on(value)?))).collect::<Result<_>>()?;
    Ok(Curve { dial, need, enough, points })
}
