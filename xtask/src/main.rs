//! `cargo xtask`: the project's chores.

mod arm;
mod bench;
mod bpf;
mod circles;
mod debian;
mod dist;
mod fuzz;
mod kernels;
mod setup;
mod shell;
mod test;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask test [NAME] | arm [NAME] | circles | bpf | bench [GROUP]... | samples | dist [check|source] | valgrind | fuzz [SECONDS [NAME]...]";

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    if let ["bench", "peer", ref rest @ ..] = arguments[..] {
        return bench::peer(rest);
    }
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    match arguments[..] {
        ["test"] => test::everything(),
        ["test", filter] => test::system(filter),
        ["arm"] => arm::test("arm::"),
        ["arm", filter] => arm::test(filter),
        ["circles"] => circles::check(),
        ["bpf"] => bpf::rebuild(),
        ["bench", ref groups @ ..] => bench::run(groups),
        ["samples"] => bench::run(&[bench::SAMPLE]),
        ["dist"] => dist::make(),
        ["dist", "check"] => dist::check(),
        ["dist", "source"] => dist::check_source(),
        ["valgrind"] => test::valgrind(),
        ["fuzz"] => fuzz::fuzz(900, &[]),
        ["fuzz", seconds, ref names @ ..] => fuzz::fuzz(seconds.parse()?, names),
        _ => bail!(USAGE),
    }
}
