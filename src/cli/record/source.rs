//! Where a recording's events come from: this thread, or on a large machine another.

use iotape_tracer::{Error, Relay, Status, Tracer};
use iotape_traces::Sink;

pub enum Source {
    Here(Box<Tracer>),
    Beside(Relay),
}

impl Source {
    pub fn new(tracer: Tracer) -> Result<Self, Error> {
        if tracer.is_helped() {
            Relay::start(tracer).map(Self::Beside)
        } else {
            Ok(Self::Here(tracer.into()))
        }
    }

    pub fn devices(&self) -> &[(u32, u32)] {
        match self {
            Self::Here(tracer) => tracer.devices(),
            Self::Beside(relay) => relay.devices(),
        }
    }

    pub fn poll(&mut self, sink: &mut impl Sink) -> Result<Status, Error> {
        match self {
            Self::Here(tracer) => tracer.poll(sink),
            Self::Beside(relay) => relay.poll(sink),
        }
    }

    pub fn finish(self, sink: &mut impl Sink) -> Result<Status, Error> {
        match self {
            Self::Here(tracer) => tracer.finish(sink),
            Self::Beside(relay) => relay.finish(sink),
        }
    }
}
