use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use iotape_traces::Privacy;

use super::{Error, Result, cannot};

/// A file is staged under its name and eight more bytes.
const LONGEST_NAME: usize = 255 - 8;

/// A file that appears whole, when it is committed, or not at all.
pub struct Output {
    file: File,
    path: PathBuf,
    /// `None` for standard output, a pipe or a character device, which is written directly.
    staged: Option<AtomicWriteFile>,
}

/// A file whose errors say what it is.
struct Labelled<'a> {
    file: &'a File,
    what: String,
}

impl Write for Labelled<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let label = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot write {}: {error}", self.what))
        };
        self.file.write(bytes).map_err(label)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn names_standard_output(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"]
        .iter()
        .any(|name| path.as_os_str() == *name)
}

impl Output {
    /// Whether it is standard output, which `-` and `/dev/stdout` both name.
    pub fn is_standard_output(&self) -> bool {
        names_standard_output(&self.path)
    }

    /// Fails if writing `output` would replace one of `inputs`, under whatever name.
    pub fn check_apart<P: AsRef<Path>>(
        output: &Path,
        inputs: impl IntoIterator<Item = P>,
    ) -> Result<()> {
        let identity = |path: &Path| {
            fs::metadata(path)
                .ok()
                .filter(fs::Metadata::is_file)
                .map(|file| (file.dev(), file.ino()))
        };
        let replaced = identity(output);
        if replaced.is_some() && inputs.into_iter().any(|own| identity(own.as_ref()) == replaced) {
            return Err(Error::OutputIsInput(output.into()));
        }
        Ok(())
    }

    /// Writes a whole file.
    pub fn write(path: &Path, bytes: &[u8], privacy: Privacy) -> Result<()> {
        let output = Self::create(path, privacy)?;
        output.writer().write_all(bytes).map_err(iotape_traces::Error::Io)?;
        output.commit().map(drop)
    }

    /// Starts a file that will replace `path`. `privacy` is that of what it is made from.
    pub fn create(path: &Path, privacy: Privacy) -> Result<Self> {
        let output = Self::with_mode(path, privacy.mode())?;
        if output.staged.is_some() {
            privacy
                .hand_over(&output.file)
                .map_err(cannot(format_args!("make {path:?} private")))?;
        }
        Ok(output)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        let failed = |cause| Error::Output { path: path.into(), cause };
        let direct = |file| Self { file, path: path.into(), staged: None };
        if names_standard_output(path) {
            return Ok(direct(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?.into()));
        }
        let mode = match fs::metadata(path) {
            Ok(found) if found.is_file() => mode & (found.mode() | 0o600),
            Ok(found) if found.is_dir() || found.file_type().is_block_device() => {
                return Err(Error::OutputIsNoFile(path.into()));
            }
            Ok(_) => return File::options().write(true).open(path).map(direct).map_err(failed),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(Error::OutputIsNoFile(path.into()));
            }
            Err(_) => mode,
        };
        // A link is followed, so that it is the file that is replaced and not the link.
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        // These would otherwise show only at the commit, with all the work done.
        if real.file_name().is_some_and(|name| name.len() > LONGEST_NAME) {
            return Err(failed(rustix::io::Errno::NAMETOOLONG.into()));
        }
        fs::metadata("/proc/self/fd")
            .map_err(cannot("write a file whole without /proc; mount that"))?;
        let mut options = AtomicWriteFile::options();
        options.read(true).mode(mode).preserve_mode(false).preserve_owner(false);
        let staged = options.open(&real).map_err(failed)?;
        Ok(Self { file: staged.try_clone().map_err(failed)?, path: real, staged: Some(staged) })
    }

    /// The file itself.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Writes to the file, with errors that name it.
    pub fn writer(&self) -> impl Write + Send {
        let what = format!("{:?} (free some space there, or choose another place)", self.path);
        Labelled { file: &self.file, what }
    }

    /// Runs `write`, and meanwhile sends what that writes to the disk, so that little is left for
    /// [`commit`](Self::commit) to wait for.
    pub fn flushing_during<T>(&self, write: impl FnOnce() -> T) -> Result<T> {
        const PAUSE: Duration = Duration::from_millis(100);
        if self.staged.is_none() {
            return Ok(write());
        }
        let (writing, ended) = mpsc::channel::<()>();
        // The kernel tells of a failed write only once, so that must not be dropped here.
        let flush = move || {
            while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                self.file.sync_data()?;
            }
            Ok(())
        };
        let written = std::thread::scope(|scope| {
            let flusher = std::thread::Builder::new().spawn_scoped(scope, flush)?;
            let written = write();
            drop(writing);
            flusher
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .map(|()| written)
        });
        written.map_err(cannot::<std::io::Error>(format_args!("write {:?}", self.path)))
    }

    /// Puts the file in its place. It can still be written to, and read.
    pub fn commit(self) -> Result<File> {
        if let Some(staged) = self.staged {
            staged.commit().map_err(cannot(format_args!("write {:?}", self.path)))?;
        }
        Ok(self.file)
    }

    /// The same, but it fails rather than replace a file.
    pub fn commit_as_new(self) -> Result<File> {
        // With the data safe first, the name is empty only for a moment.
        let claimed = self.file.sync_data().and_then(|()| File::create_new(&self.path));
        claimed.map_err(cannot(format_args!("write {:?}", self.path)))?;
        let path = self.path.clone();
        self.commit().inspect_err(|_| {
            if fs::metadata(&path).is_ok_and(|claim| claim.len() == 0) {
                _ = fs::remove_file(&path);
            }
        })
    }
}

/// A file with no name, for what is only needed on the way.
pub(super) fn temporary() -> Result<fs::File> {
    tempfile::tempfile().map_err(cannot("make a temporary file (set TMPDIR to a folder with room)"))
}

/// Writes to one of those, with errors that say where it is.
pub(super) fn to_temporary(file: &File) -> impl Write {
    let what = format!(
        "a temporary file in {:?} (set TMPDIR to a folder with room)",
        std::env::temp_dir()
    );
    Labelled { file, what }
}
