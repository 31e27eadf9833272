//! The experiments behind the `iotape` command, which join its four libraries:
//! [`iotape_traces`], [`iotape_tracer`], [`iotape_replay`] and [`iotape_plot`].

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

pub mod lab;
