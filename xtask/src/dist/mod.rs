//! Makes the packages, and tries each way of installing.

mod guest;
mod packages;
mod source;

use anyhow::{Result, ensure};

pub use self::source::check as check_source;
use crate::shell::{quoted, read, target};

pub fn make() -> Result<()> {
    for processor in packages::PROCESSORS {
        packages::make(&processor)?;
    }
    println!("the packages are in {:?}", target("dist")?);
    Ok(())
}

/// Tries those that `make` has made.
pub fn check() -> Result<()> {
    packages::PROCESSORS.iter().try_for_each(packages::check)?;
    let own = &packages::PROCESSORS[0];
    let report = read(&format!("{} doctor --dir {}", quoted(own.binary()?), quoted(target("")?)))?;
    ensure!(
        report.matches("yes  replay through posix-").count() == 4,
        "POSIX AIO fails in the static build:\n{report}"
    );
    source::demo(&own.binary()?)?;
    guest::check(own)
}
