//! Runs command lines, which are split as a shell would and never given to one.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn command(line: &str) -> Result<Command> {
    let words = shlex::split(line).context("unbalanced quotes")?;
    let mut command = Command::new(words.first().context("no command")?);
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    command.args(&words[1..]).env("PATH", path).stdin(Stdio::null());
    Ok(command)
}

pub fn run(line: &str) -> Result<()> {
    eprintln!("$ {line}");
    ensure!(
        command(line)?.status().with_context(|| format!("cannot run {line}"))?.success(),
        "failed: {line}"
    );
    Ok(())
}

/// What a command prints. It is quiet unless it fails.
pub fn read(line: &str) -> Result<String> {
    let output = command(line)?.output().with_context(|| format!("cannot run {line}"))?;
    ensure!(output.status.success(), "failed: {line}\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub fn quoted(path: impl AsRef<Path>) -> String {
    shlex::try_quote(&path.as_ref().to_string_lossy()).unwrap_or_default().into()
}

/// A path under cargo's target folder.
pub fn target(name: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))?
        .join(name))
}

/// What to put before a command so that it runs as root, if it can.
pub fn as_root() -> Option<&'static str> {
    let may_ask = std::io::IsTerminal::is_terminal(&std::io::stderr());
    match rustix::process::geteuid().is_root() {
        true => Some(""),
        false => read(if may_ask { "sudo true" } else { "sudo -n true" }).ok().map(|_| "sudo"),
    }
}

pub fn in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "false" | "0"))
}

/// A running process's time on a CPU.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = procfs::process::Process::new(pid as i32)?.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}
