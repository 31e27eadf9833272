//! Another machine, reached through the user's own OpenSSH client.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use iotape_traces::{Privacy, text};

use super::failure::{Failure, FailureKind};
use super::protocol::{self, SAYS};
use super::{Output, Watcher};

/// The code that ssh keeps for its own failures.
const SSH_FAILED: i32 = 255;
const PREFIX: &str = "iotape-host-";
const CLEAN_UP_TIME: Duration = Duration::from_secs(60);

pub struct Host<'a> {
    name: &'a str,
    config: Option<&'a Path>,
    watcher: Watcher,
    deadline: Option<Instant>,
    /// The folder there that holds everything, quoted for its shell.
    folder: String,
}

fn local(error: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Error, error.to_string(), false)
}

fn quoted(word: &str) -> Result<String, Failure> {
    shlex::try_quote(word).map(Into::into).map_err(local)
}

impl<'a> Host<'a> {
    /// Makes a private folder under `dir` there, copies the files in, and checks that the
    /// executable runs. `files` gives each one's name there.
    pub fn set_up(
        name: &'a str,
        config: Option<&'a Path>,
        dir: &str,
        files: &[(&str, &Path)],
        watcher: &Watcher,
    ) -> Result<Self, Failure> {
        let mut host =
            Self { name, config, watcher: watcher.clone(), deadline: None, folder: String::new() };
        // A login script may print things too, so the answer is marked.
        let make = format!(
            "mkdir -p -- {0} && cd -- {0} && made=$(mktemp -d {PREFIX}XXXXXX)",
            quoted(dir)?
        );
        let answer = host.ask(&format!("{make} && printf '{SAYS}%s\\n' \"$PWD/$made\""), None)?;
        // This will be removed with all that is in it, so it must be ours beyond doubt.
        let is_ours =
            |folder: &&str| folder.rsplit('/').next().is_some_and(|name| name.starts_with(PREFIX));
        host.folder = quoted(
            said(&answer).last().filter(is_ours).ok_or_else(|| local("it made no folder"))?,
        )?;
        for (remote, source) in files {
            host.ask(
                &format!("cd {} && cat > {remote} && chmod u+x {remote}", host.folder),
                Some(File::open(source).map_err(local)?),
            )?;
        }
        host.ask(&format!("cd {} && ./iotape {}", host.folder, protocol::PING), None).map_err(|failure| match failure.kind {
            FailureKind::Error => local(format!("the executable does not run there ({}); ship a static build, or choose another folder if that one is noexec", failure.cause)),
            _ => failure,
        })?;
        Ok(host)
    }

    /// Makes one run, and fetches its result to `result`.
    pub fn replay(&self, result: &Path, privacy: Privacy) -> Result<(), Failure> {
        let said_in_run = self.ask(
            &format!("cd {} && exec ./iotape {} job.json", self.folder, protocol::REPLAY),
            None,
        )?;
        if let Some(stuck) = said(&said_in_run).find_map(|status| status.strip_prefix("hung ")) {
            return Err(Failure::new(FailureKind::Hang, stuck.into(), true));
        }
        let there = protocol::result(1);
        let mut fetched = self.run(
            &format!("cd {} && printf '{SAYS}\\n' && cat {there} && rm {there}", self.folder),
            None,
        )?;
        let (mut start, output) = (Vec::new(), Output::create(result, privacy).map_err(local)?);
        (&mut fetched).take(1 << 16).read_to_end(&mut start).map_err(local)?;
        let mark = format!("{SAYS}\n");
        let skipped = start
            .windows(mark.len())
            .position(|window| window == mark.as_bytes())
            .map_or(0, |at| at + mark.len());
        output
            .writer()
            .write_all(&start[skipped..])
            .and_then(|()| std::io::copy(&mut fetched, &mut output.writer()))
            .map_err(local)?;
        output.commit().map(drop).map_err(local)
    }

    fn ssh(&self, script: &str) -> Result<Command, Failure> {
        let mut ssh = Command::new("ssh");
        ssh.args(self.config.into_iter().flat_map(|config| ["-F".as_ref(), config]));
        for option in [
            "BatchMode=yes",
            "ConnectTimeout=20",
            "ServerAliveInterval=10",
            "ServerAliveCountMax=3",
        ] {
            ssh.args(["-o", option]);
        }
        // The login shell may be any; sh is the one that the script is written for.
        ssh.args(["-T", "--", self.name, &format!("sh -c {}", quoted(script)?)]).process_group(0);
        Ok(ssh)
    }

    /// Runs a script there, and gives what it printed. With no input, standard input stays open
    /// and empty, so that the far end can tell when the connection is gone.
    fn run(&self, script: &str, input: Option<File>) -> Result<File, Failure> {
        let (mut out, errors) =
            (tempfile::tempfile().map_err(local)?, tempfile::tempfile().map_err(local)?);
        let mut ssh = self.ssh(script)?;
        ssh.stdin(input.map_or_else(Stdio::piped, Stdio::from))
            .stdout(out.try_clone().map_err(local)?)
            .stderr(errors.try_clone().map_err(local)?);
        let mut child = ssh.spawn().map_err(|error| {
            local(format!("cannot run ssh (apt-get install openssh-client): {error}"))
        })?;
        let status = loop {
            // An agent with a request stuck in the kernel cannot exit, so it is not waited for.
            let stuck = said(&beginning(&out))
                .find_map(|status| Some(status.strip_prefix("hung ")?.to_owned()));
            if let Some(stuck) = stuck {
                let _ = child.kill().and_then(|()| child.wait());
                return Err(Failure::new(FailureKind::Hang, stuck, true));
            }
            if self.watcher.check().is_err()
                || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
            {
                let _ = child.kill();
            }
            match child.try_wait().map_err(local)? {
                Some(status) => break status,
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        out.rewind().map_err(local)?;
        if status.success() {
            return Ok(out);
        }
        let (out, errors) = (beginning(&out), beginning(&errors));
        let explained = said(&out).find_map(|status| status.strip_prefix("failed "));
        let cause = explained
            .or(errors.lines().last())
            .map_or(status.to_string(), |cause| text::shortened(cause.trim(), 500));
        let kind = if status.code().is_none_or(|code| code == SSH_FAILED) {
            FailureKind::Connection
        } else {
            FailureKind::Error
        };
        Err(Failure::new(kind, cause, said(&out).any(|status| status == "replaying")))
    }

    fn ask(&self, script: &str, input: Option<File>) -> Result<String, Failure> {
        self.run(script, input).map(|out| beginning(&out))
    }

    /// Removes the folder, and says where it is if that fails.
    pub fn clean_up(&mut self) -> Result<(), String> {
        let folder = std::mem::take(&mut self.folder);
        if folder.is_empty() {
            return Ok(());
        }
        // Even after Ctrl-C. A replay that has just lost its connection may need a moment to end.
        (self.watcher, self.deadline) = (Watcher::default(), Some(Instant::now() + CLEAN_UP_TIME));
        let script = format!("rm -rf -- {folder} || {{ sleep 1; rm -rf -- {folder}; }}");
        self.ask(&script, None).map(drop).map_err(|_| folder)
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        // Only a failed set-up gets here with a folder, and its own failure is the one to report.
        let _ = self.clean_up();
    }
}

fn beginning(file: &File) -> String {
    let mut bytes = vec![0; 16 << 10];
    let length = file.read_at(&mut bytes, 0).unwrap_or(0);
    text::from_bytes(&bytes[..length])
}

fn said(output: &str) -> impl Iterator<Item = &str> {
    output
        .split_inclusive('\n')
        .filter_map(|line| Some(line.strip_suffix('\n')?.split_once(SAYS)?.1))
}
