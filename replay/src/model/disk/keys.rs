//! A model's keys. They are the same in a file, in a preset and after a name.

use iotape_traces::text;
use serde_json::{Value, json};

use super::spec::{DiskModel, Latency};
use crate::ModelFlaw;

const LONGEST_NS: u64 = 60_000_000_000;
/// A smaller number with no unit was surely meant as MiB or KiB.
const LEAST_THROUGHPUT: u64 = 64 << 10;
const LEAST_BYTES: u64 = 4 << 10;

enum Field<'a> {
    Latency(&'a mut Latency),
    Time(&'a mut u64),
    /// A time that may be hours.
    Span(&'a mut u64),
    Count(&'a mut u64),
    Steps(&'a mut u64),
    Throughput(&'a mut u64),
    Bytes(&'a mut u64),
    /// A size that may be 0.
    Window(&'a mut u64),
    Factor(&'a mut f64),
    Switch(&'a mut bool),
    Name(&'a mut String),
}

fn within(text: &str, most_ns: u64) -> Option<u64> {
    Some(text::parse_duration(text)?.as_nanos() as u64).filter(|&time| time <= most_ns)
}

impl Field<'_> {
    fn expected(&self) -> &'static str {
        match self {
            Self::Latency(_) | Self::Time(_) => {
                "a time of up to a minute with its unit, such as 500us or 1.5ms"
            }
            Self::Span(_) => "a time with its unit, such as 100ms or 30min",
            Self::Count(_) => "a whole number from 1 up, or `none`",
            Self::Steps(_) => "0, 1 or 2",
            Self::Throughput(_) => {
                "bytes a second with their unit, from 64KiB up, such as 125MiB; or `none`"
            }
            Self::Bytes(_) => "a size from 4KiB to 1GiB, such as 256KiB",
            Self::Window(_) => "0, or a size from 4KiB to 1GiB, such as 128KiB",
            Self::Factor(_) => "a factor from 1 to 100",
            Self::Switch(_) => "true or false",
            Self::Name(_) => "any text",
        }
    }

    fn set(&mut self, value: &str) -> Option<()> {
        match self {
            Self::Count(own) | Self::Throughput(own) if value == "none" => **own = 0,
            Self::Latency(own) => {
                // Its spread goes with it.
                let p50_ns = within(value, LONGEST_NS)?;
                let scaled = own.times(p50_ns as f64 / own.p50_ns.max(1) as f64);
                let [p90_ns, p99_ns] =
                    [scaled.p90_ns, scaled.p99_ns].map(|time| time.min(LONGEST_NS));
                **own = Latency { p50_ns, p90_ns, p99_ns, ..**own };
            }
            Self::Time(own) => **own = within(value, LONGEST_NS)?,
            Self::Span(own) => **own = within(value, 1 << 56)?,
            Self::Count(own) => {
                **own = value.parse().ok().filter(|count| (1..1 << 40).contains(count))?
            }
            Self::Steps(own) => **own = value.parse().ok().filter(|&steps| steps <= 2)?,
            Self::Throughput(own) => {
                let bytes = text::parse_bytes(value.strip_suffix("/s").unwrap_or(value));
                **own = bytes.filter(|&bytes| bytes >= LEAST_THROUGHPUT)?;
            }
            Self::Window(own) if ["0", "0 B"].contains(&value) => **own = 0,
            Self::Bytes(own) | Self::Window(own) => {
                **own = text::parse_bytes(value)
                    .filter(|bytes| (LEAST_BYTES..=1 << 30).contains(bytes))?;
            }
            Self::Factor(own) => {
                **own = value.parse().ok().filter(|factor| (1.0..=100.0).contains(factor))?
            }
            Self::Switch(own) => **own = value.parse().ok()?,
            Self::Name(own) => **own = value.into(),
        }
        Some(())
    }

    fn value(&self) -> Value {
        let time = |time: u64| json!(text::duration(time).replace('µ', "u"));
        match self {
            Self::Count(0) | Self::Throughput(0) => json!("none"),
            Self::Latency(own) => time(own.p50_ns),
            Self::Time(own) | Self::Span(own) => time(**own),
            Self::Count(own) | Self::Steps(own) => json!(own),
            Self::Throughput(own) => json!(format!("{}/s", text::bytes(**own))),
            Self::Bytes(own) | Self::Window(own) => json!(text::bytes(**own)),
            Self::Factor(own) => json!(own),
            Self::Switch(own) => json!(own),
            Self::Name(own) => json!(own),
        }
    }
}

type Access = fn(&mut DiskModel) -> Field<'_>;

/// In the order that they are set, so that a median comes before its spread.
const KEYS: &[(&str, Access)] = &[
    ("name", |own| Field::Name(&mut own.name)),
    ("read", |own| Field::Latency(&mut own.read)),
    ("read_p90", |own| Field::Time(&mut own.read.p90_ns)),
    ("read_p99", |own| Field::Time(&mut own.read.p99_ns)),
    ("read_per_mib", |own| Field::Time(&mut own.read.per_mib_ns)),
    ("write", |own| Field::Latency(&mut own.write)),
    ("write_p90", |own| Field::Time(&mut own.write.p90_ns)),
    ("write_p99", |own| Field::Time(&mut own.write.p99_ns)),
    ("write_per_mib", |own| Field::Time(&mut own.write.per_mib_ns)),
    ("flush", |own| Field::Latency(&mut own.flush)),
    ("flush_p90", |own| Field::Time(&mut own.flush.p90_ns)),
    ("flush_p99", |own| Field::Time(&mut own.flush.p99_ns)),
    ("flush_blocks", |own| Field::Switch(&mut own.flush_blocks)),
    ("fua", |own| Field::Switch(&mut own.has_fua)),
    ("uncertainty", |own| Field::Factor(&mut own.uncertainty)),
    ("parallel", |own| Field::Count(&mut own.parallel)),
    ("overhead", |own| Field::Time(&mut own.overhead_ns)),
    ("iops", |own| Field::Count(&mut own.cap.iops)),
    ("read_iops", |own| Field::Count(&mut own.read_cap.iops)),
    ("write_iops", |own| Field::Count(&mut own.write_cap.iops)),
    ("throughput", |own| Field::Throughput(&mut own.cap.throughput)),
    ("read_throughput", |own| Field::Throughput(&mut own.read_cap.throughput)),
    ("write_throughput", |own| Field::Throughput(&mut own.write_cap.throughput)),
    ("slack", |own| Field::Span(&mut own.slack_ns)),
    ("burst_iops", |own| Field::Count(&mut own.burst.iops)),
    ("burst_throughput", |own| Field::Throughput(&mut own.burst.throughput)),
    ("burst_time", |own| Field::Span(&mut own.burst_ns)),
    ("burst_credits", |own| Field::Count(&mut own.burst_credits)),
    ("largest", |own| Field::Bytes(&mut own.largest)),
    ("merges", |own| Field::Switch(&mut own.merges)),
    ("read_ahead", |own| Field::Window(&mut own.read_ahead)),
    ("journal_writes", |own| Field::Steps(&mut own.journal_writes)),
    ("journal_flushes", |own| Field::Steps(&mut own.journal_flushes)),
    ("journal_time", |own| Field::Time(&mut own.journal_ns)),
];

/// A key and its value.
pub type Setting = (String, String);

pub fn apply(model: &mut DiskModel, settings: &[Setting]) -> Result<(), ModelFlaw> {
    if let Some((key, _)) = settings.iter().find(|(key, _)| KEYS.iter().all(|own| own.0 != key)) {
        let known = Vec::from_iter(KEYS.iter().map(|own| own.0)).join(", ");
        return Err(ModelFlaw::UnknownKey { key: text::shortened(key, 60), known });
    }
    for (key, access) in KEYS {
        let mut values = settings.iter().filter(|setting| setting.0 == *key);
        let Some((_, value)) = values.next() else { continue };
        if values.next().is_some() {
            return Err(ModelFlaw::Twice((*key).into()));
        }
        let mut field = access(model);
        if field.set(value).is_none() {
            let value = text::shortened(value, 60);
            return Err(ModelFlaw::Value { key: (*key).into(), value, expected: field.expected() });
        }
    }
    Ok(())
}

/// Finds keys that contradict each other, or that make no sense without another.
pub fn check(model: &DiskModel) -> Result<(), ModelFlaw> {
    for (key, latency) in [("read", model.read), ("write", model.write), ("flush", model.flush)] {
        let Latency { p50_ns, p90_ns, p99_ns, .. } = latency;
        for (end, time, other, least) in [
            ("_p90", p90_ns, "", p50_ns),
            ("_p99", p99_ns, "", p50_ns),
            ("_p99", p99_ns, "_p90", p90_ns),
        ] {
            if (1..least).contains(&time) {
                return Err(ModelFlaw::Below {
                    key: format!("{key}{end}"),
                    other: format!("{key}{other}"),
                });
            }
        }
        if p50_ns == 0 && p90_ns.max(p99_ns) > 0 {
            return Err(ModelFlaw::Missing { key, example: format!("{key}=1ms") });
        }
    }
    if model.overhead_ns > model.read.p50_ns {
        return Err(ModelFlaw::Below { key: "read".into(), other: "overhead".into() });
    }
    for (key, cap, burst, example) in [
        ("iops", model.cap.iops, model.burst.iops, "iops=500"),
        ("throughput", model.cap.throughput, model.burst.throughput, "throughput=100MiB"),
    ] {
        if cap == 0 && burst > 0 {
            return Err(ModelFlaw::Missing { key, example: example.into() });
        }
    }
    let is_endless = model.burst.throughput > 0 || model.burst.iops > 0 && model.burst_credits == 0;
    if is_endless && model.burst_ns == 0 {
        return Err(ModelFlaw::Missing { key: "burst_time", example: "burst_time=30min".into() });
    }
    Ok(())
}

/// Each key that says anything, with its value.
pub fn values(model: &DiskModel) -> impl Iterator<Item = (&'static str, Value)> {
    let mut model = model.clone();
    KEYS.iter().filter_map(move |&(key, access)| {
        let field = access(&mut model);
        let is_unset = matches!(
            field,
            Field::Count(0) | Field::Throughput(0) | Field::Time(0) | Field::Factor(1.0)
        );
        let is_left_out = is_unset && !["iops", "throughput"].contains(&key)
            || key == "burst_time" && matches!(field, Field::Span(0));
        (!is_left_out).then(|| (key, field.value()))
    })
}
