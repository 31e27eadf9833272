//! A model as JSON: one flat object, for people to read and edit.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Value, json};

use super::keys::{self, Setting};
use super::spec::DiskModel;
use crate::ModelFlaw;

const LONGEST_FILE: u64 = 64 << 10;

/// An object's entries, with any that are there twice.
#[derive(Clone, Debug, Default)]
pub struct Entries {
    pub settings: Vec<Setting>,
    pub notes: Vec<String>,
}

fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Null => "none".into(),
        // Some editors and libraries write 3000 as 3000.0.
        other => other.as_f64().map_or_else(|| other.to_string(), |number| number.to_string()),
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            match (key.as_str(), value) {
                // Output that is asked for as JSON has it.
                ("schema", _) => {}
                ("notes", Value::Array(notes)) => self.notes.extend(notes.into_iter().map(as_text)),
                ("notes", note) => self.notes.push(as_text(note)),
                (_, value) => self.settings.push((key, as_text(value))),
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl Entries {
    pub fn parse(bytes: &[u8]) -> Result<Self, ModelFlaw> {
        serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).map_err(|error| {
            ModelFlaw::NotJson(iotape_traces::text::shortened(&error.to_string(), 200))
        })
    }

    /// A model of these alone. Where only reads or writes have a latency, the others take as long.
    pub fn model(&self, name: &str) -> Result<DiskModel, ModelFlaw> {
        let mut model = DiskModel::named(name);
        model.notes.clone_from(&self.notes);
        keys::apply(&mut model, &self.settings)?;
        let has = |wanted: &str| self.settings.iter().any(|(key, _)| key == wanted);
        match (has("read"), has("write")) {
            (true, true) => {}
            (true, false) if model.write == Default::default() => model.write = model.read,
            (false, true) if model.read == Default::default() => model.read = model.write,
            (has_read, _) => {
                let key = if has_read { "write" } else { "read" };
                return Err(ModelFlaw::Missing { key, example: format!("{key}=500us") });
            }
        }
        keys::check(&model).map(|()| model)
    }
}

pub fn read(path: &Path) -> Result<DiskModel, ModelFlaw> {
    let unreadable = |cause: String| ModelFlaw::Unreadable { path: path.into(), cause };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(error.to_string()))?;
    if bytes.len() as u64 > LONGEST_FILE {
        return Err(unreadable(
            "it is longer than the limit of 64 KiB; name a file from `iotape calibrate`".into(),
        ));
    }
    DiskModel::from_json(&bytes)
        .map_err(|flaw| ModelFlaw::InFile { path: path.into(), flaw: Box::new(flaw) })
}

impl DiskModel {
    /// Reads what [`to_json`](Self::to_json) wrote, or a person did.
    pub fn from_json(bytes: &[u8]) -> Result<Self, ModelFlaw> {
        Entries::parse(bytes)?.model("the modelled disk")
    }

    /// Its file's contents. Times and sizes keep three digits.
    pub fn to_json(&self) -> Value {
        let entries = keys::values(self).chain([("notes", json!(self.notes))]);
        entries.collect()
    }
}
