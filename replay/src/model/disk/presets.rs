//! The cloud volumes of `presets.json`.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use iotape_traces::text;
use serde::Deserialize;

use super::file::Entries;
use super::keys;
use super::spec::{Cap, DiskModel};
use crate::ModelFlaw;

const GIB: u64 = 1 << 30;

pub static PRESETS: LazyLock<Vec<Preset>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("presets.json")).expect("a test reads them")
});

/// What can be chosen of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offer {
    /// Its caps, each within a range.
    Caps {
        /// Requests a second.
        iops: RangeInclusive<u64>,
        /// Bytes a second.
        throughput: RangeInclusive<u64>,
        /// The most throughput that each of its IOPS allows.
        bytes_per_request: Option<u64>,
    },
    /// Its size in bytes, from which the caps follow. These are worth trying, the least first.
    Sizes(Vec<u64>),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    pub name: String,
    dated: String,
    source: String,
    settings: Entries,
    #[serde(default)]
    caps: Option<Caps>,
    #[serde(default)]
    tiers: Vec<Tier>,
}

/// The least and the most of each.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Caps {
    iops: [u64; 2],
    mib: [u64; 2],
    kib_per_request: Option<u64>,
}

/// The sizes up to some number of GiB.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tier {
    name: Option<String>,
    gib: u64,
    iops: u64,
    throughput: String,
    #[serde(default)]
    iops_per_gib: u64,
    #[serde(default)]
    mib_per_gib: f64,
    #[serde(default)]
    bursts: bool,
}

impl Preset {
    /// Its own, and those of its tiers, each with the size that it implies.
    pub fn names(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        let tiers = self
            .tiers
            .iter()
            .filter_map(|tier| Some((tier.name.as_deref()?, Some(tier.gib * GIB))));
        [(self.name.as_str(), None)].into_iter().chain(tiers)
    }

    pub fn offer(&self) -> Offer {
        if let Some(Caps { iops, mib, kib_per_request }) = self.caps {
            return Offer::Caps {
                iops: iops[0]..=iops[1],
                throughput: mib[0] << 20..=mib[1] << 20,
                bytes_per_request: kib_per_request.map(|kib| kib << 10),
            };
        }
        let mut sizes = Vec::new();
        let mut gib = 10;
        for tier in &self.tiers {
            while gib < tier.gib {
                if tier.iops_per_gib > 0 {
                    sizes.push(gib * GIB);
                }
                // Two round digits, in steps of a tenth or less.
                gib += 10_u64.pow(gib.ilog10() - 1) * (gib / 10_u64.pow(gib.ilog10())).div_ceil(2);
            }
            sizes.push(tier.gib * GIB);
        }
        sizes.dedup();
        Offer::Sizes(sizes)
    }

    pub fn model(&self, size: Option<u64>) -> Result<DiskModel, ModelFlaw> {
        let mut model = DiskModel::named(&self.name);
        keys::apply(&mut model, &self.settings.settings)?;
        model.dated = Some(self.dated.clone());
        model.notes.push(format!("the caps are from {}", self.source));
        let Some(largest) = self.tiers.last() else {
            if size.is_some() {
                model.notes.push(
                    "`size` changes nothing in this model; set `iops` and `throughput`".into(),
                );
            }
            return Ok(model);
        };
        let missing =
            || ModelFlaw::Missing { key: "size", example: format!("{}:size=100GiB", self.name) };
        let gib = size.ok_or_else(missing)?.div_ceil(GIB);
        let tier = self.tiers.iter().find(|tier| gib <= tier.gib).unwrap_or(largest);
        if gib > largest.gib {
            model
                .not_offered
                .push(("size", format!("1 GiB to {}", text::bytes(largest.gib * GIB))));
        }
        model.name = tier
            .name
            .clone()
            .unwrap_or_else(|| format!("{} of {} GiB", self.name, text::count(gib)));
        keys::apply(&mut model, &[("throughput".into(), tier.throughput.clone())])?;
        let gib = gib.min(tier.gib);
        model.cap.iops = tier.iops + tier.iops_per_gib * gib;
        model.cap.throughput += ((tier.mib_per_gib * gib as f64) as u64) << 20;
        if !tier.bursts {
            model.burst = Cap::default();
        }
        Ok(model)
    }
}
