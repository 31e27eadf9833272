//! The `iotape` command: flags, printing, progress and exit codes.

mod baseline;
mod calibrate;
mod compare;
mod console;
mod demo;
mod doctor;
mod exit;
mod experiment;
mod export;
mod figures;
mod filter;
mod headroom;
mod hints;
mod import;
mod input;
mod invoker;
mod kernels;
mod manual;
mod picture;
mod predict;
mod record;
mod replay;
mod replay_flags;
mod report;
mod scenario_flags;
mod size;
mod stats;
mod study;
mod sweep;
mod synth;
mod top;
mod tracing_flags;
mod unit;
mod units;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

const EXAMPLES: &str = "iotape demo
iotape record -o app.iotape -- fio job.fio
iotape replay app.iotape --mechanism uring-wait --submit-batch 8 -o run.iotape
iotape report app.iotape run.iotape -o report.png";

fn examples(lines: &str) -> String {
    format!("Examples:\n  {}", lines.replace('\n', "\n  "))
}

/// Record an application's disk I/O, replay it, and see the difference
#[derive(clap::Parser)]
#[command(name = "iotape", version, max_term_width = 110, before_help = examples(EXAMPLES), after_help = format!("Exit codes: {}", exit::CODES))]
enum Command {
    #[command(before_help = examples(record::EXAMPLES))]
    Record(record::Args),
    #[command(before_help = examples(top::EXAMPLES))]
    Top(top::Args),
    #[command(before_help = examples(replay::EXAMPLES))]
    Replay(replay::Args),
    #[command(before_help = examples(stats::EXAMPLES))]
    Stats(stats::Args),
    #[command(before_help = examples(report::EXAMPLES))]
    Report(report::Args),
    #[command(before_help = examples(compare::EXAMPLES))]
    Compare(compare::Args),
    #[command(before_help = examples(baseline::EXAMPLES))]
    Baseline(baseline::Args),
    #[command(before_help = examples(headroom::EXAMPLES))]
    Headroom(headroom::Args),
    #[command(before_help = examples(predict::EXAMPLES))]
    Predict(predict::Args),
    #[command(before_help = examples(size::EXAMPLES))]
    Size(size::Args),
    #[command(before_help = examples(calibrate::EXAMPLES))]
    Calibrate(calibrate::Args),
    #[command(before_help = examples(sweep::EXAMPLES))]
    Sweep(sweep::Args),
    #[command(before_help = examples(kernels::EXAMPLES))]
    Kernels(Box<kernels::Args>),
    #[command(before_help = examples(study::EXAMPLES))]
    Study(study::Args),
    #[command(before_help = examples(synth::EXAMPLES))]
    Synth(synth::Args),
    #[command(before_help = examples(import::EXAMPLES))]
    Import(import::Args),
    #[command(before_help = examples(export::EXAMPLES))]
    Export(export::Args),
    #[command(before_help = examples(filter::EXAMPLES))]
    Filter(filter::Args),
    #[command(before_help = examples(doctor::EXAMPLES))]
    Doctor(doctor::Args),
    #[command(before_help = examples(demo::EXAMPLES))]
    Demo(demo::Args),
    #[command(before_help = examples(manual::COMPLETION_EXAMPLES))]
    Completions(manual::Completions),
    /// Print the man page
    #[command(before_help = examples(manual::MAN_EXAMPLES))]
    Man,
}

fn main() -> ExitCode {
    if let Some(code) = iotape::lab::agent::serve(&std::env::args_os().collect::<Vec<_>>()) {
        return code.into();
    }
    let matches = Command::command().get_matches();
    let outcome = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Record(args) => record::run(args),
        Command::Top(args) => top::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Stats(args) => stats::run(args),
        Command::Report(args) => report::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Baseline(args) => baseline::run(args),
        Command::Headroom(args) => headroom::run(args),
        Command::Predict(args) => predict::run(args),
        Command::Size(args) => size::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Kernels(args) => {
            kernels::run(*args, matches.subcommand().map_or(&matches, |(_, own)| own))
        }
        Command::Study(args) => study::run(args),
        Command::Synth(args) => synth::run(args),
        Command::Import(args) => import::run(args),
        Command::Export(args) => export::run(args),
        Command::Filter(args) => filter::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Completions(args) => manual::completions(args, Command::command()),
        Command::Man => manual::man(Command::command()),
    };
    exit::code(outcome).into()
}
