//! Every combination of some lists of replay options.

use std::time::Duration;

use iotape_replay::{Batch, Cache, Clients, Mechanism, Options, Pace, Setting, Timer};

use super::Result;

/// The values to try for each setting. An empty list leaves its setting as it is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is named for the one of `Options` that it sets")]
pub struct Grid {
    pub mechanism: Vec<Mechanism>,
    pub submit_batch: Vec<Batch>,
    pub submit_window: Vec<Duration>,
    pub reap_batch: Vec<Batch>,
    pub reap_window: Vec<Duration>,
    pub pace: Vec<Pace>,
    pub speed: Vec<f64>,
    pub depth: Vec<u32>,
    pub timer: Vec<Timer>,
    pub cache: Vec<Cache>,
    pub clients: Vec<Clients>,
    pub load: Vec<f64>,
    pub cpus: Vec<u32>,
}

/// One combination.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The values that set it apart from the others: `uring-wait, submit 8`.
    pub name: String,
    /// Its options.
    pub options: Options,
    /// The settings that the grid gave it.
    pub settings: Vec<Setting>,
}

/// A setting's value as people write it, or nothing if it has none.
pub fn spell(setting: Setting, options: &Options) -> String {
    let time = |time| humantime::format_duration(time).to_string().replace(' ', "");
    match setting {
        Setting::Mechanism => options.mechanism.to_string(),
        Setting::SubmitBatch => options.submit_batch.to_string(),
        Setting::SubmitWindow => options.submit_window.map(time).unwrap_or_default(),
        Setting::ReapBatch => options.reap_batch.to_string(),
        Setting::ReapWindow => options.reap_window.map(time).unwrap_or_default(),
        Setting::Pace => options.pace.to_string(),
        Setting::Speed => options.speed.to_string(),
        Setting::Depth => options.depth.map(|depth| depth.to_string()).unwrap_or_default(),
        Setting::Timer => options.timer.to_string(),
        Setting::Cache => options.cache.to_string(),
        Setting::Clients => options.clients.to_string(),
        Setting::Load => options.load.to_string(),
        Setting::Cpus => options.cpus.map(|cpus| cpus.to_string()).unwrap_or_default(),
        _ => String::new(),
    }
}

/// Makes a copy of each choice for each value.
fn branch<T: Copy>(
    choices: &mut Vec<Choice>,
    setting: Setting,
    values: &[T],
    set: fn(&mut Options, T),
) {
    if values.is_empty() {
        return;
    }
    for parent in std::mem::take(choices) {
        for &value in values {
            let mut choice = parent.clone();
            set(&mut choice.options, value);
            choice.settings.push(setting);
            let value = spell(setting, &choice.options);
            if setting == Setting::Mechanism {
                choice.name = value;
            } else if values.len() > 1 {
                let separator = if choice.name.is_empty() { "" } else { ", " };
                choice.name +=
                    &format!("{separator}{} {value}", setting.name().trim_end_matches("-batch"));
            }
            choices.push(choice);
        }
    }
}

impl Grid {
    /// Each distinct combination, starting from `base`. It fails if one of them makes no sense.
    pub fn choices(&self, base: &Options) -> Result<Vec<Choice>> {
        let mut choices =
            vec![Choice { name: String::new(), options: base.clone(), settings: Vec::new() }];
        // Or the recorded speed alone would be causal, and could not be set beside the others.
        if base.pace == Pace::Auto && !self.speed.is_empty() {
            choices[0].options.pace = Pace::Recorded;
        }
        let all = &mut choices;
        branch(all, Setting::Mechanism, &self.mechanism, |to, value| to.mechanism = value);
        branch(all, Setting::SubmitBatch, &self.submit_batch, |to, value| to.submit_batch = value);
        branch(all, Setting::SubmitWindow, &self.submit_window, |to, value| {
            to.submit_window = Some(value)
        });
        branch(all, Setting::ReapBatch, &self.reap_batch, |to, value| to.reap_batch = value);
        branch(all, Setting::ReapWindow, &self.reap_window, |to, value| {
            to.reap_window = Some(value)
        });
        branch(all, Setting::Pace, &self.pace, |to, value| to.pace = value);
        branch(all, Setting::Speed, &self.speed, |to, value| to.speed = value);
        branch(all, Setting::Depth, &self.depth, |to, value| to.depth = Some(value));
        branch(all, Setting::Timer, &self.timer, |to, value| to.timer = value);
        branch(all, Setting::Cache, &self.cache, |to, value| to.cache = value);
        branch(all, Setting::Clients, &self.clients, |to, value| to.clients = value);
        branch(all, Setting::Load, &self.load, |to, value| to.load = value);
        branch(all, Setting::Cpus, &self.cpus, |to, value| to.cpus = Some(value));
        let mut seen = std::collections::BTreeSet::new();
        choices.retain(|choice| seen.insert(choice.name.clone()));
        for choice in &mut choices {
            choice.options.check()?;
            if choice.name.is_empty() {
                choice.name = "recorded".into();
            }
        }
        Ok(choices)
    }
}
