//! A disk as a user names it: a file or a name, and then any settings.

use std::path::Path;
use std::str::FromStr;

use iotape_traces::text;

use super::file::{self, Entries};
use super::keys::{self, Setting};
use super::presets::{Offer, PRESETS, Preset};
use super::spec::DiskModel;
use crate::ModelFlaw;

const CUSTOM: &str = "custom";

#[derive(Clone, Debug)]
enum Base {
    Preset(&'static Preset),
    Model(Box<DiskModel>),
}

/// A kind of disk, whose size or caps may be yet to choose.
///
/// It is parsed from `gp3`, `gp3:iops=6000,throughput=250MiB`, `gp2:size=100GiB`,
/// `custom:read=500us,write=1ms` or the path of a file, which may have settings too.
#[derive(Clone, Debug)]
pub struct Volume {
    base: Base,
    size: Option<u64>,
    settings: Vec<Setting>,
}

fn settings_in(list: &str) -> Result<Vec<Setting>, ModelFlaw> {
    let mut settings = Vec::<Setting>::new();
    for part in list.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let Some((key, value)) = part.split_once('=') else {
            let after =
                settings.last().map(|(key, _)| format!(", after {:?}", text::shortened(key, 60)));
            return Err(ModelFlaw::NotSetting {
                text: text::shortened(part, 60),
                after: after.unwrap_or_default(),
            });
        };
        settings.push((key.trim().to_ascii_lowercase().replace('-', "_"), value.trim().into()));
    }
    Ok(settings)
}

/// Takes `size` out of the settings.
fn size_in(settings: &mut Vec<Setting>) -> Result<Option<u64>, ModelFlaw> {
    let sizes = Vec::from_iter(settings.extract_if(.., |(key, _)| key == "size"));
    match &sizes[..] {
        [] => Ok(None),
        [(key, value)] => match text::parse_bytes(value) {
            Some(bytes) if bytes >= 1_000_000_000 => Ok(Some(bytes)),
            _ => Err(ModelFlaw::Value {
                key: key.clone(),
                value: text::shortened(value, 60),
                expected: "a size with its unit, from 1GiB up, such as 100GiB",
            }),
        },
        _ => Err(ModelFlaw::Twice("size".into())),
    }
}

impl FromStr for Volume {
    type Err = ModelFlaw;

    fn from_str(text: &str) -> Result<Self, ModelFlaw> {
        let (name, list) = match text.rsplit_once(':') {
            Some(parts) if !Path::new(text).exists() => parts,
            _ => (text, ""),
        };
        let mut settings = settings_in(list)?;
        let known =
            || PRESETS.iter().flat_map(|preset| preset.names().map(move |own| (preset, own)));
        let preset = known().find(|(_, (own, _))| own.eq_ignore_ascii_case(name));
        let volume = if let Some((preset, (_, implied))) = preset {
            // A tier has no such key.
            let size = if implied.is_some() { implied } else { size_in(&mut settings)? };
            Self { base: Base::Preset(preset), size, settings }
        } else if name.eq_ignore_ascii_case(CUSTOM) {
            Entries { settings, notes: Vec::new() }.model(CUSTOM)?.into()
        } else if name.contains(['/', '.']) || Path::new(name).exists() {
            Self { settings, ..file::read(name.as_ref())?.into() }
        } else {
            let known = Vec::from_iter(known().map(|(_, (own, _))| own).chain([CUSTOM])).join(", ");
            return Err(ModelFlaw::UnknownDisk { name: text::shortened(name, 100), known });
        };
        // Whatever is wrong with its settings shows now, though its size may come later.
        volume.of_size(volume.size.unwrap_or(1 << 30)).map(|_| volume)
    }
}

impl From<DiskModel> for Volume {
    fn from(model: DiskModel) -> Self {
        Self { base: Base::Model(Box::new(model)), size: None, settings: Vec::new() }
    }
}

impl Volume {
    /// What it is called, whatever its size.
    pub fn name(&self) -> &str {
        match &self.base {
            Base::Preset(preset) => &preset.name,
            Base::Model(model) => model.name(),
        }
    }

    /// What its provider lets one choose, if it is a preset.
    pub fn offer(&self) -> Option<Offer> {
        if let Base::Preset(preset) = self.base { Some(preset.offer()) } else { None }
    }

    /// The same without any settings of its caps.
    #[must_use]
    pub fn without_caps(mut self) -> Self {
        self.settings.retain(|(key, _)| !key.ends_with("iops") && !key.ends_with("throughput"));
        self
    }

    /// The disk as it was given.
    pub fn model(&self) -> Result<DiskModel, ModelFlaw> {
        self.with(self.size)
    }

    /// The same at another size, which matters only where the [offer](Self::offer) is of sizes.
    pub fn of_size(&self, bytes: u64) -> Result<DiskModel, ModelFlaw> {
        self.with(Some(bytes))
    }

    fn with(&self, size: Option<u64>) -> Result<DiskModel, ModelFlaw> {
        let mut model = match &self.base {
            Base::Preset(preset) => preset.model(size)?,
            Base::Model(model) => (**model).clone(),
        };
        keys::apply(&mut model, &self.settings)?;
        keys::check(&model)?;
        if let Some(Offer::Caps { iops, throughput, bytes_per_request }) = self.offer() {
            if !iops.contains(&model.cap.iops) {
                let [least, most] = [*iops.start(), *iops.end()].map(text::count);
                model.not_offered.push(("iops", format!("{least} to {most}")));
            }
            let allowed = bytes_per_request.map_or(u64::MAX, |bytes| bytes * model.cap.iops);
            let most = allowed.clamp(*throughput.start(), *throughput.end());
            if !(*throughput.start()..=most).contains(&model.cap.throughput) {
                let [least, most] = [*throughput.start(), most].map(text::bytes);
                model
                    .not_offered
                    .push(("throughput", format!("{least}/s to {most}/s, at these IOPS")));
            }
        }
        Ok(model)
    }
}
