//! Where a guest's time went, from the instructions that QEMU counted.

use std::collections::BTreeMap;

use iotape_tracer::Symbols;
use iotape_traces::stats::Analysis;

use super::subsystem::Subsystem;
use crate::lab::guest::counter::Edge;

/// How far up its callers a library function's time is followed.
const MOST_DEPTH: u32 = 6;

/// Totals over all the runs. An instruction is a nanosecond.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub runs: u64,
    pub requests: u64,
    pub duration_ns: u64,
    /// The requests' latencies, added up.
    pub latency_ns: u64,
    pub application_ns: u64,
    pub functions: BTreeMap<String, Function>,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub own_ns: u64,
    pub subsystem: Subsystem,
    /// How often each called it.
    pub callers: BTreeMap<String, u64>,
}

impl Function {
    pub fn calls(&self) -> u64 {
        self.callers.values().sum()
    }

    /// Each caller, with its share of the calls.
    pub fn shares(&self) -> impl Iterator<Item = (&str, f64)> {
        let calls = self.calls() as f64;
        self.callers.iter().map(move |(name, &own)| (name.as_str(), own as f64 / calls))
    }
}

impl Profile {
    /// Adds one boot's runs.
    pub fn add(&mut self, symbols: &Symbols, edges: &[Edge], runs: &[Analysis]) {
        self.runs += runs.len() as u64;
        self.requests += runs.iter().map(|run| run.totals.requests).sum::<u64>();
        self.duration_ns += runs.iter().map(|run| run.duration_ns).sum::<u64>();
        for run in runs {
            let mean_ns = run.totals.percentiles().map_or(0, |latency| latency.mean);
            self.latency_ns += mean_ns * run.totals.requests;
        }
        for edge in edges {
            let Some(symbol) = symbols.at(edge.to) else {
                self.application_ns += edge.instructions;
                continue;
            };
            let function = self.functions.entry(symbol.name.into()).or_insert_with(|| Function {
                subsystem: Subsystem::at(edge.to, symbols),
                ..Function::default()
            });
            function.own_ns += edge.instructions;
            if edge.to == symbol.address
                && let Some(caller) = symbols.at(edge.from).filter(|own| own.name != symbol.name)
            {
                *function.callers.entry(caller.name.into()).or_default() += edge.times;
            }
        }
    }

    pub fn kernel_ns(&self) -> u64 {
        self.functions.values().map(|function| function.own_ns).sum()
    }

    pub fn by_subsystem(&self) -> BTreeMap<Subsystem, f64> {
        let mut times = BTreeMap::new();
        for function in self.functions.values() {
            self.charge(function, function.own_ns as f64, 0, &mut times);
        }
        times
    }

    /// A library function's time goes to those that called it, by their share of its calls.
    pub fn charge(
        &self,
        function: &Function,
        time_ns: f64,
        depth: u32,
        times: &mut BTreeMap<Subsystem, f64>,
    ) {
        let is_lent = function.subsystem == Subsystem::Library && !function.callers.is_empty();
        if !is_lent || depth == MOST_DEPTH || time_ns < 1.0 {
            *times.entry(function.subsystem).or_default() += time_ns;
            return;
        }
        for (caller, share) in function.shares() {
            self.charge(
                self.functions.get(caller).unwrap_or(function),
                time_ns * share,
                depth + 1,
                times,
            );
        }
    }
}
