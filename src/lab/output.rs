use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use iotape_traces::Privacy;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{PathPersistError, TempPath};

use super::{Error, Result, cannot};

/// A file that appears whole, when it is committed, or not at all.
pub struct Output {
    file: File,
    path: PathBuf,
    staging: Staging,
}

enum Staging {
    /// It has no name yet, so not even `kill -9` leaves anything behind.
    Unnamed,
    Named(TempPath),
    /// Standard output, a pipe or a character device, which is written directly.
    None,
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

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn names_standard_output(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"]
        .iter()
        .any(|name| path.as_os_str() == *name)
}

impl Output {
    /// Whether writing to `path` would replace a file.
    pub fn would_replace(path: &Path) -> bool {
        path.is_file() && !names_standard_output(path)
    }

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
        match inputs
            .into_iter()
            .any(|input| replaced.is_some() && identity(input.as_ref()) == replaced)
        {
            true => Err(Error::Invalid(format!(
                "the output {output:?} is also an input; choose another with -o"
            ))),
            false => Ok(()),
        }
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
        if !matches!(output.staging, Staging::None) {
            privacy
                .hand_over(&output.file)
                .map_err(cannot(format_args!("make {path:?} private")))?;
        }
        Ok(output)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        let failed = cannot::<io::Error>(format!("create {path:?} (choose another place with -o)"));
        if names_standard_output(path) {
            let file = io::stdout().as_fd().try_clone_to_owned().map_err(failed)?.into();
            return Ok(Self { file, path: path.into(), staging: Staging::None });
        }
        if let Some(existing) = fs::metadata(path).ok().filter(|existing| !existing.is_file()) {
            if existing.is_dir()
                || std::os::unix::fs::FileTypeExt::is_block_device(&existing.file_type())
            {
                return Err(Error::Invalid(format!(
                    "{path:?} is a folder or a disk; give -o the name of a file"
                )));
            }
            return Ok(Self {
                file: File::options().write(true).open(path).map_err(failed)?,
                path: path.into(),
                staging: Staging::None,
            });
        }
        // A link is followed, so that it is the file that is replaced and not the link.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let mode = fs::metadata(&path).map_or(mode, |replaced| mode & (replaced.mode() | 0o600));
        let unnamed = rustix::fs::open(
            folder_of(&path),
            OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC,
            Mode::from_raw_mode(mode),
        );
        if let Some(file) = unnamed.ok().filter(|_| Path::new("/proc/self/fd").exists()) {
            return Ok(Self { file: file.into(), path, staging: Staging::Unnamed });
        }
        let named = tempfile::Builder::new()
            .prefix(".iotape-")
            .permissions(fs::Permissions::from_mode(mode))
            .tempfile_in(folder_of(&path));
        let (file, name) = named.map_err(failed)?.into_parts();
        Ok(Self { file, path, staging: Staging::Named(name) })
    }

    /// The file itself.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Writes to the file, with errors that name it.
    pub fn writer(&self) -> impl Write + Send {
        let what =
            format!("{:?} (free some space there, or choose another place with -o)", self.path);
        Labelled { file: &self.file, what }
    }

    /// Runs `write`, and meanwhile sends what that writes to the disk, so that little is left for
    /// [`commit`](Self::commit) to wait for.
    pub fn flushing_during<T>(&self, write: impl FnOnce() -> T) -> Result<T> {
        const PAUSE: Duration = Duration::from_millis(100);
        if matches!(self.staging, Staging::None) {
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
        self.place(|name, path| name.persist(path))
    }

    /// The same, but it fails rather than replace a file.
    pub fn commit_as_new(self) -> Result<File> {
        self.place(|name, path| name.persist_noclobber(path))
    }

    fn place(self, persist: fn(TempPath, &Path) -> Result<(), PathPersistError>) -> Result<File> {
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(
                CWD,
                format!("/proc/self/fd/{}", self.file.as_raw_fd()),
                CWD,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        let named = match self.staging {
            Staging::None => return Ok(self.file),
            Staging::Named(name) => Ok(name),
            Staging::Unnamed => tempfile::Builder::new()
                .prefix(".iotape-")
                .make_in(folder_of(&self.path), link)
                .map(tempfile::NamedTempFile::into_temp_path),
        };
        let placed =
            self.file.sync_data().and(named).and_then(|name| Ok(persist(name, &self.path)?));
        placed.map_err(cannot(format_args!("write {:?}", self.path)))?;
        Ok(self.file)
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
