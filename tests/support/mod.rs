//! What the command-line tests and the system tests share.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod released;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use iotape_traces::stats::Analysis;
use iotape_traces::{Catalog, Request, Trace};

pub fn iotape() -> String {
    std::env::var("IOTAPE_BIN").unwrap_or(env!("CARGO_BIN_EXE_iotape").into())
}

/// A scratch folder on a real disk, in which commands run.
pub struct Bench(tempfile::TempDir);

pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// A process that is killed if the test ends first.
pub struct Running {
    pub child: Child,
    out: File,
    err: File,
}

fn contents(file: &File) -> String {
    let (mut own, mut bytes) = (
        File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file))).unwrap(),
        Vec::new(),
    );
    own.rewind().and_then(|()| own.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(600), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.child),
            rustix::process::Signal::from_named_raw(signal).unwrap(),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        until(text, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let said = contents(&self.err) + &contents(&self.out);
            assert!(said.contains(text) || !has_ended, "it ended without saying {text:?}: {said}");
            said.contains(text)
        });
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        until("it ends", || self.child.try_wait().unwrap().is_some());
        Ended {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            out: contents(&self.out),
            err: contents(&self.err),
        }
    }

    #[track_caller]
    pub fn interrupt(self) -> Ended {
        self.signal(libc::SIGINT);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    /// Exit 2, with `text` in a message that is no panic.
    #[track_caller]
    pub fn refuses(self, text: &str) {
        assert!(
            self.err.contains(text) && !self.err.contains("panicked"),
            "{text:?} is not in: {}",
            self.err
        );
        self.exits(2);
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.out, self.err))
    }
}

impl Bench {
    pub fn new() -> Self {
        Self::under(&std::env::var("IOTAPE_SCRATCH").unwrap_or(env!("CARGO_TARGET_TMPDIR").into()))
    }

    pub fn under(folder: &str) -> Self {
        Self(tempfile::tempdir_in(folder).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.read(name)).into()
    }

    /// Starts a command line, in which the word `iotape` is the program under test.
    pub fn start(&self, line: &str) -> Running {
        let words: Vec<_> = shlex::split(line)
            .unwrap()
            .into_iter()
            .map(|word| if word == "iotape" { iotape() } else { word })
            .collect();
        let (out, err) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(self.root())
            .env_remove("SUDO_UID")
            .stdin(Stdio::null());
        let child =
            command.stdout(out.try_clone().unwrap()).stderr(err.try_clone().unwrap()).spawn();
        Running { child: child.unwrap_or_else(|error| panic!("{line}: {error}")), out, err }
    }

    #[track_caller]
    pub fn attempt(&self, line: &str) -> Ended {
        self.start(line).wait()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ended {
        self.attempt(line).exits(0)
    }

    /// Runs a shell script, in which `$0` is the program under test.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Ended {
        self.attempt(&format!("sh -c {} iotape", shlex::try_quote(script).unwrap()))
    }

    pub fn load(&self, name: &str) -> Loaded {
        let trace = Trace::open(self.path(name)).unwrap();
        let analysis = Analysis::of(&trace).unwrap();
        Loaded {
            requests: trace.requests().map(Result::unwrap).collect(),
            catalog: analysis.catalog.clone(),
            analysis,
            trace,
        }
    }

    pub fn leftovers(&self) -> Vec<String> {
        let names = std::fs::read_dir(self.root())
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.contains("iotape-")).collect()
    }
}

pub struct Loaded {
    pub trace: Trace,
    pub analysis: Analysis,
    pub catalog: Catalog,
    pub requests: Vec<Request>,
}

impl Loaded {
    /// The requests on files whose path ends so.
    pub fn on(&self, ending: &str) -> Vec<Request> {
        self.requests
            .iter()
            .filter(|request| self.catalog[request.file].path.ends_with(ending))
            .copied()
            .collect()
    }

    pub fn queued(&self) -> Vec<Request> {
        self.requests
            .iter()
            .filter(|request| request.api != iotape_traces::Api::Sync)
            .copied()
            .collect()
    }

    pub fn count(&self, kind: iotape_traces::NoteKind) -> u64 {
        self.analysis.caveats.count_of(&kind)
    }
}

pub fn shapes(requests: &[Request]) -> Vec<(&'static str, u64, u64)> {
    requests.iter().map(|request| (request.op.name(), request.offset, request.length)).collect()
}

pub fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values
}

/// The reads and writes in one of fio's own logs.
pub fn iolog(text: &str) -> Vec<(&'static str, u64, u64)> {
    let request = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [.., action @ ("read" | "write"), offset, length] => Some((
            if action == "read" { "read" } else { "write" },
            offset.parse().ok()?,
            length.parse().ok()?,
        )),
        _ => None,
    };
    text.lines().filter_map(request).collect()
}
